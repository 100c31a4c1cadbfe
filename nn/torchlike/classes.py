"""The classes whose semantics differ between PyTorch and `ag` or `nn`."""

import math
from abc import ABCMeta
from numbers import Integral, Number
from types import SimpleNamespace
from typing import Any

import numpy as np

import autograd_core as ag
import nn


class BaseAliasMeta(ABCMeta):
    """The metaclass of a subclass that `isinstance` and `issubclass` treat as its base class."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        if "_is_base_alias" in vars(cls):
            return issubclass(subclass, cls.__bases__[0])
        return super().__subclasscheck__(subclass)


class Size(tuple[int, ...]):
    """A shape. Unlike a plain tuple, `Tensor(...)` cannot mistake it for data."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def construct_tensor(args: tuple[Any, ...], dtype: Any, options: dict[str, Any]) -> ag.Tensor:
    """Construct a tensor as PyTorch's tensor classes do: integers are a shape, and other data is cast to `dtype`."""
    options = {"dtype": dtype} | options
    if all(isinstance(size, Integral) for size in args):
        return ag.empty(*args or (0,), **options)
    data = args[0]
    if type(data) is Size:
        return ag.empty(data, **options)
    if len(args) > 1 or isinstance(data, Number):
        raise TypeError(f"the arguments must be integer sizes or one sequence of data, got {args}: use torch.tensor")
    # Under the aliases a shape is a Size, so a plain tuple is data.
    if type(data) is tuple and all(isinstance(size, Integral) for size in data) and type(ag.zeros(0).size()) is tuple:
        raise TypeError(
            f"the tuple {data} is ambiguous: unpack it with * if it is a shape, or pass a list if it is data"
        )
    if isinstance(data, ag.Tensor) and data.dtype == dtype and len(options) == 1:
        return data[...]
    is_shared = isinstance(data, np.ndarray) and options.keys() == {"dtype"}
    return ag.as_tensor(data, **options) if is_shared else ag.tensor(data, **options)


class Tensor(ag.Tensor, metaclass=BaseAliasMeta):
    """A tensor with PyTorch's constructor: `Tensor(2, 3)` takes a shape, and `Tensor(data)` has the default dtype."""

    __slots__ = ()
    _is_base_alias = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name := next((name for name in ("__torch_function__", "__torch_dispatch__") if name in vars(cls)), None):
            raise NotImplementedError(f"autograd-core does not call {cls.__name__}.{name}")

    def __new__(cls, *args: Any, **options: Any) -> Any:
        return construct_tensor(args, ag.get_default_dtype(), options) if cls is Tensor else super().__new__(cls)


class TensorType(type):
    """The metaclass of `FloatTensor` and the like, whose instances are the tensors of one dtype on one device."""

    dtype: Any
    is_cuda: bool

    def __call__(cls, *args: Any, **options: Any) -> ag.Tensor:
        return construct_tensor(args, cls.dtype, options | {"device": "cuda"} if cls.is_cuda else options)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ag.Tensor) and instance.dtype == cls.dtype and instance.is_cuda == cls.is_cuda


DTYPES_BY_PREFIX = {
    "Half": ag.float16, "Float": ag.float32, "Double": ag.float64, "Char": ag.int8, "Short": ag.int16, "Int": ag.int32,
    "Long": ag.int64, "Byte": ag.uint8, "Bool": ag.bool,
}  # fmt: skip
cpu_types, cuda_types = (
    SimpleNamespace(
        **{
            f"{prefix}Tensor": TensorType(f"{prefix}Tensor", (), {"dtype": dtype, "is_cuda": is_cuda})
            for prefix, dtype in DTYPES_BY_PREFIX.items()
        }
    )
    for is_cuda in (False, True)
)
TENSOR_TYPES = {f"torch.{name}": cls for name, cls in vars(cpu_types).items()}
TENSOR_TYPES |= {f"torch.cuda.{name}": cls for name, cls in vars(cuda_types).items()}


class Module(nn.Module, metaclass=BaseAliasMeta):
    """A Module that, as in PyTorch, does not register the layers and parameters inside built-in lists and dicts."""

    _is_base_alias = True

    def _get_direct_members(self, member_type: type) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, member_type)]
