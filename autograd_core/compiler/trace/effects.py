"""The side effects and the result of a traced call, as statements that a replay executes after the program."""

from __future__ import annotations

from collections import Counter, OrderedDict
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.trace_state import FallbackError
from autograd_core.backprop.traversal import find_ancestors, split_ancestors
from autograd_core.compiler.ir import Instruction, Program, map_operands
from autograd_core.compiler.runtime.helpers import rebuild_record, rebuild_view, wrap_with_freed_graph
from autograd_core.compiler.runtime.segment import Segment, reserve_sequence_numbers
from autograd_core.compiler.trace.guards import AppendOnlyList, Guards, can_be_input
from autograd_core.compiler.trace.partition import partition_graph
from autograd_core.compiler.trace.printing import DeferredCall
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.compiler.trace.purity import describe_object, is_immutable
from autograd_core.compiler.trace.snapshot import LIST_TYPES, MISSING, StateLocation, is_same_value, matches_copy
from autograd_core.compiler.trace.tensor_inputs import GraphRole, TensorInput, get_graph_role
from autograd_core.eager.metadata import get_metadata
from autograd_core.graph import Node, tick
from autograd_core.tensors import Tensor, wrap_value

SHARED_MEMORY_REASON = "shares its memory through numpy(), from_numpy or .data: clone() it"

NewKeys = list[tuple[dict[Any, Any], list[Any]]]  # dicts, each with the keys that it gained


class MutationError(FallbackError):
    """The function mutated Python state. If `locations` is not empty, a new trace can make them inputs and outputs."""

    def __init__(self, reason: str, locations: list[StateLocation]) -> None:
        super().__init__(reason)
        self.locations = locations


class Effects:
    """The effects of a call that began at `start_sequence_number` and has just returned `result`.

    The constructor also appends the outputs of `program`. The statements refer to them as o0, o1, ...
    """

    def __init__(
        self, guards: Guards, program: Program, result: Any, prints: list[DeferredCall], start_sequence_number: int
    ) -> None:
        self.guards, self.program, self._start_sequence_number = guards, program, start_sequence_number
        self.trace, self.writer, self.expressions = guards.trace, guards.writer, guards.expressions
        self.statements: list[str] = []
        self.written_tensors: dict[int, TensorInput] = {}  # by the index of the output that is the new value
        self.gradient_owners: dict[int, TensorInput] = {}  # by the index of the output that is the new gradient
        self.escaped_ids: set[int] = set()  # of existing objects that the function returns or stores
        self._old_gradients = {id(x.grad.tensor): x.grad for x in guards.tensor_inputs if x.grad is not None}
        self._storage_ids = {id(x.storage) for x in (*guards.tensor_inputs, *self._old_gradients.values())}
        self._shared_storage_ids = self._storage_ids | _find_shared_storages(result)
        self.segments: list[Segment] = []
        self._graph_results: dict[Node, Tensor] = {}  # the tensors that a backward pass may start from after the call
        self._result_values: dict[Instruction, str] = {}  # the variables of their outputs
        new_keys = self._validate_mutations()
        self.is_single_use = bool(new_keys)  # such as an optimizer's first step, which creates its state
        self._emit_mutations(new_keys)
        expression = self._reconstruct_value(result)
        self._emit_graph()
        self.statements += [self._format_deferred(call) for call in prints]
        self.statements.append(f"return {expression}")

    def _validate_mutations(self) -> NewKeys:
        """Return the keys that dicts gained. Raise FallbackError for any mutation that a replay could not repeat."""
        state, substitutes = self.guards.state, self.guards.substitutes
        grown_lists = [obj for obj, copy in state.containers if type(obj) in LIST_TYPES and len(obj) > len(copy)]
        new_keys = [(obj, [*obj][len(copy) :]) for obj, copy in state.containers if _has_only_new_keys(obj, copy)]
        grown_dict_ids, changed_objects = {id(obj) for obj, _ in new_keys}, state.find_changed_objects()
        changed = [
            location
            for location in state.find_changed_locations()
            if location not in substitutes and not (location.value is MISSING and id(location.owner) in grown_dict_ids)
        ]
        if changed or len(changed_objects) > len(new_keys):
            # The next trace can substitute proxies for numbers, tensors and lists that grow.
            has_only_grown = len(changed_objects) == len(grown_lists) + len(new_keys)
            can_retry = has_only_grown and all(can_be_input(location.value) for location in changed)
            changed += [x for x in state.locations.values() if any(x.value is obj for obj in grown_lists)]
            names = ", ".join(sorted({str(x.key) for x in changed if x.key != "cell_contents"})[:5])
            subject = f"Python objects ({names})" if names else "Python objects"
            reason = f"the function changes {subject} in a way that cannot be replayed"
            raise MutationError(reason, changed if can_retry else [])
        for obj, copy in self.guards.created_objects:
            if copy is None:
                continue
            if not (matches_copy(obj, copy) and all(map(is_same_value, _get_values(obj), _get_values(copy)))):
                raise FallbackError(f"the function modifies a {type(obj).__name__} {self._describe_argument(obj)}")
        return new_keys

    def _describe_argument(self, container: Any) -> str:
        """Return a clause that identifies the argument `container` by its index or keyword."""
        for key, argument in (*enumerate(self.guards.arguments), *self.guards.keywords.items()):
            if argument is container:
                return f"that is passed to it as argument {key!r}"
        return "that is nested in one of its inputs"

    def _emit_mutations(self, new_keys: NewKeys) -> None:
        bind, reconstruct = self.writer.bind_object, self._reconstruct_value
        for tensor_input in list(self.guards.tensor_inputs):
            self._emit_tensor_mutations(tensor_input)
        for mapping, keys in new_keys:
            self.statements += [f"{bind(mapping)}[{reconstruct(key)}] = {reconstruct(mapping[key])}" for key in keys]
        for location, (substitute, variable) in self.guards.substitutes.items():
            if type(substitute) is AppendOnlyList:
                self.statements += [f"{variable}.append({reconstruct(item)})" for item in substitute.appended]
                substitute.appended.clear()  # another location may refer to the same list
            if location.read_value() is not substitute:
                value = reconstruct(location.read_value())
                if location.is_attribute:
                    self.statements.append(f"{bind(location)}.write_value({value})")
                else:
                    self.statements.append(f"{self.guards.format_location(location)} = {value}")

    def _emit_tensor_mutations(self, tensor_input: TensorInput) -> None:
        tensor, proxy, expression = tensor_input.tensor, tensor_input.proxy, tensor_input.expression
        node: Any = tensor._node
        old_role, role = tensor_input.role, get_graph_role(node)
        has_new_graph = node is not tensor_input.node and GraphRole.NON_LEAF in (role, old_role)
        has_new_type = (tensor.shape, tensor.dtype) != (proxy.shape, proxy.dtype)
        if has_new_graph or has_new_type or tensor._name != tensor_input.name:
            changes = ["graph"] if has_new_graph else []
            changes += [
                f"{attribute} (from {old_value} to {new_value})"
                for attribute, old_value, new_value in (
                    ("shape", proxy.shape, tensor.shape),
                    ("dtype", proxy.dtype, tensor.dtype),
                    ("name", tensor_input.name, tensor._name),
                )
                if old_value != new_value
            ]
            raise FallbackError(
                f"the function changes the {' and '.join(changes)} of an input tensor ({_describe_tensor(tensor)})"
            )
        if role is GraphRole.LEAF and (node.hooks or None) is not (tensor_input.hooks or None):
            raise FallbackError(f"the function registers a hook on an input tensor ({_describe_tensor(tensor)})")
        if tensor_input.storage.is_shared_in_trace:
            raise FallbackError(f"an input tensor ({_describe_tensor(tensor)}) {SHARED_MEMORY_REASON}")
        if tensor._storage is not tensor_input.storage:  # its `.data` was assigned
            self._claim_storage(tensor)
        old_grad, grad = tensor_input.grad, tensor._grad
        has_new_grad = old_role is not GraphRole.NON_LEAF and grad is not (old_grad and old_grad.tensor)
        tensor_input.is_mutated = tensor_input.is_written or has_new_grad or role is not old_role
        if role is not old_role:
            self.statements.append(f"{expression}.requires_grad = {node is not None}")
        if tensor_input.is_written:
            self.program.updated_inputs[len(self.program.outputs)] = proxy.instruction
            self.written_tensors[len(self.program.outputs)] = tensor_input
            self._add_output(tensor._value)
        if has_new_grad:
            is_new_tensor = id(grad) not in self.expressions and id(grad) not in self._old_gradients
            if grad is not None and is_new_tensor and grad.shape and not grad.requires_grad:
                self.gradient_owners[len(self.program.outputs)] = tensor_input
                self._claim_storage(grad)
                self.expressions[id(grad)] = f"g{self._add_output(grad._value)}"
            self.statements.append(f"{expression}._grad = {self._reconstruct_value(grad)}")
        if old_grad is not None:
            self.guards.tensor_inputs.append(old_grad)
            self._emit_tensor_mutations(old_grad)

    def _emit_graph(self) -> None:
        """Give the results their nodes: one for each segment of the traced graph."""
        self.guards.trace.optimize_graph(self._graph_results)
        inputs = [x for x in self.guards.tensor_inputs if x.tensor.requires_grad and not x.is_gradient]
        variables: dict[Any, str] = {x.tensor._node: f"{x.expression}._node" for x in inputs}
        for node in find_ancestors([*self._graph_results], self._start_sequence_number):
            if node.op is None and node not in variables and id(node.tensor_ref()) in self.expressions:  # type: ignore[misc]
                raise FallbackError(f"a result depends on a leaf (shape={node.shape}) that the function created")
        if self._graph_results:
            numbers = map(self.writer.bind_object, (self._start_sequence_number, tick()))
            self.statements.append(f"offset = {self.writer.format_call(reserve_sequence_numbers, *numbers)}")
        for root, parents, segment in partition_graph(self._graph_results, {*variables}, self._start_sequence_number):
            for value in segment.residuals:
                if value not in self._result_values:
                    self._result_values[value] = f"o{len(self.program.outputs)}"
                    self.program.outputs.append(value)
            result = self.expressions[id(self._graph_results[root])] if root in self._graph_results else None
            nodes = ", ".join(variables[parent] for parent in parents)
            values = "".join(f"{self._result_values[value]}, " for value in segment.residuals)
            variables[root] = self.writer.make_variable("n")
            call = f"{self.writer.bind_object(segment)}.record({result}, [{nodes}], ({values}), offset)"
            self.statements.append(f"{variables[root]} = {call}")
            self.segments.append(segment)

    def _format_deferred(self, x: Any) -> str:
        if type(x) is not DeferredCall:
            return self._reconstruct_value(x) if type(x) is Proxy else self.writer.bind_object(x)
        bind, arguments = self.writer.bind_object, [*map(self._format_deferred, x.arguments)]
        arguments += [f"**{{{bind(key)}: {self._format_deferred(value)}}}" for key, value in (x.keywords or {}).items()]
        return f"{bind(x.function)}({', '.join(arguments)})"

    def _add_output(self, value: Any) -> str:
        self.program.outputs.append(self.trace.to_instruction(value))
        return f"o{len(self.program.outputs) - 1}"

    def _claim_storage(self, tensor: Tensor) -> None:
        """A program's outputs do not alias anything, so the tensors that they become must not either."""
        if tensor._storage is not None:
            if id(tensor._storage) in self._storage_ids:
                raise FallbackError(
                    f"a result ({_describe_tensor(tensor)}) is a view or the base of another tensor: clone() it"
                )
            if tensor._storage.is_shared_in_trace or tensor._storage.is_exposed():
                raise FallbackError(f"a result ({_describe_tensor(tensor)}) {SHARED_MEMORY_REASON}")
            self._storage_ids.add(id(tensor._storage))

    def _reconstruct_value(self, value: Any) -> str:
        """Return an expression that rebuilds `value` from the outputs of the program."""
        bind, reconstruct, cls = self.writer.bind_object, self._reconstruct_value, type(value)
        # A variable holds an old gradient from the start of the replay, so that its memory is not recycled.
        if (old_grad := self._old_gradients.pop(id(value), None)) is not None:
            self.expressions[id(value)] = self.guards.bind_variable(old_grad.expression, "({}) is not None")
        if id(value) in self.expressions:
            self.escaped_ids.add(id(value))
            return self.expressions[id(value)]
        if cls is Proxy or cls is np.ndarray:
            output = self._add_output(value)
            if isinstance(value, np.float64 | np.ndarray):
                return f"{bind(np.array if isinstance(value, np.ndarray) else np.float64)}({output})"
            return output
        if is_immutable(value) or value is MISSING:
            return bind(value)
        if cls in (Tensor, views.View):
            expression = self._reconstruct_tensor(value)
        elif cls is dict:
            expression = "{" + ", ".join(f"{reconstruct(k)}: {reconstruct(v)}" for k, v in value.items()) + "}"
        elif cls is list or isinstance(value, tuple):
            items = "".join(f"{reconstruct(item)}, " for item in value)
            expression = f"{bind(cls)}({items})" if hasattr(cls, "_fields") else f"{bind(cls)}(({items}))"
        elif _is_record(value):
            items = reconstruct(dict(value)) if isinstance(value, dict) else "None"
            expression = self.writer.format_call(rebuild_record, bind(cls), reconstruct(dict(vars(value))), items)
        else:
            raise FallbackError(
                f"the function returns or stores {describe_object(value)}: use a tuple, a dict or a dataclass"
            )
        self.expressions[id(value)] = variable = self.writer.make_variable("r")
        self.guards.created_objects.append((value, None))
        self.statements.append(f"{variable} = {expression}")
        return variable

    def _reconstruct_tensor(self, tensor: Tensor) -> str:
        bind, call = self.writer.bind_object, self.writer.format_call
        if (view := self._try_reconstruct_view(tensor)) is not None:
            return view
        self._claim_storage(tensor)
        output = self._add_output(tensor._value)
        if tensor.grad_fn is None:
            expression = call(wrap_value, output) + (".requires_grad_()" if tensor.requires_grad else "")
            if tensor.grad is not None:
                raise FallbackError(
                    f"a leaf that the function created ({_describe_tensor(tensor)}) is returned or stored with its "
                    "gradient"
                )
        elif self._has_live_graph(tensor):
            self._add_graph_result(tensor)
            expression, self._result_values[self.program.outputs[-1]] = call(wrap_value, output), output
        else:
            grad = "None" if tensor.grad is None else self._add_output(tensor.grad._value)
            expression = call(wrap_with_freed_graph, output, bind(tensor.shape), bind(tensor.dtype), grad)
        if tensor._storage is not None and tensor._storage.read_only_reason:
            expression += f".snapshot({bind(tensor._storage.read_only_reason)})"
        return expression if tensor.name is None else f"{expression}.named({bind(tensor.name)})"

    def _try_reconstruct_view(self, view: Tensor) -> str | None:
        """A view of an input or of another result is made again on each call, so that it shares their data."""
        storage = view._storage
        if not isinstance(view, views.View) or id(storage) not in self._shared_storage_ids:
            return None
        if storage.read_only_reason or storage.is_shared_in_trace or view.name or view.grad is not None:
            return None
        if view._parent is None:
            roots = [] if view.requires_grad else storage.get_roots()
            return f"{self._reconstruct_value(roots[0])}.detach()" if roots else None
        proxies: list[Proxy] = []
        map_operands((view._argument,), Proxy, proxies.append)
        if proxies or (view.requires_grad and not view._tracks_parent):
            return None
        parent = self._reconstruct_value(view._parent)
        if any(x.tensor is view._parent for x in self.guards.tensor_inputs):  # or a reshape of it could be a copy
            self.guards.conditions.append(f"{parent}.is_contiguous()")
        if view.requires_grad and self._has_live_graph(view):
            self._add_graph_result(view)
        options = map(self.writer.bind_object, (view._op, view._argument, view._tracks_parent))
        return self.writer.format_call(rebuild_view, parent, *options)

    def _has_live_graph(self, tensor: Tensor) -> bool:
        return self.trace.freed_nodes.isdisjoint(split_ancestors([tensor._node], self._start_sequence_number)[0])

    def _add_graph_result(self, tensor: Tensor) -> None:
        node: Any = tensor._node
        is_new = node.order < self._start_sequence_number and node not in self._graph_results
        if not is_new or tensor.grad is not None or get_metadata(node, "retains_grad"):
            raise FallbackError(
                f"a result ({_describe_tensor(tensor)}) shares its node or keeps its gradient, and its backward() "
                "is still to come: move backward() into the function, or detach() the result"
            )
        self._graph_results[node] = tensor


def _is_record(value: Any) -> bool:
    """Whether `value` is a namespace, an OrderedDict or a dataclass, with no state but its attributes and items."""
    bases = type(value).__mro__
    if type(value) in (SimpleNamespace, OrderedDict):
        return True
    is_plain = not any(vars(base).get("__slots__") or "__del__" in vars(base) for base in bases)
    has_other_state = isinstance(value, Tensor | list | set | dict) and not isinstance(value, OrderedDict)
    return is_dataclass(type(value)) and is_plain and not has_other_state


def _find_shared_storages(result: Any) -> set[int]:
    """Return the ids of the storages that several tensors in `result` use."""
    tensors, visited_ids, pending = [], set(), [result]
    while pending:
        if id(value := pending.pop()) not in visited_ids:
            visited_ids.add(id(value))
            tensors += [value] if isinstance(value, Tensor) else []
            pending += _get_values(value) if issubclass(type(value), list | tuple | dict) else ()
            pending += vars(value).values() if _is_record(value) else ()
    return {key for key, count in Counter(id(x._storage) for x in tensors).items() if count > 1}


def _describe_tensor(tensor: Tensor) -> str:
    name = "" if tensor.name is None else f"name={tensor.name!r}, "
    return f"{name}shape={tensor.shape}, dtype={tensor.dtype}"


def _has_only_new_keys(obj: Any, copy: Any) -> bool:
    return isinstance(obj, dict) and len(obj) > len(copy) and all(map(is_same_value, obj, copy))


def _get_values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container
