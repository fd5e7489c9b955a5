"""The extractions of a workspace. Each is a note in its run's journal, with a copy of its facts in extractions/."""

from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from dsre.storage.journal import Journal, journals
from dsre.storage.projects import Project
from dsre.storage.workspace import Workspace


@dataclass(frozen=True)
class Extraction:
    """Holds what a journal notes of an extraction. What format 2 did not record is None."""

    file: str  # in extractions/
    facts: int
    new_only: bool
    out: str | None  # from the config's folder, if it lies there
    text: str | None = None  # a key of the corpus's content
    sha256: str | None = None  # of the output

    def note(self, journal: Journal) -> None:
        journal.note(extraction=asdict(self))


@dataclass(frozen=True)
class Entry:
    """Describes an extraction as one project sees it now."""

    journal: Journal
    extraction: Extraction
    is_own: bool
    has_failed: bool
    is_taken_back: bool
    kept_as: str | None  # the name of the copy that has its output now

    @property
    def id(self) -> str:
        return extraction_id(self.journal)

    @property
    def facts_file(self) -> Path:
        return facts_folder(self.journal.workspace) / self.extraction.file

    @property
    def counts(self) -> bool:
        """Tell whether the project's later runs with `new_only` leave these facts out."""
        return self.is_own and self.extraction.new_only and not (self.has_failed or self.is_taken_back)

    def forget(self) -> None:
        """Remove what the workspace keeps of it, which takes it out of the history."""
        self.facts_file.unlink()
        for path in review_files(self.journal):
            path.unlink(missing_ok=True)

    def moved_to(self, name: str) -> None:
        """Note that the output is now the file of this name, beside where it was written."""
        self.journal.note(kept_as=name)

    def take_back(self) -> None:
        self.journal.note(taken_back=True)


def facts_folder(workspace: Workspace) -> Path:
    return workspace.root / "extractions"


def extraction_id(journal: Journal) -> str:
    return sha256(journal.id.encode()).hexdigest()[:8]


def review_files(journal: Journal) -> tuple[Path, Path]:
    """Return the file of an extraction's facts below its threshold, and that of what else a review needs."""
    folder = facts_folder(journal.workspace) / "review"
    return folder / f"{journal.id}.parquet", folder / f"{journal.id}.json"


def read_history(project: Project) -> list[Entry]:
    """Return every project's extractions, the oldest first. One whose copy of the facts is gone is forgotten."""
    entries = []
    for journal in journals(project.workspace):
        if "extraction" in (noted := journal.read()):
            is_own = "any_project" in noted or project.owns(noted, journal.path.name)
            # In this order, since a run notes that it has finished before it lets go of its lock.
            has_failed = "finished" not in noted and not journal.is_running() and "finished" not in journal.read()
            entries.append(
                Entry(
                    journal,
                    Extraction(**noted["extraction"][-1]),
                    is_own,
                    has_failed,
                    "taken_back" in noted,
                    noted.get("kept_as", [None])[0],
                )
            )
    return [entry for entry in entries if entry.facts_file.exists()]


def place_of(out: Path, config: Path | None) -> str:
    """Return the output's path in a form that stays right when the project's folder is moved."""
    out = out.parent.resolve() / out.name
    return str(out.relative_to(config.parent) if config and out.is_relative_to(config.parent) else out)
