"""Calibrate a model on a person's verdicts, which tell how often it is right where a KB only tells what it has."""

from typing import NamedTuple

import numpy as np

from dsre_model.evaluation.calibration import Calibration

FEWEST_VERDICTS = 5
_BEST_KEPT = 5_000  # of validation's candidates. As many again stand for the rest
_SPREADS = np.array([4, 3, 2.5])  # of the normal priors on the slope, the intercept and the coverage's log odds
_LEAST_SLOPE = 0.2  # in log odds for each standard deviation of the judged scores
_KNOTS, _POINTS = 80, 500


class Judged(NamedTuple):
    """Holds candidates' scores, and whether each is a fact."""

    scores: np.ndarray
    correct: np.ndarray


def with_verdicts(validated: Judged, verdicts: Judged, relation_facts: list[int]) -> Calibration:
    """Return a calibration from validation's candidates and from verdicts that the model did not train on.

    The chance of a fact is a logistic curve of its score (Platt 1999). A verdict shows that chance. The KB shows it
    times the share of the facts that it has (Elkan and Noto 2008), which is fitted too.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    order, stride = np.argsort(-validated.scores, kind="stable"), len(validated.scores) // _BEST_KEPT + 1
    kept = order[np.append(np.arange(min(_BEST_KEPT, len(order))), np.arange(_BEST_KEPT, len(order), stride))]
    scores, in_kb, counts = (
        validated.scores[kept],
        validated.correct[kept],
        np.where(np.arange(len(kept)) < _BEST_KEPT, 1, stride),
    )
    judged = np.append(scores[in_kb], verdicts.scores).astype(float)
    centre, spread = judged.mean(), judged.std() or 1

    def loss(values: np.ndarray) -> float:
        of_kb, of_verdicts = (values[0] * (each - centre) / spread + values[1] for each in (scores, verdicts.scores))
        listed = log_expit(of_kb) + log_expit(values[2])
        fit = counts @ np.where(in_kb, listed, np.log1p(-np.exp(listed)))
        return (
            ((values / _SPREADS) ** 2).sum() / 2
            - fit
            - log_expit(np.where(verdicts.correct, 1, -1) * of_verdicts).sum()
        )

    slope, intercept, _ = minimize(loss, [1, 0, 0], bounds=[(_LEAST_SLOPE, None), (None, None), (-10, 10)]).x
    knots = np.linspace(min(scores[-1], judged.min() - spread), max(scores[0], judged.max()) + spread, _KNOTS)
    shares = np.append(0, expit(slope * (knots[1:] - centre) / spread + intercept))
    # For the precision at a threshold, validation's candidates count for the facts that the curve expects of them.
    every = np.append(scores[:_POINTS], verdicts.scores)
    order = np.argsort(-every, kind="stable")
    hits = np.append(np.interp(scores[:_POINTS], knots, shares), verdicts.correct)[order].cumsum().round().astype(int)
    points = zip(every[order].tolist(), range(1, len(order) + 1), hits.tolist(), strict=True)
    facts = max(int(hits[-1]), 1)
    return Calibration(
        knots.tolist(), shares.tolist(), list(points), facts, relation_facts, verdicts=len(verdicts.scores)
    )
