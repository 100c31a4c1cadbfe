"""The attributes and conversions that PyTorch's tensors, shapes, dtypes and devices have, and ours do not."""

import gc
import math
import sys
from collections.abc import Callable
from functools import wraps
from numbers import Number
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.torchlike import classes
from nn.torchlike.classes import TENSOR_TYPES, Size, construct_tensor
from nn.torchlike.modules import root, synonyms
from nn.torchlike.namespaces import get_namespace

Function = Callable[..., Any]
LIBRARY_PREFIXES = ("autograd_core.", "nn.")

_get_shape, _get_size, _convert_tensor = Tensor.shape.fget, Tensor.size, Tensor.to  # type: ignore[attr-defined]
_initialize_device = ag.device.__init__


def is_called_by_library() -> bool:
    """Whether this library's code called the function that calls this one."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith(LIBRARY_PREFIXES)


def get_shape(x: Tensor) -> tuple[int, ...]:
    """Return a `Size` to user code. The library gets a plain tuple, which is faster to index, and prints as code."""
    return _get_shape(x) if is_called_by_library() else Size(_get_shape(x))


def get_size(x: Tensor, dim: int | None = None) -> Any:
    return Size(_get_shape(x)) if dim is None else _get_size(x, dim)


def convert_tensor(x: Tensor, *targets: Any, **options: Any) -> Tensor:
    """`Tensor.to`, which also takes a GPU's index, and `non_blocking` by position."""
    if targets and isinstance(targets[-1], int):
        targets = tuple(f"cuda:{t}" if type(t) is int else t for t in targets if type(t) is not bool)
    return _convert_tensor(x, *targets, **options)


def move_to_gpu(x: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    return x.to(ag.device("cuda" if device is None else device))


def convert_type(x: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """`Tensor.type`: convert `x` to a dtype or a tensor type, or return the name of its type."""
    if dtype is None:
        return root.typename(x)
    cls = TENSOR_TYPES.get(dtype, dtype)
    if isinstance(cls, classes.TensorType):
        return x.to("cuda" if cls.is_cuda else "cpu", cls.dtype)
    return x.to(dtype=ag.get_default_dtype() if cls is classes.Tensor else dtype)


def construct_like(x: Tensor, *args: Any, device: Any = None) -> Tensor:
    return construct_tensor(args, x.dtype, {"device": x.device if device is None else device})


def resize_in_place(x: Tensor, *size: Any) -> Tensor:
    """Give `x` the shape `size`. It keeps its first elements, and new ones are zero."""
    if x.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad")
    resized, flat = x.new_zeros(*size), x.detach().reshape(-1)
    if (count := resized.numel()) > len(flat):
        flat = ag.cat([flat, flat.new_zeros(count - len(flat))])
    x.data = flat[:count].reshape(resized.shape)
    return x


def apply_in_place(x: Tensor, callable: Function) -> Tensor:
    values = [callable(value) for value in x.flatten().tolist()]
    return x.copy_(ag.tensor(values, dtype=x.dtype).reshape(x.shape))


def get_data_pointer(x: Tensor) -> int:
    if x.is_cuda or not x.shape:
        raise NotImplementedError(f"data_ptr: x must be on the CPU and not 0-d, got {x.device} and shape {x.shape}")
    return x.detach().numpy().ctypes.data


def _accept_leading_scalar(method: Function, keyword: str, operand_count: int) -> Function:
    """Wrap `method` to accept PyTorch's old order, such as `add_(alpha, other)`, which many optimizers use."""

    @wraps(method)
    def call_method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) > operand_count and (isinstance(args[0], Number) or not args[0].shape):
            return method(x, *args[1:], **kwargs, **{keyword: args[0]})
        return method(x, *args, **kwargs)

    return call_method


def _detach_data(constructor: Function) -> Function:
    """Wrap `constructor` to read the values of tensors that require grad, as in `torch.tensor([loss1, loss2])`."""

    def detach_items(data: Any) -> Any:
        if isinstance(data, list | tuple) and not set(map(type, data)) <= {int, float}:
            return [detach_items(item) for item in data]
        return data.detach() if isinstance(data, Tensor) else data

    @wraps(constructor)
    def construct_detached(data: Any, *args: Any, **kwargs: Any) -> Tensor:
        return constructor(detach_items(data), *args, **kwargs)

    return construct_detached


def get_next_functions(node: Any) -> tuple[tuple[Any, int], ...]:
    return tuple((parent, 0) for parent in node.parents)


def initialize_device(device: ag.device, type: Any, index: int | None = None) -> None:
    """`device(0)` and `device("cuda", 0)`."""
    name = f"cuda:{type}" if isinstance(type, int) else type if index is None else f"{type}:{index}"
    _initialize_device(device, name)


def _patch_dtype() -> None:
    """Add PyTorch's attributes to `numpy.dtype`. A built-in type rejects `setattr`, so they go into its dict."""
    gc.get_referents(vars(np.dtype))[0].update(
        is_floating_point=property(lambda dtype: dtype.kind == "f"),
        is_complex=property(lambda dtype: dtype.kind == "c"),
        is_signed=property(lambda dtype: dtype.kind in "fic"),
    )
    getattr(sys, "_clear_internal_caches", sys.__dict__.get("_clear_type_cache"))()  # type: ignore[misc]


def patch_tensors() -> None:
    constants = dict.fromkeys(
        ("is_meta", "is_mps", "is_nested", "is_quantized", "is_sparse", "is_xpu", "volatile"), False
    )
    members: dict[str, Any] = {
        **synonyms.METHODS,
        **{
            f"{synonym}_": getattr(Tensor, f"{name}_")
            for synonym, name in synonyms.SYNONYMS.items()
            if hasattr(Tensor, f"{name}_")
        },
        **{name: _accept_leading_scalar(getattr(Tensor, name), "alpha", 1) for name in ("add", "add_", "sub", "sub_")},
        **{
            name: _accept_leading_scalar(getattr(Tensor, name), "value", 2)
            for name in ("addcmul", "addcmul_", "addcdiv", "addcdiv_")
        },
        **constants,
        "__float__": lambda x: float(x.item()),
        "apply_": apply_in_place,
        "cuda": move_to_gpu,
        "data_ptr": get_data_pointer,
        "get_device": lambda x: 0 if x.is_cuda else -1,
        "is_cpu": property(lambda x: not x.is_cuda),
        "is_pinned": lambda x: False,
        "itemsize": property(lambda x: x.dtype.itemsize),
        "layout": root.strided,
        "nbytes": property(lambda x: x.dtype.itemsize * math.prod(x.shape)),
        "ndimension": Tensor.dim,
        "new": construct_like,
        "pin_memory": lambda x: x,
        "resize": Tensor.reshape,
        "resize_": resize_in_place,
        "resize_as_": lambda x, other: resize_in_place(x, other.shape),
        "shape": property(get_shape),
        "size": get_size,
        "to": convert_tensor,
        "type": convert_type,
    }
    for name, member in members.items():
        setattr(Tensor, name, member)
    vars(get_namespace("torch"))["tensor"] = _detach_data(ag.tensor)
    ag.device.__init__ = initialize_device  # type: ignore[method-assign, assignment]
    ag.device.index = property(lambda device: 0 if device.type == "cuda" else None)  # type: ignore[attr-defined]
    node_type: Any = type((ag.scalar(1.0) * 2).grad_fn)
    node_type.next_functions = property(get_next_functions)
    _patch_dtype()
