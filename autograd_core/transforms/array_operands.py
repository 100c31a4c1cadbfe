"""Converting the operands of an Array's operators and functions to Tensors, with NumPy's promotion and memory order."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.dtypes import complex128, float64
from autograd_core.eager.tensor_base import TensorWrapper
from autograd_core.functions.validation import normalize_dims
from autograd_core.numpy_api.conversion import is_object_array, to_tensor
from autograd_core.op import NUMBER_TYPES, Op, as_array
from autograd_core.ops.shapes import reduce_mean, total
from autograd_core.tensors import Tensor, apply, as_tensor, wrap_value
from autograd_core.transforms.memory_order import with_numpy_order

WEAK_TYPES = NUMBER_TYPES | {complex}  # Python's numbers, which adopt the precision of an array (NEP 50)


def as_fast_operand(operand: Any) -> Any:
    """Return the Tensor or number for the usual operand, in double precision, which needs no promotion; else None."""
    cls = type(operand)
    if cls is float or cls is int or cls is complex:
        return operand
    if isinstance(operand, TensorWrapper):
        value = operand.tensor._value
        return operand.tensor if type(value) is float or value.dtype is float64 or value.dtype is complex128 else None
    if cls is np.ndarray and operand.dtype is float64 and operand.flags.c_contiguous:
        return wrap_value(operand.copy()) if operand.ndim and operand.size < MIN_KERNEL_SIZE else as_tensor(operand)
    return float(operand) if cls is np.float64 else None


def convert_operand(x: Any) -> Tensor:
    """Convert `x` as NumPy would: Python floats are float64, and a list may hold Arrays."""
    if isinstance(x, Tensor | TensorWrapper | list | tuple) or is_object_array(x):
        return to_tensor(x)
    if isinstance(x, np.matrix):
        raise TypeError(
            f"np.matrix (shape={x.shape}) is unsupported, because it redefines * and ** as matrix operations: "
            "convert it with np.asarray, and multiply with @"
        )
    array = x if isinstance(x, np.ndarray) else as_array(x)  # a masked array keeps its mask, which Tensor rejects
    return with_numpy_order(Tensor(array), np.asarray, [array])


def unwrap_nested(value: Any) -> Any:
    if isinstance(value, TensorWrapper):
        return value.tensor
    if type(value) is list or type(value) is tuple:
        return type(value)(map(unwrap_nested, value))
    return to_tensor(value) if is_object_array(value) else value


@lru_cache(maxsize=1024)
def _resolve_dtypes(ufunc: np.ufunc, *dtypes: Any) -> tuple[Any, ...]:
    return ufunc.resolve_dtypes(
        (*(np.dtype(bool) if dtype is bool else dtype for dtype in dtypes), *[None] * ufunc.nout)
    )


def _cast_operand(x: Any, dtype: Any) -> Any:
    return x.to(dtype) if isinstance(x, Tensor) and x.dtype is not dtype else x


def promote_ufunc_inputs(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> list[Any]:
    """Convert `inputs` to the dtypes in which `ufunc` computes."""
    operands = [x if type(x) in WEAK_TYPES else convert_operand(x) for x in inputs]
    operand_dtypes: list[Any] = [x.dtype if isinstance(x, Tensor) else type(x) for x in operands]
    return list(map(_cast_operand, operands, _resolve_dtypes(ufunc, *operand_dtypes)))


def promote_arguments(args: list[Any], positions: slice) -> None:
    """Convert `args[positions]` to one dtype. `slice(1)` means that the first argument is a sequence of operands."""
    is_sequence = positions == slice(1) and bool(args)
    operands = [
        x if x is None or type(x) is Tensor or type(x) in WEAK_TYPES else convert_operand(x)
        for x in (args[0] if is_sequence else args[positions])
    ]
    if dtypes := {x.dtype for x in operands if isinstance(x, Tensor)}:
        dtype = np.result_type(*dtypes, *[type(x)(0) for x in operands if type(x) in WEAK_TYPES])
        operands = operands if dtypes == {dtype} else [_cast_operand(x, dtype) for x in operands]
        args[positions] = [operands] if is_sequence else operands


def _make_reduction_shortcut(op: Op) -> Callable[..., Tensor | None]:
    def reduce_axes(
        a: Any = None, axis: Any = None, *args: Any, keepdims: Any = False, **options: Any
    ) -> Tensor | None:
        if args or options or not isinstance(a, TensorWrapper) or not (axis is None or type(axis) is int):
            return None
        if type(x := as_fast_operand(a)) is not Tensor and (x is None or x.ndim > 1):  # a view may be permuted
            return None
        return apply(op, x, normalize_dims(axis, len(x.shape)), bool(keepdims))

    return reduce_axes


def _multiply_matrices(*args: Any, **options: Any) -> Tensor | None:
    a, b = map(as_fast_operand, args) if len(args) == 2 and not options else (None, None)
    if isinstance(a, Tensor) and isinstance(b, Tensor) and {len(a.shape), len(b.shape)} <= {1, 2}:
        return a @ b
    return None


# The most common calls on fast operands, which need no other step of the dispatch. Each returns None for other calls.
SHORTCUTS: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    np.sum: _make_reduction_shortcut(total),
    np.mean: _make_reduction_shortcut(reduce_mean),
    np.dot: _multiply_matrices,
}
