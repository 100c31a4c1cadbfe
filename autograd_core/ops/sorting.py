"""Sorting ops. The sort is stable, and NaN compares as the largest value."""

import numpy as np

from autograd_core.backends.dispatch import can_use_cpu_kernel, fuse_elementwise
from autograd_core.op import Family, Op
from autograd_core.ops.reductions import split_gradient_among_ties

MAX_SELECTION_COUNT = 12  # up to this many largest values, repeated argmax is faster than a sort

_canonicalize_zeros_and_nans = fuse_elementwise(lambda x: np.where(x != x, np.nan, np.where(x == 0, 0, x)))


def _select_largest_indices(x: np.ndarray, count: int) -> np.ndarray | None:
    """Return the indices of the `count` largest values in each row, or None if one is NaN or -inf. Overwrites x."""
    rows, starts = x.reshape(-1, x.shape[-1]), np.arange(0, x.size, x.shape[-1])
    order, flat = np.empty((len(rows), count), np.int64), rows.reshape(-1)
    for rank in range(count):
        order[:, rank] = indices = rows.argmax(1)
        if not flat[starts + indices].min() > -np.inf:
            return None
        flat[starts + indices] = -np.inf
    return order.reshape(*x.shape[:-1], count)


def _argsort_by_integer_keys(x: np.ndarray, descending: bool, count: int) -> np.ndarray:
    """Argsort by sorting int64 keys, which NumPy does fastest. A key is a value's order-preserving bits and index."""
    length, is_float32 = x.shape[-1], x.itemsize == 4
    bits = _canonicalize_zeros_and_nans(x).view(np.int32 if is_float32 else np.int64)
    ordered_bits = bits >> 8 * x.itemsize - 1
    ordered_bits &= np.iinfo(ordered_bits.dtype).max
    ordered_bits ^= ~bits if descending else bits
    keys, index_limit = ordered_bits.astype(np.int64, order="C"), 1 << length.bit_length()
    if is_float32:
        keys <<= 32
    else:
        keys &= -index_limit
    keys |= np.arange(length)
    if is_float32 and 0 < count < length // 4:
        keys.partition(count - 1)
        keys = keys[..., :count]
    keys.sort()
    if is_float32 or not ((keys[..., 1:] ^ keys[..., :-1]).view(np.uint64) < index_limit).any():
        return keys[..., :count] & index_limit - 1
    # The index replaced the low bits of each float64, and some keys differ only there. Sort again by the full values,
    # which is fast because they are almost sorted.
    order = keys & index_limit - 1
    return np.take_along_axis(
        order, np.take_along_axis(ordered_bits, order, -1).argsort(kind="stable")[..., :count], -1
    )


def _argsort_last_axis(x: np.ndarray, descending: bool, count: int) -> np.ndarray:
    if type(x) is np.ndarray and can_use_cpu_kernel((x,), 1024):
        if count <= MAX_SELECTION_COUNT and x.shape[-1] >= 64:
            order = _select_largest_indices(x.copy() if descending else np.negative(x, order="C"), count)
            if order is not None:
                return order
        return _argsort_by_integer_keys(x, descending, count)
    if descending:
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :count]
    return np.argsort(x, kind="stable")[..., :count]


def _argsort(x: np.ndarray, axis: int, descending: bool, count: int) -> np.ndarray:
    """Return the indices of the first `count` values in sorted order along `axis`."""
    if axis == x.ndim - 1:
        return _argsort_last_axis(x, descending, count).astype(np.int64, copy=False)
    return np.moveaxis(_argsort_last_axis(np.moveaxis(x, axis, -1), descending, count), -1, axis).astype(
        np.int64, copy=False
    )


def _compute_median(x: np.ndarray, axes: tuple[int]) -> np.ndarray:
    """Return the middle value, the lower of the two for an even count, or NaN if the slice contains one."""
    ordered, leading_slices = np.sort(x, *axes), (slice(None),) * axes[0]
    middle, last = (ordered[(*leading_slices, position, None)] for position in ((x.shape[axes[0]] - 1) // 2, -1))
    return np.where(last != last, last, middle)


argsort = Op("argsort", _argsort)
median = Op("median", _compute_median, split_gradient_among_ties, family=Family.REDUCTION)
