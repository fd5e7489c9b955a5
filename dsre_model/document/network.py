"""Define the network of `dsre-doc`. It scores every two spans of a pair, and pools those scores (Verga et al. 2018)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dsre_model.devices import fast_precision
from dsre_model.document.passages import END, ENTITY, LONGEST, SENTENCE, START, TYPE, TYPES, Passage
from dsre_model.document.rivals import RIVALS
from dsre_model.encoders.transformer import PretrainedEncoder
from dsre_model.errors import DsreError
from dsre_model.settings import DocumentSettings

_SIZE = 256
_GAPS = np.array([0, 1, 2, 3, 4, 6, 9, 14, 21, 32, 64, 128])  # in pieces, between the two spans
_COUNTS = np.array([1, 2, 3, 5, 9])
_FEATURE_VALUES = 32  # no feature has more
_FEATURES = 9
_LOW_ODDS = -4.0  # few candidates are facts


class Batch(NamedTuple):
    """Holds passages as tensors. A span pair is one span of a pair's head and one of its tail."""

    ids: Tensor  # (passages, pieces), with the encoder's own first and last piece
    is_piece: Tensor
    marks: Tensor  # (passages, pieces): 0 outside the spans, and else 1 + the span's type
    spans: Tensor  # (spans, 3): start and end among all the batch's padded pieces, and entity among all its entities
    span_pairs: Tensor  # (span pairs, 2), as rows of `spans`
    features: Tensor  # (span pairs, features)
    pairs: Tensor  # each span pair's pair, among those of all the passages


class Network(nn.Module):
    """Encodes passages with their entities marked by type, and gives each span pair a logit for each relation."""

    def __init__(self, relations: int, settings: DocumentSettings) -> None:
        super().__init__()
        self.settings, self.encoder = settings, PretrainedEncoder(settings.transformer)
        model = self.encoder.model
        if (longest := getattr(model.config, "max_position_embeddings", LONGEST + 2)) < LONGEST + 2:
            raise DsreError(
                f"This transformer reads {longest} pieces at once, and a passage of dsre-doc has up to {LONGEST + 2}.\n"
                "Give another one."
            )
        width = model.config.hidden_size
        self.marks = nn.Parameter(torch.zeros(1 + TYPES, model.get_input_embeddings().embedding_dim))
        self.from_spans = nn.Linear(2 * width, 4 * _SIZE)  # for the head and the tail, to add and to multiply
        self.from_pieces = nn.Linear(width, _SIZE, bias=False)
        self.from_product = nn.Linear(_SIZE, _SIZE, bias=False)
        self.from_features = nn.Parameter(0.02 * torch.randn(_FEATURES * _FEATURE_VALUES, _SIZE))
        self.middle = nn.Linear(_SIZE, _SIZE)
        self.output = nn.Linear(_SIZE, relations)
        nn.init.constant_(self.output.bias, _LOW_ODDS)
        # These are fitted on validation, and are applied to the pooled logits.
        self.rival_weights, self.offsets = nn.Buffer(torch.zeros(RIVALS)), nn.Buffer(torch.zeros(relations))

    def batch(self, passages: Sequence[Passage]) -> Batch:
        """Pad the passages, and list their span pairs."""
        width = max(len(passage.ids) for passage in passages) + 2
        ids, is_piece, marks = np.zeros((3, len(passages), width), np.int64)
        spans, span_pairs, features, pairs = [], [], [], []
        entities = span_count = pair_count = 0
        for row, passage in enumerate(passages):
            size, own = len(passage.ids), passage.spans
            ids[row, : size + 2], is_piece[row, : size + 2] = (
                [self.encoder.opening, *passage.ids, self.encoder.closing],
                1,
            )
            for start, end, kind in own[:, [START, END, TYPE]].tolist():
                marks[row, start + 1 : end + 1] = 1 + kind
            spans.append(own[:, [START, END, ENTITY]] + [row * width + 1, row * width + 1, entities])
            heads, tails, which = span_pairs_of(passage)
            span_pairs.append(np.column_stack([heads, tails]) + span_count)
            features.append(_features(own, heads, tails))
            pairs.append(which + pair_count)
            entities, span_count = entities + own[:, ENTITY].max() + 1, span_count + len(own)
            pair_count += len(passage.pairs)
        arrays = (ids, is_piece, marks, *map(np.concatenate, (spans, span_pairs, features, pairs)))
        return Batch._make(torch.from_numpy(each).to(self.marks.device) for each in arrays)

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits, as (span pairs, relations)."""
        model, (heads, tails), (starts, ends, entities) = self.encoder.model, batch.span_pairs.T, batch.spans.T
        # Every span has the vector of an untyped one, and its type's besides.
        marks = functional.embedding(batch.marks, self.marks) * (batch.marks > 1)[..., None]
        vectors = model.get_input_embeddings()(batch.ids) + marks + (batch.marks > 0)[..., None] * self.marks[1]
        with fast_precision(vectors.device, self.settings.bfloat16):
            states = model(inputs_embeds=vectors, attention_mask=batch.is_piece).last_hidden_state
        states = self._dropout(states.float())  # (passages, pieces, width)
        spans = _means(states, starts, ends)
        sums = spans.new_zeros(int(entities.max()) + 1, spans.shape[1]).index_add(0, entities, spans)
        whole = (sums / entities.bincount()[:, None]).index_select(0, entities)  # each span's entity
        as_head, as_tail, head_factor, tail_factor = self.from_spans(torch.cat([spans, whole], dim=1)).split(
            _SIZE, dim=1
        )
        first, last = torch.minimum(ends[heads], ends[tails]), torch.maximum(starts[heads], starts[tails])
        between = _means(self.from_pieces(states), first, torch.maximum(first, last))
        with fast_precision(vectors.device, self.settings.bfloat16):
            product = self.from_product(head_factor.index_select(0, heads) * tail_factor.index_select(0, tails))
            hidden = as_head.index_select(0, heads) + as_tail.index_select(0, tails) + between + product
            hidden = functional.gelu(hidden + functional.embedding_bag(batch.features, self.from_features, mode="sum"))
            hidden = hidden + functional.gelu(self.middle(hidden))
        return self.output(hidden)

    def _dropout(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self.settings.dropout, self.training)


def span_pairs_of(passage: Passage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the head span, the tail span and the pair of each of the passage's span pairs, by pair."""
    entities = passage.spans[:, ENTITY]
    is_head, is_tail = (passage.pairs[:, side, None] == entities for side in (0, 1))  # (pairs, spans)
    which, heads = is_head.nonzero()
    rows, tails = is_tail[which].nonzero()
    return heads[rows], tails, which[rows]


def _features(spans: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Return what the layout of the text says of each span pair, as rows of `Network.from_features`."""
    head, tail = spans[heads], spans[tails]
    is_reversed = tail[:, START] < head[:, START]
    gaps = np.maximum(head[:, START], tail[:, START]) - np.minimum(head[:, END], tail[:, END])
    counts = _COUNTS.searchsorted(np.bincount(spans[:, ENTITY]), "right")
    columns = [
        2 * _GAPS.searchsorted(gaps, "right") + is_reversed,
        2 * np.abs(head[:, SENTENCE] - tail[:, SENTENCE]).clip(max=5) + is_reversed,
        2 * np.abs(heads - tails).clip(max=7) + is_reversed,  # the spans between them
        *(counts[side[:, ENTITY]] for side in (head, tail)),
        *(side[:, ENTITY].clip(max=3) for side in (head, tail)),  # the first entity is usually the text's topic
        *(side[:, SENTENCE].clip(max=3) for side in (head, tail)),
    ]
    return np.column_stack(columns) + _FEATURE_VALUES * np.arange(_FEATURES)


def _means(states: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Return the mean state from each start to its end, which count through all the passages' pieces."""
    sums = states.cumsum(dim=1).flatten(0, 1)  # no range starts at a passage's first piece, which is the encoder's own
    return (sums.index_select(0, ends - 1) - sums.index_select(0, starts - 1)) / (ends - starts).clamp(min=1)[:, None]


def log_sum_exp(logits: Tensor, groups: Tensor, count: int) -> Tensor:
    """Pool the rows of each group, as (count, relations). This is a soft maximum."""
    rows = groups[:, None].expand_as(logits)
    highest = logits.new_full((count, logits.shape[1]), -torch.inf).scatter_reduce(0, rows, logits.detach(), "amax")
    return highest + torch.zeros_like(highest).index_add(0, groups, (logits - highest[groups]).exp()).log()
