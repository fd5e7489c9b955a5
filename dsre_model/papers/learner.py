"""Train one of the papers' networks by stochastic gradient descent, and score with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dsre_model.batches import Batch, Examples, Sizes
from dsre_model.devices import choose_device, seeded
from dsre_model.encoders.transformer import pretrained_parameters, transformers_in
from dsre_model.features.bags import single_mention_bags
from dsre_model.papers.network import Network
from dsre_model.papers.steps import ReplayedStep, Step
from dsre_model.parts import own_files
from dsre_model.schema import NA
from dsre_model.settings import PaperSettings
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
from dsre_model.training.states import State
from dsre_model.training.trainer import ParameterGroup, Trainer, scheduled_adamw, scheduled_sgd, trainable_parameters


class PaperLearner:
    """Implements `Learner` for one of the papers' networks."""

    def __init__(self, relations: Sequence[str], settings: PaperSettings, embeddings: np.ndarray) -> None:
        self.classes, self.settings, self.device = [NA, *relations], settings, choose_device(settings.device)
        with seeded(settings.seed, self.device):
            self.network = Network(torch.from_numpy(embeddings), len(self.classes), settings).to(self.device)

    def examples(self, bags: pa.Table) -> Examples:
        """Return the bags as training examples, for joint or separated extraction as the settings say."""
        is_joint = self.settings.extraction == "joint"
        return Examples.labelled(self.network.pack(bags), bags["relations"], self.classes, is_joint)

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        # This is no generator, so that the set-up is done before the first epoch's clock starts.
        settings, examples = self.settings, self.examples(training.bags)
        self.network.train()
        with seeded(settings.seed, self.device), repeatable(settings, self.device):
            if pretrained_parameters(self.network):
                return self._fine_tune(self._trainer(examples, training), examples, training)
            # A user's part may wait for the GPU, and a recorded step holds on to its examples.
            can_replay = self.device.type == "cuda" and not own_files(settings) and not settings.max_sentences
            return self._train((ReplayedStep if can_replay else Step)(self.network, examples), training)

    def _train(self, step: Step, training: TrainingState) -> Iterator[tuple[float, int]]:
        """Train with the fused SGD step, which has no state to save."""
        for epoch in range(training.start_epoch, self.settings.epochs):
            step.examples = self._resampled(step.examples, training)
            step.rate.fill_(self.settings.learning_rate * self.settings.learning_rate_decay**epoch)
            yield self._epoch(step, step.examples, training)

    def _trainer(self, examples: Examples, training: TrainingState) -> Trainer[Network]:
        """Return a trainer with AdamW for the pretrained encoder, and the papers' SGD for the rest."""
        settings, pretrained = self.settings, pretrained_parameters(self.network)
        rest, steps = trainable_parameters(self.network, without=pretrained), steps_per_epoch(len(examples), settings)
        adamw = scheduled_adamw([ParameterGroup(pretrained, settings.transformer_rate)], settings.epochs * steps)
        sgd = scheduled_sgd(rest, settings.learning_rate, settings.learning_rate_decay, steps)
        trainer = Trainer(self.network, [adamw, sgd])
        if training.start_epoch:
            trainer.load_state(training.optimiser_state)
        else:
            next(transformers_in(self.network)).load_pretrained()
        return trainer

    def _fine_tune(
        self, trainer: Trainer[Network], examples: Examples, training: TrainingState
    ) -> Iterator[tuple[float, int]]:
        def step(chosen: Tensor, sizes: Sizes) -> Tensor:
            return trainer.step(self.network.loss(examples.batch(chosen, sizes)))

        for _ in range(training.start_epoch, self.settings.epochs):
            examples = self._resampled(examples, training)
            result = self._epoch(step, examples, training)
            training.optimiser_state = trainer.state()
            yield result

    def _resampled(self, examples: Examples, training: TrainingState) -> Examples:
        """Return the next epoch's examples, which change only if `max_sentences` is set."""
        return self.examples(sampled_bags(training, self.settings)) if self.settings.max_sentences else examples

    def _epoch(
        self, step: Callable[[Tensor, Sizes], Tensor], examples: Examples, training: TrainingState
    ) -> tuple[float, int]:
        """Take one epoch's steps, and return the mean loss and the number of mentions encoded."""
        share_of_epoch, mentions, losses = 1 / steps_per_epoch(len(examples), self.settings), 0, []
        self.network.train()
        with seeded(int(training.rng.integers(2**63)), self.device), repeatable(self.settings, self.device):
            for chosen, sizes in shuffled_batches(examples, self.settings, training.rng):
                losses.append(step(chosen, sizes))
                mentions += sizes.mentions
                training.progress.advance(share_of_epoch)
        return torch.stack(losses).mean().item(), mentions

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        return self._apply(self.network.score, bags)

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.score_bags(single_mention_bags(bags))

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.settings.attention_scale * self._apply(self.network.matches, bags)

    def _apply(self, function: Callable[[Batch], Tensor], bags: pa.Table) -> np.ndarray:
        """Return what `function` gives for all the bags, a batch at a time."""
        examples = Examples.unlabelled(self.network.pack(bags))
        with repeatable(self.settings, self.device):
            return score_in_batches(
                self.network, lambda *part: function(examples.batch(*part)), examples, np.arange(len(bags))
            )

    def state(self) -> State:
        return weights_of(self.network)

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        load_weights(self.network, state)
