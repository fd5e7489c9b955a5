"""Our own model as a learner: a few networks, each trained without one fold of the pairs.

A new pair gets their mean score. A pair of training gets the score of the one network that never saw it, so that a
true fact which was trained as NA can still be found.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from dsre_model.batches import Batch, Examples, PackedBags, Sizes
from dsre_model.devices import choose_device, seeded
from dsre_model.encoders.transformer import pretrained_parameters, transformers_in
from dsre_model.features.bags import bag_sizes, singles
from dsre_model.features.entities import whitened
from dsre_model.features.keys import end_keys
from dsre_model.fusion.member import Member, input_sizes
from dsre_model.fusion.pair_features import Context, Knowledge
from dsre_model.schema import NA
from dsre_model.settings import FusionSettings
from dsre_model.training.loop import Lesson
from dsre_model.training.passes import (
    drawn_bags,
    load_weights,
    repeatable,
    scored,
    shuffled_batches,
    steps_per_epoch,
    weights_of,
)
from dsre_model.training.states import State, joined, part_of
from dsre_model.training.trainer import AdamW

_AVERAGED_STEPS = 100


class FusionLearner:
    """It has networks only once it is trained or loaded, since their sizes come from the data."""

    def __init__(self, relations: Sequence[str], settings: FusionSettings, embeddings: np.ndarray) -> None:
        self.classes, self.settings, self.device = [NA, *relations], settings, choose_device(settings.device)
        self.embeddings, self.members, self.network = embeddings, list[Member](), nn.ModuleList()

    def epochs(self, lesson: Lesson) -> Iterator[tuple[float, int]]:
        settings, bags, ends = self.settings, lesson.bags, end_keys(lesson.bags)
        with repeatable(settings, self.device):
            if not lesson.done:
                self.knowledge = Knowledge.of(lesson, ends, whitened(self.embeddings), settings)
            labels = Examples.labelled(self._pack(bags), bags["relations"], self.classes, joint=True).label_sets
            context = self.knowledge.context(bags, ends, settings, self.device)
            if not lesson.done:
                self._begin(context, labels)
        folds = self.knowledge.folds(ends, settings.members)
        rows = [np.flatnonzero((folds != fold) | (folds == fold).all()) for fold in range(settings.members)]
        trainers = {str(fold): _Trainer(member, rows[fold]) for fold, member in enumerate(self.members)}
        for name, trainer in trainers.items() if lesson.done else ():
            trainer.load_state(part_of(lesson.kept, name))
        share = 1 / sum(steps_per_epoch(len(each), settings) for each in rows)
        for _ in range(lesson.done, settings.epochs):
            examples, mentions, losses = Examples.unlabelled(self._pack(drawn_bags(lesson, settings))), 0, []
            with seeded(int(lesson.rng.integers(2**63)), self.device), repeatable(settings, self.device):
                for trainer in trainers.values():
                    for chosen, sizes in shuffled_batches(examples, settings, lesson.rng, trainer.rows):
                        losses.append(trainer.step(examples.batch(chosen, sizes), context.of(chosen), labels[chosen]))
                        mentions += sizes.mentions
                        lesson.progress.advance(share)
            lesson.kept = joined({name: trainer.state() for name, trainer in trainers.items()})
            yield torch.stack(losses).mean().item(), mentions

    def _begin(self, context: Context, labels: Tensor) -> None:
        self._build(input_sizes(context, len(self.knowledge.graph.kinds)))
        for encoder in transformers_in(self.network):
            encoder.load_pretrained()
        for member in self.members:
            member.bias.data = ((labels.sum(dim=0) + 1) / (len(labels) + 2)).logit()

    def _build(self, sizes: Mapping[str, int]) -> None:
        words, self.sizes = torch.from_numpy(self.knowledge.words).to(self.device), sizes
        with seeded(self.settings.seed, self.device):
            self.members = [
                Member(words, len(self.classes), sizes, self.settings) for _ in range(self.settings.members)
            ]
        self.network = nn.ModuleList(self.members).to(self.device)

    def _pack(self, bags: pa.Table) -> PackedBags:
        return PackedBags(bags, len(self.knowledge.words), self.settings.window, self.device, marked=True)

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        return self._scores(bags, as_strangers=False)

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        return self._scores(singles(bags), as_strangers=True)

    def _scores(self, bags: pa.Table, as_strangers: bool) -> np.ndarray:
        ends = end_keys(bags)
        with repeatable(self.settings, self.device):
            context = self.knowledge.context(bags, ends, self.settings, self.device)
        if as_strangers:
            context = context.with_strangers(torch.ones(len(bags), 2, dtype=torch.bool, device=self.device))
        return self._mean(lambda member, batch, rows: member.score(batch, context.of(rows)), bags, ends, 1)

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        def matches(member: Member, batch: Batch, rows: Tensor) -> Tensor:
            return self.settings.attention_scale * member.relations(member.encode(batch.sentences))

        return self._mean(matches, bags, end_keys(bags), bag_sizes(bags))

    def _mean(
        self,
        function: Callable[[Member, Batch, Tensor], Tensor],
        bags: pa.Table,
        ends: np.ndarray,
        repeats: int | np.ndarray,
    ) -> np.ndarray:
        """Over the members that may score each bag. `repeats` is the rows that the function gives for a bag."""
        examples, folds = Examples.unlabelled(self._pack(bags)), self.knowledge.folds(ends, len(self.members))
        shares = np.where(folds < 0, 1 / len(self.members), 1).repeat(repeats).astype(np.float32)
        total = np.zeros((len(shares), len(self.classes) - 1), np.float32)
        with repeatable(self.settings, self.device):
            for fold, member in enumerate(self.members):

                def score(chosen: Tensor, sizes: Sizes, member: Member = member) -> Tensor:
                    return function(member, examples.batch(chosen, sizes), chosen)

                if (may := (folds < 0) | (folds == fold)).any():
                    total[may.repeat(repeats)] += scored(member, score, examples, np.flatnonzero(may))
        return total * shares[:, None]

    def state(self) -> State:
        sizes = {name: np.array(size) for name, size in self.sizes.items()}
        return joined({"members": weights_of(self.network), "knowledge": self.knowledge.state(), "sizes": sizes})

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.knowledge = Knowledge.from_state(part_of(state, "knowledge"))
        self._build({name: size.item() for name, size in part_of(state, "sizes").items()})
        load_weights(self.network, part_of(state, "members"))


class _Trainer:
    """Trains a copy of a member. The member follows as the running mean of its weights."""

    def __init__(self, member: Member, rows: np.ndarray) -> None:
        settings, self.rows = member.settings, rows
        self.live = deepcopy(member, {id(member.words): member.words}).train()
        self.weights, self.means = (
            list[Tensor](p for p in each.parameters() if p.requires_grad) for each in (self.live, member)
        )
        tuned = pretrained_parameters(self.live)
        own = [parameter for parameter in self.weights if parameter not in set(tuned)]
        groups = [(own, settings.adamw_rate, settings.weight_decay), (tuned, settings.transformer_rate, 0)]
        self.adamw = AdamW(groups, settings.epochs * steps_per_epoch(len(rows), settings))

    def step(self, batch: Batch, context: Context, label_sets: Tensor) -> Tensor:
        loss = self.live.loss(batch, context, label_sets)
        loss.backward()
        self.adamw.step()
        with torch.no_grad():
            torch._foreach_lerp_(self.means, self.weights, 1 / min(self.adamw.done, _AVERAGED_STEPS))
        return loss.detach()

    def state(self) -> State:
        return joined({"live": weights_of(self.live), "adamw": self.adamw.state()})

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        load_weights(self.live, part_of(state, "live"))
        self.adamw.load_state(part_of(state, "adamw"))
