"""`find_root`, and its derivatives by the implicit function theorem.

If f(x, θ) = 0 defines x(θ), then ∂f/∂x · dx/dθ + ∂f/∂θ = 0. So dl/dθ = -λ ∂f/∂θ, where λ solves λ ∂f/∂x = dl/dx.
The solver's iterations play no part.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autograd_core import linalg
from autograd_core.backprop.saved_values import ShapeDtype
from autograd_core.dtypes import float64
from autograd_core.functions.creation import zeros
from autograd_core.modes import is_grad_enabled
from autograd_core.op import Op, Value
from autograd_core.ops.complex_numbers import view_as_complex
from autograd_core.solvers.function import ConvergenceError, SolverFunction, to_flat_array
from autograd_core.tensors import Tensor
from autograd_core.transforms.custom_function import as_writable_tensor
from autograd_core.transforms.derivatives import jacobian

METHODS_WITH_JACOBIAN = ("hybr", "lm")
# Over a Newton step, the Jacobian changes by at least half near a multiple root, and by almost 0 near a simple one.
MAX_JACOBIAN_CHANGE = 0.1


class Root(NamedTuple):
    function: SolverFunction
    jacobian: np.ndarray  # ∂f/∂x at the root


def _compute_root_vjp(g: Value, out: Value, root: Root, *parents: ShapeDtype) -> list[Value]:
    """On Tensors, each step is recorded as a function of `out` and the parents, which gives higher derivatives."""
    function, x, is_recording = root.function, as_writable_tensor(out), isinstance(g, Tensor) and is_grad_enabled()
    with function.enter_modes(is_recording=True):
        function.check_unchanged()
        evaluation, matrix = function.linearize((), x), Tensor(root.jacobian)
        if is_recording:
            matrix = jacobian(lambda x: function.evaluate((), x).output)(x).reshape(matrix.shape).to(float64)
    multiplier = linalg.solve(matrix.T, -as_writable_tensor(g).to(float64).reshape(-1))
    multiplier = multiplier.reshape(x.shape).to(evaluation.output.dtype)
    grads = evaluation.pullback(multiplier if isinstance(g, Tensor) else multiplier._value)
    zero_gradients = {node: zeros(node.shape, dtype=node.dtype) for node in function.parents if node not in grads}
    grads |= {node: d if isinstance(g, Tensor) else d._value for node, d in zero_gradients.items()}
    return [None, *(grads[node] for node in function.parents)]


root_op = Op("find_root", lambda *operands: None, joint_vjp=_compute_root_vjp, registered=False)


def find_root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    *,
    options: dict[str, Any] | None = None,
) -> Any:
    """Solve fun(x, *args) = 0 with `scipy.optimize.root`, and make the root differentiable to any order.

    Gradients reach `args`, and every tensor or Module parameter that `fun` uses. The result is SciPy's, with the root
    in `.x`. If no root is found, or the Jacobian there is singular, it raises `ConvergenceError`.

    Args:
        fun: A function whose result has the shape of `x0`.
        x0: The initial guess, of any shape. The root does not depend on it, and so it gets no gradient.
        method: Any method of `scipy.optimize.root`, which also gets `tol` and `options`.
        jac: For "hybr" and "lm", a function with the arguments of `fun` that returns ∂fun/∂x. It guides only the
            search. By default it is computed from `fun`.

    Example:
        >>> a = ag.tensor(4.0, requires_grad=True)
        >>> root = ag.find_root(lambda x: x * x - a, ag.tensor(1.0)).x
        >>> root.backward()
        >>> root.item(), a.grad.item()
        (2.0, 0.25)
    """
    function = SolverFunction("find_root", fun, x0, "x0", args if isinstance(args, tuple) else (args,))
    import scipy.optimize

    uses_jacobian = str(method).lower() in METHODS_WITH_JACOBIAN
    if jac not in (None, False) and not (callable(jac) and uses_jacobian):
        raise ValueError(
            f"find_root: jac must be None or, for {METHODS_WITH_JACOBIAN}, a function; got {jac=}, {method=}"
        )
    if options and options.get("col_deriv"):
        raise ValueError(f"find_root does not support options['col_deriv']={options['col_deriv']!r}")
    function.warm_up()
    with function.enter_modes(is_recording=False):
        result = scipy.optimize.root(
            lambda x: function.compute_value((), x),
            to_flat_array(function.initial),
            method=method,
            jac=(lambda x: function.compute_jacobian((), x, jac or None)) if uses_jacobian else None,
            tol=tol,
            options=options,
        )
        x, matrix = _refine_root(function, result, tol)
    with function.enter_modes(is_grad_enabled()):
        residual = function.compute_value((), x, is_probe=True)
    root = function.record_solution(root_op, x.reshape(function.shape), Root(function, matrix), list(function.parents))
    if function.is_complex:
        root, residual = view_as_complex(root), residual.view(complex)
    result.update(x=function.export_result(root, ()), fun=residual.reshape(root.shape))
    if not result.success:  # SciPy stalled at the rounding error of `fun`
        result.update(success=True, message="A Newton step confirmed the root.")
    return result


def _refine_root(function: SolverFunction, result: Any, tol: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the root after one Newton step, and the Jacobian there. Raise unless that step shows a simple root.

    SciPy's `success` is no test: "lm" reports it at any minimum of the residual.
    """
    x, eps = result.x, np.finfo(function.dtype).eps
    residual, matrix = function.compute_value((), x), function.compute_jacobian((), x)
    details = f"x={x}, where fun={residual}; SciPy reports: {' '.join(str(result.message).split())}"
    if not np.isfinite(residual).all():
        raise ConvergenceError(f"find_root did not converge: it stopped at {details}")
    singular_error = ConvergenceError(
        f"find_root found no root with a finite, nonsingular Jacobian: it stopped at {details}"
    )
    if _is_singular(matrix, eps):
        raise singular_error
    inverse = np.linalg.inv(matrix)
    step = inverse @ residual
    x = x - step
    error = inverse @ function.compute_value((), x) if result.success else step
    if not np.abs(error).max() <= max(tol or 0, np.sqrt(eps)) * max(np.abs(x).max(), 1):
        raise ConvergenceError(f"find_root did not converge: it stopped at {details}")
    # The step is extended by the distance within which the residual may round to 0.
    rounding_distance = eps * np.abs(inverse) @ (np.abs(matrix) @ np.abs(x)) + np.sqrt(np.finfo(float).eps) * np.abs(x)
    change = inverse @ (function.compute_jacobian((), x - np.copysign(rounding_distance, step)) - matrix)
    if not np.isfinite(change).all() or (
        np.linalg.norm(change) > MAX_JACOBIAN_CHANGE and np.abs(np.linalg.eigvals(change)).max() > MAX_JACOBIAN_CHANGE
    ):  # the norm is a cheap bound on the eigenvalues, which do not depend on the units of x
        raise singular_error
    return x, function.compute_jacobian((), x)


def _is_singular(matrix: np.ndarray, eps: float) -> bool:
    """Test the condition number after scaling the rows and columns, whose units are arbitrary."""
    with np.errstate(all="ignore"):
        for axis in (1, 0):
            matrix = matrix / np.abs(matrix).max(axis, keepdims=True)
        return not (np.isfinite(matrix).all() and np.linalg.cond(matrix, 1) * eps < 0.1)
