"""Write and read the files of one shard's output: its sentences with their mentions, and its documents."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from dsre.tasks.data.mentions import SENTENCES, bag_digests
from dsre.tasks.text.merging import spellings_in
from dsre_model.schema import DOCUMENTS, table_writer

Write = Callable[[pl.DataFrame], None]


@contextmanager
def shard_writers(folder: Path) -> Iterator[tuple[Write, Write]]:
    """Give a function that writes sentences, and one that writes documents.

    Each mention's digest is written too, from which a later extraction tells which bags have changed.
    """
    digests = [bag_digests(pl.DataFrame(SENTENCES.empty_table()))]
    with (
        table_writer(SENTENCES, folder / "sentences.parquet") as write,
        table_writer(DOCUMENTS, folder / "documents.parquet") as write_documents,
    ):

        def write_sentences(sentences: pl.DataFrame) -> None:
            write(sentences.to_arrow())
            digests.append(bag_digests(sentences))

        yield write_sentences, lambda documents: write_documents(documents.to_arrow())
    pl.concat(digests).rechunk().write_parquet(folder / "digests.parquet", row_group_size=10**7)


def tables_in(shard: Path, name: str) -> Iterator[pl.DataFrame]:
    """Yield a shard's "sentences" or "documents", in the tables that they were written in."""
    with pq.ParquetFile(shard / f"{name}.parquet") as file:
        yield from (pl.DataFrame(file.read_row_group(group)) for group in range(file.num_row_groups))


def spellings_of(shards: Iterable[Path]) -> pl.DataFrame:
    """Return `spellings_in` for all the shards' documents, which are numbered through."""
    parts, count = [spellings_in(pl.DataFrame(DOCUMENTS.empty_table()))], 0
    for documents in (table for shard in shards for table in tables_in(shard, "documents")):
        parts.append(spellings_in(documents).with_columns(pl.col("document") + count))
        count += len(documents)
    return pl.concat(parts)
