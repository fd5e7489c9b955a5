"""Read labelled mentions in Lin's NYT10 format, OpenNRE's JSON Lines or older array, CasRel's or SemEval's."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from dsre.storage.readers.drops import Drops
from dsre.storage.readers.files import beginning, filled_lines, format_suffix, malformed
from dsre.storage.readers.grids import unquoted
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.labels import is_na
from dsre.storage.readers.tables import tidy
from dsre_model.errors import DsreError

_END_MARK = "###END###"
_LIN_REMEDY = (
    f"A row in Lin's format has a head id, tail id, head, tail, relation and sentence between tabs, then {_END_MARK}."
)
_MARKED_SENTENCE = re.compile(r"(\d+)\s+(?=.*<e1>)(?=.*<e2>)(.*)")
_SEMEVAL_REMEDY = (
    "A SemEval row is a number and a sentence with <e1>...</e1> and <e2>...</e2>, and below them its label."
)
_JSON_REMEDY = (
    'An OpenNRE row has "token" or "text", "relation", and "h" and "t" like {"id": "Q1", "pos": [0, 2]}.\n'
    'An older one has "sentence", "relation", and "head" and "tail" like {"id": "Q1", "word": "Li"}. '
    'CasRel\'s has "text" and "triple_list".'
)


class Argument(msgspec.Struct, gc=False):
    """An argument is a row's head or tail. `pos` counts tokens if the row has them, and characters otherwise."""

    id: str | int | None = None
    name: str | None = None
    type: str | None = None
    pos: tuple[int, int] | None = None

    @property
    def key(self) -> str:
        """Return the entity's id, or its name if the file gives no id."""
        return tidy(str(self.name or "" if self.id is None else self.id))


class Row(msgspec.Struct, gc=False):
    """A row is one labelled sentence and pair, whichever format it came in."""

    head: Argument
    tail: Argument
    labels: list[str]
    text: str = ""
    tokens: list[str] | None = None
    is_tokenised: bool = False  # whether the spaces in `text` already part its tokens

    @property
    def relations(self) -> list[str]:
        return [label for label in map(tidy, self.labels) if label and not is_na(label)]


class _OldArgument(msgspec.Struct, gc=False):
    word: str
    id: str | int | None = None
    type: str | None = None


class _JsonRow(msgspec.Struct, gc=False):
    """This has the fields of all three JSON formats."""

    h: Argument | None = None
    t: Argument | None = None
    head: _OldArgument | None = None
    tail: _OldArgument | None = None
    triple_list: list[tuple[str, str, str]] | None = None
    relation: str | None = None
    anno_relation_list: list[str] | None = None
    token: list[str] | None = None
    text: str | None = None
    sentence: str | None = None


_decode = msgspec.json.Decoder(_JsonRow, strict=False).decode


def read_mentions(path: Path, encoding: str, drops: Drops) -> Iterator[tuple[str, Row]]:
    """Yield each row with its place. OpenNRE's files end in .txt too, so the first character tells the format."""
    first = beginning(path, encoding)
    if not first:
        raise DsreError(f"{path} is empty.\nGive a file of labelled mentions.")
    if first.startswith(("{", "[")) or format_suffix(path) in (".json", ".jsonl"):
        records, parse, remedy = json_rows(path, encoding), _json_rows, _JSON_REMEDY
    elif _MARKED_SENTENCE.match(first):
        records, parse, remedy = _semeval_records(path, encoding), _semeval_rows, _SEMEVAL_REMEDY
    else:
        records = ((f"line {number}", line) for number, line in filled_lines(path, encoding))
        parse, remedy = _lin_rows, _LIN_REMEDY
    for place, record in records:
        try:
            rows = parse(record)
            if not all(row.head.key and row.tail.key for row in rows):
                raise ValueError("an entity has no id")
        except (ValueError, RecursionError) as error:
            raise malformed(path, place, f"{error}.", remedy) from error
        if not rows:
            drops.add("sentences with no triple", f"{path.name}, {place}")
        for row in rows:
            yield place, row


def _json_rows(record: str) -> list[Row]:
    row = _decode(record)
    text = row.sentence if row.text is None else row.text
    if row.token is None and text is None:
        raise ValueError('the row has neither "token" nor "text"')
    if row.triple_list is not None and text is not None:
        return [Row(Argument(name=h), Argument(name=t), [relation], text) for h, relation, t in row.triple_list]
    if row.anno_relation_list is None and not (row.relation or "").strip():
        raise ValueError('the row has no "relation"')
    labels = [row.relation or ""] if row.anno_relation_list is None else row.anno_relation_list
    if row.head and row.tail and text is not None:
        head, tail = (Argument(old.id, old.word, old.type) for old in (row.head, row.tail))
        return [Row(head, tail, labels, text)]
    if not (row.h and row.t):
        raise ValueError('the row has no "h" or no "t"')
    if row.h.pos is None or row.t.pos is None:
        raise ValueError('an entity has no "pos"')
    return [Row(row.h, row.t, labels, text or "", row.token)]


def _semeval_records(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yield each sentence's line with the label's after it."""
    lines = ((number, line) for number, line in filled_lines(path, encoding) if not line.startswith("Comment"))
    for number, line in lines:
        yield f"line {number}", f"{line.strip()}\n{next(lines, (0, ''))[1].strip()}"


def _semeval_rows(record: str) -> list[Row]:
    """Return a row whose head is e1. The label keeps its direction, as in Cause-Effect(e2,e1), and Other is NA."""
    line, _, label = record.partition("\n")
    if not (match := _MARKED_SENTENCE.match(line)) or not label or "<e1>" in label:
        raise ValueError("the row lacks its number, an entity or its label")
    text, places = "", {}
    for part in re.split(r"(</?e[12]>)", match[2].removeprefix('"').removesuffix('"')):
        if re.fullmatch(r"</?e[12]>", part):
            places[part] = len(text)
        else:
            text += part
    if len(places) < 4:
        raise ValueError("an entity is never closed")
    # Two sentences with the same nouns are two examples, so each entity's id has its row's number.
    spans = ((name, (places[f"<{name}>"], places[f"</{name}>"])) for name in ("e1", "e2"))
    head, tail = (Argument(f"{match[1]}:{name}", text[slice(*span)], None, span) for name, span in spans)
    return [Row(head, tail, [] if label == "Other" else [label], text)]


def _lin_rows(record: str) -> list[Row]:
    fields = [unquoted(field).strip() for field in record.strip().split("\t", 5)]
    if len(fields) < 6 or not all(fields):
        raise ValueError(f"the row has {sum(map(bool, fields))} of its 6 fields")
    head_id, tail_id, head, tail, relation, sentence = fields
    if not sentence.endswith(_END_MARK):
        raise ValueError(f"the row does not end with {_END_MARK}")
    text = sentence[: -len(_END_MARK)].rstrip()
    return [Row(Argument(head_id, head), Argument(tail_id, tail), [relation], text, is_tokenised=True)]
