"""How much each sentence counts in its bag. A bag's vector is the weighted sum of its sentences' vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.batches import Ranges
from dsre_model.devices import uses_kernels
from dsre_model.settings import NetworkSettings


class Selector(nn.Module):
    reads_matches = True
    scores_sentences_alone = False  # at test time, weigh the sentences' final scores and not their vectors

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        """From each member's match with a relation, W[c]·s, to its weight. Both are (members, relations)."""
        raise NotImplementedError


class Attention(Selector):
    """A softmax within each bag."""

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        matches = self.settings.attention_scale * matches
        return members.normalised((matches - members.highest(matches.detach())).exp())


class Average(Selector):
    reads_matches = False

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        return members.normalised(torch.ones_like(matches[:, :1])).expand_as(matches)


class Maximum(Selector):
    """The one sentence that matches best, and of equal ones the first."""

    scores_sentences_alone = True

    def forward(self, matches: Tensor, members: Ranges) -> Tensor:
        winners = members.first_highest(matches.detach()).index_select(0, members.owner)
        return (winners == torch.arange(len(matches), device=matches.device)[:, None]).to(matches.dtype)


def matches_of(sentences: Tensor, relations: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
    """W[c]·s, for each of the sentences in `rows` with its one of the `classes`."""
    if uses_kernels(sentences):
        from dsre_model.kernels.matches import Matches

        return Matches.apply(sentences, relations, rows, classes)
    return (sentences @ relations.T)[rows, classes]


def weighted_sum(rows: Tensor, weights: Tensor, members: Ranges) -> Tensor:
    """(bags, row size), without copying each member's row."""
    return functional.embedding_bag(members.indices, rows, members.starts, mode="sum", per_sample_weights=weights)


SELECTORS = {"att": Attention, "ave": Average, "max": Maximum}
