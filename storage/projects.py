"""A project is one config, wherever its folder is moved. Models and extraction histories belong to a project."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsre.storage.workspace import Workspace, file_digest, read_json, replace_json
from dsre_model.schema import FORMAT_VERSION

_FILE = "projects.json"


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    id: str
    config: Path | None  # None for the demo
    former_configs: tuple[str, ...] = ()  # every path that the config has had

    def owns(self, noted: Mapping[str, list[Any]], journal_name: str) -> bool:
        """Tell whether a journal, given by its notes and its file's name, is of a run of this project."""
        if "project" in noted:
            return noted["project"][-1] == self.id
        config = noted.get("config", [""])[0]  # format 2 noted only this
        if not (config and self.config):
            return config is None and self.config is None
        return config in self.former_configs or self._has_moved_from(Path(config), journal_name)

    def _has_moved_from(self, old: Path, journal_name: str) -> bool:
        """Tell whether a folder with both the config and the workspace was moved or copied from around `old`."""
        assert self.config
        shared = Path(os.path.commonpath([self.config.parent, self.workspace.root]))
        ending = self.config.relative_to(shared).parts
        if old.parts[-len(ending) :] != ending:
            return False
        original = old.parents[len(ending) - 1] / self.workspace.root.relative_to(shared) / "runs" / journal_name
        return not old.exists() or original.exists()


def find_project(workspace: Workspace, config: Path | None) -> Project:
    """Return the config's project, and note where it now is. The caller holds the workspace's lock."""
    if config is None:
        return Project(workspace, "demo", None)
    config, path = config.resolve(), workspace.root / _FILE
    projects: dict[str, dict[str, Any]] = read_json(path)["projects"] if path.exists() else {}
    place = {
        "config": str(config),
        "from_workspace": os.path.relpath(config, workspace.root),
        # A renamed folder keeps its inode. A new folder may be given it again, so the config's text must agree too.
        "signature": [config.parent.stat().st_ino, file_digest(config)] if config.is_file() else None,
    }

    def likeness(key: str) -> tuple[bool, bool, bool]:
        known = projects[key]
        is_renamed = (
            bool(place["signature"]) and known["signature"] == place["signature"] and not Path(known["config"]).exists()
        )
        return (
            known["from_workspace"] == place["from_workspace"],  # both were moved or copied together, or neither was
            known["config"] == place["config"],  # the workspace alone was moved
            is_renamed,  # the config, or its folder alone
        )

    best = max(projects, key=likeness, default=None)
    key = best if best and any(likeness(best)) else secrets.token_hex(4)
    former = list(dict.fromkeys([*projects.get(key, {}).get("former_configs", []), str(config)]))
    if projects.get(key) != (entry := place | {"former_configs": former}):
        replace_json(path, {"format_version": FORMAT_VERSION, "projects": projects | {key: entry}})
    return Project(workspace, key, config, tuple(former))
