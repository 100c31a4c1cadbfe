"""`compile` and its cache: replay a program whose guards pass, or else trace a new one, or else run eagerly."""

from __future__ import annotations

import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any

from autograd_core.backends.trace_state import FallbackError, compile_state
from autograd_core.compiler.shape_filter import ShapeFilter
from autograd_core.eager.batched_tensor import active_levels
from autograd_core.eager.generator import draw_observers
from autograd_core.modes import observer, observers, recomputing
from autograd_core.transforms.arguments import is_inside_transform

if TYPE_CHECKING:
    from autograd_core.compiler.pipeline import Pipeline
    from autograd_core.compiler.report import Report
    from autograd_core.compiler.runtime.executable import Executable

MAX_CACHED_PROGRAMS = 32  # per function; the least recently used is evicted
RECOMPILE_LIMIT = 12  # unamortized traces before exponential backoff starts
REPLAYS_PER_TRACE = 64  # the number of replays that amortizes one trace
MAX_BACKOFF_EXPONENT = 14
WARNING_THRESHOLD = 20  # eager calls, after which a function warns if they outnumber its replays
MAX_FALLBACK_REASONS = 20  # distinct reasons in a report
CHANGING_INPUTS_REASON = (
    "shapes, branches or Python values change too often for programs to be reused: "
    "pad the inputs to a few shapes, and branch with ag.where"
)
GUARD_FAILED = object()  # the result of an executable for a call that it was not compiled for


class Compiled:
    """A callable that replays a cached program when its guards pass, and otherwise traces or runs eagerly.

    `ag.compile` returns one for a function. The original function is `__wrapped__`.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._executables: list[Executable] = []  # most recently used first
        self._pipeline: Pipeline | None = None
        self._lock = threading.RLock()  # the programs share their buffers
        self._fallback_counts: Counter[str] = Counter()
        self._fallback_reason = ""  # why the latest call matched no program
        self._replay_count = 0
        self._recompile_cost = 0.0  # in traces that replays have not amortized
        self._credited_replay_count = 0  # replays already subtracted from that cost
        self._backoff_calls = 0  # calls until the next trace
        self._shape_filter = ShapeFilter()
        self._should_warn = True

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A copy starts with an empty cache. A decorated function is pickled by name, like an ordinary function."""
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError):
            if name and attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        return Compiled, (self.__wrapped__,), {key: value for key, value in vars(self).items() if key[0] != "_"}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if compile_state.trace is not None:
            return self.__wrapped__(*arguments, **keywords)
        is_checkpointed = draw_observers.get() or recomputing.get()  # its two runs must give the same bits and nodes
        if (
            is_checkpointed
            or is_inside_transform()
            or active_levels.get()
            or (observers and observer.get() is not None)
        ):
            self._fallback_counts["it was called inside a transform, checkpoint or detect_anomaly"] += 1
            return self.__wrapped__(*arguments, **keywords)
        with self._lock:
            executables = self._executables
            for executable in executables:
                call_count = executable.call_count + 1
                # Calls 1, 2, 4, 8, ... are timed for the report.
                run = executable.run if call_count & (call_count - 1) else executable.run_timed
                if (result := run(arguments, keywords)) is not GUARD_FAILED:
                    executable.call_count = call_count
                    self._replay_count += 1
                    if executable is not executables[0]:
                        executables.insert(0, executables.pop(executables.index(executable)))
                    return result
            if self._should_trace(arguments, keywords) and (
                (result := self._compile_and_run(arguments, keywords)) is not GUARD_FAILED
            ):
                return result
            is_full = len(self._fallback_counts) >= MAX_FALLBACK_REASONS
            self._fallback_counts["other reasons" if is_full else self._fallback_reason] += 1
        if self._should_warn and self._fallback_counts.total() >= max(WARNING_THRESHOLD, self._replay_count):
            self._warn_once()
        return self.__wrapped__(*arguments, **keywords)

    def _should_trace(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        if self._backoff_calls > 0:
            self._backoff_calls -= 1
            return False
        return self._shape_filter.should_trace((arguments, keywords), self._call_count)

    @property
    def _call_count(self) -> int:
        return self._replay_count + self._fallback_counts.total()

    def _warn_once(self) -> None:
        from autograd_core.compiler.trace.purity import is_library_module

        self._should_warn, ((reason, _),) = False, self._fallback_counts.most_common(1)
        if not is_library_module(sys._getframe(2).f_globals.get("__name__")):  # `fit` compiles without being asked
            warnings.warn(f"compile: {self.report().name} runs eagerly: {reason}", stacklevel=3)

    def _compile_and_run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from autograd_core.compiler.pipeline import Pipeline

        # Each trace adds to the cost and each replay reduces it. Above the limit, each trace doubles the backoff.
        credit = (self._replay_count - self._credited_replay_count) / REPLAYS_PER_TRACE
        self._recompile_cost = max(self._recompile_cost - credit, 0) + 1
        self._credited_replay_count = self._replay_count
        self._pipeline = self._pipeline or Pipeline(self.__wrapped__)
        try:
            executable = self._pipeline.compile_call(arguments, keywords)
        except FallbackError as error:
            self._fallback_reason = str(error)
            self._recompile_cost += 2
            result = GUARD_FAILED
        except KeyboardInterrupt:
            compile_state.recording = None  # if it interrupted `__enter__` or `__exit__`, no kernel would run again
            raise
        else:
            if (result := executable.run_timed(arguments, keywords)) is GUARD_FAILED:
                self._fallback_reason = "a step raised an error, or the tensors alias in a way that cannot be replayed"
            else:
                self._shape_filter.record_success()
                executable.call_count = 1
                self._replay_count += 1
                if not executable.is_single_use:
                    self._executables[:] = [executable, *self._executables][:MAX_CACHED_PROGRAMS]
                self._fallback_reason = CHANGING_INPUTS_REASON
        self._recompile_cost = min(self._recompile_cost, RECOMPILE_LIMIT + MAX_BACKOFF_EXPONENT)
        excess = self._recompile_cost - RECOMPILE_LIMIT
        self._backoff_calls = int(2**excess) if excess > 0 else 0
        return result

    def report(self) -> Report:
        """Return a printable report of which calls ran eagerly and why, and of the latest program's time by kernel."""
        from autograd_core.compiler.report import Report

        return Report(self.__wrapped__, self._executables, self._replay_count, self._fallback_counts)


def compile(function: Any) -> Any:
    """Return a faster version of a function or Module that replays a traced program of native kernels.

    The function may be a whole training step, with `zero_grad`, `backward` and `step`. Results equal those of eager
    execution up to rounding, and side effects happen once per call. A call that cannot be compiled runs eagerly, and
    `.report()` gives the reason.

    Args:
        function: A callable, or a Module. A compiled Module shares all its state with the original.

    Example:
        >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> optimizer = nn.optim.SGD([w], lr=0.25)
        >>> @ag.compile
        ... def step(target):
        ...     optimizer.zero_grad()
        ...     loss = (w - target).square().sum()
        ...     loss.backward()
        ...     optimizer.step()
        ...     return loss.item()
        >>> [step(ag.zeros(2)) for _ in range(3)]
        [5.0, 1.25, 0.3125]
        >>> step.report().replayed
        3
    """
    if not callable(function):
        raise TypeError(f"compile: function must be a callable or a Module, got {type(function).__name__}")
    if not hasattr(type(function), "named_parameters"):  # not a Module
        return Compiled(function)
    cls, compiled = type(function), Compiled(function)  # wraps the original, whose class a lazy layer changes
    forward = Compiled(lambda *arguments, **keywords: function.forward(*arguments, **keywords))
    members = {
        "__call__": staticmethod(compiled),
        "report": staticmethod(lambda: max(compiled, forward, key=attrgetter("_call_count")).report()),
        "__module__": cls.__module__,
        "__reduce__": staticmethod(lambda: (compile, (function,))),
    }
    if hasattr(function, "forward"):
        update_wrapper(forward.__wrapped__, function.forward)  # for `inspect.signature`
        members["forward"] = staticmethod(forward)
    compiled_module: Any = object.__new__(type(cls.__name__, (cls,), members))
    object.__setattr__(compiled_module, "__dict__", vars(function))  # the class may override `__setattr__`
    return compiled_module
