"""Hold the passages that `dsre-doc` trains and validates on, with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsre_model.document.passages import Passages

MOST_OF_A_GROUP = 3  # passages of one group that are trained on in one step
VERDICT_WEIGHT = 3  # of a candidate that a person has judged, where a fact of the KB has 1


@dataclass(frozen=True)
class Labelled:
    """Holds passages with a row of `labels` and `weights` for each numbered pair."""

    passages: Passages
    labels: np.ndarray  # (pairs, relations)
    weights: np.ndarray  # in the loss. A candidate with 0 is neither trained nor validated on
    groups: Sequence[Sequence[int]] = ()  # the passages that are trained on together; one should state each fact
    is_unknown: np.ndarray | None = None  # of validation's candidates, those that the KB cannot judge
