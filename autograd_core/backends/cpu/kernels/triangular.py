"""Triangular systems, by substitution that is vectorized over the right-hand sides."""

import math

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    Pointer,
    Variable,
    ceil_div,
    emit_loop,
    fma,
    get_lane_count,
    use_lane_count,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, count_lanes, get_workspace

BAND_VECTORS = 4
MAX_SIZE = 256  # a larger system is split into blocks, whose updates are matrix products


@Kernel
def _substitute(
    chunk: Chunk, thread: Int, a: Pointer, b: Pointer, out: Pointer, workspace: Pointer, *sizes: Int, is_upper: bool
) -> None:
    """Solve for bands of columns. A band's vectors are independent, which hides the latency of the multiply-adds."""
    matrix_count, size, width = sizes
    with use_lane_count(BAND_VECTORS * get_lane_count()):
        band_count = ceil_div(width, get_lane_count())
        for band in chunk.emit_loop(matrix_count * band_count):
            matrix, first = band // band_count, band % band_count * get_lane_count()
            start, count = matrix * size * width + first, width - first
            solution = workspace + thread * size * get_lane_count()  # aligned, and padded to whole bands
            for step in emit_loop(size):
                row = size - 1 - step if is_upper else step
                coefficients, known = a + (matrix * size + row) * size, Variable(0.0)
                for column in emit_loop(row + 1, size) if is_upper else emit_loop(row):
                    known.value = fma(coefficients[column], solution.load(column * get_lane_count()), known.value)
                unknown = (b.load(start + row * width, count) - known.value) / coefficients[row]
                solution.store(row * get_lane_count(), unknown)
                out.store(start + row * width, unknown, count, is_cold=True)


def solve_triangular(a: np.ndarray, b: np.ndarray, is_upper: bool) -> np.ndarray | None:
    if a.shape[-1] > MAX_SIZE:
        return None
    if a.shape[:-2] != b.shape[:-2]:
        batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch_shape + x.shape[-2:]) for x in (a, b))
    out, matrix_count = empty(b.shape, b.dtype), math.prod(b.shape[:-2])
    size, width = b.shape[-2:]
    band_width = BAND_VECTORS * count_lanes(b.dtype)
    chunk_count = choose_chunk_count(b.size * size, 65536, matrix_count * ceil_div(width, band_width))
    arrays = to_row_major(a), to_row_major(b), out, get_workspace(size * band_width, b.dtype)
    _substitute(b.dtype, chunk_count, *arrays, matrix_count, size, width, is_upper=is_upper)
    return out
