"""Read DocRED's format (Yao et al. 2019), as a corpus with linked entities or as labelled documents."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from dsre.storage.readers.documents import LinkedSpan
from dsre.storage.readers.files import beginning, malformed
from dsre.storage.readers.json_rows import json_rows
from dsre.storage.readers.tables import tidy

MOST_ENTITIES = 300  # of a labelled document, since each two of them are an example. DocRED's have up to 42
DOCRED_TYPES = {"PER": "person", "ORG": "organization", "LOC": "location", "TIME": "date", "NUM": "number"}
_REMEDY = (
    'A labelled DocRED document has "sents", a "vertexSet", and "labels" like {"h": 0, "t": 1, "r": "P19"}, '
    "which count its entities from 0."
)


class EntityMention(msgspec.Struct):
    """This is one place where a document names an entity. `pos` counts the tokens of its sentence."""

    sent_id: int
    pos: tuple[int, int]
    type: str | None = None


class Label(msgspec.Struct):
    """A label is a fact between two of its document's entities, with the numbers of the sentences that state it."""

    h: int
    t: int
    r: str
    evidence: list[int] = []


class Docred(msgspec.Struct):
    """This is a document of tokenised sentences, with each entity's mentions in `vertexset`."""

    sents: list[list[str]]
    vertexset: list[list[EntityMention]]

    def __post_init__(self) -> None:
        for each in (mention for mentions in self.vertexset for mention in mentions):
            length = len(self.sents[each.sent_id]) if 0 <= each.sent_id < len(self.sents) else 0
            if not 0 <= each.pos[0] < each.pos[1] <= length:
                raise ValueError(f"a mention's pos, {list(each.pos)}, is outside sentence {each.sent_id}")

    def laid_out(self) -> tuple[str, list[int], list[list[LinkedSpan]]]:
        """Return the tokens between spaces, where each sentence starts, and each entity's spans and longest name."""
        tokens = [token for sentence in self.sents for token in sentence]
        firsts = list(accumulate(map(len, self.sents), initial=0))
        starts, text, entities = list(accumulate((len(token) + 1 for token in tokens), initial=0)), " ".join(tokens), []
        for mentions in self.vertexset:
            bounds = ([starts[firsts[each.sent_id] + at] for at in each.pos] for each in mentions)
            places = [(start, following - 1) for start, following in bounds]
            name = max((text[start:end] for start, end in places), key=len, default=None)
            entities.append([LinkedSpan(start, end, None, mentions[0].type, name) for start, end in places])
        return text, [starts[first] for first in firsts[:-1]], entities


class LabelledDocred(Docred):
    """This is a document with all the facts that it is taken to state."""

    labels: list[Label]
    title: str = ""
    id: str = ""  # its title, made unique within its file

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.vertexset) > MOST_ENTITIES:
            raise ValueError(f"the document has {len(self.vertexset):,} entities, and the limit is {MOST_ENTITIES}")
        for end in (end for label in self.labels for end in (label.h, label.t)):
            if not (0 <= end < len(self.vertexset) and self.vertexset[end]):
                raise ValueError(f"a label has the entity {end}, which the document lacks")

    def entity_type(self, number: int) -> str | None:
        """Return the type as a corpus of this format gives it, so that a model can go on to read one."""
        written = self.vertexset[number][0].type
        return DOCRED_TYPES.get(written or "", written)

    def entity_id(self, number: int) -> str:
        return f"{self.id}:{number}"


def docred_text(fields: Mapping[str, Any]) -> tuple[str, list[LinkedSpan]]:
    """Return a document's text and spans, from its fields under lower-case keys. Its labels are left unread."""
    text, _, entities = msgspec.convert(fields, Docred).laid_out()
    return text, [span for spans in entities for span in spans]


def is_docred(path: Path, encoding: str) -> bool:
    """Tell whether the file's first row is a DocRED document."""
    if not beginning(path, encoding).startswith(("{", "[")):
        return False
    try:
        return "vertexset" in _fields(next(json_rows(path, encoding))[1])
    except (StopIteration, ValueError, RecursionError):  # the reader of sentences says what is wrong
        return False


def read_labelled_documents(path: Path, encoding: str) -> Iterator[tuple[str, LabelledDocred]]:
    """Yield each document with its place."""
    titles: Counter[str] = Counter()
    for place, record in json_rows(path, encoding):
        try:
            document = msgspec.convert(_fields(record), LabelledDocred, strict=False)
        except (ValueError, RecursionError) as error:
            raise malformed(path, place, f"{error}.", _REMEDY) from error
        titles[title := tidy(document.title) or path.name] += 1
        document.id = title if titles[title] == 1 else f"{title} ({titles[title]})"
        yield place, document


def _fields(record: str) -> dict[str, Any]:
    return {
        key.lower(): value for key, value in msgspec.json.decode(record, type=dict[str, Any]).items() if key != "id"
    }
