"""GEMV: a row vector times a matrix. Each matrix element is used once, so nothing is packed."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty, empty_like
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    LaneCount,
    Pointer,
    Vec,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    fma,
    minimum,
    reduce_lanes,
)
from autograd_core.backends.cpu.gemm.microkernel import MicroTile
from autograd_core.backends.cpu.kernels.copy import copy_array, sum_strided
from autograd_core.backends.cpu.kernels.elementwise import add_bias
from autograd_core.backends.cpu.kernels.layout import get_bias_or_zeros, to_row_major
from autograd_core.backends.cpu.launch_recorder import is_frozen, prepare_weights
from autograd_core.backends.cpu.runtime.launch import (
    Kernel,
    choose_streaming_chunk_count,
    count_lanes,
    get_element_strides,
)
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT

STREAM_COUNT = 8  # matrix rows per iteration; they are far apart, so that each continues one sequential stream
MAX_PARTIAL_SUM_TERMS = 512  # partial sums are added in float64, so the error does not grow with k
MAX_RESIDENT_BYTES = 1 << 20  # per thread; a smaller part of the matrix may stay in L2 between calls
PREFETCH_DISTANCE = 256  # elements


def _load_streaming(source: Pointer, count: LaneCount, should_prefetch: bool) -> Vec:
    if should_prefetch:
        source.prefetch(PREFETCH_DISTANCE)
    return source.load(0, count)


@Kernel
def _gemv_dot(
    chunk: Chunk, thread: Int, x: Pointer, w: Pointer, bias: Pointer, out: Pointer, *sizes: Int, should_prefetch: bool
) -> None:
    """Compute out = w x + bias, as one dot product per row of `w`."""
    n, k, stride = sizes
    start, stop = chunk.get_bounds(n)
    stream_length = ceil_div(stop - start, STREAM_COUNT)
    for first in emit_loop(start, start + stream_length):
        rows = [minimum(first + stream * stream_length, stop - 1) for stream in range(STREAM_COUNT)]
        sources, tile = [w + row * stride for row in rows], MicroTile(1, STREAM_COUNT)
        for p, count in emit_vector_loop(0, k):
            tile.add_outer_product(
                [x.load(p, count)], [_load_streaming(s + p, count, should_prefetch) for s in sources]
            )
        for index, row in enumerate(rows):
            out.store_scalar(row, reduce_lanes(np.add, tile[0, index]) + bias[row])


@Kernel
def _gemv_axpy(
    chunk: Chunk, thread: Int, x: Pointer, w: Pointer, partials: Pointer, *sizes: Int, should_prefetch: bool
) -> None:
    """Compute partials[chunk] = Σ x[p] w[p], over this chunk's rows of `w`."""
    n, k, stride = sizes
    chunk_sums, (first, last) = partials + chunk * n, chunk.get_bounds(k)
    stream_length = (last - first) // STREAM_COUNT
    chunk_sums.fill_zeros(0, n)
    loops = (first, first + stream_length, STREAM_COUNT), (first + stream_length * STREAM_COUNT, last, 1)
    for start, stop, stream_count in loops:
        for p in emit_loop(start, stop):
            rows = [p + stream * stream_length for stream in range(stream_count)]
            terms = [(x[row], w + row * stride) for row in rows]
            for offset, count in emit_vector_loop(0, n):
                total = chunk_sums.load(offset, count)
                for factor, w_row in terms:
                    total = fma(factor, _load_streaming(w_row + offset, count, should_prefetch), total)
                chunk_sums.store(offset, total, count)


def _copy_matrix(w: np.ndarray) -> np.ndarray:
    return copy_array(empty_like(w, w.shape), w)


def run_gemv(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> Any:
    """Return `a @ b + bias`, or None unless the columns or rows of `b` are contiguous and long enough."""
    (k, n), dtype, is_resident = b.shape, b.dtype, b.nbytes <= MAX_RESIDENT_BYTES * THREAD_COUNT
    is_dot = b.strides[0] == b.itemsize and k >= count_lanes(dtype)
    if not is_dot and (b.strides[1] != b.itemsize or n < 8 * count_lanes(dtype)):
        return None
    if is_resident and is_frozen(b):  # the copy is aligned, so that no load spans two cache lines
        b = prepare_weights(_copy_matrix, b)
    (row_stride, column_stride), x = get_element_strides(b), to_row_major(a)
    chunk_count = choose_streaming_chunk_count(b.size, 1 << 15, ceil_div(n if is_dot else k, STREAM_COUNT))
    if is_dot:
        out, bias = empty((1, n), dtype), get_bias_or_zeros(bias, n, dtype)
        _gemv_dot(dtype, chunk_count, x, b, bias, out, n, k, column_stride, should_prefetch=not is_resident)
        return out
    partials = empty((chunk_count := max(chunk_count, ceil_div(k, MAX_PARTIAL_SUM_TERMS)), n), dtype)
    _gemv_axpy(dtype, chunk_count, x, b, partials, n, k, row_stride, should_prefetch=not is_resident)
    return add_bias(sum_strided(partials, (0,)) if chunk_count > 1 else partials, bias)
