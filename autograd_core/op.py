"""An op is a forward function on raw values, and a vector-Jacobian product (VJP) for each input.

    exp = Op("exp", np.exp, lambda g, out, x: g * out)

A VJP takes g = dl/d(out), then `out`, then the operands, and returns dl/d(its input). It uses only operators,
shapes and other ops. So the same code runs on floats and arrays, for an ordinary backward pass, and on Tensors,
which records the pass itself and gives derivatives of any order. A VJP need not undo broadcasting.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy import ndarray

from autograd_core.backends.cuda.array import ARRAYS
from autograd_core.backends.trace_state import Tracer

Value = Any  # an operand or result: a Python float, a NumPy array or scalar, a GPU array, or a `Tracer`
VJP = Callable[..., Value]

OPS: dict[str, Op] = {}
NUMBER_TYPES = frozenset({float, int, bool})


class Family(Enum):
    """How a result depends on the operands. This determines dtype promotion, batching and the public signature."""

    ELEMENTWISE = auto()  # operands broadcast, and are promoted to one dtype
    SELECT = auto()  # elementwise, but a condition selects each element from one operand
    REDUCTION = auto()  # of (x, axes): each slice along the axes gives one value, and the axes stay with size 1
    SLICEWISE = auto()  # of (x, axes): each slice along the axes gives a new slice, as in softmax
    LINEAR = auto()  # moves, copies or sums elements, independently of their values
    GENERAL = auto()


class ArrayProxy:
    """Replaces a Tensor's array, and intercepts the ops applied to that Tensor. `vmap` is built on this."""

    __slots__ = ()

    def apply(self, op: Op, operands: tuple[Value, ...]) -> Value:
        raise NotImplementedError


class Op:
    """A primitive function and its derivative.

    Args:
        vjps: A VJP for each leading operand, or None where there is no gradient. Later operands are static arguments.
        joint_vjp: One function that returns all the gradients, for an op whose VJPs share work. It replaces `vjps`.
        scalar: The forward function for Python numbers, if there is a faster one than NumPy's.
        real: Whether integer and boolean operands are promoted to float, as in division.
        logical: Whether the operands are interpreted as booleans.
        doc: A docstring, which publishes the op as `ag.name` and `tensor.name`.
        registered: Whether to list the op in `OPS`. False for ops that wrap user code or transfer between devices.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Value],
        *vjps: VJP | None,
        joint_vjp: Callable[..., Sequence[Value]] | None = None,
        family: Family = Family.GENERAL,
        scalar: Callable[..., Any] | None = None,
        real: bool = False,
        logical: bool = False,
        doc: str = "",
        registered: bool = True,
    ) -> None:
        self.name, self.forward, self.family, self.doc = name, forward, family, doc
        self.vjps, self.joint_vjp = vjps, joint_vjp
        self.scalar, self.real, self.logical = scalar, real, logical
        self.is_elementwise = family in (Family.ELEMENTWISE, Family.SELECT)
        self.condition_count = int(family is Family.SELECT)  # leading operands that are excluded from promotion
        self.differentiable = bool(vjps or joint_vjp)
        self.original = self  # a copy with fused kernels still refers to this instance
        self.complex_op: Op | None = None  # replaces it for complex operands; None rejects them (ops/complex_rules.py)
        self.inline: Callable[..., Op] | None = None  # for a compiled subgraph: replaces its node with the ops
        self.last_op_name = name  # for a compiled subgraph: that of the op that computes its result
        self.is_registered = registered
        if registered:
            OPS[name] = self

    def __call__(self, *operands: Value) -> Value:
        """Apply the op: raw operands give a raw result, and traced operands a traced result."""
        for operand in operands:
            if type(operand) is not ndarray and isinstance(operand, Tracer):
                return operand._apply(self, operands)
        if self.scalar is not None and NUMBER_TYPES.issuperset(map(type, operands)):
            try:
                return self.scalar(*operands)
            except (ArithmeticError, ValueError):
                return self.forward(*to_numpy_scalars(operands))
        return self.forward(*operands)

    def __repr__(self) -> str:
        return f"Op({self.name})"


def as_array(value: Value) -> Value:
    """Like `np.asarray`, but return a GPU array or a tracer unchanged."""
    return value if type(value) in ARRAYS or isinstance(value, Tracer) else np.asarray(value)


def to_numpy_scalars(values: Sequence[Value]) -> list[Value]:
    """Convert Python floats, which raise on 1/0 and log(-1), to NumPy scalars, which give inf and NaN."""
    return [np.float64(value) if type(value) is float else value for value in values]
