"""What validation and verdicts add to a trained model's scores."""

import numpy as np
import pytest

from dsre_model.document.passages import Passage
from dsre_model.document.rivals import fit_corrections, gaps_to_rivals
from dsre_model.evaluation.calibration import Calibration
from dsre_model.evaluation.verdicts import Judged, with_verdicts


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def test_a_gap_is_to_the_best_pair_whose_types_suit_the_relation():
    pairs, suits = np.array([[0, 1], [0, 2], [3, 2], [3, 1]]), np.array([[True], [True], [True], [False]])
    gaps = gaps_to_rivals(np.array([[1.0, 0], [3, 1], [7, 2], [9, 3]]), Passage(None, None, pairs, suits))
    assert gaps[:3, 0].tolist() == [[6, 2, 0], [4, 0, 4], [0, 0, 0]] and not gaps[:, 1].any()


@pytest.mark.parametrize("seed", range(3))
def test_the_corrections_that_made_the_labels_are_found(seed):
    rng = np.random.default_rng(seed)
    logits, gaps, columns = rng.normal(0, 2, 6000), rng.exponential(1, (6000, 3)), rng.integers(2, size=6000)
    correct = rng.random(6000) < sigmoid(0.5 * (logits - gaps @ [1, 0, -0.5] + 2 * columns))
    weights, offsets = fit_corrections(logits, gaps, columns, correct, 3)
    assert weights == pytest.approx([1, 0, 0], abs=0.25) and weights.min() >= 0
    assert offsets[1] - offsets[0] == pytest.approx(2, abs=0.4) and offsets[2] == pytest.approx(0, abs=0.01)
    assert not np.concatenate(fit_corrections(logits[:20], gaps[:20], columns[:20], correct[:20], 3)).any()


@pytest.mark.parametrize("seed", range(5))
def test_verdicts_correct_the_confidences_of_a_kb_that_has_a_third_of_the_facts(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(-4, 3, (3000 + 2000 * seed, 1))
    in_kb = rng.random(scores.shape) < sigmoid(scores) / 3
    known, judged = Calibration.fit(scores, in_kb, int(in_kb.sum())), rng.uniform(-3, 4, 150)
    verdicts = Judged(judged, rng.random(150) < sigmoid(judged))
    reviewed, levels = with_verdicts(Judged(scores[:, 0], in_kb[:, 0]), verdicts, [100]), np.linspace(-2, 3, 6)
    before, after = (np.abs(each.confidence(levels) - sigmoid(levels)).mean() for each in (known, reviewed))
    assert after < 0.13 < 0.3 < before and (np.diff(reviewed.confidence(np.linspace(-30, 30, 200))) >= 0).all()
    assert reviewed.threshold(0.7).precision >= 0.7 > known.threshold(0.7).precision
