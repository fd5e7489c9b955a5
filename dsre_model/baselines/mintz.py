"""The baseline of Mintz et al. (2009) is multi-class logistic regression on a bag's pooled features."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from dsre_model.baselines.linear import LinearLearner
from dsre_model.baselines.logistic import LogisticRegression
from dsre_model.features.sparse import SparseBags
from dsre_model.training.loop import TrainingState


class Mintz(LinearLearner):
    """Classifies a bag by the features of all its mentions together."""

    def _losses(self, bags: SparseBags, labels: np.ndarray, training: TrainingState) -> Iterator[float]:
        """Yield each epoch's cross-entropy. A bag is one example for each of its labels."""
        inputs, (rows, classes) = _pooled(bags), np.nonzero(labels)
        regression = LogisticRegression(self.weights.shape, self.settings.learning_rate)
        regression.weights, regression.squares = (
            self.weights,
            training.optimiser_state.setdefault("squares", regression.squares),
        )
        for _ in range(training.start_epoch, self.settings.epochs):
            yield regression.learn(inputs, rows, classes, training.rng)

    def _scores(self, bags: SparseBags) -> np.ndarray:
        return softmax(_pooled(bags) @ self.weights, axis=1)[:, 1:]


def _pooled(bags: SparseBags) -> csr_array:
    """Return each bag's features at unit length, since otherwise the largest bags get the most extreme scores."""
    pooled = bags.pooled()
    pooled.data = np.sqrt(pooled.data)
    lengths = np.sqrt((pooled * pooled).sum(axis=1))
    pooled.data /= np.repeat(lengths, np.diff(pooled.indptr))
    return pooled
