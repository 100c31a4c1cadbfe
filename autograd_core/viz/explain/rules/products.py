"""Rules for dense layers, matrix products, softmax and attention."""

import math
from typing import Any

import numpy as np

from autograd_core.ops.shapes import Axes
from autograd_core.ops.softmax import log_softmax, softmax
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import (
    align,
    make_indicator,
    make_outer_product,
    make_shaped,
    multiply,
    sum_axes,
    sum_to_shape,
    transpose,
)
from autograd_core.viz.explain.rules.traced import derive_traced
from autograd_core.viz.explain.symbols import Symbol
from autograd_core.viz.model.number_format import format_shape


def _make_product(a: Symbol, b: Symbol) -> Symbol:
    """Return the product of two matrices, or batches of matrices, without computing it."""
    return make_shaped("matmul", (a, b), (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _set_grads(derivation: Derivation, formulas: list[Symbol], letters: list[str]) -> None:
    for position, (formula, operand_letters) in enumerate(zip(formulas, letters)):
        numeric_formula = None if formula.is_atom else formula
        derivation.set_grad(position, formula, numeric_formula=numeric_formula, letters=operand_letters)


def derive_linear(derivation: Derivation) -> None:
    (x, w, b), g = derivation.operands, derivation.g
    if x.ndim == 1:  # a column vector
        product, grads = make_shaped("matmul", (w, x), g.shape), [transpose(w) @ g, make_outer_product(g, x), g]
    else:  # a sample in each row
        product = _make_product(x, transpose(w))
        grads = [
            _make_product(g, w),
            sum_to_shape(_make_product(transpose(g), x), w.shape),
            sum_to_shape(g, w.shape[:1]),
        ]
    batch_letters = "ntrmkpq"[: x.ndim - 1]
    derivation.set_output(product if b is None else product + b, letters=batch_letters + "i;j")
    _set_grads(derivation, grads, [batch_letters + "j;i", "ij", "i"])


def derive_matmul(derivation: Derivation) -> None:
    (a, b), g = derivation.operands, derivation.g
    if min(a.ndim, b.ndim) == 1:
        if a.ndim + b.ndim != 3:
            return derive_traced(derivation)
        if a.ndim == 2:
            _set_grads(derivation, [make_outer_product(g, b), transpose(a) @ g], ["ij", "j"])
        else:
            _set_grads(derivation, [b @ g, make_outer_product(a, g)], ["j", "ji"])
        return derivation.set_output(make_shaped("matmul", (a, b), g.shape))
    derivation.set_output(_make_product(a, b))
    grads = [
        sum_to_shape(_make_product(g, transpose(b)), a.shape),
        sum_to_shape(_make_product(transpose(a), g), b.shape),
    ]
    return _set_grads(derivation, grads, ["", ""])


def derive_resample(derivation: Derivation) -> None:
    """Resizing, adaptive pooling and reflected padding all multiply by a constant matrix."""
    x, axis, (rows, columns, weights, shape) = derivation.operands
    if x.ndim < 2:
        return derive_traced(derivation)
    np.add.at(matrix := np.zeros(shape, weights.dtype), (rows, columns), weights)
    description = f"{{}} is the {format_shape(shape)} matrix of the weights that resize or pad dim {x.ndim + axis}."
    r, g = derivation.declare("R", matrix, description), derivation.g
    derivation.set_output(_make_product(r, x) if axis == -2 else _make_product(x, transpose(r)))
    return derivation.set_grad(0, _make_product(transpose(r), g) if axis == -2 else _make_product(g, r))


def _backpropagate_softmax(g: Symbol, p: Symbol, axes: Axes) -> Symbol:
    return p * (g - sum_axes(g * p, axes))


def derive_softmax(derivation: Derivation) -> None:
    x, axes = derivation.operands
    derivation.set_output(softmax(x, axes))
    derivation.set_grad(0, _backpropagate_softmax(derivation.g, derivation.out, axes))


def derive_log_softmax(derivation: Derivation) -> None:
    (x, axes), g = derivation.operands, derivation.g
    p = derivation.define("p", softmax(x, axes))
    derivation.set_output(np.log(p) if np.all(p.array) else log_softmax(x, axes))
    derivation.set_grad(0, g - p * sum_axes(g, axes))


def derive_extremum(derivation: Derivation) -> None:
    """The gradient goes to the maximum or minimum, and is shared if several elements attain it."""
    (x, axes), shape = derivation.operands, derivation.get_op_shape()
    derivation.set_output(align(make_shaped(derivation.vertex.op_name, (x, axes), shape), derivation.out.shape))
    mask = derivation.define("m", make_indicator(x == align(derivation.out, shape)))
    derivation.set_grad(0, align(derivation.g, shape) * mask / sum_axes(mask, axes))


def _derive_attention(derivation: Derivation, positions: tuple[int, ...], bias: Any, mask: Any, scale: float) -> None:
    """Derive softmax(q kᵀ · scale + bias) v. `positions` are those of q, k and v, and `mask` is that of dropout."""
    (q, k, v), g = (derivation.operands[position] for position in positions), derivation.g
    letters, last_axis, divisor = "nhbce"[: g.ndim - 2], (g.ndim - 1,), None
    if math.isclose(scale, q.shape[-1] ** -0.5, rel_tol=1e-6):
        divisor = np.sqrt(derivation.declare("d", q.shape[-1], f"{{}} = {q.shape[-1]} is the length of a query."))

    def apply_scale(x: Symbol) -> Symbol:
        return multiply(scale if divisor is None else 1 / divisor, x)

    scores = apply_scale(q @ transpose(k))
    a = derivation.define("a", scores if bias is None else scores + bias, letters + "ij;m")
    p = derivation.define("p", softmax(a, last_axis), letters + "ij")
    if bias is not None and np.all(bias.array == -math.inf, -1).any():
        p.array[np.isnan(p.array)] = 0
        derivation.remarks.append(f"A row of {p.arguments[0].name} is 0 if all of its keys are masked.")
    weights = p if mask is None else p * mask
    derivation.set_output(_make_product(weights, v), letters=letters + "im;j")
    dp = derivation.define_grad(p, g @ transpose(v) if mask is None else (g @ transpose(v)) * mask, letters + "ij;m")
    da = derivation.define_grad(a, _backpropagate_softmax(dp, p, last_axis), letters + "ij")
    derivation.set_grad(positions[0], apply_scale(_make_product(da, k)), letters=letters + "im;j")
    derivation.set_grad(positions[1], apply_scale(_make_product(transpose(da), q)), letters=letters + "jm;i")
    derivation.set_grad(positions[2], _make_product(transpose(weights), g), letters=letters + "jm;i")


def _make_causal_bias(query_count: int, key_count: int) -> np.ndarray:
    return np.triu(np.full((query_count, key_count), -math.inf, np.float32), 1)


def _declare_causal_bias(derivation: Derivation, bias: np.ndarray) -> Symbol:
    return derivation.declare("M", bias, "{} is the causal mask: -∞ above the diagonal, and 0 elsewhere.")


def derive_fused_attention(derivation: Derivation) -> None:
    q, _, k, bias, mask, scale, is_causal = derivation.operands
    if is_causal:
        causal_bias = _declare_causal_bias(derivation, _make_causal_bias(q.shape[-2], k.shape[-2]))
        bias = causal_bias if bias is None else bias + causal_bias
    _derive_attention(derivation, (0, 2, 1), bias, mask, scale)


def derive_merged_attention(derivation: Derivation) -> None:
    *_, bias, scale = derivation.operands
    if bias is not None and bias.ndim == 2 and np.array_equal(bias.array, _make_causal_bias(*bias.shape)):
        bias = bias if bias.arguments[0].is_named else _declare_causal_bias(derivation, bias.array)
    _derive_attention(derivation, (0, 1, 2), bias, None, scale)


RULES = {
    "linear": derive_linear,
    "matmul": derive_matmul,
    "resample": derive_resample,
    "signed_resample": derive_resample,
    "softmax": derive_softmax,
    "log_softmax": derive_log_softmax,
    "amax": derive_extremum,
    "amin": derive_extremum,
    "attention": derive_fused_attention,
    "merged_attention": derive_merged_attention,
}
