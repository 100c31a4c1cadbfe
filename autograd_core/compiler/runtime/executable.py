"""A compiled program, and the timings of its kernels."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from autograd_core.compiler.compiled import GUARD_FAILED
from autograd_core.compiler.ir import CONSTANT, INPUT
from autograd_core.compiler.runtime.wrapper_codegen import Emitter


class Executable(ABC):
    """`run(arguments, keywords)` returns the function's result, or GUARD_FAILED if the program does not apply.

    `kernels` has the label of each launch and its FLOP count, which is 0 if the report should omit it.
    """

    array_library = "NumPy"  # runs the ops that have no kernel

    def __init__(self, emitter: Emitter, passes: dict[str, Any], kernels: list[tuple[str, int]]) -> None:
        self.run, self.is_single_use = emitter.function, emitter.effects.is_single_use
        self.passes, self.kernels, self.call_count = passes | {"emit": emitter.source}, kernels, 0
        self._namespace, self.segments = emitter.writer.namespace, emitter.effects.segments
        python_ops = {step.op for step in emitter.program.steps if not step.is_native and step.shape}
        self.python_op_names = {op.name for op in python_ops - {INPUT, CONSTANT}}
        # The minimum time so far of each kernel, and of everything outside the kernels.
        self.kernel_seconds, self.python_seconds = [math.inf] * len(self.kernels), math.inf

    @abstractmethod
    def _run_kernels_timed(self, *arguments: Any) -> Any:
        """Do what `run` does in the generated code, and pass the timings to `_record_seconds`."""

    def _record_seconds(self, start: int, seconds: Sequence[float]) -> None:
        self.kernel_seconds[start : start + len(seconds)] = map(min, self.kernel_seconds[start:], seconds)

    def run_timed(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call `run`, and time each kernel."""
        start_time, native_seconds = time.perf_counter(), 0.0

        def run_kernels(*kernel_arguments: Any) -> Any:
            nonlocal native_seconds
            launch_time = time.perf_counter()
            result = self._run_kernels_timed(*kernel_arguments)
            native_seconds += time.perf_counter() - launch_time
            return result

        run_untimed, self._namespace["run"] = self._namespace["run"], run_kernels
        try:
            result = self.run(arguments, keywords)
        finally:
            self._namespace["run"] = run_untimed
        if result is not GUARD_FAILED:
            self.python_seconds = min(self.python_seconds, time.perf_counter() - start_time - native_seconds)
        return result
