"""`torch.cuda`: device queries, timing and memory statistics."""

import time
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from nn.torchlike.modules.accelerator import current_device_index as current_device
from nn.torchlike.modules.accelerator import is_available, synchronize
from nn.torchlike.modules.accelerator import set_device_index as set_device

__all__ = [
    "Event", "OutOfMemoryError", "current_device", "device", "get_device_capability", "get_device_name",
    "get_device_properties", "is_bf16_supported", "is_initialized", "max_memory_allocated", "max_memory_reserved",
    "memory_allocated", "memory_reserved", "reset_max_memory_allocated", "reset_peak_memory_stats", "set_device",
]  # fmt: skip

OutOfMemoryError = MemoryError  # the base class of CuPy's
is_initialized = is_available


def device(device: Any) -> AbstractContextManager[None]:
    if device is not None:
        set_device(device)
    return nullcontext()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def get_device_properties(device: Any = None) -> SimpleNamespace:
    set_device(0 if device is None else device)
    properties = import_module("cupy").cuda.runtime.getDeviceProperties(0)
    return SimpleNamespace(
        name=properties["name"].decode(),
        major=properties["major"],
        minor=properties["minor"],
        total_memory=properties["totalGlobalMem"],
        multi_processor_count=properties["multiProcessorCount"],
    )


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def memory_allocated(device: Any = None) -> int:
    """Return the bytes of GPU memory that arrays occupy."""
    return import_module("cupy").get_default_memory_pool().used_bytes() if is_available() else 0


def memory_reserved(device: Any = None) -> int:
    """Return the size of the GPU memory pool, which keeps freed blocks and so bounds the peak allocation."""
    return import_module("cupy").get_default_memory_pool().total_bytes() if is_available() else 0


def reset_peak_memory_stats(device: Any = None) -> None:
    if is_available():
        import_module("cupy").get_default_memory_pool().free_all_blocks()


max_memory_allocated = max_memory_reserved = memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats


class Event:
    """A point in time. Recording it waits for the work that is queued on the GPU."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._seconds: float | None = None

    def record(self, stream: Any = None) -> None:
        synchronize()
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        """Do nothing, because `record` has already waited."""

    def elapsed_time(self, end_event: "Event") -> float:
        """Return the milliseconds from this event to `end_event`."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("elapsed_time: call record() on both events first")
        return 1000 * (end_event._seconds - self._seconds)
