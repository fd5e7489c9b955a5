"""Define documents, and split their text into paragraphs of a bounded size."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

_LONGEST_PARAGRAPH = 10_000  # characters; some of spaCy's tokenizers refuse much more
# A longer one ends at the first of these that matches. Five small letters and a stop are hardly ever an abbreviation.
_BREAKS = [re.compile(f"(?s).*(?:{end})") for end in (r"[^\W_A-Z]{5}[.!?]\s|[。！？]", r"[.!?।]\s", r"\s", ".")]


class Paragraph(NamedTuple):
    """A paragraph is a piece of a document's text, with where it starts."""

    start: int  # in its document
    line: int  # in its file, or 0 where the document is a part of a line or row
    text: str


class LinkedSpan(NamedTuple):
    """This is a span of a document that the user has already marked as an entity, perhaps with its id."""

    start: int  # in its document
    end: int
    id: str | None = None
    type: str | None = None
    name: str | None = None


class Document(NamedTuple):
    """A document is one article, row or file of a corpus. Its `place` says where it is, in words for a message."""

    id: str
    date: date | None
    place: str
    paragraphs: Iterable[Paragraph]
    title: str | None = None
    spans: Sequence[LinkedSpan] | None = None  # if given, they are all of its entities


def paragraphs_of_text(text: str, per_line: bool) -> Iterator[Paragraph]:
    return paragraphs_of_lines(((0, line) for line in io.StringIO(text, newline="")), per_line)


def paragraphs_of_lines(lines: Iterable[tuple[int, str]], per_line: bool) -> Iterator[Paragraph]:
    """Yield the paragraphs of numbered lines. An empty line ends a paragraph, or every line does with `per_line`."""
    start, first, text = 0, 0, ""
    for number, line in lines:
        if not text:
            if line.isspace():
                start += len(line)
                continue
            first = number
        text += line
        at = 0
        while len(text) - at > _LONGEST_PARAGRAPH:
            piece = next(match[0] for pattern in _BREAKS if (match := pattern.match(text, at, at + _LONGEST_PARAGRAPH)))
            yield Paragraph(start + at, first, piece)
            at, first = at + len(piece), first and first + piece.count("\n")
        if at:
            start, text = start + at, text[at:]
        if per_line or line.isspace():
            yield Paragraph(start, first, text)
            start, text = start + len(text), ""
    if text:
        yield Paragraph(start, first, text)
