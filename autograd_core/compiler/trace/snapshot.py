"""A snapshot of Python objects, used to detect mutations and to roll them back."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from autograd_core.compiler.trace.purity import is_immutable
from autograd_core.tensors import Tensor

MISSING: Any = type("Missing", (), {})()  # the value of a location that does not exist
LIST_TYPES = (list, deque)
LocationId = tuple[int, Any]  # the id of the owner, and the key


@dataclass(eq=False)
class StateLocation:
    """An item of a dict or a list or, if `is_attribute`, an attribute of an object such as a class or a closure cell.

    `value` is what it held when the snapshot was taken.
    """

    owner: Any
    key: Any
    is_attribute: bool = False
    value: Any = field(init=False)

    def __post_init__(self) -> None:
        self.value = self.read_value()

    @property
    def identity(self) -> LocationId:
        if self.is_attribute and isinstance(self.owner, dict):  # the dict may also have an item with this key
            return id(self.owner), (getattr, self.key)
        return id(self.owner), id(self.key) if isinstance(self.key, Tensor) else self.key

    def read_value(self) -> Any:
        if isinstance(self.owner, dict) and not self.is_attribute:
            return dict.get(self.owner, self.key, MISSING)
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.key, MISSING)
        try:
            return getattr(self.owner, self.key) if self.is_attribute else self.owner[self.key]
        except (AttributeError, IndexError, ValueError):
            return MISSING

    def write_value(self, value: Any) -> None:
        if self.is_attribute:
            delattr(self.owner, self.key) if value is MISSING else setattr(self.owner, self.key, value)
        elif value is MISSING:
            del self.owner[self.key]
        else:
            self.owner[self.key] = value


class Snapshot:
    def __init__(self) -> None:
        self.locations: dict[LocationId, StateLocation] = {}
        self.containers: list[tuple[Any, Any]] = []  # each dict, list, set and array, with a copy
        self.instances: list[tuple[Any, type]] = []  # each object, with its class
        self.member_names: dict[type, set[str]] = {}  # by class

    def find_changed_locations(self) -> list[StateLocation]:
        return [x for x in self.locations.values() if not is_same_value(x.read_value(), x.value)]

    def find_changed_objects(self) -> list[Any]:
        """Return containers that differ from their copies, objects with a new class, and classes with new members."""
        changed = [obj for obj, copy in self.containers if not matches_copy(obj, copy)]
        changed += [obj for obj, cls in self.instances if type(obj) is not cls and not isinstance(obj, Tensor)]
        return changed + [cls for cls, names in self.member_names.items() if set(vars(cls)) != names]

    def restore_objects(self) -> None:
        for obj, cls in self.instances:
            if type(obj) is not cls:  # as after the first call of a lazy layer
                obj.__class__ = cls
        for cls, names in self.member_names.items():
            for name in set(vars(cls)) - names:
                delattr(cls, name)
        for obj, copy in self.containers:
            if isinstance(obj, dict | set):
                if not matches_copy(obj, copy):
                    obj.clear()
                obj.update(copy)
            elif isinstance(obj, deque):
                obj.clear()
                obj.extend(copy)
            elif isinstance(obj, list) or not matches_copy(obj, copy):
                obj[... if isinstance(obj, np.ndarray) else slice(None)] = copy
        for location in self.locations.values():
            if location.read_value() is not location.value:
                location.write_value(location.value)


def is_same_value(new: Any, old: Any) -> bool:
    """Whether they are the same object, or indistinguishable immutable values, tuples or bound methods."""
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(old, tuple):
        return len(new) == len(old) and all(map(is_same_value, new, old))
    if isinstance(old, MethodType):
        return new.__func__ is old.__func__ and new.__self__ is old.__self__
    return is_immutable(old) and new == old and repr(new) == repr(old)


def matches_copy(obj: Any, copy: Any) -> bool:
    """Whether a dict has the same keys as `copy`, a list the same length, or an array or a set the same values."""
    if isinstance(obj, np.ndarray):
        return (obj.shape, obj.dtype) == (copy.shape, copy.dtype) and obj.tobytes() == copy.tobytes()
    if isinstance(obj, dict):
        return len(obj) == len(copy) and all(map(is_same_value, obj, copy))
    return len(obj) == len(copy) if isinstance(obj, LIST_TYPES) else obj == copy
