"""The forward convolution, which also computes the input gradient."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty_in_order
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    ceil_div,
    emit_loop,
    get_lane_count,
    minimum,
)
from autograd_core.backends.cpu.conv.winograd import fused
from autograd_core.backends.cpu.conv.winograd.corrections import correct_tile
from autograd_core.backends.cpu.conv.winograd.filters import Filters, pack_filters
from autograd_core.backends.cpu.conv.winograd.matrices import (
    apply_a_transposed,
    apply_b_transposed,
    apply_transform_2d,
    count_taps,
)
from autograd_core.backends.cpu.conv.winograd.planning import BLOCK_BYTES, Problem, make_phase_table, plan_forward
from autograd_core.backends.cpu.conv.winograd.tiling import (
    Images,
    Phases,
    Planes,
    get_group_bounds,
    transform_tiles,
    unpack_arguments,
)
from autograd_core.backends.cpu.gemm.small_gemm import Panels, emit_gemm
from autograd_core.backends.cpu.kernels.layout import CHANNELS_LAST, get_bias_or_zeros, to_memory_order
from autograd_core.backends.cpu.launch_recorder import is_frozen, prepare_weights
from autograd_core.backends.cpu.runtime.launch import (
    Kernel,
    Subroutine,
    get_element_strides,
    get_workspace,
    get_zero_row,
)
from autograd_core.backends.window import Window


def _transform_output(y: Images, tile: Int, sums: Planes, row: Int, bias: Pointer, size: int) -> None:
    pixels = y.get_tile(tile).get_pixels(4)
    for channel in y.iterate_channel_vectors():
        outputs = apply_transform_2d(
            apply_a_transposed,
            size,
            size,
            lambda index: sums.get_plane(index).get_pointer(row).load(channel),  # noqa: B023
        )
        bias_vector = bias.load(channel)
        for target, vector in zip(pixels, outputs):
            target.store(channel, vector + bias_vector)
            target.prefetch(channel + y.tile_stride)


@Subroutine
def _store_tiles(
    first: Int, tile_count: Int, bias: Pointer, table: Pointer, phase_count: Int, *fields: Any, size: int
) -> None:
    """Compute the outputs of a block. `fields` has its Planes, the Filters, then the input and output Images."""
    sums, w, x, y = Planes(*fields[:3]), Filters(*fields[3:8]), Images(*fields[8:19]), Images(*fields[19:])
    for row in emit_loop(tile_count):
        _transform_output(y, first + row, sums, row, bias, size)
        correct_tile(x, Phases(IndexPointer(table.ir), phase_count), w, bias, y, first + row, size)


@Kernel
def _convolve_winograd(
    chunk: Chunk,
    thread: Int,
    workspace: Pointer,
    u: Pointer,
    bias: Pointer,
    table: IndexPointer,
    *arguments: Any,
    size: int,
    nr_vectors: int,
    is_fused: bool,
    should_prefetch: bool,
) -> None:
    """Compute one block of tiles, for one group of filters and one phase of the output."""
    source, target, zeros, u_plane_stride, total_tile_count, block_count, group_count, multiple, *rest = arguments
    x, v, y, sums = unpack_arguments(thread, workspace, source, target, zeros, rest[5:], size)
    block, group, output_phase = (
        chunk % block_count,
        chunk // block_count % group_count,
        chunk // block_count // group_count,
    )
    first, stop = (
        ceil_div(total_tile_count, multiple) * index // block_count * multiple for index in (block, block + 1)
    )
    tile_count, nr = minimum(stop, total_tile_count) - first, nr_vectors * get_lane_count()
    first_filter, filter_count = get_group_bounds(group, group_count, y.channel_count, nr)
    phases, spare = Phases(table, x.step * x.step).skip_phases(output_phase), sums.get_end(size)
    k = phases.phase_count * x.channel_count
    panel_size = k * y.step * y.step * nr
    u_offset = first_filter // nr * panel_size + output_phase * k * nr
    if is_fused:
        fused.transform_inputs(x, phases, first, tile_count, v.start, size)
        tap_count, counts = count_taps(size) ** 2, (tile_count, phases.phase_count, x.channel_count, filter_count)
        fused.multiply_tiles(
            v.start, u + u_offset * tap_count, spare, *sums, *counts, panel_size * tap_count, size=size
        )
    else:
        for phase in emit_loop(phases.phase_count):
            planes, images = v._replace(start=v.start + phase * x.channel_count), phases.get_input(x, phase)
            transform_tiles(first, tile_count, *planes, *images, transform=apply_b_transposed, size=size, side=size)
        for index in emit_loop(size * size):
            prefetch_offset = u_plane_stride if should_prefetch else None
            filters = Panels(u + (u_offset + index * u_plane_stride), nr, panel_size, nr_vectors, prefetch_offset)
            emit_gemm(v.get_plane(index), filters, sums.get_plane(index), tile_count, k, filter_count)
    # Out-of-bounds stores go to the spare workspace.
    y = phases.get_output(y).slice_channels(first_filter, filter_count)._replace(padding_pixel=spare)
    w = Filters(rest[0] + first_filter * rest[1], *rest[1:5])
    _store_tiles(first, tile_count, bias + first_filter, *phases, *sums, *w, *x, *y, size=size)


def _convolve_phases(x: np.ndarray, w: np.ndarray, bias: Any, table: np.ndarray, problem: Problem) -> np.ndarray:
    dtype, plan = x.dtype, plan_forward(problem, is_frozen(w))
    out, u = (
        empty_in_order(problem.y_shape, dtype, CHANNELS_LAST),
        prepare_weights(pack_filters, w, table, plan, problem.size),
    )
    arrays = (
        get_bias_or_zeros(bias, len(w), dtype),
        table,
        to_memory_order(x, CHANNELS_LAST),
        out,
        get_zero_row(x.shape[1], dtype),
    )
    counts = u.shape[1], problem.tile_count, plan.block_count, plan.group_count, plan.block_multiple
    _convolve_winograd(
        dtype,
        plan.block_count * plan.group_count * problem.y_step**2,
        get_workspace(plan.sizes[0], dtype),
        u,
        *arrays,
        *counts,
        w,
        *get_element_strides(w),
        *plan.sizes,
        size=problem.size,
        nr_vectors=plan.nr_vectors,
        is_fused=plan.is_fused,
        should_prefetch=not plan.is_fused and u.nbytes > 2 * BLOCK_BYTES and plan.block_size <= 32,
    )
    return out


def convolve_images(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, window: Window) -> np.ndarray:
    problem = Problem(x.shape, (len(x), len(w), *window.get_output_size(x.shape)), window.stride[0], 1, x.dtype)
    return _convolve_phases(x, w, bias, make_phase_table(window, False), problem)


def compute_input_gradient(g: np.ndarray, w: np.ndarray, window: Window, image_size: tuple[int, ...]) -> np.ndarray:
    """Each phase of the input gradient is a convolution with the flipped filters."""
    problem = Problem(g.shape, (len(g), w.shape[1], *image_size), 1, window.stride[0], g.dtype)
    return _convolve_phases(g, w[:, :, ::-1, ::-1].transpose(1, 0, 2, 3), None, make_phase_table(window, True), problem)
