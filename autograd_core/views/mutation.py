"""Writes: a tensor, or a view's root, gets a new value and node. An array is mutated only if that is unobservable."""

import sys
from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS, MIN_KERNEL_SIZE
from autograd_core.backends.ownership import UNIQUE_REFCOUNT, is_uniquely_referenced, write_lock
from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.eager.batched_tensor import BatchedTensor, to_physical
from autograd_core.graph import Node
from autograd_core.modes import grad_mode, is_grad_enabled
from autograd_core.op import ArrayProxy, Op, Tracer, Value, as_array
from autograd_core.ops.complex_numbers import imaginary_part, make_complex, view_as_complex, view_as_real
from autograd_core.ops.indexing import Index, diagonal, getitem, make_diagonal_index, setitem
from autograd_core.ops.shapes import broadcast, permute, real_part, reshape
from autograd_core.tensors import Tensor, apply, record_node
from autograd_core.views.view import Storage, View, get_view_chain

# For each view op: the new value of `parent` after `source` is written to the view.
VIEW_INVERSES: dict[Op, Callable[[Tensor, Tensor, Any], Tensor]] = {
    getitem: lambda parent, source, index: apply(setitem, parent, source, index),
    diagonal: lambda parent, source, offset: apply(setitem, parent, source, make_diagonal_index(parent.shape, offset)),
    reshape: lambda parent, source, shape: apply(reshape, source, parent.shape),
    permute: lambda parent, source, axes: apply(permute, source, tuple(map(axes.index, range(len(axes))))),
    broadcast: lambda parent, source, shape: apply(reshape, source, parent.shape),  # only if no element was repeated
    real_part: lambda parent, source, _: apply(make_complex, source, apply(imaginary_part, parent)),
    imaginary_part: lambda parent, source, _: apply(make_complex, apply(real_part, parent), source),
    view_as_real: lambda parent, source, _: apply(view_as_complex, source),
    view_as_complex: lambda parent, source, _: apply(view_as_real, source),
}


def _is_grad_leaf(tensor: Tensor) -> bool:
    """Whether `tensor` is a leaf that requires grad."""
    return (node := tensor._node) is not None and node.op is None


def check_writable(target: Tensor, requires_grad: bool) -> None:
    """Raise if a write would be lost or ambiguous. `requires_grad` is whether the write is recorded."""
    if target._storage is None and not _is_grad_leaf(target):
        return
    if target._storage is not None:
        target._storage.check_writable()
    chain = get_view_chain(target)
    for step in chain:
        if step._op is broadcast and step._parent is not None and step.numel() > step._parent.numel():
            raise RuntimeError(
                f"cannot write to an expanded tensor (shape={step.shape}), whose elements alias: clone() it first"
            )
        if step._parent is not None and step._op not in VIEW_INVERSES:
            raise RuntimeError(
                f"cannot write to the result of unfold (shape={step.shape}), whose windows alias: clone() it first"
            )
        if requires_grad and not step._tracks_parent and step._own_node is None:
            raise RuntimeError(
                f"cannot record a write to a view (shape={step.shape}) that was made under no_grad: "
                "create the view with grad mode enabled, or write inside `with ag.no_grad():`"
            )
    if is_grad_enabled():
        for tensor in (target, *(step._parent for step in reversed(chain))):
            if tensor is not None and _is_grad_leaf(tensor):
                raise RuntimeError(
                    f"a leaf that requires grad (shape={tensor.shape}) cannot be modified in place while grad mode is "
                    "enabled: write inside `with ag.no_grad():`, or to its .data"
                )
            if isinstance(tensor, View) and not tensor._tracks_parent:
                break


def write_tensor(target: Tensor, source: Tensor) -> None:
    """Assign `source`, which has the same shape and dtype, to `target`. In grad mode this includes its node."""
    if type(source) is BatchedTensor and not (type(target) is BatchedTensor and target.level >= source.level):
        description = (
            "a tensor batched only by an outer vmap" if type(target) is BatchedTensor else "an unbatched tensor"
        )
        raise RuntimeError(
            f"inside vmap, cannot write batched values to {description} (shape={target.shape}): "
            "build the result with ag.stack or ag.where, or start from ag.zeros_like(sample)"
        )
    if type(target) is BatchedTensor:
        return write_tensor(target.physical, to_physical(source, target.level).clone())
    requires_grad = is_grad_enabled() and (source._node is not None or target._node is not None)
    check_writable(target, requires_grad)
    if not requires_grad and _should_copy_into(target, source) and write_in_place(target, (...,), source._value):
        return
    with write_lock, grad_mode(requires_grad):
        while isinstance(target, View) and target._parent is not None:
            if requires_grad and target._op is getitem and record_in_place(target._parent, target._argument, source):
                return
            source = VIEW_INVERSES[target._op](target._parent, source, target._argument)
            target = target._parent
        value = source._value if source._storage is None else copy_if_shared(source._value)
        if target._storage is None:
            target._value = value
        else:
            target._storage.set(value)
        if requires_grad:
            _replace_node(target, source._node)


def _should_copy_into(target: Tensor, source: Tensor) -> bool:
    """Whether to copy the values, instead of giving `target` the array of `source`.

    A parameter, or its `.data`, must not take another layout: its gradients and optimizer state would not have it.
    """
    if isinstance(target, View) and target._parent is not None:
        return True
    is_permuted = type(source._value) is np.ndarray and not source._value.flags.c_contiguous
    return is_permuted and (isinstance(target, View) or _is_grad_leaf(target))


def _replace_node(target: Tensor, node: Node | None) -> None:
    target._node, target._grad = node, None
    if node is not None and node.tensor_ref is not None:
        node.tensor_ref = ref(target)


def drop_unshared_storage(tensor: Tensor) -> None:
    """Remove the storage of a tensor that has no views or aliases left, so that it can use the fast paths again."""
    with write_lock:
        if tensor._storage is not None and tensor._storage.is_unshared():
            _reclaim_memory(tensor._storage)
            tensor._storage = None


def _reclaim_memory(storage: Storage) -> None:
    """Make memory that is no longer exposed private again. A graph that has the value then forces a copy."""
    if storage.memory is not None:
        has_no_other_references = sys.getrefcount(storage._value) == UNIQUE_REFCOUNT + len(storage.get_roots())
        storage.replace(storage.memory._value if has_no_other_references else storage._value, None)


def ensure_unique_array(tensor: Tensor) -> np.ndarray:
    """Return the root's array for in-place mutation, copying it first if a graph or anything else refers to it."""
    storage = tensor._storage
    if storage is None:
        if not is_uniquely_referenced(tensor):
            tensor._value = make_writable_copy(tensor._value)
        return tensor._value
    storage.invalidate_views()
    if not storage.is_exposed():
        _reclaim_memory(storage)
        if not is_uniquely_referenced(storage, other_references=len(storage.get_roots())):
            storage.set(make_writable_copy(storage._value))
    return storage._value


def make_writable_copy(array: np.ndarray) -> np.ndarray:
    """Copy `array` with its layout, or in C order if it is broadcast: NumPy would put the repeated axis innermost."""
    return array.copy("C" if 0 in array.strides else "K")


def replay_view_chain(tensor: Tensor, root: np.ndarray) -> np.ndarray:
    """Return the region of the `root` array that `tensor` views."""
    for step in get_view_chain(tensor):
        root = step._op.forward(root, step._argument)
    return root


def write_in_place(target: Tensor, index: Index, values: Value) -> bool:
    """Run `target[index] = values` unrecorded and without copying `target`. Return False if that is impossible."""
    if type((target._storage or target)._value) is not np.ndarray or isinstance(values, ArrayProxy | Tracer):
        return False
    is_read_only = target._storage is not None and target._storage.read_only_reason
    if is_read_only or any(isinstance(item, Tracer) for item in index):
        return False
    with write_lock:
        root = ensure_unique_array(target)
        region = replay_view_chain(target, root)
        is_writable = (region is root or np.may_share_memory(region, root)) and region.flags.writeable
        if is_writable:
            IGNORE_FP_ERRORS.copy().run(region.__setitem__, index, values)
        del root, region  # or the next writer would have to copy the array
    return is_writable


def record_in_place(target: Tensor, index: Index, values: Tensor) -> bool:
    """Run and record `target[index] = values` without copying `target`. Return False if that is impossible.

    This applies to a large array, which no node saves, and to shared memory, which a node copies. Writing a whole
    shared array back could undo another thread's write.
    """
    is_exposed = target._storage is not None and target._storage.is_exposed()
    is_large = target.numel() >= MIN_KERNEL_SIZE
    if isinstance(target, View) or not (is_large or is_exposed) or type(values) is BatchedTensor:
        return False
    parents, copied_values = (target._node, values._node, None), as_array(values._value).copy()
    if not write_in_place(target, index, copied_values):
        return False
    full_value = target._value
    if is_exposed and is_large:  # recording would copy it, and no VJP reads it
        full_value = broadcast.forward(full_value.dtype.type(0), full_value.shape)
    _replace_node(target, record_node(setitem, full_value, [full_value, copied_values, index], parents)._node)
    return True
