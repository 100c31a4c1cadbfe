"""During a trace, replaces C functions that cannot take a proxy: `math`'s are recorded, and `print` is deferred."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from autograd_core.backends.trace_state import compile_state
from autograd_core.compiler.ir import MATH_FUNCTIONS, make_internal_op
from autograd_core.compiler.trace.printing import FORMATTED_REASON, DeferredCall, PrintRecorder
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.op import NUMBER_TYPES

if TYPE_CHECKING:
    from autograd_core.compiler.trace.captured_state import CapturedState
    from autograd_core.compiler.trace.trace import Trace


def _record_math(trace: Trace, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    is_traced = compile_state.trace is trace and Proxy in map(type, arguments) and not keywords
    if not is_traced or not all(x.__class__ in NUMBER_TYPES for x in arguments):
        return function(*arguments, **keywords)
    result = trace.record_op(make_internal_op(function.__name__, function), arguments)
    return trace.guard_value(result) if result.__class__ is bool else result


@contextmanager
def intercept_functions(trace: Trace, state: CapturedState) -> Iterator[list[DeferredCall]]:
    """Yield the calls of `print`. The replacements pass other threads' calls on to the originals."""
    recorder = PrintRecorder(trace, state)
    replacements = [(math, function.__name__, partial(_record_math, trace)) for function in MATH_FUNCTIONS]
    replacements += [(builtins, "print", partial(recorder.record_print))] if state.uses_print else []
    with ExitStack() as stack:
        stack.callback(setattr, trace, "print_recorder", None)
        trace.print_recorder = recorder
        for module, name, replacement in replacements:
            stack.callback(setattr, module, name, original := getattr(module, name))
            setattr(module, name, partial(replacement, original))
        yield recorder.calls
    if recorder.placeholders or recorder.sentinels:
        raise trace.make_fallback_error(FORMATTED_REASON)
