import re
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pytest
from toy import FEATURISER, RELATIONS, mention, random_bags, random_mentions, toy_model, write_test_mentions

from dsre.storage.workspace import folder_digests, read_json
from dsre.tasks.config.schema import PreprocessSettings
from dsre.tasks.evaluation.evaluate import evaluate
from dsre.tasks.evaluation.held_out import HeldOut
from dsre.tasks.training.preprocess import preprocess
from dsre_model.errors import DsreError
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.features import bags as fewer
from dsre_model.schema import BAGS, FACTS, MENTIONS, read_table, write_table


@pytest.fixture
def preprocessed(tmp_path):
    def run(test_word="unseen", vectors=None):
        rows = [mention(["Li", "met", "Chen", str(n)], (0, 1), (2, 3)) | {"split": "train"} for n in range(6)]
        rows += [mention([test_word] * 9, (0, 1), (2, 3), ("a", "b")) | {"split": "test"}]
        write_table(pa.Table.from_pylist(rows, MENTIONS), MENTIONS, tmp_path / "mentions.parquet")
        output, settings = tmp_path / mkdtemp(dir=tmp_path), PreprocessSettings()
        preprocess(
            mentions=tmp_path / "mentions.parquet",
            vectors=vectors,
            pretrained=None,
            encoding="utf-8",
            settings=settings,
            output=output,
        )
        return output

    return run


def test_word2vec_is_repeatable_and_reads_only_train(preprocessed):
    first = preprocessed()
    assert sorted(read_json(first / "vocabulary.json")["words"]) == ["chen", "li", "met"]
    assert np.load(first / "embeddings.npy").shape == (5, 50)
    assert folder_digests(preprocessed(test_word="other")) == folder_digests(first)


@pytest.mark.parametrize(("words", "ids"), [(["li", "met"], [2, 3, 1, 1]), (["li", "Chen"], [1, 1, 3, 1])])
def test_a_vector_file_decides_the_case(preprocessed, write, words, ids):
    output = preprocessed(vectors=write("vectors.txt", "".join(f"{word} 1 2\n" for word in words)))
    assert read_table(output / "bags" / "train.parquet")["token_ids"][0][0].as_py() == ids


def test_vectors_of_another_language_are_refused(preprocessed, write):
    with pytest.raises(DsreError, match="No word of the training text"):
        preprocessed(vectors=write("vectors.txt", "hund 1 2\n"))


def draw_mentions(bags, count):
    return fewer.draw_mentions(bags, count, np.random.default_rng(0))


def evaluated(folder, mentions, facts):
    bags = FEATURISER.bags(mentions)
    write_table(bags, BAGS, folder / "bags.parquet")
    write_table(facts, FACTS, folder / "facts.parquet")
    toy_model().save(folder / "model")
    files = {"model": folder / "model", "test_bags": folder / "bags.parquet", "test_facts": folder / "facts.parquet"}
    evaluate(
        **files,
        mentions=write_test_mentions(mentions, folder / "mentions.parquet"),
        train_mentions={},
        device="cpu",
        output=folder,
    )
    return read_json(folder / "metrics.json")


def test_a_fact_that_cannot_be_scored_counts_against_recall(tmp_path):
    bags = random_bags(0)
    scored = facts_of(bags).select(FACTS.names)
    extra = pa.Table.from_pylist([{"head_id": "h000", "relation": "only_test", "tail_id": "t000"}])
    evaluated(tmp_path, random_mentions(0), pa.concat_tables([scored, extra]))

    assert len(read_table(tmp_path / "predictions.parquet")) == len(bags) * len(RELATIONS)
    assert read_json(tmp_path / "curve.json")["recall"][-1] == len(scored) / (len(scored) + 1)
    assert read_json(tmp_path / "metrics.json")["p_at_100"] is None
    assert {"relation": "only_test", "facts": 1, "auc": 0, "max_f1": 0} in read_json(tmp_path / "per_relation.json")


def test_precision_by_sentences_is_over_pairs_with_several(tmp_path):
    bags = random_bags(0, pairs=200)
    metrics = evaluated(tmp_path, random_mentions(0, pairs=200), facts_of(bags))
    larger = bags.filter([len(sentences) > 1 for sentences in bags["token_ids"]])
    correct = correct_candidates(larger, RELATIONS, facts_of(bags))
    drawn = {"one_sentence": draw_mentions(larger, 1), "two_sentences": draw_mentions(larger, 2)}
    for name, given in (drawn | {"all_sentences": larger}).items():
        assert metrics[f"{name}_p_at_200"] == Curve.of(toy_model().score_bags(given), correct, 1).precision_at(200)
    assert metrics["mean_p_at_100_to_500"] == pytest.approx(np.mean([metrics[f"p_at_{n}00"] for n in range(1, 6)]))
    assert all(re.fullmatch(r"[a-z0-9_]+", name) for name in metrics)


def test_figures_that_the_data_is_too_small_for_are_absent(tmp_path):
    mentions = pa.Table.from_pylist([mention(["w1", "w2"], (0, 1), (1, 2), relations=["born_in"])])
    metrics = evaluated(tmp_path, mentions, facts_of(mentions))
    assert len(metrics) == 25
    assert {name for name, value in metrics.items() if value is not None} == {"auc", "max_f1", "macro_auc"}


def test_a_draw_takes_whole_distinct_mentions_from_anywhere_in_the_bag():
    def mentions(bags):
        columns = [name for name in BAGS.names if name.endswith(("_ids", "_distances", "_starts", "_ends"))]
        return [list(zip(*bag.values(), strict=True)) for bag in bags.select(columns).to_pylist()]

    bags = random_bags(1, pairs=60)
    bags = bags.filter([len(sentences) > 1 for sentences in bags["token_ids"]])
    places = set()
    for whole, [one], two in zip(*map(mentions, [bags, draw_mentions(bags, 1), draw_mentions(bags, 2)]), strict=True):
        assert one in two and len({whole.index(each) for each in two}) == 2
        places.add(whole.index(one))
    assert places == {0, 1, 2, 3}


def test_hits_are_averaged_over_the_rare_relations(tmp_path):
    relations, bags = [f"r{rank}" for rank in range(1, 19)], random_bags(0, pairs=2)
    scores = np.array([-np.arange(18.0), np.arange(18.0)])  # r1 is the first pair's best, and the second's worst
    stated = [(0, "r1"), (1, "r1"), (0, "r12"), (0, "r2"), (0, "r3"), (0, "only_test")]
    facts = pa.Table.from_pylist([{"head_id": f"h00{n}", "relation": r, "tail_id": f"t00{n}"} for n, r in stated])
    HeldOut(bags, facts, relations, {"r1": 99, "r12": 5, "r2": 100, "r3": 200}).write_metrics(scores, {}, tmp_path)
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["hits_at_10_under_100"] == pytest.approx((0.5 + 0 + 0) / 3)
    assert metrics["hits_at_15_under_100"] == pytest.approx((0.5 + 1 + 0) / 3)
    assert metrics["hits_at_15_under_200"] == pytest.approx((0.5 + 1 + 1 + 0) / 4)
    assert metrics["hits_at_20_under_200"] is None
