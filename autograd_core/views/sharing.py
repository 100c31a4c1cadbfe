"""Sharing data between tensors that are not views of each other, and with NumPy arrays."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.ownership import is_uniquely_referenced, write_lock
from autograd_core.backends.shared_memory import share_memory
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.dtypes import is_inexact
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.modes import grad_mode, is_grad_enabled
from autograd_core.op import Tracer, Value
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, wrap_value
from autograd_core.views.mutation import check_writable, ensure_unique_array, replay_view_chain, write_tensor
from autograd_core.views.view import (
    Storage,
    View,
    allocate_view,
    ensure_storage,
    get_view_chain,
    make_detached_view,
    make_view,
)

# `_former_self` links a view to its children, so it stays with the object.
COPIED_VIEW_SLOTS = tuple(name for name in View.__slots__ if name != "_former_self")


def import_array(array: np.ndarray) -> Tensor:
    """Return a tensor that shares the memory of `array`."""
    if not array.ndim:  # a Tensor holds a 0-d value as an immutable scalar, but a view rereads its parent
        return make_view(reshape, import_array(array.reshape(1)), ())
    tensor = wrap_value(None)
    _share_root(tensor, array.view())
    return tensor


def _share_root(tensor: Tensor, array: np.ndarray) -> None:
    """Back `tensor`, which has no storage yet, with the memory of `array`."""
    tensor._value, memory = share_memory(array)
    tensor._storage = Storage(tensor)
    tensor._storage.memory = memory


def export_array(tensor: Tensor) -> np.ndarray | None:
    """Return an array that shares the memory of `tensor`, or None. It is read-only if writes could not propagate."""
    with write_lock:  # fast path for the common case, a new result
        is_unshared = tensor._storage is None and type(tensor._value) is np.ndarray and is_uniquely_referenced(tensor)
        if is_unshared and tensor._value.flags.c_contiguous:
            _share_root(tensor, array := tensor._value)
            return array.view()
    if type(tensor) is BatchedTensor:
        return None
    storage = ensure_storage(tensor)
    if isinstance(storage._value, Tracer) and storage._value.shape and not storage._value.is_cuda:  # type: ignore[attr-defined]
        storage.is_shared_in_trace = True
    if type(storage._value) is not np.ndarray:
        return None
    if storage.read_only_reason:
        return _make_read_only(tensor._value) if tensor.shape else None
    with write_lock:
        if not storage.is_exposed():
            storage.replace(*share_memory(np.ascontiguousarray(ensure_unique_array(tensor))))
        assert storage.memory is not None
        array = replay_view_chain(tensor, storage.memory._value)
        if np.may_share_memory(array, storage._value):
            return array[...]
        return _make_read_only(array) if array.size else None


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array, order="C").view()
    array.flags.writeable = False
    return array


class SnapshotStorage(Storage):
    """The storage of a snapshot that forwards writes to its source, as long as their values are equal."""

    __slots__ = ("source",)

    def __init__(self, snapshot: Tensor, source: Tensor) -> None:
        super().__init__(snapshot)
        self.source = ref(source)

    def check_writable(self) -> None:
        if (source := self.source()) is not None:
            if not _are_equal(source._value, self._value):
                raise RuntimeError(self.read_only_reason)
            with grad_mode(False):
                check_writable(source, requires_grad=False)

    def set(self, value: Value) -> None:
        super().set(value)
        if (source := self.source()) is not None:
            with grad_mode(False):
                write_tensor(source, wrap_value(value))


def _are_equal(a: Value, b: Value) -> bool:
    if a is b or type(a) is not type(b) or not isinstance(a, np.ndarray | np.generic | float):
        return a is b
    return np.result_type(a) == np.result_type(b) and np.array_equal(a, b, equal_nan=True)


def copy_with_aliases(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """For `deepcopy`: copy `tensor` so that the copies of aliased tensors are aliased too."""
    storage = tensor._storage
    if id(storage) not in memo:
        memo[id(storage)] = wrap_value(storage._value), storage  # which must live as long as its id is a key
    with grad_mode(True):
        result = make_detached_view(memo[id(storage)][0])
        for step in get_view_chain(tensor):
            result = make_view(step._op, result, step._argument)
    return result


def share_data(target: Tensor, source: Tensor) -> None:
    """`target.data = source`. As in PyTorch, the target's views and aliases keep the old data."""
    has_same_storage = target._storage is not None and target._storage is source._storage
    if has_same_storage and _get_view_ops(target) == _get_view_ops(source):
        return  # as after `x.data += y`
    old_node = target._node
    is_compatible = (source.shape, source.dtype, source.device) == (target.shape, target.dtype, target.device)
    if not is_compatible and not target.is_leaf:
        raise RuntimeError(
            f"the .data of a non-leaf tensor must keep its shape, dtype and device: expected {target.shape}, "
            f"{target.dtype}, {target.device}, got {source.shape}, {source.dtype}, {source.device}"
        )
    if old_node is not None and not is_inexact(source.dtype):
        raise TypeError(f"the .data of a tensor that requires grad must be floating-point, got dtype={source.dtype}")
    if source._storage is not None and source._storage.read_only_reason:  # a snapshot must remain immutable
        source = wrap_value(source._value)
    with write_lock:
        _rebind_view(target, source) if isinstance(target, View) else _rebind_root(target, source)
    if not is_compatible:
        target._grad = None
        target._make_leaf(old_node is not None)
        if old_node is not None and target._node is not None:
            target._node.hooks = old_node.hooks


def _get_view_ops(tensor: Tensor) -> list[Any]:
    return [(step._op, step._argument) for step in get_view_chain(tensor)]


def _rebind_root(target: Tensor, source: Tensor) -> None:
    if get_view_chain(source):  # a root holds a whole array, so it aliases a view's region through NumPy
        array = export_array(source) if source.shape else None
        source = wrap_value(source._value) if array is None or not array.flags.writeable else import_array(array)
    ensure_storage(source).add_root(target)


def _rebind_view(target: View, source: Tensor) -> None:
    run_eagerly("the .data of a view is assigned")
    node, grad = target._node, target._grad
    with grad_mode(True):
        new_view = make_detached_view(source)
        if target._former_self is not None:
            target._former_self.append(make_detached_view(target))
    target._storage.view_cache.pop(id(target), None)
    target._storage.view_count -= 1
    target._storage, target._former_self = new_view._storage, None
    target._storage.view_count += 1
    _copy_view_state(new_view, target)
    target._own_node, target._grad = node, grad
    target._tracks_parent &= node is None or node.op is not None


def apply_view_in_place(target: Tensor, view_function: Callable[[Tensor], Tensor]) -> None:
    """Turn `target` itself into `view_function(target)`, as `unsqueeze_` does."""
    if _has_views(target) or type(target) is BatchedTensor:
        reason = "is batched by vmap" if type(target) is BatchedTensor else "has views"
        raise RuntimeError(
            f"cannot change shape {target.shape} in place while the tensor {reason}: use the out-of-place method, "
            "such as x = x.unsqueeze(0) for x.unsqueeze_(0)"
        )
    check_writable(target, requires_grad=False)
    if target.requires_grad and not (is_grad_enabled() or (target.is_leaf and not isinstance(target, View))):
        raise RuntimeError(
            f"under no_grad, cannot change the shape {target.shape} of a non-leaf tensor or view that requires grad in "
            "place: use the out-of-place method, such as x = x.unsqueeze(0) for x.unsqueeze_(0)"
        )
    if isinstance(target, View):  # a copy of its current state becomes its parent
        parent = allocate_view(target._storage, None)
        _copy_view_state(target, parent)
        _copy_view_state(view_function(parent), target)
        target._storage.view_cache.pop(id(target), None)
        target._set_node(target._own_node)
    elif target.is_leaf:
        share_data(target, view_function(make_detached_view(target)))
    else:
        target._storage = None
        write_tensor(target, view_function(wrap_value(target._value, target._node)))


def _has_views(tensor: Tensor) -> bool:
    if isinstance(tensor, View):
        return tensor._former_self is not None
    storage = tensor._storage
    return storage is not None and (storage.view_count > 0 or not (tensor.is_leaf or storage.is_unshared()))


def _copy_view_state(source: Tensor, target: View) -> None:
    for name in COPIED_VIEW_SLOTS:
        setattr(target, name, getattr(source, name, None))
