"""Guards: the conditions that a replay evaluates first, to bind its inputs and to verify that nothing else changed."""

from __future__ import annotations

from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from autograd_core.backends.trace_state import FallbackError, run_eagerly
from autograd_core.compiler.code_writer import CodeWriter
from autograd_core.compiler.ir import Instruction
from autograd_core.compiler.trace.captured_state import CapturedState, get_leaf_hooks
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.compiler.trace.purity import describe_object, is_immutable, is_library_module
from autograd_core.compiler.trace.snapshot import LIST_TYPES, MISSING, StateLocation, is_same_value, matches_copy
from autograd_core.compiler.trace.tensor_inputs import TensorInput
from autograd_core.compiler.trace.trace import Trace
from autograd_core.dtypes import is_real
from autograd_core.tensors import Tensor
from autograd_core.views import View

ARGUMENTS_ID = 0  # the owner id in the LocationId of an argument
BASE_TENSOR_TYPES = (Tensor, View)  # indistinguishable to users


class AppendOnlyList:
    """Replaces, during a trace, a list or a deque that the function appends to. Any other use aborts the trace."""

    __class__ = property(lambda self: self._cls)  # type: ignore[assignment]  # for `isinstance`

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self.appended: list[Any] = []
        self.append = self.appended.append

    def __getattr__(self, *_: Any) -> NoReturn:
        run_eagerly("a list that the function appends to is also read, or modified other than by append")
        raise AssertionError

    # Without these, Python would raise a TypeError, which the traced function could catch.
    __setitem__ = __delitem__ = __add__ = __iadd__ = __radd__ = __mul__ = __getattr__
    __len__ = __iter__ = __getitem__ = __eq__ = __repr__ = __hash__ = __getattr__  # type: ignore[assignment]


def can_be_input(value: Any) -> bool:
    """Whether `value` is a number, an array, a tensor or None, or a tuple of these."""
    if isinstance(value, tuple):
        return all(map(can_be_input, value))
    return value is None or type(value) in (int, float, np.ndarray) or isinstance(value, Tensor | np.number)


class Guards:
    """The guard conditions for one call, and the substitutes that the traced function gets for its dynamic values."""

    def __init__(
        self,
        trace: Trace,
        state: CapturedState,
        writer: CodeWriter,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        self.trace, self.state, self.writer, self._bind = trace, state, writer, writer.bind_object
        self.conditions: list[str] = []  # in evaluation order
        self.input_variables: dict[Instruction, str] = {}  # for the inputs that are not tensors
        self.user_arrays: set[Instruction] = set()  # inputs that are NumPy arrays, which the user may write to
        # Kept alive so that their ids stay unique. Each list and dict has a copy, to detect mutation.
        self.created_objects: list[tuple[Any, Any]] = []
        self._tensor_substitutes: dict[int, Tensor] = {}  # by the id of the original tensor
        self._int_proxies: dict[int, Proxy] = {}  # by value
        self._list_substitutes: dict[int, tuple[AppendOnlyList, str]] = {}  # by the id of the original list

        self._capture_input((arguments, keywords))
        for location in list(state.locations.values()):
            if location.identity in state.dynamic_inputs and type(location.value) not in LIST_TYPES:
                self._capture_input(location.value)
        self._guard_shapes(arguments)
        self._guard_captured_state()
        self.tensor_inputs = [TensorInput(trace, x, self._bind(x), is_captured=True) for x in state.tensors]
        # By id, the expression for each object that the function received or created.
        self.expressions = {id(obj): self._bind(obj) for obj in state.visited.values() if not is_immutable(obj)}

        self.conditions.append(self._format_keys_guard("keywords", keywords))
        self.arguments = [self._substitute_argument("arguments", index, x) for index, x in enumerate(arguments)]
        self.keywords = {key: self._substitute_argument("keywords", key, x) for key, x in keywords.items()}
        dynamic = [location for location in state.locations.values() if location.identity in state.dynamic_inputs]
        self.substitutes = {location: self._substitute_location(location) for location in dynamic}
        self._guard_distinct_tensors()

    def _capture_input(self, value: Any) -> None:
        """Add to the captured state whatever `value` refers to that does not become an input."""
        if type(value) in (list, dict) or isinstance(value, tuple):
            if type(value) not in (list, dict, tuple):  # a named tuple, whose class may have methods
                self.state.add_root(type(value), "an argument: ")
            for item in value.values() if type(value) is dict else value:
                self._capture_input(item)
        elif isinstance(value, Tensor):
            if (hooks := get_leaf_hooks(value)) is not None:
                self.state.add_root(hooks, "a hook: ")
        elif not can_be_input(value):
            self.state.add_root(value, "an argument: ")

    def format_location(self, location: StateLocation) -> str:
        """Return the expression that reads `location`."""
        owner, key = self._bind(location.owner), self._bind(location.key)
        if isinstance(location.owner, type):
            return f"{self._bind(vars(location.owner))}[{key}]"
        if location.is_attribute and location.key in ("cell_contents", "__code__", "__defaults__", "__kwdefaults__"):
            return f"{owner}.{location.key}"
        return f"getattr({owner}, {key})" if location.is_attribute else f"{owner}[{key}]"

    def _guard_shapes(self, arguments: tuple[Any, ...]) -> None:
        """Shapes are guarded again later. This rejects another shape's program before its long list of conditions."""
        self.conditions.append(f"len(arguments) == {len(arguments)}")
        for index, x in enumerate(arguments):
            if type(x) in BASE_TENSOR_TYPES and x.shape:
                is_tensor = f"type(arguments[{index}]) in {self._bind(BASE_TENSOR_TYPES)}"
                self.conditions.append(f"{is_tensor} and arguments[{index}].shape == {self._bind(x.shape)}")
                break

    def _guard_captured_state(self) -> None:
        bind, state = self._bind, self.state
        for obj, cls in state.instances:
            if cls is not FunctionType:  # a function's class cannot be reassigned
                self.conditions.append(f"type({bind(obj)}) is {bind(cls)}")
            if hasattr(obj, "__dict__"):
                self.conditions.append(f"{bind(obj)}.__dict__ is {bind(vars(obj))}")
        self.conditions += [f"len({bind(vars(cls))}) == {len(vars(cls))}" for cls in state.classes]
        for obj, copy in state.containers:
            if not isinstance(obj, np.ndarray) and not copy:
                self.conditions.append(f"not {bind(obj)}")
            elif isinstance(obj, LIST_TYPES):
                self.conditions.append(f"len({bind(obj)}) == {len(copy)}")
            elif isinstance(obj, dict):
                self.conditions.append(self._format_keys_guard(bind(obj), copy))
            else:
                self.conditions.append(self.writer.format_call(matches_copy, bind(obj), bind(copy)))
        for location in state.locations.values():
            if location.value is not MISSING:
                if location.identity not in state.dynamic_inputs:
                    self._guard_constant(self.format_location(location), location.value)
            elif isinstance(location.owner, dict) and not location.is_attribute:
                self.conditions.append(f"{bind(location.key)} not in {bind(location.owner)}")
            else:
                self.conditions.append(f"{bind(location)}.read_value() is {bind(MISSING)}")

    def _format_keys_guard(self, expression: str, mapping: dict[Any, Any]) -> str:
        if not mapping:
            return f"not {expression}"
        if any(isinstance(key, int | float | tuple) for key in mapping):  # `==` would not distinguish 1 from 1.0
            return self.writer.format_call(matches_copy, expression, self._bind(dict.fromkeys(mapping)))
        return f"[*{expression}] == {self._bind([*mapping])}"

    def _guard_distinct_tensors(self) -> None:
        """Tensors that were distinct objects must stay so, because `is` and dict lookups can observe identity."""
        argument_ids = [f"id({x.expression})" for x in self.tensor_inputs if not x.is_captured]
        captured_ids = {id(x.tensor) for x in self.tensor_inputs if x.is_captured}
        if len(argument_ids) > 1:
            self.conditions.append(f"len({{{', '.join(argument_ids)}}}) == {len(argument_ids)}")
        if captured_ids:
            self.conditions += [f"{argument_id} not in {self._bind(captured_ids)}" for argument_id in argument_ids]

    def _guard_constant(self, expression: str, value: Any) -> None:
        if value is None or type(value) is bool or not (is_immutable(value) or isinstance(value, tuple)):
            self.conditions.append(f"{expression} is {self._bind(value)}")
        else:
            self.writer.namespace[name := self.writer.make_variable("k")] = value  # `is` warns about a literal
            is_equal = self.writer.format_call(is_same_value, expression, name)
            self.conditions.append(f"{expression} is {name} or {is_equal}")

    def bind_variable(self, expression: str, template: str) -> str:
        """Add the guard `template`, whose braces assign `expression` to a new variable. Return that variable."""
        variable = self.writer.make_variable("x")
        self.conditions.append(template.format(f"{variable} := {expression}"))
        return variable

    def _substitute_argument(self, container: str, key: int | str, value: Any) -> Any:
        has_dynamic_numbers = (ARGUMENTS_ID, key) in self.state.dynamic_inputs
        return self._substitute_value(value, f"{container}[{self._bind(key)}]", has_dynamic_numbers)

    def _substitute_location(self, location: StateLocation) -> tuple[Any, str]:
        """Return the substitute and, for a list, the variable that holds the real list during a replay."""
        if type(location.value) in LIST_TYPES:
            return self._substitute_list(location)
        if location.value is MISSING:
            return MISSING, ""
        return self._substitute_value(location.value, self.format_location(location), True), ""

    def _substitute_list(self, location: StateLocation) -> tuple[AppendOnlyList, str]:
        if id(location.value) in self.state.visited:
            raise FallbackError(
                f"a list that the function appends to (length {len(location.value)}) has another reference, "
                "through which it could be read"
            )
        cls = type(location.value)
        variable = self.bind_variable(self.format_location(location), f"type({{}}) is {self._bind(cls)}")
        for list_id, (_, other) in self._list_substitutes.items():  # the aliasing between lists must not change
            self.conditions.append(f"{variable} {'is' if list_id == id(location.value) else 'is not'} {other}")
        return self._list_substitutes.setdefault(id(location.value), (AppendOnlyList(cls), variable))

    def _substitute_value(self, value: Any, expression: str, has_dynamic_numbers: bool) -> Any:
        """Guard `expression`, and return what the traced function receives instead of `value`."""
        cls = type(value)
        if cls is np.ndarray or (has_dynamic_numbers and (cls in (int, float) or isinstance(value, np.number))):
            return self._substitute_data(value, expression)
        if isinstance(value, Tensor) and id(value) not in self.expressions:
            return self._substitute_tensor(value, expression)
        if (cls in (list, dict) or isinstance(value, tuple)) and id(value) not in self.expressions:
            return self._substitute_container(value, expression, has_dynamic_numbers)
        self._guard_constant(expression, value)
        return value

    def _substitute_tensor(self, tensor: Tensor, expression: str) -> Tensor:
        if (existing := self._tensor_substitutes.get(id(tensor))) is not None:
            self.conditions.append(f"{expression} is {self.expressions[id(existing)]}")
            return existing
        cls = type(tensor)
        if getattr(tensor, "__dict__", None) or not is_library_module(cls.__module__):
            attribute_names = list(getattr(tensor, "__dict__", ()))
            cause = f"attributes {attribute_names}" if attribute_names else f"type {cls.__name__}"
            raise FallbackError(f"an input tensor (shape={tensor.shape}) has the user-defined {cause}")
        allowed_types = BASE_TENSOR_TYPES if cls in BASE_TENSOR_TYPES and not self.state.calls_type else (cls,)
        variable = self.bind_variable(expression, f"type({{}}) in {self._bind(allowed_types)}")
        if hasattr(tensor, "__dict__"):
            self.conditions.append(f"not {variable}.__dict__")
        self.tensor_inputs.append(TensorInput(self.trace, tensor, variable, is_captured=False))
        substitute = self._tensor_substitutes[id(tensor)] = self.tensor_inputs[-1].tensor
        self.expressions[id(substitute)] = variable
        return substitute

    def _substitute_data(self, value: Any, expression: str) -> Proxy:
        """Make an array or a number an input of the program."""
        cls = type(value)
        if cls is np.ndarray and not (is_real(value.dtype) and value.dtype.isbuiltin):
            raise FallbackError(
                f"an input array (shape={value.shape}) must have a built-in real or boolean dtype, "
                f"got dtype={value.dtype} with isbuiltin={value.dtype.isbuiltin}"
            )
        variable = self.bind_variable(expression, f"type({{}}) is {self._bind(cls)}")
        # Equal ints share one input, as the step counts of an optimizer's parameters do.
        if cls is int and (existing := self._int_proxies.get(value)) is not None:
            self.conditions.append(f"{variable} == {self.expressions[id(existing)]}")
            return existing
        proxy = self.trace.add_input(value, is_user_value=True)
        if cls is int:
            self._int_proxies[value] = proxy
        elif cls is np.ndarray:
            self.user_arrays.add(proxy.instruction)
        self.input_variables[proxy.instruction] = self.expressions[id(proxy)] = variable
        self.created_objects.append((proxy, None))
        return proxy

    def _substitute_container(self, value: Any, expression: str, has_dynamic_numbers: bool) -> Any:
        bind, cls = self._bind, type(value)
        if hasattr(value, "__dict__"):
            raise FallbackError(f"an argument is {describe_object(value)}, which may have instance attributes")
        variable = self.bind_variable(expression, f"type({{}}) is {bind(cls)}")
        is_dict = cls is dict
        self.conditions.append(
            self._format_keys_guard(variable, value) if is_dict else f"len({variable}) == {len(value)}"
        )
        keys = [*value] if is_dict else range(len(value))
        items = [self._substitute_value(value[key], f"{variable}[{bind(key)}]", has_dynamic_numbers) for key in keys]
        substitute = dict(zip(keys, items)) if is_dict else cls(*items) if hasattr(cls, "_fields") else cls(items)
        self.created_objects.append((substitute, substitute.copy() if cls in (list, dict) else None))
        self.expressions[id(substitute)] = variable
        return substitute
