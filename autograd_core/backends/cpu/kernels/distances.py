"""The 1-norm and 2-norm distances between all pairs of rows, and their gradient."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    Pointer,
    Variable,
    as_vec,
    emit_loop,
    emit_overlapping_vector_loop,
    fma,
    reduce_row,
    select,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count


@Kernel
def _measure_pairs(chunk: Chunk, thread: Int, a: Pointer, b: Pointer, out: Pointer, *sizes: Int, p: int) -> None:
    """`a` is [row_count / m, m, k], and `b` is [row_count / m, n, k]."""
    row_count, m, n, k = sizes
    for row in chunk.emit_loop(row_count):
        for column in emit_loop(n):
            left, right = a + row * k, b + (row // m * n + column) * k
            total: Any = reduce_row(np.add, 0.0, k, lambda *at: abs(left.load(*at) - right.load(*at)) ** p)  # noqa: B023
            out.store_scalar(row * n + column, total if p == 1 else np.sqrt(total))


@Kernel
def _sum_directions(
    chunk: Chunk, thread: Int, g: Pointer, out: Pointer, a: Pointer, b: Pointer, da: Pointer, *sizes: Int, p: int
) -> None:
    row_count, m, n, k = sizes
    for row in chunk.emit_loop(row_count):
        others = b + row // m * n * k
        for offset, count in emit_overlapping_vector_loop(k):
            left, total = a.load(row * k + offset, count), Variable(0.0)
            for column in emit_loop(n):
                difference: Any = left - others.load(column * k + offset, count)
                distance = out[row * n + column]
                direction = np.sign(difference) if p == 1 else select(distance == 0, as_vec(0), difference / distance)
                total.value = fma(g[row * n + column], direction, total.value)
            da.store(row * k + offset, total.value, count)


def _launch(kernel: Kernel, inputs: tuple[np.ndarray, ...], out: np.ndarray, p: int) -> np.ndarray:
    (m, k), n, row_count = inputs[-2].shape[-2:], inputs[-1].shape[-2], out.size // out.shape[-1]
    chunk_count = choose_chunk_count(row_count * n * k, 65536)
    kernel(out.dtype, chunk_count, *map(to_row_major, inputs), out, row_count, m, n, k, p=p)
    return out


def distances_forward(a: np.ndarray, b: np.ndarray, p: int) -> np.ndarray:
    return _launch(_measure_pairs, (a, b), empty((*a.shape[:-1], b.shape[-2]), a.dtype), p)


def distances_backward(g: np.ndarray, out: np.ndarray, a: np.ndarray, b: np.ndarray, p: int) -> np.ndarray:
    return _launch(_sum_directions, (g, out, a, b), empty(a.shape, a.dtype), p)
