"""NumPy's differences, quadrature, interpolation, convolution and polynomials."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_core import functions as ag
from autograd_core.errors import ShapeError
from autograd_core.numpy_api.conversion import promote_operands, to_floating, to_tensor
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, FunctionTable
from autograd_core.ops import signal
from autograd_core.ops.indexing import getitem, make_axis_index
from autograd_core.ops.shapes import compute_keepdims_shape
from autograd_core.tensors import Tensor, apply


def _compute_diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if n < 0:
        raise ValueError(f"np.diff: n must be non-negative, got {n=}")
    a = to_tensor(a)
    if n and (prepend is not None or append is not None):
        edge_shape = compute_keepdims_shape(a.shape, (normalize_axis_index(axis, a.ndim),))
        parts = promote_operands(*[to_tensor(part) for part in (prepend, a, append) if part is not None])
        a = ag.cat([part if part.shape else part.expand(edge_shape) for part in parts], axis)
    return a.diff(n, axis)


def _differentiate_axis(f: Tensor, axis: int, spacing: Tensor, edge_order: int) -> Tensor:
    """Return the slope at each point of the parabola through it and its neighbors, in Newton's form."""
    if (count := f.shape[axis]) <= edge_order:
        raise ValueError(f"np.gradient: {edge_order=} requires {edge_order + 1} points along {axis=}, got {count}")
    if spacing.shape not in ((), (count,)):
        raise ShapeError(f"np.gradient: a spacing must be a scalar or have shape {(count,)}, got {spacing.shape}")

    def take(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return apply(getitem, x, make_axis_index(axis, slice(start, stop)))

    shape = [-1 if dim == axis else 1 for dim in range(f.ndim)]
    if not spacing.shape and edge_order == 1:  # the default: repeating the end points gives one-sided differences
        padded, weights = ag.cat([take(f, 0, 1), f, take(f, -1, None)], axis), np.full(count, 0.5, f.dtype)
        weights[0] = weights[-1] = 1
        return (take(padded, 2, None) - take(padded, 0, -2)) * (weights.reshape(shape) / spacing.to(f.dtype))

    steps = (spacing.diff() if spacing.shape else spacing.expand(count - 1)).to(f.dtype).reshape(shape)
    slopes, before, after = f.diff(1, axis) / steps, take(steps, 0, -1), take(steps, 1, None)
    if spacing.shape:
        inner = (take(slopes, 0, -1) * after + take(slopes, 1, None) * before) / (before + after)
    else:  # the middle point has no weight, even if it is NaN
        inner = (take(f, 2, None) - take(f, 0, -2)) / (before + after)
    first, last = take(slopes, 0, 1), take(slopes, -1, None)
    if edge_order == 2:
        curvatures = slopes.diff(1, axis) / (before + after)
        first, last = first - take(curvatures * before, 0, 1), last + take(curvatures * after, -1, None)
    return ag.cat([first, inner, last], axis)


def _compute_gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Tensor | tuple[Tensor, ...]:
    f = to_floating(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if edge_order not in (1, 2):
        raise ValueError(f"np.gradient: edge_order must be 1 or 2, got {edge_order=}")
    if not spacings or (len(spacings) == 1 and not np.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient: expected a spacing for each of {len(axes)} axes, got {len(spacings)}")
    results = tuple(
        _differentiate_axis(f, dim, to_floating(spacing), edge_order) for dim, spacing in zip(axes, spacings)
    )
    return results[0] if len(results) == 1 else results


def _integrate_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y = to_floating(y).movedim(axis, -1)
    spacing = (
        dx if x is None else _compute_diff(to_tensor(x) if to_tensor(x).ndim == 1 else to_tensor(x).movedim(axis, -1))
    )
    return ((y[..., 1:] + y[..., :-1]) * spacing).sum(-1) / 2


def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """At a knot where the slope changes, the derivatives for `x` and `xp` do not exist, and are NaN."""
    x, xp, fp = to_tensor(x), to_tensor(xp), to_tensor(fp)
    if x.is_complex() or xp.is_complex():
        raise TypeError(f"np.interp: x and xp must be real, got dtypes {x.dtype} and {xp.dtype}")
    x, xp, fp = x.double(), xp.double(), fp.to(np.result_type(fp.dtype, float))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ShapeError(f"np.interp: xp and fp must be nonempty vectors of one shape, got {xp.shape} and {fp.shape}")
    if period is not None:
        if period == 0:
            raise ValueError("np.interp: period must be nonzero, got period=0")
        period = abs(period)
        x, (xp, order) = x % period, ag.sort(xp % period)
        xp, fp = ag.cat([xp[-1:] - period, xp, xp[:1] + period]), fp[ag.cat([order[-1:], order, order[:1]])]
        left = right = None

    # Segment i ends at xp[i]. The first and the last extend to infinity, with slope 0.
    steps = xp.diff()
    slopes = ag.pad(fp.diff() / ag.where(steps == 0, 1, steps), (1, 1))
    segments = ag.searchsorted(xp.detach(), x.detach(), right=True)
    knots = (segments - 1).clamp(min=0)
    offset, slope, start = x - xp[knots], slopes[segments], fp[knots]
    is_knot = offset == 0
    is_constant = x.isinf() | start.isinf() | (is_knot & ~slope.isfinite())  # these would give inf·0 or inf - inf
    out = start + ag.where(is_constant, 0, slope * offset)
    if offset.requires_grad:  # √(t²) is 0 at t = 0, and its derivative there is NaN
        is_straight = abs(slopes.diff()) <= 1e-12 * abs(slopes[1:])
        out = out + ag.where(is_knot & ~is_straight[knots], offset.square().sqrt(), 0)
    if left is not None:
        out = ag.where(x < xp[0], to_tensor(left), out)
    return out if right is None else ag.where(x > xp[-1], to_tensor(right), out)


def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    a, v = (x if x.shape else x[None] for x in promote_operands(to_tensor(a), to_tensor(v)))
    if a.ndim != 1 or v.ndim != 1 or not a.numel() or not v.numel():
        raise ShapeError(f"a and v must be nonempty vectors, got shapes {a.shape} and {v.shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', got {mode=}")
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    out = apply(signal.convolve, long, short, mode != "valid")
    return out.narrow(0, (len(short) - 1) // 2, len(long)).clone() if mode == "same" else out


def _correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = to_tensor(a), to_tensor(v).conj()
    if a.numel() < v.numel():  # NumPy swaps the operands, which moves the center for mode="same"
        return _convolve(v, a.flip(0), mode).flip(0)
    return _convolve(a, v.flip(0), mode)


def _make_vandermonde(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise ShapeError(f"np.vander: x must be a vector, got shape {x.shape}")
    x, exponents = x.to(np.result_type(x.dtype, int)), np.arange(len(x) if N is None else N)
    return x[:, None] ** (exponents if increasing else exponents[::-1])


IMPLEMENTATIONS: FunctionTable = {
    np.diff: _compute_diff,
    np.gradient: _compute_gradient,
    np.trapezoid: _integrate_trapezoid,
    np.interp: _interpolate,
    np.convolve: _convolve,
    np.correlate: _correlate,
    np.polyval: lambda p, x: reduce(lambda total, coefficient: total * x + coefficient, to_tensor(p), to_tensor(x) * 0),
    np.vander: _make_vandermonde,
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
