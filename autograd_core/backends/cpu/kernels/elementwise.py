"""Fuses any elementwise expression into one kernel: activations, their VJPs, normalization and optimizer updates."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES, empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    as_int,
    as_vec,
    ceil_div,
    current_function,
    define_function,
    emit_if,
    emit_loop,
    emit_vector_loop,
    emit_while,
    get_lane_count,
    minimum,
    select,
    use_lane_count,
)
from autograd_core.backends.cpu.kernels.broadcast_plan import (
    COLUMN,
    FULL,
    MIN_CHUNK_SIZE,
    ROW,
    STRIDED,
    BroadcastPlan,
    ElementwiseExpression,
    Signature,
    make_signature,
    trace_expression,
)
from autograd_core.backends.cpu.runtime.launch import (
    CompiledKernel,
    Kernel,
    choose_streaming_chunk_count,
    count_lanes,
    load_array_pointer,
)

INTERLEAVE_FACTOR = 4  # vectors per iteration for a latency-bound expression


def _is_rowwise(roles: Any) -> bool:
    """Whether a vector must stay within one row."""
    return COLUMN in roles or STRIDED in roles


def _map_range(
    start: Int, stop: Int, width: Int, arguments: Any, expression: ElementwiseExpression, roles: Any
) -> None:
    """`arguments` has the operands, then the outputs. With no outputs, the results overwrite the first operands."""

    def compute_vector(offset: Int, count: LaneCount, row: Any = None, column: Any = None) -> None:
        for out, result in zip(
            arguments[len(roles) :] or arguments,
            trace_expression(expression, roles, arguments, offset, row, column, count),
        ):
            out.store(offset, result, count, is_cold=not _is_rowwise(roles))

    if _is_rowwise(roles):
        for row in emit_loop(start // width, stop // width):
            for index, count in emit_vector_loop(0, width):
                compute_vector(row * width + index, count, row, index)
    elif ROW in roles:  # vectors span row boundaries, so that short rows still fill them
        column, advance = Variable(start % width), as_int(get_lane_count()) % width
        for offset, count in emit_vector_loop(start, stop):
            compute_vector(offset, count, column=column.value)
            next_column = column.value + advance
            column.value = select(next_column < width, next_column, next_column - width)
    else:
        _emit_interleaved_loop(start, stop, compute_vector)


def _emit_interleaved_loop(start: Int, stop: Int, compute_vector: Callable[[Int, LaneCount], None]) -> None:
    """Like `emit_vector_loop`, but interleave several vectors if the expression is latency-bound.

    The tail is emitted first, because emitting the expression once is what sets `has_long_dependency_chain`.
    """
    tail_start, interleaved_stop = stop - (stop - start) % get_lane_count(), start
    with emit_if(tail_start < stop):
        compute_vector(tail_start, stop - tail_start)
    if current_function.get().has_long_dependency_chain:
        with use_lane_count(INTERLEAVE_FACTOR * get_lane_count()):
            interleaved_stop = stop - (stop - start) % get_lane_count()
            for offset in emit_loop(start, interleaved_stop, get_lane_count()):
                compute_vector(offset, None)
    for offset in emit_loop(interleaved_stop, tail_start, get_lane_count()):
        compute_vector(offset, None)


@Kernel
def _map_elements(
    chunk: Chunk,
    thread: Int,
    size: Int,
    chunk_size: Int,
    width: Int,
    *arguments: Any,
    expression: ElementwiseExpression,
    roles: Any,
) -> None:
    _map_range(
        minimum(chunk * chunk_size, size), minimum((chunk + 1) * chunk_size, size), width, arguments, expression, roles
    )


@Kernel
def _map_tile(
    tile_offset: Int,
    extent: Int,
    full_mask: Int,
    row_stride: Int,
    width: Int,
    *arguments: Any,
    expression: ElementwiseExpression,
    roles: Any,
) -> None:
    """The GEMM epilogue: apply `expression` to one tile of the result. `extent` is `height << 32 | width`."""
    for start in emit_loop(tile_offset, tile_offset + (extent >> 32) * row_stride, row_stride):
        _map_range(start, start + (extent & 0xFFFFFFFF), width, arguments, expression, roles)


def prefetch_epilogue_operands(job: Pointer, start: Int, count: Int) -> None:
    """Prefetch the arrays of a `_map_tile` job. Its `full_mask` has one bit for each argument with the FULL role."""
    # A job's arguments start at slot 3, and 3 scalars precede the operands.
    full_mask, slot = Variable(job[3]), Variable(6)
    with emit_while(lambda: full_mask.value != 0):
        with emit_if((full_mask.value & 1) != 0):
            array = load_array_pointer(job + slot.value)
            for offset in emit_loop(start, start + count, CACHE_LINE_BYTES // current_function.get().dtype.itemsize):
                array.prefetch(offset)
        full_mask.value, slot.value = full_mask.value >> 1, slot.value + 1


class ElementwisePlan(NamedTuple):
    broadcast_plan: BroadcastPlan
    compiled_kernel: CompiledKernel
    chunk_count: int
    sizes: tuple[int, ...]


@lru_cache(maxsize=1024)
def plan_broadcast(signature: Signature, layout_operand: int | None) -> BroadcastPlan | None:
    """Plan the broadcast. The results have the layout of the operand at index `layout_operand`, if it is given."""
    try:
        broadcast_plan = BroadcastPlan(signature, None if layout_operand is None else signature[layout_operand])
    except NotImplementedError:
        return None
    lane_count = count_lanes(broadcast_plan.dtype)
    broadcast_plan.assign_roles(
        broadcast_plan.choose_outer_rank(), lambda width: width + lane_count * bool(width % lane_count)
    )
    if layout_operand is None:  # otherwise it is an update, whose operands are overwritten
        broadcast_plan.try_strided_roles()
    return broadcast_plan


@lru_cache(maxsize=1024)
def _plan_elementwise(
    expression: ElementwiseExpression,
    signature: Signature,
    result_count: int,
    layout_operand: int | None,
    gemm_row_stride: int = 0,
) -> ElementwisePlan | None:
    if (broadcast_plan := plan_broadcast(signature, layout_operand)) is None:
        return None
    chunk_count = choose_streaming_chunk_count(broadcast_plan.size, MIN_CHUNK_SIZE)
    alignment = broadcast_plan.width if _is_rowwise(broadcast_plan.roles) else 64
    chunk_size = alignment * ceil_div(broadcast_plan.size, alignment * chunk_count)
    full_mask = sum(
        1 << index for index, role in enumerate((*broadcast_plan.roles, *[FULL] * result_count)[:60]) if role == FULL
    )
    kernel = _map_tile if gemm_row_stride else _map_elements
    sizes = (
        (full_mask, gemm_row_stride, broadcast_plan.width)
        if gemm_row_stride
        else (broadcast_plan.size, chunk_size, broadcast_plan.width)
    )
    argument_types = (*[int] * len(sizes), *broadcast_plan.argument_types, *[np.ndarray] * result_count)
    compiled_kernel = kernel.compile(
        broadcast_plan.dtype, argument_types, expression=expression, roles=broadcast_plan.roles
    )
    return None if compiled_kernel is None else ElementwisePlan(broadcast_plan, compiled_kernel, chunk_count, sizes)


def run_elementwise(
    expression: ElementwiseExpression,
    operands: Sequence[Any],
    result_count: int = 1,
    layout_operand: int | None = None,
    gemm_row_stride: int = 0,
) -> list[np.ndarray] | None:
    """Return the `result_count` results of `expression(*operands)`, or None if unsupported.

    With a nonzero `gemm_row_stride`, the launch is the epilogue of a GEMM whose result has that row stride.
    """
    if (
        plan := _plan_elementwise(expression, make_signature(operands), result_count, layout_operand, gemm_row_stride)
    ) is None:
        return None
    broadcast_plan, compiled_kernel, chunk_count, sizes = plan
    _keep_alive, packed_arguments = broadcast_plan.prepare_operands(operands)
    results = [empty(broadcast_plan.shape, broadcast_plan.dtype, broadcast_plan.strides) for _ in range(result_count)]
    compiled_kernel.run(chunk_count, (*sizes, *packed_arguments, *map(id, results)))
    return results


def find_epilogue_operands(operands: Sequence[Any], layout_operand: int | None) -> list[np.ndarray]:
    """Return the operands that an epilogue could read tile by tile, without a layout conversion."""
    broadcast_plan = plan_broadcast(make_signature(operands), layout_operand)
    if broadcast_plan is None or _is_rowwise(broadcast_plan.roles):
        return []
    full_operands = [
        x for x, role in zip(operands, broadcast_plan.roles) if role == FULL and x.shape == broadcast_plan.shape
    ]
    return [x for x in full_operands if x.transpose(broadcast_plan.order).flags.c_contiguous]


@lru_cache(maxsize=1024)
def can_trace_elementwise(expression: ElementwiseExpression, is_mask: tuple[bool, ...], dtype: np.dtype[Any]) -> bool:
    """Return whether Vec supports every operation that `expression` uses."""
    with define_function(ir.Module(), "trial", [], dtype):
        try:
            results = expression(*[as_vec(1) > 0 if mask else as_vec(1) for mask in is_mask])
        except (NotImplementedError, TypeError, AttributeError, ValueError):
            return False
    return all(isinstance(result, Vec) for result in results)


def evaluate_elementwise(expression: ElementwiseExpression, operands: Sequence[Any]) -> np.ndarray | None:
    """Return `expression(*operands)`, or None if unsupported."""
    results = run_elementwise(expression, operands)
    return None if results is None else results[0]


def add_bias(x: np.ndarray, bias: np.ndarray | None) -> Any:
    return x if bias is None else evaluate_elementwise(operator.add, (x, bias))


@lru_cache(maxsize=1024)
def _plan_update(expression: ElementwiseExpression, signature: Signature, updated_count: int) -> ElementwisePlan | None:
    if (broadcast_plan := plan_broadcast(signature, 0)) is None:
        return None
    expected = (broadcast_plan.shape, broadcast_plan.dtype, FULL)
    are_all_full = all(
        (*spec[::2], role) == expected for spec, role in zip(signature[:updated_count], broadcast_plan.roles)
    )
    return _plan_elementwise(expression, signature, 0, 0) if are_all_full else None


def update_in_place(expression: ElementwiseExpression, operands: Sequence[Any], updated_count: int) -> bool:
    """Overwrite the first `updated_count` operands with `expression(*operands)`. Return False if unsupported."""
    if (plan := _plan_update(expression, make_signature(operands), updated_count)) is None:
        return False
    broadcast_plan, compiled_kernel, chunk_count, sizes = plan
    prepared, packed_arguments = broadcast_plan.prepare_operands(operands)
    compiled_kernel.run(chunk_count, (*sizes, *packed_arguments))
    for index in range(updated_count):
        if prepared[index] is not operands[index]:  # its layout differed, so the kernel updated a copy
            operands[index][...] = prepared[index]
    return True
