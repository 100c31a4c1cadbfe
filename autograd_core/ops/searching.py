"""Ops that search for values, and return indices or booleans, which have no gradient."""

import operator
from functools import reduce

import numpy as np

from autograd_core.backends.dispatch import (
    can_use_cpu_kernel,
    computed_on_host,
    cpu_kernels,
    fuse_elementwise,
    try_kernel,
)
from autograd_core.dtypes import int64
from autograd_core.op import Op, Value, as_array
from autograd_core.ops.reductions import accumulate
from autograd_core.ops.shapes import cast


@computed_on_host
def _search_sorted(boundaries: Value, values: Value, side: Value) -> Value:
    values = as_array(values)
    use_kernel = values.size >= 1024 and can_use_cpu_kernel((boundaries, values), 1)
    if use_kernel and (indices := try_kernel(cpu_kernels.search_sorted, boundaries, values, side)) is not None:
        return indices
    if boundaries.ndim == 1:
        return np.searchsorted(boundaries, values, side).astype(int64, copy=False)
    indices = np.empty_like(values, int64)
    for row in np.ndindex(values.shape[:-1]):
        indices[row] = np.searchsorted(boundaries[row], values[row], side)
    return indices


searchsorted = Op("searchsorted", _search_sorted)


@computed_on_host
def _test_membership(x: Value, candidates: Value) -> Value:
    x, candidates = as_array(x), as_array(candidates).reshape(-1)
    if x.size * candidates.size <= 4096:
        return (candidates.reshape(-1, *(1,) * x.ndim) == x).any(0)
    if len(candidates) <= 16:
        return reduce(operator.or_, (x == candidate for candidate in candidates))
    return np.isin(x, candidates)


isin = Op("isin", _test_membership)

_mark_extrema = fuse_elementwise(lambda x, running, positions: np.where((x == running) | (x != x), positions, 0))


@computed_on_host
def _find_running_extrema(x: Value, axis: int, is_max: bool) -> Value:
    """Return the index of the last maximum or minimum so far along `axis`. NaN is an extremum."""
    # With positions of x's dtype, every step is a kernel.
    is_exact_in_dtype = x.dtype.char in "fd" and x.shape[axis] < 1 << 24
    positions = np.arange(x.shape[axis], dtype=x.dtype if is_exact_in_dtype else int64)
    running = accumulate(np.maximum if is_max else np.minimum, x, axis)
    marks = _mark_extrema(x, running, positions.reshape(-1, *(1,) * (x.ndim - 1 - axis)))
    return cast(accumulate(np.maximum, marks, axis), int64)


running_extrema = Op("running_extrema", _find_running_extrema)


@computed_on_host
def _find_modes(x: Value, axis: int) -> Value:
    """Return the index of the last occurrence of the most frequent value, which is the smallest at a tie."""
    rows = x if axis == x.ndim - 1 else np.moveaxis(x, axis, -1)
    ordered, positions = np.sort(rows), np.arange(rows.shape[-1], dtype=np.int32)
    run_starts = np.zeros_like(ordered, positions.dtype)
    run_starts[..., 1:] = (ordered[..., 1:] != ordered[..., :-1]) * positions[1:]
    run_lengths = positions - np.maximum.accumulate(run_starts, -1)
    modes = np.take_along_axis(ordered, run_lengths.argmax(-1, keepdims=True), -1)
    return len(positions) - 1 - (rows == modes)[..., ::-1].argmax(-1).astype(np.int64, copy=False)


mode_index = Op("mode_index", _find_modes)
