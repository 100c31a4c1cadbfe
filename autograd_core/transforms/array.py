"""The wrapper that a transformed function receives for a NumPy array or a float: a Tensor with NumPy's semantics.

Scalars are immutable, dtypes promote by NumPy's rules, and views, copies, indices and methods are NumPy's. Any other
attribute is the Tensor's, and `ag` functions take an Array as its Tensor. Their results are Tensors.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from autograd_core.dtypes import is_integer
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.tensor_base import TensorWrapper, unwrap_tensor
from autograd_core.functions import indexing
from autograd_core.functions.inplace import assign_result
from autograd_core.modes import grad_mode, is_grad_enabled, returns_tensors
from autograd_core.numpy_api.conversion import is_object_array
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, find_function, select_results
from autograd_core.numpy_api.semantics import (
    CONSTANT_FUNCTIONS,
    LIKE_FUNCTIONS,
    PROMOTED_OPERANDS,
    VIEW_FUNCTIONS,
    WRITING_FUNCTIONS,
)
from autograd_core.op import NUMBER_TYPES, Tracer
from autograd_core.ops.indexing import BASIC_INDEX_TYPES, is_basic_index
from autograd_core.ops.operators import (
    ARITHMETIC_OPERATORS,
    COMPARISON_OPERATORS,
    MATMUL_OPERATORS,
    UNARY_OPERATORS,
    Operator,
)
from autograd_core.tensors import Tensor, is_foreign_array
from autograd_core.transforms import object_arrays
from autograd_core.transforms.array_operands import (
    SHORTCUTS,
    as_fast_operand,
    convert_operand,
    promote_arguments,
    promote_ufunc_inputs,
    unwrap_nested,
)
from autograd_core.transforms.memory_order import with_numpy_order
from autograd_core.transforms.pytree import tree_map
from autograd_core.views import View

TENSOR_KEYWORDS = {"dim", "keepdim", "correction", "unbiased", "descending", "start_dim", "end_dim", "dim0", "dim1"}
TENSOR_KEYWORDS |= {"dim2", "dims", "other", "as_tuple", "stable"}


class Array(TensorWrapper):
    """The Tensor wrapper with NumPy's semantics that a transform passes for an array or a float.

    Each instance is an NDArray or a Scalar. A 0-d `tensor` gives a Scalar unless `is_scalar` is False.
    """

    __slots__ = ()
    __pandas_priority__ = 5000  # above a DataFrame's, so that `series - x` defers to this class

    is_scalar: bool

    def __new__(cls, tensor: Tensor, is_scalar: bool | None = None) -> Any:
        if is_scalar is None:
            is_scalar = type(tensor._value) is not np.ndarray and not tensor.shape
        array = object.__new__(Scalar if is_scalar else NDArray)
        array.tensor = tensor
        return array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.endswith("_") and name != "requires_grad_":
            self._check_mutable()
        return getattr(self.tensor, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if ufunc is np.sqrt and self.tensor.is_complex():
            object_arrays.check_not_object_norm()
        if method == "__call__" and out is None and not options and (function := find_function(ufunc.__name__)):
            operands = list(map(as_fast_operand, inputs))
            if NoneType not in (classes := set(map(type, operands))):
                result = function(*operands)
                is_ordered = View not in classes or ufunc.signature
                return _wrap_tensor(result if is_ordered else with_numpy_order(result, ufunc, operands))
        if any(map(is_foreign_array, inputs)):
            return NotImplemented
        if out is not None and isinstance(out[0], Array):
            where = options.pop("where", True) if method == "__call__" else True
            result = convert_operand(getattr(ufunc, method)(*inputs, **options))
            return out[0]._assign(select_results(result, out[0].tensor, where), f"np.{ufunc.__name__}")
        if out is not None and is_object_array(out[0]) and not options:
            out[0][...] = object_arrays.to_object_array(getattr(ufunc, method)(*inputs))
            return out[0]
        if method == "at" and isinstance(inputs[0], Array):
            inputs[0]._check_mutable()
        options = {name: unwrap_tensor(value) for name, value in options.items()} | ({"out": out} if out else {})
        if any(isinstance(x, Tensor) for x in inputs):
            return self.tensor.__array_ufunc__(ufunc, method, *map(unwrap_tensor, inputs), **options)
        if method not in ("__call__", "outer"):
            return _wrap_results(self.tensor.__array_ufunc__(ufunc, method, *map(unwrap_nested, inputs), **options))
        promoted = promote_ufunc_inputs(ufunc, inputs)
        result = self.tensor.__array_ufunc__(ufunc, method, *promoted, **options)
        return _wrap_results(
            result if ufunc.signature or method == "outer" else with_numpy_order(result, ufunc, promoted)
        )

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if (shortcut := SHORTCUTS.get(function)) and (result := shortcut(*args, **options)) is not None:
            return _wrap_tensor(result)
        has_other_types = not ARRAY_TYPES.issuperset(types)
        if has_other_types and not all(issubclass(cls, Array | Tracer | np.ndarray) for cls in types):
            return NotImplemented
        if options and isinstance(out := options.get("out"), Array):
            result = function(*args, **{name: value for name, value in options.items() if name != "out"})
            return out._assign(result, f"np.{function.__name__}")
        if function in WRITING_FUNCTIONS and args and isinstance(args[0], Array):
            args[0]._check_mutable()
        args = list(map(unwrap_nested, args))
        options = options and {name: unwrap_nested(value) for name, value in options.items()}
        if has_other_types and any(issubclass(cls, Tensor) for cls in types):
            return function(*args, **options)
        if function in PROMOTED_OPERANDS:
            promote_arguments(args, PROMOTED_OPERANDS[function])
        if function in CONSTANT_FUNCTIONS or (function not in ARRAY_FUNCTIONS and not _is_differentiating()):
            with grad_mode(False):
                return self.tensor.__array_function__(function, (), args, options)
        result = self.tensor.__array_function__(function, (), args, options)
        if function in VIEW_FUNCTIONS and not self.is_scalar:
            return _map_results(lambda y: Array(y, None if function in (np.unstack, np.einsum) else False), result)
        if type(result) is not Tensor or result is self.tensor:
            result = _map_results(lambda y: y.clone() if y is self.tensor or type(y) is not Tensor else y, result)
        if function is not np.dot and function.__module__ != "numpy.linalg":  # those return C order
            result = with_numpy_order(
                result, lambda values, *xs: function(*xs, **dict(zip(options, values))), [list(options.values()), *args]
            )
        return _map_results((lambda y: Array(y, False)) if function in LIKE_FUNCTIONS else _wrap_tensor, result)

    def _assign(self, values: Any, name: str) -> Array:
        self._check_mutable()
        values = convert_operand(values)
        assign_result(self.tensor, values.expand(self.shape) if values.ndim < self.ndim else values, name)
        return self

    def _check_mutable(self) -> None:
        if self.is_scalar:
            raise TypeError(
                f"a scalar (dtype={self.dtype}) is immutable, as in NumPy: rebind the variable instead of writing to it"
            )
        object_arrays.check_not_exported(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        is_traced = type(self.tensor) is BatchedTensor or (self.tensor.requires_grad and _is_differentiating())
        if is_traced and copy is not False and (dtype is None or np.dtype(dtype).hasobject):
            return object_arrays.to_object_array(self) if copy else object_arrays.export_read_only(self)
        has_gradient = dtype is None or np.dtype(dtype).kind not in "biu"  # a cast to integers drops none
        with grad_mode(has_gradient and _is_differentiating()):
            return self.tensor.__array__(dtype, copy)

    def __getitem__(self, index: Any) -> Array:
        index_items = index if isinstance(index, tuple) else (index,)
        if (classes := set(map(type, index_items))) <= {int, slice} and not self.is_scalar:  # the usual index
            is_element = slice not in classes and len(index_items) == len(self.tensor.shape)
            parts = (*map(indexing.normalize_index_part, index_items), ...)
            return Array(indexing.get_items(self.tensor, parts, is_element), is_element)
        parts = indexing.normalize_numpy_index(unwrap_nested(index))
        is_element = (
            len(index_items) == self.ndim and all(type(part) is int for part in parts[:-1]) and parts[-1] is ...
        )
        is_element = is_element and len(parts) > len(index_items)
        is_copy = is_element or self.is_scalar or not is_basic_index(parts) or np.ndarray in map(type, index_items)
        result = indexing.get_items(self.tensor, parts, is_copy)
        if is_copy and result.ndim > 1 and all(type(part) in (np.ndarray, *BASIC_INDEX_TYPES) for part in parts):
            result = with_numpy_order(result, operator.getitem, [self.tensor, parts], type(parts[0]) is not np.ndarray)
        return Array(result, is_element)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._check_mutable()
        values = values if values.__class__ in NUMBER_TYPES else convert_operand(values)
        indexing.set_items(self.tensor, indexing.normalize_numpy_index(unwrap_nested(index)), values)

    def __index__(self) -> int:
        if self.shape or not is_integer(self.dtype):  # NumPy tries this first, on any index
            raise TypeError(f"expected a single integer, got an array with dtype={self.dtype} and shape={self.shape}")
        return int(self.tensor.item())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return np.floor_divide(self, other), np.remainder(self, other)

    def __reduce__(self) -> Any:
        """Pickle as a NumPy array or scalar. This raises if it would detach a gradient."""
        return operator.getitem, (np.array(self), () if self.is_scalar else ...)

    def __str__(self) -> str:
        return repr(self) if type(self.tensor) is BatchedTensor else str(self.tensor._copy_array())

    def __repr__(self) -> str:
        return repr(self.tensor).replace("tensor(", "Array(", 1)

    def __format__(self, spec: str) -> str:
        return format(self.tensor, spec) if spec else str(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.tensor.item()) if ndigits is None else np.round(self, ndigits)  # type: ignore[call-overload]

    def __copy__(self) -> Array:
        return self if self.is_scalar else np.copy(self)  # type: ignore[return-value]

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    shape: Any = property(lambda self: self.tensor.shape)
    dtype: Any = property(lambda self: self.tensor.dtype)
    ndim: Any = property(lambda self: self.tensor.ndim)
    size: Any = property(lambda self: _Size(self.tensor))
    T: Any = property(np.transpose)
    mT: Any = property(np.matrix_transpose)
    real: Any = property(np.real, lambda self, values: np.real(self).fill(values))
    imag: Any = property(np.imag, lambda self, values: Array(self.tensor.imag, self.is_scalar).fill(values))
    nbytes: Any = property(lambda self: self.size * self.dtype.itemsize)
    flat: Any = property(lambda self: _Flat(self))

    def copy(self, order: str = "C") -> Array:
        ordered = with_numpy_order(self.tensor.clone(), lambda x: x.copy(order), [self.tensor], order == "F")
        return Array(ordered, self.is_scalar)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        if not copy and self.dtype == dtype:
            return self
        return Array(with_numpy_order(self.tensor.to(dtype=dtype).clone(), np.copy, [self.tensor]), self.is_scalar)

    def reshape(self, *sizes: Any, shape: Any = (), **options: Any) -> Array:
        return np.reshape(self, sizes[0] if len(sizes) == 1 else sizes or shape, **options)  # type: ignore[return-value]

    def transpose(self, *axes: Any, **options: Any) -> Any:
        if options:
            return self.tensor.transpose(*axes, **options)
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[return-value]

    def flatten(self, *args: Any, **options: Any) -> Any:
        if (args and isinstance(args[0], int)) or not TENSOR_KEYWORDS.isdisjoint(options):
            return self.tensor.flatten(*args, **options)
        return np.ravel(self, *args, **options).copy()

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.tensor.is_complex() else self

    conj = conjugate

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> Any:
        if not TENSOR_KEYWORDS.isdisjoint(options.keys() - {"stable"}):
            return self.tensor.sort(**{"dim": axis} | options)
        self[...] = np.sort(self, axis)  # which is always stable

    def tolist(self) -> Any:
        """The elements keep their gradients."""
        if not self.tensor.requires_grad or not _is_differentiating():
            return self.tensor.tolist()
        return [self[index].tolist() for index in range(self.shape[0])] if self.shape else self[()]


class NDArray(Array):
    __slots__ = ()
    __hash__ = object.__hash__
    is_scalar = False

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))


@Real.register
class Scalar(Array):
    __slots__ = ()
    __iter__ = None
    is_scalar = True

    def __hash__(self) -> int:
        return hash(self.tensor.item())


ARRAY_TYPES = frozenset({NDArray, Scalar, np.ndarray})


def _is_differentiating() -> bool:
    """Whether a transform is recording. After it returns, an Array that escaped from it is only data."""
    return is_grad_enabled() and returns_tensors.get() is not None


class _Size(int):
    """NumPy's `x.size`, which can still be called as a Tensor's method."""

    tensor: Tensor

    def __new__(cls, tensor: Tensor) -> _Size:
        size = super().__new__(cls, math.prod(tensor.shape))
        size.tensor = tensor
        return size

    def __call__(self, dim: int | None = None) -> Any:
        return self.tensor.size(dim)


class _Flat:
    def __init__(self, array: Array) -> None:
        self.array = array

    def __iter__(self) -> Iterator[Array]:
        return iter(self.array.flatten())

    def __getitem__(self, index: Any) -> Array:
        return self.array.reshape(-1)[index].copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        self.array[np.unravel_index(np.arange(self.array.size)[index], self.array.shape)] = values


def wrap_like(original: Any, tensor: Tensor) -> Any:
    """Wrap `tensor`, which replaces the argument `original`, so that it has the same semantics."""
    if isinstance(original, Tensor):
        return tensor
    if isinstance(original, np.ndarray) and original.ndim == tensor.ndim:
        return Array(with_numpy_order(tensor, np.asarray, [original]), is_scalar=False)
    return Array(tensor)


def _map_results(function: Callable[[Tensor], Any], result: Any) -> Any:
    if isinstance(result, Tensor):
        return function(result)
    return tree_map(lambda y: function(y) if isinstance(y, Tensor) else y, result)


def _wrap_results(result: Any) -> Any:
    return _map_results(_wrap_tensor, result)


def _wrap_tensor(tensor: Tensor) -> Array:
    """`Array(tensor)`, without the cost of calling a class."""
    array = object.__new__(NDArray if type(tensor._value) is np.ndarray or tensor.shape else Scalar)
    array.tensor = tensor
    return array


def _add_operator(name: str, ufunc: np.ufunc, has_reflected_and_in_place: bool = True) -> None:
    tensor_operator = getattr(operator, f"__{name}__")

    def compute(a: Any, b: Any) -> Any:
        if (x := as_fast_operand(a)) is not None and (y := as_fast_operand(b)) is not None:
            result = tensor_operator(x, y)
            if (type(x) is View or type(y) is View) and not ufunc.signature:
                result = with_numpy_order(result, ufunc, (x, y))
            return _wrap_tensor(result)
        if a is None or b is None or isinstance(b, str) or is_foreign_array(a) or is_foreign_array(b):
            return NotImplemented
        return (a if isinstance(a, Array) else b).__array_ufunc__(ufunc, "__call__", a, b)

    def compute_in_place(self: Array, other: Any) -> Any:
        result = compute(self, other)
        return result if self.is_scalar or result is NotImplemented else self._assign(result, f"__i{name}__")

    setattr(Array, f"__{name}__", compute)
    if has_reflected_and_in_place:
        setattr(Array, f"__r{name}__", lambda self, other: compute(other, self))
        setattr(Array, f"__i{name}__", compute_in_place)


def _add_method(name: str) -> None:
    function = getattr(np, name)

    def method(self: Array, *args: Any, **options: Any) -> Any:
        is_pytorch_call = not TENSOR_KEYWORDS.isdisjoint(options) or bool in map(type, args)
        return getattr(self.tensor, name)(*args, **options) if is_pytorch_call else function(self, *args, **options)

    setattr(Array, name, method)


def _add_attribute(name: str) -> None:
    def set_attribute(self: Array, value: Any) -> None:
        if name == "data":
            self._check_mutable()
        setattr(self.tensor, name, unwrap_tensor(value))

    setattr(Array, name, property(lambda self: getattr(self.tensor, name), set_attribute))


def _add_conversion(name: str) -> None:
    def convert(self: Array, *args: Any, **options: Any) -> Any:
        with grad_mode(_is_differentiating()):
            return getattr(self.tensor, name)(*args, **options)

    setattr(Array, name, convert)


_METHODS = "sum mean prod max min std var argmax argmin all any cumsum cumprod argsort clip dot round take repeat "
_METHODS += "squeeze swapaxes trace diagonal nonzero ravel"
for _name, (_ufunc, _) in (ARITHMETIC_OPERATORS | MATMUL_OPERATORS | COMPARISON_OPERATORS).items():
    _add_operator(_name, _ufunc, has_reflected_and_in_place=_name not in COMPARISON_OPERATORS)
for _name, (_unary, _) in (UNARY_OPERATORS | {"pos": Operator(np.positive, "clone")}).items():
    setattr(Array, f"__{_name}__", lambda self, ufunc=_unary: ufunc(self))
for _name in ("name", "data", "grad", "requires_grad"):
    _add_attribute(_name)
for _name in _METHODS.split():
    _add_method(_name)
for _name in object_arrays.UFUNC_METHOD_NAMES.split():
    _ufunc = getattr(np, _name)
    setattr(Scalar, _name, lambda self, *args, ufunc=_ufunc: ufunc(self, *args))
for _name in ("dlpack", "dlpack_device", "complex", "float", "int", "bool"):
    _add_conversion(f"__{_name}__")
