"""The data types of a snapshot: a vertex for each value, and the module calls that group the vertices."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import on_host
from autograd_core.backprop.saved_values import restore_saved_values
from autograd_core.dtypes import is_complex
from autograd_core.modes import grad_mode
from autograd_core.op import OPS, Op, Value, to_numpy_scalars
from autograd_core.ops.indexing import SparseGradient
from autograd_core.ops.shapes import Shape, unbroadcast_and_cast
from autograd_core.tensors import Tensor
from autograd_core.viz.model.number_format import escape_unprintable
from autograd_core.viz.model.typesetting import format_latex_name

ACTIVATION_OPS = ("sigmoid", "tanh", "relu", "leaky_relu", "elu", "softplus", "silu", "gelu", "gelu_tanh")
LAYOUT_OPS = ("reshape", "permute", "index", "clone")


class VertexKind(Enum):
    INPUT = "input"
    PARAMETER = "parameter"
    CONSTANT = "constant"
    COMPUTED = "computed"
    LOCAL = "local"  # a symbol that a formula introduces, which is not in the graph


@dataclass(eq=False)
class ModuleCall:
    """One call of a module, which created the nodes in a range of sequence numbers. Sequence numbers decrease."""

    module: Any  # None if it was garbage-collected
    class_name: str
    start_sequence_number: int
    end_sequence_number: int
    is_builtin: bool = False  # True if the class is defined in `nn`
    path: str = ""
    has_nested_calls: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Vertex:
    """One value in a snapshot. Unlike the engine's `Node`, it also represents constants, and it lists its uses."""

    kind: VertexKind
    shape: Shape
    dtype: Any
    node: Any = None  # a Node, or None if the value does not require grad
    op: Op | None = None
    value: Value = None  # None if it was not saved
    grad: Value = None
    name: str = ""
    is_named: bool = False  # False if the name is an automatic one, such as v₁
    is_user_named: bool = False  # True if the name is from `named` or from one of the caller's variables
    has_given_grad: bool = False  # True for a root whose gradient the user supplied, which is therefore not the loss
    original_shape: Shape | None = None  # of an input that was reshaped before its use
    operands: list[Any] = field(default_factory=list)  # vertices, and static arguments such as axes
    uses: list[tuple[Vertex, int]] = field(default_factory=list)  # (user, position among the user's operands)
    operand_grads: dict[int, Value] = field(default_factory=dict)  # the VJP results, by operand position
    calls: tuple[ModuleCall, ...] = ()  # the enclosing module calls, outermost first

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def latex(self) -> str:
        """The name as math-mode LaTeX."""
        return format_latex_name(self.name)

    @property
    def op_name(self) -> str:
        return self.op.name if self.op else ""

    @property
    def title(self) -> str:
        """The name of the op, or of the user's `Function` for a custom op."""
        return escape_unprintable(self.operands[0].function.__name__ if self.op_name == "custom" else self.op_name)

    @property
    def has_registered_op(self) -> bool:
        """Whether the op is in `OPS`. The op of a `Function` or a checkpoint is not."""
        return self.op is not None and OPS.get(self.op.name) is self.op

    @property
    def is_elementwise(self) -> bool:
        return self.op is not None and self.op.is_elementwise

    @property
    def has_complex_values(self) -> bool:
        """Whether the result or an operand is complex, in which case the rules for real numbers do not apply."""
        return any(is_complex(np.dtype(x.dtype)) for x in (self, *self.inputs))

    @property
    def is_activation(self) -> bool:
        return self.op_name in ACTIVATION_OPS

    @property
    def is_loss(self) -> bool:
        """Whether this is the scalar that is differentiated, whose own gradient is 1."""
        return self.node is not None and not self.uses and self.size == 1 and not self.has_given_grad

    @property
    def is_internal(self) -> bool:
        """Whether a layer of `nn` recorded the op, as opposed to the user's code."""
        return bool(self.calls) and self.calls[-1].is_builtin

    @property
    def literal(self) -> float | None:
        """The value of an unnamed scalar constant. It is converted through `str`, so that float32(0.1) gives 0.1."""
        is_literal = self.node is None and not self.shape and not self.is_named and not np.iscomplexobj(self.value)
        return float(str(self.value * 1)) if is_literal else None

    @property
    def inputs(self) -> list[Vertex]:
        return [operand for operand in self.operands if type(operand) is Vertex]

    @property
    def users(self) -> list[Vertex]:
        return [user for user, _ in self.uses]

    @property
    def first_user(self) -> Vertex:
        return self.uses[0][0]

    @property
    def tensor(self) -> Tensor | None:
        """The tensor that receives this value's gradient, if it is still alive."""
        tensor = self.node.tensor_ref() if self.node and self.node.tensor_ref else None
        return tensor if tensor is not None and tensor._node is self.node else None

    def register_uses(self) -> None:
        """Add this vertex to the uses of its operands."""
        for position, operand in enumerate(self.operands):
            if type(operand) is Vertex:
                operand.uses.append((self, position))

    def get_edges(self) -> list[tuple[int, Vertex]]:
        """Return (position, operand) for each operand that requires grad."""
        return [(position, x) for position, x in enumerate(self.operands) if type(x) is Vertex and x.node is not None]

    def get_operand_grad(self, position: int) -> Value:
        return _to_dense(self.operand_grads.get(position))

    def compute_operand_grad(self, position: int, g: Value) -> Value:
        """Apply the VJP of the operand at `position` to the output gradient `g`."""
        node, parent = self.node, self.node.parents[position]
        arguments = [np.reshape(g, node.shape), *(restore_saved_values(node) if node.freed else node.saved)]
        arguments = arguments if node.shape else to_numpy_scalars(arguments)
        with np.errstate(all="ignore"), grad_mode(False):
            grad = node.op.vjps[position](*arguments) if node.op.vjps else node.op.joint_vjp(*arguments)[position]
            grad = unbroadcast_and_cast(np.asarray(on_host(_to_dense(grad))), parent.shape, parent.dtype)
        return np.reshape(grad, self.operands[position].shape)


def _to_dense(grad: Value) -> Value:
    return grad.to_dense() if type(grad) is SparseGradient else grad
