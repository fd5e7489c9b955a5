import random
import unicodedata
from functools import cache
from itertools import permutations

import polars as pl
import pytest
import spacy

from dsre.storage.readers.documents import Paragraph
from dsre.storage.readers.kb import ENTITY_TABLE
from dsre.tasks.config.schema import Reading
from dsre.tasks.text.characters import fold
from dsre.tasks.text.finder import MentionFinder
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import Gazetteer, name_table
from dsre.tasks.text.pairs import closest_pairs
from dsre.tasks.text.sections import Section
from dsre.tasks.text.spans import closest
from dsre_model.errors import DsreError

tokeniser = cache(Tokeniser)


def finder_of(entities, require_capital=True, language="en"):
    rows = [(entity, entity, [], None) if isinstance(entity, str) else (*entity, None) for entity in entities]
    names = name_table(pl.DataFrame(rows, ENTITY_TABLE, orient="row"))
    return MentionFinder(tokeniser(language), Gazetteer(names, require_capital), Reading())


def sections_of(paragraphs):
    return [Section("", None, "", None, [Paragraph(0, 0, text)], None) for text in paragraphs]


def read(finder, paragraphs, prefilter=False):
    """Return each sentence with its occurrences, whose `id` is None where the name is shared."""
    found, ids = finder.find(sections_of(paragraphs), prefilter), dict(enumerate(finder.gazetteer.entities["id"]))
    rows = [row | {"occurrences": []} for row in found.sentences.to_dicts()]
    for occurrence in found.spans.to_dicts():
        row = rows[occurrence.pop("sentence")]
        written = row["text"][occurrence["char_start"] : occurrence["char_end"]]
        tokens = row["tokens"][occurrence["start"] : occurrence["end"]]
        row["occurrences"].append(occurrence | {"id": ids.get(occurrence["entity"]), "text": written, "tokens": tokens})
    return rows


def sentences(entities, text, **options):
    return read(finder_of(entities, **options), [text])


def found(entities, text, **options):
    return [o["text"] for sentence in sentences(entities, text, **options) for o in sentence["occurrences"]]


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        (["Atlanta", "Atlanta Hawks"], "The Atlanta Hawks left Atlanta.", ["Atlanta Hawks", "Atlanta"]),
        (["Ann"], "Annapolis", []),
        (["Nice", "Otto Ii Of Marr", "aspirin"], "nice Otto II of Marr, Aspirin", ["Otto II of Marr", "Aspirin"]),
        (["Old Tarnow", "Tarnow Bay"], "Old Tarnow Bay", ["Old Tarnow"]),
        (["Tarnow Bay", "Old Tarnow"], "Old Tarnow Bay", ["Old Tarnow"]),
        (["Old Tarnow", "Tarnow Bay Ferry"], "Old Tarnow Bay Ferry", ["Tarnow Bay Ferry"]),
        (["Mira Voss "], " Mira\nVoss and  Mira  Voss\n", ["Mira\nVoss", "Mira  Voss"]),
        (["Zoë"], "Zoe\u0308 and Zoë", ["Zoe\u0308", "Zoë"]),
        (["Zoe\u0308"], "Zoë", ["Zoë"]),
        (["Studio K"], "She founded Studio K.", ["Studio K"]),
        (["Studio K", "Studio K."], "She founded Studio K.", ["Studio K."]),
        (["St. Marr", "O'Dell"], "ST. MARR met O’Dell’s son", ["ST. MARR", "O’Dell"]),
        (["007", "NA", "null"], "007, NA and null", ["007", "NA", "null"]),
        (["Can"], "Cannot", []),
        (["Zoe", "Tarnow"], "Zoë left Tarnów", []),
        (["서울"], "\u1109\u1165\u110b\u116e\u11af", ["\u1109\u1165\u110b\u116e\u11af"]),
    ],
)
def test_hard_cases(names, text, expected):
    assert found(names, text) == expected


def test_lower_cased_text_is_a_setting():
    assert found(["Nice"], "in nice", require_capital=False) == ["nice"]


def test_unspaced_chinese():
    assert found(["李明", "北京"], "李明出生在北京。", language="zh") == ["李明", "北京"]


def test_no_sentence_ends_inside_a_name():
    first, second = sentences(["Hello! Radio"], "He joined Hello! Radio then. It closed.")
    assert (first["occurrences"][0]["tokens"], second["text"]) == (["Hello", "!", "Radio"], "It closed.")


def test_a_names_own_mark_ends_a_sentence_only_before_a_capital():
    texts = ["Yahoo! hired Li.", "She left Yahoo!, Li said.", "He joined Yahoo!", "It grew."]
    assert [sentence["text"] for sentence in sentences(["Yahoo!"], " ".join(texts))] == texts


def test_a_name_beats_an_alias_and_a_shared_name_stands_for_no_entity():
    entities = [("1", "Marr", []), ("2", "Otto", ["Marr"]), ("3", "Otto", [])]
    (sentence,) = sentences(entities, "Marr met Otto")
    assert [occurrence["id"] for occurrence in sentence["occurrences"]] == ["1", None]


def test_a_paragraph_beyond_spacys_max_length():
    assert found(["Marr"], "It rained all day. " * 60_000 + "Marr left.") == ["Marr"]


def test_an_unknown_language_is_named():
    with pytest.raises(DsreError, match="`language`"):
        Tokeniser("klingon")


def test_no_name_crosses_a_paragraphs_end():
    assert [row["occurrences"] for row in read(finder_of(["Mira Voss"]), ["To Mira", " ", "Voss left"])] == [[], []]


NAMES = ["Ann", "Ann Lee", "Lee", "Studio K", "Zoë", "Zoe", "O'Dell", "U.S.", "İzmir", "Οδός", "R2-D2", "e", "007"]
NAMES += ["Yahoo!", "Marr. Radio", "Acme Ltda.", "EE. UU."]
WORDS = ["met", "Then", "Mr", "etc", "Gov", "cannot", "don't", "a.m", "5km", "US$5", "x.org/a", "McCoy", "fooBAR", ":)"]


def random_paragraphs(seed):
    rng = random.Random(seed)
    changes = [str, str, str, str.upper, str.lower, lambda word: unicodedata.normalize("NFD", word)]
    gaps = [" ", " ", " ", "  ", "\n", ". ", ". ", ".\n", ", ", "-", "", "\u00a0", "'s ", " (", ") ", "! ", '." ', ' "']

    def piece():
        return rng.choice(changes)(rng.choice(NAMES + WORDS)) + rng.choice(gaps)

    return ["".join(piece() for _ in range(rng.randrange(1, 12))) for _ in range(400)]


@pytest.mark.parametrize("language", ["en", "es", "de"])
def test_tokens_and_sentences_are_spacys(language):
    nlp, paragraphs = spacy.blank(language), random_paragraphs(0) + random_paragraphs(1)
    nlp.add_pipe("sentencizer")
    docs = nlp.pipe(" ".join(paragraph.split()) for paragraph in paragraphs)
    expected = [[token.text for token in sentence] for doc in docs for sentence in doc.sents]
    assert [row["tokens"] for row in read(finder_of(["Nobody"], language=language), paragraphs)] == expected


def test_a_word_between_marks_is_cut_as_spacy_cuts_it():
    rng, plain, marks = random.Random(0), spacy.blank("en").tokenizer, ["", "", "'s", *"\"'(),.:;!?“”‘’"]
    cores = ["Mrs", "etc", "cannot", "tis", "Qqq", "qqq", "word", "Word", "WORD", "woRD", "worD", "WORd", "kmh"]
    for _ in range(5000):
        word = "".join([*rng.choices(marks, k=2), rng.choice(cores), *rng.choices(marks, k=3)])
        assert list(tokeniser("en")[word]) == [token.text for token in plain(word)]


@pytest.mark.parametrize(("seed", "language"), list(enumerate(["en"] * 6 + ["es", "de", "zh"])))
def test_spans_cover_their_names_and_the_prefilter_loses_no_pair(seed, language):
    finder, paragraphs = finder_of(NAMES, seed % 2 == 0, language), random_paragraphs(seed)
    everything, filtered = read(finder, paragraphs), read(finder, paragraphs, prefilter=True)
    for sentence in everything:
        assert paragraphs[sentence["paragraph"]][sentence["start"] :].startswith(sentence["text"])
        assert "".join(sentence["tokens"]).replace(" ", "") == "".join(sentence["text"].split())
        for occurrence in sentence["occurrences"]:
            assert fold(occurrence["text"]) == fold(occurrence["id"])
            assert "".join(occurrence["tokens"]).replace(" ", "") == "".join(occurrence["text"].split())

    def with_a_pair(rows):
        return [row for row in rows if len({occurrence["id"] for occurrence in row["occurrences"]}) > 1]

    assert with_a_pair(filtered) == with_a_pair(everything)
    assert 100 < len(with_a_pair(filtered)) <= len(filtered) < len(everything)


def test_pairs_are_the_closest_occurrences():
    occurrences, expected = finder_of(NAMES[:5]).find(sections_of(random_paragraphs(2))).spans, []
    for (sentence,), rows in occurrences.group_by("sentence"):
        spans = {entity: own.select("start", "end").rows() for (entity,), own in rows.group_by("entity")}
        for head, tail in permutations(spans, 2):
            head_span, tail_span = closest(spans[head], spans[tail])
            expected.append((sentence, head, tail, *head_span, *tail_span))
    columns = ["sentence", "head_entity", "tail_entity", "head_start", "head_end", "tail_start", "tail_end"]
    assert sorted(closest_pairs(occurrences).select(columns).rows()) == sorted(expected) != []


@pytest.mark.parametrize("seed", range(200))
def test_the_closest_occurrences_are_those_that_comparing_all_pairs_finds(seed):
    rng = random.Random(seed)
    heads, tails = (
        [(at, at + size) for at in sorted(rng.sample(range(20), rng.randrange(5)))]
        for size in rng.choices([1, 2, 6], k=2)
    )

    def order(pair):
        (start, end), (later, _) = sorted(pair)
        return later < end, later - end, start

    expected = min(((head, tail) for head in heads for tail in tails if head != tail), key=order, default=None)
    assert closest(heads, tails) == expected
