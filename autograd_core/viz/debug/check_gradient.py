"""`check_gradient`: comparison of a hand-derived gradient with the engine's, and diagnosis of the difference.

In this module, `actual` is the user's gradient and `expected` is the engine's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, permutations
from typing import Any

import numpy as np

from autograd_core.dtypes import is_real
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.tensors import Tensor
from autograd_core.viz.debug.paths import count_paths, find_largest_paths
from autograd_core.viz.debug.slips import SlipSearch
from autograd_core.viz.model.call_site import find_caller_variables, find_tensor_name
from autograd_core.viz.model.naming import take_snapshot
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import format_number, format_shape, format_value
from autograd_core.viz.model.snapshot import Snapshot, depends_on, validate_tensor

RELATIVE_TOLERANCE = 1e-3  # accepts four significant digits
MAX_CANDIDATES = 16  # paths that are tested for omission
MAX_SEARCH_NDIM = 6  # up to which every permutation and every reduction is tested
Diagnosis = tuple[str, str]  # a value of `Verdict.slip`, and a message


@dataclass(repr=False)
class Verdict:
    """The result of `check_gradient`, which is true if the gradient is correct and prints as its text.

    Attributes:
        slip: None if the gradient is correct. Otherwise the type of error: "sign", "transpose", "factor",
            "broadcast", "path", "activation", "operand", "sample", "loss", "shape" or "unknown".
        text: The explanation.
    """

    slip: str | None
    text: str

    def __bool__(self) -> bool:
        return self.slip is None

    def __repr__(self) -> str:
        return self.text


def _find_mismatches(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the mask of differing elements. An element far smaller than the largest may be only rounding error."""
    max_magnitude = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    absolute_tolerance = 1e-5 * max_magnitude if max_magnitude else 1e-12
    return ~np.isclose(actual, expected, RELATIVE_TOLERANCE, absolute_tolerance, equal_nan=True)


def _is_close(actual: Any, expected: Any) -> bool:
    if np.shape(actual) != np.shape(expected):
        return False
    return not _find_mismatches(np.asarray(actual), np.asarray(expected)).any()


def _find_loss_snapshot(tensor: Tensor, loss: Tensor | None) -> Snapshot | None:
    """Return the replayed snapshot of `loss`, or else of the caller's newest scalar that produced `tensor.grad`."""
    if loss is not None:
        candidates = [validate_tensor(loss, "check_gradient", "loss")]
    else:
        variables = find_caller_variables()
        scalars = {id(x): x for _, x in variables if isinstance(x, Tensor) and x.grad_fn and x.numel() == 1}
        candidates = sorted(scalars.values(), key=lambda x: x._node.order)  # type: ignore[union-attr]
    for candidate in candidates:
        if tensor._node is not None and candidate._node is not None and depends_on(candidate, tensor):
            snapshot = take_snapshot(candidate, "check_gradient")
            snapshot.replay_backward()
            if loss is not None or _count_accumulations(tensor, snapshot):
                return snapshot
    return None


def _count_accumulations(tensor: Any, snapshot: Snapshot) -> int:
    """Return n if `tensor.grad` is n times the snapshot's gradient, as after rerunning a notebook cell, or else 0."""
    gradient, accumulated = snapshot.vertex_by_node[tensor._node].grad, tensor.grad._copy_array()
    if gradient is None or _is_close(gradient, accumulated):
        return int(gradient is not None)
    count = round(_find_scale_factor(accumulated, np.asarray(gradient)) or 0)
    has_run_backward = snapshot.root.node.grad is not None or snapshot.root.node.freed
    return count if count > 1 and has_run_backward and _is_close(accumulated, count * gradient) else 0


def _is_cancellation(gradient: np.ndarray, vertex: Vertex) -> bool:
    """Return whether `gradient` is only the rounding error of a sum whose terms cancel."""
    users = [user for user in vertex.users if user.grad is not None]
    is_sum = len(users) > 1 or any(user.size > vertex.size for user in users)
    error_bound = 8 * np.finfo(vertex.node.dtype).eps * max((np.abs(user.grad).max() for user in users), default=0)
    return is_sum and bool(np.abs(gradient).max(initial=0) <= error_bound)


def _find_scale_factor(actual: np.ndarray, expected: np.ndarray) -> float | None:
    """Return the nonzero c for which `actual` is c times `expected`, if there is one."""
    if actual.shape != expected.shape or not np.any(expected):
        return None
    factor = float(np.vdot(actual, expected) / np.vdot(expected, expected))
    return factor if factor and math.isfinite(factor) and _is_close(actual, factor * expected) else None


def _diagnose_scale(factor: float, element_count: int, mean_divisors: dict[int, str]) -> Diagnosis | None:
    sign = ", and the sign is wrong" if factor < 0 else ""
    ratio = Fraction(max(abs(factor), abs(1 / factor))).limit_denominator(2) ** (1 if abs(factor) >= 1 else -1)
    is_simple_ratio = math.isclose(ratio, abs(factor), rel_tol=RELATIVE_TOLERANCE)
    if element_count == 1 and max(ratio, 1 / ratio) > 16 and ratio.numerator not in mean_divisors:
        return None  # any large ratio is within the tolerance of an integer
    if is_simple_ratio and ratio == 1:
        return "sign", "the sign is wrong."
    if is_simple_ratio and ratio.denominator == 1:
        source = f", from {mean_divisors[ratio.numerator]}" if ratio.numerator in mean_divisors else ""
        return "factor", f"it is {ratio} times too large: a factor 1/{ratio} is missing{source}{sign}."
    if is_simple_ratio and ratio.numerator == 1:
        return "factor", f"it is {1 / ratio} times too small: a factor {1 / ratio} is missing{sign}."
    if is_simple_ratio or element_count > 1:  # any two scalars are proportional
        return "factor", f"it is {format_number(abs(factor))} times the gradient: a constant factor is off{sign}."
    return None


def _diagnose_layout(actual: np.ndarray, expected: np.ndarray, name: str) -> Iterator[Diagnosis]:
    if 2 <= actual.ndim <= MAX_SEARCH_NDIM:
        for axes in permutations(range(actual.ndim)):
            if _is_close(actual.transpose(axes), expected):
                fix = "transpose it" if actual.ndim == 2 else f"permute it with {axes}"
                yield "transpose", f"it is the transpose of the gradient: {fix}, so that it is laid out like {name}."
    if actual.size == expected.size and _is_close(actual.reshape(expected.shape), expected):
        shapes = f"its shape is {format_shape(actual.shape)} and {name}'s is {format_shape(expected.shape)}"
        yield "shape", f"the numbers are right, but {shapes}."


def _diagnose_broadcast(actual: np.ndarray, expected: np.ndarray, name: str) -> Iterator[Diagnosis]:
    if actual.size <= expected.size or actual.ndim > MAX_SEARCH_NDIM:
        return
    reason = f"{name} was broadcast, so each element's gradient is the sum over its copies"
    for axes in (axes for n in range(1, actual.ndim + 1) for axes in combinations(range(actual.ndim), n)):
        copy_count = math.prod(actual.shape[axis] for axis in axes)
        if copy_count * expected.size != actual.size:
            continue
        reduced = actual.sum(axes).reshape(expected.shape)
        dims = f"dim{'s' if axes[1:] else ''} {', '.join(map(str, axes))}"
        if _is_close(reduced, expected):
            yield "broadcast", f"a sum is missing. {reason}: sum yours over {dims}."
        if _is_close(reduced / copy_count, expected):
            yield "broadcast", f"a sum and a factor 1/{copy_count} are missing. {reason}: average yours over {dims}."


def _diagnose_omissions(actual: np.ndarray, snapshot: Snapshot, target: Vertex) -> Iterator[Diagnosis]:
    """Test whether `actual` omits some paths."""
    expected, path_counts = target.grad, count_paths(snapshot, target)
    if path_counts[snapshot.root] > 1:
        paths = [path for path in find_largest_paths(snapshot, target, MAX_CANDIDATES) if np.any(path.gradient)]
        for path in paths:
            if _is_close(actual, expected - path.gradient):
                yield "path", f"it leaves out the path {path.format_path()}, which adds {format_value(path.gradient)}."
        for user, position in target.uses:
            if _is_close(actual, expected - (term := user.get_operand_grad(position))):
                yield "path", f"it leaves out the paths through {user.name}, which add {format_value(term)}."
        for path in paths:
            if _is_close(actual, path.gradient):
                yield "path", f"it counts only the path {path.format_path()}. The gradient is the sum over all paths."


def _diagnose_slips(actual: np.ndarray, snapshot: Snapshot, target: Vertex) -> Iterator[Diagnosis]:
    """Test whether `actual` results from one changed step or, failing that, from one and a wrong constant factor."""
    scaled_diagnoses, mean_divisors = [], _find_mean_divisors(snapshot)
    for gradient, kind, describe in SlipSearch(snapshot, list(count_paths(snapshot, target))).generate_results():
        if _is_close(actual, gradient):
            yield kind, describe()
        elif actual.size > 2 and (factor := _find_scale_factor(actual, gradient)):
            if kind == "sample" and factor > 0:  # one sample's own loss has no 1/N
                scaled_diagnoses.append((kind, describe()))
            elif scale_diagnosis := _diagnose_scale(factor, actual.size, mean_divisors):
                scaled_diagnoses.append((kind, f"{describe()} Also, {scale_diagnosis[1]}"))
    if not _find_scale_factor(actual, np.asarray(target.grad, np.float64)):
        yield from scaled_diagnoses


def _diagnose_confusion(actual: np.ndarray, snapshot: Snapshot, target: Vertex) -> Iterator[Diagnosis]:
    """Test whether `actual` is the gradient of another tensor."""
    for vertex in snapshot.vertices if actual.size > 1 else ():
        if (
            vertex.is_named
            and vertex.shape == actual.shape
            and vertex.grad is not None
            and _is_close(actual, vertex.grad)
        ):
            yield "operand", f"it is the gradient of {vertex.name}, and not of {target.name}."


def _find_mean_divisors(snapshot: Snapshot | None) -> dict[int, str]:
    """Return a description of each mean in the graph, by the number of elements that it averages."""
    divisors = {}
    for vertex in snapshot.computed_vertices if snapshot else ():
        if vertex.op_name in ("mean", "cross_entropy") and vertex.size:
            x = vertex.operands[0]
            divisors[x.size // vertex.size if vertex.op_name == "mean" else x.shape[0]] = f"the mean in {vertex.name}"
    return divisors


def _generate_diagnoses(
    actual: np.ndarray, expected: np.ndarray, name: str, snapshot: Snapshot | None, node: Any
) -> Iterator[Diagnosis]:
    """Yield the diagnoses that are consistent with `actual`, the most likely first. Only the first is used."""
    factor, mean_divisors = _find_scale_factor(actual, expected), _find_mean_divisors(snapshot)
    scale_diagnosis = factor and _diagnose_scale(factor, expected.size, mean_divisors)
    if factor and scale_diagnosis and (scale_diagnosis[0] == "sign" or round(factor) in mean_divisors):
        yield scale_diagnosis
    yield from _diagnose_layout(actual, expected, name)
    yield from _diagnose_broadcast(actual, expected, name)
    if snapshot is not None and snapshot.is_replayed:
        target = snapshot.vertex_by_node[node]
        yield from _diagnose_omissions(actual, snapshot, target)
        if actual.any():  # many slips give zeros
            yield from _diagnose_slips(actual, snapshot, target)
            yield from _diagnose_confusion(actual, snapshot, target)
    if scale_diagnosis:
        yield scale_diagnosis
    if actual.shape != expected.shape:
        actual_shape, expected_shape = format_shape(actual.shape), format_shape(expected.shape)
        yield "shape", f"its shape is {actual_shape}, but a gradient has the shape of {name}, {expected_shape}."
    mismatches = _find_mismatches(actual, expected)
    index = tuple(int(n) for n in np.argwhere(mismatches)[0]) if expected.shape else ()
    prefix = f"{mismatches.sum():,} of {mismatches.size:,} elements differ; at {list(index)} " if index else ""
    actual_element, expected_element = format_number(actual[index], 6), format_number(expected[index], 6)
    yield "unknown", f"{prefix}it is {actual_element}, and should be {expected_element}."


def check_gradient(tensor: Tensor, mine: Any, loss: Tensor | None = None) -> Verdict:
    """Compare a hand-derived gradient with the engine's, and diagnose the error if they differ.

    The relative tolerance is 0.1%. The diagnosis recognizes a wrong sign, shape or constant factor, a transpose, a
    missing sum over a broadcast, and an omitted path. It also replays the backward pass with one step changed, such as
    a weight matrix that is not transposed or σ′ at the wrong value, and names the step. No `.grad` changes.

    Args:
        tensor: The tensor whose gradient was derived.
        mine: The hand-derived d(loss)/d(tensor), as a Tensor, an array, a list or a number.
        loss: The output to differentiate. If None, `backward()` must have run: the reference is `tensor.grad`, and
            the graph is that of the caller's variable that produced it.

    Returns:
        A `Verdict`, which is true if `mine` is correct and prints as the diagnosis. Its `slip` attribute is None,
        "sign", "transpose", "factor", "broadcast", "path", "activation", "operand", "sample", "loss", "shape" or
        "unknown".

    Example:
        >>> x = ag.scalar(3.0)
        >>> loss = x * x
        >>> ag.check_gradient(x, 2 * x, loss)
        Right: the gradient of x is 6.
        >>> verdict = ag.check_gradient(x, -2 * x, loss)
        >>> bool(verdict), verdict.slip
        (False, 'sign')
    """
    tensor, mine = validate_tensor(tensor, "check_gradient"), unwrap_tensor(mine)
    name = find_tensor_name(tensor, "the tensor")
    if tensor.is_complex():
        raise TypeError(f"check_gradient: tensor must be real, got dtype={tensor.dtype}; use ag.gradcheck")
    actual = mine._copy_array() if isinstance(mine, Tensor) else np.asarray(mine)
    if not is_real(actual.dtype):
        raise TypeError(
            f"check_gradient: mine must contain real numbers, got {type(mine).__name__} with dtype={actual.dtype}"
        )
    if loss is None and tensor.grad is None:
        raise RuntimeError(
            f"check_gradient: {name} has grad=None and loss=None; call backward() first, or pass loss=. "
            "ag.why(loss, tensor) reports why a gradient is None"
        )
    snapshot = _find_loss_snapshot(tensor, loss)
    vertex = snapshot and snapshot.vertex_by_node[tensor._node]
    expected, name = (vertex.grad, vertex.name) if vertex else (None, name)
    if vertex is None and loss is None:
        expected = tensor.grad._copy_array()  # type: ignore[union-attr]
    if expected is None:
        raise RuntimeError(
            f"check_gradient: the gradient of loss with respect to {name} is None; "
            "ag.why(loss, tensor) reports the cause"
        )
    actual, expected = actual.astype(np.float64), np.asarray(expected, np.float64)
    with np.errstate(all="ignore"):
        if vertex and not actual.any() and _is_cancellation(expected, vertex):
            expected = np.zeros_like(expected)
        if _is_close(actual, expected):
            return Verdict(None, f"Right: the gradient of {name} is {format_value(expected)}.")
        slip, message = next(_generate_diagnoses(actual, expected, name, snapshot, tensor._node))
    values = f"  yours:    {format_value(actual)}\n  gradient: {format_value(expected)}"
    return Verdict(slip, f"Not right for {name}: {message}\n{values}")
