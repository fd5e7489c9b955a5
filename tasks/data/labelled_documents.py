"""Turn labelled documents into rows for the sentence models, and into a table for a model that reads them whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from dsre.storage.readers.docred import EntityMention, LabelledDocred
from dsre.storage.readers.mentions import Argument, Row
from dsre_model.schema import DOCUMENTS, write_table

TRAIN_DOCUMENTS, TEST_DOCUMENTS = "train_documents.parquet", "test_documents.parquet"  # the first has val's too


def rows_of_document(document: LabelledDocred) -> Iterator[Row]:
    """Yield a row for each ordered pair and each sentence that it shares, or else one of its nearest two sentences."""
    labels = defaultdict(list)
    for label in document.labels:
        labels[label.h, label.t].append(label.r)
    named = [(number, mentions) for number, mentions in enumerate(document.vertexset) if mentions]
    for (head, heads), (tail, tails) in permutations(named, 2):
        for mentions in _nearest(heads, tails):
            numbers = sorted({each.sent_id for each in mentions})
            arguments = []
            for entity, each in zip((head, tail), mentions, strict=True):
                shift = len(document.sents[numbers[0]]) if each.sent_id > numbers[0] else 0
                span = (each.pos[0] + shift, each.pos[1] + shift)
                arguments.append(Argument(document.entity_id(entity), None, document.entity_type(entity), span))
            tokens = [token for number in numbers for token in document.sents[number]]
            yield Row(arguments[0], arguments[1], labels.get((head, tail), []), tokens=tokens)


def _nearest(heads: Sequence[EntityMention], tails: Sequence[EntityMention]) -> list[tuple[EntityMention, ...]]:
    """Return the closest two mentions in each sentence that has both, or else the closest two of the document."""
    ordered = sorted(
        product(heads, tails),
        key=lambda two: (
            abs(two[0].sent_id - two[1].sent_id),
            two[0].pos == two[1].pos,
            abs(two[0].pos[0] - two[1].pos[0]),
        ),
    )
    shared = {head.sent_id: (head, tail) for head, tail in reversed(ordered) if head.sent_id == tail.sent_id}
    return [*(shared.values() or ordered[:1])]


def write_documents(documents: Iterable[LabelledDocred], path: Path) -> None:
    """Write the documents and their spans, without their labels."""
    rows = []
    for document in documents:
        text, sentence_starts, entities = document.laid_out()
        spans = [
            span._asdict() | {"id": document.entity_id(number), "type": document.entity_type(number)}
            for number, own in enumerate(entities)
            for span in own
        ]
        spans.sort(key=itemgetter("start"))
        rows.append(
            {"document_id": document.id, "title": document.title or None, "text": text, "text_start": 0}
            | {"sentence_starts": sentence_starts, "spans": spans}
        )
    write_table(pa.Table.from_pylist(rows, DOCUMENTS), DOCUMENTS, path)
