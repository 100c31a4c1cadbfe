"""`solve_ivp`, and its derivatives by the adjoint method.

For dy/dt = f(t, y, θ), the adjoint λ(t) = dl/dy(t) and the gradient of θ follow a linear ODE, backward in time:

    dλ/dt = -λ ∂f/∂y        dl/dθ = ∫ λ ∂f/∂θ dt

and each output time adds its own gradient to λ. Both right-hand sides come from one VJP of f. y(t) is read from the
forward solve's dense output, because integrating a dissipative system backward is unstable. Forward mode integrates
the tangent of y instead, in the direction of the solve.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np

from autograd_core.dtypes import float32, float64
from autograd_core.errors import ShapeError
from autograd_core.functions.split_concat import cat
from autograd_core.modes import grad_mode, is_grad_enabled, override_variable, returns_tensors
from autograd_core.op import Op, Value
from autograd_core.ops.complex_numbers import view_as_complex
from autograd_core.solvers.function import (
    ConvergenceError,
    Evaluation,
    SolverFunction,
    count_reals,
    flatten_to_reals,
    to_flat_array,
    unflatten_reals,
)
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value
from autograd_core.transforms.forward_mode import TangentPropagator

EXPLICIT_METHODS, IMPLICIT_METHODS = ("RK45", "RK23", "DOP853"), ("Radau", "BDF", "LSODA")
DEFAULT_TOLERANCES = {float64: (1e-7, 1e-9), float32: (1e-5, 1e-7)}  # rtol, atol
ADJOINT_ATOL_RATIO = 1e-3  # the adjoint's atol over its rtol, for a largest output gradient of 1
# A derivative's step spans at most this many steps of the solve. Or it could skip a pulse that only ∂f/∂θ shows.
MAX_SPANNED_STEPS = 3


class Trajectory:
    """A finished solve, as a function of one flat vector of inputs: y0, `times`, and the function's parents.

    `times` is the initial time, followed by the output times.
    """

    def __init__(self, function: SolverFunction, solution: Any, times: Tensor, method: str, options: dict[str, Any]):
        self.function, self.options, self.interpolate = function, options, solution.sol
        self.grid = np.sort(solution.sol.ts)
        self.times, self.needs_time_gradients = to_flat_array(times), times.requires_grad
        self.output_shape = (*function.shape, len(self.times) - 1)
        # The derivative restarts at each output time, which costs a multistep method its order.
        self.method = method if method in EXPLICIT_METHODS else "Radau" if solution.njev else "RK45"
        nodes = [function.initial._node, times._node, *function.parents]
        offsets = accumulate([function.size, len(self.times), *map(count_reals, function.parents)], initial=0)
        slices = [slice(*bounds) for bounds in pairwise(offsets)]
        self.inputs = [(node, part) for node, part in zip(nodes, slices) if node is not None]
        self.parent_slices = dict(zip(function.parents, slices[2:]))
        self.time_slice, self.input_size = slices[1], slices[-1].stop

    def _make_linearizer(self) -> Callable[[float], Evaluation]:
        """Return the function from t to the graph of f(t, y(t)). It is cached, since stages share their times."""
        function = self.function
        return lru_cache(4)(lambda t: function.linearize((t,), function.make_state(self.interpolate(t), True)))

    def solve_adjoint(self, g: np.ndarray) -> np.ndarray:
        """Return the gradient of the inputs, given that of the output."""
        function, size, linearize = self.function, self.function.size, self._make_linearizer()
        scale = float(np.abs(g).max())  # the problem is linear, and so its atol must not depend on the loss's scale
        if not 0 < scale < np.inf:
            return np.full(self.input_size, 0 * scale)
        output_grads = np.asarray(g, float64).reshape(size, -1).T / scale

        def compute_rate(t: float, state: np.ndarray) -> np.ndarray:
            evaluation, rate = linearize(t), np.zeros(self.input_size)
            for node, d in function.pull_back_array(evaluation, -state[:size]).items():
                part = slice(size) if node is evaluation.state._node else self.parent_slices.get(node)
                if part is not None:  # None for a leaf that the function created
                    rate[part] = flatten_to_reals(d)
            return rate

        atol, state = self.options["rtol"] * ADJOINT_ATOL_RATIO, np.zeros(self.input_size)
        with function.enter_modes(is_recording=True):
            function.check_unchanged()
            for index in self._integrate(compute_rate, state, atol, is_adjoint=True):
                if index:
                    state[:size] += output_grads[index - 1]
                if self.needs_time_gradients:  # a later output time extends the solution; a later start shortens it
                    slope = to_flat_array(linearize(self.times[index]).output)
                    state[size + index] = slope @ (output_grads[index - 1] if index else -state[:size])
        return state * scale

    def solve_tangent(self, v: np.ndarray) -> np.ndarray:
        """Return the tangent of the output, given that of the inputs."""
        function, linearize = self.function, self._make_linearizer()
        scale = float(np.abs(v).max())
        if not 0 < scale < np.inf:
            return np.full(self.output_shape, 0 * scale, function.dtype)
        v = v / scale
        seeds: dict[Any, Tensor] = {
            node: wrap_value(canonicalize_value(unflatten_reals(v[part], node).astype(node.dtype)))
            for node, part in self.parent_slices.items()
            if v[part].any()
        }

        def compute_rate(t: float, state: np.ndarray) -> np.ndarray:
            evaluation = linearize(t)
            seeds[evaluation.state._node] = function.make_state(state)
            with grad_mode(False):
                (rate,) = TangentPropagator(seeds, evaluation.start_sequence_number).propagate([evaluation.output])
            del seeds[evaluation.state._node]
            return np.zeros_like(state) if rate is None else to_flat_array(rate)

        state, tangents = v[: function.size].copy(), []
        # Inside a transform a compiled function runs eagerly, which gives forward mode a node for each op.
        with override_variable(returns_tensors, True), function.enter_modes(is_recording=True):
            function.check_unchanged()
            for index in self._integrate(compute_rate, state, self.options["atol"], is_adjoint=False):
                time_tangent = v[self.time_slice][index]
                shift = time_tangent and time_tangent * to_flat_array(linearize(self.times[index]).output)
                if index:
                    tangents.append(state + shift)
                else:
                    state -= shift
        return (np.stack(tangents, -1) * scale).reshape(self.output_shape).astype(function.dtype)

    def _integrate(self, compute_rate: Any, state: np.ndarray, atol: Any, is_adjoint: bool) -> Iterator[int]:
        """Advance `state` in place through `times`, and yield the index of each, where the caller may change it."""
        import scipy.integrate

        indices = range(len(self.times))[:: -1 if is_adjoint else 1]
        options = {"rtol": self.options["rtol"], "atol": atol}
        if self.method not in EXPLICIT_METHODS:
            options["jac"] = lambda t, _: self._compute_jacobian(t, len(state), is_adjoint)
        description, step_size = "adjoint" if is_adjoint else "tangent", None
        yield indices[0]
        for previous, index in pairwise(indices):
            start, end = self.times[previous], self.times[index]
            if start != end:
                first_step = step_size and min(step_size, abs(end - start))
                checked_rate = _require_finite_start(compute_rate, f"the {description} of fun")
                solver = getattr(scipy.integrate, self.method)(
                    checked_rate, start, state.copy(), end, first_step=first_step, **options
                )
                while solver.status == "running":
                    solver.max_step = self._get_max_step(solver.t, end > start)
                    if message := solver.step():
                        raise ConvergenceError(f"solve_ivp: the {description} solve failed at t={solver.t}: {message}")
                state[:], step_size = solver.y, solver.h_abs
            yield index

    def _get_max_step(self, t: float, is_ascending: bool) -> float:
        index = np.searchsorted(self.grid, t, "right" if is_ascending else "left")
        index = index + MAX_SPANNED_STEPS - 1 if is_ascending else index - MAX_SPANNED_STEPS
        return min(abs(self.grid[index] - t) if 0 <= index < len(self.grid) else np.inf, self.options["max_step"])

    def _compute_jacobian(self, t: float, size: int, is_adjoint: bool) -> Any:
        """Return the matrix for Newton's method. It omits the integrals of dl/dθ, on which nothing depends."""
        from scipy.sparse import csc_array, issparse

        matrix = _compute_newton_matrix(self.function, t, self.interpolate(t), self.options["jac"])
        matrix = -matrix.T if is_adjoint else matrix
        if not issparse(matrix) and size <= self.function.size + 100:
            return np.pad(matrix, (0, size - len(matrix)))
        matrix = csc_array(matrix, copy=True)
        matrix.resize(size, size)
        return matrix


def _compute_newton_matrix(function: SolverFunction, t: float, y: np.ndarray, jac: Any) -> Any:
    """Return ∂f/∂y for an implicit method. It need not be exact, and so an element that does not exist becomes 0."""
    matrix = function.compute_jacobian((t,), y, jac)
    return np.nan_to_num(matrix, posinf=0, neginf=0) if isinstance(matrix, np.ndarray) else matrix


def _require_finite_start(compute_rate: Callable[..., np.ndarray], description: str) -> Callable[..., np.ndarray]:
    """SciPy's solvers never return if the first rate is NaN. At a later one, they retry with a shorter step."""
    is_first_call = True

    def compute_checked_rate(t: float, state: np.ndarray) -> np.ndarray:
        nonlocal is_first_call
        rate = compute_rate(t, state)
        if is_first_call and not np.isfinite(rate).all():
            raise ConvergenceError(f"solve_ivp: {description} is not finite at t={t}")
        is_first_call = False
        return rate

    return compute_checked_rate


def _raise_no_second_derivative(*arguments: Value) -> NoReturn:
    raise NotImplementedError("solve_ivp has no second derivative: for a Gauss-Newton step, use ag.jacobian")


# Each is the other's transpose. As ops, they also run on batched Tensors; `out` links them to the solve's inputs.
adjoint_op: Op = Op(
    "solve_ivp_adjoint",
    lambda g, out, trajectory: trajectory.solve_adjoint(g),
    lambda v, result, g, out, trajectory: tangent_op(v, out, trajectory),
    _raise_no_second_derivative,
    registered=False,
)
tangent_op: Op = Op(
    "solve_ivp_tangent",
    lambda v, out, trajectory: trajectory.solve_tangent(v),
    lambda g, result, v, out, trajectory: adjoint_op(g, out, trajectory),
    _raise_no_second_derivative,
    registered=False,
)


def _compute_solve_vjp(g: Value, out: Value, trajectory: Trajectory, *parents: Value) -> list[Value]:
    gradient = adjoint_op(g, out, trajectory)
    return [None, *(unflatten_reals(gradient[part], node) for node, part in trajectory.inputs)]


solve_op = Op("solve_ivp", lambda *operands: None, joint_vjp=_compute_solve_vjp, registered=False)


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    *,
    args: Any = None,
    rtol: float | None = None,
    atol: Any = None,
    jac: Any = None,
    first_step: float | None = None,
    max_step: float = np.inf,
    **unsupported: Any,
) -> Any:
    """Solve dy/dt = fun(t, y, *args) with `scipy.integrate.solve_ivp`, and make the solution differentiable.

    Gradients reach `y0`, `t_span`, `t_eval`, `args`, and every tensor or Module parameter that `fun` uses. The result
    is SciPy's, with the times in `.t` and the states in `.y`. A solve that fails raises `ConvergenceError`.

    Args:
        t_span: The initial and the final time. The final time may be the earlier one.
        method: "RK45", "RK23" or "DOP853"; for a stiff system, "Radau", "BDF" or "LSODA".
        t_eval: The output times, in the direction of the solve. The default is the solver's own steps.
        rtol: The relative tolerance of the solve and of its derivative. The default is 1e-7, or 1e-5 for float32.
        atol: The absolute tolerance, or one for each element. The default is 1e-9, or 1e-7 for float32.
        jac: For a stiff method, ∂fun/∂y as a dense or sparse matrix, or as a function with the arguments of `fun`.
            By default it is computed from `fun`.

    Shape:
        `.y` has shape (*y0.shape, len(t)).

    Example:
        >>> rate = ag.tensor(0.5, requires_grad=True)
        >>> solution = ag.solve_ivp(lambda t, y: -rate * y, (0, 2), ag.ones(1), t_eval=[1, 2])
        >>> solution.y
        tensor([[0.6065, 0.3679]], grad_fn=<solve_ivp>)
        >>> solution.y[0, -1].backward()
        >>> rate.grad
        tensor(-0.7358)
    """
    function = SolverFunction("solve_ivp", fun, y0, "y0", () if args is None else args)
    _check_options(method, jac, unsupported)
    span = _convert_times(function, t_span, "t_span")
    if span.shape != (2,):
        raise ShapeError(f"solve_ivp: t_span must be (initial time, final time), got shape {span.shape}")
    output_times = None if t_eval is None else _convert_times(function, t_eval, "t_eval")
    default_rtol, default_atol = DEFAULT_TOLERANCES[function.dtype]
    try:
        atol = np.broadcast_to(default_atol if atol is None else atol, function.user_shape)
    except ValueError:
        raise ShapeError(f"solve_ivp: atol must broadcast to y0's shape {function.user_shape}, got {atol=}") from None
    options = {
        "rtol": default_rtol if rtol is None else float(rtol),
        "atol": atol.repeat(1 + function.is_complex),
        "first_step": first_step,
        "max_step": max_step,
    }
    solution = _run_forward_solve(function, span, output_times, method, jac, options)

    if output_times is None:  # the first and the last are those of `t_span`
        output_times = cat([span[:1], Tensor(solution.t[1:-1]), span[1:]])
    trajectory = Trajectory(function, solution, cat([span[:1], output_times]), method, options | {"jac": jac})
    y = solution.y.reshape(trajectory.output_shape)
    y = function.record_solution(solve_op, y, trajectory, [node for node, _ in trajectory.inputs])
    y = view_as_complex(y.movedim(-2, -1)) if function.is_complex else y
    solution.t, solution.y = (
        function.export_result(x, (t_span, t_eval)) for x in (output_times.to(function.dtype).clone(), y)
    )
    solution.sol = None
    return solution


def _check_options(method: str, jac: Any, unsupported: dict[str, Any]) -> None:
    for name, value in unsupported.items():
        if name not in ("events", "dense_output", "vectorized") or value:  # their defaults in SciPy are accepted
            hint = {"dense_output": ": pass t_eval", "jac_sparsity": ": pass a sparse jac"}.get(name, "")
            raise TypeError(f"solve_ivp does not support {name}={value!r}{hint}")
    if method not in EXPLICIT_METHODS + IMPLICIT_METHODS:
        raise ValueError(f"solve_ivp: method must be one of {EXPLICIT_METHODS + IMPLICIT_METHODS}, got {method!r}")
    if jac is not None and method in EXPLICIT_METHODS:
        raise ValueError(f"solve_ivp: jac is used only by {IMPLICIT_METHODS}, got {method=}")


def _convert_times(function: SolverFunction, times: Any, name: str) -> Tensor:
    result = function.convert_input(times, name)
    if result.ndim != 1 or not len(result) or result.dtype.kind == "c" or not np.isfinite(result._value).all():
        raise ValueError(f"solve_ivp: {name} must be a non-empty sequence of finite real times, got {times!r}")
    return result.to(float64)


def _run_forward_solve(
    function: SolverFunction, span: Tensor, times: Tensor | None, method: str, jac: Any, options: dict[str, Any]
) -> Any:
    import scipy.integrate

    (start, end), initial = to_flat_array(span), to_flat_array(function.initial)
    t_eval = None if times is None else to_flat_array(times)
    if t_eval is not None:  # rounding to float32 may have moved a time just outside the span
        clipped = t_eval.clip(min(start, end), max(start, end))
        t_eval = np.where(np.float32(clipped) == np.float32(t_eval), clipped, t_eval)
    if start == end:
        raise ValueError(f"solve_ivp: t_span must have two different times, got ({start}, {end})")

    class CheckedLSODA(scipy.integrate.LSODA):  # type: ignore[misc]
        status: str

        def step(self) -> Any:
            message = super().step()
            if self.status == "running" and (self.t == self.t_old or not np.isfinite(self.y).all()):
                self.status, message = "failed", "The solution diverges."  # LSODA itself would never stop
            return message

    def compute_jacobian(t: float, y: np.ndarray) -> Any:
        matrix = _compute_newton_matrix(function, t, y, jac)
        return matrix.toarray() if method == "LSODA" and not isinstance(matrix, np.ndarray) else matrix

    if method in IMPLICIT_METHODS:
        options = options | {"jac": compute_jacobian}
    function.warm_up(start)
    with function.enter_modes(is_grad_enabled()):
        compute_rate = _require_finite_start(lambda t, y: function.compute_value((t,), y), "the result of fun")
        solver = CheckedLSODA if method == "LSODA" else method
        solution = scipy.integrate.solve_ivp(compute_rate, (start, end), initial, solver, t_eval, True, **options)
        if not solution.success or not np.isfinite(solution.y).all():
            reason = "the state is not finite" if solution.success else solution.message
            raise ConvergenceError(f"solve_ivp: {method=} failed at t={solution.sol.ts[-1]}: {reason}")
        for t in np.linspace(start, end, 3):
            function.compute_value((t,), solution.sol(t), is_probe=True)
    return solution
