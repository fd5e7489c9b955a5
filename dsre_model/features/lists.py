"""Convert Arrow list columns to flat arrays with lengths, and back."""

import numpy as np
import pyarrow as pa


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Return where each list starts, followed by the total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def concatenated_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the integers of each range [start, start + length), end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def unnest(lists: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the lists' values end to end, and each list's length."""
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    return lists.flatten(), lists.value_lengths().to_numpy().astype(np.int64)


def flattened(lists: pa.ChunkedArray) -> np.ndarray:
    """Return the values of lists of lists, end to end."""
    return unnest(unnest(lists)[0])[0].to_numpy()


def nest(values: pa.Array | np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Cut the values into lists of these lengths."""
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), values)
