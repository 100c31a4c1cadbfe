"""Converting the arguments of NumPy's functions to Tensors, with NumPy's dtypes."""

from typing import Any

import numpy as np

from autograd_core.dtypes import is_inexact
from autograd_core.eager.tensor_base import TensorWrapper, unwrap_tensor
from autograd_core.functions.split_concat import stack
from autograd_core.op import NUMBER_TYPES
from autograd_core.tensors import Tensor


def is_object_array(x: Any) -> bool:
    """Whether `x` is an object array that holds Tensors or Arrays, as `np.array([a, b])` gives inside a transform."""
    has_objects = type(x) is np.ndarray and x.dtype.hasobject
    return has_objects and any(isinstance(item, Tensor | TensorWrapper) for item in x.flat)


def to_tensor(x: Any) -> Tensor:
    """Convert `x` as NumPy would: Python floats become float64. A list or an object array may hold Tensors."""
    if isinstance(x, Tensor) or isinstance(x := unwrap_tensor(x), Tensor):
        return x
    if is_object_array(x):
        # `np.full(shape, scalar)` repeats one object, which is stacked only once.
        items = {id(item): item for item in x.flat}
        stacked = stack(promote_operands(*items.values()))
        if len(items) < x.size:
            indices = {key: index for index, key in enumerate(items)}
            stacked = stacked[np.array([indices[id(item)] for item in x.flat])]
        return stacked.reshape(x.shape)
    if isinstance(x, list | tuple) and any(
        isinstance(item, Tensor | TensorWrapper | list | tuple | np.ndarray) for item in x
    ):
        return stack(promote_operands(*map(to_tensor, x)))
    return Tensor(np.asarray(x))


def to_floating(x: Any) -> Tensor:
    """Convert integers to float64 as NumPy does; `as_floats` would use the default dtype."""
    x = to_tensor(x)
    return x if is_inexact(x.dtype) else x.double()


def promote_operands(*operands: Any) -> list[Tensor]:
    """Convert `operands` to Tensors of one dtype, by NumPy's rules, in which Python numbers are weak (NEP 50)."""
    values = [x if type(x) in NUMBER_TYPES or type(x) is complex else to_tensor(x) for x in operands]
    dtype = np.result_type(*[x.dtype if isinstance(x, Tensor) else type(x)(0) for x in values])
    return [x.to(dtype) if isinstance(x, Tensor) else Tensor(x, dtype=dtype) for x in values]


def to_constant(x: Any) -> Any:
    """Return the values of a Tensor that selects elements or gives a size, and any other `x` unchanged."""
    return x._copy_array() if isinstance(x, Tensor) else x
