"""Softmax and its variants."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.activations import Activation


def softmin(input: Any, dim: int, *, dtype: Any = None) -> Tensor:
    """Apply softmax to -input along `dim`, after converting it to `dtype` if that is given."""
    return ag.softmax(-ag.as_tensor(input, dtype=dtype), dim)


def gumbel_softmax(logits: Any, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    """Draw a differentiable approximation of a one-hot sample from softmax(logits) (Jang et al., 2017).

    Args:
        logits: Unnormalized log-probabilities.
        tau: The temperature; as it approaches 0, the samples approach one-hot vectors.
        hard: Whether to return one-hot vectors, which have the gradient of the soft samples.
        dim: The dimension that indexes the classes.
    """
    logits = ag.as_floats(logits)
    exponential = -(-ag.rand_like(logits, dtype=ag.float64)).log1p()
    soft = ((logits - exponential.clamp_min(1e-30).log().to(logits.dtype)) / tau).softmax(dim)
    if not hard:
        return soft
    one_hot = ag.one_hot(soft.argmax(dim), soft.size(dim)).movedim(-1, dim)
    return one_hot + (soft - soft.detach())


class Softmax(Activation):
    """The softmax exp(xᵢ) / Σⱼ exp(xⱼ), which converts logits to probabilities.

    Do not put it before `CrossEntropyLoss`, which takes logits.

    Args:
        dim: The dimension along which the output sums to 1.

    Example:
        >>> nn.Softmax(dim=1)(ag.zeros(1, 4)).tolist()
        [[0.25, 0.25, 0.25, 0.25]]
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, s: Tensor) -> Tensor:
        return ag.softmax(s, self.dim)


class LogSoftmax(Activation):
    """The logarithm of the softmax, xᵢ - log Σⱼ exp(xⱼ), computed without underflow.

    Args:
        dim: The dimension that indexes the classes.
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, s: Tensor) -> Tensor:
        return ag.log_softmax(s, self.dim)


class Softmin(Activation):
    """The softmax of the negated input along `dim`, which gives the smallest element the largest probability."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, s: Tensor) -> Tensor:
        return softmin(s, self.dim)


class Softmax2d(Activation):
    """The softmax over the channels of each pixel of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, s: Tensor) -> Tensor:
        if s.ndim not in (3, 4):
            raise ag.ShapeError(f"input must have shape (N, C, H, W) or (C, H, W), got {s.shape}")
        return ag.softmax(s, -3)
