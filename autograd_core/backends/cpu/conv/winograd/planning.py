"""Where Winograd's algorithm applies, and how its work is split into blocks of tiles and groups of channels."""

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES
from autograd_core.backends.cpu.builder import ceil_div, round_up
from autograd_core.backends.cpu.conv.winograd import fused
from autograd_core.backends.cpu.conv.winograd.matrices import count_taps
from autograd_core.backends.cpu.gemm.microkernel import choose_tile_shape
from autograd_core.backends.cpu.gemm.small_gemm import MIN_MR
from autograd_core.backends.cpu.runtime.launch import choose_chunk_count, count_lanes, make_constant
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT
from autograd_core.backends.window import Window

Shape = tuple[int, ...]
TILE_SIZES = {((3, 3), (1, 1)): 6, ((4, 4), (2, 2)): 5}  # by the window's size and stride
MIN_CHANNELS = 16  # with fewer, the transforms cost more than they save
BLOCK_BYTES = 1 << 19  # the transforms of one block must fit in L2
TRANSFORM_COST, FILTER_READ_COST, PARTIAL_SUM_COST = 40, 16, 32  # for one element, in multiply-adds
MIN_TILE_COUNTS = {False: 32, True: 12}  # to amortize the filters' transforms, by whether those are cached
MAX_FUSED_SHARE = 0.7  # of the instructions of direct convolution, which needs fewer loads for each
BYTES_PER_INSTRUCTION = 12  # that a core reads from beyond L2 in the time of one vector instruction


def _count_tiles(shape: Shape, window: Window) -> int:
    return shape[0] * math.prod(ceil_div(length, 4) for length in window.get_output_size(shape))


def _is_supported(shape: Shape, filter_count: int, window: Window) -> bool:
    if window[:2] not in TILE_SIZES or window.dilation != (1, 1) or max(window.padding) > 2:
        return False
    output_size = window.get_output_size(shape)
    if window.stride != (1, 1):
        has_unused_pixels = any(length % 2 and not padding for length, padding in zip(shape[2:], window.padding))
        if has_unused_pixels or shape[0] * math.prod(output_size) < 10 * _count_tiles(shape, window):
            return False  # a NaN in such a pixel would reach the weight gradient; or the tiles are mostly empty
    return min(shape[1], filter_count) >= MIN_CHANNELS and min(output_size) >= 3


def is_applicable(shape: Shape, filter_count: int, window: Window) -> bool:
    """Exclude small tensors, which do not amortize the filters' transforms, and where users expect exact results."""
    return _is_supported(shape, filter_count, window) and _count_tiles(shape, window) >= MIN_TILE_COUNTS[False]


def is_forward_applicable(shape: Shape, filter_count: int, window: Window, has_frozen_filters: bool) -> bool:
    """Fewer tiles suffice if the filters' transforms are cached, or are computed in registers."""
    if not _is_supported(shape, filter_count, window):
        return False
    size, tile_count, dtype = TILE_SIZES[window[:2]], _count_tiles(shape, window), np.dtype("f")
    if tile_count >= MIN_TILE_COUNTS[has_frozen_filters]:
        return True
    pair_count = shape[1] * window.stride[0] ** 2 * filter_count
    direct_count = shape[0] * math.prod(window.get_output_size(shape)) * count_taps(size) ** 2
    is_fused = _should_fuse(size, tile_count, pair_count, dtype, has_frozen_filters)
    return is_fused and fused.count_instructions(size, tile_count) < MAX_FUSED_SHARE * direct_count


def _should_fuse(size: int, tile_count: int, pair_count: int, dtype: np.dtype[Any], has_frozen_filters: bool) -> bool:
    """Whether transforming the filters of `pair_count` pairs of channels is faster than reading their transforms."""
    if size * size * pair_count * dtype.itemsize <= 2 * BLOCK_BYTES:
        return False
    byte_count = size * size * count_lanes(dtype) * dtype.itemsize * (1 if has_frozen_filters else 2)
    stored_count = size * size * tile_count + byte_count / BYTES_PER_INSTRUCTION
    return tile_count < MIN_TILE_COUNTS[has_frozen_filters] or fused.count_instructions(size, tile_count) < stored_count


@lru_cache(maxsize=64)
def make_phase_table(window: Window, is_transposed: bool) -> np.ndarray:
    """Each row has a phase's top and left in the input, the same in the output, and its first tap's row and column.

    The taps of a transposed convolution are those of the flipped filters.
    """

    def list_phases(size: int, stride: int, padding: int) -> list[tuple[int, int, int]]:
        if not is_transposed:
            return [(padding - tap, 0, tap) for tap in range(stride)]
        margins = (size - 1 - padding - tap for tap in range(stride))  # in the input with zeros between its pixels
        return [(margin // stride, -(margin % stride), tap) for tap, margin in enumerate(margins)]

    rows = [np.ravel(phase, "F") for phase in itertools.product(*map(list_phases, *window[:3]))]
    return make_constant(np.array(rows, np.int64))


def choose_plane_strides(row_count: int, column_count: int, dtype: np.dtype[Any]) -> tuple[int, int]:
    """Return (row stride, plane stride), padded so that rows and planes are distributed over the cache sets."""
    line_size = CACHE_LINE_BYTES // dtype.itemsize
    line_count = ceil_div(column_count, line_size)
    line_count += line_count % 8 == 0
    return line_count * line_size, (row_count * line_count | 1) * line_size


class Problem(NamedTuple):
    """The shapes of a convolution's input and output, and the distance between the pixels of a phase in each."""

    x_shape: Shape
    y_shape: Shape
    x_step: int
    y_step: int
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return 6 if self.x_step == self.y_step else 5

    @property
    def tile_grid(self) -> list[int]:
        return [ceil_div(length, 4 * self.y_step) for length in self.y_shape[2:]]

    @property
    def tile_count(self) -> int:
        return self.x_shape[0] * math.prod(self.tile_grid)

    def choose_block_size(self, channel_count: int, filter_count: int) -> int:
        """Each block reads all the filters, so more channels need more tiles per block to amortize that."""
        tile_bytes = self.size**2 * (channel_count + filter_count) * self.dtype.itemsize
        return max(BLOCK_BYTES // tile_bytes, min(channel_count, filter_count, 256) // 4)

    def pack_sizes(self, block_size: int, channel_count: int, filter_count: int, extra_size: int) -> tuple[int, ...]:
        """Return the `sizes` of `unpack_arguments`. The first is that of a workspace, which ends with `extra_size`."""
        x_strides, y_strides = (choose_plane_strides(block_size, n, self.dtype) for n in (channel_count, filter_count))
        x_sizes = self.x_shape[1], *self.x_shape[1:], *self.tile_grid, self.x_step
        y_sizes = self.y_shape[1], *self.y_shape[1:], *self.tile_grid, self.y_step
        return self.size**2 * (x_strides[1] + y_strides[1]) + extra_size, *x_strides, *y_strides, *x_sizes, *y_sizes


def _list_group_counts(thread_count: int, max_count: int) -> list[int]:
    return [count for count in range(1, max(max_count, 1) + 1) if thread_count % count == 0]


class ForwardPlan(NamedTuple):
    is_fused: bool
    nr_vectors: int  # vectors per panel of filters
    padded_filter_count: int  # rounded up to whole panels
    block_count: int
    group_count: int
    block_multiple: int  # each block but the last has a multiple of this many tiles
    block_size: int
    sizes: tuple[int, ...]


@lru_cache(maxsize=1024)
def plan_forward(problem: Problem, has_frozen_filters: bool) -> ForwardPlan:
    size, tile_count, dtype, lane_count = problem.size, problem.tile_count, problem.dtype, count_lanes(problem.dtype)
    channel_count, filter_count = problem.x_shape[1] * problem.x_step**2, problem.y_shape[1]
    pair_count = channel_count * filter_count * problem.y_step**2
    is_fused = _should_fuse(size, tile_count, pair_count, dtype, has_frozen_filters)
    mr, nr_vectors = (fused.get_mr(), 1) if is_fused else choose_tile_shape(filter_count, dtype)
    padded_filter_count = round_up(filter_count, nr_vectors * lane_count)
    max_block_size = problem.choose_block_size(channel_count, padded_filter_count)
    max_block_size = fused.MAX_BLOCK_SIZE if is_fused else max(max_block_size, mr)
    thread_count, panel_count = ceil_div(THREAD_COUNT, problem.y_step**2), filter_count // (nr_vectors * lane_count)

    def estimate_cost(group_count: int) -> float:
        """Per input channel and thread. With few tiles, threads split the filters, so that each reads only a part."""
        thread_tile_count = round_up(ceil_div(tile_count * group_count, thread_count), mr if is_fused else 1)
        thread_filter_count = filter_count * ceil_div(panel_count or 1, group_count) / (panel_count or 1)
        return (
            max(thread_tile_count, mr) * (thread_filter_count + TRANSFORM_COST) + thread_filter_count * FILTER_READ_COST
        )

    group_count = min(_list_group_counts(thread_count, panel_count), key=estimate_cost)
    multiple = mr if is_fused else math.gcd(mr, MIN_MR)  # a product's rows are tiles of either height
    block_count = round_up(ceil_div(tile_count, max_block_size), thread_count // group_count)
    block_count = min(block_count, ceil_div(tile_count, mr if is_fused else max(multiple, MIN_MR)))
    block_size, extra_size = round_up(ceil_div(tile_count, block_count), multiple), padded_filter_count
    if is_fused:
        channel_count = round_up(problem.x_shape[1], fused.KC) * problem.x_step**2
        extra_size = max(extra_size, block_size * size * size * lane_count)
    sizes = problem.pack_sizes(block_size, channel_count, padded_filter_count, extra_size)
    return ForwardPlan(is_fused, nr_vectors, padded_filter_count, block_count, group_count, multiple, block_size, sizes)


class GradientPlan(NamedTuple):
    nr_vectors: int
    partial_count: int  # splits of the tiles; each has its own partial sums
    group_count: int  # splits of each phase's channels
    block_size: int
    partial_strides: tuple[int, int]
    sizes: tuple[int, ...]


@lru_cache(maxsize=1024)
def plan_weight_gradient(problem: Problem) -> GradientPlan:
    tile_count, channel_count, phase_count = problem.tile_count, problem.x_shape[1], problem.x_step**2
    mr, nr_vectors = choose_tile_shape(problem.y_shape[1], problem.dtype)
    filter_count = round_up(problem.y_shape[1], nr_vectors * count_lanes(problem.dtype))
    thread_count = ceil_div(THREAD_COUNT, phase_count)

    def estimate_cost(group_count: int) -> float:
        group_size = MIN_CHANNELS * ceil_div(channel_count, MIN_CHANNELS * group_count)
        tile_cost = group_size * filter_count + TRANSFORM_COST * (group_size + filter_count)
        return tile_count * group_count / thread_count * tile_cost + PARTIAL_SUM_COST * group_size * filter_count

    group_count = min(_list_group_counts(thread_count, channel_count // MIN_CHANNELS), key=estimate_cost)
    strides = choose_plane_strides(phase_count * channel_count, filter_count, problem.dtype)
    # More partial sums than threads only limit float32 rounding error.
    accurate_count = min(choose_chunk_count(tile_count, 512), phase_count * (1 << 15) // strides[1])
    partial_count = max(min(thread_count // group_count, ceil_div(tile_count, mr)), accurate_count)
    block_count = round_up(
        ceil_div(tile_count, max(problem.choose_block_size(channel_count, filter_count), mr)), partial_count
    )
    block_size = round_up(ceil_div(tile_count, block_count), mr)
    sizes = problem.pack_sizes(block_size, channel_count, filter_count, 0)
    return GradientPlan(nr_vectors, partial_count, group_count, block_size, strides, sizes)
