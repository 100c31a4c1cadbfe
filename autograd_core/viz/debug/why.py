"""`why`: the paths that contribute to a gradient, or the cause of a None, zero or non-finite gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_core.dtypes import is_inexact
from autograd_core.op import Family, Value
from autograd_core.tensors import Tensor
from autograd_core.viz.debug.detachment import CALLABLE_HINT, describe_detachment, run_with_tracker
from autograd_core.viz.debug.paths import GradientPath, count_paths, find_largest_paths
from autograd_core.viz.explain.equations import format_forward_formula
from autograd_core.viz.model.call_site import find_tensor_name, is_module
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import compute_rms, format_count, format_number, format_value
from autograd_core.viz.model.snapshot import FREED_GRAPH_REMARK, Snapshot, validate_tensor

MAX_LISTED = 5  # paths or causes
SATURATION_THRESHOLD = 0.01  # a sigmoid or tanh with a smaller derivative is saturated
PRODUCT_OPS = ("mul", "matmul", "linear", "conv2d", "dropout")
PIECEWISE_CONSTANT_OPS = ("sign", "floor", "ceil", "trunc", "round", "floor_divide")
SELECTION_OPS = ("where", "maximum", "minimum", "clamp_min", "clamp_max", "amax", "amin", "median", "max_pool2d")


@dataclass(repr=False)
class Reason:
    """The result of `why`, which prints as its text.

    Attributes:
        text: The explanation.
        paths: A (route, contribution to the gradient) pair for each of up to five large paths. Empty if the gradient
            is None or the graph's arrays were freed.
    """

    text: str
    paths: list[tuple[str, np.ndarray]] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.text


def _format_assignment(vertex: Vertex) -> str:
    return f"{vertex.name} = {format_value(vertex.value, vertex.shape)}"


def _describe_saturation(vertex: Vertex, min_fraction: float) -> str | None:
    """Describe an activation that is dead or saturated in at least `min_fraction` of its elements, or return None."""
    if vertex.op_name not in ("relu", "sigmoid", "tanh") or not vertex.size:
        return None
    s, is_relu = vertex.operands[0], vertex.op_name == "relu"
    slopes = np.abs(vertex.compute_operand_grad(0, np.ones(vertex.shape, vertex.dtype)))
    is_saturated = slopes == 0 if is_relu else slopes < SATURATION_THRESHOLD
    if np.mean(is_saturated) < min_fraction:
        return None
    formula = format_forward_formula(vertex)
    counts = f" in {np.sum(is_saturated):,} of {format_count(vertex.size, 'element')}" if vertex.shape else ""
    values = "" if s.value is None else f" ({_format_assignment(s)})"
    if is_relu:
        return f"{formula} is a dead ReLU: {s.name} ≤ 0{counts}, where its slope is 0{values}."
    slope = f"under {SATURATION_THRESHOLD}" if vertex.shape else format_number(slopes)
    return f"{formula} is saturated: its slope is {slope}{counts}{values}."


def _describe_zero_vjp(vertex: Vertex, position: int) -> str:
    """Describe why the operand at `position` receives a zero gradient although `vertex` has a nonzero one."""
    if saturation := _describe_saturation(vertex, 0):
        return saturation
    operand, formula = vertex.operands[position], format_forward_formula(vertex)
    zeros = [x.name or "0" for x in vertex.inputs if x is not operand and x.value is not None and not np.any(x.value)]
    if vertex.op_name in PRODUCT_OPS and zeros:
        return f"{formula} multiplies the gradient by {zeros[0]}, which is zero."
    if vertex.op_name in PIECEWISE_CONSTANT_OPS:
        return f"{formula} is a step function, which is flat wherever it has a slope."
    if vertex.op_name in SELECTION_OPS:
        return f"{formula} did not choose {operand.name}."
    if vertex.op is not None and vertex.op.family is Family.LINEAR:
        return f"{formula} gets no gradient in the elements that come from {operand.name}."
    return f"{formula} has slope 0 in {_format_assignment(operand)}."


def _find_zero_causes(descendants: dict[Vertex, int]) -> list[str]:
    causes = []
    for vertex in descendants:
        terms = [user.get_operand_grad(position) for user, position in vertex.uses]
        if not np.any(vertex.grad) and any(map(np.any, terms)):
            values = ", ".join(map(format_value, terms[:5]))
            causes.append(f"The gradients from the uses of {vertex.name} cancel: {values}.")
        for position, operand in vertex.get_edges():
            if operand in descendants and np.any(vertex.grad) and not np.any(vertex.get_operand_grad(position)):
                causes.append(_describe_zero_vjp(vertex, position))
    return list(dict.fromkeys(causes))


def _is_finite(x: Value) -> bool:
    return x is None or bool(np.isfinite(x).all())


def _find_nonfinite_causes(snapshot: Snapshot, descendants: dict[Vertex, int]) -> list[str]:
    causes = []
    # An infinite constant, such as a mask, is intentional. So are the values derived from it, if the loss is finite.
    nonfinite = (vertex for vertex in snapshot.vertices if vertex.name and not _is_finite(vertex.value))
    if not _is_finite(snapshot.root.value) and (first := next(nonfinite, None)):
        inputs = "".join(f", {_format_assignment(x)}" for x in first.inputs[:4] if x.name)
        definition = f"{format_forward_formula(first) if first.op else first.name} = {format_value(first.value)}"
        causes.append(f"Forward, the first value that is not finite is {definition}{inputs}.")
    for vertex in reversed(descendants):
        for position, operand in vertex.get_edges():
            if operand not in descendants or not _is_finite(vertex.grad):
                continue
            if not _is_finite(grad := vertex.get_operand_grad(position)):
                causes.append(
                    f"Backward, {format_forward_formula(vertex)} turns the gradient {format_value(vertex.grad)} "
                    f"into {format_value(grad)}, at {_format_assignment(operand)}."
                )
    return [*causes[:3], "ag.detect_anomaly() stops at the line of code that does it."]


def _format_contribution(path: GradientPath) -> str:
    """Format the gradient of `path`. For a short path of scalars, also show it as a product of local derivatives."""
    edges = list(path.walk_edges())
    if not 1 < len(edges) <= 8 or path.vertex.shape or any(user.shape for user, _ in edges):
        return format_value(path.gradient)
    factors = [format_number(user.compute_operand_grad(position, np.ones((), user.dtype))) for user, position in edges]
    return " · ".join(f"({x})" if x[0] == "-" else x for x in factors) + f" = {format_value(path.gradient)}"


def _describe_paths(paths: list[GradientPath], path_count: int, gradient: Value) -> list[str]:
    is_countable = path_count < 10**12
    count_text = format_count(path_count, "path") if is_countable else f"about 10^{round(math.log10(path_count))} paths"
    lines = ["It comes along one path:" if path_count == 1 else f"It is the sum over {count_text}:"]
    lines += [f"  {path.format_path()}:  {_format_contribution(path)}" for path in paths]
    if path_count > len(paths):
        with np.errstate(all="ignore"):
            remainder = gradient - sum(path.gradient for path in paths)
            lines.append(f"  the other paths together:  {format_value(remainder)}")
    return lines


def _describe_freed_graph(descendants: dict[Vertex, int], target: Vertex, derivative: str) -> str:
    value = "" if target.grad is None else f"{derivative} = {format_value(target.grad)}, by its .grad. "
    op_names = ", ".join(dict.fromkeys(vertex.title for vertex in descendants if vertex is not target))
    return f"{value}It comes through {op_names}.\nIts paths cannot be followed, because {FREED_GRAPH_REMARK}."


def why(loss: Tensor | Callable[[], Tensor], tensor: Tensor) -> Reason:
    """Report the paths that sum to the gradient of a tensor, or why that gradient is None, zero or NaN.

    For a zero gradient it names the cause, such as a dead ReLU, a saturated unit or a zero factor. For None it names
    the op that used a detached copy. The backward pass is replayed on a copy of the graph, so no `.grad` changes.

    Args:
        loss: The output to differentiate, or a function of no arguments that computes it. A function is called once
            and its ops are observed, which locates the line where `no_grad` or a comparison detached the graph.
        tensor: The tensor whose gradient, d(loss)/d(tensor), is reported.

    Returns:
        A `Reason`, which prints as the report. Its `paths` attribute lists up to five (route, contribution) pairs.

    Example:
        >>> x = ag.scalar(3.0)
        >>> f = x * x.sin()
        >>> ag.why(f, x)
        df/dx = -2.829
        It is the sum over 2 paths:
          x → v₁ → f:  (-0.99) · 3 = -2.97
          x → f:  0.1411
    """
    tensor = validate_tensor(tensor, "why")
    name, tracker = find_tensor_name(tensor, "the tensor"), None
    if tensor._node is None:
        cause = "it is not floating-point" if not is_inexact(tensor.dtype) else "requires_grad is False"
        return Reason(
            f"The gradient of {name} is None: {cause}. It was made without requires_grad=True, or under no_grad, "
            "or by detach(), or only from such tensors."
        )
    if callable(loss) and not is_module(loss):
        loss, tracker = run_with_tracker(loss, tensor)
    loss = validate_tensor(loss, "why", "loss")
    if loss._node is None:
        summary = f"The gradient of {name} is None: {find_tensor_name(loss, 'the loss')} has no graph."
        if tracker and (detachment := tracker.find_detachment(loss._value)):
            return Reason(f"{summary} On the way from {name}, {detachment}")
        possible_causes = (
            "It was computed under no_grad, "
            "or every way to it passes a detach(), .item(), .numpy(), comparison or argmax."
        )
        return Reason(f"{summary} {possible_causes}" if tracker else f"{summary} {possible_causes}\n{CALLABLE_HINT}")
    snapshot = take_snapshot(loss, "why")
    target: Any = snapshot.vertex_by_node.get(tensor._node)
    if target is None:
        summary = f"The gradient of {name} is None: it is not in the graph of {snapshot.root.name}."
        return Reason(f"{summary}\n{describe_detachment(snapshot, tensor, name, tracker)}")
    snapshot.replay_backward()
    path_counts, derivative = count_paths(snapshot, target), f"d{snapshot.loss_name}/d{target.name}"
    if not snapshot.is_replayed:
        return Reason(_describe_freed_graph(path_counts, target, derivative))

    paths = find_largest_paths(snapshot, target, MAX_LISTED)
    lines = [f"{derivative} = {format_value(target.grad)}", *snapshot.make_remarks()]
    if not _is_finite(target.grad):
        lines += _find_nonfinite_causes(snapshot, path_counts)
    elif not np.any(target.grad):
        lines += ["It is zero because:", *(f"  {cause}" for cause in _find_zero_causes(path_counts)[:MAX_LISTED])]
    else:
        lines += _describe_paths(paths, path_counts[snapshot.root], target.grad)
        saturations = (_describe_saturation(vertex, 0.8) for vertex in path_counts if vertex is not target)
        lines += [*filter(None, saturations)][:MAX_LISTED]
    if (grad := tensor.grad) is not None and tensor.is_leaf and _is_finite(target.grad):
        accumulated = grad._copy_array()
        if not compute_rms(accumulated - target.grad) <= 1e-3 * compute_rms(target.grad):  # also true for NaN
            value = format_value(accumulated)
            lines.append(f"{name}.grad is {value} instead: it adds up every backward() until cleared.")
    return Reason("\n".join(lines), [(path.format_path(), np.array(path.gradient)) for path in paths])
