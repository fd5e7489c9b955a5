"""Give each new entity one id in all the shards of a corpus."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dsre.storage.workspace import folder_digests
from dsre.tasks.cache_key import key_of
from dsre.tasks.data.mentions import UNLABELLED
from dsre.tasks.data.shards import shard_writers, spellings_of, tables_in
from dsre.tasks.stage import stage
from dsre.tasks.text.merging import merges_of, renamed_documents, renamed_mentions
from dsre.tasks.text.spans_table import rows_of
from dsre.tasks.text.tally import Tally


@stage()
def merge_entities(output: Path, *, shards: Mapping[str, Path]) -> None:
    """Merge the spellings of new names across the corpus. Each shard is written again, to its `merged_shard`."""
    merges = merges_of(spellings_of(shards.values()))
    for folder, shard in {merged_shard(output, shard): shard for shard in shards.values()}.items():
        folder.mkdir()
        with shard_writers(folder) as (write_sentences, write_documents):
            for sentences in tables_in(shard, "sentences"):
                mentions = renamed_mentions(rows_of(sentences, "mentions"), merges)
                nested = mentions.group_by("row", maintain_order=True).agg(mentions=pl.struct(UNLABELLED.names))
                write_sentences(sentences.drop("mentions")[nested["row"]].hstack(nested.select("mentions")))
            for documents in tables_in(shard, "documents"):
                write_documents(renamed_documents(documents, merges))
        Tally.load([shard]).save(folder)


def merged_shard(output: Path, shard: Path) -> Path:
    """Return the folder for a shard in an output of merge_entities. Its name follows from the shard's content."""
    return output / key_of(folder_digests(shard))


def has_new_names(shard: Path) -> bool:
    return bool(Tally.load([shard]).read["spans_of_new_names"])
