"""MultiR (Hoffmann et al. 2011) is a perceptron with a latent class for each mention, and an OR over the bag."""

from collections.abc import Iterator

import numpy as np

from dsre_model.baselines.linear import LinearLearner
from dsre_model.features.sparse import SparseBags
from dsre_model.kernels.compiled import compiled
from dsre_model.training.loop import TrainingState


class MultiR(LinearLearner):
    """Trains an averaged perceptron, whose stored weights are the mean over all steps."""

    def _losses(self, bags: SparseBags, labels: np.ndarray, training: TrainingState) -> Iterator[float]:
        """Yield the share of bags whose OR was wrong in each epoch."""
        matrix = bags.mentions.indptr.astype(np.int64), bags.mentions.indices.astype(np.int32, copy=False)
        current = training.optimiser_state.setdefault("current", np.zeros_like(self.weights))
        timed_updates = training.optimiser_state.setdefault("timed_updates", np.zeros(self.weights.shape))
        for epoch in range(training.start_epoch, self.settings.epochs):
            order, steps = training.rng.permutation(len(bags)), epoch * len(bags)
            mistakes = _learn(*matrix, bags.offsets, labels, order, current, timed_updates, steps)
            self.weights = (current - timed_updates / (steps + len(bags))).astype(np.float32)
            yield mistakes / len(bags)

    def _scores(self, bags: SparseBags) -> np.ndarray:
        """Return each relation's largest margin over the other classes in any mention. Above 0, the OR extracts it."""
        scores = bags.mentions @ self.weights
        second, best = np.hsplit(np.sort(scores, axis=1)[:, -2:], 2)
        leads = scores - np.where(scores == best, second, best)
        return np.maximum.reduceat(leads[:, 1:], bags.offsets[:-1])


@compiled()
def assign_latent_classes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a high-scoring class for each of a bag's mentions, such that their OR is the bag's labels.

    This is a greedy weighted edge cover. Each mention starts with its best class among the labels and NA. Then each
    relation without a mention takes the spare mention that loses least by the change, while there is one.
    """
    count, classes = scores.shape
    chosen, holders = np.zeros(count, np.int64), np.zeros(classes, np.int64)
    for mention in range(count):
        for c in range(1, classes):
            if labels[c] and scores[mention, c] > scores[mention, chosen[mention]]:
                chosen[mention] = c
        holders[chosen[mention]] += 1
    while True:
        least, taken, taker = np.inf, -1, -1
        for c in range(1, classes):
            if labels[c] and not holders[c]:
                for mention, held in enumerate(chosen):
                    cost = scores[mention, held] - scores[mention, c]
                    if (held == 0 or holders[held] > 1) and cost < least:
                        least, taken, taker = cost, mention, c
        if taken < 0:
            return chosen
        holders[chosen[taken]] -= 1
        chosen[taken], holders[taker] = taker, 1


@compiled(nogil=True)
def _learn(
    offsets: np.ndarray,
    features: np.ndarray,
    bag_offsets: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    timed_updates: np.ndarray,
    steps: int,
) -> int:
    """Make one perceptron pass, and return the number of mistakes.

    `timed_updates` sums each update times its step number, from which the averaged weights follow.
    """
    mistakes, classes = 0, weights.shape[1]
    for step, bag in enumerate(order):
        first, count = bag_offsets[bag], bag_offsets[bag + 1] - bag_offsets[bag]
        scores, predicted = np.zeros((count, classes), np.float32), np.empty(count, np.int64)
        extracted = np.zeros(classes, np.bool_)
        for mention in range(count):
            score = scores[mention]
            for at in range(offsets[first + mention], offsets[first + mention + 1]):
                weight = weights[features[at]]
                for c in range(classes):
                    score[c] += weight[c]
            predicted[mention] = score.argmax()
            extracted[predicted[mention]] = True
        if (extracted[1:] == labels[bag, 1:]).all():
            continue
        mistakes += 1
        for mention, wanted in enumerate(assign_latent_classes(scores, labels[bag])):
            if wanted != predicted[mention]:
                for at in range(offsets[first + mention], offsets[first + mention + 1]):
                    for c, update in ((wanted, 1), (predicted[mention], -1)):
                        weights[features[at], c] += update
                        timed_updates[features[at], c] += update * (steps + step)
    return mistakes
