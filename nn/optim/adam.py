"""Adam and its variants."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_core import Tensor
from nn.optim.base import Group, Optimizer
from nn.optim.update_rules import UpdateRule, apply_update, flush_to_zero, get_state_buffer, update_moments


def _split_weight_decay(group: Group, is_decoupled: bool) -> tuple[float, float]:
    """Return the L2 coefficient for the gradient and the factor for the weights, of which only one has an effect."""
    return (0.0, 1 - group["lr"] * group["weight_decay"]) if is_decoupled else (group["weight_decay"], 1.0)


def _get_moments(state: dict[str, Any], p: Tensor) -> list[Tensor]:
    return [p, get_state_buffer(state, "exp_avg", p), get_state_buffer(state, "exp_avg_sq", p)]


def _compute_adam_step(p: Any, m: Any, v: Any, g: Any, decay_factor: float, *rates: float) -> tuple[Any, ...]:
    m_rate, v_rate, step_size, eps = rates
    m, v = update_moments(m, v, g, m_rate, v_rate)
    return p * decay_factor - step_size * m / (np.sqrt(v) + eps), m, v


def _compute_amsgrad_step(
    p: Any, m: Any, v: Any, v_max: Any, g: Any, decay_factor: float, *rates: float
) -> tuple[Any, ...]:
    m_rate, v_rate, step_size, eps = rates
    m, v = update_moments(m, v, g, m_rate, v_rate)
    v_max = np.maximum(v_max, v)
    return p * decay_factor - step_size * m / (np.sqrt(v_max) + eps), m, v, v_max


class Adam(Optimizer):
    """Adam, which scales each step by moving averages of the gradient and its square (Kingma and Ba, 2015).

    For a parameter p with gradient g, step t is

        m ← β₁·m + (1 - β₁)·g
        v ← β₂·v + (1 - β₂)·g²
        p ← p - lr·(m / (1 - β₁ᵗ)) / (√(v / (1 - β₂ᵗ)) + eps)

    The first step therefore moves each element by about lr, whatever the magnitude of its gradient.

    Args:
        params: The tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        betas: The decay factors (β₁, β₂).
        eps: Added to the denominator for numerical stability.
        weight_decay: The L2 penalty: weight_decay·p is added to g.
        amsgrad: Use the running maximum of v in the denominator.
        maximize: Maximize the objective, by negating g.
        decoupled_weight_decay: Apply the weight decay as `AdamW` does.

    Example:
        >>> w = ag.tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = nn.optim.Adam([w], lr=0.1)
        >>> (w**2).sum().backward()
        >>> optimizer.step()
        >>> w.detach()
        tensor([ 0.9, -1.9])
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, hyperparameters | flags)

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step, lr, (beta1, beta2) = state.get("step", 0) + 1, group["lr"], group["betas"]
        weight_decay, decay_factor = _split_weight_decay(group, group["decoupled_weight_decay"])
        # The moments start at 0, so they are biased toward it. Both corrections are folded into the step size and eps.
        v_correction = (1 - beta2**step) ** 0.5
        rates = 1 - beta1, 1 - beta2, lr * v_correction / (1 - beta1**step), group["eps"] * v_correction
        update_rule: UpdateRule = _compute_adam_step
        tensors = _get_moments(state, p)
        if group["amsgrad"]:
            update_rule, tensors = _compute_amsgrad_step, [*tensors, get_state_buffer(state, "max_exp_avg_sq", p)]
        apply_update(update_rule, tensors, grad, weight_decay, decay_factor, *rates)
        state["step"] = step


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Each step applies p ← (1 - lr·weight_decay)·p and then the update of `Adam`, so the decay does not enter the moving
    averages. The other arguments are those of `Adam`.

    Example:
        >>> w = ag.tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = nn.optim.AdamW([w], lr=0.1, weight_decay=0.5)
        >>> (w**2).sum().backward()
        >>> optimizer.step()
        >>> w.detach()
        tensor([ 0.85, -1.8 ])
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`. The weight decay stays decoupled, even if the state is that of an `Adam`."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


def _compute_nadam_step(p: Any, m: Any, v: Any, g: Any, decay_factor: float, *rates: float) -> tuple[Any, ...]:
    m_rate, v_rate, g_step_size, m_step_size, eps = rates
    m, v = update_moments(m, v, g, m_rate, v_rate)
    return p * decay_factor - (g_step_size * g + m_step_size * m) / (np.sqrt(v) + eps), m, v


class NAdam(Optimizer):
    """Adam with Nesterov momentum (Dozat, 2016).

    The momentum at step t is β₁·(1 - 0.96^(t·momentum_decay) / 2). The other arguments are those of `Adam`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, hyperparameters | {"momentum_decay": momentum_decay} | flags)

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step, (beta1, beta2) = state.get("step", 0) + 1, group["betas"]
        mu, next_mu = (beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        mu_product, v_correction = state.get("mu_product", 1.0) * mu, (1 - beta2**step) ** 0.5
        step_size = group["lr"] * v_correction
        step_sizes = step_size * (1 - mu) / (1 - mu_product), step_size * next_mu / (1 - mu_product * next_mu)
        decay = _split_weight_decay(group, group["decoupled_weight_decay"])
        rates = 1 - beta1, 1 - beta2, *step_sizes, group["eps"] * v_correction
        apply_update(_compute_nadam_step, _get_moments(state, p), grad, *decay, *rates)
        state.update(step=step, mu_product=mu_product)


def _compute_unadapted_step(p: Any, m: Any, v: Any, g: Any, decay_factor: float, *rates: float) -> tuple[Any, ...]:
    m_rate, v_rate, step_size, _ = rates
    m, v = update_moments(m, v, g, m_rate, v_rate)
    return p * decay_factor - step_size * m, m, v


class RAdam(Optimizer):
    """Rectified Adam, which shortens the steps while the estimate v has a high variance (Liu et al., 2020).

    Its first few steps are those of SGD with momentum. The arguments are those of `Adam`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, hyperparameters | flags)

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step, (beta1, beta2) = state.get("step", 0) + 1, group["betas"]
        # The number of samples that v effectively averages, in the limit and at this step.
        max_length = 2 / (1 - beta2) - 1
        length = max_length - 2 * step * beta2**step / (1 - beta2**step)
        update_rule: UpdateRule = _compute_unadapted_step
        step_size = group["lr"] / (1 - beta1**step)
        if length > 5:
            rectification = (length - 4) * (length - 2) * max_length / ((max_length - 4) * (max_length - 2) * length)
            update_rule, step_size = _compute_adam_step, step_size * (rectification * (1 - beta2**step)) ** 0.5
        decay = _split_weight_decay(group, group["decoupled_weight_decay"])
        apply_update(update_rule, _get_moments(state, p), grad, *decay, 1 - beta1, 1 - beta2, step_size, group["eps"])
        state["step"] = step


def _compute_adamax_step(p: Any, m: Any, u: Any, g: Any, *hyperparameters: float) -> tuple[Any, ...]:
    m_rate, beta2, step_size, eps = hyperparameters
    m, u = flush_to_zero(m + m_rate * (g - m)), np.maximum(u * beta2, abs(g) + eps)
    return p - step_size * m / u, m, u


class Adamax(Optimizer):
    """Adam with u ← max(β₂·u, |g| + eps) in place of √v (Kingma and Ba, 2015); the arguments are those of `Adam`."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        hyperparameters = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, hyperparameters | {"maximize": maximize})

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step, (beta1, beta2) = state.get("step", 0) + 1, group["betas"]
        tensors = [p, get_state_buffer(state, "exp_avg", p), get_state_buffer(state, "exp_inf", p)]
        rates = 1 - beta1, beta2, group["lr"] / (1 - beta1**step), group["eps"]
        apply_update(_compute_adamax_step, tensors, grad, group["weight_decay"], *rates)
        state["step"] = step
