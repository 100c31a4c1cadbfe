"""Reductions and scans other than the sum. `axes` is a tuple of non-negative axes."""

import numpy as np

from autograd_core.backends.dispatch import can_use_cpu_kernel, cpu_kernels, fuse_elementwise, try_kernel, tuned
from autograd_core.dtypes import float16, is_inexact
from autograd_core.op import Family, Op, Value, as_array
from autograd_core.ops.elementwise import fused_div, fused_mul, scaled_square, where
from autograd_core.ops.shapes import Axes, compute_keepdims_shape, flip, reduce_mean, reshape, total

_select_at_extrema = fuse_elementwise(
    lambda x, out, value: where((x == out) | (x != x), value, 0)
)  # NaN is an extremum


def split_gradient_among_ties(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    """Divide `g` equally among the elements of x that equal `out`, along `axes`."""
    return _select_at_extrema(x, out, g / total(_select_at_extrema(x, out, x.dtype.type(1)), axes, True))


amax = Op(
    "amax",
    lambda x, axes: np.maximum.reduce(x, axes, keepdims=True),
    split_gradient_among_ties,
    family=Family.REDUCTION,
    doc="""Return the maximum over `dim`, or over all elements if `dim` is None.

    The gradient is divided equally among the elements that equal the maximum.

    Example:
        >>> x = ag.tensor([1.0, 3.0, 3.0], requires_grad=True)
        >>> y = x.amax()
        >>> y.detach()
        tensor(3.)
        >>> y.backward()
        >>> x.grad
        tensor([0. , 0.5, 0.5])
    """,
)
amin = Op(
    "amin",
    lambda x, axes: np.minimum.reduce(x, axes, keepdims=True),
    split_gradient_among_ties,
    family=Family.REDUCTION,
    doc="""Return the minimum over `dim`, or over all elements if `dim` is None.

    The gradient is divided equally among the elements that equal the minimum.
    """,
)


def _make_square_terms(x: Value, mean: Value, scale: float) -> tuple[Value]:
    return (scaled_square(x - mean, scale),)


def _compute_sum_squares(x: Value, axes: Axes, keepdims: bool, scale: float, is_centered: bool) -> Value:
    operands = x, reduce_mean(x, axes, True) if is_centered else 0, scale
    is_large = can_use_cpu_kernel((x,), 2048)  # NumPy would make several passes
    sums = try_kernel(cpu_kernels.reduce_sums, _make_square_terms, operands, axes) if is_large else None
    if sums is None:
        return total(_make_square_terms(*operands)[0], axes, keepdims)
    return sums[0] if keepdims else sums[0].squeeze(axes)


_scale_deviations = fuse_elementwise(lambda g, x, mean, scale: g * scale * (x - mean))


def _compute_sum_squares_vjp(
    g: Value, out: Value, x: Value, axes: Axes, _: bool, scale: float, is_centered: bool
) -> Value:
    mean = reduce_mean(x, axes, True) if is_centered else 0
    return _scale_deviations(reshape(g, compute_keepdims_shape(x.shape, axes)), x, mean, 2 * scale)


# scale · Σ x², or scale · Σ (x - mean)² if centered: a squared norm or a variance, with no intermediate arrays.
sum_squares = Op("sum_squares", _compute_sum_squares, _compute_sum_squares_vjp)


@tuned(cpu_kernels.accumulate)
def accumulate(combine: np.ufunc, x: np.ndarray, axis: int) -> np.ndarray:
    return combine.accumulate(x, axis)


def _compute_cumsum(x: np.ndarray, axis: int) -> np.ndarray:
    if not is_inexact(x.dtype):
        return x.cumsum(axis, np.int64)
    if x.shape[axis] <= 1024 and x.dtype != float16:  # otherwise rounding errors would accumulate
        return accumulate(np.add, x, axis)
    return x.cumsum(axis, np.promote_types(x.dtype, "f8")).astype(x.dtype)


def _compute_reverse_cumsum(g: Value, axis: int) -> Value:
    return flip(cumsum(flip(g, (axis,)), axis), (axis,))


cumsum: Op = Op(
    "cumsum", _compute_cumsum, lambda g, out, x, axis: _compute_reverse_cumsum(g, axis), family=Family.LINEAR
)

_compute_prod_vjp = fuse_elementwise(lambda g, out, x: g * out / x)

# The VJPs of `prod` and `cumprod` divide by x, so they require products that are finite and nonzero.
prod = Op(
    "prod",
    lambda x, axes: x.prod(axes, keepdims=True),
    lambda g, out, x, axes: _compute_prod_vjp(g, out, x),
    family=Family.REDUCTION,
)
cumprod = Op(
    "cumprod",
    lambda x, axis: accumulate(np.multiply, x, axis),
    lambda g, out, x, axis: fused_div(_compute_reverse_cumsum(fused_mul(g, out), axis), x),
)


def _find_extremum_index(x: Value, axis: int | None, keepdims: bool, is_max: bool) -> Value:
    x = as_array(x)
    if axis is not None and can_use_cpu_kernel((x,)):
        if (indices := try_kernel(cpu_kernels.find_extremum_indices, x, axis, is_max)) is not None:
            return (indices if keepdims else indices.squeeze(axis)).astype(np.int64)
        # NumPy would make the same copy with `axis` innermost, more slowly.
        reordered = try_kernel(cpu_kernels.to_memory_order, x, (*range(axis), *range(axis + 1, x.ndim), axis))
        x = x if reordered is None else reordered
    indices = x.argmax(axis, keepdims=keepdims) if is_max else x.argmin(axis, keepdims=keepdims)
    return indices.astype(np.int64, copy=False)  # they are int32 on a 32-bit platform


# These return indices or booleans, which have no gradient.
argmax = Op("argmax", lambda x, axis, keepdims: _find_extremum_index(x, axis, keepdims, is_max=True))
argmin = Op("argmin", lambda x, axis, keepdims: _find_extremum_index(x, axis, keepdims, is_max=False))
all_true = Op("all", lambda x, axes, keepdims: as_array(x).all(axes, keepdims=keepdims))
any_true = Op("any", lambda x, axes, keepdims: as_array(x).any(axes, keepdims=keepdims))
