"""LazyArray answers NumPy's calls by building nodes, so any op definition, VJP or optimizer formula yields CUDA C.

A call that it does not support raises NotImplementedError, and the caller runs the op through CuPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from autograd_core.backends.cuda.nodes import C_TYPES, DType, Input, Node, Number, Pointwise, Shape, copy_node
from autograd_core.backends.cuda.scalar_ops import get_expression
from autograd_core.backends.cuda.symbolic import ZERO, Indices, ravel_index, unravel_index
from autograd_core.dtypes import is_boolean, is_floating, is_integer

# By NumPy function, or (ufunc, method). The modules of lowering/ add theirs.
LOWERINGS: dict[Any, Callable[..., Any]] = {}
MATH_FUNCTION_COST = 8


def register_lowering(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS.update(dict.fromkeys(keys, function))
        return function

    return register


def _call_lowering(key: Any, *arguments: Any, **options: Any) -> Any:
    if key not in LOWERINGS:
        raise NotImplementedError(f"no CUDA lowering for {key}")
    return LOWERINGS[key](*arguments, **options)


def _forward_to(key: Any) -> Any:
    return lambda self, *arguments, **options: _call_lowering(key, self, *arguments, **options)


class LazyArray(NDArrayOperatorsMixin):
    """`is_weak` marks a Python number, which takes the dtype of the other operand."""

    def __init__(self, node: Node, is_weak: bool = False) -> None:
        self.node, self.is_weak = node, is_weak
        self.shape, self.dtype, self.ndim, self.size = node.shape, node.dtype, len(node.shape), node.size

    sum, prod, max, min, any, all = map(_forward_to, (np.sum, np.prod, np.max, np.min, np.any, np.all))
    argmax, argmin, dot, diagonal = map(_forward_to, (np.argmax, np.argmin, np.matmul, np.diagonal))
    __getitem__ = _forward_to(np.ndarray.__getitem__)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.transpose(*range(self.ndim - 2), -1, -2))

    def reindex(self, shape: Shape, locate: Callable[[Indices], Indices], repeats_reads: bool = False) -> LazyArray:
        """The view whose element at `index` is self[locate(index)]."""
        node = self.node
        view = Pointwise(shape, self.dtype, (node,), lambda writer, index: writer.load(node, locate(index)))
        view.repeats_reads = repeats_reads
        return LazyArray(view)

    def reshape(self, *sizes: Any) -> LazyArray:
        old_shape, shape = self.shape, make_meta_array(self.shape).reshape(*sizes).shape
        if shape == old_shape and not self.is_weak:
            return self
        return self.reindex(shape, lambda index: unravel_index(ravel_index(index, shape), old_shape))

    def transpose(self, *axes: Any) -> LazyArray:
        order = normalize_axis_tuple(axes[0] if len(axes) == 1 else axes or range(self.ndim)[::-1], self.ndim)
        shape = make_meta_array(self.shape).transpose(order).shape
        return self.reindex(shape, lambda index: tuple(index[order.index(axis)] for axis in range(len(order))))

    def astype(self, dtype: Any, copy: bool = True) -> LazyArray:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self.copy() if copy or self.is_weak else self
        # A GPU saturates where a CPU wraps, as from -1.0 to uint8.
        is_narrowing = is_floating(self.dtype) and is_integer(dtype)
        return map_elements("cast", "(long long){0}" if is_narrowing else "{0}", dtype, self)

    def copy(self, order: str = "C") -> LazyArray:
        return LazyArray(copy_node(self.node))

    def special(self, name: str, *static_arguments: Any) -> LazyArray:
        return map_elements(name, get_expression(name, self.dtype), self.dtype, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> LazyArray:
        if method != "__call__":
            return _call_lowering((ufunc, method), *operands, **options)
        if options:
            self._reject()
        return _call_lowering(ufunc, *operands) if ufunc is np.matmul else _apply_ufunc(ufunc, operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call_lowering(function, *arguments, **options)

    def _reject(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            f"a LazyArray (shape={self.shape}) is symbolic, so it cannot be read, hashed or assigned to"
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = __setitem__ = __hash__ = partialmethod(_reject)  # type: ignore[assignment]

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise NotImplementedError(f"no CUDA lowering for the attribute ndarray.{name}")


def make_meta_array(shape: Shape) -> np.ndarray:
    """An array of `shape` with no memory, on which NumPy validates a view and computes its shape."""
    return np.ndarray(shape, bool, b"\0", 0, (0,) * len(shape))


def make_full(shape: Shape, value: Any, dtype: DType) -> LazyArray:
    if type(value) is LazyArray:
        return broadcast_to(_convert_operand(value, dtype), shape)
    scalar = dtype.type(value)
    return LazyArray(Pointwise(shape, dtype, (), lambda writer, index: writer.format_literal(scalar)))


def make_range(shape: Shape) -> LazyArray:
    """`np.arange(size).reshape(shape)`, computed from the index."""
    dtype = np.dtype(np.int64)
    return LazyArray(Pointwise(shape, dtype, (), lambda writer, index: writer.format_index(ravel_index(index, shape))))


def make_number(dtype: np.dtype, is_weak: bool) -> tuple[Number, LazyArray]:
    """The node that receives a scalar of `dtype` as a float64 or int64, and its value as that dtype."""
    node = Number((), np.dtype(np.float64 if is_floating(dtype) else np.int64), ())
    value = LazyArray(node).astype(dtype, copy=False)
    return node, LazyArray(value.node, is_weak)


def is_range(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and np.array_equal(array.ravel(), np.arange(array.size))


def as_lazy(value: Any, dtype: DType | None = None) -> LazyArray:
    """Convert a LazyArray, a NumPy constant or a number, and cast it to `dtype`."""
    if type(value) is LazyArray:
        return value.astype(dtype or value.dtype, copy=False)
    array = np.asarray(value, dtype)
    compact = array[tuple(slice(None if stride else 1) for stride in array.strides)] if array.ndim else array
    if compact.size == 1:
        return make_full(array.shape, compact.item(), array.dtype)
    if is_range(compact):
        return broadcast_to(make_range(compact.shape), array.shape)
    return broadcast_to(LazyArray(Input(compact.shape, array.dtype, (), constant=compact.copy())), array.shape)


def broadcast_index(index: Indices, shape: Shape) -> Indices:
    """The index into an operand of `shape` for the result's element at `index`."""
    return tuple(part if size > 1 else ZERO for part, size in zip(index[len(index) - len(shape) :], shape))


@register_lowering(np.broadcast_to)
def broadcast_to(x: LazyArray, shape: Sequence[int]) -> LazyArray:
    shape = np.broadcast_to(make_meta_array(x.shape), shape).shape
    return x if shape == x.shape else x.reindex(shape, partial(broadcast_index, shape=x.shape), repeats_reads=True)


def map_elements(name: str, expression: str, dtype: DType, *operands: LazyArray) -> LazyArray:
    """Apply a C expression in {0}, {1}, ... to operands that broadcast."""
    nodes = tuple(x.node for x in operands)

    def compute(writer: Any, index: Indices) -> str:
        values = [writer.load(node, broadcast_index(index, node.shape)) for node in nodes]
        return f"({C_TYPES[dtype]})({expression.format(*values)})"

    cost = MATH_FUNCTION_COST if expression[0].isalpha() else 1
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    return LazyArray(Pointwise(shape, dtype, nodes, compute, name, cost, repeats_reads=True))


def _is_weak(x: Any) -> bool:
    return x.is_weak if type(x) is LazyArray else type(x) in (bool, int, float)


def _make_example(x: Any) -> Any:
    """A Python number for a weak operand, and the dtype for any other: what NumPy promotes by."""
    if not _is_weak(x):
        return x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype
    return x.dtype.type(0).item() if type(x) is LazyArray else x


def resolve_dtypes(ufunc: np.ufunc, operands: Sequence[Any]) -> list[DType]:
    """The dtype of each operand, and last of the result, by NumPy's rules. Raises where NumPy would."""
    examples = [_make_example(x) for x in operands]
    types = [x if isinstance(x, np.dtype) else np.dtype(bool) if type(x) is bool else type(x) for x in examples]
    dtypes = list(ufunc.resolve_dtypes((*types, None)))
    if int in map(type, examples) and is_boolean(dtypes[-1]) and is_integer(dtypes[0]):  # -100 need not fit uint8
        dtypes[:-1] = [np.promote_types(dtype, np.int64) for dtype in dtypes[:-1]]
    return dtypes


def _convert_operand(x: Any, dtype: DType) -> LazyArray:
    if type(x) is LazyArray and x.is_weak and is_integer(dtype) and not np.can_cast(x.dtype, dtype):
        raise NotImplementedError(
            f"no CUDA lowering for a scalar cast from {x.dtype} to {dtype}, which needs an overflow check"
        )
    return as_lazy(x, dtype)


def _apply_ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> LazyArray:
    *dtypes, result_dtype = resolve_dtypes(ufunc, operands)
    converted = [_convert_operand(x, dtype) for x, dtype in zip(operands, dtypes)]
    result = map_elements(ufunc.__name__, get_expression(ufunc.__name__, dtypes[0]), result_dtype, *converted)
    result.is_weak = all(map(_is_weak, operands))
    return result


@register_lowering(np.where)
def _select(condition: Any, x: Any, y: Any) -> LazyArray:
    dtype = np.result_type(_make_example(x), _make_example(y))
    branches = [_convert_operand(branch, dtype) for branch in (x, y)]
    result = map_elements("where", "{0} ? {1} : {2}", dtype, as_lazy(condition), *branches)
    result.is_weak = all(map(_is_weak, (condition, x, y)))
    return result


@register_lowering(np.round)
def _round(x: LazyArray) -> LazyArray:
    return _apply_ufunc(np.rint, [x]) if is_floating(x.dtype) else x.copy()


def count_elements(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
