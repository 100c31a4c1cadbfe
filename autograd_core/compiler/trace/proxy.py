"""A proxy replaces an array or a number during a trace, and records the operations applied to it.

It also carries the value for the current call, which determines result shapes and branch directions. Any operation
that would let that value escape from the program aborts the trace.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from autograd_core.backends.trace_state import Tracer
from autograd_core.compiler.ir import CONSTANT, ITEM, Instruction, make_internal_op, map_operands
from autograd_core.eager.tensor_base import TensorWrapper
from autograd_core.op import NUMBER_TYPES, OPS, Family, Op, Value
from autograd_core.ops.elementwise import where
from autograd_core.ops.indexing import SparseGradient, getitem
from autograd_core.ops.matmul import matmul
from autograd_core.ops.operators import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, ELEMENTWISE_OPERATORS
from autograd_core.ops.reductions import any_true
from autograd_core.ops.shapes import broadcast, cast, make_transpose_axes, permute, reshape
from autograd_core.tensors import Tensor

if TYPE_CHECKING:
    from autograd_core.compiler.trace.trace import Trace

OP_BY_UFUNC = {op.forward: op for op in reversed(OPS.values()) if isinstance(op.forward, np.ufunc)}
OP_BY_UFUNC |= {ufunc: OPS[op_name] for ufunc, op_name in ELEMENTWISE_OPERATORS.values()}


class LazyValue(NamedTuple):
    """A value that is computed only if Python reads it."""

    op: Op
    operands: tuple[Any, ...]


class Proxy(Tracer):
    """`is_user_value` is true if it replaces the user's own array or number, and false if it is a Tensor's data."""

    __slots__ = ("trace", "instruction", "_value", "is_user_value")
    _node = None  # read by `note_call` if a Module returns an array or a number

    def __init__(self, trace: Trace, instruction: Instruction, value: Value, is_user_value: bool = False) -> None:
        self.trace, self.instruction, self._value = trace, instruction, value
        self.is_user_value = is_user_value or instruction.is_number

    @property
    def value(self) -> Value:
        stack = [self]  # a chain of lazy values may be too long for recursion
        while stack:
            if not (top := stack[-1]).is_lazy:
                stack.pop()
                continue
            op, operands = top._value
            dependencies: list[Proxy] = []
            map_operands(operands, Proxy, dependencies.append)
            if pending := [x for x in dependencies if x.is_lazy]:
                stack += pending
            else:
                top._value = self.trace.evaluate_op(op, operands)
        return self._value

    @property
    def is_lazy(self) -> bool:
        return type(self._value) is LazyValue

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """Makes `isinstance` return what it would for the value."""
        return type(self.value) if self.is_user_value else Proxy

    shape: Any = property(lambda self: self.instruction.shape)
    dtype: Any = property(lambda self: self.instruction.dtype)
    is_cuda: Any = property(lambda self: self.instruction.is_cuda)
    ndim: Any = property(lambda self: len(self.shape))
    size: Any = property(lambda self: math.prod(self.shape))
    T: Any = property(lambda self: permute(self, tuple(range(self.ndim))[::-1]))
    mT: Any = property(lambda self: permute(self, make_transpose_axes(self.ndim)))

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(self.value)

    def _apply(self, op: Op, operands: tuple[Value, ...]) -> Value:
        if any(isinstance(operand, Tensor) for operand in operands):
            return Tensor._apply(self, op, operands)  # type: ignore[arg-type]
        return self.trace.apply_op(op, *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Value:
        if any(isinstance(operand, Tensor | TensorWrapper) for operand in operands):
            return NotImplemented
        if not any(type(x) is Proxy and x.is_user_value for x in operands):
            options.pop("out", None)  # from the engine's own `+=`, which uses the result
        if ufunc is np.matmul and not options:
            return matmul(*operands)
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            self._abort_trace(f"np.{ufunc.__name__} cannot be compiled with method={method}, keywords={[*options]}")
        op = OP_BY_UFUNC.get(ufunc) or make_internal_op(ufunc.__name__, ufunc, Family.ELEMENTWISE)
        return self.trace.apply_op(op, *[x.to_dense() if type(x) is SparseGradient else x for x in operands])

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Value:
        if any(issubclass(cls, TensorWrapper) for cls in types):
            return NotImplemented
        supported: dict[Any, Any] = {np.where: where, np.broadcast_to: broadcast, np.shape: lambda x: x.shape}
        if function not in supported or options or (function is np.where and len(operands) != 3):
            self._abort_trace(f"np.{function.__name__} is called on a NumPy array, and not on a Tensor")
        return supported[function](*operands)

    def __getitem__(self, index: Any) -> Value:
        return getitem(self, index if type(index) is tuple else (index,))

    def __matmul__(self, other: Value) -> Value:
        return NotImplemented if isinstance(other, TensorWrapper) else matmul(self, other)

    def __rmatmul__(self, other: Value) -> Value:
        return matmul(other, self)

    def reshape(self, *shape: Any) -> Value:
        return reshape(self, np.broadcast_to(0, self.shape).reshape(*shape).shape)

    def astype(self, dtype: Any, copy: bool = True) -> Value:
        return cast(self, np.dtype(dtype))

    def copy(self) -> Value:
        return Proxy(self.trace, self.instruction, self._value, self.is_user_value)

    def any(self) -> Value:
        return any_true(self, tuple(range(self.ndim)), False)

    def item(self) -> Value:
        return self.trace.record_op(ITEM, (self,))

    def __round__(self, *digit_count: Any) -> Value:
        if not self.instruction.is_number:
            self._abort_trace("round is applied to a NumPy value: use .item() first")
        return self.trace.record_op(make_internal_op("round", round), (self, *digit_count))

    def to_tensor_data(self, dtype: Any) -> Proxy:
        converted = self.trace.to_proxy(self.astype(dtype))
        return Proxy(self.trace, converted.instruction, converted._value)

    def to_user_array(self) -> Proxy:
        return Proxy(self.trace, self.instruction, np.asarray(self.value), is_user_value=True)

    # Python may read a value, provided that the program has a guard on it.

    def __bool__(self) -> bool:
        return self.trace.guard_value(self.trace.record_op(make_internal_op("bool", bool), (self,)))

    def __index__(self) -> int:
        if self.size != 1:  # NumPy tries `__index__` first, on any index
            self._abort_trace(
                "the function assigns through a tensor index, or indexes a NumPy array with a tensor: "
                "use ag.where or index_add"
            )
        return operator.index(self.trace.guard_value(self.item() if not self.instruction.is_number else self))

    def __int__(self) -> int:
        if (sentinel := self._try_deferring_conversion(int)) is not None:
            return sentinel
        return self.trace.guard_value(self.trace.record_op(make_internal_op("int", int), (self,)))

    def __float__(self) -> float:
        if (sentinel := self._try_deferring_conversion(float)) is not None:
            return sentinel
        if self.instruction.op is not CONSTANT:
            self._abort_trace("a number that changes between calls is converted to a Python float: use .item()")
        return float(self.value)

    def _try_deferring_conversion(self, cls: type) -> Any:
        return self.trace.print_recorder and self.trace.print_recorder.try_make_sentinel(self, cls)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.instruction.op is not CONSTANT:
            self._abort_trace("a tensor's values are read into Python or NumPy")
        return np.array(self.value, dtype)

    def __format__(self, spec: str) -> str:
        return repr(self) if self.trace.print_recorder is None else self.trace.print_recorder.format_number(self, spec)

    def __repr__(self) -> NoReturn:
        self._abort_trace("a traced value is converted to text: use an f-string in the arguments of print")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self.__class__ if self.is_user_value else np.ndarray, name):
            raise AttributeError(name)
        self._abort_trace(f"the attribute .{name} of a NumPy array or a number cannot be compiled")

    def _abort_trace(self, reason: str) -> NoReturn:
        raise self.trace.make_fallback_error(reason)


def _make_operator(name: str, reflected: bool = False, in_place: bool = False) -> Callable[..., Value]:
    python_op = make_internal_op(name, getattr(operator, f"__{name}__"))

    def apply_operator(self: Proxy, *others: Any) -> Value:
        operands = (*others, self) if reflected else (self, *others)
        if any(x is None or isinstance(x, Tensor | TensorWrapper | str) for x in others):
            return NotImplemented
        if self.__class__ in NUMBER_TYPES and any(isinstance(x, list | tuple) for x in others):
            return NotImplemented  # as in [0] * n, which then calls `__index__`
        if all(x.__class__ in NUMBER_TYPES for x in operands):
            result = self.trace.record_op(python_op, operands)
            return self.trace.guard_value(result) if name in COMPARISON_OPERATORS else result
        if in_place and self.__class__ is np.ndarray:
            self._abort_trace(f"a NumPy array is modified in place by __i{name}__")
        return self.__array_ufunc__(ELEMENTWISE_OPERATORS[name].ufunc, "__call__", *operands)

    return apply_operator


def _make_unsupported_method(name: str) -> Callable[..., NoReturn]:
    return lambda self, *_: self._abort_trace(f"__{name}__ of a NumPy array or a number cannot be compiled")


for _name in ELEMENTWISE_OPERATORS:
    setattr(Proxy, f"__{_name}__", _make_operator(_name))
    if _name in ARITHMETIC_OPERATORS:
        setattr(Proxy, f"__r{_name}__", _make_operator(_name, reflected=True))
        setattr(Proxy, f"__i{_name}__", _make_operator(_name, in_place=True))
for _name in ("hash", "setitem", "iter", "pos", "divmod", "rdivmod", "contains"):
    setattr(Proxy, f"__{_name}__", _make_unsupported_method(_name))
