"""Read a corpus as a stream: plain text, WikiExtractor output, rows of JSON or of a table, NITF, PubTator or DocRED."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from dsre.storage.readers.dates import parse_date
from dsre.storage.readers.docred import docred_text
from dsre.storage.readers.documents import Document, LinkedSpan, paragraphs_of_lines, paragraphs_of_text
from dsre.storage.readers.drops import Drops
from dsre.storage.readers.files import beginning, format_suffix, malformed, numbered_lines
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.limits import LONGEST_RECORD, too_long
from dsre.storage.readers.linked import PUBTATOR_TEXT, json_spans, read_pubtator
from dsre.storage.readers.nitf import ARCHIVES, read_nitf
from dsre.storage.readers.tables import Columns, header_key, read_rows, tidy
from dsre_model.errors import DsreError

_TABLES = {".csv", ".tsv", ".parquet", ".xlsx", ".xlsm"}
_OTHER_FORMATS = {".html", ".htm", ".pdf", ".doc", ".docx", ".rtf"}
_DOC_TAG = re.compile(r'<doc\s(?:[^>]*?\s)?id="([^"]*)"')
_TITLE = re.compile(r'\stitle="([^"]*)"')
_COLUMNS = Columns(
    required={},
    optional={"text": ("text",), "id": ("id", "doc_id", "document_id"), "date": ("date",), "title": ("title",)},
    remedy='Call it text, or name yours under [data], as in columns.corpus.text = "Body".',
    expected=frozenset({"text"}),
    needs_header=True,
)
_JSON_REMEDY = (
    'Each row must be one JSON object with a "text", and optionally an "id" and a "date".\n'
    'Name other fields under [data], as in columns.corpus.text = "body".'
)
_SPANS_REMEDY = 'A span is like {"start": 0, "end": 9, "id": "Q1", "type": "person"}, over the characters of the text.'
_key = lru_cache(maxsize=1000)(header_key)


_Row = tuple[str, list[str], list[LinkedSpan] | None]  # its place, its cells in the order of _COLUMNS, and its spans


@dataclass(frozen=True)
class CorpusFormat:
    """These settings say how to read a corpus's files."""

    encoding: str = "utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    paragraph_per_line: bool = False


def read_documents(name: str, path: Path, form: CorpusFormat, drops: Drops) -> Iterator[Document]:
    """Yield a corpus file's documents. `name` stands for the file in messages, and in ids that the file lacks."""
    suffix, columns = format_suffix(path), _COLUMNS.named(form.headers)
    if suffix in _OTHER_FORMATS:
        raise DsreError(
            f"{path} is a {suffix} file, which dsre does not read.\n"
            "Convert it to text, or leave it out with a glob such as articles/*.txt."
        )
    if suffix in (".xml", *ARCHIVES):
        return read_nitf(name, path, drops)
    if suffix in _TABLES:
        rows = ((place, cells, None) for place, cells in read_rows(path, form.encoding, columns))
        return _row_documents(name, path, rows, form)
    first = beginning(path, form.encoding)
    if _DOC_TAG.match(first):
        return _wikiextractor(name, path, form.encoding)
    if suffix == ".pubtator" or ((part := PUBTATOR_TEXT.match(first)) and part[2] == "t" and f"\n{part[1]}" in first):
        return read_pubtator(name, path, form.encoding)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'(\[\s*)?{\s*"', first):
        return _row_documents(name, path, _json_cells(path, form.encoding, columns), form)
    paragraphs = paragraphs_of_lines(numbered_lines(path, form.encoding), form.paragraph_per_line)
    return iter([Document(name, None, name, paragraphs)])


def _wikiextractor(name: str, path: Path, encoding: str) -> Iterator[Document]:
    """Yield the articles of a WikiExtractor file, in which each line is a paragraph."""
    remedy = 'Each article starts with a line <doc id="..."> and ends with a line </doc>. Is the file whole?'
    document_id, title, opened_at, size = None, None, 0, 0
    lines: list[tuple[int, str]] = []
    for number, line in numbered_lines(path, encoding):
        if tag := _DOC_TAG.match(line.lstrip()[:10_000]):
            if document_id is not None:
                break
            document_id, opened_at, size, lines = html.unescape(tag[1]), number, 0, []
            title = html.unescape(found[1]) if (found := _TITLE.search(line)) else None
        elif document_id is None:
            if not line.isspace():
                raise malformed(path, number, "there is text outside any article.", remedy)
        elif line.strip() == "</doc>":
            yield Document(document_id, None, f"{name}, line {opened_at}", paragraphs_of_lines(lines, True), title)
            document_id = None
        elif (size := size + max(len(line), 20)) > LONGEST_RECORD:  # a short line costs memory too
            raise too_long(f"{path}, line {opened_at}", "the article")
        else:
            lines.append((number, line))
    if document_id is not None:
        raise malformed(path, opened_at, "this article is never closed.", remedy)


def _json_cells(path: Path, encoding: str, columns: Columns) -> Iterator[_Row]:
    accepted, unseen = columns.accepted, set(columns.expected)
    for place, row in json_rows(path, encoding):
        try:
            fields = {_key(key): value for key, value in msgspec.json.decode(row, type=dict[str, Any]).items()}
        except (msgspec.DecodeError, RecursionError) as error:
            raise malformed(path, place, f"{error}.", _JSON_REMEDY) from error
        found = {name: fields[key] for name, keys in accepted.items() for key in reversed(keys) if key in fields}
        try:
            if "text" not in found and {"sents", "vertexset"} <= fields.keys():
                text, marked = docred_text(fields)
                found, spans = {"id": found.get("title"), "text": text} | found, marked or None
            else:
                spans = json_spans(fields, text) if isinstance(text := found.get("text", ""), str) and text else None
        except ValueError as error:
            raise malformed(path, place, f"{error}.", _SPANS_REMEDY) from error
        if not isinstance(found.get("text", False), str | None):
            raise malformed(path, place, f'the row has no "{accepted["text"][0]}" that is a string.', _JSON_REMEDY)
        unseen -= found.keys()
        yield place, ["" if found.get(name) is None else str(found[name]) for name in accepted], spans
    if unseen and "text" not in unseen:
        raise DsreError(f'No row of {path} has "{accepted[min(unseen)][0]}".\nCorrect columns.corpus under [data].')


def _row_documents(name: str, path: Path, rows: Iterable[_Row], form: CorpusFormat) -> Iterator[Document]:
    for number, (place, (text, document_id, written, title), spans) in enumerate(rows, 1):
        try:
            day = parse_date(written, form.date_format) if written.strip() else None
        except ValueError as error:
            remedy = 'Write dates as 2006-01-31, or set `date_format` under [data], to "%d/%m/%Y" for instance.'
            raise malformed(path, place, f"{error}.", remedy) from error
        paragraphs = paragraphs_of_text(text, form.paragraph_per_line)
        document_id = document_id.strip() or f"{name}:{number}"
        yield Document(document_id, day, f"{name}, {place}", paragraphs, tidy(title) or None, spans)
