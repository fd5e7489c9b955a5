"""DocRED files as labelled data."""

import json
import random

import polars as pl
import pytest
from stages import read_inputs

from dsre.storage.readers.docred import MOST_ENTITIES
from dsre_model.errors import DsreError

SENTENCES = ["Mira Voss joined Kelder .", "It rained .", "Tarnow is where Voss left Kelder ."]


def document(title="Mira", **changes):
    def entity(kind, *places):
        return [{"sent_id": number, "pos": [start, end], "type": kind} for number, start, end in places]

    entities = [entity("PER", (0, 0, 2), (2, 3, 4)), entity("ORG", (0, 3, 4), (2, 5, 6)), entity("MISC", (1, 0, 1))]
    labels = [{"h": 0, "t": 1, "r": "works_for", "evidence": [0]}, {"h": 2, "t": 1, "r": "near"}]
    return {
        "title": title,
        "sents": [each.split() for each in SENTENCES],
        "vertexSet": entities,
        "labels": labels,
    } | changes


@pytest.fixture
def run(tmp_path, write):
    def run(test):
        files = {"train": write("train.json", json.dumps([document("Other")])), "test": write("test.json", test)}
        return read_inputs(tmp_path, data=files)

    return run


def test_a_pair_has_a_mention_for_each_shared_sentence_or_else_one_of_two_sentences(run):
    read = run(json.dumps([document()]))
    assert read.test_facts.rows() == [("Mira:0", "works_for", "Mira:1"), ("Mira:2", "near", "Mira:1")]
    assert read.test.select("head_id", "tail_id").n_unique() == 6
    assert sorted(read.test.filter(head_id="Mira:0", tail_id="Mira:1")["text"]) == SENTENCES[::2]
    (apart,) = read.test.filter(head_id="Mira:2", tail_id="Mira:0").to_dicts()
    assert (apart["text"], apart["head_name"], apart["tail_name"]) == (" ".join(SENTENCES[:2]), "It", "Mira Voss")
    assert run(json.dumps(document())).test.equals(read.test)


def test_two_documents_with_one_title_share_no_entity(run):
    assert len(run(json.dumps([document(), document()])).test_facts) == 4


@pytest.mark.parametrize("seed", range(5))
def test_every_mention_and_every_span_is_its_entitys_word(run, tmp_path, seed):
    rng = random.Random(seed)
    sentences = [[f"é{rng.randrange(5)}" for _ in range(rng.randrange(4))] for _ in range(8)]
    places = [(word, number, at) for number, words in enumerate(sentences) for at, word in enumerate(words)]
    entities = [[{"sent_id": n, "pos": [at, at + 1]} for word, n, at in places if word == f"é{e}"] for e in range(5)]
    read = run(json.dumps(document("Two  spaces", sents=sentences, vertexSet=entities, labels=[])))
    assert all(
        name[1] == entity[-1]
        for side in ("head", "tail")
        for name, entity in read.test[f"{side}_name", f"{side}_id"].rows()
    )
    (stored,) = pl.read_parquet(next(tmp_path.rglob("test_documents.parquet"))).to_dicts()
    assert [stored["text"][span["start"] : span["end"]] for span in stored["spans"]] == [word for word, *_ in places]
    assert {span["id"] for span in stored["spans"]} == set(read.test["head_id"])
    assert [span["id"][-1] for span in stored["spans"]] == [word[1] for word, *_ in places]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": None}, "labels"),
        ({"labels": [{"h": 0, "t": 3, "r": "r"}]}, "entity 3"),
        ({"vertexSet": [[{"sent_id": 1, "pos": [2, 9]}]]}, "outside sentence 1"),
        ({"vertexSet": [[]] * (MOST_ENTITIES + 1)}, "limit"),
    ],
)
def test_a_wrong_document_is_named_with_its_cause(run, changes, cause):
    with pytest.raises(DsreError, match=f"item 2.*{cause}"):
        run(json.dumps([document(), document(**changes)]))
