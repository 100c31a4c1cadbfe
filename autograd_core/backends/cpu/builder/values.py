"""Run-time values: integers and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.builder.function import (
    I1,
    I64,
    call_intrinsic,
    current_function,
    emit_splat,
    get_builder,
)


class Scalar:
    """An integer or an address."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def __bool__(self) -> bool:
        name = type(self).__name__
        raise TypeError(f"a run-time {name} cannot be a Python condition; use `emit_if` or `select`")

    def wrap_value(self, value: ir.Value) -> Any:
        """Wrap the LLVM `value` in the same type as this value."""
        return Int(value)


def _make_integer_operator(instruction: str, reflected: bool = False) -> Callable[[Int, Any], Int]:
    def apply_operator(self: Int, other: Any) -> Int:
        operands = [self.ir, as_int(other).ir]
        return Int(getattr(get_builder(), instruction)(*(operands[::-1] if reflected else operands)))

    return apply_operator


def _make_comparison_operator(predicate: str) -> Callable[[Int, Any], Any]:
    return lambda self, other: Int(get_builder().icmp_signed(predicate, self.ir, as_int(other).ir))


class Int(Scalar):
    """An int64, or the boolean result of a comparison. `//` and `%` are unsigned: operands must not be negative."""

    __add__ = __radd__ = _make_integer_operator("add")
    __mul__ = __rmul__ = _make_integer_operator("mul")
    __sub__, __rsub__ = _make_integer_operator("sub"), _make_integer_operator("sub", reflected=True)
    __floordiv__, __mod__ = _make_integer_operator("udiv"), _make_integer_operator("urem")
    __and__ = _make_integer_operator("and_")
    __or__ = _make_integer_operator("or_")
    __lshift__ = _make_integer_operator("shl")
    __rshift__ = _make_integer_operator("lshr")
    __lt__ = _make_comparison_operator("<")
    __le__ = _make_comparison_operator("<=")
    __gt__ = _make_comparison_operator(">")
    __ge__ = _make_comparison_operator(">=")
    __eq__, __ne__ = _make_comparison_operator("=="), _make_comparison_operator("!=")

    def is_below(self, stop: Int) -> Int:
        """Return `0 <= self < stop`, using one unsigned comparison."""
        return Int(get_builder().icmp_unsigned("<", self.ir, stop.ir))


def as_int(value: Int | int) -> Int:
    return value if isinstance(value, Int) else Int(I64(value))


def minimum(a: Int | int, b: Int | int) -> Int:
    return select(as_int(a) < b, a, b)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def round_up(size: Any, multiple: Any) -> Any:
    return ceil_div(size, multiple) * multiple


class Vec(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector of floats, or the boolean mask that results from a comparison."""

    UFUNCS: dict[str, Callable[..., Vec]] = {}  # noqa: RUF012 (filled by vector_math/)

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def wrap_value(self, value: ir.Value) -> Vec:
        return Vec(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Vec:
        if method != "__call__" or options or ufunc.__name__ not in self.UFUNCS:
            raise NotImplementedError(f"Vec does not support ufunc={ufunc.__name__} with {method=}, {options=}")
        return self.UFUNCS[ufunc.__name__](*map(as_vec, operands))

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Vec:
        if function is np.round and len(operands) == 1 and not options:
            return np.rint(self)
        if function is not np.where:
            raise NotImplementedError(
                f"Vec does not support function={function.__name__} with operand_count={len(operands)}, {options=}"
            )
        condition, if_true, if_false = operands
        if isinstance(condition, int):
            return as_vec(if_true if condition else if_false)
        if condition.ir.type.element != I1:  # a mask that was loaded as the floats 0 and 1
            condition = condition != 0
        return select(condition, as_vec(if_true), as_vec(if_false))

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) not in (int, float) or exponent not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
            return self.UFUNCS["power"](self, as_vec(exponent))
        power = np.sqrt(self) if abs(exponent) == 0.5 else math.prod([self] * int(abs(exponent)), start=as_vec(1))
        return power if exponent >= 0 else 1 / power

    def special(self, name: str, *static_arguments: Any) -> Vec:
        """Return `scipy.special.<name>(*static_arguments, self)`."""
        return self.UFUNCS[name](*static_arguments, self)

    def __bool__(self) -> bool:
        raise NotImplementedError("a Vec cannot be a Python condition; use `np.where` or `select`")


def as_vec(value: Vec | float) -> Vec:
    if isinstance(value, Vec):
        return value
    function = current_function.get()
    return Vec(emit_splat(ir.Constant(function.scalar_type, float(function.dtype.type(value)))))


def fma(a: Vec | float, b: Vec | float, c: Vec | float) -> Vec:
    """Return a·b + c, as one instruction if the processor has FMA."""
    function = current_function.get()
    return Vec(
        call_intrinsic(
            f"llvm.fmuladd.{function.intrinsic_suffix}", function.vector_type, *(as_vec(x).ir for x in (a, b, c))
        )
    )


def select(condition: Int | Vec, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if condition else if_false` for Ints, Vecs or Pointers. A Vec condition selects per lane."""
    convert: Any = as_vec if isinstance(if_true, Vec) or isinstance(if_false, Vec) else as_int
    if_true, if_false = (x if isinstance(x, Scalar) else convert(x) for x in (if_true, if_false))
    return if_true.wrap_value(get_builder().select(condition.ir, if_true.ir, if_false.ir))


LaneCount = Int | None  # the number of active lanes; None means all
