import json

import pytest

from dsre.storage.readers.corpus import CorpusFormat, read_documents
from dsre.storage.readers.drops import Drops
from dsre.storage.readers.gold import read_gold
from dsre.storage.readers.mentions import read_mentions
from dsre_model.errors import DsreError

PUBTATOR = (
    "7|t|Zorin and rash.\n7|a|Eye and ear pain came.\n7\t0\t5\tZorin\tChemical\tMESH:C1\n7\t10\t14\trash\tDisease\t-1\n"
    "7\t16\t32\tEye and ear pain\tDisease\tD1|D2\tEye pain|ear pain\n7\tCID\tC1\tD1\n\n8|t|No names.\n8|a|\n"
)


def read(path):
    found = []
    for document in read_documents(path.name, path, CorpusFormat(), Drops()):
        text = "".join(paragraph.text for paragraph in document.paragraphs)
        spans = document.spans and [(text[span.start : span.end], *span[2:]) for span in document.spans]
        found.append((document.id, document.title, spans))
    return found


@pytest.mark.parametrize(("name", "line_end"), [("a.pubtator.gz", "\n"), ("a.txt", "\r\n")])
def test_pubtator(write, name, line_end):
    spans = [("Zorin", "MESH:C1", "Chemical", None), ("rash", None, "Disease", None)]
    spans += [("Eye and ear pain", each, "Disease", None) for each in ("D1", "D2")]
    assert read(write(name, PUBTATOR.replace("\n", line_end))) == [("7", None, spans), ("8", None, [])]


def test_docred_gives_each_entity_its_longest_name(write):
    mentions = [{"sent_id": 0, "pos": [0, 2], "type": "PER"}, {"sent_id": 1, "pos": [1, 2], "type": "PER"}]
    row = {"title": "Mira", "sents": [["Mira", "Voss", "."], ["So", "she", "sang"]], "vertexSet": [mentions]}
    spans = [(written, None, "PER", "Mira Voss") for written in ("Mira Voss", "she")]
    assert read(write("a.json", json.dumps([row]))) == [("Mira", "Mira", spans)]


def test_json_rows_may_have_spans_and_other_fields_of_that_name(write):
    rows = [
        {
            "id": "a",
            "title": "T",
            "text": "Mira sang.",
            "ents": [{"start": 0, "end": 4, "label": "PERSON", "kb_id": 7}],
        },
        {"id": "b", "text": "Mira sang.", "entities": {"hashtags": []}, "spans": ["x"]},
    ]
    found = read(write("a.jsonl", "\n".join(map(json.dumps, rows))))
    assert found == [("a", "T", [("Mira", "7", "PERSON", None)]), ("b", None, None)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.pubtator", PUBTATOR.replace("\t0\t5", "\t1\t6"), "line 3.*give 'orin ', not 'Zorin'"),
        ("a.pubtator", PUBTATOR.replace("7\t10", "9\t10"), "line 4.*no document"),
        ("a.pubtator", PUBTATOR.replace("\t14\t", "\tx\t"), "line 4"),
        ("a.jsonl", '{"text": "Mira", "spans": [{"start": 2, "end": 9}]}', "line 1.*outside the text"),
        ("a.jsonl", '{"text": "Mira", "spans": [{"start": "a", "end": 9}]}', "line 1.*Expected `int`"),
        ("a.json", '[{"sents": [["a"]], "vertexSet": [[{"sent_id": 1, "pos": [0, 1]}]]}]', "item 1.*outside sentence"),
    ],
)
def test_a_wrong_span_is_named(write, name, text, message):
    with pytest.raises(DsreError, match=message):
        read(write(name, text))


def test_gold_rows_list_spellings(write):
    path = write("gold.tsv", "Document\tHead\tRelation\tTail\n1\tMira Voss|Voss\tborn_in\tTarnow\n\n2\ta\tNA\tb\n")
    assert read_gold(path, "utf-8") == [(["Mira Voss", "Voss"], "born_in", ["Tarnow"])]


def test_semeval(write):
    text = '1\t"A <e2>storm</e2> made the <e1>flood</e1>."\r\nCause-Effect(e2,e1)\r\nComment:\r\n\r\n'
    text += '2\t"<e1>a</e1> <e2>b</e2>"\nOther\n'
    (_, first), (place, second) = read_mentions(write("a.txt", text), "utf-8", Drops())
    assert (first.text, first.head.pos, first.tail.name) == ("A storm made the flood.", (17, 22), "storm")
    assert (first.relations, second.relations, place) == (["Cause-Effect(e2,e1)"], [], "line 5")
    with pytest.raises(DsreError, match=r"line 5.*its label"):
        list(read_mentions(write("a.txt", text.removesuffix("Other\n")), "utf-8", Drops()))
