"""The weight gradient: Gᵀ[Σ (Bᵀ d B) ⊙ (A g Aᵀ)]G, summed over the tiles."""

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Variable,
    Vec,
    emit_if,
    emit_loop,
    emit_nested_loops,
    get_lane_count,
    minimum,
    transpose_vectors,
)
from autograd_core.backends.cpu.conv.winograd.matrices import (
    apply_b_transposed,
    apply_g_transposed,
    apply_transform_2d,
    count_taps,
    evaluate_polynomial,
)
from autograd_core.backends.cpu.conv.winograd.planning import (
    MIN_CHANNELS,
    Problem,
    make_phase_table,
    plan_weight_gradient,
)
from autograd_core.backends.cpu.conv.winograd.tiling import (
    Phases,
    Planes,
    get_group_bounds,
    transform_tiles,
    unpack_arguments,
)
from autograd_core.backends.cpu.gemm.small_gemm import Panels, emit_gemm
from autograd_core.backends.cpu.kernels.layout import CHANNELS_LAST, to_memory_order
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, get_workspace, get_zero_row
from autograd_core.backends.window import Window


@Kernel
def _correlate_winograd(
    chunk: Chunk,
    thread: Int,
    workspace: Pointer,
    partials: Pointer,
    table: IndexPointer,
    *arguments: Any,
    size: int,
    nr_vectors: int,
) -> None:
    """Compute partials[partial, plane, phase, channel, filter], for one phase and one group of channels."""
    source, gradient, zeros, row_stride, plane_stride, tile_count, group_count, block_size, *sizes = arguments
    x, v, g, z = unpack_arguments(thread, workspace, source, gradient, zeros, sizes, size)
    phases, nr = Phases(table, x.step * x.step), nr_vectors * get_lane_count()
    group, phase, partial = (
        chunk % group_count,
        chunk // group_count % phases.phase_count,
        chunk // group_count // phases.phase_count,
    )
    partial_count = chunk.chunk_count // group_count // phases.phase_count
    first_channel, channel_count = get_group_bounds(group, group_count, x.channel_count, MIN_CHANNELS)
    offset = partial * size * size * plane_stride + (phase * x.channel_count + first_channel) * row_stride
    sums = Planes(partials + offset, row_stride, plane_stride)
    x = phases.get_input(x, phase).slice_channels(first_channel, channel_count)
    first, last = (tile_count * index // partial_count for index in (partial, partial + 1))
    # Uninitialized padding in the last panel could hold subnormals, which are slow to multiply.
    with emit_if(g.channel_count % nr != 0):
        z.start.fill_zeros(0, size * size * z.plane_stride)
    for start in emit_loop(first, last, block_size):
        k = minimum(block_size, last - start)
        transform_tiles(start, k, *v, *x, transform=apply_b_transposed, size=size, side=size)
        transform_tiles(start, k, *z, *g, transform=evaluate_polynomial, size=size, side=4)
        for index in emit_loop(size * size):
            inputs, gradients = v.get_plane(index).T, Panels(z.get_plane(index).start, z.row_stride, nr, nr_vectors)
            emit_gemm(inputs, gradients, sums.get_plane(index), channel_count, k, g.channel_count, start - first)


def _load_sum(source: Pointer, row_stride: Int) -> Vec:
    source.prefetch(row_stride)  # the planes are too many streams for the hardware prefetcher
    return source.load()


@Kernel
def _transform_weight_gradient(
    chunk: Chunk, thread: Int, partials: Pointer, dw: Pointer, *sizes: Int, size: int
) -> None:
    """Compute dw = Gᵀ (Σ partials) G."""
    partial_count, row_stride, plane_stride, filter_count, channel_count, step = sizes
    tap_count = count_taps(size)
    lane_count, side = get_lane_count(), step * tap_count
    taps = Pointer.allocate_stack(16 * lane_count)  # for the largest window
    for channel in chunk.emit_loop(channel_count):
        for first in emit_loop(0, filter_count, lane_count):
            for row, column in emit_nested_loops(step, step):
                totals = [Variable(0.0) for _ in range(tap_count**2)]
                offset = ((row * step + column) * channel_count + channel) * row_stride + first
                for partial in emit_loop(partial_count):
                    sums = partials + (partial * size * size * plane_stride + offset)
                    load_sum = lambda plane: _load_sum(sums + plane * plane_stride, row_stride)  # noqa: B023, E731
                    for total, term in zip(totals, apply_transform_2d(apply_g_transposed, size, size, load_sum)):
                        total.value = total.value + term
                for total, (i, j) in zip(totals, emit_nested_loops(tap_count, tap_count)):
                    taps.store(((row + i * step) * side + column + j * step) * lane_count, total.value)
            for tap in emit_loop(0, side * side, lane_count):
                filters = transpose_vectors([taps.load((tap + lane) * lane_count) for lane in range(lane_count)])
                for lane, vector in enumerate(filters):
                    with emit_if(first + lane < filter_count):
                        offset = ((first + lane) * channel_count + channel) * side * side + tap
                        dw.store(offset, vector, side * side - tap)


def compute_weight_gradient(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    dtype, filter_count, channel_count, step = x.dtype, g.shape[1], x.shape[1], window.stride[0]
    problem, table = Problem(x.shape, g.shape, step, 1, dtype), make_phase_table(window, False)
    nr_vectors, partial_count, group_count, block_size, strides, sizes = plan_weight_gradient(problem)
    partials = empty((partial_count, problem.size**2, strides[1]), dtype)
    images = to_memory_order(x, CHANNELS_LAST), to_memory_order(g, CHANNELS_LAST)
    arrays = (
        get_workspace(sizes[0], dtype),
        partials,
        table,
        *images,
        get_zero_row(max(channel_count, filter_count), dtype),
    )
    counts, chunk_count = (problem.tile_count, group_count, block_size), partial_count * len(table) * group_count
    _correlate_winograd(
        dtype, chunk_count, *arrays, *strides, *counts, *sizes, size=problem.size, nr_vectors=nr_vectors
    )
    dw, chunk_count = (
        empty((filter_count, channel_count, *window.size), dtype),
        choose_chunk_count(partials.size, 16384, channel_count),
    )
    counts = filter_count, channel_count, step
    _transform_weight_gradient(dtype, chunk_count, partials, dw, partial_count, *strides, *counts, size=problem.size)
    return dw
