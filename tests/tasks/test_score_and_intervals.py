import subprocess
import sys
from tempfile import mkdtemp

import numpy as np
import pytest
from toy import RELATIONS, random_bags, random_mentions, toy_model, write_test_mentions

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.evaluation.evaluate import evaluate
from dsre.tasks.evaluation.intervals import bootstrap_intervals
from dsre.tasks.evaluation.score import score_predictions
from dsre_model.errors import DsreError
from dsre_model.evaluation.metrics import correct_candidates, facts_of
from dsre_model.schema import BAGS, FACTS, PREDICTIONS, read_table, write_table

TEST_BAGS = random_bags(0, pairs=200)
TEST_FACTS = facts_of(TEST_BAGS)
FIRST, SECOND = (",".join(fact.values()) for fact in TEST_FACTS.slice(0, 2).to_pylist())


@pytest.fixture
def run(tmp_path):
    write_table(TEST_BAGS, BAGS, tmp_path / "bags.parquet")
    write_table(TEST_FACTS, FACTS, tmp_path / "facts.parquet")

    def run(stage, **arguments):
        output = tmp_path / mkdtemp(dir=tmp_path)
        stage(test_bags=tmp_path / "bags.parquet", test_facts=tmp_path / "facts.parquet", output=output, **arguments)
        return output

    return run


@pytest.fixture
def scored(run, tmp_path, write):
    write_json(tmp_path / "relations.json", RELATIONS)

    def scored(*rows, path=None):
        path = path or write("theirs.csv", "\n".join(["head_id,tail_id,relation,score", *rows]))
        return run(
            score_predictions,
            predictions=path,
            encoding="utf-8",
            relations=tmp_path / "relations.json",
            train_mentions={},
        )

    return scored


def test_our_own_predictions_get_the_same_figures(run, scored, tmp_path):
    toy_model().save(tmp_path / "model")
    mentions = write_test_mentions(random_mentions(0, pairs=200), tmp_path / "mentions.parquet")
    ours = run(evaluate, model=tmp_path / "model", mentions=mentions, train_mentions={}, device="cpu")
    again = scored(path=ours / "predictions.parquet")
    for name in ("curve.json", "per_relation.json"):
        assert read_json(again / name) == read_json(ours / name)
    assert read_json(again / "metrics.json") == {
        name: None if name.startswith(("one_", "two_")) else value
        for name, value in read_json(ours / "metrics.json").items()
    }
    assert read_table(again / "predictions.parquet").to_pylist() == read_table(ours / "predictions.parquet").to_pylist()


def test_missing_candidates_count_against_recall_and_other_rows_are_counted(scored):
    others = ["h000,t000,NA,9", "h000,t000,no_relation,9", "h000,t000,likes,9", "t000,h000,born_in,9"]
    output = scored(f"{FIRST},-2", f"{SECOND},-3", f"{FIRST},-2.0", *others)
    assert read_json(output / "metrics.json")["auc"] == pytest.approx(2 / len(TEST_FACTS))
    assert len(read_table(output / "predictions.parquet")) == 2
    report = read_json(output / "report.json")
    assert (report["rows"], report["ranked"], report["unranked_facts"]) == (7, 2, len(TEST_FACTS) - 2)
    assert {reason: drop["count"] for reason, drop in report["dropped"].items()} == {
        "rows are for NA": 2,
        "rows have an unknown relation": 1,
        "rows have a pair that is not in test": 1,
        "rows repeat another": 1,
    }


def test_close_scores_stay_apart(scored):
    output = scored(f"{FIRST},0.99999999999", f"{SECOND},0.99999999998")
    assert sorted(read_table(output / "predictions.parquet")["score"].to_pylist()) == [0.99999999998, 0.99999999999]


def test_two_scores_for_one_candidate_are_refused(scored):
    with pytest.raises(DsreError, match=r"line 4: .* scores 0.2, and at line 2 it scores 0.1"):
        scored(f"{FIRST},0.1", f"{SECOND},0.1", f"{FIRST},0.2")


def test_a_file_that_matches_nothing_is_refused(scored):
    with pytest.raises(DsreError, match=r"(?s)not in test, as at line 2 \('Li', 'Oslo'.*'h000', 't000'"):
        scored("Li,Oslo,born_in,1")


def test_scoring_and_intervals_import_no_torch():
    code = "import sys, dsre.tasks.evaluation.score, dsre.tasks.evaluation.intervals; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def predicted(tmp_path):
    def predicted(skill, seed, bags=TEST_BAGS):
        correct, path = correct_candidates(bags, RELATIONS, TEST_FACTS), tmp_path / f"{skill}-{seed}.parquet"
        scores = (skill * correct + np.random.default_rng(seed).normal(size=correct.shape)).astype(np.float32)
        write_table(toy_model().predictions(bags, scores), PREDICTIONS, path)
        return path

    return predicted


def test_pairing_shows_a_small_difference_that_the_separate_intervals_hide(run, predicted):
    files = {"a": {"0": predicted(1.2, 0)}, "b": {"0": predicted(1.0, 0)}, "c": {"0": predicted(1.0, 0)}}
    found = read_json(run(bootstrap_intervals, predictions=files) / "intervals.json")
    assert found["models"]["a"]["auc"]["low"] < found["models"]["b"]["auc"]["high"]
    a_less_b, _, b_less_c = found["differences"]
    assert (a_less_b["first"], a_less_b["second"]) == ("a", "b")
    assert 0 < a_less_b["auc"]["low"] < a_less_b["auc"]["mean"] < a_less_b["auc"]["high"]
    assert b_less_c["auc"] == b_less_c["mean_p_at_100_to_500"] == {"mean": 0, "low": 0, "high": 0}
    alone = read_json(run(bootstrap_intervals, predictions={"b": files["b"]}) / "intervals.json")
    assert (alone["models"]["b"], alone["differences"]) == (found["models"]["b"], [])


def test_the_mean_is_that_of_the_seeds_own_figures(run, scored, predicted):
    outputs = {"0": scored(path=predicted(1, 0)), "1": scored(path=predicted(1, 1, TEST_BAGS.slice(20)))}
    files = {seed: output / "predictions.parquet" for seed, output in outputs.items()}
    found = read_json(run(bootstrap_intervals, predictions={"model": files}) / "intervals.json")["models"]["model"]
    for metric in ("auc", "mean_p_at_100_to_500"):
        own = [read_json(output / "metrics.json")[metric] for output in outputs.values()]
        assert found[metric]["mean"] == pytest.approx(np.mean(own))


def test_predictions_for_another_test_set_are_refused(run, predicted):
    with pytest.raises(DsreError, match="pairs that are not in test"):
        run(bootstrap_intervals, predictions={"model": {"0": predicted(1, 0, random_bags(0, pairs=201))}})
