"""Write facts as RDF, in Turtle or N-Triples. Each is a triple, and an rdf:Statement with its confidence and source."""

import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import polars as pl
from pyoxigraph import Literal, NamedNode, Triple, serialize

from dsre.storage.exports.tables import best_sentence
from dsre_model.schema import DATE, NUMBER

_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
    "dcterms": "http://purl.org/dc/terms/",
    **{kind: f"urn:dsre:{kind}:" for kind in ("entity", "relation", "type", "fact")},
    "dsre": "urn:dsre:vocabulary:",
}
# An id such as MESH:D003907 or new:tarnow is an IRI by the grammar alone, and was never meant as one.
_IS_IRI = re.compile(r"[a-z][a-z\d+.-]*://|urn:", re.IGNORECASE).match
_DATATYPES = {
    DATE: {r"\d{4}-\d\d-\d\d": "date", r"\d{4}-\d\d": "gYearMonth", r"\d{4}": "gYear", r"--\d\d-\d\d": "gMonthDay"},
    NUMBER: {r"-?\d+": "integer", r"-?\d+\.\d+": "decimal"},
}


def write_rdf(facts: pl.DataFrame, path: Path) -> None:
    """Write Turtle or N-Triples, by the path's suffix."""
    serialize(_triples(facts), path, prefixes=_PREFIXES)


def _triples(facts: pl.DataFrame) -> Iterator[Triple]:
    described = set[NamedNode]()

    def description(node: NamedNode, label: str, kind: str | None = None) -> Iterator[Triple]:
        if node not in described:
            described.add(node)
            yield Triple(node, _term("rdfs:label"), Literal(label))
            if kind:
                yield Triple(node, _term("rdf:type"), _node("type", kind))
                yield from description(_node("type", kind), kind)

    sources = pl.col("evidence").list.eval(
        pl.element().struct.field("document_id").drop_nulls().unique(maintain_order=True)
    )
    for fact in facts.with_columns(sentence=best_sentence(), evidence=sources).iter_rows(named=True):
        head, relation = _node("entity", fact["head_id"]), _node("relation", fact["relation"])
        tail = _value(fact["tail_id"], fact["tail_type"]) or _node("entity", fact["tail_id"])
        yield from description(relation, fact["relation"])
        if isinstance(tail, NamedNode):
            yield from description(tail, fact["tail_name"], fact["tail_type"])
        yield from description(head, fact["head_name"], fact["head_type"])
        yield (triple := Triple(head, relation, tail))
        # Its name follows from the triple, so that two outputs which share a fact merge in a store.
        statement = _term(f"fact:{sha256(str(triple).encode()).hexdigest()[:32]}")
        said = [
            ("rdf:type", _term("rdf:Statement")),
            ("rdf:subject", head),
            ("rdf:predicate", relation),
            ("rdf:object", tail),
            ("dsre:confidence", Literal(f"{fact['confidence']:.4f}", datatype=_term("xsd:decimal"))),
            ("dsre:inKB", Literal(fact["in_kb"])),
            *(("dsre:sentence", Literal(text)) for text in filter(None, [fact["sentence"]])),
            *(("dcterms:source", Literal(source)) for source in fact["evidence"]),
        ]
        yield from (Triple(statement, _term(name), value) for name, value in said)


def _term(name: str) -> NamedNode:
    prefix, _, local = name.partition(":")
    return NamedNode(_PREFIXES[prefix] + local)


def _node(kind: str, name: str) -> NamedNode:
    """Return the KB's own IRI if the name is one, or else an IRI of dsre's that holds the name."""
    if _IS_IRI(iri := name.removeprefix("<").removesuffix(">")):
        with suppress(ValueError):
            return NamedNode(iri)
    return _term(f"{kind}:{quote(name, safe=':/')}")


def _value(value_id: str, kind: str | None) -> Literal | None:
    text = value_id.removeprefix("value:")
    names = (name for pattern, name in _DATATYPES.get(kind or "", {}).items() if re.fullmatch(pattern, text, re.ASCII))
    return next((Literal(text, datatype=_term(f"xsd:{name}")) for name in names), None)
