"""MIML (Surdeanu et al. 2012) runs hard EM between a mention classifier and a bag classifier for each relation.

Relation r's bag classifier sees whether some mention has r, and if so which other relations the mentions have:

    logit(r) = biases[r] + present[r] · Σ_s ties[r, s] present[s]
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from dsre_model.baselines.linear import LinearLearner
from dsre_model.baselines.logistic import LogisticRegression
from dsre_model.baselines.settings import BaselineSettings
from dsre_model.features.sparse import SparseBags
from dsre_model.kernels.compiled import compiled
from dsre_model.training.loop import TrainingState

_PASSES = 2  # over its mentions, each time a mention classifier is trained
_AT_LEAST_ONE = 5.0  # the first bag classifiers' logit for a relation that is present; its negative if not


class Miml(LinearLearner):
    """Implements MIML-RE (Surdeanu et al. 2012). An epoch is one round of EM."""

    stored = (*LinearLearner.stored, "ties", "biases")

    def __init__(self, relations: Sequence[str], settings: BaselineSettings) -> None:
        super().__init__(relations, settings)
        self.ties, self.biases = _at_least_one(len(relations))

    def _losses(self, bags: SparseBags, labels: np.ndarray, training: TrainingState) -> Iterator[float]:
        """Yield the cross-entropy of the latent classes, under classifiers that did not train on their bags."""
        rng, state, facts = training.rng, training.optimiser_state, np.ascontiguousarray(labels[:, 1:])
        if not training.start_epoch:
            state["folds"] = (rng.permutation(len(bags)) % self.settings.folds)[bags.bag_of_mention]
            self.ties, self.biases = _at_least_one(len(self.relations))
            rows, classes = np.nonzero(labels[bags.bag_of_mention])  # at first a mention has all the labels of its bag
            state["log_probabilities"] = self._fit_mentions(bags, rows, classes, state["folds"], rng)
        every = np.arange(len(state["folds"]))
        for _ in range(training.start_epoch, self.settings.epochs):
            shuffled = np.lexsort((rng.random(len(every)), bags.bag_of_mention))
            latent = infer(state["log_probabilities"], bags.offsets, shuffled, facts, self.ties, self.biases)
            state["log_probabilities"] = self._fit_mentions(bags, every, latent, state["folds"], rng)
            self.ties, self.biases = fit_bag_classifiers(self._present(bags, latent), facts)
            yield -float(state["log_probabilities"][every, latent].mean())

    def _fit_mentions(
        self, bags: SparseBags, rows: np.ndarray, classes: np.ndarray, folds: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Train a mention classifier without each fold, and keep the mean of their weights.

        Return each mention's log probabilities under the classifier that did not see it.
        """
        logits = np.empty((len(folds), self.weights.shape[1]), np.float32)
        self.weights = np.zeros_like(self.weights)
        for fold in range(self.settings.folds):
            regression = LogisticRegression(self.weights.shape, self.settings.learning_rate)
            others = folds[rows] != fold
            for _ in range(_PASSES):
                regression.learn(bags.mentions, rows[others], classes[others], rng)
            logits[folds == fold] = bags.mentions[folds == fold] @ regression.weights
            self.weights += regression.weights / self.settings.folds
        return log_softmax(logits, axis=1)

    def _present(self, bags: SparseBags, latent: np.ndarray) -> np.ndarray:
        """Return whether any mention of each bag has each relation, as (bags, relations)."""
        present = np.zeros((len(bags), self.weights.shape[1]), bool)
        present[bags.bag_of_mention, latent] = True
        return present[:, 1:]

    def _scores(self, bags: SparseBags) -> np.ndarray:
        """Return the noisy OR of the mentions' probabilities, times the bag classifier's probability."""
        log_probabilities = log_softmax((bags.mentions @ self.weights).astype(np.float64), axis=1)
        present = self._present(bags, log_probabilities.argmax(axis=1))
        noisy_or = 1 - np.multiply.reduceat(-np.expm1(log_probabilities[:, 1:]), bags.offsets[:-1])
        return noisy_or * expit(_logits(present, self.ties, self.biases))


def _at_least_one(relations: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ties and biases under which a bag has a relation just when one of its mentions does."""
    return 2 * _AT_LEAST_ONE * np.eye(relations), np.full(relations, -_AT_LEAST_ONE)


def _logits(present: np.ndarray, ties: np.ndarray, biases: np.ndarray) -> np.ndarray:
    return biases + present * (present @ ties.T)


def fit_bag_classifiers(present: np.ndarray, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a logistic regression with a unit Gaussian prior for each relation, and return the ties and biases."""
    count = facts.shape[1]
    packed = np.packbits(np.hstack([present, facts]), axis=1)
    _, rows, repeats = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    present, facts, repeats = present[rows].astype(float), facts[rows], repeats[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = _logits(present, flat[count:].reshape(count, count), flat[:count])
        loss = (repeats * (np.logaddexp(0, logits) - facts * logits)).sum()
        errors = repeats * (expit(logits) - facts)
        return loss + flat @ flat / 2, np.append(errors.sum(axis=0), (errors * present).T @ present) + flat

    flat = minimize(loss_and_gradient, np.zeros(count + count**2), jac=True, method="L-BFGS-B").x
    return flat[count:].reshape(count, count), flat[:count]


@compiled(nogil=True)
def infer(
    log_probabilities: np.ndarray,
    offsets: np.ndarray,
    order: np.ndarray,
    facts: np.ndarray,
    ties: np.ndarray,
    biases: np.ndarray,
) -> np.ndarray:
    """Run the E step, and return each mention's latent class.

    In turn, each mention takes the class that makes itself and its bag's facts most likely. `order` lists the mentions,
    bag by bag.
    """
    mentions, classes = log_probabilities.shape
    latent = np.empty(mentions, np.int64)
    counts, present = np.empty(classes, np.int64), np.empty(classes, np.int64)
    for bag in range(len(facts)):
        in_bag, stated = order[offsets[bag] : offsets[bag + 1]], facts[bag]
        counts[:] = 0
        for mention in in_bag:
            latent[mention] = log_probabilities[mention].argmax()
            counts[latent[mention]] += 1
        for mention in in_bag:
            counts[latent[mention]] -= 1
            size = 0
            for c in range(1, classes):
                if counts[c]:
                    present[size] = c - 1
                    size += 1
            unchanged, best = _log_likelihood_gain(present, size, stated, ties, biases), -np.inf
            for c in range(classes):
                present[size] = c - 1
                gain = (
                    unchanged if c == 0 or counts[c] else _log_likelihood_gain(present, size + 1, stated, ties, biases)
                )
                if log_probabilities[mention, c] + gain > best:
                    best, latent[mention] = log_probabilities[mention, c] + gain, c
            counts[latent[mention]] += 1
    return latent


@compiled()
def _log_likelihood_gain(
    present: np.ndarray, size: int, facts: np.ndarray, ties: np.ndarray, biases: np.ndarray
) -> float:
    """Return how much the relations `present[:size]` raise the log likelihood of a bag's facts, against none."""
    gain = 0.0
    for i in range(size):
        relation = present[i]
        logit, sign = biases[relation], -1.0 if facts[relation] else 1.0
        for j in range(size):
            logit += ties[relation, present[j]]
        gain += np.log((1 + np.exp(sign * biases[relation])) / (1 + np.exp(sign * logit)))
    return gain
