import random
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from toy import FEATURISER, RELATIONS, auc, mention, random_bags, random_mentions, toy_model

import dsre_model
from dsre_model.devices import plain_torch
from dsre_model.evaluation.metrics import facts_of
from dsre_model.features.graph import Graph
from dsre_model.features.hashes import entity_hashes
from dsre_model.kernels.paths import ROLES
from dsre_model.schema import FACTS


def facts(*rows):
    return pa.Table.from_pylist([dict(zip(FACTS.names, row, strict=True)) for row in rows], FACTS)


def world(seed, people=500):
    """The text says nothing. Only the KB, in which each person is in a team of one city, tells where they live."""
    rng, rows, kb = random.Random(seed), [], []
    for number in range(people):
        person, (home, other) = f"p{seed}-{number}", rng.sample(range(20), 2)
        kb += [(person, "plays_for", f"team{home}"), (f"team{home}", "based_in", f"c{home}")]
        kb += [(person, "lives_in", f"c{home}")]
        for city, labels in ((home, ["lives_in"]), (other, [])):
            rows.append(mention(["w1", "w2", "w3"], (0, 1), (2, 3), (person, f"c{city}"), labels))
    return FEATURISER.bags(pa.Table.from_pylist(rows)), facts(*kb)


def trained(preset, bags, kb=None, val=None, **settings):
    model = toy_model(preset, **{"min_steps_per_epoch": 80, "members": 1, "adamw_rate": 0.02} | settings)
    model.fit(bags, val, kb=kb)
    return model


def test_the_graph_finds_what_the_text_does_not_say(device):
    (train, kb), (test, more) = world(0), world(1, 100)
    kb = pa.concat_tables([kb, more])
    assert auc(trained("dsre", train, kb, device=device), test) > 0.95
    assert auc(trained("dsre-text", train, kb, device=device), test) < 0.65


def test_a_pairs_own_facts_never_reach_its_score():
    """With nothing else to go by, a model that could see them would be perfect."""
    (train, _), (test, _) = world(0), world(1, 300)
    rng = np.random.default_rng(0)
    train, test = (
        bags.set_column(0, "head_id", [[f"{seed}-{n}" for n in rng.permutation(len(bags))]])
        for seed, bags in enumerate([train, test])
    )
    own = pa.concat_tables(map(facts_of, [train, test])).select(FACTS.names)
    reverse = own.rename_columns(["tail_id", "relation", "head_id"]).select(FACTS.names)
    model = trained("dsre", train, pa.concat_tables([own, reverse]), reads_profiles=False)
    assert auc(model, test) == pytest.approx(0.5, abs=0.08)


def test_labels_shuffled_between_pairs_give_chance():
    (train, kb), (test, more) = world(0), world(1, 300)
    order = np.random.default_rng(0).permutation
    train, test = (bags.set_column(2, "relations", bags["relations"].take(order(len(bags)))) for bags in (train, test))
    stated = [facts_of(bags).select(FACTS.names) for bags in (train, test)]
    model = trained("dsre", train, pa.concat_tables([kb, more, *stated]))
    assert auc(model, test) == pytest.approx(0.5, abs=0.08)


def test_validations_facts_in_the_kb_change_no_weight():
    (train, kb), (val, more) = world(0, 60), world(1, 30)
    harmless = more.filter(pa.compute.not_equal(more["relation"], "lives_in"))
    first, second = (
        trained("dsre", train, pa.concat_tables([kb, part]), val, min_steps_per_epoch=3) for part in (more, harmless)
    )
    np.testing.assert_equal(first.learner.state(), second.learner.state())


@pytest.mark.parametrize("seed", range(5))
def test_paths_and_roles_equal_a_plain_count(seed):
    rng = random.Random(seed)
    rows = {(f"e{rng.randrange(9)}", rng.choice("aaab"), f"e{rng.randrange(9)}") for _ in range(30)}
    graph, names = Graph.of(facts(*rows), facts()), [f"e{number}" for number in range(10)]
    pairs = [(head, tail) for head, tail in product(names, names) if head != tail]
    hashes = entity_hashes(facts(*((head, "", tail) for head, tail in pairs)))
    edges = [edge for h, r, t in rows if h != t for edge in ((h, 2 * (r == "b"), t), (t, 2 * (r == "b") + 1, h))]
    graph = replace(graph, kinds=np.unique([kind(path) for hops in (2, 3) for path in product(range(4), repeat=hops)]))
    found = graph.neighbourhood(hashes, graph.paths(hashes, 3))
    for number, (head, tail) in enumerate(pairs):
        others = [edge for edge in edges if {edge[0], edge[2]} != {head, tail}]
        for side, entity in enumerate((head, tail)):
            assert found.roles[number, side].tolist() == [
                sum(e[:2] == (entity, role) for e in others) for role in range(4)
            ]
        walks, expected = [([head], [])], set()
        for _ in range(3):
            walks = [
                ([*seen, t], [*path, r])
                for seen, path in walks
                for h, r, t in others
                if h == seen[-1] != tail and t not in seen
            ]
            expected |= {kind(path) for seen, path in walks if seen[-1] == tail}
        assert set(graph.kinds[found.path_kinds[slice(*found.path_offsets[number : number + 2])]]) == expected


def kind(path):
    return sum((1 + role) * (ROLES + 1) ** place for place, role in enumerate(reversed(path)))


def test_plain_torch_trains_as_the_kernels_do():
    def scores():
        return trained("dsre", *world(0, 20), min_steps_per_epoch=3).score_bags(random_bags(0))

    with plain_torch():
        plain = scores()
    np.testing.assert_allclose(scores(), plain, atol=1e-4)


def test_it_reads_the_text_of_entities_that_it_has_never_seen(device):
    unseen = random_mentions(1, pairs=100)
    unseen = unseen.set_column(0, "head_id", pa.compute.utf8_upper(unseen["head_id"]))
    model = trained("dsre", random_bags(0, pairs=300), filters=32, device=device)
    assert auc(model, FEATURISER.bags(unseen)) > 0.9


def test_a_training_pair_is_scored_by_the_member_that_left_it_out():
    def scores(labels):
        rows = [mention(["w1", "w2", "w3"], (0, 1), (2, 3), ("a", "b"), labels)]
        own = FEATURISER.bags(pa.Table.from_pylist(rows))
        bags = pa.concat_tables([own, random_bags(0, pairs=30)])
        model = toy_model("dsre-text", members=3)
        model.learner._initialise = lambda features, labels, initialise=model.learner._initialise: initialise(
            features, labels[1:]
        )
        model.fit(bags)
        return model.score_bags(pa.concat_tables([own, own.set_column(0, "head_id", [["c"]])]))

    with_label, without = scores(["born_in"]), scores([])
    assert np.array_equal(with_label[0], without[0])
    assert not np.allclose(with_label[1], without[1])


@pytest.mark.parametrize(("selector", "loss"), [("att", "logistic"), ("max", "ranking"), ("ave", "softmax")])
def test_a_saved_model_scores_a_bag_the_same_alone_and_among_others(selector, loss, device, tmp_path):
    model, bags = toy_model("dsre", selector=selector, loss=loss, device=device), random_bags(2, pairs=20)
    model.fit(random_bags(0), bags, kb=facts(("h000", "x", "h001"), ("h001", "y", "t000")))
    model.save(tmp_path)
    loaded = dsre_model.load(tmp_path, device)
    alone = np.vstack([loaded.score_bags(bags.slice(row, 1)) for row in range(len(bags))])
    np.testing.assert_allclose(model.score_bags(bags), alone, atol=1e-4)
    with plain_torch():
        np.testing.assert_allclose(loaded.score_bags(bags), alone, atol=1e-4)
    assert loaded.calibration.scores == model.calibration.scores


@pytest.mark.parametrize("preset", ["dsre", "pcnn-att", "mintz"])
def test_the_sentence_that_states_a_fact_weighs_most(preset):
    def rows(seed):
        rng, made = random.Random(seed), []
        for pair in range(150):
            relation = rng.choice([*RELATIONS, "w0"])
            for word in (relation, "w0", "w1"):
                made.append(
                    mention(["w2", word, "w3"], (0, 1), (2, 3), (f"h{seed}-{pair:03}", "t"), {relation} - {"w0"})
                )
        return FEATURISER.bags(pa.Table.from_pylist(made))

    model, bags = (
        toy_model(preset, **({} if preset == "mintz" else {"min_steps_per_epoch": 100, "filters": 32})),
        rows(1),
    )
    idle = [mention(["w2", f"w{n % 2}", "w3"], (0, 1), (2, 3), (f"idle{n}", "t")) for n in range(50)]
    model.fit(pa.concat_tables([rows(0), FEATURISER.bags(pa.Table.from_pylist(idle))]))
    weights, alone = (
        grid.reshape(len(bags), 3, -1) for grid in (model.weigh_sentences(bags), model.learner.score_sentences(bags))
    )
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    for row, labels in enumerate(bags["relations"].to_pylist()):
        for column in map(RELATIONS.index, labels):
            assert weights[row, :, column].argmax() == alone[row, :, column].argmax() == 0


@pytest.mark.parametrize("pair", [("a", "b"), ("b", "a")])
def test_a_profile_leaves_out_the_pairs_training_sentences_whatever_its_sentences_are_now(pair, tmp_path):
    def bags(*rows):
        return FEATURISER.bags(
            pa.Table.from_pylist([mention(["w0", word, "w1"], (0, 1), (2, 3), ids) for word, ids in rows])
        )

    def profiles(train, scored):
        trained("dsre-text", bags(*train), min_steps_per_epoch=1).save(tmp_path)
        learner = dsre_model.load(tmp_path, "cpu").learner
        return learner.fitted.transform(scored, entity_hashes(scored), learner.settings).profiles.float()

    others, today = [("w2", ("a", "c")), ("w3", ("d", "b"))], bags(("w7", pair), ("w8", pair), ("w9", pair))
    expected = profiles(others, today)
    assert expected.abs().sum() > 0
    np.testing.assert_allclose(profiles([*others, ("w4", ("a", "b"))], today), expected, atol=1e-2)
