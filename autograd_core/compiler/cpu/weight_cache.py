"""An inference program keeps its packed and transformed weights between calls.

The cache refers to the weights' arrays. Arrays are copy-on-write, so any write then gives its tensor another array,
and comparing identities detects it.
"""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from operator import is_not
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import PAGE_BYTES
from autograd_core.backends.cpu.launch_recorder import Buffer
from autograd_core.backends.shared_memory import find_shared_memory, shared_memories
from autograd_core.compiler.ir import Instruction
from autograd_core.compiler.trace.session import TraceSession


def find_frozen_inputs(session: TraceSession) -> set[Instruction]:
    """Return the captured tensors of a call that takes no part in training, since training changes them each step."""
    tensor_inputs = session.guards.tensor_inputs
    if session.effects.segments or any(x.is_mutated for x in tensor_inputs):
        return set()
    return {x.instruction for x in tensor_inputs if x.is_captured and not find_shared_memory(x.proxy.value)}


def allocate_pages(byte_count: int) -> np.ndarray:
    """Return `byte_count` uninitialized bytes that start at a page boundary."""
    unaligned = np.empty(byte_count + PAGE_BYTES, np.uint8)
    return unaligned[-unaligned.ctypes.data % PAGE_BYTES :][:byte_count]


class WeightCache:
    """The programs of a function share one, so it holds the results of the prologue that ran last."""

    def __init__(self, size: int) -> None:
        self.memory = allocate_pages(size)
        self._prologue: Any = None
        self._weights: tuple[np.ndarray, ...] = ()

    def split_memory(self, buffers: Iterable[Buffer]) -> list[np.ndarray]:
        offsets = accumulate((buffer.aligned_size for buffer in buffers), initial=0)
        return [self.memory[start:stop] for start, stop in pairwise(offsets)]

    def refresh(self, prologue: Any, *weights: np.ndarray) -> None:
        """Run `prologue`, unless its results for `weights` are in the cache."""
        if prologue is not self._prologue or any(map(is_not, weights, self._weights)):
            self._prologue, self._weights = None, ()
            prologue.run(0, len(prologue.launches))
            if not (shared_memories and any(map(find_shared_memory, weights))):  # NumPy could write to those in place
                self._weights, self._prologue = weights, prologue
