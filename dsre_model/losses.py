"""Define the losses. Equation numbers are Ye and Luo's, and NA is class 0."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.settings import NetworkSettings

SCALE = 2.0  # ρ
POSITIVE_MARGIN = 2.5  # σ⁺
NEGATIVE_MARGIN = 0.5  # σ⁻
MEAN_PENALTY = 1e-6  # ε
NORM_PENALTY = 1e-3  # η

_ACTIVATIONS = {"none": nn.Identity(), "tanh": nn.Tanh(), "sigmoid": nn.Sigmoid()}


class Loss(nn.Module):
    """This is the base class of the losses, including a user's own."""

    ranks_raw_scores = True  # or else candidates are ranked by `probabilities`

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, scores: Tensor, labels: Tensor, label_sets: Tensor) -> Tensor:
        """Return each query's loss. Row q of `scores` holds F(r^c, ·), where c is `labels[q]`, one label of one bag."""
        raise NotImplementedError

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the scores that the model reports. Despite the name, they are raw unless this is overridden."""
        return scores


class RankingLoss(Loss):
    """Computes the ranking loss of Eq. 20. With `tie_weight` 0 that is Eq. 13, or Eq. 11 if the selector averages."""

    def forward(self, scores: Tensor, labels: Tensor, label_sets: Tensor) -> Tensor:
        positive = self._cost(POSITIVE_MARGIN - scores)
        own = positive.gather(1, labels[:, None]).squeeze(1)
        is_na = labels == 0
        rival = scores.masked_fill(label_sets, -torch.inf).amax(dim=1)
        loss = torch.where(is_na, self.settings.na_weight * own, own) + self._cost(NEGATIVE_MARGIN + rival)
        if self.settings.tie_weight:
            other_labels = label_sets & (labels[:, None] != torch.arange(scores.shape[1], device=scores.device))
            ties = (positive * other_labels).sum(dim=1) + self._cost(NEGATIVE_MARGIN + scores[:, 0]) * ~is_na
            loss = loss + self.settings.tie_weight * ties
        return loss

    def _cost(self, shortfall: Tensor) -> Tensor:
        return functional.softplus(SCALE * (shortfall.relu() if self.settings.hinge else shortfall))


class SoftmaxLoss(Loss):
    """Computes the cross-entropy of a softmax over the classes."""

    ranks_raw_scores = False

    def forward(self, scores: Tensor, labels: Tensor, label_sets: Tensor) -> Tensor:
        return functional.cross_entropy(_ACTIVATIONS[self.settings.activation](scores), labels, reduction="none")

    def probabilities(self, scores: Tensor) -> Tensor:
        return _ACTIVATIONS[self.settings.activation](scores).softmax(dim=-1)


class LogisticLoss(Loss):
    """Computes a binary cross-entropy for each relation but NA. A bag's loss is divided among its queries."""

    def forward(self, scores: Tensor, labels: Tensor, label_sets: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(scores, label_sets.to(scores.dtype), reduction="none")
        return losses[:, 1:].sum(dim=1) / label_sets.sum(dim=1)


def relation_penalty(relations: Tensor) -> Tensor:
    """Return the penalty Θ of Eq. 19, over the embeddings of every relation but NA."""
    real = relations[1:]
    return MEAN_PENALTY * real.mean(dim=0).norm() + NORM_PENALTY * real.norm(dim=1).mean()


LOSSES = {"ranking": RankingLoss, "softmax": SoftmaxLoss, "logistic": LogisticLoss}
