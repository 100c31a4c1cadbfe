"""Cross-lane operations: masks, shuffles, horizontal reductions and transposition."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir

from autograd_core.backends.cpu.builder.control import Variable, emit_loop
from autograd_core.backends.cpu.builder.function import I32, current_function, emit_splat, get_builder, get_lane_count
from autograd_core.backends.cpu.builder.values import Int, LaneCount, Vec, minimum, select


def make_lane_indices(element_type: ir.Type) -> ir.Value:
    return ir.Constant(ir.VectorType(element_type, get_lane_count()), list(range(get_lane_count())))


def make_tail_mask(count: Int) -> Vec:
    """Return a mask that is true in the first `count` lanes. `count` may be negative or exceed the lane count."""
    clamped = get_builder().trunc(minimum(count, get_lane_count()).ir, I32)
    return Vec(get_builder().icmp_signed("<", make_lane_indices(I32), emit_splat(clamped)))


def make_lane_mask(lane: Int) -> Vec:
    """Return a mask that is true only in `lane`. It is all false if `lane` is out of range."""
    return make_tail_mask(lane + 1) ^ make_tail_mask(lane)


def fill_inactive_lanes(count: LaneCount, x: Vec, fill_value: float) -> Vec:
    """Return `x` in the first `count` lanes, and `fill_value` in the others."""
    return x if count is None else select(make_tail_mask(count), x, fill_value)


def is_any_lane_set(mask: Vec) -> Int:
    bits = get_builder().bitcast(mask.ir, ir.IntType(get_lane_count()))
    return Int(get_builder().icmp_unsigned("!=", bits, bits.type(0)))


def shuffle_lanes(a: Vec, b: Vec, lane_indices: list[int]) -> Vec:
    """Return the lanes at `lane_indices` of the concatenation of `a` and `b`."""
    return Vec(
        get_builder().shuffle_vector(a.ir, b.ir, ir.Constant(ir.VectorType(I32, len(lane_indices)), lane_indices))
    )


def resize_splat(x: Vec) -> Vec:
    """Return `x`, whose lanes are equal, with the lane count of the enclosing `use_lane_count` block."""
    return shuffle_lanes(x, x, [0] * get_lane_count())


def transpose_vectors(rows: list[Vec]) -> list[Vec]:
    """Transpose a square matrix of vectors: first by 16-byte blocks, then within blocks, where shuffles are cheap."""
    lane_count, block_lanes = get_lane_count(), 16 // current_function.get().dtype.itemsize
    rows, bit = list(rows), lane_count // 2
    while bit >= block_lanes:  # swap the off-diagonal blocks
        low_indices = [lane if not lane & bit else lane_count + lane - bit for lane in range(lane_count)]
        for row in (row for row in range(lane_count) if not row & bit):
            pair = rows[row], rows[row + bit]
            rows[row] = shuffle_lanes(*pair, low_indices)
            rows[row + bit] = shuffle_lanes(*pair, [lane + bit for lane in low_indices])
        bit //= 2
    half = block_lanes // 2
    low_indices = [
        lane // block_lanes * block_lanes + lane % block_lanes // 2 + lane % 2 * lane_count
        for lane in range(lane_count)
    ]
    shuffle_masks = low_indices, [lane + half for lane in low_indices]
    for _ in range(block_lanes.bit_length() - 1):  # interleave the two halves of each block of rows
        first_rows = [row for row in range(lane_count) if not row & half]
        rows = [shuffle_lanes(rows[row], rows[row + half], indices) for row in first_rows for indices in shuffle_masks]
    return rows


def reduce_lanes(combine: Any, x: Vec) -> Vec:
    """Reduce the lanes of `x` with `combine`, and broadcast the result to every lane."""
    for bit in range(get_lane_count().bit_length() - 1):
        x = combine(x, shuffle_lanes(x, x, [lane ^ 1 << bit for lane in range(get_lane_count())]))
    return x


def reduce_row(
    combine: Any, identity: float, width: Int, compute_term: Callable[[Int, LaneCount], Vec], accumulator_count: int = 1
) -> Vec:
    """Reduce `compute_term(offset, count)` over `width` elements, and broadcast the result to every lane.

    For cheap terms, an `accumulator_count` above 1 hides the latency of `combine`.
    """
    accumulators = [Variable(identity) for _ in range(accumulator_count)]
    unrolled_stop = width - width % (accumulator_count * get_lane_count())
    for offset in emit_loop(0, unrolled_stop, accumulator_count * get_lane_count()):
        for index, accumulator in enumerate(accumulators):
            accumulator.value = combine(accumulator.value, compute_term(offset + index * get_lane_count(), None))
    result = Variable(reduce(combine, [accumulator.value for accumulator in accumulators]))
    for offset in emit_loop(unrolled_stop, width, get_lane_count()):
        result.value = combine(
            result.value, fill_inactive_lanes(width - offset, compute_term(offset, width - offset), identity)
        )
    return reduce_lanes(combine, result.value)


class Float64Accumulator:
    """A sum of Vecs that is accumulated in float64."""

    def __init__(self) -> None:
        self._vector_type = ir.VectorType(ir.DoubleType(), get_lane_count())
        self._total = Variable(Vec(self._vector_type(None)))

    def add(self, x: Vec) -> None:
        self._total.value = Vec(get_builder().fadd(self._total.value.ir, get_builder().fpext(x.ir, self._vector_type)))

    @property
    def value(self) -> Vec:
        return Vec(get_builder().fptrunc(self._total.value.ir, current_function.get().vector_type))
