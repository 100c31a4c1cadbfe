"""A Tensor's shape, dtype and device, and its conversions, which never detach it from its graph implicitly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core import devices, dtypes
from autograd_core.backends.cuda.array import is_on_gpu, on_host
from autograd_core.dtypes import DType, float64, get_default_dtype, is_inexact
from autograd_core.eager.methods import Methods
from autograd_core.eager.scipy_hint import get_scipy_hint
from autograd_core.errors import ShapeError
from autograd_core.graph import Node
from autograd_core.modes import is_grad_enabled, read_tensors
from autograd_core.op import Tracer, Value


class TensorBase(Methods):
    """The base class of Tensor, which describes its value and converts it to numbers, arrays and text."""

    __slots__ = ()

    _value: Value
    _node: Node | None
    _name: str | None
    _export_array: Callable[[], np.ndarray | None]  # views/sharing.py

    @property
    def shape(self) -> tuple[int, ...]:
        value = self._value
        return () if type(value) is float else value.shape

    @property
    def dtype(self) -> DType:
        value = self._value
        return float64 if type(value) is float else value.dtype

    @property
    def ndim(self) -> int:
        value = self._value
        return 0 if type(value) is float else len(value.shape)

    @property
    def device(self) -> devices.device:
        return devices.CUDA if is_on_gpu(self._value) else devices.CPU

    @property
    def is_cuda(self) -> bool:
        return type(self._value) is not np.ndarray and self.device is devices.CUDA

    def numpy(self) -> np.ndarray:
        """Return the values as a NumPy array on the CPU.

        The array shares the memory of a CPU tensor that does not require grad, and is a copy otherwise.

        Example:
            >>> x = ag.zeros(3)
            >>> array = x.numpy()
            >>> array[0] = 5
            >>> x
            tensor([5., 0., 0.])
        """
        self._log_read()
        array = self._export_array() if self._node is None else None
        return self._copy_array() if array is None else array

    def _copy_array(self) -> np.ndarray:
        self._log_read()
        value = on_host(self._value)
        return value.to_user_array() if isinstance(value, Tracer) else np.array(value, order="C")  # type: ignore[attr-defined]

    def item(self) -> Any:
        """Return the value of a one-element tensor as a Python number, which is not part of any graph.

        Example:
            >>> ag.tensor([1.0, 2.0], requires_grad=True).sum().item()
            3.0
        """
        self._log_read()
        value = self._value
        if type(value) is float:
            return value
        if value.size != 1:
            raise ShapeError(
                f"expected a tensor with one element, got shape {value.shape}: reduce it, or use .tolist()"
            )
        return value.item()

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers, or as one number for a 0-d tensor.

        Example:
            >>> ag.tensor([[1, 2], [3, 4]]).tolist()
            [[1, 2], [3, 4]]
        """
        self._log_read()
        return np.asarray(on_host(self._value)).tolist()

    def _log_read(self) -> None:
        if (tensors := read_tensors.get()) is not None:
            tensors.append(self)

    def _check_implicit_detach(self, alternative: str) -> None:
        if self._node is not None and is_grad_enabled():
            raise RuntimeError(
                "this conversion would implicitly detach a tensor that has requires_grad=True. Use ag functions "
                f"(ag.exp, ag.stack, ...), or detach it explicitly with {alternative}{get_scipy_hint()}"
            )

    def __float__(self) -> float:
        self._check_implicit_detach(".item()")
        return float(self.item())

    def __complex__(self) -> complex:
        self._check_implicit_detach(".item()")
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if is_inexact(self.dtype) or math.prod(self.shape) != 1:
            raise TypeError(f"expected a single integer, got a tensor with dtype={self.dtype} and shape={self.shape}")
        return int(self.item())

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
            raise ShapeError(f"the truth value of a tensor of shape {self.shape} is ambiguous: use .any() or .all()")
        return bool(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._check_implicit_detach(".numpy()")
        self._log_read()
        can_share = not copy and self._node is None and (dtype is None or dtype == self.dtype)
        if can_share and (array := self._export_array()) is not None:
            return array
        if copy is False:
            if self._node is not None:
                cause = "it has requires_grad=True"
            elif not can_share:
                cause = f"the requested dtype={np.dtype(dtype)} differs from its dtype={self.dtype}"
            else:
                cause = f"its memory (shape={self.shape}, device={self.device}) cannot be shared"
            raise ValueError(f"copy=False, but converting this tensor to a NumPy array requires a copy: {cause}")
        return np.array(self._value, dtype, order="C")

    def __dlpack__(self, **options: Any) -> Any:
        try:
            return self.__array__(copy=options.pop("copy", None)).__dlpack__(**options)
        except ValueError as error:
            raise BufferError(*error.args) from None

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() requires a tensor with at least one dim, got shape ()")
        return self.shape[0]

    def __format__(self, spec: str) -> str:
        if not self.shape or (spec and math.prod(self.shape) == 1):
            return format(self.item(), spec)
        if not spec:
            return repr(self)
        return np.array2string(on_host(self._value), formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(on_host(self._value)), precision=4, separator=", ", prefix="tensor(")]
        if "..." in parts[0] or 0 in self.shape:  # the printed values do not determine the shape
            parts.append(f"shape={self.shape}")
        if self.is_cuda:
            parts.append("device='cuda'")
        if self.dtype not in (get_default_dtype(), dtypes.int64, dtypes.boolean):
            parts.append(f"dtype={self.dtype}")
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        if self._node is not None:
            parts.append("requires_grad=True" if self._node.op is None else f"grad_fn={self._node}")
        return f"tensor({', '.join(parts)})"


class TensorWrapper:
    """A wrapper that is accepted wherever a Tensor is, and replaced by its `tensor` (transforms/array.py)."""

    __slots__ = ("tensor",)

    tensor: Any


def unwrap_tensor(x: Any) -> Any:
    """Return the Tensor inside an array that a transform passed to its function, or any other `x` unchanged."""
    return x.tensor if isinstance(x, TensorWrapper) else x
