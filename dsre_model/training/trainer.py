"""Train with `torch.optim`. The fusion model uses this, and so does a paper's network with a transformer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from dsre_model.training.passes import load_weights, weights_of
from dsre_model.training.states import State, merge_states, sub_state

AnyNetwork = TypeVar("AnyNetwork", bound=nn.Module)

# These came with the `dsre` model's defaults, and no measurement of any one is recorded.
_BETAS = (0.9, 0.99)  # the second is below torch's 0.999, whose memory of 1,000 steps outlasts a small training
_WARM_UP_STEPS = 50  # the rate rises linearly while Adam's moments rest on few gradients
_DECAY_SLOPE, _DECAY_INTERCEPT = 2, 2.1  # this line leaves the peak rate at 55% of the steps, and ends at a tenth of it
_EMA_STEPS = 100  # the EMA is the plain mean of this many first steps, and then has a decay of 1 - 1 / this


class ParameterGroup(NamedTuple):
    """AdamW trains these parameters with one peak learning rate and one weight decay."""

    parameters: Sequence[Tensor]
    rate: float
    weight_decay: float = 0


def scheduled_adamw(groups: Iterable[ParameterGroup], total_steps: int) -> LambdaLR:
    """Return AdamW (Loshchilov and Hutter 2019), inside a scheduler that warms up, holds, and then decays linearly.

    Biases and other vectors get no weight decay.
    """
    torch_groups = [
        {"params": chosen, "lr": group.rate, "weight_decay": group.weight_decay if is_matrix else 0}
        for group in groups
        for is_matrix in (True, False)
        if (chosen := [parameter for parameter in group.parameters if (parameter.dim() > 1) == is_matrix])
    ]

    def share_of_peak(finished_steps: int) -> float:
        step = finished_steps + 1
        return min(step / _WARM_UP_STEPS, 1, _DECAY_INTERCEPT - _DECAY_SLOPE * step / total_steps)

    return LambdaLR(AdamW(torch_groups, betas=_BETAS, fused=True), share_of_peak)


def scheduled_sgd(parameters: Sequence[Tensor], rate: float, decay: float, steps_per_epoch: int) -> LambdaLR:
    """Return plain SGD, inside a scheduler that multiplies its rate by `decay` after each epoch."""
    return LambdaLR(SGD(parameters, rate), lambda finished_steps: decay ** (finished_steps // steps_per_epoch))


class Trainer(Generic[AnyNetwork]):
    """Updates a network with scheduled optimisers, and can be saved and resumed between steps.

    `ema` is a copy of the network, whose weights are kept at the exponential moving average (EMA) of the trained ones.
    """

    def __init__(self, network: AnyNetwork, schedulers: Sequence[LambdaLR], ema: nn.Module | None = None) -> None:
        self.network, self.schedulers, self.steps = network, schedulers, 0
        self.weights = trainable_parameters(network)
        self.ema_weights = [] if ema is None else trainable_parameters(ema)

    def step(self, loss: Tensor) -> Tensor:
        """Take one step down the gradient of `loss`, and return the loss detached."""
        loss.backward()
        for scheduler in self.schedulers:
            scheduler.optimizer.step()
            scheduler.optimizer.zero_grad()
            scheduler.step()
        self.steps += 1
        if self.ema_weights:
            # Not torch's AveragedModel, which would also copy the buffers, and so all the word vectors, at every step.
            with torch.no_grad():
                torch._foreach_lerp_(self.ema_weights, self.weights, 1 / min(self.steps, _EMA_STEPS))
        return loss.detach()

    def state(self) -> State:
        """Return what resuming needs besides the model's own weights, which are the EMA's if there is one."""
        parts = {str(number): _optimiser_state(each.optimizer) for number, each in enumerate(self.schedulers)}
        if self.ema_weights:
            parts["network"] = weights_of(self.network)
        return merge_states(parts) | {"steps": np.array(self.steps)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Resume from what `state` returned."""
        self.steps = state["steps"].item()
        if self.ema_weights:
            load_weights(self.network, sub_state(state, "network"))
        for number, scheduler in enumerate(self.schedulers):
            _load_optimiser_state(scheduler.optimizer, sub_state(state, str(number)))
        # A new scheduler sets the next step's rate at once, which loading a scheduler's state does not.
        self.schedulers = [LambdaLR(each.optimizer, each.lr_lambdas, self.steps - 1) for each in self.schedulers]


def trainable_parameters(network: nn.Module, without: Iterable[Tensor] = ()) -> list[Tensor]:
    """Return the parameters that are neither frozen nor among `without`."""
    excluded = set(without)
    return [parameter for parameter in network.parameters() if parameter.requires_grad and parameter not in excluded]


def _optimiser_state(optimiser: Optimizer) -> State:
    """Return an optimiser's tensors as named arrays, so that a checkpoint needs no pickle."""
    return {
        f"{number}.{name}": tensor.cpu().numpy()
        for number, tensors in optimiser.state_dict()["state"].items()
        for name, tensor in tensors.items()
    }


def _load_optimiser_state(optimiser: Optimizer, state: Mapping[str, np.ndarray]) -> None:
    tensors: dict[int, dict[str, Any]] = {}
    for key, array in state.items():
        number, _, name = key.partition(".")
        tensors.setdefault(int(number), {})[name] = torch.tensor(array)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": tensors})
