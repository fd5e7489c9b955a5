"""Compare dsre-doc's evidence with the sentences that people marked in labelled DocRED documents.

    python benchmarks/evidence.py MODEL LABELLED_FILE

It counts the true facts that the model finds with a confidence of 0.5, of those that have evidence labels.
"""

import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import polars as pl

from dsre.storage.readers.docred import read_labelled_documents
from dsre.tasks.data.labelled_documents import write_documents
from dsre.tasks.data.relation_types import RelationTypes
from dsre.tasks.extraction.passage_facts import pooled, statements
from dsre_model.model import Model
from dsre_model.schema import FACTS, PAIR


def main(folder: str, file: str) -> None:
    model, labelled = Model.load(folder), [each for _, each in read_labelled_documents(Path(file), "utf-8")]
    with TemporaryDirectory() as scratch:
        write_documents(labelled, path := Path(scratch) / "documents.parquet")
        documents = pl.read_parquet(path)
    no_entities = pl.DataFrame(schema={"id": pl.String, "type": pl.String})
    stated, _ = statements(model, documents, RelationTypes(), no_entities, 0.5)
    facts = pooled(model.relations, model.calibration, stated, 3, PAIR)
    starts = dict(documents.select("document_id", "sentence_starts").iter_rows())
    given = {
        tuple(fact): {starts[each["document_id"]].index(each["text_start"]) for each in evidence}
        for *fact, evidence in facts.select(*FACTS.names, "evidence").iter_rows()
    }
    both = [
        (given[fact], set(label.evidence))
        for document in labelled
        for label in document.labels
        if label.evidence and (fact := (document.entity_id(label.h), label.r, document.entity_id(label.t))) in given
    ]
    shared = sum(len(ours & theirs) for ours, theirs in both)
    ours, theirs = (sum(map(len, side)) for side in zip(*both, strict=True))
    print(
        f"{len(both):,} facts, with {ours / len(both):.2f} sentences each where people marked {theirs / len(both):.2f}"
    )
    print(f"Precision {shared / ours:.3f}, recall {shared / theirs:.3f}, F1 {2 * shared / (ours + theirs):.3f}")
    print(f"{fmean(theirs <= ours for ours, theirs in both):.1%} of the facts have every marked sentence")


if __name__ == "__main__":
    main(*sys.argv[1:])
