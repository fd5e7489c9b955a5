"""Describe a paper's experiment: its variants, its printed results and its claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Claim:
    """A claim says that `higher` scores above `lower`: on test, or in the metric of training that `on` names."""

    higher: str
    lower: str
    on: Literal["test", "highest F1", "epochs to converge"] = "test"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An experiment is one table of a paper, with the figures and claims that go with it."""

    title: str
    kind: Literal["data", "precision", "convergence"] = "precision"
    rows: Mapping[str, Sequence[float]]  # each variant, or split, with the paper's values in percent, if any
    tops: Sequence[int] = (100, 200, 300, 400, 500)  # the paper's values are P@N for these N, and their mean
    figures: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)  # each panel's variants, by figure
    claims: Sequence[Claim] = ()
