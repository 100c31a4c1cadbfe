"""Batched products in which two of m, k and n are too small to fill a vector, such as a batch of 3×3 rotations."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    ceil_div,
    emit_loop,
    emit_nested_loops,
    fma,
    get_lane_count,
    reduce_row,
)
from autograd_core.backends.cpu.kernels.copy import ACCESS_PATTERNS, load_elements
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, count_lanes, get_element_strides

MAX_NARROW_SIZE = 4


class Axis(NamedTuple):
    """The size of an axis, and its strides in elements. They are Python ints, or a kernel's Ints."""

    size: Any
    a_stride: Any
    b_stride: Any
    out_stride: Any


UNIT_AXIS = Axis(1, 0, 0, 0)


@Kernel
def _multiply_narrow(
    chunk: Chunk, thread: Int, a: Pointer, b: Pointer, out: Pointer, *sizes: Int, patterns: Any, is_dot: bool
) -> None:
    """The lanes of a vector run along the axis `lanes` of the result or, if `is_dot`, along k."""
    outer, middle, inner, lanes, k = (Axis(*sizes[start : start + 4]) for start in range(0, len(sizes), 4))
    vector_count, vector_axis = ceil_div(lanes.size, get_lane_count()), k if is_dot else lanes

    def load_factors(p: Int, count: LaneCount) -> tuple[Vec, Vec]:
        return (
            load_elements(a_start + p * k.a_stride, patterns[0], vector_axis.a_stride, count),
            load_elements(b_start + p * k.b_stride, patterns[1], vector_axis.b_stride, count),
        )

    for task in chunk.emit_loop(outer.size * vector_count):
        first_lane = task % vector_count * get_lane_count()
        count = lanes.size - first_lane
        for i, j in emit_nested_loops(middle.size, inner.size):
            position = (task // vector_count, outer), (i, middle), (j, inner), (first_lane, lanes)
            a_start, b_start, target = (
                array + sum(index * axis[field] for index, axis in position)
                for field, array in enumerate((a, b, out), 1)
            )
            if is_dot:
                target.store_scalar(0, reduce_row(np.add, 0.0, k.size, lambda *x: np.multiply(*load_factors(*x)), 4))
                continue
            total = Variable(0.0)
            for p in emit_loop(k.size):
                total.value = fma(*load_factors(p, count), total.value)
            if patterns[2] == "contiguous":
                target.store(0, total.value, count)
            else:
                target.scatter(lanes.out_stride, total.value, count)


def is_narrow(m: int, k: int, n: int) -> bool:
    return sorted((m, k, n))[1] <= MAX_NARROW_SIZE


@lru_cache(maxsize=1024)
def _plan_product(batch: Axis, m: Axis, n: Axis, k: Axis, lane_count: int) -> tuple[int, list[int], dict[str, Any]]:
    """Return the chunk count, the sizes and the options. Vectors span the long axis, or the batch if there is none."""
    if k.size >= lane_count:
        axes, vector_axis = [batch, m, n, UNIT_AXIS], k
    elif max(m.size, n.size) >= lane_count:
        short_axis, vector_axis = sorted((m, n))
        axes = [batch, short_axis, UNIT_AXIS, vector_axis]
    else:
        axes, vector_axis = [UNIT_AXIS, m, n, batch], batch
    patterns = tuple(ACCESS_PATTERNS.get(stride, "strided") for stride in vector_axis[1:])
    task_count = axes[0].size * ceil_div(axes[-1].size, lane_count)
    chunk_count = choose_chunk_count(batch.size * m.size * n.size * k.size, 8192, task_count)
    return chunk_count, [x for axis in (*axes, k) for x in axis], {"patterns": patterns, "is_dot": vector_axis is k}


def multiply_narrow(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b` for arrays with one batch axis, and any strides."""
    (batch_size, m, k), n = a.shape, b.shape[2]
    (a_batch, a_row, a_column), (b_batch, b_row, b_column) = get_element_strides(a), get_element_strides(b)
    axes = Axis(batch_size, a_batch, b_batch, m * n), Axis(m, a_row, 0, n), Axis(n, 0, b_column, 1)
    chunk_count, sizes, options = _plan_product(*axes, Axis(k, a_column, b_row, 0), count_lanes(a.dtype))
    out = empty((batch_size, m, n), a.dtype)
    _multiply_narrow(a.dtype, chunk_count, a, b, out, *sizes, **options)
    return out
