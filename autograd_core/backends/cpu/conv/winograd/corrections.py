"""Corrects the tiles in which the transforms' rounding error, or a NaN, would be visible."""

import math
from typing import Any

from autograd_core.backends.cpu.builder import (
    IndexPointer,
    Int,
    Pointer,
    Variable,
    as_int,
    as_vec,
    emit_if,
    emit_loop,
    emit_nested_loops,
    fma,
    is_any_lane_set,
    minimum,
    select,
)
from autograd_core.backends.cpu.conv.winograd.filters import Filters
from autograd_core.backends.cpu.conv.winograd.matrices import count_taps
from autograd_core.backends.cpu.conv.winograd.tiling import Images, ImageTile, Phases
from autograd_core.backends.cpu.runtime.launch import Subroutine

MAX_TILE_RANGE = 1 << 14  # limit on sum(|y|) / min(|y|) over the 16 outputs of a tile


def _is_zero_pixel(x: Images, pixel: Pointer) -> Int:
    """Return 1 if `pixel` is zero in every channel, and 0 otherwise."""
    has_nonzero = Variable(as_vec(0) != 0)
    for channel in x.iterate_channel_vectors():
        has_nonzero.value = has_nonzero.value | (pixel.load(channel) != 0)
    return select(is_any_lane_set(has_nonzero.value), 0, 1)


def _get_probe_pixels(tile: ImageTile, size: int) -> list[Pointer]:
    """Return 4 pixels, one of which is in the patch of every output."""
    if size == 5:
        return [tile.get_pixel(i, j) for i in (1, 3) for j in (1, 3)]
    last_row, last_column = tile.images.height - 1 - tile.y, tile.images.width - 1 - tile.x  # to avoid the padding
    return [tile.get_address(minimum(i, last_row), minimum(j, last_column)) for i in (2, 3) for j in (2, 3)]


def _find_nonzero_pixels(zero_pixel_mask: Int, i: Int | int, j: Int | int, size: int) -> Int:
    """Return a mask of the pixels in the patch of output (i, j) that may be nonzero."""
    patch_mask = sum(1 << size * row + column for row, column in emit_nested_loops(*[count_taps(size)] * 2))
    return patch_mask - (zero_pixel_mask >> (size * i + j) & patch_mask)


def _restore_exact_zeros(x: Images, phases: Phases, y: Images, tile: Int, bias: Pointer, size: int) -> Int:
    """Set the outputs of all-zero patches to exactly the bias, because rounding error would activate a ReLU.

    Return a mask with one bit for each pixel of the tile that is known to be zero in every phase.
    """
    probes, zero_pixel_mask = _get_probe_pixels(phases.get_input(x, 0).get_tile(tile), size), Variable(0)
    with emit_if(sum((_is_zero_pixel(x, pixel) for pixel in probes), as_int(0)) > 0):
        zero_pixel_mask.value = -1
        for phase in emit_loop(phases.phase_count):
            source, phase_mask = phases.get_input(x, phase).get_tile(tile), Variable(0)
            for index in emit_loop(size * size):
                is_zero = _is_zero_pixel(x, source.get_pixel(index // size, index % size))
                phase_mask.value = phase_mask.value | is_zero << index
            zero_pixel_mask.value = zero_pixel_mask.value & phase_mask.value
        target = y.get_tile(tile)
        for i, j in emit_nested_loops(as_int(4), as_int(4)):
            with emit_if(_find_nonzero_pixels(zero_pixel_mask.value, i, j, size) == 0):
                pixel = target.get_pixel(i, j)
                for channel in y.iterate_channel_vectors():
                    value = pixel.load(channel)
                    pixel.store(channel, select(value == value, bias.load(channel), value))  # preserve NaN
    return zero_pixel_mask.value


def _has_outlier(y: Images, tile: Int, bias: Pointer, zero_pixel_mask: Int, size: int) -> Int:
    """Return whether a NaN, an infinity or the rounding error of a large input affects outputs outside its window.

    Such an input affects every filter, so only the first vector of filters is checked.
    """
    target, bias_vector = y.get_tile(tile), bias.load()
    total, smallest = as_vec(0.0), as_vec(math.inf)
    for i, j in emit_nested_loops(4, 4):
        is_counted = target.is_inside(i, j) & (_find_nonzero_pixels(zero_pixel_mask, i, j, size) != 0)
        magnitude = abs(target.get_pixel(i, j).load() - bias_vector)
        total = total + select(is_counted, magnitude, 0.0)
        smallest = select(select(is_counted, magnitude, math.inf) < smallest, magnitude, smallest)
    is_in_range = (total < MAX_TILE_RANGE * smallest) & (total > 0)
    exceeds_range = select(is_any_lane_set(is_in_range), 0, select(is_any_lane_set(total > 0), 1, 0))
    return select(is_any_lane_set(total - total != 0), 1, exceeds_range)


@Subroutine
def _convolve_directly(tile: Int, bias: Pointer, table: Pointer, phase_count: Int, *fields: Any, size: int) -> None:
    """Compute one tile by direct convolution. `fields` has the Filters, then the input and output Images."""
    w, x, y = Filters(*fields[:5]), Images(*fields[5:16]), Images(*fields[16:])
    phases, tap_count = Phases(IndexPointer(table.ir), phase_count), as_int(count_taps(size))
    for first in y.iterate_channel_vectors():
        for i in emit_loop(4):
            sums = [Variable(bias.load(first)) for _ in range(4)]
            for phase, row, column in emit_nested_loops(phase_count, tap_count, tap_count):
                source, filters = phases.get_input(x, phase).get_tile(tile), w.get_phase(phases, phase, size)
                pixels = [source.get_pixel(i + row, column + j) for j in range(4)]
                for channel in emit_loop(x.channel_count):
                    weights = filters.gather_tap(first, channel, row, column)
                    for total, pixel in zip(sums, pixels):
                        total.value = fma(pixel[channel], weights, total.value)
            for j, total in enumerate(sums):
                y.get_tile(tile).get_pixel(i, j).store(first, total.value)


def correct_tile(x: Images, phases: Phases, w: Filters, bias: Pointer, y: Images, tile: Int, size: int) -> None:
    zero_pixel_mask = _restore_exact_zeros(x, phases, y, tile, bias, size)
    with emit_if(_has_outlier(y, tile, bias, zero_pixel_mask, size) != 0):
        _convolve_directly(tile, bias, *phases, *w, *x, *y, size=size)
