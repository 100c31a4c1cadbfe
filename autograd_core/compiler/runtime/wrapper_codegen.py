"""Generates the Python function that replays a program: guards, then Python steps and kernels in turn, then effects.

The function changes nothing that the user can observe before its last kernel phase, so until then it can return
GUARD_FAILED. Each backend has a subclass of Emitter, which generates the lines that launch its kernels.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from sys import getrefcount
from typing import Any
from weakref import ref

import numpy as np

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.ownership import UNIQUE_REFCOUNT
from autograd_core.backends.trace_state import FallbackError
from autograd_core.compiler.compiled import GUARD_FAILED
from autograd_core.compiler.ir import (
    CONSTANT,
    GUARD,
    INPUT,
    ITEM,
    RANDOM,
    ArrayLayout,
    CollectiveError,
    GuardError,
    Instruction,
    Program,
)
from autograd_core.compiler.runtime import helpers
from autograd_core.compiler.runtime.guard_codegen import generate_guards
from autograd_core.compiler.trace.session import TraceSession
from autograd_core.dtypes import float64
from autograd_core.op import NUMBER_TYPES
from autograd_core.ops.indexing import getitem
from autograd_core.tensors import canonicalize_value, wrap_value

INFIX_OPERATORS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.pow: "**"}


class Emitter(ABC):
    """Generates `source`, and defines `function` from it.

    `in_place_outputs` has the indices of the outputs that overwrite the inputs that they replace.
    """

    def __init__(self, session: TraceSession, program: Program, in_place_outputs: set[int]) -> None:
        self.guards, self.effects, self.writer = session.guards, session.effects, session.writer
        self.program, self.in_place_outputs = program, in_place_outputs
        self.bind_object, self.format_call = self.writer.bind_object, self.writer.format_call
        tensor_values = {x.instruction: f"{x.expression}._value" for x in self.guards.tensor_inputs}
        self.input_expressions = self.guards.input_variables | tensor_values
        self.overwritten_inputs = {program.updated_inputs[index] for index in in_place_outputs}
        # An overwritten input gets no variable, which would add a reference to its array.
        self.expressions = {value: self.input_expressions[value] for value in self.overwritten_inputs}
        self.cache_variables: list[str] = []  # globals with weak references to arrays that are known to be writable
        self.allocated_outputs: dict[int, bool] = {}  # by output index, whether it may recycle the old gradient
        self.rollback_lines: list[str] = []  # these restore the states of the random generators
        self.writer.namespace |= {
            "GUARD_FAILED": GUARD_FAILED,
            "GuardError": GuardError,
            "UNIQUE_REFCOUNT": UNIQUE_REFCOUNT,
            "getrefcount": getrefcount,
            "run_ignoring_fp_errors": IGNORE_FP_ERRORS.copy().run,  # one context suffices, as calls are serialized
        }

        self.lines = generate_guards(session, set(program.steps))
        final_lines = self._emit_phases()
        self.source = "\n".join(
            [
                "def replay(arguments, keywords):",
                *([f"    global {', '.join(self.cache_variables)}"] if self.cache_variables else []),
                *(["    random_states = None"] if self.rollback_lines else []),
                "    try:",
                *(f"        {line}" for line in self.lines),
                f"    except {self.bind_object(CollectiveError)} as error:",
                "        raise error.__cause__ from None",
                f"    except (Exception, {self.bind_object(FallbackError)}) as error:",
                *(f"        {line}" for line in self.rollback_lines),
                f"        if {self.format_call(helpers.is_internal_error, 'error')}: raise",
                "        return GUARD_FAILED",
                *(f"    {line}" for line in final_lines + self._generate_commit()),
            ]
        )
        self.function = self.writer.define_function(self.source, "replay")

    @abstractmethod
    def _emit_phases(self) -> list[str]:
        """Append the steps that may fail to `lines`. Return the final lines, which run outside the `try` block."""

    # Python steps

    def _format_operand(self, x: Any) -> str:
        if type(x) is tuple:
            return f"({''.join(f'{self._format_operand(item)}, ' for item in x)})"
        return self.expressions[x] if type(x) is Instruction else self.bind_object(x)

    def _is_borrowed(self, x: Instruction) -> bool:
        """Whether a kernel or the user will overwrite the memory of `x`, so that no view of it may be retained."""
        is_overwritten = x.is_native or x in self.overwritten_inputs or x in self.guards.user_arrays
        return bool(x.shape) and not x.is_cuda and is_overwritten

    def _emit_python_steps(self, steps: Iterable[Instruction]) -> None:
        for step in steps:
            if step.op is RANDOM and not self.rollback_lines:
                generators = self.guards.trace.generator_states
                states = "".join(f"{self.bind_object(generator)}.raw_state, " for generator in generators)
                self.lines.append(f"random_states = {states}")
                self.rollback_lines.append(f"if random_states: {states} = random_states")
            if step.op is CONSTANT:
                self.expressions.setdefault(step, self.bind_object(canonicalize_value(step.operands[0])))
            if step not in self.expressions:
                variable = self.expressions[step] = self.writer.make_variable("v")
                expression = self.input_expressions[step] if step.op is INPUT else self._format_instruction(step)
                self.lines.append(f"{variable} = {expression}")
                self._emit_validation(step, variable)

    def _emit_validation(self, step: Instruction, variable: str) -> None:
        """Emit the guards on `variable`, which `step` has just assigned."""
        if step.op is INPUT and step.shape:
            self._emit_layout_guard(step, variable)
        elif step.op is INPUT and not step.is_number:
            scalar = self.format_call(helpers.ensure_scalar, variable, self.bind_object(step.dtype))
            self.lines.append(f"{variable} = {scalar}")
        elif step.is_number and step.op.forward is operator.pow:  # 2 ** -1 is a float, and (-1) ** 0.5 is complex
            type_name = "float" if step.dtype == float64 else "int"
            self.lines.append(f"if type({variable}) is not {type_name}: raise GuardError")

    def _emit_layout_guard(self, step: Instruction, variable: str, *extra_mismatches: str) -> None:
        bind = self.bind_object
        mismatches = [
            f"type({variable}) is not {bind(np.ndarray)}",
            f"{variable}.shape != {bind(step.shape)}",
            f"{variable}.dtype is not {bind(step.dtype)}",
            *extra_mismatches,
        ]
        converted = self.format_call(helpers.ensure_layout, variable, bind(ArrayLayout.from_instruction(step)))
        self.lines.append(f"if {' or '.join(mismatches)}: {variable} = {converted}")

    def _format_instruction(self, step: Instruction) -> str:
        op, operands = step.op, [self._format_operand(x) for x in step.operands]
        has_only_numbers = all(type(x) in NUMBER_TYPES or _is_python_number(x) for x in step.operands)
        if step.is_number or op is GUARD:
            return self._format_op_call(op.forward, operands, may_warn=not has_only_numbers and op not in (GUARD, ITEM))
        if has_only_numbers and op.scalar and step.dtype == float64:
            return self._format_op_call(op.scalar, operands, may_warn=False)
        if op is getitem and _is_python_number(step) and len(getattr(step.operands[0], "shape", ())) > 0:
            indices = tuple(part for part in step.operands[1] if part is not ...)
            if all(type(part) is int for part in indices):  # one float64 element, at constant indices
                return f"{operands[0]}.item({indices})"
        for index, x in enumerate(step.operands):  # eager ops also receive a 0-d float64 as a NumPy scalar
            if _is_python_number(x) and not x.is_number:
                operands[index] = f"{self.bind_object(np.float64)}({operands[index]})"
        result = self._format_op_call(op.forward, operands, may_warn=True)
        borrowed = [self._format_operand(x) for x in step.inputs if self._is_borrowed(x)]
        # An elementwise result needs no validation, because its shape follows from the shapes of its operands.
        if step.is_cuda or (step.is_elementwise and step.shape and not borrowed):
            return result
        return self.format_call(helpers.validate_result, result, self.bind_object(step.shape), *borrowed)

    def _format_op_call(self, function: Any, operands: list[str], may_warn: bool) -> str:
        if may_warn:
            return f"run_ignoring_fp_errors({', '.join([self.bind_object(function), *operands])})"
        if function in INFIX_OPERATORS:
            return f"({operands[0]}) {INFIX_OPERATORS[function]} ({operands[1]})"
        return f"{self.bind_object(function)}({', '.join(operands)})"

    # Arrays that the kernels overwrite

    def _make_cache_variable(self) -> str:
        self.cache_variables.append(variable := self.writer.make_variable("w"))
        self.writer.namespace[variable] = helpers.DEAD_WEAK_REFERENCE
        return variable

    def _format_cache_miss(self, array: str, cache_variable: str) -> str:
        """Return the condition that `array` is not the cached array, or is not uniquely referenced."""
        return f"{array} is not {cache_variable}() or getrefcount({array}) != UNIQUE_REFCOUNT"

    def _emit_ownership_check(self, tensor: str, unique_array: str, *bindings: str) -> None:
        """Before an in-place update of `tensor`: on a cache miss, evaluate `unique_array` and run `bindings`."""
        cache_variable = self._make_cache_variable()
        self.lines += [
            f"if {self._format_cache_miss(f'{tensor}._value', cache_variable)}:",
            *(f"    {line}" for line in (f"{cache_variable} = {self.bind_object(ref)}({unique_array})", *bindings)),
        ]

    def _can_recycle_gradient(self, output_index: int) -> bool:
        """Whether the output is a gradient, and the function does not mutate the gradient that it replaces."""
        owner = self.effects.gradient_owners.get(output_index)
        return owner is not None and not (owner.grad and owner.grad.is_mutated)

    def _emit_gradient_recycling(self, output_index: int, recycled_tensor: str, *bindings: str) -> None:
        """Reuse the memory of the old gradient, which is in the CPU cache, if nothing else refers to it."""
        old_grad, grad = f"{self.effects.gradient_owners[output_index].expression}._grad", f"go{output_index}"
        cache_variable = self._make_cache_variable()
        self.allocated_outputs[output_index] = True
        self.lines += [
            f"{grad} = {old_grad} if getrefcount({old_grad}) == UNIQUE_REFCOUNT else None",
            f"if {grad} is None or {self._format_cache_miss(f'{grad}._value', cache_variable)} "
            f"or {grad}._storage or {grad}._node or {grad}._name:",
            f"    {grad} = {recycled_tensor}",
            *(f"    {line}" for line in (f"{cache_variable} = {self.bind_object(ref)}({grad}._value)", *bindings)),
        ]

    # Outputs

    def _generate_commit(self) -> list[str]:
        """Return the lines that store the outputs, apply the side effects and return the result."""
        lines = []
        for index, output in enumerate(self.program.outputs):
            if index not in self.in_place_outputs and index not in self.allocated_outputs:
                lines.append(f"o{index} = {self._format_output(output)}")
            if index in self.effects.gradient_owners and not self.allocated_outputs.get(index):
                lines.append(f"go{index} = {self.format_call(wrap_value, f'o{index}')}")
        for index, tensor_input in self.effects.written_tensors.items():
            if index not in self.in_place_outputs:
                lines.append(self.format_call(helpers.store_value, tensor_input.expression, f"o{index}"))
        return lines + self.effects.statements

    def _format_output(self, output: Instruction) -> str:
        """Return the expression for an output that has no slot of its own."""
        if self._is_borrowed(output):
            return f"{self._format_operand(output)}.copy('K')"
        if output.shape and output.op is not INPUT and not (output.is_elementwise or output.is_cuda):
            return self.format_call(helpers.copy_if_small_view, self._format_operand(output))
        return self._format_operand(output)


def _is_python_number(x: Any) -> bool:
    """Like a Tensor, the program represents a 0-d float64 as a Python float."""
    return type(x) is Instruction and (x.is_number or (not x.shape and x.dtype == float64 and not x.is_cuda))
