"""Generate any number of mentions with the skew of real ones: a few common words, a few large bags, and mostly NA."""

import numpy as np
import pyarrow as pa

from dsre_model.features.lists import nest, offsets_of

WORDS = [f"w{number}" for number in range(60_000)]
_MEAN_LENGTH = 37
_NA_SHARE = 0.85


def mentions(rows: int, pairs: int, relations: int, prefix: str = "") -> pa.Table:
    """Return random mentions, with ids that start with `prefix`. Half of a related pair's have its relation's word."""
    rng = np.random.default_rng(list(prefix.encode()))
    sizes = 1 / np.arange(30, pairs + 30)
    pair = np.concatenate([np.arange(pairs), rng.choice(pairs, rows - pairs, p=sizes / sizes.sum())])
    label = np.where(rng.random(pairs) < _NA_SHARE, 0, rng.integers(1, relations, pairs))[pair]
    lengths = 8 + rng.gamma(3, (_MEAN_LENGTH - 8) / 3, rows).astype(np.int64)
    frequencies = 1 / np.arange(1, len(WORDS) + 1) ** 1.1
    words = rng.choice(len(WORDS), lengths.sum(), p=frequencies / frequencies.sum())
    heads = rng.integers(0, lengths - 4)
    tails = rng.integers(heads + 2, lengths)
    stated = (label > 0) & (rng.random(rows) < 0.5)
    words[(offsets_of(lengths)[:-1] + heads + 1)[stated]] = 1000 + label[stated]
    return pa.table(
        {
            "head_id": [f"{prefix}h{number}" for number in pair],
            "tail_id": [f"{prefix}t{number}" for number in pair],
            "relations": [[f"r{number}"] if number else [] for number in label],
            "tokens": nest(pa.array(WORDS).take(words), lengths),
            **{"head_start": heads, "head_end": heads + 1, "tail_start": tails, "tail_end": tails + 1},
        }
    )


def vectors() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(len(WORDS), 50)).astype(np.float32)
