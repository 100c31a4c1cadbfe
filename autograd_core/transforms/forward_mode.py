"""Forward mode: the chain rule in the order that the nodes were created. If y has the operands x₁, x₂, ..., then

    ẏ = Σᵢ ∂y/∂xᵢ · ẋᵢ

where ẋ is the tangent of x. There is no second table of derivatives: each term comes from the op or from its VJP.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from autograd_core.backends.trace_state import compile_state
from autograd_core.backprop import backward
from autograd_core.backprop.saved_values import restore_saved_values
from autograd_core.devices import device
from autograd_core.dtypes import is_floating
from autograd_core.eager.metadata import get_metadata, set_metadata
from autograd_core.functions.creation import zeros
from autograd_core.graph import Node, backpropagate
from autograd_core.modes import (
    grad_mode,
    install_observer,
    is_grad_enabled,
    is_transposing,
    observer,
    override_variable,
)
from autograd_core.op import VJP, Family, Op, Value, to_numpy_scalars
from autograd_core.ops.indexing import SparseGradient, pad
from autograd_core.ops.matmul import matmul
from autograd_core.tensors import Tensor, apply, as_tensor

MAX_PENDING_NODES = 1024
MAX_PENDING_ELEMENTS = 1 << 22

Tangents = list[Tensor | None]  # None is zero


def compute_tangent(node: Node, tangents: Tangents) -> Tensor | None:
    """Return the tangent of `node`, given those of its operands."""
    op: Any = node.op
    present = {index: tangent for index, tangent in enumerate(tangents) if tangent is not None}
    if not present:
        return None
    saved = restore_saved_values(node) if node.freed else node.saved
    first = next(iter(present.values()))
    dtypes = node.dtype, *(tangent.dtype for tangent in present.values())
    if node.hooks or not op.is_registered or not all(map(is_floating, dtypes)):
        return _transpose_vjp(node, present, first.device)
    if op.family is Family.LINEAR and op.original is not pad:  # a linear op is its own derivative
        return apply(op, *_substitute_tangents(op, saved[1:], tangents, first))
    attach_saved_values: Any = backward.get_saved_value_wrapper({node: first})
    if op.is_elementwise and op.vjps:  # the Jacobian is diagonal, and so is its own transpose
        values = attach_saved_values(node, saved)
        terms = [_call_vjp(op.vjps[index], _conform(tangent, node), *values) for index, tangent in present.items()]
    elif op.original is matmul:  # linear in each operand
        _, a, b = attach_saved_values(node, saved)
        terms = [matmul(a, tangent) if index else matmul(tangent, b) for index, tangent in present.items()]
    else:
        return _transpose_vjp(node, present, first.device)
    return _conform(sum(terms[1:], terms[0]), node)


def _call_vjp(vjp: VJP, *arguments: Value) -> Tensor:
    try:
        return as_tensor(vjp(*arguments))
    except ArithmeticError:
        return as_tensor(vjp(*to_numpy_scalars(arguments)))


def _conform(tangent: Tensor, node: Node) -> Tensor:
    """Broadcast and cast `tangent` to the shape and dtype of `node`."""
    tangent = tangent if tangent.dtype == node.dtype else tangent.to(node.dtype)
    return tangent if tangent.shape == node.shape else tangent.expand(node.shape)


def _substitute_tangents(op: Op, operands: tuple[Value, ...], tangents: Tangents, like: Tensor) -> list[Value]:
    """Replace each operand of a linear op with its tangent, which is zero for a constant. Static arguments remain."""
    results = list(operands)
    for index, (x, tangent) in enumerate(zip(operands, tangents)):
        if tangent is not None:
            results[index] = tangent
        elif index < len(op.vjps) or (not op.vjps and hasattr(x, "dtype")):
            results[index] = zeros(x.shape, dtype=x.dtype, device=like.device) if hasattr(x, "dtype") else 0
    return results


def _transpose_vjp(node: Node, tangents: dict[int, Tensor], tangent_device: device) -> Tensor | None:
    """A VJP is linear in its cotangent u, so differentiating uᵀJ with respect to u gives J, whatever u is."""
    by_parent: dict[Any, Tensor] = {node.parents[index]: tangent for index, tangent in tangents.items()}
    with grad_mode(True), override_variable(is_transposing, True):
        cotangent = zeros(node.shape, dtype=node.dtype, device=tangent_device, requires_grad=True)
        grads: dict[Node, Value] = {node: cotangent}
        constants: Any = set(node.parents).difference(by_parent)
        next(backpropagate(grads, constants, backward.get_saved_value_wrapper(grads)))  # this node only
        products = [d.to_dense() if type(d := grads[parent]) is SparseGradient else d for parent in by_parent]
    pairs = [(d, tangent) for d, tangent in zip(products, by_parent.values()) if getattr(d, "requires_grad", False)]
    outputs, seeds = [d for d, _ in pairs], [tangent for _, tangent in pairs]
    return backward.grad(outputs, cotangent, seeds, True, is_grad_enabled(), allow_unused=True)[0]


class TangentPropagator:
    """Propagates `seeds`, the tangents of some nodes, to the nodes that are created after `start_sequence_number`."""

    def __init__(self, seeds: dict[Node, Tensor], start_sequence_number: int) -> None:
        self.seeds, self.start_sequence_number = seeds, start_sequence_number

    def propagate(self, outputs: list[Tensor]) -> Tangents:
        """Return the tangents of `outputs`. They are recorded if grad mode is enabled."""
        tangents, pending, _ = self._find_pending_nodes(y._node for y in outputs)
        _compute_tangents(tangents, pending)
        return [tangents[y._node] for y in outputs]

    def _find_pending_nodes(self, targets: Iterable[Any]) -> tuple[dict[Any, Any], list[Node], list[Node]]:
        """Return the known tangents, the nodes that need one, and the other nodes that those use, as constants."""
        tangents: dict[Any, Tensor | None] = {None: None, **self.seeds}
        pending, constants, stack = [], [], list(targets)
        while stack:
            if (node := stack.pop()) in tangents:
                continue
            tangents[node] = None
            if node.op is None or node.order > self.start_sequence_number:
                constants.append(node)
            elif (stored := get_metadata(node, "tangent")) and stored[0] == self.start_sequence_number:
                tangents[node] = stored[1]
            else:
                pending.append(node)
                stack += node.parents
        return tangents, pending, constants


def _compute_tangents(tangents: dict[Any, Any], pending: list[Node]) -> None:
    with retain_new_nodes(), np.errstate(all="ignore"):
        for node in sorted(pending, key=lambda node: -node.order):
            tangents[node] = compute_tangent(node, [tangents[parent] for parent in node.parents])


class StreamingPropagator(TangentPropagator):
    """An observer that computes tangents while the function runs, and releases the graph, so that memory is bounded.

    A released node has no parents and no saved values. It keeps only its tangent, which is freed with its Tensor.
    """

    def __init__(self, seeds: dict[Node, Tensor], start_sequence_number: int) -> None:
        super().__init__(seeds, start_sequence_number)
        self.new_nodes: list[Node] = []
        self.element_count = 0
        self.released_parents: Any = [_ReleasedAncestors()]  # shared by all released nodes
        self.is_recording = self.is_streaming = False

    def run(self, function: Callable[[], Any], is_recording: bool) -> Any:
        """Return `function()`. `is_recording` is whether the caller needs its graph for any outer derivative."""
        inputs = [*(node.op for node in self.seeds), *(tangent._node for tangent in self.seeds.values())]
        if (is_recording and any(inputs)) or observer.get() is not None or compile_state.trace is not None:
            return function()
        self.is_recording, self.is_streaming = is_recording, True
        try:
            with install_observer(self):
                return function()
        finally:
            self.new_nodes.clear()
            self.released_parents.clear()  # to an outer derivative, a released node is a constant

    def forward(self, op: Op, out: Value, operands: list[Value], node: Node | None) -> None:
        if node is not None and self.is_streaming:
            if len(self.new_nodes) >= MAX_PENDING_NODES or self.element_count >= MAX_PENDING_ELEMENTS:
                self._release_new_nodes()
            self.new_nodes.append(node)
            self.element_count += math.prod(node.shape)

    def backward(self, node: Node, index: int, g: Value, d: Value) -> None:
        pass

    def _release_new_nodes(self) -> None:
        nodes, self.new_nodes, self.element_count = self.new_nodes, [], 0
        tangents, pending, constants = self._find_pending_nodes(nodes)
        # A backward pass may follow, to an outer graph or to a leaf that the function created.
        if any(self.is_recording or node.order < self.start_sequence_number for node in constants):
            self.is_streaming = False
            return
        with grad_mode(False):
            _compute_tangents(tangents, pending)
        for node in pending:
            set_metadata(node, tangent=(self.start_sequence_number, tangents[node]))
        for node in nodes:
            node.op, node.parents, node.saved = released_op, self.released_parents, ()


class _ReleasedAncestors:
    """The parent of a released node while the function runs. A traversal that reaches it raises."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            f"jvp releases the graph of f every {MAX_PENDING_NODES} ops or {MAX_PENDING_ELEMENTS} elements, and a "
            "backward pass inside f reached a released node: use ag.grad or ag.vjp there, not backward or autograd.grad"
        )


released_op = Op("released", lambda: None, lambda g: g, registered=False)


def retain_new_nodes() -> override_variable:
    """Return a context whose nodes an enclosing `jvp` does not release, because a backward pass will visit them."""
    active_observer = observer.get()
    return override_variable(observer, None if type(active_observer) is StreamingPropagator else active_observer)
