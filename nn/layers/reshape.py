"""Layers that rearrange elements, and the helpers for spatial dimensions that other layers share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.base import StatelessModule
from nn.module import Module

Size = int | Sequence[int]
SPATIAL_DIM_NAMES = {1: "L", 2: "H, W", 3: "D, H, W"}


def expand_size(size: Any, ndim: int, name: str = "size") -> tuple[Any, ...]:
    """Return `size`, a scalar or a sequence, as a tuple of length `ndim`. `name` is for the error message."""
    sizes = tuple(size) if type(size) is not int and isinstance(size, Sequence) else (size,) * ndim
    if len(sizes) != ndim:
        raise ValueError(f"{name} must be a number or a sequence of length {ndim}, got {size}")
    return sizes


def is_broadcastable_to(x: Tensor, target: Tensor) -> bool:
    """Return whether `x` can be broadcast to the shape of `target`."""
    return x.ndim <= target.ndim and all(n in (1, m) for n, m in zip(x.shape[::-1], target.shape[::-1]))


def validate_spatial_input(function_name: str, input: Any, spatial_ndim: int) -> Tensor:
    """Return `input` as a tensor, which must have shape (N, C, *spatial) or (C, *spatial)."""
    x = ag.as_tensor(input)
    if x.ndim - spatial_ndim not in (1, 2):
        names = SPATIAL_DIM_NAMES[spatial_ndim]
        raise ag.ShapeError(f"{function_name}: input must have shape (N, C, {names}) or (C, {names}), got {x.shape}")
    return x


def flatten_last_dims(x: Tensor, dim_count: int) -> Tensor:
    return x if dim_count == 1 else blocks.rearrange(x, (*x.shape[:-dim_count], math.prod(x.shape[-dim_count:])))


def resample_dim(x: Tensor, dim: int, indices: np.ndarray, weights: np.ndarray | None = None) -> Tensor:
    """Compute out[i] = Σₖ weights[i, k]·x[indices[i, k]] along the negative dimension `dim`."""
    if dim >= -2:
        return blocks.resample(x, dim, indices, weights)
    leading_shape, trailing_shape = x.shape[:dim], x.shape[dim + 1 :]
    out = blocks.resample(flatten_last_dims(x, len(trailing_shape)), -2, indices, weights)
    return blocks.rearrange(out, (*leading_shape, len(indices), *trailing_shape))


def select_indices(x: Tensor, dim: int, indices: np.ndarray) -> Tensor:
    """Compute `index_select` along the negative dimension `dim`, with the faster `resample` where it applies."""
    return resample_dim(x, dim, indices[:, None]) if x.is_floating_point() else x.index_select(dim, indices)


def _validate_factor(function_name: str, input: Any, name: str, factor: int) -> Tensor:
    x = ag.as_tensor(input)
    if factor < 1:
        raise ValueError(f"{function_name}: {name} must be positive, got {factor}")
    if x.ndim < 3:
        raise ag.ShapeError(f"{function_name}: input must have at least 3 dims, got shape {x.shape}")
    return x


def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    """Rearrange (..., C·r², H, W) into (..., C, H·r, W·r), where r is `upscale_factor`.

    Example:
        >>> F.pixel_shuffle(ag.arange(4).reshape(4, 1, 1), 2).tolist()
        [[[0, 1], [2, 3]]]
    """
    x, r = _validate_factor("pixel_shuffle", input, "upscale_factor", upscale_factor), upscale_factor
    *batch_shape, channel_count, height, width = x.shape
    if channel_count % r**2:
        raise ag.ShapeError(
            f"pixel_shuffle: the channels of input of shape {x.shape} must be divisible by upscale_factor² = {r**2}"
        )
    tile_shape = math.prod(x.shape[:-2]) // r**2, r, r, height, width
    return blocks.rearrange(
        x, tile_shape, (0, 3, 1, 4, 2), (*batch_shape, channel_count // r**2, height * r, width * r)
    )


def pixel_unshuffle(input: Any, downscale_factor: int) -> Tensor:
    """Rearrange (..., C, H·r, W·r) into (..., C·r², H, W), where r is `downscale_factor`."""
    x, r = _validate_factor("pixel_unshuffle", input, "downscale_factor", downscale_factor), downscale_factor
    *batch_shape, channel_count, height, width = x.shape
    if height % r or width % r:
        raise ag.ShapeError(
            f"pixel_unshuffle: the last two sizes of input of shape {x.shape} must be divisible by {downscale_factor=}"
        )
    tile_shape = math.prod(x.shape[:-2]), height // r, r, width // r, r
    return blocks.rearrange(
        x, tile_shape, (0, 2, 4, 1, 3), (*batch_shape, channel_count * r**2, height // r, width // r)
    )


def channel_shuffle(input: Any, groups: int) -> Tensor:
    """Split the channels of an (N, C, ...) input into `groups` groups, and interleave the groups."""
    x = _validate_factor("channel_shuffle", input, "groups", groups)
    if x.shape[1] % groups:
        raise ag.ShapeError(f"channel_shuffle: the channels of input of shape {x.shape} must be divisible by {groups=}")
    return blocks.rearrange(x, (len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:])), (0, 2, 1, 3), x.shape)


class Flatten(StatelessModule):
    """A layer that merges the dimensions from `start_dim` to `end_dim`, by default all but the batch dimension.

    Example:
        >>> nn.Flatten()(ag.zeros(2, 3, 4, 4)).shape
        (2, 48)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Tensor:
        return ag.flatten(x, self.start_dim, self.end_dim)


class Unflatten(Module):
    """A layer that splits dimension `dim` into dimensions of sizes `unflattened_size`.

    Example:
        >>> nn.Unflatten(1, (3, 4))(ag.zeros(2, 12)).shape
        (2, 3, 4)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, x: Any) -> Tensor:
        return ag.unflatten(x, self.dim, self.unflattened_size)


class Identity(StatelessModule):
    """A layer that returns its input, for example to replace the classifier of a pretrained model."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass  # it accepts the arguments of any layer that it replaces

    def forward(self, x: Any) -> Any:
        return x


class PixelShuffle(StatelessModule):
    """A layer that rearranges (..., C·r², H, W) into (..., C, H·r, W·r), for r = `upscale_factor`."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, x: Any) -> Tensor:
        return pixel_shuffle(x, self.upscale_factor)

    extra_repr = StatelessModule.format_hyperparameters


class PixelUnshuffle(StatelessModule):
    """The inverse of `PixelShuffle`: (..., C, H·r, W·r) -> (..., C·r², H, W), for r = `downscale_factor`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, x: Any) -> Tensor:
        return pixel_unshuffle(x, self.downscale_factor)

    extra_repr = StatelessModule.format_hyperparameters


class ChannelShuffle(StatelessModule):
    """A layer that splits the channels of an (N, C, ...) input into `groups` groups, and interleaves the groups."""

    def __init__(self, groups: int) -> None:
        self.groups = groups

    def forward(self, x: Any) -> Tensor:
        return channel_shuffle(x, self.groups)

    extra_repr = StatelessModule.format_hyperparameters


class Unfold(StatelessModule):
    """A layer that extracts sliding windows as columns, with the arguments and shapes of `F.unfold`."""

    def __init__(self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, x: Any) -> Tensor:
        return ag.unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)

    extra_repr = StatelessModule.format_hyperparameters


class Fold(StatelessModule):
    """A layer that sums columns into the sliding windows of an image, with the arguments and shapes of `F.fold`."""

    def __init__(
        self, output_size: Size, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, x: Any) -> Tensor:
        return ag.fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    extra_repr = StatelessModule.format_hyperparameters
