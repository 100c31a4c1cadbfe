"""What the optimizers' update rules share. Each rule is elementwise, and `ag.update` runs it as one fused kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.optim.base import get_state_dtype

# (parameter, *buffers, gradient, *hyperparameters) -> (parameter, *buffers)
UpdateRule = Callable[..., tuple[Any, ...]]


def apply_update(
    update_rule: UpdateRule, state: list[Tensor], grad: Tensor, weight_decay: float, *hyperparameters: float
) -> None:
    if weight_decay:
        ag.update(_add_weight_decay(update_rule, len(state)), state, grad, *hyperparameters, weight_decay)
    else:  # a decay term of 0·p would turn an infinite weight into NaN
        ag.update(update_rule, state, grad, *hyperparameters)


@cache
def _add_weight_decay(update_rule: UpdateRule, gradient_index: int) -> UpdateRule:
    """Return `update_rule` with one more hyperparameter, the weight decay, which adds an L2 term to the gradient."""

    def update_with_decay(*operands: Any) -> tuple[Any, ...]:
        state, (g, *hyperparameters, weight_decay) = operands[:gradient_index], operands[gradient_index:]
        return update_rule(*state, g + weight_decay * state[0], *hyperparameters)

    return update_with_decay


def flush_to_zero(average: Any) -> Any:
    """Replace tiny values with 0. A dead unit's moving average would decay to subnormal numbers, which are slow."""
    return np.where(abs(average) < 1e-35, 0, average)


def update_mean_square(v: Any, g: Any, rate: float) -> Any:
    return flush_to_zero(v * (1 - rate) + rate * g * g)


def make_filled_state(p: Tensor, value: float) -> Tensor:
    """Return a state tensor for `p` with `value` in each element, or in both parts of each complex element."""
    return ag.full_like(p, complex(value, value) if p.is_complex() else value, dtype=get_state_dtype(p))


def get_state_buffer(state: dict[str, Any], name: str, p: Tensor) -> Tensor:
    """Return `state[name]`, initializing it to zeros on first use."""
    if name not in state:
        state[name] = ag.zeros_like(p, dtype=get_state_dtype(p))
    return state[name]


def update_moments(m: Any, v: Any, g: Any, m_rate: float, v_rate: float) -> tuple[Any, Any]:
    return flush_to_zero(m + m_rate * (g - m)), update_mean_square(v, g, v_rate)
