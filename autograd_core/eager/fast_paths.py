"""`apply`, inlined for the most common case: one or two small float operands, where interpreter overhead dominates.

Each function returns exactly what `tensors.apply` would, and falls back to it in all other cases.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import ref

from numpy import asarray, ndarray

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS, MIN_KERNEL_SIZE
from autograd_core.backends.shared_memory import copy_if_shared, shared_memories
from autograd_core.backprop.saved_values import MAX_RETAINED_SIZE
from autograd_core.dtypes import DType, boolean, float32, float64
from autograd_core.graph import Node, tick
from autograd_core.modes import is_grad_enabled, observer, observers
from autograd_core.op import Op, Value
from autograd_core.ops.elementwise import power
from autograd_core.ops.matmul import MIN_GEMM_KERNEL_SIZE
from autograd_core.tensors import Tensor, apply, as_operand, is_foreign_array, record_node

# On these errors the op is retried in `apply`, which returns inf or NaN where Python floats raise, translates shape
# errors, and copies the context (`_run_ignoring_fp_errors` raises while another thread is inside it).
FALLBACK_ERRORS = (ArithmeticError, ValueError, TypeError, RuntimeError)
_run_ignoring_fp_errors = IGNORE_FP_ERRORS.copy().run
_new = object.__new__


def _record_result(
    op: Op, saved: tuple[Value, ...], parents: Any, shape: Any, dtype: DType, size: int, skip_unbroadcast: bool = True
) -> Tensor:
    """`record_node` for `saved` = (out, *operands), the largest of which has `size` elements.

    `parents` is None if no operand requires grad.
    """
    if observers and observer.get() is not None:
        return record_node(op, dtype.type(saved[0]) if not shape else saved[0], list(saved[1:]), parents or ())
    tensor = _new(Tensor)
    tensor._value = saved[0]
    tensor._grad = tensor._storage = tensor._name = None
    if parents is None or not op.differentiable or not is_grad_enabled():
        tensor._node = None
        return tensor
    tensor._node = node = Node()
    node.op = op
    node.parents = parents
    node.saved = saved
    node.shape = shape
    node.dtype = dtype
    node.skip_unbroadcast = skip_unbroadcast
    node.order = tick()
    node.tensor_ref = ref(tensor) if size > MAX_RETAINED_SIZE else None
    node.grad = node.hooks = node.metadata = None
    node.freed = False
    return tensor


@lru_cache(maxsize=256)
def _to_float32_array(number: float) -> ndarray:
    """A ufunc call is twice as fast with a 0-d array as with a Python number."""
    return asarray(number, float32)


def _get_fast_dtypes(op: Op) -> tuple[DType, ...]:
    """Return the dtypes that need no promotion. Only comparisons and logical ops take booleans unpromoted."""
    return (float32, float64) if op.differentiable else (float32, boolean, float64)


def make_unary_function(op: Op) -> Callable[[Any], Tensor]:
    """Return the function that applies the elementwise `op` to one operand."""
    scalar, forward, fast_dtypes = op.scalar, op.forward, _get_fast_dtypes(op)

    def apply_unary(x: Any) -> Tensor:
        if isinstance(x, Tensor):
            a, node = x._value, x._node
            try:
                if type(a) is ndarray:
                    size, dtype = a.size, a.dtype
                    if size < MIN_KERNEL_SIZE and dtype in fast_dtypes:
                        a = a if x._storage is None else copy_if_shared(a)
                        return _record_result(
                            op, (_run_ignoring_fp_errors(forward, a), a), node and (node,), a.shape, dtype, size
                        )
                elif type(a) is float and scalar is not None:
                    return _record_result(op, (scalar(a), a), node and (node,), (), float64, 1)
            except FALLBACK_ERRORS:
                pass
        return apply(op, as_operand(x))

    return apply_unary


def make_binary_function(op: Op, is_operator: bool = False) -> Callable[[Any, Any], Tensor]:
    """Return the function that applies the elementwise `op` to two operands.

    If `is_operator`, it returns NotImplemented for a foreign array, so that Python tries the reflected operator.
    """
    scalar, forward, fast_dtypes = op.scalar, op.forward, _get_fast_dtypes(op)
    keeps_python_scalar = op is power  # NumPy has fast paths for squares and roots, for Python exponents only

    def apply_binary(x: Any, other: Any) -> Tensor:
        if not isinstance(x, Tensor):
            if not isinstance(other, Tensor) or not (type(x) is float or type(x) is int):
                return apply(op, as_operand(x), as_operand(other))
            a, b, right = x, other._value, other._node
            parents = right and (None, right)
        elif isinstance(other, Tensor):
            a, b, left, right = x._value, other._value, x._node, other._node
            parents = None if left is None and right is None else (left, right)  # type: ignore[assignment]
        elif type(other) is float or type(other) is int:
            a, b, left = x._value, other, x._node
            parents = left and (left, None)  # type: ignore[assignment]
        else:
            return NotImplemented if is_operator and is_foreign_array(other) else apply(op, x, as_operand(other))

        try:
            if type(a) is ndarray:
                size, dtype = a.size, a.dtype
                if size < MIN_KERNEL_SIZE and dtype in fast_dtypes:
                    a = a if x._storage is None else copy_if_shared(a)
                    if type(b) is ndarray:
                        if b.dtype is dtype and b.size < MIN_KERNEL_SIZE:
                            b = b if other._storage is None else copy_if_shared(b)
                            out = _run_ignoring_fp_errors(forward, a, b)
                            if (shape := a.shape) == b.shape:
                                return _record_result(op, (out, a, b), parents, shape, dtype, size)
                            return _record_result(
                                op, (out, a, b), parents, out.shape, dtype, out.size or MIN_KERNEL_SIZE, False
                            )
                    elif (type(b) is float or type(b) is int) and dtype is not boolean:
                        skip_unbroadcast = b is other  # a constant, and not a scalar Tensor that was broadcast
                        if (
                            b and dtype is float32 and not keeps_python_scalar and -1e38 < b < 1e38
                        ):  # cache keys 0 == -0
                            b = _to_float32_array(b)
                        return _record_result(
                            op,
                            (_run_ignoring_fp_errors(forward, a, b), a, b),
                            parents,
                            a.shape,
                            dtype,
                            size,
                            skip_unbroadcast,
                        )
            elif type(a) is float or type(a) is int:
                if type(b) is float or type(b) is int:
                    if scalar is not None:
                        return _record_result(op, (scalar(a, b), a, b), parents, (), float64, 1)
                elif type(b) is ndarray and b.size < MIN_KERNEL_SIZE and (b.dtype is float32 or b.dtype is float64):
                    b = b if other._storage is None else copy_if_shared(b)
                    return _record_result(
                        op, (_run_ignoring_fp_errors(forward, a, b), a, b), parents, b.shape, b.dtype, b.size, a is x
                    )
        except FALLBACK_ERRORS:
            pass
        return apply(op, x, other)

    return apply_binary


def make_matmul_function(op: Op, fallback: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    """Return `x @ other` for two small float matrices of compatible shapes, which calls `fallback` otherwise."""

    def apply_matmul(x: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor):
            a, b = x._value, other._value
            if type(a) is ndarray is type(b) and a.ndim == 2 == b.ndim:
                dtype, size = a.dtype, a.size * b.shape[1]  # m·k·n, an upper bound on all three array sizes
                if 0 < size < MIN_GEMM_KERNEL_SIZE and dtype is b.dtype and (dtype is float32 or dtype is float64):
                    try:
                        out = _run_ignoring_fp_errors(a.dot, b)
                    except FALLBACK_ERRORS:
                        return fallback(x, other)
                    left, right = x._node, other._node
                    parents = None if left is None and right is None else (left, right)
                    if shared_memories and parents:
                        a, b = copy_if_shared(a), copy_if_shared(b)
                    size = size if a.size > MAX_RETAINED_SIZE or b.size > MAX_RETAINED_SIZE else out.size
                    return _record_result(op, (out, a, b), parents, out.shape, dtype, size)
        return NotImplemented if is_foreign_array(other) else fallback(x, other)

    return apply_matmul
