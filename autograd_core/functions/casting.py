"""Conversions between dtypes and between devices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core import devices, dtypes
from autograd_core.eager.batched_tensor import get_levels, unwrap_levels, wrap_levels
from autograd_core.eager.metadata import propagate_name
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.functions.registry import attach_member, method
from autograd_core.ops import shapes as ops
from autograd_core.tensors import Tensor, apply


@method
def to(
    x: Tensor,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Return `x` converted to a dtype or moved to a device, or `x` itself if it already matches.

    Args:
        targets: A dtype, a device, or a tensor whose dtype and device to use.
        non_blocking: Ignored, as is `memory_format`: neither can change a value.
        copy: Whether to return a copy even if `x` already matches.

    Example:
        >>> ag.tensor([1.7, -1.7]).to(ag.int64)
        tensor([ 1, -1])
    """
    if len(targets) == 1 and device is None and not copy:  # the usual calls, which other functions make too
        if isinstance(target := targets[0], np.dtype):
            return _cast_tensor(x, dtypes.as_dtype(target))
        if isinstance(target, Tensor) and target.is_cuda == x.is_cuda:
            return _cast_tensor(x, target.dtype)
    if targets and isinstance(targets[-1], bool):  # `non_blocking` and `copy` may be positional
        flags = [target for target in targets if isinstance(target, bool)]
        targets, copy = targets[: -len(flags)], flags[1] if len(flags) > 1 else copy
    x = x.clone() if copy else x
    for target in map(unwrap_tensor, targets):
        if isinstance(target, str | devices.device):
            device = target
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        else:
            dtype = target
    if device is not None and devices.is_gpu(device) != x.is_cuda:
        levels = get_levels(x)
        x = wrap_levels(apply(ops.to_cpu if x.is_cuda else ops.to_gpu, unwrap_levels(x, levels)), levels)
    return x if dtype is None else _cast_tensor(x, dtypes.as_dtype(dtype))


def _cast_tensor(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if x.dtype == dtype:
        return x
    converted = apply(ops.cast, x, dtype)
    propagate_name(x._value, converted._value)
    return converted


@method
def type(x: Tensor, dtype: Any) -> Tensor:
    """Return `x` converted to `dtype`."""
    return to(x, dtype=dtype)


@method
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x` with the dtype and device of `other`."""
    return to(x, other)


attach_member("astype", type)


@method
def cpu(x: Tensor) -> Tensor:
    """Return `x` on the CPU, copying it only if it is on the GPU."""
    return to(x, devices.CPU) if x.is_cuda else x


@method
def cuda(x: Tensor, *, non_blocking: bool = False) -> Tensor:
    """Return `x` on the GPU, copying it only if it is on the CPU."""
    return to(x, "cuda")


def _make_conversion(dtype: dtypes.DType) -> Callable[[Tensor], Tensor]:
    def convert_dtype(x: Tensor, *, memory_format: Any = None) -> Tensor:
        return _cast_tensor(x, dtype)

    convert_dtype.__doc__ = f"Return `x` converted to {dtype}, or `x` itself if it already has that dtype."
    return convert_dtype


DTYPE_BY_METHOD = {"half": "f2", "float": "f4", "double": "f8", "bool": "?", "byte": "u1"}
DTYPE_BY_METHOD |= {"char": "i1", "short": "i2", "int": "i4", "long": "i8", "cfloat": "c8", "cdouble": "c16"}
for _name, _dtype in DTYPE_BY_METHOD.items():
    attach_member(_name, _make_conversion(np.dtype(_dtype)))
