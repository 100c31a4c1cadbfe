"""DeviceArray, an array in GPU memory that answers the NumPy calls of the op definitions.

A call runs as a generated kernel if there is one, and else through CuPy. A NumPy array that meets a DeviceArray inside
an op is a constant, and is copied to the GPU. Only `on_host`, `item` and `bool` copy anything back.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autograd_core.backends.cuda.driver import get_cupy
from autograd_core.backends.cuda.lazy import LazyArray, make_meta_array
from autograd_core.backends.cuda.nodes import DType, Shape
from autograd_core.backends.trace_state import Tracer, compile_state

# Off by default until the kernels have passed their tests on a GPU.
uses_generated_kernels = os.environ.get("AUTOGRAD_CORE_KERNELS") == "cuda"


def get_unavailable_reason() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); pip install '.[cuda13]', or '.[cuda12]', in autograd-core's clone"
    return None if cupy.is_available() else "CuPy finds no NVIDIA GPU, or no driver for it"


def synchronize() -> None:
    get_cupy().cuda.Device().synchronize()


def is_on_gpu(value: Any) -> bool:
    """For a raw value, a proxy or a Tensor."""
    return getattr(value, "is_cuda", False)


def on_gpu(value: Any) -> Any:
    """An array or a number, copied to the GPU unless it is there."""
    if is_on_gpu(value):
        return value
    if compile_state.trace is not None and (recorded := compile_state.trace.record_call(on_gpu, (value,))) is not None:
        return recorded
    array = np.array(value, order="C")  # a private copy, as CuPy's transfer may lag
    if not array.ndim and array == 1:  # dl/dl, which every backward pass starts from
        return _get_cached_one(array.dtype).reshape(())
    return wrap_cupy(get_cupy().asarray(array))


@cache
def _get_cached_one(dtype: DType) -> DeviceArray:
    return on_gpu(np.ones(1, dtype))


def on_host(value: Any) -> Any:
    """The value, or a tuple of values, with a NumPy copy in place of each array on the GPU."""
    if type(value) is tuple:
        return tuple(map(on_host, value))
    if type(value) is DeviceArray:
        return value.raw.get() if value.host_value is None else np.array(value.host_value, value.dtype)
    return compile_state.trace.record_call(on_host, (value,)) if is_on_gpu(value) else value  # type: ignore[union-attr]


def to_device_of(other: Any, constant: Any) -> Any:
    """Return the NumPy array `constant` on the device of `other`, which may be a Tensor."""
    return on_gpu(constant) if is_on_gpu(other) else constant


def zeros(shape: Any, dtype: Any) -> Any:
    return wrap_cupy(get_cupy().zeros(shape, dtype))


class Layout(NamedTuple):
    """`strides` are in bytes. An axis of size 1 has stride 0, so that equivalent layouts are equal."""

    shape: Shape
    dtype: DType
    strides: Shape
    size: int
    ndim: int


@lru_cache(maxsize=4096)
def make_layout(shape: Shape, dtype: DType, strides: Shape | None = None) -> Layout:
    """Row-major, if `strides` is None."""
    strides = strides or tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(stride * (size > 1) for size, stride in zip(shape, strides))
    return Layout(shape, np.dtype(dtype.name), strides, math.prod(shape), len(shape))


@lru_cache(maxsize=4096)
def _reshape_layout(layout: Layout, sizes: tuple[Any, ...]) -> tuple[Layout, bool]:
    """The row-major layout of the new shape, and whether the elements are in that order already."""
    shape = make_meta_array(layout.shape).reshape(*sizes).shape
    return make_layout(shape, layout.dtype), layout == make_layout(layout.shape, layout.dtype)


@lru_cache(maxsize=4096)
def _transpose_layout(layout: Layout, axes: tuple[Any, ...]) -> Layout:
    shape = make_meta_array(layout.shape).transpose(*axes).shape
    order = axes[0] if len(axes) == 1 else axes or range(len(shape))[::-1]
    return make_layout(shape, layout.dtype, tuple(layout.strides[axis] for axis in order))


def allocate_array(layout: Layout) -> DeviceArray:
    """Uninitialized. `layout` must have no gaps."""
    return DeviceArray(get_cupy().cuda.alloc(layout.size * layout.dtype.itemsize), layout)


def wrap_cupy(raw: Any) -> DeviceArray:
    return DeviceArray(raw.data, make_layout(raw.shape, raw.dtype, raw.strides), raw)


@cache
def _import_module(name: str) -> ModuleType:
    """These import this module, and a program that uses no GPU should not pay for them."""
    return import_module(f"autograd_core.backends.cuda.{name}")


def try_generated_kernels(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function(*operands)` as generated kernels, traced on lazy arrays; None if that is not supported."""
    return _import_module("jit").run_function(function, operands) if uses_generated_kernels else None


@cache
def _bind_options(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """`function`, with its last arguments passed as the keywords `names`."""
    return lambda *values: function(*values[: -len(names)], **dict(zip(names, values[-len(names) :])))


def _dispatch(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if options:
        result = try_generated_kernels(_bind_options(function, *options), (*arguments, *options.values()))
    else:
        result = try_generated_kernels(function, arguments)
    return _import_module("cupy_adapter").call(function, arguments, options) if result is None else result


def _define_method(function: Any) -> Callable[..., Any]:
    return lambda *arguments, **options: _dispatch(function, arguments, options)


def _define_operator(ufunc: np.ufunc) -> Any:
    def apply_operator(self: DeviceArray, other: Any) -> Any:
        result = try_generated_kernels(ufunc, (self, other)) if type(other) is DeviceArray else None
        return ufunc(self, other) if result is None else result

    return apply_operator


def _define_cupy_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: wrap_cupy(getattr(self.raw, name)(*arguments, **options))


class DeviceArray(NDArrayOperatorsMixin):
    """Where NumPy would give a scalar, this has no axes. `host_value` is a scalar's value, if the host has it already.

    Every view of an allocation refers to its `memory`, so the reference count of that shows whether it is shared.
    """

    __slots__ = (
        "pointer", "memory", "address", "layout", "shape", "dtype", "size", "ndim", "host_value", "_raw", "__weakref__",
    )  # fmt: skip
    is_cuda = True

    def __init__(self, pointer: Any, layout: Layout, raw: Any = None) -> None:
        self.pointer, self.memory, self.address, self.layout, self._raw = pointer, pointer.mem, pointer.ptr, layout, raw
        self.shape, self.dtype, _, self.size, self.ndim = layout
        self.host_value: float | None = None

    @property
    def raw(self) -> Any:
        """The CuPy array, which most arrays never need."""
        if self._raw is None:
            strides = tuple(s if size > 1 else self.dtype.itemsize for size, s in zip(self.shape, self.strides))
            self._raw = get_cupy().ndarray(self.shape, self.dtype, self.pointer, strides)
        return self._raw

    sum, prod, max, min, any, all = map(_define_method, (np.sum, np.prod, np.max, np.min, np.any, np.all))
    argmax, argmin, dot = map(_define_method, (np.argmax, np.argmin, np.matmul))
    diagonal, cumsum, cumprod = map(_define_cupy_method, ("diagonal", "cumsum", "cumprod"))
    strides = property(lambda self: self.layout.strides)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.transpose((*range(self.ndim - 2), -1, -2)))

    def reshape(self, *sizes: Any) -> DeviceArray:
        layout, is_contiguous = _reshape_layout(self.layout, sizes)
        if is_contiguous and self.size:
            return DeviceArray(self.pointer, layout)
        if [size for size in self.shape if size != 1] == [size for size in layout.shape if size != 1] or not self.size:
            return wrap_cupy(self.raw.reshape(layout.shape))
        return self.copy().reshape(layout.shape)

    def transpose(self, *axes: Any) -> DeviceArray:
        layout = _transpose_layout(self.layout, axes)
        return DeviceArray(self.pointer, layout, None if self._raw is None else self._raw.transpose(*axes))

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        if not copy and dtype == self.dtype:
            return self
        result = try_generated_kernels(LazyArray.astype, (self, np.dtype(dtype)))
        return wrap_cupy(self.raw.astype(dtype, "C")) if result is None else result

    def copy(self, order: str = "C") -> DeviceArray:
        """Always row-major."""
        return self.astype(self.dtype)

    def special(self, name: str, *static_arguments: Any) -> DeviceArray:
        """`scipy.special.name(*static_arguments, self)`."""
        return _dispatch(LazyArray.special, (self, name, *static_arguments), {})

    def item(self) -> Any:
        return self.raw.item() if self.host_value is None else self.host_value

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() requires an array with at least one dim, got shape ()")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype})"

    def __getitem__(self, index: Any) -> DeviceArray:
        return _import_module("cupy_adapter").read_index(self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        self.host_value = None
        _import_module("cupy_adapter").write_index(self, index, values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            f"cannot convert a cuda array (shape={self.shape}) to a NumPy array: "
            "copy its tensor to the host with .cpu()"
        )

    # These skip NumPy's dispatch. The engine uses the result of `+=`, and a write would take a second kernel.
    __add__ = __iadd__ = _define_operator(np.add)
    __mul__ = _define_operator(np.multiply)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        for x in inputs:
            if isinstance(x, Tracer):  # a Tensor or a proxy, which records the call
                return NotImplemented
        if method == "at" and ufunc is np.add:
            return _import_module("cupy_adapter").add_at(*inputs)
        (out,) = options.pop("out", [None])
        result = _dispatch(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if any(issubclass(cls, Tracer) for cls in types):
            return NotImplemented
        if function in (np.where, np.round):
            return _dispatch(function, arguments, options)
        return _import_module("cupy_adapter").call(function, arguments, options)


GPU_ARRAYS = frozenset({DeviceArray, LazyArray})
ARRAYS = GPU_ARRAYS | {np.ndarray}
