"""Turn documents, or the sentences of bags, into passages of word pieces with their entities' spans."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dsre_model.features.hashes import text_hash
from dsre_model.features.lists import flattened, offsets_of, unnest
from dsre_model.features.words import FIRST_WORD

LONGEST = 510  # pieces in a passage, without the encoder's own two
TYPES = 128  # a type is hashed to one of so many numbers, and 0 is no type
START, END, ENTITY, SENTENCE, TYPE, SOURCE = range(6)  # the columns of `Passage.spans`
_LONGEST_LEAD = 48  # pieces of the title or first sentence, which every later window starts with
_OVERLAP = 128  # pieces, so that two sentences side by side are in one window together
_LONGEST_NAME = 40


class Passage(NamedTuple):
    """A passage is what the encoder reads at once. Its entities are numbered from 0, in the order of the text."""

    ids: np.ndarray
    spans: np.ndarray  # (spans, 6), in pieces. SOURCE is the span's place in its document's list
    pairs: np.ndarray  # (pairs, 2): the heads and tails to score
    suits: np.ndarray | None = None  # whether each pair's types suit each relation, up to the last that any may suit


@dataclass(frozen=True)
class Passages:
    """Holds passages, and numbers their pairs, so that a pair has one number in all the passages that it is in."""

    passages: list[Passage]
    numbers: list[np.ndarray]  # of each passage's pairs
    documents: np.ndarray  # each passage's row in its table of documents; for sentences, that of its first mention
    pairs: pa.Table  # head_id and tail_id, by number


@cache
def type_number(name: str | None) -> int:
    return 1 + text_hash(name.lower()) % (TYPES - 1) if name else 0


def of_documents(tokenizer: Any, documents: pa.Table) -> Passages:
    """Cut documents into overlapping windows, leaving out those with no pair.

    `documents` is a table of DOCUMENTS. Its spans may also have the lists `heads` and `tails`: the numbers of the
    relations in which their entity may have that role. A pair is then two entities that suit one relation.
    """
    passages, numbers, owners, numbered = [], [], [], dict[tuple[str, str], int]()
    rows = documents.select(["title", "text", "sentence_starts", "spans"]).to_pylist()
    wanted = [at for at, row in enumerate(rows) if len({span["id"] for span in row["spans"]}) > 1]
    encodings = tokenizer.encode_batch([rows[at]["text"] for at in wanted], add_special_tokens=False)
    for at, encoding in zip(wanted, encodings, strict=True):
        sources = rows[at]["spans"]
        for ids, spans in _windows(tokenizer, rows[at], encoding):
            _, firsts, which = np.unique(spans[:, ENTITY], return_index=True, return_inverse=True)
            spans[:, ENTITY] = firsts.argsort().argsort()[which]
            entities = [sources[source] for source in spans[np.sort(firsts), SOURCE]]
            pairs, suits = _fitting_pairs(entities)
            if len(pairs):
                keys = ((entities[head]["id"], entities[tail]["id"]) for head, tail in pairs.tolist())
                numbers.append(np.array([numbered.setdefault(key, len(numbered)) for key in keys]))
                passages.append(Passage(ids, spans, pairs, suits))
                owners.append(at)
    ends = {
        name: pa.array([key[side] for key in numbered], pa.string()) for side, name in enumerate(("head_id", "tail_id"))
    }
    return Passages(passages, numbers, np.array(owners, np.int64), pa.table(ends))


def _fitting_pairs(entities: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a passage's `pairs` and `suits`."""
    are_two = ~np.eye(len(entities), dtype=bool)
    if not entities or "heads" not in entities[0]:
        return np.argwhere(are_two), None
    roles = [(each["heads"], each["tails"]) for each in entities]
    width = 1 + max((max(as_head + as_tail, default=0) for as_head, as_tail in roles), default=0)
    heads, tails = np.zeros((2, len(entities), width), np.float32)
    for number, (as_head, as_tail) in enumerate(roles):
        heads[number, as_head] = tails[number, as_tail] = 1
    pairs = np.argwhere((heads @ tails.T > 0) & are_two)
    return pairs, heads[pairs[:, 0]] * tails[pairs[:, 1]] > 0


def _windows(tokenizer: Any, document: Mapping[str, Any], encoding: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each window's pieces and spans. A window ends with a sentence if it can."""
    ids, (starts, ends) = np.array(encoding.ids, np.int32), np.array(encoding.offsets, np.int64).reshape(-1, 2).T
    entities: dict[str, int] = {}
    spans = np.array(
        [
            (
                span["start"],
                span["end"],
                entities.setdefault(span["id"], len(entities)),
                0,
                type_number(span["type"]),
                at,
            )
            for at, span in enumerate(document["spans"])
        ]
    )
    spans[:, SENTENCE] = np.searchsorted(document["sentence_starts"], spans[:, START], "right") - 1
    spans[:, START], spans[:, END] = ends.searchsorted(spans[:, START], "right"), starts.searchsorted(spans[:, END])
    spans = spans[spans[:, START] < spans[:, END]]
    bounds = np.append(ends.searchsorted(document["sentence_starts"], "right"), len(ids))

    def within(start: int, end: int, offset: int) -> np.ndarray:
        own = spans[(spans[:, START] >= start) & (spans[:, END] <= end)]
        own[:, : END + 1] += offset - start
        return own

    title, start = document["title"], 0
    if has_own_title := title and title not in document["text"][: 4 * len(title)]:
        lead = np.array(tokenizer.encode(title, add_special_tokens=False).ids[:_LONGEST_LEAD], np.int32)
        lead_spans = spans[:0]
    else:
        lead = ids[: min(bounds[1], _LONGEST_LEAD)]
        lead_spans = within(0, len(lead), 0)
    while start < len(ids):
        before, spans_before = (lead, lead_spans) if start or has_own_title else (ids[:0], spans[:0])
        limit = min(start + LONGEST - len(before), len(ids))
        end = bounds[bounds.searchsorted(limit, "right") - 1]
        end = end if end > start + 2 * _OVERLAP or end == len(ids) else limit
        yield np.concatenate([before, ids[start:end]]), np.concatenate([spans_before, within(start, end, len(before))])
        following = bounds[bounds.searchsorted(end - _OVERLAP)]
        start = len(ids) if end == len(ids) else following if following < end else end - _OVERLAP


def of_bags(bags: pa.Table) -> tuple[Passages, np.ndarray, np.ndarray]:
    """Make a passage of each sentence with its pair's two spans. A bag's row is its pair's number.

    A mention and its reverse share a passage. So this also returns each mention's passage, and its place among the
    pairs of that passage.
    """
    sentences, sizes = unnest(bags["token_ids"])
    tokens, lengths = unnest(sentences)
    ids, offsets = (tokens.to_numpy() - FIRST_WORD).clip(min=0), offsets_of(lengths)
    columns = []
    for side in ("head", "tail"):
        inside = np.flatnonzero(flattened(bags[f"{side}_distances"]) == 0)
        bounds = inside.searchsorted(offsets)
        types = np.repeat([type_number(name) for name in bags[f"{side}_type"].to_pylist()], sizes)
        columns.append(
            np.column_stack([inside[bounds[:-1]] - offsets[:-1], inside[bounds[1:] - 1] + 1 - offsets[:-1], types])
        )
    found: dict[tuple[Any, ...], int] = {}
    texts: list[tuple[np.ndarray, np.ndarray]] = []
    pairs, numbers, mentions = defaultdict[int, list[tuple[int, int]]](list), defaultdict(list), []
    rows = np.repeat(np.arange(len(bags)), sizes).tolist()
    for at, (row, head, tail) in enumerate(zip(rows, *(map(tuple, each.tolist()) for each in columns), strict=True)):
        own, ordered = ids[offsets[at] : offsets[at + 1]], sorted([head, tail])
        if (number := found.setdefault((own.tobytes(), *ordered), len(found))) == len(texts):
            spans = [(start, end, entity, 0, kind, entity) for entity, (start, end, kind) in enumerate(ordered)]
            texts.append(_shortened(own, np.array(spans)))
        mentions.append((number, len(pairs[number])))
        pairs[number].append((0, 1) if head == ordered[0] else (1, 0))
        numbers[number].append(row)
    passages = [Passage(ids, own, np.array(pairs[number])) for number, (ids, own) in enumerate(texts)]
    owners, places = np.array(mentions).T
    firsts, ends = np.unique(owners, return_index=True)[1], bags.select(["head_id", "tail_id"])
    return Passages(passages, list(map(np.array, numbers.values())), firsts, ends), owners, places


def _shortened(ids: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sentence within the encoder's limit, by keeping the pieces that are nearest to the names' starts."""
    if len(ids) <= LONGEST:
        return ids, spans
    spans[:, END] = np.minimum(spans[:, END], spans[:, START] + _LONGEST_NAME)
    kept = np.sort(np.abs(np.arange(len(ids))[:, None] - spans[:, START]).min(axis=1).argsort(kind="stable")[:LONGEST])
    spans[:, : END + 1] = kept.searchsorted(spans[:, : END + 1])
    return ids[kept], spans
