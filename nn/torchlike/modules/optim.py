"""The names that custom optimizers and schedulers import from `torch.optim`'s submodules."""

from nn.optim.lr_scheduler import LRScheduler as _LRScheduler

__all__ = ["_LRScheduler", "required"]

required = object()  # the default of an option that has none
