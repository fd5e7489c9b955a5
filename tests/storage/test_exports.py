"""Facts as a graph, and as a page."""

import csv

import pytest
from lxml import html
from pyoxigraph import Store
from reviews import fact, table

from dsre.storage.exports import writers_of

HOSTILE = '<script>alert(1)</script> "a", \\ b> .\n=1+1'
WIKIDATA = "http://www.wikidata.org/entity/"
FACTS = [
    fact("Mira Voss", "birth_date", "4 August 1961", 0.9, tail_id="1961-08-04", tail_type="date"),
    fact("Mira Voss", "birth_date", "1961", 0.4, tail_id="value:1961", tail_type="date"),
    fact("Mira Voss", "height", "1.7", 0.5, tail_id="1.7", tail_type="number"),
    fact("Mira Voss", f"{WIKIDATA}P19", "Tarnow", 0.75, tail_id=f"<{WIKIDATA}Q7>", tail_type="town; old", in_kb=True),
    fact(HOSTILE, "born in", "Zoë", 0.6, tail_id="http://no spaces allowed"),
]
PREFIXES = """PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>
PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#> PREFIX dsre: <urn:dsre:vocabulary:>
PREFIX dcterms: <http://purl.org/dc/terms/>"""


def export(path, facts=FACTS):
    for file, write in (writers := writers_of(path, table(facts))).items():
        write(file)
    return list(writers)


@pytest.mark.parametrize("suffix", [".ttl", ".nt", ".TTL"])
def test_rdf_loads_and_answers_queries(tmp_path, suffix):
    (store := Store()).load(path=export(tmp_path / f"facts{suffix}")[0])

    def select(query):
        return sorted(tuple(term.value for term in row) for row in store.query(f"{PREFIXES} SELECT {query}"))

    assert select(f"?name {{ ?who <{WIKIDATA}P19> <{WIKIDATA}Q7>; a <urn:dsre:type:person>; rdfs:label ?name }}") == [
        ("Mira Voss",)
    ]
    assert select("?day { ?who ?relation ?day FILTER(?day > '1961-08-01'^^xsd:date) }") == [("1961-08-04",)] * 2
    datatypes = select("(DATATYPE(?value) AS ?kind) { [] rdf:object ?value FILTER isLiteral(?value) }")
    assert [kind.rpartition("#")[2] for (kind,) in datatypes] == ["date", "decimal", "gYear"]
    sure = "?source ?c { [] dsre:confidence ?c; dsre:inKB true; dcterms:source ?source FILTER(?c > 0.7) }"
    assert select(sure) == [("about Mira Voss", "0.75")]
    assert select(
        "?a ?b { [] rdf:predicate/rdfs:label 'born in'; rdf:subject/rdfs:label ?a; rdf:object/rdfs:label ?b }"
    ) == [(HOSTILE, "Zoë")]


def test_neo4j_gets_each_node_once_and_only_relationships_between_them(tmp_path):
    files = export(tmp_path / "graph.neo4j.csv")
    assert [file.name for file in files] == ["graph.neo4j.nodes.csv", "graph.neo4j.csv"]
    nodes, edges = (list(csv.DictReader(file.read_text("utf-8").split("\n"))) for file in files)
    labels = {node["id:ID"]: node[":LABEL"] for node in nodes}
    assert len(labels) == len(nodes) == 7 and labels.keys() == {
        edge[end] for edge in edges for end in (":START_ID", ":END_ID")
    }
    assert labels[f"<{WIKIDATA}Q7>"] == "Entity;town, old" and labels["http://no spaces allowed"] == "Entity"
    assert [edges[3][name] for name in (":TYPE", "confidence:float", "in_kb:boolean")] == [
        f"{WIKIDATA}P19",
        "0.75",
        "true",
    ]


def test_the_page_marks_both_names_and_keeps_text_as_text(tmp_path):
    page = html.fromstring(export(tmp_path / "facts.html")[0].read_text("utf-8"))
    assert len(page.xpath("//article")) == 5 and not page.xpath("//script | //*[@src] | //link")
    assert {HOSTILE, "Zoë", "4 August 1961"} < set(page.xpath("//mark/text()"))


@pytest.mark.parametrize("name", ["a.ttl", "a.nt", "a.html", "a.neo4j.csv", "a.csv", "a.jsonl", "a.parquet"])
def test_no_facts_and_a_fact_without_evidence_can_be_written(tmp_path, name):
    empty = export(tmp_path / name, [])[-1].read_bytes()
    bare = fact("Jan", "spouse", "Edda", 1.0, evidence=[], score=None, head_type=None)
    assert len(export(tmp_path / name, [bare])[-1].read_bytes()) > len(empty)
