"""Schedules that combine other schedules."""

from collections.abc import Sequence
from typing import Any

from nn.optim.base import Optimizer
from nn.optim.lr_scheduler.base import LRScheduler
from nn.optim.lr_scheduler.plateau import ReduceLROnPlateau


class CompositeScheduler(LRScheduler):
    """The base class of schedules whose state includes that of several others."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name}: schedulers is empty")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        for index, scheduler in enumerate(schedulers):
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name}: schedulers[{index}] is a ReduceLROnPlateau, whose step needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{name}: schedulers[{index}] was created for another optimizer")

    def state_dict(self) -> dict[str, Any]:
        """Return the state, including that of each schedule."""
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if len(states := state_dict.get("_schedulers", ())) != len(self._schedulers):
            raise ValueError(f"state_dict has {len(states)} schedulers, expected {len(self._schedulers)}")
        for scheduler, state in zip(self._schedulers, states):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class SequentialLR(CompositeScheduler):
    """Run `schedulers` one after another, and switch to the next at each step in `milestones`.

    Example:
        >>> S, optimizer = nn.optim.lr_scheduler, nn.optim.SGD([ag.zeros(1, requires_grad=True)], lr=1.0)
        >>> warmup, decay = S.LinearLR(optimizer, 0.5, 1, 2), S.ExponentialLR(optimizer, 0.1)
        >>> scheduler = S.SequentialLR(optimizer, [warmup, decay], milestones=[2])
        >>> rates = []
        >>> for epoch in range(4):
        ...     rates.append(round(scheduler.get_last_lr()[0], 4))
        ...     scheduler.step()
        >>> rates
        [0.5, 0.75, 1.0, 0.1]
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"milestones must be {len(schedulers) - 1} increasing steps, one for each switch, got {milestones}"
            )
        self._milestones = list(milestones)
        self._move_to(last_epoch + 1)

    def _get_active_scheduler(self) -> tuple[LRScheduler, int]:
        """Return the schedule for step `last_epoch`, and the step at which it starts."""
        index = sum(milestone <= self.last_epoch for milestone in self._milestones)
        return self._schedulers[index], self._milestones[index - 1] if index else 0

    def _move_to(self, epoch: int) -> None:
        self.last_epoch = epoch
        scheduler, start = self._get_active_scheduler()
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        scheduler._move_to(epoch - start)

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            return self._move_to(epoch)
        self.last_epoch += 1
        scheduler, start = self._get_active_scheduler()
        if start == self.last_epoch:
            scheduler._move_to(0)
        else:
            scheduler.step()


class ChainedScheduler(CompositeScheduler):
    """Step each of `schedulers` in turn, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def _move_to(self, epoch: int) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        for scheduler in self._schedulers:
            scheduler.last_epoch = -1
            scheduler._take_initial_step()
        for _ in range(epoch):
            self.step()

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            return self._move_to(epoch)
        for scheduler in self._schedulers:
            scheduler.step()
