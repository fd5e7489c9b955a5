"""Write facts as the two CSV files of Neo4j's importer, `neo4j-admin database import full`."""

from pathlib import Path

import polars as pl

from dsre.storage.exports.tables import best_sentence

SUFFIX = ".neo4j.csv"


def write_nodes(facts: pl.DataFrame, path: Path) -> None:
    """Write each entity and each value once, labelled Entity and with its type."""
    sides = (facts.select(id=f"{side}_id", name=f"{side}_name", type=f"{side}_type") for side in ("head", "tail"))
    nodes = pl.concat(sides).sort(pl.all(), nulls_last=True).unique("id", keep="first", maintain_order=True)
    # The importer parts a node's labels at semicolons.
    labels = pl.concat_str(pl.lit("Entity"), pl.col("type").str.replace_all(";", ","), separator=";", ignore_nulls=True)
    _write(nodes.select(pl.col("id").alias("id:ID"), "name", labels.alias(":LABEL")), path)


def write_relationships(facts: pl.DataFrame, path: Path) -> None:
    """Write each fact with its confidence, and its best sentence and that sentence's document."""
    columns = {
        ":START_ID": pl.col("head_id"),
        ":END_ID": pl.col("tail_id"),
        ":TYPE": pl.col("relation"),
        "confidence:float": pl.col("confidence"),
        "in_kb:boolean": pl.col("in_kb"),
        "source": pl.col("evidence").list.first().struct.field("document_id"),
        "sentence": best_sentence(),
    }
    _write(facts.select(**columns), path)


def _write(table: pl.DataFrame, path: Path) -> None:
    # By default the importer refuses a field of several lines.
    table.with_columns(pl.col(pl.String).str.replace_all(r"[\r\n]+", " ")).write_csv(path)
