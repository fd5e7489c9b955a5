"""Turn a model's scores into the probability that a fact is right, as measured on validation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dsre_model.evaluation.metrics import UNRANKED, Curve

FEWEST_FACTS = 20  # a precision that rests on fewer candidates says little
_FEWEST_OF_A_RELATION = 10  # with fewer, the relation's ceiling is about 0.9 or less
_RELATIONS_NAMED = 25
_Z = 1.96  # of a 95% interval
_KNEE = 0.9  # confidences above this share of the ceiling are squeezed, not cut off, so that they keep their order
_MOST_STEPS = 30
_MOST_POINTS = 2_000
_BEST_FOR_EACH_FACT = 1.5  # 1 and 2 did about as well on the validation sets of two human-labelled jobs
_NEW_NAME_WORTH = 0.6  # of a candidate with a new name, which may be NER's mistake. It suited both of those sets
_LOWEST_COVERAGE = 0.5  # so that no confidence is more than doubled on an estimate


@dataclass(frozen=True)
class Threshold:
    """Holds a confidence threshold, and how the candidates that reach it did on validation."""

    confidence: float
    precision: float  # on validation, of the candidates at or above it
    recall: float
    candidates: int


@dataclass(frozen=True)
class Calibration:
    """Maps scores to confidences by a rising, piecewise linear function that is fitted on validation."""

    scores: list[float]  # rising, with the share of facts around each of them in `shares`
    shares: list[float]
    points: list[tuple[float, int, int]]  # of validation's curve: a score, and the candidates and facts at or above it
    facts: int
    relation_facts: list[int] | None = None  # validation's, for each of the model's relations; format 2 lacks them
    coverage: float = 1.0  # the share of true facts that the KB is taken to have, from `estimate_coverage`
    verdicts: int = 0  # how many of a person's it was fitted on

    @classmethod
    def fit(cls, scores: np.ndarray, correct: np.ndarray, facts: int) -> "Calibration":
        """Fit a centred isotonic regression, on steps that hold equally many facts. It never changes a ranking.

        `scores` and `correct` are (pairs, relations).
        """
        curve, levels = Curve.of(scores, correct, facts), np.unique(scores[scores != UNRANKED])[::-1].astype(np.float64)
        found = int(curve.hits[-1])
        steps = min(max(found // FEWEST_FACTS, 2), _MOST_STEPS)
        ends = np.unique([*curve.hits.searchsorted(np.arange(1, steps + 1) * found / steps), len(levels) - 1])
        blocks = [(0, 0), *zip(curve.ranks[ends].tolist(), curve.hits[ends].tolist(), strict=True)]
        ranks, hits = np.array(_upper_hull(blocks)).T
        shares = np.diff(hits) / np.diff(ranks)
        # A long step's facts gather at its upper end, so it is placed by its middle rank on a log scale.
        middles = np.where(ranks[:-1] > 0, np.sqrt((ranks[:-1] + 1.0) * ranks[1:]), ranks[1:] / 2)
        if len(shares) > 1 and not shares[-1] and shares[-2] >= 0.5:
            middles[-1] = ranks[-2] + 1  # or the slope would give high confidences to scores that had no fact
        knots = levels[curve.ranks.searchsorted(middles)]
        if levels[0] > knots[0]:
            knots, shares = np.append(levels[0], knots), np.append((1 + 3 * shares[0]) / 4, shares)
        if levels[-1] < knots[-1]:
            knots, shares = np.append(knots, levels[-1]), np.append(shares, 0)
        rises = np.flatnonzero(np.diff(curve.hits, prepend=0))
        kept = rises[:: len(rises) // _MOST_POINTS + 1]
        points = zip(levels[kept].tolist(), curve.ranks[kept].tolist(), curve.hits[kept].tolist(), strict=True)
        by_relation = correct.reshape(len(correct), -1).sum(axis=0).tolist()
        return cls(knots[::-1].tolist(), shares[::-1].tolist(), list(points), facts, by_relation)

    @cached_property
    def ceiling(self) -> float:
        """Return the highest precision that validation vouches for at any threshold, by Wilson's lower bound.

        A curve from n verdicts is already drawn towards its prior, and only stays within (n + 1) / (n + 2).
        """
        if self.verdicts:
            return (self.verdicts + 1) / (self.verdicts + 2)
        _, candidates, hits = np.array(self.points).T
        return float(wilson_interval(hits, candidates)[0].max())

    def confidence(self, scores: np.ndarray, relations: np.ndarray | None = None) -> np.ndarray:
        """Return the share of facts at each score, held below what validation can support.

        `relations` has the scores' columns. A relation with n validation facts stays within (n + 1) / (n + 2), which is
        Laplace's rule of succession for a model that got all n right.
        """
        shares, ceilings = np.interp(scores, self.scores, self.shares), np.array(self.ceiling)
        if relations is not None and self.relation_facts is not None:
            counts = np.array(self.relation_facts)[relations]
            ceilings = np.minimum(ceilings, (counts + 1) / (counts + 2))
        knees = _KNEE * ceilings
        slopes = (ceilings - knees) / (np.maximum(self.shares[-1], ceilings) - knees)
        return self.corrected(np.minimum(shares, knees + slopes * (shares - knees))).astype(np.float32)

    def corrected(self, shares: Any) -> Any:
        """Raise shares of the KB's facts for those that it lacks. A small one is divided by the coverage."""
        return shares if self.coverage == 1 else 1 - (1 - shares) ** (1 / self.coverage)

    def threshold(self, min_precision: float) -> Threshold:
        """Return the lowest threshold that reached `min_precision` on validation, or else the most precise one.

        Thresholds with fewer than FEWEST_FACTS candidates count only if there is no other.
        """
        confidences = self.confidence(np.array([score for score, _, _ in self.points])).tolist()
        every = [
            Threshold(confidence, hits / ranks, hits / self.facts, ranks)
            for confidence, (_, ranks, hits) in zip(confidences, self.points, strict=True)
        ]
        sound = [threshold for threshold in every if threshold.candidates >= FEWEST_FACTS] or every
        reached = [threshold for threshold in sound if threshold.precision >= min_precision]
        return reached[-1] if reached else max(reversed(sound), key=lambda each: each.precision)


def wilson_interval(hits: Any, trials: Any) -> tuple[Any, Any]:
    """Return the ends of the 95% interval of a share (Wilson 1927), for numbers or for arrays."""
    spread = _Z * np.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    return (hits + _Z**2 / 2 - spread) / (trials + _Z**2), (hits + _Z**2 / 2 + spread) / (trials + _Z**2)


def estimate_coverage(scores: np.ndarray, is_judged: np.ndarray, facts: int) -> float:
    """Estimate the share of the text's facts that the KB has, from validation's candidates.

    It is the share of the best-scored ones whose names the KB knows, with the others counting for less. A KB that lacks
    the names in many of the text's facts is taken to lack as many of the facts between the names that it has.
    """
    best = np.argsort(-scores, kind="stable")[: math.ceil(_BEST_FOR_EACH_FACT * facts)]
    known = float(is_judged[best].mean())
    return max(known / (known + _NEW_NAME_WORTH * (1 - known)), _LOWEST_COVERAGE)


def too_few_facts(validation_facts: Mapping[str, int]) -> str | None:
    """Return a warning that names the relations with too few validation facts for a high confidence, or None."""
    is_scarce = (total := sum(validation_facts.values())) < FEWEST_FACTS
    counts = sorted(validation_facts.items(), key=lambda item: item[::-1])
    if not (few := [f"{name} ({count})" for name, count in counts if is_scarce or count < _FEWEST_OF_A_RELATION]):
        return None
    named = ", ".join(few[:_RELATIONS_NAMED]) + (f" and {len(rest)} more" if (rest := few[_RELATIONS_NAMED:]) else "")
    return (
        f"Validation has too few facts{f', {total} in all,' if is_scarce else ''} to support a high confidence in "
        f"{named}. Confidences are held down for those. Add known facts, or text that mentions them."
    )


def _upper_hull(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Pool neighbouring steps until their shares of facts strictly fall (pool adjacent violators)."""

    def share(start: tuple[int, int], end: tuple[int, int]) -> float:
        return (end[1] - start[1]) / (end[0] - start[0])

    hull: list[tuple[int, int]] = []
    for point in points:
        while len(hull) > 1 and share(hull[-2], hull[-1]) <= share(hull[-1], point):
            hull.pop()
        hull.append(point)
    return hull


def reliability(confidences: np.ndarray, correct: np.ndarray) -> list[dict[str, float]]:
    """Return a reliability diagram's bins, 0.1 wide, for the candidates of confidence above 0.1."""
    shown = confidences > 0.1
    confidences, correct = confidences[shown], correct[shown]
    bins = np.minimum(confidences * 10, 9).astype(int)
    return [
        {
            "candidates": int((bins == number).sum()),
            "confidence": float(confidences[bins == number].mean()),
            "precision": float(correct[bins == number].mean()),
        }
        for number in np.unique(bins)
    ]


def calibration_error(bins: list[dict[str, float]]) -> float | None:
    """Return the mean gap between confidence and precision over the bins' candidates, or None if there are none."""
    total = sum(row["candidates"] for row in bins)
    return sum(row["candidates"] * abs(row["confidence"] - row["precision"]) for row in bins) / total if total else None
