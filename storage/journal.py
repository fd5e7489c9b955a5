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

from dsre.storage.workspace import Workspace
from dsre_model.schema import FORMAT_VERSION


@dataclass(frozen=True)
class Journal:
    workspace: Workspace
    id: str  # they sort by the runs' starts

    @property
    def path(self) -> Path:
        return self.workspace.root / "runs" / f"{self.id}.jsonl"

    @property
    def unclosed(self) -> Path:
        """A file that is there while the run may be open in MLflow."""
        return self.path.with_suffix(".unclosed")

    def note(self, **entry: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def read(self) -> dict[str, list[Any]]:
        """All the values that were noted under each name."""
        values: dict[str, list[Any]] = {}
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError):  # a full disk cut it short
                for name, value in json.loads(line).items():
                    values.setdefault(name, []).append(value)
        return values

    def is_running(self) -> bool:
        try:
            with self.workspace.lock(f"run-{self.id}").acquire(blocking=False):
                return False
        except Timeout:
            return True


@contextmanager
def journalled(workspace: Workspace, command: str, config: Path | None) -> Iterator[Journal]:
    """No config stands for the demo."""
    journal = Journal(workspace, f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(2)}")
    with workspace.lock(f"run-{journal.id}"):
        with workspace.lock("workspace"):  # which cleaning holds
            journal.path.parent.mkdir(exist_ok=True)
            journal.note(format_version=FORMAT_VERSION, command=command, config=config and str(config.resolve()))
        yield journal
        journal.note(finished=True)


def journals(workspace: Workspace, suffix: str = ".jsonl") -> list[Journal]:
    """The oldest first."""
    return [Journal(workspace, path.stem) for path in sorted((workspace.root / "runs").glob(f"*{suffix}"))]
