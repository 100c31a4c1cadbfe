"""Reading, writing and joining parts of lazy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, batched
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_core.backends.cuda.lazy import (
    LazyArray,
    as_lazy,
    broadcast_index,
    broadcast_to,
    is_range,
    make_full,
    make_meta_array,
    register_lowering,
)
from autograd_core.backends.cuda.nodes import Node, Pointwise, ScatterAdd, Shape, copy_node
from autograd_core.backends.cuda.symbolic import ZERO, Index, Indices, invert_stride, make_variable, ravel_index
from autograd_core.dtypes import is_integer

if TYPE_CHECKING:
    from autograd_core.backends.cuda.writer import Writer

MAX_PIECE_COUNT = 32  # of one concatenation node, since each element tests every piece
ATOMIC_DTYPES = np.float32, np.float64, np.int32, np.int64


def _is_array(part: Any) -> bool:
    return type(part) in (LazyArray, np.ndarray)


def _expand_index(index: Any, shape: Shape) -> list[tuple[Any, int]]:
    """Each part of a NumPy index with the size of its axis. `...` is followed by the slices that it stands for."""
    parts = list(index) if type(index) is tuple else [index]
    for part in parts:
        if not (is_integer(part.dtype) if _is_array(part) else part is ... or type(part) in (int, slice, type(None))):
            description = f"array of dtype {part.dtype}" if _is_array(part) else f"of type {type(part).__name__}"
            raise NotImplementedError(f"no CUDA lowering for an index {description}")
    make_meta_array(shape)[tuple(slice(None) if _is_array(part) else part for part in parts)]  # raises IndexError
    end = next((position + 1 for position, part in enumerate(parts) if part is ...), len(parts))
    parts[end:end] = [slice(None)] * (len(shape) - sum(part is not None and part is not ... for part in parts))
    sizes = iter(shape)
    return [(part, 1 if part is None or part is ... else next(sizes)) for part in parts]


def find_out_of_bounds(index: Any, shape: Shape) -> list[LazyArray]:
    """For each lazy array in the index, whether it has an entry that is out of bounds."""
    parts = [(part, size) for part, size in _expand_index(index, shape) if type(part) is LazyArray]
    return [((part < -size) | (part >= size)).any() for part, size in parts]


def _make_index_loader(part: Any, size: int, sources: list[Node]) -> Callable[[Writer, Indices], Index]:
    """The function that reads one index array. Entries are clamped, so that a bad one reads no foreign memory."""
    if type(part) is np.ndarray:
        make_meta_array((size,))[part]  # raises IndexError
        if is_range(part):
            return lambda writer, index: ravel_index(broadcast_index(index, part.shape), part.shape)
    sources.append(node := as_lazy(part, np.dtype(np.int64)).node)

    def load_index(writer: Writer, index: Indices) -> Index:
        entry = writer.load(node, broadcast_index(index, node.shape))
        return make_variable(writer.assign("unsigned", f"clamp_index({entry}, {writer.format_size(size)})"), size)

    return load_index


def _resolve_index(index: Any, shape: Shape) -> tuple[Shape, list[Node], Callable[[Writer, Indices], Indices]]:
    """The shape of x[index], its index arrays, and the function from an index into it to the index into x."""
    parts = _expand_index(index, shape)
    array_shape = np.broadcast_shapes(*(part.shape for part, _ in parts if _is_array(part)))
    advanced = [position for position, (part, _) in enumerate(parts) if _is_array(part) or type(part) is int]
    is_adjacent = bool(advanced) and advanced[-1] - advanced[0] < len(advanced)
    # As in NumPy, the arrays' axes replace adjacent advanced parts, and else come first.
    start = sum(part is not ... for part, _ in parts[: advanced[0]]) if is_adjacent else 0
    stop = start + len(array_shape)
    sizes = [len(range(size)[part or slice(None)]) for part, size in parts if part is None or type(part) is slice]
    sources: list[Node] = []
    loaders = {i: _make_index_loader(part, size, sources) for i, (part, size) in enumerate(parts) if _is_array(part)}

    def locate(writer: Writer, result_index: Indices) -> Indices:
        basic, located = iter(result_index[:start] + result_index[stop:]), []
        for position, (part, size) in enumerate(parts):
            if position in loaders:
                located.append(loaders[position](writer, result_index[start:stop]))
            elif type(part) is int:
                located.append(ZERO + part % size)
            elif type(part) is slice:
                first, _, step = part.indices(size)
                located.append(next(basic) * step + first)
            elif part is None:
                next(basic)
        return tuple(located)

    return (*sizes[:start], *array_shape, *sizes[start:]), sources, locate


@register_lowering(np.ndarray.__getitem__)
def gather(x: Any, index: Any) -> LazyArray:
    """x[index], with no check of bounds for lazy index arrays: see `find_out_of_bounds`."""
    node = as_lazy(x).node
    shape, sources, locate = _resolve_index(index, node.shape)
    view = Pointwise(shape, node.dtype, (node, *sources), lambda writer, i: writer.load(node, locate(writer, i)))
    view.name, view.repeats_reads = "index" * bool(sources), True
    return LazyArray(view)


def _fit_values(values: Any, dtype: np.dtype, shape: Shape) -> Node:
    values = as_lazy(values, dtype)
    return broadcast_to(values.reshape(values.shape[max(values.ndim - len(shape), 0) :]), shape).node


def put_slice(x: Any, values: Any, index: Any) -> LazyArray:
    """A copy of x with x[index] = values, for an index of integers and slices."""
    base = as_lazy(x).node
    parts = _expand_index(index, base.shape)
    if any(_is_array(part) for part, _ in parts):
        raise NotImplementedError(
            "put_slice: no CUDA lowering for an index array; index must contain only integers and slices"
        )
    patch = _fit_values(values, base.dtype, _resolve_index(index, base.shape)[0])

    def compute(writer: Writer, base_index: Indices) -> str:
        positions, patch_index, conditions = iter(base_index), [], []
        for part, size in parts:
            if part is None:
                patch_index.append(ZERO)
            elif type(part) is int:
                conditions.append((next(positions) - part % size, 1))
            elif type(part) is slice:
                span = range(size)[part]
                distance = (next(positions) - span.start) * (1 if span.step > 0 else -1)
                position, is_inside = invert_stride(distance, abs(span.step), len(span))
                patch_index.append(position)
                conditions += is_inside
        load = partial(writer.load, patch, tuple(patch_index))
        return writer.select(conditions, base.dtype, load, writer.load(base, base_index))

    return LazyArray(Pointwise(base.shape, base.dtype, (base, patch), compute, cost=2))


def add_at(x: Any, values: Any, index: Any) -> LazyArray:
    """A copy of x with `np.add.at(x, index, values)`. The index must be within bounds."""
    x = as_lazy(x)
    shape, sources, locate = _resolve_index(index, x.shape)
    if x.dtype not in ATOMIC_DTYPES:
        raise NotImplementedError(f"add_at: no CUDA lowering for atomic addition with dtype={x.dtype}")
    terms = _fit_values(values, x.dtype, shape)
    return LazyArray(ScatterAdd(x.shape, x.dtype, (copy_node(x.node), terms, *sources), locate))


def scatter_add(values: Any, index: Any, shape: Shape) -> LazyArray:
    write = add_at if any(map(_is_array, index)) else put_slice
    return write(make_full(shape, 0, values.dtype), values, index)


def pad(x: LazyArray, widths: Sequence[tuple[int, int]], fill: Any) -> LazyArray:
    shape = tuple(size + sum(width) for size, width in zip(x.shape, widths))
    interior = tuple(slice(before, before + size) for (before, _), size in zip(widths, x.shape))
    return x if shape == x.shape else put_slice(make_full(shape, fill, x.dtype), x, interior)


@register_lowering(np.concatenate)
def concatenate(pieces: Sequence[Any], axis: int = 0) -> LazyArray:
    if len(pieces) > MAX_PIECE_COUNT:
        return concatenate([concatenate(group, axis) for group in batched(pieces, MAX_PIECE_COUNT)], axis)
    dtype = reduce(np.promote_types, [piece.dtype for piece in pieces])
    nodes = [as_lazy(piece, dtype).node for piece in pieces if piece.size]
    axis = normalize_axis_index(axis, pieces[0].ndim)
    starts = list(accumulate((node.shape[axis] for node in nodes), initial=0))

    def compute(writer: Writer, index: Indices) -> str:
        value = "0"
        for node, start in zip(nodes, starts):
            load = partial(writer.load, node, (*index[:axis], index[axis] - start, *index[axis + 1 :]))
            value = writer.select([(index[axis] - start, node.shape[axis])], dtype, load, value)
        return value

    shape = (*pieces[0].shape[:axis], starts[-1], *pieces[0].shape[axis + 1 :])
    return LazyArray(Pointwise(shape, dtype, tuple(nodes), compute, cost=3 * len(nodes)))


@register_lowering(np.stack)
def stack(pieces: Sequence[Any], axis: int = 0) -> LazyArray:
    shape = np.expand_dims(make_meta_array(np.shape(pieces[0])), axis).shape
    return concatenate([as_lazy(piece).reshape(shape) for piece in pieces], axis)


@register_lowering(np.shape)
def _get_shape(x: LazyArray) -> Shape:
    return x.shape


@register_lowering(np.flip)
def flip(x: LazyArray, axes: Any) -> LazyArray:
    axes = normalize_axis_tuple(axes, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


@register_lowering(np.diagonal)
def _take_diagonal(x: LazyArray, offset: int, *axes: int) -> LazyArray:
    if axes != (-2, -1):
        raise NotImplementedError(f"no CUDA lowering for a diagonal along axes={axes}")
    shape = make_meta_array(x.shape).diagonal(offset, *axes).shape
    return x.reindex(shape, lambda index: (*index[:-1], index[-1] + max(-offset, 0), index[-1] + max(offset, 0)))
