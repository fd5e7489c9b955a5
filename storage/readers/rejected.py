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
    optional={},
    remedy="Keep the output's header row above the rejected rows, or give three columns: head, relation, tail.",
)


class _JsonRow(msgspec.Struct):
    head_id: str
    relation: str
    tail_id: str


def read_rejected(path: Path, encoding: str) -> Iterator[list[str]]:
    """Head, relation and tail. A cell may keep the mark that makes a spreadsheet show it as text."""
    if format_suffix(path) in (".jsonl", ".json"):
        for place, text in json_rows(path, encoding):
            try:
                yield list(msgspec.structs.astuple(msgspec.json.decode(text, type=_JsonRow)))
            except msgspec.DecodeError as error:
                raise malformed(path, place, f"{error}.", "Give each row its head_id, relation and tail_id.") from error
    elif path.stat().st_size:
        for _, cells in read_rows(path, encoding, _COLUMNS):
            yield [tidy(re.sub(ESCAPED, r"\1", cell)) for cell in cells]
