"""Splits a GEMM into chunks, choosing the blocking with the lowest estimated cycle count."""

import itertools
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.builder import ceil_div, round_up
from autograd_core.backends.cpu.gemm.microkernel import choose_tile_shape
from autograd_core.backends.cpu.runtime.launch import count_lanes
from autograd_core.backends.cpu.runtime.target import get_host_target
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT

KC = 512  # rows of B that are packed at a time
MIN_AMX_SIZE = 96  # of m, k and n; below it, splitting the operands can cost more than AMX saves
MAX_PACKED_VECTORS = 8192  # this much packed B fits in L2, which is larger on processors with wider vectors


class Blocking(NamedTuple):
    cycles: float
    mr: int
    nr_vectors: int
    mc: int
    group_count: int  # groups of panels along n
    k_per_split: int
    split_k: int  # splits along k; each writes its own partial result
    chunk_count: int
    packed_size: int  # elements that a chunk packs at a time
    uses_amx: bool


class TileCosts(NamedTuple):
    """A kernel's tile shape, and its costs in cycles for each step along k."""

    mr: int
    nr_vectors: int
    multiply: float  # for one tile
    pack_b: float  # for one panel
    read_a: float  # for one row of tiles
    store: float  # for one tile, once
    uses_amx: bool = False


@lru_cache(maxsize=1024)
def choose_blocking(
    batch_size: int,
    m: int,
    k: int,
    n: int,
    is_b_transposed: bool,
    dtype: np.dtype[Any],
    is_b_packed: bool = False,
    is_a_transposed: bool = False,
    may_use_amx: bool = True,
) -> Blocking:
    lane_count, (mr, nr_vectors) = count_lanes(dtype), choose_tile_shape(n, dtype)
    # Balance the tile heights, if the GEMM is large enough to amortize compiling another kernel.
    if m < 4 * mr and batch_size * k * n >= 1 << 16:
        mr = ceil_div(m, ceil_div(m, mr + (2 if nr_vectors < 3 and mr == 8 else 0)))
    costs = TileCosts(
        mr,
        nr_vectors,
        multiply=max(mr * nr_vectors, mr + nr_vectors, 8) / 2,  # two FMAs or two loads per cycle
        pack_b=nr_vectors * (6 if is_b_transposed and not is_b_packed else 2),
        read_a=2 * mr / lane_count + 4 * is_worth_packing_a(is_a_transposed, m, k, n),
        store=60,
    )
    candidates = [_find_best_blocking(costs, batch_size, m, k, n, lane_count, is_b_packed)]
    may_use_amx &= not is_b_packed  # AMX would split B on every call, where the vector kernel reads it as it is
    if may_use_amx and get_host_target().has_amx and dtype.itemsize == 4 and min(m, k, n) >= MIN_AMX_SIZE:
        pack_b, read_a = 28 if is_b_transposed else 14, 22 if is_a_transposed else 14
        costs = TileCosts(32, 2, multiply=16, pack_b=pack_b, read_a=read_a, store=300, uses_amx=True)
        candidates.append(_find_best_blocking(costs, batch_size, m, round_up(k, 32), n, lane_count, False))
    return min(candidates)


def is_worth_packing_a(is_a_transposed: bool, m: int, k: int, n: int) -> bool:
    return is_a_transposed and k >= 64 and m * n >= 1 << 14


def _find_best_blocking(
    costs: TileCosts, batch_size: int, m: int, k: int, n: int, lane_count: int, is_b_packed: bool
) -> Blocking:
    mr, nr_vectors = costs[:2]
    panel_count, tile_count = ceil_div(n, nr_vectors * lane_count), ceil_div(m, mr)

    def estimate_blocking(group_count: int, block_count: int, split_k: int) -> Blocking:
        """Estimate the cost of `group_count` splits along n, `block_count` along m and `split_k` along k."""
        panels_per_chunk = ceil_div(panel_count, group_count)
        tiles_per_chunk = ceil_div(tile_count, block_count)
        k_per_split = round_up(ceil_div(k, split_k), 32 if costs.uses_amx else 1)
        split_k = ceil_div(k, k_per_split)
        chunk_count = batch_size * group_count * ceil_div(tile_count, tiles_per_chunk) * split_k
        panel_cycles = tiles_per_chunk * (k_per_split * costs.multiply + costs.store) + k_per_split * costs.pack_b
        overhead_cycles = 200 + tiles_per_chunk * k_per_split * costs.read_a  # each group of panels reads A again
        wave_count = ceil_div(chunk_count, THREAD_COUNT)
        critical_path = (
            max(ceil_div(wave_count * panel_count, group_count) * panel_cycles, panels_per_chunk * panel_cycles)
            + wave_count * overhead_cycles
        )
        # Dispatch, and the risk that a preempted thread delays its chunk.
        cycles = critical_path + (chunk_count > 1) * (1500 + 0.1 * panels_per_chunk * panel_cycles)
        cycles += (split_k > 1) * (1000 + 2 * split_k * m * n / lane_count)  # the split-k reduction
        packed_size = panels_per_chunk * nr_vectors * lane_count * round_up(min(k_per_split, KC), lane_count)
        if panels_per_chunk > 1 and packed_size > MAX_PACKED_VECTORS * lane_count:  # packed B would not fit in L2
            cycles *= 2
        return Blocking(
            cycles,
            mr,
            nr_vectors,
            mr * tiles_per_chunk,
            group_count,
            k_per_split,
            split_k,
            chunk_count,
            packed_size,
            costs.uses_amx,
        )

    candidates = sorted({1, *(base * factor for base in (1, THREAD_COUNT) for factor in (2, 4, 8)), THREAD_COUNT})
    min_group_count = ceil_div(panel_count, max(1, MAX_PACKED_VECTORS // (min(k, KC) * nr_vectors)))
    group_counts = {
        min(count, panel_count)
        for count in (*candidates, min_group_count, THREAD_COUNT * ceil_div(min_group_count, THREAD_COUNT))
    }
    split_counts = [count for count in candidates if count == 1 or (batch_size == 1 and k >= 128 * count)]
    if is_b_packed and panel_count * tile_count >= 8 * THREAD_COUNT:  # prefetching needs long runs along k
        split_counts = [1]
    return min(itertools.starmap(estimate_blocking, itertools.product(sorted(group_counts), candidates, split_counts)))
