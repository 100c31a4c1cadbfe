"""Stochastic gradient descent, and the first-order optimizers other than Adam's family."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.optim.base import Group, Optimizer
from nn.optim.update_rules import (
    apply_update,
    flush_to_zero,
    get_state_buffer,
    make_filled_state,
    update_mean_square,
    update_moments,
)


def _validate_rate(name: str, rate: float) -> None:
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {rate}")


def _compute_sgd_step(p: Any, g: Any, lr: float) -> tuple[Any]:
    return (p - lr * g,)


def _compute_momentum_step(p: Any, v: Any, g: Any, lr: float, momentum: float, grad_scale: float) -> tuple[Any, Any]:
    v = flush_to_zero(momentum * v + grad_scale * g)
    return p - lr * v, v


def _compute_nesterov_step(p: Any, v: Any, g: Any, lr: float, momentum: float, grad_scale: float) -> tuple[Any, Any]:
    v = flush_to_zero(momentum * v + grad_scale * g)
    return p - lr * (g + momentum * v), v


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    For a parameter p with gradient g, the update is p ← p - lr·g. With momentum, it is

        v ← momentum·v + (1 - dampening)·g    (v ← g at the first step)
        p ← p - lr·v

    Args:
        params: The tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        momentum: The decay factor of the velocity v.
        dampening: The fraction of g that is left out of v.
        weight_decay: The L2 penalty: weight_decay·p is added to g.
        nesterov: Use Nesterov momentum, p ← p - lr·(g + momentum·v).
        maximize: Maximize the objective, by negating g; the other optimizers take this argument too.

    Example:
        >>> w = ag.tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = nn.optim.SGD([w], lr=0.1)
        >>> (w**2).sum().backward()
        >>> optimizer.step()
        >>> w.detach()
        tensor([ 0.8, -1.6])
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(f"nesterov=True requires momentum > 0 and dampening=0, got {momentum=} and {dampening=}")
        hyperparameters = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, hyperparameters | {"nesterov": nesterov, "maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        if not group["momentum"]:
            return apply_update(_compute_sgd_step, [p], grad, group["weight_decay"], group["lr"])
        grad_scale = 1 - group["dampening"] if "momentum_buffer" in state else 1  # the first step is not dampened
        update_rule, velocity = (
            _compute_nesterov_step if group["nesterov"] else _compute_momentum_step,
            get_state_buffer(state, "momentum_buffer", p),
        )
        apply_update(
            update_rule, [p, velocity], grad, group["weight_decay"], group["lr"], group["momentum"], grad_scale
        )


def _compute_adagrad_step(p: Any, square_sum: Any, g: Any, lr: float, eps: float) -> tuple[Any, Any]:
    square_sum = square_sum + g * g
    return p - lr * g / (np.sqrt(square_sum) + eps), square_sum


class Adagrad(Optimizer):
    """Adagrad, which divides each step by the root of the sum of all squared gradients (Duchi et al., 2011).

    For a parameter p with gradient g, step t (from 0) is

        s ← s + g²
        p ← p - lr / (1 + t·lr_decay) · g / (√s + eps)

    Args:
        params: The tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        lr_decay: The rate at which the learning rate decreases with t.
        weight_decay: The L2 penalty: weight_decay·p is added to g.
        initial_accumulator_value: The initial value of s.
        eps: Added to the denominator for numerical stability.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(
            params, hyperparameters | {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        )

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        if not state:
            state.update(step=0, sum=make_filled_state(p, group["initial_accumulator_value"]))
        lr = group["lr"] / (1 + state["step"] * group["lr_decay"])
        apply_update(_compute_adagrad_step, [p, state["sum"]], grad, group["weight_decay"], lr, group["eps"])
        state["step"] += 1


def _compute_adadelta_step(p: Any, v: Any, u: Any, g: Any, lr: float, rate: float, eps: float) -> tuple[Any, ...]:
    v = update_mean_square(v, g, rate)
    step = g * np.sqrt((u + eps) / (v + eps))
    return p - lr * step, v, update_mean_square(u, step, rate)


class Adadelta(Optimizer):
    """Adadelta, which scales each step by the RMS of recent steps over that of recent gradients (Zeiler, 2012).

    For a parameter p with gradient g, the update is

        v ← rho·v + (1 - rho)·g²
        d = g·√((u + eps) / (v + eps))
        u ← rho·u + (1 - rho)·d²
        p ← p - lr·d

    Args:
        params: The tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        rho: The decay factor of both moving averages.
        eps: Added to both averages; it sets the size of the first steps.
        weight_decay: The L2 penalty: weight_decay·p is added to g.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        _validate_rate("rho", rho)
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        tensors = [p, get_state_buffer(state, "square_avg", p), get_state_buffer(state, "acc_delta", p)]
        apply_update(
            _compute_adadelta_step, tensors, grad, group["weight_decay"], group["lr"], 1 - group["rho"], group["eps"]
        )


def _compute_rmsprop_step(p: Any, v: Any, m: Any, velocity: Any, g: Any, *hyperparameters: float) -> tuple[Any, ...]:
    lr, m_rate, v_rate, eps, momentum = hyperparameters  # m stays 0 unless centered
    m, v = update_moments(m, v, g, m_rate, v_rate)
    velocity = flush_to_zero(momentum * velocity + g / (np.sqrt(np.maximum(v - m * m, 0)) + eps))
    return p - lr * velocity, v, m, velocity


class RMSprop(Optimizer):
    """RMSprop, which divides each step by the RMS of recent gradients (Tieleman and Hinton, 2012).

    For a parameter p with gradient g, the update is

        v ← alpha·v + (1 - alpha)·g²
        b ← momentum·b + g / (√v + eps)
        p ← p - lr·b

    Args:
        params: The tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        alpha: The decay factor of v.
        eps: Added to the denominator for numerical stability.
        weight_decay: The L2 penalty: weight_decay·p is added to g.
        momentum: The decay factor of b.
        centered: Use the variance v - m² instead of v, where m is the moving average of g.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        _validate_rate("alpha", alpha)
        hyperparameters = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, hyperparameters | {"momentum": momentum, "centered": centered, "maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        rate = 1 - group["alpha"]
        hyperparameters = group["lr"], rate if group["centered"] else 0.0, rate, group["eps"], group["momentum"]
        buffers = [get_state_buffer(state, name, p) for name in ("square_avg", "grad_avg", "momentum_buffer")]
        apply_update(_compute_rmsprop_step, [p, *buffers], grad, group["weight_decay"], *hyperparameters)


def _compute_rprop_step(p: Any, previous: Any, step_size: Any, g: Any, *hyperparameters: float) -> tuple[Any, ...]:
    decrease, increase, min_step, max_step = hyperparameters
    agreement = g * previous
    factor = np.where(agreement > 0, increase, np.where(agreement < 0, decrease, 1.0))
    step_size, g = np.minimum(np.maximum(step_size * factor, min_step), max_step), np.where(agreement < 0, 0, g)
    return p - np.sign(g) * step_size, g, step_size


class Rprop(Optimizer):
    """Resilient backpropagation, which uses only the sign of each gradient (Riedmiller and Braun, 1993).

    Each element has a step size, which starts at `lr` and stays within `step_sizes`. It is multiplied by etas[1] while
    the gradient keeps its sign. When the sign changes, it is multiplied by etas[0] and the step is skipped.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"etas must satisfy 0 < etas[0] < 1 < etas[1], got {etas}")
        super().__init__(params, {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        if "step_size" not in state:
            state["step_size"] = make_filled_state(p, group["lr"])
        tensors = [p, get_state_buffer(state, "prev", p), state["step_size"]]
        ag.update(_compute_rprop_step, tensors, grad, *group["etas"], *group["step_sizes"])


def _compute_asgd_step(p: Any, average: Any, g: Any, decay_factor: float, eta: float, mu: float) -> tuple[Any, Any]:
    p = p * decay_factor - eta * g
    return p, average * (1 - mu) + p * mu


class ASGD(Optimizer):
    """SGD that keeps the mean of the parameters after step `t0` in the state "ax" (Polyak and Juditsky, 1992).

    After t steps, the update is p ← (1 - lambd·η)·p - η·g, where η = lr / (1 + lambd·lr·t)^alpha.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        super().__init__(params, hyperparameters | {"maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step, lr, lambd = state.get("step", 0) + 1, group["lr"], group["lambd"]
        eta, mu = (state["eta"], state["mu"]) if state else (lr, 1.0)
        tensors = [p, get_state_buffer(state, "ax", p)]
        apply_update(_compute_asgd_step, tensors, grad, group["weight_decay"], 1 - lambd * eta, eta, mu)
        state.update(step=step, eta=lr / (1 + lambd * lr * step) ** group["alpha"], mu=1 / max(1, step - group["t0"]))
