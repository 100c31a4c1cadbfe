"""Locating the op at which a tensor was detached from the graph of a loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autograd_core.dtypes import is_inexact
from autograd_core.graph import Node
from autograd_core.modes import install_observer, is_grad_enabled
from autograd_core.op import Op, Value
from autograd_core.tensors import Tensor
from autograd_core.viz.explain.equations import format_forward_formula
from autograd_core.viz.model.call_site import (
    SourceLocation,
    find_caller_location,
    find_caller_variables,
    format_location,
)
from autograd_core.viz.model.number_format import format_number
from autograd_core.viz.model.snapshot import Snapshot, depends_on

NUMERIC_TYPES = (float, np.ndarray, np.generic)
MAX_LISTED_CONSTANTS = 8
CALLABLE_HINT = "To find the line, pass why a function that computes the loss: why(lambda: ..., tensor)."


class Detachment(NamedTuple):
    """An op that read the target tensor, or a value derived from it, and recorded no node."""

    op_name: str
    reason: str
    location: SourceLocation

    def __str__(self) -> str:
        return f"{self.op_name} {self.reason}:\n{format_location(self.location)}"


def _compute_fingerprint(value: Value) -> int:
    """Return a hash that a copy, a reshape or a widening cast preserves, since an observer is not notified of those."""
    return hash(np.asarray(value, np.complex128 if np.iscomplexobj(value) else np.float64).tobytes())


class DataflowTracker:
    """An observer that tracks the values derived from one tensor, including through ops that record no node."""

    def __init__(self, tensor: Tensor) -> None:
        self.dependent_nodes = {tensor._node}
        # Each derived value maps to the op that detached it, or to None if it is still attached.
        self.detachment_by_fingerprint: dict[int, Detachment | None] = {}
        self.derived_arrays: list[tuple[np.ndarray, Detachment | None]] = []  # kept to recognize their slices
        self.detachment_by_user: dict[Node, Detachment] = {}  # for the recorded ops that have a detached operand
        self._track_value(tensor._value, None)

    def _track_value(self, value: Value, detachment: Detachment | None) -> None:
        self.detachment_by_fingerprint.setdefault(_compute_fingerprint(value), detachment)
        if type(value) is np.ndarray:
            self.derived_arrays.append((value, detachment))

    def _find_origins(self, value: Value) -> list[Detachment | None]:
        """Return the entry of each derived value that `value` equals or is a view of. Empty if it is unrelated."""
        if not isinstance(value, NUMERIC_TYPES):
            return []
        if (fingerprint := _compute_fingerprint(value)) in self.detachment_by_fingerprint:
            return [self.detachment_by_fingerprint[fingerprint]]
        if getattr(value, "base", None) is None:
            return []
        return [detachment for array, detachment in self.derived_arrays if np.may_share_memory(array, value)]

    def find_detachment(self, value: Value) -> Detachment | None:
        return next(filter(None, self._find_origins(value)), None)

    def forward(self, op: Op, out: Value, operands: list[Value], node: Node | None) -> None:
        if not isinstance(out, NUMERIC_TYPES):
            return
        if node is not None:
            for parent, operand in zip(node.parents, operands):
                if parent is None and (detachment := self.find_detachment(operand)):
                    self.detachment_by_user[node] = detachment
            if not self.dependent_nodes.isdisjoint(node.parents):
                self.dependent_nodes.add(node)
                self._track_value(out, None)
        elif origins := [origin for operand in operands for origin in self._find_origins(operand)]:
            inherited = next(filter(None, origins), None)
            detachment = inherited or Detachment(op.name, _describe_unrecorded_op(op, out), find_caller_location())
            self._track_value(out, detachment)

    def backward(self, *ignored: Any) -> None:
        """Ignore any backward pass that the observed function runs."""


def _describe_unrecorded_op(op: Op, out: Value) -> str:
    if not is_grad_enabled():
        return "ran under no_grad"
    if not op.differentiable or not is_inexact(np.asarray(out).dtype):
        return "gives integers or booleans, which have no gradient"
    return "was given a copy without a graph, as from detach(), .data, .item() or .numpy()"


def run_with_tracker(function: Callable[[], Any], tensor: Tensor) -> tuple[Any, DataflowTracker]:
    """Call `function` while tracking `tensor`, and return its result and the tracker."""
    tracker = DataflowTracker(tensor)
    with install_observer(tracker):
        return function(), tracker


def _describe_detached_copy(snapshot: Snapshot, tensor: Tensor, name: str) -> str | None:
    """Describe a leaf that shares or equals the data of `tensor`, or of a variable derived from it, if there is one."""
    candidates = [(name, tensor._value)]
    for variable_name, x in find_caller_variables():
        is_outside_graph = isinstance(x, Tensor) and x.grad_fn is not None and x._node not in snapshot.vertex_by_node
        if is_outside_graph and depends_on(x, tensor):
            candidates.append((f"{x.name or variable_name} (computed from {name})", x._value))
    leaves = [leaf for leaf in snapshot.leaves if leaf.value is not None and leaf.uses]
    pairs = [(leaf, *candidate) for leaf in leaves for candidate in candidates]
    for leaf, description, value in pairs:
        if leaf.value is value or (np.ndim(value) and np.may_share_memory(leaf.value, value)):
            return (
                f"{format_forward_formula(leaf.first_user)} uses the data of {description} without its graph: "
                "detach(), .data or .item() cut it off."
            )
    for leaf, description, value in pairs:
        if np.size(value) == leaf.size and np.array_equal(np.ravel(leaf.value), np.ravel(value)):
            return (
                f"{format_forward_formula(leaf.first_user)} uses the same numbers as {description}, but not its graph: "
                "they look like a copy by detach(), .item(), .numpy() or ag.tensor()."
            )
    return None


def describe_detachment(snapshot: Snapshot, tensor: Tensor, name: str, tracker: DataflowTracker | None) -> str:
    """Describe why `tensor`, which is called `name`, is not in the graph of `snapshot`."""
    for node, detachment in tracker.detachment_by_user.items() if tracker else ():
        if user := snapshot.vertex_by_node.get(node):
            return f"{format_forward_formula(user)} has an operand that comes from {name}, but on the way {detachment}"
    if description := _describe_detached_copy(snapshot, tensor, name):
        return description
    constants = [leaf for leaf in snapshot.leaves if leaf.node is None]
    if not constants:
        return f"No op on the way to {snapshot.root.name} uses it."
    labels = [*dict.fromkeys(constant.name or format_number(constant.value) for constant in constants)]
    description = (
        f"Either it is not used, or one of the graph's constants ({', '.join(labels[:MAX_LISTED_CONSTANTS])}) "
        f"was computed from {name} under no_grad, or after a detach(), a comparison or an argmax."
    )
    return description if tracker else f"{description}\n{CALLABLE_HINT}"
