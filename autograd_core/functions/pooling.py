"""Max and average pooling, in one and two dimensions."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.window import Window
from autograd_core.dtypes import DType
from autograd_core.functions.creation import as_floats
from autograd_core.functions.layers import Size2d
from autograd_core.functions.registry import function
from autograd_core.functions.sliding_window import (
    apply_to_images,
    image_to_sequence,
    make_1d_error,
    make_window,
    sequence_to_image,
    to_2d_argument,
    validate_image_shape,
)
from autograd_core.functions.window_tables import try_avg_pool, try_max_pool
from autograd_core.ops import elementwise, indexing, pooling
from autograd_core.tensors import Tensor, apply


@lru_cache(maxsize=256)
def _compute_padding(name: str, shape: tuple[int, ...], window: Window, ceil_mode: bool) -> tuple[Any, Window]:
    """Return the (before, after) padding of each dim, or None if it is all zero, and the unpadded window."""
    # With `ceil_mode`, a window may extend up to stride - 1 pixels past the padding.
    overhangs = [stride - 1 if ceil_mode else 0 for stride in window.stride]
    if len(shape) not in (3, 4) or any(
        size + overhang < span for size, overhang, span in zip(window.get_padded_size(shape), overhangs, window.span)
    ):
        validate_image_shape(name, shape, window)
    if window.padding[0] > window.size[0] // 2 or window.padding[1] > window.size[1] // 2:
        raise ValueError(
            f"{name}: padding {window.padding} is more than half of kernel_size {window.size} in height or width"
        )
    widths = [(0, 0)] * (len(shape) - 2)
    for size, padding, span, stride in zip(shape[-2:], window.padding, window.span, window.stride):
        extra = -(size + 2 * padding - span) % stride if ceil_mode else 0
        starts_outside = padding + extra >= span  # a window that starts in the padding is dropped
        widths.append((padding, padding + (0 if starts_outside else extra)))
    return tuple(widths) if any(map(any, widths)) else None, window._replace(padding=(0, 0))


def _pad_images(name: str, x: Tensor, window: Window, fill_value: float, ceil_mode: bool) -> tuple[Tensor, Window]:
    """Return `x` with explicit padding, and the window that slides over it."""
    widths, window = _compute_padding(name, x.shape, window, bool(ceil_mode))
    return x if widths is None else apply(indexing.pad, x, widths, fill_value), window


def get_stride(stride: Size2d | None, kernel_size: Size2d) -> Size2d:
    """Return `stride`, which defaults to `kernel_size` if it is None or empty."""
    return kernel_size if stride is None or (isinstance(stride, tuple | list) and not stride) else stride


def validate_divisor(name: str, divisor_override: int | None) -> None:
    if divisor_override == 0:
        raise ValueError(f"{name}: divisor_override must be nonzero or None, got {divisor_override}")


def _compute_tap_coordinates(window: Window, out_size: tuple[int, ...]) -> list[np.ndarray]:
    """Return, for rows and for columns, the coordinate in the unpadded image of each tap of each window."""
    return [
        np.arange(count)[:, None] * stride + np.arange(size) * dilation - padding
        for count, size, stride, padding, dilation in zip(out_size, *window[:4])
    ]


@lru_cache(maxsize=64)
def _compute_window_indices(window: Window, out_size: tuple[int, ...], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of each window's first tap, and of its first tap that is not padding."""
    rows, columns = _compute_tap_coordinates(window, out_size)
    top, left = (taps[np.arange(len(taps)), (taps >= 0).argmax(1)] for taps in (rows, columns))
    return rows[:, :1] * width + columns[:, 0], top[:, None] * width + left


@lru_cache(maxsize=64)
def _compute_mean_scales(
    window: Window, out_size: tuple[int, ...], size: tuple[int, ...], count_include_pad: bool, dtype: DType
) -> np.ndarray:
    """Return 1 / (the number of pixels that each window averages)."""
    margins = window.padding if count_include_pad else (0, 0)
    row_counts, column_counts = (
        ((taps >= -margin) & (taps < length + margin)).sum(1)
        for taps, margin, length in zip(_compute_tap_coordinates(window, out_size), margins, size)
    )
    return (1 / np.outer(row_counts, column_counts)).astype(dtype)


@function
def max_pool2d(
    x: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    dilation: Size2d = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of a batch of images.

    Args:
        stride: The step between window positions. Defaults to `kernel_size`.
        padding: The width of the -inf padding on each side, which is at most half of `kernel_size`.
        ceil_mode: Whether to round the output size up, which keeps a partial window at the end.
        return_indices: Whether to return `(maxima, indices)`, with the flat index row·W + column of each maximum.

    Shape:
        (N, C, H, W) gives (N, C, H_out, W_out), with the output size of `conv2d`. N may be omitted.

    Example:
        >>> ag.max_pool2d(ag.arange(16.0).reshape(1, 4, 4), 2)
        tensor([[[ 5.,  7.],
                 [13., 15.]]])
    """
    x, window = as_floats(x), make_window(kernel_size, get_stride(stride, kernel_size), padding, dilation)
    if return_indices and (result := try_max_pool(x, window[:4], ceil_mode, True)) is not None:
        return result
    padded, inner_window = _pad_images("max_pool2d", x, window, -math.inf, ceil_mode)
    out = apply_to_images(pooling.max_pool2d, padded, inner_window)
    if not return_indices:
        return out
    origins, first_pixels = _compute_window_indices(window, out.shape[-2:], x.shape[-1])
    indices = apply(
        elementwise.add, apply_to_images(pooling.argmax_offsets, padded, inner_window, x.shape[-1]), origins
    )
    if window.padding != (0, 0):  # a maximum of -inf ties with the padding
        indices = apply(elementwise.where, out == -math.inf, first_pixels, indices)
    return out, indices


@function
def avg_pool2d(
    x: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of a batch of images.

    `stride`, `ceil_mode` and the shapes are those of `max_pool2d`.

    Args:
        count_include_pad: Whether the zeros of `padding` count as elements of a window.
        divisor_override: The number to divide each window's sum by, instead of its element count.

    Example:
        >>> ag.avg_pool2d(ag.arange(16.0).reshape(1, 4, 4), 2)
        tensor([[[ 2.5,  4.5],
                 [10.5, 12.5]]])
    """
    validate_divisor("avg_pool2d", divisor_override)
    x, window = as_floats(x), make_window(kernel_size, get_stride(stride, kernel_size), padding, 1)
    has_uneven_counts = not divisor_override and (ceil_mode or (any(window.padding) and not count_include_pad))
    if has_uneven_counts and (out := try_avg_pool(x, window[:4], ceil_mode, count_include_pad)) is not None:
        return out
    padded, inner_window = _pad_images("avg_pool2d", x, window, 0.0, ceil_mode)
    if padded is x or not has_uneven_counts:
        return apply_to_images(
            pooling.avg_pool2d, padded, inner_window, 1 / (divisor_override or math.prod(window.size))
        )
    sums = apply_to_images(pooling.avg_pool2d, padded, inner_window, 1.0)
    return apply(
        elementwise.mul,
        sums,
        _compute_mean_scales(window, sums.shape[-2:], x.shape[-2:], bool(count_include_pad), x.dtype),
    )


@function
def max_pool1d(
    input: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    dilation: Size2d = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (N, C, L) sequences, with the arguments of `max_pool2d`."""
    arguments = (
        to_2d_argument("kernel_size", kernel_size, 1),
        to_2d_argument("stride", get_stride(stride, kernel_size), 1),
        to_2d_argument("padding", padding, 0),
        to_2d_argument("dilation", dilation, 1),
    )
    x = sequence_to_image("max_pool1d", input)
    try:
        out = max_pool2d(x, *arguments, ceil_mode, return_indices)
    except ValueError as error:
        raise make_1d_error(
            "max_pool1d", error, x, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
        ) from None
    return tuple(map(image_to_sequence, out)) if return_indices else image_to_sequence(out)


@function
def avg_pool1d(
    input: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return the mean of each window of (N, C, L) sequences, with the arguments of `avg_pool2d`."""
    arguments = (
        to_2d_argument("kernel_size", kernel_size, 1),
        to_2d_argument("stride", get_stride(stride, kernel_size), 1),
        to_2d_argument("padding", padding, 0),
    )
    x = sequence_to_image("avg_pool1d", input)
    try:
        return image_to_sequence(avg_pool2d(x, *arguments, ceil_mode, count_include_pad))
    except ValueError as error:
        raise make_1d_error("avg_pool1d", error, x, kernel_size=kernel_size, stride=stride, padding=padding) from None
