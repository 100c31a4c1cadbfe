"""Resizing. Every mode is separable, so each dimension is resampled in turn with a table of indices and weights."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.adaptive_pooling import average_adaptive_windows
from nn.layers.base import StatelessModule
from nn.layers.reshape import Size, expand_size, resample_dim, select_indices

NEAREST_MODES = "nearest", "nearest-exact"
INTERPOLATING_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # the number of spatial dimensions


def _evaluate_filter(distance: np.ndarray, cubic_coefficient: float | None) -> np.ndarray:
    """Evaluate the triangle filter or, with a coefficient, the cubic convolution filter (Keys, 1981)."""
    d, a = np.abs(distance), cubic_coefficient
    if a is None:
        return np.maximum(1 - d, 0)
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))


@lru_cache(maxsize=64)
def _compute_interpolation_weights(
    input_size: int, output_size: int, step: float, align_corners: bool, is_cubic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the 2 or 4 input indices around each output position, and their weights. The edges are replicated."""
    if align_corners:
        positions = np.linspace(0, input_size - 1, output_size)
    else:
        positions = (np.arange(output_size) + 0.5) * step - 0.5
    indices = np.floor(positions).astype(int)[:, None] + (np.arange(-1, 3) if is_cubic else np.arange(2))
    return indices.clip(0, input_size - 1), _evaluate_filter(indices - positions[:, None], -0.75 if is_cubic else None)


@lru_cache(maxsize=64)
def _compute_antialias_weights(
    input_size: int, output_size: int, step: float, align_corners: bool, is_cubic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_compute_interpolation_weights`, with Pillow's filters, which widen with the downsampling factor."""
    if align_corners:
        step = (input_size - 1) / (output_size - 1) if output_size > 1 else 0
    filter_scale, positions = max(step, 1), (np.arange(output_size)[:, None] + 0.5) * step - 0.5
    radius = math.ceil(filter_scale * (2 if is_cubic else 1))
    indices = np.floor(positions).astype(int) + np.arange(1 - radius, radius + 1)
    weights = _evaluate_filter((indices - positions) / filter_scale, -0.5 if is_cubic else None)
    weights *= (indices >= 0) & (indices < input_size)
    return indices.clip(0, input_size - 1), weights / weights.sum(1, keepdims=True)


@lru_cache(maxsize=64)
def _compute_nearest_indices(input_size: int, output_size: int, step: float, offset: float) -> np.ndarray:
    """Return the input index of each output position, computed in float32 to match PyTorch's rounding."""
    return ((np.arange(output_size, dtype="f") + offset) * np.float32(step)).astype(int).clip(max=input_size - 1)


def _validate_mode(shape: tuple[int, ...], mode: str, align_corners: Any, antialias: bool) -> None:
    if len(shape) < 3:
        raise ValueError(f"interpolate: input must have shape (N, C, ...) with a spatial dim, got {shape}")
    interpolating_modes = [name for name, ndim in INTERPOLATING_MODES.items() if ndim == len(shape) - 2]
    if mode not in (supported_modes := [*NEAREST_MODES, "area", *interpolating_modes]):
        raise ValueError(
            f"interpolate: {mode=} is not supported for input of shape {shape}; use one of {supported_modes}"
        )
    if align_corners is not None and mode not in INTERPOLATING_MODES:
        raise ValueError(f"interpolate: {align_corners=} applies only to the linear modes and 'bicubic', got {mode=}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias=True applies only to 'bilinear' and 'bicubic', got {mode=}")


def interpolate(
    input: Any,
    size: Size | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial dimensions of `input`, which are those after (N, C).

    Args:
        input: Shape (N, C, *spatial).
        size: The output size, for all spatial dimensions or for each. Pass either this or `scale_factor`.
        scale_factor: The ratio of output size to input size, for all spatial dimensions or for each.
        mode: "nearest", "nearest-exact" (nearest to the pixel's center), "area" (adaptive average pooling), or, for
            one, two and three spatial dimensions, "linear", "bilinear" or "bicubic", and "trilinear".
        align_corners: Whether a linear or cubic mode aligns the corner pixels' centers instead of their edges.
        recompute_scale_factor: Whether to sample with the ratio of the rounded sizes instead of `scale_factor`.
        antialias: For "bilinear" and "bicubic", whether to low-pass filter when downsampling, as Pillow does.

    Example:
        >>> F.interpolate(ag.tensor([[[1.0, 2.0]]]), scale_factor=2).tolist()
        [[[1.0, 1.0, 2.0, 2.0]]]
    """
    x = ag.as_tensor(input)
    _validate_mode(x.shape, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate: pass exactly one of size and scale_factor, got {size=} and {scale_factor=}")
    input_sizes, spatial_ndim = x.shape[2:], x.ndim - 2
    scales = expand_size(scale_factor, spatial_ndim, "scale_factor")
    sizes = expand_size(
        [int(n * scale) for n, scale in zip(input_sizes, scales)] if size is None else size, spatial_ndim
    )
    if min(sizes) < 1:
        source = f"{size=}" if scale_factor is None else f"{sizes} from {scale_factor=} and input of shape {x.shape}"
        raise ag.ShapeError(f"interpolate: the output size must be positive, got {source}")
    if mode == "area":
        return average_adaptive_windows(x, sizes)
    for dim in range(-1, -spatial_ndim - 1, -1):
        input_size, output_size, scale = input_sizes[dim], int(sizes[dim]), scales[dim]
        # PyTorch ignores scale_factor for some dimensions whose size is unchanged or doubled.
        if mode == "nearest":
            ignores_scale = spatial_ndim == 2 and output_size in (input_size, 2 * input_size)
        else:
            ignores_scale = output_size == input_size and (antialias or mode not in ("nearest-exact", "bicubic"))
        step = input_size / output_size if scale is None or recompute_scale_factor or ignores_scale else 1 / scale
        if mode in NEAREST_MODES:
            offset = 0.5 if mode == "nearest-exact" else 0.0
            x = select_indices(x, dim, _compute_nearest_indices(input_size, output_size, step, offset))
        else:
            compute_weights = _compute_antialias_weights if antialias else _compute_interpolation_weights
            x = resample_dim(
                x, dim, *compute_weights(input_size, output_size, step, bool(align_corners), mode == "bicubic")
            )
    return x


class Upsample(StatelessModule):
    """A layer that resizes the spatial dimensions, with the arguments of `F.interpolate`.

    Example:
        >>> nn.Upsample(scale_factor=2)(ag.zeros(1, 3, 4, 4)).shape
        (1, 3, 8, 8)
    """

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, x: Any) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor)

    extra_repr = StatelessModule.format_hyperparameters


class UpsamplingNearest2d(Upsample):
    """An `Upsample` layer with mode="nearest"."""

    def __init__(self, size: Size | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """An `Upsample` layer with mode="bilinear" and align_corners=True."""

    def __init__(self, size: Size | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
