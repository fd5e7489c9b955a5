"""Test `ner = "learn"` with one of the six layers of all-MiniLM-L6-v2, which is downloaded on first use."""

import json
import random
from itertools import product

import numpy as np
import pytest
from stages import configured, stages_in

from dsre.tasks.config.loading import load_config
from dsre.tasks.data.shards import spellings_of
from dsre.tasks.text.recogniser import _without_stop_words
from dsre_model.schema import Name
from dsre_model.tagger.network import Tagger
from dsre_model.tagger.windows import Pieces, windows_of

DRUGS = [
    "".join(parts) for parts in product(["zo", "la", "mi", "tre", "fu", "ka"], ["ta", "no", "ri"], ["pril", "mycin"])
]
ILLS = ["".join(parts) for parts in product(["neph", "derm", "hep", "card", "gastr", "rhin"], ["itis", "algia", "oma"])]


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, small_encoder):
    folder, rng = tmp_path_factory.mktemp("drugs"), random.Random(0)
    forms = ["Treatment with {} led to {} in ten patients.", "We gave {} daily, and saw no {} in the rats."]
    pairs = [(rng.choice(DRUGS), rng.choice(ILLS)) for _ in range(150)]
    (folder / "corpus.jsonl").write_text("\n".join(json.dumps({"text": rng.choice(forms).format(*p)}) for p in pairs))
    known = dict.fromkeys(DRUGS[6:], "drug") | dict.fromkeys(ILLS[3:], "illness")
    (folder / "entities.tsv").write_text("id\tname\ttype\n" + "".join(f"{n}\t{n}\t{t}\n" for n, t in known.items()))
    (folder / "kb.tsv").write_text("".join(f"{a}\tcauses\t{b}\n" for a, b in pairs[:80] if a in known and b in known))
    data = {"kb": "kb.tsv", "entities": "entities.tsv", "corpus": "corpus.jsonl"}
    config = load_config(configured(folder, data=data, align={"ner": "Learn", "ner_encoder": small_encoder}))
    return stages_in(folder / "workspace").mentions(config)


def test_the_corpus_gains_the_names_that_the_kb_lacks_with_its_types(learnt):
    shards = learnt.folder.parents[1].glob("merge_entities/*/*/")
    found = set(spellings_of(shard for shard in shards if shard.is_dir()).select("id", "type").rows())
    expected = {(f"new:{name}", "drug") for name in DRUGS[:6]} | {(f"new:{name}", "illness") for name in ILLS[:3]}
    assert {each for each in found if each[0].startswith("new:")} == expected


def test_a_name_is_found_anywhere_in_a_long_text_whatever_is_beside_it(learnt):
    tagger, text = Tagger.load(learnt.tagger), "Treatment with vorapril led to myalgia in ten patients. " * 40
    long, empty, short = tagger.find([text, "", text[:56]])
    assert [text[start:end] for start, end, _ in long if text[start:end] in ("vorapril", "myalgia")] == [
        "vorapril",
        "myalgia",
    ] * 40
    assert (empty, [(text[start:end], kind) for start, end, kind in short]) == (
        [],
        [("vorapril", "drug"), ("myalgia", "illness")],
    )


def test_stop_words_at_a_names_ends_are_trimmed():
    text = "the loss of vision in"
    assert _without_stop_words(text, [Name(0, 21, None), Name(0, 3, None)], {"the", "of", "in"}) == [Name(4, 18, None)]


@pytest.mark.parametrize("size", [0, 1, 126, 127, 204, 205, 1000])
def test_every_piece_is_tagged_once(size):
    windows = windows_of([Pieces(*np.zeros((4, size), int))])
    assert [at for window in windows for at in range(window.first, window.last)] == list(range(size))
    assert all(window.start <= window.first and window.last <= window.end <= window.start + 126 for window in windows)
