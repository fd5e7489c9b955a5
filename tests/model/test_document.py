"""Test dsre-doc with one of the six layers of all-MiniLM-L6-v2, which is downloaded on first use."""

import random
import re

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy import RELATIONS, mention

import dsre_model
from dsre_model.document.labelled import Labelled
from dsre_model.document.network import log_sum_exp
from dsre_model.document.passages import END, LONGEST, SOURCE, START, of_bags, of_documents
from dsre_model.encoders.transformer import pretrained
from dsre_model.errors import DsreError
from dsre_model.features.words import PieceFeaturiser
from dsre_model.model import Model
from dsre_model.settings import DocumentSettings

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
NAMES = ["Mira", "Otto", "Jan", "Edda", "Piet", "Lena"]


@pytest.fixture(scope="module")
def build(small_encoder):
    featuriser = PieceFeaturiser([], False, pretrained("AutoTokenizer", small_encoder).backend_tokenizer.to_str())

    def build(**settings):
        own = {"transformer": str(small_encoder), "bfloat16": False, "device": "cpu", "min_steps": 4, "max_steps": 4}
        return Model.untrained(
            featuriser, np.zeros((2, 1), np.float32), RELATIONS[:2], DocumentSettings(**own | settings)
        )

    return build


def documents(texts, title=None):
    def row(text):
        spans = [
            {
                "start": match.start(),
                "end": match.end(),
                "id": match[0],
                "type": "person",
                "heads": [0, 1],
                "tails": [0, 1],
            }
            for match in re.finditer("|".join(NAMES), text)
        ]
        starts = [0, *(match.end() for match in re.finditer(r"\. ", text))]
        return {"title": title, "text": text, "sentence_starts": starts, "spans": spans}

    return pa.Table.from_pylist(list(map(row, texts)))


def sentences(count=12):
    rng, rows = random.Random(0), []
    for number in range(count):
        tokens = [rng.choice(NAMES), *rng.choices(["met", "saw", "the", "old"], k=rng.randrange(1, 9)), "Tarnow"]
        row = mention(tokens, (0, 1), (len(tokens) - 1, len(tokens)), (f"h{number // 2}", "t"))
        rows.append(row | {"relations": RELATIONS[: number // 2 % 2]})
    return pa.Table.from_pylist(rows)


def test_a_pairs_score_is_the_log_sum_exp_of_its_span_pairs(build):
    model = build()
    torch.nn.init.zeros_(model.learner.network.output.weight)
    model.learner.network.output.bias.data = torch.tensor([1.0, -2.0])
    passages = of_documents(
        model.featuriser.splitter, documents(["Mira met Otto. Mira left Otto and Mira.", "Mira, Otto"])
    )
    np.testing.assert_allclose(model.learner.score_pairs(passages), [np.log(6) + np.array([1, -2])] * 2, atol=1e-5)
    pooled = log_sum_exp(torch.tensor([[0.0], [500.0], [np.log(3)]]), torch.tensor([0, 1, 0]), 2)
    np.testing.assert_allclose(pooled, [[np.log(4)], [500]], rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_gives_what_each_passage_and_each_bag_gives_alone(build, device):
    model, texts = (
        build(device=device),
        ["Mira met Otto.", "It rained. Then Jan, who knew Edda, met Piet.", "Lena or Mira"],
    )
    passages = of_documents(model.featuriser.splitter, documents(texts)).passages
    for at, together in model.learner.score_passages(passages):
        ((_, alone),) = model.learner.score_passages([passages[at]])
        np.testing.assert_allclose(together.logits, alone.logits, atol=1e-4)
    bags = model.featuriser.bags(sentences())
    alone = [model.score_bags(bags.slice(at, 1))[0] for at in range(len(bags))]
    np.testing.assert_allclose(model.score_bags(bags), alone, atol=1e-4)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_gradients_reach_every_parameter_and_no_held_out_label_reaches_the_loss(build, bfloat16):
    model = build(bfloat16=bfloat16)
    passages, network = (
        of_documents(model.featuriser.splitter, documents(["Mira met Otto. Jan left.", "Edda, Piet"])),
        model.learner.network,
    )
    labels, weights = np.zeros((8, 2), bool), np.ones((8, 2), np.float32)
    weights[3] = 0

    def loss():
        return model.learner.loss(network, Labelled(passages, labels, weights), [0, 1], np.random.default_rng(0))

    (before := loss()).backward()
    idle = [
        name
        for name, each in network.named_parameters()
        if each.requires_grad and (each.grad is None or not each.grad.any())
    ]
    assert all("pooler" in name for name in idle) and torch.isfinite(before)
    labels[3] = True
    assert loss() == before


@pytest.mark.parametrize("device", DEVICES)
def test_a_training_resumes_to_the_same_model_which_survives_saving(build, tmp_path, device):
    def stop(history):
        raise KeyboardInterrupt

    whole, stopped, resumed = (build(device=device, epochs=2) for _ in range(3))
    bags = whole.featuriser.bags(sentences())
    whole.fit(bags)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(bags, checkpoint=tmp_path / "checkpoint", on_epoch=stop)
    resumed.fit(bags, checkpoint=tmp_path / "checkpoint")
    resumed.save(tmp_path / "model")
    assert not np.allclose(stopped.score_bags(bags), whole.score_bags(bags))
    np.testing.assert_allclose(
        dsre_model.load(tmp_path / "model", device).score_bags(bags), whole.score_bags(bags), atol=1e-5
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("title", [None, "A title"])
def test_windows_carry_the_title_and_hold_every_span_and_every_two_neighbours(build, seed, title):
    rng, splitter = random.Random(seed), build().featuriser.splitter
    lengths = rng.choices([3, 20, 40, 700], [10, 10, 10, 1], k=80)
    text = "Lena. " + " ".join(f"{NAMES[at % 5]} {'sang ' * length}." for at, length in enumerate(lengths))
    table, together = documents([text], title), set()
    spans = table["spans"][0].as_py()
    for passage in of_documents(splitter, table).passages:
        assert len(passage.ids) <= LONGEST and splitter.decode(passage.ids).startswith("a title" if title else "lena")
        for start, end, source in passage.spans[:, [START, END, SOURCE]]:
            assert splitter.decode(passage.ids[start:end]) == spans[source]["id"].lower()
        together |= {at for at in passage.spans[:, SOURCE] if at + 1 in passage.spans[:, SOURCE]}
    assert together >= {at for at, length in enumerate(lengths[:-1], 1) if length < 700}


def test_a_sentence_beyond_the_encoders_limit_keeps_both_names(build):
    model = build()
    bags = model.featuriser.bags(pa.Table.from_pylist([mention(["mira", *["x"] * 900, "otto"], (901, 902), (0, 1))]))
    ((ids, spans, pairs, _),) = of_bags(bags)[0].passages
    assert [model.featuriser.splitter.decode(ids[slice(*spans[at, :2])]) for at in pairs[0]] == ["otto", "mira"]
    assert len(ids) == LONGEST and np.isfinite(model.score_bags(bags)).all()


def test_a_model_that_is_no_encoder_is_refused(build, small_encoder, tmp_path):
    from transformers import GPT2Config

    pretrained("AutoTokenizer", small_encoder).save_pretrained(tmp_path)
    GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(DsreError, match="no encoder"):
        build(transformer=str(tmp_path))
