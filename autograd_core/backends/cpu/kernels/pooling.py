"""Pooling and its gradient on channels-last images, vectorized over the channels."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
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
    ceil_div,
    emit_loop,
    emit_nested_loops,
    emit_vector_loop,
    get_lane_count,
    minimum,
    select,
)
from autograd_core.backends.cpu.kernels.layout import CHANNELS_LAST, to_memory_order, to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, make_constant
from autograd_core.backends.strides import compute_dense_strides
from autograd_core.backends.window import Window


class WindowIterator:
    """Emits the loops over the window positions in one chunk of the output rows.

    A kernel that accumulates into the pixels of overlapping windows needs `has_whole_images`.
    """

    def __init__(
        self, chunk: Chunk, sizes: tuple[Int, ...], unrolled_size: Any, has_whole_images: bool = False
    ) -> None:
        image_count, self.channel_count, self.height, self.width, self.out_height, self.out_width, *window = sizes
        self.images = chunk.get_bounds(image_count)
        self.rows = chunk.get_bounds(image_count * self.out_height)
        if has_whole_images:
            self.rows = self.images[0] * self.out_height, self.images[1] * self.out_height
        self.size, self.stride, self.dilation = unrolled_size or window[0:2], window[2:4], window[4:6]
        self.padding = window[6:8]
        self.window_step = self.stride[1] * self.channel_count  # elements between adjacent windows in a row

    def iterate_rows(self) -> Iterator[tuple[Int, Int]]:
        """Yield, for each output row, the input offset of its first window and its output offset."""
        for row in emit_loop(*self.rows):
            origin = (row // self.out_height * self.height + row % self.out_height * self.stride[0]) * self.width
            yield origin * self.channel_count, row * self.out_width * self.channel_count

    def iterate_vectors(self) -> Iterator[tuple[Int, Int, Int, LaneCount]]:
        """Yield (input offset, output offset, channel, active lane count) for each output vector."""
        for row_origin, row_offset in self.iterate_rows():
            for column in emit_loop(self.out_width):
                origin, out_offset = row_origin + column * self.window_step, row_offset + column * self.channel_count
                for channel, count in emit_vector_loop(0, self.channel_count):
                    yield origin + channel, out_offset + channel, channel, count

    def iterate_first_column(self) -> Iterator[tuple[Int, Int, Int, LaneCount]]:
        """Like `iterate_vectors`, for only the first column of the output."""
        for origin, out_offset in self.iterate_rows():
            for channel, count in emit_vector_loop(0, self.channel_count):
                yield origin + channel, out_offset + channel, channel, count

    def iterate_taps(self) -> Iterator[tuple[Int, Any]]:
        """Yield, for each pixel of a window, its offset from the window's origin and its index."""
        for i, j in emit_nested_loops(*self.size):
            yield (i * self.dilation[0] * self.width + j * self.dilation[1]) * self.channel_count, i * self.size[1] + j

    def fill_zeros(self, images: Pointer) -> None:
        image_size = self.height * self.width * self.channel_count
        images.fill_zeros(self.images[0] * image_size, self.images[1] * image_size)

    def compute_maximum(self, x: Pointer, count: LaneCount) -> Vec:
        """Return the maximum of the window at `x`. NaN propagates."""
        maximum_value = Variable(x.load(0, count))
        for tap_offset, _ in self.iterate_taps():
            pixel: Any = x.load(tap_offset, count)
            maximum_value.value = np.maximum(maximum_value.value, pixel)
        return maximum_value.value


@Kernel
def _pool_windows(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, scale: Vec, *sizes: Int, is_max: bool, unrolled_size: Any
) -> None:
    windows = WindowIterator(chunk, sizes, unrolled_size)
    for origin, out_offset, _, count in windows.iterate_vectors():
        if is_max:
            out.store(out_offset, windows.compute_maximum(x + origin, count), count)
        else:
            total = Variable(0.0)
            for tap_offset, _ in windows.iterate_taps():
                total.value = total.value + x.load(origin + tap_offset, count)
            out.store(out_offset, total.value * scale, count)


@Kernel
def _pool_padded_windows(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, *sizes: Int, unrolled_size: Any) -> None:
    """Max pooling. A tap in the padding reads the nearest pixel, which is in the same window."""
    windows = WindowIterator(chunk, sizes, unrolled_size)

    def get_coordinate(axis: int, position: Int, tap: Int | int, length: Int) -> Int:
        coordinate = minimum(position * windows.stride[axis] + tap - windows.padding[axis], length - 1)
        return select(coordinate < 0, 0, coordinate)

    def get_pixel(i: Int | int, j: Int | int) -> Pointer:
        y = row // windows.out_height * windows.height + get_coordinate(0, row % windows.out_height, i, windows.height)
        return x + (y * windows.width + get_coordinate(1, column, j, windows.width)) * windows.channel_count

    def iterate_pixels() -> Iterator[Pointer]:
        return itertools.starmap(get_pixel, emit_nested_loops(*windows.size))

    for row in emit_loop(*windows.rows):
        for column in emit_loop(windows.out_width):
            pixels = list(iterate_pixels()) if unrolled_size else None
            for channel, count in emit_vector_loop(0, windows.channel_count):
                largest = Variable(-math.inf)
                for pixel in pixels or iterate_pixels():
                    largest.value = np.maximum(largest.value, pixel.load(channel, count))  # type: ignore[call-overload]
                out.store((row * windows.out_width + column) * windows.channel_count + channel, largest.value, count)


def _update_maximum(best: Variable, label: Variable, pixel: Vec, pixel_label: Vec) -> None:
    is_better = ~(pixel <= best.value) & (best.value == best.value)
    best.value, label.value = select(is_better, pixel, best.value), select(is_better, pixel_label, label.value)


@Kernel
def _find_window_maxima(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, labels: Pointer, *sizes: Int, unrolled_size: Any
) -> None:
    """Store `labels[tap]` for the first tap of each window that is its maximum or NaN."""
    windows = WindowIterator(chunk, sizes, unrolled_size)
    for origin, out_offset, _, count in windows.iterate_vectors():
        best, label = Variable(x.load(origin, count)), Variable(labels[0])
        for tap_offset, tap in windows.iterate_taps():
            _update_maximum(best, label, x.load(origin + tap_offset, count), labels[tap])
        out.store(out_offset, label.value, count)


@Kernel
def _find_table_maxima(
    chunk: Chunk, thread: Int, x: Pointer, out: Pointer, table: IndexPointer, labels: Pointer, *sizes: Int
) -> None:
    """Like `_find_window_maxima`, for windows that `table` lists, with one row of x in each lane."""
    row_count, length, window_count, tap_count = sizes
    for band in chunk.emit_loop(ceil_div(row_count, get_lane_count())):
        row = band * get_lane_count()
        source, count = x + row * length, minimum(row_count - row, get_lane_count())
        for window in emit_loop(window_count):
            first = window * tap_count
            best, label = Variable(-math.inf), Variable(labels[first])
            for tap in emit_loop(first, first + tap_count):
                _update_maximum(best, label, (source + table[tap]).gather(length, count), labels[tap])
            out.store(window * row_count + row, label.value, count)


@Kernel
def _unpool_windows(
    chunk: Chunk,
    thread: Int,
    g: Pointer,
    x: Pointer,
    dx: Pointer,
    scale: Vec,
    *sizes: Int,
    is_max: bool,
    unrolled_size: Any,
    has_overlap: bool,
    has_gaps: bool,
) -> None:
    windows = WindowIterator(chunk, sizes, unrolled_size, has_overlap or has_gaps)
    if has_overlap or has_gaps:
        windows.fill_zeros(dx)
    for origin, out_offset, _, count in windows.iterate_vectors():
        remaining_grad = Variable(g.load(out_offset, count) * scale)
        maximum_value = windows.compute_maximum(x + origin, count) if is_max else None
        for tap_offset, _ in windows.iterate_taps():
            grad = remaining_grad.value
            if is_max:  # the first pixel that equals the maximum receives the whole gradient
                pixel = x.load(origin + tap_offset, count)
                is_argmax = (pixel == maximum_value) | (pixel != pixel)
                grad, remaining_grad.value = select(is_argmax, grad, 0.0), select(is_argmax, 0.0, grad)
            (dx.accumulate if has_overlap else dx.store)(origin + tap_offset, grad, count)


@lru_cache(maxsize=256)
def get_window_geometry(shape: tuple[int, ...], window: Window) -> tuple[int, tuple[int, ...], Any]:
    """Return the chunk count, the `sizes` of a WindowIterator, and the window size if it is small enough to unroll."""
    chunk_count = choose_chunk_count(
        math.prod(shape), 16384, shape[0] * (output_size := window.get_output_size(shape))[0]
    )
    sizes = (*shape, *output_size, *window.size, *window.stride, *window.dilation, *window.padding)
    return chunk_count, sizes, window.size if max(window.size) <= 3 else None


@lru_cache(maxsize=256)
def _plan_pooling(shape: tuple[int, ...], window: Window, dtype: np.dtype[Any], is_max: bool, is_backward: bool) -> Any:
    """Return the compiled kernel, its chunk count and sizes, and the shape and strides of its result."""
    (chunk_count, sizes, unrolled_size), positions = get_window_geometry(shape, window), window.get_output_size(shape)
    options = {"is_max": is_max, "unrolled_size": unrolled_size}
    if is_backward:
        options["has_overlap"] = window.span[0] > window.stride[0] or window.span[1] > window.stride[1]
        options["has_gaps"] = (positions[0] * window.size[0], positions[1] * window.size[1]) != shape[2:]
        chunk_count = min(chunk_count, shape[0]) if options["has_overlap"] or options["has_gaps"] else chunk_count
    argument_types = (*[np.ndarray] * (2 + is_backward), float, *[int] * len(sizes))
    out_shape = shape if is_backward else (*shape[:2], *positions)
    compiled_kernel = (_unpool_windows if is_backward else _pool_windows).compile(dtype, argument_types, **options)
    return (
        compiled_kernel,
        chunk_count,
        sizes,
        out_shape,
        compute_dense_strides(out_shape, dtype.itemsize, CHANNELS_LAST),
    )


def _run_pool(x: np.ndarray, window: Window, scale: float, is_max: bool) -> np.ndarray:
    compiled_kernel, chunk_count, sizes, shape, strides = _plan_pooling(x.shape, window, x.dtype, is_max, False)
    x, out = to_memory_order(x, CHANNELS_LAST), empty(shape, x.dtype, strides)
    compiled_kernel.run(chunk_count, (id(x), id(out), scale, *sizes))
    return out


def _run_unpool(
    g: np.ndarray, x: np.ndarray | None, shape: tuple[int, ...], window: Window, scale: float
) -> np.ndarray:
    compiled_kernel, chunk_count, sizes, shape, strides = _plan_pooling(shape, window, g.dtype, x is not None, True)
    g, dx = to_memory_order(g, CHANNELS_LAST), empty(shape, g.dtype, strides)
    x = dx if x is None else to_memory_order(x, CHANNELS_LAST)
    compiled_kernel.run(chunk_count, (id(g), id(x), id(dx), scale, *sizes))
    return dx


def max_pool(x: np.ndarray, window: Window) -> np.ndarray:
    """`window.padding` stands for -inf. It must be less than the window's size, and excludes dilation."""
    if window.padding == (0, 0):
        return _run_pool(x, window, 1.0, is_max=True)
    chunk_count, sizes, unrolled_size = get_window_geometry(x.shape, window)
    out = empty_in_order((*x.shape[:2], *window.get_output_size(x.shape)), x.dtype, CHANNELS_LAST)
    _pool_padded_windows(
        x.dtype, chunk_count, to_memory_order(x, CHANNELS_LAST), out, *sizes, unrolled_size=unrolled_size
    )
    return out


@lru_cache(maxsize=64)
def _make_tap_offsets(window: Window, width: int, dtype: np.dtype[Any]) -> np.ndarray:
    rows, columns = np.indices(window.size)
    return make_constant((rows * window.dilation[0] * width + columns * window.dilation[1]).astype(dtype))


def argmax_pool(x: np.ndarray, window: Window, width: int) -> np.ndarray | None:
    if window.span[0] * width + window.span[1] > 1 << 24:  # the kernel holds offsets in floats
        return None
    chunk_count, sizes, unrolled_size = get_window_geometry(x.shape, window)
    out = empty_in_order((*x.shape[:2], *window.get_output_size(x.shape)), x.dtype, CHANNELS_LAST)
    x, offsets = to_memory_order(x, CHANNELS_LAST), _make_tap_offsets(window, width, x.dtype)
    _find_window_maxima(x.dtype, chunk_count, x, out, offsets, *sizes, unrolled_size=unrolled_size)
    return out


def argmax_windows(rows: np.ndarray, table: np.ndarray) -> np.ndarray | None:
    if rows.shape[1] > 1 << 24:  # the kernel holds indices in floats
        return None
    out, chunk_count = empty((len(table), len(rows)), rows.dtype), choose_chunk_count(len(rows) * table.size, 16384)
    table = np.ascontiguousarray(table, np.int64)
    labels = table.astype(rows.dtype)
    _find_table_maxima(rows.dtype, chunk_count, to_row_major(rows), out, table, labels, *rows.shape, *table.shape)
    return out.T.astype(np.int64, order="C")


def max_unpool(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    return _run_unpool(g, x, x.shape, window, 1.0)


def sum_pool(x: np.ndarray, window: Window, scale: float) -> np.ndarray:
    return _run_pool(x, window, scale, is_max=False)


def sum_unpool(g: np.ndarray, window: Window, scale: float, shape: tuple[int, ...]) -> np.ndarray:
    return _run_unpool(g, None, shape, window, scale)
