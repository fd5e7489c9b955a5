"""Read the user's true facts, against which an extraction is scored."""

from pathlib import Path
from typing import NamedTuple

from dsre.storage.readers.kb import FACT_COLUMNS
from dsre.storage.readers.labels import is_na
from dsre.storage.readers.tables import Columns, read_rows, tidy
from dsre_model.errors import DsreError

_COLUMNS = Columns(
    required=FACT_COLUMNS.required,
    optional={},
    remedy="Give a header of head, relation and tail. A cell may list several spellings, with | between them.",
)


class GoldRow(NamedTuple):
    """A row is one true fact, with every spelling or id of its head and its tail."""

    heads: list[str]
    relation: str
    tails: list[str]


def read_gold(path: Path, encoding: str) -> list[GoldRow]:
    """Return the rows whose relation is not NA. Any other column, such as `document`, is left unread."""
    rows = [
        GoldRow(tidy(heads).split("|"), tidy(relation), tidy(tails).split("|"))
        for _, (heads, relation, tails) in read_rows(path, encoding, _COLUMNS)
        if not is_na(tidy(relation))
    ]
    if not rows:
        raise DsreError(f"{path} holds no facts.\nAdd rows of head, relation and tail.")
    return rows
