"""The fused recurrence that the recurrent layers of `nn` are built on."""

import math

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS, MIN_KERNEL_SIZE
from autograd_core.errors import ShapeError
from autograd_core.functions.layers import can_use_fused_op, cast_input
from autograd_core.modes import is_grad_enabled
from autograd_core.ops import recurrent as ops
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply


def recur(cell: str, driven: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Run a recurrent cell over a sequence, and return its state after each step.

    Args:
        cell: "tanh", "relu", "gru" or "lstm".
        driven: The input projection W_ih x + b_ih, of shape (steps, batch, gates × size). For a single step, the
            first dim may be omitted.
        state: The initial state, of shape (batch, size). For an LSTM, h and c concatenated along the last dim.
        weight: The hidden projection's weight W_hh, of shape (gates × size, size).
        bias: The hidden projection's bias b_hh, of shape (gates × size,).
    """
    if driven.ndim == 2:
        out = recur(cell, apply(reshape, driven, (1, *driven.shape)), state, weight, bias)
        return apply(reshape, out, state.shape)
    gate_count, state_count, size = ops.CELLS[cell].gate_count, ops.CELLS[cell].state_count, weight.shape[-1]
    actual = [driven.shape[2:], state.shape, weight.shape, (gate_count * size,) if bias is None else bias.shape]
    expected = [
        (gate_count * size,),
        (*driven.shape[1:2], state_count * size),
        (gate_count * size, size),
        (gate_count * size,),
    ]
    if actual != expected or not len(driven):
        if actual == expected:
            raise ShapeError(f"recur: driven must have at least one time step, got shape {driven.shape}")
        if driven.ndim != 3:
            raise ShapeError(f"recur: driven must have 2 or 3 dims, got shape {driven.shape}")
        index = next(index for index in (2, 0, 1, 3) if actual[index] != expected[index])  # weight determines `size`
        name = ("each row of driven", "state", "weight", "bias")[index]
        raise ShapeError(
            f"recur: for {cell=} and hidden size {size}, {name} must have shape {expected[index]}, got {actual[index]}"
        )
    driven, state, bias = (x if x is None else cast_input(weight.dtype, x) for x in (driven, state, bias))  # type: ignore[assignment]
    tensors = driven, state, weight, bias
    if not _should_save_projection([x for x in tensors if x is not None]):
        return apply(ops.recur, *tensors, ops.CELLS[cell])
    values = driven._value, state._value, weight._value, None if bias is None else bias._value
    saved = IGNORE_FP_ERRORS.copy().run(ops.compute_saved_values, *values, ops.CELLS[cell])
    return apply(ops.recur, *tensors, ops.CELLS[cell], saved)


def _should_save_projection(tensors: list[Tensor]) -> bool:
    """Whether a large recurrence on the CPU will be differentiated."""
    if math.prod(tensors[0].shape) < MIN_KERNEL_SIZE or tensors[0].dtype.char not in "fd" or not is_grad_enabled():
        return False
    return can_use_fused_op(*tensors) and any(x.requires_grad for x in tensors) and not any(x.is_cuda for x in tensors)
