"""Symbolic tracing. A `Symbol` records the ops applied to it, so calling a function on symbols returns its formula."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autograd_core.dtypes import is_inexact
from autograd_core.op import NUMBER_TYPES, OPS, Op, Tracer, Value
from autograd_core.ops.operators import (
    ARITHMETIC_OPERATORS,
    COMPARISON_OPERATORS,
    MATMUL_OPERATORS,
    OP_NAME_BY_UFUNC,
    UNARY_OPERATORS,
)
from autograd_core.ops.shapes import make_transpose_axes

# `numpy_source` prints their ops as calls of these, so a call must not turn back into the op.
PRINTED_UFUNCS = {np.absolute, np.remainder, np.floor_divide, np.bitwise_xor, np.invert}
Operator = Callable[..., Any]


class Head(Enum):
    """The type of a symbol that is not the result of an op. The comments give the symbol's arguments."""

    VALUE = auto()  # (vertex,)
    GRAD = auto()  # (vertex,)
    CODE = auto()  # (CodeTemplate, *operands)
    # These occur only in mathematical notation, never in generated source.
    TERM = auto()  # (vertex, number): the part of its gradient that comes from one of its uses
    FUNCTION = auto()  # (name, *operands)
    DERIVATIVE = auto()  # (name, x, *parameters), as in σ′(x)
    PI = auto()  # ()
    ONES = auto()  # ()
    ALIGN = auto()  # (x,), with axes of size 1 inserted or removed
    TRANSPOSE = auto()  # (x,)
    OUTER = auto()  # (column, row)
    ONE_HOT = auto()  # (labels,)
    PICK = auto()  # (x, labels): the element of each row of x at its label, as a column
    GROUP_MEAN = auto()  # (x, channels per group)
    PREVIOUS = auto()  # (x, initial): x one time step earlier
    NEXT = auto()  # (x,): x one time step later
    INDEX = auto()  # (letter, size)
    QUOTIENT = auto()  # (index, divisor)
    ELEMENT = auto()  # (atom, *indices), for its leading axes of a size other than 1
    SUM_OVER = auto()  # (index variables, x)
    MAX_OVER = auto()  # (index variables, x)
    CORRELATE = auto()  # (image, filter, stride)
    PAD = auto()  # (image, widths)
    DILATE = auto()  # (image, factors)
    FLIP = auto()  # (image,)
    POOL = auto()  # (name, images, window size)
    UPSAMPLE = auto()  # (images, window size)


ATOM_HEADS = (Head.VALUE, Head.GRAD, Head.TERM)


class CodeTemplate(NamedTuple):
    """A call of a function that is not an op, such as CodeTemplate("sort", "np.sort({0}, axis={1})")."""

    name: str
    template: str


class Symbol(Tracer):
    """An expression node: an op name or a `Head`, and its arguments. It holds its array because VJPs read shapes."""

    __slots__ = __match_args__ = ("head", "arguments", "array")
    __hash__ = object.__hash__

    # The operators are attached below, in a loop.
    __add__: Operator
    __sub__: Operator
    __mul__: Operator
    __truediv__: Operator
    __pow__: Operator
    __matmul__: Operator
    __radd__: Operator
    __rsub__: Operator
    __rmul__: Operator
    __rtruediv__: Operator
    __gt__: Operator
    __neg__: Operator

    def __init__(self, head: str | Head, arguments: tuple[Any, ...], array: Value = 0) -> None:
        self.head, self.arguments, self.array = head, arguments, np.asarray(array)

    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)
    ndim = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)
    T = property(lambda self: OPS["permute"](self, tuple(reversed(range(self.ndim)))))
    mT = property(lambda self: OPS["permute"](self, make_transpose_axes(self.ndim)))

    @property
    def is_atom(self) -> bool:
        return self.head in ATOM_HEADS

    def _apply(self, op: Op, operands: tuple[Value, ...]) -> Value:
        if op.name == "mul":
            for factor, other in operands, operands[::-1]:
                if type(factor) in NUMBER_TYPES and abs(factor) == 1 and is_inexact(other.dtype):
                    return other if factor == 1 else -other
        out = op.forward(*map(get_array, operands))
        if op.name in ("reshape", "broadcast") and np.shape(out) == self.shape:
            return self
        return Symbol(op.name, operands, out)

    def __invert__(self) -> Value:
        return OPS["bitwise_not"](self)

    def __getitem__(self, index: Any) -> Value:
        index = index if type(index) is tuple else (index,)
        if Symbol in map(type, index):
            return trace_call("{0}.__getitem__", np.ndarray.__getitem__, (self, index), is_method=True)
        return OPS["index"](self, index)

    def __len__(self) -> int:
        return len(self.array)

    def reshape(self, *shape: Any) -> Value:
        return OPS["reshape"](self, self.array.reshape(*shape).shape)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Value:
        return OPS["sum"](self, normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim), keepdims)

    # Any other NumPy or SciPy call is recorded as a CodeTemplate.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Value, **kwargs: Value) -> Value:
        if method == "at":  # `ufunc.at` writes in place, even to a read-only array
            return NotImplemented
        if method == "__call__" and ufunc in OP_NAME_BY_UFUNC and ufunc not in PRINTED_UFUNCS and not kwargs:
            return OPS[OP_NAME_BY_UFUNC[ufunc]](*operands)
        library = "np" if getattr(np, ufunc.__name__, None) is ufunc else "scipy.special"
        qualified_name = f"{library}.{ufunc.__name__}.{method}".removesuffix(".__call__")
        return trace_call(qualified_name, getattr(ufunc, method), operands, kwargs)

    def __array_function__(self, function: Any, types: Any, operands: Any, kwargs: Any) -> Value:
        if function in (np.shape, np.ndim, np.size, np.result_type):
            return function(*map(get_array, operands), **kwargs)
        if function is np.where and len(operands) == 3:
            return OPS["where"](*operands)
        qualified_name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        return trace_call(qualified_name, function, operands, kwargs)

    def __getattr__(self, name: str) -> Callable[..., Value]:
        method = getattr(np.ndarray, name, None)
        if name.startswith("_") or not callable(method):
            raise AttributeError(f"Symbol has no attribute {name!r}")
        return lambda *args, **kwargs: trace_call(f"{{0}}.{name}", method, (self, *args), kwargs, is_method=True)

    def special(self, name: str, *static_arguments: Value) -> Value:
        import scipy.special

        return trace_call(f"scipy.special.{name}", getattr(scipy.special, name), (*static_arguments, self))

    # A computation on the concrete values would be missing from the formula.

    def __bool__(self) -> bool:
        raise TypeError("cannot convert a Symbol to bool: a formula cannot branch on a value")

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("cannot convert a Symbol to a NumPy array: later operations would not be traced")


def _make_operator(op_name: str, reflected: bool = False) -> Callable[..., Value]:
    return lambda *operands: OPS[op_name](*operands[::-1]) if reflected else OPS[op_name](*operands)


for _method, (_, _op_name) in (ARITHMETIC_OPERATORS | MATMUL_OPERATORS).items():
    setattr(Symbol, f"__{_method}__", _make_operator(_op_name))
    setattr(Symbol, f"__r{_method}__", _make_operator(_op_name, reflected=True))
for _method, (_, _op_name) in (COMPARISON_OPERATORS | UNARY_OPERATORS).items():
    setattr(Symbol, f"__{_method}__", _make_operator(_op_name))


def get_array(x: Any) -> Any:
    """Return the array of a symbol, or any other `x` unchanged."""
    return x.array if type(x) is Symbol else x


def _contains_symbols(x: Any) -> bool:
    return type(x) in (list, tuple) and Symbol in map(type, x)


def _to_read_only_arrays(x: Any) -> Any:
    """Replace each symbol in `x` with a read-only view of its array, so that an in-place write raises."""
    if _contains_symbols(x):
        return type(x)(map(_to_read_only_arrays, x))
    if type(x) is not Symbol:
        return x
    view = x.array.view()
    view.flags.writeable = False
    return view


def trace_call(
    qualified_name: str, function: Callable[..., Any], args: Any, kwargs: Any = None, is_method: bool = False
) -> Symbol | tuple[Symbol, ...]:
    """Run `function(*args, **kwargs)` on the symbols' arrays, and record it as a call of `qualified_name`."""
    kwargs = kwargs or {}
    name = qualified_name.rpartition(".")[2].strip("_")
    if "out" in kwargs:
        raise TypeError(f"cannot trace {name} with out=: a formula cannot write to an array")
    out = function(*map(_to_read_only_arrays, args), **{key: _to_read_only_arrays(x) for key, x in kwargs.items()})
    operands: list[Any] = []

    def add_field(x: Any) -> str:
        if _contains_symbols(x):
            return "(" + "".join(f"{add_field(element)}, " for element in x).rstrip() + ")"
        operands.append(x)
        return f"{{{len(operands) - 1}}}"

    fields = [*map(add_field, args), *(f"{key}={add_field(x)}" for key, x in kwargs.items())]
    template = f"{qualified_name}({', '.join(fields[1:] if is_method else fields)})"

    def make_symbol(array: Any, suffix: str = "") -> Symbol:
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"cannot trace {name}: it must return an array, got {type(array).__name__}")
        return Symbol(Head.CODE, (CodeTemplate(name + suffix, template + suffix), *operands), array)

    if isinstance(out, list | tuple):
        return tuple(make_symbol(array, f"[{index}]") for index, array in enumerate(out))
    return make_symbol(out)


def try_trace(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, or None if it cannot be traced, as when it branches on a value or mutates one."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (TypeError, AttributeError, ValueError, IndexError, ArithmeticError):
        return None


def walk_symbols(*formulas: Any, excluded_ids: Container[int] = ()) -> Iterator[Symbol]:
    """Yield each distinct symbol of `formulas` in postorder, skipping the subtrees whose id is in `excluded_ids`."""
    visited: set[int] = set()
    stack = [(formula, False) for formula in reversed(formulas)]
    while stack:
        symbol, is_expanded = stack.pop()
        if is_expanded:
            yield symbol
        elif type(symbol) is Symbol and id(symbol) not in visited and id(symbol) not in excluded_ids:
            visited.add(id(symbol))
            stack += [(symbol, True), *((argument, False) for argument in reversed(symbol.arguments))]
