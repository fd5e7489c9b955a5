"""Read documents whose entities are already linked: PubTator, and rows of JSON with spans.

Any relations in these files are left unread, since they may be the labels that the user will score against.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from dsre.storage.readers.documents import Document, LinkedSpan, paragraphs_of_text
from dsre.storage.readers.files import filled_lines, malformed
from dsre.storage.readers.limits import LONGEST_RECORD, too_long
from dsre.storage.readers.tables import tidy

PUBTATOR_TEXT = re.compile(r"(?s)([^\s|]+)\|([tTaA])\|(.*)")
_PUBTATOR_REMEDY = (
    "A PubTator document has the lines ID|t|title and ID|a|abstract, "
    "and then lines of ID, start, end, name, type and entity id between tabs."
)
_NO_ID = {"", "-", "-1", "NIL", "None"}
_SPAN_FIELDS = ("spans", "entities", "ents")


class _Span(msgspec.Struct):
    start: int
    end: int
    id: str | int | None = None
    kb_id: str | int | None = None
    type: str | None = None
    label: str | None = None
    name: str | None = None


def read_pubtator(name: str, path: Path, encoding: str) -> Iterator[Document]:
    """Yield each abstract after its title, with its annotations as spans."""
    document_id, opened_at, text, spans = None, 0, "", list[LinkedSpan]()

    def document() -> Iterator[Document]:
        if document_id is not None:
            place = f"{name}, line {opened_at}"
            yield Document(document_id, None, place, paragraphs_of_text(text, per_line=True), None, spans)

    for number, line in filled_lines(path, encoding):
        line = line.lstrip("\ufeff").rstrip("\n")
        if (part := PUBTATOR_TEXT.match(line)) and part[2].lower() == "t":
            yield from document()
            document_id, opened_at, text, spans = part[1], number, part[3], []
        elif part and part[1] == document_id:
            text += f"\n{part[3]}"  # offsets count one character between the title and the abstract
        elif (cells := [cell.strip() for cell in line.split("\t")])[0] != document_id or len(cells) < 4:
            raise malformed(path, number, "the line belongs to no document above it.", _PUBTATOR_REMEDY)
        elif cells[1].isdecimal():
            try:
                spans += _annotation(text, *cells[1:6])
            except (TypeError, ValueError) as error:
                raise malformed(path, number, f"the annotation is wrong: {error}.", _PUBTATOR_REMEDY) from error
        if len(text) + 100 * len(spans) > LONGEST_RECORD:
            raise too_long(f"{path}, line {opened_at}", "the document")
    yield from document()


def _annotation(text: str, start: str, end: str, written: str, kind: str = "", ids: str = "") -> list[LinkedSpan]:
    """Return a span for each entity of an annotation. "Ocular and auditory toxicity" has two."""
    spanned = _spanned(text, int(start), int(end))
    if re.sub(r"\W", "", spanned).lower() != re.sub(r"\W", "", written).lower():
        raise ValueError(f"its offsets give {spanned[:50]!r}, not {written[:50]!r}")
    return [LinkedSpan(int(start), int(end), _id(each), kind or None) for each in re.split("[|;]", ids)]


def json_spans(fields: Mapping[str, Any], text: str) -> list[LinkedSpan] | None:
    """Return a JSON row's spans, or None if no field lists objects with a start and an end. Raise ValueError."""
    for name in _SPAN_FIELDS:
        listed = fields.get(name)
        if isinstance(listed, list) and listed and isinstance(listed[0], dict) and {"start", "end"} <= listed[0].keys():
            spans = msgspec.convert(listed, list[_Span], strict=False)
            for span in spans:
                _spanned(text, span.start, span.end)
            return [
                LinkedSpan(each.start, each.end, _id(each.kb_id or each.id), each.type or each.label, each.name)
                for each in spans
            ]
    return None


def _spanned(text: str, start: int, end: int) -> str:
    if not 0 <= start < end <= len(text) or text[start:end].isspace():
        raise ValueError(f"the span from {start} to {end} is empty, or outside the text's {len(text)} characters")
    return text[start:end]


def _id(written: str | int | None) -> str | None:
    return None if (entity_id := tidy(str(written))) in _NO_ID else entity_id
