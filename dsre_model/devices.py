"""Choose the device that a model runs on, and make its results repeatable there."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch.utils import deterministic

from dsre_model.errors import DsreError

_kernels_on = True
_rng_lock = threading.RLock()  # torch has one random state for all threads


def choose_device(name: str) -> torch.device:
    """Return the device for "auto", "cpu" or "cuda". "auto" takes a GPU if there is one."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise DsreError(f'There is no device called {name!r}.\nGive "auto", "cpu" or "cuda".')
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise DsreError('device is "cuda", but torch finds no CUDA device here.\nSet it to "auto" or "cpu".')
    return torch.device(name)


def uses_kernels(tensor: torch.Tensor) -> bool:
    """Return whether the numba kernels handle this tensor. Import them only if so, since a GPU needs no numba."""
    return _kernels_on and tensor.is_cpu


@contextmanager
def plain_torch() -> Iterator[None]:
    """Turn the numba kernels off, so that the CPU runs the plain torch definitions as a GPU does."""
    global _kernels_on
    before, _kernels_on = _kernels_on, False
    try:
        yield
    finally:
        _kernels_on = before


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's random numbers inside the block, and restore the caller's random state afterwards."""
    with _rng_lock, torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def deterministic_cuda() -> Iterator[None]:
    """Use torch's deterministic algorithms. By default CUDA sums in any order, so that two runs drift apart."""
    if torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    filled = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        deterministic.fill_uninitialized_memory = filled  # type: ignore[attr-defined]


def fast_precision(device: torch.device, is_wanted: bool = True) -> AbstractContextManager[object]:
    """Return a context that computes in bfloat16 where the hardware has it. Elsewhere that would be slower."""
    has_it = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_it and is_wanted)
