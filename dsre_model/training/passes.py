"""Pass bags through a network, in shuffled batches to train and in batches of bounded size to score."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from dsre_model.batches import Examples, Sizes
from dsre_model.devices import deterministic_cuda
from dsre_model.features.bags import draw_mentions
from dsre_model.settings import NetworkSettings
from dsre_model.training.loop import TrainingState
from dsre_model.training.states import State
from dsre_model.training.threads import deterministic_threads, parallel_map

_TOKENS_PER_BATCH = {"cpu": 100_000, "cuda": 500_000}


def repeatable(settings: NetworkSettings, device: torch.device) -> AbstractContextManager[None]:
    """Return a context in which results repeat. On the CPU, encoders other than the CNNs keep torch's threads."""
    if device.type == "cuda":
        return deterministic_cuda()
    return deterministic_threads() if settings.encoder in ("pcnn", "cnn") else nullcontext()


def sampled_bags(training: TrainingState, settings: NetworkSettings) -> pa.Table:
    """Return the training bags for one epoch, each with at most `max_sentences` mentions if that is set."""
    return (
        draw_mentions(training.bags, settings.max_sentences, training.rng) if settings.max_sentences else training.bags
    )


def shuffled_batches(
    examples: Examples, settings: NetworkSettings, rng: np.random.Generator, rows: np.ndarray | None = None
) -> Iterator[tuple[Tensor, Sizes]]:
    """Yield one epoch's batches. Their sizes are evened out, since a last batch of a few bags takes a noisy step."""
    rows = np.arange(len(examples)) if rows is None else rows
    passes, steps = _epoch_shape(len(rows), settings)
    for _ in range(passes):
        yield from examples.partition(rng.permutation(rows), np.arange(steps + 1) * len(rows) // steps)


def steps_per_epoch(examples: int, settings: NetworkSettings) -> int:
    return math.prod(_epoch_shape(examples, settings))


def _epoch_shape(examples: int, settings: NetworkSettings) -> tuple[int, int]:
    """Return the number of passes over the data in an epoch, and the number of steps in a pass."""
    steps = math.ceil(examples / settings.batch_size)
    return max(1, math.ceil(settings.min_steps_per_epoch / steps)), steps


def score_in_batches(
    network: nn.Module, score: Callable[[Tensor, Sizes], Tensor], examples: Examples, rows: np.ndarray
) -> np.ndarray:
    """Return what `score` gives for the examples in `rows`, concatenated and without NA's column."""
    batch_of_bag = examples.packed.bag_tokens[rows].cumsum() // _TOKENS_PER_BATCH[examples.packed.device.type]
    bounds = np.append(np.unique(batch_of_bag, return_index=True)[1], len(rows))
    network.eval()  # and so it stays, since another thread may be scoring too
    parts = parallel_map(torch.no_grad()(lambda part: score(*part)), list(examples.partition(rows, bounds)))
    return torch.cat(parts)[:, 1:].cpu().numpy()


def weights_of(network: nn.Module) -> State:
    """Return a copy of the network's state dict, as numpy arrays."""
    return {name: weights.to("cpu", copy=True).numpy() for name, weights in network.state_dict().items()}


def load_weights(network: nn.Module, state: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.from_numpy(weights) for name, weights in state.items()})
