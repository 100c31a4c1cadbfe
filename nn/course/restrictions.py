"""Rejecting an answer that leaves the work to a library.

Calls are observed with `sys.monitoring`, so an alias or an import inside the answer makes no difference. This is not a
sandbox: it stops shortcuts, and not a student who modifies the marker.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import CodeType
from typing import Any

from autograd_core import Tensor
from autograd_core.blocks import tree_map

AUTODIFF_PACKAGES = frozenset({"autograd", "jax", "jaxlib", "micrograd", "mlx", "tensorflow", "tinygrad", "torch"})
LIBRARY_PACKAGES = AUTODIFF_PACKAGES | {"autograd_core", "nn", "scipy", "sklearn"}
BACKWARD_PASSES = ("backpropagate", "backpropagate_reference")  # of autograd_core.graph
TOOL_IDS = (3, 4)  # those that `sys.monitoring` does not assign to debuggers, coverage, profilers or optimizers


@contextmanager
def _forbid_calls(packages: frozenset[str], tool_id: int, rule: str) -> Iterator[None]:
    """Raise AssertionError on exit if the block ran a backward pass, or called into one of `packages`."""
    monitoring, violations = sys.monitoring, []

    def inspect_call(code: CodeType, offset: int, function: Any, first_argument: Any) -> Any:
        module = str(getattr(function, "__module__", ""))
        package, caller = module.partition(".")[0], sys._getframe(1).f_globals.get("__name__", "")
        if module == "autograd_core.graph" and getattr(function, "__name__", "") in BACKWARD_PASSES:
            violations.append("the engine's backward pass")
        # A library also calls itself from finalizers, which may run at any time.
        elif package in packages and caller.partition(".")[0] not in packages and module != __name__:
            violations.append(package)
        return monitoring.DISABLE  # each call site is inspected once, so loops run at full speed

    if monitoring.get_tool(tool_id) == __name__:  # an enclosing block already applies this rule
        yield
        return
    monitoring.use_tool_id(tool_id, __name__)
    monitoring.register_callback(tool_id, monitoring.events.CALL, inspect_call)
    monitoring.restart_events()
    monitoring.set_events(tool_id, monitoring.events.CALL)
    try:
        yield
    finally:
        monitoring.set_events(tool_id, 0)
        monitoring.free_tool_id(tool_id)
    if violations:
        raise AssertionError(f"the answer calls {violations[0]}: {rule}.")


def forbid_autograd() -> AbstractContextManager[None]:
    """Return a context that fails if its block runs the engine's backward pass or calls another autodiff library."""
    return _forbid_calls(AUTODIFF_PACKAGES, TOOL_IDS[0], "derive the gradient by hand")


def forbid_libraries() -> AbstractContextManager[None]:
    """Return a context that fails if its block calls the engine, `nn`, SciPy, scikit-learn or an autodiff library."""
    return _forbid_calls(LIBRARY_PACKAGES, TOOL_IDS[1], "use only Python and NumPy")


def _call_restricted(function: Callable[..., Any], args: Any, restriction: AbstractContextManager[None]) -> Any:
    with restriction:
        result = function(*args)
    if result is None:
        raise AssertionError(f"{getattr(function, '__name__', 'the answer')} returned None: is a `return` missing?")
    return result


def call_answer(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` under `forbid_autograd`, with a detached copy of each tensor, and assert that it has a result."""
    args = tree_map(lambda x: x.detach().clone() if isinstance(x, Tensor) else x, args)
    return _call_restricted(function, args, forbid_autograd())


def call_numpy_answer(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` under `forbid_libraries`, with a NumPy copy of each tensor, and assert that it has a result."""
    args = tree_map(lambda x: x.detach().numpy().copy() if isinstance(x, Tensor) else x, args)
    return _call_restricted(function, args, forbid_libraries())
