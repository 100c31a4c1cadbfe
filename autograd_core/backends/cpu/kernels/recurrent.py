"""A recurrent layer's whole sequence in one launch.

Samples are independent, so each thread runs all the time steps for its part of the batch.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Int,
    LaneCount,
    Pointer,
    Vec,
    as_int,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    select,
)
from autograd_core.backends.cpu.gemm.small_gemm import Matrix, PackedMatrix, get_workspace_size
from autograd_core.backends.cpu.kernels.layout import get_bias_or_zeros, to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count, get_workspace
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT


class SequenceChunk:
    """The samples of one chunk. A row of gates or of states is a concatenation of `hidden_size`-element segments."""

    def __init__(self, chunk: Chunk, sizes: tuple[Int, ...], cell: Any) -> None:
        self.workspace_size, self.step_count, self.batch_size, self.hidden_size = sizes
        self.first_sample, stop_sample = chunk.get_bounds(self.batch_size)
        self.sample_count = stop_sample - self.first_sample
        self.gate_width = cell.gate_count * self.hidden_size
        self.state_width = cell.state_count * self.hidden_size

    def get_step_rows(self, step: Int | int, array: Pointer, width: Int) -> Matrix:
        """Return this chunk's rows of a [step, sample, width] array."""
        return Matrix(array + (self.batch_size * step + self.first_sample) * width, width)

    def iterate_units(self) -> Iterator["UnitVector"]:
        for row in emit_loop(self.sample_count):
            for first, count in emit_vector_loop(0, self.hidden_size):
                yield UnitVector(row, first, count, self.hidden_size)


class UnitVector(NamedTuple):
    """One vector of hidden units of one sample."""

    row: Int
    first_unit: Int
    active_lanes: LaneCount
    hidden_size: Int

    def load(self, matrix: Matrix, segment_count: int) -> list[Vec]:
        return [
            matrix.get_pointer(self.row, self.first_unit).load(segment * self.hidden_size, self.active_lanes)
            for segment in range(segment_count)
        ]

    def store(self, matrix: Matrix, values: Any) -> None:
        for segment, value in enumerate(values):
            matrix.get_pointer(self.row, self.first_unit).store(segment * self.hidden_size, value, self.active_lanes)


@Kernel
def _run_recurrence(
    chunk: Chunk, thread: Int, workspace: Pointer, *arguments: Any, cell: Any, saves_projection: bool
) -> None:
    """`out` has the states and then, with `saves_projection`, the hidden projections."""
    input_projection, initial_state, w, bias, out, *sizes = arguments
    layer = SequenceChunk(chunk, tuple(sizes), cell)
    weights = PackedMatrix(
        workspace + thread * layer.workspace_size,
        Matrix(w, layer.hidden_size),
        layer.hidden_size,
        layer.gate_width,
        is_transposed=True,
    )
    for t in emit_loop(layer.step_count):
        previous_state = layer.get_step_rows(
            0, select(t == 0, initial_state, out + (t - 1) * layer.batch_size * layer.state_width), layer.state_width
        )
        projection = weights.multiply(previous_state, layer.sample_count)
        for units in layer.iterate_units():
            biases = units.load(Matrix(bias, as_int(0)), cell.gate_count)
            hidden_projection = [x + b for x, b in zip(units.load(projection, cell.gate_count), biases)]
            if saves_projection:
                projections = out + layer.step_count * layer.batch_size * layer.state_width
                units.store(layer.get_step_rows(t, projections, layer.gate_width), hidden_projection)
            inputs = units.load(layer.get_step_rows(t, input_projection, layer.gate_width), cell.gate_count)
            new_state = cell.step(None, inputs, hidden_projection, units.load(previous_state, cell.state_count))
            units.store(layer.get_step_rows(t, out, layer.state_width), new_state)


@Kernel
def _backpropagate_recurrence(chunk: Chunk, thread: Int, workspace: Pointer, *arguments: Any, cell: Any) -> None:
    """Backpropagate through time.

    `out` stacks the gradients of the hidden projections, those of the input projections if they differ, and one more
    matrix, which carries the state gradient between steps and ends as the gradient of the initial state.
    """
    input_projection, hidden_projection, previous_state, g, w, out, *sizes = arguments
    layer = SequenceChunk(chunk, tuple(sizes), cell)
    weights = PackedMatrix(
        workspace + thread * layer.workspace_size,
        Matrix(w, layer.hidden_size),
        layer.gate_width,
        layer.hidden_size,
        is_transposed=False,
    )
    d_state_projected = weights.result
    d_state_direct = layer.get_step_rows(cell.gradient_count * layer.step_count, out, layer.gate_width)
    for matrix in d_state_projected, d_state_direct:
        matrix.start.fill_zeros(0, layer.sample_count * matrix.row_stride)
    for iteration in emit_loop(layer.step_count):
        t = layer.step_count - 1 - iteration
        d_hidden_projection, d_input_projection = (
            layer.get_step_rows(step, out, layer.gate_width) for step in (t, layer.step_count + t)
        )
        for units in layer.iterate_units():
            gates = [
                units.load(layer.get_step_rows(t, x, layer.gate_width), cell.gate_count)
                for x in (input_projection, hidden_projection)
            ]
            states = [
                units.load(layer.get_step_rows(t, x, layer.state_width), cell.state_count) for x in (previous_state, g)
            ]
            results = cell.vjp(
                None, *gates, *states, units.load(d_state_direct, cell.state_count), units.load(d_state_projected, 1)
            )
            units.store(d_hidden_projection, results[: cell.gate_count])
            units.store(d_state_direct, results[cell.gate_count : cell.gate_count + cell.state_count])
            units.store(d_input_projection, results[cell.gate_count + cell.state_count :])
        weights.multiply(d_hidden_projection, layer.sample_count)
    for units in layer.iterate_units():
        units.store(d_state_direct, [units.load(d_state_direct, 1)[0] + units.load(d_state_projected, 1)[0]])


@lru_cache(maxsize=256)
def _plan_recurrence(
    step_count: int, batch_size: int, gate_width: int, hidden_size: int, dtype: np.dtype[Any]
) -> tuple[int, int]:
    """Return the chunk count, and the workspace size of one chunk."""
    chunk_count = choose_chunk_count(
        step_count * batch_size * gate_width * max(hidden_size, 32), 1 << 18, min(THREAD_COUNT, ceil_div(batch_size, 4))
    )
    sample_count = ceil_div(batch_size, chunk_count)
    return chunk_count, max(
        get_workspace_size(sample_count, hidden_size, gate_width, dtype),
        get_workspace_size(sample_count, gate_width, hidden_size, dtype),
    )


def _launch_kernel(
    kernel: Kernel, cell: Any, w: np.ndarray, inputs: tuple[np.ndarray, ...], out: np.ndarray, **options: Any
) -> np.ndarray:
    (step_count, batch_size, gate_width), hidden_size, dtype = inputs[0].shape, w.shape[1], w.dtype
    chunk_count, workspace_size = _plan_recurrence(step_count, batch_size, gate_width, hidden_size, dtype)
    kernel(
        dtype,
        chunk_count,
        get_workspace(workspace_size, dtype),
        *map(to_row_major, inputs),
        out,
        workspace_size,
        step_count,
        batch_size,
        hidden_size,
        cell=cell,
        **options,
    )
    return out


def recurrence_forward(
    input_projection: np.ndarray, initial_state: np.ndarray, w: np.ndarray, b: Any, cell: Any, saves_projection: bool
) -> np.ndarray:
    shape = len(input_projection), *initial_state.shape
    out = empty((math.prod(shape) + input_projection.size,) if saves_projection else shape, w.dtype)
    inputs = input_projection, initial_state, w, get_bias_or_zeros(b, len(w), w.dtype)
    return _launch_kernel(_run_recurrence, cell, w, inputs, out, saves_projection=saves_projection)


def recurrence_backward(cell: Any, w: np.ndarray, input_projection: np.ndarray, *others: np.ndarray) -> np.ndarray:
    out = empty((cell.gradient_count * len(input_projection) + 1, *input_projection.shape[1:]), w.dtype)
    return _launch_kernel(_backpropagate_recurrence, cell, w, (input_projection, *others, w), out)
