"""Assertions for exercises. A message names the wrong value and the type of error, and never the expected value."""

from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor

# By `Verdict.slip`. The verdict's own text has the gradient and its formula, so it is not shown.
HINTS = {
    "sign": "the sign is wrong",
    "factor": "it is off by a constant factor",
    "transpose": "a matrix is transposed that should not be, or the reverse",
    "broadcast": "a sum over the broadcast copies is missing",
    "sample": "it includes only one sample of the batch",
    "path": "it omits a path from the variable to the loss",
    "activation": "check the derivative of the activation, and where it is evaluated",
    "operand": "one step uses the wrong operand",
    "loss": "check the first step, the derivative of the loss",
}


def _convert_to_array(value: Any, name: str) -> np.ndarray:
    if value is None:
        raise AssertionError(f"{name} is None: is a `return` missing?")
    try:
        return np.asarray(value.numpy() if isinstance(value, Tensor) else value, np.float64)
    except (TypeError, ValueError):
        raise AssertionError(f"{name} must be a number or an array, got {type(value).__name__}") from None


def _describe_mismatch(actual: np.ndarray, expected: np.ndarray, rtol: float) -> str | None:
    """Return how `actual` differs from `expected`, or None if they agree."""
    if actual.shape != expected.shape:
        return f"its shape is {actual.shape}, and should be {expected.shape}"
    atol = 1e-6 + 1e-5 * np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    mismatches = ~np.isclose(actual, expected, rtol, atol)
    if not mismatches.any():
        return None
    if not np.isfinite(actual[mismatches]).all():
        return "it contains NaN or infinity"
    if not actual.any():
        return "it is zero"
    if np.allclose(-actual, expected, rtol, atol):
        return HINTS["sign"]
    return f"{mismatches.sum()} of {actual.size} elements differ" if actual.size > 1 else f"it is {actual.item():.6g}"


def unpack_result(result: Any, *names: str) -> tuple[Any, ...]:
    """Return `result` as a tuple, after asserting that it is a tuple or list with one value for each of `names`."""
    if result is None:
        raise AssertionError("the result is None: is a `return` missing?")
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    if len(values) != len(names):
        noun = "value" if len(names) == 1 else "values"
        raise AssertionError(f"expected {len(names)} {noun} ({', '.join(names)}), got {len(values)}")
    return values


def assert_close(actual: Any, expected: Any, name: str = "the result", rtol: float = 1e-4) -> None:
    """Assert that two numbers, arrays or tensors have the same shape and nearly the same elements."""
    if mismatch := _describe_mismatch(_convert_to_array(actual, name), _convert_to_array(expected, "expected"), rtol):
        raise AssertionError(f"{name} is wrong: {mismatch}.")


def assert_gradients(actual: Any, loss: Tensor, /, **tensors: Tensor) -> None:
    """Assert that `actual` holds the gradient of `loss` for each keyword's tensor, in order, to within 0.1%.

    The message names the first wrong gradient, with the type of error if `ag.check_gradient` recognizes it.

    Args:
        actual: A tuple of gradients or, for a single tensor, the gradient itself.

    Example:
        >>> from nn.course import assert_gradients
        >>> x, y = ag.scalar(2.0), ag.scalar(5.0)
        >>> assert_gradients((5.0, -2.0), x * y, x=x, y=y)
        Traceback (most recent call last):
        AssertionError: the gradient of y is wrong: the sign is wrong.
    """
    is_bare = len(tensors) == 1 and not isinstance(actual, tuple)
    gradients = (actual,) if is_bare else unpack_result(actual, *(f"the gradient of {name}" for name in tensors))
    expected_gradients = ag.autograd.grad(loss, list(tensors.values()), retain_graph=True)
    for (name, tensor), gradient, expected in zip(tensors.items(), gradients, expected_gradients):
        array = _convert_to_array(gradient, f"the gradient of {name}")
        if mismatch := _describe_mismatch(array, _convert_to_array(expected, "expected"), rtol=1e-3):
            slip = ag.check_gradient(tensor, array, loss).slip if array.any() else None
            hint = HINTS.get(slip or "", mismatch)
            if array.shape != tuple(tensor.shape):  # only these two types of error explain a wrong shape
                hint = f"{hint}; {mismatch}" if slip in ("broadcast", "transpose") else mismatch
            raise AssertionError(f"the gradient of {name} is wrong: {hint}.")
