"""Test the transformer encoder with one of the six layers of all-MiniLM-L6-v2, which is downloaded on first use."""

import shutil
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from toy import RELATIONS, auc, mention, random_mentions

import dsre_model
from dsre.tasks.training.preprocess import _coverage, _from_transformer
from dsre.tasks.training.pretrained import fetch_transformer
from dsre_model.batches import Examples
from dsre_model.encoders import transformer
from dsre_model.errors import DsreError
from dsre_model.features.words import embedding_table
from dsre_model.model import Model
from dsre_model.settings import FUSION_PRESETS, PAPER_PRESETS, PARTS


@pytest.fixture(scope="module")
def build(small_encoder, tmp_path_factory):
    fetch_transformer(source=small_encoder, output=(small := tmp_path_factory.mktemp("fetched")))
    featuriser, vectors = _from_transformer(small)

    def build(preset="rank-cost", **settings):
        own = {
            "encoder": "transformer",
            "transformer": str(small),
            "epochs": 1,
            "min_steps_per_epoch": 1,
            "device": "cpu",
        }
        chosen = replace((PAPER_PRESETS | FUSION_PRESETS)[preset], **own | settings)
        return Model.untrained(featuriser, embedding_table(vectors), RELATIONS, chosen)

    return build


@pytest.mark.parametrize(
    ("text", "head", "tail", "marked"),
    [
        ("Mira Voss left Tarnow", (0, 2), (3, 4), "@ mira voss @ left # tarnow #"),
        ("in New York City", (1, 4), (1, 3), "in @ # new york # city @"),
        ("a [SEP] b", (2, 3), (0, 1), "# a # [ sep ] @ b @"),
        ("a " + "x " * 900 + "b", (0, 1), (901, 902), "@ a @ " + "x " * 58 + "# b #"),
    ],
)
def test_the_names_are_marked(build, text, head, tail, marked):
    model = build()
    rows = [mention(["w", "z"], (0, 1), (1, 2), ("a", "a")), mention(text.split(), head, tail)]
    network = model.learner.network
    examples = Examples.unlabelled(network.pack(model.featuriser.bags(pa.Table.from_pylist(rows))))
    pieces, lengths, markers = network.encoder._with_markers(
        examples.batch(*next(examples.partition(np.arange(2), np.array([0, 2])))).sentences
    )
    words = network.encoder.tokenizer.convert_ids_to_tokens(pieces[1, : lengths[1]].tolist())
    assert " ".join(words).replace(" ##", "") == f"[CLS] {marked} [SEP]"
    assert [words[place] for place in markers[1]] == ["@", "#"]


@pytest.mark.parametrize(("selector", "loss"), list(product(PARTS["selector"], PARTS["loss"])))
def test_it_is_tuned_with_every_selector_and_loss(build, selector, loss):
    model = build(selector=selector, loss=loss, min_steps_per_epoch=2)
    bags = model.featuriser.bags(random_mentions(0, pairs=4))
    model.fit(bags)
    tuned = model.learner.network.encoder.model.encoder.layer[0].output.dense.weight
    original = (
        transformer.pretrained("AutoModel", model.learner.settings.transformer).encoder.layer[0].output.dense.weight
    )
    assert 0 < (tuned - original).abs().max() < 1e-3
    alone = np.vstack([model.score_bags(bags.slice(row, 1)) for row in range(len(bags))])
    np.testing.assert_allclose(model.score_bags(bags), alone, atol=1e-4)


@pytest.mark.parametrize(("preset", "settings"), [("rank-cost", {"max_sentences": 2}), ("dsre-text", {"members": 1})])
def test_an_interrupted_tuning_ends_as_an_unbroken_one(build, preset, settings, tmp_path):
    unbroken, broken, resumed = (build(preset, epochs=2, min_steps_per_epoch=2, **settings) for _ in range(3))
    bags = unbroken.featuriser.bags(random_mentions(0, pairs=4))
    unbroken.fit(bags)
    broken.learner.epochs = lambda training, whole=broken.learner.epochs: islice(whole(training), 1)
    for model in (broken, resumed):
        model.fit(bags, checkpoint=tmp_path / "checkpoint")
    np.testing.assert_equal(resumed.learner.state(), unbroken.learner.state())


def test_it_learns_and_its_folder_needs_nothing_else(build, tmp_path):
    def rows(seed):
        words = np.random.default_rng(seed).choice([*RELATIONS, "met"], 64).tolist()
        made = [
            mention(["Ann", word, "Rome"], (0, 1), (2, 3), (f"{seed}-{n}", "t"), {word} - {"met"})
            for n, word in enumerate(words)
        ]
        return pa.Table.from_pylist(made)

    source = shutil.copytree(build().learner.settings.transformer, tmp_path / "source")
    model = build(
        "dsre-text",
        members=1,
        batch_size=8,
        min_steps_per_epoch=80,
        transformer_rate=1e-3,
        reads_profiles=False,
        transformer=str(source),
    )
    model.fit(model.featuriser.bags(rows(0)))
    assert auc(model, model.featuriser.bags(rows(1))) > 0.95
    model.save(tmp_path / "model")
    shutil.rmtree(source)
    assert dsre_model.load(tmp_path / "model").score(rows(1)) == model.score(rows(1))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(DsreError, match="cannot be loaded"):
        fetch_transformer(source=tmp_path, output=tmp_path)


def test_a_folder_without_tokenizer_files_is_refused(build, tmp_path):
    source = Path(build().learner.settings.transformer)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(source / name, tmp_path)
    with pytest.raises(DsreError, match="has no tokenizer files"):
        fetch_transformer(source=tmp_path, output=tmp_path / "output")


def test_a_transformers_unknown_piece_is_not_counted_as_covered(build):
    featuriser = build().featuriser
    bags = featuriser.bags(pa.Table.from_pylist([mention(["a", "\U0001f9a9", "b", "\U0001f9a9"], (0, 1), (2, 3))]))
    assert _coverage(bags, featuriser, None)["share_of_train_tokens"] == 0.5


def test_no_conversion_service_is_asked_for_missing_safetensors(monkeypatch):
    from transformers import BertConfig, modeling_utils

    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "cached_file", lambda *_, **__: None)
    monkeypatch.setattr(
        modeling_utils, "auto_conversion", lambda name, **_: asked.append(name) or (None, "main", False)
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DsreError, match="does not appear to have a file named model"):
        transformer.pretrained("AutoModel", "nobody/pickled", config=BertConfig())
    assert asked == []
