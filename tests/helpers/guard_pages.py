"""An allocator that detects overruns: each buffer has a protected page on one side and canary bytes on the other."""

import ctypes
import math
import mmap
import pkgutil
import sys
import weakref
from importlib import import_module

import numpy as np

from autograd_core.backends import cpu
from autograd_core.backends.cpu import allocator
from autograd_core.backends.cpu.runtime import launch

PAGE_SIZE = mmap.PAGESIZE
# Import every kernel module now: one first imported during a test would keep the guarded allocator permanently.
for module_info in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
    import_module(module_info.name)


class GuardedAllocator:
    def __init__(self, random):
        self.random, self.overwritten = random, []
        self.mprotect = ctypes.CDLL(None).mprotect
        self.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def empty(self, shape, dtype, strides=None):
        """Allocate like `memory.empty`, filled with NaN."""
        size = int(math.prod(shape)) * dtype.itemsize
        padded_size = size + -size % PAGE_SIZE + PAGE_SIZE
        pages = mmap.mmap(-1, padded_size + 2 * PAGE_SIZE)
        mapped_bytes = np.frombuffer(pages, np.uint8)
        mapped_bytes[:] = 255
        for guard_offset in (0, PAGE_SIZE + padded_size):
            assert self.mprotect(mapped_bytes.ctypes.data + guard_offset, PAGE_SIZE, 0) == 0
        start, canary_start = (
            (PAGE_SIZE, PAGE_SIZE + size) if self.random.random() < 0.3 else (PAGE_SIZE + padded_size - size, PAGE_SIZE)
        )
        array = np.ndarray(shape, dtype, pages, start, strides)
        weakref.finalize(
            array, self._check_canary, mapped_bytes[canary_start : canary_start + padded_size - size], shape
        )
        return array

    def scratch(self, size, dtype):
        return self.empty((launch.thread_pool.THREAD_COUNT * size,), dtype)

    def _check_canary(self, canary, shape):
        if (canary != 255).any():
            self.overwritten.append(shape)

    def install(self, monkeypatch):
        """Replace the allocation functions in every module that imported them."""
        replacements = [(allocator.empty, self.empty), (launch.get_workspace, self.scratch)]
        for module in [module for name, module in sys.modules.items() if name.startswith("autograd_core")]:
            for original, replacement in replacements:
                if vars(module).get(original.__name__) is original:
                    monkeypatch.setattr(module, original.__name__, replacement)
