"""Purity analysis. A replay may replace a call of a function only if all the code that it can reach is pure."""

import builtins
import dis
import math
import operator
import sys
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import accumulate, chain, pairwise, product
from logging import Logger
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autograd_core.devices import device
from autograd_core.eager.generator import Generator
from autograd_core.modes import is_grad_enabled
from autograd_core.op import Op

IMMUTABLE_TYPES = {
    type(None),
    type(...),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
}  # a subclass could have attributes

_PURE_BUILTINS = (
    "abs all any bool callable dict divmod enumerate filter float frozenset getattr hasattr int isinstance "
)
_PURE_BUILTINS += (
    "issubclass iter len list map max min next object pow range reversed round set setattr slice sorted str "
)
_PURE_BUILTINS += "sum super tuple zip"
FROZEN_TYPES = (tuple, frozenset, getattr(builtins, "frozendict", tuple))  # frozendict is new in Python 3.15
_PURE_IDS = {
    *(id(getattr(builtins, name)) for name in _PURE_BUILTINS.split()),
    *map(id, (accumulate, chain, pairwise, product, reduce, *FROZEN_TYPES)),
    id(tuple.__new__),  # which creates a named tuple
}
_PURE_IDS |= {id(value) for module in (math, operator) for value in vars(module).values() if callable(value)}
_PURE_IDS |= {id(NotImplemented), id(is_grad_enabled)}  # grad mode has its own guard
_PURE_IDS -= {id(operator.attrgetter), id(operator.methodcaller)}
_IMPURE_NUMPY_PREFIXES = (
    "load",
    "save",
    "fromfile",
    "fromregex",
    "genfromtxt",
    "memmap",
    "set",
    "show",
    "info",
    "test",
)


def is_immutable(obj: Any) -> bool:
    """Whether `obj` is immutable. A Generator counts, because the program itself advances its state."""
    is_scalar = isinstance(obj, np.generic) and not isinstance(obj, np.void)  # np.void is a view of its array
    return type(obj) in IMMUTABLE_TYPES or is_scalar or isinstance(obj, np.dtype | device | Op | Generator)


def is_library_module(module: Any) -> bool:
    """Whether the name `module` is in this library, whose code calls `run_eagerly` before any side effect."""
    return str(module).partition(".")[0] in ("autograd_core", "nn")


def inherits_from_library(cls: type) -> bool:
    """Whether `cls` or one of its base classes is defined in this library."""
    return any(is_library_module(base.__module__) for base in cls.__mro__)


def is_pure(obj: Any) -> bool:
    """Whether `obj` is a function or class of Python or NumPy that is known to be pure."""
    if id(obj) in _PURE_IDS or isinstance(obj, np.ufunc):
        return True
    if isinstance(obj, type) and obj.__module__ == "builtins" and issubclass(obj, BaseException):
        return True
    if not callable(obj) or hasattr(type(obj), "__getattr__"):  # reading an attribute would run `__getattr__`
        return False
    module, name = getattr(obj, "__module__", None), getattr(obj, "__name__", None)
    if module not in ("numpy", "numpy.linalg") or not isinstance(name, str) or name.startswith(_IMPURE_NUMPY_PREFIXES):
        return False
    return getattr(sys.modules[module], name, None) is obj


def format_impurity_reason(subject: str) -> str:
    return f"{subject} may have side effects, or return a different result on each call: use it outside the function"


def describe_object(obj: Any) -> str:
    if isinstance(obj, ModuleType | BuiltinFunctionType | type):
        return obj.__name__
    return (callable(obj) and getattr(obj, "__qualname__", None)) or f"a {type(obj).__name__}"


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and, recursively, the code of the functions defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


class VariableUse(NamedTuple):
    """An instruction that uses a global or a free variable, with the attributes after it, as in `name.a.b`."""

    code: CodeType
    instruction: dis.Instruction
    start_offset: int  # of its first EXTENDED_ARG
    attributes: list[str]

    @property
    def origin(self) -> str:
        return f"{self.code.co_filename}, line {self.instruction.positions.lineno or 0}: "  # type: ignore[union-attr]

    @property
    def is_called(self) -> bool:
        """Whether it loads a global only to call it, for which the argument's lowest bit is set."""
        return self.instruction.opname == "LOAD_GLOBAL" and (self.instruction.arg or 0) & 1 == 1 and not self.attributes


class CodeReferences(NamedTuple):
    """What a code object refers to, according to its bytecode."""

    attribute_names: set[str]
    variable_uses: list[VariableUse]
    import_sites: list[tuple[CodeType, int, int]]  # the code, the offset and the line of each import
    catches_exceptions: bool  # it has a `try`, or is an `__exit__` method


@lru_cache(maxsize=1024)
def find_references(code: CodeType) -> CodeReferences:
    names, uses, import_sites, opnames = set(), [], [], list[str]()
    for code_object in walk_code_objects(code):
        attributes: list[str] | None = None
        for instruction in dis.get_instructions(code_object):
            opname, name = instruction.opname, instruction.argval
            if opnames[-1:] != ["EXTENDED_ARG"]:
                start_offset = instruction.offset
            opnames.append(opname)
            if opname == "CONTAINS_OP" or (opname == "COMPARE_OP" and name in ("==", "!=")):
                names.add("__eq__")
            if opname == "IMPORT_NAME":
                line = instruction.positions.lineno or 0  # type: ignore[union-attr]
                import_sites += [(code_object, offset, line) for offset in (start_offset, instruction.offset)]
            if opname == "MATCH_CLASS":  # a class pattern reads attributes whose names are constants
                names.add("__dict__")
            if opname.endswith(("_ATTR", "_METHOD")):
                names.add(name)
                if attributes is not None:
                    attributes.append(name)
            elif opname.endswith(("_GLOBAL", "_NAME")) or (opname.endswith("_DEREF") and name in code.co_freevars):
                uses.append(VariableUse(code_object, instruction, start_offset, attributes := []))
            elif opname != "EXTENDED_ARG":
                attributes = None
    has_try = opnames.count("PUSH_EXC_INFO") > opnames.count("WITH_EXCEPT_START")
    return CodeReferences(names, uses, import_sites, has_try or code.co_name == "__exit__")


def is_impure_foreign_callable(obj: Any) -> bool:
    """Whether `obj` is a C function, a standard library function or a logger, and is not known to be pure."""
    if not callable(obj) and not isinstance(obj, Logger):
        return False
    module = obj.__module__ if isinstance(obj, FunctionType) else type(getattr(obj, "__self__", obj)).__module__
    is_foreign = isinstance(obj, BuiltinFunctionType) or str(module).startswith("numpy.random")
    is_standard = isinstance(obj, FunctionType | Logger) and str(module).partition(".")[0] in sys.stdlib_module_names
    return (is_foreign or is_standard) and not is_pure(obj) and not hasattr(obj, "__wrapped__")


@cache
def find_names_in_library_class(cls: type) -> set[str]:
    """Return the names that `cls` defines, and the attribute names that its methods refer to."""
    functions = [getattr(member, "fget", member) for member in vars(cls).values()]
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    # Not its alternative constructors, or a model's own `from_pretrained` would count as an override of Embedding's.
    names = {name for name, member in vars(cls).items() if not isinstance(member, classmethod)}
    return names.union(*(find_references(code).attribute_names for code in codes))
