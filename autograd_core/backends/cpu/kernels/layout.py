"""Layout conversions: transposing, padding and reshaping an array into the memory order that a kernel requires."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty_in_order
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    Pointer,
    as_int,
    ceil_div,
    emit_if,
    emit_if_else,
    emit_loop,
    emit_overlapping_vector_loop,
    get_lane_count,
    minimum,
    round_up,
    select,
    transpose_vectors,
)
from autograd_core.backends.cpu.kernels.copy import copy_array
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, get_zero_row
from autograd_core.backends.strides import compute_dense_strides, compute_memory_order
from autograd_core.backends.window import Window

Axes = tuple[int, ...]
CHANNELS_LAST = (0, 2, 3, 1)
MIN_TRANSPOSE_SIZE = 4096  # elements


def _transpose_tile(
    source: Pointer, source_stride: Int, target: Pointer, target_stride: Int | int, row_count: Int, column_count: Int
) -> None:
    """Set target[j, i] = source[i, j], for at most one lane count of rows and of columns."""
    for is_full_tile in emit_if_else((row_count >= get_lane_count()) & (column_count >= get_lane_count())):
        if is_full_tile:
            tile = transpose_vectors([source.load(i * source_stride) for i in range(get_lane_count())])
            for j, vector in enumerate(tile):
                target.store(j * target_stride, vector)
        else:
            tile = transpose_vectors(
                [source.load(minimum(i, row_count - 1) * source_stride, column_count) for i in range(get_lane_count())]
            )
            for j, vector in enumerate(tile):
                with emit_if(column_count > j):
                    target.store(j * target_stride, vector, row_count)


@Kernel
def _transpose_matrices(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, matrix_count: Int, row_count: Int, column_count: Int
) -> None:
    band_count = ceil_div(row_count, get_lane_count())
    for band in chunk.emit_loop(matrix_count * band_count):
        start, i = band // band_count * row_count * column_count, band % band_count * get_lane_count()
        for j in emit_loop(0, column_count, get_lane_count()):
            source, target = x + (start + i * column_count + j), out + (start + j * row_count + i)
            _transpose_tile(source, column_count, target, row_count, row_count - i, column_count - j)


@lru_cache(maxsize=1024)
def _match_batched_transpose(shape: Axes, strides: Axes, itemsize: int, order: Axes) -> tuple[int, ...] | None:
    """Return (matrix count, row count, column count) if conversion to `order` is a batched transpose, else None."""
    current_order = compute_memory_order(shape, strides)
    if any(
        size > 1 and a != b for size, a, b in zip(shape, strides, compute_dense_strides(shape, itemsize, current_order))
    ):
        return None
    current_order, order = (tuple(axis for axis in axes if shape[axis] > 1) for axes in (current_order, order))
    for first in range(len(current_order)):
        for middle in range(first + 1, len(current_order)):
            if current_order[:first] + current_order[middle:] + current_order[first:middle] == order:
                parts = current_order[:first], current_order[first:middle], current_order[middle:]
                return tuple(math.prod(shape[axis] for axis in axes) for axes in parts)
    return None


def to_memory_order(x: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    """Return `x` as a dense array with memory order `order`. Copy only if necessary."""
    if x.transpose(order).flags.c_contiguous:
        return x
    if x.size < MIN_TRANSPOSE_SIZE:
        return copy_array(empty_in_order(x.shape, x.dtype, order), x)
    if reversed_axes := tuple(axis for axis, stride in enumerate(x.strides) if stride < 0 and axis != order[-1]):
        # Transpose with positive strides, where the transpose kernel applies.
        x = np.flip(to_memory_order(np.flip(x, reversed_axes), order), reversed_axes)
    out = empty_in_order(x.shape, x.dtype, order)
    sizes = _match_batched_transpose(x.shape, x.strides, x.itemsize, order) if x.dtype.char in "fd" else None
    if sizes is None:
        copy_array(out, x)
    else:
        _transpose_matrices(x.dtype, choose_chunk_count(x.size, 16384), x, out, *sizes)
    return out


def to_row_major(x: np.ndarray) -> np.ndarray:
    return x if x.flags.c_contiguous else to_memory_order(x, tuple(range(x.ndim)))


def to_pixel_matrix(images: np.ndarray) -> np.ndarray:
    """Return `images` as a matrix with one row of channels per pixel."""
    return to_memory_order(images, CHANNELS_LAST).transpose(CHANNELS_LAST).reshape(-1, images.shape[1])


def get_bias_or_zeros(bias: np.ndarray | None, width: int, dtype: np.dtype[Any]) -> np.ndarray:
    return get_zero_row(width, dtype) if bias is None else to_row_major(bias)


@Kernel
def _pad_matrices(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, *sizes: Int) -> None:
    """Pad each matrix with `top` rows of zeros above and below, and `left` columns of zeros on each side."""
    matrix_count, height, width, top, left = sizes
    padded_height, padded_width = height + 2 * top, width + 2 * left
    for index in chunk.emit_loop(matrix_count * padded_height):
        matrix, row = index // padded_height, index % padded_height
        target = out + index * padded_width
        is_inside = (row - top).is_below(height)
        # Rounded up to whole vectors; the copy below overwrites the excess.
        margin = select(is_inside, minimum(round_up(left, get_lane_count()), padded_width), padded_width)
        for start in as_int(0), padded_width - margin:
            for offset, active_lanes in emit_overlapping_vector_loop(margin):
                target.store(start + offset, 0.0, active_lanes)
        with emit_if(is_inside):
            for offset, active_lanes in emit_overlapping_vector_loop(width):
                target.store(
                    left + offset,
                    x.load((matrix * height + row - top) * width + offset, active_lanes),
                    active_lanes,
                )


def pad_images(x: np.ndarray, window: Window, channels_last: bool) -> np.ndarray:
    """Return the images `x` as a dense array, zero-padded by `window.padding`."""
    order = CHANNELS_LAST if channels_last else (0, 1, 2, 3)
    x, (image_count, channel_count, height, width), (top, left) = to_memory_order(x, order), x.shape, window.padding
    if not top and not left:
        return x
    out = empty_in_order((image_count, channel_count, *window.get_padded_size(x.shape)), x.dtype, order)
    matrix_count, pixel_size = (image_count, channel_count) if channels_last else (image_count * channel_count, 1)
    chunk_count = choose_chunk_count(x.size, 16384, matrix_count * height)
    _pad_matrices(x.dtype, chunk_count, x, out, matrix_count, height, width * pixel_size, top, left * pixel_size)
    return out


def reshape_array(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `x.reshape(shape)`, using a kernel if a copy is necessary."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return to_row_major(x).reshape(shape)
