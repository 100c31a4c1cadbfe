"""Checking derivatives against central differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core.backprop.backward import grad
from autograd_core.dtypes import is_complex, is_inexact
from autograd_core.modes import grad_mode
from autograd_core.tensors import Tensor


class GradcheckError(AssertionError):
    """Raised when a derivative disagrees with central differences."""


def gradcheck(
    f: Callable[..., Any], inputs: Any, order: int = 1, *, eps: float = 1e-6, atol: float = 1e-6, rtol: float = 1e-4
) -> bool:
    """Check the derivatives of `f(*inputs)` against central differences, in float64 or complex128.

    Returns True, or raises GradcheckError for the element with the largest error. An element passes if
    |analytic - numeric| ≤ atol + rtol · |numeric|. The outputs get random weights: with weights of 1, a softmax whose
    gradient is incorrectly zero would pass.

    Args:
        inputs: The arguments of `f`. Those that require grad are checked; if none does, all floating-point ones are.
        order: The highest derivative order to check.
        eps: The finite-difference step.

    Example:
        >>> ag.gradcheck(lambda x, y: (x * y).tanh(), [ag.randn(3), ag.randn(3)], order=2)
        True
    """
    if order < 1:
        raise ValueError(f"gradcheck: order must be at least 1, got {order}")
    arguments = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    checked_indices = [
        index for index, value in enumerate(arguments) if isinstance(value, Tensor) and value.requires_grad
    ]
    checked_indices = checked_indices or [index for index, value in enumerate(arguments) if _is_float(value)]
    if not checked_indices:
        input_types = [str(getattr(value, "dtype", type(value).__name__)) for value in arguments]
        raise ValueError(f"gradcheck: inputs must include a floating-point value, got {input_types}")
    labels = [f"input {index}" for index in checked_indices]
    points = [_to_double(arguments[index]) for index in checked_indices]

    def compute_outputs(*tensors: Tensor) -> Sequence[Tensor]:
        replacements = dict(zip(checked_indices, tensors))
        outputs = f(*[replacements.get(index, value) for index, value in enumerate(arguments)])
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        if not all(isinstance(output, Tensor) for output in outputs):
            output_types = [type(output).__name__ for output in outputs]
            raise TypeError(f"gradcheck: f must return a Tensor or a tuple of Tensors, got {output_types}")
        return [output for output in outputs if is_inexact(output.dtype)]

    function: Callable[..., Sequence[Tensor]] = compute_outputs
    rng = np.random.default_rng(0)
    with grad_mode(True):
        for current_order in range(1, order + 1):
            weights = [_draw_weights(rng, output) for output in function(*_make_leaves(points))]
            # Both kinds of backward pass are checked: with and without `create_graph`.
            analytic_results = [
                _compute_vjp(function, _make_leaves(points), _make_leaves(weights), create_graph)
                for create_graph in (False, True)
            ]
            for index, label in enumerate(labels):
                numeric = _compute_central_differences(function, points, index, weights, eps)
                for gradients in analytic_results:
                    _assert_close(
                        gradients[index]._copy_array(), numeric, f"order {current_order}, {label}", atol, rtol
                    )
            # The next order checks this backward pass, as a function of the inputs and of the weights.
            function = _make_vjp_function(function, len(points))
            labels += [f"the order-{current_order} cotangent {index}" for index in range(len(weights))]
            points = points + weights
    return True


def _is_float(value: Any) -> bool:
    return isinstance(value, float | complex) or (isinstance(value, Tensor | np.ndarray) and is_inexact(value.dtype))


def _to_double(value: Any) -> np.ndarray:
    array = np.asarray(value._copy_array() if isinstance(value, Tensor) else value)
    return array.astype(np.promote_types(array.dtype, np.float64))


def _draw_weights(rng: np.random.Generator, output: Tensor) -> np.ndarray:
    weights = rng.standard_normal(output.shape)
    return weights + 1j * rng.standard_normal(output.shape) if is_complex(output.dtype) else weights


def _make_leaves(points: Sequence[np.ndarray]) -> list[Tensor]:
    return [Tensor(np.asarray(point), requires_grad=True) for point in points]


def _compute_vjp(
    function: Any, inputs: Sequence[Tensor], weights: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    pairs = [(output, weight) for output, weight in zip(function(*inputs), weights) if output.requires_grad]
    gradients = grad([y for y, _ in pairs], inputs, [w for _, w in pairs], True, create_graph, allow_unused=True)
    return [Tensor(np.zeros(x.shape, x.dtype)) if g is None else g for x, g in zip(inputs, gradients)]


def _make_vjp_function(function: Any, input_count: int) -> Callable[..., Sequence[Tensor]]:
    return lambda *tensors: _compute_vjp(function, tensors[:input_count], tensors[input_count:], create_graph=True)


def _compute_central_differences(
    function: Any, points: list[np.ndarray], input_index: int, weights: Any, eps: float
) -> np.ndarray:
    def evaluate_perturbed(index: tuple[int, ...], step: complex) -> list[np.ndarray]:
        perturbed = list(points)
        perturbed[input_index] = np.array(points[input_index])
        perturbed[input_index][index] += step
        return [output._copy_array() for output in function(*_make_leaves(perturbed))]

    derivatives = np.zeros_like(points[input_index])
    directions = (1, 1j) if is_complex(derivatives.dtype) else (1,)
    for index in np.ndindex(derivatives.shape):
        for direction in directions:
            step = direction * eps
            evaluations = zip(weights, evaluate_perturbed(index, step), evaluate_perturbed(index, -step))
            change = sum(np.vdot(weight, plus - minus).real for weight, plus, minus in evaluations)
            derivatives[index] += direction * change / (2 * eps)
    return derivatives


def _assert_close(analytic: np.ndarray, numeric: np.ndarray, label: str, atol: float, rtol: float) -> None:
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(np.abs(analytic - numeric) - atol - rtol * np.abs(numeric), nan=np.inf)
    if excess.size and excess.max() > 0:
        worst_index = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        raise GradcheckError(
            f"{label}, element {worst_index}: backward gives {analytic[worst_index]:.8g}, "
            f"but central differences give {numeric[worst_index]:.8g}"
        )
