"""Assign each instruction to a kernel or to Python, and order the steps to minimize the switches between the two."""

import math
from collections.abc import Container

from autograd_core.backends.cpu.allocator import MIN_KERNEL_COPY_SIZE
from autograd_core.backends.dispatch import has_kernels
from autograd_core.compiler.cpu.kernel_table import has_kernel, is_view
from autograd_core.compiler.cpu.mask_lowering import can_vectorize
from autograd_core.compiler.ir import COLLECTIVE, CONSTANT, GUARD, INPUT, RANDOM, Instruction, Program, get_ops
from autograd_core.ops.elementwise import where

LAPACK_OPS = get_ops("cholesky", "cofactors", "inv", "solve")


def _should_use_kernel(step: Instruction) -> bool:
    inputs = step.inputs
    if step.is_number or any(0 in x.shape for x in (step, *inputs)):
        return False
    if is_view(step):
        return inputs[0].is_native
    if not step.shape and not any(x.shape or x.is_native for x in inputs):
        return False  # Python is faster on scalars
    if step.is_elementwise:
        if any(x.op in LAPACK_OPS for x in inputs) and math.prod(step.shape) < MIN_KERNEL_COPY_SIZE:
            return False  # the workers would wake up and compete with LAPACK's threads
        mask_indices = [0] if step.op is where and getattr(step.operands[0], "is_condition", False) else []
        return can_vectorize(step, step.dtype, mask_indices)
    return has_kernel(step)


def _mark_native_steps(program: Program, unsupported: Container[Instruction]) -> None:
    for step in program.steps:
        step.is_native = has_kernels() and step not in unsupported and _should_use_kernel(step)
    users, outputs = program.find_users(), set(program.outputs)
    for step in reversed(program.steps):
        is_python_view = is_view(step) and not step.is_native and step.operands[0].shape and step not in outputs
        if is_python_view or step.is_condition:  # these are native only if all their users are
            has_only_native_users = bool(users[step]) and all(user.is_native for user in users[step])
            step.is_native = step not in unsupported and has_only_native_users


def schedule_program(program: Program, unsupported: Container[Instruction]) -> Program:
    """The instructions in `unsupported`, which failed to lower, run in Python."""
    _mark_native_steps(program, unsupported)
    return order_by_phase(program)


def order_by_phase(program: Program) -> Program:
    """Sort the steps into alternating Python and native phases. Updates come last, after every step that may fail."""
    phases: dict[Instruction, int] = {}  # even for Python, odd for kernels
    last_guard_phase = last_random_phase = 0
    for step in program.steps:
        earliest = max((phases[x] for x in step.inputs), default=0)
        if step.is_native or step.op is COLLECTIVE:  # it relies on earlier guards, such as the range check of labels
            earliest = max(earliest, last_guard_phase)
        phases[step] = earliest + (earliest % 2 != step.is_native)
        if step.op is RANDOM:  # random numbers are drawn in program order
            phases[step] = last_random_phase = max(last_random_phase, phases[step])
        if step.op in (GUARD, COLLECTIVE):
            last_guard_phase = max(last_guard_phase, phases[step])
    # Sink elementwise instructions and views to the latest native phase before their first use.
    users, last_phase = program.find_users(), max(phases.values(), default=0) | 1
    for step in reversed(program.steps):
        if step.is_native and (step.is_elementwise or is_view(step)):
            phases[step] = min((phases[user] - (not user.is_native) for user in users[step]), default=last_phase)
    steps = sorted(program.steps, key=lambda step: (phases[step], step.op not in (INPUT, CONSTANT)))
    return Program(steps, program.outputs, program.updated_inputs)
