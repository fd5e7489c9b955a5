"""Find the facts that a user's rows mean, after whatever a spreadsheet did to their ids, and under new spellings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

import polars as pl

from dsre.storage.readers.fact_rows import FactRow
from dsre.tasks.text.characters import fold
from dsre_model.errors import DsreError
from dsre_model.schema import FACTS

_PLACES_SHOWN = 3


def meanings_of(
    rows: Sequence[FactRow], entities: pl.DataFrame, relations: Iterable[str]
) -> Iterator[tuple[set[str], set[str], set[str]]]:
    """Yield the heads, relations and tails that each row may mean. `entities` has ids, names and aliases."""
    cells = [cell for row in rows for cell in (row.head_id, row.tail_id, row.head_name, row.tail_name) if cell]
    index, by_spelling = _Index(entities, cells), defaultdict(set)
    for relation in relations:
        by_spelling[_relation_key(relation)].add(relation)
    for row in rows:
        yield (
            index.entities_for(row.head_id, row.head_name, row.place),
            by_spelling[_relation_key(row.relation)],
            index.entities_for(row.tail_id, row.tail_name, row.place),
        )


def entities_in(facts: pl.DataFrame) -> pl.DataFrame:
    """Return the heads and tails of extracted facts, as `meanings_of` takes them."""
    sides = (facts.select(id=f"{side}_id", name=f"{side}_name") for side in ("head", "tail"))
    return pl.concat(sides).unique().with_columns(aliases=pl.lit([], pl.List(pl.String)))


def rejected_facts(
    rows: Sequence[FactRow], candidates: pl.DataFrame, entities: pl.DataFrame, relations: Iterable[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Return the candidates' facts that the rows reject, and notes on the rows that reject none."""
    found = set(candidates.select(FACTS.names).iter_rows())
    rejected, unknown, idle = set(), [], []
    for row, meanings in zip(rows, meanings_of(rows, entities, relations), strict=True):
        cells = (row.head_id, row.relation, row.tail_id)
        if lost := [cell for cell, meant in zip(cells, meanings, strict=True) if not meant]:
            unknown.append(f"{row.place} ({lost[0]!r})")
        elif facts := found.intersection(product(*meanings)):
            rejected |= facts
        else:
            idle.append(row.place)
    troubles = {"name an entity or relation that is not known": unknown, "match no fact found in this text": idle}
    table = pl.DataFrame(list(rejected), dict.fromkeys(FACTS.names, pl.String), orient="row")
    return table, notes_on(f"{len(rows):,} rejected rows", troubles)


def notes_on(rows: str, troubles: Mapping[str, Sequence[str]]) -> list[str]:
    """Say how many of these rows have each trouble, given their places."""
    return [
        f"Of {rows}, {len(places):,} {trouble}, as at {'; '.join(places[:_PLACES_SHOWN])}."
        for trouble, places in troubles.items()
        if places
    ]


def _relation_key(relation: str) -> str:
    return fold(relation.replace("_", " "))


def _loosely(texts: pl.Expr) -> pl.Expr:
    """Drop what a spreadsheet or a typist may change: letter case, and a number's leading and trailing zeros."""
    number = texts.str.replace(r"^\+?0*(\d+(\.\d+)?)$", "$1").str.replace(r"^(\d+\.\d*?)0+$", "$1")
    return number.str.replace(r"^(\d+)\.$", "$1").str.to_lowercase()


class _Index:
    """Holds the few entities that the cells may mean, since a KB may have millions."""

    def __init__(self, entities: pl.DataFrame, cells: Sequence[str]) -> None:
        written = pl.DataFrame({"cell": cells}, {"cell": pl.String}).with_columns(key=_loosely(pl.col("cell")))
        self.keys: dict[str, str] = dict(written.iter_rows())

        def ids_by(column: pl.Expr) -> defaultdict[str, set[str]]:
            spellings = entities.select("id", key=column).explode("key", empty_as_null=True)
            near = spellings.with_columns(_loosely(pl.col("key"))).join(written, on="key", how="semi")
            return defaultdict(set, {key: set(ids) for key, ids in near.group_by("key").agg("id").iter_rows()})

        self.by_id, self.by_name = (ids_by(pl.concat_list(name)) for name in ("id", "name"))
        self.by_alias = ids_by(pl.col("aliases"))

    def entities_for(self, cell: str, name: str | None, place: str) -> set[str]:
        """Return the ids that the cell may stand for. `name` is from the row's column of names, if it has one."""
        key = self.keys.get(cell, "")
        alike, named = self.by_id[key], self.by_name[self.keys[name]] if name else set()
        if len(agreeing := alike & named) == 1:
            return agreeing
        if cell in alike:
            return {cell} | (set() if name and name != cell else self.by_name[key])
        if len(alike) > 1 and not self.by_name[key]:
            raise DsreError(
                f"{place}: {cell!r} may be the id {' or '.join(map(repr, sorted(alike)))}.\n"
                "Write the id as the KB has it, in a column that your spreadsheet keeps as text."
            )
        respelt = self.by_alias[self.keys[name]] if name else set()
        return alike | self.by_name[key] or self.by_alias[key] or named or (respelt if len(respelt) == 1 else set())
