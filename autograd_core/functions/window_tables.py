"""Pooling over any number of dims as one op, from a cached table of the flat indices in each window.

It serves eager CPU tensors for which a composition of 2-d ops would spend its time in Python.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.functions.layers import can_use_eager_cpu_fused_op
from autograd_core.ops.indexing import take_flat
from autograd_core.ops.pooling import find_window_maxima
from autograd_core.ops.resampling import MAX_DENSE_SIZE, ResamplingMatrix, resample_flat
from autograd_core.ops.shapes import Shape, reshape
from autograd_core.tensors import Tensor, apply, wrap_value

Geometry = tuple[tuple[int, ...], ...]  # size, stride, padding and dilation, each with one integer per pooled dim
MAX_TABLE_SIZE = 2048  # indices in all the windows of one channel


def maximize_windows(x: Tensor, windows: np.ndarray | None, sizes: Shape, return_indices: bool) -> Any:
    """Return the first maximum of each window of the last `len(sizes)` dims, which become `sizes`.

    `x` must satisfy `can_use_eager_cpu_fused_op`.

    Args:
        windows: A row of valid flat int64 indices into those dims for each window, or None for one window of them all.
        return_indices: Whether to return `(maxima, flat indices)`.
    """
    shape, size = (*x.shape[: -len(sizes)], *sizes), x.numel()
    length = math.prod(x.shape[-len(sizes) :])
    if size >= MIN_KERNEL_SIZE:  # so that a channels-last input is transposed only once
        x = apply(reshape, x, (size // length, length))
    rows = x._value.reshape(-1, length)
    indices = rows.argmax(1, keepdims=True) if windows is None else find_window_maxima(rows, windows)
    out = apply(take_flat, x, (indices + np.arange(0, size, length)[:, None]).reshape(shape))
    return (out, wrap_value(indices.astype(np.int64, copy=False).reshape(shape))) if return_indices else out


def _compute_taps(lengths: Shape, geometry: Geometry, ceil_mode: bool) -> list[np.ndarray] | None:
    """Return, for each dim, the coordinates in each window. Return None if they are invalid or too many."""
    taps, table_size = [], 1
    for length, size, stride, padding, dilation in zip(lengths, *geometry):
        count = (length + 2 * padding - dilation * (size - 1) - 1 + (stride - 1) * ceil_mode) // stride + 1
        count -= ceil_mode and (count - 1) * stride >= length + padding  # a window cannot start in the padding
        table_size *= count * size
        if count < 1 or padding > size // 2 or table_size > MAX_TABLE_SIZE:
            return None
        taps.append(np.arange(count)[:, None] * stride + np.arange(size) * dilation - padding)
    return taps


@lru_cache(maxsize=64)
def _make_window_table(lengths: Shape, geometry: Geometry, ceil_mode: bool) -> tuple[np.ndarray, Shape] | None:
    if (taps := _compute_taps(lengths, geometry, ceil_mode)) is None:
        return None
    table = np.zeros((1, 1), np.int64)
    for length, coordinates in zip(lengths, taps):
        is_inside = (coordinates >= 0) & (coordinates < length)
        if not is_inside.any(1).all():
            return None
        # Padding repeats the window's first element, which cannot change its first maximum.
        first = np.take_along_axis(coordinates, is_inside.argmax(1, keepdims=True), 1)
        table = table[:, None, :, None] * length + np.where(is_inside, coordinates, first)[:, None]
        table = table.reshape(len(table) * len(coordinates), -1)
    return table, tuple(map(len, taps))


@lru_cache(maxsize=64)
def _make_mean_matrix(
    lengths: Shape, geometry: Geometry, ceil_mode: bool, count_include_pad: bool
) -> tuple[ResamplingMatrix, Shape] | None:
    taps = _compute_taps(lengths, geometry, ceil_mode)
    if taps is None or math.prod([*lengths, *map(len, taps)]) > MAX_DENSE_SIZE:
        return None
    matrix = np.ones((1, 1))
    for length, coordinates, padding in zip(lengths, taps, geometry[2]):
        margin = padding * count_include_pad
        counts = ((coordinates >= -margin) & (coordinates < length + margin)).sum(1, keepdims=True)
        matrix = np.kron(matrix, (coordinates[..., None] == np.arange(length)).sum(1) / counts)
    rows, columns = matrix.nonzero()
    return ResamplingMatrix(rows, columns, matrix[rows, columns], matrix.shape), tuple(map(len, taps))  # type: ignore[arg-type]


def _is_small_batch(x: Tensor, dim_count: int) -> bool:
    return x.ndim - dim_count in (1, 2) and x.numel() < MIN_KERNEL_SIZE and can_use_eager_cpu_fused_op(x)


def try_max_pool(x: Tensor, geometry: Geometry, ceil_mode: bool, return_indices: bool) -> Any:
    """Return the result of max pooling, or None if `x` or `geometry` needs the general implementation."""
    dim_count = len(geometry[0])
    plan = _is_small_batch(x, dim_count) and _make_window_table(x.shape[-dim_count:], geometry, bool(ceil_mode))
    return maximize_windows(x, *plan, return_indices) if plan else None


def try_avg_pool(x: Tensor, geometry: Geometry, ceil_mode: bool, count_include_pad: bool) -> Tensor | None:
    """Like `try_max_pool`, for average pooling."""
    dim_count = len(geometry[0])
    plan = _is_small_batch(x, dim_count) and _make_mean_matrix(
        x.shape[-dim_count:], geometry, bool(ceil_mode), bool(count_include_pad)
    )
    return apply(resample_flat, x, plan[0], (*x.shape[:-dim_count], *plan[1])) if plan else None
