"""The default rule: an op's own VJPs, traced on symbols and rewritten in textbook notation."""

import math
from typing import Any

import numpy as np

from autograd_core.ops.complex_numbers import conj
from autograd_core.ops.shapes import make_transpose_axes
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import align, make_outer_product, make_shaped, transpose
from autograd_core.viz.explain.index_notation import convert_to_index_notation
from autograd_core.viz.explain.symbolic_vjp import (
    make_forward_symbol,
    make_value_symbol,
    trace_operand_grads,
    trace_vjps,
    unbroadcast_to_operand,
)
from autograd_core.viz.explain.symbols import Head, Symbol, get_array, try_trace, walk_symbols
from autograd_core.viz.model.nodes import LAYOUT_OPS, Vertex
from autograd_core.viz.model.number_format import MAX_INLINE_ELEMENTS, format_shape
from autograd_core.viz.model.patterns import squeeze_shape

MAX_FORMULA_SYMBOLS = 40  # a longer VJP is shown by name
MAX_NUMERIC_FORMULA_SYMBOLS = 8  # a longer formula is not repeated with values substituted
MAX_DERIVATIVE_SYMBOLS = 14  # a longer derivative of an activation is shown only as σ′(s)
MAX_OPERANDS = 6  # of a function that is shown by name
# Their names are internal.
INLINED_OPS = (
    "multiply_add", "scaled_square", "normalize", "dropout", "limit_scale", "tanh_gradient", "scaled_product",
)  # fmt: skip


def _is_constant(x: Any, expected: Any) -> bool:
    return type(x) is not Symbol and np.ndim(x) == 0 and x == expected


def _rewrite_root(x: Symbol) -> Any:
    """Apply the first rewrite rule that matches the root of `x`, if any does."""
    match x:
        case Symbol("cast" | "clone", (inner, *_)):
            return inner
        case Symbol("permute", (inner, axes)) if x.ndim > 1 and axes == make_transpose_axes(x.ndim):
            return transpose(inner)
        case Symbol("broadcast", (Symbol("reshape", (inner, _)) | inner, _)) if inner.size == 1:
            ones = make_shaped(Head.ONES, (), x.shape)
            return ones if inner.head is Head.GRAD and inner.arguments[0].is_loss else align(inner, ()) * ones
        case Symbol("reshape", (inner, _)) if x.size == 1:
            return align(inner, x.shape)
        case Symbol("conj", (Symbol("conj", (inner,)),)):
            return inner
        case Symbol("conj", (Symbol("matmul", (a, b)),)):  # which cancels the conjugation of the gradient
            return Symbol("matmul", tuple(_rewrite_root(conj(factor)) for factor in (a, b)), x.array)
        case Symbol("scaled_product", (*factors, scale)):  # its name is internal
            return math.prod([factor for factor in factors if not _is_constant(factor, 1)], start=scale)
        case Symbol("div", (numerator, denominator)) if _is_constant(denominator, 1):
            return numerator
        case Symbol("mul", (Symbol(Head.VALUE, (a,)) as factor, Symbol(Head.VALUE, (b,)))) if a is b:
            return Symbol("square", (factor,), x.array)
        case Symbol("mul", (factor, Symbol(Head.GRAD) as g)) if not g.ndim:  # the upstream gradient goes first
            return Symbol("mul", (g, factor), x.array)
        case Symbol("mul", (Symbol("reshape", (column, (_, 1))), Symbol("reshape", (row, (1, _))) | (Symbol() as row))):
            if column.ndim == 1 == row.ndim:
                return make_outer_product(column, row)
    return x


def simplify_formula(x: Any) -> Any:
    """Rewrite `x` in textbook notation, which omits the reshapes and casts that array code needs."""
    if type(x) is not Symbol or x.is_atom:
        return x
    return _rewrite_root(Symbol(x.head, tuple(map(simplify_formula, x.arguments)), x.array))


def _count_symbols(x: Any, limit: int = MAX_FORMULA_SYMBOLS) -> int:
    """Return the size of the expression tree of `x`. Counting stops once it exceeds `limit`."""
    count = 1
    if type(x) is Symbol and not x.is_atom:
        for argument in x.arguments:
            if count <= limit:
                count += _count_symbols(argument, limit - count)
    return count


def _unbroadcast(grad: Symbol, vertex: Vertex, position: int) -> Symbol:
    formula = simplify_formula(unbroadcast_to_operand(grad, vertex, position))
    inner = formula.arguments[0] if formula.head == "reshape" and vertex.op_name != "reshape" else formula
    return align(inner, formula.shape) if squeeze_shape(inner.shape) == squeeze_shape(formula.shape) else formula


def make_call(name: str, vertex: Vertex, *first_operands: Symbol) -> Symbol:
    return Symbol(Head.FUNCTION, (name, *first_operands, *map(make_value_symbol, vertex.inputs[:MAX_OPERANDS])))


def _set_opaque_grad(derivation: Derivation, position: int) -> None:
    """Represent a VJP that cannot be traced, or is too long, as a call of `<op>_backward`."""
    derivation.set_grad(position, make_call(f"{derivation.vertex.title}_backward", derivation.vertex, derivation.g))


def _set_elementwise_grad(derivation: Derivation, position: int, derivative: Any) -> None:
    """Set upstream gradient × local derivative. The numeric formula has the local derivative evaluated."""
    vertex, g, derivative = derivation.vertex, derivation.g, simplify_formula(derivative)
    operand = vertex.operands[position]

    def apply_chain_rule(local: Any) -> Symbol:
        if vertex.has_complex_values and np.iscomplexobj(array := get_array(local)):
            local = Symbol("conj", (local,), np.conjugate(array))
        product = g if vertex.shape and _is_constant(local, 1) else Symbol("mul", (g, local), g.array)
        return _unbroadcast(-g if vertex.shape and _is_constant(local, -1) else product, vertex, position)

    evaluated = derivative
    if type(derivative) is Symbol:
        has_values = all(x.value is not None for x in (vertex, *vertex.inputs))
        local = Vertex(vertex.kind, derivative.shape, derivative.dtype, value=derivative.array if has_values else None)
        evaluated = Symbol(Head.VALUE, (local,), derivative.array)
    shapes = f"from {format_shape(operand.shape)} to {format_shape(vertex.shape)}"
    remark = f"{operand.name} was broadcast {shapes}: its copies add up" if operand.size != vertex.size else ""
    numeric_formula = None if (formula := apply_chain_rule(derivative)).is_atom else apply_chain_rule(evaluated)
    derivation.set_grad(position, formula, numeric_formula=numeric_formula, remark=remark)
    if vertex.is_activation and position == 0:
        primed = Symbol(Head.DERIVATIVE, (vertex.op_name, *derivation.operands), g.array)
        expanded = [formula] if _count_symbols(derivative) <= MAX_DERIVATIVE_SYMBOLS else []
        derivation.grads[0].formulas = [apply_chain_rule(primed), *expanded]


def _set_general_grad(derivation: Derivation, position: int, grad: Symbol | None) -> None:
    vertex = derivation.vertex
    if grad is None or _count_symbols(grad) > MAX_FORMULA_SYMBOLS:
        return _set_opaque_grad(derivation, position)
    formula = _unbroadcast(grad, vertex, position)
    is_short = (
        vertex.operands[position].size <= MAX_INLINE_ELEMENTS
        and 2 < _count_symbols(formula) <= MAX_NUMERIC_FORMULA_SYMBOLS
    )
    derivation.set_grad(position, formula, numeric_formula=formula if is_short else None)
    # Indices say more than a reshape or broadcast that the user did not write.
    heads = {symbol.head for symbol in walk_symbols(formula)}
    if vertex.op_name not in LAYOUT_OPS and heads & {"reshape", "broadcast", "permute"}:
        derivation.grads[position] = convert_to_index_notation(derivation.grads[position], derivation.names)
    return None


def _make_forward_formula(derivation: Derivation) -> Any:
    vertex = derivation.vertex
    if not vertex.has_registered_op:
        return make_call(vertex.title, vertex)
    if vertex.op_name in INLINED_OPS and (formula := try_trace(vertex.op.forward, *derivation.operands)) is not None:  # type: ignore[union-attr]
        return formula
    formula = make_forward_symbol(vertex)
    if vertex.op_name == "mul":  # simplification would write the user's x · x as x²
        return formula
    if vertex.op_name in ("cast", "clone"):  # simplification would remove the op itself
        return formula
    if vertex.op_name == "logsumexp":  # `merge_steps` may have removed the reshape after it
        return align(make_shaped(formula.head, formula.arguments, vertex.node.shape), vertex.shape)
    return simplify_formula(formula)


def derive_traced(derivation: Derivation) -> None:
    vertex = derivation.vertex
    derivation.set_output(_make_forward_formula(derivation))
    if not any(x.shape for x in vertex.inputs):
        derivation.output.numeric_formula = derivation.output.formulas[0]
    if vertex.op_name == "dropout" and (mask_name := vertex.operands[1].name):
        derivation.remarks.append(f"{mask_name} is the dropout mask: 1 keeps an element, and 0 drops it.")
    derivatives = trace_vjps(vertex, 1.0) if vertex.has_registered_op and vertex.is_elementwise else {}
    if not vertex.has_registered_op:
        for position, _ in vertex.get_edges():
            _set_opaque_grad(derivation, position)
    elif derivatives and all(derivative is not None for derivative in derivatives.values()):
        for position, derivative in derivatives.items():
            _set_elementwise_grad(derivation, position, derivative)
    else:
        for position, grad in trace_operand_grads(vertex).items():
            _set_general_grad(derivation, position, grad)
