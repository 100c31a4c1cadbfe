"""Monitors the Python code that runs during a trace, and aborts the trace at any code that the static analysis missed.

It uses `sys.monitoring`, which does not interfere with the `sys.settrace` hook of a debugger or a coverage tool.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from sys import monitoring
from types import CodeType
from typing import Any

from autograd_core.backends.trace_state import FallbackError, compile_state, run_eagerly
from autograd_core.compiler.trace.guards import AppendOnlyList, Guards
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.compiler.trace.purity import is_library_module

UNRESERVED_TOOL_IDS = 3, 4
TRUSTED_PACKAGES = sys.stdlib_module_names | {"numpy"}  # purity.py decides which of their functions may be referenced
EVENTS = monitoring.events


class Monitor:
    def __init__(self, guards: Guards) -> None:
        self.state = state = guards.state
        self.trace, self.tensor_inputs = guards.trace, guards.tensor_inputs
        # A proxy has the methods of both an array and a number, which these functions would reveal.
        self.introspection_functions = [hasattr, getattr, type, *[isinstance] * state.uses_structural_types]
        self.impure_sites = {key: state.impure_sites.get(code, {}) for key, code in state.code_objects.items()}

    def check_instruction(self, code: CodeType, offset: int) -> None:
        """Abort the trace just before an impure function is loaded, so that it affects only the calls that reach it."""
        if compile_state.trace is self.trace and (site := self.impure_sites[id(code)].get(offset)):
            run_eagerly(site[1])

    def check_function_entry(self, code: CodeType, offset: int) -> Any:
        frame: Any = sys._getframe(1)
        module = str(frame.f_globals.get("__name__"))
        if is_library_module(module):
            return monitoring.DISABLE
        if id(code) in self.state.code_objects:
            return None
        caller = frame.f_back
        if compile_state.trace is not self.trace or caller is None or module.partition(".")[0] in TRUSTED_PACKAGES:
            return None
        # Calls from the engine are exempt: it calls only VJPs, which are pure by contract, and other packages.
        caller_module = str(caller.f_globals.get("__name__"))
        must_be_analyzed = id(caller.f_code) in self.state.code_objects or caller_module.startswith("nn.")
        if must_be_analyzed and code.co_name != "__del__":
            run_eagerly(f"{code.co_qualname} is called in a way that the compiler cannot follow")
        return None

    def check_call(self, code: CodeType, offset: int, function: Any, first_argument: Any) -> None:
        if compile_state.trace is not self.trace:
            return
        is_proxy = type(first_argument) is Proxy and first_argument.is_user_value
        if is_proxy and any(function is other for other in self.introspection_functions):
            run_eagerly(f"{function.__name__} is applied to a NumPy array, or to a number that changes between calls")
        if function is type:
            cls = type(first_argument)
            is_replaced = any(x.tensor is first_argument and x.cls is not cls for x in self.tensor_inputs)
            if is_replaced or issubclass(cls, AppendOnlyList | str):
                run_eagerly("type is applied to a string, a view, or a captured tensor or list: use isinstance")


def _acquire_tool_id() -> int:
    for tool_id in UNRESERVED_TOOL_IDS:
        with suppress(ValueError):
            monitoring.use_tool_id(tool_id, "autograd_core.compile")
            return tool_id
    raise FallbackError(f"the sys.monitoring tool ids {UNRESERVED_TOOL_IDS} are in use by other tools")


@contextmanager
def monitor_trace(guards: Guards) -> Iterator[None]:
    monitor, tool_id = Monitor(guards), _acquire_tool_id()
    callbacks: dict[int, Any] = {
        EVENTS.PY_START: monitor.check_function_entry,
        EVENTS.INSTRUCTION: monitor.check_instruction,
        EVENTS.CALL: monitor.check_call,
    }
    with ExitStack() as stack:
        stack.callback(monitoring.free_tool_id, tool_id)
        for event, callback in callbacks.items():
            stack.callback(monitoring.register_callback, tool_id, event, None)
            monitoring.register_callback(tool_id, event, callback)
        for key, code in guards.state.code_objects.items():
            stack.callback(monitoring.set_local_events, tool_id, code, 0)
            monitoring.set_local_events(
                tool_id, code, EVENTS.CALL | EVENTS.INSTRUCTION * bool(monitor.impure_sites[key])
            )
        stack.callback(monitoring.set_events, tool_id, 0)
        monitoring.set_events(tool_id, EVENTS.PY_START)
        yield
