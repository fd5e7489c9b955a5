"""Define what the baselines share, which is a weight for each sparse feature and class. Class 0 is NA."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dsre_model.baselines.settings import BaselineSettings
from dsre_model.evaluation.metrics import correct_candidates, facts_of
from dsre_model.features.bags import single_mention_bags
from dsre_model.features.sparse import SparseBags, common_features, sparse_bags
from dsre_model.training.loop import TrainingState


class LinearLearner(ABC):
    """Implements `Learner` for a linear model on sparse features. A subclass supplies training and scoring."""

    stored: tuple[str, ...] = ("features", "weights")

    def __init__(self, relations: Sequence[str], settings: BaselineSettings) -> None:
        self.relations, self.settings = list(relations), settings
        self.features = np.zeros(0, np.uint64)
        self.weights: np.ndarray = np.zeros((0, 1 + len(relations)), np.float32)  # (features, classes)

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        bags = training.bags
        if not training.start_epoch:
            self.features = common_features(bags, self.settings.min_feature_count, self.settings.max_features)
            self.weights = np.zeros((len(self.features), 1 + len(self.relations)), np.float32)
        sparse = sparse_bags(bags, self.features)
        facts = correct_candidates(bags, self.relations, facts_of(bags))
        labels = np.column_stack([~facts.any(axis=1), facts])
        for loss in self._losses(sparse, labels, training):
            yield loss, sparse.mentions.shape[0]

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        """Return the scores, as (bags, relations)."""
        return self._scores(sparse_bags(bags, self.features)).astype(np.float32)

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.score_bags(single_mention_bags(bags))

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        logits = sparse_bags(bags, self.features).mentions @ self.weights
        return logits[:, 1:] - logits[:, :1]

    def state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).copy() for name in self.stored}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name in self.stored:
            setattr(self, name, state[name].copy())

    @abstractmethod
    def _losses(self, bags: SparseBags, labels: np.ndarray, training: TrainingState) -> Iterator[float]:
        """Train, and yield the loss after each epoch. `labels` is (bags, classes)."""

    @abstractmethod
    def _scores(self, bags: SparseBags) -> np.ndarray:
        """Return the scores, as (bags, relations)."""
