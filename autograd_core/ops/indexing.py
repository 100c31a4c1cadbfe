"""Ops that read, write and concatenate parts of arrays. An index is a tuple, with NumPy's semantics."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import (
    MIN_KERNEL_COPY_SIZE,
    copy_into,
    empty,
    empty_like,
    should_copy_with_kernel,
    zeros_like,
)
from autograd_core.backends.cuda.array import DeviceArray
from autograd_core.backends.cuda.lowering import indexing as lowering
from autograd_core.backends.dispatch import (
    MIN_KERNEL_SIZE,
    can_use_cpu_kernel,
    computed_on_host,
    cpu_kernels,
    fused_on_gpu,
    try_kernel,
)
from autograd_core.dtypes import is_floating
from autograd_core.op import Family, Op, Tracer, Value, as_array
from autograd_core.ops.shapes import Shape, cast, reshape

Index = tuple[Any, ...]
FULL_SLICE = slice(None)
BASIC_INDEX_TYPES = frozenset({int, slice, type(None), type(...)})
MAX_SEPARATE_SCATTERS = 8  # for more sparse terms, a single elementwise scatter is faster


def is_basic_index(index: Index) -> bool:
    """Return whether `index` has no arrays, and therefore selects no element twice."""
    return BASIC_INDEX_TYPES.issuperset(map(type, index))


def make_axis_index(axis: int, part: Any) -> Index:
    """Return the index that applies `part` to `axis`."""
    return (*(FULL_SLICE,) * axis, part, ...)


def _should_use_kernel(x: Value, index: Index) -> bool:
    if type(x) is not np.ndarray or x.dtype.char not in "fd" or is_basic_index(index):
        return False
    sizes = [part.size for part in index if type(part) is np.ndarray]
    if len(sizes) == 1:  # each index may select a long row
        return x.size >= MIN_KERNEL_SIZE or sizes[0] > (128 if x.ndim > 1 else MIN_KERNEL_SIZE)
    return max(sizes, default=0) >= 1024


def _getitem(x: Value, index: Index) -> Value:
    out = try_kernel(cpu_kernels.gather, x, index) if _should_use_kernel(x, index) else None
    return as_array(x)[index] if out is None else out


def assign_at(target: np.ndarray, index: Index, values: Value) -> np.ndarray:
    """Assign `target[index] = values`, and return `target`."""
    if is_basic_index(index) and should_copy_with_kernel(target.size):
        copy_into(target[index if ... in index else (*index, ...)], values)
    elif not (_should_use_kernel(target, index) and try_kernel(cpu_kernels.scatter, target, index, values, "put")):
        target[index] = values
    return target


def _flatten_operands(x: np.ndarray, index: Index, values: Value) -> tuple[np.ndarray, Any, Value]:
    """Return the operands of `ufunc.at`, as vectors if `index` is long: it is then much faster."""
    parts = [part for part in index if part is not ...]
    has_many_indices = type(x) is np.ndarray and len(parts) == x.ndim and getattr(parts[0], "size", 0) > 32
    if (
        has_many_indices
        and x.flags.c_contiguous
        and all(type(part) is np.ndarray and part.dtype == np.int64 for part in parts)
    ):
        flat_index = parts[0] if x.ndim == 1 else np.ravel_multi_index(parts, x.shape, "wrap")
        if np.ndim(values) <= flat_index.ndim:
            return x.reshape(-1), flat_index.reshape(-1), _broadcast_values(values, flat_index.shape).reshape(-1)
    return x, index, values


def _broadcast_values(values: Value, shape: Shape) -> np.ndarray:
    return values if type(values) is np.ndarray and values.shape == shape else np.broadcast_to(values, shape)


def _add_at(target: np.ndarray, index: Index, values: Value) -> np.ndarray:
    if is_basic_index(index):
        is_large = type(values) is np.ndarray and values.size >= MIN_KERNEL_COPY_SIZE and values.dtype == target.dtype
        can_use_kernel = is_large and can_use_cpu_kernel((target, values))
        if not can_use_kernel or try_kernel(cpu_kernels.add_array, target[index], values) is None:
            target[index] += values
    elif not (_should_use_kernel(target, index) and try_kernel(cpu_kernels.scatter, target, index, values, "add")):
        np.add.at(*_flatten_operands(target, index, values))  # `+=` would apply a repeated index only once
    return target


@fused_on_gpu(lowering.scatter_add)
def _scatter_add(values: Value, index: Index, shape: Shape) -> np.ndarray:
    out = zeros_like(as_array(values), shape)
    return assign_at(out, index, values) if is_basic_index(index) else _add_at(out, index, values)


class SparseGradient:
    """A large gradient that is zero outside `index`. Accumulating it takes time proportional to `values` only."""

    def __init__(self, values: Value, index: Index, shape: Shape, is_private: bool = False) -> None:
        self.values, self.index, self.shape, self.dtype = values, index, shape, values.dtype
        # If `is_private`, `values` is a dense array that only the backward pass references, so a chain of writes can
        # zero parts of it in place.
        self.is_private = is_private
        self.overwritten_gradient: Value = None
        # A recorded backward pass cannot add in place, so the terms of the sum are collected here until `to_dense`.
        self._sparse_terms: list[SparseGradient] = []
        self._dense_term: Value = None

    def to_dense(self) -> Value:
        if self.is_private:
            return self.values
        sparse_terms = [self, *self._sparse_terms]
        if len(sparse_terms) > MAX_SEPARATE_SCATTERS:
            grid = np.arange(size := math.prod(self.shape)).reshape(self.shape)
            flat_indices = [grid[term.index].ravel() for term in sparse_terms]
            flat_values = concatenate(
                0,
                tuple(map(len, flat_indices)),
                *[reshape(term.values, (term.values.numel(),)) for term in sparse_terms],
            )
            terms = iter([reshape(scatter_add(flat_values, (np.concatenate(flat_indices),), (size,)), self.shape)])
        else:
            terms = (scatter_add(term.values, term.index, self.shape) for term in sparse_terms)
        return sum(terms, next(terms) if self._dense_term is None else self._dense_term)

    def __add__(self, other: Value) -> Value:
        if type(other) is SparseGradient and other.is_private:
            self, other = other, self
        if self.is_private:
            self.values += other
            return self
        if not isinstance(self.values, Tracer):
            summed = self.to_dense()
            summed += other
            return summed
        if type(other) is SparseGradient:  # `other` is the running sum
            other._sparse_terms.append(self)
            return other
        self._dense_term = other if self._dense_term is None else self._dense_term + other
        return self

    def __array_ufunc__(self, add: np.ufunc, method: str, array: np.ndarray, _: Any, out: Any = None) -> np.ndarray:
        """Implement `array + self` and, with `out`, `array += self`."""
        return _add_at(array if out else _copy_array(array), self.index, self.values)


def _compute_getitem_vjp(g: Value, out: Value, x: Value, index: Index) -> Value:
    if math.prod(x.shape) >= MIN_KERNEL_SIZE:
        if isinstance(g, np.ndarray | np.generic | float):
            return SparseGradient(np.asarray(g, x.dtype), index, x.shape)
        if hasattr(type(g), "requires_grad") and is_basic_index(index):  # a Tensor
            return SparseGradient(g, index, x.shape)
    return scatter_add(g, index, x.shape)


getitem = Op("index", _getitem, _compute_getitem_vjp, family=Family.LINEAR)
scatter_add = Op(
    "scatter_add",
    _scatter_add,
    lambda g, out, values, index, shape: getitem(g, index),
    family=Family.LINEAR,
)


def _compute_take_vjp(g: Value, out: Value, x: Value, indices: np.ndarray) -> Value:
    size = math.prod(x.shape)
    if type(g) is np.ndarray and size < MIN_KERNEL_SIZE:  # skips the dispatch, which would take longer than the sum
        np.add.at(sums := np.zeros(size, g.dtype), indices.ravel(), g.ravel())
        return sums.reshape(x.shape)
    return reshape(scatter_add(g, (indices,), (size,)), x.shape)


take_flat = Op(
    "take", lambda x, indices: reshape(x, (math.prod(x.shape),))[indices], _compute_take_vjp, family=Family.LINEAR
)


def _copy_array(x: Value) -> np.ndarray:
    x = as_array(x)
    return copy_into(empty_like(x, x.shape), x) if should_copy_with_kernel(x.size) else x.copy("K")


def _compute_setitem_target_vjp(g: Value, out: Value, x: Value, values: Value, index: Index) -> Value:
    """Return `g` with zeros at `index`. In a chain of writes, only the first call copies the gradient."""
    if type(g) is SparseGradient:
        g.overwritten_gradient = getitem(g.values, index).copy()
        return SparseGradient(assign_at(g.values, index, 0), g.index, g.shape, is_private=True)
    cleared = setitem(g, 0, index)
    is_large = type(cleared) is np.ndarray and cleared.size >= MIN_KERNEL_SIZE and is_floating(cleared.dtype)
    return SparseGradient(cleared, (...,), cleared.shape, is_private=True) if is_large else cleared


def _compute_setitem_values_vjp(g: Value, out: Value, x: Value, values: Value, index: Index) -> Value:
    if type(g) is SparseGradient:
        return getitem(g.values, index) if g.overwritten_gradient is None else g.overwritten_gradient
    return getitem(g, index)


setitem: Op = Op(
    "index_put",
    fused_on_gpu(lowering.put_slice)(lambda x, values, index: assign_at(_copy_array(x), index, values)),
    _compute_setitem_target_vjp,
    _compute_setitem_values_vjp,
    family=Family.LINEAR,
)
index_add = Op(
    "index_add",
    fused_on_gpu(lowering.add_at)(lambda x, values, index: _add_at(_copy_array(x), index, values)),
    lambda g, out, x, values, index: g,
    lambda g, out, x, values, index: getitem(g, index),
    family=Family.LINEAR,
)


@computed_on_host
def _combine_at(x: Value, values: Value, index: Index, combine: np.ufunc) -> Value:
    out = x.copy("C")
    combine.at(*_flatten_operands(out, index, values))
    return out


def _compute_extremum_vjps(g: Value, out: Value, x: Value, values: Value, index: Index, _: np.ufunc) -> list[Value]:
    """Divide `g` equally among the elements of x and of `values` that equal the result."""
    x_ties, value_ties = cast(x == out, g.dtype), cast(values == getitem(out, index), g.dtype)
    shares = g / index_add(x_ties, value_ties, index)
    return [x_ties * shares, value_ties * getitem(shares, index)]


# The VJP is that of `np.maximum` and `np.minimum`. With `np.multiply`, the operands must not require grad.
index_combine = Op("index_combine", _combine_at, joint_vjp=_compute_extremum_vjps)


def make_diagonal_index(shape: Shape, offset: int) -> Index:
    top, left = max(-offset, 0), max(offset, 0)
    count = max(0, min(shape[-2] - top, shape[-1] - left))
    return ..., np.arange(top, top + count), np.arange(left, left + count)


diagonal = Op(
    "diagonal",
    lambda x, offset: x.diagonal(offset, -2, -1),
    lambda g, out, x, offset: scatter_add(g, make_diagonal_index(x.shape, offset), x.shape),
    family=Family.LINEAR,
)


def _make_interior_index(widths: tuple[tuple[int, int], ...], shape: Shape) -> Index:
    return tuple(slice(before, before + size) for (before, _), size in zip(widths, shape))


@fused_on_gpu(lowering.pad)
def _pad(x: np.ndarray, widths: tuple[tuple[int, int], ...], fill: float) -> np.ndarray:
    out = empty_like(x, tuple(size + sum(width) for size, width in zip(x.shape, widths)))
    return assign_at(copy_into(out, x.dtype.type(fill)), _make_interior_index(widths, x.shape), x)


pad = Op(
    "pad",
    _pad,
    lambda g, out, x, widths, fill: getitem(g, _make_interior_index(widths, x.shape)),
    family=Family.LINEAR,
)


@fused_on_gpu(lambda axis, sizes, *arrays: lowering.concatenate(arrays, axis))
def _concatenate(axis: int, sizes: tuple[int, ...], *arrays: np.ndarray) -> np.ndarray:
    shape = arrays[0].shape
    out = empty_like(arrays[0], (*shape[:axis], sum(sizes), *shape[axis + 1 :]))
    if not should_copy_with_kernel(out.size // len(arrays)):
        return np.concatenate(arrays, axis, out)
    for index, array in zip(_make_split_indices(axis, sizes), arrays):
        assign_at(out, index, array)
    return out


def _make_split_indices(axis: int, sizes: tuple[int, ...]) -> list[Index]:
    return [(*(FULL_SLICE,) * axis, slice(*bounds)) for bounds in pairwise(accumulate(sizes, initial=0))]


concatenate = Op(
    "cat",
    _concatenate,
    joint_vjp=lambda g, out, axis, sizes, *arrays: [
        None,
        None,
        *[getitem(g, index) for index in _make_split_indices(axis, sizes)],
    ],
    family=Family.LINEAR,
)


@fused_on_gpu(lambda axis, *arrays: lowering.stack(arrays, axis))
def _stack(axis: int, *arrays: Value) -> np.ndarray:
    if type(arrays[0]) is DeviceArray:
        return np.stack(arrays, axis)
    first = np.asarray(arrays[0])
    out = empty((*first.shape[:axis], len(arrays), *first.shape[axis:]), first.dtype)
    slices = out.transpose(axis, *range(axis), *range(axis + 1, out.ndim)) if axis else out
    is_large = should_copy_with_kernel(first.size)
    for position, array in enumerate(arrays):
        if is_large:
            copy_into(slices[position, ...], array)
        else:
            slices[position] = array
    return out


def _unstack(g: Value, axis: int) -> list[Value]:
    return [getitem(g, (*(FULL_SLICE,) * axis, position)) for position in range(g.shape[axis])]


stack = Op(
    "stack",
    _stack,
    joint_vjp=lambda g, out, axis, *arrays: [None, *_unstack(g, axis)],
    family=Family.LINEAR,
)


def _assemble_blocks(indices: tuple[Index, ...], *blocks: Value) -> Value:
    out = zeros_like(blocks[0], tuple([part.stop for part in indices[-1]]))
    for index, block in zip(indices, blocks):
        assign_at(out, index, block)
    return out


block_diag = Op(
    "block_diag",
    _assemble_blocks,
    joint_vjp=lambda g, out, indices, *blocks: [None, *[getitem(g, index) for index in indices]],
    family=Family.LINEAR,
)


def _roll(x: Value, axes: tuple[int], shift: int) -> Value:
    (axis,), length = axes, x.shape[axes[0]]
    split_index = -shift % max(length, 1)
    return _concatenate(
        axis,
        (length - split_index, split_index),
        x[make_axis_index(axis, slice(split_index, None))],
        x[make_axis_index(axis, slice(split_index))],
    )


roll: Op = Op("roll", _roll, lambda g, out, x, axes, shift: roll(g, axes, -shift), family=Family.LINEAR)


@fused_on_gpu(lambda labels, class_count: (labels[..., None] == np.arange(class_count)).astype(np.int64))
def _encode_one_hot(labels: Value, class_count: int) -> np.ndarray:
    labels = as_array(labels).astype(np.int64, copy=False)
    out = zeros_like(labels, (labels.size * class_count,))
    out[np.arange(labels.size) * class_count + labels.reshape(-1)] = 1
    return out.reshape((*labels.shape, class_count))


one_hot = Op("indicators", _encode_one_hot)
