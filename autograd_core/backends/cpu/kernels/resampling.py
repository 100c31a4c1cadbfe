"""Resampling along an axis: each output row is a weighted sum of a few input rows."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty_in_order
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Variable,
    emit_loop,
    emit_overlapping_vector_loop,
    fma,
)
from autograd_core.backends.cpu.kernels.layout import to_memory_order
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, make_constant
from autograd_core.backends.strides import get_memory_order


@Kernel
def _resample_rows(
    chunk: Chunk,
    thread: Int,
    x: Pointer,
    out: Pointer,
    row_starts: IndexPointer,
    source_indices: IndexPointer,
    weights: Pointer,
    *sizes: Int,
) -> None:
    """`x` is [outer_size, in_size, width]. `row_starts`, `source_indices` and `weights` form a CSR matrix."""
    outer_size, in_size, out_size, width = sizes
    for row in chunk.emit_loop(outer_size * out_size):
        source, index = x + row // out_size * in_size * width, row % out_size
        for offset, count in emit_overlapping_vector_loop(width):
            total = Variable(0.0)
            for term in emit_loop(row_starts[index], row_starts[index + 1]):
                total.value = fma(weights[term], source.load(source_indices[term] * width + offset, count), total.value)
            out.store(row * width + offset, total.value, count)


@lru_cache(maxsize=128)
def _make_csr_tables(matrix: Any, dtype: np.dtype[Any]) -> list[np.ndarray]:
    order = np.argsort(matrix.output_indices, kind="stable")
    row_starts = np.searchsorted(matrix.output_indices[order], np.arange(matrix.shape[0] + 1))
    return [
        *map(
            make_constant,
            (row_starts.astype(np.int64), matrix.input_indices[order], matrix.weights[order].astype(dtype)),
        )
    ]


def resample_axis(x: np.ndarray, axis: int, matrix: Any) -> np.ndarray:
    (out_size, in_size), order, axis = matrix.shape, get_memory_order(x), axis % x.ndim
    if order[-1] == axis:  # vectorize along another axis
        has_channels = axis > 1 and x.shape[1] >= 4
        order = (0, *range(2, x.ndim), 1) if has_channels else (axis, *order[:-1])
    out = empty_in_order((*x.shape[:axis], out_size, *x.shape[axis + 1 :]), x.dtype, order)
    outer_size = math.prod(x.shape[outer_axis] for outer_axis in order[: order.index(axis)])
    chunk_count = choose_chunk_count(x.size + out.size, 32768)
    sizes = outer_size, in_size, out_size, x.size // (outer_size * in_size)
    _resample_rows(x.dtype, chunk_count, to_memory_order(x, order), out, *_make_csr_tables(matrix, x.dtype), *sizes)
    return out
