"""Map the names that `BaselineSettings.learner` takes to the baselines."""

from dsre_model.baselines.linear import LinearLearner
from dsre_model.baselines.miml import Miml
from dsre_model.baselines.mintz import Mintz
from dsre_model.baselines.multir import MultiR

LEARNERS: dict[str, type[LinearLearner]] = {"mintz": Mintz, "multir": MultiR, "miml": Miml}
