"""Distinct values, counts, membership and binary search."""

from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import on_host, to_device_of
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.dtypes import float32, float64, int32, is_floating, is_integer
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import zeros
from autograd_core.functions.registry import function, public
from autograd_core.functions.validation import normalize_dim, to_integer
from autograd_core.ops import searching as ops
from autograd_core.tensors import Tensor, apply, as_tensor, canonicalize_value, wrap_value


def _read_values(name: str, x: Tensor) -> np.ndarray:
    """Return the array of `x` on the CPU, for a function that cannot be batched or compiled."""
    if type(x) is BatchedTensor:
        raise RuntimeError(f"{name} cannot be batched by vmap: loop over the samples")
    run_eagerly(f"{name} computes arrays whose shapes depend on the values")
    return np.asarray(on_host(x._value))


def _wrap_result(x: Tensor, array: np.ndarray) -> Tensor:
    return wrap_value(canonicalize_value(to_device_of(x, array)))


def _find_runs(slices: np.ndarray) -> np.ndarray:
    """Return a mask of the slices along axis 0 that differ from their predecessor."""
    is_first, differs = np.empty(len(slices), bool), slices[1:] != slices[:-1]
    is_first[:1] = True
    is_first[1:] = differs if slices.ndim == 1 else differs.any(tuple(range(1, slices.ndim)))
    return is_first


def _collect_runs(
    x: Tensor, axis: int | None, slices: np.ndarray, order: np.ndarray | None, return_inverse: bool, return_counts: bool
) -> Any:
    """Return one of each run of equal `slices`, which are those of `x` in `order`, then the requested indices."""
    is_first = _find_runs(slices)
    if x.requires_grad:  # the first occurrence receives the gradient
        (starts,) = is_first.nonzero()
        values = (x.reshape(-1) if axis is None else x).index_select(
            axis or 0, starts if order is None else order[starts]
        )
    else:
        values = _wrap_result(x, np.moveaxis(slices[is_first], 0, axis) if axis else slices[is_first])
    results = [values]
    if return_inverse:
        inverse = np.add.accumulate(is_first.astype(np.int64)) - 1
        if order is not None:
            inverse[order] = inverse.copy()
        results.append(_wrap_result(x, inverse.reshape(x.shape) if axis is None else inverse))
    if return_counts:
        (starts,) = is_first.nonzero()
        ends = np.full(len(starts), len(slices), np.int64)
        ends[:-1] = starts[1:]
        results.append(_wrap_result(x, ends - starts))
    return values if len(results) == 1 else tuple(results)


def _read_slices(name: str, x: Tensor, dim: int | None) -> tuple[int | None, np.ndarray]:
    axis = None if dim is None or not x.shape else normalize_dim(dim, x.ndim)
    array = _read_values(name, x)
    return axis, array.ravel() if axis is None else np.moveaxis(array, axis, 0)


@public
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Return the distinct elements, or the distinct slices along `dim`, always in ascending order.

    Args:
        return_inverse: Whether to also return, for each element of `x`, its index in the result.
        return_counts: Whether to also return how often each distinct element occurs.

    Example:
        >>> ag.tensor([3, 1, 3]).unique(return_counts=True)
        (tensor([1, 3]), tensor([1, 2]))
    """
    axis, slices = _read_slices("unique", x, dim)
    if slices.ndim == 1 and not (return_inverse or x.requires_grad):
        return _collect_runs(x, axis, np.sort(slices), None, False, return_counts)
    if slices.ndim == 1:
        order = slices.argsort(kind="stable" if x.requires_grad else None)
    else:
        order = np.lexsort(slices.reshape(len(slices), -1).T[::-1]) if slices.size else np.arange(len(slices))
    return _collect_runs(x, axis, slices[order], order, return_inverse, return_counts)


@public
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Return the first element of each run of equal elements, with the arguments of `unique`."""
    return _collect_runs(x, *_read_slices("unique_consecutive", x, dim), None, return_inverse, return_counts)


@public
def bincount(x: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    """Count how often each non-negative integer occurs in the vector `x`, or sum its `weights`.

    Example:
        >>> ag.tensor([2, 0, 2]).bincount(minlength=4)
        tensor([1, 0, 2, 0])
    """
    labels = _read_values("bincount", x)
    if labels.ndim != 1 or (labels.size and not is_integer(labels.dtype)):
        raise TypeError(f"bincount: x must be a vector of integers, got dtype={x.dtype} and shape={x.shape}")
    if to_integer(minlength, "minlength") < 0:
        raise ValueError(f"bincount: minlength must be non-negative, got {minlength}")
    try:
        counts = np.bincount(labels.astype(np.intp, copy=False), minlength=minlength)
    except ValueError:
        raise ValueError(f"bincount: x must be non-negative, but contains {labels.min()}") from None
    if weights is None or not labels.size:
        return _wrap_result(x, counts.astype(np.int64, copy=False))
    if (weights := as_tensor(weights)).shape != x.shape:
        raise ShapeError(f"bincount: weights must have the shape of x, {x.shape}, not {weights.shape}")
    dtype = float32 if weights.dtype is float32 else float64
    return zeros(len(counts), dtype=dtype, device=x.device).index_add(0, x, weights)


@public
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in `bins` equal bins from `min` to `max`, or over the range of `x` if those are equal."""
    if bins < 1 or min > max:
        raise ValueError(f"histc: bins must be positive and min at most max, got {bins=}, {min=} and {max=}")
    values = _read_values("histc", x).ravel()
    if not is_floating(values.dtype):
        raise TypeError(f"histc: x must have a floating-point dtype, not {x.dtype}; convert it with .float()")
    low, high = (values.min(), values.max()) if min == max and values.size else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if not np.isfinite(high - low):
        raise ValueError(f"histc: the range from min to max must be finite, got [{low}, {high}]")
    inside = values if min == max else values[(values >= low) & (values <= high)]
    counts = np.bincount(((inside - low) * bins / (high - low)).astype(np.intp), minlength=bins + 1)
    counts[-2] += counts[-1]  # the last bin includes its upper edge
    return _wrap_result(x, counts[:-1].astype(x.dtype))


@function
def searchsorted(
    sorted_sequence: Any,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Tensor:
    """Return the index in the last dim of `sorted_sequence` at which to insert each element of `input`.

    Args:
        sorted_sequence: An ascending vector, or one for each row of `input`.
        right: Whether to insert after equal elements, as does `side="right"`.
        sorter: The indices that sort `sorted_sequence`, if it is not sorted.

    Example:
        >>> ag.searchsorted(ag.tensor([1.0, 3.0, 5.0]), ag.tensor([3.0, 4.0]))
        tensor([1, 2])
    """
    boundaries, values = as_tensor(sorted_sequence), as_tensor(input)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', and agree with right; got {side=}, {right=}")
    if boundaries.ndim != 1 and not (boundaries.ndim and boundaries.shape[:-1] == values.shape[:-1]):
        raise ShapeError(
            f"searchsorted: sorted_sequence must be a vector, or match input in all dims but the last; got shapes "
            f"{boundaries.shape} and {values.shape}"
        )
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    if type(input) is float and is_floating(boundaries.dtype):  # a Python number takes the dtype of the tensor
        values = Tensor(input, dtype=boundaries.dtype)
    indices = apply(ops.searchsorted, boundaries, values, side or ("right" if right else "left"))
    return indices.to(int32) if out_int32 else indices


@function
def bucketize(input: Any, boundaries: Any, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return the index of the bucket between the ascending `boundaries` that contains each element of `input`."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@function
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Return a boolean tensor that is true where an element is in `test_elements`, or is not if `invert`."""
    is_member = apply(ops.isin, as_tensor(elements), as_tensor(test_elements))
    return ~is_member if invert else is_member
