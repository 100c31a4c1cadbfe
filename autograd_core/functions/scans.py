"""Cumulative sums, products and extrema, and differences along a dim."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import opaque_call
from autograd_core.dtypes import is_boolean, is_inexact
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats, zeros_like
from autograd_core.functions.elementwise import scale_operand
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.reductions import ValuesAndIndices, cast_to, pair_with_values, try_product_op
from autograd_core.functions.registry import compute_in_float32, public
from autograd_core.functions.split_concat import cat
from autograd_core.functions.validation import normalize_dim
from autograd_core.op import Tracer
from autograd_core.ops import reductions as ops
from autograd_core.ops.elementwise import mul
from autograd_core.ops.indexing import getitem, make_axis_index
from autograd_core.ops.searching import running_extrema
from autograd_core.tensors import Tensor, apply, as_tensor

MAX_LOG_RATIO = 20  # the second derivative of log(s) is -1/s², and float32 must hold it


def _slice_axis(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return apply(getitem, x, make_axis_index(axis, slice(start, stop)))


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Return the Hillis-Steele scan of `x`: each iteration doubles the number of elements that are combined."""
    out, offset = x.clone(), 1
    while x.shape and offset < x.shape[axis]:
        combined = combine(_slice_axis(out, axis, offset, None), _slice_axis(out, axis, None, -offset))
        out, offset = cat([_slice_axis(out, axis, None, offset), combined], axis), 2 * offset
    return out


@public
def cumsum(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """Return the cumulative sum along `dim`.

    Example:
        >>> ag.tensor([1, 2, 3, 4]).cumsum(0)
        tensor([ 1,  3,  6, 10])
    """
    x = cast_to(x, dtype)
    return cast_to(apply(ops.cumsum, x, normalize_dim(dim, x.ndim)) if x.shape else x.sum(dim), dtype)


@public
def cumprod(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """Return the cumulative product along `dim`."""
    x, axis = cast_to(x, dtype), normalize_dim(dim, x.ndim)
    if (out := try_product_op(ops.cumprod, x, axis)) is None:  # the scan needs no division
        out = _scan(Tensor.mul, x if is_inexact(x.dtype) else x.long(), axis)
    return cast_to(out, dtype)


add_in_place_form("cumsum", cumsum)
add_in_place_form("cumprod", cumprod)


@opaque_call
def _is_safe_to_exponentiate(shifted_first_elements: np.ndarray) -> bool:
    return bool(shifted_first_elements.min() > -MAX_LOG_RATIO)


@public
@compute_in_float32
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Return log(cumsum(exp(x))) along `dim`, without overflow or underflow."""
    x, axis = as_floats(x), normalize_dim(dim, x.ndim)
    if isinstance(x._value, np.ndarray | Tracer) and x.shape and x.numel() and not x.is_cuda:
        maxima = apply(ops.amax, x.detach(), (axis,))
        shifted = x - maxima
        if _is_safe_to_exponentiate(_slice_axis(shifted, axis, None, 1)._value):
            return apply(ops.cumsum, shifted.exp(), axis).log() + maxima
    return _scan(Tensor.logaddexp, x, axis)


def _find_running_extrema(x: Tensor, dim: int, is_max: bool) -> ValuesAndIndices:
    axis = normalize_dim(dim, x.ndim)
    return pair_with_values(x, axis, apply(running_extrema, x, axis, is_max) if x.shape else zeros_like(x).long())


@public
def cummax(x: Tensor, dim: int) -> ValuesAndIndices:
    """Return the `(values, indices)` of the running maximum along `dim`; at a tie, the last index."""
    return _find_running_extrema(x, dim, is_max=True)


@public
def cummin(x: Tensor, dim: int) -> ValuesAndIndices:
    """Return the `(values, indices)` of the running minimum along `dim`; at a tie, the last index."""
    return _find_running_extrema(x, dim, is_max=False)


@public
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Return the `n`-th differences x[i + 1] - x[i] along `dim`, after concatenating `prepend` and `append`.

    Example:
        >>> ag.tensor([1, 4, 9, 16]).diff()
        tensor([3, 5, 7])
    """
    if n < 0 or not x.shape:
        raise ValueError(f"diff: n must be non-negative and x at least 1-d, got {n=} and shape={x.shape}")
    axis = normalize_dim(dim, x.ndim)
    if n and (prepend is not None or append is not None):
        x = cat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = _slice_axis(x, axis, 1, None), _slice_axis(x, axis, None, -1)
        x = later != earlier if is_boolean(x.dtype) else later - earlier
    return x


@public
def trapezoid(y: Tensor, x: Any = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """Integrate `y` along `dim` by the trapezoidal rule, at the points `x` or with the spacing `dx` (1 by default)."""
    if x is not None and dx is not None:
        raise TypeError(f"trapezoid: pass x or dx, not both; got {dx=}")
    if not y.shape:
        raise ShapeError("trapezoid: y must have at least one dim, got shape ()")
    y, axis = as_floats(y), normalize_dim(dim, y.ndim) - y.ndim
    if x is None and y.shape[axis] > 1:  # each end point has half the weight
        weights = np.ones((y.shape[axis], *(1,) * (-1 - axis)), y.dtype)
        weights[0] = weights[-1] = 0.5
        return scale_operand(apply(mul, y, weights).sum(axis), 1 if dx is None else dx)
    sums = _slice_axis(y, y.ndim + axis, 1, None) + _slice_axis(y, y.ndim + axis, None, -1)
    if x is None or not y.shape[axis]:
        return sums.sum(axis)
    x = as_tensor(x)
    spacing = diff(x.reshape(-1, *(1,) * (-1 - axis)) if x.ndim == 1 else x, 1, axis)
    return (sums * spacing).sum(axis) / 2
