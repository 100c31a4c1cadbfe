"""Sorting, top-k selection and order statistics."""

from typing import Any

import numpy as np

from autograd_core.dtypes import float64
from autograd_core.functions.creation import as_floats, zeros_like
from autograd_core.functions.elementwise import where
from autograd_core.functions.gather_scatter import gather_unchecked
from autograd_core.functions.reductions import ValuesAndIndices, pair_with_values, validate_nonempty
from autograd_core.functions.registry import public
from autograd_core.functions.validation import normalize_dim, normalize_dims
from autograd_core.op import as_array
from autograd_core.ops import elementwise, searching, shapes, sorting
from autograd_core.ops.indexing import getitem, make_axis_index
from autograd_core.tensors import Tensor, apply


def _compute_sort_indices(x: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    if not x.shape:
        return _compute_sort_indices(x.reshape(1), dim, descending).reshape(())
    axis = normalize_dim(dim, x.ndim)
    return apply(sorting.argsort, x, axis, bool(descending), x.shape[axis] if count is None else count)


@public
def argsort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Return the indices that sort `x` along `dim`; the sort is always stable.

    Example:
        >>> ag.tensor([30, 10, 20]).argsort()
        tensor([1, 2, 0])
    """
    return _compute_sort_indices(x, dim, descending)


@public
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> ValuesAndIndices:
    """Sort `x` along `dim`, and return `(values, indices)`; the sort is always stable.

    Example:
        >>> values, indices = ag.tensor([30, 10, 20]).sort()
        >>> values, indices
        (tensor([10, 20, 30]), tensor([1, 2, 0]))
    """
    return pair_with_values(x, dim, _compute_sort_indices(x, dim, descending))


@public
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """Return the `(values, indices)` of the `k` largest elements along `dim`, always in sorted order.

    Args:
        largest: If false, return the `k` smallest elements.

    Example:
        >>> ag.tensor([1.0, 9.0, 4.0, 7.0]).topk(2).indices
        tensor([1, 3])
    """
    if not 0 <= k <= (dim_size := shapes.count_reduced_elements(x.shape, normalize_dims(dim, x.ndim))):
        raise ValueError(f"topk: k must be from 0 to {dim_size}, the size of dim {dim} of shape {x.shape}, got {k=}")
    return pair_with_values(x, dim, _compute_sort_indices(x, dim, largest, k))


@public
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the median of all elements, or the `(values, indices)` of the medians along `dim`.

    For an even count, it is the lower of the two middle elements. It is NaN if any element is NaN.
    """
    validate_nonempty("median", x, dim)
    if dim is None:  # tied elements share the gradient
        return apply(shapes.reshape, apply(sorting.median, apply(shapes.reshape, x, (x.numel(),)), (0,)), ())
    indices, axis = _compute_sort_indices(x, dim, False), normalize_dim(dim, x.ndim)
    if x.shape:
        middle, last = (
            apply(getitem, indices, make_axis_index(axis, position)) for position in ((x.shape[axis] - 1) // 2, -1)
        )
        indices = where(x.isnan().any(dim), last, middle)
    return _pair_with_reduced_values(x, axis, indices, keepdim)


def _pair_with_reduced_values(x: Tensor, axis: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    """Like `pair_with_values`, for `indices` that lack `axis`."""
    kept_indices = (
        apply(shapes.reshape, indices, shapes.compute_keepdims_shape(x.shape, (axis,))) if keepdim else indices
    )
    return pair_with_values(x, axis, kept_indices)


@public
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the `(values, indices)` of the `k`-th smallest elements along `dim`, where `k` counts from 1."""
    axis = normalize_dim(dim, x.ndim)
    if not 1 <= k <= (dim_size := x.shape[axis] if x.shape else 1):
        raise ValueError(
            f"kthvalue: k must be from 1 to {dim_size}, the size of dim {dim} of shape {x.shape}, got {k=}"
        )
    indices = _compute_sort_indices(x, axis, False, k)
    return _pair_with_reduced_values(
        x, axis, apply(getitem, indices, make_axis_index(axis, k - 1)) if x.shape else indices, keepdim
    )


@public
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the `(values, indices)` of the most frequent elements along `dim`; at a tie, the smallest element."""
    validate_nonempty("mode", x, dim)
    axis = normalize_dim(dim, x.ndim)
    return _pair_with_reduced_values(
        x, axis, apply(searching.mode_index, x, axis) if x.shape else zeros_like(x).long(), keepdim
    )


ROUNDING_BY_INTERPOLATION = {"higher": elementwise.ceil, "nearest": elementwise.round_to_even}
ROUNDING_BY_INTERPOLATION |= dict.fromkeys(["lower", "linear", "midpoint"], elementwise.floor)


@public
def quantile(
    x: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """Return the `q`-th quantiles along `dim`, or of all elements; a vector `q` adds a first dim.

    Args:
        interpolation: How to combine the two nearest elements: "linear", "midpoint", "lower", "higher" or "nearest".

    Example:
        >>> ag.tensor([4.0, 1.0, 2.0]).quantile(0.75)
        tensor(3.)
    """
    if interpolation not in ROUNDING_BY_INTERPOLATION:
        raise ValueError(
            f"quantile: interpolation must be one of {[*ROUNDING_BY_INTERPOLATION]}, not {interpolation!r}"
        )
    validate_nonempty("quantile", x, dim)
    x, axes = as_floats(x), normalize_dims(dim, x.ndim)
    rows = x.reshape(x.numel()) if dim is None or not x.shape else x if axes == (x.ndim - 1,) else x.movedim(dim, -1)
    shape = shapes.compute_keepdims_shape(x.shape, axes) if keepdim else rows.shape[:-1]
    fractions = q if isinstance(q, Tensor) else np.asarray(q, np.float64)
    if fractions.ndim > 1 or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"quantile: q must be a number or a vector of numbers from 0 to 1, got {q}")
    order, axis = _compute_sort_indices(rows, -1, False), rows.ndim - 1
    ranks = shapes.cast(fractions, float64).reshape(-1) * (rows.shape[-1] - 1)

    def select_ranks(rounded_ranks: Any) -> Tensor:
        positions = as_array(getattr(rounded_ranks, "_value", rounded_ranks)).astype(np.int64)
        return gather_unchecked(rows, axis, apply(getitem, order, (..., positions)))

    out = select_ranks(rounded := ROUNDING_BY_INTERPOLATION[interpolation](ranks))
    if interpolation in ("linear", "midpoint"):
        weights = shapes.cast(ranks - rounded, x.dtype) if interpolation == "linear" else 0.5
        out = apply(elementwise.lerp, out, select_ranks(elementwise.ceil(ranks)), weights)
    out = where(rows.isnan().any(-1, keepdim=True), np.nan, out)
    return apply(shapes.reshape, out.movedim(-1, 0) if fractions.ndim else out, (*fractions.shape, *shape))
