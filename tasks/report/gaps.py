"""Find each model's difference from the best, by the paired bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Gap:
    """A gap is a model's test AUC less the best model's, with its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "worse" if self.high < 0 else "no clear difference"

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ({self.low:+.3f} to {self.high:+.3f})"


def gaps_to_best(intervals: Mapping[str, Any]) -> tuple[str, dict[str, Gap]]:
    """Return the model with the highest test AUC and the others' gaps to it, the smallest first."""
    best = max(intervals["models"], key=lambda name: intervals["models"][name]["auc"]["mean"])
    gaps = {}
    for difference in intervals["differences"]:
        auc = difference["auc"]
        if difference["second"] == best:
            gaps[difference["first"]] = Gap(auc["mean"], auc["low"], auc["high"])
        elif difference["first"] == best:
            gaps[difference["second"]] = Gap(-auc["mean"], -auc["high"], -auc["low"])
    return best, dict(sorted(gaps.items(), key=lambda item: -item[1].mean))
