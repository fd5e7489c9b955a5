"""Train and score the fusion model, an ensemble whose members each train without one fold of the pairs.

A new pair gets the members' mean score. A training pair gets the score of the one member that never saw it, so that a
true fact that was trained as NA can still be found.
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
from dsre_model.features.bags import bag_sizes, single_mention_bags
from dsre_model.features.entities import whitened
from dsre_model.features.hashes import entity_hashes
from dsre_model.fusion.member import Member, input_sizes
from dsre_model.fusion.pair_features import FittedFeatures, PairFeatures
from dsre_model.schema import NA
from dsre_model.settings import FusionSettings
from dsre_model.training.loop import TrainingState
from dsre_model.training.passes import (
    load_weights,
    repeatable,
    sampled_bags,
    score_in_batches,
    shuffled_batches,
    steps_per_epoch,
    weights_of,
)
from dsre_model.training.states import State, merge_states, sub_state
from dsre_model.training.trainer import ParameterGroup, Trainer, scheduled_adamw, trainable_parameters


class FusionLearner:
    """Implements `Learner` for the ensemble. Its members are built by training or loading, which give their sizes."""

    fitted: FittedFeatures

    def __init__(self, relations: Sequence[str], settings: FusionSettings, embeddings: np.ndarray) -> None:
        self.classes, self.settings, self.device = [NA, *relations], settings, choose_device(settings.device)
        self.embeddings, self.members, self.network = embeddings, list[Member](), nn.ModuleList()

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        settings, bags, hashes = self.settings, training.bags, entity_hashes(training.bags)
        with repeatable(settings, self.device):
            labels = Examples.labelled(self._pack(bags), bags["relations"], self.classes, joint=True).label_sets
            if training.start_epoch:
                features = self.fitted.transform(bags, hashes, settings)
            else:
                self.fitted, features = FittedFeatures.fit_transform(
                    training, hashes, whitened(self.embeddings), settings
                )
                self._initialise(features, labels)
        features = features.to(self.device)
        folds = self.fitted.folds(hashes, settings.members)
        # A member whose fold holds every pair trains on them all, or it would have nothing to train on.
        rows = [np.flatnonzero((folds != fold) | (folds == fold).all()) for fold in range(settings.members)]
        steps = [steps_per_epoch(len(own_rows), settings) for own_rows in rows]
        trainers = [_trainer(member, settings.epochs * steps[fold]) for fold, member in enumerate(self.members)]
        if training.start_epoch:
            for fold, trainer in enumerate(trainers):
                trainer.load_state(sub_state(training.optimiser_state, str(fold)))
        for _ in range(training.start_epoch, settings.epochs):
            examples, mentions, losses = Examples.unlabelled(self._pack(sampled_bags(training, settings))), 0, []
            with seeded(int(training.rng.integers(2**63)), self.device), repeatable(settings, self.device):
                for trainer, own_rows in zip(trainers, rows, strict=True):
                    for chosen, sizes in shuffled_batches(examples, settings, training.rng, own_rows):
                        loss = trainer.network.loss(examples.batch(chosen, sizes), features.of(chosen), labels[chosen])
                        losses.append(trainer.step(loss))
                        mentions += sizes.mentions
                        training.progress.advance(1 / sum(steps))
            training.optimiser_state = merge_states({str(fold): each.state() for fold, each in enumerate(trainers)})
            yield torch.stack(losses).mean().item(), mentions

    def _initialise(self, features: PairFeatures, labels: Tensor) -> None:
        """Build the members, and give them the weights that training starts from."""
        self._build(input_sizes(features, len(self.fitted.graph.kinds)))
        for encoder in transformers_in(self.network):
            encoder.load_pretrained()
        for member in self.members:  # each bias starts at its class's log odds, with add-one smoothing
            member.bias.data = ((labels.sum(dim=0) + 1) / (len(labels) + 2)).logit()

    def _build(self, sizes: Mapping[str, int]) -> None:
        words, self.sizes = torch.from_numpy(self.fitted.words).to(self.device), sizes
        with seeded(self.settings.seed, self.device):
            self.members = [
                Member(words, len(self.classes), sizes, self.settings) for _ in range(self.settings.members)
            ]
        self.network = nn.ModuleList(self.members).to(self.device)

    def _pack(self, bags: pa.Table) -> PackedBags:
        return PackedBags(bags, len(self.embeddings), self.settings.window, self.device, with_marks=True)

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        hashes = entity_hashes(bags)
        with repeatable(self.settings, self.device):
            features = self.fitted.transform(bags, hashes, self.settings).to(self.device)
        return self._scores(bags, hashes, features)

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        bags = single_mention_bags(bags)
        with repeatable(self.settings, self.device):
            features = self.fitted.transform_as_unseen(bags, self.settings).to(self.device)
        return self._scores(bags, entity_hashes(bags), features)

    def _scores(self, bags: pa.Table, hashes: np.ndarray, features: PairFeatures) -> np.ndarray:
        return self._ensemble_mean(lambda member, batch, rows: member.score(batch, features.of(rows)), bags, hashes, 1)

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        def matches(member: Member, batch: Batch, rows: Tensor) -> Tensor:
            return self.settings.attention_scale * member.relations(member.encode(batch.sentences))

        return self._ensemble_mean(matches, bags, entity_hashes(bags), bag_sizes(bags))

    def _ensemble_mean(
        self,
        function: Callable[[Member, Batch, Tensor], Tensor],
        bags: pa.Table,
        hashes: np.ndarray,
        rows_per_bag: int | np.ndarray,
    ) -> np.ndarray:
        """Return the mean of `function` over the members that may score each bag."""
        examples, folds = Examples.unlabelled(self._pack(bags)), self.fitted.folds(hashes, len(self.members))
        weights = np.where(folds < 0, 1 / len(self.members), 1).repeat(rows_per_bag).astype(np.float32)
        total = np.zeros((len(weights), len(self.classes) - 1), np.float32)
        with repeatable(self.settings, self.device):
            for fold, member in enumerate(self.members):

                def score(chosen: Tensor, sizes: Sizes, member: Member = member) -> Tensor:
                    return function(member, examples.batch(chosen, sizes), chosen)

                if (eligible := (folds < 0) | (folds == fold)).any():
                    total[eligible.repeat(rows_per_bag)] += score_in_batches(
                        member, score, examples, np.flatnonzero(eligible)
                    )
        return total * weights[:, None]

    def state(self) -> State:
        sizes = {name: np.array(size) for name, size in self.sizes.items()}
        # These prefixes are keys in stored models.
        return merge_states({"members": weights_of(self.network), "knowledge": self.fitted.state(), "sizes": sizes})

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.fitted = FittedFeatures.from_state(sub_state(state, "knowledge"))
        self._build({name: size.item() for name, size in sub_state(state, "sizes").items()})
        load_weights(self.network, sub_state(state, "members"))


def _trainer(member: Member, total_steps: int) -> Trainer[Member]:
    """Return a trainer for a copy of the member. The member itself becomes the EMA of that copy's weights."""
    settings = member.settings
    network = deepcopy(member, {id(member.words): member.words}).train()  # the frozen word vectors are shared
    pretrained = pretrained_parameters(network)
    groups = [
        ParameterGroup(trainable_parameters(network, without=pretrained), settings.adamw_rate, settings.weight_decay),
        ParameterGroup(pretrained, settings.transformer_rate),
    ]
    return Trainer(network, [scheduled_adamw(groups, total_steps)], ema=member)
