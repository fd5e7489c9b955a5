"""Take a list column apart into a table of its own, and put a table of spans back into its documents."""

import polars as pl


def rows_of(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return the structs of a list column as a table, each with the `row` that it was in."""
    return table.select(column).with_row_index("row").explode(column).drop_nulls(column).unnest(column)


def with_spans(documents: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Return the documents with these spans in place of their own. Each span has its document's `row`."""
    lists = spans.group_by("row").agg(spans=pl.struct(pl.exclude("row")))
    joined = (
        documents.drop("spans", strict=False).with_row_index("row").join(lists, "row", "left", maintain_order="left")
    )
    return joined.drop("row").with_columns(pl.col("spans").fill_null([]))
