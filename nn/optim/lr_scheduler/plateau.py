"""A schedule that depends on a metric."""

import math
from typing import Any

from nn.optim.base import Optimizer
from nn.optim.lr_scheduler.base import LRScheduler, expand_per_group


class ReduceLROnPlateau(LRScheduler):
    """Multiply the learning rate by `factor` when a metric stops improving; call `step(metric)` after each epoch.

    Args:
        mode: "min" if a lower metric is better, or "max".
        patience: The number of consecutive steps without improvement that leave the rate unchanged.
        threshold: The margin by which a metric must be better than the best one to count as an improvement.
        threshold_mode: Whether that margin is relative to the best metric, "rel", or absolute, "abs".
        cooldown: The number of steps after a reduction that do not count toward `patience`.
        min_lr: The lower bound of the learning rate, or a list with one per parameter group.
        eps: A reduction that is at most this is skipped.

    Example:
        >>> optimizer = nn.optim.SGD([ag.zeros(1, requires_grad=True)], lr=1.0)
        >>> scheduler = nn.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
        >>> for loss in [3.0, 2.0, 2.0, 2.0]:
        ...     scheduler.step(loss)
        >>> scheduler.get_last_lr()
        [0.5]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', got {mode!r}")
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f"threshold_mode must be 'rel' or 'abs', got {threshold_mode!r}")
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and less than 1, got {factor}")
        expand_per_group("min_lr", min_lr, optimizer)
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.min_lr, self.eps = (
            threshold,
            threshold_mode,
            cooldown,
            min_lr,
            eps,
        )
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_improvement(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bound = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bound if self.mode == "min" else metric > bound

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record `metrics`, a number or a tensor, and reduce the learning rates if it has stopped improving."""
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_improvement(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for group, min_lr in zip(
                self.optimizer.param_groups, expand_per_group("min_lr", self.min_lr, self.optimizer)
            ):
                if group["lr"] - (lr := max(group["lr"] * self.factor, min_lr)) > self.eps:
                    group["lr"] = lr
