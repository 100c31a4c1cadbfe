"""Algorithm selection, and direct convolution as an implicit GEMM: patches are addressed through offset tables."""

from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty, empty_like, zeros
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    ceil_div,
    emit_if_else,
    emit_loop,
    emit_nested_loops,
    get_lane_count,
    minimum,
)
from autograd_core.backends.cpu.conv import as_gemm, depthwise, winograd
from autograd_core.backends.cpu.gemm.gemm import MIN_FMAS_PER_CHUNK, matmul, run_gemm
from autograd_core.backends.cpu.gemm.microkernel import MicroTile, choose_tile_shape
from autograd_core.backends.cpu.kernels import elementwise
from autograd_core.backends.cpu.kernels.copy import copy_array
from autograd_core.backends.cpu.kernels.layout import (
    CHANNELS_LAST,
    pad_images,
    reshape_array,
    to_memory_order,
    to_pixel_matrix,
    to_row_major,
)
from autograd_core.backends.cpu.launch_recorder import is_frozen, prepare_weights
from autograd_core.backends.cpu.runtime.launch import (
    Kernel,
    choose_chunk_count,
    count_lanes,
    get_element_strides,
    make_offset_table,
)
from autograd_core.backends.window import Window

MIN_TAP_MAJOR_CHANNELS = 16  # enough to fill a cache line


@lru_cache(maxsize=1024)
def _choose_algorithm(
    shape: tuple[int, ...],
    filter_count: int,
    window: Window,
    is_forward: bool = False,
    has_frozen_filters: bool = False,
) -> str:
    if 1 < (groups := window.groups) == shape[1] == filter_count:
        return "depthwise"
    if as_gemm.is_applicable(shape, window, has_frozen_filters):
        return "dense"
    group = (shape[0], shape[1] // groups, *shape[2:]), filter_count // groups, window
    is_winograd = winograd.is_applicable(*group) or (
        is_forward and winograd.is_forward_applicable(*group, has_frozen_filters)
    )
    return "winograd" if is_winograd else "direct"


def _is_pointwise(window: Window) -> bool:
    """Whether the convolution is a dense layer that is applied to each pixel."""
    return window.size == window.stride == (1, 1) and window.padding == (0, 0) and window.groups == 1


def _split_groups(x: np.ndarray | None, axis: int, window: Window) -> list[Any]:
    return [x] * window.groups if x is None or window.groups == 1 else np.split(x, window.groups, axis)


def _concatenate_groups(parts: list[np.ndarray], axis: int, window: Window) -> np.ndarray:
    if window.groups == 1:
        return parts[0]
    out = empty_like(
        parts[0], tuple(n * (window.groups if index == axis else 1) for index, n in enumerate(parts[0].shape))
    )
    for target, part in zip(_split_groups(out, axis, window), parts):
        copy_array(target, part)
    return out


def _make_offset_tables(x: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the padded images, the offset of each patch, the offset of each (channel, i, j), and the group stride."""
    positions, group_channels = window.get_output_size(x.shape), x.shape[1] // window.groups
    if window.padding != (0, 0):
        x = pad_images(x, window, channels_last=abs(x.strides[1]) < abs(x.strides[3]))
    image_stride, channel_stride, row_stride, column_stride = get_element_strides(x)
    patch_offsets = make_offset_table(
        (len(x), *positions), (image_stride, row_stride * window.stride[0], column_stride * window.stride[1])
    )
    tap_offsets = make_offset_table(
        (group_channels, *window.size),
        (channel_stride, row_stride * window.dilation[0], column_stride * window.dilation[1]),
    )
    return x, patch_offsets, tap_offsets, group_channels * channel_stride


def _is_tap_major_faster(x: np.ndarray, window: Window) -> bool:
    return x.shape[1] // window.groups >= MIN_TAP_MAJOR_CHANNELS and x.strides[1] == x.itemsize


def _make_tap_major_offsets(x: np.ndarray, window: Window) -> np.ndarray:
    """Return the offset of each (i, j, channel) in channels-last images, so that consecutive terms are adjacent."""
    strides = [stride * dilation for stride, dilation in zip(get_element_strides(x)[2:], window.dilation)]
    return make_offset_table((*window.size, x.shape[1] // window.groups), (*strides, 1))


def conv_forward(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, window: Window) -> np.ndarray:
    if (algorithm := _choose_algorithm(x.shape, len(w), window, True, is_frozen(w))) == "winograd":
        groups = zip(_split_groups(x, 1, window), _split_groups(w, 0, window), _split_groups(bias, 0, window))
        return _concatenate_groups([winograd.convolve_images(*group, window) for group in groups], 1, window)
    if algorithm == "depthwise":
        return depthwise.convolve_images(x, w, bias, window)
    if algorithm == "dense":
        return as_gemm.convolve_images(x, w, bias, window)
    padded_x, patch_offsets, tap_offsets, group_stride = _make_offset_tables(x, window)
    if window.groups == 1:
        if is_frozen(w) and _is_tap_major_faster(padded_x, window):  # reordering the weights would cost more otherwise
            w, tap_offsets = w.transpose(CHANNELS_LAST), _make_tap_major_offsets(padded_x, window)
        filters = prepare_weights(reshape_array, w, (len(w), -1)).T
        out = run_gemm(padded_x, patch_offsets, tap_offsets, len(patch_offsets), filters, bias)
    else:
        filters = reshape_array(w, (window.groups, -1, len(tap_offsets))).mT
        out = run_gemm(padded_x, patch_offsets, tap_offsets, len(patch_offsets), filters, None, group_stride)
        out = reshape_array(out.transpose(1, 0, 2), (len(patch_offsets), len(w)))
        out = elementwise.add_bias(out, bias)
    return out.reshape(len(x), *window.get_output_size(x.shape), len(w)).transpose(0, 3, 1, 2)


def conv_weight_gradient(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    if (algorithm := _choose_algorithm(x.shape, g.shape[1], window)) == "winograd":
        groups = zip(_split_groups(g, 1, window), _split_groups(x, 1, window))
        return _concatenate_groups([winograd.compute_weight_gradient(*group, window) for group in groups], 0, window)
    if algorithm == "depthwise":
        return depthwise.compute_weight_gradient(g, x, window)
    if algorithm == "dense" and g.shape[2:] == (1, 1):
        return as_gemm.compute_weight_gradient(g, x, window)
    if _is_pointwise(window):
        dw: Any = matmul(to_pixel_matrix(g).T, to_pixel_matrix(x), None)
        return dw.reshape(*dw.shape, 1, 1)
    (padded_x, patch_offsets, tap_offsets, group_stride), g_matrix = _make_offset_tables(x, window), to_pixel_matrix(g)
    g_matrix = g_matrix if window.groups == 1 else g_matrix.reshape(len(g_matrix), window.groups, -1).transpose(1, 0, 2)
    group_channels = x.shape[1] // window.groups
    if not _is_tap_major_faster(padded_x, window):
        transposed = run_gemm(padded_x, tap_offsets, patch_offsets, len(tap_offsets), g_matrix, None, group_stride)
    else:  # with channels innermost, the rows of a micro-tile are adjacent in memory
        tap_offsets = _make_tap_major_offsets(padded_x, window)
        by_tap = run_gemm(padded_x, tap_offsets, patch_offsets, len(tap_offsets), g_matrix, None, group_stride)
        by_channel = by_tap.reshape(window.groups, -1, group_channels, g_matrix.shape[-1]).transpose(0, 2, 1, 3)
        transposed = reshape_array(by_channel, by_tap.shape)
    return to_row_major(transposed.mT).reshape(g.shape[1], -1, *window.size)


@Kernel
def _scatter_input_gradient(
    chunk: Chunk,
    thread: Int,
    g: Pointer,
    source_offsets: IndexPointer,
    w: Pointer,
    out: Pointer,
    patch_offsets: IndexPointer,
    run_offsets: IndexPointer,
    image_count: Int,
    pixel_count: Int,
    image_size: Int,
    filter_count: Int,
    run_count: Int,
    runs_per_group: Int,
    run_length: Int,
    *,
    mr: int,
    nr_vectors: int,
) -> None:
    """Multiply each pixel of `g` by the filters, and accumulate the result into its patch of `out`.

    A patch consists of `run_count` contiguous runs of `run_length` elements.
    """
    first, last = chunk.get_bounds(image_count)
    out.fill_zeros(first * image_size, last * image_size)
    nr, end = nr_vectors * get_lane_count(), last * pixel_count
    panels_per_run = ceil_div(run_length, nr)
    for i in emit_loop(first * pixel_count, end, mr):
        indices = [minimum(i + row, end - 1) for row in range(mr)]
        sources = [g + source_offsets[index] for index in indices]
        for panel_index in emit_loop(run_count * panels_per_run):
            panel, panel_start = w + panel_index * filter_count * nr, panel_index % panels_per_run * nr
            tile = MicroTile(mr, nr_vectors)
            group_offset = panel_index // panels_per_run // runs_per_group * filter_count
            for k in emit_loop(filter_count):
                weights = [panel.load(k * nr + j * get_lane_count()) for j in range(nr_vectors)]
                tile.add_outer_product((source[group_offset + k] for source in sources), weights)
            run = out + (run_offsets[panel_index // panels_per_run] + panel_start)
            for is_full_tile in emit_if_else((i + mr <= end) & (panel_start + nr <= run_length), likely=True):
                if is_full_tile:  # one row at a time, because patches overlap
                    for row, j in emit_nested_loops(mr, nr_vectors):
                        run.accumulate(patch_offsets[i + row] + j * get_lane_count(), tile[row, j])
                else:
                    for row, offset, count, total in tile.iterate_edge_vectors(end - i, run_length - panel_start):
                        run.accumulate(patch_offsets[i + row] + offset, total, count)


def _pack_filters(w: np.ndarray, group_count: int, run_length: int, nr: int) -> np.ndarray:
    """Pack `w` as [group, run, panel, filter, column], zero-padded to whole panels."""
    by_run = reshape_array(w.transpose(CHANNELS_LAST), (len(w), -1, run_length))
    if padding := -run_length % nr:
        padded_runs = zeros((*by_run.shape[:2], run_length + padding), w.dtype)
        copy_array(padded_runs[..., :run_length], by_run)
        by_run = padded_runs
    return to_memory_order(reshape_array(by_run, (group_count, len(w) // group_count, -1, nr)), (0, 2, 1, 3))


def conv_input_gradient(g: np.ndarray, w: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    if (algorithm := _choose_algorithm(shape, len(w), window)) == "winograd":
        parts = zip(_split_groups(g, 1, window), _split_groups(w, 0, window))
        return _concatenate_groups([winograd.compute_input_gradient(*x, window, shape[2:]) for x in parts], 1, window)
    if algorithm == "depthwise":
        return depthwise.compute_input_gradient(g, w, window, shape)
    if algorithm == "dense":
        return as_gemm.compute_input_gradient(g, w, window, shape)
    if _is_pointwise(window):
        pixels: Any = matmul(to_pixel_matrix(g), w[:, :, 0, 0], None)
        return pixels.reshape(len(g), *shape[2:], -1).transpose(0, 3, 1, 2)
    image_count, channels = shape[:2]
    (height, width), (kernel_height, kernel_width) = window.get_padded_size(shape), window.size
    out = empty((image_count, height, width, channels), g.dtype)
    image_stride, row_stride, column_stride = height * width * channels, width * channels, channels
    groups, runs_per_row = window.groups, 1 if window.dilation[1] == 1 == window.groups else kernel_width
    run_offsets = make_offset_table(
        (groups, kernel_height, runs_per_row),
        (w.shape[1], row_stride * window.dilation[0], column_stride * window.dilation[1]),
    )
    run_length = kernel_width // runs_per_row * w.shape[1]
    # Traverse pixels by column: the patches of a row overlap, so each load would stall on the previous store.
    filter_count, g_height, g_width = g.shape[1:]
    traversal_shape = (image_count, g_width, g_height)
    source_offsets = make_offset_table(
        traversal_shape, (g_height * g_width * filter_count, filter_count, g_width * filter_count)
    )
    patch_offsets = make_offset_table(
        traversal_shape, (image_stride, column_stride * window.stride[1], row_stride * window.stride[0])
    )

    mr, nr_vectors = choose_tile_shape(run_length, g.dtype)
    packed_filters = prepare_weights(_pack_filters, w, groups, run_length, nr_vectors * count_lanes(g.dtype))
    chunk_count = choose_chunk_count(g.size * w[0].size, MIN_FMAS_PER_CHUNK, image_count)
    arrays = to_pixel_matrix(g), source_offsets, packed_filters, out, patch_offsets, run_offsets
    sizes = (
        image_count,
        g_height * g_width,
        image_stride,
        filter_count // groups,
        len(run_offsets),
        len(run_offsets) // groups,
        run_length,
    )
    _scatter_input_gradient(g.dtype, chunk_count, *arrays, *sizes, mr=mr, nr_vectors=nr_vectors)
    return out.transpose(0, 3, 1, 2)[window.get_interior_index(shape)]
