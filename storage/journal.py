"""Each run's journal in the workspace: what it used and made. It is only ever appended to, so a crash loses nothing."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import Timeout

from dsre.storage.projects import Project, find_project
from dsre.storage.workspace import Workspace
from dsre_model.schema import FORMAT_VERSION

_TIME = "%Y%m%dT%H%M%S.%f"


@dataclass(frozen=True)
class Journal:
    workspace: Workspace
    id: str  # they sort by the runs' starts

    @property
    def path(self) -> Path:
        return self.workspace.root / "runs" / f"{self.id}.jsonl"

    @property
    def unclosed(self) -> Path:
        """Return the file that exists while the run may be open in MLflow."""
        return self.path.with_suffix(".unclosed")

    def note(self, **entry: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def read(self) -> dict[str, list[Any]]:
        """Return all the values that were noted under each name."""
        values: dict[str, list[Any]] = {}
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError):  # a full disk cut it short
                for name, value in json.loads(line).items():
                    values.setdefault(name, []).append(value)
        return values

    @property
    def started(self) -> datetime:
        return datetime.strptime(self.id.partition("-")[0], _TIME).replace(tzinfo=UTC)

    def is_running(self) -> bool:
        try:
            with self.workspace.lock(f"run-{self.id}").acquire(blocking=False):
                return False
        except Timeout:
            return True


def new_journal(workspace: Workspace, started: datetime) -> Journal:
    (workspace.root / "runs").mkdir(exist_ok=True)
    return Journal(workspace, f"{started.strftime(_TIME)}-{secrets.token_hex(2)}")


@contextmanager
def journalled(workspace: Workspace, command: str, config: Path | None) -> Iterator[tuple[Journal, Project]]:
    """Keep the journal of a run of the config's project. No config stands for the demo."""
    journal = new_journal(workspace, datetime.now(UTC))
    with workspace.lock(f"run-{journal.id}"):
        with workspace.lock("workspace"):  # which cleaning holds
            project, path = find_project(workspace, config), config and str(config.resolve())
            journal.note(format_version=FORMAT_VERSION, command=command, config=path, project=project.id)
        yield journal, project
        journal.note(finished=True)


def journals(workspace: Workspace, suffix: str = ".jsonl") -> list[Journal]:
    """Return the workspace's journals, the oldest first."""
    return [Journal(workspace, path.stem) for path in sorted((workspace.root / "runs").glob(f"*{suffix}"))]


def trained_configs(workspace: Workspace) -> set[str | None]:
    """Return the paths of the configs that have trained a model in the workspace, with None for the demo."""
    return {noted["config"][0] for each in journals(workspace) if "model" in (noted := each.read())}


def notes_of(project: Project) -> list[dict[str, list[Any]]]:
    """Return what each of the project's runs noted, the oldest first."""
    return [noted for each in journals(project.workspace) if project.owns(noted := each.read(), each.path.name)]
