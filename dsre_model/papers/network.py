"""Define the papers' network in plain torch."""

import pyarrow as pa
import torch
from torch import Tensor, nn

from dsre_model.batches import Batch, PackedBags
from dsre_model.encoders.names import ENCODERS
from dsre_model.losses import LOSSES, relation_penalty
from dsre_model.parts import find_part
from dsre_model.selectors import SELECTORS, matches_of, weighted_sum
from dsre_model.settings import PaperSettings

_INITIAL_RANGE = 0.09  # the relation embeddings start uniform within plus or minus this


def dropout(values: Tensor, rate: float) -> Tensor:
    """Apply inverted dropout. On the CPU this is over twice as fast as torch's, which draws its mask slowly."""
    return values * torch.rand_like(values).ge_(rate).div_(1 - rate)


class Network(nn.Module):
    """Joins an encoder, a selector and a loss, with an embedding W[c] and a bias for each class."""

    def __init__(self, word_vectors: Tensor, classes: int, settings: PaperSettings) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, len(word_vectors)
        self.encoder = find_part(settings.encoder, ENCODERS)(word_vectors, settings)
        self.selector = find_part(settings.selector, SELECTORS)(settings)
        self.criterion = find_part(settings.loss, LOSSES)(settings)
        self.relations = nn.Parameter(torch.empty(classes, self.encoder.size).uniform_(-_INITIAL_RANGE, _INITIAL_RANGE))
        self.bias = nn.Parameter(torch.zeros(classes))

    def pack(self, bags: pa.Table) -> PackedBags:
        return PackedBags(bags, self.vocabulary, self.settings.window, self.bias.device)

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss over the batch's bags, plus the penalties."""
        settings, bag_ranges = self.settings, batch.bag_ranges
        sentences = self.encoder(batch.sentences)  # (mentions, size)
        matches = sentences.new_zeros(len(bag_ranges.indices))
        if self.selector.reads_matches:
            matches = matches_of(sentences, self.relations, bag_ranges.indices, batch.labels[bag_ranges.owner])
        weights = self.selector(matches[:, None], bag_ranges)[:, 0] * bag_ranges.real
        bags = weighted_sum(sentences, weights, bag_ranges)  # (queries, size)
        if self.training:
            bags = dropout(bags, settings.dropout)
        scores = torch.addmm(self.bias, bags, self.relations.T)  # (queries, classes)
        loss = (self.criterion(scores, batch.labels, batch.label_sets) * batch.real).sum() / batch.bags
        if settings.relation_penalty:
            loss = loss + relation_penalty(self.relations)
        if settings.l2_weight:
            loss = loss + settings.l2_weight * (self.relations.square().sum() + self.bias.square().sum())
        return loss

    def matches(self, batch: Batch) -> Tensor:
        """Return each sentence's match W[c]·s with each class, as (mentions, classes)."""
        return self.encoder(batch.sentences) @ self.relations.T

    def score(self, batch: Batch) -> Tensor:
        """Return the scores, as (bags, classes), attending with each class in turn.

        A score is linear in the bag's vector, so weighing the sentences' scores gives the same result with less work.
        """
        bag_ranges, finish = batch.bag_ranges, self.criterion.probabilities
        matches = self.matches(batch)
        scores = matches + self.bias
        if self.selector.scores_sentences_alone:
            return bag_ranges.sum(self.selector(finish(scores), bag_ranges) * finish(scores))
        weights = self.selector(matches, bag_ranges)
        if self.criterion.ranks_raw_scores or not self.selector.reads_matches:
            return finish(bag_ranges.sum(weights * matches) + self.bias)
        attended = (weighted_sum(matches, column, bag_ranges) + self.bias for column in weights.T.contiguous())
        return torch.stack([finish(bags)[:, c] for c, bags in enumerate(attended)], dim=1)
