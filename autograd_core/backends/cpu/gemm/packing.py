"""Packs the GEMM operands into the order in which the microkernel reads them."""

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    Pointer,
    ceil_div,
    emit_if_else,
    emit_loop,
    get_lane_count,
    minimum,
    round_up,
    transpose_vectors,
    use_lane_count,
)
from autograd_core.backends.cpu.gemm.microkernel import choose_tile_shape
from autograd_core.backends.cpu.runtime.launch import Kernel, Subroutine, count_lanes, get_element_strides

ROWS_PER_BAND = 4
A_PANEL_COUNT = 4  # packed together, because they share the cache lines of a transposed A


@Subroutine
def pack_b(panels: Pointer, b: Pointer, stride: Int, k: Int, n: Int, nr: Int, *, is_transposed: bool) -> None:
    """Pack B into panels of `nr` columns. Each panel has `k` rows, rounded up to a multiple of the lane count."""
    padded_k = round_up(k, get_lane_count())
    if is_transposed:
        for panel_start in emit_loop(0, n, nr):
            for j in emit_loop(0, nr, get_lane_count()):
                sources = [b + minimum(panel_start + j + lane, n - 1) * stride for lane in range(get_lane_count())]
                for p in emit_loop(0, k, get_lane_count()):
                    for source in sources:
                        source.prefetch(p + get_lane_count() * stride)
                    for lane, vector in enumerate(transpose_vectors([source.load(p, k - p) for source in sources])):
                        panels.store(panel_start * padded_k + (p + lane) * nr + j, vector)
        return
    for band_start in emit_loop(0, k, ROWS_PER_BAND):  # in bands of rows, so that reads are nearly sequential
        for panel_start in emit_loop(0, n, nr):
            for j in emit_loop(0, nr, get_lane_count()):
                for p in emit_loop(band_start, minimum(band_start + ROWS_PER_BAND, k)):
                    b.prefetch((p + ROWS_PER_BAND) * stride + panel_start + j)
                    panels.store(
                        panel_start * padded_k + p * nr + j, b.load(p * stride + panel_start + j, n - panel_start - j)
                    )


@Kernel
def _pack_panel(chunk: Chunk, thread: Int, panels: Pointer, b: Pointer, *sizes: Int, is_transposed: bool) -> None:
    stride, k, n, nr = sizes
    first = chunk * nr
    target, source = panels + first * round_up(k, get_lane_count()), b + (first * stride if is_transposed else first)
    pack_b(target, source, stride, k, minimum(n - first, nr), nr, is_transposed=is_transposed)


def pack_matrix(b: np.ndarray) -> np.ndarray:
    """Return all the panels of `b`, whose rows or columns are contiguous."""
    (k, n), (row_stride, column_stride), lane_count = b.shape, get_element_strides(b), count_lanes(b.dtype)
    nr, is_transposed = choose_tile_shape(n, b.dtype)[1] * lane_count, column_stride != 1 and n > 1
    panels = empty((ceil_div(n, nr), round_up(k, lane_count), nr), b.dtype)
    stride = column_stride if is_transposed else row_stride
    _pack_panel(b.dtype, len(panels), panels, b, stride, k, n, nr, is_transposed=is_transposed)
    return panels


@Subroutine
def pack_a(panels: Pointer, a: Pointer, stride: Int, k: Int, m: Int, *, mr: int) -> None:
    """Pack up to `A_PANEL_COUNT` panels of `mr` rows of a transposed A, so that each tile reads contiguously."""
    panel_stride = k * mr + get_lane_count()
    with use_lane_count(min(get_lane_count(), 8)):  # a wider store would nearly always span two cache lines
        for is_full in emit_if_else(m >= A_PANEL_COUNT * mr + get_lane_count()):
            for p in emit_loop(k):
                for panel in range(A_PANEL_COUNT) if is_full else emit_loop(minimum(A_PANEL_COUNT, ceil_div(m, mr))):
                    for row in range(0, mr, get_lane_count()):
                        source_row = panel * mr + row
                        column = a.load(p * stride + source_row, None if is_full else m - source_row)
                        panels.store(panel * panel_stride + p * mr + row, column)
