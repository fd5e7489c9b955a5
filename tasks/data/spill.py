"""Keep mentions on disk, and read them back in bounded chunks that each hold all of a pair and its reverse."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import polars as pl

_ROWS_PER_CHUNK = 40_000
_MOST_BUCKETS = 256  # each table that is added is written in as many parts


class Spill:
    """A spill buckets rows in a file by their pair's `draw`, a number in [0, 1)."""

    def __init__(self, file: IO[bytes], expected_rows: int) -> None:
        self.file, self.buckets = file, min(math.ceil(expected_rows / _ROWS_PER_CHUNK), _MOST_BUCKETS)
        self.extents: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, table: pl.DataFrame) -> None:
        bucketed = table.with_columns(bucket=(pl.col("draw") * self.buckets).cast(pl.Int32))
        for (bucket,), part in bucketed.partition_by("bucket", as_dict=True, include_key=False).items():
            data = part.write_ipc(None, compression="lz4", compat_level=pl.CompatLevel.oldest()).getbuffer()
            self.extents[bucket].append((self.file.tell(), self.file.write(data)))

    def chunks(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield each bucket as one table, from the lowest draws to the highest."""
        for bucket in sorted(self.extents):
            parts = []
            for offset, size in self.extents[bucket]:
                self.file.seek(offset)
                parts.append(pl.read_ipc(self.file.read(size), columns=columns))
            yield pl.concat(parts, rechunk=True)
