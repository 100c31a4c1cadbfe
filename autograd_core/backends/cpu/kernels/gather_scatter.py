"""Gather, scatter and scatter-add along one axis, by index arrays or boolean masks.

The indexed array is viewed as (outer_size, length, inner_size), and the values as (outer_size, index_count,
inner_size).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    LaneCount,
    Pointer,
    as_int,
    emit_if_else,
    emit_loop,
    emit_vector_loop,
    select,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_streaming_chunk_count

MIN_ELEMENT_COUNT = 1024  # NumPy is as fast for fewer elements


@Kernel
def _gather_or_scatter(
    chunk: Chunk,
    thread: Int,
    array: Pointer,
    values: Pointer,
    index_table: IndexPointer,
    error_flag: IndexPointer,
    *sizes: Int,
    action: str,
    granularity: str,
) -> None:
    """Move values out of `array` if `action` is "read", or into it if `action` is "put" or "add".

    `granularity` is "row" if an index selects `inner_size` contiguous elements, "element" if each of those has its own
    index, and "scalar" if `inner_size` is 1. Chunks partition the outer axis, and then the destination rows, so two
    chunks never write to the same element.
    """
    outer_size, length, index_count, inner_size, index_stride, outer_splits, inner_splits = sizes
    outer_split = chunk // inner_splits
    inner_split = chunk % inner_splits
    width = 1 if granularity == "scalar" else inner_size
    split_length = index_count if action == "read" else length
    first, last = split_length * inner_split // inner_splits, split_length * (inner_split + 1) // inner_splits

    def move_elements(indexed: Pointer, dense: Pointer, active_lanes: LaneCount) -> None:
        def load_value(source: Pointer) -> Any:
            return source.load(0, active_lanes) if granularity == "row" else source.load_scalar()

        target, source = (dense, indexed) if action == "read" else (indexed, dense)
        value = load_value(target) + load_value(source) if action == "add" else load_value(source)
        target.store(0, value, active_lanes)

    def process_index(matrix: Pointer, dense: Pointer, raw_index: Int) -> None:
        index = select(raw_index < 0, raw_index + length, raw_index)
        for is_in_bounds in emit_if_else(index.is_below(length)):
            if not is_in_bounds:
                error_flag[0] = 1
            elif granularity == "row":
                is_owned = as_int(1) > 0 if action == "read" else (index >= first) & (index < last)
                for offset, active_lanes in emit_vector_loop(0, select(is_owned, inner_size, 0)):
                    move_elements(matrix + index * inner_size + offset, dense + offset, active_lanes)
            else:
                move_elements(matrix + index * width, dense, None)

    for outer in emit_loop(outer_size * outer_split // outer_splits, outer_size * (outer_split + 1) // outer_splits):
        matrix = array + outer * length * width
        value_rows = values + outer * index_count * width
        indices = index_table + outer * index_stride
        for row in emit_loop(first, last) if action == "read" else emit_loop(index_count):
            if granularity == "element":
                for column in emit_loop(inner_size):
                    process_index(matrix + column, value_rows + row * width + column, indices[row * width + column])
            else:
                process_index(matrix, value_rows + row * width, indices[row])


class AxisIndex(NamedTuple):
    """An index that selects along the axes from `start` to `stop`, and takes the other axes in full."""

    start: int
    stop: int
    indices: np.ndarray
    shape: tuple[int, ...]  # of the selection
    is_shared: bool  # the same indices apply at every position of the other axes


def _is_arange(part: np.ndarray, axis: int, shape: tuple[int, ...]) -> bool:
    is_vector = part.size == shape[axis] == part.shape[axis]
    return is_vector and np.array_equal(part.ravel(), np.arange(part.size))


def _parse_single_array(shape: tuple[int, ...], axis: int, indices: np.ndarray) -> AxisIndex | None:
    """Parse `x[:, indices]`, where `indices` is an integer array or a boolean mask."""
    stop = axis + 1
    if indices.dtype == bool:
        stop = axis + indices.ndim
        if indices.shape != shape[axis:stop]:
            return None
        indices = np.flatnonzero(indices)
    return AxisIndex(axis, stop, indices, (*shape[:axis], *indices.shape, *shape[stop:]), True)


def _parse_gather_index(shape: tuple[int, ...], parts: tuple[np.ndarray, ...]) -> AxisIndex | None:
    """Parse the index that `gather` builds: one array per axis, where all but the largest are an `arange`."""
    sizes = [part.size for part in parts]
    if max(sizes) < MIN_ELEMENT_COUNT or any(part.ndim != len(shape) or part.dtype == bool for part in parts):
        return None
    axis = sizes.index(max(sizes))
    indices, other_axes = parts[axis], [position for position in range(len(shape)) if position != axis]
    if not all(
        indices.shape[position] == shape[position] and _is_arange(parts[position], position, shape)
        for position in other_axes
    ):
        return None
    return AxisIndex(axis, axis + 1, indices, indices.shape, False)


def _parse_index(shape: tuple[int, ...], index: tuple[Any, ...]) -> AxisIndex | None:
    parts = index[:-1] if index[-1] is ... else index
    axis = next(position for position, part in enumerate(parts) if type(part) is not slice or part != slice(None))
    if any(type(part) is not np.ndarray or part.dtype not in (bool, np.int64) for part in parts[axis:]):
        return None
    if len(parts) == axis + 1 <= len(shape):
        return _parse_single_array(shape, axis, parts[axis])
    return _parse_gather_index(shape, parts) if axis == 0 and len(parts) == len(shape) else None


def _launch_kernel(action: str, array: np.ndarray, values: np.ndarray, axis_index: AxisIndex) -> bool:
    """Run the kernel. Return False if an index is out of bounds."""
    shape, start, stop = array.shape, axis_index.start, axis_index.stop
    outer_size, length, inner_size = math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
    index_count, chunk_count = values.size // (outer_size * inner_size), choose_streaming_chunk_count(values.size, 8192)
    granularity = "scalar" if inner_size == 1 else "row" if axis_index.is_shared else "element"
    outer_splits, error_flag = min(outer_size, chunk_count), np.zeros(1, np.int64)
    inner_splits = (
        chunk_count // outer_splits
        if action == "read" or (granularity == "row" and inner_size >= 16 * chunk_count // outer_splits)
        else 1
    )
    sizes = (
        outer_size,
        length,
        index_count,
        inner_size,
        0 if axis_index.is_shared else index_count * inner_size,
        outer_splits,
        inner_splits,
    )
    indices = np.ascontiguousarray(axis_index.indices)
    _gather_or_scatter(
        array.dtype,
        outer_splits * inner_splits,
        array,
        values,
        indices,
        error_flag,
        *sizes,
        action=action,
        granularity=granularity,
    )
    return not error_flag[0]


def _should_use_kernel(array: np.ndarray, axis_index: AxisIndex) -> bool:
    """Return whether the selection amortizes the launch, and the copy that a non-contiguous `array` needs."""
    return array.size > 0 and math.prod(axis_index.shape) >= max(
        MIN_ELEMENT_COUNT, 0 if array.flags.c_contiguous else array.size // 8
    )


def gather_elements(x: np.ndarray, index: tuple[Any, ...]) -> np.ndarray | None:
    """Return `x[index]` for an advanced index, or None to fall back to NumPy."""
    if (axis_index := _parse_index(x.shape, index)) is None or not _should_use_kernel(x, axis_index):
        return None
    out = empty(axis_index.shape, x.dtype)
    return out if _launch_kernel("read", to_row_major(x), out, axis_index) else None


def scatter_elements(target: np.ndarray, index: tuple[Any, ...], values: Any, action: str) -> bool:
    """Do `target[index] = values` for action "put", or `np.add.at` for "add". Return False to fall back to NumPy."""
    axis_index = _parse_index(target.shape, index)
    if axis_index is None or not _should_use_kernel(target, axis_index) or np.ndim(values) > len(axis_index.shape):
        return False
    values = np.asarray(values, target.dtype)
    values = values if values.shape == axis_index.shape else np.broadcast_to(values, axis_index.shape)
    succeeded = _launch_kernel(action, row_major_target := to_row_major(target), to_row_major(values), axis_index)
    if succeeded and row_major_target is not target:
        target[...] = row_major_target
    return succeeded
