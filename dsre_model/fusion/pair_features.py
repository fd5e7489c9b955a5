"""Compute the features that the fusion model has for a pair, besides its sentences."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dsre_model.batches import Ranges
from dsre_model.evaluation.metrics import facts_of
from dsre_model.features.bags import bag_sizes
from dsre_model.features.entities import Profiles, WordMeans, common_types, type_hashes
from dsre_model.features.graph import Graph, Paths
from dsre_model.features.hashes import indices_in, pair_hashes
from dsre_model.schema import FACTS, PAIR, VALUE_TYPES
from dsre_model.settings import FusionSettings
from dsre_model.training.loop import TrainingState
from dsre_model.training.states import State, merge_states, sub_state


class PairFeatures(NamedTuple):
    """Holds a row of features for each pair. A feature that the settings leave out has no columns."""

    sizes: Tensor  # each bag's number of mentions, before training samples a few
    names: Tensor
    types: Tensor  # (pairs, 2, types), for the head and the tail
    profiles: Tensor  # (pairs, 2, size)
    roles: Tensor  # (pairs, 2, roles)
    path_starts: Tensor
    path_counts: Tensor
    path_kinds: Tensor  # of all the pairs, end to end
    path_strengths: Tensor

    def of(self, rows: Tensor) -> "PairFeatures":
        """Return the features of the pairs in these rows, with the dense ones as float32."""
        counts = self.path_counts[rows]
        paths = Ranges.of(self.path_starts[rows], counts, int(counts.sum()))
        dense = (part.index_select(0, rows).float() for part in self[:5])
        return PairFeatures._make(
            [*dense, paths.starts, counts, self.path_kinds[paths.indices], self.path_strengths[paths.indices]]
        )

    def to(self, device: torch.device) -> "PairFeatures":
        return PairFeatures._make(part.to(device) for part in self)

    def without_entities(self, hidden: Tensor) -> "PairFeatures":
        """Return the features as if the `hidden` entities, (pairs, 2), were in neither the KB nor the training text."""
        shown = ~hidden[..., None]
        strengths = self.path_strengths * (~hidden.any(dim=1)).repeat_interleave(self.path_counts)
        return self._replace(profiles=self.profiles * shown, roles=self.roles * shown, path_strengths=strengths)


@dataclass(frozen=True)
class FittedFeatures:
    """Holds what is counted from the training data and not learnt. It is saved with the model."""

    words: np.ndarray  # the whitened word vectors
    types: np.ndarray  # the hashes of the entity types that are features
    pairs: np.ndarray  # the hashes of the training pairs, sorted
    profiles: Profiles
    graph: Graph

    @classmethod
    def fit_transform(
        cls, training: TrainingState, hashes: np.ndarray, words: np.ndarray, settings: FusionSettings
    ) -> tuple["FittedFeatures", PairFeatures]:
        """Fit on the training bags, and return their features too, since both need the costly search for paths."""
        no_facts = FACTS.empty_table()
        bags, graph, paths = training.bags, Graph.of(no_facts, no_facts), None
        if settings.graph_hops:
            # A date or a number joins all the entities that share it, and says nothing of them.
            has_value = pc.is_in(bags["tail_type"], pa.array(VALUE_TYPES))
            sources = [
                facts_of(bags.select([*PAIR, "relations"]).filter(pc.invert(has_value))),
                *([training.kb] if training.kb else []),
            ]
            facts = pa.concat_tables(each.select(FACTS.names).cast(FACTS) for each in sources)
            graph = Graph.of(facts, training.held_out or no_facts)
            paths = graph.paths(hashes, settings.graph_hops)
            graph = graph.with_common_kinds(paths)
        neighbours = WordMeans(bags, words).neighbours() if settings.reads_profiles else np.zeros((*hashes.shape, 0))
        types = common_types(bags)[: None if settings.reads_types else 0]
        fitted = cls(words, types, np.unique(pair_hashes(hashes)), Profiles.of(hashes, neighbours), graph)
        return fitted, fitted.transform(bags, hashes, settings, paths)

    def folds(self, hashes: np.ndarray, count: int) -> np.ndarray:
        """Return the member that leaves out each training pair, or -1 for a new pair or with only one member."""
        fold = (pair_hashes(hashes) % np.uint64(count)).astype(int)
        return np.where((self._indices(hashes) >= 0) & (count > 1), fold, -1)

    def _indices(self, hashes: np.ndarray) -> np.ndarray:
        """Return each pair's index among the training pairs, or -1."""
        return indices_in(self.pairs, pair_hashes(hashes))

    def transform(
        self, bags: pa.Table, hashes: np.ndarray, settings: FusionSettings, paths: Paths | None = None
    ) -> PairFeatures:
        """Return the features of these bags. Give their `paths` if those have been found already."""
        means = WordMeans(bags, self.words)
        features = self._own_features(bags, means, settings)
        if settings.reads_profiles:
            profiles = self.profiles.leave_one_out(hashes, self._indices(hashes), means)
            features = features._replace(profiles=torch.from_numpy(profiles))
        if settings.graph_hops:
            found = self.graph.neighbourhood(hashes, paths or self.graph.paths(hashes, settings.graph_hops))
            features = features._replace(
                roles=torch.from_numpy(found.roles),
                path_starts=torch.from_numpy(found.path_offsets[:-1]),
                path_counts=torch.from_numpy(np.diff(found.path_offsets)),
                path_kinds=torch.from_numpy(found.path_kinds),
                path_strengths=torch.from_numpy(found.path_strengths),
            )
        return features

    def transform_as_unseen(self, bags: pa.Table, settings: FusionSettings) -> PairFeatures:
        """Return the features of these bags as if their entities were in neither the KB nor the training text."""
        return self._own_features(bags, WordMeans(bags, self.words), settings)

    def _own_features(self, bags: pa.Table, means: WordMeans, settings: FusionSettings) -> PairFeatures:
        """Return the features that come from the bags alone, with blank profiles, roles and paths."""
        pairs, zero = len(bags), torch.zeros(())  # expanded, so that blank features take no memory
        return PairFeatures(
            sizes=torch.from_numpy(bag_sizes(bags)),
            names=torch.from_numpy(means.names()) if settings.reads_names else zero.expand(pairs, 0),
            types=torch.from_numpy(type_hashes(bags)[..., None] == self.types),
            profiles=zero.expand(pairs, 2, self.profiles.sums.shape[1] if settings.reads_profiles else 0),
            roles=zero.expand(pairs, 2, self.graph.role_count if settings.graph_hops else 0),
            path_starts=torch.zeros(pairs, dtype=torch.int64),
            path_counts=torch.zeros(pairs, dtype=torch.int64),
            path_kinds=torch.zeros(0, dtype=torch.int64),
            path_strengths=torch.zeros(0),
        )

    def state(self) -> State:
        parts = {name: _arrays(getattr(self, name)) for name in ("profiles", "graph")}
        return {"words": self.words, "types": self.types, "pairs": self.pairs, **merge_states(parts)}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> "FittedFeatures":
        profiles, graph = Profiles(**sub_state(state, "profiles")), Graph(**sub_state(state, "graph"))
        return cls(state["words"], state["types"], state["pairs"], profiles, graph)


def _arrays(holder: Any) -> State:
    return {field.name: array for field in fields(holder) if (array := getattr(holder, field.name)) is not None}
