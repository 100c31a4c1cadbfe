"""Copy-on-write: whether an array is uniquely referenced, and the lock that is held while it is written."""

import os
import sys
import threading
from types import SimpleNamespace
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import is_pool_buffer
from autograd_core.backends.cuda import array as gpu


def make_lock() -> threading.RLock:
    """Return a reentrant lock that is released in a forked child, where the thread that held it does not exist."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


# Held while a tensor's array is tested for other references and then written, or replaced by an updated one.
write_lock = make_lock()

_probe = SimpleNamespace(_value=np.empty(1)[:])
UNIQUE_REFCOUNT = sys.getrefcount(_probe._value)  # measured on an attribute, as it is read below
UNIQUE_DEVICE_REFCOUNT = UNIQUE_REFCOUNT + 1  # a DeviceArray and its pointer both refer to its memory


def is_uniquely_referenced(owner: Any, other_references: int = 0) -> bool:
    """Whether `owner._value` is the only reference to its memory, so that a write is visible nowhere else."""
    if sys.getrefcount(owner._value) != UNIQUE_REFCOUNT + other_references:
        return False
    array = owner._value
    if type(array) is gpu.DeviceArray:
        return sys.getrefcount(array.memory) == UNIQUE_DEVICE_REFCOUNT
    if type(array.base) is np.ndarray:
        if sys.getrefcount(array.base) != UNIQUE_REFCOUNT or not array.flags.writeable:
            return False
        array = array.base
    return array.base is None or is_pool_buffer(array.base)
