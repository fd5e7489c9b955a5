"""Hash texts and pairs to 64 bits, with the same result on any machine and in any release."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa


def text_hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def text_hashes(texts: pa.ChunkedArray) -> np.ndarray:
    distinct = texts.cast(pa.string()).combine_chunks().dictionary_encode()
    return np.array(list(map(text_hash, distinct.dictionary.to_pylist())), np.uint64)[distinct.indices.to_numpy()]


def mixed(hashes: np.ndarray) -> np.ndarray:
    """Scramble the bits of each hash, one to one, so that hashes can be combined with XOR."""
    hashes = hashes * np.uint64(0x9E3779B97F4A7C15)  # odd, so no two keys merge
    return hashes ^ hashes >> np.uint64(29)


def entity_hashes(pairs: pa.Table) -> np.ndarray:
    """Return the hashes of the head ids and of the tail ids, as (2, rows)."""
    ids = [chunk.cast(pa.string()) for name in ("head_id", "tail_id") for chunk in pairs[name].chunks]
    return text_hashes(pa.chunked_array(ids, pa.string())).reshape(2, -1)


def pair_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return a hash for each pair from its `entity_hashes`. A pair and its reverse have the same one."""
    return mixed(mixed(hashes.min(axis=0)) ^ hashes.max(axis=0))


def indices_in(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return each hash's index in the sorted array `known`, or -1."""
    if not len(known):
        return np.full(hashes.shape, -1)
    indices = known.searchsorted(hashes).clip(max=len(known) - 1)
    return np.where(known[indices] == hashes, indices, -1)
