"""`torch.accelerator`, and what `torch.cuda` has in common with it. A process uses at most one GPU."""

from typing import Any

import autograd_core as ag

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available", "set_device_index",
    "synchronize",
]  # fmt: skip

is_available = ag.cuda.is_available


def device_count() -> int:
    return int(is_available())


def current_accelerator(check_available: bool = False) -> ag.device | None:
    return ag.device("cuda") if is_available() else None


def current_device_index() -> int:
    return 0


def set_device_index(device: Any) -> None:
    """Raise unless `device` is the GPU that this process uses. A negative index does nothing."""
    if not (isinstance(device, int) and device < 0):
        ag.zeros((), device=f"cuda:{device}" if isinstance(device, int) else device)


def synchronize(device: Any = None) -> None:
    if is_available():
        ag.cuda.synchronize()


def empty_cache() -> None:
    """Do nothing: releasing cached memory cannot change a result."""
