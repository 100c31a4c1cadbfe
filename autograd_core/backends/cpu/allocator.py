"""A pooling allocator for kernel buffers. Page faults on fresh memory would cost more than the arithmetic."""

import ctypes
import math
import sys
import threading
import weakref
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cuda import array as cuda_array
from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.backends.strides import compute_dense_strides, get_memory_order
from autograd_core.backends.trace_state import compile_state

MIN_POOLED_BYTES, MAX_POOLED_BYTES = 1 << 15, 1 << 25  # other sizes use the system allocator
POOL_BYTES = 1 << 29  # virtual address space; only touched pages use physical memory
HAS_VIRTUAL_MEMORY = sys.platform != "emscripten"  # WebAssembly would commit the whole pool at once
CACHE_LINE_BYTES, PAGE_BYTES = 64, 4096
MIN_KERNEL_COPY_SIZE = 1 << 16  # elements; NumPy finishes a smaller copy within a kernel's launch overhead


class Allocation(weakref.ref[np.ndarray]):
    """A weak reference to the array that owns a span of the pool. Its callback runs when it and its views are freed."""

    __slots__ = ("start", "end")
    start: int
    end: int


class MemoryPool:
    """A first-fit allocator, so that each training step reuses the pages of the previous one."""

    def __init__(self) -> None:
        memory = np.empty(POOL_BYTES, np.uint8)
        # Not an ndarray: NumPy would make that the base of every view, and an allocation would be freed while in use.
        self.buffer: Any = (ctypes.c_char * POOL_BYTES).from_buffer(memory.data)
        self.free_spans = [[-memory.ctypes.data % PAGE_BYTES, POOL_BYTES]]  # [start, end], sorted
        self.allocations: dict[int, Allocation] = {}  # by start
        self.pending_frees: deque[Allocation] = deque()  # any thread may append at any time; drained under the lock
        self.lock = threading.Lock()

    def free(self, allocation: Allocation) -> None:
        del self.allocations[allocation.start]
        free_spans, span = self.free_spans, [allocation.start, allocation.end]
        index = bisect(free_spans, span)
        if index < len(free_spans) and free_spans[index][0] == allocation.end:
            span[1] = free_spans.pop(index)[1]
        if index and free_spans[index - 1][1] == allocation.start:
            free_spans[index - 1][1] = span[1]
        else:
            free_spans.insert(index, span)

    def allocate(
        self, byte_count: int, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None
    ) -> np.ndarray | None:
        start = self.reserve(byte_count)
        if start is None:
            return None
        array = np.ndarray(shape, dtype, self.buffer, start, strides)
        allocation = self.allocations[start] = Allocation(array, self.pending_frees.append)
        allocation.start, allocation.end = start, start + byte_count
        return array

    def reserve(self, byte_count: int) -> int | None:
        """Return the start of an unused span. A span of this size that was just freed is likely to be in the cache."""
        while self.pending_frees:
            allocation = self.pending_frees.pop()
            if allocation.end - allocation.start == byte_count:
                return allocation.start
            self.free(allocation)
        for span in self.free_spans:
            start, end = span
            if start + byte_count <= end:
                span[0] = start + byte_count
                if span[0] == end:
                    self.free_spans.remove(span)
                return start
        return None


_pool: MemoryPool | None = None


def is_pool_buffer(buffer: Any) -> bool:
    return _pool is not None and buffer is _pool.buffer


def empty(shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] | None = None) -> np.ndarray:
    """Like `np.empty`, but pooled. `strides` must describe a dense layout."""
    global _pool
    if compile_state.recording is not None:
        return compile_state.recording.allocate(shape, dtype, strides)
    byte_count = math.prod(shape) * dtype.itemsize
    if MIN_POOLED_BYTES <= byte_count <= MAX_POOLED_BYTES and HAS_VIRTUAL_MEMORY:
        pool = _pool = _pool or MemoryPool()
        if pool.lock.acquire(False):  # non-blocking: after a fork, the thread that holds the lock may not exist
            try:
                # Pad to whole pages plus 5 cache lines, so that arrays read together map to different cache sets.
                array = pool.allocate(
                    byte_count + -byte_count % PAGE_BYTES + 5 * CACHE_LINE_BYTES, shape, dtype, strides
                )
            finally:
                pool.lock.release()
            if array is not None:
                return array
    return np.ndarray(shape, dtype, None, 0, strides)


def empty_in_order(shape: tuple[int, ...], dtype: np.dtype[Any], order: tuple[int, ...]) -> np.ndarray:
    return empty(shape, dtype, compute_dense_strides(shape, dtype.itemsize, order))


def should_copy_with_kernel(size: int) -> bool:
    """Return whether a copy of `size` elements uses a kernel. In a compiled program, every copy does."""
    return size >= MIN_KERNEL_COPY_SIZE or compile_state.recording is not None


def copy_into(target: np.ndarray, source: Any) -> np.ndarray:
    """Assign `target[...] = source` on any device, with a kernel if `target` is large. Return `target`."""
    can_use_kernel = should_copy_with_kernel(target.size) and type(target) is np.ndarray and target.dtype.char in "fd"
    if not can_use_kernel or try_kernel(cpu_kernels.copy, target, source) is None:
        target[...] = source
    return target


def zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count < MIN_POOLED_BYTES and compile_state.recording is None:
        return np.zeros(shape, dtype)
    out = empty(shape, dtype)
    if not should_copy_with_kernel(byte_count // 8) or try_kernel(cpu_kernels.fill_zeros, out) is None:
        out.view(np.uint8).fill(0)  # twice as fast as filling with floats
    return out


def zeros_like(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return zeros of `shape`, with the dtype and device of `array`."""
    return cuda_array.zeros(shape, array.dtype) if type(array) is cuda_array.DeviceArray else zeros(shape, array.dtype)


def empty_like(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an uninitialized array of `shape`, with the dtype, memory order and device of `array`."""
    if type(array) is cuda_array.DeviceArray:
        return cuda_array.zeros(shape, array.dtype)
    if array.flags.c_contiguous:
        return empty(shape, array.dtype)
    return empty_in_order(shape, array.dtype, get_memory_order(array))
