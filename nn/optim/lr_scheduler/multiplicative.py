"""Schedules that multiply the learning rate by a function of the step."""

import copy
from collections.abc import Callable, Iterable, Sequence
from inspect import isroutine
from typing import Any

from nn.optim.base import Optimizer
from nn.optim.lr_scheduler.base import LRScheduler, expand_per_group, interpolate_linear


class Decay(LRScheduler):
    """A schedule that multiplies the current rate, so that it composes with other schedules and manual changes."""

    def compute_factor(self, step: float) -> float:
        """Return the learning rate after `step` steps, divided by the initial one."""
        raise NotImplementedError

    def compute_ratio(self) -> float:
        """Return the learning rate at this step, divided by that at the previous one."""
        previous = self.compute_factor(self.last_epoch - 1) if self.last_epoch else 1
        return self.compute_factor(self.last_epoch) / previous if previous else 1

    def get_lr(self) -> list[float]:
        ratio = self.compute_ratio()
        return [lr * ratio for lr in self.get_last_lr()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self.compute_factor(self.last_epoch) for base in self.base_lrs]


class StepLR(Decay):
    """Multiply the learning rate by `gamma` every `step_size` steps.

    After t steps, lr = initial_lr·gamma^(t // step_size).

    Example:
        >>> optimizer = nn.optim.SGD([ag.zeros(1, requires_grad=True)], lr=1.0)
        >>> scheduler = nn.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        >>> rates = []
        >>> for epoch in range(5):
        ...     rates.append(round(scheduler.get_last_lr()[0], 4))
        ...     optimizer.step()
        ...     scheduler.step()
        >>> rates
        [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        if step_size < 1:
            raise ValueError(f"step_size must be at least 1, got {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def compute_factor(self, step: float) -> float:
        return self.gamma ** (step // self.step_size)

    def compute_ratio(self) -> float:
        return self.gamma if self.last_epoch > 0 and self.last_epoch % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    """Multiply the learning rate by `gamma` at every step.

    After t steps, lr = initial_lr·gammaᵗ.
    """

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)

    def compute_factor(self, step: float) -> float:
        return self.gamma**step

    def compute_ratio(self) -> float:
        return 1 if self._is_initial_step else self.gamma


class MultiStepLR(Decay):
    """Multiply the learning rate by `gamma` at each step in `milestones`.

    After t steps, lr = initial_lr·gammaᵏ, where k is the number of milestones that are at most t.
    """

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def compute_factor(self, step: float) -> float:
        return self.gamma ** sum(milestone <= step for milestone in self.milestones)

    def compute_ratio(self) -> float:
        return self.gamma ** self.milestones.count(self.last_epoch)


class ConstantLR(Decay):
    """Multiply the learning rate by `factor` during the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 < factor <= 1:
            raise ValueError(f"factor must be greater than 0 and at most 1, got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def compute_factor(self, step: float) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(Decay):
    """Multiply the learning rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"expected 0 < start_factor <= 1 and 0 <= end_factor <= 1, got {start_factor=} and {end_factor=}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def compute_factor(self, step: float) -> float:
        return (
            interpolate_linear(self.start_factor, self.end_factor, step / self.total_iters)
            if step < self.total_iters
            else self.end_factor
        )

    def compute_ratio(self) -> float:
        return 1 if self._is_initial_step and self.last_epoch else super().compute_ratio()


class PolynomialLR(Decay):
    """Decrease the learning rate to 0: after t steps, lr = initial_lr·(1 - t / total_iters)^power."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        if total_iters <= 0:
            raise ValueError(f"total_iters must be positive, got {total_iters}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def compute_factor(self, step: float) -> float:
        return (1 - min(step, self.total_iters) / self.total_iters) ** self.power

    def compute_ratio(self) -> float:
        return 1 if self._is_initial_step else super().compute_ratio()


class LambdaLR(LRScheduler):
    """Set the learning rate after t steps to initial_lr·lr_lambda(t).

    `lr_lambda` is a function, or a list with one function per parameter group.
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas: Sequence[Callable[[int], float]] = expand_per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state, including the attributes of callable objects but not those of functions."""
        states = [{} if isroutine(f) else copy.deepcopy(getattr(f, "__dict__", {})) for f in self.lr_lambdas]
        return super().state_dict() | ({"lr_lambdas": states} if any(states) else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "lr_lambdas"})
        for function, state in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ())):
            if state:
                vars(function).update(copy.deepcopy(state))


class MultiplicativeLR(LambdaLR):
    """Multiply the learning rate by lr_lambda(t) at each step t; `lr_lambda` is as for `LambdaLR`."""

    def get_lr(self) -> list[float]:
        if self._is_initial_step or not self.last_epoch:
            return self.get_last_lr()
        return [lr * factor(self.last_epoch) for lr, factor in zip(self.get_last_lr(), self.lr_lambdas)]
