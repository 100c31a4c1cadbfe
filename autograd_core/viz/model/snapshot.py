"""A snapshot of a graph, with the gradients from a replay of its backward pass on a copy of the nodes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray, on_host, to_device_of
from autograd_core.backprop.saved_values import FreedArray, ShapeDtype, restore_saved_values
from autograd_core.backprop.traversal import inline_compiled_nodes, split_ancestors
from autograd_core.dtypes import is_complex, is_real
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.metadata import TypesetName, iter_layer_calls
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.graph import Node, backpropagate, make_node
from autograd_core.modes import grad_mode, install_observer
from autograd_core.op import NUMBER_TYPES, Value
from autograd_core.tensors import Tensor
from autograd_core.viz.model.nodes import ModuleCall, Vertex, VertexKind

LOSS_NAME = TypesetName("l", r"\ell")
SHOWN_OPERAND_COUNTS = {"recur": 5}  # a further operand only caches values for the VJP
SAVED_ARRAY_TYPES = (np.ndarray, np.generic, DeviceArray, ShapeDtype, FreedArray)
FREED_GRAPH_REMARK = (
    "backward() has freed this graph's large arrays: ask before backward(), or give it retain_graph=True"
)


def _get_host_value(saved: Value) -> Value:
    """Return a saved value in host memory, or None if only its shape was saved."""
    return None if type(saved) in (ShapeDtype, FreedArray) else on_host(saved)


def validate_tensor(argument: Any, function_name: str, parameter_name: str = "tensor") -> Tensor:
    """Return `argument` as a Tensor. Raise if it has another type or is batched by vmap."""
    if not isinstance(tensor := unwrap_tensor(argument), Tensor):
        hint = "; call it on an input, and pass the result" if callable(tensor) else ""
        raise TypeError(f"{function_name}: {parameter_name} must be a Tensor, got {type(tensor).__name__}{hint}")
    if type(tensor) is BatchedTensor:
        raise RuntimeError(
            f"{function_name} cannot be used inside vmap: {parameter_name} is batched; pass the result of vmap instead"
        )
    return tensor


def _validate_gradient(gradient: Any, root: Vertex) -> Value:
    """Return a copy of `gradient` in the dtype of `root`. Raise if it is not real or has another shape."""
    tensor = unwrap_tensor(gradient)
    array = tensor._copy_array() if isinstance(tensor, Tensor) else np.asarray(gradient)
    if not is_real(array.dtype) and not (is_complex(array.dtype) and is_complex(root.dtype)):
        raise TypeError(f"gradient must contain real numbers, got {type(gradient).__name__} with dtype={array.dtype}")
    if array.shape != root.shape:
        raise ValueError(f"gradient must have the shape of tensor, {root.shape}, got shape {array.shape}")
    return array.astype(root.dtype)[()]


def depends_on(result: Tensor, tensor: Tensor) -> bool:
    inline_compiled_nodes([result._node])  # type: ignore[list-item]
    newer_nodes, _ = split_ancestors([result._node], tensor._node.order)  # type: ignore[union-attr]
    return any(tensor._node in node.parents for node in newer_nodes)


class Snapshot:
    """A tensor and its ancestors in topological order. Taking a snapshot modifies neither the graph nor a `.grad`."""

    def __init__(self, tensor: Tensor, function_name: str) -> None:
        if (tensor := validate_tensor(tensor, function_name))._node is None:
            raise RuntimeError(
                f"{function_name}: tensor is not part of a graph (requires_grad=False); create it with "
                "requires_grad=True, or compute it from such a tensor outside no_grad and without detach(), .item(), "
                ".numpy() or a non-differentiable op, such as argmax or a comparison"
            )
        self.vertices: list[Vertex] = []
        self.vertex_by_node: dict[Any, Vertex] = {}
        self._constants: dict[int, Vertex] = {}  # by the id of the array
        inline_compiled_nodes([tensor._node])  # type: ignore[list-item]
        op_nodes, _ = split_ancestors([tensor._node], math.inf)  # type: ignore[arg-type]
        for node in sorted(op_nodes, key=lambda node: -node.order):
            self._add_vertex(node)
        self.root = self.vertex_by_node.get(tensor._node) or self._add_vertex(tensor._node)
        self.root.value, self._root_array = on_host(tensor._value), tensor._value
        self.calls = self._find_module_calls()
        self.loss_name: str = LOSS_NAME  # the l in dl/dx
        self.is_replayed = False

    def __del__(self) -> None:
        # Break the reference cycles, which would keep the graph's arrays alive until the garbage collector runs.
        for vertex in vars(self).get("vertices", ()):
            vertex.uses.clear()

    @property
    def computed_vertices(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.op is not None]

    @property
    def leaves(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.op is None]

    def _add_vertex(self, node: Any) -> Vertex:
        vertex = Vertex(VertexKind.COMPUTED if node.op else VertexKind.PARAMETER, node.shape, node.dtype, node)
        if node.op is not None:
            vertex.op, vertex.value = node.op.original, _get_host_value(node.saved[0])
            operands = node.saved[1:][: SHOWN_OPERAND_COUNTS.get(node.op.name)]
            for position, (parent, value) in enumerate(zip(node.parents, operands)):
                vertex.operands.append(self._resolve_operand(vertex, position, parent, value))
            vertex.register_uses()
        tensor = vertex.tensor
        grad = node.grad if tensor is None else tensor._grad
        vertex.grad = on_host(grad._value if isinstance(grad, Tensor) else grad)
        if vertex.value is None and tensor is not None:
            vertex.value = on_host(tensor._value)
        self.vertices.append(vertex)
        self.vertex_by_node[node] = vertex
        return vertex

    def _resolve_operand(self, user: Vertex, position: int, parent: Node | None, value: Value) -> Any:
        """Return the vertex of an operand, adding it if necessary, or `value` itself for a static argument."""
        if parent is not None:
            vertex = self.vertex_by_node.get(parent) or self._add_vertex(parent)
            # A leaf may have been modified since the forward pass, so prefer the value saved at its first use.
            if (vertex.value is None or not (vertex.op or vertex.uses)) and _get_host_value(value) is not None:
                value = _get_host_value(value)
                vertex.value = value if is_complex(vertex.dtype) else np.real(value)  # it may have been promoted
            return vertex
        assert user.op is not None
        is_number = type(value) in NUMBER_TYPES and user.is_elementwise and position < len(user.op.vjps)
        if not (is_number or isinstance(value, SAVED_ARRAY_TYPES)):
            return value
        if id(value) not in self._constants:
            shape = () if is_number else tuple(value) if type(value) is FreedArray else value.shape
            vertex = Vertex(VertexKind.CONSTANT, shape, getattr(value, "dtype", user.dtype))
            vertex.value = _get_host_value(value)
            self.vertices.append(vertex)
            if not shape:  # unrelated scalars can be the same Python object, so they never share a vertex
                return vertex
            self._constants[id(value)] = vertex
        return self._constants[id(value)]

    def _find_module_calls(self) -> list[ModuleCall]:
        """Return the module calls in execution order, and set `calls` on each computed vertex."""
        call_by_start: dict[int, ModuleCall] = {}
        for node in self.vertex_by_node:
            for module, cls, start in iter_layer_calls(node):
                is_builtin = cls.__module__.startswith("nn.")
                call = call_by_start.setdefault(start, ModuleCall(module, cls.__name__, start, node.order, is_builtin))
                call.end_sequence_number = min(call.end_sequence_number, node.order)
        calls = sorted(call_by_start.values(), key=lambda call: -call.start_sequence_number)
        pending, call_stack = calls[::-1], tuple[ModuleCall, ...]()
        for vertex in self.computed_vertices if calls else ():
            sequence_number = vertex.node.order
            call_stack = tuple(call for call in call_stack if call.end_sequence_number <= sequence_number)
            while pending and pending[-1].start_sequence_number > sequence_number:
                if call_stack:
                    call_stack[-1].has_nested_calls = True
                call_stack += (pending.pop(),)
            vertex.calls = call_stack
        return calls

    def hide_linear_reshapes(self) -> None:
        """Remove the reshapes that `linear` records before and after its op when the input is not a matrix."""
        hidden = set()

        def can_merge(producer: Vertex, user: Vertex) -> bool:
            is_consecutive = producer.node and user.node and producer.node.order == user.node.order + 1
            return bool(is_consecutive and len(producer.uses) == 1 and not producer.is_named)

        for vertex in self.computed_vertices:
            linear = vertex.operands[0]
            if vertex.op_name != "reshape" or linear.op_name != "linear" or not can_merge(linear, vertex):
                continue
            matrix = linear.operands[0]
            shape = (*vertex.shape[:-1], matrix.shape[-1])
            if vertex.shape[-1:] != linear.shape[-1:]:
                continue
            if matrix.node is None and len(matrix.uses) == 1:
                matrix.shape, matrix.value = shape, None if matrix.value is None else matrix.value.reshape(shape)
            elif matrix.op_name == "reshape" and can_merge(matrix, linear) and matrix.operands[0].shape == shape:
                hidden.add(matrix)
                linear.operands[0] = matrix.operands[0]
            else:
                continue
            hidden.add(linear)
            vertex.op, vertex.node, vertex.operands = linear.op, linear.node, linear.operands
            self.vertex_by_node[linear.node] = vertex
        if hidden:
            self.vertices = [vertex for vertex in self.vertices if vertex not in hidden]
            for vertex in self.vertices:
                vertex.uses = []
                vertex.register_uses()
            self._merge_aliased_constants()

    def _merge_aliased_constants(self) -> None:
        """Give one vertex to constants with the same memory and shape, such as a residual connection's input."""
        first_by_memory: dict[Any, Vertex] = {}
        for vertex in self.vertices:
            if vertex.node is None and type(vertex.value) is np.ndarray and vertex.size > 1:
                interface = vertex.value.__array_interface__
                key = tuple(interface[field] for field in ("data", "shape", "strides", "typestr"))
                if (first := first_by_memory.setdefault(key, vertex)) is not vertex:
                    for user, position in vertex.uses:
                        user.operands[position] = first
                    first.uses, vertex.uses = first.uses + vertex.uses, []
        self.vertices = [vertex for vertex in self.vertices if vertex.uses or vertex.node is not None]

    def _set_seed(self, gradient: Any) -> None:
        """Set the gradient that the backward pass starts from, and the name of the loss."""
        root = self.root
        if gradient is not None:
            self.seed, root.has_given_grad = _validate_gradient(gradient, root), True
            if root.name == LOSS_NAME and not root.is_user_named:
                root.name = "out"
        elif root.size != 1 and root.grad is not None and root.op is not None:
            self.seed = root.grad  # this continues the pass of a downstream loss
        else:
            self.seed = np.ones(root.shape, root.dtype)[()]
        is_loss = root.size == 1 and gradient is None
        has_name_conflict = any(x.name == LOSS_NAME for x in self.vertices if x is not root or not is_loss)
        if is_loss and (has_name_conflict or len(root.name) <= 2 or isinstance(root.name, TypesetName)):
            self.loss_name = root.name
        elif has_name_conflict:
            self.loss_name = "loss"

    def replay_backward(self, gradient: Any = None) -> None:
        """Run the engine's backward pass on a copy of the nodes, and store the gradient of each vertex and edge.

        If a required array was freed, only the gradients retained from the user's backward pass are available.

        Args:
            gradient: The gradient of a downstream loss with respect to the root.
        """
        self._set_seed(gradient)
        copies: dict[Any, Any] = {None: None}
        try:
            for node in sorted(self.vertex_by_node, key=lambda node: -node.order):
                saved = restore_saved_values(node) if node.freed else node.saved
                parents = tuple([copies[parent] for parent in node.parents])
                copies[node] = make_node(node.op, parents, saved, node.shape, node.dtype)  # hooks are not copied
        except RuntimeError:  # a VJP reads a freed array
            return self._infer_edge_grads()
        self._vertex_by_copy = {copies[node]: vertex for node, vertex in self.vertex_by_node.items()}
        root_copy = next(reversed(copies.values()))
        with np.errstate(all="ignore"), grad_mode(False), install_observer(self):
            for copy, g in backpropagate({root_copy: to_device_of(self._root_array, self.seed)}):
                vertex, g = self._vertex_by_copy[copy], on_host(g)
                vertex.grad = g if copy.shape == vertex.shape else np.reshape(g, vertex.shape)
        self.is_replayed = True

    def _infer_edge_grads(self) -> None:
        """Assign the gradient of each vertex that has a single use to that edge."""
        self.root.grad = self.seed
        for vertex in self.vertices:
            if len(vertex.uses) == 1 and vertex.grad is not None:
                user, position = vertex.uses[0]
                user.operand_grads[position] = vertex.grad

    # The observer protocol of modes.py, which is active during `replay_backward`.

    def forward(self, *ignored: Any) -> None:
        """Ignore the ops that a user-defined `backward` runs, which are not part of this graph."""

    def backward(self, node: Node, position: int, g: Value, d: Value) -> None:
        vertex = self._vertex_by_copy.get(node)
        if vertex is not None and node.op.original is vertex.op:  # type: ignore[union-attr]
            shape, d = vertex.operands[position].shape, on_host(d)
            vertex.operand_grads[position] = d if getattr(d, "shape", ()) == shape else np.reshape(d, shape)

    def find_overwritten_names(self) -> list[str]:
        """Return the names of the vertices whose uses saved different values, because of an unrecorded write."""

        def is_modified(vertex: Vertex, saved: Value) -> bool:
            if saved is vertex.value or _get_host_value(saved) is None or vertex.value is None:
                return False
            # The tolerance allows for a cast.
            return not np.allclose(np.ravel(on_host(saved)), np.ravel(vertex.value), 1e-3, 0, equal_nan=True)

        return [
            vertex.name
            for vertex in self.vertices
            if vertex.node is not None
            and any(is_modified(vertex, user.node.saved[position + 1]) for user, position in vertex.uses)
        ]

    def make_remarks(self, show_values: bool = True) -> list[str]:
        """Return the sentences that state which loss is differentiated and what the replay omits."""
        remarks = []
        if self.root.has_given_grad or (self.root.size != 1 and not show_values):
            remarks.append(f"The gradient of the loss {self.loss_name} with respect to {self.root.name} is given.")
        elif self.root.size != 1:
            is_sum = bool(np.all(self.seed == 1))
            definition = f"the sum of {self.root.name}" if is_sum else "the loss of the latest backward()"
            remarks.append(f"{self.root.name} is not a single number, so {self.loss_name} is {definition}.")
        elif self.loss_name != self.root.name:
            remarks.append(f"{self.loss_name} stands for {self.root.name}.")
        if not show_values:
            return remarks
        hooked_names = [vertex.name for node, vertex in self.vertex_by_node.items() if node.hooks]
        if hooked_names and self.is_replayed:
            remarks.append(f"The hooks on {', '.join(hooked_names[:5])} were not run.")
        if overwritten := ", ".join(self.find_overwritten_names()[:5]):
            remarks.append(f"{overwritten} changed in place during the forward pass: only the first value is shown.")
        if not self.is_replayed:
            remarks.append(f"Some numbers are missing, and the leaves show their .grad, because {FREED_GRAPH_REMARK}.")
        return remarks
