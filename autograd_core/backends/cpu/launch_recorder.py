"""Records kernel launches instead of running them. The arguments are meta arrays, which have a layout but no data."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES
from autograd_core.backends.strides import get_memory_order
from autograd_core.backends.trace_state import compile_state


@dataclass(eq=False)
class Buffer:
    meta_array: np.ndarray  # never accessed, so it uses no physical memory
    slot: int | None = None  # set if a new array is bound to it on each call
    offset: int | None = None  # otherwise, its byte offset in the arena
    alias_of: Buffer | None = None  # or the buffer that it overwrites in place

    @property
    def aligned_size(self) -> int:
        """In bytes, rounded up to whole cache lines."""
        return self.meta_array.nbytes + -self.meta_array.nbytes % CACHE_LINE_BYTES

    @property
    def root(self) -> Buffer:
        return self if self.alias_of is None else self.alias_of.root


@dataclass(eq=False)
class Launch:
    compiled_kernel: Any
    chunk_count: int
    arguments: list[Any]
    label: str = ""
    flops: int = 0
    # An elementwise kernel loads element i of every full operand before it stores element i of any result.
    results: Sequence[np.ndarray] = ()
    full_operands: Sequence[np.ndarray] = ()
    epilogue: Launch | None = None

    @property
    def arrays(self) -> list[np.ndarray]:
        arrays = [argument for argument in self.arguments if type(argument) is np.ndarray]
        return arrays + self.epilogue.arrays if self.epilogue else arrays


@cache
def _map_read_only_pages(byte_count: int) -> mmap.mmap:
    return mmap.mmap(-1, byte_count, access=mmap.ACCESS_READ)


def _find_base_array(array: Any) -> Any:
    while getattr(array, "base", None) is not None and type(array.base) is not memoryview:
        array = array.base
    return array


@dataclass
class LaunchRecorder:
    """Within `with recorder:`, this thread's launches are recorded, and `allocator.empty` returns meta arrays."""

    launches: list[Launch] = field(default_factory=list)
    buffers: dict[int, Buffer] = field(default_factory=dict)
    constants: dict[int, np.ndarray] = field(default_factory=dict)
    frozen_buffers: set[Buffer | None] = field(default_factory=set)  # weights that rarely change between calls
    prologue: list[Launch] = field(default_factory=list)  # launches that run only when those have changed

    def __enter__(self) -> None:
        compile_state.recording = self

    def __exit__(self, *exception: object) -> None:
        compile_state.recording = None

    def allocate(self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] | None) -> np.ndarray:
        byte_count = math.prod(shape) * dtype.itemsize
        # Read-only, so that a NumPy write between kernels raises. Meta arrays share their pages.
        meta_array = np.frombuffer(memoryview(_map_read_only_pages(1 << byte_count.bit_length())), np.uint8, byte_count)
        self.buffers[id(meta_array)] = Buffer(meta_array)
        return np.ndarray(shape, dtype, meta_array, 0, strides)

    def add_constant(self, array: np.ndarray) -> np.ndarray:
        """Register `array` as a constant. The caller guarantees that it is never modified."""
        self.constants[id(_find_base_array(array))] = array
        return array

    def get_buffer(self, array: Any) -> Buffer | None:
        """Return the buffer of `array`, or None for a constant. Raise NotImplementedError for any other array."""
        base = _find_base_array(array)
        is_read_only = type(base) is np.ndarray and not base.flags.writeable
        if not (is_read_only or id(base) in self.constants):
            raise NotImplementedError(
                f"array (shape={np.shape(array)}) is neither a kernel buffer nor a constant, "
                "so a compiled program cannot recompute it"
            )
        return self.buffers.get(id(base))

    def covers_buffer(self, array: np.ndarray) -> bool:
        """Return whether `array` covers its entire buffer, in any axis order."""
        buffer = self.get_buffer(array)
        is_dense = array.transpose(get_memory_order(array)).flags.c_contiguous
        return buffer is not None and is_dense and array.nbytes == buffer.meta_array.nbytes

    def record_launch(self, compiled_kernel: Any, chunk_count: int, packed_arguments: Sequence[Any]) -> None:
        """Record a launch. `packed_arguments` has `id(array)` for each array."""
        typed_arguments = zip(packed_arguments, compiled_kernel.argument_types, strict=True)
        arguments = [
            ctypes.cast(argument, ctypes.py_object).value if argument_type is np.ndarray else argument
            for argument, argument_type in typed_arguments
        ]
        launch = Launch(compiled_kernel, chunk_count, arguments)
        for array in launch.arrays:
            self.get_buffer(array)
        self.launches.append(launch)


def is_frozen(weights: np.ndarray) -> bool:
    """Whether the program that is being recorded keeps what `prepare_weights` derives from `weights`."""
    recording = compile_state.recording
    return recording is not None and recording.get_buffer(weights) in recording.frozen_buffers


def prepare_weights(function: Callable[..., np.ndarray], weights: np.ndarray, *arguments: Any) -> np.ndarray:
    """Return `function(weights, *arguments)`, which no later kernel may write."""
    if not is_frozen(weights):
        return function(weights, *arguments)
    recording = compile_state.recording
    launches, recording.launches = recording.launches, recording.prologue
    try:
        result = function(weights, *arguments)
    finally:
        recording.launches = launches
    recording.frozen_buffers.add(recording.get_buffer(result))
    return result
