"""Memory planning: assign each buffer a slot or an arena offset. Buffers with disjoint live ranges may overlap."""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import CACHE_LINE_BYTES, PAGE_BYTES
from autograd_core.backends.cpu.launch_recorder import Buffer, Launch
from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.compiler.cpu.lowering import LoweredProgram
from autograd_core.compiler.ir import ArrayLayout, Instruction

MAX_BUFFERS_TO_SORT = 2000  # allocation by size takes quadratic time


@dataclass
class LiveRange:
    """The first and the last step that use a buffer."""

    first: int
    last: int


class MemoryPlan:
    """Inputs and outputs have slots, which each call binds to arrays. All other buffers are in one arena.

    `in_place_candidates` has the indices of the outputs that may overwrite the inputs that they replace.
    """

    def __init__(self, lowered: LoweredProgram, in_place_candidates: set[int]) -> None:
        self.lowered, self.find_buffer = lowered, lowered.recording.get_buffer
        self.input_slots: dict[Instruction, int] = {}  # by the value that Python provides
        self.output_slots: dict[int, int] = {}  # by output index; each call binds a new array
        self.cached_slots: dict[Buffer, int] = {}  # for the results of the prologue, which are in the WeightCache
        self.in_place_outputs: set[int] = set()  # the indices of the outputs that overwrite their inputs
        self.live_ranges: dict[Buffer, LiveRange] = {}
        self._producers: dict[Buffer | None, Launch] = {}
        self._read_by_python: set[Buffer] = set()
        self._compute_live_ranges()
        for value, array in lowered.meta_arrays.items():
            if not value.is_native and (buffer := self.find_buffer(array)) is not None:
                buffer.slot = self.input_slots[value] = self.slot_count
        for buffer in self.live_ranges:
            is_read_after_prologue = self.live_ranges[buffer].last >= len(lowered.recording.prologue)
            if buffer in lowered.recording.frozen_buffers and buffer.slot is None and is_read_after_prologue:
                buffer.slot = self.cached_slots[buffer] = self.slot_count
        for index, output in enumerate(lowered.program.outputs):
            if output.is_native and (buffer := self.find_buffer(lowered.output_arrays[output])) is not None:
                self._assign_output(index, output, buffer, index in in_place_candidates)
        self._reuse_dead_operands()
        self.arena_size = 0  # bytes
        self._assign_offsets()

    @property
    def slot_count(self) -> int:
        return len(self.input_slots) + len(self.cached_slots) + len(self.output_slots)

    def _compute_live_ranges(self) -> None:
        lowered, self._step_count = self.lowered, 0
        for launch in lowered.recording.prologue:
            self._record_use(launch.arrays)
        for phase in lowered.phases:
            python_inputs = [lowered.meta_arrays[x] for step in phase.steps for x in step.inputs if x.is_native]
            scalars = [lowered.scalar_arrays[key] for key in phase.scalars[:1]]  # a phase's scalars share one buffer
            self._read_by_python |= self._record_use([*python_inputs, *scalars])
            self._commit_step = self._step_count  # in the last phase, no step from here on can fail
            for launch in phase.launches:
                self._record_use(launch.arrays)
                self._producers |= {self.find_buffer(array): launch for array in (launch.epilogue or launch).results}
        python_outputs = [lowered.meta_arrays.get(x) for x in lowered.program.outputs if not x.is_native]
        self._record_use([*lowered.output_arrays.values(), *python_outputs])

    def _record_use(self, arrays: list[Any]) -> set[Buffer]:
        """Add a step that uses `arrays`, and return their buffers."""
        buffers = [buffer for array in arrays if array is not None and (buffer := self.find_buffer(array))]
        for buffer in buffers:
            self.live_ranges.setdefault(buffer, LiveRange(self._step_count, self._step_count)).last = self._step_count
        self._step_count += 1
        return set(buffers)

    def _assign_output(self, index: int, output: Instruction, buffer: Buffer, may_overwrite: bool) -> None:
        """An output that gets no slot and overwrites no input is copied at the end of the call."""
        lowered, old = self.lowered, self.lowered.program.updated_inputs.get(index)
        array = lowered.output_arrays[output]
        if (
            not output.shape
            or buffer.root.slot is not None
            or buffer in self._read_by_python
            or not lowered.recording.covers_buffer(array)
        ):
            return
        if (
            may_overwrite
            and old in self.input_slots
            and self.live_ranges[buffer].first >= self._commit_step
            and ArrayLayout.from_instruction(old).has_same_strides(array)
            and self._try_alias_buffer(buffer, self.find_buffer(lowered.meta_arrays[old]))
        ):
            self.in_place_outputs.add(index)
        else:
            buffer.slot = self.output_slots[index] = self.slot_count

    def _try_alias_buffer(self, new: Buffer, old: Any) -> bool:
        """Make `new` an alias of `old`, if the last use of `old` is the elementwise kernel that produces `new`."""
        launch, live_ranges = self._producers.get(new), self.live_ranges
        if launch is None or old is None or old is new or old.meta_array.nbytes != new.meta_array.nbytes:
            return False
        if old not in live_ranges or live_ranges[old.root].last != live_ranges[new].first:
            return False
        elementwise_launch = launch.epilogue or launch
        uses = [x for x in elementwise_launch.arrays if self.find_buffer(x) is old]
        gemm_inputs = try_kernel(cpu_kernels.get_gemm_arguments, launch).inputs if launch.epilogue else []
        # Each element of these is loaded before the corresponding element of the result is stored.
        safe_operands = [x for x in elementwise_launch.full_operands if self.lowered.recording.covers_buffer(x)]
        if not uses or not all(any(x is y for y in safe_operands) for x in uses):
            return False
        if any(type(x) is np.ndarray and self.find_buffer(x) is old for x in gemm_inputs):
            return False
        new.alias_of = old
        live_ranges[old.root].last = max(live_ranges[new].last, live_ranges[new].first + 1)
        return True

    def _reuse_dead_operands(self) -> None:
        for buffer, launch in self._producers.items():
            if buffer is not None and buffer.slot is None and buffer.alias_of is None:
                for old in map(self.find_buffer, launch.arrays):
                    if old is not None and old.root.slot is None and self._try_alias_buffer(buffer, old):
                        break

    def _assign_offsets(self) -> None:
        """First fit: give each buffer the lowest offset that is free for its whole live range."""
        allocations: list[tuple[int, int, LiveRange]] = []  # (start, end, live range), sorted by start
        unallocated = [buffer for buffer in self.live_ranges if buffer.slot is None and buffer.alias_of is None]
        # Largest first causes the least fragmentation. For a very long program, a linear scan is faster.
        is_linear_scan = len(unallocated) > MAX_BUFFERS_TO_SORT
        for buffer in (
            unallocated if is_linear_scan else sorted(unallocated, key=lambda buffer: -buffer.meta_array.nbytes)
        ):
            live_range, size, start = self.live_ranges[buffer], buffer.aligned_size, 0
            if size >= PAGE_BYTES:  # pad to whole pages plus a few cache lines, to avoid cache set conflicts
                size += -size % PAGE_BYTES + 5 * CACHE_LINE_BYTES
            if is_linear_scan:
                allocations = [allocation for allocation in allocations if allocation[2].last >= live_range.first]
            for other_start, other_end, other in allocations:
                if other_start < start + size and other.first <= live_range.last and live_range.first <= other.last:
                    start = max(start, other_end)
            insort(allocations, (start, start + size, live_range), key=lambda allocation: allocation[0])
            buffer.offset, self.arena_size = start, max(self.arena_size, start + size)

    def resolve_address(self, array: np.ndarray, arena: np.ndarray) -> int | tuple[int, int]:
        """Return the address of `array`, or its slot and byte offset."""
        if (buffer := self.find_buffer(array)) is None:
            return array.ctypes.data
        offset, root = array.ctypes.data - buffer.meta_array.ctypes.data, buffer.root
        return (root.slot, offset) if root.slot is not None else arena.ctypes.data + (root.offset or 0) + offset

    def __str__(self) -> str:
        lines = [f"an arena of {self.arena_size:,} bytes, and {self.slot_count} slots"]
        for buffer, live_range in self.live_ranges.items():
            location = f"slot {buffer.root.slot}" if buffer.root.slot is not None else f"at {buffer.root.offset:,}"
            suffix = ", in place" * (buffer.alias_of is not None)
            steps = f"from step {live_range.first} to {live_range.last}"
            lines.append(f"{buffer.meta_array.nbytes:>12,} bytes {steps}: {location}{suffix}")
        return "\n".join(lines)
