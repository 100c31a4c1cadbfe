"""The memory order that NumPy would give a result, which decides whether a later `reshape` or `ravel` is a view."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.strides import get_memory_order
from autograd_core.dtypes import is_inexact
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor


def with_numpy_order(result: Any, function: Callable[..., Any], args: Sequence[Any], force: bool = False) -> Any:
    """`result`, with the logical layout of `function(*args)`. Unless forced, C-ordered operands give C order."""
    if type(result) is tuple:
        return tuple(
            with_numpy_order(y, lambda *xs, index=index: function(*xs)[index], args, force)
            for index, y in enumerate(result)
        )
    if type(result) not in (Tensor, views.View) or len(result.shape) < 2 or not (force or _is_permuted(args)):
        return result
    numpy_result = IGNORE_FP_ERRORS.copy().run(function, *_make_dummy_array(args))
    if numpy_result.shape != result.shape or numpy_result.flags.c_contiguous:
        return result
    ordered: Any = views.make_view(reshape, result.clone(), result.shape)
    ordered._layout = np.empty_like(numpy_result, bool)
    return ordered


def _is_permuted(x: Any) -> bool:
    cls = type(x)
    if cls is list or cls is tuple:
        return any(map(_is_permuted, x))
    if cls is views.View and len(x.shape) > 1:
        x = views.get_logical_layout(x)
    return type(x) is np.ndarray and not x.flags.c_contiguous and get_memory_order(x) != tuple(range(x.ndim))


def _make_dummy_array(x: Any) -> Any:
    """Return an array with the shape, dtype and logical layout of the tensor `x`.

    Integers and booleans keep their values, which may determine a shape.
    """
    if type(x) in (list, tuple):
        return type(x)(map(_make_dummy_array, x))
    if not isinstance(x, Tensor):
        return x if type(x) is np.ndarray or not isinstance(x, np.ndarray) else np.zeros(x.shape, x.dtype)
    is_float = is_inexact(x.dtype)
    is_known = not is_float and isinstance(x._value, np.ndarray | np.generic)
    layout = views.get_logical_layout(x)
    dummy = np.full_like(layout, x._value if is_known else is_float, x.dtype)
    return dummy if layout.flags.forc or is_known else dummy[..., ::-1]  # not contiguous either, which `np.pad` checks
