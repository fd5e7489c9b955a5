"""Train `dsre-doc` within a budget of steps, and score passages with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from dsre_model.devices import choose_device, deterministic_cuda, seeded
from dsre_model.document.labelled import MOST_OF_A_GROUP, VERDICT_WEIGHT, Labelled
from dsre_model.document.network import Network, log_sum_exp
from dsre_model.document.passages import ENTITY, TYPE, Passage, Passages, of_bags
from dsre_model.document.rivals import fit_corrections, gaps_to_rivals
from dsre_model.encoders.transformer import pretrained_parameters
from dsre_model.evaluation.metrics import correct_candidates, facts_of
from dsre_model.features.bags import bag_sizes
from dsre_model.features.hashes import entity_hashes, pair_hashes
from dsre_model.features.lists import offsets_of
from dsre_model.progress import Progress
from dsre_model.settings import DocumentSettings
from dsre_model.training.loop import TrainingState
from dsre_model.training.passes import load_weights, weights_of
from dsre_model.training.states import State
from dsre_model.training.trainer import ParameterGroup, Trainer, scheduled_adamw, trainable_parameters

_PIECES_A_STEP = {"cpu": 1024, "cuda": 4096}
_PIECES_AT_ONCE = {"cpu": 2048, "cuda": 65_536}  # to score
_WITHOUT_A_FACT = 0.5  # groups in a pass, for each one that has a fact
_PIECE_MASKING, _TYPE_MASKING = 0.05, 0.1  # masking whole names too did worse on PubMed, and no better on Wikipedia
_SORTED_AT_ONCE = 200  # groups, so that a step's passages are of like length


class Scored(NamedTuple):
    """Holds one passage's logits, as (pairs, relations), and the head's and the tail's span that add most to each."""

    logits: np.ndarray
    heads: np.ndarray
    tails: np.ndarray


class DocumentLearner:
    """Implements `Learner`. It trains on the training state's documents, or else on the sentences of its bags."""

    def __init__(self, relations: Sequence[str], settings: DocumentSettings) -> None:
        self.relations, self.settings, self.device = relations, settings, choose_device(settings.device)
        with seeded(settings.seed, self.device):
            self.network = Network(len(relations), settings).to(self.device).eval()
        self.is_trained = False

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        settings, labelled = self.settings, training.documents or self._labelled(training.bags)
        if not self.is_trained:
            self.network.encoder.load_pretrained()
        steps = self._steps(labelled)
        words = self.network.encoder.model.get_input_embeddings().weight
        network = deepcopy(self.network, {id(words): words}).train()  # `self.network` becomes its moving average
        pretrained = pretrained_parameters(network)
        groups = [
            ParameterGroup(pretrained, settings.transformer_rate),
            ParameterGroup(trainable_parameters(network, without=pretrained), settings.adamw_rate),
        ]
        trainer = Trainer(network, [scheduled_adamw(groups, len(steps))], ema=self.network)
        if training.start_epoch:
            trainer.load_state(training.optimiser_state)
        for epoch in range(training.start_epoch, settings.epochs):
            own, losses = steps[epoch * len(steps) // settings.epochs : (epoch + 1) * len(steps) // settings.epochs], []
            with seeded(int(training.rng.integers(2**63)), self.device), self._repeatable():
                for chosen in own:
                    losses.append(trainer.step(self.loss(network, labelled, chosen, training.rng)))
                    training.progress.advance(1 / len(own))
            training.optimiser_state = trainer.state()
            yield torch.stack(losses).mean().item(), sum(map(len, own))

    def _labelled(self, bags: pa.Table) -> Labelled:
        passages, groups = of_bags(bags)[0], defaultdict(list)
        keys = pair_hashes(entity_hashes(bags)).tolist()
        for at, numbers in enumerate(passages.numbers):
            groups[keys[numbers[0]]].append(at)
        labels = correct_candidates(bags, self.relations, facts_of(bags))
        return Labelled(passages, labels, np.ones(labels.shape, np.float32), list(groups.values()))

    def _steps(self, labelled: Labelled) -> list[list[int]]:
        """Return the passages of every step. They follow from the seed alone, so that a training can be resumed."""
        settings, rng, passages = self.settings, np.random.default_rng(self.settings.seed), labelled.passages
        # A rejected fact teaches as much as an accepted one, so its passage is never thinned away.
        is_fact = (labelled.labels | (labelled.weights == VERDICT_WEIGHT)).sum(axis=1) > 0
        size = _PIECES_A_STEP[self.device.type]
        has_fact = np.array([any(is_fact[passages.numbers[at]].any() for at in group) for group in labelled.groups])
        lengths = np.array([len(passage.ids) for passage in passages.passages])

        def one_pass() -> list[list[int]]:
            others = rng.permutation(np.flatnonzero(~has_fact))[: int(_WITHOUT_A_FACT * has_fact.sum()) + 1]
            chosen = [
                rng.permutation(labelled.groups[at])[:MOST_OF_A_GROUP]
                for at in rng.permutation([*np.flatnonzero(has_fact), *others])
            ]
            steps, filled = [list[int]()], 0
            for start in range(0, len(chosen), _SORTED_AT_ONCE):
                for group in sorted(chosen[start : start + _SORTED_AT_ONCE], key=lambda group: lengths[group].max()):
                    if filled and filled + lengths[group].sum() / 2 > size:
                        steps, filled = [*steps, []], 0
                    steps[-1] += group.tolist()
                    filled += lengths[group].sum()
            return [steps[at] for at in rng.permutation(len(steps))]

        steps = one_pass()
        count = max(min(max(settings.passes * len(steps), settings.min_steps), settings.max_steps), settings.epochs)
        while len(steps) < count:
            steps += one_pass()
        return steps[:count]

    def loss(self, network: Network, labelled: Labelled, chosen: Sequence[int], rng: np.random.Generator) -> Tensor:
        """Return the weighted logistic loss of the chosen passages' pairs, each pooled over all of its span pairs."""
        passages, numbers = [], []
        for at in chosen:
            passage, own = labelled.passages.passages[at], labelled.passages.numbers[at]
            counts = labelled.weights[own].any(axis=1) | (np.arange(len(own)) == 0)
            passages.append(self._masked(passage._replace(pairs=passage.pairs[counts]), rng))
            numbers.append(own[counts])
        logits, groups = [], []
        for part in _parts(passages, _PIECES_AT_ONCE[self.device.type]):
            batch = network.batch([passages[at] for at in part])
            logits.append(network(batch))
            groups.append(np.concatenate([numbers[at] for at in part])[batch.pairs.cpu().numpy()])
        pairs, which = np.unique(np.concatenate(groups), return_inverse=True)
        pooled = log_sum_exp(torch.cat(logits), torch.from_numpy(which).to(self.device), len(pairs))
        labels, weights = (torch.from_numpy(each[pairs]).to(pooled) for each in (labelled.labels, labelled.weights))
        return functional.binary_cross_entropy_with_logits(pooled, labels, weights, reduction="sum") / len(chosen)

    def _masked(self, passage: Passage, rng: np.random.Generator) -> Passage:
        """Hide some of the pieces and of the entities' types, so that no one of them is relied on."""
        spans, is_hidden = passage.spans.copy(), rng.random(len(passage.ids)) < _PIECE_MASKING
        spans[rng.random(spans[:, ENTITY].max() + 1)[spans[:, ENTITY]] < _TYPE_MASKING, TYPE] = 0
        return Passage(np.where(is_hidden, self.network.encoder.mask, passage.ids), spans, passage.pairs)

    @torch.no_grad()
    def raw_scores(self, passages: Sequence[Passage], label: str | None = None) -> Iterator[tuple[int, Scored]]:
        """Yield each passage's number and the network's scores, the longest first. A `label` reports the progress."""
        progress = Progress(label, sum(len(passage.ids) for passage in passages)) if label else None
        for part in _parts(passages, _PIECES_AT_ONCE[self.device.type]):
            with self._repeatable():
                batch = self.network.batch([passages[at] for at in part])
                logits = self.network(batch)
                counts = np.array([len(passages[at].pairs) for at in part])
                pooled = log_sum_exp(logits, batch.pairs, int(counts.sum())).cpu().numpy()
            best = _best_rows(logits.cpu().numpy(), batch.pairs.cpu().numpy())
            spans = batch.span_pairs.cpu().numpy()[best]
            firsts = offsets_of(np.array([len(passages[at].spans) for at in part]))
            for at, start, count, first in zip(part, offsets_of(counts), counts, firsts, strict=False):
                own = spans[start : start + count] - first
                yield at, Scored(pooled[start : start + count], own[..., 0], own[..., 1])
            if progress:
                progress.advance(sum(len(passages[at].ids) for at in part))

    def score_passages(
        self, passages: Sequence[Passage], symmetric: Sequence[int] = (), label: str | None = None
    ) -> Iterator[tuple[int, Scored]]:
        """Yield `raw_scores` with validation's corrections. In `symmetric` columns both directions get their mean."""
        return self._corrected(self.raw_scores(passages, label), passages, symmetric)

    def score_pairs(self, passages: Passages, symmetric: Sequence[int] = ()) -> np.ndarray:
        """Return each numbered pair's logits in its best passage, as (pairs, relations)."""
        return self._best_of_each_pair(self.score_passages(passages.passages, symmetric), passages)

    def validate(self, val: Labelled, is_judged: np.ndarray, symmetric: Sequence[int]) -> np.ndarray:
        """Fit the corrections on validation's judged candidates, and return `score_pairs` with them."""
        passages, parts = val.passages, []
        raw = list(self.raw_scores(passages.passages))
        best = self._best_of_each_pair(raw, passages)
        for at, (logits, *_) in raw:
            numbers = passages.numbers[at]
            rows, columns = kept = np.nonzero(is_judged[numbers] & (logits == best[numbers]))
            gaps = gaps_to_rivals(logits, passages.passages[at])
            parts.append((logits[kept], gaps[kept], columns, val.labels[numbers[rows], columns]))
        logits, gaps, columns, correct = map(np.concatenate, zip(*parts, strict=True))
        fitted = fit_corrections(logits, gaps, columns, correct, len(self.relations))
        for buffer, values in zip((self.network.rival_weights, self.network.offsets), fitted, strict=True):
            buffer.copy_(torch.from_numpy(values))
        return self._best_of_each_pair(self._corrected(raw, passages.passages, symmetric), passages)

    def _corrected(
        self, raw: Iterable[tuple[int, Scored]], passages: Sequence[Passage], symmetric: Sequence[int]
    ) -> Iterator[tuple[int, Scored]]:
        weights, offsets = self.network.rival_weights.cpu().numpy(), self.network.offsets.cpu().numpy()
        for at, scored in raw:
            logits = scored.logits - gaps_to_rivals(scored.logits, passages[at]) @ weights + offsets
            yield at, scored._replace(logits=_both_ways(logits, passages[at].pairs, symmetric))

    def _best_of_each_pair(self, scored: Iterable[tuple[int, Scored]], passages: Passages) -> np.ndarray:
        scores = np.full((len(passages.pairs), len(self.relations)), -np.inf, np.float32)
        for at, own in scored:
            np.maximum.at(scores, passages.numbers[at], own.logits)
        return scores

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        return np.maximum.reduceat(self.score_sentences(bags), offsets_of(bag_sizes(bags))[:-1])

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        passages, owners, places = of_bags(bags)
        offsets = self.network.offsets.cpu().numpy()  # a pair that is given alone has no rivals
        logits = {at: scored.logits + offsets for at, scored in self.raw_scores(passages.passages)}
        return np.array([logits[at][place] for at, place in zip(owners.tolist(), places.tolist(), strict=True)])

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.score_sentences(bags)

    def _repeatable(self) -> AbstractContextManager[None]:
        return deterministic_cuda() if self.device.type == "cuda" else nullcontext()

    def state(self) -> State:
        return weights_of(self.network)

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        load_weights(self.network, state)
        self.is_trained = True


def _parts(passages: Sequence[Passage], pieces: int) -> Iterator[list[int]]:
    """Group the passages by length, so that no part has more than so many pieces and little of it is padding."""
    part: list[int] = []
    for at in sorted(range(len(passages)), key=lambda at: -len(passages[at].ids)):
        longest = len(passages[part[0]].ids) if part else 0
        if part and (longest * (len(part) + 1) > pieces or (longest - len(passages[at].ids)) * 4 > longest > 64):
            yield part
            part = []
        part.append(at)
    if part:
        yield part


def _both_ways(logits: np.ndarray, pairs: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    rows = np.full((pairs.max() + 1,) * 2, -1)
    rows[tuple(pairs.T)] = own = np.arange(len(pairs))
    reverses = np.where((found := rows[tuple(pairs.T[::-1])]) < 0, own, found)
    logits[:, columns] = (logits[:, columns] + logits[reverses][:, columns]) / 2
    return logits


def _best_rows(logits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each group's row with the highest logit, as (groups, relations). A group's rows are consecutive."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    is_best = logits == np.maximum.reduceat(logits, starts)[groups]
    return np.minimum.reduceat(np.where(is_best, np.arange(len(logits))[:, None], len(logits) - 1), starts)
