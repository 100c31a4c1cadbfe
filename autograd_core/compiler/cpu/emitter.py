"""Generates the lines of a replay that run CPU kernels. The kernels find each call's arrays by their ids in `slots`."""

import struct
from array import array as typed_array
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.launch_recorder import Launch
from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.compiler.cpu.memory_planning import MemoryPlan
from autograd_core.compiler.cpu.weight_cache import WeightCache
from autograd_core.compiler.ir import ArrayLayout, Instruction
from autograd_core.compiler.runtime import helpers
from autograd_core.compiler.runtime.wrapper_codegen import Emitter
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.dtypes import DType, float64


class CpuEmitter(Emitter):
    def __init__(self, session: TraceSession, plan: MemoryPlan, arena: np.ndarray, weight_cache: WeightCache) -> None:
        self.plan, self.lowered, self.arena, self.weight_cache = plan, plan.lowered, arena, weight_cache
        slots = typed_array("q", bytes(8 * max(plan.slot_count, 1)))
        cached_arrays = weight_cache.split_memory(plan.cached_slots)
        for slot, array in zip(plan.cached_slots.values(), cached_arrays):
            slots[slot] = id(array)

        def make_command_buffer(launches: list[Launch]) -> Any:
            locate, slot_ids = partial(plan.resolve_address, arena=arena), np.frombuffer(slots, np.int64)
            return try_kernel(cpu_kernels.CommandBuffer, launches, locate, slot_ids) if launches else None

        self.command_buffer = make_command_buffer(self.lowered.launches)
        self.prologue = make_command_buffer(self.lowered.recording.prologue)
        session.writer.namespace |= {
            "slots": slots,
            "arena": arena,
            "cached_arrays": cached_arrays,
            "run": self.command_buffer and self.command_buffer.run,
        }
        super().__init__(session, self.lowered.program, plan.in_place_outputs)

    def _emit_phases(self) -> list[str]:
        for index in sorted(self.in_place_outputs):
            tensor_input = self.effects.written_tensors[index]
            tensor, value = tensor_input.expression, tensor_input.instruction
            layout = self.bind_object(ArrayLayout.from_instruction(value))
            unique_array = self.format_call(helpers.prepare_in_place_update, tensor, layout)
            binding = f"slots[{self.plan.input_slots[value]}] = id({tensor}._value)"
            self._emit_ownership_check(tensor, unique_array, binding)
        launch_lines: list[str] = []
        launch_count = 0
        for phase in self.lowered.phases:
            self.lines += launch_lines
            self._emit_python_steps(phase.steps)
            if self.prologue and phase is self.lowered.phases[0]:
                self._emit_prologue()
            self._emit_scalar_stores(phase.scalars)
            self._emit_output_allocations(phase.launches, may_recycle=phase is self.lowered.phases[-1])
            launch_lines = [f"run({launch_count}, {launch_count + len(phase.launches)})"] if phase.launches else []
            launch_count += len(phase.launches)
        return launch_lines

    def _emit_prologue(self) -> None:
        buffers = {self.plan.find_buffer(x) for launch in self.prologue.launches for x in launch.arrays}
        slots = {buffer.slot for buffer in buffers if buffer is not None}
        weights = [self.expressions[value] for value, slot in self.plan.input_slots.items() if slot in slots]
        cache, prologue = self.bind_object(self.weight_cache), self.bind_object(self.prologue)
        self.lines.append(f"{cache}.refresh({prologue}, {', '.join(weights)})")

    def _format_operand(self, x: Any) -> str:
        if type(x) is Instruction and x.is_native:
            return self._format_arena_view(self.lowered.meta_arrays[x])
        return super()._format_operand(x)

    def _format_arena_view(self, meta_array: np.ndarray) -> str:
        array = meta_array
        if self.plan.find_buffer(array) is not None:
            address: Any = self.plan.resolve_address(array, self.arena)
            array = np.ndarray(array.shape, array.dtype, self.arena, address - self.arena.ctypes.data, array.strides)
        return self.bind_object(array) + ("" if array.shape else ".item()" if array.dtype == float64 else "[()]")

    def _emit_validation(self, step: Instruction, variable: str) -> None:
        if (slot := self.plan.input_slots.get(step)) is None:
            return super()._emit_validation(step, variable)
        strides = self.bind_object(ArrayLayout.from_instruction(step).strides)
        self._emit_layout_guard(step, variable, f"{variable}.strides != {strides}")
        self.lines.append(f"slots[{slot}] = id({variable})")
        if step in self.lowered.frozen_inputs:  # the array is usually the one that the last call checked and bound
            checked = self._make_cache_variable()
            lines = *self.lines[-2:], f"{checked} = {self.bind_object(ref)}({variable})"
            self.lines[-2:] = f"if {variable} is not {checked}():", *(f"    {line}" for line in lines)

    def _emit_scalar_stores(self, scalars: list[tuple[Instruction, DType]]) -> None:
        """Emit one call that packs all `scalars` into the arena."""
        if scalars:
            packer = struct.Struct("=" + "".join({"f": "f4x", "d": "d"}[dtype.char] for _, dtype in scalars))
            offset = self.plan.find_buffer(self.lowered.scalar_arrays[scalars[0]]).offset  # type: ignore[union-attr]
            values = ", ".join(self._format_operand(value) for value, _ in scalars)
            self.lines.append(f"{self.bind_object(packer.pack_into)}(arena, {offset}, {values})")

    def _emit_output_allocations(self, launches: list[Launch], may_recycle: bool) -> None:
        """Emit the allocation of each output that `launches` write."""
        used_buffers = {self.plan.find_buffer(x) for launch in launches for x in launch.arrays}
        for index, slot in self.plan.output_slots.items():
            array = self.lowered.output_arrays[self.program.outputs[index]]
            if self.plan.find_buffer(array) not in used_buffers or index in self.allocated_outputs:
                continue
            layout = self.bind_object(ArrayLayout(array.shape, array.dtype, array.strides))
            if may_recycle and self._can_recycle_gradient(index):
                recycled_tensor = self.format_call(helpers.recycle_gradient, f"go{index}", layout)
                self._emit_gradient_recycling(index, recycled_tensor, f"slots[{slot}] = id(go{index}._value)")
            else:
                self.allocated_outputs[index] = False
                self.lines.append(f"slots[{slot}] = id(o{index} := {self.format_call(empty, f'*{layout}')})")

    def _format_output(self, output: Instruction) -> str:
        if not output.is_native:
            return super()._format_output(output)
        buffer = self.plan.find_buffer(array := self.lowered.output_arrays[output])
        if buffer is None or (slot := buffer.root.slot) is None:
            return self._format_arena_view(array) + (".copy('K')" if output.shape else "")
        layout = self.bind_object(ArrayLayout(array.shape, array.dtype, array.strides))
        offset = self.bind_object(array.ctypes.data - buffer.meta_array.ctypes.data)
        return self.format_call(helpers.copy_from_slot, f"slots[{slot}]", layout, offset)
