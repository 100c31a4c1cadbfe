"""Strided copies and sums, which prepare the inputs and combine the outputs of other kernels.

A compiled program can contain only kernel launches, so kernel code uses these instead of NumPy's `out[...] = x` and
`sum`.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.allocator import MIN_KERNEL_COPY_SIZE, empty_like
from autograd_core.backends.cpu.builder import (
    I8,
    Chunk,
    Float64Accumulator,
    IndexPointer,
    Int,
    LaneCount,
    Pointer,
    Vec,
    call_intrinsic,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    get_lane_count,
)
from autograd_core.backends.cpu.runtime.launch import (
    Kernel,
    choose_chunk_count,
    choose_streaming_chunk_count,
    get_broadcast_strides,
    get_element_strides,
    make_constant,
    make_offset_table,
)
from autograd_core.backends.strides import get_memory_order
from autograd_core.backends.trace_state import compile_state

Sizes = tuple[int, ...]
ACCESS_PATTERNS = {0: "broadcast", 1: "contiguous"}  # by element stride; any other stride is "strided"


def load_elements(source: Pointer, pattern: str, stride: Int, count: LaneCount) -> Vec:
    """Load `count` elements that are `stride` apart. `pattern` is what is known of the stride at compile time."""
    if pattern == "strided":
        return source.gather(stride, count)
    return source[0] if pattern == "broadcast" else source.load(0, count)


@Kernel
def _copy_strided(
    chunk: Chunk,
    thread: Int,
    target: Pointer,
    source: Pointer,
    target_offsets: IndexPointer,
    source_offsets: IndexPointer,
    *sizes: Int,
    load_pattern: str,
    store_pattern: str,
) -> None:
    """Copy a batch of matrices, which start at `source_offsets` and `target_offsets`."""
    matrix_count, row_count, target_row_stride, source_row_stride, width, target_stride, source_stride = sizes
    for matrix in chunk.emit_loop(matrix_count):
        for row in emit_loop(row_count):
            target_row = target + (target_offsets[matrix] + row * target_row_stride)
            source_row = source + (source_offsets[matrix] + row * source_row_stride)
            for offset, active_lanes in emit_vector_loop(0, width):
                vector = load_elements(source_row + offset * source_stride, load_pattern, source_stride, active_lanes)
                if store_pattern == "strided":
                    (target_row + offset * target_stride).scatter(target_stride, vector, active_lanes)
                elif store_pattern == "accumulate":
                    target_row.accumulate(offset, vector, active_lanes)
                else:
                    target_row.store(offset, vector, active_lanes)


class Axis(NamedTuple):
    size: int
    target_stride: int
    source_stride: int


def _coalesce_axes(axes: Iterable[Axis]) -> list[Axis]:
    """Sort `axes` into the target's memory order, and merge adjacent axes that are contiguous in both arrays."""
    merged: list[Axis] = []
    for size, target_stride, source_stride in sorted(axes, key=lambda axis: -abs(axis.target_stride)):
        if size > 1:
            is_contiguous = merged and merged[-1][1:] == (target_stride * size, source_stride * size)
            merged.append(Axis(size * merged.pop().size if is_contiguous else size, target_stride, source_stride))
    return merged


@lru_cache(maxsize=1024)
def _plan_copy(
    shape: Sizes,
    strides: Sizes,
    source_shape: Sizes,
    source_strides: Sizes,
    dtype: np.dtype[Any],
    should_accumulate: bool = False,
) -> Any:
    if np.broadcast_shapes(shape, source_shape)[-len(shape) or len(source_shape) :] != shape:
        raise ValueError(f"source shape {source_shape} does not broadcast to target shape {shape}")
    broadcast_strides = get_broadcast_strides(source_shape, source_strides, dtype.itemsize, len(shape))
    axes = _coalesce_axes(map(Axis, shape, [stride // dtype.itemsize for stride in strides], broadcast_strides))
    if len(axes) > 1 and axes[-1].size < 4 <= axes[-2].size:  # the innermost axis is too short to vectorize
        axes[-2:] = axes[-1], axes[-2]
    if len(axes) == 1:  # split into rows, which can be distributed among chunks
        size, target_stride, source_stride = axes[0]
        width = size // math.gcd(size, 8) if size >= MIN_KERNEL_COPY_SIZE else size
        axes = [
            Axis(size // width, target_stride * width, source_stride * width),
            Axis(width, target_stride, source_stride),
        ]
    inner = axes.pop() if axes else Axis(1, 1, 1)
    chunk_count = choose_streaming_chunk_count(math.prod(shape), 16384, math.prod(axis.size for axis in axes))
    rows = axes.pop() if axes and math.prod(axis.size for axis in axes[:-1]) >= chunk_count else Axis(1, 0, 0)
    counts, *table_strides = zip(*axes or [Axis(1, 0, 0)])
    tables, sizes = [make_offset_table(counts, stride) for stride in table_strides], (math.prod(counts), *rows, *inner)
    load_pattern, store_pattern = (
        ACCESS_PATTERNS.get(stride, "strided") for stride in (inner.source_stride, inner.target_stride)
    )
    if should_accumulate:
        if (load_pattern, store_pattern) != ("contiguous", "contiguous"):
            return None
        store_pattern = "accumulate"
    compiled_kernel = _copy_strided.compile(
        dtype, (*[np.ndarray] * 4, *[int] * len(sizes)), load_pattern=load_pattern, store_pattern=store_pattern
    )
    return compiled_kernel, chunk_count, (*map(id, tables), *sizes), tables


def copy_array(target: np.ndarray, source: Any) -> np.ndarray:
    """Assign `target[...] = source`, where `source` is a number or an array of the same dtype. Return `target`."""
    if compile_state.recording is None and (target.size < MIN_KERNEL_COPY_SIZE or target.dtype.char not in "fd"):
        target[...] = source
    elif type(source) is np.ndarray and not source.flags.aligned and compile_state.recording is None:
        target[...] = source  # the kernel's strides are in elements, and those of a packed record's field are not
    elif target.size:
        if type(source) is not np.ndarray:
            source = np.array(source, target.dtype)
            source = source if compile_state.recording is None else make_constant(source)
        if source.dtype != target.dtype or target.dtype.char not in "fd":
            if compile_state.recording is not None:
                raise NotImplementedError(
                    "a recorded copy requires source and target to be both float32 or both float64, "
                    f"got source.dtype={source.dtype} and target.dtype={target.dtype}"
                )
            source = source.astype(target.dtype)
        compiled_kernel, chunk_count, packed_arguments, _keep_alive = _plan_copy(
            target.shape, target.strides, source.shape, source.strides, target.dtype
        )
        compiled_kernel.run(chunk_count, (id(target), id(source), *packed_arguments))
    return target


@Kernel
def _clear_bytes(chunk: Chunk, thread: Int, target: Pointer, byte_count: Int) -> None:
    """Call `memset`, which unlike a loop of stores need not read the cache lines first."""
    start, stop = chunk.get_bounds(byte_count)
    address = Pointer(target.ir, I8) + start
    call_intrinsic("llvm.memset.p0.i64", ir.VoidType(), address.ir, I8(0), (stop - start).ir, ir.IntType(1)(0))


def fill_zeros(target: np.ndarray) -> np.ndarray:
    """Zero a dense array of any dtype, and return it."""
    _clear_bytes(np.dtype("f"), choose_streaming_chunk_count(target.nbytes // 4, 32768), target, target.nbytes)
    return target


def add_array(target: np.ndarray, source: np.ndarray) -> np.ndarray | None:
    """Run `target += source` and return `target`, or None unless their innermost axes are the same and contiguous."""
    if (plan := _plan_copy(target.shape, target.strides, source.shape, source.strides, target.dtype, True)) is None:
        return None
    compiled_kernel, chunk_count, packed_arguments, _keep_alive = plan
    compiled_kernel.run(chunk_count, (id(target), id(source), *packed_arguments))
    return target


@Kernel
def _sum_strided(
    chunk: Chunk,
    thread: Int,
    x: Pointer,
    out: Pointer,
    kept_offsets: IndexPointer,
    summed_offsets: IndexPointer,
    *sizes: Int,
) -> None:
    """Compute out[i, :] = Σⱼ x[kept_offsets[i] + summed_offsets[j] + :]."""
    row_count, term_count, width = sizes
    vectors_per_row = ceil_div(width, get_lane_count())
    for index in chunk.emit_loop(row_count * vectors_per_row):
        row, column = index // vectors_per_row, index % vectors_per_row * get_lane_count()
        total, start = Float64Accumulator(), x + (kept_offsets[row] + column)
        for term in emit_loop(term_count):
            total.add(start.load(summed_offsets[term], width - column))
        out.store(row * width + column, total.value, width - column)


@lru_cache(maxsize=1024)
def _plan_sum(shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...], order: Any) -> tuple[Any, ...]:
    kept_axes, width = [axis for axis in order if axis not in axes and shape[axis] > 1], 1
    while kept_axes and strides[kept_axes[-1]] == width:
        width *= shape[kept_axes.pop()]
    tables = [
        make_offset_table(*(tuple(sizes[axis] for axis in axis_group) for sizes in (shape, strides)))
        for axis_group in (kept_axes, axes)
    ]
    chunk_count = choose_chunk_count(math.prod(shape), 16384)
    out_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return out_shape, chunk_count, (*tables, *map(len, tables), width)


def sum_strided(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum `x` over `axes`, which are kept with size 1. Accumulating in float64 keeps the error independent of size."""
    shape, chunk_count, arguments = _plan_sum(x.shape, tuple(get_element_strides(x)), axes, get_memory_order(x))
    out = empty_like(x, shape)
    _sum_strided(x.dtype, chunk_count, x, out, *arguments)
    return out
