"""The gazetteer finds names in a text and links them to entities. A KB has millions, so they stay in columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import polars as pl
from ahocorasick_rs import BytesAhoCorasick, Implementation

from dsre.tasks.text.characters import Characters, fold
from dsre_model.features.lists import concatenated_ranges

NAMES = "names.parquet"

_BEST_KNOWN_LEAD = 2  # the best-known entity needs this many times the facts of any other candidate
_NAMES_AT_ONCE = 100_000


def name_table(entities: pl.DataFrame, never_match: Sequence[str] = (), best_known: bool = False) -> pl.DataFrame:
    """Return a sorted table with a row for each name and each entity that it may stand for.

    An entity's own name beats another's alias. With `best_known`, a shared name goes to the entity that has by far the
    most facts, if there is one.
    """
    names = pl.concat(
        [
            entities.with_columns(spelling="name", is_alias=False).drop("aliases"),
            entities.explode("aliases")
            .drop_nulls("aliases")
            .with_columns(spelling="aliases", is_alias=True)
            .drop("aliases"),
        ]
    )
    names = names.with_columns(folded=pl.Series(map(fold, names["spelling"]), dtype=pl.String))
    names = names.filter(~pl.col("folded").is_in([*map(fold, never_match), ""]))
    names = names.sort("folded", "is_alias", "id", "spelling").unique(
        ["folded", "id"], keep="first", maintain_order=True
    )
    if best_known:
        facts, most = pl.col("facts"), pl.col("facts").max().over("folded")
        names = names.with_columns(rival=facts * _BEST_KNOWN_LEAD > most)
        names = names.filter(pl.col("rival") | (pl.col("rival").sum().over("folded") != 1))
    names = names.filter(pl.col("is_alias") == pl.col("is_alias").min().over("folded"))
    return names.select("folded", "id", "name", "type", has_capital=pl.col("spelling").str.contains(r"^\p{Uppercase}"))


def with_neighbours(names: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Give each row of a shared name the ids that are paired with its entity in `pairs`."""
    is_shared = pl.col("folded").is_duplicated()
    own = pairs.join(names.filter(is_shared), left_on="head_id", right_on="id", how="semi")
    listed = own.group_by(id="head_id").agg(neighbours=pl.col("tail_id").unique().sort())
    joined = names.join(listed, on="id", how="left", maintain_order="left")
    return joined.with_columns(pl.when(is_shared).then("neighbours"))


def write_names(names: pl.DataFrame, folder: Path) -> None:
    """Write a table from `name_table` into the folder."""
    names.rechunk().write_parquet(folder / NAMES, row_group_size=1_000_000)  # the same bytes on any machine


def read_entity_types(names: Path) -> pl.DataFrame:
    """Return the `id` and `type` from a file of `write_names`. An entity has a row for each of its names."""
    return pl.read_parquet(names, columns=["id", "type"], glob=False)


class Gazetteer:
    """A gazetteer searches a text for all the names of a KB at once."""

    def __init__(self, table: pl.DataFrame, require_capital: bool) -> None:
        """Index a table from `name_table`. An entity's number is its row in `self.entities`."""
        self.require_capital = require_capital
        self.entities = table.select("id", "name", "type").unique("id", keep="first", maintain_order=True)
        numbers = self.entities.select("id").with_row_index("entity")
        table = table.join(numbers, on="id", maintain_order="left")
        self.table = table.select("folded", "entity", "has_capital")
        self.candidates = _candidates(table, numbers)
        normalised = pl.Series(_normalised_names(table["folded"]), dtype=pl.String).unique()
        patterns = normalised.filter(normalised != "").sort().cast(pl.Binary)  # in order, they are added twice as fast
        self.automaton = BytesAhoCorasick(patterns, implementation=Implementation.ContiguousNFA)

    def hits(self, characters: Characters) -> pl.DataFrame:
        """Return the `start`, `end` and `entity` of every match of a name, whether or not it is whole tokens.

        A name that several entities share has a negative number in place of the entity.
        """
        normalised = characters.normalised().encode()
        found = self.automaton.find_matches_as_indexes(normalised, overlapping=True)
        in_bytes = np.fromiter(chain.from_iterable(found), np.int64, 3 * len(found)).reshape(-1, 3).T[1:]
        continuing = np.flatnonzero(np.frombuffer(normalised, np.int8) < -64)  # the bytes that start no character
        starts, ends = characters.from_normalised(in_bytes - continuing.searchsorted(in_bytes))
        hits = pl.DataFrame({"start": starts, "end": ends}).filter(
            characters.paragraph_at(starts) == characters.paragraph_at(ends)
        )
        written = pl.Series(characters.slices(hits["start"].to_numpy(), hits["end"].to_numpy()), dtype=pl.String)
        linked = hits.with_columns(written=written).join(self._link(written.unique()), on="written")
        return linked.drop("written").sort("start", "end")

    def by_spelling(self, written: Iterable[str]) -> dict[str, tuple[str, str, str | None]]:
        """Return the id, name and type for each of these strings that is the name of just one entity."""
        linked = self._link(pl.Series(list(written), dtype=pl.String)).filter(pl.col("entity") >= 0)
        return dict(zip(linked["written"], self.entities[linked["entity"]].iter_rows(), strict=True))

    def by_id(self, ids: Iterable[str]) -> dict[str, tuple[str, str, str | None]]:
        """Return the id, name and type for each of these ids that the KB has."""
        wanted = pl.Series(list(set(ids)), dtype=pl.String)
        found = self.entities.filter(pl.col("id").is_in(wanted.implode())) if len(wanted) else self.entities.clear()
        return {row[0]: row for row in found.iter_rows()}

    def _link(self, written: pl.Series) -> pl.DataFrame:
        """Return the entity for each string as written. Case is ignored, but a capitalised name needs its capital."""
        folded = pl.Series(map(fold, written), dtype=pl.String)
        firsts = self.table["folded"].search_sorted(folded, "left").to_numpy().astype(np.int64)
        counts = self.table["folded"].search_sorted(folded, "right").to_numpy() - firsts
        candidates = self.table[concatenated_ranges(firsts, counts)].with_columns(
            written=written.gather(np.repeat(np.arange(len(written)), counts)), row=np.repeat(firsts, counts)
        )
        if self.require_capital:
            candidates = candidates.filter(~pl.col("has_capital") | pl.col("written").str.contains(r"^\p{Uppercase}"))
        entity = pl.when(pl.len() == 1).then(pl.col("entity").first()).otherwise(-1 - pl.col("row").first())
        return candidates.group_by("written").agg(entity=entity)


def _candidates(table: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Return the entities of each shared name, by its number in `Gazetteer.hits`, with types and neighbours."""
    if "neighbours" not in table.columns:  # as in a model of format 3 or earlier
        table = table.with_columns(neighbours=pl.lit(None, pl.List(pl.String)))
    shared = table.with_row_index("row").filter(pl.col("folded").is_duplicated())
    shared = shared.with_columns(shared=-1 - pl.col("row").cast(pl.Int64).min().over("folded"))
    neighbours = shared.select("row", id="neighbours").explode("id").join(numbers, on="id")
    listed = neighbours.group_by("row").agg(neighbours=pl.col("entity").cast(pl.Int64))
    joined = shared.select("row", "shared", pl.col("entity").cast(pl.Int64), "type").join(listed, on="row", how="left")
    return joined.drop("row").with_columns(pl.col("neighbours").fill_null([]))


def _normalised_names(names: pl.Series) -> Iterator[str]:
    for at in range(0, len(names), _NAMES_AT_ONCE):
        characters = Characters(names[at : at + _NAMES_AT_ONCE].to_list())
        normalised = characters.normalised()
        yield from (
            normalised[a:b].strip(" ") for a, b in pairwise(characters.to_normalised(characters.starts).tolist())
        )
