"""Stochastic weight averaging (Izmailov et al., 2018), and moving averages of a model's weights."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.normalization import BatchNorm
from nn.module import Module
from nn.optim.base import Optimizer
from nn.optim.lr_scheduler.base import LRScheduler, expand_per_group, interpolate_cosine, interpolate_linear

__all__ = ["SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]


def _compute_mean(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return average + (value - average) / (count + 1)


def _compute_moving_average(decay: float, average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return average * decay + value * (1 - decay)


def _update_averages(
    average_function: Callable[..., Tensor], averages: list[Tensor], values: list[Tensor], count: Tensor
) -> None:
    for average, value in zip(averages, values, strict=True):
        average.copy_(average_function(average, value, count))


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """Return the `avg_fn` of an exponential moving average, decay·average + (1 - decay)·value."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, got {decay}")
    return partial(_compute_moving_average, decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """Return the `multi_avg_fn` of an exponential moving average."""
    return partial(_update_averages, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, the attribute `module`, whose parameters average those passed to `update_parameters`.

    Args:
        device: The device of the copy; by default that of `model`.
        avg_fn: A function (average, value, count) that returns the new average. By default, the arithmetic mean.
        multi_avg_fn: A function (averages, values, count) that updates a list of averages in place, instead.
        use_buffers: Whether to average the buffers too, instead of copying them.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Callable[..., Tensor] | None = None,
        multi_avg_fn: Callable[..., None] | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("pass at most one of avg_fn and multi_avg_fn, got both")
        self.module, self.use_buffers = copy.deepcopy(model).to(device=device), use_buffers
        self.multi_avg_fn = multi_avg_fn or partial(_update_averages, avg_fn or _compute_mean)
        self.register_buffer("n_averaged", ag.tensor(0, device=device))

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.module(*inputs, **options)

    def update_parameters(self, model: Module) -> None:
        """Add the current parameters of `model` to the average."""
        parameters: list[tuple[Tensor, Tensor]] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        with ag.no_grad():
            if self.n_averaged.item() == 0:
                copied += averaged
            else:
                averages, values = (
                    [average for average, _ in averaged],
                    [value.to(average.device) for average, value in averaged],
                )
                self.multi_avg_fn(averages, values, self.n_averaged.to(averages[0].device))
            for average, value in copied:
                average.copy_(value.to(average.device))
            self.n_averaged += 1


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Recompute the running statistics of batch normalization over `loader`, whose batches are or start with inputs."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        with ag.no_grad():
            model.train()
            for batch in loader:
                model(ag.as_tensor(batch[0] if isinstance(batch, list | tuple) else batch, device=device))
    finally:
        model.train(was_training)
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class SWALR(LRScheduler):
    """Anneal the current learning rate to `swa_lr` in `anneal_epochs` steps, along a "cos" or "linear" curve."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.swa_lrs = expand_per_group("swa_lr", swa_lr, optimizer)
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch >= self.anneal_epochs:
            return list(self.swa_lrs)
        anneal = interpolate_cosine if self.anneal_strategy == "cos" else interpolate_linear
        current, previous = (
            anneal(1, 0, max(step, 0) / self.anneal_epochs) for step in (self.last_epoch, self.last_epoch - 1)
        )
        return [final + (lr - final) * current / previous for lr, final in zip(self.get_last_lr(), self.swa_lrs)]
