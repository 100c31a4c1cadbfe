"""Products whose filters are transformed in registers. With few tiles, reading their transforms would take longer.

The filters are packed as [vector of filters, phase, channel, tap, lane], and the transformed tiles as
[phase, block of KC channels, tile, plane, channel], so that the offsets in the inner loop are constants.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES
from autograd_core.backends.cpu.builder import (
    ADDRESS,
    Int,
    Pointer,
    Variable,
    as_int,
    ceil_div,
    current_function,
    emit_loop,
    emit_nested_loops,
    fma,
    get_builder,
    get_lane_count,
    minimum,
    round_up,
)
from autograd_core.backends.cpu.conv.winograd.matrices import (
    G_SCALES,
    apply_b_transposed,
    count_taps,
    evaluate_polynomial,
)
from autograd_core.backends.cpu.conv.winograd.tiling import Images, Phases, Planes, transform_tiles
from autograd_core.backends.cpu.runtime.launch import Subroutine
from autograd_core.backends.cpu.runtime.target import get_host_target

KC = 32  # channels whose filters stay in L1
MAX_BLOCK_SIZE = 16  # tiles
TRANSFORM_INSTRUCTIONS = {5: 18, 6: 60}  # for one filter, by tile size


def _hide_address(pointer: Pointer) -> Pointer:
    """Keep LLVM from splitting `pointer` into base and index, which costs each load a micro-op on Intel processors."""
    return pointer.wrap_value(get_builder().asm(ir.FunctionType(ADDRESS, [ADDRESS]), "", "=r,0", [pointer.ir], False))


def get_mr() -> int:
    """Return the number of tiles for which one row of planes fits in the registers."""
    return get_host_target().register_count // 8


def count_instructions(size: int, tile_count: int) -> int:
    """Return the arithmetic instructions for one channel and one vector of filters."""
    return ceil_div(tile_count, get_mr()) * (TRANSFORM_INSTRUCTIONS[size] + get_mr() * size * size)


def _iterate_channel_blocks(
    v: Pointer, tile_count: Int, phase_count: Int, channel_count: Int, size: int
) -> Iterator[tuple[Pointer, Int, Int, Int, Int]]:
    """Yield (transformed tiles, phase, first stored channel, first channel, last channel + 1) for each block.

    A last block with less than one vector also stores some channels of the block before it.
    """
    block_count = ceil_div(channel_count, KC)
    for phase, block in emit_nested_loops(phase_count, block_count):
        tiles = v + (phase * block_count + block) * round_up(tile_count, get_mr()) * size * size * KC
        origin = minimum(block * KC, channel_count - get_lane_count())
        yield tiles, phase, origin, block * KC, minimum((block + 1) * KC, channel_count)


def transform_inputs(x: Images, phases: Phases, first: Int, tile_count: Int, v: Pointer, size: int) -> None:
    for tiles, phase, origin, _, stop in _iterate_channel_blocks(
        v, tile_count, phases.phase_count, x.channel_count, size
    ):
        planes, images = Planes(tiles, size * size * KC, KC), phases.get_input(x, phase)
        images = images.slice_channels(origin, stop - origin)
        transform_tiles(first, tile_count, *planes, *images, transform=apply_b_transposed, size=size, side=size)
        # Uninitialized tiles could hold subnormals, which are slow to multiply.
        tiles.fill_zeros(tile_count * planes.row_stride, round_up(tile_count, get_mr()) * planes.row_stride)


def _accumulate_tiles(
    w: Pointer, tiles: Pointer, totals: Pointer, channel_count: Int, prefetched: Variable, step: Int, size: int
) -> None:
    """Add the products of one block of channels to the `totals` of `get_mr()` tiles, one row of planes at a time."""
    tap_count, lane_count = count_taps(size), get_lane_count()
    for i in range(size):
        indices = [[(tile * size + i) * size + j for tile in range(get_mr())] for j in range(size)]
        sums = {index: Variable(totals.load(index * lane_count)) for column in indices for index in column}
        for channel in emit_loop(channel_count):
            for _ in range(_count_prefetches(size)):
                prefetched.value.prefetch(0)
                prefetched.value += step
            filters, inputs = w + channel * tap_count**2 * lane_count, _hide_address(tiles + channel)
            taps = [filters.load(tap * lane_count) for tap in range(tap_count**2)]
            row = [evaluate_polynomial(taps[j::tap_count], size)[i] for j in range(tap_count)]
            for column, u in zip(indices, evaluate_polynomial(row, size)):
                for index in column:
                    sums[index].value = fma(inputs[index * KC], u, sums[index].value)
        for index, total in sums.items():
            totals.store(index * lane_count, total.value)


def _count_prefetches(size: int) -> int:
    """Return how many each iteration needs, for the iterations on one block to cover the filters of the next."""
    filter_bytes = count_taps(size) ** 2 * get_lane_count() * current_function.get().dtype.itemsize
    return ceil_div(filter_bytes, size * CACHE_LINE_BYTES)


@Subroutine
def multiply_tiles(v: Pointer, w: Pointer, totals: Pointer, *fields: Any, size: int) -> None:
    """Compute the Planes that `fields` starts with. `totals` is a workspace for one vector of filters."""
    sums, (tile_count, phase_count, channel_count, filter_count, w_stride) = Planes(*fields[:3]), fields[3:]
    lane_count, plane_count, mr = get_lane_count(), size * size, get_mr()
    filter_size = count_taps(size) ** 2 * lane_count
    step = ceil_div(as_int(filter_size), ceil_div(tile_count, mr) * size * _count_prefetches(size))
    for vector in emit_loop(ceil_div(filter_count, lane_count)):
        totals.fill_zeros(0, round_up(tile_count, mr) * plane_count * lane_count)
        for tiles, phase, origin, start, stop in _iterate_channel_blocks(
            v, tile_count, phase_count, channel_count, size
        ):
            filters = w + (vector * w_stride + (phase * channel_count + start) * filter_size)
            prefetched = Variable(filters + KC * filter_size)
            for tile in emit_loop(0, tile_count, mr):
                inputs, tile_totals = (
                    tiles + (tile * plane_count * KC + start - origin),
                    totals + tile * plane_count * lane_count,
                )
                _accumulate_tiles(filters, inputs, tile_totals, stop - start, prefetched, step, size)
        for tile in emit_loop(tile_count):
            for index, (i, j) in enumerate(emit_nested_loops(size, size)):
                total = totals.load((tile * plane_count + index) * lane_count) * (G_SCALES[size][i] * G_SCALES[size][j])
                sums.get_plane(index).get_pointer(tile).store(vector * lane_count, total)
