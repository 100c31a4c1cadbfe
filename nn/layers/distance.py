"""Distances and similarities between vectors."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.base import StatelessModule


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Compute x1·x2 / (max(‖x1‖, eps)·max(‖x2‖, eps)) along `dim`, after broadcasting the inputs together.

    Example:
        >>> F.cosine_similarity(ag.tensor([[2.0, 0.0], [0.0, 3.0]]), ag.tensor([[1.0, 0.0]])).tolist()
        [1.0, 0.0]
    """
    x1, x2 = ag.as_floats(x1), ag.as_floats(x2)
    products = x1 * x2
    if x1.shape != x2.shape:
        x1, x2 = x1.expand(products.shape), x2.expand(products.shape)
    return products.sum(dim) / (x1.norm(2, dim).clamp_min(eps) * x2.norm(2, dim).clamp_min(eps))


def pairwise_distance(x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Compute the p-norm of x1 - x2 + eps along the last dimension."""
    return (ag.sub(x1, x2) + eps).norm(p, -1, keepdim)


class CosineSimilarity(StatelessModule):
    """The cosine of the angle between the vectors of two inputs along `dim`; see `F.cosine_similarity`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Any, x2: Any) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(StatelessModule):
    """The p-norm of x1 - x2 + eps along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Any, x2: Any) -> Tensor:
        return pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
