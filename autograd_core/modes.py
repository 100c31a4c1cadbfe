"""Grad mode and the other modes. Each is a context variable, so each thread and task has its own value."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import wraps
from inspect import isgeneratorfunction
from threading import get_ident
from typing import Any


class ThreadBoundVariable:
    """A context variable whose value a new thread does not see, even if it starts with a copy of the context."""

    def __init__(self, name: str, default: Any) -> None:
        self._variable, self._default = ContextVar(name, default=(0, default)), default
        self.reset = self._variable.reset

    def get(self) -> Any:
        thread_id, value = self._variable.get()
        return value if thread_id == get_ident() else self._default

    def set(self, value: Any) -> Token[Any]:
        return self._variable.set((get_ident(), value))


def make_mode(name: str, default: Any) -> ContextVar[Any]:
    """Create a mode variable. Free-threaded builds copy the context to new threads, which would leak a `no_grad`."""
    is_inherited = getattr(sys.flags, "thread_inherit_context", False)
    return (ThreadBoundVariable if is_inherited else ContextVar)(name, default=default)  # type: ignore[return-value]


_recording = make_mode("recording", True)
_token_stack: ContextVar[tuple[Token[bool], ...]] = ContextVar("token_stack", default=())

is_grad_enabled = _recording.get
set_recording = _recording.set  # for the rest of the current context

# Whether the active transform returns Tensors; if not, its result has no graph. None outside any transform.
returns_tensors = make_mode("returns_tensors", None)
# While a Function's backward runs: the tensors that it has converted to numbers or arrays.
read_tensors = make_mode("read_tensors", None)
module_training = make_mode("module_training", True)  # `training` of the innermost Module that is running
is_transposing = make_mode("is_transposing", False)  # this backward pass is recorded only for `jvp` to transpose it
recomputing = make_mode("recomputing", False)
# Factories of the context managers that `checkpoint` re-enters for its recomputation.
recompute_contexts: ContextVar[tuple[Callable[[], Any], ...]] = ContextVar("recompute_contexts", default=())

# The hook for `detect_anomaly` and the visualizations. Its `forward(op, out, operands, node)` is called after each op,
# and its `backward(node, index, g, d)` when a node whose gradient is g sends d to the parent at `index`.
observer = make_mode("observer", None)
observers: list[Any] = []  # those of all threads: ops test this list first, which is faster than `observer.get()`


def is_recomputing() -> bool:
    """Return whether `checkpoint` is recomputing a function, in which case side effects must be skipped."""
    return recomputing.get()


class override_variable:
    """A context manager that sets the context variable `variable` to `value`, and restores it on exit."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> None:
        self.token = self.variable.set(self.value)

    def __exit__(self, *exception: object) -> None:
        self.variable.reset(self.token)


def reenter_on_recompute(make_context: Callable[[], Any]) -> override_variable:
    """Return a context in which each `checkpoint` runs its recomputation inside `with make_context():`."""
    return override_variable(recompute_contexts, (*recompute_contexts.get(), make_context))


@contextmanager
def install_observer(new_observer: Any) -> Iterator[None]:
    observers.append(new_observer)
    try:
        with override_variable(observer, new_observer):
            yield
    finally:
        observers.remove(new_observer)


class grad_mode:
    """A context manager or decorator that enables or disables graph recording."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        # The tokens are stored in the context, so that one instance is reentrant and thread-safe.
        _token_stack.set((*_token_stack.get(), _recording.set(self.enabled)))

    def __exit__(self, *exception: object) -> None:
        tokens = _token_stack.get()
        _token_stack.set(tokens[:-1])
        _recording.reset(tokens[-1])

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def run_generator(*args: Any, **kwargs: Any) -> Any:
            generator, sent = function(*args, **kwargs), None
            try:
                while True:
                    with self:  # only while the generator runs: its caller keeps its own mode
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value

        return wraps(function)(run_generator if isgeneratorfunction(function) else call_function)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Disable graph recording, as `with no_grad():`, `@no_grad()` or `@no_grad`.

    Use it for evaluation, where it saves memory, and for in-place parameter updates.

    Example:
        >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> with ag.no_grad():
        ...     y = w * 2
        >>> y.requires_grad
        False
    """
    return grad_mode(False) if function is None else grad_mode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Enable graph recording inside `no_grad`, as a context manager or a decorator.

    Example:
        >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> with ag.no_grad(), ag.enable_grad():
        ...     y = w * 2
        >>> y.requires_grad
        True
    """
    return grad_mode(True) if function is None else grad_mode(True)(function)


class set_grad_enabled(grad_mode):
    """Enable or disable graph recording, from this call onward or for the duration of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._previous_mode = _recording.get()
        _recording.set(self.enabled)

    def __enter__(self) -> None:
        _recording.set(self._previous_mode)
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        _recording.set(self._previous_mode)
        return grad_mode(self.enabled)(function)
