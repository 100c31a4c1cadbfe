"""Lowering from instructions to kernel launches, which also chooses the memory layout of each value.

The Python code of the eager kernels runs on meta arrays, which have no data, and its launches are recorded. Each kernel
chooses the layout of its result (channels-last for images), and elementwise kernels follow their operands. A copy is
inserted only where two layouts conflict.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.launch_recorder import Launch, LaunchRecorder
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE, cpu_kernels, try_kernel
from autograd_core.backends.strides import get_memory_order
from autograd_core.compiler.cpu.epilogue_fusion import find_producer_gemm, fuse_epilogue
from autograd_core.compiler.cpu.kernel_table import GEMM_FUNCTIONS, launch_kernel
from autograd_core.compiler.ir import CONSTANT, ArrayLayout, Instruction, Program, make_operand_formatter, map_operands
from autograd_core.compiler.passes.expression import ElementwiseExpression, build_expression, unwrap_uniform_constant
from autograd_core.compiler.passes.fuse import FusionGroup
from autograd_core.dtypes import DType, float64, is_floating
from autograd_core.op import OPS
from autograd_core.ops.shapes import make_identity_terms

ATTENTION, CONV = OPS["attention"], OPS["conv2d"]
CONV_INPUT_GRADIENT, CONV_WEIGHT_GRADIENT = OPS["conv2d_input_gradient"], OPS["conv2d_weight_gradient"]


@dataclass
class Phase:
    """Python steps, then the transfer of their scalar results to the arena, then kernel launches."""

    steps: list[Instruction] = field(default_factory=list)
    scalars: list[tuple[Instruction, DType]] = field(default_factory=list)
    scalar_buffer: np.ndarray | None = None  # holds the scalars, 8 bytes apart
    launches: list[Launch] = field(default_factory=list)


class LoweredProgram:
    """Kernels may keep what they derive from `frozen_inputs` between calls: see weight_cache.py."""

    def __init__(self, program: Program, frozen_inputs: Container[Instruction]) -> None:
        self.frozen_inputs = frozen_inputs
        self.program, self.recording, self.phases = program, LaunchRecorder(), [Phase()]
        self.meta_arrays: dict[Instruction, np.ndarray] = {}  # for each value that kernels write or read
        self.scalar_arrays: dict[tuple[Instruction, DType], np.ndarray] = {}  # for each scalar that Python computes
        self.unsupported: set[Instruction] = set()  # native instructions that no kernel accepted
        self._updated_inputs = {program.outputs[index]: old for index, old in program.updated_inputs.items()}
        with self.recording:
            self._lower_steps()

    def _lower_steps(self) -> None:
        self.recording.launches = self.phases[-1].launches
        follows_kernel = False
        for step in self.program.steps:
            if step.is_native:
                self._lower_step(step)
            else:
                if follows_kernel:
                    self.phases.append(Phase())
                    self.recording.launches = self.phases[-1].launches
                self.phases[-1].steps.append(step)
            follows_kernel = step.is_native
        self.output_arrays = {x: self._lower_output(x) for x in dict.fromkeys(self.program.outputs) if x.is_native}

    @property
    def launches(self) -> list[Launch]:
        return [launch for phase in self.phases for launch in phase.launches]

    def _lower_output(self, output: Instruction) -> np.ndarray:
        array = self.meta_arrays[output]
        if output.shape and output.dtype.char in "fd" and not self.recording.covers_buffer(array):
            array = try_kernel(cpu_kernels.copy, empty(output.shape, output.dtype), array)
            self.recording.launches[-1].label = "copy"
        return array

    def _get_meta_array(self, value: Instruction, dtype: DType | None = None) -> np.ndarray:
        """Return the array from which kernels read `value`. A scalar from Python is converted to `dtype`."""
        if value not in self.meta_arrays and value.op is CONSTANT:
            self.meta_arrays[value] = self.recording.add_constant(np.asarray(value.operands[0]))
        elif value not in self.meta_arrays and value.shape:
            self.meta_arrays[value] = empty(*ArrayLayout.from_instruction(value))
            if value in self.frozen_inputs:
                self.recording.frozen_buffers.add(self.recording.get_buffer(self.meta_arrays[value]))
        elif value not in self.meta_arrays:
            key = value, dtype or value.dtype
            if key not in self.scalar_arrays:
                phase = self.phases[-1]
                if phase.scalar_buffer is None:  # enough for every Python step so far, as float32 and as float64
                    phase.scalar_buffer = empty((2 * sum(len(other.steps) for other in self.phases),), float64)
                self.scalar_arrays[key] = np.ndarray((), key[1], phase.scalar_buffer, 8 * len(phase.scalars))
                phase.scalars.append(key)
            return self.scalar_arrays[key]
        return self.meta_arrays[value]

    def _lower_step(self, step: Instruction | FusionGroup) -> None:
        launches, start = self.recording.launches, len(self.recording.launches)
        try:
            results = self._lower_group(step) if isinstance(step, FusionGroup) else [self._lower_instruction(step)]
            for output, result in zip(step.outputs, results, strict=True):
                if type(result) is not np.ndarray or (result.shape, result.dtype) != (output.shape, output.dtype):
                    raise NotImplementedError
                self.recording.get_buffer(result)  # raises NotImplementedError if NumPy computed it
        except NotImplementedError:
            self.unsupported.update(step.instructions if isinstance(step, FusionGroup) else [step])
            results = [empty(output.shape, output.dtype) for output in step.outputs]
        self.meta_arrays.update(zip(step.outputs, results))
        for launch in launches[start:]:
            launch.label = launch.label or _format_label(step, launch)
        if isinstance(step, Instruction) and launches[start:]:  # the main kernel is the one with the most arguments
            max(launches[start:], key=lambda launch: len(launch.arguments)).flops = _count_flops(step)

    def _lower_instruction(self, instruction: Instruction) -> Any:
        try:
            return launch_kernel(instruction, map_operands(instruction.operands, Instruction, self._get_meta_array))
        except (TypeError, ValueError):
            if all(x.shape for x in instruction.inputs):
                raise
            return None  # a dynamic number arrives as a 0-d array, but the kernel takes a Python float

    def _lower_group(self, group: FusionGroup) -> list[Any]:
        terms = [x.operands[0] for x in group.sums]
        expression, inputs = build_expression(group.members, terms + group.stored, group.inlines_numbers)
        operands = []
        for x in inputs:
            number = unwrap_uniform_constant(x)
            needs_array = type(number) is Instruction or not group.members
            operands.append(self._get_meta_array(x, group.outputs[0].dtype) if needs_array else number)
        arrays = [x for x in operands if type(x) is np.ndarray]
        if not arrays or (group.sums and not group.members and not group.shape):
            raise NotImplementedError
        if np.broadcast_shapes(*(x.shape for x in arrays)) != group.shape:  # the shape came from a uniform constant
            operands = [np.broadcast_to(x, group.shape) if x is arrays[0] else x for x in operands]
        if group.sums:
            return _lower_reduction_group(group, expression, operands)

        # An update keeps the layout of the input that it replaces.
        replaced = [self._updated_inputs.get(output) for output in group.stored]
        updated_index = next((index for index, x in enumerate(inputs) if any(x is old for old in replaced)), None)
        launches = self.recording.launches
        gemm_launch, start = find_producer_gemm(self.recording, operands, updated_index), len(launches)
        stride = try_kernel(cpu_kernels.get_gemm_arguments, gemm_launch).n if gemm_launch else 0
        results = try_kernel(
            cpu_kernels.run_elementwise, expression, operands, len(group.stored), updated_index, stride
        )
        if results is None:
            raise NotImplementedError
        order = get_memory_order(results[0])
        full_operands = [x for x in arrays if x.shape == group.shape and x.transpose(order).flags.c_contiguous]
        launches[-1].results, launches[-1].full_operands = results, full_operands
        if gemm_launch is not None:
            for launch in launches[start:]:
                launch.label = _format_label(group, launch)
            fuse_epilogue(gemm_launch, self.recording, start)
        return results

    def __str__(self) -> str:
        format_operand, lines = make_operand_formatter(), []
        for phase in self.phases:
            lines += [f"python  {step.format_step(format_operand)}" for step in phase.steps if step.op is not CONSTANT]
            for launch in phase.launches:
                arrays = [x for x in launch.arrays if self.recording.get_buffer(x) and is_floating(x.dtype) and x.ndim]
                layouts = [f"{list(x.shape)}{'' if x.flags.c_contiguous else get_memory_order(x)}" for x in arrays]
                lines.append(f"native  {launch.label}, {launch.chunk_count} chunks: {' '.join(layouts)}")
        return "\n".join(lines)


def _lower_reduction_group(
    group: FusionGroup, expression: ElementwiseExpression, operands: list[Any]
) -> list[np.ndarray]:
    """The fused kernel sums over all axes if it can, else over the last or none. A second kernel does the rest."""
    axes, sum_count = group.sums[0].operands[1], len(group.sums)
    for fused_axes in dict.fromkeys([axes, axes[-1:]]):
        results = try_kernel(cpu_kernels.reduce_sums, expression, operands, fused_axes, sum_count, len(group.stored))
        if results:
            break
    else:
        fused_axes, results = None, operands
        if group.members:
            results = try_kernel(cpu_kernels.run_elementwise, expression, operands, len(group.outputs))
        if results is None or len(results) != len(group.outputs):
            raise NotImplementedError
    if fused_axes != axes:
        results[:sum_count] = [_lower_sum(terms, axes) for terms in results[:sum_count]]
    return [result.reshape(output.shape) for result, output in zip(results, group.outputs)]


def _lower_sum(terms: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`sum_strided` supports any `axes`, but is not vectorized."""
    sums = (
        try_kernel(cpu_kernels.reduce_sums, make_identity_terms, (terms,), axes)
        if terms.size >= MIN_KERNEL_SIZE
        else None
    )
    return try_kernel(cpu_kernels.sum_strided, terms, axes) if sums is None else sums[0]


def _format_label(step: Instruction | FusionGroup, launch: Launch) -> str:
    if isinstance(step, Instruction):
        return f"{step.op.name} {list(step.shape)}: {launch.compiled_kernel.name}"
    names = list(dict.fromkeys(instruction.op.name for instruction in step.instructions))
    return f"{' '.join(names[:6])}{' …' * (len(names) > 6)} {list(step.shape)}: {launch.compiled_kernel.name}"


def _count_flops(step: Instruction) -> int:
    """Return the FLOP count of the direct algorithm for GEMM, attention and convolution, and 0 for other ops."""
    op, (first, *rest) = step.op, step.operands
    if op in GEMM_FUNCTIONS:
        return 2 * math.prod(step.shape) * first.shape[-1]
    if op is ATTENTION:
        return 4 * math.prod(step.shape) * rest[0].shape[-2]
    if op in (CONV, CONV_INPUT_GRADIENT, CONV_WEIGHT_GRADIENT):
        output = step if op is CONV else first
        weight = step if op is CONV_WEIGHT_GRADIENT else rest[0]
        return 2 * math.prod(output.shape) * math.prod(weight.shape[1:])
    return 0
