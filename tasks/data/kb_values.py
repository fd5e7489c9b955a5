"""Find the KB's tails that are dates or numbers, and give them the ids that values in the text get."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.tasks.text.values import LONGEST_VALUE, ValueReader, apart_from
from dsre_model.errors import DsreError
from dsre_model.schema import DATE, FACTS, NUMBER, read_table

VALUES = "values.parquet"
_VALUE_TABLE = dict.fromkeys(["id", "value_id", "type"], pl.String)
_TYPE_NAMES = {
    **dict.fromkeys(["date", "time", "datetime", "year"], DATE),
    **dict.fromkeys(["number", "num", "integer", "decimal", "float", "quantity", "amount"], NUMBER),
}


def may_be_value(cells: pl.Expr) -> pl.Expr:
    """Tell cheaply which cells are worth parsing. An id such as Q42 or /m/02mjmr is not."""
    return cells.str.contains(r"^[^\p{L}/_]?\d|\s\d") & (cells.str.len_chars() <= LONGEST_VALUE)


def literal_tails(facts: pl.DataFrame, entities: pl.DataFrame) -> pl.Series:
    """Return the tails that have no row among the entities and are written like values, unless ids are numbers too."""
    tails = facts.filter(may_be_value(pl.col("tail_id")), ~pl.col("tail_id").is_in(entities["id"].implode()))["tail_id"]
    if facts["head_id"].str.contains(r"^\d+$").all():
        tails = tails.filter(~tails.str.contains(r"^\d+$"))
    return tails.unique()


def find_values(
    facts: pl.DataFrame, entities: pl.DataFrame, stated: Mapping[str, str], reader: ValueReader, is_seed: pl.Expr
) -> pl.DataFrame:
    """Return the `id`, `value_id` and `type` of each tail that is a value.

    A tail is one if its type says so. So is an untyped one that reads as a value, where most tails of its relation's
    seeds do, or where `stated` gives that relation a type of value. `is_seed` tells the facts that may be learnt from.
    """
    kind = pl.col("type").str.to_lowercase().replace_strict(_TYPE_NAMES, default=None, return_dtype=pl.String)
    shaped = entities.filter(may_be_value(pl.col("name")), pl.col("type").is_null() | kind.is_not_null())
    shaped = shaped.select("id", "name", typed=kind).join(facts, left_on="id", right_on="head_id", how="anti")
    if shaped.is_empty():
        return pl.DataFrame(schema=_VALUE_TABLE)
    parsed = pl.DataFrame(
        [_parsed(reader, name) for name in shaped["name"]],
        dict.fromkeys(["value_id", "kind", "error"], pl.String),
        orient="row",
    )
    shaped = shaped.hstack(parsed).drop_nulls("kind")
    relations = facts.join(shaped, left_on="tail_id", right_on="id", how="semi")["relation"].unique()
    tails = facts.filter(pl.col("relation").is_in(relations.implode())).join(
        shaped, left_on="tail_id", right_on="id", how="left"
    )
    seeds = (
        tails.filter(is_seed)
        .group_by("relation")
        .agg(share=pl.col("kind").is_not_null().mean(), dates=(pl.col("kind") == DATE).mean())
    )
    learnt = {name: DATE if dates > 0.5 else NUMBER for name, share, dates in seeds.iter_rows() if share > 0.5}
    learnt |= {name: stated[typed] for name in relations for typed in stated if typed.casefold() == name.casefold()}
    by_relation = pl.col("relation").replace_strict(learnt, default=None, return_dtype=pl.String)
    values = tails.drop_nulls("kind").with_columns(type=pl.coalesce("typed", by_relation)).drop_nulls("type")
    for error in values["error"].drop_nulls().sort().head(1):
        raise DsreError(
            f"In the KB, {error}.\n"
            'Write dates as 2006-01-31, or set `date_format` under [data], to "%d/%m/%Y" for instance.'
        )
    values = values.sort("tail_id", "type").unique("tail_id", keep="first", maintain_order=True)
    others = entities.join(values, left_on="id", right_on="tail_id", how="anti").filter(pl.col("id") != pl.col("name"))[
        "id"
    ]
    taken = set(others.filter(others.is_in(values["value_id"].implode())))
    ids = pl.Series([apart_from(taken, value_id) for value_id in values["value_id"]], dtype=pl.String)
    return values.select(id="tail_id", value_id=ids, type="type")


def _parsed(reader: ValueReader, name: str) -> tuple[str | None, str | None, str | None]:
    try:
        value = reader.parse(name)
    except ValueError as error:
        return None, DATE, str(error)
    return (value.id, value.type, None) if value else (None, None, None)


def with_value_ids(facts: pl.DataFrame, gazetteer: Path) -> pl.DataFrame:
    """Return the facts with each value under its id, from an output of build_gazetteer."""
    values = pl.read_parquet(gazetteer / VALUES, glob=False)
    if values.is_empty():
        return facts
    return facts.with_columns(pl.col("tail_id").replace(values["id"], values["value_id"])).unique(maintain_order=True)


def entities_with_value_ids(kb: Path, gazetteer: Path) -> pl.DataFrame:
    """Return the KB's ids, names and aliases, with each value under its id and the KB's id for it among the aliases."""
    entities = pl.DataFrame(read_table(kb / "entities.parquet", ["id", "name", "aliases"]))
    values = pl.read_parquet(gazetteer / VALUES, columns=["id", "value_id"], glob=False)
    aliases = pl.when(pl.col("value_id").is_null()).then("aliases").otherwise(pl.concat_list("aliases", "id"))
    joined = entities.join(values, on="id", how="left")
    return joined.with_columns(aliases, id=pl.coalesce("value_id", "id")).drop("value_id")


def kb_facts(kb: Path, gazetteer: Path) -> pl.DataFrame:
    """Return the facts of an output of read_kb, with each value under its id."""
    return with_value_ids(pl.DataFrame(read_table(kb / "facts.parquet", FACTS.names)), gazetteer)
