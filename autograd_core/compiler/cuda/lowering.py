"""Lowering for the GPU: builds a graph of lazy arrays from each sequence of instructions that have kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from autograd_core.backends.cuda import array
from autograd_core.backends.cuda.array import on_host
from autograd_core.backends.cuda.lazy import LazyArray, as_lazy, make_number
from autograd_core.backends.cuda.lowering.indexing import find_out_of_bounds
from autograd_core.backends.cuda.nodes import C_TYPES, Input, Node
from autograd_core.compiler.ir import CONSTANT, GUARD, INPUT, ITEM, Instruction, map_operands
from autograd_core.ops.indexing import getitem


class Phase:
    """Python steps, and then one graph. `parameters` are the values that the graph reads from earlier steps."""

    def __init__(self) -> None:
        self.steps: list[Instruction] = []
        self.values: dict[Instruction, LazyArray] = {}
        self.computed_values: dict[Instruction, LazyArray] = {}  # the values that are not parameters or constants
        self.parameters: dict[Instruction, Node] = {}
        self.failures: list[LazyArray] = []  # scalars that are true if a guard fails

    def get_value(self, value: Instruction) -> LazyArray:
        if value not in self.values:
            if value.op is CONSTANT:
                self.values[value] = as_lazy(value.operands[0])
            elif value.is_cuda or value.shape:
                self.parameters[value] = Input(value.shape, value.dtype, ())
                self.values[value] = LazyArray(self.parameters[value])
            else:
                self.parameters[value], self.values[value] = make_number(value.dtype, value.is_number)
        return self.values[value]

    def lower_instruction(self, instruction: Instruction) -> LazyArray:
        """Add `instruction` to the graph. Raise NotImplementedError if it has no kernel."""
        op, operands = instruction.op, map_operands(instruction.operands, Instruction, self.get_value)
        with np.errstate(all="ignore"):
            result = SCALAR_LOWERINGS.get(op.forward, op.forward)(*operands)
        if type(result) is not LazyArray:
            raise NotImplementedError(f"{op.name} returns {type(result).__name__}, not a GPU array")
        if op is GUARD:
            self.failures.append(result)
        elif op is getitem:
            self.failures += find_out_of_bounds(operands[1], operands[0].shape)
        self.values[instruction] = self.computed_values[instruction] = result
        return result

    def combine_failures(self) -> LazyArray:
        return reduce(operator.or_, self.failures) if self.failures else as_lazy(False)


# The steps between a tensor and a Python branch on its value. In a CUDA graph they compute the failure flag.
SCALAR_LOWERINGS: dict[Any, Callable[..., Any]] = {
    ITEM.forward: lambda x: x.reshape(()),
    bool: lambda x: x.reshape(()) != 0,
    GUARD.forward: operator.ne,
}


def try_lowering(instruction: Instruction) -> LazyArray | None:
    """Return the lazy result of `instruction` on the GPU, or None if it has no kernel."""
    op = instruction.op
    if (
        not array.uses_generated_kernels
        or op in (INPUT, CONSTANT)
        or op.forward in (on_host, array.on_gpu, *SCALAR_LOWERINGS)
    ):
        return None
    try:
        return Phase().lower_instruction(instruction)
    except NotImplementedError:
        return None


def find_guard_steps(guard: Instruction, has_single_use: Callable[[Instruction], bool]) -> list[Instruction]:
    """Return `guard` and the single-use steps that lead to it from a GPU array, or [] if they cannot be lowered."""
    steps = [guard]
    while (source := steps[-1].operands[0]).op.forward in SCALAR_LOWERINGS and has_single_use(source):
        steps.append(source)
    has_kernel = array.uses_generated_kernels and source.dtype in C_TYPES and 0 not in source.shape
    return steps if source.is_cuda and has_kernel else []
