"""AdamW with its schedule, in a form that can be saved and taken up again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_WARM_UP_STEPS = 50


class AdamW:
    def __init__(self, groups: Iterable[tuple[Sequence[Tensor], float, float]], steps: int) -> None:
        """Each group is some parameters, their rate and their decay. The rate falls over the second half."""
        parts = [
            {"params": chosen, "lr": rate, "peak": rate, "weight_decay": decay * decays}
            for parameters, rate, decay in groups
            for decays in (True, False)
            if (chosen := [parameter for parameter in parameters if (parameter.dim() > 1) == decays])
        ]
        self.optimiser = torch.optim.AdamW(parts, betas=(0.9, 0.99), fused=True)
        self.parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.steps, self.done = steps, 0

    def step(self) -> None:
        self.done += 1
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * min(self.done / _WARM_UP_STEPS, 1, 2.1 - 2 * self.done / self.steps)
        self.optimiser.step()
        self.optimiser.zero_grad()

    def state(self) -> dict[str, np.ndarray]:
        moments = self.optimiser.state_dict()["state"]
        flat = {
            f"{number}.{name}": value.cpu().numpy() for number in moments for name, value in moments[number].items()
        }
        return flat | {"done": np.array(self.done)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        saved: dict[str, Any] = self.optimiser.state_dict() | {"state": {}}
        for key in state.keys() - {"done"}:
            number, _, name = key.partition(".")
            saved["state"].setdefault(int(number), {})[name] = torch.tensor(state[key])
        self.optimiser.load_state_dict(saved)
        self.done = state["done"].item()
