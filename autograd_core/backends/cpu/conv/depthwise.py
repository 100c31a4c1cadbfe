"""Depthwise convolution, with one filter per channel. The filter layout is [tap, channel]."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty_in_order, zeros
from autograd_core.backends.cpu.builder import Chunk, Int, Pointer, Variable, emit_loop, emit_vector_loop, fma, minimum
from autograd_core.backends.cpu.kernels.copy import sum_strided
from autograd_core.backends.cpu.kernels.layout import (
    CHANNELS_LAST,
    get_bias_or_zeros,
    pad_images,
    to_memory_order,
    to_row_major,
)
from autograd_core.backends.cpu.kernels.pooling import WindowIterator, get_window_geometry
from autograd_core.backends.cpu.launch_recorder import prepare_weights
from autograd_core.backends.cpu.runtime.launch import Kernel
from autograd_core.backends.window import Window

COLUMN_UNROLL = 4  # adjacent outputs that share each weight load
TAP_MAJOR = (1, 2, 3, 0)


@Kernel
def _convolve_depthwise(
    chunk: Chunk, thread: Int, x: Pointer, w: Pointer, bias: Pointer, y: Pointer, *sizes: Int, unrolled_size: Any
) -> None:
    windows = WindowIterator(chunk, sizes, unrolled_size)
    for origin, out_offset in windows.iterate_rows():
        for first_column in emit_loop(0, windows.out_width, COLUMN_UNROLL):
            columns = [minimum(first_column + index, windows.out_width - 1) for index in range(COLUMN_UNROLL)]
            sources = [x + (origin + column * windows.window_step) for column in columns]
            for channel, count in emit_vector_loop(0, windows.channel_count):
                accumulators = [Variable(bias.load(channel, count)) for _ in columns]
                for tap_offset, tap_index in windows.iterate_taps():
                    weight = w.load(tap_index * windows.channel_count + channel, count)
                    for accumulator, source in zip(accumulators, sources):
                        accumulator.value = fma(source.load(tap_offset + channel, count), weight, accumulator.value)
                for accumulator, column in zip(accumulators, columns):
                    y.store(out_offset + column * windows.channel_count + channel, accumulator.value, count)


@Kernel
def _scatter_depthwise_gradient(
    chunk: Chunk, thread: Int, g: Pointer, w: Pointer, dx: Pointer, *sizes: Int, unrolled_size: Any
) -> None:
    windows = WindowIterator(chunk, sizes, unrolled_size, has_whole_images=True)
    windows.fill_zeros(dx)
    for origin, out_offset, channel, count in windows.iterate_vectors():
        grad = g.load(out_offset, count)
        for tap_offset, tap_index in windows.iterate_taps():
            weight = w.load(tap_index * windows.channel_count + channel, count)
            dx.store(origin + tap_offset, fma(grad, weight, dx.load(origin + tap_offset, count)), count)


@Kernel
def _correlate_depthwise(
    chunk: Chunk, thread: Int, g: Pointer, x: Pointer, partials: Pointer, *sizes: Int, unrolled_size: Any
) -> None:
    """Accumulate one partial weight gradient per chunk. The taps of an unrolled window are summed in one loop."""
    windows = WindowIterator(chunk, sizes, unrolled_size)
    dw = partials + chunk * windows.size[0] * windows.size[1] * windows.channel_count
    for origin, out_offset, channel, count in windows.iterate_first_column():
        for taps in (
            [list(windows.iterate_taps())] if unrolled_size else ([tap_offset] for tap_offset in windows.iterate_taps())
        ):
            accumulators = [Variable(0.0) for _ in taps]
            for column in emit_loop(windows.out_width):
                grad = g.load(out_offset + column * windows.channel_count, count)
                pixel = x + (origin + column * windows.window_step)
                for accumulator, (tap_offset, _) in zip(accumulators, taps):
                    accumulator.value = fma(grad, pixel.load(tap_offset, count), accumulator.value)
            for accumulator, (_, tap_index) in zip(accumulators, taps):
                dw.accumulate(tap_index * windows.channel_count + channel, accumulator.value, count)


def _get_padded_geometry(shape: tuple[int, ...], window: Window) -> Any:
    """Return the window geometry for images of `shape` after padding."""
    return get_window_geometry((*shape[:2], *window.get_padded_size(shape)), window._replace(padding=(0, 0)))


def convolve_images(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, window: Window) -> np.ndarray:
    chunk_count, sizes, unrolled_size = _get_padded_geometry(x.shape, window)
    y = empty_in_order((*x.shape[:2], *window.get_output_size(x.shape)), x.dtype, CHANNELS_LAST)
    w = prepare_weights(to_memory_order, w, TAP_MAJOR)
    arrays = pad_images(x, window, True), w, get_bias_or_zeros(bias, len(w), x.dtype), y
    _convolve_depthwise(x.dtype, chunk_count, *arrays, *sizes, unrolled_size=unrolled_size)
    return y


def compute_input_gradient(g: np.ndarray, w: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    chunk_count, sizes, unrolled_size = _get_padded_geometry(shape, window)
    dx = empty_in_order((*shape[:2], *window.get_padded_size(shape)), g.dtype, CHANNELS_LAST)
    _scatter_depthwise_gradient(
        g.dtype,
        min(chunk_count, len(g)),
        to_memory_order(g, CHANNELS_LAST),
        to_memory_order(w, TAP_MAJOR),
        dx,
        *sizes,
        unrolled_size=unrolled_size,
    )
    return dx[window.get_interior_index(shape)]


def compute_weight_gradient(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    chunk_count, sizes, unrolled_size = _get_padded_geometry(x.shape, window)
    partials = zeros((chunk_count, *window.size, x.shape[1]), x.dtype)
    _correlate_depthwise(
        x.dtype,
        chunk_count,
        to_memory_order(g, CHANNELS_LAST),
        pad_images(x, window, True),
        partials,
        *sizes,
        unrolled_size=unrolled_size,
    )
    return to_row_major(sum_strided(partials, (0,)).transpose(3, 0, 1, 2))
