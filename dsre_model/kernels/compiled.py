"""Compile a kernel with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return numba's `njit` with these options, caching the machine code wherever there is a folder to write it in."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install with no home, where each process compiles for itself
            return njit(**options)(function)

    return decorate
