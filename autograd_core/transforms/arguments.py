"""Converting a transform's arguments and results: NumPy arrays and floats in give arrays and floats out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.modes import override_variable, returns_tensors
from autograd_core.numpy_api.conversion import to_tensor
from autograd_core.op import as_array
from autograd_core.tensors import Tensor
from autograd_core.transforms.array import Array
from autograd_core.transforms.pytree import tree_leaves, tree_map


def is_inside_transform() -> bool:
    return returns_tensors.get() is not None


def as_input(x: Any) -> Tensor:
    """Convert `x` to a Tensor. Python numbers become float64 or complex128."""
    if isinstance(x, Tensor) or isinstance(x := unwrap_tensor(x), Tensor):
        return x
    if isinstance(x, complex) or (isinstance(x, np.ndarray) and x.dtype.hasobject):  # as from np.array([a, b])
        return to_tensor(x)
    return Tensor(x, dtype=float) if isinstance(x, int | float) else Tensor(as_array(x))


def _to_numpy_or_number(x: Any) -> Any:
    return x if not isinstance(x, Tensor) else x._copy_array() if x.shape else x.item()


def _wrap_in_array(x: Any) -> Any:
    return Array(x) if isinstance(x, Tensor) else x


def run_transform(compute: Callable[[], Any], inputs: Any) -> Any:
    """Return `compute()`, converted to match `inputs`.

    If `inputs` has no Tensor, the results become NumPy arrays and numbers or, inside another transform, Arrays that
    keep their graph.
    """
    has_no_tensors = not any(isinstance(leaf, Tensor) for leaf in tree_leaves(inputs))
    is_nested = is_inside_transform()
    with override_variable(returns_tensors, not has_no_tensors or is_nested):
        result = compute()
    return tree_map(_wrap_in_array if is_nested else _to_numpy_or_number, result) if has_no_tensors else result
