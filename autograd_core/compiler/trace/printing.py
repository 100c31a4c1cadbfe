"""Defers `print`, and the formatting of traced numbers in its arguments, until a replay has run its program."""

from __future__ import annotations

import dis
import operator
import re
import sys
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from autograd_core.backends.trace_state import compile_state
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.compiler.trace.purity import describe_object, is_immutable, is_library_module
from autograd_core.compiler.trace.tensor_inputs import OUTER_GRAPH
from autograd_core.graph import Node, make_node
from autograd_core.tensors import Tensor, wrap_value

if TYPE_CHECKING:
    from autograd_core.compiler.trace.captured_state import CapturedState
    from autograd_core.compiler.trace.trace import Trace

FORMATTED_REASON = "a traced value is formatted as text: do that in the arguments of print, or return the value"
CONVERSION = re.compile(r"%(?:\([^)]*\))?([-+ #0]*\d*(?:\.\d*)?[a-zA-Z%])")  # as in "%8.3f" % x
MIN_SENTINEL_EXPONENT = 200  # any conversion of such a power of 10 gives a text that identifies it


class DeferredCall(NamedTuple):
    """A call that a replay makes after its program. The arguments may include proxies and other deferred calls."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] | None = None


class PrintRecorder:
    """A formatted number is a placeholder string until `print` receives it, so no other code may see that string."""

    def __init__(self, trace: Trace, state: CapturedState) -> None:
        self.trace, self.state = trace, state
        self.calls: list[DeferredCall] = []
        self.placeholders: dict[str, DeferredCall] = {}  # those that have not been printed yet
        # Likewise, by exponent: the number, and each conversion that may apply to it, with a pattern for its text.
        self.sentinels: dict[int, tuple[Proxy, list[tuple[str, str]]]] = {}

    def format_number(self, number: Proxy, spec: str) -> str:
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name == "__format__" and is_library_module(frame.f_globals.get("__name__")):
            frame = frame.f_back
        if not number.instruction.is_number or not _is_in_print_arguments(frame):
            raise self.trace.make_fallback_error(FORMATTED_REASON)
        format(number.value, spec)  # raises for an invalid `spec`
        return self._make_placeholder(format, number, spec)

    def try_make_sentinel(self, number: Proxy, cls: type) -> Any:
        """`"%f" % number` takes only a real number. In the arguments of `print` it gets one that marks its position."""
        frame: Any = sys._getframe(1)
        while is_library_module(frame.f_globals.get("__name__")) and frame.f_back is not None:
            frame = frame.f_back
        is_traced = compile_state.trace is self.trace and id(frame.f_code) in self.state.code_objects
        if not (is_traced and self.state.uses_print and number.instruction.is_number):
            return None
        if (template := _find_percent_template(frame)) is None or not _is_in_print_arguments(frame):
            return None
        exponent = next(x for x in count(MIN_SENTINEL_EXPONENT) if x not in self.sentinels)
        sentinel = cls(10**exponent)
        parts, patterns = CONVERSION.split(template), []
        for before, spec, after in zip(parts[::2], parts[1::2], parts[2::2]):
            if spec[-1] in ("diu" if cls is int else "eEfFgG"):
                before, text, after = map(re.escape, (before, f"%{spec}" % sentinel, after))
                patterns.append((f"%{spec}", rf"{before}(?<![\d.])({text})(?!\.?\d){after}"))
        self.sentinels[exponent] = number, patterns
        return sentinel

    def _replace_sentinels(self, text: str) -> str:
        for exponent, (number, patterns) in list(self.sentinels.items()):
            matches = {(spec, *match.span(1)) for spec, pattern in patterns for match in re.finditer(pattern, text)}
            if len(matches) == 1:  # otherwise it stays in `sentinels`, which aborts the trace
                ((spec, start, end),) = matches
                text = text[:start] + self._make_placeholder(operator.mod, spec, number) + text[end:]
                del self.sentinels[exponent]
        return text

    def _make_placeholder(self, function: Callable[..., str], *arguments: Any) -> str:
        deferred = DeferredCall(function, arguments)
        self.placeholders[placeholder := f"\0{id(deferred)}\0"] = deferred
        return placeholder

    def record_print(self, real_print: Callable[..., None], /, *arguments: Any, **keywords: Any) -> None:
        if compile_state.trace is not self.trace or id(sys._getframe(1).f_code) not in self.state.code_objects:
            return real_print(*arguments, **keywords)  # from another thread, or a debugger
        if keywords.get("file") is not None:
            raise self.trace.make_fallback_error("print is given a file: write to it outside the function")
        options = {name: self._defer_argument(value) for name, value in keywords.items()}
        self.calls.append(DeferredCall(_call_print, tuple(map(self._defer_argument, arguments)), options))

    def _defer_argument(self, x: Any) -> Any:
        if type(x) is str:
            text = self._replace_sentinels(x)
            parts = [self.placeholders.pop(part, part) for part in re.split("(\0[0-9]+\0)", text)]
            return DeferredCall(_join_text, tuple(parts))
        if type(x) is Proxy or is_immutable(x) or (isinstance(x, tuple) and all(map(is_immutable, x))):
            return x
        if type(x).__repr__ is Tensor.__repr__ and getattr(x._node, "op", None) is not OUTER_GRAPH:
            node = x._node and make_node(x._node.op, (), (), x.shape, x.dtype)  # the text names the op
            return DeferredCall(_make_printable, (self.trace.to_proxy(x._value), node, x.name))
        raise self.trace.make_fallback_error(f"print is given {describe_object(x)}: print it outside the function")


def _call_print(*arguments: Any, **keywords: Any) -> None:
    print(*arguments, **keywords)


def _join_text(*parts: str) -> str:
    return "".join(parts)


def _make_printable(value: Any, node: Node | None, name: str | None) -> Tensor:
    tensor = wrap_value(value, node)
    tensor._name = name
    return tensor


def _find_source_spans(frame: FrameType) -> tuple[list[dis.Instruction], dict[int, Any]]:
    """Return the instructions that have a source position and, by offset, their start and end as (line, column)."""
    instructions = [x for x in dis.get_instructions(frame.f_code) if x.positions and None not in x.positions]
    return instructions, {x.offset: (x.positions[::2], x.positions[1::2]) for x in instructions}  # type: ignore[index]


def _find_percent_template(frame: FrameType) -> str | None:
    """Return the string literal that is the left operand of the current instruction, if that is `%`."""
    instructions, spans = _find_source_spans(frame)
    start, _ = spans.get(frame.f_lasti, (None, None))
    match [x for x in instructions if x.offset <= frame.f_lasti and spans[x.offset][0] == start]:
        case [*prefixes, left, operation] if operation.argrepr == "%" and type(left.argval) is str:
            is_literal = left.opname == "LOAD_CONST" and all(x.opname == "EXTENDED_ARG" for x in prefixes)
            return left.argval if is_literal else None
    return None


def _is_in_print_arguments(frame: FrameType) -> bool:
    """Whether the result of the current instruction is only concatenated, and then passed to `print`."""
    instructions, spans = _find_source_spans(frame)
    print_starts = {spans[x.offset][0] for x in instructions if (x.opname, x.argval) == ("LOAD_GLOBAL", "print")}
    if frame.f_lasti not in spans:
        return False
    start, end = spans[frame.f_lasti]
    for x in instructions:  # an expression's instruction follows those of its operands, and its span contains theirs
        other_start, other_end = spans[x.offset]
        is_enclosing = x.offset > frame.f_lasti and other_start <= start and end <= other_end
        if is_enclosing and x.opname != "BUILD_STRING" and (x.opname, x.argrepr) != ("BINARY_OP", "+"):
            return other_start in print_starts
    return False
