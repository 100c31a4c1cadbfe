"""Element types (NumPy's, under PyTorch's names), and their promotion."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_core.backends.trace_state import run_eagerly

DType = np.dtype[Any]

float16, float32, float64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
int8, int16, int32, int64 = np.dtype("int8"), np.dtype("int16"), np.dtype("int32"), np.dtype("int64")
complex64, complex128 = np.dtype("complex64"), np.dtype("complex128")
uint8, boolean = np.dtype("uint8"), np.dtype("bool")

_COMMON_DTYPE_IDS = {id(dtype) for dtype in (float32, float64, int64, boolean)}  # other dtypes may compare equal
_default_dtype: DType = float32
_NON_NUMERIC_HINTS = dict.fromkeys("UST", "; if the data is text, encode each word or class as a number first") | {
    "O": "; check the data for a None, as from a forward with no return, and convert a set or a generator into a list"
}


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Whether `dtype` is floating-point or complex, so that a tensor of it can have a gradient."""
    return dtype.kind in "fc"


def to_complex_dtype(dtype: DType) -> DType:
    """Return the complex dtype with the precision of `dtype`, or with the default precision for integers."""
    return np.promote_types(dtype if is_inexact(dtype) else _default_dtype, complex64)


def to_real_dtype(dtype: DType) -> DType:
    """Return the dtype of the real part."""
    return np.finfo(dtype).dtype if is_complex(dtype) else dtype


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed_integer(dtype: DType) -> bool:
    return dtype.kind == "i"


def is_unsigned_integer(dtype: DType) -> bool:
    return dtype.kind == "u"


def is_boolean(dtype: DType) -> bool:
    return dtype.kind == "b"


def is_real(dtype: DType) -> bool:
    """Whether `dtype` is floating-point, integer or boolean."""
    return dtype.kind in "fiub"


def get_default_dtype() -> DType:
    """Return the dtype that Python floats are converted to, which is initially float32."""
    return _default_dtype


def set_default_dtype(dtype: Any) -> None:
    """Set the dtype of tensors made from Python floats, and of the parameters of new layers."""
    global _default_dtype
    run_eagerly("the default dtype is set")
    if not is_floating(as_dtype(dtype)):
        raise TypeError(f"set_default_dtype: dtype must be a floating-point type, got {as_dtype(dtype)}")
    _default_dtype = as_dtype(dtype)


def as_dtype(dtype: Any) -> DType:
    """Return `dtype` as a NumPy dtype in native byte order. Raises TypeError if a Tensor does not support it."""
    if id(dtype) in _COMMON_DTYPE_IDS:
        return dtype
    try:
        dtype = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"{dtype!r} is not a dtype, such as ag.float32 or ag.int64") from None
    if not is_real(dtype) and dtype.char not in "FD":
        hint = _NON_NUMERIC_HINTS.get(dtype.kind, "")
        raise TypeError(f"a Tensor holds complex or real numbers or booleans, got dtype={dtype}{hint}")
    return np.dtype(dtype.name) if not dtype.isbuiltin else dtype


def resolve_dtype(dtype: Any) -> DType:
    return _default_dtype if dtype is None else as_dtype(dtype)


def promote_dtypes(arrays: Iterable[DType], scalars: Iterable[DType], numbers: Iterable[type]) -> DType:
    """Return the dtype of an elementwise result, by PyTorch's promotion rules.

    The highest category (float, then integer, then bool) is used. Within it, `arrays` take priority over 0-d
    `scalars`, and those over Python `numbers`. So float32 stays float32 with any scalar or integer array.
    A complex result has the precision that the real parts would give.
    """
    number_dtypes = {
        complex: complex128 if _default_dtype is float64 else complex64,
        float: _default_dtype,
        int: int64,
        bool: boolean,
    }
    priority_groups = [list(arrays), list(scalars), [number_dtypes[cls] for cls in numbers]]
    for kinds in ("fc", "iu"):
        for group in priority_groups:
            if candidates := [dtype for dtype in group if dtype.kind in kinds]:
                has_complex = any(dtype.kind == "c" for group in priority_groups for dtype in group)
                return np.result_type(*candidates, *[complex64] * has_complex)
    return boolean
