"""The Tensor, and how applying an op to Tensors records a node.

A Tensor is a mutable reference to a value and to the node that produced it. The graph saves values, never Tensors, and
a shared value is never mutated: a write rebinds the Tensor to a new value. So no write can corrupt a graph.
"""

from __future__ import annotations

from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.cuda.array import ARRAYS, is_on_gpu
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.shared_memory import copy_if_shared, shared_memories
from autograd_core.backends.trace_state import compile_state
from autograd_core.backprop.saved_values import select_saved_values
from autograd_core.devices import to_device
from autograd_core.dtypes import float16, float32, is_inexact
from autograd_core.eager.conversion import to_array
from autograd_core.eager.error_translation import check_grad_compatible, get_requires_grad_hint, translate_error
from autograd_core.eager.metadata import set_display_name, set_metadata
from autograd_core.eager.promotion import COMPLEX_TYPES, move_operands_to_gpu, prepare_complex, prepare_elementwise
from autograd_core.eager.tensor_base import TensorBase, TensorWrapper
from autograd_core.graph import Node, make_node
from autograd_core.modes import is_grad_enabled, observer, observers
from autograd_core.op import NUMBER_TYPES, ArrayProxy, Family, Op, Tracer, Value
from autograd_core.ops.shapes import cast

SUPPORTED_ARRAY_TYPES = (*ARRAYS, Tracer, TensorWrapper)


class Tensor(TensorBase, Tracer):
    """A scalar or an array that records the operations that computed it.

    This class holds only the state. `backward` is defined in functions/autograd_methods.py, and calls
    backprop/backward.py. The operators are defined in functions/elementwise.py, functions/matmul.py and
    functions/indexing.py; functions/registry.py attaches them and the other methods at import. `shape`, `item` and
    `numpy` are inherited from eager/tensor_base.py.

    Args:
        data: The values, never a shape. They are copied. Python numbers become the default dtype; arrays keep
            their dtype.
        requires_grad: Whether `backward()` computes a gradient for this tensor.
        name: A label for diagrams, formulas and error messages.

    Example:
        >>> x = ag.Tensor([1.0, 2.0, 3.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        tensor([2., 4., 6.])
    """

    __slots__ = ("_value", "_node", "_grad", "_storage", "_name", "_inactive_node", "__weakref__")

    _value: Value  # an array; if 0-d on the CPU, a NumPy scalar or, for float64, a Python float
    _node: Node | None  # None if the tensor does not require grad
    _grad: Tensor | None
    _storage: Any  # set once the tensor has views or aliases (views/)
    _name: str | None
    _inactive_node: Node | None  # a leaf's node, with its hooks, while `requires_grad` is False; usually unset

    __hash__ = object.__hash__

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None, device: Any = None
    ) -> None:
        if not isinstance(requires_grad, bool | np.bool_):
            hint = get_requires_grad_hint(requires_grad, "Tensor takes data, never a shape: for a shape, use ag.empty")
            raise TypeError(f"requires_grad must be a bool, got {requires_grad!r}{hint}")
        self._value = canonicalize_value(to_device(to_array(data, dtype, keep_integers=False), device))
        self._node = self._grad = self._storage = None
        self._name = name
        if requires_grad:
            self.requires_grad = True
        elif name is not None:
            self.name = name

    @property
    def name(self) -> str | None:
        """The label in diagrams, formulas and error messages."""
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        set_display_name(self._node, self._value, name)

    @property
    def requires_grad(self) -> bool:
        """Whether this tensor is part of a graph. It can be changed only on a leaf."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if bool(requires_grad) == (self._node is not None):
            return
        if not self.is_leaf:
            raise RuntimeError(
                f"requires_grad can be changed only on a leaf, but this tensor has grad_fn={self._node}: use detach()"
            )
        if requires_grad and not is_inexact(self.dtype):
            raise TypeError(
                f"only floating-point tensors, real or complex, can require grad, got dtype={self.dtype}: use .float()"
            )
        inactive_node, self._inactive_node = getattr(self, "_inactive_node", None), self._node
        self._make_leaf(requires_grad, inactive_node)

    def _make_leaf(self, requires_grad: bool, node: Node | None = None) -> None:
        """Reuse `node` if its shape and dtype match, so that graphs which contain it still reach this tensor."""
        if node is None or (node.shape, node.dtype) != (self.shape, self.dtype):
            node = make_node(None, (), (), self.shape, self.dtype)
        self._node = node if requires_grad else None
        if requires_grad:
            node.tensor_ref = ref(self)
            if self._name is not None:
                set_metadata(node, name=self._name)
        if self._storage is not None:
            self._storage.invalidate_views()

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor is not the result of a recorded op."""
        return self.grad_fn is None

    @property
    def grad_fn(self) -> Node | None:
        """The node that computed this tensor, or None for a leaf."""
        node = self._node
        return None if node is None or node.op is None else node

    @property
    def grad(self) -> Tensor | None:
        """dl/d(this tensor). A leaf accumulates it over backward passes; a non-leaf has that of the latest pass."""
        node = self._node
        if node is None or node.tensor_ref is not None:
            return self._grad
        if node.grad is not None and not isinstance(node.grad, Tensor):
            node.grad = wrap_value(canonicalize_value(node.grad))
        return node.grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            grad = grad if isinstance(grad, Tensor) else Tensor(grad, dtype=self.dtype, device=self.device)
            check_grad_compatible(grad, self)
        node = self._node
        if node is None or node.tensor_ref is not None:
            self._grad = grad
        else:
            node.grad = grad

    def _apply(self, op: Op, operands: tuple[Value, ...]) -> Tensor:
        return apply(op, *operands)


def as_operand(data: Any) -> Any:
    """Return a Tensor or a Python number. NumPy scalars become Python numbers, so that they never promote a result."""
    if isinstance(data, Tensor) or data.__class__ in NUMBER_TYPES or type(data) is complex:
        return data
    return data.item() if isinstance(data, np.number | np.bool_) else as_tensor(data)


def as_tensor(data: Any) -> Tensor:
    """Return `data` if it is a Tensor, and otherwise unwrap or convert it."""
    if isinstance(data, Tensor):
        return data
    return data.tensor if isinstance(data, TensorWrapper) else wrap_value(canonicalize_value(to_array(data)))


def is_foreign_array(operand: Any) -> bool:
    """Whether `operand` is another library's array, to which operations defer (NEP 13). pandas objects are data."""
    cls = type(operand)
    overrides_ufuncs = hasattr(cls, "__array_ufunc__") and not issubclass(cls, SUPPORTED_ARRAY_TYPES)
    return overrides_ufuncs and not hasattr(cls, "__pandas_priority__")


def canonicalize_value(value: Value) -> Value:
    """Return `value` in the representation that `Tensor._value` uses: a 0-d array becomes a scalar."""
    if type(value) is np.ndarray:
        if value.ndim:
            return value
        value = value[()]
    return float(value) if type(value) is np.float64 else value


def wrap_value(value: Value, node: Node | None = None) -> Tensor:
    """Wrap a canonical `value` in a Tensor. It is copied only if it shares memory with a user's NumPy array."""
    tensor = _new(Tensor)
    tensor._value = copy_if_shared(value) if shared_memories else value
    tensor._node = node
    tensor._grad = tensor._storage = tensor._name = None
    return tensor


_new = object.__new__


def apply(op: Op, *operands: Value) -> Tensor:
    """Run `op` on Tensors and constants, and record its node.

    The graph saves raw arrays without copying them, so never pass a user's array. Elementwise ops and `@` on small
    float operands normally take the fast path, eager/fast_paths.py, which inlines this function and `record_node`.
    """
    values, parents, has_gpu_operand, has_complex_operand = [], [], False, False
    for operand in operands:
        parent = None
        if isinstance(operand, Tensor):
            parent, operand = operand._node, operand._value
            if type(operand) is float:
                operand = np.float64(operand)
            elif type(operand) is not np.ndarray:
                if isinstance(operand, ArrayProxy):  # inside vmap
                    return operand.apply(op, operands)
                if not has_gpu_operand and is_on_gpu(operand):
                    has_gpu_operand = True
                    if moved_operands := move_operands_to_gpu(op, operands):
                        return apply(op, *moved_operands)
        if type(getattr(operand, "dtype", operand)) in COMPLEX_TYPES:
            has_complex_operand = True
        values.append(operand)
        parents.append(parent)
    if has_complex_operand:
        op = prepare_complex(op, values)
    elif op.is_elementwise:
        op = prepare_elementwise(op, values)
    try:
        out = (
            IGNORE_FP_ERRORS.copy().run(op.forward, *values)
            if compile_state.trace is None
            else compile_state.trace.apply_op(op, *values)
        )
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise translate_error(op, values, error) from None
    if getattr(out, "dtype", None) is float16 and op.is_registered and op.family not in (Family.LINEAR, Family.SELECT):
        return _apply_in_float32(op, operands)
    return record_node(op, out, values, tuple(parents))


def _apply_in_float32(op: Op, operands: tuple[Value, ...]) -> Tensor:
    """float16 overflows at 65,504, which an intermediate value or a Python number may exceed when the result fits."""
    promoted = [cast(x, float32) if getattr(x, "dtype", None) is float16 else x for x in operands]
    return apply(cast, apply(op, *promoted), float16)


def record_node(op: Op, out: Value, values: list[Value], parents: tuple[Node | None, ...]) -> Tensor:
    """Wrap the op's result `out` in a Tensor, with a node if a gradient can flow through it."""
    result = wrap_value(canonicalize_value(out))
    if op.differentiable and any(parents) and is_grad_enabled() and out.dtype.kind in "fc":
        saved, is_large = select_saved_values(op, parents, (out, *values))
        if shared_memories:
            saved = copy_if_shared(saved)
        node = result._node = make_node(op, parents, saved, out.shape, out.dtype)
        if is_large:  # a large gradient must be freed with the Tensor, not with the graph
            node.tensor_ref = ref(result)
    if observers and (active_observer := observer.get()) is not None:
        active_observer.forward(op, out, values, result._node)
    return result
