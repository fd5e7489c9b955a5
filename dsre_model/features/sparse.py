"""Extract a mention's sparse lexical features from the words between and around the entities, their order and types.

A feature is a 64-bit hash of its template's name and its values. The words of the names are not features.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from dsre_model.features.bags import bag_sizes
from dsre_model.features.hashes import mixed, text_hash, text_hashes
from dsre_model.features.lists import concatenated_ranges, flattened, offsets_of, unnest
from dsre_model.features.words import PAD, SEGMENTS
from dsre_model.schema import TYPE_COLUMNS

_WINDOW = 2  # words on the outer side of each entity, as in Mintz et al.
_GAP_STEPS = (1, 2, 3, 4, 6, 9, 14, 21, 31)
_BAGS_AT_ONCE = 20_000


@dataclass(frozen=True)
class SparseBags:
    """Holds the mentions' features as a sparse matrix, with the mentions of a bag in consecutive rows."""

    mentions: csr_array  # (mentions, features), of ones
    offsets: np.ndarray  # where each bag's mentions start, and last their total

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def bag_of_mention(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def pooled(self) -> csr_array:
        """Return how many of each bag's mentions have each feature, as (bags, features)."""
        count = self.mentions.shape[0]
        pooling = csr_array((np.ones(count, np.float32), np.arange(count), self.offsets), shape=(len(self), count))
        return pooling @ self.mentions


def common_features(bags: pa.Table, min_count: int, limit: int) -> np.ndarray:
    """Return the sorted hashes of the most frequent features."""
    hashes = np.concatenate([hashes for part in _parts(bags) for _, hashes in _features(part)])
    hashes, counts = np.unique(hashes, return_counts=True)
    hashes, counts = hashes[counts >= min_count], counts[counts >= min_count]
    return np.sort(hashes[np.argsort(-counts, kind="stable")[:limit]])


def sparse_bags(bags: pa.Table, known: np.ndarray) -> SparseBags:
    """Return the bags' features. Column i is the feature whose hash is `known[i]`, and other features are left out."""
    sizes = bag_sizes(bags)
    mentions = vstack([_matrix(part, known) for part in _parts(bags)], format="csr")
    return SparseBags(mentions, offsets_of(sizes))


def _parts(bags: pa.Table) -> Iterator[pa.Table]:
    return (bags.slice(start, _BAGS_AT_ONCE) for start in range(0, max(1, len(bags)), _BAGS_AT_ONCE))


def _matrix(bags: pa.Table, known: np.ndarray) -> csr_array:
    rows, hashes = map(np.concatenate, zip(*_features(bags), strict=True))
    columns = pc.index_in(hashes, pa.array(known)).fill_null(-1).to_numpy()
    found = columns >= 0
    shape = (bag_sizes(bags).sum(), len(known))
    matrix = csr_array((np.ones(found.sum(), np.float32), (rows[found].astype(np.int32), columns[found])), shape=shape)
    matrix.data[:] = 1  # a repeated word was summed
    return matrix


def _features(bags: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each template, the mention and the hash of each of its features."""
    sentences, sizes = unnest(bags["token_ids"])
    token_ids, lengths = unnest(sentences)
    tokens, bounds = token_ids.to_numpy(), offsets_of(lengths)
    starts, ends = (
        flattened(bags[name]).reshape(-1, SEGMENTS) + bounds[:-1, None] for name in ("segment_starts", "segment_ends")
    )
    first_start, second_start, first_end, second_end = starts[:, 1], starts[:, 2], ends[:, 0], ends[:, 1]
    order = flattened(bags["head_distances"])[first_start] == 0
    head_type, tail_type = (np.repeat(text_hashes(bags[name].fill_null("")), sizes) for name in TYPE_COLUMNS)
    types = _feature_hashes("types", order, head_type, tail_type)

    def word_at(indices: np.ndarray) -> np.ndarray:
        return np.where((indices >= bounds[:-1]) & (indices < bounds[1:]), tokens.take(indices, mode="clip"), PAD)

    every = np.arange(len(lengths))
    gaps = (second_start - first_end).clip(min=0)  # names may overlap
    owners, between = np.repeat(every, gaps), concatenated_ranges(first_end, gaps)
    yield every, _feature_hashes("order", order)
    yield every, _feature_hashes("head type", head_type)
    yield every, _feature_hashes("tail type", tail_type)
    yield every, types
    yield every, _feature_hashes("gap", types, np.digitize(gaps, _GAP_STEPS))

    # Mintz et al.'s conjunctions: the types, the whole phrase between, and a window of 0, 1 or 2 words.
    placed = _feature_hashes("placed", tokens[between], between - first_end[owners])
    phrase = np.diff(np.concatenate([np.zeros(1, np.uint64), placed.cumsum()])[offsets_of(gaps)])
    conjunction = _feature_hashes("phrase", types, phrase)
    yield every, conjunction
    for step in range(_WINDOW):
        conjunction = _feature_hashes(
            "window", conjunction, word_at(first_start - 1 - step), word_at(second_end + step)
        )
        yield every, conjunction

    # Whole phrases seldom recur in a small corpus, so their parts are features too.
    yield owners, _feature_hashes("between", order[owners], tokens[between])
    yield owners, _feature_hashes("typed between", types[owners], tokens[between])
    following = np.where(between + 1 < second_start[owners], tokens[between + 1], PAD)
    yield owners, _feature_hashes("bigram", order[owners], tokens[between], following)
    for step in range(_WINDOW):
        inside = gaps > step
        neighbours = {
            "before first": word_at(first_start - 1 - step),
            "after first": np.where(inside, word_at(first_end + step), PAD),
            "before second": np.where(inside, word_at(second_start - 1 - step), PAD),
            "after second": word_at(second_end + step),
        }
        for side, words in neighbours.items():
            yield every, _feature_hashes(f"{side} {step}", types, words)


def _feature_hashes(template: str, *values: np.ndarray) -> np.ndarray:
    hashes = np.full(len(values[0]), text_hash(template), np.uint64)
    for value in values:
        hashes = mixed(hashes ^ value.astype(np.uint64))
    return hashes
