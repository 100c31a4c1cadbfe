"""Padding."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.base import StatelessModule
from nn.layers.reshape import Size, expand_size, select_indices

NUMPY_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # for `np.pad`
MAX_FLAT_INDEX_COUNT = 2048  # elements; up to this, one `take` is faster than an op for each dim


@lru_cache(maxsize=64)
def _compute_padding_indices(size: int, before: int, after: int, mode: str) -> np.ndarray:
    """Return the input index of each output element. As in PyTorch, only "circular" crops before it pads."""
    crop_before, crop_after = max(-before, 0), max(-after, 0)
    indices, widths = np.arange(size), (max(before, 0), max(after, 0))
    if mode == "circular":
        indices, crop_before, crop_after = indices[crop_before : max(size - crop_after, 0)], 0, 0
    limit = {"reflect": size - 1, "circular": len(indices)}.get(mode, math.inf if size else 0)
    if max(widths) > limit:
        raise ValueError(f"a width must be at most {limit} for size {len(indices)}, got {max(widths)}")
    if size + before + after < 0:
        raise ValueError(f"the widths {before, after} crop more than its size, {size}")
    padded = np.pad(indices, widths, NUMPY_PAD_MODES[mode])
    return padded[crop_before : len(padded) - crop_after]


def _iterate_padded_dims(shape: tuple[int, ...], pad: Sequence[int], mode: str) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each padded dim, and the input index of each output element along it."""
    for dim, before, after in zip(range(-1, -len(pad), -1), pad[::2], pad[1::2]):
        try:
            yield dim, _compute_padding_indices(shape[dim], before, after, mode)
        except ValueError as error:
            raise ag.ShapeError(
                f"pad: {pad=} is too wide for {mode=} along dim {dim} of input of shape {shape}: {error}"
            ) from None


@lru_cache(maxsize=16)
def _compute_flat_indices(shape: tuple[int, ...], pad: tuple[int, ...], mode: str) -> Tensor:
    flat_indices = np.arange(math.prod(shape)).reshape(shape)
    for dim, indices in _iterate_padded_dims(shape, pad, mode):
        flat_indices = flat_indices.take(indices, dim)
    return ag.tensor(flat_indices, device="cpu")


def pad(input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the last dimensions of `input`.

    Args:
        input: The tensor to pad.
        pad: (before, after) widths for the last dimension, then for the previous one, and so on. Negative widths crop.
        mode: "constant", "reflect" (mirror the values), "replicate" (repeat the edge) or "circular" (wrap around).
        value: The fill value for "constant"; 0 by default.

    Example:
        >>> F.pad(ag.tensor([[1.0, 2.0]]), (1, 2)).tolist()
        [[0.0, 1.0, 2.0, 0.0, 0.0]]
    """
    if mode == "constant":
        return ag.pad(input, pad, value or 0)
    if mode not in NUMPY_PAD_MODES:
        raise ValueError(f"pad: mode must be one of {['constant', *NUMPY_PAD_MODES]}, got {mode=}")
    if value:
        raise ValueError(f"pad: {value=} requires mode='constant', got {mode=}")
    x = ag.as_tensor(input)
    shape = x.shape
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise ValueError(f"pad: {pad=} must have two widths for each of at most {len(shape)} dims of input")
    if len(pad) > 2 and x.numel() <= MAX_FLAT_INDEX_COUNT and blocks.can_use_eager_cpu_fused_op(x):
        return x.take(_compute_flat_indices(shape, tuple(pad), mode))
    for dim, indices in _iterate_padded_dims(shape, pad, mode):
        x = select_indices(x, dim, indices)
    return x


class Padding(StatelessModule):
    """The base class of padding layers; a subclass sets `spatial_ndim` and `mode`.

    `padding` is one width for every side, or the widths in the order of `F.pad`: (left, right, top, bottom, ...).
    """

    spatial_ndim: int
    mode = "constant"
    value = 0.0

    def __init__(self, padding: Size) -> None:
        # Explicit widths may cover fewer dimensions than the layer has, as in PyTorch.
        is_explicit = self.mode == "constant" and isinstance(padding, Sequence)
        self.padding = expand_size(padding, len(padding) if is_explicit else 2 * self.spatial_ndim, "padding")  # type: ignore[arg-type]

    def forward(self, x: Any) -> Tensor:
        return pad(x, self.padding, self.mode, self.value)

    extra_repr = StatelessModule.format_hyperparameters


class ConstantPadding(Padding):
    """The base class of layers that pad with `value`."""

    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(Padding):
    """A layer that pads the last dimension with zeros."""

    spatial_ndim, mode = 1, "constant"


class ZeroPad2d(Padding):
    """A layer that pads the last two dimensions with zeros."""

    spatial_ndim, mode = 2, "constant"


class ZeroPad3d(Padding):
    """A layer that pads the last three dimensions with zeros."""

    spatial_ndim, mode = 3, "constant"


class ConstantPad1d(ConstantPadding):
    """A layer that pads the last dimension with `value`."""

    spatial_ndim = 1


class ConstantPad2d(ConstantPadding):
    """A layer that pads the last two dimensions with `value`."""

    spatial_ndim = 2


class ConstantPad3d(ConstantPadding):
    """A layer that pads the last three dimensions with `value`."""

    spatial_ndim = 3


class ReflectionPad1d(Padding):
    """A layer that pads the last dimension with the values mirrored about each edge."""

    spatial_ndim, mode = 1, "reflect"


class ReflectionPad2d(Padding):
    """A layer that pads the last two dimensions with the values mirrored about each edge."""

    spatial_ndim, mode = 2, "reflect"


class ReflectionPad3d(Padding):
    """A layer that pads the last three dimensions with the values mirrored about each edge."""

    spatial_ndim, mode = 3, "reflect"


class ReplicationPad1d(Padding):
    """A layer that pads the last dimension with copies of each edge."""

    spatial_ndim, mode = 1, "replicate"


class ReplicationPad2d(Padding):
    """A layer that pads the last two dimensions with copies of each edge."""

    spatial_ndim, mode = 2, "replicate"


class ReplicationPad3d(Padding):
    """A layer that pads the last three dimensions with copies of each edge."""

    spatial_ndim, mode = 3, "replicate"


class CircularPad1d(Padding):
    """A layer that pads the last dimension with the values from the opposite side."""

    spatial_ndim, mode = 1, "circular"


class CircularPad2d(Padding):
    """A layer that pads the last two dimensions with the values from the opposite side."""

    spatial_ndim, mode = 2, "circular"


class CircularPad3d(Padding):
    """A layer that pads the last three dimensions with the values from the opposite side."""

    spatial_ndim, mode = 3, "circular"
