"""Read a corpus as a stream of paragraphs, each with what is known of its document."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from dsre.storage.readers.corpus import CorpusFormat, read_documents
from dsre.storage.readers.documents import Document
from dsre.storage.readers.drops import Drops
from dsre.storage.workspace import read_json, write_json

Period = tuple[str, str]  # the first and last day, as in 2006-01-31

_TALLY = "tally.json"


class Passage(msgspec.Struct, array_like=True, gc=False):
    """A passage is one paragraph, with its document's id and date, and its place in the input."""

    document_id: str
    date: date | None
    place: str
    start: int
    line: int
    text: str

    def place_of(self, offset: int) -> str:
        """Return where this offset of the passage is in its file, in words for a message."""
        if self.line:
            return f"{self.place.partition(', line ')[0]}, line {self.line + self.text.count(chr(10), 0, offset)}"
        return f"{self.place}, character {self.start + offset}"


@dataclass
class Tally:
    """A tally counts what was read, matched and dropped. The tallies of a corpus's shards add up to the corpus's."""

    drops: Drops = field(default_factory=Drops)
    read: Counter[str] = field(default_factory=Counter)
    matched: Counter[str] = field(default_factory=Counter)
    shared: Counter[str] = field(default_factory=Counter)

    def save(self, folder: Path) -> None:
        write_json(folder / _TALLY, vars(self) | {"drops": self.drops.saved()})

    def add_saved(self, folder: Path) -> None:
        """Add the tally that a stage saved in this folder."""
        saved: dict[str, Any] = read_json(folder / _TALLY)
        for reason, drop in saved.pop("drops").items():
            self.drops.count(reason, drop["count"], drop["examples"])
        for name, counts in saved.items():
            getattr(self, name).update(counts)


def read_passages(
    corpus: Mapping[str, Path], form: CorpusFormat, period: Period | None, tally: Tally
) -> Iterator[Passage]:
    """Yield the paragraphs of the documents in the period, and count the documents in `tally`."""
    tally.read.update(files=len(corpus), documents=0, documents_with_a_date=0)
    for name, path in corpus.items():
        for document in read_documents(name, path, form, tally.drops):
            tally.read["documents"] += 1
            tally.read["documents_with_a_date"] += document.date is not None
            if not period or _is_in_period(document, period, tally.drops):
                is_empty, (document_id, day, place, paragraphs) = True, document
                for start, line, text in paragraphs:
                    if not text.isspace():
                        is_empty = False
                        yield Passage(document_id, day, place, start, line, text)
                if is_empty:
                    tally.drops.add("documents with no text", place)


def _is_in_period(document: Document, period: Period, drops: Drops) -> bool:
    if not document.date:
        drops.add("documents with no date, since a date is set under [align]", document.place)
    elif not period[0] <= document.date.isoformat() <= period[1]:
        drops.add("documents before start_date or after end_date", document.place)
    else:
        return True
    return False
