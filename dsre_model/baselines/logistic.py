"""Train multi-class logistic regression on sparse rows, with AdaGrad (Duchi et al. 2011)."""

import numpy as np
from scipy.sparse import csr_array

from dsre_model.kernels.compiled import compiled

_INITIAL_ACCUMULATOR = 0.1  # so that a feature's first, tiny gradient takes no full step


class LogisticRegression:
    """Holds the weights, and AdaGrad's sum of squared gradients for each."""

    def __init__(self, shape: tuple[int, ...], rate: float) -> None:
        self.weights = np.zeros(shape, np.float32)  # (features, classes)
        self.squares = np.full(shape, _INITIAL_ACCUMULATOR, np.float32)
        self.rate = np.float32(rate)

    def learn(self, inputs: csr_array, rows: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> float:
        """Make one shuffled pass and return its mean cross-entropy. `inputs[rows[i]]` has the class `classes[i]`."""
        order = rng.permutation(len(rows))
        matrix = inputs.indptr.astype(np.int64), inputs.indices.astype(np.int32, copy=False), inputs.data
        return _adagrad_pass(*matrix, rows[order], classes[order], self.weights, self.squares, self.rate) / max(
            1, len(rows)
        )


@compiled(nogil=True, fastmath=True, error_model="numpy")
def _adagrad_pass(
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    rate: float,
) -> float:
    loss, count = 0.0, weights.shape[1]
    logits, errors = np.empty(count, np.float32), np.empty(count, np.float32)
    for example, row in enumerate(rows):
        logits[:] = 0
        for at in range(offsets[row], offsets[row + 1]):
            value, weight = values[at], weights[features[at]]
            for c in range(count):
                logits[c] += value * weight[c]
        highest = logits.max()
        for c in range(count):
            errors[c] = np.exp(max(logits[c] - highest, -20))  # smaller ones would square to slow subnormals
        total = errors.sum()
        loss += np.log(total) + highest - logits[classes[example]]
        errors /= total
        errors[classes[example]] -= 1
        for at in range(offsets[row], offsets[row + 1]):
            value, weight, square = values[at], weights[features[at]], squares[features[at]]
            for c in range(count):
                gradient = value * errors[c]
                square[c] += gradient * gradient
                weight[c] -= rate * gradient / np.sqrt(square[c])
    return loss
