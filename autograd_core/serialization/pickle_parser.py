"""Parsing a pickle into inert data. Nothing is imported, called or hashed, so the pickle cannot run code.

A pickle is a program for a stack machine. Where `pickle.load` would import a name or call it, this machine records a
`Global` or a `Call`, and the caller decides which of those to construct.
"""

import pickletools
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import IO, Any

LITERAL_OPCODES = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT",
    "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
CONSTANT_OPCODES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class Global:
    """A class, function or constant, by its qualified name."""

    name: str


@dataclass(eq=False, repr=False)
class Call:
    """The object that `function(*arguments)` would return, and what the pickle then adds to it."""

    function: Any
    arguments: Any = ()
    items: list[Any] = field(default_factory=list)  # the elements of a list or set; alternating keys and values
    state: Any = None


@dataclass(eq=False, repr=False)
class Reference:
    """A persistent ID, which refers to data outside the pickle."""

    identifier: Any


def parse_pickle(file: IO[bytes], max_size: int) -> tuple[Any, list[Reference]]:
    """Read one pickle from `file`, and return its value and the references in it.

    A malformed pickle raises ValueError, LookupError, TypeError or AttributeError. No read exceeds `max_size` bytes.
    """
    stream: Any = SimpleNamespace(read=lambda size: file.read(min(size, max_size)), readline=file.readline)
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []  # MARK starts a new stack, whose contents a later opcode consumes
    memo: dict[Any, Any] = {}
    references = []
    for opcode, argument, _ in pickletools.genops(stream):
        match name := opcode.name:
            case _ if name in LITERAL_OPCODES:
                stack.append(argument)
            case _ if name in CONSTANT_OPCODES:
                stack.append(CONSTANT_OPCODES[name])
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                outer_stacks.append(stack)
                stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(_pop_values(stack, int(name[-1]))))
            case "EMPTY_LIST" | "EMPTY_DICT" | "EMPTY_SET":
                stack.append(Call(Global(f"builtins.{name.removeprefix('EMPTY_').lower()}")))
            case "TUPLE" | "FROZENSET":
                values, stack = tuple(stack), outer_stacks.pop()
                stack.append(values if name == "TUPLE" else Call(Global("builtins.frozenset"), (values,)))
            case "APPEND" | "SETITEM":
                items = _pop_values(stack, 1 if name == "APPEND" else 2)
                stack[-1].items += items
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                items, stack = stack, outer_stacks.pop()
                stack[-1].items += items
            case "GLOBAL":
                stack.append(Global(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Global(".".join(part[:200] for part in _pop_values(stack, 2))))
            case "REDUCE" | "NEWOBJ":
                stack.append(Call(*_pop_values(stack, 2)))
            case "NEWOBJ_EX":
                function, *arguments = _pop_values(stack, 3)
                stack.append(Call(function, tuple(arguments)))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "BINPERSID":
                references.append(Reference(stack.pop()))
                stack.append(references[-1])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"the pickle opcode {name} is not supported")
    return stack.pop(), references


def _pop_values(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]
