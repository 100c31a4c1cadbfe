"""The captured state of a function: its globals and closure and, transitively, their attributes and items.

If that state is unchanged and all its code is pure (purity.py), the function behaves as it did when it was traced.
"""

from __future__ import annotations

import builtins
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from inspect import Signature
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.trace_state import FallbackError
from autograd_core.compiler.compiled import Compiled
from autograd_core.compiler.trace.purity import (
    FROZEN_TYPES,
    VariableUse,
    describe_object,
    find_names_in_library_class,
    find_references,
    format_impurity_reason,
    inherits_from_library,
    is_immutable,
    is_impure_foreign_callable,
    is_library_module,
    is_pure,
    walk_code_objects,
)
from autograd_core.compiler.trace.snapshot import LIST_TYPES, MISSING, LocationId, Snapshot, StateLocation
from autograd_core.dtypes import is_real
from autograd_core.tensors import Tensor

MAX_LOCATIONS = 50_000
MAX_ARRAY_BYTES = 1 << 20  # a captured NumPy array is compared with its copy on each call
IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which classes implemented in C have
TRUSTED_MODULES = ("abc", "typing", "enum")  # their base classes and metaclasses add no state
CONTAINER_TYPES = (dict, defaultdict, OrderedDict, *LIST_TYPES)
BUILTIN_BASES = (object, *FROZEN_TYPES, SimpleNamespace, *CONTAINER_TYPES)
# C classes whose instances have no hidden state. An iterator's position is an example of hidden state.
SUPPORTED_C_BASES = (*BUILTIN_BASES, int, float, str)
CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}  # not called on an existing instance
UNUSED_METHODS = {"__repr__", "__str__", "__del__", "__init_subclass__", "__replace__", "__annotate_func__", "__doc__"}
UNUSED_METHODS |= {"__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__getnewargs__"}
UNUSED_METHODS |= {"__class_getitem__", "__subclasshook__"}


class CapturedState(Snapshot):
    """The locations in `dynamic_inputs` are recorded but not followed: the caller handles their values."""

    def __init__(self, dynamic_inputs: Container[LocationId]) -> None:
        super().__init__()
        self.dynamic_inputs = dynamic_inputs
        self.tensors: list[Tensor] = []
        self.visited: dict[int, Any] = {}  # by id
        self.impure_sites: dict[CodeType, dict[int, tuple[str, str]]] = {}  # (origin, reason), by bytecode offset
        self.uses_print = self.calls_type = False
        self.code_objects: dict[int, CodeType] = {}  # the analyzed code, by id
        self.uses_structural_types = False  # whether it refers to an ABC such as Iterable, which tests for methods
        self.catches_exceptions = False  # whether any code could continue after an exception
        self._attribute_names: set[str] = {"forward", "backward", "_value_"}  # the library and Enum use these
        self._has_dynamic_names = False  # whether it computes attribute names at run time
        self.classes: dict[type, bool] = {}  # for each, whether the code may instantiate it
        self._modules: list[ModuleType] = []
        self._worklist: list[tuple[Any, str]] = []  # objects to visit, each with a prefix for fallback reasons

    def add_root(self, root: Any, origin: str = "") -> None:
        """Capture everything reachable from `root`. A new attribute name can expose more of a visited object."""
        self._worklist.append((root, origin))
        while self._worklist:
            while self._worklist:
                self._visit_object(*self._worklist.pop())
            for owner, name, is_attribute in list(self._find_used_attributes()):
                if (id(owner), name) not in self.locations:
                    self._add_location(owner, name, f"the attribute {name}: ", is_attribute)

    def may_use_attribute(self, attribute: str) -> bool:
        """Whether the user's code refers to an attribute named `attribute`."""
        return attribute in self._attribute_names

    def _add_location(
        self, owner: Any, key: Any, origin: str, is_attribute: bool = False, *, follow: bool = True
    ) -> Any:
        location = StateLocation(owner, key, is_attribute)
        self.locations.setdefault(location.identity, location)
        if len(self.locations) > MAX_LOCATIONS:
            raise FallbackError(
                f"{origin}the function references at least {len(self.locations):,} Python values through its globals, "
                f"closures and attributes, but the limit is {MAX_LOCATIONS:,}; it was exceeded in a "
                f"{type(owner).__name__}"
            )
        if follow and location.identity not in self.dynamic_inputs and id(location.value) not in self.visited:
            self._worklist.append((location.value, origin))
        return location.value

    def _visit_object(self, obj: Any, origin: str) -> None:
        if id(obj) in self.visited:
            return
        self.visited[id(obj)], cls = obj, type(obj)
        if isinstance(obj, str):
            self._attribute_names.add(obj)
        self._has_dynamic_names |= obj is getattr or obj is setattr
        is_builtin_method = (
            cls in (MethodDescriptorType, WrapperDescriptorType) and obj.__objclass__ in SUPPORTED_C_BASES
        )
        if obj is MISSING or is_immutable(obj) or is_pure(obj) or is_builtin_method or cls is MemberDescriptorType:
            pass
        elif isinstance(obj, Tensor):
            self._visit_tensor(obj, origin)
        elif cls is np.ndarray and obj.dtype.kind in "fiubcSU":
            if obj.nbytes > MAX_ARRAY_BYTES:
                hint = ": make it a Tensor" if is_real(obj.dtype) else ""
                raise FallbackError(
                    f"{origin}a captured NumPy array (shape={obj.shape}, dtype={obj.dtype}) of {obj.nbytes:,} bytes "
                    f"exceeds the limit of {MAX_ARRAY_BYTES:,}{hint}"
                )
            self.containers.append((obj, obj.copy()))
        elif cls is FunctionType:
            self._visit_function(obj, origin)
        elif cls is ModuleType:
            self._modules.append(obj)
            if not is_library_module(obj.__package__):  # `torchlike` names its modules as PyTorch does
                self.containers.append((vars(obj), dict(vars(obj))))
        elif isinstance(obj, type):
            self._visit_class(obj, origin, is_called=not issubclass(obj, Enum))
        elif (wrapped_objects := _get_wrapped_objects(obj)) is not None:
            self._worklist += [(wrapped, origin) for wrapped in wrapped_objects]
            if isinstance(obj, Compiled | partial):  # for user-defined attributes
                self.instances.append((obj, cls))
                self.containers.append((vars(obj), dict(vars(obj))))
        elif cls is set:
            self._worklist += [(item, origin) for item in obj]
            self.containers.append((obj, obj.copy()))
        else:
            self._visit_container(obj, origin)

    def _visit_container(self, obj: Any, origin: str) -> None:
        if isinstance(obj, FROZEN_TYPES):
            self._worklist += [(item, origin) for item in (obj.items() if isinstance(obj, Mapping) else obj)]
        elif isinstance(obj, (dict, *LIST_TYPES)):
            self.containers.append((obj, dict(obj) if isinstance(obj, dict) else list(obj)))
            for key in obj if isinstance(obj, dict) else range(len(obj)):
                self._worklist.append((key, origin))
                self._add_location(obj, key, origin)
            if isinstance(obj, defaultdict):
                self._add_location(obj, "default_factory", origin, is_attribute=True)
        if type(obj) not in (*FROZEN_TYPES, *CONTAINER_TYPES):
            if any(_is_c_type(base) and base not in SUPPORTED_C_BASES for base in type(obj).__mro__):
                raise FallbackError(origin + format_impurity_reason(describe_object(obj)))
            self._visit_class(type(obj), origin, is_called=False)
            self.instances.append((obj, type(obj)))
            if hasattr(obj, "__dict__"):
                self.containers.append((vars(obj), dict(vars(obj))))

    def _visit_tensor(self, tensor: Tensor, origin: str) -> None:
        self.tensors.append(tensor)
        self._worklist.append((get_leaf_hooks(tensor), origin))
        if getattr(tensor, "__dict__", None) or not is_library_module(type(tensor).__module__):
            self._visit_container(tensor, origin)
        elif hasattr(tensor, "__dict__"):
            self.containers.append((vars(tensor), {}))

    def _visit_class(self, cls: type, origin: str, is_called: bool) -> None:
        metaclass = type(cls)
        if (
            metaclass is not type
            and metaclass.__module__ not in TRUSTED_MODULES
            and not is_library_module(metaclass.__module__)
        ):
            raise FallbackError(origin + format_impurity_reason(f"the metaclass {metaclass.__name__}"))
        self.uses_structural_types |= "__subclasshook__" in vars(cls) and cls is not object
        if issubclass(cls, Enum):
            self._worklist += [(member, origin) for member in cls]
        for base in cls.__mro__:
            if base in (*BUILTIN_BASES, *Namespace.__mro__) or base.__module__ in TRUSTED_MODULES or is_pure(base):
                continue
            if _is_c_type(base):
                raise FallbackError(origin + format_impurity_reason(describe_object(cls)))
            self.member_names.setdefault(base, set(vars(base)))
            self.classes[base] = is_called or self.classes.get(base, False)

    def _visit_function(self, function: FunctionType, origin: str) -> None:
        code = function.__code__
        cells: dict[str, CellType] = dict(zip(code.co_freevars, function.__closure__ or ()))
        if is_library_module(function.__globals__.get("__name__")):  # its closure may hold user objects
            cell_values = [
                StateLocation(cell, "cell_contents", True).value for name, cell in cells.items() if name != "__class__"
            ]
            self._worklist += [(value, origin) for value in cell_values if not _is_library_helper(value)]
            return
        attribute_names, variable_uses, import_sites, catches_exceptions = find_references(code)
        self.catches_exceptions |= catches_exceptions
        self.code_objects |= {id(nested): nested for nested in walk_code_objects(code)}
        for nested, offset, line in import_sites:
            site = f"{code.co_filename}, line {line}: ", "an import statement runs: move it to the top of the file"
            self.impure_sites.setdefault(nested, {})[offset] = site
        self._attribute_names |= attribute_names
        self._add_location(function, "__code__", origin, is_attribute=True, follow=False)
        for name, parameter_count in ("__defaults__", code.co_argcount), ("__kwdefaults__", code.co_kwonlyargcount):
            if parameter_count:
                self._add_location(function, name, origin, is_attribute=True)
        if file_methods := attribute_names & {"tofile", "dump"}:
            raise FallbackError(
                f"{code.co_filename}: {code.co_name} uses an attribute named {min(file_methods)}, "
                "so it may write an array to a file"
            )
        self.instances.append((function, FunctionType))  # for function attributes
        self.containers.append((vars(function), dict(vars(function))))
        for use in variable_uses:
            name, is_cell = use.instruction.argval, use.instruction.opname.endswith("_DEREF")
            self._visit_variable(use, *((cells[name], "cell_contents") if is_cell else (function.__globals__, name)))

    def _visit_variable(self, use: VariableUse, owner: Any, key: str) -> None:
        origin, is_cell = use.origin, type(owner) is CellType
        value = self._add_location(owner, key, origin, is_cell, follow=False)
        if value is MISSING and not is_cell:
            value = getattr(builtins, key, None)
            if key == "print" and type(value) is BuiltinFunctionType:  # interception.py defers its calls
                self.uses_print = True
                self._attribute_names.add("name")  # which a tensor's text includes
                return
            if value is type and use.is_called:  # the monitor checks its argument
                self.calls_type = True
                return
            if not is_impure_foreign_callable(value):
                self._worklist.append((value, origin))
        for attribute in use.attributes:
            if type(value) is not ModuleType:
                break
            self._load_module_attribute(value, attribute, origin)
            owner, key, is_cell = vars(value), attribute, False  # only this attribute of the module is needed
            value = self._add_location(owner, key, origin, follow=False)
        if use.instruction.argval == "__class__":  # for `super()`
            self._visit_class(value, origin, is_called=False)
        elif is_impure_foreign_callable(value):
            site = origin, format_impurity_reason(describe_object(value))
            self.impure_sites.setdefault(use.code, {}).update({use.start_offset: site, use.instruction.offset: site})
        else:
            self._add_location(owner, key, origin, is_cell)

    def _load_module_attribute(self, module: ModuleType, name: str, origin: str) -> bool:
        """Return whether it exists. A lazy attribute is stored on first use, or always comes from `__getattr__`."""
        exists = hasattr(module, name)
        if exists and name not in vars(module) and not hasattr(ModuleType, name):
            self._add_location(vars(module), "__getattr__", origin)
        return exists

    def _find_used_attributes(self) -> Iterator[tuple[Any, str, bool]]:
        """Yield (owner, key, is_attribute) for each attribute that the code could use."""
        library_names = set().union(
            *(find_names_in_library_class(cls) for cls in self.classes if is_library_module(cls.__module__))
        )
        self._has_dynamic_names |= "__dict__" in self._attribute_names
        if "base" in self._attribute_names:  # `.base` exposes the rest of the memory of a view
            bases = [obj.base for obj, _ in self.containers if type(obj) is np.ndarray]
            self._worklist += [(base, "an array's base: ") for base in bases if id(base) not in self.visited]
        for module in self._modules:
            if self._has_dynamic_names and not is_library_module(module.__package__):
                accessors = [function.__name__ for function in (getattr, setattr) if id(function) in self.visited]
                accessors += ["__dict__"] if "__dict__" in self._attribute_names else []
                raise FallbackError(
                    f"the function refers to {' and '.join(accessors)}, so it could access any attribute of the "
                    f"module {module.__name__}"
                )
            origin = f"the module {module.__name__}: "
            yield from (
                (vars(module), name, False)
                for name in self._attribute_names
                if self._load_module_attribute(module, name, origin)
            )
        for cls in self.classes:
            yield from ((cls, name, True) for name in vars(cls) if self._is_member_used(cls, name, library_names))
        for obj, cls in self.instances:
            if issubclass(cls, Compiled | partial):
                names = [
                    name
                    for name in vars(obj)
                    if name[0] != "_" and (self._has_dynamic_names or name in self._attribute_names)
                ]
                yield from ((vars(obj), name, False) for name in names)
                continue
            # The methods of these classes are not analyzed.
            is_all_used = is_library_module(cls.__module__) or issubclass(cls, Namespace) or self._has_dynamic_names
            # A library base class may read attributes too: Module searches them for layers.
            is_searched = inherits_from_library(cls)
            for name, value in getattr(obj, "__dict__", {}).items():
                if (
                    is_all_used
                    or name in self._attribute_names
                    or (is_searched and (name in library_names or _contains_tensor_or_module(value)))
                ):
                    yield vars(obj), name, False
            for base in cls.__mro__:
                if not issubclass(Tensor, base):
                    yield from ((obj, name, True) for name in _get_slot_names(base))

    def _is_member_used(self, cls: type, name: str, library_names: set[str]) -> bool:
        """`library_names` are the attribute names that the library's methods use."""
        if is_library_module(cls.__module__):
            return name in self._attribute_names and name != "__dict__" and not issubclass(cls, Tensor)
        if name == "__eq__":  # only if the code compares values, since a dataclass's `__eq__` reads every field
            return name in self._attribute_names or self._has_dynamic_names
        if name.startswith("__"):  # Python calls special methods implicitly
            member = vars(cls)[name]
            function = getattr(member, "__func__", member)
            is_slot = isinstance(member, GetSetDescriptorType | MemberDescriptorType)
            is_method = hasattr(type(member), "__get__") or (callable(member) and not _is_c_type(type(member)))
            is_method = is_method or isinstance(member, MethodType | partial)
            is_user_method = is_method and not (is_slot or _is_from_enum(function))
            return is_user_method and name not in UNUSED_METHODS and (self.classes[cls] or name not in CONSTRUCTORS)
        return (
            name in self._attribute_names or name in library_names or (self._has_dynamic_names and name != "_abc_impl")
        )


def get_leaf_hooks(tensor: Tensor) -> Any:
    """Return the hooks of a leaf. Those of a non-leaf belong to its graph, which a compiled function never enters."""
    node = tensor._node
    return node.hooks if node is not None and node.op is None else None


def _is_c_type(cls: type) -> bool:
    if is_library_module(cls.__module__) or cls.__module__ in TRUSTED_MODULES:
        return False
    return bool(cls.__flags__ & IMMUTABLE_TYPE_FLAG) or cls.__module__ == "builtins"


def _get_slot_names(cls: type) -> list[str]:
    return [name for name, member in vars(cls).items() if type(member) is MemberDescriptorType and name[:2] != "__"]


def _get_wrapped_objects(obj: Any) -> tuple[Any, ...] | None:
    """Return the objects that an immutable wrapper refers to, or None if `obj` is not such a wrapper."""
    if isinstance(obj, MethodType):
        return obj.__func__, obj.__self__
    if type(obj) is ref:
        return (obj(),)
    if isinstance(obj, partial):
        return obj.func, obj.args, obj.keywords
    if isinstance(obj, property):
        return obj.fget, obj.fset
    if isinstance(obj, slice):
        return obj.start, obj.stop, obj.step
    if isinstance(obj, staticmethod | classmethod | Compiled):
        return (obj.__wrapped__,)
    return () if type(obj).__name__ == "_tuplegetter" else None


def _is_from_enum(function: Any) -> bool:
    """The enum module copies some of its methods into each Enum class."""
    return getattr(function, "__module__", None) == "enum"


def _is_library_helper(value: Any) -> bool:
    """Whether `value`, from a library closure, is a Signature or a library function without a closure."""
    if isinstance(value, Signature):
        return True
    return (
        isinstance(value, FunctionType)
        and is_library_module(value.__globals__.get("__name__"))
        and not value.__closure__
    )


def _contains_tensor_or_module(value: Any, depth: int = 8) -> bool:
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes | range):
        items = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and any(_contains_tensor_or_module(item, depth - 1) for item in items)
    return isinstance(value, Tensor) or (callable(value) and inherits_from_library(type(value)))
