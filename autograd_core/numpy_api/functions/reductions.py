"""NumPy's reductions, cumulative sums and products, and statistics."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_core import functions as ag
from autograd_core.errors import ShapeError
from autograd_core.functions.sorting import ROUNDING_BY_INTERPOLATION
from autograd_core.numpy_api.conversion import promote_operands, to_floating, to_tensor
from autograd_core.numpy_api.protocols import (
    ARRAY_FUNCTIONS,
    UFUNC_METHODS,
    FunctionTable,
    UnsupportedArgumentError,
    to_mask,
)
from autograd_core.ops.elementwise import root
from autograd_core.ops.shapes import compute_keepdims_shape
from autograd_core.tensors import Tensor, apply

Reduction = Callable[[Tensor, Any, bool], Tensor]  # of (a, axis, keepdims)


def _reduce_axes(function: Reduction, a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """For `axis=()`, NumPy reduces over no axes, whereas PyTorch reduces over all."""
    return function(a[None], 0, False) if axis == () else function(a, axis, keepdims)


def _cast(a: Any, dtype: Any) -> Tensor:
    return to_tensor(a) if dtype is None else to_tensor(a).to(dtype=dtype)


def _mask_elements(a: Tensor, where: Any, fill_value: Any) -> Tensor:
    """Replace the elements that `where` excludes, which then get a gradient of exactly 0."""
    if where is True:
        return a
    return ag.where(to_mask(where).expand(a.shape), a, to_tensor(fill_value).to(a.dtype))


def _adapt_reduction(function: Reduction, prepare: Callable[[Any], Tensor] = to_tensor) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False: _reduce_axes(function, prepare(a), axis, keepdims)


def _adapt_fold(function: Reduction, combine: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    """Adapt a sum or a product."""

    def fold_axes(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        if type(a) is not Tensor or dtype is not None or where is not True:
            a = _mask_elements(_cast(a, dtype), where, identity)
        out = _reduce_axes(function, a, axis, keepdims)
        out = out if initial is None else combine(out, to_tensor(initial).to(out.dtype))
        return out if dtype is None else out.to(dtype=dtype)

    return fold_axes


def _adapt_extremum(function: Reduction, combine: Callable[..., Tensor], sign: int) -> Callable[..., Tensor]:
    """Adapt a maximum, whose `sign` is 1, or a minimum, whose `sign` is -1."""

    def find_complex_extremum(a: Tensor, axis: Any, keepdims: bool) -> Tensor:
        """The imaginary parts break ties between the real parts."""
        imag = ag.where(a.real == function(a.real, axis, True), a.imag, -sign * math.inf)
        is_extremum = imag == function(imag, axis, True)
        return ag.where(is_extremum, a, 0).sum(axis, keepdims) / is_extremum.sum(axis, keepdims)

    def find_extremum(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        a = to_tensor(a)
        if initial is None:
            if where is not True:
                raise ValueError("a maximum or minimum has no identity, so where= requires initial=")
            return _reduce_axes(find_complex_extremum if a.is_complex() else function, a, axis, keepdims)
        initial = to_tensor(initial).to(a.dtype)
        if not a.numel():
            return _sum(a, axis, a.dtype, keepdims=keepdims) + initial
        return combine(_reduce_axes(function, _mask_elements(a, where, initial), axis, keepdims), initial)

    return find_extremum


def _extend_to_any_axes(function: Callable[[Tensor], Tensor]) -> Reduction:
    """Turn a reduction over the last axis, which may add leading axes, into a reduction over any axes."""

    def reduce_axes(a: Tensor, axis: Any, keepdims: bool) -> Tensor:
        axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        out = function(a.movedim(axes, range(-len(axes), 0)).flatten(-len(axes)) if axes else a[..., None])
        added_shape = out.shape[: out.ndim + len(axes) - a.ndim]
        return out.reshape(added_shape + compute_keepdims_shape(a.shape, axes)) if keepdims else out

    return reduce_axes


_sum = _adapt_fold(ag.sum, operator.add, 0)
_prod = _adapt_fold(_extend_to_any_axes(lambda a: a.prod(-1)), operator.mul, 1)
_max = _adapt_extremum(ag.amax, ag.maximum, 1)
_min = _adapt_extremum(ag.amin, ag.minimum, -1)


def _count_elements(a: Tensor, axis: Any, keepdims: bool, where: Any) -> Tensor:
    return _sum(to_mask(where).expand(a.shape), axis, keepdims=keepdims)


def _compute_mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    a = to_floating(a if dtype is None else _cast(a, dtype))
    if where is True:
        out = _reduce_axes(ag.mean, a, axis, keepdims)
    else:
        out = _sum(a, axis, keepdims=keepdims, where=where) / _count_elements(a, axis, keepdims, where)
    return out if dtype is None else out.to(dtype=dtype)


def _compute_variance(
    a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, where: Any = True, correction: Any = None
) -> Tensor:
    if correction is not None and ddof:
        raise ValueError(f"pass ddof or correction, not both; got {ddof=} and {correction=}")
    a, ddof = to_floating(a), ddof if correction is None else correction
    if a.is_complex():
        real, imag = (_compute_variance(x, axis, ddof=ddof, keepdims=keepdims, where=where) for x in (a.real, a.imag))
        return real + imag
    if where is True:
        return _reduce_axes(lambda x, dim, keep: x.var(dim, keepdim=keep, correction=ddof), a, axis, keepdims)
    squares = (a - _compute_mean(a, axis, keepdims=True, where=where)).square()
    divisor = (_count_elements(a, axis, keepdims, where).to(a.dtype) - ddof).clamp(min=0)
    return _sum(squares, axis, keepdims=keepdims, where=where) / divisor


def _compute_std(
    a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, where: Any = True, correction: Any = None
) -> Tensor:
    return apply(root, _compute_variance(a, axis, ddof=ddof, keepdims=keepdims, where=where, correction=correction))


def _skip_nans(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False: function(a, axis, keepdims=keepdims, where=a == a)


def _skip_nans_in_spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compute_spread(a: Tensor, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        out = function(a, axis, ddof=ddof, keepdims=keepdims, where=a == a)
        return ag.where(_count_elements(a, axis, keepdims, a == a) > ddof, out, math.nan)

    return compute_spread


def _skip_nans_in_extremum(function: Callable[..., Tensor], identity: float) -> Callable[..., Tensor]:
    def find_extremum(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        if a.dtype.kind in "biu":
            return function(a, axis, keepdims=keepdims)
        out = function(_mask_elements(a, a == a, identity), axis, keepdims=keepdims)
        return ag.where(_count_elements(a, axis, keepdims, a == a) > 0, out, math.nan)

    return find_extremum


def _compute_median(a: Tensor) -> Tensor:
    ordered, count = ag.sort(a).values, a.shape[-1]
    low, high, last = (ordered[..., position] for position in ((count - 1) // 2, count // 2, -1))
    return ag.where(last.isnan(), last, high if count % 2 else (low + high) / 2)


def _compute_quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    if method not in ROUNDING_BY_INTERPOLATION or np.ndim(q) > 1:
        raise UnsupportedArgumentError(method=method, q=q)
    compute_quantile = _extend_to_any_axes(lambda rows: rows.quantile(q, -1, interpolation=method))
    return compute_quantile(promote_operands(to_floating(a), q)[0], axis, keepdims)


def _compute_percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    return _compute_quantile(
        a, q / 100 if type(q) in (int, float) else np.divide(q, 100), axis, method=method, keepdims=keepdims
    )


def _compute_average(a: Any, axis: int | None = None, weights: Any = None) -> Tensor:
    a = to_floating(a)
    if weights is None:
        return a.mean(axis)
    weights = to_tensor(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            expected = a.shape if axis is None or a.ndim == 1 else f"{a.shape} or {(a.shape[axis],)}"
            raise ShapeError(
                f"np.average: for a of shape {a.shape} and {axis=}, weights must have shape {expected}, "
                f"not {weights.shape}"
            )
        a, axis = a.movedim(axis, -1), -1
    return (a * weights).sum(axis) / weights.sum(axis)


def _stack_variables(x: Any, y: Any, rowvar: bool) -> Tensor:
    """Return a double-precision matrix with a row for each variable of `x` and `y`."""
    matrices = [to_tensor(variables) for variables in (x, y) if variables is not None]
    rows = ag.cat([m.reshape(1, -1) if m.ndim < 2 else m if rowvar else m.T for m in matrices])
    return rows.to(np.result_type(rows.dtype, float))


def _compute_covariance(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Tensor:
    fweights, aweights = (None if weights is None else to_tensor(weights) for weights in (fweights, aweights))
    correction = int(not bias) if ddof is None else ddof
    return ag.cov(_stack_variables(m, y, rowvar), correction=correction, fweights=fweights, aweights=aweights)


def _adapt_scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, dtype=None: function(a.flatten() if axis is None else a, axis or 0, dtype=dtype)


def _adapt_array_api_scan(function: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    def scan_axis(x: Tensor, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
        if axis is None and x.ndim > 1:
            raise ValueError(f"axis is required for an array of more than one dimension, got shape {x.shape}")
        out = function(x if x.shape else x[None], axis or 0, dtype=dtype)
        trailing_count = out.ndim - 1 - normalize_axis_index(axis or 0, out.ndim)
        return ag.pad(out, [0, 0] * trailing_count + [1, 0], identity) if include_initial else out

    return scan_axis


def _adapt_logical_reduction(function: Reduction, identity: bool) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False, where=True: _reduce_axes(
        function, _mask_elements(to_tensor(a), where, identity), axis, keepdims
    )


def _default_to_first_axis(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda array, axis=0, **options: function(array, axis, **options)


UFUNC_METHODS |= {
    ("add", "reduce"): _default_to_first_axis(_sum),
    ("multiply", "reduce"): _default_to_first_axis(_prod),
    ("maximum", "reduce"): _default_to_first_axis(_max),
    ("minimum", "reduce"): _default_to_first_axis(_min),
    ("logaddexp", "reduce"): _default_to_first_axis(_adapt_reduction(ag.logsumexp, to_floating)),
    ("add", "accumulate"): _default_to_first_axis(_adapt_scan(ag.cumsum)),
    ("multiply", "accumulate"): _default_to_first_axis(_adapt_scan(ag.cumprod)),
}
IMPLEMENTATIONS: FunctionTable = {
    np.sum: _sum,
    np.prod: _prod,
    np.max: _max,
    np.amax: _max,
    np.min: _min,
    np.amin: _min,
    np.ptp: _adapt_reduction(lambda a, axis, keepdims: a.amax(axis, keepdims) - a.amin(axis, keepdims)),
    np.argmax: _adapt_reduction(ag.argmax),
    np.argmin: _adapt_reduction(ag.argmin),
    np.all: _adapt_logical_reduction(ag.all, True),
    np.any: _adapt_logical_reduction(ag.any, False),
    np.count_nonzero: _adapt_reduction(ag.sum, lambda a: a != 0),
    np.cumsum: _adapt_scan(ag.cumsum),
    np.cumprod: _adapt_scan(ag.cumprod),
    np.cumulative_sum: _adapt_array_api_scan(ag.cumsum, 0),
    np.cumulative_prod: _adapt_array_api_scan(ag.cumprod, 1),
    # Statistics
    np.mean: _compute_mean,
    np.var: _compute_variance,
    np.std: _compute_std,
    np.average: _compute_average,
    np.median: _adapt_reduction(_extend_to_any_axes(_compute_median), to_floating),
    np.quantile: _compute_quantile,
    np.percentile: _compute_percentile,
    np.cov: _compute_covariance,
    np.corrcoef: lambda x, y=None, rowvar=True: ag.corrcoef(_stack_variables(x, y, rowvar)),
    np.nansum: _skip_nans(_sum),
    np.nanprod: _skip_nans(_prod),
    np.nanmean: _skip_nans(_compute_mean),
    np.nanvar: _skip_nans_in_spread(_compute_variance),
    np.nanstd: _skip_nans_in_spread(_compute_std),
    np.nanmax: _skip_nans_in_extremum(_max, -math.inf),
    np.nanmin: _skip_nans_in_extremum(_min, math.inf),
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
