"""Converting Python, NumPy and pandas data to the array that a Tensor holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import MIN_POOLED_BYTES, copy_into, empty_like
from autograd_core.backends.cuda.array import DeviceArray
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.dtypes import (
    DType,
    as_dtype,
    float64,
    get_default_dtype,
    int32,
    int64,
    is_boolean,
    is_complex,
    is_floating,
    is_integer,
    is_signed_integer,
    to_complex_dtype,
)
from autograd_core.eager.tensor_base import TensorBase, unwrap_tensor
from autograd_core.op import NUMBER_TYPES, Tracer, Value, as_array

VALUES_INDICES_MESSAGE = "got a (values, indices) pair, as max and min return along a dim: use its .values"


def to_array(data: Any, dtype: Any = None, keep_integers: bool = True) -> Value:
    """Convert `data` to a new array. Python floats, and integers unless `keep_integers`, get the default dtype."""
    data = unwrap_tensor(data)
    if type(data) in NUMBER_TYPES and dtype is not None:
        return _copy_data(data, as_dtype(dtype))
    array = data if type(data) is np.ndarray and not data.dtype.hasobject else _read_array(data)
    source_dtype = as_dtype(array.dtype)
    if dtype is not None:
        dtype = as_dtype(dtype)
        if is_complex(source_dtype) and not is_complex(dtype) and not is_boolean(dtype):
            raise TypeError(f"data is complex, and {dtype=!s} would discard its imaginary part: use .real or abs()")
    elif is_complex(source_dtype) and not _has_dtype(data):
        dtype = to_complex_dtype(get_default_dtype())
    elif (is_floating(source_dtype) or (is_signed_integer(source_dtype) and not keep_integers)) and not _has_dtype(
        data
    ):
        dtype = get_default_dtype()
    elif source_dtype is int32 and not _has_dtype(data):  # NumPy's default integer on a 32-bit platform, as in Pyodide
        dtype = int64
    else:
        dtype = source_dtype
    if type(array) is DeviceArray:
        return array.astype(dtype)
    if isinstance(array, Tracer):
        return array.to_tensor_data(dtype)  # type: ignore[attr-defined]
    if isinstance(data, TensorBase) and dtype is array.dtype and _spans_base_array(array):
        return copy_if_shared(array.view())  # equivalent to a copy, because of copy-on-write
    # NumPy raises if a Python number is out of range for the dtype, whereas a cast from `array` would wrap around.
    needs_range_check = is_integer(dtype) and dtype != source_dtype and isinstance(data, list | tuple)
    return _copy_data(data if needs_range_check else array, dtype)


def _spans_base_array(array: np.ndarray) -> bool:
    """Whether `array` is neither a slice of a larger array, which it would keep alive, nor a broadcast."""
    return type(array.base) is not np.ndarray or array.base.nbytes == array.nbytes


def _copy_data(data: Any, dtype: DType) -> np.ndarray:
    if type(data) is np.ndarray and data.dtype is dtype and data.nbytes >= MIN_POOLED_BYTES:
        return copy_into(empty_like(data, data.shape), data)  # aligned, so `compile` can update it in place
    return IGNORE_FP_ERRORS.copy().run(np.array, data, dtype)


def _read_array(data: Any) -> Value:
    """Return `data` as an array, which may share its memory."""
    if isinstance(data, TensorBase):
        if data._node is not None and data._node.op is not None:
            data._check_implicit_detach(".detach()")
        return as_array(data._value)
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise ValueError(
            f"data has masked values ({np.ma.count_masked(data)} of {data.size}), which a Tensor does not support: "
            "replace them with .filled(value)"
        )
    if hasattr(data, "_fields") and hasattr(data, "indices"):
        raise TypeError(VALUES_INDICES_MESSAGE)
    try:
        array = as_array(data)
    except ValueError as error:
        if "inhomogeneous" not in str(error):  # NumPy's term for a ragged sequence
            raise ValueError(f"data of type {type(data).__name__} cannot be converted to an array: {error}") from None
        raise ValueError(
            f"data is a ragged nested sequence ({error}); pad the inner sequences to equal length, "
            "or convert each one separately"
        ) from None
    return _convert_objects(array, hasattr(data, "columns")) if array.dtype == object else array


def _convert_objects(array: np.ndarray, is_table: bool) -> np.ndarray:
    """Convert an object array, as pandas returns for text and for columns that differ in type."""
    types = set(map(type, array.flat))
    if any(cls.__name__ in ("NAType", "NaTType") for cls in types):
        raise ValueError("data has missing values (pandas.NA or pandas.NaT): use fillna or dropna")
    if is_table:
        try:
            return array.astype(float64)
        except (ValueError, TypeError) as error:
            raise ValueError(f"data has a non-numeric column ({error}): drop or encode it") from None
    if all(issubclass(cls, int | float | np.bool_ | np.integer | np.floating) for cls in types):
        return np.array(array.tolist())
    return array.astype(str) if any(issubclass(cls, str) for cls in types) else array  # `as_dtype` reports the error


def _has_dtype(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "__array__") and data.__class__ not in NUMBER_TYPES
