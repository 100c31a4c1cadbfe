"""Collective communication between processes, as an instruction of a compiled program."""

from collections.abc import Callable

import numpy as np

from autograd_core.backends.trace_state import compile_state
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value


def exchange(function: Callable[[np.ndarray], np.ndarray], x: Tensor) -> Tensor:
    """Apply a NumPy function that communicates with other processes, exactly once per call of a compiled function.

    Tracing does not run `function`, so all processes stay in step whether they trace, replay or run eagerly.

    Args:
        function: Takes a copy of the data of `x`, and returns an array of the same shape and dtype.
        x: The tensor to send. No gradient flows back to it.
    """
    if compile_state.trace is not None:
        return wrap_value(compile_state.trace.record_collective(function, x._value))
    return wrap_value(canonicalize_value(function(x._copy_array())))
