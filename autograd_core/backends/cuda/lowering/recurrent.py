"""A recurrent layer as one kernel, in which a block runs one sample through all the steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.cuda.lazy import LazyArray, as_lazy, make_full
from autograd_core.backends.cuda.lowering.indexing import concatenate, flip, pad
from autograd_core.backends.cuda.nodes import BLOCK_SIZE, Recurrence, copy_node, round_up_to_power_of_two

MAX_UNIT_COUNT = BLOCK_SIZE  # a thread for each; larger layers run a matrix product for each step


def _scan(step: Callable[..., Any], unit_count: int, matrix: Any, initial: Any, *sequences: Any) -> LazyArray:
    depth, width = matrix.shape
    lane_count = round_up_to_power_of_two(-(-width // 4))  # a thread computes four columns
    padded = pad(as_lazy(matrix), [(0, -depth % (BLOCK_SIZE // lane_count)), (0, 4 * lane_count - width)], 0)
    sources = (copy_node(padded.node), *(as_lazy(x).node for x in (initial, *sequences)))
    shape = (len(sequences[0]), *initial.shape)
    return LazyArray(Recurrence(shape, matrix.dtype, sources, step, unit_count, depth, width))


def scan_forward(
    input_projection: Any, state: Any, w: Any, b: Any, cell: Any, saves_projection: bool
) -> LazyArray | None:
    if w.shape[1] > MAX_UNIT_COUNT or saves_projection:
        return None

    def step(previous: list[Any], product: list[Any], input_projection: list[Any], bias: list[Any]) -> Any:
        return cell.step(None, input_projection, [x + y for x, y in zip(product, bias)], previous)

    bias = make_full(input_projection.shape, 0, w.dtype) if b is None else np.broadcast_to(b, input_projection.shape)
    return _scan(step, w.shape[1], w.T, state, input_projection, bias)


def scan_backward(
    cell: Any, w: Any, input_projection: Any, hidden_projection: Any, previous_states: Any, g: Any
) -> LazyArray | None:
    (_, batch_size, state_size), (gate_size, unit_count) = g.shape, w.shape
    if unit_count > MAX_UNIT_COUNT:
        return None

    def step(later: list[Any], d_hidden: list[Any], *operands: list[Any]) -> Any:
        return cell.vjp(None, *operands, later[cell.gate_count : cell.gate_count + cell.state_count], d_hidden)

    initial = make_full((batch_size, cell.gradient_count * gate_size + state_size), 0, w.dtype)
    sequences = [flip(as_lazy(x), 0) for x in (input_projection, hidden_projection, previous_states, g)]
    gradients = flip(_scan(step, unit_count, w, initial, *sequences), 0)
    d_hidden_projection, direct = gradients[..., :gate_size], gradients[0, :, gate_size : gate_size + state_size]
    d_first = direct + pad(d_hidden_projection[0] @ w, [(0, 0), (0, state_size - unit_count)], 0)
    d_input_projection = [gradients[..., -gate_size:]] if cell.gradient_count == 2 else []
    return concatenate(
        [d_hidden_projection, *d_input_projection, pad(d_first, [(0, 0), (0, gate_size - state_size)], 0)[None]]
    )
