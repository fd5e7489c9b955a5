"""Compute `cnn.encode` on the CPU, without ever storing a tokens-by-filters array."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsre_model.batches import Sentences
from dsre_model.features.words import MAX_DISTANCE
from dsre_model.kernels.backward import INPUTS, sum_by_word, unpool
from dsre_model.kernels.forward import BLOCK, distinct_words, pool, position_patterns
from dsre_model.training.threads import parallel_map

_POSITIONS = 2 * MAX_DISTANCE + 1
_SHARES = 8  # runs of sentences, each with gradients of its own, so that any number of threads adds up in one order


def encode(sentences: Sentences, words: Tensor, heads: Tensor, tails: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """Return what `cnn.encode` returns. The gradient of `words` is sparse."""
    return _Encode.apply(sentences, words, heads, tails, filters, bias)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sentences: Sentences, words: Tensor, heads: Tensor, tails: Tensor, filters: Tensor, bias: Tensor
    ) -> Tensor:
        count, window, _ = filters.shape
        distinct, rows = distinct_words(sentences.words.numpy(), len(words))
        vectors = words.index_select(0, torch.from_numpy(distinct))
        by_input = _in_blocks(filters).permute(0, 2, 3, 1)  # (blocks, window, inputs, BLOCK)
        on_words, on_heads, on_tails = by_input.split([words.shape[1], heads.shape[1], tails.shape[1]], dim=2)
        by_head = heads[_windows(window)].flatten(1) @ on_heads.flatten(1, 2) + _in_blocks(bias)[:, None]
        by_tail = tails[_windows(window)].flatten(1) @ on_tails.flatten(1, 2)

        positions = (sentences.head_positions.numpy(), sentences.tail_positions.numpy())
        starts = sentences.segment_starts.numpy() - window // 2
        ends = starts + sentences.segment_lengths.numpy()
        patterns = (position_patterns(each, window) for each in positions)
        shared = (vectors.numpy(), rows, *patterns, starts.ravel(), ends.ravel(), (0,) * window)
        tables = [table.contiguous().numpy() for table in (on_words, by_head, by_tail)]
        winners = torch.empty(len(by_input), starts.size, BLOCK, dtype=torch.int32).numpy()
        encoded = np.empty((starts.size, count), np.float32)

        def encode_block(block: int) -> None:
            pooled, own = np.empty((starts.size, BLOCK), np.float32), encoded[:, block * BLOCK : (block + 1) * BLOCK]
            pool(*shared, *(table[block] for table in tables), pooled, winners[block])
            own[:] = np.tanh(pooled, out=pooled)[:, : own.shape[1]]  # torch's is several times slower on AMD processors

        parallel_map(encode_block, range(len(by_input)))
        output = torch.from_numpy(encoded.reshape(len(starts), -1))
        ctx.save_for_backward(vectors, heads, tails, filters, output)
        ctx.rest = (distinct, (rows, *positions, starts, ends), winners, words.shape)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        vectors, heads, tails, filters, output = (tensor.detach() for tensor in ctx.saved_tensors)
        distinct, layout, winners, words_shape = ctx.rest
        rows, _, _, starts, _ = layout
        sizes = [vectors.shape[1], heads.shape[1], tails.shape[1]]
        weights = functional.pad(filters, (0, -sum(sizes) % INPUTS)).contiguous()
        tables = [
            functional.pad(table, (before, weights.shape[2] - before - table.shape[1]))
            for table, before in zip((vectors, heads, tails), (0, sizes[0], sum(sizes[:2])), strict=True)
        ]
        to_tokens = torch.empty(len(rows), weights.shape[2]).numpy()
        shared = (
            *layout,
            *(tensor.contiguous().view(-1, len(filters)).numpy() for tensor in (gradients[0], output)),
            *(winners, *(tensor.numpy() for tensor in (*tables, weights)), to_tokens),
        )
        bounds = np.searchsorted(starts[:, 0], np.arange(_SHARES + 1) * len(rows) // _SHARES).tolist()
        shapes = (tables[1].shape, tables[2].shape, weights.shape, (len(filters),))
        sums = [torch.zeros(_SHARES, *shape) for shape in shapes]
        own = list(zip(*(tensor.numpy() for tensor in sums), strict=True))
        parallel_map(lambda share: unpool(*shared, bounds[share], bounds[share + 1], *own[share]), range(_SHARES))

        to_words = torch.zeros_like(tables[0])
        if ctx.needs_input_grad[1]:
            sum_by_word(to_words.numpy(), rows, to_tokens)
        to_words[0] = 0  # PAD stays a zero vector
        to_heads, to_tails, to_filters, to_bias = (tensor.sum(0) for tensor in sums)
        to_words, to_heads, to_tails = (
            table[:, : sum(sizes)].split(sizes, dim=1)[index]
            for index, table in enumerate((to_words, to_heads, to_tails))
        )
        touched = torch.sparse_coo_tensor(
            torch.from_numpy(distinct)[None], to_words.contiguous(), words_shape, check_invariants=False
        )
        return None, touched, to_heads, to_tails, to_filters[:, :, : sum(sizes)], to_bias


def _in_blocks(by_filter: Tensor) -> Tensor:
    """Pad the first axis to whole blocks of filters, and reshape it to (blocks, BLOCK)."""
    padding = (0, 0) * (by_filter.dim() - 1) + (0, -len(by_filter) % BLOCK)
    return functional.pad(by_filter, padding).unflatten(0, (-1, BLOCK))


@cache
def _windows(window: int) -> Tensor:
    """Return the positions in the window of each pattern. From token to token, a position stays or goes up by 1."""
    steps = (torch.arange(2 ** (window - 1))[:, None] >> torch.arange(window - 2, -1, -1)) & 1
    patterns = torch.arange(_POSITIONS)[:, None, None] + functional.pad(steps.cumsum(1), (1, 0))
    return patterns.flatten(0, 1).clamp(max=_POSITIONS - 1)
