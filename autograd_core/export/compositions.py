"""Ops in terms of other ops, where ONNX has no operator and the op's own definition cannot be traced."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.window import Window
from autograd_core.compiler.ir import make_internal_op
from autograd_core.dtypes import int64, is_floating
from autograd_core.op import Family, Value
from autograd_core.ops.activations import softplus, tanh
from autograd_core.ops.elementwise import erf, where
from autograd_core.ops.indexing import getitem, index_add, make_axis_index, make_diagonal_index, pad
from autograd_core.ops.reductions import amax, any_true, argmax
from autograd_core.ops.resampling import ResamplingMatrix
from autograd_core.ops.shapes import Axes, Shape, cast, permute, reshape, total
from autograd_core.ops.softmax import log_softmax
from autograd_core.ops.sorting import argsort

# The quotient of two numbers, of which the first is a multiple of the second.
exact_divide = make_internal_op("exact_divide", np.floor_divide, Family.ELEMENTWISE)


def _compute_log1p(x: Value) -> Value:
    """The factor x / (u - 1) corrects the rounding of u (Goldberg, 1991)."""
    u = x + 1
    return where((u == 1) | (u == math.inf), x, np.log(u) * (x / (u - 1)))


def _compute_truncated_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """Return the remainder with the sign of x, and where that differs from the sign of y."""
    remainder = np.fmod(x, y)
    return remainder, (remainder != 0) & ((remainder < 0) ^ (y < 0))


def _compute_remainder(x: Value, y: Value) -> Value:
    remainder, has_wrong_sign = _compute_truncated_remainder(x, y)
    return where(has_wrong_sign, remainder + y, remainder)


def _compute_floor_quotient(x: Value, y: Value) -> Value:
    remainder, has_wrong_sign = _compute_truncated_remainder(x, y)
    quotient = exact_divide(x - where(y == 0, 0, remainder), y)
    return where(has_wrong_sign, quotient - 1, quotient)


def _get_sign_bit(x: Value) -> Value:
    return (x < 0) | (np.divide(1, x) < 0)  # the second term detects -0


def _compute_hypot(x: Value, y: Value) -> Value:
    high, low = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    return where(np.isinf(x) | np.isinf(y), math.inf, high * np.sqrt(1 + where(high == 0, 0, low / high) ** 2))


def _compute_cross_product(a: Value, b: Value, axis: int) -> Value:
    (a1, a2), (b1, b2) = ([_roll(x, (x.ndim + axis,), shift) for shift in (-1, -2)] for x in (a, b))
    return a1 * b2 - a2 * b1


def _slide(x: Value, geometry: tuple[int, int, int]) -> Value:
    axis, size, step = geometry
    indices = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return permute(x[make_axis_index(axis, indices)], (*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1))


def _compute_atan2(y: Value, x: Value) -> Value:
    is_left, is_below = _get_sign_bit(x), _get_sign_bit(y)
    ratio = where(np.isinf(x) & np.isinf(y), np.sign(x * y), y / where((x == 0) & (y == 0), 1, x))
    angle = np.arctan(ratio)
    return where(is_left, where(is_below, angle - math.pi, angle + math.pi), angle)


def _compute_logaddexp(x: Value, y: Value) -> Value:
    return np.maximum(x, y) + softplus(where(x == y, 0, -abs(x - y)))


def _compute_logsumexp(x: Value, axes: Axes) -> Value:
    maximum = amax(x, axes)
    maximum = where(np.isinf(maximum), 0, maximum)
    return maximum + np.log(total(np.exp(x - maximum), axes, True))


def _compute_log_softmax(x: Value, axes: Axes) -> Value:
    shifted = x - amax(x, axes)
    return shifted - _compute_logsumexp(shifted, axes)


def _compute_median(x: Value, axes: tuple[int]) -> Value:
    (axis,), grid = axes, [*np.indices(x.shape, sparse=True)]
    count = (x.shape[axis] + 1) // 2
    grid[axis] = argsort(x, axis, False, count)[make_axis_index(axis, slice(-1, None))]
    return where(any_true(x != x, axes, True), math.nan, x[*grid]) if is_floating(x.dtype) else x[*grid]


def _compute_cumprod(x: Value, axis: int) -> Value:
    """Each step doubles the number of factors in every element."""
    for exponent in range((x.shape[axis] - 1).bit_length()):
        widths = tuple((2**exponent if index == axis else 0, 0) for index in range(x.ndim))
        x = x * pad(x[make_axis_index(axis, slice(-(2**exponent)))], widths, 1)
    return x


def _roll(x: Value, axes: tuple[int], shift: int) -> Value:
    length = x.shape[axes[0]]
    return x[make_axis_index(axes[0], (np.arange(length) - shift) % max(length, 1))]


def _scatter_add(values: Value, index: tuple[Any, ...], shape: Shape) -> Value:
    return index_add(np.broadcast_to(np.zeros((), values.dtype), shape), values, index)


def _make_patch_index(shape: Shape, window: Window) -> tuple[Any, ...]:
    """Return the index of every patch in the padded image."""
    rows, columns = (
        np.arange(count)[:, None] * stride + np.arange(size) * dilation
        for count, stride, size, dilation in zip(
            window.get_output_size(shape), window.stride, window.size, window.dilation
        )
    )
    return ..., rows[:, None, :, None], columns[None, :, None, :]


def _extract_patches(x: Value, window: Window) -> Value:
    widths = ((0, 0), (0, 0), *((width, width) for width in window.padding))
    return getitem(pad(x, widths, 0), _make_patch_index(x.shape, window))


def _accumulate_patches(patches: Value, window: Window, shape: Shape) -> Value:
    padded = _scatter_add(patches, _make_patch_index(shape, window), (*shape[:2], *window.get_padded_size(shape)))
    return padded[window.get_interior_index(shape)]


def _find_argmax_offsets(x: Value, window: Window, width: int) -> Value:
    patches = _extract_patches(x, window)
    taps = argmax(reshape(patches, (*patches.shape[:4], math.prod(window.size))), 4, False)
    return taps // window.size[1] * (window.dilation[0] * width) + taps % window.size[1] * window.dilation[1]


def _resample(x: Value, axis: int, matrix: ResamplingMatrix) -> Value:
    """Gather the same number of inputs for each output. A dense product would spread an infinity to all outputs."""
    dense = np.zeros(matrix.shape, x.dtype)
    np.add.at(dense, (matrix.output_indices, matrix.input_indices), matrix.weights)
    indices = np.argsort(dense == 0, stable=True)[:, : np.count_nonzero(dense, 1).max()]
    weights = np.take_along_axis(dense, indices, 1).reshape(*indices.shape, *(1,) * (-1 - axis))
    terms = where(weights != 0, x[make_axis_index(x.ndim + axis, indices)] * weights, 0)
    return total(terms, (terms.ndim + axis,), False)


COMPOSITIONS: dict[str, Callable[..., Value]] = {
    "ne": lambda x, y: ~np.equal(x, y),
    "isfinite": lambda x: ~(np.isnan(x) | np.isinf(x)),
    "trunc": lambda x: where(x < 0, np.ceil(x), np.floor(x)) if is_floating(x.dtype) else x,
    "remainder": _compute_remainder,
    "floor_divide": _compute_floor_quotient,
    "expm1": lambda x: tanh(x / 2) * (np.exp(x) + 1),  # accurate near 0
    "log1p": _compute_log1p,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "erfc": lambda x: 1 - erf(x),
    "exp2": lambda x: 2**x,
    "fmax": lambda x, y: where((x > y) | (y != y), x, y),
    "fmin": lambda x, y: where((x < y) | (y != y), x, y),
    "signbit": _get_sign_bit,
    "copysign": lambda x, y: where(_get_sign_bit(y), -abs(x), abs(x)),
    "hypot": _compute_hypot,
    "atan2": _compute_atan2,
    "logaddexp": _compute_logaddexp,
    "logsumexp": _compute_logsumexp,
    "softmax": lambda x, axes: np.exp(_compute_log_softmax(x, axes)),  # ONNX's operator takes one axis
    "log_softmax": _compute_log_softmax,
    "cross_entropy_rows": lambda x, labels: -log_softmax(x, (1,))[np.arange(len(x)), labels],
    "cross_entropy": lambda x, labels: -total(log_softmax(x, (1,))[np.arange(len(x)), labels], (0,), False) / len(x),
    "median": _compute_median,
    "cumprod": _compute_cumprod,
    "cross": _compute_cross_product,
    "slide": _slide,
    "sparse_matmul": lambda values, dense, pattern: _scatter_add(
        values[:, None] * dense[pattern.columns], (pattern.rows,), (pattern.shape[0], dense.shape[1])
    ),
    "roll": _roll,
    "diagonal": lambda x, offset: getitem(x, make_diagonal_index(x.shape, offset)),
    "indicators": lambda labels, class_count: cast(labels[..., None] == np.arange(class_count), int64),
    "scatter_add": _scatter_add,
    "windows": _extract_patches,
    "overlap_add": _accumulate_patches,
    "argmax_offsets": _find_argmax_offsets,
    "resample": _resample,
    "signed_resample": _resample,
}
