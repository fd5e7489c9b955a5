"""Write facts as tables, a row for each."""

from pathlib import Path

import polars as pl

from dsre.storage.writers import write_spreadsheet
from dsre_model.schema import EXTRACTED, TYPE_COLUMNS, write_table


def write_parquet(facts: pl.DataFrame, path: Path) -> None:
    write_table(facts.to_arrow(), EXTRACTED, path)


def write_csv(facts: pl.DataFrame, path: Path) -> None:
    """Write the facts with their evidence as JSON, and the sentence that states each one best."""
    as_json = pl.col("evidence").list.eval(pl.element().struct.json_encode()).list.join(",")
    flat = facts.select(
        pl.exclude("evidence", *TYPE_COLUMNS), sentence=best_sentence(), evidence=pl.format("[{}]", as_json)
    )
    write_spreadsheet(flat.hstack(facts.select(TYPE_COLUMNS)), path)  # types last, so that the others keep their places


def best_sentence() -> pl.Expr:
    """Return the text of each fact's best sentence, or of the two that it spans."""
    first = pl.col("evidence").list.first().struct
    is_split = (first.field("head_char_start") + first.field("tail_char_start")).is_null().cast(pl.Int64)
    return pl.col("evidence").list.head(1 + is_split).list.eval(pl.element().struct.field("text")).list.join(" … ")
