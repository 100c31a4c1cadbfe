"""Functions that generated code calls to validate its inputs, store its outputs and classify its errors."""

import ctypes
import traceback
from collections import OrderedDict
from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn
from weakref import ref

import numpy as np

from autograd_core import views
from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES, MIN_POOLED_BYTES, copy_into, empty
from autograd_core.backends.ownership import is_uniquely_referenced
from autograd_core.backends.shared_memory import copy_if_shared, shared_memories
from autograd_core.compiler.ir import ArrayLayout, GuardError
from autograd_core.compiler.trace.purity import inherits_from_library, is_library_module
from autograd_core.dtypes import DType, float64
from autograd_core.graph import make_node
from autograd_core.modes import grad_mode
from autograd_core.op import Op, Value
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value

DEAD_WEAK_REFERENCE = ref(set[None]())


def is_internal_error(error: BaseException) -> bool:
    """Whether `error`, which generated code has caught, is a bug in this library and not a failed guard.

    Linters cannot see the names in generated code, so a stale one must raise instead of causing an eager fallback. A
    NameError or AttributeError is internal unless the user's objects can explain it, in one of these ways:

    - it passed through code outside the library, such as a user's `__eq__`;
    - the object is not the library's, such as None where the trace saw a graph node;
    - the object's class has the attribute, so it is a slot that was deleted.
    """
    if not isinstance(error, AttributeError | NameError):
        return False
    _, *callee_frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if not all(is_library_module(frame.f_globals.get("__name__")) for frame in callee_frames):
        return False
    if isinstance(error, NameError) or isinstance(error.obj, ModuleType):  # guards read user modules through `vars`
        return True
    cls = error.obj if isinstance(error.obj, type) else type(error.obj)
    return inherits_from_library(cls) and not hasattr(cls, error.name or "")


def ensure_layout(array: Value, layout: ArrayLayout) -> np.ndarray:
    """Return `array`, or a copy if its strides differ from `layout`. Raise GuardError for another shape or dtype."""
    if type(array) is not np.ndarray or array.shape != layout.shape or array.dtype != layout.dtype:
        raise GuardError
    return array if layout.has_same_strides(array) else copy_into(empty(*layout), array)


def copy_from_slot(array_id: int, layout: ArrayLayout, offset: int) -> Value:
    """Return a copy of the region at byte `offset` in the array whose id is `array_id`."""
    flat = ctypes.cast(array_id, ctypes.py_object).value.ravel("K")
    return canonicalize_value(np.ndarray(layout.shape, layout.dtype, flat, offset, layout.strides).copy("K"))


def ensure_scalar(value: Value, dtype: DType) -> Value:
    """Return a 0-d input in the representation that a Tensor uses. Raise GuardError if it is not of `dtype`."""
    value = canonicalize_value(value)
    if type(value) is not (float if dtype == float64 else dtype.type):
        raise GuardError
    return value


def get_unique_array(tensor: Tensor) -> Value:
    """Return the array of `tensor`, after making the tensor its only owner."""
    views.drop_unshared_storage(tensor)
    return views.ensure_unique_array(tensor)


def prepare_in_place_update(tensor: Tensor, layout: ArrayLayout) -> np.ndarray:
    """Give `tensor` an aligned, uniquely referenced array of `layout`, and return that array."""
    if type(tensor._value) is not np.ndarray:  # it is now 0-d, or on the GPU
        raise GuardError
    array = ensure_layout(get_unique_array(tensor), layout)
    if type(array.base) is np.ndarray or (array.ctypes.data % CACHE_LINE_BYTES and array.nbytes >= MIN_POOLED_BYTES):
        array = copy_into(empty(*layout), array)
    store_value(tensor, array)
    return array


def recycle_gradient(old: Tensor | None, layout: ArrayLayout) -> Tensor:
    """Return an uninitialized tensor, which reuses the memory of `old` if nothing else refers to that."""
    if old is not None and old._storage is None and type(old._value) is np.ndarray and is_uniquely_referenced(old):
        array = old._value
        if (array.shape, array.dtype, array.strides) == layout and type(array.base) is not np.ndarray:
            return wrap_value(array)
    return wrap_value(empty(*layout))


def store_value(tensor: Tensor, value: Value) -> None:
    value = copy_if_shared(value) if shared_memories else value
    if tensor._storage is None:
        tensor._value = value
    elif isinstance(tensor, views.View):
        with grad_mode(False):
            views.write_tensor(tensor, wrap_value(value))
    else:
        tensor._storage.set(value)


def guard_no_aliasing(mutated: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    """The program assumes that the tensors in `mutated` share no data with each other or with `others`."""
    root_ids = {id(tensor._storage or tensor) for tensor in mutated}
    if len(root_ids) < len(mutated) or any(id(tensor._storage or tensor) in root_ids for tensor in others):
        raise GuardError


def guard_writable(*tensors: Tensor) -> None:
    for tensor in tensors:
        storage = tensor._storage  # if it is exposed, another input of the program may alias its memory
        if storage is not None and (
            storage.read_only_reason or storage.is_exposed() or not views.is_only_reshaped(tensor)
        ):
            raise GuardError


def _raise_graph_freed(*_: Any) -> NoReturn:
    raise RuntimeError(
        "the graph of this tensor was freed by backward() or autograd.grad() inside a compiled function; "
        "pass retain_graph=True to that call, or detach() the tensor"
    )


FREED_GRAPH = Op("compiled step", id, joint_vjp=_raise_graph_freed, registered=False)


def wrap_with_freed_graph(value: Value, shape: tuple[int, ...], dtype: DType, grad: Value) -> Tensor:
    """Return a non-leaf result whose node raises an error if a backward pass reaches it."""
    node = make_node(FREED_GRAPH, (), (), shape, dtype)
    node.grad = grad
    return wrap_value(value, node)


def rebuild_view(parent: Tensor, op: Op, argument: Any, tracks_parent: bool) -> Tensor:
    with grad_mode(tracks_parent):
        return views.make_view(op, parent, argument)


def rebuild_record(cls: type, attributes: dict[str, Any], items: dict[Any, Any] | None) -> Any:
    """Return an instance of `cls` without running its own methods, whose effects the trace already includes."""
    base: Any = next(base for base in (OrderedDict, SimpleNamespace, object) if issubclass(cls, base))
    record = base.__new__(cls)
    vars(record).update(attributes)
    for key, value in (items or {}).items():
        base.__setitem__(record, key, value)
    return record


def validate_result(value: Value, shape: tuple[int, ...], *borrowed: np.ndarray) -> Value:
    """Guard the shape of a NumPy step's result. Copy it if it aliases a `borrowed` operand, which is mutable."""
    if type(value) is not np.ndarray or not shape:
        if np.ndim(value) or shape:
            raise GuardError
        return canonicalize_value(value)
    if value.shape != shape:
        raise GuardError
    for operand in borrowed:
        if np.may_share_memory(value, operand):
            return views.make_writable_copy(value)
    return value


def copy_if_small_view(array: np.ndarray) -> np.ndarray:
    """Return `array`, or a copy if it would keep a much larger base array alive."""
    is_small_view = type(array.base) is np.ndarray and 2 * array.nbytes < array.base.nbytes
    return views.make_writable_copy(array) if is_small_view else array
