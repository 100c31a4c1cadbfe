"""Error messages, with shapes, dtypes and fixes, for a failed op or an invalid `.grad` or `requires_grad`."""

import re
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray
from autograd_core.devices import make_device_mismatch_error
from autograd_core.eager.tensor_base import TensorBase
from autograd_core.errors import ShapeError
from autograd_core.op import Family, Op, Value

DTYPE_ERROR_PATTERN = r"ufunc|dtype|[Cc]annot cast|array type|numpy boolean"  # in NumPy's TypeError messages


def translate_error(op: Op, values: list[Value], error: Exception) -> Exception:
    """Return the exception to raise instead of `error`, which `op.forward(*values)` raised."""
    arrays = [value for value in values if isinstance(value, np.ndarray | np.generic | DeviceArray)]
    shapes = " and ".join(str(array.shape) for array in arrays)
    if "broadcast" in str(error) and op.is_elementwise:
        return ShapeError(
            f"{op.name}: shapes {shapes} do not broadcast. Aligned from the last dim, sizes must be equal or 1"
        )
    if isinstance(error, MemoryError):
        return MemoryError(f"{op.name} of shapes {shapes} ran out of memory: {error}")
    if isinstance(error, np.linalg.LinAlgError):
        return type(error)(f"{op.name}: {error}")
    if "zero-size" in str(error) and op.family is Family.REDUCTION:
        return ShapeError(f"{op.name}: cannot reduce over zero elements, got shape {shapes} and dim={values[1]}")
    dtypes = " and ".join(str(array.dtype) for array in arrays)
    if op.name.startswith("bitwise") and "float" in dtypes:
        is_xor = op.name == "bitwise_xor"
        hint = "for a power, write **" if is_xor else "to combine comparisons, write (x > 0) & (x < 1)"
        return TypeError(f"{op.name} requires boolean or integer operands, got {dtypes}: {hint}")
    if isinstance(error, TypeError) and not re.search(DTYPE_ERROR_PATTERN, str(error)):  # such as a missing argument
        return TypeError(f"{op.name}: {error}")
    if op.family is Family.ELEMENTWISE and "float" not in dtypes:  # such as True - False, or 2 ** -1
        return TypeError(
            f"{op.name} has no result for operands of dtype {dtypes} ({error}): convert them with .float()"
        )
    if isinstance(error, ValueError):
        return ShapeError(f"{op.name} failed for operands of shape {shapes}: {error}")
    if isinstance(error, OverflowError):
        return TypeError(f"{op.name} overflowed for operands of dtype {dtypes}: {error}")
    return TypeError(f"{op.name} does not support dtype {dtypes}: {error}")


def get_requires_grad_hint(requires_grad: Any, data_hint: str) -> str:
    """Return the fix for a `requires_grad` that is not a bool. `data_hint` applies if it may be misplaced data."""
    if isinstance(requires_grad, np.dtype | type | str):
        return "; to pass a dtype, use the keyword dtype="
    if isinstance(requires_grad, int) and requires_grad in (0, 1):
        return f"; write requires_grad={bool(requires_grad)}"
    return "" if requires_grad is None else f"; {data_hint}"


def check_grad_compatible(grad: TensorBase, tensor: TensorBase) -> None:
    if grad.device is not tensor.device:
        raise make_device_mismatch_error(".grad", "the tensor" if grad.is_cuda else "grad")
    if grad.shape != tensor.shape:
        raise ShapeError(f"grad has shape {grad.shape}, which does not match the tensor's shape {tensor.shape}")
    if grad.dtype != tensor.dtype:
        raise TypeError(f"grad has dtype {grad.dtype}, which does not match the tensor's dtype {tensor.dtype}")
