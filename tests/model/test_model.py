import json
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy import FEATURISER, RELATIONS, auc, mention, random_bags, random_mentions, toy_model, whole

import dsre_model
from dsre_model.batches import Sizes
from dsre_model.devices import plain_torch
from dsre_model.errors import DsreError
from dsre_model.papers.steps import ReplayedStep, Step
from dsre_model.settings import PAPER_PRESETS
from dsre_model.training.passes import shuffled_batches


def loss_and_gradients(model, bags, resize=lambda sizes: sizes):
    examples = model.learner.examples(bags)
    chosen, sizes = whole(examples)
    loss = model.learner.network.loss(examples.batch(chosen, resize(sizes)))
    return [t.to_dense().cpu() for t in (loss, *torch.autograd.grad(loss, list(model.learner.network.parameters())))]


@pytest.mark.parametrize("preset", ["rank-ave", "rank-cost", "pcnn-att", "cnn-ave"])
def test_small_data_converges_by_repeated_passes(preset, device):
    def trained(min_steps):
        model = toy_model(preset, filters=32, min_steps_per_epoch=min_steps, device=device)
        model.fit(random_bags(0, pairs=150))
        return auc(model, random_bags(1, pairs=100))

    assert trained(0) < 0.6
    assert trained(PAPER_PRESETS[preset].min_steps_per_epoch) > 0.75


def test_the_seed_alone_decides_the_result(device):
    def scores(seed):
        torch.rand(seed + 1)  # the caller's random state doesn't matter
        model = toy_model(seed=seed, device=device, batch_size=100, filters=64)
        model.fit(random_bags(0, pairs=300))
        return model.score_bags(random_bags(1))

    first, other, again = scores(3), scores(4), scores(3)
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_best_epoch_on_validation_is_kept(device):
    model, val = toy_model(epochs=8, learning_rate=2, device=device), random_bags(5)
    val = val.set_column(2, "relations", val["relations"][::-1])  # labels that training doesn't steadily get better at
    history = model.fit(random_bags(0), val)
    aucs = [epoch.val_auc for epoch in history.epochs]
    assert max(aucs) > aucs[-1]
    assert auc(model, val) == aucs[history.best_epoch - 1] == max(aucs)


@pytest.mark.parametrize("preset", ["rank-cost", "dsre", "mintz", "multir", "miml"])
@pytest.mark.parametrize("stop", [1, 3])
def test_an_interrupted_training_ends_as_an_unbroken_one(preset, stop, tmp_path):
    data, checkpoint = (random_bags(0, pairs=40), random_bags(5)), tmp_path / "checkpoint"
    unbroken, broken, resumed = (toy_model(preset, epochs=3) for _ in range(3))
    history = unbroken.fit(*data)
    broken.learner.epochs = lambda training, whole=broken.learner.epochs: islice(whole(training), stop)
    before = broken.fit(*data, checkpoint=checkpoint)
    after = resumed.fit(*data, checkpoint=checkpoint)
    assert after.epochs[:stop] == before.epochs  # with their times, so they were not trained again
    assert [(e.loss, e.val_auc) for e in after.epochs] == [(e.loss, e.val_auc) for e in history.epochs]
    np.testing.assert_equal(resumed.learner.state(), unbroken.learner.state())
    assert resumed.calibration == unbroken.calibration


def test_mentions_are_counted_as_often_as_they_are_encoded():
    bags = random_bags(0)
    sizes = [(len(bag["token_ids"]), max(1, len(bag["relations"]))) for bag in bags.to_pylist()]
    assert toy_model("rank-cost").fit(bags).epochs[0].mentions == 5 * sum(n for n, _ in sizes)
    assert toy_model("pcnn-att").fit(bags).epochs[0].mentions == 5 * sum(n * labels for n, labels in sizes)


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_a_bag_scores_the_same_alone_and_in_a_batch(preset, device):
    model, bags = toy_model(preset, device=device), random_bags(2)
    alone = np.vstack([model.score_bags(bags.slice(row, 1)) for row in range(len(bags))])
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(model.score_bags(bags), alone, atol=1e-6)


def test_a_moved_model_folder_scores_the_same(tmp_path, device):
    model, mentions = toy_model(device=device), random_mentions(3).drop_columns("relations")
    model.fit(random_bags(0))
    model.save(tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    predictions = dsre_model.load(tmp_path / "there", device).score(mentions)
    assert predictions == model.score(mentions)
    assert predictions["relation"].to_pylist() == RELATIONS * 12
    assert len(model.score(mentions.slice(0, 0))) == 0


def test_a_newer_or_incomplete_model_is_refused(tmp_path):
    for name, content, message in [
        ("model.json", json.dumps({"format_version": 99}), "format version 99"),
        ("model.json", "[]", "model.json is damaged"),
        ("vocabulary.json", "{", "vocabulary.json is damaged"),
        ("weights.safetensors", "", "weights.safetensors is damaged"),
    ]:
        toy_model().save(tmp_path)
        (tmp_path / name).write_text(content)
        with pytest.raises(DsreError, match=message):
            dsre_model.load(tmp_path)
    (tmp_path / "weights.safetensors").unlink()
    with pytest.raises(DsreError, match=r"no weights\.safetensors"):
        dsre_model.load(tmp_path)


def test_bags_from_another_vocabulary_or_label_set_are_refused():
    bags = random_bags(0).to_pylist()
    model, schema = toy_model(), random_bags(0).schema
    bags[0]["token_ids"][0][0] = 10_000
    with pytest.raises(DsreError, match="vocabulary"):
        model.score_bags(pa.Table.from_pylist(bags, schema))
    with pytest.raises(DsreError, match="'unheard_of'"):
        model.fit(pa.Table.from_pylist([bags[1] | {"relations": ["unheard_of"]}], schema))


def test_a_diverging_loss_is_an_error():
    with pytest.raises(DsreError, match="learning_rate"):
        toy_model(learning_rate=1e30).fit(random_bags(0))


def test_settings_and_schemas_import_no_torch():
    code = "import sys, dsre_model.schema, dsre_model.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_filling_a_batch_to_a_larger_shape_changes_nothing(preset, device):
    model, bags = toy_model(preset, dropout=0, device=device), random_bags(4)
    exact = loss_and_gradients(model, bags)
    with plain_torch():
        filled = loss_and_gradients(model, bags, lambda sizes: Sizes(*(n + 17 for n in sizes)))
    torch.testing.assert_close(filled, exact)


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_the_gpu_agrees_with_the_cpu(preset, gpu):
    bags = random_bags(4, pairs=100, longest=80)
    models = [toy_model(preset, dropout=0, filters=230, word_size=50, device=device) for device in ("cpu", gpu)]
    torch.testing.assert_close(*(loss_and_gradients(model, bags) for model in models), atol=1e-5, rtol=1e-4)
    np.testing.assert_allclose(*(model.score_bags(bags) for model in models), atol=1e-5)


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_replayed_steps_equal_plain_ones(preset, gpu):
    def weights(kind):
        model = toy_model(preset, dropout=0, batch_size=7, device=gpu)
        examples = model.learner.examples(random_bags(0, pairs=60))
        step = kind(model.learner.network, examples)
        for number, part in enumerate(
            shuffled_batches(examples, model.learner.network.settings, np.random.default_rng(0))
        ):
            step.rate.fill_(0.3 / (1 + number))
            step(*part)
        return model.learner.network.state_dict()

    torch.testing.assert_close(weights(ReplayedStep), weights(Step), atol=1e-4, rtol=1e-3)


def test_one_pair_with_50_000_sentences_trains_and_scores(device):
    rows = [mention(["w1", "born_in", f"w{n % 12}"], (0, 1), (2, 3), relations=["born_in"]) for n in range(50_000)]
    bags = pa.concat_tables([FEATURISER.bags(pa.Table.from_pylist(rows)), random_bags(0)])
    model = toy_model(device=device)
    before = model.score_bags(bags)
    model.fit(bags)
    assert model.score_bags(bags)[0, 0] > before[0, 0]


OWN_PARTS = """
import torch
from dsre_model.losses import Loss
from dsre_model.selectors import Selector

class Words(torch.nn.Module):
    def __init__(self, vectors, settings):
        super().__init__()
        self.words, self.size = torch.nn.Parameter(vectors.clone()), vectors.shape[1]
        self.dropout = torch.nn.Dropout(0.1)

    def forward(self, sentences):
        starts = sentences.segment_starts[:, 0] - 1
        return self.dropout(torch.nn.functional.embedding_bag(sentences.words.long(), self.words, starts, mode="sum"))

class Gate(Selector):
    def forward(self, matches, members):
        return members.normalised(matches.sigmoid())

class Logistic(Loss):
    def forward(self, scores, labels, label_sets):
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, label_sets.float(), reduction="none").sum(1)
"""


def test_own_parts_learn_and_travel_with_the_model_but_run_only_if_trusted(write, tmp_path, device):
    path = write("mine.py", OWN_PARTS)
    parts = {"encoder": f"{path}:Words", "selector": f"{path}:Gate", "loss": f"{path}:Logistic"}
    model, bags = toy_model(min_steps_per_epoch=100, device=device, **parts), random_bags(1, pairs=100)
    model.fit(random_bags(0, pairs=150))
    assert auc(model, bags) > 0.75
    model.save(tmp_path / "model")
    path.unlink()
    with pytest.raises(DsreError, match="trust_code"):
        dsre_model.load(tmp_path / "model")
    assert np.array_equal(dsre_model.load(tmp_path / "model", device, True).score_bags(bags), model.score_bags(bags))
