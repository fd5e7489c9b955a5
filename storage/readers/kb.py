"""Read a knowledge base from tables: its facts, in long or wide form, and optionally its entities."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa

from dsre.storage.readers.labels import is_na
from dsre.storage.readers.limits import MOST_FACTS
from dsre.storage.readers.tables import Columns, read_rows, tidy
from dsre_model.errors import DsreError

PLACED_FACTS = dict.fromkeys(["head_id", "relation", "tail_id", "place"], pl.String)
ENTITY_TABLE = pl.Schema({"id": pl.String(), "name": pl.String(), "aliases": pl.List(pl.String), "type": pl.String()})

FACT_COLUMNS = Columns(
    required={
        "head": ("head", "head_id", "subject", "source", "h"),
        "relation": ("relation", "predicate", "property", "rel", "r"),
        "tail": ("tail", "tail_id", "object", "target", "t"),
    },
    optional={},
    remedy='Add that header, or name yours under [data], as in columns.kb.head = "Person".\n'
    "For a table with a column for each relation, set `entity_column` and `relations` under [kb].",
)
_ENTITY_COLUMNS = Columns(
    required={"id": ("id", "entity_id", "entity"), "name": ("name", "entity_name", "label")},
    optional={"aliases": ("aliases", "alias"), "type": ("type", "entity_type")},
    remedy='Add that header, or name yours under [data], as in columns.entities.name = "Title".',
)


def check_fact_count(path: Path, count: int) -> None:
    """Refuse a KB with more facts than the limit."""
    if count > MOST_FACTS:
        raise DsreError(f"{path} gives over {MOST_FACTS:,} facts.\nChoose fewer `relations` under [kb].")


def read_facts(path: Path, encoding: str, headers: Mapping[str, str]) -> pl.DataFrame:
    """Return each row's fact and place, skipping the rows whose relation is NA."""
    rows = (
        (tidy(head), relation, tidy(tail), place)
        for place, (head, typed, tail) in read_rows(path, encoding, FACT_COLUMNS.named(headers))
        if not is_na(relation := tidy(typed))
    )
    return _fact_table(path, rows)


def read_wide_facts(
    path: Path, encoding: str, entity_column: str, relations: Sequence[str], separators: str
) -> pl.DataFrame:
    """Return the facts of a table that has a row for each head and a column of tails for each relation."""
    columns = Columns(
        required={f"value for {entity_column}": [entity_column]},
        optional={relation: [relation] for relation in relations},
        remedy="Set `entity_column` and `relations` under [kb] to headers of this table.",
        expected=frozenset(relations),
        needs_header=True,
    )
    rows = (
        (tidy(head), relation, tail, place)
        for place, (head, *cells) in read_rows(path, encoding, columns)
        for relation, cell in zip(columns.optional, cells, strict=True)
        for tail in _values(cell, separators)
    )
    return _fact_table(path, rows)


def _values(cell: str, separators: str) -> Iterator[str]:
    return filter(None, map(tidy, re.split(f"[\n{re.escape(separators)}]", cell)))


def _fact_table(path: Path, rows: Iterable[tuple[str, ...]]) -> pl.DataFrame:
    rows, parts = iter(rows), []
    while some := list(islice(rows, 100_000)):
        parts.append(pl.DataFrame(list(zip(*some, strict=True)), schema=PLACED_FACTS, orient="col"))
        check_fact_count(path, sum(map(len, parts)))
    if not parts:
        raise DsreError(f"{path} holds no facts.\nAdd rows of head, relation and tail.")
    return pl.concat(parts)


def read_entities(path: Path, encoding: str, headers: Mapping[str, str], separators: str) -> pl.DataFrame:
    """Return each entity's id, name, aliases and type.

    An id may have several rows. Its first name and type hold, and the other names are aliases.
    """
    entities: dict[str, tuple[str, set[str], list[str]]] = {}
    for _, (entity_id, name, aliases, entity_type) in read_rows(path, encoding, _ENTITY_COLUMNS.named(headers)):
        _, names, types = entities.setdefault(tidy(entity_id), (tidy(name), set(), []))
        names.update([tidy(name), *_values(aliases, separators)] if aliases else [tidy(name)])
        types += filter(None, [tidy(entity_type)])
    if not entities:
        raise DsreError(f"{path} holds no entities.\nAdd rows of id and name.")
    firsts, spellings, kinds = zip(*entities.values(), strict=True)
    others = [sorted(names - {name}) if len(names) > 1 else [] for name, names in zip(firsts, spellings, strict=True)]
    columns = [list(entities), firsts, pa.array(others, pa.list_(pa.string())), [next(iter(k), None) for k in kinds]]
    return pl.DataFrame(dict(zip(ENTITY_TABLE, columns, strict=True)), schema=ENTITY_TABLE)
