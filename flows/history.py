"""List a project's extractions, and take one back, so that `new_only` reports its facts again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsre.flows.history_migration import adopt_old_extractions
from dsre.flows.options import ModelOptions
from dsre.flows.request import config_for_model
from dsre.storage.history import Entry, read_history
from dsre.storage.privacy import kept_private
from dsre.storage.projects import Project, find_project
from dsre.storage.workspace import DEFAULT_WORKSPACE, Place, Workspace
from dsre_model.errors import DsreError


def history(
    config: Place | None = None, *, workspace: Place = DEFAULT_WORKSPACE, take_back: str | None = None
) -> list[dict[str, Any]]:
    """Return the project's extractions, the oldest first, after taking back the one whose id is `take_back`."""
    opened, path = (
        Workspace.existing(workspace),
        config_for_model(ModelOptions(config=os.fspath(config or ""), workspace=os.fspath(workspace), demo=True)),
    )
    if path and not path.is_file():
        raise DsreError(f"{path} is not a file.\nGive the path of the project's config.")
    with opened.lock("workspace"):
        project = find_project(opened, path)
    with kept_private(opened), locked_history(project) as entries:
        if take_back is not None:
            _counted(entries, take_back).take_back()
        return [_described(entry) for entry in read_history(project) if entry.is_own]


@contextmanager
def locked_history(project: Project) -> Iterator[list[Entry]]:
    """Give the workspace's extractions, and let no other run add one meanwhile."""
    with project.workspace.lock("extractions"):
        adopt_old_extractions(project.workspace)
        yield read_history(project)


def _counted(entries: list[Entry], entry_id: str) -> Entry:
    for entry in entries:
        if entry.is_own and entry.id == entry_id.strip().lower():
            if not entry.counts:
                raise DsreError(f"Extraction {entry.id} keeps no fact out of later runs: it is {_state(entry)}.")
            return entry
    raise DsreError(f"This project has no extraction {entry_id!r}.\nGive an id that `dsre history` lists.")


def _described(entry: Entry) -> dict[str, Any]:
    return {
        "id": entry.id,
        "date": entry.journal.started.isoformat(timespec="seconds"),
        "output": str(Path(out).with_name(entry.kept_as)) if (out := entry.extraction.out) and entry.kept_as else out,
        "facts": entry.extraction.facts,
        "state": _state(entry),
        "copy": str(entry.facts_file),
    }


def _state(entry: Entry) -> str:
    if entry.has_failed:
        return "unfinished"
    if entry.is_taken_back:
        return "taken back"
    return "reported" if entry.counts else "not new-only"
