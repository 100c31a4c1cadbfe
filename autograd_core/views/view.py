"""A View stores its parent and the view op that derives it from the parent. After a write it is recomputed."""

from __future__ import annotations

import math
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.ownership import write_lock
from autograd_core.backends.shared_memory import SharedMemory, find_shared_memory
from autograd_core.backends.trace_state import compile_state, run_eagerly
from autograd_core.backprop.saved_values import MAX_RETAINED_SIZE
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.graph import Node
from autograd_core.modes import grad_mode, is_grad_enabled
from autograd_core.op import Op, Value, as_array
from autograd_core.ops.complex_numbers import view_as_complex, view_as_real
from autograd_core.ops.indexing import setitem
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, canonicalize_value, record_node

MAX_COPIED_CHAIN_LENGTH = 4


class Storage:
    """The state that a root and its views share. It has no node, so that `detach()` keeps no graph alive."""

    __slots__ = ("_value", "roots", "view_cache", "view_count", "read_only_reason", "memory", "is_shared_in_trace")

    def __init__(self, root: Tensor) -> None:
        self._value = root._value
        self.roots = [ref(root)]  # several after `a.data = b`
        self.view_cache: dict[int, Value] = {}  # by id, the value of each view that is up to date
        self.view_count = 0  # live views
        self.read_only_reason: str | None = None  # if set, a write raises this message
        self.memory: SharedMemory | None = None  # set if the value is in memory that was shared with NumPy
        self.is_shared_in_trace = False  # an eager call would share it, which a compiled program does not

    def get_roots(self) -> list[Tensor]:
        return [root for root_ref in self.roots if (root := root_ref()) is not None and root._storage is self]

    def add_root(self, root: Tensor) -> None:
        self.roots = [ref(other) for other in self.get_roots() if other is not root] + [ref(root)]
        root._value, root._storage = self._value, self

    def is_exposed(self) -> bool:
        return self.memory is not None and self.memory.is_exposed()

    def is_unshared(self) -> bool:
        """Whether a single root is the only way to reach the data."""
        is_private = not (self.view_count or self.read_only_reason or self.is_shared_in_trace or self.is_exposed())
        return is_private and len(self.get_roots()) <= 1

    def check_writable(self) -> None:
        if self.read_only_reason:
            raise RuntimeError(self.read_only_reason)
        if compile_state.trace is not None and (self.is_shared_in_trace or self.is_exposed()):
            run_eagerly("a tensor that shares its memory with an array is written to")

    def invalidate_views(self) -> None:
        self.view_cache.clear()

    def set(self, value: Value) -> None:
        if self.is_exposed():
            self._value[...] = value
        else:
            self.replace(value, None)

    def replace(self, value: Value, memory: SharedMemory | None) -> None:
        self._value, self.memory = value, memory
        self.view_cache.clear()
        for root in self.get_roots():
            root._value = value


class View(Tensor):
    """A Tensor that shares its data with another."""

    __slots__ = (
        "_base", "_op", "_argument", "_own_node", "_tracks_parent", "_parent_node", "_former_self", "_former_base",
        "_layout",
    )  # fmt: skip

    _base: Tensor | None  # None after `detach()`: the whole storage, with no graph
    _op: Op
    _argument: Any
    _own_node: Node | None
    _tracks_parent: bool  # whether its node derives from its parent's; False if made under no_grad, or a leaf
    _parent_node: Node | None  # the parent's node when `_own_node` was recorded
    # A list that a view shares with its child views, which hold it as `_former_base`. Assigning the view's `.data`
    # appends a view of the old data, which becomes the children's parent.
    _former_self: list[Tensor] | None
    _former_base: list[Tensor] | None
    _layout: np.ndarray | None  # see `get_logical_layout`

    @property
    def _parent(self) -> Tensor | None:
        if self._former_base or (self._base is not None and self._base._storage is not self._storage):
            self._base = self._former_base[0] if self._former_base else allocate_view(self._storage, None)
            self._former_base, self._tracks_parent = None, False  # the parent's `.data` was assigned
        return self._base

    @property
    def _value(self) -> Value:
        try:
            return self._storage.view_cache[id(self)]
        except KeyError:
            return self._refresh_value()

    @property
    def _node(self) -> Node | None:
        if id(self) not in self._storage.view_cache:
            self._refresh_value()
        return self._own_node

    @_node.setter
    def _node(self, node: Node | None) -> None:
        self._own_node, self._tracks_parent = node, False

    def _refresh_value(self) -> Value:
        """Recompute this view and its stale ancestors, root first. Iterative, as a chain may be too long to recurse."""
        view_cache, stale_views = self._storage.view_cache, []
        view: Tensor | None = self
        with write_lock:  # or a value from before another thread's write could be stored after it
            while isinstance(view, View) and id(view) not in view_cache:
                stale_views.append(view)
                view = view._parent
            value, node = (self._storage._value, None) if view is None else (view._value, view._node)
            for view in reversed(stale_views):
                value, node = view._compute_value(value, node), view._own_node
            return value

    def _compute_value(self, parent_value: Value, parent_node: Node | None) -> Value:
        """Compute the value from `parent_value`. If `parent_node` has changed, record a new node too."""
        storage, value = self._storage, parent_value
        if self._base is not None:
            if type(parent_value) is np.ndarray:
                value = self._op.forward(parent_value, self._argument)
            else:
                value = self._op(parent_value := as_array(parent_value), self._argument)
            is_parent_written = parent_node is not None and parent_node.op is setitem
            is_small = value.size <= MAX_RETAINED_SIZE < parent_value.size
            should_copy = is_small or (is_parent_written and 2 * value.size <= parent_value.size)
            if should_copy and storage.memory is None:
                value = value.copy()  # or a small slice, which graphs retain, would keep the parent's array alive
            if self._tracks_parent and parent_node is not self._parent_node:
                self._parent_node = parent_node
                self._record_view(value, parent_value)
            value = canonicalize_value(value)
        if storage.memory is None or find_shared_memory(value):  # a cached copy would miss writes through NumPy
            storage.view_cache[id(self)] = value
        return value

    def _record_view(self, value: Value, parent_value: Value) -> None:
        if not is_grad_enabled():  # the grad mode at the creation of the view applies
            with grad_mode(True):
                return self._record_view(value, parent_value)
        self._set_node(record_node(self._op, value, [parent_value, self._argument], (self._parent_node, None))._node)

    def _set_node(self, node: Node | None) -> None:
        self._own_node, self._grad = node, None
        if node is not None and node.tensor_ref is not None:
            node.tensor_ref = ref(self)

    def __del__(self) -> None:
        self._storage.view_cache.pop(id(self), None)
        self._storage.view_count -= 1


def ensure_storage(tensor: Tensor) -> Storage:
    with write_lock:
        if tensor._storage is None:
            tensor._storage = Storage(tensor)
    return tensor._storage


def allocate_view(storage: Storage, parent: Tensor | None) -> View:
    """Return a View whose `_op` and `_argument` are unset. With no `parent` it needs neither, and views all data."""
    result = object.__new__(View)
    result._storage, result._base = storage, parent
    result._own_node = result._parent_node = result._grad = result._name = result._layout = None
    result._former_self = result._former_base = None
    result._tracks_parent = parent is not None and is_grad_enabled()
    storage.view_count += 1
    if isinstance(parent, View):
        result._former_base = parent._former_self = [] if parent._former_self is None else parent._former_self
    return result


def make_view(op: Op, parent: Tensor, argument: Any) -> Tensor:
    """Return `op(parent, argument)`, sharing the parent's data."""
    if type(parent) is BatchedTensor:
        return apply(op, parent, argument)
    with write_lock:
        storage = parent._storage or ensure_storage(parent)
        result = allocate_view(storage, parent)
        result._op, result._argument = op, argument
        result._compute_value(parent._value, parent._node)
    return result


def get_view_chain(tensor: Tensor) -> list[View]:
    """Return the views from the root's child down to `tensor`."""
    chain = []
    while isinstance(tensor, View) and tensor._parent is not None:
        chain.append(tensor)
        tensor = tensor._parent
    return chain[::-1]


def is_only_reshaped(tensor: Tensor) -> bool:
    return all(step._op is reshape for step in get_view_chain(tensor))


def get_logical_layout(tensor: Tensor) -> np.ndarray:
    """Return an uninitialized array with PyTorch's strides for `tensor`. They determine which reshapes are views."""
    chain = []
    while isinstance(tensor, View) and tensor._layout is None and tensor._parent is not None:
        chain.append(tensor)
        tensor = tensor._parent
    layout = getattr(tensor, "_layout", None)
    layout = np.empty(tensor.shape, bool) if layout is None else layout
    for step in reversed(chain):  # cached on each view, so that a long chain is traversed only once
        if step._op in (view_as_real, view_as_complex):  # which a boolean layout cannot express
            layout = step._layout = np.empty(step.shape, bool)
        else:
            layout = step._layout = np.asarray(step._op.forward(layout, step._argument))
    return layout


def make_detached_view(tensor: Tensor) -> Tensor:
    """Return a tensor that shares the data of `tensor`, and has no node."""
    if type(tensor) is BatchedTensor:
        return BatchedTensor(make_detached_view(tensor.physical), tensor.level)
    result: Tensor = allocate_view(ensure_storage(tensor), None)
    chain = get_view_chain(tensor)
    if len(chain) > MAX_COPIED_CHAIN_LENGTH:  # or a loop that reshapes and detaches would grow it without bound
        size = math.prod(result.shape)
        for index, step in reversed(list(enumerate(chain))):
            if math.prod(step.shape) == size and get_logical_layout(step).flags.c_contiguous:
                result, chain = make_view(reshape, result, step.shape), chain[index + 1 :]
                break
    for step in chain:
        result = make_view(step._op, result, step._argument)
    return result
