"""Compute `selectors.matches_of` on the CPU, with only the products of sentence and class that are asked for."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsre_model.kernels.compiled import compiled


class Matches(torch.autograd.Function):
    """Computes the dot product of sentence `rows[i]` with relation `classes[i]` for each i, and its gradients."""

    @staticmethod
    def forward(ctx: Any, sentences: Tensor, relations: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        ctx.save_for_backward(sentences, relations, rows, classes)
        return torch.from_numpy(_products(*_arrays(sentences, relations, rows, classes)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        to_sentences, to_relations = _gradients(*_arrays(*ctx.saved_tensors, gradients[0]))
        return torch.from_numpy(to_sentences), torch.from_numpy(to_relations), None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@compiled(nogil=True, fastmath={"reassoc", "contract"})
def _products(sentences: np.ndarray, relations: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    products = np.empty(len(rows), np.float32)
    for product in range(len(rows)):
        sentence, relation, total = sentences[rows[product]], relations[classes[product]], np.float32(0)
        for i in range(len(sentence)):
            total += sentence[i] * relation[i]
        products[product] = total
    return products


@compiled(nogil=True)
def _gradients(
    sentences: np.ndarray, relations: np.ndarray, rows: np.ndarray, classes: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    to_sentences, to_relations = np.zeros_like(sentences), np.zeros_like(relations)
    for product in range(len(rows)):
        row, c, g = rows[product], classes[product], upstream[product]
        for i in range(sentences.shape[1]):
            to_sentences[row, i] += g * relations[c, i]
            to_relations[c, i] += g * sentences[row, i]
    return to_sentences, to_relations
