"""Schedules in which the learning rate follows a cosine or a cycle."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nn.optim.base import Optimizer
from nn.optim.lr_scheduler.base import LRScheduler, expand_per_group, interpolate_cosine, interpolate_linear


def _validate_has_momentum(optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})


class CosineAnnealingLR(LRScheduler):
    """Decrease the learning rate to `eta_min` in `T_max` steps, along half a period of a cosine.

    After t steps, lr = eta_min + (initial_lr - eta_min)·(1 + cos(π·t / T_max)) / 2. It increases again after `T_max`.

    Example:
        >>> optimizer = nn.optim.SGD([ag.zeros(1, requires_grad=True)], lr=1.0)
        >>> scheduler = nn.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)
        >>> rates = []
        >>> for epoch in range(5):
        ...     rates.append(round(scheduler.get_last_lr()[0], 4))
        ...     optimizer.step()
        ...     scheduler.step()
        >>> rates
        [1.0, 0.8536, 0.5, 0.1464, 0.0]
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        if T_max <= 0:
            raise ValueError(f"T_max must be positive, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial_step:
            return self.get_last_lr()
        current, previous = (
            interpolate_cosine(1, 0, step / self.T_max) for step in (self.last_epoch, max(self.last_epoch - 1, 0))
        )
        if previous == 0:  # the previous step was a minimum, so the ratio is undefined
            return [lr + (base - self.eta_min) * current for lr, base in zip(self.get_last_lr(), self.base_lrs)]
        return [self.eta_min + (lr - self.eta_min) * current / previous for lr in self.get_last_lr()]

    def _get_closed_form_lr(self) -> list[float]:
        return [interpolate_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Anneal the learning rate to `eta_min` along a cosine, and restart it periodically (Loshchilov and Hutter, 2017).

    The first period has `T_0` steps, and each later one is `T_mult` times as long as the one before. `step(epoch)`
    accepts a fraction, such as epoch + batch_index / batch_count.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"T_0 and T_mult must be at least 1, got {T_0=} and {T_mult=}")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch  # the position in the current period, whose length is T_i
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [interpolate_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            return self._move_to(epoch)
        self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        self._update_period()

    def _move_to(self, epoch: Any) -> None:
        if epoch < 0:
            raise ValueError(f"epoch must be non-negative, got {epoch}")
        self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        self._update_period()

    def _update_period(self) -> None:
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class CyclicLR(LRScheduler):
    """Move the learning rate linearly between `base_lr` and `max_lr`, in repeated cycles (Smith, 2017).

    Call `step` after every batch. The rates and the momenta may be lists, with one value per parameter group.

    Args:
        step_size_up: The number of steps in which the rate increases.
        step_size_down: The number of steps in which it decreases; `step_size_up` by default.
        mode: The amplitude: "triangular" is constant, "triangular2" halves each cycle, and "exp_range" is gammaᵗ.
        scale_fn: A function that returns the amplitude, instead of `mode`.
        scale_mode: The argument of `scale_fn`: the "cycle", counted from 1, or the number of "iterations".
        cycle_momentum: Also move the momentum, or Adam's β₁, from `max_momentum` to `base_momentum` and back.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.8,
        max_momentum: Any = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"mode must be 'triangular', 'triangular2' or 'exp_range', got {mode!r}")
        if step_size_up <= 0:
            raise ValueError(f"step_size_up must be positive, got {step_size_up}")
        if cycle_momentum:
            _validate_has_momentum(optimizer)
        self.step_size_up, self.step_size_down = (
            step_size_up,
            step_size_up if step_size_down is None else step_size_down,
        )
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs, self.cycle_momentum = expand_per_group("max_lr", max_lr, optimizer), cycle_momentum
        self.base_momentums = expand_per_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = expand_per_group("max_momentum", max_momentum, optimizer)
        for group, lr in zip(optimizer.param_groups, expand_per_group("base_lr", base_lr, optimizer)):
            group["initial_lr"] = lr
        super().__init__(optimizer, last_epoch)

    def _compute_progress(self) -> float:
        """Return the position between `base_lr` (0) and `max_lr` (1)."""
        period = self.step_size_up + self.step_size_down
        cycle_index, step = self.last_epoch // period, self.last_epoch % period
        progress = step / self.step_size_up if step <= self.step_size_up else (period - step) / self.step_size_down
        if self.scale_fn is not None:
            return progress * self.scale_fn(cycle_index + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "triangular2":
            return progress * 0.5**cycle_index
        return progress * self.gamma**self.last_epoch if self.mode == "exp_range" else progress

    def get_lr(self) -> list[float]:
        progress = self._compute_progress()
        return [interpolate_linear(base, peak, progress) for base, peak in zip(self.base_lrs, self.max_lrs)]

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        if self.cycle_momentum:
            for group, high, low in zip(self.optimizer.param_groups, self.max_momentums, self.base_momentums):
                _set_momentum(group, interpolate_linear(high, low, self._compute_progress()))


class OneCycleLR(LRScheduler):
    """Increase the learning rate to `max_lr`, and then anneal it to near zero (Smith and Topin, 2018).

    Call `step` after every batch. Each of the two phases goes from a rate a to a rate b as its progress u goes from 0
    to 1: lr = b + (a - b)·(1 + cos(π·u)) / 2, or lr = a + (b - a)·u if `anneal_strategy` is "linear".

    Args:
        optimizer: The optimizer whose learning rates are set.
        max_lr: The peak learning rate, or a list with one per parameter group.
        total_steps: The length of the cycle; by default, epochs·steps_per_epoch.
        epochs: The number of epochs, if `total_steps` is None.
        steps_per_epoch: The number of batches per epoch, if `total_steps` is None.
        pct_start: The fraction of the cycle during which the learning rate increases.
        anneal_strategy: "cos" or "linear".
        cycle_momentum: Also vary the momentum, or Adam's β₁, in the opposite direction.
        base_momentum: The momentum at the peak learning rate.
        max_momentum: The momentum at the start and the end.
        div_factor: The initial learning rate is max_lr / div_factor.
        final_div_factor: The final learning rate is the initial one divided by this.
        three_phase: Return to the initial rate as fast as it increased, and then anneal to the final one.
    """

    three_phase = False  # set on an instance only if true, so that a state_dict of two phases has no such key

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Any,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if self.total_steps < 1:
            raise ValueError(
                "OneCycleLR requires a positive total_steps, or epochs and steps_per_epoch, "
                f"got {total_steps=}, {epochs=} and {steps_per_epoch=}"
            )
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be from 0 to 1, got {pct_start}")
        if cycle_momentum:
            _validate_has_momentum(optimizer)
        if three_phase:
            self.three_phase = True
        self.peak_step, self.anneal_strategy = pct_start * self.total_steps - 1, anneal_strategy
        # `turns` and `momentum_turns` hold (initial, peak, final) values. Their names are state_dict keys.
        self.turns = [
            (peak_lr / div_factor, peak_lr, peak_lr / div_factor / final_div_factor)
            for peak_lr in expand_per_group("max_lr", max_lr, optimizer)
        ]
        self.momentum_turns = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        for group, (first, _, _) in zip(optimizer.param_groups, self.turns):
            group["initial_lr"] = first
        super().__init__(optimizer, last_epoch)

    def _interpolate_cycle(self, first: float, peak: float, last: float) -> float:
        anneal = interpolate_cosine if self.anneal_strategy == "cos" else interpolate_linear
        if self.last_epoch <= self.peak_step:
            return anneal(first, peak, self.last_epoch / self.peak_step if self.peak_step else 1)
        start_step, start = self.peak_step, peak
        if self.three_phase:
            if self.last_epoch <= 2 * self.peak_step:
                return anneal(peak, first, self.last_epoch / self.peak_step - 1)
            start_step, start = 2 * self.peak_step, first
        return anneal(start, last, (self.last_epoch - start_step) / (self.total_steps - 1 - start_step or 1))

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: step {self.last_epoch} exceeds total_steps={self.total_steps}")
        return [self._interpolate_cycle(*turns) for turns in self.turns]

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        if self.momentum_turns:
            values = [expand_per_group("momentum", value, self.optimizer) for value in self.momentum_turns]
            for group, *turns in zip(self.optimizer.param_groups, *values):
                _set_momentum(group, self._interpolate_cycle(*turns))
