"""Tracing of an op's own VJPs on symbols, which gives their formulas."""

from typing import Any

import numpy as np

from autograd_core.backprop.saved_values import FreedArray
from autograd_core.op import NUMBER_TYPES, Value
from autograd_core.ops.shapes import Shape, unbroadcast_and_cast
from autograd_core.viz.explain.symbols import CodeTemplate, Head, Symbol, try_trace
from autograd_core.viz.model.nodes import Vertex


def _ensure_array(array: Value, shape: Shape, dtype: Any) -> Value:
    """Return `array`, or a dummy if it was freed. Only the shape affects a formula; a random matrix is invertible."""
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype, copy=False) if array is None else array


def make_value_symbol(vertex: Vertex) -> Symbol:
    array = _ensure_array(vertex.value, vertex.shape, vertex.dtype)
    return Symbol(Head.VALUE, (vertex,), array if vertex.node is None else np.asarray(array, vertex.dtype))


def make_grad_symbol(vertex: Vertex) -> Symbol:
    return Symbol(Head.GRAD, (vertex,), _ensure_array(vertex.grad, vertex.shape, vertex.dtype))


def _to_python_literal(number: Value) -> Value:
    """Convert a NumPy scalar through its shortest representation: float32(0.1) gives 0.1, not 0.10000000149."""
    return number if type(number) in NUMBER_TYPES else type(number.item())(str(number))


def make_symbolic_operands(vertex: Vertex) -> list[Any]:
    def convert_operand(operand: Any) -> Any:
        if type(operand) is tuple:  # an index, whose arrays may have been freed
            return tuple(np.zeros(entry, np.int64) if type(entry) is FreedArray else entry for entry in operand)
        if type(operand) is not Vertex:
            return operand
        is_literal = vertex.is_elementwise and not operand.name
        return _to_python_literal(operand.value) if is_literal else make_value_symbol(operand)

    operands = [convert_operand(operand) for operand in vertex.operands]
    if vertex.op_name == "where" and not vertex.operands[0].name:
        operands[0] = bool(vertex.operands[0].value)
    return operands


def make_forward_symbol(vertex: Vertex) -> Symbol:
    return Symbol(vertex.op_name, tuple(make_symbolic_operands(vertex)), make_value_symbol(vertex).array)


def trace_vjps(vertex: Vertex, g: Value, operands: list[Any] | None = None) -> dict[int, Value]:
    """Return the result of each VJP for `g`, by operand position, without undoing broadcasts.

    For an elementwise op, g = 1 gives the local derivatives, unconjugated. A VJP that cannot be traced gives None.
    """
    op: Any = vertex.node.op if vertex.has_complex_values and type(g) is Symbol else vertex.op
    arguments = (g, make_value_symbol(vertex).reshape(vertex.node.shape), *(operands or make_symbolic_operands(vertex)))
    if op.vjps:
        return {position: try_trace(op.vjps[position], *arguments) for position, _ in vertex.get_edges()}
    grads = try_trace(op.joint_vjp, *arguments)
    return {position: None if grads is None else grads[position] for position, _ in vertex.get_edges()}


def trace_operand_grads(vertex: Vertex) -> dict[int, Symbol | None]:
    """Return the formula of each operand's gradient in terms of the gradient of `vertex`, by operand position."""
    g, operands = make_grad_symbol(vertex), make_symbolic_operands(vertex)
    if vertex.op_name == "linear":  # its VJPs take a matrix of samples; see `Snapshot.hide_linear_reshapes`
        sample_count = vertex.node.shape[0]
        operands[0] = operands[0].reshape(sample_count, operands[0].shape[-1])
    grads = trace_vjps(vertex, g.reshape(vertex.node.shape), operands)
    for position, grad in grads.items():
        if grad is not None and type(grad) is not Symbol:
            grads[position] = Symbol(Head.CODE, (CodeTemplate("constant", "{0}"), np.asarray(grad)), grad)
    return grads


def unbroadcast_to_operand(grad: Symbol, vertex: Vertex, position: int) -> Symbol:
    """Sum `grad` over the broadcast dimensions of the operand at `position`, as the backward loop does."""
    parent = vertex.node.parents[position]
    return unbroadcast_and_cast(grad, parent.shape, parent.dtype).reshape(vertex.operands[position].shape)
