"""The compilation pipeline: trace one call, simplify the program, and hand it to a backend."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from autograd_core.backends.trace_state import FallbackError
from autograd_core.compiler.cpu.backend import CpuBackend
from autograd_core.compiler.cuda.backend import CudaBackend
from autograd_core.compiler.ir import Program
from autograd_core.compiler.passes.simplify import simplify_program
from autograd_core.compiler.runtime.executable import Executable
from autograd_core.compiler.trace.effects import MutationError
from autograd_core.compiler.trace.guards import ARGUMENTS_ID, can_be_input
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.compiler.trace.snapshot import LocationId, StateLocation, is_same_value
from autograd_core.transforms.pytree import tree_leaves

MAX_TRACE_ATTEMPTS = 4  # each attempt may find more values that the function mutates
_trace_lock = threading.RLock()  # two functions may capture the same tensors


class Backend(Protocol):
    """Compiles the programs of one function for one device. The executables share the backend's temporary memory."""

    def build_executable(self, session: TraceSession, program: Program, passes: dict[str, Any]) -> Executable:
        """Compile the simplified `program`. Its text after each pass is added to `passes`."""


class Pipeline:
    """Compiles calls of one function, and promotes values that change between calls from constants to inputs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._cpu_backend: Backend = CpuBackend()
        self._cuda_backend: Backend = CudaBackend()
        self.dynamic_inputs: dict[LocationId, Any] = {}  # the values keep each owner alive, so its id is not reused
        self._previous_locations: list[StateLocation] = []
        self._previous_numbers: dict[Any, Any] = {}  # by argument position or keyword

    def compile_call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Executable:
        self._promote_changed_values({**dict(enumerate(arguments)), **keywords})
        with _trace_lock:
            had_dynamic_inputs = bool(self.dynamic_inputs)
            try:
                session = self._trace_call(arguments, keywords)
            except FallbackError as error:
                if not had_dynamic_inputs or isinstance(error, MutationError):
                    raise
                self.dynamic_inputs = {}  # the function may need one of them as a Python number
                try:
                    session = self._trace_call(arguments, keywords)
                except FallbackError:
                    raise error from None
        return self._run_passes(session)

    def _promote_changed_values(self, arguments: dict[Any, Any]) -> None:
        numbers = {key: _extract_numbers(value) for key, value in arguments.items()}
        for key, old in self._previous_numbers.items():
            if not is_same_value(numbers.get(key, old), old):
                self.dynamic_inputs[ARGUMENTS_ID, key] = None
        for location in self._previous_locations:
            old, new = location.value, location.read_value()
            if not is_same_value(new, old) and can_be_input(old) and can_be_input(new):
                self.dynamic_inputs[location.identity] = location.owner
        self._previous_numbers = numbers

    def _trace_call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> TraceSession:
        for remaining_attempts in reversed(range(MAX_TRACE_ATTEMPTS)):
            session = TraceSession(self.dynamic_inputs)
            try:
                session.trace_function(self.function, arguments, keywords)
                break
            except MutationError as error:
                if not (error.locations and remaining_attempts):
                    raise
                self.dynamic_inputs |= {location.identity: location.owner for location in error.locations}
        locations = session.state.locations
        self.dynamic_inputs = {
            key: owner for key, owner in self.dynamic_inputs.items() if key in locations or key[0] == ARGUMENTS_ID
        }
        self._previous_locations = [location for key, location in locations.items() if key not in self.dynamic_inputs]
        return session

    def _run_passes(self, session: TraceSession) -> Executable:
        simplified = simplify_program(session.program)
        passes: dict[str, Any] = {"trace": str(session.program), "simplify": str(simplified)}
        session.program.steps.clear()
        is_cuda = any(instruction.is_cuda for instruction in simplified.steps)
        return (self._cuda_backend if is_cuda else self._cpu_backend).build_executable(session, simplified, passes)


def _extract_numbers(value: Any) -> Any:
    """Return the leaves of `value`, with None for each that is not a number."""
    return tuple(leaf if isinstance(leaf, int | float | np.number) else None for leaf in tree_leaves(value))
