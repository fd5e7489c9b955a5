"""Give each new entity one id in all the shards of a corpus."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.storage.workspace import folder_digests
from dsre.tasks.cache_key import key_of
from dsre.tasks.data.mentions import UNLABELLED
from dsre.tasks.data.shards import shard_writers, spellings_of, tables_in
from dsre.tasks.stage import stage
from dsre.tasks.text.merging import merges_of, renamed, renamed_mentions
from dsre.tasks.text.tally import Tally
from dsre_model.schema import SPAN


@stage()
def merge_entities(output: Path, *, shards: Mapping[str, Path]) -> None:
    """Merge the spellings of new names across the corpus. Each shard is written again, to its `merged_shard`."""
    merges = merges_of(spellings_of(shards.values()))
    for folder, shard in {merged_shard(output, shard): shard for shard in shards.values()}.items():
        folder.mkdir()
        with shard_writers(folder) as (write_sentences, write_documents):
            for sentences in tables_in(shard, "sentences"):
                mentions = renamed_mentions(_rows(sentences, "mentions"), merges)
                nested = mentions.group_by("row", maintain_order=True).agg(mentions=pl.struct(UNLABELLED.names))
                write_sentences(sentences.drop("mentions")[nested["row"]].hstack(nested.select("mentions")))
            for documents in tables_in(shard, "documents"):
                spans = renamed(_rows(documents, "spans"), merges).group_by("row").agg(spans=pl.struct(SPAN.names))
                joined = documents.drop("spans").with_row_index("row").join(spans, "row", "left", maintain_order="left")
                write_documents(joined.with_columns(pl.col("spans").fill_null([])))
        tally = Tally()
        tally.add_saved(shard)
        tally.save(folder)


def merged_shard(output: Path, shard: Path) -> Path:
    """Return the folder for a shard in an output of merge_entities. Its name follows from the shard's content."""
    return output / key_of(folder_digests(shard))


def _rows(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return the structs of a list column as a table, each with the `row` that it was in."""
    return table.select(column).with_row_index("row").explode(column).drop_nulls(column).unnest(column)


def has_new_names(shard: Path) -> bool:
    tally = Tally()
    tally.add_saved(shard)
    return bool(tally.read["spans_of_new_names"])
