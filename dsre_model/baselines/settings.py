"""Define the settings and presets of the feature-based baselines."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from dsre_model.settings import Settings, require

LearnerName = Literal["mintz", "multir", "miml"]


@dataclass(frozen=True, kw_only=True)
class BaselineSettings(Settings):
    """These settings define a feature-based baseline and its training."""

    kind: ClassVar[str] = "baseline"

    learner: LearnerName
    epochs: int = 10  # for miml, rounds of EM
    min_feature_count: int = 2  # in the training mentions
    max_features: int = 150_000  # the most frequent; each takes 4 bytes a relation
    learning_rate: float = 0.1  # AdaGrad's; multir, a perceptron, has none
    folds: int = 3  # miml labels a mention with a classifier that was trained on the other folds

    def __post_init__(self) -> None:
        require(self.learner in get_args(LearnerName), f"learner must be one of {', '.join(get_args(LearnerName))}")
        for name in ("epochs", "min_feature_count", "max_features", "learning_rate"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be above 0")
        require(self.folds >= 2, "folds must be 2 or more")
        require(0 <= self.seed < 2**32, "seed must be between 0 and 4294967295")


BASELINE_PRESETS = {
    "mintz": BaselineSettings(learner="mintz", learning_rate=0.3),
    "multir": BaselineSettings(learner="multir", epochs=30),
    "miml": BaselineSettings(learner="miml", epochs=5),
}
