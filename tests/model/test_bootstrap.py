import numpy as np
import pytest

from dsre_model.evaluation.bootstrap import Ranking, over_seeds, pair_weights, summary
from dsre_model.evaluation.metrics import MEAN_PRECISION, PRECISION_AT, UNRANKED, Curve


def ranking(scores, correct, facts):
    ranked = scores != UNRANKED
    return Ranking.of(scores[ranked], correct[ranked], np.nonzero(ranked)[0], facts)


@pytest.mark.parametrize("distinct_scores", [1, 3, 40, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_each_resample_equals_the_curve_of_its_pairs_written_out(distinct_scores, seed):
    rng = np.random.default_rng(seed)
    correct = rng.random((200, 5)) < 0.1
    scores = (rng.random(correct.shape) * distinct_scores * (1 + correct) / 2).round()
    scores[rng.random(correct.shape) < 0.1] = UNRANKED
    facts = correct.sum(axis=1) + (rng.random(200) < 0.05)
    blocks = pair_weights(200, 70, seed)
    found, weights = ranking(scores, correct, facts).figures(blocks), np.hstack(blocks).T

    assert weights.shape == (71, 200) and (weights[0] == 1).all() and (weights.sum(axis=1) == 200).all()
    for number, weight in enumerate(weights):
        drawn = np.repeat(np.arange(200), weight)
        curve = Curve.of(scores[drawn], correct[drawn], facts[drawn].sum())
        assert found["auc"][number] == pytest.approx(curve.auc(), abs=1e-12)
        assert found[MEAN_PRECISION][number] == pytest.approx(np.mean([curve.precision_at(n) for n in PRECISION_AT]))


def test_a_tiny_test_set_has_an_auc_and_no_precision():
    correct = np.array([[True], [False], [False]])
    weights = pair_weights(3, 50, 0)  # some resamples hold no fact
    perfect = ranking(correct * 1.0, correct, np.array([1, 0, 0])).figures(weights)
    blind = ranking(np.array([[UNRANKED], [1], [2]]), correct, np.array([1, 0, 0])).figures(weights)
    found = summary({"perfect": perfect, "blind": blind})
    assert found["models"]["perfect"] == {"auc": {"mean": 1, "low": 1, "high": 1}, MEAN_PRECISION: None}
    assert found["models"]["blind"]["auc"] == {"mean": 0, "low": 0, "high": 0}
    assert found["differences"] == [{"first": "perfect", "second": "blind"} | found["models"]["perfect"]]


def test_seeds_alone_give_an_interval():
    runs = [{"auc": np.full(1001, value)} for value in (0.2, 0.4)]
    found = summary({"model": over_seeds(runs, 0)})["models"]["model"]["auc"]
    assert found == pytest.approx({"mean": 0.3, "low": 0.2, "high": 0.4})
