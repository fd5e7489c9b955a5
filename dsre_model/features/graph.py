"""Compute a pair's KB neighbourhood, which is each entity's roles and the paths from head to tail.

A role is a relation in one direction. The pair's own facts, in both directions, are always hidden, since in training
they are its labels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dsre_model.features.hashes import entity_hashes, indices_in, pair_hashes
from dsre_model.features.lists import concatenated_ranges, offsets_of
from dsre_model.kernels.paths import ROLES, find_paths, volumes

_TWO_HOPS, _THREE_HOPS = ROLES + 1, (ROLES + 1) ** 2  # the lowest codes of the kinds of path of these lengths

# These came with the model's defaults, and no measurement of any one is recorded.
_FEWEST_PAIRS = (3, 20)  # the training pairs that a kind of two, or of three, hops needs in order to get a vector
_MOST_KINDS = 10_000  # bounds the table of those vectors
# A kind's strength is scale * log(1 + gain * weight). The log keeps many parallel paths from swamping the other inputs.
_TWO_HOP_GAIN = 3
_THREE_HOP_GAIN = 10  # higher, since a longer path's weight is a product of more factors below 1
_THREE_HOP_SCALE = 0.7  # against 1 for two hops, since a longer path is weaker evidence


class Paths(NamedTuple):
    """Each entry sums the paths of one kind, which is a sequence of roles, from one pair's head to its tail."""

    pairs: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray


class Neighbourhood(NamedTuple):
    """Holds the KB features of some pairs."""

    roles: np.ndarray  # (pairs, 2, roles): how many facts the head and the tail have in each
    path_offsets: np.ndarray  # where each pair's paths start, and last their total
    path_kinds: np.ndarray  # as indices into `Graph.kinds`
    path_strengths: np.ndarray


@dataclass(frozen=True)
class Graph:
    """Holds the KB as adjacency lists. The fields' names are keys in stored models."""

    entities: np.ndarray  # their hashes, sorted
    offsets: np.ndarray  # where each one's edges start. A fact is two edges, one from each end
    targets: np.ndarray
    roles: np.ndarray  # for relation r, 2r on the edge from head to tail, and 2r + 1 on the edge back
    kinds: np.ndarray  # the sorted codes of the kinds of path that the model has weights for

    @classmethod
    def of(cls, facts: pa.Table, held_out: pa.Table) -> "Graph":
        """Build the graph without the facts of the `held_out` pairs. All but the commonest relations count as one."""
        hashes = entity_hashes(facts)
        kept = (hashes[0] != hashes[1]) & ~np.isin(pair_hashes(hashes), pair_hashes(entity_hashes(held_out)))
        names = facts["relation"].filter(kept).combine_chunks().dictionary_encode()
        which = names.indices.to_numpy()
        entities, numbers = np.unique(hashes[:, kept], return_inverse=True)
        heads, tails = numbers.reshape(2, -1)
        distinct = np.unique(np.stack([heads * len(entities) + tails, which]), axis=1)
        (heads, tails), which = np.divmod(distinct[0], max(len(entities), 1)), distinct[1]
        by_name = names.dictionary.to_numpy(zero_copy_only=False).argsort()
        commonest = by_name[np.argsort(-np.bincount(which, minlength=len(by_name))[by_name], kind="stable")]
        relations = commonest.argsort().clip(max=ROLES // 2 - 1)[which]
        sources, targets = np.append(heads, tails), np.append(tails, heads)
        roles = np.append(2 * relations, 2 * relations + 1)
        order = np.lexsort((roles, targets, sources))
        offsets = offsets_of(np.bincount(sources, minlength=len(entities)))
        return cls(entities, offsets, targets[order].astype(np.int32), roles[order].astype(np.int16), np.zeros(0, int))

    def paths(self, hashes: np.ndarray, hops: int) -> Paths:
        """Return the paths of up to `hops` facts between the entities of each pair. `hashes` is (2, pairs)."""
        heads, tails = np.ascontiguousarray(indices_in(self.entities, hashes))
        return Paths(*find_paths(*self._edges, heads, tails, hops))

    def with_common_kinds(self, paths: Paths) -> "Graph":
        """Return the graph with `kinds` set to those that enough of the training pairs have."""
        kinds, counts = np.unique(paths.kinds, return_counts=True)
        common = (kinds >= _TWO_HOPS) & (counts >= np.where(kinds < _THREE_HOPS, *_FEWEST_PAIRS))
        return replace(self, kinds=np.sort(kinds[common][np.argsort(-counts[common], kind="stable")[:_MOST_KINDS]]))

    @cached_property
    def role_count(self) -> int:
        return int(self.roles.max(initial=1)) + 1

    def neighbourhood(self, hashes: np.ndarray, paths: Paths) -> Neighbourhood:
        """Return the pairs' role counts and path strengths. `paths` is what `Graph.paths` returned for `hashes`."""
        rows = indices_in(self.entities, hashes)
        (role_offsets, own_roles, counts), roles = (
            self._role_counts,
            np.zeros((hashes.size, self.role_count), np.float32),
        )
        known = np.flatnonzero(rows.T >= 0)
        starts = role_offsets[rows.T.ravel()[known]]
        lengths = role_offsets[rows.T.ravel()[known] + 1] - starts
        indices = concatenated_ranges(starts, lengths)
        roles[known.repeat(lengths), own_roles[indices]] = counts[indices]

        pairs, kinds, weights = paths
        is_own = kinds < _TWO_HOPS  # a path of one hop is the pair's own fact, so it is taken out of the role counts
        roles[2 * pairs[is_own], kinds[is_own] - 1] -= weights[is_own]
        roles[2 * pairs[is_own] + 1, (kinds[is_own] - 1) ^ 1] -= weights[is_own]

        two_hops, three_hops = np.log1p(_TWO_HOP_GAIN * weights), _THREE_HOP_SCALE * np.log1p(_THREE_HOP_GAIN * weights)
        strengths = np.where(kinds < _THREE_HOPS, two_hops, three_hops)
        kinds = indices_in(self.kinds, kinds)
        learnt = np.flatnonzero(kinds >= 0)
        learnt = learnt[np.lexsort((kinds[learnt], pairs[learnt]))]  # one order, whichever entity the search began at
        offsets = offsets_of(np.bincount(pairs[learnt], minlength=hashes.shape[1]))
        by_pair = roles.reshape(-1, 2, self.role_count)
        return Neighbourhood(by_pair, offsets, kinds[learnt], strengths[learnt].astype(np.float32))

    @cached_property
    def _role_keys(self) -> tuple[np.ndarray, ...]:
        """Return the distinct (entity, role) keys, each edge's index among them, and each key's number of edges."""
        sources = np.repeat(np.arange(len(self.entities)), np.diff(self.offsets))
        return np.unique(sources * ROLES + self.roles, return_inverse=True, return_counts=True)

    @cached_property
    def _role_counts(self) -> tuple[np.ndarray, ...]:
        """Return each entity's number of edges in each role, as offsets, roles and counts."""
        keys, _, counts = self._role_keys
        return offsets_of(np.bincount(keys // ROLES, minlength=len(self.entities))), keys % ROLES, counts

    @cached_property
    def _edges(self) -> tuple[np.ndarray, ...]:
        """Return the arrays that `find_paths` searches."""
        keys, of_edge, counts = self._role_keys
        of_reverse = keys.searchsorted(self.targets.astype(np.int64) * ROLES + (self.roles ^ 1))
        arrays = (self.offsets, self.targets, self.roles.astype(np.int64), counts[of_edge] ** -0.5)
        return *arrays, counts[of_reverse] ** -0.5, volumes(self.offsets, self.targets)
