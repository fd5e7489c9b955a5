"""One of the papers' networks as a learner, trained by stochastic gradient descent."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dsre_model.batches import Batch, Examples
from dsre_model.devices import choose_device, seeded
from dsre_model.encoders.transformer import pretrained_parameters, transformers_in
from dsre_model.features.bags import single_mention_bags
from dsre_model.papers.network import Network
from dsre_model.papers.steps import ReplayedStep, Step, TuningStep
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
from dsre_model.training.trainer import AdamW


class PaperLearner:
    def __init__(self, relations: Sequence[str], settings: PaperSettings, embeddings: np.ndarray) -> None:
        self.classes, self.settings, self.device = [NA, *relations], settings, choose_device(settings.device)
        with seeded(settings.seed, self.device):
            self.network = Network(torch.from_numpy(embeddings), len(self.classes), settings).to(self.device)

    def examples(self, bags: pa.Table) -> Examples:
        is_joint = self.settings.extraction == "joint"
        return Examples.labelled(self.network.pack(bags), bags["relations"], self.classes, is_joint)

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        examples = self.examples(training.bags)
        self.network.train()
        with seeded(self.settings.seed, self.device), repeatable(self.settings, self.device):
            return self._descend(self._step(examples, training), training)

    def _step(self, examples: Examples, training: TrainingState) -> Step:
        settings = self.settings
        if tuned := pretrained_parameters(self.network):
            steps = settings.epochs * steps_per_epoch(len(examples), settings)
            adamw = AdamW([(tuned, settings.transformer_rate, 0)], steps)
            if training.start_epoch:
                adamw.load_state(training.optimiser_state)
            else:
                next(transformers_in(self.network)).load_pretrained()
            return TuningStep(self.network, examples, adamw)
        # A user's part may wait for the GPU, and a recorded step holds on to its examples.
        can_replay = self.device.type == "cuda" and not own_files(settings) and not settings.max_sentences
        return (ReplayedStep if can_replay else Step)(self.network, examples)

    def _descend(self, step: Step, training: TrainingState) -> Iterator[tuple[float, int]]:
        settings, share = self.settings, 1 / steps_per_epoch(len(step.examples), self.settings)
        for number in range(training.start_epoch, settings.epochs):
            if settings.max_sentences:
                step.examples = self.examples(sampled_bags(training, settings))
            step.rate.fill_(settings.learning_rate * settings.learning_rate_decay**number)
            self.network.train()
            mentions, losses = 0, []
            with seeded(int(training.rng.integers(2**63)), self.device), repeatable(settings, self.device):
                for chosen, sizes in shuffled_batches(step.examples, settings, training.rng):
                    losses.append(step(chosen, sizes))
                    mentions += sizes.mentions
                    training.progress.advance(share)
            if isinstance(step, TuningStep):
                training.optimiser_state = step.adamw.state()
            yield torch.stack(losses).mean().item(), mentions

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        return self._through(self.network.score, bags)

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.score_bags(single_mention_bags(bags))

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        return self.settings.attention_scale * self._through(self.network.matches, bags)

    def _through(self, function: Callable[[Batch], Tensor], bags: pa.Table) -> np.ndarray:
        examples = Examples.unlabelled(self.network.pack(bags))
        with repeatable(self.settings, self.device):
            return score_in_batches(
                self.network, lambda *part: function(examples.batch(*part)), examples, np.arange(len(bags))
            )

    def state(self) -> State:
        return weights_of(self.network)

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        load_weights(self.network, state)
