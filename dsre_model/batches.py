"""Pack bags into batches of flat arrays with offsets, with no padding to a common length.

The data moves to the device once. The host works out each batch's sizes, so making one never waits for the device.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dsre_model.errors import DsreError
from dsre_model.features.lists import concatenated_ranges, flattened, offsets_of, unnest
from dsre_model.features.words import MAX_DISTANCE, PAD, SEGMENTS


class Ranges(NamedTuple):
    """Holds ranges of indices laid end to end, and reduces values by range.

    A selector gets one range for each bag. The `values` that the methods take have a row for each index.
    """

    indices: Tensor
    owner: Tensor  # the range that each index belongs to
    real: Tensor  # false for padding
    starts: Tensor  # where each range begins in `indices`

    @classmethod
    def of(cls, firsts: Tensor, lengths: Tensor, total: int) -> "Ranges":
        """Return the ranges with these first indices and lengths. The last index repeats to fill up to `total`."""
        ends = lengths.cumsum(0)
        starts, indices = ends - lengths, torch.arange(total, device=ends.device)
        if ends.is_cpu and ends[-1] == total:  # a GPU cannot be asked this without waiting for it
            inside, owner = indices, torch.repeat_interleave(lengths, output_size=total)
        else:
            inside = torch.minimum(indices, ends[-1] - 1)
            owner = torch.searchsorted(ends, inside, right=True)
        return cls(inside + (firsts - starts).index_select(0, owner), owner, inside == indices, starts)

    def sum(self, values: Tensor) -> Tensor:
        """Return each range's total, as (ranges, columns)."""
        return values.new_zeros(len(self.starts), values.shape[1]).index_add(0, self.owner, values * self.real[:, None])

    def normalised(self, values: Tensor) -> Tensor:
        """Return each row divided by the total of its range."""
        return values / self.sum(values).index_select(0, self.owner)

    def highest(self, values: Tensor) -> Tensor:
        """Return, for each row, the column-wise maximum of its range."""
        return self._reduced(values, "amax", -torch.inf).index_select(0, self.owner)

    def first_highest(self, values: Tensor) -> Tensor:
        """Return the first row that has the maximum, for each range and column."""
        rows, last = torch.arange(len(values), dtype=torch.int32, device=values.device)[:, None], len(values) - 1
        return self._reduced(torch.where(values == self.highest(values), rows, last), "amin", last)

    def _reduced(self, values: Tensor, how: str, start: float) -> Tensor:
        into = values.new_full((len(self.starts), values.shape[1]), start)
        return into.scatter_reduce_(0, self.owner[:, None].expand_as(values), values, how)


class Sizes(NamedTuple):
    """Counts what a batch holds. On a GPU the counts may be rounded up, so that many batches have one shape."""

    mentions: int
    tokens: int  # with each sentence's margins
    pooled: int  # tokens summed over segments, which overlap
    labels: int
    attended: int  # mentions summed over labels


@dataclass(frozen=True)
class Sentences:
    """Holds a batch's sentences end to end, each between margins of PAD that are wide enough for the window."""

    words: Tensor  # (tokens,)
    head_positions: Tensor  # (tokens,): distance + MAX_DISTANCE
    tail_positions: Tensor
    segment_starts: Tensor  # (mentions, 3), into the tokens
    segment_lengths: Tensor
    pooled: int
    marks: Tensor | None = None  # (tokens,), for the models that read them


@dataclass(frozen=True)
class Batch:
    """Holds the inputs of one step. In training a query is one label of one bag, and in scoring each bag is one."""

    sentences: Sentences
    bag_ranges: Ranges  # for each query, the rows of its bag's sentences
    labels: Tensor  # (queries,)
    label_sets: Tensor  # (queries, classes): all the labels of the query's bag
    real: Tensor  # (queries,): false for the filling
    bags: int


class PackedBags:
    """Holds a table of bags as flat tensors on one device."""

    def __init__(self, bags: pa.Table, vocabulary: int, window: int, device: torch.device, with_marks: bool = False):
        self.device = device
        token_ids, self.bag_lengths = unnest(bags["token_ids"])
        words, lengths = unnest(token_ids)
        margin = window // 2
        offsets = offsets_of(lengths + 2 * margin)
        inner = concatenated_ranges(offsets[:-1] + margin, lengths)

        def positions(column: str) -> Tensor:
            distances = np.zeros(offsets[-1], np.int8)
            distances[inner] = flattened(bags[column])
            first, last = offsets[:-1] + margin, offsets[1:] - margin - 1
            for step in range(1, margin + 1):  # distances go on counting in the margins
                distances[first - step] = distances[first] - step
                distances[last + step] = distances[last] + step
            return self.tensor(distances.clip(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE)

        padded = np.full(offsets[-1], PAD, np.int32)
        padded[inner] = words.to_numpy()
        if not 0 <= padded.min() <= padded.max() < vocabulary:  # the kernels check no bounds
            raise DsreError("These bags hold token ids outside the model's vocabulary.\nMake them with its featuriser.")
        starts = flattened(bags["segment_starts"]).reshape(-1, SEGMENTS).astype(np.int64)
        segment_lengths = flattened(bags["segment_ends"]).reshape(-1, SEGMENTS) - starts
        bag_offsets = offsets_of(self.bag_lengths)

        self.words, self.marks = self.tensor(padded), None
        if with_marks:
            marks = np.zeros(offsets[-1], np.int8)
            marks[inner] = flattened(bags["marks"])
            self.marks = self.tensor(marks)
        self.head_positions, self.tail_positions = positions("head_distances"), positions("tail_distances")
        self.sentence_ranges = self.tensor(np.stack([offsets[:-1], np.diff(offsets)]))
        self.segment_starts, self.segment_lengths = self.tensor(starts + margin), self.tensor(segment_lengths)
        self.bag_starts = bag_offsets[:-1]
        self.bag_tokens = np.diff(offsets[bag_offsets])
        self.bag_pooled = np.diff(offsets_of(segment_lengths.sum(axis=1))[bag_offsets])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def sentences(self, mentions: Ranges, sizes: Sizes) -> Sentences:
        """Gather the tokens and segments of these mentions."""
        firsts, lengths = self.sentence_ranges.index_select(1, mentions.indices)
        tokens = Ranges.of(firsts, lengths * mentions.real, sizes.tokens)
        return Sentences(
            words=self.words.index_select(0, tokens.indices),
            head_positions=self.head_positions.index_select(0, tokens.indices),
            tail_positions=self.tail_positions.index_select(0, tokens.indices),
            segment_starts=self.segment_starts.index_select(0, mentions.indices) + tokens.starts[:, None],
            segment_lengths=self.segment_lengths.index_select(0, mentions.indices) * mentions.real[:, None],
            pooled=sizes.pooled,
            marks=None if self.marks is None else self.marks.index_select(0, tokens.indices),
        )


class Examples:
    """Holds bags with their label sets, and makes batches of them on demand."""

    def __init__(self, packed: PackedBags, bags: np.ndarray, labels: np.ndarray, counts: np.ndarray, classes: int):
        """Example i is bag `bags[i]` with the next `counts[i]` of the `labels`."""
        self.packed = packed
        lengths = packed.bag_lengths[bags]
        self.sizes = np.stack([lengths, packed.bag_tokens[bags], packed.bag_pooled[bags], counts, counts * lengths], 1)
        self.ranges = packed.tensor(np.stack([packed.bag_starts[bags], lengths, offsets_of(counts)[:-1], counts]))
        self.labels = packed.tensor(labels)
        label_sets = np.zeros((len(bags), classes), bool)
        label_sets[np.repeat(np.arange(len(bags)), counts), labels] = True
        self.label_sets = packed.tensor(label_sets)

    @classmethod
    def labelled(
        cls, packed: PackedBags, relations: pa.ChunkedArray, classes: Sequence[str], joint: bool
    ) -> "Examples":
        """Return one example for each bag if `joint`, or else one for each label of each bag. NA is class 0."""
        names, counts = unnest(relations)
        if unknown := set(names.unique().to_pylist()) - set(classes):
            raise DsreError(f"The bags have the label {min(unknown)!r}.\nAdd it to the model's relations.")
        padded_counts = counts.clip(min=1)
        labels = np.zeros(padded_counts.sum(), np.int64)
        labels[np.repeat(counts > 0, padded_counts)] = pc.index_in(names, pa.array(classes)).to_numpy()
        bags = np.arange(len(counts))
        if joint:
            return cls(packed, bags, labels, padded_counts, len(classes))
        return cls(packed, np.repeat(bags, padded_counts), labels, np.ones_like(labels), len(classes))

    @classmethod
    def unlabelled(cls, packed: PackedBags) -> "Examples":
        """Return one example for each bag, with one query and a placeholder label."""
        bags = np.arange(len(packed.bag_lengths))
        return cls(packed, bags, np.zeros_like(bags), np.ones_like(bags), 1)

    def __len__(self) -> int:
        return len(self.sizes)

    def partition(self, order: np.ndarray, bounds: np.ndarray) -> Iterator[tuple[Tensor, Sizes]]:
        """Yield the example indices and the sizes of each batch. Batch i is `order[bounds[i]:bounds[i + 1]]`."""
        sizes = np.add.reduceat(self.sizes[order], bounds[:-1]).tolist()
        parts = self.packed.tensor(order).split(np.diff(bounds).tolist())
        return zip(parts, map(Sizes._make, sizes), strict=True)

    def batch(self, examples: Tensor, sizes: Sizes) -> Batch:
        """Gather the batch for one item of `partition`."""
        first_mentions, lengths, first_labels, counts = self.ranges.index_select(1, examples)
        mentions = Ranges.of(first_mentions, lengths, sizes.mentions)
        queries = Ranges.of(first_labels, counts, sizes.labels)
        return Batch(
            sentences=self.packed.sentences(mentions, sizes),
            bag_ranges=Ranges.of(mentions.starts[queries.owner], lengths[queries.owner] * queries.real, sizes.attended),
            labels=self.labels[queries.indices],
            label_sets=self.label_sets[examples[queries.owner]],
            real=queries.real,
            bags=len(examples),
        )
