"""Turn mentions into bags of token ids, marks, distances to the two entities, and segments.

A token's marks are flags for what its id may not tell: a capital, a digit, or that it occurs in both names.
"""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsre_model.errors import DsreError
from dsre_model.features.lists import concatenated_ranges, nest, offsets_of, unnest
from dsre_model.schema import BAGS, SPAN_COLUMNS, TYPE_COLUMNS

PAD, UNK, FIRST_WORD = 0, 1, 2
MAX_DISTANCE = 30
SEGMENTS = 3
CAPITAL, DIGIT, IN_BOTH_NAMES = MARKS = (1, 2, 4)  # what a token's id may not tell
MENTIONS_AT_ONCE = 20_000  # their tokens pass through 64-bit arrays

_PER_PAIR = ("head_id", "tail_id", "relations", *TYPE_COLUMNS)


def normal_form(token: str, lowercase: bool) -> str:
    """Return the token as the vocabulary spells it."""
    return unicodedata.normalize("NFC", token.lower() if lowercase else token)


@dataclass(frozen=True)
class WordFeaturiser:
    """Turns mentions into bags with a model's vocabulary. Word i has the id FIRST_WORD + i."""

    words: Sequence[str]
    lowercase: bool

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, FIRST_WORD)}

    @property
    def unknown_ids(self) -> list[int]:
        """Return the ids that stand for text outside the vocabulary."""
        return [UNK]

    def lookup(self, token: str) -> list[int]:
        """Return the token's id, or an id for each word of an underscore-joined name that the vocabulary lacks."""
        word = normal_form(token, self.lowercase)
        if known := self._ids.get(word):
            return [known]
        return [self._ids.get(part, UNK) for part in word.split("_") if part] or [UNK]

    def bags(self, mentions: pa.Table, sizes: np.ndarray | None = None) -> pa.Table:
        """Return a bag for each pair, sorted by their ids. Without a `relations` column, all are NA.

        With `sizes`, the bags are instead runs of that many consecutive mentions, in the order given.
        """
        if missing := {"head_id", "tail_id", "tokens", *SPAN_COLUMNS} - set(mentions.column_names):
            raise DsreError(f"The mentions lack {', '.join(sorted(missing))}.\nAdd these columns.")
        if not hasattr(mentions["tokens"].type, "value_type"):
            raise DsreError(f"The mentions' tokens are of type {mentions['tokens'].type}.\nGive lists of strings.")
        starts = range(0, len(mentions), MENTIONS_AT_ONCE)
        return bagged((self.encode(mentions.slice(at, MENTIONS_AT_ONCE)) for at in starts), sizes)

    def encode(self, mentions: pa.Table) -> pa.Table:
        """Return a row for each mention, with integer features in place of its tokens and spans."""
        tokens, lengths = unnest(mentions["tokens"])
        spans = np.stack([mentions[name].to_numpy() for name in SPAN_COLUMNS], axis=1).astype(np.int64)
        starts, ends = spans[:, 0::2], spans[:, 1::2]
        if tokens.null_count:
            raise DsreError("A mention has a token that is null.\nGive lists of strings.")
        if not ((starts >= 0) & (starts < ends) & (ends <= lengths[:, None])).all():
            raise DsreError("A mention has a span that is empty or outside its tokens. Spans are half-open.")
        token_ids, marks, lengths, spans = self._token_ids(tokens.dictionary_encode(), lengths, spans)
        segment_starts, segment_ends = _segments(lengths, spans)
        features = {
            "token_ids": nest(token_ids, lengths),
            "marks": nest(marks, lengths),
            "head_distances": nest(_distances(lengths, spans[:, 0], spans[:, 1]), lengths),
            "tail_distances": nest(_distances(lengths, spans[:, 2], spans[:, 3]), lengths),
            "segment_starts": nest(segment_starts.ravel(), np.full(len(lengths), SEGMENTS)),
            "segment_ends": nest(segment_ends.ravel(), np.full(len(lengths), SEGMENTS)),
        }
        for name in _PER_PAIR:
            kind = BAGS.field(name).type
            features[name] = mentions[name].cast(kind) if name in mentions.column_names else pa.nulls(len(spans), kind)
        return pa.table(features)

    def _token_ids(self, tokens: pa.DictionaryArray, lengths: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, ...]:
        """Look up each distinct token once. A token may become several ids, so lengths and spans move."""
        ids, widths = unnest(pa.array(map(self.lookup, tokens.dictionary.to_pylist()), pa.list_(pa.int32())))
        which, marks = tokens.indices.to_numpy(), _marks(tokens, lengths, spans)
        if len(ids) == len(widths):
            return ids.to_numpy()[which], marks, lengths, spans
        token_ids = nest(ids, widths).take(tokens.indices)
        moved, offsets = token_ids.offsets.to_numpy().astype(np.int64), offsets_of(lengths)
        first, marks = offsets[:-1, None], marks.repeat(widths[which])
        return token_ids.flatten().to_numpy(), marks, np.diff(moved[offsets]), moved[first + spans] - moved[first]

    def save(self, path: Path) -> None:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        path.write_text(json.dumps(stored | {"words": list(self.words)}), encoding="utf-8")

    @staticmethod
    def load(path: Path) -> "WordFeaturiser":
        stored = json.loads(path.read_bytes())
        return (PieceFeaturiser if "tokenizer" in stored else WordFeaturiser)(**stored)


@dataclass(frozen=True)
class PieceFeaturiser(WordFeaturiser):
    """Uses a transformer's vocabulary, in which a token is one or more word pieces."""

    tokenizer: str  # as the tokenizers library saves it

    @cached_property
    def splitter(self) -> Any:
        return piece_splitter(self.tokenizer)

    @property
    def unknown_ids(self) -> list[int]:
        model = json.loads(self.tokenizer)["model"]
        own = self.splitter.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        return [UNK] if own is None else [UNK, FIRST_WORD + own]

    def lookup(self, token: str) -> list[int]:
        pieces = self.splitter.encode(f" {token.replace('_', ' ').strip() or token}", add_special_tokens=False).ids
        return [FIRST_WORD + piece for piece in pieces] or [UNK]


def piece_splitter(saved: str) -> Any:
    """Return a saved tokenizer of the tokenizers library, set to give all of a text's pieces and nothing else."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(saved)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
    return tokenizer


def _marks(tokens: pa.DictionaryArray, lengths: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return each token's bits of CAPITAL, DIGIT and IN_BOTH_NAMES."""

    def has(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(tokens.dictionary, pattern).to_numpy(zero_copy_only=False)

    which, offsets = tokens.indices.to_numpy(), offsets_of(lengths)[:-1]
    marks = (CAPITAL * has(r"^\p{Lu}") + DIGIT * has(r"\d")).astype(np.int8)[which]
    sizes = (spans[:, 1::2] - spans[:, 0::2]).T
    indices = [concatenated_ranges(offsets + start, size) for start, size in zip(spans[:, 0::2].T, sizes, strict=True)]
    mention = np.arange(len(lengths)) * len(tokens.dictionary)
    words = [mention.repeat(size) + which[at] for at, size in zip(indices, sizes, strict=True)]
    for at, own, other in zip(indices, words, words[::-1], strict=True):
        marks[at[np.isin(own, other)]] |= IN_BOTH_NAMES
    return marks


def bagged(parts: Iterable[pa.Table], sizes: np.ndarray | None = None) -> pa.Table:
    """Group the mentions that `WordFeaturiser.encode` returned into bags, by pair or else in runs of these `sizes`."""
    if not (filled := [part for part in parts if len(part)]):
        return BAGS.empty_table()
    mentions = pa.concat_tables(filled)
    order, sizes = _group_by_pair(mentions) if sizes is None else (pa.array(np.arange(len(mentions))), sizes)
    firsts = order.take(offsets_of(sizes)[:-1])
    columns = {
        name: mentions[name].take(firsts)
        if name in _PER_PAIR
        else nest(mentions[name].take(order).combine_chunks(), sizes)
        for name in BAGS.names
    }
    return pa.table(columns | {"relations": _labels(mentions["relations"].take(order), sizes)}, BAGS)


def _group_by_pair(mentions: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """Return the order that sorts the mentions by pair, and each pair's number of mentions."""
    order = pc.sort_indices(mentions, [("head_id", "ascending"), ("tail_id", "ascending")])
    heads, tails = mentions["head_id"].take(order), mentions["tail_id"].take(order)
    changes = pc.or_(pc.not_equal(heads[1:], heads[:-1]), pc.not_equal(tails[1:], tails[:-1])).to_numpy()
    return order, np.diff(np.concatenate([[0], np.flatnonzero(changes) + 1, [len(mentions)]]))


def _labels(relations: pa.ChunkedArray, sizes: np.ndarray) -> pa.Array:
    """Return the sorted union of the labels of each bag's mentions."""
    labels, counts = unnest(relations.fill_null([]))
    names = labels.unique().sort()
    bags, width = np.repeat(np.arange(len(sizes)), sizes).repeat(counts), max(len(names), 1)
    bags, which = np.divmod(np.unique(bags * width + pc.index_in(labels, names).to_numpy()), width)
    return nest(names.take(which), np.bincount(bags, minlength=len(sizes)))


def _distances(lengths: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each token's signed distance from the nearer end of the name, which is 0 inside the name."""
    steps = np.ones(lengths.sum(), np.int32)  # from each token to the next, so that the distance is their running sum
    offsets = offsets_of(lengths)[:-1]
    steps[concatenated_ranges(offsets + starts + 1, ends - starts - 1)] = 0
    steps[offsets] = -starts - np.append(0, lengths - ends)[:-1]
    return steps.cumsum(dtype=np.int32).clip(-MAX_DISTANCE, MAX_DISTANCE).astype(np.int8)


def _segments(lengths: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of the three segments. They share the names, so none is empty even if names nest."""
    starts, ends = np.sort(spans[:, 0::2], axis=1), np.sort(spans[:, 1::2], axis=1)
    return (
        np.column_stack([np.zeros_like(lengths), starts]).astype(np.int32),
        np.column_stack([ends, lengths]).astype(np.int32),
    )


def embedding_table(vectors: np.ndarray) -> np.ndarray:
    """Return the word vectors at unit length, after a zero row for PAD and their mean for UNK."""
    table = np.zeros((FIRST_WORD + len(vectors), vectors.shape[1]), np.float32)  # filled in place, as it may be large
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)
    table[UNK] = np.divide(vectors, lengths[:, None], out=table[FIRST_WORD:]).mean(axis=0)
    return table
