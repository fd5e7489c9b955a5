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
from dsre_model.training.states import State, joined, part_of


@dataclass
class Lesson:
    """What a learner trains on, and where its training stands."""

    bags: pa.Table
    rng: np.random.Generator  # all its draws come from here
    progress: Progress = field(default_factory=lambda: Progress("training", math.inf))  # in epochs
    kb: pa.Table | None = None  # facts
    held_out: pa.Table | None = None  # pairs whose facts must reach no feature
    done: int = 0  # epochs before an interruption
    kept: State = field(default_factory=dict)  # what the next epoch needs beyond the weights, set by the learner


class Learner(Protocol):
    settings: Any

    def epochs(self, lesson: Lesson) -> Iterator[tuple[float, int]]:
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
    lesson: Lesson,
    validate: Callable[[], Curve] | None,
    checkpoint: Path | None,
    on_epoch: Callable[[History], object] = lambda history: None,
) -> History:
    """Leave the learner at its best epoch. `checkpoint` is a file for this training alone, written after each epoch."""
    history, progress, best = History([]), lesson.progress, State()
    if checkpoint and checkpoint.exists():
        best = _resume(checkpoint, learner, lesson, history)
    rounds = learner.epochs(lesson)
    started = time.perf_counter()
    for number, (loss, mentions) in enumerate(rounds, lesson.done + 1):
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
            parts = {"weights": weights, "kept": lesson.kept, "best": {} if best is weights else best}
            _save(checkpoint, joined(parts), lesson, history)
        on_epoch(history)
        validation = "" if auc is None else f", validation AUC {auc:.3f}"
        progress.done = number
        progress.show(f"epoch {number}/{progress.total}, loss {loss:.3f}{validation}")
        started = time.perf_counter()
    learner.load_state(best)
    return history


def _save(checkpoint: Path, arrays: State, lesson: Lesson, history: History) -> None:
    from safetensors.numpy import save

    notes = json.dumps({"rng": lesson.rng.bit_generator.state, **asdict(history)})
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    partial = checkpoint.with_name(f"{checkpoint.name}.partial")
    with partial.open("wb") as file:
        file.write(save(arrays | {"notes": np.frombuffer(notes.encode(), np.uint8)}))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    partial.replace(checkpoint)


def _resume(checkpoint: Path, learner: Learner, lesson: Lesson, history: History) -> State:
    """Return the best weights so far."""
    from safetensors.numpy import load_file

    arrays = load_file(checkpoint)
    notes = json.loads(arrays["notes"].tobytes())
    history.epochs.extend(Epoch(**epoch) for epoch in notes["epochs"])
    learner.load_state(part_of(arrays, "weights"))
    lesson.rng.bit_generator.state, lesson.kept, lesson.done = (
        notes["rng"],
        part_of(arrays, "kept"),
        len(history.epochs),
    )
    lesson.progress.skip(lesson.done)
    log.info("%s: going on after epoch %d", lesson.progress.label, lesson.done)
    return part_of(arrays, "best") or learner.state()
