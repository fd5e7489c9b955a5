"""Define the convolutional encoders, PCNN and CNN, in plain torch."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.batches import Ranges, Sentences
from dsre_model.devices import uses_kernels
from dsre_model.features.words import MAX_DISTANCE, PAD, SEGMENTS
from dsre_model.settings import NetworkSettings

_INITIAL_RANGE = 0.191  # filters and position vectors start uniform within plus or minus this


def encode(sentences: Sentences, words: Tensor, heads: Tensor, tails: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """Return the tanh of each filter's maximum in each segment, as (mentions, segments * filters).

    This is the definition. On the CPU, `kernels.encode` computes the same thing faster.
    """
    window = filters.shape[1]
    inputs = torch.cat(
        [
            functional.embedding(sentences.words, words, padding_idx=PAD),
            functional.embedding(sentences.head_positions.int(), heads),
            functional.embedding(sentences.tail_positions.int(), tails),
        ],
        dim=1,
    )  # (tokens, word size + 2 position sizes)
    outputs = inputs.unfold(0, window, 1).transpose(1, 2).flatten(1) @ filters.flatten(1).T  # by a window's first token
    starts, lengths = sentences.segment_starts.flatten(), sentences.segment_lengths.flatten()
    segments = Ranges.of(starts - window // 2, lengths, sentences.pooled)
    winners = segments.first_highest(outputs.detach().index_select(0, segments.indices))  # (segments, filters)
    return (outputs.gather(0, segments.indices[winners]) + bias).tanh().view(len(sentences.segment_starts), -1)


class PiecewiseCNN(nn.Module):
    """Convolves word and position vectors, and max-pools the three segments around the entities (Zeng et al. 2015)."""

    segments = SEGMENTS

    def __init__(self, word_vectors: Tensor, settings: NetworkSettings) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-_INITIAL_RANGE, _INITIAL_RANGE))

        self.words = nn.Parameter(word_vectors.clone())  # empty if `forward` is given them
        self.heads = uniform(2 * MAX_DISTANCE + 1, settings.position_size)
        self.tails = uniform(2 * MAX_DISTANCE + 1, settings.position_size)
        self.filters = uniform(settings.filters, settings.window, word_vectors.shape[1] + 2 * settings.position_size)
        self.bias = nn.Parameter(torch.zeros(settings.filters))
        self.size = self.segments * settings.filters

    def forward(self, sentences: Sentences, words: Tensor | None = None) -> Tensor:
        """Return the sentence vectors, as (mentions, size). `words` replaces the encoder's own word vectors."""
        weights = (self.words if words is None else words, self.heads, self.tails, self.filters, self.bias)
        if uses_kernels(self.bias):
            from dsre_model.kernels.encode import encode as fused_encode

            return fused_encode(sentences, *weights)
        return encode(sentences, *weights)


class CNN(PiecewiseCNN):
    """Max-pools over the whole sentence as one segment (Zeng et al. 2014)."""

    segments = 1

    def forward(self, sentences: Sentences, words: Tensor | None = None) -> Tensor:
        starts, lengths = sentences.segment_starts, sentences.segment_lengths
        whole = torch.where(lengths[:, -1:] > 0, starts[:, -1:] + lengths[:, -1:] - starts[:, :1], 0)
        return super().forward(replace(sentences, segment_starts=starts[:, :1], segment_lengths=whole), words)
