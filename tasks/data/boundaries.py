"""Decide where one shard ends and the next begins. The content decides, so that new text moves few boundaries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import TypeVar
from zlib import crc32

_Item = TypeVar("_Item")

_SMALLEST_SHARD = 4_000_000  # bytes of text; the mean is twice that
_LARGEST_SHARD = 8  # times the smallest, which only text that repeats itself reaches
_LARGE_FILE = 6  # times the smallest shard
_FILE_COST = 2_000  # opening a file takes about as long as aligning this many bytes
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".tgz", ".tbz2", ".txz", ".parquet", ".xlsx", ".xlsm"}
_COMPRESSION_RATIO = 3


def in_shards(items: Iterable[_Item], measure: Callable[[_Item], tuple[str, int]]) -> Iterator[Iterator[_Item]]:
    """Group the items into shards, given a `measure` that returns an item's identity and size.

    Once a shard is large enough, a hash of an item's identity may end it.
    """
    number = filled = 0

    def shard_of(item: _Item) -> int:
        nonlocal number, filled
        identity, size = measure(item)
        own, filled = number, filled + size
        if filled >= _SMALLEST_SHARD:
            chance = crc32(identity.encode(errors="replace")) * 2654435761 % 2**32 / 2**32  # scatters similar names
            if chance < size / _SMALLEST_SHARD or filled >= _LARGEST_SHARD * _SMALLEST_SHARD:
                number, filled = number + 1, 0
        return own

    return (shard for _, shard in groupby(items, shard_of))


def group_files(corpus: Mapping[str, Path]) -> tuple[list[dict[str, Path]], dict[str, Path]]:
    """Return the files of each shard, and separately the files that are too large for one shard."""
    sizes = {name: text_size(path) for name, path in corpus.items()}
    large = {name: path for name, path in corpus.items() if sizes[name] > _LARGE_FILE * _SMALLEST_SHARD}
    shards = in_shards((name for name in corpus if name not in large), lambda name: (name, sizes[name] + _FILE_COST))
    return [{name: corpus[name] for name in shard} for shard in shards], large


def text_size(path: Path) -> int:
    """Return about how many bytes of text the file holds."""
    return path.stat().st_size * (_COMPRESSION_RATIO if path.suffix.lower() in _COMPRESSED else 1)
