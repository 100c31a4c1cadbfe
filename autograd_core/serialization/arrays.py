"""Converting the bytes of a file to arrays, and those to tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_core.devices import to_device
from autograd_core.dtypes import as_dtype
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value


class LoadOptions(NamedTuple):
    device: Any
    allowed_classes: Sequence[type]


def get_item_size(dtype_name: str) -> int:
    return 2 if dtype_name == "bfloat16" else np.dtype(dtype_name).itemsize


def decode_array(data: Any, dtype_name: str, byte_order: Any = "<") -> np.ndarray:
    """Return a copy of the buffer `data` as a flat array in native byte order. bfloat16 is widened to float32."""
    if dtype_name == "bfloat16":  # its bits are the upper half of a float32, so this is exact
        return np.left_shift(np.frombuffer(data, f"{byte_order}u2"), 16, dtype=np.uint32).view(np.float32)
    if dtype_name == "bool":  # kernels assume that a bool is 0 or 1
        return np.frombuffer(data, np.uint8) != 0
    return np.frombuffer(data, np.dtype(dtype_name).newbyteorder(byte_order)).astype(dtype_name)


def make_tensor(array: np.ndarray, device: Any) -> Tensor:
    return wrap_value(canonicalize_value(to_device(array.astype(as_dtype(array.dtype), copy=False), device)))
