"""Define one member of the fusion model, which corrects attention over the sentences with the pair's features."""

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

# The model's defaults were chosen as a whole on wikifb's validation split. No measurement of any one of these constants
# is recorded, so each comment gives its purpose.
_PATH_SIZE = 48  # the length of each kind of path's learnt vector
_PATH_INIT_STD = 0.03  # small, since a pair's input is the sum of many paths' vectors
_OUTPUT_INIT_SCALE = 0.1  # the layers that add to the scores start small, so that at first attention decides
_LOGIT_SCALE = 0.25  # logits reach several units, and this brings them to the range of the MLP's other inputs
_WORD_DROPOUT = 0.05  # the share of tokens that training replaces with UNK, so that no one word is relied on
_ENTITY_FEATURE_DROPOUT = 0.25  # on names, types and profiles, from which the MLP could memorise the training entities
_PATH_DROPOUT = 0.1  # the share of a pair's kinds of path that training drops, since any KB lacks some facts
_MASKING_RATE = 0.04  # how often training hides the head, the tail, both, or the types, as new text may lack them


def input_sizes(features: PairFeatures, path_kinds: int) -> dict[str, int]:
    """Return the sizes of a member's inputs that depend on the training data."""
    entities = features.names.shape[1] + 2 * (features.types.shape[2] + features.profiles.shape[2])
    return {"entities": entities, "roles": features.roles.shape[2], "path_kinds": path_kinds}


class Member(nn.Module):
    """Scores a bag by selective attention (Lin et al. 2016), plus corrections from an MLP and from the KB.

    The attributes' names are keys in stored models.
    """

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

        # The MLP reads the mean sentence, two sets of logits, two features of the bag's size, and the entity features.
        self.from_pair = nn.Linear(self.encoder.size + 2 * classes + 2 + sizes["entities"], hidden)
        self.middle = nn.Linear(hidden, hidden)
        self.correction = _small_init(nn.Linear(hidden, classes))
        if settings.graph_hops:
            self.paths = nn.Parameter(_PATH_INIT_STD * torch.randn(sizes["path_kinds"] + 1, _PATH_SIZE))
            # For each entity it reads a count and a flag for each role, and the total. Then come the paths.
            self.graph = nn.Linear(2 * (2 * sizes["roles"] + 1) + _PATH_SIZE, hidden)
            self.from_graph = nn.Linear(hidden, hidden)
            self.by_graph = _small_init(nn.Linear(hidden, classes))

    def loss(self, batch: Batch, features: PairFeatures, label_sets: Tensor) -> Tensor:
        """Return the mean loss over the bags. The batch has one query for each bag; `label_sets` is (bags, classes)."""
        masked = torch.rand(len(label_sets), 4, device=label_sets.device) < _MASKING_RATE
        head_or_tail, both, types = masked.split([2, 1, 1], dim=1)
        features = features.without_entities(head_or_tail | both)  # entity dropout
        scores = self(batch, features._replace(types=features.types * ~types[..., None]))
        bags, labels = label_sets.nonzero().T
        return self.criterion(scores[bags], labels, label_sets[bags]).sum() / len(label_sets)

    def score(self, batch: Batch, features: PairFeatures) -> Tensor:
        return self.criterion.probabilities(self(batch, features))

    def forward(self, batch: Batch, features: PairFeatures) -> Tensor:
        """Return the logits, as (bags, classes)."""
        bag_ranges, rate = batch.bag_ranges, self.settings.dropout
        sentences = self._dropout(self.encode(batch.sentences), rate)  # (mentions, size)
        matches = self.relations(sentences)  # (mentions, classes)
        attended = bag_ranges.sum(self.selector(matches, bag_ranges) * matches)  # (bags, classes)
        mean = bag_ranges.sum(sentences) / bag_ranges.sum(torch.ones_like(matches[:, :1]))
        size = torch.stack([features.sizes.log(), features.sizes == 1], dim=1) * self.settings.reads_text
        entities = torch.cat([features.names, features.types.flatten(1), features.profiles.flatten(1)], dim=1)
        logits = [_LOGIT_SCALE * attended, _LOGIT_SCALE * self.relations(mean)]
        inputs = torch.cat([mean, *logits, size, self._dropout(entities, _ENTITY_FEATURE_DROPOUT)], dim=1)
        hidden, scores = self.from_pair(inputs), attended + self.bias
        if self.settings.graph_hops:
            graph = self._dropout(functional.gelu(self.graph(self._graph_inputs(features))), rate)
            hidden, scores = hidden + self.from_graph(graph), scores + self.by_graph(graph)
        hidden = functional.gelu(hidden)
        hidden = hidden + functional.gelu(self.middle(self._dropout(hidden, rate)))
        return scores + self.correction(self._dropout(hidden, rate))

    def encode(self, sentences: Sentences) -> Tensor:
        """Return the sentence vectors, as (mentions, size). They are zero if the model reads no text."""
        if not self.settings.reads_text:
            return self.bias.new_zeros(len(sentences.segment_starts), self.encoder.size)
        if not self.reads_marks or sentences.marks is None:
            return self.encoder(sentences)
        words = sentences.words
        if self.training:
            words = torch.where(
                (torch.rand(len(words), device=words.device) < _WORD_DROPOUT) & (words != PAD), UNK, words
            )
        # Each distinct (word, marks) of the batch gets one row, in a small table for the encoder to look up.
        distinct, rows = (words * len(self.marks) + sentences.marks).unique(return_inverse=True)
        vectors = torch.cat([self.words[distinct // len(self.marks)], self.marks[distinct % len(self.marks)]], dim=1)
        return self.encoder(replace(sentences, words=rows.int()), vectors)

    def _graph_inputs(self, features: PairFeatures) -> Tensor:
        """Return each pair's role features, and the sum of its paths' vectors weighted by their strengths."""
        roles, strengths = features.roles, self._dropout(features.path_strengths, _PATH_DROPOUT)
        paths = functional.embedding_bag(
            features.path_kinds, self.paths, features.path_starts, mode="sum", per_sample_weights=strengths
        )
        return torch.cat([roles.log1p().flatten(1), (roles > 0).flatten(1), roles.sum(dim=2).log1p(), paths], dim=1)

    def _dropout(self, values: Tensor, rate: float) -> Tensor:
        return dropout(values, rate) if self.training else values


def _small_init(layer: nn.Linear) -> nn.Linear:
    with torch.no_grad():
        layer.weight *= _OUTPUT_INIT_SCALE
    return layer
