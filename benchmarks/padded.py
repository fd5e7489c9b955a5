"""Time a baseline, which is the same network in plain torch with every sentence padded or cut to 128 tokens.

Only the encoder and its dense update of the word vectors differ. Its batches are padded before the clock starts.
"""

import time
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.batches import Sentences
from dsre_model.devices import plain_torch
from dsre_model.encoders.cnn import PiecewiseCNN
from dsre_model.papers.learner import PaperLearner
from dsre_model.training.passes import shuffled_batches

LENGTH = 128
_STEPS = {"cpu": 15, "cuda": 200}
_WARM_UP_STEPS = 2


class Padded(NamedTuple):
    words: Tensor  # (mentions, LENGTH)
    head_positions: Tensor
    tail_positions: Tensor
    outside: Tensor  # (mentions, 3, LENGTH): 0 within the segment, and far below 0 elsewhere


def pad(sentences: Sentences) -> Padded:
    starts, ends = sentences.segment_starts, sentences.segment_starts + sentences.segment_lengths
    tokens = starts[:, :1] + torch.arange(LENGTH, device=starts.device)
    inside = (tokens[:, None] >= starts[:, :, None]) & (tokens[:, None] < ends[:, :, None])
    tokens = torch.minimum(tokens, ends[:, -1:])  # the margin, which holds PAD
    columns = (sentences.words, sentences.head_positions, sentences.tail_positions)
    return Padded(*(column[tokens].long() for column in columns), outside=~inside * -1e4)


class PaddedEncoder(nn.Module):
    def __init__(self, weights: PiecewiseCNN) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, batch: Padded) -> Tensor:
        w = self.weights
        tables = (w.words, w.heads, w.tails)
        inputs = torch.cat([functional.embedding(ids, table) for ids, table in zip(batch[:3], tables, strict=True)], 2)
        outputs = functional.conv1d(inputs.transpose(1, 2), w.filters.transpose(1, 2), w.bias, padding="same")
        masks = (batch.outside if w.segments > 1 else batch.outside.amax(1, keepdim=True)).unbind(1)
        pooled = [functional.max_pool1d(outputs + mask[:, None], LENGTH) for mask in masks]
        return torch.cat(pooled, 1).squeeze(2).tanh()


def padded_rate(learner: PaperLearner, bags: pa.Table) -> float:
    """Return the mentions a second that the padded baseline trains on. This replaces the learner's encoder."""
    network, examples = learner.network, learner.examples(bags)
    parts = shuffled_batches(examples, network.settings, np.random.default_rng(0))
    batches = [examples.batch(*part) for part in islice(parts, _WARM_UP_STEPS + _STEPS[learner.device.type])]
    batches = [replace(batch, sentences=pad(batch.sentences)) for batch in batches]
    network.encoder = PaddedEncoder(network.encoder)
    optimiser = torch.optim.SGD(network.parameters(), network.settings.learning_rate)

    def run(some: list) -> float:
        started = time.perf_counter()
        for batch in some:
            optimiser.zero_grad()
            network.loss(batch).backward()
            optimiser.step()
        network.bias.sum().item()  # waits for the device
        return sum(len(batch.sentences.words) for batch in some) / (time.perf_counter() - started)

    with plain_torch():
        # cuDNN plans anew for each shape, so on a GPU every batch is seen once first.
        run(batches if learner.device.type == "cuda" else batches[:_WARM_UP_STEPS])
        return run(batches[_WARM_UP_STEPS:])
