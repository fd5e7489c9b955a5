"""Facts that the user has rejected: a table like a KB, or rows of an output of `extract` in any of its formats."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from dsre.storage.readers.files import format_suffix, malformed
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.kb import FACT_COLUMNS
from dsre.storage.readers.tables import Columns, read_rows, tidy
from dsre.storage.writers import ESCAPED

_COLUMNS = Columns(
    required={name: (*headers, f"{name}_name") for name, headers in FACT_COLUMNS.required.items()},
    optional={name: (name,) for name in ("head_name", "tail_name")},
    remedy="Keep the output's header row above the rejected rows, or give three columns: head, relation, tail.",
)


class Rejection(msgspec.Struct):
    """Holds one rejected fact, as it is written. Its head and tail may be ids or names."""

    head_id: str
    relation: str
    tail_id: str
    head_name: str | None = None  # a row of an output has the names too
    tail_name: str | None = None
    place: str = ""


def read_rejected(path: Path, encoding: str) -> Iterator[Rejection]:
    """Yield each row. A cell may keep the mark that makes a spreadsheet show it as text."""
    if format_suffix(path) in (".jsonl", ".json"):
        for place, text in json_rows(path, encoding):
            try:
                row = msgspec.json.decode(text, type=Rejection)
            except msgspec.DecodeError as error:
                raise malformed(path, place, f"{error}.", "Give each row its head_id, relation and tail_id.") from error
            yield msgspec.structs.replace(row, place=f"{path.name}, {place}")
    elif path.stat().st_size:
        for place, cells in read_rows(path, encoding, _COLUMNS):
            head, relation, tail, head_name, tail_name = (tidy(re.sub(ESCAPED, r"\1", cell)) for cell in cells)
            yield Rejection(head, relation, tail, head_name, tail_name, f"{path.name}, {place}")
