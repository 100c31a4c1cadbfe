"""Generates the lines of a replay that launch its CUDA graphs, and defines the helpers that those lines call."""

from __future__ import annotations

from typing import Any

from autograd_core import views
from autograd_core.backends.cuda.array import DeviceArray, Layout, allocate_array, make_layout, on_gpu
from autograd_core.backends.cuda.graph import Graph
from autograd_core.backends.cuda.nodes import Input
from autograd_core.backends.cuda.schedule import Store
from autograd_core.backends.ownership import UNIQUE_DEVICE_REFCOUNT, is_uniquely_referenced
from autograd_core.compiler.cuda.lowering import Phase
from autograd_core.compiler.ir import CONSTANT, GuardError, Instruction, Program
from autograd_core.compiler.runtime import helpers
from autograd_core.compiler.runtime.wrapper_codegen import Emitter
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.dtypes import is_boolean, is_floating
from autograd_core.tensors import Tensor, wrap_value

MAX_REPORTED_SCALARS = 16


def ensure_gpu_layout(array: Any, layout: Layout) -> DeviceArray:
    """Return `array`, or a copy if it is not row-major. Raise GuardError for another shape, dtype or device."""
    if type(array) is not DeviceArray or array.layout[:2] != layout[:2]:
        raise GuardError
    return array if array.layout == layout else array.copy()


def prepare_gpu_in_place_update(tensor: Tensor, layout: Layout) -> DeviceArray:
    """Give `tensor` a uniquely referenced array of `layout`, and return that array."""
    if not tensor.is_cuda:
        raise GuardError
    array = ensure_gpu_layout(helpers.get_unique_array(tensor), layout)
    array.host_value = None
    helpers.store_value(tensor, array)
    return array


def recycle_gpu_gradient(old: Tensor | None, layout: Layout) -> Tensor:
    """Return an uninitialized tensor, which reuses the memory of `old` if nothing else refers to that."""
    is_free = old is not None and old._storage is None and old.is_cuda and is_uniquely_referenced(old)
    return wrap_value(
        old._value if old is not None and is_free and old._value.layout == layout else allocate_array(layout)
    )


class CudaEmitter(Emitter):
    """The last phase overwrites updated tensors and old gradients, but only if all its guards pass."""

    def __init__(
        self, session: TraceSession, program: Program, phases: list[Phase], final_steps: list[Instruction]
    ) -> None:
        self.phases, self.final_steps, self.users = phases, final_steps, program.find_users()
        self.graphs: list[Graph] = []
        self._last_phase_values = phases[-1].computed_values
        # An input that Python reads or returns may have views, which must keep the old values.
        python_inputs = {*program.outputs, *(x for step in program.steps if not step.is_native for x in step.inputs)}
        in_place_outputs = {
            index
            for index, tensor_input in session.effects.written_tensors.items()
            if program.outputs[index] in self._last_phase_values
            and tensor_input.instruction.is_cuda
            and tensor_input.instruction not in python_inputs
            and not issubclass(tensor_input.cls, views.View)
        }
        session.writer.namespace |= {"run": Graph.run, "UNIQUE_DEVICE_REFCOUNT": UNIQUE_DEVICE_REFCOUNT}
        super().__init__(session, program, in_place_outputs)

    def _bind_layout(self, value: Instruction) -> str:
        return self.bind_object(make_layout(value.shape, value.dtype))

    def _format_cache_miss(self, array: str, cache_variable: str) -> str:
        is_memory_shared = f"getrefcount({array}.memory) != UNIQUE_DEVICE_REFCOUNT"
        return f"{super()._format_cache_miss(array, cache_variable)} or {is_memory_shared}"

    def _emit_validation(self, step: Instruction, variable: str) -> None:
        if not step.is_cuda:
            return super()._emit_validation(step, variable)
        layout = self._bind_layout(step)
        is_mismatch = f"type({variable}) is not {self.bind_object(DeviceArray)} or {variable}.layout != {layout}"
        self.lines.append(f"if {is_mismatch}: {variable} = {self.format_call(ensure_gpu_layout, variable, layout)}")

    def _emit_phases(self) -> list[str]:
        for index in sorted(self.in_place_outputs):
            tensor_input = self.effects.written_tensors[index]
            tensor, layout = tensor_input.expression, self._bind_layout(tensor_input.instruction)
            self._emit_ownership_check(tensor, self.format_call(prepare_gpu_in_place_update, tensor, layout))
        outputs = set(self.program.outputs)
        for value in self.program.steps:
            is_read_by_python = value in outputs or not all(user.is_native for user in self.users[value])
            if value.op is CONSTANT and value.is_cuda and is_read_by_python:
                self.expressions[value] = self.bind_object(on_gpu(value.operands[0]))
        for phase in self.phases:
            self._emit_python_steps(phase.steps)
            if phase.computed_values:
                self._emit_graph(phase)
        start = len(self.lines)
        self._emit_python_steps(self.final_steps)
        self.lines, final_lines = self.lines[:start], self.lines[start:]
        return final_lines

    def _emit_graph(self, phase: Phase) -> None:
        arguments = {node: self._emit_argument(value) for value, node in phase.parameters.items()}
        failed = phase.combine_failures()
        stores: list[Store] = []

        def add_store(value: Instruction, array: str, is_guarded: bool, target: Any = None) -> None:
            target = target or Input(value.shape, value.dtype, ())
            arguments[target] = f"{array}.address"
            stores.append(
                Store(phase.values[value].node, target, failed.node if is_guarded and phase.failures else None)
            )

        unassigned_outputs = set()
        for index, output in enumerate(self.program.outputs):
            if phase is not self.phases[-1] or output not in self._last_phase_values:
                unassigned_outputs.add(output)
            elif index in self.in_place_outputs:
                old = self.program.updated_inputs[index]
                add_store(output, self.expressions[old], True, phase.parameters.get(old))
            elif self._can_recycle_gradient(index):
                recycled_tensor = self.format_call(recycle_gpu_gradient, f"go{index}", self._bind_layout(output))
                self._emit_gradient_recycling(index, recycled_tensor)
                add_store(output, f"go{index}._value", True)
            else:
                unassigned_outputs.add(output)

        scalars = []
        for value in phase.computed_values:
            if value in unassigned_outputs or any(user not in phase.computed_values for user in self.users[value]):
                variable = self.expressions[value] = self.writer.make_variable("v")
                self.lines.append(f"{variable} = {self.format_call(allocate_array, self._bind_layout(value))}")
                add_store(value, variable, False)
                scalars += [value] if not value.shape and is_floating(value.dtype) else []
        del scalars[MAX_REPORTED_SCALARS:]

        graph = Graph(list(arguments), stores, [failed, *(phase.values[value] for value in scalars)])
        self.graphs.append(graph)
        targets = "".join(f" {self.expressions[value]}.host_value," for value in scalars)
        self.lines.append(f"failed,{targets} = run({', '.join([self.bind_object(graph), *arguments.values()])})")
        self.lines.append("if failed: raise GuardError")

    def _emit_argument(self, value: Instruction) -> str:
        """Return the expression for an argument of the graph: an address or a scalar."""
        variable = self._format_operand(value)
        if value.shape and not value.is_cuda:  # such as labels that stayed on the CPU
            host_array, variable = variable, self.writer.make_variable("v")
            self.lines.append(f"{variable} = {self.format_call(on_gpu, host_array)}")
        if value.shape or value.is_cuda:
            return f"{variable}.address"
        return f"int({variable})" if is_boolean(value.dtype) else variable
