"""Reductions of lazy arrays. A long one runs in two stages, so that it fills the GPU and needs no atomics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autograd_core.backends.cuda.lazy import LOWERINGS, LazyArray, count_elements, make_range
from autograd_core.backends.cuda.lowering.indexing import pad
from autograd_core.backends.cuda.nodes import BLOCK_SIZE, Reduction, Shape, round_up_to_power_of_two
from autograd_core.dtypes import is_floating, is_integer, is_unsigned_integer

SATURATING_THREAD_COUNT = 1 << 18
SECTOR_SIZE = 8  # float32 elements in one memory transaction


def is_strided_reduction(shape: Shape, axes: Shape) -> bool:
    """Whether adjacent elements in memory belong to different rows."""
    return max(axis for axis, size in enumerate(shape) if size > 1) not in axes


def count_lanes(shape: Shape, axes: Shape) -> int:
    """The threads that share one row: a power of two."""
    column_count = count_elements(shape, axes)
    row_count = math.prod(shape) // column_count
    lane_count = min(-(-column_count // 4), -(-SATURATING_THREAD_COUNT // row_count))
    if is_strided_reduction(shape, axes):
        limit = BLOCK_SIZE // min(SECTOR_SIZE, round_up_to_power_of_two(row_count))
        return min(round_up_to_power_of_two(lane_count), limit)
    return min(round_up_to_power_of_two(max(lane_count, min(32, column_count // 4))), BLOCK_SIZE)


def _get_identity(ufunc: np.ufunc, dtype: np.dtype) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    if is_integer(dtype):
        return np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max
    lowest, highest = (-math.inf, math.inf) if is_floating(dtype) else (False, True)
    return lowest if ufunc is np.maximum else highest


def _reduce_axes(ufunc: np.ufunc, x: LazyArray, axes: Shape) -> LazyArray:
    """The result has the reduced elements in row-major order, in an unspecified shape."""
    axes = tuple(axis for axis in axes if x.shape[axis] > 1)
    if not axes:
        return x.copy()
    column_count, lane_count = count_elements(x.shape, axes), count_lanes(x.shape, axes)
    row_count, identity = x.size // column_count, _get_identity(ufunc, x.dtype)
    is_saturating = row_count * lane_count >= SATURATING_THREAD_COUNT // 2
    max_terms = 256 if is_saturating else 32  # of one thread; this also bounds the rounding error
    if column_count > lane_count * max_terms:
        # The outer part of the first axis survives the first stage.
        axis, size, inner_count = axes[0], x.shape[axes[0]], count_elements(x.shape, axes[1:])
        chunk = max(lane_count * max_terms // 2 // inner_count, 1)
        chunk = next((divisor for divisor in range(chunk, chunk // 2, -1) if size % divisor == 0), chunk)
        x = pad(x, [(0, -size % chunk * (other == axis)) for other in range(x.ndim)], identity)
        x = x.reshape(*x.shape[:axis], -1, chunk, *x.shape[axis + 1 :])
        inner_axes = tuple(other + 1 for other in axes)
        return reduce_array(ufunc, reduce_array(ufunc, x, inner_axes, keepdims=True), axis)
    return LazyArray(Reduction((row_count,), x.dtype, (x.node,), ufunc, axes, identity))


def reduce_array(
    ufunc: np.ufunc, x: LazyArray, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None
) -> LazyArray:
    """`ufunc.reduce`. The ops give `initial` only as the identity."""
    if ufunc in (np.logical_or, np.logical_and):
        dtype = bool
    elif dtype is None and ufunc in (np.add, np.multiply) and not is_floating(x.dtype):
        dtype = np.uint64 if is_unsigned_integer(x.dtype) else np.int64
    axes = tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    return _reduce_axes(ufunc, x.astype(dtype or x.dtype, copy=False), axes).reshape(shape)


def _find_extreme(ufunc: np.ufunc, x: LazyArray, axis: int | None = None, keepdims: bool = False) -> LazyArray:
    """The index of the first extreme element, or of the first NaN."""
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    indices = make_range(tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))).astype(np.int32)
    is_extreme = (x == reduce_array(ufunc, x, axes, keepdims=True)) | (x != x)
    return np.where(is_extreme, indices, indices.size).min(axes, keepdims=keepdims).astype(np.int64)  # type: ignore[call-overload]


_UFUNCS = {
    np.sum: np.add, np.prod: np.multiply, np.max: np.maximum, np.min: np.minimum,
    np.any: np.logical_or, np.all: np.logical_and,
}  # fmt: skip
for _function, _ufunc in _UFUNCS.items():
    LOWERINGS[_function] = LOWERINGS[_ufunc, "reduce"] = partial(reduce_array, _ufunc)
LOWERINGS[np.argmax], LOWERINGS[np.argmin] = partial(_find_extreme, np.maximum), partial(_find_extreme, np.minimum)
