"""Expressions that are evaluated per row and may take row means: layer norm, the softmax VJP and recurrent cells."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import Chunk, Int, LaneCount, Pointer, Vec, as_vec, emit_vector_loop, reduce_row
from autograd_core.backends.cpu.kernels.broadcast_plan import ElementwiseExpression, Signature, make_signature
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count


class PendingMean(Exception):
    """Interrupts tracing at a mean that has not been computed yet. Its argument is the term to average."""


@lru_cache(maxsize=256)
def _count_means_and_results(expression: ElementwiseExpression, segment_counts: tuple[int, ...]) -> tuple[int, int]:
    """Return the number of means that `expression` takes, and its number of results."""
    means: list[float] = []

    def get_mean(term: float) -> float:
        means.append(term)
        return 1.0

    results = expression(
        get_mean, *[[1.0] * segment_count if segment_count else 1.0 for segment_count in segment_counts]
    )
    return len(means), len(results)


@Kernel
def _map_rows(
    chunk: Chunk,
    thread: Int,
    out: Pointer,
    row_count: Int,
    width: Int,
    inverse_width: Vec,
    *arguments: Any,
    expression: ElementwiseExpression,
    segment_counts: Any,
) -> None:
    """Evaluate `expression` for each row, with one extra traversal of the row per mean.

    `arguments` has the operands, then their row strides. A row of operand i has `segment_counts[i]` segments of `width`
    elements; a count of 0 denotes a scalar.
    """
    mean_count, result_count = _count_means_and_results(expression, segment_counts)

    def trace_vector(row: Int, known_means: list[Vec], offset: Int, count: LaneCount) -> Any:
        remaining = known_means[::-1]

        def get_mean(term: Vec) -> Vec:
            if not remaining:
                raise PendingMean(term)
            return remaining.pop()

        operands = [
            [source.load(row * stride + segment * width + offset, count) for segment in range(segment_count)]
            if segment_count
            else source
            for source, stride, segment_count in zip(arguments, arguments[len(segment_counts) :], segment_counts)
        ]
        try:
            return expression(get_mean, *operands)
        except PendingMean as pending:
            return pending.args[0]

    for row in chunk.emit_loop(row_count):
        means: list[Vec] = []
        for _ in range(mean_count):
            means.append(
                reduce_row(np.add, 0.0, width, partial(trace_vector, row, means), accumulator_count=4) * inverse_width
            )
        for offset, count in emit_vector_loop(0, width):
            for index, result in enumerate(trace_vector(row, means, offset, count)):
                out.store((row * result_count + index) * width + offset, as_vec(result), count)


@lru_cache(maxsize=1024)
def _plan_rowwise(expression: ElementwiseExpression, width: int, signature: Signature) -> tuple[Any, ...]:
    """Return (kernel, chunk count, result shape, row count, indices of the operands to copy, row strides)."""
    (*batch_shape, _), _, dtype = signature[0]
    array_specs = {index: spec for index, spec in enumerate(signature) if type(spec) is tuple}
    copied_indices = [
        index for index, (shape, strides, _) in array_specs.items() if len(shape) != 2 or strides[1] != dtype.itemsize
    ]
    segment_counts = tuple(
        array_specs[index][0][-1] // width if index in array_specs else 0 for index in range(len(signature))
    )
    row_strides = [
        segment_count * width
        if index in copied_indices or not segment_count
        else signature[index][1][0] // dtype.itemsize
        for index, segment_count in enumerate(segment_counts)
    ]
    operand_types = [np.ndarray if segment_count else float for segment_count in segment_counts]
    argument_types = (np.ndarray, int, int, float, *operand_types, *[int] * len(row_strides))
    row_count, out_width = math.prod(batch_shape), _count_means_and_results(expression, segment_counts)[1] * width
    compiled_kernel = _map_rows.compile(dtype, argument_types, expression=expression, segment_counts=segment_counts)
    return (
        compiled_kernel,
        choose_chunk_count(row_count * out_width, 4096, row_count),
        (*batch_shape, out_width),
        row_count,
        copied_indices,
        row_strides,
    )


def evaluate_rowwise(expression: ElementwiseExpression, width: int, *operands: Any) -> np.ndarray:
    """Evaluate `expression` on rows that consist of `width`-element segments, as defined in `ops/rowwise.py`."""
    compiled_kernel, chunk_count, shape, row_count, copied_indices, row_strides = _plan_rowwise(
        expression, width, make_signature(operands)
    )
    prepared = list(operands)
    for index in copied_indices:
        prepared[index] = to_row_major(prepared[index])
    out = empty(shape, prepared[0].dtype)
    packed_arguments = [id(x) if type(x) is np.ndarray else x for x in prepared]
    compiled_kernel.run(chunk_count, (id(out), row_count, width, 1 / width, *packed_arguments, *row_strides))
    return out
