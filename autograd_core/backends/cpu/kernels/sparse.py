"""Products with a sparse matrix, vectorized along the rows of the dense one."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Variable,
    emit_loop,
    emit_overlapping_vector_loop,
    fma,
    reduce_row,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count


@Kernel
def _multiply_rows(
    chunk: Chunk,
    thread: Int,
    values: Pointer,
    dense: Pointer,
    out: Pointer,
    row_starts: IndexPointer,
    columns: IndexPointer,
    value_indices: IndexPointer,
    row_count: Int,
    width: Int,
) -> None:
    for row in chunk.emit_loop(row_count):
        for offset, count in emit_overlapping_vector_loop(width):
            total = Variable(0.0)
            for entry in emit_loop(row_starts[row], row_starts[row + 1]):
                source = dense.load(columns[entry] * width + offset, count)
                total.value = fma(values[value_indices[entry]], source, total.value)
            out.store(row * width + offset, total.value, count)


@Kernel
def _multiply_pairs(
    chunk: Chunk,
    thread: Int,
    a: Pointer,
    b: Pointer,
    out: Pointer,
    rows: IndexPointer,
    columns: IndexPointer,
    entry_count: Int,
    width: Int,
) -> None:
    for entry in chunk.emit_loop(entry_count):
        left, right = a + rows[entry] * width, b + columns[entry] * width
        out.store_scalar(entry, reduce_row(np.add, 0.0, width, lambda *at: left.load(*at) * right.load(*at)))  # noqa: B023


def multiply_sparse(values: np.ndarray, dense: np.ndarray, pattern: Any) -> np.ndarray:
    out = empty((pattern.shape[0], dense.shape[1]), dense.dtype)
    chunk_count = choose_chunk_count(out.size + len(values) * dense.shape[1], 32768)
    _multiply_rows(
        out.dtype, chunk_count, to_row_major(values), to_row_major(dense), out, *pattern.compressed_rows, *out.shape
    )
    return out


def sample_product(a: np.ndarray, b: np.ndarray, pattern: Any) -> np.ndarray:
    out = empty(pattern.rows.shape, a.dtype)
    chunk_count = choose_chunk_count(out.size * a.shape[1], 32768)
    _multiply_pairs(
        out.dtype,
        chunk_count,
        to_row_major(a),
        to_row_major(b),
        out,
        pattern.rows,
        pattern.columns,
        out.size,
        a.shape[1],
    )
    return out
