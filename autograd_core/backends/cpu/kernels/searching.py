"""Searches without branches, which random data would mispredict: in sorted rows, and for the extrema of columns."""

import math

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Variable,
    ceil_div,
    emit_loop,
    emit_while,
    get_lane_count,
    is_any_lane_set,
    select,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, count_lanes


@Kernel
def _search_rows(
    chunk: Chunk, thread: Int, boundaries: Pointer, values: Pointer, out: IndexPointer, *sizes: Int, side: str
) -> None:
    value_count, values_per_row, length = sizes
    for position in chunk.emit_loop(value_count):
        row, value = boundaries + position // values_per_row * length, values[position]

        def is_before(index: Int) -> Int:
            return is_any_lane_set(~(row[index] >= value) if side == "left" else ~(row[index] > value))  # noqa: B023

        start, remaining = Variable(0), Variable(length)
        with emit_while(lambda: remaining.value > 1):  # noqa: B023
            half = remaining.value >> 1
            start.value = start.value + half * select(is_before(start.value + half - 1), 1, 0)
            remaining.value = remaining.value - half
        out[position] = start.value + select(is_before(start.value), 1, 0)


def search_sorted(boundaries: np.ndarray, values: np.ndarray, side: str) -> np.ndarray | None:
    if boundaries.dtype != getattr(values, "dtype", None) or not values.ndim:
        return None
    out, row_count = np.empty(values.shape, np.int64), math.prod(boundaries.shape[:-1])
    sizes = values.size, values.size // row_count, boundaries.shape[-1]
    chunk_count = choose_chunk_count(values.size, 4096)
    _search_rows(values.dtype, chunk_count, to_row_major(boundaries), to_row_major(values), out, *sizes, side=side)
    return out


@Kernel
def _search_columns(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, *sizes: Int, is_max: bool) -> None:
    """Each lane follows one column of a matrix. Its row index is a float, so that `select` can pick it."""
    matrix_count, height, width = sizes
    band_count = ceil_div(width, get_lane_count())
    for band in chunk.emit_loop(matrix_count * band_count):
        matrix, first = band // band_count, band % band_count * get_lane_count()
        columns, count = x + (matrix * height * width + first), width - first
        best, best_index, index = Variable(columns.load(0, count)), Variable(0.0), Variable(0.0)
        for row in emit_loop(1, height):
            value, index.value = columns.load(row * width, count), index.value + 1
            is_better = ~(value <= best.value if is_max else value >= best.value) & (best.value == best.value)
            best.value, best_index.value = (
                select(is_better, value, best.value),
                select(is_better, index.value, best_index.value),
            )
        out.store(matrix * width + first, best_index.value, count)


def find_extremum_indices(x: np.ndarray, axis: int, is_max: bool) -> np.ndarray | None:
    """Return the index of the first extremum or NaN along `axis`, as floats, or None if no long rows follow `axis`."""
    sizes = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if not x.flags.c_contiguous or 2 * sizes[2] < count_lanes(x.dtype) or sizes[1] > 1 << 24:
        return None
    out = empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    _search_columns(x.dtype, choose_chunk_count(x.size, 16384), x, out, *sizes, is_max=is_max)
    return out
