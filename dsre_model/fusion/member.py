"""One network of our own model: attention over the sentences, corrected from what is known of the pair."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.batches import Batch, Sentences
from dsre_model.encoders.cnn import PiecewiseCNN
from dsre_model.encoders.names import ENCODERS
from dsre_model.features.entities import MARK_VECTORS
from dsre_model.features.words import PAD, UNK
from dsre_model.fusion.pair_features import PairFeatures
from dsre_model.losses import LOSSES
from dsre_model.papers.network import dropout
from dsre_model.parts import find_part
from dsre_model.selectors import SELECTORS
from dsre_model.settings import FusionSettings

_PATH_SIZE = 48
_WORD_DROPOUT, _ENTITY_DROPOUT, _PATH_DROPOUT = 0.05, 0.25, 0.1
_MASKING_RATE = (
    0.04  # how often training hides a head, a tail, both, or the types, so that the model can do without them
)


def input_sizes(features: PairFeatures, path_kinds: int) -> dict[str, int]:
    entities = features.names.shape[1] + 2 * (features.types.shape[2] + features.profiles.shape[2])
    return {"entities": entities, "roles": features.roles.shape[2], "path_kinds": path_kinds}


class Member(nn.Module):
    words: Tensor
    marks: Tensor

    def __init__(self, words: Tensor, classes: int, sizes: Mapping[str, int], settings: FusionSettings) -> None:
        super().__init__()
        self.settings, hidden = settings, settings.hidden_size
        self.register_buffer("words", words, persistent=False)  # never trained, and shared by the members
        self.register_buffer("marks", torch.from_numpy(MARK_VECTORS), persistent=False)
        encoder = find_part(settings.encoder, ENCODERS)
        self.reads_marks = issubclass(encoder, PiecewiseCNN)
        self.encoder = encoder(
            torch.empty(0, words.shape[1] + self.marks.shape[1]) if self.reads_marks else words, settings
        )
        self.selector = find_part(settings.selector, SELECTORS)(settings)
        self.criterion = find_part(settings.loss, LOSSES)(settings)
        self.relations = nn.Linear(self.encoder.size, classes, bias=False)
        self.bias = nn.Parameter(torch.zeros(classes))

        self.from_pair = nn.Linear(self.encoder.size + 2 * classes + 2 + sizes["entities"], hidden)
        self.middle = nn.Linear(hidden, hidden)
        self.correction = _small_init(nn.Linear(hidden, classes))
        if settings.graph_hops:
            self.paths = nn.Parameter(0.03 * torch.randn(sizes["path_kinds"] + 1, _PATH_SIZE))
            self.graph = nn.Linear(2 * (2 * sizes["roles"] + 1) + _PATH_SIZE, hidden)
            self.from_graph = nn.Linear(hidden, hidden)
            self.by_graph = _small_init(nn.Linear(hidden, classes))

    def loss(self, batch: Batch, features: PairFeatures, label_sets: Tensor) -> Tensor:
        """The batch has one query a bag, and `label_sets` is (bags, classes)."""
        draws = torch.rand(len(label_sets), 4, device=label_sets.device) < _MASKING_RATE
        features = features.without_entities(draws[:, :2] | draws[:, 2:3])
        scores = self(batch, features._replace(types=features.types * ~draws[:, 3, None, None]))
        bags, labels = label_sets.nonzero().T
        return self.criterion(scores[bags], labels, label_sets[bags]).sum() / len(label_sets)

    def score(self, batch: Batch, features: PairFeatures) -> Tensor:
        return self.criterion.probabilities(self(batch, features))

    def forward(self, batch: Batch, features: PairFeatures) -> Tensor:
        """(bags, classes)."""
        bag_ranges, rate = batch.bag_ranges, self.settings.dropout
        sentences = self._dropout(self.encode(batch.sentences), rate)  # (mentions, size)
        matches = self.relations(sentences)
        attended = bag_ranges.sum(self.selector(matches, bag_ranges) * matches)
        mean = bag_ranges.sum(sentences) / bag_ranges.sum(torch.ones_like(matches[:, :1]))
        size = torch.stack([features.sizes.log(), features.sizes == 1], dim=1) * self.settings.reads_text
        entities = torch.cat([features.names, features.types.flatten(1), features.profiles.flatten(1)], dim=1)
        seen = [mean, attended / 4, self.relations(mean) / 4, size, self._dropout(entities, _ENTITY_DROPOUT)]
        hidden, scores = self.from_pair(torch.cat(seen, dim=1)), attended + self.bias
        if self.settings.graph_hops:
            graph = self._dropout(functional.gelu(self.graph(self._graph_inputs(features))), rate)
            hidden, scores = hidden + self.from_graph(graph), scores + self.by_graph(graph)
        hidden = functional.gelu(hidden)
        hidden = hidden + functional.gelu(self.middle(self._dropout(hidden, rate)))
        return scores + self.correction(self._dropout(hidden, rate))

    def encode(self, sentences: Sentences) -> Tensor:
        if not self.settings.reads_text:
            return self.bias.new_zeros(len(sentences.segment_starts), self.encoder.size)
        if not self.reads_marks or sentences.marks is None:
            return self.encoder(sentences)
        words = sentences.words
        if self.training:
            words = torch.where(
                (torch.rand(len(words), device=words.device) < _WORD_DROPOUT) & (words != PAD), UNK, words
            )
        distinct, rows = (words * len(self.marks) + sentences.marks).unique(return_inverse=True)
        vectors = torch.cat([self.words[distinct // len(self.marks)], self.marks[distinct % len(self.marks)]], dim=1)
        return self.encoder(replace(sentences, words=rows.int()), vectors)

    def _graph_inputs(self, features: PairFeatures) -> Tensor:
        roles, strengths = features.roles, self._dropout(features.path_strengths, _PATH_DROPOUT)
        paths = functional.embedding_bag(
            features.path_kinds, self.paths, features.path_starts, mode="sum", per_sample_weights=strengths
        )
        return torch.cat([roles.log1p().flatten(1), (roles > 0).flatten(1), roles.sum(dim=2).log1p(), paths], dim=1)

    def _dropout(self, values: Tensor, rate: float) -> Tensor:
        return dropout(values, rate) if self.training else values


def _small_init(layer: nn.Linear) -> nn.Linear:
    with torch.no_grad():
        layer.weight *= 0.1
    return layer
