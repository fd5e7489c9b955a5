"""Compute what the text says of a pair's two entities, which is their types, their names and the words around them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from dsre_model.features.hashes import indices_in, pair_hashes, text_hashes
from dsre_model.features.lists import flattened, offsets_of, unnest
from dsre_model.features.words import FIRST_WORD, MARKS
from dsre_model.schema import TYPE_COLUMNS

_COMMON_WORDS = 20_000  # the first of a vocabulary, whose vectors are the best trained
_NAME_SIZE = 50  # names and profiles keep only this many principal components of a word vector
_MOST_TYPES = 64  # each is an input for the head and for the tail; rarer ones count as no type
_BEFORE, _AFTER = 3, 5  # how many words before and after a name go into its profile
_RIDGE = 1e-3  # this share of the mean variance is added to each axis's, so that whitening does not blow up noise

# These scales bring the groups of inputs to comparable sizes. They came with the model's defaults, and no measurement
# of any one is recorded. Stored models were trained with them, so changing one changes those models' scores.
_LOG_RANK_DIVISOR = 22  # keeps the log of a word's rank near 0.5 at most: log(60,000) is 11
_MARK_SCALE = 0.5  # a mark that is set has this value, beside a word vector of length about 1
_NAME_SCALE = 2  # a whitened vector's components are well below 1
_NAME_PRODUCT_SCALE = 10  # and products of two such components are smaller still
_PROFILE_SCALE = 8  # a mean of many words is far shorter than one word's vector
_LOG_COUNT_DIVISOR = 2  # for the logs of an entity's numbers of pairs and sentences, which reach several units


def whitened(embeddings: np.ndarray) -> np.ndarray:
    """Return the word vectors after PCA whitening, strongest axis first, with a last column for the word's log rank.

    The vectors are never trained, so every direction must be large enough to use as it is.
    """
    common = embeddings[FIRST_WORD:_COMMON_WORDS].astype(np.float64)
    centre, size = common.mean(axis=0), embeddings.shape[1]
    variances, axes = (
        part[..., ::-1] for part in np.linalg.eigh((common - centre).T @ (common - centre) / len(common))
    )
    scales = (size * (variances + _RIDGE * variances.mean() + 1e-12)) ** -0.5
    table = np.zeros((len(embeddings), size + 1), np.float32)
    table[FIRST_WORD:, :-1] = (embeddings[FIRST_WORD:] - centre.astype(np.float32)) @ (axes * scales).astype(np.float32)
    table[:, -1] = np.log1p(np.arange(len(table))) / _LOG_RANK_DIVISOR
    return table


# Row m has a column for each mark, which is nonzero if m has that bit.
MARK_VECTORS = _MARK_SCALE * (np.arange(2 ** len(MARKS))[:, None] & MARKS > 0).astype(np.float32)


class WordMeans:
    """Averages the word vectors in and around the entities' names, for each of some bags."""

    def __init__(self, bags: pa.Table, table: np.ndarray) -> None:
        sentences, self.sizes = unnest(bags["token_ids"])
        ids, lengths = unnest(sentences)
        self.ids, self.marks = ids.to_numpy(), flattened(bags["marks"])
        self.distances = [flattened(bags[name]) for name in ("head_distances", "tail_distances")]
        self.sentence_offsets = offsets_of(lengths)
        self.bag_starts, self.table = self.sentence_offsets[offsets_of(self.sizes)[:-1]], table

    def names(self) -> np.ndarray:
        """Return each name's mean, last and first word and its log length, and then the product of the two means."""
        sides = []
        for distances in self.distances:
            indices = np.flatnonzero(distances == 0)
            bounds = indices.searchsorted(self.sentence_offsets)
            counts = np.diff(indices.searchsorted(self.bag_starts), append=len(indices))
            edges = [self._means(indices[at], self.sizes) for at in (bounds[1:] - 1, bounds[:-1])]
            sides.append(
                np.column_stack([self._means(indices, counts), *edges, np.log(counts / self.sizes, dtype=np.float32)])
            )
        size = min(_NAME_SIZE, self.table.shape[1] - 1)
        product = sides[0][:, :size] * sides[1][:, :size]
        head, tail = (_NAME_SCALE * side for side in sides)
        return _to_fp16(np.column_stack([head, tail, _NAME_PRODUCT_SCALE * product, product.sum(axis=1)]))

    def neighbours(self) -> np.ndarray:
        """Return what each bag adds to the profiles of its head and its tail, as (2, bags, size).

        A row holds a 1 that counts the pair, the bag's size, and the mean words just before and just after the name.
        """
        sides = []
        for distances in self.distances:
            before = self._means(np.flatnonzero((distances < 0) & (distances >= -_BEFORE)), self.sizes * _BEFORE)
            after = self._means(np.flatnonzero((distances > 0) & (distances <= _AFTER)), self.sizes * _AFTER)
            sides.append(np.column_stack([np.ones(len(before)), self.sizes, before, after]).astype(np.float32))
        return np.stack(sides)

    def _means(self, indices: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        """Return each bag's sum of the vectors of the tokens at `indices`, divided by its divisor."""
        starts = torch.from_numpy(indices.searchsorted(self.bag_starts))
        words, marks = (
            functional.embedding_bag(
                torch.from_numpy(ids[indices].astype(np.int64)), torch.from_numpy(table), starts, mode="sum"
            ).numpy()
            for ids, table in ((self.ids, self.table), (self.marks, MARK_VECTORS))
        )
        sums = np.column_stack([words[:, :-1][:, :_NAME_SIZE], words[:, -1], marks])
        return sums / divisors[:, None].astype(np.float32)


@dataclass(frozen=True)
class Profiles:
    """Holds the words around each entity in the training text, summed over its pairs. No label goes into them."""

    entities: np.ndarray  # their hashes, sorted
    sums: np.ndarray  # (entities, size), of what `WordMeans.neighbours` returns
    # (2, pairs, size): what each training pair added to the sums of its entity with the lower hash, and of the other
    shares: np.ndarray | None = None  # format 2 did not keep them

    @classmethod
    def of(cls, hashes: np.ndarray, neighbours: np.ndarray) -> "Profiles":
        """Sum the training pairs' `neighbours` by entity."""
        once = np.unique(pair_hashes(hashes), return_index=True)[1]  # a pair's reverse has the same sentences
        entities, rows = np.unique(hashes[:, once], return_inverse=True)
        sums = np.zeros((len(entities), neighbours.shape[2]), np.float32)
        np.add.at(sums, rows.ravel(), neighbours[:, once].reshape(rows.size, -1))
        return cls(entities, sums, neighbours[hashes[:, once].argsort(axis=0), once].astype(np.float32))

    def leave_one_out(self, hashes: np.ndarray, indices: np.ndarray, words: WordMeans) -> np.ndarray:
        """Return the entities' profiles without the pair's own contribution, as (pairs, 2, size).

        A training pair thus looks like a new one. `indices` has each pair's index among the training pairs, in the
        order of their hashes, or -1.
        """
        rows = indices_in(self.entities, hashes)
        # Without the shares, the pair's sentences of today must stand in for those of training.
        own = words.neighbours() if self.shares is None else self.shares[hashes.argsort(axis=0), indices]
        sums = self.sums[rows] - own * (indices >= 0)[:, None]
        pairs = sums[..., :1]
        log_counts = np.log1p(sums[..., :2].clip(min=0)) / _LOG_COUNT_DIVISOR
        mean_words = _PROFILE_SCALE * sums[..., 2:] / (pairs.clip(min=0) + 1)  # the 1 shrinks rare entities' means
        profiles = np.concatenate([log_counts, mean_words], axis=2)
        return _to_fp16((profiles * ((rows >= 0)[..., None] & (pairs > 0))).transpose(1, 0, 2))


def _to_fp16(values: np.ndarray) -> np.ndarray:
    """Convert to fp16, since training holds a row for every pair. torch does this over ten times faster than numpy."""
    return torch.from_numpy(values).half().contiguous().numpy()


def type_hashes(bags: pa.Table) -> np.ndarray:
    """Return the hashes of the head's and the tail's types, as (bags, 2), with 0 for no type."""
    columns = [bags[name] for name in TYPE_COLUMNS]
    return np.stack([text_hashes(column.fill_null("")) * column.is_valid().to_numpy() for column in columns], axis=1)


def common_types(bags: pa.Table) -> np.ndarray:
    """Return the sorted hashes of the most frequent entity types."""
    hashes = type_hashes(bags)
    types, counts = np.unique(hashes[hashes > 0], return_counts=True)
    return np.sort(types[np.argsort(-counts, kind="stable")[:_MOST_TYPES]])
