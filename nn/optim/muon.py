"""Muon (Jordan et al., 2024): momentum, orthogonalized by Newton-Schulz iterations."""

from collections.abc import Callable, Iterable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.optim.base import Group, Optimizer
from nn.optim.update_rules import flush_to_zero, get_state_buffer

# The factor on the learning rate, for a matrix of m rows and n columns.
LR_ADJUSTMENTS: dict[str, Callable[[int, int], float]] = {
    "original": lambda m, n: max(1, m / n) ** 0.5,
    "match_rms_adamw": lambda m, n: 0.2 * max(m, n) ** 0.5,
    "spectral_unclamped": lambda m, n: (m / n) ** 0.5,
}


def _orthogonalize(matrix: Tensor, coefficients: tuple[float, float, float], step_count: int, eps: float) -> Tensor:
    """Scale `matrix` to a norm of 1, and apply s ← a·s + b·s³ + c·s⁵ to its singular values to move them near 1."""
    (a, b, c), is_tall = coefficients, len(matrix) > matrix.shape[1]
    x = matrix.T if is_tall else matrix  # so that the Gram matrix is the smaller one
    x = x / x.norm().clamp_min(eps)
    diagonal = ag.eye(len(x), dtype=x.dtype, device=x.device) * a
    for _ in range(step_count):
        gram = x @ x.T
        x = (diagonal + gram * b + (gram * c) @ gram) @ x
    return x.T if is_tall else x


def _update_velocity(v: Any, g: Any, rate: float) -> tuple[Any]:
    return (flush_to_zero(v + rate * (g - v)),)


def _compute_muon_step(p: Any, direction: Any, decay_factor: float, step_size: float) -> tuple[Any]:
    return (p * decay_factor - step_size * direction,)


class Muon(Optimizer):
    """An optimizer for weight matrices, which steps along the momentum with its singular values set near 1.

    Give the other parameters, and usually the embeddings and the output layer, to `AdamW`. The iterations run in the
    parameter's precision; PyTorch's run in bfloat16, so its steps differ from these by its rounding error.

    Args:
        params: The 2-d tensors to optimize, or dicts that define parameter groups.
        lr: The learning rate.
        weight_decay: The decoupled weight decay, as in `AdamW`.
        momentum: The decay factor of the moving average of the gradient.
        nesterov: Use Nesterov momentum.
        ns_coefficients: The coefficients (a, b, c) of the iteration s ← a·s + b·s³ + c·s⁵.
        eps: The lower bound of the norm by which the momentum is divided.
        ns_steps: The number of iterations.
        adjust_lr_fn: How the step scales with the shape (m, n): "original" or None, √max(1, m / n);
            "match_rms_adamw", 0.2·√max(m, n); or "spectral_unclamped", √(m / n).
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        hyperparameters = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        iteration = {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps}
        super().__init__(params, hyperparameters | iteration | {"adjust_lr_fn": adjust_lr_fn})

    def _validate_group(self, group: Group) -> None:
        super()._validate_group(group)
        if group["adjust_lr_fn"] not in (None, *LR_ADJUSTMENTS):
            raise ValueError(
                f"adjust_lr_fn must be None or one of {list(LR_ADJUSTMENTS)}, got {group['adjust_lr_fn']!r}"
            )
        if any(p.is_complex() for p in group["params"]):
            raise TypeError("Muon does not support complex parameters: use AdamW for them")
        if shapes := [p.shape for p in group["params"] if p.ndim != 2]:
            raise ValueError(f"Muon optimizes only 2-d parameters, got shape {shapes[0]}: use AdamW for the others")

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        velocity, lr = get_state_buffer(state, "momentum_buffer", p), group["lr"]
        ag.update(_update_velocity, [velocity], grad, 1 - group["momentum"])
        with ag.no_grad():
            direction = grad.to(velocity.dtype).lerp(velocity, group["momentum"]) if group["nesterov"] else velocity
            direction = _orthogonalize(direction, group["ns_coefficients"], group["ns_steps"], group["eps"])
        step_size = lr * LR_ADJUSTMENTS[group["adjust_lr_fn"] or "original"](*p.shape)
        ag.update(_compute_muon_step, [p], direction, 1 - lr * group["weight_decay"], step_size)
