"""A state is arrays by name: what safetensors stores. Its parts are told apart by a prefix."""

from collections.abc import Mapping

import numpy as np

State = dict[str, np.ndarray]


def merge_states(parts: Mapping[str, Mapping[str, np.ndarray]]) -> State:
    return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def sub_state(state: Mapping[str, np.ndarray], part: str) -> State:
    return {name.removeprefix(f"{part}."): array for name, array in state.items() if name.startswith(f"{part}.")}
