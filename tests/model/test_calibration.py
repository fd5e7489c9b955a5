import numpy as np
import pytest

from dsre_model.evaluation.calibration import (
    FEWEST_FACTS,
    Calibration,
    calibration_error,
    estimate_coverage,
    reliability,
)


def sample(seed, size=200_000, centre=-7):
    """Scores on a scale of their own, with known chances."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(centre, 3, size)
    return np.cbrt(logits).astype(np.float32), rng.random(size) < 1 / (1 + np.exp(-logits))


def fitted(scores, correct):
    return Calibration.fit(scores, correct, int(correct.sum()))


def test_confidence_holds_on_other_data():
    calibration, (scores, correct) = fitted(*sample(0)), sample(1)
    assert calibration_error(reliability(calibration.confidence(scores), correct)) < 0.02
    threshold = calibration.threshold(0.8)
    assert correct[calibration.confidence(scores) >= threshold.confidence].mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("seed", range(40))
def test_confidence_rises_with_the_score_on_any_data(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(rng.choice([1, 3, 1000]), size=rng.integers(1, 300)).astype(np.float32)
    correct = rng.random(len(scores)) < rng.random()
    correct[0] = True
    calibration = fitted(scores, correct)
    confidences = calibration.confidence(np.linspace(-5, 1005, 500))
    assert (np.diff(confidences) >= 0).all()
    assert 0 <= confidences[0] <= confidences[-1] <= 1
    threshold = calibration.threshold(rng.random())
    kept = calibration.confidence(scores) >= threshold.confidence
    assert kept.sum() >= threshold.candidates


def test_a_precision_out_of_reach_gives_the_best_that_rests_on_enough():
    correct = np.array([True] * 5 + [False, True] * 20 + [False] * 100)
    threshold = fitted(-np.arange(len(correct), dtype=np.float32), correct).threshold(0.99)
    assert (threshold.candidates, threshold.precision) == (FEWEST_FACTS + 1, 13 / 21)


def test_the_error_is_weighted_by_candidates_above_a_tenth():
    bins = reliability(np.array([0.05, 0.25, 0.25, 0.25, 1.0]), np.array([True, True, False, False, False]))
    assert calibration_error(bins) == pytest.approx((3 * (1 / 3 - 0.25) + 1) / 4)


@pytest.mark.parametrize(("facts", "highest"), [(1, 0.207), (3, 0.439), (20, 0.839), (400, 0.990)])
def test_a_perfect_ranking_claims_only_wilsons_lower_bound(facts, highest):
    scores = -np.arange(10 * facts, dtype=np.float32)
    confidences = fitted(scores, scores > -facts).confidence(np.array([100.0]))
    assert confidences[0] == pytest.approx(highest, abs=0.001)


def test_a_relation_with_few_validation_facts_is_held_down_and_keeps_its_order():
    correct = np.zeros((1000, 3), bool)
    correct[:300, 0] = correct[:2, 1] = True
    scores = (correct * 3 + np.random.default_rng(0).normal(size=correct.shape)).astype(np.float32)
    calibration = fitted(scores, correct)
    levels = np.array(calibration.scores)
    confidences = calibration.confidence(levels[:, None].repeat(3, axis=1), np.arange(3))
    assert confidences[-1, 0] > 0.9
    assert confidences[-1, 1:].tolist() == pytest.approx([3 / 4, 1 / 2])
    assert ((np.diff(confidences, axis=0) > 0) == (np.diff(calibration.shares) > 0)[:, None]).all()


def test_where_the_facts_end_abruptly_the_scores_below_them_get_no_confidence():
    scores = np.concatenate([np.linspace(3, 2, 40), np.linspace(0, -20, 2000)])
    calibration = Calibration.fit(scores[:, None], scores[:, None] > 1, 40)
    assert calibration.confidence(np.array([2.5]))[0] > 0.8 and not calibration.confidence(scores[40:]).any()


@pytest.mark.parametrize(("known", "expected"), [(30, 1), (15, 15 / (15 + 0.6 * 15)), (3, 0.5)])
def test_coverage_is_the_share_of_the_best_candidates_with_known_names(known, expected):
    ranks = np.arange(100)
    assert estimate_coverage(-ranks, (ranks < known) | (ranks >= 30), 20) == pytest.approx(expected)
