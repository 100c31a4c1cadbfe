"""A recurrent layer as one op, whose VJP is backpropagation through time.

A cell's `step` takes `input_projection` (W_ih x + b_ih), `hidden_projection` (W_hh h + b_hh) and the previous state,
each as a list with one entry per gate or state component. Its `vjp` also takes the gradient of the new state. It
returns the gradients of `hidden_projection`, of the previous state and, if they differ, of `input_projection`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cuda.array import GPU_ARRAYS, is_on_gpu, to_device_of
from autograd_core.backends.cuda.lowering import recurrent as lowering
from autograd_core.backends.dispatch import cpu_kernels, fused_on_gpu, tuned
from autograd_core.op import Op, Value
from autograd_core.ops.activations import relu, sigmoid, tanh
from autograd_core.ops.elementwise import where
from autograd_core.ops.indexing import concatenate, pad, stack
from autograd_core.ops.matmul import linear, matmul
from autograd_core.ops.rowwise import MIN_KERNEL_SIZE, apply_rowwise
from autograd_core.ops.shapes import reshape


class Cell(NamedTuple):
    """The formulas and sizes of one type of recurrent cell."""

    step: Callable[..., Any]
    vjp: Callable[..., Any]
    gate_count: int = 1
    state_count: int = 1
    gradient_count: int = 1  # 2 if the two projections have different gradients


def _make_elman_cell(activation: Op) -> Cell:
    def compute_step(mean: Any, input_projection: Any, hidden_projection: Any, state: Any) -> Any:
        return [activation(input_projection[0] + hidden_projection[0])]

    def compute_vjp(input_projection: Any, hidden_projection: Any, state: Any, dh: Value) -> Any:
        s = input_projection[0] + hidden_projection[0]
        return [activation.vjps[0](dh, activation(s), s), where(False, dh, 0)]  # type: ignore[misc]

    return Cell(compute_step, _add_carried_gradients(compute_vjp))


def _add_carried_gradients(compute_vjp: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a cell's VJP so that it first sums the three contributions to the gradient of the new state.

    `d_output` comes from the layer's output, `d_state` from the next step's direct use of the state, and `d_hidden`
    from the next step's hidden projection.
    """

    def compute_step_vjp(
        mean: Any, input_projection: Any, hidden_projection: Any, state: Any, d_output: Any, d_state: Any, d_hidden: Any
    ) -> Any:
        dh, *rest = [a + b for a, b in zip(d_output, d_state)]
        return compute_vjp(input_projection, hidden_projection, state, dh + d_hidden[0], *rest)

    return compute_step_vjp


def _compute_lstm_gates(input_projection: Any, hidden_projection: Any, c: Value) -> tuple[Value, ...]:
    i, f, g, o = [a + b for a, b in zip(input_projection, hidden_projection)]
    i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
    return i, f, g, o, f * c + i * g


def _compute_lstm_step(mean: Any, input_projection: Any, hidden_projection: Any, state: Any) -> Any:
    *_, o, c = _compute_lstm_gates(input_projection, hidden_projection, state[1])
    return o * tanh(c), c


def _compute_lstm_vjp(input_projection: Any, hidden_projection: Any, state: Any, dh: Value, dc: Value) -> Any:
    i, f, g, o, c = _compute_lstm_gates(input_projection, hidden_projection, state[1])
    tanh_c = tanh(c)
    dc = dc + dh * o * (1 - tanh_c * tanh_c)
    d_gates = dc * g * i * (1 - i), dc * state[1] * f * (1 - f), dc * i * (1 - g * g), dh * tanh_c * o * (1 - o)
    return *d_gates, where(False, dh, 0), dc * f


def _compute_gru_gates(input_projection: Any, hidden_projection: Any) -> tuple[Value, ...]:
    r, z = sigmoid(input_projection[0] + hidden_projection[0]), sigmoid(input_projection[1] + hidden_projection[1])
    return r, z, tanh(input_projection[2] + r * hidden_projection[2])


def _compute_gru_step(mean: Any, input_projection: Any, hidden_projection: Any, state: Any) -> Any:
    _, z, n = _compute_gru_gates(input_projection, hidden_projection)
    return [n + z * (state[0] - n)]


def _compute_gru_vjp(input_projection: Any, hidden_projection: Any, state: Any, dh: Value) -> Any:
    r, z, n = _compute_gru_gates(input_projection, hidden_projection)
    dn, dz = dh * (1 - z) * (1 - n * n), dh * (state[0] - n) * z * (1 - z)
    dr = dn * hidden_projection[2] * r * (1 - r)
    return dr, dz, dn * r, dh * z, dr, dz, dn


CELLS = {
    "tanh": _make_elman_cell(tanh),
    "relu": _make_elman_cell(relu),
    "lstm": Cell(_compute_lstm_step, _add_carried_gradients(_compute_lstm_vjp), gate_count=4, state_count=2),
    "gru": Cell(_compute_gru_step, _add_carried_gradients(_compute_gru_vjp), gate_count=3, gradient_count=2),
}


@tuned(cpu_kernels.to_row_major)
def _make_row_major(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x) if type(x) is np.ndarray else x.copy()


@tuned(cpu_kernels.recurrence_forward, MIN_KERNEL_SIZE, lowering.scan_forward)
def _run_forward_loop(
    input_projection: np.ndarray, state: np.ndarray, w: np.ndarray, b: Any, cell: Cell, saves_projection: bool
) -> np.ndarray:
    """Return the states or, with `saves_projection`, one vector of the states and then the hidden projections."""
    hidden_size, states, projections = w.shape[1], [], []
    w = _make_row_major(w.T).T if len(input_projection) > 2 else w  # the memory order that the matrix product reads
    for t in range(len(input_projection)):
        projection = linear(state[:, :hidden_size], w, b)
        state = apply_rowwise(cell.step, hidden_size, input_projection[t], projection, state)
        states.append(state)
        projections += [projection] if saves_projection else []
    if not saves_projection:
        return stack(0, *states)
    vectors = [reshape(x, (x.size,)) for x in states + projections]
    return concatenate(0, tuple(map(len, vectors)), *vectors)


@tuned(cpu_kernels.recurrence_backward, MIN_KERNEL_SIZE, lowering.scan_backward)
def _run_backward_loop(
    cell: Cell, w: Value, input_projection: Value, hidden_projection: Value, previous_states: Value, g: Value
) -> Value:
    """Return the gradients, stacked along the first axis.

    They are those of `hidden_projection` at each step, of `input_projection` at each step if they differ, and of the
    initial state, padded to the width of the gates.
    """
    (step_count, batch_size, state_size), (gate_size, hidden_size) = g.shape, w.shape
    d_state, d_hidden = (to_device_of(g, np.zeros((batch_size, width), g.dtype)) for width in (state_size, hidden_size))
    d_hidden_projection, d_input_projection = [], []
    for t in reversed(range(step_count)):
        step_inputs = input_projection[t], hidden_projection[t], previous_states[t]
        packed = apply_rowwise(cell.vjp, hidden_size, *step_inputs, g[t], d_state, d_hidden)
        d_hidden_projection.append(packed[:, :gate_size])
        d_input_projection += [packed[:, -gate_size:]] if cell.gradient_count == 2 else []
        d_state, d_hidden = packed[:, gate_size : gate_size + state_size], matmul(d_hidden_projection[-1], w)
    d_initial = d_state + pad(d_hidden, ((0, 0), (0, state_size - hidden_size)), 0)
    d_initial = pad(d_initial, ((0, 0), (0, gate_size - state_size)), 0)
    return stack(0, *d_hidden_projection[::-1], *d_input_projection[::-1], d_initial)


def _select_implementation(loop: Any, batch_size: int, w: Value) -> Any:
    """Return `loop`, or its definition without the kernel if `w` is large.

    The kernel splits the batch among threads, and each thread reads all of `w`. For a large `w` it is faster to run
    one multithreaded matrix product per step.
    """
    if type(w) in GPU_ARRAYS or is_on_gpu(w):
        return loop
    return loop if math.prod(w.shape) <= (1 << 20 if batch_size >= 8 else 1 << 17) else loop.__wrapped__


def compute_saved_values(input_projection: Value, state: Value, w: Value, b: Value, cell: Cell) -> Value:
    """Return the last operand of `recur`."""
    return _select_implementation(_run_forward_loop, len(state), w)(input_projection, state, w, b, cell, True)


def _compute_states(
    input_projection: Value, state: Value, w: Value, b: Value, cell: Cell, saved: Value = None
) -> Value:
    if saved is None:
        return _select_implementation(_run_forward_loop, len(state), w)(input_projection, state, w, b, cell, False)
    return reshape(saved[: -input_projection.size], (len(input_projection), *state.shape))


@fused_on_gpu()
def _backpropagate_through_time(
    g: Value, out: Value, input_projection: Value, initial: Value, w: Value, b: Value, cell: Cell, saved: Value = None
) -> list[Value]:
    (step_count, batch_size, state_size), (gate_size, hidden_size) = out.shape, w.shape
    previous_states = concatenate(0, (1, step_count - 1), initial[None], out[:-1]) if step_count > 1 else initial[None]
    hidden = reshape(previous_states, (step_count * batch_size, state_size))[:, :hidden_size]
    # To a Tensor, `saved` is a constant, but higher derivatives need the projection as a function of the operands.
    projection = saved[-input_projection.size :] if type(saved) is type(out) else linear(hidden, w, b)
    hidden_projection = reshape(projection, (step_count, batch_size, gate_size))
    run_loop = _select_implementation(_run_backward_loop, batch_size, w)
    packed = run_loop(cell, w, input_projection, hidden_projection, previous_states, g)
    d_hidden_projection = reshape(packed[:step_count], (step_count * batch_size, gate_size))
    d_input_projection, d_initial = packed[-1 - step_count : -1], packed[-1, :, :state_size]
    return [d_input_projection, d_initial, matmul(d_hidden_projection.mT, hidden), d_hidden_projection]


# `input_projection` has shape (steps, batch, gates × hidden size). A state has shape (batch, hidden size); for an LSTM,
# it is h and c concatenated along the last axis. The optional last operand must be `compute_saved_values` of the
# others, and spares the VJP a matrix multiplication.
recur = Op("recur", _compute_states, joint_vjp=_backpropagate_through_time)
