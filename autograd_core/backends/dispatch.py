"""Dispatch between a NumPy definition and its native kernel, based only on shapes and dtypes.

LLVM is not imported until an array is large enough to need a kernel.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import cache, cached_property, partial, wraps
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from autograd_core.backends.cuda.array import GPU_ARRAYS, DeviceArray, on_gpu, on_host, try_generated_kernels
from autograd_core.backends.trace_state import Tracer, compile_state
from autograd_core.dtypes import is_inexact

Function = Callable[..., Any]

MIN_KERNEL_SIZE = 8192  # elements; below this, launching a kernel costs more than NumPy's whole loop

_UNSUPPORTED_TYPES = GPU_ARRAYS | {complex, np.complex64, np.complex128}
_enabled = os.environ.get("AUTOGRAD_CORE_KERNELS") != "numpy" and find_spec("llvmlite") is not None

# NumPy stores its error state in a context variable. `IGNORE_FP_ERRORS.copy().run(f, ...)` calls f without warnings
# about inf and NaN, at a tenth of the cost of `with np.errstate(...)`.
IGNORE_FP_ERRORS = Context()
IGNORE_FP_ERRORS.run(np.seterr, all="ignore")
[(_error_state, _ignore_all)] = IGNORE_FP_ERRORS.items()
ignore_fp_errors = partial(_error_state.set, _ignore_all)  # for the rest of the current context


class KernelReference:
    """A lazy reference to a function of `cpu/entry_points.py`, which is imported on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def function(self) -> Function:
        return getattr(_load_entry_points(), self.name)


class _KernelReferences:
    def __getattr__(self, name: str) -> KernelReference:
        return vars(self).setdefault(name, KernelReference(name))


@cache
def _load_entry_points() -> Any:
    from autograd_core.backends.cpu import entry_points

    return entry_points


if TYPE_CHECKING:  # so that mypy and editors check and follow each reference
    from autograd_core.backends.cpu import entry_points as cpu_kernels
else:
    cpu_kernels = _KernelReferences()

# These generate a kernel for each expression.
EXPRESSION_KERNELS = frozenset(
    {
        cpu_kernels.evaluate_elementwise,
        cpu_kernels.update_in_place,
        cpu_kernels.reduce_sums,
        cpu_kernels.evaluate_rowwise,
    }
)


def try_kernel(kernel: Any, *arguments: Any) -> Any:
    """Return the result of `kernel`, an attribute of `cpu_kernels`, or None if it does not support `arguments`."""
    if not _enabled or (
        compile_state.formula_codegen_disabled and kernel in EXPRESSION_KERNELS and not compile_state.recording
    ):
        return None
    return kernel.function(*arguments)


@contextmanager
def disable_formula_codegen() -> Iterator[None]:
    """Evaluate formulas with NumPy in this block, instead of generating a kernel for each."""
    previous, compile_state.formula_codegen_disabled = compile_state.formula_codegen_disabled, True
    try:
        yield
    finally:
        compile_state.formula_codegen_disabled = previous


def disable_kernels() -> None:
    """Use the NumPy definitions for the rest of this process, so that it compiles nothing and starts no threads."""
    global _enabled
    _enabled = False


def has_kernels() -> bool:
    return _enabled


def park_workers() -> None:
    """Stop the workers, which spin after each kernel, before a library such as LAPACK runs its own threads."""
    if _load_entry_points.cache_info().currsize:  # otherwise there are no workers
        try_kernel(cpu_kernels.park_workers)


def get_thread_count() -> int:
    """Return the number of threads that kernels use, for a library that runs its own."""
    if not _enabled:
        return 1
    from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT

    return THREAD_COUNT


def can_use_cpu_kernel(operands: tuple[Any, ...], min_size: int = MIN_KERNEL_SIZE) -> bool:
    """Whether the operands are raw CPU values, all float32 or all float64, and one has `min_size` elements or more."""
    dtype, max_size = None, 0
    for operand in operands:
        if type(operand) is ndarray:
            if (operand_dtype := operand.dtype) is not dtype and is_inexact(operand_dtype):
                if dtype is not None and operand_dtype != dtype:
                    return False
                dtype = operand_dtype
            if (size := operand.size) > max_size:
                max_size = size
            elif not size:
                return False
        elif isinstance(operand, Tracer) or type(operand) in _UNSUPPORTED_TYPES:
            return False
    return max_size >= min_size and dtype is not None and dtype.char in "fd"


def fused_on_gpu(lowering: Function | None = None) -> Callable[[Function], Function]:
    """Decorate a pure function of raw arrays so that it runs as generated kernels on the GPU.

    The kernels come from tracing `lowering`, which takes the same arguments. If that is absent or returns None, the
    function itself is traced.
    """

    def decorate_definition(definition: Function) -> Function:
        def lower_call(*operands: Any) -> Any:
            result = None if lowering is None else lowering(*operands)
            return definition(*operands) if result is None else result

        @wraps(definition)
        def dispatch_call(*operands: Any) -> Any:
            if GPU_ARRAYS.isdisjoint(map(type, operands)):
                return definition(*operands)
            is_eager = DeviceArray in map(type, operands)
            result = try_generated_kernels(lower_call, operands) if is_eager else lower_call(*operands)
            return definition(*operands) if result is None else result

        return dispatch_call

    return decorate_definition


def computed_on_host(definition: Function) -> Function:
    """Decorate a NumPy definition that has no GPU form, so that GPU operands are copied to the CPU and back."""

    @wraps(definition)
    def dispatch_call(*operands: Any) -> Any:
        if GPU_ARRAYS.isdisjoint(map(type, operands)):
            return definition(*operands)
        if not all(type(x) is DeviceArray for x in operands if type(x) in GPU_ARRAYS):
            raise NotImplementedError(f"no CUDA lowering for {definition.__name__}")
        return on_gpu(definition(*on_host(operands)))

    return dispatch_call


def tuned(cpu: Any, min_size: int = MIN_KERNEL_SIZE, gpu: Function | None = None) -> Callable[[Function], Function]:
    """Decorate a NumPy definition with the kernel `cpu`, which takes the same arguments.

    `gpu` is the lowering for `fused_on_gpu`. The wrapper has the definition as `.__wrapped__` and `cpu` as `.kernel`.
    """

    def decorate_definition(definition: Function) -> Function:
        fallback = fused_on_gpu(gpu)(definition)

        @wraps(definition)
        def dispatch_call(*operands: Any) -> Any:
            result = try_kernel(cpu, *operands) if can_use_cpu_kernel(operands, min_size) else None
            if result is None and compile_state.trace is not None:
                result = compile_state.trace.record_call(dispatch_call, operands)
            return fallback(*operands) if result is None else result

        vars(dispatch_call)["kernel"] = cpu
        return dispatch_call

    return decorate_definition


def opaque_call(function: Function) -> Function:
    """Decorate a pure function of raw arrays so that a trace records it as one instruction, without tracing into it."""

    @wraps(function)
    def dispatch_call(*operands: Any) -> Any:
        result = None if compile_state.trace is None else compile_state.trace.record_call(function, operands)
        return function(*operands) if result is None else result

    return dispatch_call


def fuse_elementwise(formula: Function) -> Function:
    """Wrap an elementwise formula so that it runs as one fused kernel on large arrays and on the GPU."""
    fallback = fused_on_gpu()(formula)

    def dispatch_call(*operands: Any) -> Any:
        result = (
            try_kernel(cpu_kernels.evaluate_elementwise, formula, operands) if can_use_cpu_kernel(operands) else None
        )
        return fallback(*operands) if result is None else result

    return dispatch_call
