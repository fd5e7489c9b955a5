"""Train any learner, choose its best epoch on validation, and resume after an interruption."""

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

from dsre_model.document.labelled import Labelled
from dsre_model.errors import DsreError
from dsre_model.evaluation.metrics import Curve
from dsre_model.progress import Progress, log
from dsre_model.training.states import State, merge_states, sub_state


@dataclass
class TrainingState:
    """Holds what a learner trains on, and how far its training has come."""

    bags: pa.Table
    rng: np.random.Generator  # the source of all the training's randomness
    progress: Progress = field(default_factory=lambda: Progress("training", math.inf))  # in epochs
    kb: pa.Table | None = None  # a table of facts
    held_out: pa.Table | None = None  # pairs whose facts must reach no feature
    documents: Labelled | None = None  # for a learner that reads them in place of the bags
    start_epoch: int = 0  # the number of epochs finished before an interruption
    optimiser_state: State = field(default_factory=dict)  # what the learner needs to resume, besides its weights


class Learner(Protocol):
    """This is what each kind of model implements, so that `Model` can train it, score with it and save it."""

    settings: Any

    def epochs(self, training: TrainingState) -> Iterator[tuple[float, int]]:
        """Train, and after each epoch yield its loss and the number of mentions encoded."""

    def score_bags(self, bags: pa.Table) -> np.ndarray:
        """Return the scores, as (bags, relations), without NA."""

    def score_sentences(self, bags: pa.Table) -> np.ndarray:
        """Return each sentence's scores, as (mentions, relations), with nothing else known of its entities."""

    def match_sentences(self, bags: pa.Table) -> np.ndarray:
        """Return each sentence's attention logits, or scores on their scale, as (mentions, relations)."""

    def state(self) -> State:
        """Return the weights, as arrays that further training will not change."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore the weights that `state` returned."""


@dataclass(frozen=True)
class Epoch:
    """Records one epoch's loss, validation metrics and speed."""

    loss: float
    val_auc: float | None
    val_max_f1: float | None
    mentions: int  # how many were encoded, with repeats
    seconds: float  # with batching and updates, without validation


@dataclass(frozen=True)
class History:
    """Lists the epochs of a training so far."""

    epochs: list[Epoch]

    @property
    def best_epoch(self) -> int:
        """Return the epoch, counted from 1, with the highest validation AUC. Ties, or no validation, give the last."""
        return max((epoch.val_auc or 0, number) for number, epoch in enumerate(self.epochs, 1))[1]


def train(
    learner: Learner,
    training: TrainingState,
    validate: Callable[[], Curve] | None,
    checkpoint: Path | None,
    on_epoch: Callable[[History], object] = lambda history: None,
) -> History:
    """Train the learner, and leave it with the weights of its best epoch.

    `checkpoint` is a file for this training alone. It is written after each epoch, and resumed from if it exists.
    """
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
    """Restore the learner, the training state and the history from a checkpoint, and return the best weights so far."""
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
