"""Matrix products, and the choice of a tiling for any contraction."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cuda import driver
from autograd_core.backends.cuda.lazy import LazyArray, as_lazy, broadcast_to, register_lowering
from autograd_core.backends.cuda.nodes import (
    BLOCK_SIZE,
    Contraction,
    Factor,
    LibraryProduct,
    Node,
    Pointwise,
    Shape,
    Tiling,
    copy_node,
    round_up_to_power_of_two,
)
from autograd_core.backends.cuda.symbolic import ZERO, Index, Indices
from autograd_core.backends.cuda.writer import Writer
from autograd_core.dtypes import is_boolean, is_floating

# cuBLAS is faster from here on, although its operands are copied and it takes no epilogue.
MIN_LIBRARY_MULTIPLY_ADDS, MIN_LIBRARY_SIZE = 1 << 31, 256
TILE_SHAPES = [  # (m, n, thread_m)
    (8, 8, 4), (8, 16, 4), (16, 8, 4), (16, 16, 4), (16, 32, 4), (32, 16, 4), (32, 32, 4), (8, 32, 4), (32, 8, 4),
    (8, 128, 4), (128, 8, 4), (16, 64, 4), (16, 128, 4), (32, 64, 4), (64, 32, 4), (64, 64, 4),
    (32, 64, 8), (64, 64, 8), (32, 128, 8), (64, 128, 8), (128, 64, 8),
]  # fmt: skip


def list_tilings(sizes: Shape, itemsize: int) -> list[Tiling]:
    """The tilings that fit the registers and the 48 KiB of static shared memory."""
    k, tilings = sizes[3], []
    for m, n, thread_m in TILE_SHAPES:
        if thread_m * itemsize > 32:
            continue
        min_depth = max(BLOCK_SIZE // min(m, n, 32), Tiling(m, n, 0, thread_m, 1, k).slice_count)
        max_depth = round_up_to_power_of_two(16384 // itemsize // (m + n) + 1) // 2
        depth = max(min(round_up_to_power_of_two(k), max_depth), min_depth)
        step_count = -(-k // depth)
        for steps in sorted({-(-step_count // 2**power) for power in range(10)}):
            tilings.append(Tiling(m, n, depth, thread_m, -(-step_count // steps), steps * depth))
    return tilings


def estimate_cycles(tiling: Tiling, sizes: Shape, load_cost: int, multiprocessor_count: int) -> float:
    """A model of the time of a contraction, in cycles. Its constants are estimates, not measurements."""
    batch_count, m, n, _ = sizes
    block_count = batch_count * tiling.split_count * -(-m // tiling.m) * -(-n // tiling.n)
    blocks_each = -(-block_count // multiprocessor_count)
    load_count = (tiling.m + tiling.n) * tiling.k / BLOCK_SIZE
    issue = 2 * (tiling.k / tiling.slice_count * (tiling.thread_m * 4 + 6) + load_count * load_cost)
    step = max(blocks_each * max(issue, 30 * load_count), -(-blocks_each // 2) * (600 + issue / 2))
    cycles = tiling.split_k // tiling.k * step + blocks_each * (300 + tiling.m * tiling.n / 8)
    if tiling.split_count > 1:  # a second launch adds up the partial results
        cycles += 3500 + tiling.split_count * batch_count * m * n / (4 * multiprocessor_count)
    return cycles


@lru_cache(maxsize=4096)
def choose_tiling(sizes: Shape, itemsize: int, load_cost: int) -> Tiling:
    count = driver.get_device_properties().multiprocessor_count
    return min(list_tilings(sizes, itemsize), key=lambda tiling: estimate_cycles(tiling, sizes, load_cost, count))


def contract(
    name: str,
    factors: tuple[Factor, Factor],
    sizes: Shape,
    shape: Shape,
    locate: Callable[[Index, Index, Index], Indices],
    load_cost: int = 5,
) -> LazyArray:
    """See `Contraction`. Consecutive n should be adjacent in the result. `load_cost` counts instructions."""
    dtype = factors[0].source.dtype
    if is_boolean(dtype) or dtype.itemsize < 4 or factors[1].source.dtype != dtype:
        raise NotImplementedError(f"no CUDA lowering for {name} with dtypes {dtype} and {factors[1].source.dtype}")
    tiling, sources = choose_tiling(sizes, dtype.itemsize, load_cost), tuple(factor.source for factor in factors)
    node = Contraction((tiling.split_count, *shape), dtype, sources, factors, sizes, locate, tiling, name)
    return LazyArray(node).sum(0, dtype) if tiling.split_count > 1 else LazyArray(node).reshape(shape)


class _NonViews:
    def __contains__(self, node: Any) -> bool:
        return not isinstance(node, Pointwise) or bool(node.name)


def _is_k_major(node: Node) -> bool:
    """For a node of shape (batch, outer, k): whether a step along k moves less far in memory than one along outer."""

    def find_offset(outer: int, k: int) -> int:
        writer = Writer(_NonViews())
        writer.load(node, (ZERO, ZERO + outer, ZERO + k))
        return sum(index.offset for indices in writer.reads.values() for index in indices)

    if 1 in node.shape[1:]:
        return node.shape[1] == 1
    origin = find_offset(0, 0)
    return abs(find_offset(0, 1) - origin) <= abs(find_offset(1, 0) - origin)


def _make_factor(matrices: LazyArray) -> Factor:
    node = matrices.node
    return Factor(node, lambda writer, *index: writer.load(node, index), _is_k_major(node))


@register_lowering(np.matmul)
def matmul(left: Any, right: Any) -> LazyArray:
    dtype = np.promote_types(left.dtype, right.dtype)
    a, b = as_lazy(left, dtype), as_lazy(right, dtype)
    a, b = a[None] if a.ndim == 1 else a, b[None] if b.ndim == 1 else b.mT
    (m, k), n = a.shape[-2:], b.shape[-2]
    if b.shape[-1] != k:
        raise ValueError(
            f"matmul: the inner dims of shapes {left.shape} and {right.shape} differ, {k} and {b.shape[-1]}"
        )
    batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast_to(x, batch_shape + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    sizes, factors = (len(a), m, n, k), (_make_factor(a), _make_factor(b))
    if is_floating(dtype) and math.prod(sizes) >= MIN_LIBRARY_MULTIPLY_ADDS and min(m, n, k) >= MIN_LIBRARY_SIZE:
        sources = tuple(copy_node((x if factor.is_k_major else x.mT).node) for x, factor in zip((a, b), factors))
        is_transposed = not factors[0].is_k_major, factors[1].is_k_major
        product = LazyArray(LibraryProduct(sizes[:3], dtype, sources, is_transposed)).copy()
    else:
        product = contract("matmul", factors, sizes, sizes[:3], lambda *index: index)
    return product.reshape(batch_shape + (m,) * (left.ndim > 1) + (n,) * (right.ndim > 1))
