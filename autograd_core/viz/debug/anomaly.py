"""`detect_anomaly`: raise at the first NaN or infinity."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray, on_host
from autograd_core.backprop.saved_values import FreedArray, ShapeDtype
from autograd_core.eager.batched_tensor import unwrap_all_levels
from autograd_core.eager.metadata import get_metadata, set_metadata
from autograd_core.graph import Node, backpropagate
from autograd_core.modes import install_observer
from autograd_core.op import Family, Op, Value
from autograd_core.ops.indexing import SparseGradient
from autograd_core.tensors import Tensor
from autograd_core.viz.model.call_site import find_caller_location, format_location
from autograd_core.viz.model.number_format import format_number, format_value

NUMERIC_TYPES: Any = (float, int, np.ndarray, np.generic, DeviceArray)
MISSING_LOCATION_HINT = "  Run the forward pass inside detect_anomaly too, to record the op's source line."


class AnomalyError(FloatingPointError, RuntimeError):
    """The error that `detect_anomaly` raises for a NaN or an infinity.

    It is a FloatingPointError, and also a RuntimeError, which code written for PyTorch expects.
    """


def _is_in_backward_pass() -> bool:
    return any(frame.f_code is backpropagate.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))


def _get_raw_gradient(grad: Any) -> Value:
    """Return the array of a gradient. With create_graph=True it is a Tensor, which may be batched by vmap."""
    if isinstance(grad, Tensor):
        grad = unwrap_all_levels(grad)._value
    return grad.values if type(grad) is SparseGradient else grad


def _has_nonfinite(x: Value) -> bool:
    return isinstance(x, NUMERIC_TYPES) and not np.isfinite(x).all()


def _has_nan(x: Value) -> bool:
    return isinstance(x, NUMERIC_TYPES) and bool(np.isnan(x).any())


def _describe_operands(op: Op, out: Value, operands: Any) -> str:
    """Summarize `operands`. For an elementwise op, add their elements at the first non-finite index of `out`."""
    out = on_host(out)
    arrays: list[Any] = [on_host(x) for x in operands if isinstance(x, (*NUMERIC_TYPES, ShapeDtype, FreedArray))]
    summaries = [
        format_value(x) if isinstance(x, NUMERIC_TYPES) else format_value(None, getattr(x, "shape", x))
        for x in arrays[:6]
    ]
    description = f"  operands: {', '.join(summaries)}"
    has_elements = op.family is Family.ELEMENTWISE and all(isinstance(x, NUMERIC_TYPES) for x in arrays)
    if has_elements and np.ndim(out) and np.broadcast_shapes(*map(np.shape, arrays)) == out.shape:
        index = np.unravel_index(np.argmin(np.isfinite(out)), out.shape)
        elements = ", ".join(format_number(np.broadcast_to(x, out.shape)[index]) for x in arrays)
        description += f"\n  first at {list(map(int, index))}: {op.name}({elements})"
    return description


class AnomalyDetector:
    """An observer (see modes.py) that checks the output of each op and of each VJP."""

    def forward(self, op: Op, out: Value, operands: list[Value], node: Node | None) -> None:
        if node is not None:
            set_metadata(node, line=find_caller_location())
        if not _has_nonfinite(out) or _is_in_backward_pass():  # of a recorded VJP, only the result is checked
            return
        # An infinite operand, such as a mask of -inf, is assumed to be intentional. A NaN never is.
        if _has_nan(out) or not any(map(_has_nonfinite, operands)):
            anomaly = "NaN" if _has_nan(out) else "infinity"
            verb = "received" if any(map(_has_nan, operands)) else "returned"
            details = f"{_describe_operands(op, out, operands)}\n{format_location(find_caller_location())}"
            raise AnomalyError(f"{op.name} {verb} {anomaly} in the forward pass\n{details}")

    def backward(self, node: Node, position: int, g: Value, d: Value) -> None:
        if not _has_nonfinite(d := _get_raw_gradient(d)):
            return
        assert node.op is not None
        location = get_metadata(node, "line")
        raise AnomalyError(
            f"{node.op.name} returned {'NaN' if _has_nan(d) else 'infinity'} in the backward pass, as the gradient of "
            f"operand {position}\n{_describe_operands(node.op, d, node.saved[1:])}\n"
            f"  output gradient: {format_value(on_host(_get_raw_gradient(g)))}\n"
            f"{format_location(location) if location else MISSING_LOCATION_HINT}"
        )


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Return a context manager that raises `AnomalyError` at the first NaN or infinity, forward or backward.

    The message gives the op, its operands and the source line that called it. An error in the backward pass has that
    line only if the forward pass also ran inside the context. An infinite operand, such as a mask of -inf, raises
    nothing until it produces a NaN or reaches a gradient. Every result is checked, which slows down each op.

    Example:
        >>> x = ag.tensor([4.0, 0.0], requires_grad=True)
        >>> try:
        ...     with ag.detect_anomaly():
        ...         x.sqrt().sum().backward()
        ... except ag.AnomalyError as error:
        ...     print(str(error).splitlines()[0])
        sqrt returned infinity in the backward pass, as the gradient of operand 0
    """
    with install_observer(AnomalyDetector()):
        yield
