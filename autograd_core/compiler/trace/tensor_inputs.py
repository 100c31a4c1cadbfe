"""Tensors that exist before the traced call. During the trace, each holds a proxy instead of its data."""

from __future__ import annotations

from enum import Enum, auto
from functools import cache
from types import MemberDescriptorType
from typing import Any, NoReturn
from weakref import ref

from autograd_core import views
from autograd_core.backends.trace_state import compile_state, run_eagerly
from autograd_core.compiler.trace.captured_state import get_leaf_hooks
from autograd_core.compiler.trace.trace import OUTER_GRAPH_REASON, Trace
from autograd_core.graph import Node, make_node
from autograd_core.op import Op
from autograd_core.tensors import Tensor, wrap_value


def _reject_outer_backward(*_: Any) -> NoReturn:
    run_eagerly(OUTER_GRAPH_REASON)
    raise AssertionError


OUTER_GRAPH = Op("outer graph", id, _reject_outer_backward, registered=False)
TENSOR_SLOTS = [name for base in views.View.__mro__ for name in vars(base).get("__slots__", ())]  # Tensor's and View's


@cache
def _make_proxy_subclass(cls: type) -> type:
    """Return a subclass of `cls` whose slots are redirected to thread-local storage on the tracing thread.

    Other threads access the original slots.
    """

    def redirect_slot(name: str, descriptor: Any) -> property:
        def get_slot(tensor: Tensor) -> Any:
            slots = _get_thread_local_slots(tensor)
            return descriptor.__get__(tensor) if slots is None or name not in slots else slots[name]

        def set_slot(tensor: Tensor, value: Any) -> None:
            if (slots := _get_thread_local_slots(tensor)) is None:
                descriptor.__set__(tensor, value)
            else:
                slots[name] = value

        return property(get_slot, set_slot)

    # This skips `__weakref__`, the slots that `cls` lacks, and those that it overrides with a property.
    descriptors = {name: getattr(cls, name, None) for name in TENSOR_SLOTS}
    members = {name: redirect_slot(name, x) for name, x in descriptors.items() if type(x) is MemberDescriptorType}
    return type(cls.__name__, (cls,), members | {"__slots__": (), "__module__": cls.__module__})


def _get_thread_local_slots(tensor: Tensor) -> dict[str, Any] | None:
    slots_by_id = compile_state.thread_local_slots
    return slots_by_id.get(id(tensor)) if slots_by_id else None


class GraphRole(Enum):
    CONSTANT = auto()  # does not require a gradient
    LEAF = auto()
    NON_LEAF = auto()


def get_graph_role(node: Node | None) -> GraphRole:
    return GraphRole.CONSTANT if node is None else GraphRole.LEAF if node.op is None else GraphRole.NON_LEAF


class TensorInput:
    """A tensor that is an input of the program. `expression` evaluates to it during a replay.

    If `is_captured`, it is the same object on every call, and is patched from `install_proxy` until `restore_tensor`.
    Otherwise the traced function receives a new tensor.
    """

    def __init__(
        self, trace: Trace, tensor: Tensor, expression: str, is_captured: bool, is_gradient: bool = False
    ) -> None:
        self.expression, self.is_captured, self.is_gradient = expression, is_captured, is_gradient
        self.cls, self.name, self.is_mutated = type(tensor), tensor._name, False
        node, self.proxy = tensor._node, trace.add_input(tensor._value)
        self.instruction = self.proxy.instruction
        self.role, self.hooks = get_graph_role(node), get_leaf_hooks(tensor)
        self._sequence_number = 0 if node is None else node.order
        self.grad = None
        if tensor._grad is not None and self.role is not GraphRole.NON_LEAF:
            self.grad = TensorInput(trace, tensor._grad, f"{expression}._grad", is_captured=False, is_gradient=True)
        is_view = isinstance(tensor, views.View)
        self.tensor = tensor if is_captured else object.__new__(Tensor if is_view else type(tensor))
        self.storage = views.Storage(wrap_value(self.proxy))

    def install_proxy(self, slots_by_id: dict[int, dict[str, Any]]) -> Tensor:
        """Give the tensor its proxy, and return it. `slots_by_id` is `compile_state.thread_local_slots`."""
        tensor, proxy = self.tensor, self.proxy
        if self.is_captured:
            slots_by_id[id(tensor)], tensor.__class__ = {}, _make_proxy_subclass(self.cls)  # type: ignore[arg-type]
        tensor._storage, tensor._name = self.storage, self.name
        tensor._grad = None if self.grad is None else self.grad.install_proxy(slots_by_id)
        if isinstance(tensor, views.View):
            tensor._base = None
        else:
            tensor._value, self.storage.roots = proxy, [ref(tensor)]
        self.node = None
        if self.role is not GraphRole.CONSTANT:
            op = OUTER_GRAPH if self.role is GraphRole.NON_LEAF else None
            parents = (make_node(None, (), (), proxy.shape, proxy.dtype),) if op else ()  # for the whole outer graph
            self.node = make_node(op, parents, (), proxy.shape, proxy.dtype)
            proxy.trace.input_nodes[self.node] = self._sequence_number
            self.node.tensor_ref, self.node.hooks = ref(tensor), self.hooks
        tensor._node = self.node
        return tensor

    def restore_tensor(self) -> None:
        # Assigning `.data` replaces the storage, and leaves the tensor's views with the old data.
        self.has_new_storage = getattr(self.tensor, "_storage", None) is not self.storage
        if self.is_captured:
            self.tensor.__class__ = self.cls

    @property
    def is_written(self) -> bool:
        return self.tensor._value is not self.proxy
