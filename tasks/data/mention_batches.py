"""Read mentions.parquet in batches, so that its text is never in memory whole."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dsre_model.features.words import MENTIONS_AT_ONCE
from dsre_model.progress import Progress


def read_batches(mentions: Path, columns: list[str] | None = None, title: str | None = None) -> Iterator[pa.Table]:
    """Yield the file's mentions a batch at a time. With a `title`, report the progress under it."""
    with pq.ParquetFile(mentions, pre_buffer=False) as file:
        progress = Progress(title, file.metadata.num_rows) if title else None
        for batch in file.iter_batches(MENTIONS_AT_ONCE, columns=columns):
            yield pa.table(batch)
            if progress:
                progress.advance(len(batch))
