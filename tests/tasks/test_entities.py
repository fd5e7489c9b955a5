"""One entity gets one id, within a document and across a corpus."""

import random

import polars as pl
import pytest
from documents import linked, read

from dsre.storage.readers.documents import LinkedSpan
from dsre.tasks.config.schema import NER_TYPES
from dsre.tasks.text.merging import merges_of, renamed_mentions, spellings_in
from dsre.tasks.text.proper_names import mended
from dsre_model.schema import Name

MIRA, TARNOW = ("Q1", "Mira Anna Voss", [], "person"), ("Q2", "Tarnow", [], "location")
MILLS = ("Q3", "Kelder Mills Inc.", [], "organization")


@pytest.mark.parametrize("short", ["Voss", "Mira", "Mira Voss", "M. Voss", "M. A. Voss"])
@pytest.mark.parametrize("has_ner", [False, True])
def test_a_short_form_is_the_person(short, has_ner):
    options = {"ner": {short: "person"}} if has_ner else {"short_forms": True}
    found = linked(f"Mira Anna Voss sang. In Tarnow, {short}'s song is known.", kb=[MIRA, TARNOW], **options)
    assert found == [("Mira Anna Voss", "Q1"), ("Tarnow", "Q2"), (short, "Q1")]


def test_short_forms_are_off_without_ner_and_stay_in_their_document():
    assert linked("Mira Anna Voss sang. Voss left.", kb=[MIRA]) == [("Mira Anna Voss", "Q1")]
    documents, _ = read(["Mira Anna Voss sang.", "Voss left."], kb=[MIRA], short_forms=True)
    assert documents["spans"].list.len().to_list() == [1, 0]


def test_a_surname_inside_another_name_is_not_the_person():
    text = "Mira Anna Voss met Jan Voss on Voss Street, and then Dr Voss left."
    assert linked(text, kb=[MIRA], short_forms=True) == [("Mira Anna Voss", "Q1"), ("Voss", "Q1")]


def test_a_surname_of_two_people_is_the_titles_or_nobodys():
    text, ner = "Mira Voss wed Jan Voss. Later Voss sang.", dict.fromkeys(["Mira Voss", "Jan Voss", "Voss"], "person")
    assert [name for name, _ in linked(text, ner=ner)] == ["Mira Voss", "Jan Voss"]
    assert linked(text, ner=ner, title="Jan Voss (singer)")[2] == ("Voss", "new:jan voss")


@pytest.mark.parametrize(
    ("ner", "ids"),
    [
        ({"Stanford University": "organization", "Stanford": "organization"}, 1),
        ({"Tarnow University": "organization", "Tarnow": "location"}, 2),
        ({"Jan Voss Drive": "location", "Jan Voss": "person"}, 2),
        ({"Jan Voss Jr.": "person", "Jan Voss Sr.": "person"}, 2),
        ({"F. A. Voss": "person", "Frieda Anna Voss": "person"}, 1),
        ({"The Kelders": "organization", "Kelders": "organization"}, 1),
        ({"Acme Corp": "organization", "Acme": "organization"}, 1),
    ],
)
def test_two_spellings_merge_only_if_they_are_one_entity(ner, ids):
    documents, mentions = read("We saw {} and then {} there.".format(*ner), ner=ner)
    assert documents["spans"].explode().struct.field("id").n_unique() == ids
    assert len(mentions) == 2 * (ids - 1)  # no entity is paired with itself


@pytest.mark.parametrize("written", ["Kelder Mills", "Kelder Mills, Inc.", "Kelder Mills Ltd"])
def test_a_company_is_the_kbs_with_or_without_its_legal_form(written):
    assert linked(f"So {written} grew.", kb=[MILLS], ner={"Kelder Mills": "organization"}) == [(written, "Q3")]


def test_an_abbreviation_means_what_the_text_defines():
    kb = [("D1", "hypertension", ["HT"], "disease"), ("D2", "renal failure", [], "disease")]
    found = linked("After hormone therapy (HT), renal failure (RF) came. RF outlasted HT.", kb=kb, short_forms=True)
    assert found == [("renal failure", "D2"), ("RF", "D2"), ("RF", "D2")]
    found = linked("Kelder Mills (KM) grew.", kb=[("Q9", "KM", [], None)], short_forms=True)
    assert found == [("Kelder Mills", "Q9"), ("KM", "Q9")]


def test_a_longer_name_hides_the_kbs_unless_that_is_a_common_noun():
    found = linked("At the University of Tarnow.", kb=[TARNOW], ner={"University of Tarnow": "organization"})
    assert found == [("University of Tarnow", "new:university of tarnow")]
    documents, mentions = read("Mild edema.", kb=[("D1", "edema", [], "disease")], ner={"Mild edema": "disease"})
    assert documents["spans"].explode().struct.field("id").to_list() == ["new:mild edema", "D1"]
    assert mentions.is_empty()


def test_the_title_is_a_name_in_a_sentence_but_not_as_a_headline():
    text = "Out of the Valley\n\nOut of the Valley is by Mira Voss."
    documents, _ = read(text, ner={"Valley": "location"}, title="Out of the Valley")
    assert (19, 36, "new:out of the valley") in [tuple(span.values())[:3] for span in documents["spans"][0]]
    assert "new:out of the valley" not in [span["id"] for span in documents["spans"][0] if span["start"] < 19]


TWINS = [("P", "Marr", [], "person"), ("A", "Marr", [], "city"), ("B", "Marr", ["Marr upon Sea"], "city"), TARNOW, MIRA]


@pytest.mark.parametrize("prefilter", [False, True])
@pytest.mark.parametrize(
    ("before", "options", "expected"),
    [
        ("It rained.", {}, []),
        ("Tarnow is far.", {}, ["A"]),
        ("Tarnow is far from Marr upon Sea.", {}, ["B"]),
        ("It rained.", {"ner": {"Marr": "person"}}, ["P"]),
        ("It rained.", {"ner": {"Marr": "location"}}, []),
    ],
)
def test_a_shared_name_is_settled_by_its_type_and_its_documents_other_names(before, options, expected, prefilter):
    texts = [f"{before}\n\nMira Anna Voss saw Marr.", "Tarnow is in another document."]
    mentions = read(texts, kb=TWINS, pairs=[("Q2", "A")], prefilter=prefilter, **options)[1]
    assert mentions.filter(head_id="Q1")["tail_id"].to_list() == expected


def test_the_users_spans_are_a_documents_only_names():
    spans = [LinkedSpan(0, 3, "MESH:Q1"), LinkedSpan(8, 14, "X7", "GPE"), LinkedSpan(18, 22, None, "TIME")]
    found = linked("She saw Ostrin in 1961, and Tarnow.", kb=[MIRA, TARNOW], spans=spans, values=["date"])
    assert found == [("She", "Q1"), ("Ostrin", "X7"), ("1961", "1961")]


def merged(texts, ner):
    documents, mentions = read([f"{text} saw Tarnow." for text in texts], kb=[TARNOW], ner=ner)
    mentions = renamed_mentions(mentions, merges_of(spellings_in(documents))).filter(tail_id="Q2")
    return mentions.select("head_id", "head_name").rows()


def test_new_names_merge_across_documents_under_their_fullest_spelling():
    people = dict.fromkeys(["Jan Voss", "Jan A. Voss", "Jan B. Voss"], "person")
    assert merged(["Jan Voss", "Jan A. Voss"], people) == [("new:jan voss", "Jan A. Voss")] * 2
    assert len(set(merged(people, people))) == 3
    firms = dict.fromkeys(["Acme", "Kelder Iron Mills", "KIM"], "organization")
    assert merged(["Acme", "Acme Inc."], firms) == [("new:acme", "Acme Inc.")] * 2
    assert set(merged(["Kelder Iron Mills (KIM)", "KIM"], firms)) == {("new:kelder iron mills", "Kelder Iron Mills")}


def test_one_word_of_two_types_is_two_entities():
    spellings = pl.DataFrame(
        {"id": "new:marr", "name": "Marr", "type": ["person", "city", "city", None], "written": "Marr"}
    )
    ids = dict(merges_of(spellings).select("type", "merged_id").rows())
    assert ids == {"city": "new:marr", None: "new:marr", "person": "new:marr (person)"}


@pytest.mark.parametrize(
    ("text", "found", "expected"),
    [
        ("Amandeep Narayan Khare (born 1997) plays.", ["Narayan Khare"], ["Amandeep Narayan Khare"]),
        ("Joining Mira Voss later, he left.", ["Mira Voss"], ["Mira Voss"]),
        ("They hired Chief Executive Mira Voss there.", ["Mira Voss"], ["Mira Voss"]),
        ("They know President Voss's plans.", ["President Voss's"], ["Voss"]),
        ("They visit the Tarnow-based Kelder Mills.", [], ["Tarnow", "Kelder Mills"]),
        ('Their song "Out of the Rain" sold well.', ["Rain"], ["Out of the Rain"]),
        ("Kelder Buys Marr In Big Deal", ["Kelder", "Marr"], ["Kelder", "Marr"]),
    ],
)
def test_a_pipelines_names_are_mended_by_their_capitals(text, found, expected):
    names = [Name(text.index(name), text.index(name) + len(name), "person") for name in found]
    assert [text[name.start : name.end] for name in mended(text, names, [], {"they", "their"}, NER_TYPES)] == expected


@pytest.mark.parametrize("seed", range(20))
def test_every_mentions_offsets_give_its_text_whatever_is_found(seed):
    rng, ner = random.Random(seed), {"Jan Voss": "person", "Voss": "person", "Kelder Mills": "organization", "KM": None}
    words = [
        *ner,
        "Mira Anna Voss",
        "Marr",
        "Tarnow",
        "(KM)",
        "Inc.",
        "4 August 1961",
        "1633–1707",
        "3.5",
        "é😀",
        "and",
    ]
    gaps = [" ", " ", " ", ". ", ", ", "\n", "\n\n", "-", "", "'s ", " (", ") "]
    texts = ["".join(rng.choice(words) + rng.choice(gaps) for _ in range(30)) for _ in range(10)]
    documents, mentions = read(texts, kb=[*TWINS, MILLS], ner=ner, values=["date", "number"])
    assert documents["text"].to_list() == texts and len(mentions) > 100
    for row in mentions.to_dicts():
        assert texts[int(row["document_id"])][row["text_start"] :].startswith(row["text"])
        assert row["head_id"] != row["tail_id"] and row["head_type"] not in ("date", "number")
        for side in ("head", "tail"):
            tokens = row["tokens"].split("\x1f")[row[f"{side}_start"] : row[f"{side}_end"]]
            assert "".join(tokens) == "".join(row["text"][row[f"{side}_char_start"] : row[f"{side}_char_end"]].split())
