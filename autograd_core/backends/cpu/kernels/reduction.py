"""Sums of elementwise expressions, without materializing the terms: bias gradients, batch statistics and totals."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    fill_inactive_lanes,
    get_lane_count,
    minimum,
    reduce_lanes,
    select,
)
from autograd_core.backends.cpu.kernels.broadcast_plan import (
    COLUMN,
    MIN_CHUNK_SIZE,
    BroadcastPlan,
    ElementwiseExpression,
    Signature,
    make_signature,
    trace_expression,
)
from autograd_core.backends.cpu.kernels.copy import Sizes, sum_strided
from autograd_core.backends.cpu.runtime.launch import CompiledKernel, Kernel, choose_streaming_chunk_count
from autograd_core.backends.strides import compute_dense_strides

ROWS_PER_BLOCK = 16  # rows accumulated in registers; small, so that reads are nearly sequential
MAX_PARTIAL_SUM_ROWS = 512  # partial sums are added in float64, so the error does not grow with the size


def _compute_terms(
    expression: ElementwiseExpression, roles: Any, arguments: Any, offset: Int, row: Any, column: Int, count: LaneCount
) -> list[Vec]:
    """Evaluate `expression`, and store its trailing results. `arguments` has the operands, then those outputs."""
    results = trace_expression(expression, roles, arguments, offset, row, column, count)
    outputs = arguments[len(roles) :]
    for out, result in zip(outputs[::-1], results[::-1]):
        out.store(offset, result, count, is_cold=True)
    return results


@Kernel
def _sum_columns(
    chunk: Chunk,
    thread: Int,
    partials: Pointer,
    size: Int,
    width: Int,
    chunk_size: Int,
    *arguments: Any,
    expression: ElementwiseExpression,
    roles: Any,
    sum_count: int,
) -> None:
    """Compute partials[chunk, term, column] over `chunk_size` elements in rows of `width`; the last may be partial."""
    chunk_sums = partials + chunk * sum_count * width
    chunk_sums.fill_zeros(0, sum_count * width)
    start, stop = chunk * chunk_size, minimum((chunk + 1) * chunk_size, size)
    tail_start = stop - (stop - start) % width
    for block_start in emit_loop(start, tail_start + ROWS_PER_BLOCK * width, ROWS_PER_BLOCK * width):
        # One extra iteration handles the partial last row.
        is_tail = block_start >= tail_start
        first, column_count = select(is_tail, tail_start, block_start), select(is_tail, stop - tail_start, width)
        last = select(is_tail, stop, minimum(block_start + ROWS_PER_BLOCK * width, tail_start))
        for column, count in emit_vector_loop(0, column_count):
            accumulators = [Variable(0.0) for _ in range(sum_count)]
            for offset in emit_loop(first + column, last, width):
                for accumulator, term in zip(
                    accumulators, _compute_terms(expression, roles, arguments, offset, None, column, count)
                ):
                    accumulator.value = accumulator.value + term
            for index, accumulator in enumerate(accumulators):
                chunk_sums.accumulate(index * width + column, accumulator.value, count)


@Kernel
def _sum_rows(
    chunk: Chunk,
    thread: Int,
    partials: Pointer,
    row_count: Int,
    width: Int,
    *arguments: Any,
    expression: ElementwiseExpression,
    roles: Any,
    sum_count: int,
) -> None:
    """Compute partials[term, row]."""
    for row in chunk.emit_loop(row_count):
        totals = [Variable(0.0) for _ in range(sum_count)]
        for start in emit_loop(0, width, 64 * get_lane_count()):  # two-level summation limits rounding error
            accumulators = [Variable(0.0) for _ in totals]
            for column, count in emit_vector_loop(start, minimum(start + 64 * get_lane_count(), width)):
                for accumulator, term in zip(
                    accumulators, _compute_terms(expression, roles, arguments, row * width + column, row, column, count)
                ):
                    accumulator.value = accumulator.value + fill_inactive_lanes(count, term, 0.0)
            for total, accumulator in zip(totals, accumulators):
                total.value = total.value + accumulator.value
        for index, total in enumerate(totals):
            partials.store_scalar(index * row_count + row, reduce_lanes(np.add, total.value))


def _get_vectorized_width(column_count: int) -> int:
    """Return a multiple of `column_count` that fills whole vectors, so that narrow rows are processed together."""
    return column_count if column_count > 64 else math.lcm(column_count, 16)


class ReductionPlan(NamedTuple):
    broadcast_plan: BroadcastPlan
    compiled_kernel: CompiledKernel | None
    chunk_count: int
    sizes: Sizes
    partials_shape: Sizes
    remaining_axes: Sizes  # the axes of the partial sums that are still to be reduced
    shape: Sizes
    strides: Sizes


@lru_cache(maxsize=1024)
def _plan_reduction(
    expression: ElementwiseExpression, signature: Signature, axes: Sizes, sum_count: int, stored_count: int
) -> ReductionPlan | None:
    try:
        broadcast_plan = BroadcastPlan(signature)
    except NotImplementedError:
        return None
    shape, size, dtype = broadcast_plan.shape, broadcast_plan.size, broadcast_plan.dtype
    is_summed = [axis in axes for axis in broadcast_plan.axes]
    sizes: Sizes
    partials_shape: Sizes
    remaining_axes: Sizes
    if is_summed == sorted(is_summed, reverse=True):  # only outer axes are reduced
        broadcast_plan.assign_roles(is_summed.count(True), _get_vectorized_width)
        kernel, width = _sum_columns, _get_vectorized_width(broadcast_plan.width)
        row_count = ceil_div(size, width)
        chunk_size = width * min(
            MAX_PARTIAL_SUM_ROWS,
            ceil_div(row_count, choose_streaming_chunk_count(size, 2 * MIN_CHUNK_SIZE, max(1, row_count // 8))),
        )
        chunk_count, sizes = ceil_div(size, chunk_size), (size, width, chunk_size)
        partials_shape = (chunk_count, sum_count, width // broadcast_plan.width, broadcast_plan.width)
        remaining_axes = (0, 2)
        if COLUMN in broadcast_plan.roles:
            return None
    else:  # reduce each row, and then any outer axes
        outer_rank = len(is_summed) - is_summed[::-1].index(False)
        broadcast_plan.assign_roles(outer_rank)
        kernel, row_count = _sum_rows, size // broadcast_plan.width
        chunk_count = choose_streaming_chunk_count(size, MIN_CHUNK_SIZE, row_count)
        sizes = (row_count, broadcast_plan.width)
        partials_shape = (sum_count, *(shape[a] for a in broadcast_plan.axes[:outer_rank]))
        remaining_axes = tuple(1 + position for position in range(outer_rank) if is_summed[position])
        if not 1 < broadcast_plan.width <= 1 << 16:
            return None
    argument_types = (np.ndarray, *[int] * len(sizes), *broadcast_plan.argument_types, *[np.ndarray] * stored_count)
    compiled_kernel = kernel.compile(
        dtype, argument_types, expression=expression, roles=broadcast_plan.roles, sum_count=sum_count
    )
    if all(partials_shape[axis] == 1 for axis in remaining_axes):
        remaining_axes = ()
    out_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    strides = compute_dense_strides(out_shape, dtype.itemsize, broadcast_plan.order)
    return ReductionPlan(
        broadcast_plan, compiled_kernel, chunk_count, sizes, partials_shape, remaining_axes, out_shape, strides
    )


def reduce_sums(
    expression: ElementwiseExpression, operands: Sequence[Any], axes: Sizes, sum_count: int = 1, stored_count: int = 0
) -> list[np.ndarray] | None:
    """Sum the first `sum_count` results of `expression(*operands)` over `axes`, which are kept with size 1.

    The next `stored_count` results are returned unreduced, after the sums. Return None if unsupported.
    """
    if (
        plan := _plan_reduction(expression, make_signature(operands), axes, sum_count, stored_count)
    ) is None or plan.compiled_kernel is None:
        return None
    broadcast_plan = plan.broadcast_plan
    _keep_alive, packed_arguments = broadcast_plan.prepare_operands(operands)
    partials = empty(plan.partials_shape, broadcast_plan.dtype)
    outputs = [empty(broadcast_plan.shape, broadcast_plan.dtype, broadcast_plan.strides) for _ in range(stored_count)]
    plan.compiled_kernel.run(plan.chunk_count, (id(partials), *plan.sizes, *packed_arguments, *map(id, outputs)))
    summed = sum_strided(partials, plan.remaining_axes) if plan.remaining_axes else partials
    byte_offsets = range(0, summed.nbytes, summed.nbytes // sum_count)
    return [*(np.ndarray(plan.shape, summed.dtype, summed, offset, plan.strides) for offset in byte_offsets), *outputs]
