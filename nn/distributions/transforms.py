"""Invertible functions with a known Jacobian determinant, for `TransformedDistribution`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor

__all__ = ["AffineTransform", "ComposeTransform", "ExpTransform", "SigmoidTransform", "TanhTransform", "Transform"]


def sum_last_dims(x: Tensor, dim_count: int) -> Tensor:
    return x.sum(tuple(range(-dim_count, 0))) if dim_count else x


class Transform:
    """The base class of transforms; a subclass implements `_call`, `_inverse` and `log_abs_det_jacobian`.

    If `cache_size` is 1, the latest (x, y) is kept, so that inverting y gives x exactly, even where y has saturated.
    """

    event_dim = 0  # the number of trailing dimensions that are transformed together

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_pair: tuple[Any, Any] = None, None

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return log |det dy/dx|."""
        raise NotImplementedError

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the result for an argument of shape `shape`."""
        return shape

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        if self._cache_size:
            self._cached_pair = x, y
        return y

    @property
    def inv(self) -> "Transform":
        return InverseTransform(self)


class InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform, self.event_dim = transform, transform.event_dim

    def _call(self, x: Tensor) -> Tensor:
        cached_argument, cached_result = self.transform._cached_pair
        return cached_argument if x is cached_result else self.transform._inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.transform(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.transform.forward_shape(shape)


class ExpTransform(Transform):
    """The transform y = exp(x)."""

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """The transform y = sigmoid(x)."""

    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        limits = np.finfo(y.dtype)
        y = y.clamp(float(limits.tiny), 1 - float(limits.eps))
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ag.log_sigmoid(x) + ag.log_sigmoid(-x)


class TanhTransform(Transform):
    """The transform y = tanh(x)."""

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - ag.softplus(-2 * x))  # log(1 - y²), without cancellation


class AffineTransform(Transform):
    """The transform y = loc + scale·x, whose last `event_dim` dimensions form one event."""

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self.event_dim = loc, scale, event_dim

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_scale = ag.as_tensor(self.scale, dtype=x.dtype, device=x.device).abs().log()
        return sum_last_dims(log_scale.expand(self.forward_shape(x.shape)), self.event_dim)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return np.broadcast_shapes(shape, np.shape(self.loc), np.shape(self.scale))


class ComposeTransform(Transform):
    """The transform that applies each of `parts` in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts, self.event_dim = list(parts), max((part.event_dim for part in parts), default=0)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = sum_last_dims(ag.zeros_like(x), self.event_dim)
        for part in self.parts:
            y = part._call(x)
            total, x = total + sum_last_dims(part.log_abs_det_jacobian(x, y), self.event_dim - part.event_dim), y
        return total

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape
