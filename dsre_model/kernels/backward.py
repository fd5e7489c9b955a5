"""Compute the gradients of convolution and max pooling, through the winning windows only."""

from typing import Any

import numpy as np
from numba import njit

from dsre_model.kernels.compiled import compiled
from dsre_model.kernels.forward import BLOCK
from dsre_model.kernels.lanes import add, aligned_empty, load, multiply_add, run_of, spread, store

INPUTS = 64  # a token's input row is padded to a multiple of this
_RUN = run_of(INPUTS)
_GROUP_FLOATS = 12_000  # of inputs at a time, so that they stay in the cache while all the filters pass


@compiled(nogil=True)
def unpool(
    rows: np.ndarray,
    head_positions: np.ndarray,
    tail_positions: np.ndarray,
    starts: np.ndarray,  # (mentions, segments)
    ends: np.ndarray,
    upstream: np.ndarray,  # (mentions * segments, filters): the gradient of `encoded`
    encoded: np.ndarray,
    winners: np.ndarray,  # (blocks, mentions * segments, BLOCK)
    words: np.ndarray,  # each table has its own columns of a whole input row, so that an input is a sum of three rows
    heads: np.ndarray,
    tails: np.ndarray,
    filters: np.ndarray,  # (filters, window, padded inputs)
    to_tokens: np.ndarray,  # (tokens, padded inputs)
    first: int,  # the sentences to do
    stop: int,
    to_heads: np.ndarray,
    to_tails: np.ndarray,
    to_filters: np.ndarray,
    to_bias: np.ndarray,
) -> None:
    """Backpropagate the sentences from `first` to `stop`. Each `to_x` receives the gradient with respect to x."""
    _, window, width = filters.shape
    pieces = starts.shape[1]
    while first < stop:
        begin, after = starts[first, 0], first + 1
        while after < stop and (ends[after, -1] + window - begin) * width <= _GROUP_FLOATS:
            after += 1
        end = ends[after - 1, -1] + window - 1
        inputs = aligned_empty((end - begin) * width)
        for token in range(begin, end):
            for i in range(0, width, INPUTS):
                x = load(heads, head_positions[token] * width + i, _RUN)
                x = add(x, load(tails, tail_positions[token] * width + i, _RUN))
                store(inputs, (token - begin) * width + i, add(x, load(words, rows[token] * width + i, _RUN)))
                store(to_tokens, token * width + i, spread(np.float32(0), _RUN))
        gradient = np.empty(((after - first) * pieces, len(filters)), np.float32)
        for segment in range(len(gradient)):
            above, output = upstream[first * pieces + segment], encoded[first * pieces + segment]
            for f in range(len(filters)):
                gradient[segment, f] = above[f] * (np.float32(1) - output[f] * output[f])  # through tanh
                to_bias[f] += gradient[segment, f]
        _through_winners(gradient, winners, first * pieces, begin, inputs, filters, to_tokens[begin:end], to_filters)
        for token in range(begin, end):
            for i in range(0, width, INPUTS):
                to_x = load(to_tokens, token * width + i, _RUN)
                _accumulate(to_heads, head_positions[token] * width + i, to_x)
                _accumulate(to_tails, tail_positions[token] * width + i, to_x)
        first = after


@compiled(nogil=True)
def _through_winners(
    gradient: np.ndarray,
    winners: np.ndarray,
    first_segment: int,
    first_token: int,
    inputs: np.ndarray,
    filters: np.ndarray,
    to_inputs: np.ndarray,
    to_filters: np.ndarray,
) -> None:
    count, window, width = filters.shape
    span = window * width
    for f in range(np.uint64(count)):
        block, lane = f // np.uint64(BLOCK), f % np.uint64(BLOCK)
        for i in range(0, span, INPUTS):
            own = np.int64(f) * span + i
            weights, to_weights = load(filters, own, _RUN), load(to_filters, own, _RUN)
            for segment in range(len(gradient)):
                at = (winners[block, np.uint64(first_segment + segment), lane] - first_token) * width + i
                g = spread(gradient[segment, f], _RUN)
                to_weights = multiply_add(g, load(inputs, at, _RUN), to_weights)
                store(to_inputs, at, multiply_add(g, weights, load(to_inputs, at, _RUN)))
            store(to_filters, own, to_weights)


@compiled(nogil=True)
def add_rows(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Add `values[i]` to `table[rows[i]]` for each i, in order."""
    for number, row in enumerate(rows):
        for i in range(table.shape[1]):
            table[row, i] += values[number, i]


@compiled(nogil=True)
def sum_by_word(to_words: np.ndarray, rows: np.ndarray, to_tokens: np.ndarray) -> None:
    """Add each token's gradient to the row of its word."""
    width = to_words.shape[1]
    for token, row in enumerate(rows):
        for i in range(0, width, INPUTS):
            _accumulate(to_words, row * width + i, load(to_tokens, token * width + i, _RUN))


@njit(inline="always")
def _accumulate(array: np.ndarray, at: int, value: Any) -> None:
    store(array, at, add(load(array, at, _RUN), value))
