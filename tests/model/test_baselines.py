from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load, save
from scipy.sparse import csr_array
from scipy.special import expit, log_expit, log_softmax
from toy import FEATURISER, RELATIONS, mention, random_bags

from dsre_model.baselines.learners import LEARNERS
from dsre_model.baselines.logistic import LogisticRegression
from dsre_model.baselines.miml import fit_bag_classifiers, infer
from dsre_model.baselines.multir import assign_latent_classes
from dsre_model.baselines.settings import BASELINE_PRESETS, BaselineSettings
from dsre_model.features.sparse import common_features, sparse_bags
from dsre_model.training.loop import TrainingState

BORN, LIVES, WORKS = RELATIONS
every_learner = pytest.mark.parametrize("name", LEARNERS)


def bags_of(*bags):
    """Each is its labels, and for each mention the one word between the entities."""
    rows = [
        mention(["w0", word, "w0"], (0, 1), (2, 3), (f"h{number:03}", "t"), labels)
        for number, (labels, words) in enumerate(bags)
        for word in words
    ]
    return FEATURISER.bags(pa.Table.from_pylist(rows))


def training_state(bags, seed=0):
    return TrainingState(bags, np.random.default_rng(seed))


def trained(name, bags, **settings):
    learner = LEARNERS[name](RELATIONS, replace(BASELINE_PRESETS[name], **settings))
    assert len(list(learner.epochs(training_state(bags, learner.settings.seed)))) == learner.settings.epochs
    return learner


def scores_of(learner, *bags):
    return learner.score_bags(bags_of(*(((), words) for words in bags)))


def features(text, head, tail, **types):
    bags = FEATURISER.bags(pa.Table.from_pylist([mention(text.split(), head, tail) | types]))
    return set(common_features(bags, 1, 1000).tolist())


def test_features_are_the_words_between_and_around_with_the_order_and_types():
    text, spans = "w1 w2 w3 w0 w4 w5 w0 w6 w7 w8", ((3, 4), (6, 7))
    plain = features(text, *spans)
    changed = {word: features(text.replace(word, "w9"), *spans) != plain for word in text.split()}
    assert {word for word in changed if not changed[word]} == {"w0", "w1", "w8"}
    assert features(text.replace("w4 w5", "w5 w4"), *spans) != plain
    assert features(text, *spans[::-1]) != plain
    assert plain != features(text, *spans, head_type="city") != features(text, *spans, tail_type="city")


def test_only_the_commonest_features_are_kept():
    bags = bags_of(((), ["w1", "w1", "w2"]))
    totals = sparse_bags(bags, common_features(bags, 2, 1000)).pooled().data
    assert set(totals) == {2, 3}
    assert sparse_bags(bags, common_features(bags, 1, 3)).pooled().data.tolist() == [3, 3, 3]


def test_a_first_adagrad_step_by_hand():
    regression = LogisticRegression((2, 2), rate=0.5)
    inputs = csr_array(np.array([[2, 0]], np.float32))
    assert regression.learn(inputs, np.array([0]), np.array([1]), np.random.default_rng(0)) == pytest.approx(np.log(2))
    step = 0.5 / np.sqrt(1 + 0.1)
    np.testing.assert_allclose(regression.weights, [[-step, step], [0, 0]], rtol=1e-5)


def test_mintz_gives_the_labels_frequencies():
    bags = bags_of(*[([BORN], ["w1"])] * 60, *[([LIVES], ["w1"])] * 20, *[([], ["w1"])] * 20)
    assert scores_of(trained("mintz", bags, epochs=30), ["w1"])[0] == pytest.approx([0.6, 0.2, 0], abs=0.05)


def test_mintz_adds_up_evidence_from_different_sentences():
    bags = bags_of(*[([BORN], ["w1", "w2"]), ([], ["w1", "w3"]), ([], ["w2", "w3"]), ([], ["w1"]), ([], ["w2"])] * 40)
    together, *apart = scores_of(trained("mintz", bags, epochs=100), ["w1", "w2"], ["w1"], ["w2"])[:, 0]
    assert together > 0.5 > max(apart)


@pytest.mark.parametrize(("name", "threshold"), [("multir", 0), ("miml", 0.5)])
def test_latent_classes_find_the_sentence_behind_each_label(name, threshold):
    # w1 is in most of born_in's sentences and never states it; lives_in is only ever seen beside born_in.
    bags = [([BORN], [BORN, "w1", "w1"]), ([BORN, LIVES], [BORN, LIVES]), ([], ["w1"] * 4)]
    scores = scores_of(trained(name, bags_of(*bags * 30)), ["w1"], [BORN], [LIVES, BORN], ["w1"] * 5 + [BORN])
    assert (scores > threshold).tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 0]]


def test_multir_updates_on_a_wrong_bag_and_then_rests():
    learner = LEARNERS["multir"](RELATIONS, BaselineSettings(learner="multir", epochs=2, min_feature_count=1))
    assert list(learner.epochs(training_state(bags_of(([LIVES], ["w1"]))))) == [(1, 1), (0, 1)]
    assert np.unique(learner.weights, axis=0).tolist() == [[-1, 0, 1, 0]]


def test_multir_keeps_the_mean_of_its_weights():
    bags = bags_of(([LIVES], ["w1"]), ([BORN], ["w1"]))  # the second step undoes the first one's gain
    weights = trained("multir", bags, epochs=1).weights[0]
    assert (weights[0], sorted(weights[1:3]), weights[3]) == (-1, [0.5, 0.5], 0)


@pytest.mark.parametrize(
    ("scores", "labels", "classes"),
    [
        ([[0, 5, 4, 9], [0, 5, 1, 9], [3, 0, 0, 9]], [0, 1, 1, 0], [2, 1, 0]),  # each label gets a mention
        ([[5, 4, 0, 0], [5, 1, 0, 0]], [0, 1, 0, 0], [1, 0]),  # at least one, and no more
        ([[0, 5, 0, 0], [0, 4, 0, 0]], [0, 1, 0, 0], [1, 1]),
        ([[0, 5, 5, 5]], [1, 0, 0, 0], [0]),
        ([[9, 1, 2, 0]], [0, 1, 1, 0], [2]),  # more labels than mentions
    ],
)
def test_multir_covers_the_labels_at_least_cost(scores, labels, classes):
    assert assign_latent_classes(np.array(scores, np.float32), np.array(labels, bool)).tolist() == classes


@pytest.mark.parametrize("seed", range(10))
def test_the_e_step_maximises_the_joint_likelihood_a_mention_at_a_time(seed):
    rng = np.random.default_rng(seed)
    log_probabilities = log_softmax(rng.normal(size=(4, 4)), axis=1).astype(np.float32)
    facts, ties, biases = rng.random((1, 3)) < 0.5, 3 * rng.normal(size=(3, 3)), rng.normal(size=3)
    order, expected = rng.permutation(4), log_probabilities.argmax(axis=1)

    def likelihood(at, c):
        present = np.isin([1, 2, 3], [*np.delete(expected, at), c])
        logits = biases + present * (ties @ present)
        return log_probabilities[at, c] + log_expit(np.where(facts[0], logits, -logits)).sum()

    for at in order:
        expected[at] = np.argmax([likelihood(at, c) for c in range(4)])
    assert infer(log_probabilities, np.array([0, 4]), order, facts, ties, biases).tolist() == expected.tolist()


def test_bag_classifiers_learn_that_one_relation_rules_out_another():
    present = np.array(list(product([False, True], repeat=2)) * 200)
    facts = np.column_stack([present[:, 0] & ~present[:, 1], present[:, 1]])
    ties, biases = fit_bag_classifiers(present, facts)
    np.testing.assert_allclose(expit(biases + present * (present @ ties.T)), facts, atol=0.1)


@every_learner
def test_a_state_is_a_copy_that_restores_its_epoch(name):
    bags, learner = random_bags(0, pairs=40), LEARNERS[name](RELATIONS, BASELINE_PRESETS[name])
    (state, scores), *_, (_, last) = [
        (learner.state(), learner.score_bags(bags)) for _ in learner.epochs(training_state(bags))
    ]
    restored = LEARNERS[name](RELATIONS, BASELINE_PRESETS[name])
    restored.load_state(load(save(state)))
    assert scores.dtype == np.float32 and scores.shape == (40, 3)
    assert np.array_equal(restored.score_bags(bags), scores) and not np.array_equal(scores, last)


@every_learner
def test_the_seed_decides_the_result(name):
    first, again, other = (trained(name, random_bags(0, pairs=40), seed=seed).weights for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@every_learner
def test_neighbours_and_labels_change_no_score(name, monkeypatch):
    learner, bags = trained(name, random_bags(0, pairs=40)), random_bags(1)
    alone = np.vstack([learner.score_bags(bags.slice(row, 1).drop_columns("relations")) for row in range(len(bags))])
    monkeypatch.setattr("dsre_model.features.sparse._BAGS_AT_ONCE", 5)
    assert np.array_equal(learner.score_bags(bags), alone)
    assert learner.score_bags(bags.slice(0, 0)).shape == (0, 3)


@every_learner
def test_one_mention_is_enough_to_train_on(name):
    bags = bags_of(([BORN], ["w1"]))
    assert np.isfinite(trained(name, bags).score_bags(bags)).all()


@pytest.mark.parametrize("wrong", [{"learner": "svm"}, {"epochs": 0}, {"folds": 1}, {"seed": -1}])
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        replace(BASELINE_PRESETS["miml"], **wrong)
