"""A trace session runs the function once on proxies, records its side effects, and then rolls them back.

It produces a Program, the Guards that a replay checks before it, and the Effects that a replay applies after it.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from contextvars import copy_context
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import disable_formula_codegen
from autograd_core.backends.trace_state import FallbackError, compile_state
from autograd_core.backprop.backward import end_hooks
from autograd_core.compiler.code_writer import CodeWriter
from autograd_core.compiler.ir import Program
from autograd_core.compiler.trace.captured_state import CapturedState
from autograd_core.compiler.trace.effects import Effects
from autograd_core.compiler.trace.guards import Guards
from autograd_core.compiler.trace.interception import intercept_functions
from autograd_core.compiler.trace.monitor import monitor_trace
from autograd_core.compiler.trace.printing import DeferredCall
from autograd_core.compiler.trace.snapshot import MISSING, LocationId
from autograd_core.compiler.trace.trace import Trace
from autograd_core.dtypes import get_default_dtype
from autograd_core.graph import tick
from autograd_core.modes import is_grad_enabled, module_training, recomputing

MODE_NAMES: dict[Callable[[], Any], str] = {  # keyed by the getter of each mode
    is_grad_enabled: "grad mode",
    get_default_dtype: "the default dtype",
    recomputing.get: "recomputing",
    module_training.get: "module_training",
}


class TraceSession:
    """`dynamic_inputs` identifies the locations and arguments whose numbers and tensors are inputs, not constants."""

    def __init__(self, dynamic_inputs: Container[LocationId]) -> None:
        self.trace = Trace(root_code=TraceSession.trace_function.__code__)
        self.state, self.writer = CapturedState(dynamic_inputs), CodeWriter()
        self.modes = {get_mode: get_mode() for get_mode in MODE_NAMES}
        self.program = Program(self.trace.steps, [])

    def trace_function(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        state = self.state
        try:
            state.add_root(function)
            state.add_root(end_hooks)
            self.guards = guards = Guards(self.trace, state, self.writer, arguments, keywords)
        except Exception as error:  # inspecting an object can run user code
            raise FallbackError(f"analyzing the captured state raised {type(error).__name__}: {error}") from error
        if state.catches_exceptions and state.impure_sites:  # the code could continue after the monitor aborts it
            raise FallbackError("".join(min(site for sites in state.impure_sites.values() for site in sites.values())))
        try:
            self._install_substitutes()
            compile_state.trace, start_sequence_number = self.trace, tick()
            with disable_formula_codegen(), np.errstate(all="ignore"):
                result, prints = copy_context().run(self._call_function, function)
                self.effects = Effects(guards, self.program, result, prints, start_sequence_number)
        except Exception as error:  # if the function itself raised it, the eager call will raise it again
            reason = f"tracing raised {type(error).__name__}: {error}"
            raise self.trace.fallback_error or FallbackError(reason) from error
        finally:
            try:
                self._restore_state()
            except KeyboardInterrupt:  # finish the rollback, or proxies would remain in the user's objects
                self._restore_state()
                raise

    def _install_substitutes(self) -> None:
        slots_by_id: dict[int, dict[str, Any]] = {}
        compile_state.thread_local_slots = slots_by_id
        for tensor_input in self.guards.tensor_inputs:
            tensor_input.install_proxy(slots_by_id)
        for location, (substitute, _) in self.guards.substitutes.items():
            if substitute is not MISSING:
                location.write_value(substitute)

    def _restore_state(self) -> None:
        compile_state.trace = None
        for tensor_input in self.guards.tensor_inputs:
            tensor_input.restore_tensor()
        compile_state.thread_local_slots = None
        self.state.restore_objects()
        for generator, initial_state in self.trace.generator_states.items():
            generator.raw_state = initial_state
        self.trace.close()

    def _call_function(self, function: Callable[..., Any]) -> tuple[Any, list[DeferredCall]]:
        with intercept_functions(self.trace, self.state) as prints, monitor_trace(self.guards):
            result = function(*self.guards.arguments, **self.guards.keywords)
        if self.trace.fallback_error:
            raise self.trace.fallback_error
        if any(get_mode() != initial_value for get_mode, initial_value in self.modes.items()):
            changes = [
                f"{MODE_NAMES[get_mode]} from {initial_value} to {get_mode()}"
                for get_mode, initial_value in self.modes.items()
                if get_mode() != initial_value
            ]
            raise FallbackError(f"the function changes a global mode and does not restore it: {', '.join(changes)}")
        return result, prints
