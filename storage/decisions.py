"""Keep a project's verdicts in files of the user's, outside the workspace, which a spreadsheet can open and save."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from dsre.storage.readers.fact_rows import FactRow, read_decisions
from dsre.storage.workspace import DEFAULT_DECISIONS
from dsre.storage.writers import keep_copy, replacing, spreadsheet_bytes
from dsre_model.errors import DsreError, explain_os_error
from dsre_model.schema import FORMAT_VERSION

_CELLS = ("verdict", "head_name", "relation", "tail_name", "confidence")
_LATER_CELLS = ("head_id", "tail_id", "head_type", "tail_type")
_COLUMNS = dict.fromkeys([*_CELLS, "sentence", *_LATER_CELLS, "evidence", "format_version"], pl.String)


@dataclass(frozen=True)
class Decisions:
    """Holds the files of a project's verdicts, each with its encoding. Of two verdicts on a fact, the later counts."""

    files: dict[Path, str]  # the last is the one to write to

    @classmethod
    def of(cls, folder: Path, configured: Path | None, encoding: str) -> "Decisions":
        """Return the default file in this folder and the configured one, which is written to if it is UTF-8 CSV."""
        default = {folder / DEFAULT_DECISIONS: "utf-8"}
        if not configured:
            return cls(default)
        is_writable = configured.suffix.lower() == ".csv" and encoding in ("utf-8", "utf-8-sig")
        return cls(default | {configured: encoding} if is_writable else {configured: encoding} | default)

    @property
    def own(self) -> Path:
        return list(self.files)[-1]

    @property
    def existing(self) -> dict[Path, str]:
        return {path: encoding for path, encoding in self.files.items() if path.is_file()}

    def state(self) -> list[tuple[int, ...]]:
        """Return what tells whether any file has changed."""
        return [((status := path.stat()).st_ino, status.st_size, status.st_ctime_ns) for path in self.existing]

    def read(self) -> list[FactRow]:
        return [row for path, encoding in self.existing.items() for row in read_decisions(path, encoding)]

    def record(self, added: Sequence[FactRow], is_withdrawn: Callable[[FactRow], bool] | None = None) -> None:
        """Add rows, and remove those that are withdrawn, so that a kill loses no other. The caller holds a lock.

        A file with other columns is first kept as a copy, since only its verdicts are written again.
        """
        path, is_ours = self.own, self._has_our_columns()
        if is_ours and not is_withdrawn:
            try:
                with path.open("r+b", buffering=0) as file:
                    file.seek(-1, os.SEEK_END)
                    file.write(b"\n" * (file.read(1) != b"\n") + spreadsheet_bytes(_table(added), with_header=False))
                    os.fsync(file.fileno())
            except OSError as error:
                raise DsreError(f"{path} cannot be written: {explain_os_error(error)}") from error
            return
        rows = list(read_decisions(path, "utf-8")) if path.is_file() else []
        if path.is_file() and path.stat().st_size and not is_ours:
            keep_copy(path)
        with replacing(path) as partial, partial.open("wb", buffering=0) as file:
            file.write(
                spreadsheet_bytes(_table([*(r for r in rows if not (is_withdrawn and is_withdrawn(r))), *added]))
            )
            os.fsync(file.fileno())

    def _has_our_columns(self) -> bool:
        if not self.own.is_file():
            return False
        with self.own.open("rb") as file:
            header = file.readline(1000).removeprefix(b"\xef\xbb\xbf").replace(b'"', b"").strip()
        return header == ",".join(_COLUMNS).encode()


def _table(rows: Iterable[FactRow]) -> pl.DataFrame:
    def cells(row: FactRow) -> list[str | None]:
        first, later = ([getattr(row, name) for name in names] for names in (_CELLS, _LATER_CELLS))
        sentence = " … ".join(each.text for each in row.evidence)
        values = [*first, sentence, *later, msgspec.json.encode(row.evidence).decode(), FORMAT_VERSION]
        return [None if value is None else str(value) for value in values]

    return pl.DataFrame(list(map(cells, rows)), _COLUMNS, orient="row")
