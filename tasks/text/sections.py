"""Read a corpus as a stream of sections. A section is a whole document, or a part of a very long one."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path

import msgspec

from dsre.storage.readers.corpus import CorpusFormat, read_documents
from dsre.storage.readers.documents import Document, LinkedSpan, Paragraph
from dsre.storage.readers.drops import Drops
from dsre.tasks.text.tally import Tally

Period = tuple[str, str]  # the first and last day, as in 2006-01-31

_LONGEST_SECTION = 200_000  # characters. Nearly every article is shorter, and a file of plain text may be gigabytes
_PARAGRAPH_COST = 20  # characters, since a short one costs memory too


class Section(msgspec.Struct, array_like=True, gc=False):
    """A section is the unit within which names are linked to each other, and which no shard's boundary cuts."""

    document_id: str
    date: date | None
    place: str
    title: str | None
    paragraphs: list[Paragraph]
    spans: list[LinkedSpan] | None  # the entities that the user has linked

    @property
    def size(self) -> int:
        return sum(len(paragraph.text) + _PARAGRAPH_COST for paragraph in self.paragraphs)

    def place_of(self, paragraph: Paragraph, offset: int) -> str:
        """Return where this offset of one of its paragraphs is in the file, in words for a message."""
        if paragraph.line:
            line = paragraph.line + paragraph.text.count("\n", 0, offset)
            return f"{self.place.partition(', line ')[0]}, line {line}"
        return f"{self.place}, character {paragraph.start + offset}"


def read_sections(
    corpus: Mapping[str, Path], form: CorpusFormat, period: Period | None, tally: Tally
) -> Iterator[Section]:
    """Yield the sections of the documents in the period, and count the documents in `tally`."""
    tally.read.update(files=len(corpus), documents=0, documents_with_a_date=0)
    for name, path in corpus.items():
        for document in read_documents(name, path, form, tally.drops):
            tally.read["documents"] += 1
            tally.read["documents_with_a_date"] += document.date is not None
            if not period or _is_in_period(document, period, tally.drops):
                section = None
                for section in sections_of(document):
                    yield section
                if section is None:
                    tally.drops.add("documents with no text", document.place)


def sections_of(document: Document) -> Iterator[Section]:
    """Yield a document's sections, which end between paragraphs."""
    paragraphs: list[Paragraph] = []
    size = 0

    def section() -> Section:
        start, end = paragraphs[0].start, paragraphs[-1].start + len(paragraphs[-1].text)
        spans = None if document.spans is None else [span for span in document.spans if start <= span.start < end]
        return Section(document.id, document.date, document.place, document.title, paragraphs, spans)

    for paragraph in document.paragraphs:
        if not paragraph.text.isspace():
            paragraphs.append(paragraph)
            if (size := size + len(paragraph.text) + _PARAGRAPH_COST) > _LONGEST_SECTION:
                yield section()
                paragraphs, size = [], 0
    if paragraphs:
        yield section()


def _is_in_period(document: Document, period: Period, drops: Drops) -> bool:
    if not document.date:
        drops.add("documents with no date, since a date is set under [align]", document.place)
    elif not period[0] <= document.date.isoformat() <= period[1]:
        drops.add("documents before start_date or after end_date", document.place)
    else:
        return True
    return False
