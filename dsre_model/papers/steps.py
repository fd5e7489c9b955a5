"""Take fused SGD steps, directly or by replaying a CUDA graph. A transformer uses `training.trainer` instead."""

import math

import numpy as np
import torch
from torch import Tensor

from dsre_model.batches import Examples, Sizes
from dsre_model.devices import uses_kernels
from dsre_model.papers.network import Network

_SHAPE_GROWTH = 1.25


class Step:
    """Takes one SGD step at `rate` for each call, and returns the loss."""

    def __init__(self, network: Network, examples: Examples) -> None:
        self.network, self.examples = network, examples
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.rate = torch.zeros((), device=examples.packed.device)
        # At rate 0 this changes nothing. It compiles or loads the kernels before any clock starts.
        self.update(*next(examples.partition(np.arange(1), np.arange(2))))

    def __call__(self, chosen: Tensor, sizes: Sizes) -> Tensor:
        return self.update(chosen, sizes)

    def update(self, chosen: Tensor, sizes: Sizes) -> Tensor:
        """Update the weights and return the loss. On the CPU, only the batch's word vectors are touched."""
        loss = self.network.loss(self.examples.batch(chosen, sizes))
        gradients = torch.autograd.grad(loss, self.parameters, -self.rate, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                if gradient.is_sparse and uses_kernels(gradient):
                    from dsre_model.kernels.backward import add_rows  # over twice as fast as add_

                    add_rows(parameter.numpy(), gradient._indices()[0].numpy(), gradient._values().numpy())
                else:
                    parameter.add_(gradient)
        return loss.detach()


class ReplayedStep(Step):
    """Replays the step as a CUDA graph, since launching its few hundred small kernels takes longer than running them.

    A graph is recorded once for each of a few shapes, and batches are padded to those shapes.
    """

    def __init__(self, network: Network, examples: Examples) -> None:
        super().__init__(network, examples)
        self.typical = examples.sizes.mean(axis=0) * min(len(examples), network.settings.batch_size)
        self.graphs: dict[tuple[int, int], tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.memory = torch.cuda.graph_pool_handle()  # they can share it, since only one runs at a time

    def __call__(self, chosen: Tensor, sizes: Sizes) -> Tensor:
        level = math.floor(math.log((sizes / self.typical).max(), _SHAPE_GROWTH)) + 1
        if (len(chosen), level) not in self.graphs:
            room = Sizes(*(math.ceil(size * _SHAPE_GROWTH**level) for size in self.typical))
            graph, inputs = torch.cuda.CUDAGraph(), chosen.clone()
            with torch.cuda.graph(graph, pool=self.memory):
                self.graphs[len(chosen), level] = (graph, inputs, self.update(inputs, room))
        graph, inputs, loss = self.graphs[len(chosen), level]
        inputs.copy_(chosen)
        graph.replay()
        return loss.clone()
