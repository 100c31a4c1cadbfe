"""Rules for gated units and recurrent layers. Backpropagation through time has the time step on dim 0."""

from typing import Any

import numpy as np

from autograd_core.op import OPS
from autograd_core.ops.recurrent import CELLS
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import make_shaped, sum_to_shape, transpose
from autograd_core.viz.explain.symbols import Head, Symbol

sigmoid, tanh = OPS["sigmoid"], OPS["tanh"]


def _get_previous(x: Symbol, initial: Symbol) -> Symbol:
    return Symbol(Head.PREVIOUS, (x, initial), np.concatenate([initial.array[None], x.array[:-1]]))


def _get_next(x: Symbol) -> Symbol:
    return make_shaped(Head.NEXT, (x,), x.shape)


def _split(x: Symbol, count: int) -> list[Symbol]:
    size = x.shape[-1] // count
    return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]


def _concatenate(*parts: Symbol) -> Symbol:
    return OPS["cat"](parts[0].ndim - 1, tuple(part.shape[-1] for part in parts), *parts)


def _declare_grad(local: Symbol) -> Symbol:
    """Return the gradient of a local symbol, for use in its own definition."""
    return make_shaped(Head.GRAD, local.arguments, local.shape)


def _project(derivation: Derivation, previous: Symbol, addend: Any = None) -> Symbol:
    _, _, w, b, _ = derivation.operands
    product = previous @ transpose(w) if addend is None else addend + previous @ transpose(w)
    return derivation.define("a", product if b is None else product + b, "tni")


def _set_parameter_grads(derivation: Derivation, da: Symbol, previous: Symbol) -> None:
    w = derivation.operands[2]
    derivation.set_grad(2, sum_to_shape(transpose(da) @ previous, w.shape), letters="ij")
    derivation.set_grad(3, sum_to_shape(da, w.shape[:1]))


def _derive_elman(derivation: Derivation, activation: str) -> None:
    s, initial, w, *_ = derivation.operands
    a = _project(derivation, previous := _get_previous(derivation.out, initial), s)
    derivation.set_output(OPS[activation](a), letters="tni")
    dh = derivation.g + _get_next(_declare_grad(a)) @ w
    da = derivation.define_grad(a, dh * make_shaped(Head.DERIVATIVE, (activation, a), a.shape), "tni")
    derivation.set_grad(0, da, letters="tni")
    derivation.set_grad(1, da[0] @ w)
    _set_parameter_grads(derivation, da, previous)


def _derive_lstm(derivation: Derivation) -> None:
    s, initial, w, *_ = derivation.operands
    (h_0, c_0), (g_h, g_c) = _split(initial, 2), _split(derivation.g, 2)
    h, c = (derivation.make_local_symbol(name, x) for name, x in zip("hc", _split(derivation.out, 2)))
    a = _project(derivation, h_previous := _get_previous(h, h_0), s)
    gates = zip("IFGO", (sigmoid, sigmoid, tanh, sigmoid), _split(a, 4))
    i, f, g, o = (derivation.define(name, activation(x), "tni") for name, activation, x in gates)
    derivation.add_definition(c, f * (c_previous := _get_previous(c, c_0)) + i * g, "tni")
    derivation.add_definition(h, o * tanh(c), "tni")
    derivation.set_output(_concatenate(h, c))
    dh = derivation.define_grad(h, g_h + _get_next(_declare_grad(a)) @ w, "tni")
    dc = derivation.define_grad(c, g_c + dh * o * (1 - tanh(c) ** 2) + _get_next(_declare_grad(c) * f), "tni")
    parts = dc * g * i * (1 - i), dc * c_previous * f * (1 - f), dc * i * (1 - g**2), dh * tanh(c) * o * (1 - o)
    da = derivation.define_grad(a, _concatenate(*parts))
    derivation.set_grad(0, da, letters="tni")
    derivation.set_grad(1, _concatenate(da[0] @ w, dc[0] * f[0]))
    _set_parameter_grads(derivation, da, h_previous)


def _derive_gru(derivation: Derivation) -> None:
    s, initial, w, *_ = derivation.operands
    h = derivation.make_local_symbol("h", derivation.out)
    a = _project(derivation, previous := _get_previous(h, initial))
    (s_r, s_z, s_n), (a_r, a_z, a_n) = _split(s, 3), _split(a, 3)
    r, z = derivation.define("R", sigmoid(s_r + a_r), "tni"), derivation.define("Z", sigmoid(s_z + a_z), "tni")
    u = derivation.define("u", s_n + r * a_n, "tni")
    derivation.add_definition(h, (1 - z) * tanh(u) + z * previous, "tni")
    derivation.set_output(h, letters="tni")
    carried = _get_next(_declare_grad(h) * z + _declare_grad(a) @ w)
    dh = derivation.define_grad(h, derivation.g + carried, "tni")
    du = derivation.define_grad(u, dh * (1 - z) * (1 - tanh(u) ** 2), "tni")
    gate_parts = du * a_n * r * (1 - r), dh * (previous - tanh(u)) * z * (1 - z)
    da = derivation.define_grad(a, _concatenate(*gate_parts, du * r))
    derivation.set_grad(0, _concatenate(*gate_parts, du))
    derivation.set_grad(1, dh[0] * z[0] + da[0] @ w)
    _set_parameter_grads(derivation, da, previous)


def derive_recurrence(derivation: Derivation) -> None:
    name = next(name for name, cell in CELLS.items() if cell is derivation.operands[-1])
    if name in ("lstm", "gru"):
        (_derive_lstm if name == "lstm" else _derive_gru)(derivation)
    else:
        _derive_elman(derivation, name)
    derivation.remarks.append("Dim 0 is the time step. The gradients are computed from the last step to the first.")
    if derivation.notation == "index":
        derivation.remarks.append("An element whose time step is out of range counts as 0.")


def derive_glu(derivation: Derivation) -> None:
    (values, logits), g = _split(derivation.operands[0], 2), derivation.g
    gate = derivation.define("G", sigmoid(logits))
    derivation.set_output(values * gate)
    derivation.set_grad(0, _concatenate(g * gate, g * values * gate * (1 - gate)))


RULES = {"recur": derive_recurrence, "glu": derive_glu}
