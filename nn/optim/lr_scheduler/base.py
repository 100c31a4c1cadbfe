"""The base class of learning-rate schedules, and the helpers that they share."""

import math
from collections.abc import Sequence
from typing import Any

from nn.optim.base import Optimizer


def expand_per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    group_count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * group_count
    if len(values) != group_count:
        raise ValueError(f"{name} has {len(values)} values, but the optimizer has {group_count} parameter groups")
    return values


def interpolate_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def interpolate_linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class LRScheduler:
    """The base class of schedules, which set each group's "lr"; a subclass implements `get_lr`.

    The attribute `last_epoch` counts the calls of `step`. To resume a schedule, use `load_state_dict`; or load the
    optimizer's state first, and pass the argument `last_epoch`, from which the constructor takes one step.
    """

    _is_initial_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise KeyError(
                f"{last_epoch=} resumes a schedule, but the optimizer's param_groups have no 'initial_lr': "
                "load the optimizer's state_dict first"
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Any] = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self._take_initial_step()

    def _take_initial_step(self) -> None:
        self._is_initial_step = True
        self.step()
        del self._is_initial_step

    def get_lr(self) -> list[float]:
        """Compute each group's learning rate for step `last_epoch`."""
        raise NotImplementedError

    def get_last_lr(self) -> list[float]:
        """Return each group's current learning rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _get_closed_form_lr(self) -> list[float]:
        """Like `get_lr`, but without reading the current learning rates."""
        return self.get_lr()

    def step(self, epoch: Any = None) -> None:
        """Advance the schedule by one step, or move it to step `epoch`, and set each group's learning rate."""
        if epoch is not None:
            return self._move_to(epoch)
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def _move_to(self, epoch: Any) -> None:
        self.last_epoch = epoch
        self._set_rates(self._get_closed_form_lr())

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's attributes and the current learning rates."""
        state = {
            name: value for name, value in vars(self).items() if name not in ("optimizer", "lr_lambdas", "scale_fn")
        }
        return state | {"rates": self.get_last_lr()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`, including the optimizer's learning rates."""
        expected_keys = self.state_dict().keys() - {"lr_lambdas"}
        if state_dict.keys() != expected_keys:
            raise ValueError(
                f"state_dict does not match this {type(self).__name__}: expected the keys {sorted(expected_keys)}, "
                f"got {list(state_dict)}"
            )
        if len(state_dict["rates"]) != (group_count := len(self.optimizer.param_groups)):
            raise ValueError(
                f"state_dict does not match this {type(self).__name__}: expected {group_count} rates, "
                f"one per parameter group, got rates={state_dict['rates']}"
            )
        vars(self).update(state_dict)
        self._set_rates(vars(self).pop("rates"))
