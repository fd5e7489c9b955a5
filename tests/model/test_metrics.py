import numpy as np
import pyarrow as pa
import pytest

from dsre_model.evaluation.metrics import UNRANKED, Curve, correct_candidates, hits_at


def curve(scores, correct, facts):
    return Curve.of(np.array(scores, float), np.array(correct, bool), facts)


def test_a_curve_by_hand():
    found = curve([4, 3, 2, 1], [1, 0, 1, 0], facts=4)  # two facts were never scored
    assert found.precision.tolist() == pytest.approx([1, 1 / 2, 2 / 3, 1 / 2])
    assert found.recall.tolist() == [0.25, 0.25, 0.5, 0.5]
    assert found.auc() == pytest.approx(0.25 * 1 + 0.25 * (1 / 2 + 2 / 3) / 2)
    assert found.precision_at(3) == pytest.approx(2 / 3)
    assert found.max_f1() == pytest.approx(4 / 7)


def test_tied_scores_form_one_point():
    found = curve([9, 5, 5, 5, 5, 1], [1, 1, 0, 0, 0, 1], facts=3)
    assert found.precision.tolist() == pytest.approx([1, 2 / 5, 3 / 6])
    assert found.auc() == pytest.approx((1 + (1 + 0.4) / 2 + (0.4 + 0.5) / 2) / 3)
    assert found.precision_at(3) == pytest.approx((1 + 2 / 4) / 3)


def test_all_tied_scores_give_the_base_rate():
    found = curve([0] * 10, [1] + [0] * 9, facts=1)
    assert (found.auc(), found.precision_at(5)) == pytest.approx((0.1, 0.1))


def test_precision_past_the_last_candidate_is_absent():
    found = curve([2, 1], [1, 0], facts=1)
    assert (found.precision_at(2), found.precision_at(3)) == (0.5, None)


@pytest.mark.parametrize("seed", range(20))
def test_row_order_changes_nothing_and_corners_keep_the_area(seed):
    rng = np.random.default_rng(seed)
    scores, correct, order = rng.integers(0, 40, 100), rng.random(100) < 0.2, rng.permutation(100)
    first, second = curve(scores, correct, 50), curve(scores[order], correct[order], 50)
    assert (first.auc(), first.precision_at(17)) == (second.auc(), second.precision_at(17))
    corners = first.corners()
    assert Curve(first.ranks[corners], first.hits[corners], 50).auc() == pytest.approx(first.auc())


def test_candidates_are_correct_only_in_the_facts_direction():
    pairs = pa.table({"head_id": ["a", "b"], "tail_id": ["b", "a"]})
    facts = pa.table({"head_id": ["a", "a", "c"], "relation": ["r2", "unknown", "r1"], "tail_id": ["b", "b", "a"]})
    assert correct_candidates(pairs, ["r1", "r2"], facts).tolist() == [[False, True], [False, False]]


def test_unranked_candidates_are_on_no_curve():
    found = curve([2, 1, UNRANKED], [1, 0, 1], facts=2)
    assert (found.auc(), found.precision_at(3)) == (0.5, None)
    empty = curve([UNRANKED], [1], facts=1)
    assert (empty.auc(), empty.max_f1(), empty.precision_at(1)) == (0, 0, None)


def test_hits_share_a_tie_and_miss_what_is_unranked():
    scores = np.array([[3, 4, 1, 0], [1, 4, 3, 0], [1, 4, 1, 1], [UNRANKED] * 4])
    assert hits_at(2, scores, column=0).tolist() == pytest.approx([1, 0, 1 / 3, 0])
