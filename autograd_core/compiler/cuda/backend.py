"""Compiles a simplified program to an executable for the GPU."""

from __future__ import annotations

import operator
from itertools import accumulate
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray, allocate_array, make_layout, on_host
from autograd_core.backends.cuda.graph import Graph
from autograd_core.backends.trace_state import FallbackError
from autograd_core.compiler.cuda.emitter import CudaEmitter
from autograd_core.compiler.cuda.lowering import Phase, find_guard_steps, try_lowering
from autograd_core.compiler.ir import GUARD, ITEM, Instruction, Program
from autograd_core.compiler.passes.schedule import order_by_phase
from autograd_core.compiler.runtime.executable import Executable
from autograd_core.compiler.trace.session import TraceSession

MAX_GPU_INSTRUCTIONS = 20_000


class CudaExecutable(Executable):
    array_library = "NumPy or CuPy"

    def __init__(self, emitter: CudaEmitter, passes: dict[str, Any]) -> None:
        self.graphs = emitter.graphs
        launches = [launch for graph in self.graphs for launch in graph.plan.launches]
        passes["lower"] = "\n".join(
            f"graph {index}  {launch.label}, {launch.block_count} blocks"
            for index, graph in enumerate(self.graphs)
            for launch in graph.plan.launches
        )
        passes["source"] = "\n".join(dict.fromkeys(launch.source for launch in launches))
        super().__init__(emitter, passes, [(launch.label, 0) for launch in launches])
        self._launch_offsets = dict(
            zip(self.graphs, accumulate((len(graph.plan.launches) for graph in self.graphs), initial=0))
        )

    def _run_kernels_timed(self, graph: Graph, *arguments: Any) -> list[float]:  # type: ignore[override]
        scalars = graph.run(*arguments)
        self._record_seconds(self._launch_offsets[graph], graph.read_durations())
        return scalars


class CudaBackend:
    def __init__(self) -> None:
        self._arena: DeviceArray | None = None

    def build_executable(self, session: TraceSession, program: Program, passes: dict[str, Any]) -> Executable:
        if (gpu_op_count := sum(instruction.is_cuda for instruction in program.steps)) > MAX_GPU_INSTRUCTIONS:
            raise FallbackError(
                f"the function has {gpu_op_count:,} operations on the GPU, but the limit is {MAX_GPU_INSTRUCTIONS:,}"
            )
        _mark_native_steps(program)
        final_steps = _find_final_steps(program)
        ordered = order_by_phase(Program([x for x in program.steps if x not in final_steps], program.outputs))
        phases = [Phase()]
        for instruction in ordered.steps:
            if instruction.is_native:
                phases[-1].lower_instruction(instruction)
            else:
                phases += [Phase()] if phases[-1].computed_values else []
                phases[-1].steps.append(instruction)

        scheduled = Program([*ordered.steps, *final_steps], program.outputs, program.updated_inputs)
        emitter = CudaEmitter(session, scheduled, phases, list(final_steps))
        size = max((graph.plan.arena_size for graph in emitter.graphs), default=0)
        if self._arena is None or size > self._arena.size:
            self._arena = allocate_array(make_layout((size + 1,), np.dtype(np.uint8)))
        for graph in emitter.graphs:
            graph.instantiate(self._arena)
        return CudaExecutable(emitter, passes | {"schedule": scheduled})


def _mark_native_steps(program: Program) -> None:
    users, outputs = program.find_users(), set(program.outputs)
    for instruction in program.steps:
        result = try_lowering(instruction) if instruction.is_cuda else None
        expected_type = instruction.shape, instruction.dtype
        instruction.is_native = result is not None and (result.shape, result.dtype) == expected_type
        if instruction.op is GUARD:
            for step in find_guard_steps(instruction, lambda x: len(users[x]) == 1 and x not in outputs):
                step.is_native = True


def _find_final_steps(program: Program) -> dict[Instruction, None]:
    """Return the Python steps that only read results, such as `loss.item()`. They cannot fail, so they run last."""
    users = program.find_users()
    follows_kernel: set[Instruction] = set()
    final_steps: dict[Instruction, None] = {}
    for instruction in program.steps:
        if instruction.is_native or not follows_kernel.isdisjoint(instruction.inputs):
            follows_kernel.add(instruction)
    for instruction in reversed(program.steps):
        op = instruction.op
        is_safe = op is ITEM or op.forward is on_host
        if instruction.is_number and op.forward is operator.truediv:
            is_safe = type(divisor := instruction.operands[1]) in (int, float) and divisor != 0
        elif instruction.is_number:
            is_safe |= op.forward in (operator.add, operator.sub, operator.mul)
        is_last = all(user in final_steps for user in users[instruction])
        if is_safe and is_last and not instruction.is_native and instruction in follows_kernel:
            final_steps[instruction] = None
    return dict.fromkeys(reversed(final_steps))
