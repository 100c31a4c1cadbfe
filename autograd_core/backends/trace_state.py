"""The thread-local state of `compile`, and the interface through which the engine takes part in a trace."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np


class FallbackError(BaseException):
    """Aborts a trace, so that the call runs eagerly. Not an Exception, so that traced code does not catch it."""


class TraceProtocol(Protocol):
    """The members of `compiler.trace.trace.Trace` that the engine uses. The engine may not import the compiler."""

    freed_nodes: set[Any]  # graph nodes that a backward pass without `retain_graph` has visited

    def apply_op(self, op: Any, *operands: Any) -> Any:
        """Trace `op(*operands)`, where the operands are raw values and proxies."""

    def record_call(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        """Record a function of raw arrays as one instruction. Return None if the caller must run it instead."""

    def record_random(self, method: Callable[..., Any], generator: Any, *arguments: Any) -> Any:
        """Record the random draw `method(generator, *arguments)`."""

    def record_collective(self, function: Callable[[np.ndarray], np.ndarray], x: Any) -> Any:
        """Record `function(x)`, which communicates with other processes, without running it."""

    def check_gradient_targets(self, roots: list[Any], targets: set[Any]) -> None:
        """Abort if a path from the nodes `roots` to `targets` could run through a graph outside the trace."""

    def optimize_graph(self, roots: Iterable[Any]) -> None:
        """Rewrite the ancestors of the nodes `roots`, before a first-order backward pass over them."""

    def to_proxy(self, value: Any) -> Any:
        """Return `value` as a proxy, even if it is a constant."""

    def make_fallback_error(self, reason: str) -> FallbackError:
        """Return the exception that aborts this trace."""


class CompileState(threading.local):
    trace: TraceProtocol | None = None  # while a function is traced, it records each op
    # While a function is traced: by tensor id, the slot values that this thread sees in each captured tensor.
    thread_local_slots: dict[int, dict[str, Any]] | None = None
    recording: Any = None  # while a program is lowered, it records kernel launches, which do not run
    formula_codegen_disabled = False  # set when results are needed only once, so that code generation would not pay


compile_state = CompileState()


def run_eagerly(reason: str) -> None:
    """Make the compiled function that is being traced fall back to eager execution.

    Call it before a side effect that a compiled program could not repeat. Outside a trace it does nothing.

    Args:
        reason: The explanation that `report()` shows for the call.

    Example:
        >>> @ag.compile
        ... def double(x):
        ...     ag.compiler.run_eagerly("it is being debugged")
        ...     return x * 2
        >>> double(ag.ones(2)).tolist(), double.report().replayed
        ([2.0, 2.0], 0)
    """
    if compile_state.trace is not None:
        raise compile_state.trace.make_fallback_error(reason)


class Tracer:
    """An operand that intercepts the ops applied to it. Tensor is a subclass."""

    __slots__ = ()

    def _apply(self, op: Any, operands: tuple[Any, ...]) -> Any:
        raise NotImplementedError
