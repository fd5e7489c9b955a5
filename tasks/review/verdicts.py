"""Turn the rows of a user's decisions into verdicts on facts, under the ids that the entities have today."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from dsre.storage.readers.fact_rows import FactRow, read_decisions
from dsre.storage.workspace import write_json
from dsre.tasks.data.kb_values import entities_with_value_ids
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.data.shards import spellings_of
from dsre.tasks.extraction.matching import meanings_of, notes_on
from dsre.tasks.stage import stage
from dsre.tasks.text.values import ValueReader
from dsre_model.schema import ACCEPT, FACTS, NEW, REJECT, SKIP, VALUE_TYPES, VERDICTS, write_table

VERDICTS_FILE = "verdicts.parquet"
NO_VERDICTS = pl.DataFrame(VERDICTS.empty_table())


@stage()
def read_verdicts(
    output: Path,
    *,
    files: Mapping[str, Path],
    encodings: Mapping[str, str],
    kb: Path,
    gazetteer: Path,
    shards: Mapping[str, Path],
    relation_types: Path,
    language: str,
    date_format: str | None,
) -> None:
    """Write the accepted and rejected facts of these files, in their keys' order, under the training corpus's ids."""
    rows = [row for key in sorted(files) for row in read_decisions(files[key], encodings[key])]
    entities, types = known_entities(kb, gazetteer, shards.values()), RelationTypes.load(relation_types.parent)
    verdicts, notes = verdicts_of(rows, entities, types.signatures, types.symmetric, ValueReader(language, date_format))
    verdicts = verdicts.filter(pl.col("verdict") != SKIP).sort(FACTS.names)
    write_table(verdicts.to_arrow(), VERDICTS, output / VERDICTS_FILE)
    kinds = once_each(verdicts, types.symmetric)["verdict"]
    counts = {"accepted": (kinds == ACCEPT).sum(), "rejected": (kinds == REJECT).sum()}
    write_json(output / "report.json", {"counts": counts, "notes": notes})


def known_entities(kb: Path, gazetteer: Path, shards: Iterable[Path]) -> pl.DataFrame:
    """Return the id, name and aliases of the KB's entities, and of the new names and values in these shards."""
    own = entities_with_value_ids(kb, gazetteer)
    spelt = (
        spellings_of(shards)
        .join(own, on="id", how="anti")
        .group_by("id", "name")
        .agg(aliases=pl.col("written").unique())
    )
    return pl.concat([own, spelt])


def facts_of_rows(
    rows: Sequence[FactRow], entities: pl.DataFrame, relations: Iterable[str], values: ValueReader
) -> Iterator[tuple[FactRow, list[tuple[str, str, str]], str | None]]:
    """Yield each row, with its value mended, and the facts that it judges, or else its trouble.

    A row of an output may be about other text, so it keeps the new names and the values that `entities` lacks.
    """
    rows = [_with_its_value(row, values) for row in rows]
    for row, (heads, names, tails) in zip(rows, meanings_of(rows, entities, relations), strict=True):
        heads = heads or ({row.head_id} if row.head_id.startswith(NEW) else set())
        tails = tails or ({row.tail_id} if row.tail_id.startswith(NEW) or row.tail_type in VALUE_TYPES else set())
        facts = list(product(heads, names, tails))
        if len(facts) > 1 and row.verdict == ACCEPT:
            yield row, [], "accept a name that several entities have"
        else:
            yield row, facts, None if facts else "name an entity or relation that is not known"


def verdicts_of(
    rows: Sequence[FactRow],
    entities: pl.DataFrame,
    relations: Iterable[str],
    symmetric: Sequence[str],
    values: ValueReader,
) -> tuple[pl.DataFrame, list[str]]:
    """Return the last verdict on each fact, both ways for a symmetric one, and notes on the rows that give none."""
    found, troubles = dict[tuple[str, ...], dict[str, Any]](), defaultdict(list)
    for row, facts, trouble in facts_of_rows(rows, entities, relations, values):
        if trouble:
            troubles[trouble].append(row.place)
        written = msgspec.to_builtins(row, builtin_types=[date])
        written |= {"head_name": row.head_name or row.head_id, "tail_name": row.tail_name or row.tail_id}
        for fact in facts:
            found[fact] = verdict = written | dict(zip(FACTS.names, fact, strict=True))
            if fact[1] in symmetric:
                found[fact[::-1]] = _reversed(verdict) | {"evidence": list(map(_reversed, verdict["evidence"]))}
    return pl.DataFrame(list(found.values()), NO_VERDICTS.schema), notes_on(f"{len(rows):,} verdicts", troubles)


def once_each(facts: pl.DataFrame, symmetric: Sequence[str]) -> pl.DataFrame:
    """Return the facts without the reverse of any symmetric one that is listed both ways."""
    is_turned = pl.col("relation").is_in(symmetric) & (pl.col("head_id") > pl.col("tail_id"))
    ends = [
        pl.when(is_turned).then(other).otherwise(own) for own, other in (("head_id", "tail_id"), ("tail_id", "head_id"))
    ]
    return facts.filter(pl.struct(first=ends[0], relation="relation", second=ends[1]).is_first_distinct())


def _reversed(fields: Mapping[str, Any]) -> dict[str, Any]:
    others = {"head": "tail", "tail": "head"}
    return {others.get(name[:4], name[:4]) + name[4:]: value for name, value in fields.items()}


def _with_its_value(row: FactRow, values: ValueReader) -> FactRow:
    """Read a date or a number again from the evidence, since a spreadsheet rewrites those in its own cells."""
    for each in row.evidence if row.tail_type in VALUE_TYPES else ():
        written = each.text[each.tail_char_start or 0 : each.tail_char_end or 0]
        with suppress(ValueError):
            if (value := values.parse(written)) and value.id != row.tail_id.removeprefix("value:"):
                return msgspec.structs.replace(row, tail_id=value.id, tail_name=written)
    return row
