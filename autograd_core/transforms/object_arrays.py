"""`np.array([a, b])` inside a transform.

NumPy does not dispatch that call, and a float array cannot hold a graph. An object array can: its elements are scalars
that keep their gradients. NumPy computes on them one at a time, until they meet an Array and are stacked again.
"""

import sys
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.eager.scipy_hint import get_scipy_hint
from autograd_core.tensors import Tensor

MAX_OBJECT_ARRAY_SIZE = 1000  # each element is a node, so a larger array would be silently slow

# NumPy's loops over objects call the method with the ufunc's name.
UFUNC_METHOD_NAMES = "sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh exp exp2 "
UFUNC_METHOD_NAMES += "expm1 log log2 log10 log1p sqrt cbrt fabs rint deg2rad rad2deg degrees radians"

_exports: dict[int, tuple[ref[np.ndarray], Tensor]] = {}  # each live object array, and the tensor that it copies


def to_object_array(array: Any) -> np.ndarray:
    """Return an object array of the scalars in the Array `array`."""
    if (hint := get_scipy_hint()) or array.size > MAX_OBJECT_ARRAY_SIZE or array.dtype.kind == "c":
        hint = hint or (
            f". Only a real array of at most {MAX_OBJECT_ARRAY_SIZE} elements is converted to an object array: remove "
            "the call of np.asarray, or replace np.array with np.stack or np.copy"
        )
        raise RuntimeError(
            f"this conversion would implicitly detach an array (shape={array.shape}, dtype={array.dtype}) from its "
            f"transform{hint}"
        )
    objects = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        objects[index] = array[index]
    return objects


def export_read_only(array: Any) -> np.ndarray:
    """Return the result of `np.asarray(array)`. NumPy's would share memory, so writes to either are rejected."""
    objects = to_object_array(array)
    objects.flags.writeable = False
    key = id(objects)
    _exports[key] = ref(objects, lambda _: _exports.pop(key, None)), array.tensor
    return objects


def check_not_exported(tensor: Tensor) -> None:
    for _, exported in list(_exports.values()):
        if exported is tensor or (tensor._storage is not None and exported._storage is tensor._storage):
            raise RuntimeError(
                f"cannot write to an array (shape={tensor.shape}) while the result of np.asarray refers to it, because "
                "that result would not change: remove the call of np.asarray"
            )


def check_not_object_norm() -> None:
    """Reject a complex square root in `np.linalg.norm`, which assumes that an object array is real."""
    if sys._getframe(2).f_globals.get("__name__") == "numpy.linalg._linalg":
        raise TypeError("np.linalg.norm got an object array of complex numbers: build it with np.stack, not np.array")
