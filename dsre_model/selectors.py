"""A selector weighs each sentence in its bag. A bag's vector is the weighted sum of its sentences' vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.batches import Ranges
from dsre_model.devices import uses_kernels
from dsre_model.settings import NetworkSettings


class Selector(nn.Module):
    """This is the base class of the selectors, including a user's own."""

    reads_matches = True
    scores_sentences_alone = False  # at test time, weigh the sentences' final scores and not their vectors

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        """Return each sentence's weight from its match W[c]·s with each relation. Both are (sentences, relations).

        `members` has a range of rows for each bag.
        """
        raise NotImplementedError


class Attention(Selector):
    """Weighs sentences by a softmax of their matches within each bag (selective attention, Lin et al. 2016)."""

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        matches = self.settings.attention_scale * matches
        return members.normalised((matches - members.highest(matches.detach())).exp())


class Average(Selector):
    """Gives all the sentences of a bag the same weight."""

    reads_matches = False

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        return members.normalised(torch.ones_like(matches[:, :1])).expand_as(matches)


class Maximum(Selector):
    """Gives all the weight to the sentence that matches best (Zeng et al. 2015), or to the first of equal ones."""

    scores_sentences_alone = True

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        winners = members.first_highest(matches.detach()).index_select(0, members.owner)
        return (winners == torch.arange(len(matches), device=matches.device)[:, None]).to(matches.dtype)


def matches_of(sentences: Tensor, relations: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
    """Return the match W[c]·s of sentence `rows[i]` with class `classes[i]`, for each i."""
    if uses_kernels(sentences):
        from dsre_model.kernels.matches import Matches

        return Matches.apply(sentences, relations, rows, classes)
    return (sentences @ relations.T)[rows, classes]


def weighted_sum(rows: Tensor, weights: Tensor, members: Ranges) -> Tensor:
    """Return each bag's weighted sum of its rows, as (bags, row size), without copying the rows."""
    return functional.embedding_bag(members.indices, rows, members.starts, mode="sum", per_sample_weights=weights)


SELECTORS = {"att": Attention, "ave": Average, "max": Maximum}
