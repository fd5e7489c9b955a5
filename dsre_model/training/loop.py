"""Training any learner, with the epoch chosen on validation, and going on after an interruption."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dsre_model.errors import DsreError
from dsre_model.evaluation.metrics import Curve
from dsre_model.progress import Progress, log
from dsre_model.training.states import State, merge_states, sub_state


@dataclass
class TrainingState:
    """What a learner trains on, and where its training stands."""

    bags: pa.Table
    rng: np.random.Generator  # all its draws come from here
    progress: Progress = field(default_factory=lambda: Progress("training", math.inf))  # in epochs
    kb: pa.Table | None = None  # facts
    held_out: pa.Table | None = None  # pairs whose facts must reach no feature
    start_epoch: int = 0  # the number of epochs finished before an interruption
    optimiser_state: State = field(default_factory=dict)  # what the learner needs to resume, besides its weights


class Learner(Protocol):
    settings: Any

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        """Train, and after each epoch give its loss and the mentions seen."""

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        """(bags, relations), without NA."""

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        """(mentions, relations): each sentence's score on its own, with nothing else known of its entities."""

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        """(mentions, relations), on the scale of attention's logits."""

    def state(self) -> State:
        """The weights, as arrays that training will not change."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None: ...


@dataclass(frozen=True)
class Epoch:
    loss: float
    val_auc: float | None
    val_max_f1: float | None
    mentions: int  # those really encoded
    seconds: float  # with batching and updates, without validation


@dataclass(frozen=True)
class History:
    epochs: list[Epoch]

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Of equal ones, or without validation, the last."""
        return max((epoch.val_auc or 0, number) for number, epoch in enumerate(self.epochs, 1))[1]


def train(
    learner: Learner,
    training: TrainingState,
    validate: Callable[[], Curve] | None,
    checkpoint: Path | None,
    on_epoch: Callable[[History], object] = lambda history: None,
) -> History:
    """Leave the learner at its best epoch. `checkpoint` is a file for this training alone, written after each epoch."""
    history, progress, best = History([]), training.progress, State()
    if checkpoint and checkpoint.exists():
        best = _resume(checkpoint, learner, training, history)
    epochs = learner.epochs(training)
    started = time.perf_counter()
    for number, (loss, mentions) in enumerate(epochs, training.start_epoch + 1):
        seconds = time.perf_counter() - started
        if not math.isfinite(loss):
            rate = learner.settings.rate_name
            raise DsreError(f"{progress.label}: the loss is {loss} in epoch {number}.\nLower {rate}.")
        curve = validate() if validate else None
        auc, max_f1 = (curve.auc(), curve.max_f1()) if curve else (None, None)
        history.epochs.append(Epoch(loss, auc, max_f1, mentions, seconds))
        weights = learner.state()
        if history.best_epoch == number:
            best = weights
        if checkpoint:
            parts = {"weights": weights, "optimiser": training.optimiser_state, "best": {} if best is weights else best}
            _save(checkpoint, merge_states(parts), training, history)
        on_epoch(history)
        validation = "" if auc is None else f", validation AUC {auc:.3f}"
        progress.done = number
        progress.show(f"epoch {number}/{progress.total}, loss {loss:.3f}{validation}")
        started = time.perf_counter()
    learner.load_state(best)
    return history


def _save(checkpoint: Path, arrays: State, training: TrainingState, history: History) -> None:
    from safetensors.numpy import save

    metadata = json.dumps({"rng": training.rng.bit_generator.state, **asdict(history)})
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    partial = checkpoint.with_name(f"{checkpoint.name}.partial")
    with partial.open("wb") as file:
        file.write(save(arrays | {"metadata": np.frombuffer(metadata.encode(), np.uint8)}))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    partial.replace(checkpoint)


def _resume(checkpoint: Path, learner: Learner, training: TrainingState, history: History) -> State:
    """Return the best weights so far."""
    from safetensors.numpy import load_file

    arrays = load_file(checkpoint)
    metadata = json.loads(arrays["metadata"].tobytes())
    history.epochs.extend(Epoch(**epoch) for epoch in metadata["epochs"])
    learner.load_state(sub_state(arrays, "weights"))
    training.rng.bit_generator.state = metadata["rng"]
    training.optimiser_state = sub_state(arrays, "optimiser")
    training.start_epoch = len(history.epochs)
    training.progress.skip(training.start_epoch)
    log.info("%s: going on after epoch %d", training.progress.label, training.start_epoch)
    return sub_state(arrays, "best") or learner.state()
