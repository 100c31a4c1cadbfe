"""Softmax and cross-entropy over the rows of a matrix."""

import math
from functools import partial
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty, empty_in_order
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    as_vec,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    fill_inactive_lanes,
    get_lane_count,
    make_lane_mask,
    minimum,
    reduce_lanes,
    reduce_row,
    select,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, count_lanes
from autograd_core.backends.strides import get_memory_order

MAX_COLUMN_HEIGHT = 256  # a longer column leaves the cache, and its sequential sum loses precision


@Kernel
def _softmax_rows(
    chunk: Chunk,
    thread: Int,
    x: Pointer,
    out: Pointer,
    labels: IndexPointer | Int,
    scale: Any,
    *sizes: Int,
    mode: str,
    is_narrow: bool,
) -> None:
    row_count, width, scale_stride = sizes
    for row in chunk.emit_loop(row_count):
        row_scale = scale[row * scale_stride] if isinstance(scale, Pointer) else scale
        label = labels[row] if isinstance(labels, IndexPointer) else None
        target = out + row * (1 if mode == "loss" else width)
        (_emit_narrow_row if is_narrow else _emit_wide_row)(x + row * width, target, label, row_scale, width, mode)


def _emit_narrow_row(logits: Pointer, out: Pointer, label: Any, scale: Vec, width: Int, mode: str) -> None:
    """Emit the code for a row that fits in one vector."""
    row = fill_inactive_lanes(width, logits.load(0, width), -np.inf)
    row_max = reduce_lanes(np.maximum, row)
    exponentials = fill_inactive_lanes(width, np.exp(fill_inactive_lanes(width, row - row_max, 0.0)), 0.0)
    total = reduce_lanes(np.add, exponentials)
    if mode == "loss":
        out.store_scalar(0, np.log(total) + (row_max - logits[label]))
    elif mode == "gradient":
        one_hot = select(make_lane_mask(label), as_vec(1), 0.0)
        out.store(0, (exponentials / total - one_hot) * scale, width)
    else:
        out.store(0, row - row_max - np.log(total) if mode == "log_softmax" else exponentials / total, width)


def _emit_wide_row(logits: Pointer, out: Pointer, label: Any, scale: Vec, width: Int, mode: str) -> None:
    row_max = reduce_row(np.maximum, -np.inf, width, logits.load, accumulator_count=4)

    def compute_exponential(offset: Int, count: LaneCount) -> Any:
        value = np.exp(logits.load(offset, count) - row_max)
        if mode in ("softmax", "gradient"):
            out.store(offset, value, count)
        return value

    total = reduce_row(np.add, 0.0, width, compute_exponential)
    if mode == "loss":
        out.store_scalar(0, np.log(total) + (row_max - logits[label]))
        return
    log_total, factor = np.log(total), scale / total
    for offset, count in emit_vector_loop(0, width):
        value = (
            logits.load(offset, count) - row_max - log_total
            if mode == "log_softmax"
            else out.load(offset, count) * factor
        )
        out.store(offset, value, count)
    if mode == "gradient":
        out.store_scalar(label, (np.exp(logits[label] - row_max) / total - 1) * scale)


@Kernel
def _softmax_columns(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, *sizes: Int, mode: str) -> None:
    """Normalize each column of a batch of matrices, with one column in each lane."""
    matrix_count, height, width = sizes
    band_count = ceil_div(width, get_lane_count())
    for band in chunk.emit_loop(matrix_count * band_count):
        matrix_start, first = band // band_count * height * width, band % band_count * get_lane_count()
        for column, count in emit_vector_loop(first, minimum(first + get_lane_count(), width)):
            offsets = partial(emit_loop, matrix_start + column, matrix_start + height * width, width)
            maximum, total = Variable(-np.inf), Variable(0.0)
            for offset in offsets():
                maximum.value = np.maximum(maximum.value, x.load(offset, count))
            for offset in offsets():
                exponential = np.exp(x.load(offset, count) - maximum.value)
                total.value = total.value + exponential
                if mode == "softmax":
                    out.store(offset, exponential, count)
            log_total, factor = np.log(total.value), 1 / total.value
            for offset in offsets():
                if mode == "softmax":
                    out.store(offset, out.load(offset, count) * factor, count)
                else:
                    out.store(offset, x.load(offset, count) - maximum.value - log_total, count)


def _launch_kernel(mode: str, x: np.ndarray, out: np.ndarray, labels: Any = 0, scale: Any = 1.0) -> np.ndarray:
    row_count, width = x.size // x.shape[-1], x.shape[-1]
    chunk_count = choose_chunk_count(row_count * max(width, 16), 4096, row_count)
    is_narrow = width <= count_lanes(x.dtype)
    sizes = row_count, width, scale.strides[0] // scale.itemsize if getattr(scale, "ndim", 0) else 0
    _softmax_rows(x.dtype, chunk_count, to_row_major(x), out, labels, scale, *sizes, mode=mode, is_narrow=is_narrow)
    return out


def _run_along_outer_axis(mode: str, x: np.ndarray, axis: int) -> np.ndarray | None:
    if x.shape[axis] > MAX_COLUMN_HEIGHT:
        return None
    out, sizes = empty(x.shape, x.dtype), (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    _softmax_columns(x.dtype, choose_chunk_count(x.size, 4096), x, out, *sizes, mode=mode)
    return out


def _run_along_axes(mode: str, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray | None:
    if axes == (x.ndim - 1,):
        return _launch_kernel(mode, x, empty(x.shape, x.dtype))
    if axes != (order := get_memory_order(x))[-1:]:
        return _run_along_outer_axis(mode, x, axes[0]) if len(axes) == 1 and x.flags.c_contiguous else None
    # The axis is innermost in memory, like the channels of channels-last images.
    out = empty_in_order(x.shape, x.dtype, order)
    _launch_kernel(mode, x.transpose(order), out)
    return out


softmax, log_softmax = partial(_run_along_axes, "softmax"), partial(_run_along_axes, "log_softmax")


def cross_entropy_forward(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _launch_kernel("loss", logits, empty((len(logits),), logits.dtype), to_row_major(labels))


def cross_entropy_backward(scale: Any, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`scale` is one number, or a column with one for each row."""
    scale = scale if type(scale) is np.ndarray else float(scale)
    return _launch_kernel("gradient", logits, empty(logits.shape, logits.dtype), to_row_major(labels), scale)
