"""64-bit keys for texts and pairs, the same on any machine and in any release."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa


def text_key(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def text_keys(texts: pa.ChunkedArray) -> np.ndarray:
    distinct = texts.cast(pa.string()).combine_chunks().dictionary_encode()
    return np.array(list(map(text_key, distinct.dictionary.to_pylist())), np.uint64)[distinct.indices.to_numpy()]


def mixed(keys: np.ndarray) -> np.ndarray:
    keys = keys * np.uint64(0x9E3779B97F4A7C15)  # odd, so no two keys merge
    return keys ^ keys >> np.uint64(29)


def end_keys(pairs: pa.Table) -> np.ndarray:
    """(2, rows): of the heads, and of the tails."""
    ends = [chunk.cast(pa.string()) for name in ("head_id", "tail_id") for chunk in pairs[name].chunks]
    return text_keys(pa.chunked_array(ends, pa.string())).reshape(2, -1)


def pair_keys(ends: np.ndarray) -> np.ndarray:
    """A pair and its reverse have one key."""
    return mixed(mixed(ends.min(axis=0)) ^ ends.max(axis=0))


def places_in(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's place among the sorted `known`, or -1."""
    if not len(known):
        return np.full(keys.shape, -1)
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, -1)
