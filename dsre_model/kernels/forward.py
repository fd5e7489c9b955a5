"""Convolve and max-pool in one pass, a block of filters at a time, so that its table of words stays in the cache.

The convolution is linear in the embeddings. So one product gives each distinct word's share of the output at each slot
of the window, and each entity's positions fold into one small table. A token's output is the sum of those rows.
"""

from typing import Any

import numpy as np

from dsre_model.features.words import PAD
from dsre_model.kernels.compiled import compiled
from dsre_model.kernels.lanes import add, aligned_empty, load, multiply_add, run_of, spread, store, where_greater

BLOCK = 32  # filters
_RUN = run_of(BLOCK)


@compiled(nogil=True)
def distinct_words(words: np.ndarray, vocabulary: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct words, PAD first, and each token's row among them."""
    row_of = np.full(vocabulary, -1, np.int32)
    distinct = np.empty(len(words) + 1, np.int64)
    rows = np.empty(len(words), np.int32)
    row_of[PAD], distinct[0], count = 0, PAD, 1
    for token, word in enumerate(words):
        if row_of[word] < 0:
            row_of[word], distinct[count] = count, word
            count += 1
        rows[token] = row_of[word]
    return distinct[:count], rows


@compiled(nogil=True)
def position_patterns(positions: np.ndarray, window: int) -> np.ndarray:
    """Return a code for the window at each token, made of its first position and a bit for each step up from it."""
    codes = positions.astype(np.int32)
    for slot in range(1, window):
        for first in range(len(codes) - window + 1):
            codes[first] = 2 * codes[first] + (positions[first + slot] > positions[first + slot - 1])
    return codes


@compiled(nogil=True)
def pool(
    vectors: np.ndarray,  # (distinct words, word size)
    rows: np.ndarray,
    head_patterns: np.ndarray,
    tail_patterns: np.ndarray,
    starts: np.ndarray,  # of the segments; a window is known by its first token
    ends: np.ndarray,
    slots: Any,  # a tuple as long as the window, so that the compiler knows that length
    on_words: np.ndarray,  # (window, word size, BLOCK)
    by_head: np.ndarray,  # (patterns, BLOCK)
    by_tail: np.ndarray,
    pooled: np.ndarray,  # (segments, BLOCK)
    winners: np.ndarray,
) -> None:
    """Write each segment's maximum for one block of filters to `pooled`, and the window that gave it to `winners`."""
    window = len(slots)
    by_word = aligned_empty(len(vectors) * window * BLOCK)
    _project(vectors, on_words, by_word)
    for segment in range(len(starts)):
        best, winner = spread(np.float32(-np.inf), _RUN), spread(np.int32(starts[segment]), _RUN)
        for first in range(np.uint64(starts[segment]), np.uint64(ends[segment])):  # unsigned, so never wrapped around
            output = load(by_head, head_patterns[first] * BLOCK, _RUN)
            output = add(output, load(by_tail, tail_patterns[first] * BLOCK, _RUN))
            for slot in range(window):
                output = add(output, load(by_word, (rows[first + np.uint64(slot)] * window + slot) * BLOCK, _RUN))
            winner = where_greater(output, best, spread(np.int32(first), _RUN), winner)
            best = where_greater(output, best, output, best)
        store(pooled, segment * BLOCK, best)
        store(winners, segment * BLOCK, winner)


@compiled(nogil=True)
def _project(vectors: np.ndarray, weights: np.ndarray, by_word: np.ndarray) -> None:
    """Multiply `vectors` by `weights` into `by_word`, four words at a time."""
    count, (window, size, _) = len(vectors), weights.shape
    for a in range(0, count, 4):
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        for slot in range(window):
            sum_a = sum_b = sum_c = sum_d = spread(np.float32(0), _RUN)
            for i in range(size):
                row = load(weights, (slot * size + i) * BLOCK, _RUN)
                sum_a = multiply_add(spread(vectors[a, i], _RUN), row, sum_a)
                sum_b = multiply_add(spread(vectors[b, i], _RUN), row, sum_b)
                sum_c = multiply_add(spread(vectors[c, i], _RUN), row, sum_c)
                sum_d = multiply_add(spread(vectors[d, i], _RUN), row, sum_d)
            store(by_word, (a * window + slot) * BLOCK, sum_a)
            store(by_word, (b * window + slot) * BLOCK, sum_b)
            store(by_word, (c * window + slot) * BLOCK, sum_c)
            store(by_word, (d * window + slot) * BLOCK, sum_d)
