"""A state is a dict of named arrays, which is what safetensors stores. Prefixes tell its parts apart."""

from collections.abc import Mapping

import numpy as np

State = dict[str, np.ndarray]


def merge_states(parts: Mapping[str, Mapping[str, np.ndarray]]) -> State:
    """Merge several states into one, with each part's name as the prefix of its keys."""
    return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def sub_state(state: Mapping[str, np.ndarray], part: str) -> State:
    """Return the part of a merged state that has this name, without the prefix."""
    return {name.removeprefix(f"{part}."): array for name, array in state.items() if name.startswith(f"{part}.")}
