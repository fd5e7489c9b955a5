"""Calibrate a model on a person's verdicts, which tell how often it is right where a KB only tells what it has."""

import math

import numpy as np

from dsre_model.evaluation.calibration import Calibration

_FEWEST_VERDICTS = 5
_SHIFT_SPREAD = 1.5  # of the prior on how far the verdicts move the log odds from the KB's
_SLOPE_SPREAD, _LEAST_SLOPE = 3, 0.1  # in log odds for each standard deviation of the scores
_KNOTS = 80


def with_verdicts(known: Calibration, scores: np.ndarray, columns: np.ndarray, accepted: np.ndarray) -> Calibration:
    """Return the calibration after these verdicts, on facts that the model did not train on.

    One logistic curve (Platt 1999) is fitted to them and to validation's candidates. Both decide its slope, and each
    has its own intercept, since the KB lacks some true facts.
    """
    if len(scores) < _FEWEST_VERDICTS:
        return known
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    levels, candidates, hits = np.array(known.points).T
    facts, counts = np.diff(hits, prepend=0), np.diff(candidates, prepend=0)
    middles = (levels + np.append(levels[0], levels[:-1])) / 2  # where the candidates between two facts are put
    seen = np.append(levels, scores)
    centre, spread = seen.mean(), seen.std() or 1

    def log_odds(at: np.ndarray, slope: float, intercept: float) -> np.ndarray:
        return slope * (at - centre) / spread + intercept

    def loss(values: np.ndarray) -> float:
        slope, of_kb, of_verdicts = values
        fit = facts @ log_expit(log_odds(levels, slope, of_kb))
        fit += (counts - facts) @ log_expit(-log_odds(middles, slope, of_kb))
        fit += log_expit(np.where(accepted, 1, -1) * log_odds(scores, slope, of_verdicts)).sum()
        shift = of_verdicts - of_kb + math.log(known.coverage)
        return ((shift / _SHIFT_SPREAD) ** 2 + (slope / _SLOPE_SPREAD) ** 2) / 2 - fit

    slope, _, intercept = minimize(loss, [1, 0, 0], bounds=[(_LEAST_SLOPE, None), (None, None), (None, None)]).x
    lowest = min(known.scores[0], seen.min() - spread)
    knots = np.linspace(lowest, max(known.scores[-1], seen.max()) + spread, _KNOTS)
    shares = np.append(0, expit(log_odds(knots[1:], slope, intercept)))
    # For the precision at each threshold, validation's candidates count for the facts that the curve expects of them.
    order, sizes = np.argsort(-seen, kind="stable"), np.append(counts, np.ones(len(scores)))
    expected = np.append(counts * expit(log_odds(middles, slope, intercept)), accepted)[order].cumsum().round()
    points = zip(
        seen[order].tolist(), sizes[order].cumsum().astype(int).tolist(), expected.astype(int).tolist(), strict=True
    )
    assert known.relation_facts, "a model that has just been fitted has them"
    by_relation = known.relation_facts + np.bincount(columns[accepted], minlength=len(known.relation_facts))
    found = max(int(expected[-1]), 1)
    return Calibration(knots.tolist(), shares.tolist(), list(points), found, by_relation.tolist(), verdicts=len(scores))
