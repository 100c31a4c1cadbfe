"""Cumulative sums and products."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty, empty_in_order
from autograd_core.backends.cpu.builder import Chunk, Int, Pointer, Variable, emit_loop, emit_vector_loop, minimum
from autograd_core.backends.cpu.kernels.layout import to_memory_order
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_streaming_chunk_count

ROW_UNROLL = 4


@Kernel
def _scan_columns(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, row_count: Int, width: Int, *, combine: Any
) -> None:
    for offset, count in emit_vector_loop(0, width):
        out.store(offset, x.load(offset, count), count)
    for start in emit_loop(width, row_count * width, width):
        for offset, count in emit_vector_loop(start, start + width):
            out.store(offset, combine(out.load(offset - width, count), x.load(offset, count)), count)


@Kernel
def _scan_rows(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, *sizes: Int, combine: Any) -> None:
    """Interleave `ROW_UNROLL` rows, because each row is one serial dependency chain."""
    row_count, width, step = sizes
    first, stop = chunk.get_bounds(row_count)
    for row in emit_loop(first, stop, ROW_UNROLL):
        starts = [minimum(row + index, stop - 1) * width for index in range(ROW_UNROLL)]
        totals = [Variable(x.load_scalar(start)) for start in starts]
        for start, total in zip(starts, totals):
            out.store(start, total.value)
        for column in emit_loop(1, width):
            for start, total in zip(starts, totals):
                total.value = combine(total.value, x.load_scalar(start + column * step))
                out.store(start + column * step, total.value)


def accumulate_axis(combine: np.ufunc, x: np.ndarray, axis: int) -> np.ndarray | None:
    """Return `combine.accumulate(x, axis)`: per row for the last axis, otherwise vectorized over the other axes."""
    step = -1 if x.strides[-1] < 0 else 1
    if axis == x.ndim - 1 and x[..., ::step].flags.c_contiguous:
        out, row_count = empty(x.shape, x.dtype)[..., ::step], x.size // x.shape[-1]
        chunk_count = choose_streaming_chunk_count(x.size, 8192, row_count)
        _scan_rows(x.dtype, chunk_count, x, out, row_count, x.shape[-1], step, combine=combine)
        return out
    if x.size < 16 * x.shape[axis]:
        return None
    order = (axis, *range(axis), *range(axis + 1, x.ndim))
    out = empty_in_order(x.shape, x.dtype, order)
    _scan_columns(x.dtype, 1, to_memory_order(x, order), out, x.shape[axis], x.size // x.shape[axis], combine=combine)
    return out
