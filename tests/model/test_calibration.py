import numpy as np
import pytest

from dsre_model.calibration import FEWEST_FACTS, Calibration, calibration_error, reliability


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
