"""Memory that a tensor shares with NumPy arrays outside the engine, which may write to it at any time.

The rest of the engine relies on immutable values, so only a Storage and its views hold an array on such memory. Any
other code that retains a value, as the graph does, passes it through `copy_if_shared`.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary, ref

import numpy as np

from autograd_core.backends.ownership import is_uniquely_referenced

MIN_REUSED_BYTES = 1 << 14
_CONTAINER_TYPES = frozenset({tuple, np.ndarray})

# By the id of the engine's array, which is the base of all its views. While it is empty, no value needs a check.
shared_memories: dict[int, SharedMemory] = {}


class SharedMemory(ref[np.ndarray]):
    """A weak reference to the engine's array. `_value` is the external array on the same memory."""

    __slots__ = ("_value", "key", "copies")

    _value: np.ndarray
    key: int
    copies: WeakValueDictionary[tuple[Any, ...], np.ndarray] | None

    def is_exposed(self) -> bool:
        """Whether anything but the engine's array still refers to the memory."""
        return not is_uniquely_referenced(self, other_references=1)

    def copy_region(self, region: np.ndarray) -> np.ndarray:
        """Return a copy of `region`. An equal earlier copy is reused, so a loop's graph stores a weight only once."""
        order: Any = "C" if 0 in region.strides else "K"
        if region.nbytes < MIN_REUSED_BYTES or region.itemsize > 8:
            return region.copy(order)
        self.copies = WeakValueDictionary() if self.copies is None else self.copies
        key, unsigned_dtype = (region.ctypes.data, region.shape, region.strides), f"u{region.itemsize}"
        copy = self.copies.get(key)
        if copy is None or not np.array_equal(copy.view(unsigned_dtype), region.view(unsigned_dtype)):
            copy = self.copies[key] = region.copy(order)
        return copy


def share_memory(array: np.ndarray) -> tuple[np.ndarray, SharedMemory]:
    """Return the engine's array on the memory of `array`, and its registry entry.

    It is built from a buffer, because NumPy would otherwise collapse its views' `base` to `array`.
    """
    engine_array = np.asarray(array.data)
    memory = shared_memories[id(engine_array)] = SharedMemory(engine_array, _unregister_memory)
    memory._value, memory.key, memory.copies = array, id(engine_array), None
    return engine_array, memory


def _unregister_memory(memory: Any, registry: dict[int, SharedMemory] = shared_memories) -> None:
    del registry[memory.key]  # a default argument, because globals are cleared at interpreter exit


def find_shared_memory(value: Any) -> SharedMemory | None:
    if type(value) is not np.ndarray or value.base is None:
        return None
    return shared_memories.get(id(value.base)) or shared_memories.get(id(value))


def copy_if_shared(value: Any) -> Any:
    """Return `value`, which may be a tuple, with a copy of each array that an external write could change."""
    if type(value) is tuple:
        for item in value:  # most tuples hold only numbers, and arrays that own their memory
            if type(item) is tuple or (type(item) is np.ndarray and item.base is not None):
                return tuple([copy_if_shared(x) if type(x) in _CONTAINER_TYPES else x for x in value])
        return value
    if type(value) is not np.ndarray or value.base is None:
        return value
    memory = shared_memories.get(id(value.base)) or shared_memories.get(id(value))
    # A partial view is copied even if the memory is not exposed now: the next `numpy()` would have to copy all of it.
    if memory is not None and (value.size != memory._value.size or memory.is_exposed()):
        return memory.copy_region(value)
    return value
