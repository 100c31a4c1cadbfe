"""Pooling to a fixed output size. Window i of m covers the inputs from ⌊i·n / m⌋ to ⌈(i + 1)·n / m⌉ - 1 of n."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.base import StatelessModule
from nn.layers.reshape import (
    expand_size,
    flatten_last_dims,
    resample_dim,
    select_indices,
    validate_spatial_input,
)


@lru_cache(maxsize=64)
def _compute_adaptive_windows(input_size: int, output_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the input indices and the averaging weights of each window, padded with zero weights to one length."""
    starts, ends = (
        np.arange(output_size)[:, None] * input_size // output_size,
        -(-np.arange(1, output_size + 1)[:, None] * input_size // output_size),
    )
    indices = starts + np.arange((ends - starts).max())
    return np.minimum(indices, ends - 1), (indices < ends) / (ends - starts)


@lru_cache(maxsize=16)
def _compute_flat_windows(input_sizes: tuple[int, ...], output_sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Like `_compute_adaptive_windows`, for several dimensions that are flattened into one."""
    flat_indices, flat_weights = np.zeros((1, 1), int), np.ones((1, 1))
    for input_size, output_size in zip(input_sizes, output_sizes):
        indices, weights = _compute_adaptive_windows(input_size, output_size)
        flat_weights = np.kron(flat_weights, weights)
        flat_indices = (flat_indices[:, None, :, None] * input_size + indices[:, None]).reshape(flat_weights.shape)
    return flat_indices, flat_weights


def _validate_arguments(name: str, input: Any, output_size: Any, spatial_ndim: int) -> tuple[Tensor, tuple[int, ...]]:
    """Return the input and the output size of each spatial dimension. None stands for the input's size."""
    x = validate_spatial_input(name, input, spatial_ndim)
    input_sizes = x.shape[-spatial_ndim:]
    sizes = tuple(
        n if m is None else m for n, m in zip(input_sizes, expand_size(output_size, spatial_ndim, "output_size"))
    )
    if min(input_sizes) < 1:
        raise ag.ShapeError(f"{name}: the spatial sizes of input must be positive, got shape {x.shape}")
    if min(sizes) < 1:
        raise ag.ShapeError(f"{name}: output_size must be positive, got {output_size=}")
    return x, sizes


def _find_uniform_window(x: Tensor, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the size of the windows if they tile the input, as those of ordinary pooling do."""
    window, remainders = zip(*map(divmod, x.shape[-len(sizes) :], sizes))
    return None if any(remainders) else window


def average_adaptive_windows(x: Tensor, sizes: tuple[int, ...]) -> Tensor:
    dims = tuple(range(-len(sizes), 0))
    if max(sizes) == 1:
        return x.mean(dims, keepdim=True)
    if len(sizes) > 1 and (window := _find_uniform_window(x, sizes)):
        return (ag.avg_pool2d if len(sizes) == 2 else ag.avg_pool3d)(x, window)
    if len(sizes) == 3 and x.numel() * math.prod(sizes) <= 1 << 14:  # one small product is faster than three
        windows = _compute_flat_windows(x.shape[dims[0] :], sizes)
        out = blocks.resample(flatten_last_dims(x, len(sizes)), -1, *windows)
        return blocks.rearrange(out, (*x.shape[: dims[0]], *sizes))
    for dim in dims[::-1]:
        x = resample_dim(x, dim, *_compute_adaptive_windows(x.shape[dim], sizes[dim]))
    return x


def _maximize_adaptive_windows(x: Tensor, sizes: tuple[int, ...], return_indices: bool) -> Any:
    spatial_ndim = len(sizes)
    is_global = max(sizes) == 1
    has_pooling_kernel = not is_global and spatial_ndim < 3 and _find_uniform_window(x, sizes)
    if not has_pooling_kernel and blocks.can_use_eager_cpu_fused_op(x):
        table = None if is_global else _compute_flat_windows(x.shape[-spatial_ndim:], sizes)[0]
        return blocks.maximize_windows(x, table, sizes, return_indices)
    output_shape = (*x.shape[:-spatial_ndim], *sizes)
    if is_global:
        values, indices = flatten_last_dims(x, spatial_ndim).max(-1, keepdim=True)
    elif window := _find_uniform_window(x, sizes):
        max_pool = (ag.max_pool1d, ag.max_pool2d, ag.max_pool3d)[spatial_ndim - 1]
        return max_pool(x, window, return_indices=return_indices)
    else:
        windows = _compute_flat_windows(x.shape[-spatial_ndim:], sizes)[0]
        elements = select_indices(flatten_last_dims(x, spatial_ndim), -1, windows.ravel())
        values, indices = blocks.rearrange(elements, (*x.shape[:-spatial_ndim], *windows.shape)).max(-1)
        if return_indices:
            indices = ag.tensor(windows, device=x.device)[ag.arange(math.prod(sizes), device=x.device), indices]
    values = values if values.shape == output_shape else blocks.rearrange(values, output_shape)
    return (values, indices.reshape(output_shape)) if return_indices else values


def adaptive_avg_pool1d(input: Any, output_size: Any) -> Tensor:
    """Average an (N, C, L) input over windows chosen so that the output has the spatial size `output_size`."""
    return average_adaptive_windows(*_validate_arguments("adaptive_avg_pool1d", input, output_size, 1))


def adaptive_avg_pool2d(input: Any, output_size: Any) -> Tensor:
    """Average an (N, C, H, W) input over windows chosen so that the output has the spatial size `output_size`."""
    return average_adaptive_windows(*_validate_arguments("adaptive_avg_pool2d", input, output_size, 2))


def adaptive_avg_pool3d(input: Any, output_size: Any) -> Tensor:
    """Average an (N, C, D, H, W) input over windows chosen so that the output has the spatial size `output_size`."""
    return average_adaptive_windows(*_validate_arguments("adaptive_avg_pool3d", input, output_size, 3))


def adaptive_max_pool1d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Take the maximum of each window of `adaptive_avg_pool1d`, and return its index too if `return_indices`."""
    return _maximize_adaptive_windows(
        *_validate_arguments("adaptive_max_pool1d", input, output_size, 1), return_indices
    )


def adaptive_max_pool2d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Take the maximum of each window of `adaptive_avg_pool2d`, and return its index too if `return_indices`."""
    return _maximize_adaptive_windows(
        *_validate_arguments("adaptive_max_pool2d", input, output_size, 2), return_indices
    )


def adaptive_max_pool3d(input: Any, output_size: Any, return_indices: bool = False) -> Any:
    """Take the maximum of each window of `adaptive_avg_pool3d`, and return its index too if `return_indices`."""
    return _maximize_adaptive_windows(
        *_validate_arguments("adaptive_max_pool3d", input, output_size, 3), return_indices
    )


class AdaptivePooling(StatelessModule):
    """The base class of adaptive pooling layers; a subclass sets `function`."""

    function: Callable[..., Any]

    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, x: Any) -> Any:
        return type(self).function(x, self.output_size)

    def extra_repr(self) -> str:
        return str(self.output_size)


class AdaptiveMaxPooling(AdaptivePooling):
    """The base class of adaptive max pooling layers, which also take `return_indices`."""

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, x: Any) -> Any:
        return type(self).function(x, self.output_size, self.return_indices)


class AdaptiveAvgPool2d(AdaptivePooling):
    """Average pooling to a fixed output size, for any input size.

    Args:
        output_size: An integer or a (height, width) pair, in which None keeps the input's size.

    Shape:
        (N, C, H, W) -> (N, C, height, width).

    Example:
        >>> nn.AdaptiveAvgPool2d(1)(ag.zeros(2, 8, 7, 5)).shape
        (2, 8, 1, 1)
    """

    function = adaptive_avg_pool2d


class AdaptiveAvgPool1d(AdaptivePooling):
    """Average pooling of an (N, C, L) input to the spatial size `output_size`."""

    function = adaptive_avg_pool1d


class AdaptiveAvgPool3d(AdaptivePooling):
    """Average pooling of an (N, C, D, H, W) input to the spatial size `output_size`."""

    function = adaptive_avg_pool3d


class AdaptiveMaxPool1d(AdaptiveMaxPooling):
    """Max pooling of an (N, C, L) input to the spatial size `output_size`."""

    function = adaptive_max_pool1d


class AdaptiveMaxPool2d(AdaptiveMaxPooling):
    """Max pooling of an (N, C, H, W) input to the spatial size `output_size`."""

    function = adaptive_max_pool2d


class AdaptiveMaxPool3d(AdaptiveMaxPooling):
    """Max pooling of an (N, C, D, H, W) input to the spatial size `output_size`."""

    function = adaptive_max_pool3d
