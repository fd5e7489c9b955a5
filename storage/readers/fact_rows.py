"""Read the facts that a user has judged: a table like a KB, or rows of an output of `extract` in any of its formats."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dsre.storage.readers.files import format_suffix, malformed
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.kb import FACT_COLUMNS
from dsre.storage.readers.tables import Columns, read_rows, tidy
from dsre.storage.writers import ESCAPED
from dsre_model.schema import ACCEPT, REJECT, SKIP, check_format_version

_COLUMNS = Columns(
    required={name: (*headers, f"{name}_name") for name, headers in FACT_COLUMNS.required.items()},
    optional={name: (name,) for name in ("head_name", "tail_name")},
    remedy="Keep the output's header row above the rejected rows, or give three columns: head, relation, tail.",
)
_WITH_VERDICTS = replace(
    _COLUMNS,
    optional={
        **_COLUMNS.optional,
        "verdict": ("verdict", "decision"),
        **{name: (name,) for name in ("head_type", "tail_type", "confidence", "evidence", "format_version")},
    },
    remedy="Keep the output's header row, and add a column called verdict, with accept or reject.",
    expected=frozenset({"verdict"}),
    needs_header=True,
)
_VERDICTS = {
    **dict.fromkeys([ACCEPT, "accepted", "yes", "y", "true", "1", "right", "correct"], ACCEPT),
    **dict.fromkeys([REJECT, "rejected", "no", "n", "false", "0", "wrong", "incorrect"], REJECT),
    **dict.fromkeys([SKIP, "skipped", "unsure", "?"], SKIP),
}


class Sentence(msgspec.Struct):
    """This is one sentence of a fact's evidence, as `extract` writes it."""

    document_id: str | None
    date: datetime.date | None
    text: str
    text_start: int | None
    head_char_start: int | None
    head_char_end: int | None
    tail_char_start: int | None
    tail_char_end: int | None
    weight: float | None

    def __post_init__(self) -> None:
        for start, end in ((self.head_char_start, self.head_char_end), (self.tail_char_start, self.tail_char_end)):
            if (start, end) != (None, None) and not (start is not None and 0 <= start < (end or 0) <= len(self.text)):
                raise ValueError("a name is outside its sentence")


class FactRow(msgspec.Struct):
    """Holds one fact as it is written. Its head and tail may be ids or names. The rest is from a row of an output."""

    head_id: str
    relation: str
    tail_id: str
    head_name: str | None = None
    tail_name: str | None = None
    verdict: Any = None  # once read, ACCEPT, REJECT or SKIP
    head_type: str | None = None
    tail_type: str | None = None
    confidence: float | str | None = None
    evidence: Any = None  # once read, a list of `Sentence`
    format_version: int | str | None = None
    place: str = ""


def read_rejected(path: Path, encoding: str) -> Iterator[FactRow]:
    """Yield each row of a file that holds only rejected facts."""
    for place, row in _rows(path, encoding, _COLUMNS):
        yield msgspec.structs.replace(row, place=f"{path.name}, {place}")


def read_decisions(path: Path, encoding: str) -> Iterator[FactRow]:
    """Yield each row that has a verdict."""
    for place, row in _rows(path, encoding, _WITH_VERDICTS):
        if row.format_version:
            check_format_version(str(row.format_version).removesuffix(".0"), path)
        if word := "" if row.verdict is None else tidy(str(row.verdict)).lower():
            if word not in _VERDICTS:
                raise malformed(
                    path, place, f"{word[:50]!r} is no verdict.", "Write accept or reject, or leave it empty."
                )
            own = {"verdict": _VERDICTS[word], "evidence": _sentences(row.evidence), "place": f"{path.name}, {place}"}
            yield msgspec.structs.replace(row, **own)


def _sentences(evidence: object) -> list[Sentence]:
    """Return the sentences of a cell. The verdict counts without them, as when a spreadsheet has cut the cell short."""
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(evidence, str):
            return msgspec.json.decode(evidence, type=list[Sentence])
        return msgspec.convert(evidence, list[Sentence])
    return []


def _rows(path: Path, encoding: str, columns: Columns) -> Iterator[tuple[str, FactRow]]:
    """Yield each row with its place. A cell may keep the mark that makes a spreadsheet show it as text."""
    if format_suffix(path) in (".jsonl", ".json"):
        for place, text in json_rows(path, encoding):
            try:
                yield place, msgspec.json.decode(text, type=FactRow)
            except (msgspec.DecodeError, RecursionError) as error:
                raise malformed(path, place, f"{error}.", "Give each row its head_id, relation and tail_id.") from error
    elif path.stat().st_size:
        for place, cells in read_rows(path, encoding, columns):
            # Tidying the evidence would move its names from their offsets.
            named = zip(columns.accepted, (re.sub(ESCAPED, r"\1", cell) for cell in cells), strict=True)
            values: list[Any] = [(cell if name == "evidence" else tidy(cell)) or None for name, cell in named]
            yield place, FactRow(*values)
