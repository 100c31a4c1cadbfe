"""L-BFGS (Nocedal, 1980): a quasi-Newton method that estimates the curvature from recent gradients."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.optim.base import Group, Optimizer
from nn.utils import parameters_to_vector

Evaluation = tuple[float, Tensor]  # the loss and its gradient
History = list[tuple[Tensor, Tensor, float]]  # a step, its change in gradient, and their dot product


def _to_real(x: Tensor) -> Tensor:
    return ag.view_as_real(x) if x.is_complex() else x


def _compute_dot(a: Tensor, b: Tensor) -> float:
    return (a @ b).item()


def _compute_max_abs(x: Tensor) -> float:
    return x.abs().amax().item()


def _combine_linearly(x: Any, y: Any, a: float, b: float) -> tuple[Any]:
    return (a * x + b * y,)


def _move_along_direction(p: Any, start: Any, direction: Any, step_size: float) -> tuple[Any]:
    return (start + step_size * direction,)


def _extend_history(history: History, step: Tensor, gradient_change: Tensor, history_size: int) -> History:
    """Append a step unless its curvature is not positive, which could make the next direction an ascent direction."""
    curvature = _compute_dot(step, gradient_change)
    return [*history, (step, gradient_change, curvature)][-history_size:] if curvature > 1e-10 else history


def _compute_direction(gradient: Tensor, history: History) -> Tensor:
    """Return -H⁻¹·gradient for the estimated Hessian H, by the two-loop recursion."""
    direction, alphas = -gradient, []
    for step, gradient_change, curvature in reversed(history):
        alphas.append(_compute_dot(step, direction) / curvature)
        ag.update(_combine_linearly, [direction], gradient_change, 1.0, -alphas[-1])
    scale = history[-1][2] / _compute_dot(history[-1][1], history[-1][1]) if history else 1.0
    for (step, gradient_change, curvature), alpha in zip(history, reversed(alphas)):
        ag.update(
            _combine_linearly,
            [direction],
            step,
            scale,
            alpha - scale * _compute_dot(gradient_change, direction) / curvature,
        )
        scale = 1.0  # applied in the first update only, which saves a separate pass over memory
    return direction


def _search_strong_wolfe(
    evaluate_step: Callable[[float], Evaluation], direction: Tensor, initial: Evaluation, initial_step_size: float
) -> tuple[float, Evaluation]:
    """Return the step size that SciPy's line search accepts, or else the best one evaluated, and its evaluation."""
    from scipy.optimize import line_search

    evaluations = {0.0: initial}

    def evaluate_scaled_step(multiple: np.ndarray) -> Evaluation:
        step_size = float(multiple[0]) * initial_step_size
        return (
            evaluations[step_size]
            if step_size in evaluations
            else evaluations.setdefault(step_size, evaluate_step(step_size))
        )

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        accepted = line_search(
            lambda t: np.nan_to_num(evaluate_scaled_step(t)[0], nan=np.inf, posinf=np.inf),
            lambda t: np.array([_compute_dot(evaluate_scaled_step(t)[1], direction) * initial_step_size]),
            *(np.zeros(1), np.ones(1)),
        )[0]
    step_size = (
        accepted * initial_step_size
        if accepted is not None
        else min(evaluations, key=lambda t: np.nan_to_num(evaluations[t][0], nan=np.inf))
    )
    return step_size, evaluations[step_size] if step_size in evaluations else evaluate_step(step_size)


class LBFGS(Optimizer):
    """Limited-memory BFGS, a quasi-Newton optimizer for smooth, full-batch losses (Nocedal, 1980).

    Each iteration is p ← p - lr·H⁻¹g, where the inverse Hessian H⁻¹ is estimated from recent steps and gradients.
    `step` requires a closure that clears the gradients, calls `backward()` and returns the loss.

    Args:
        params: The tensors to optimize, in a single group.
        lr: The step size, or the initial step size of the line search.
        max_iter: The maximum number of iterations per `step`.
        max_eval: `step` stops once it has called the closure this many times; by default, 1.25·max_iter.
        tolerance_grad: Stop when no element of the gradient exceeds this in absolute value.
        tolerance_change: Stop when the loss or the parameters change by less than this.
        history_size: The number of recent steps in the estimate.
        line_search_fn: None for a fixed step size, or "strong_wolfe".
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}")
        if history_size < 1:
            raise ValueError(f"history_size must be at least 1, got {history_size}")
        limits = {"max_iter": max_iter, "max_eval": max_eval or max_iter * 5 // 4, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(
            params, {"lr": lr, "line_search_fn": line_search_fn, "maximize": maximize} | limits | tolerances
        )
        if len(self.param_groups) > 1:
            raise ValueError(f"LBFGS supports only one parameter group, but params has {len(self.param_groups)}")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run up to `max_iter` iterations, and return the loss of the first call of `closure`."""
        if closure is None:
            raise TypeError(
                "LBFGS.step: closure is None; pass a function that clears the gradients, calls backward() "
                "and returns the loss"
            )
        ag.compiler.run_eagerly("LBFGS calls its closure a data-dependent number of times")
        group = self.param_groups[0]
        # The state is removed during the step, so that a compiled closure sees an optimizer that does not change.
        state = self.state.pop(group["params"][0], {})
        try:
            return self._run_iterations(closure, state, group)
        finally:
            self.state[group["params"][0]] = state

    def _run_iterations(self, closure: Callable[[], Any], state: dict[str, Any], group: Group) -> Any:
        params, losses = [_to_real(p.detach()) if p.is_complex() else p for p in group["params"]], []

        def evaluate_closure() -> Evaluation:
            losses.append(ag.enable_grad(closure)())
            with ag.no_grad():
                gradient = parameters_to_vector(
                    _to_real(ag.zeros_like(p) if p.grad is None else p.grad) for p in group["params"]
                )
                return (-float(losses[-1]), -gradient) if group["maximize"] else (float(losses[-1]), gradient)

        def move_parameters(step_size: float) -> None:
            for p, start, param_direction in zip(params, starts, directions):
                ag.update(_move_along_direction, [p], start, param_direction, float(step_size))

        def evaluate_step(step_size: float) -> Evaluation:
            move_parameters(step_size)
            return evaluate_closure()

        loss, gradient = evaluate_closure()
        for iteration in range(1, group["max_iter"] + 1):
            if _compute_max_abs(gradient) <= group["tolerance_grad"]:
                break
            if state:
                last_step, last_gradient = state["last"]
                history = _extend_history(state["history"], last_step, gradient - last_gradient, group["history_size"])
                step_size = group["lr"]
            else:  # there is no curvature estimate yet, so the first step is short
                history, step_size = [], group["lr"] * min(1, 1 / gradient.abs().sum().item())
            direction, previous_loss = _compute_direction(gradient, history), loss
            state.update(history=history, last=(step_size * direction, gradient))
            if _compute_dot(gradient, direction) > -group["tolerance_change"]:
                break
            starts = [p.snapshot() for p in params]
            directions = [
                param_direction.reshape(p.shape)
                for p, param_direction in zip(params, direction.split([p.numel() for p in params]))
            ]
            if group["line_search_fn"]:
                step_size, (loss, gradient) = _search_strong_wolfe(
                    evaluate_step, direction, (loss, gradient), step_size
                )
                state["last"] = step_size * direction, state["last"][1]
            move_parameters(step_size)
            if iteration == group["max_iter"]:
                break
            if not group["line_search_fn"]:
                loss, gradient = evaluate_closure()
            progress = min(_compute_max_abs(state["last"][0]), abs(loss - previous_loss))
            if len(losses) >= group["max_eval"] or progress < group["tolerance_change"]:
                break
        return losses[0]
