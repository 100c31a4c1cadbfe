"""Compiles a simplified program to an executable for the CPU."""

from typing import Any

import numpy as np

from autograd_core.compiler.cpu.emitter import CpuEmitter
from autograd_core.compiler.cpu.layer_folding import fold_layers
from autograd_core.compiler.cpu.lowering import LoweredProgram
from autograd_core.compiler.cpu.mask_lowering import lower_masks
from autograd_core.compiler.cpu.memory_planning import MemoryPlan
from autograd_core.compiler.cpu.weight_cache import WeightCache, allocate_pages, find_frozen_inputs
from autograd_core.compiler.ir import Instruction, Program
from autograd_core.compiler.passes.fuse import fuse_program
from autograd_core.compiler.passes.saved_values import reduce_saved_values
from autograd_core.compiler.passes.schedule import schedule_program
from autograd_core.compiler.runtime.executable import Executable
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.views import View


class CpuExecutable(Executable):
    def __init__(self, emitter: CpuEmitter, passes: dict[str, Any]) -> None:
        super().__init__(emitter, passes, [(launch.label, launch.flops) for launch in emitter.lowered.launches])
        self._command_buffer = emitter.command_buffer

    def _run_kernels_timed(self, first: int, last: int) -> None:  # type: ignore[override]
        self._record_seconds(first, self._command_buffer.time_launches(first, last))


class CpuBackend:
    def __init__(self) -> None:
        self.arena = np.empty(0, np.uint8)
        self.weight_cache = WeightCache(0)

    def build_executable(self, session: TraceSession, program: Program, passes: dict[str, Any]) -> Executable:
        frozen_inputs = find_frozen_inputs(session)
        program = lower_masks(fold_layers(program, frozen_inputs))
        unsupported: set[Instruction] = set()
        while True:  # only lowering shows which instructions a kernel supports; the others are rescheduled to Python
            scheduled = schedule_program(program, unsupported)
            fused = reduce_saved_values(fuse_program(scheduled))
            lowered = LoweredProgram(fused, frozen_inputs)
            if not lowered.unsupported:
                break
            unsupported |= lowered.unsupported

        written_tensors = session.effects.written_tensors
        plan = MemoryPlan(lowered, {index for index, x in written_tensors.items() if not issubclass(x.cls, View)})
        if (cache_size := sum(x.aligned_size for x in plan.cached_slots)) > len(self.weight_cache.memory):
            self.weight_cache = WeightCache(cache_size)
        emitter = CpuEmitter(session, plan, self._reserve_arena(plan.arena_size), self.weight_cache)
        passes |= {"schedule": scheduled, "fuse": fused, "lower": str(lowered), "buffers": str(plan)}
        return CpuExecutable(emitter, passes)

    def _reserve_arena(self, size: int) -> np.ndarray:
        """Return a page-aligned arena of at least `size` bytes. Programs share the arena while it is large enough."""
        if size > len(self.arena):
            self.arena = allocate_pages(size * 9 // 8)  # with slack for the next, similar program
        return self.arena
