"""Move elementwise work between fused kernels, so that an activation stores fewer arrays for the backward pass."""

from collections import defaultdict
from typing import Any

from autograd_core.compiler.ir import Instruction, Program, get_ops
from autograd_core.compiler.passes.fuse import MAX_GROUP_SIZE, FusionGroup

CHEAP_OPS = get_ops("add", "sub", "mul", "neg")
TRANSCENDENTAL_OPS = get_ops("erf", "erfc", "exp", "gelu", "gelu_tanh", "sigmoid", "silu", "tanh")


def reduce_saved_values(program: Program) -> Program:
    """Change the groups of the fused `program` in place, and return it."""
    groups, outputs = [step for step in program.steps if isinstance(step, FusionGroup)], set(program.outputs)
    readers: dict[Instruction, list[Any]] = defaultdict(list)  # without repeats, in program order
    for step in program.steps:
        for x in dict.fromkeys(step.inputs):
            readers[x].append(step)
    producers = {x: group for group in groups for x in group.stored}
    for group in groups:
        for x in dict.fromkeys(group.inputs):
            if x in outputs or readers[x][-1] is not group:
                continue
            if len(readers[x]) == 2 and isinstance(readers[x][0], FusionGroup):
                _hoist_derivative(x, readers[x][0], group)
            elif len(readers[x]) == 1 and x in producers:
                _rematerialize(x, producers[x], group)
    return program


def _hoist_derivative(x: Instruction, forward: FusionGroup, backward: FusionGroup) -> None:
    """Compute an activation's derivative with the activation, and store it instead of their input `x`.

    The two share most of their work, which LLVM then does once.
    """
    hoisted: list[Instruction] = []
    for member in backward.members:
        if member.inputs and all(operand is x or operand in hoisted for operand in member.inputs):
            hoisted.append(member)
    remaining = [member for member in backward.instructions if member not in hoisted]
    needed = {*backward.stored, *(operand for member in remaining for operand in member.inputs)}
    results = [value for value in (x, *hoisted) if value in needed]
    if (
        len(results) == 1
        and results[0] not in (x, *backward.stored)
        and results[0].dtype == x.dtype
        and forward.shape == backward.shape == x.shape
        and not set(hoisted) & set(forward.members)
        and all(any(member.op in TRANSCENDENTAL_OPS for member in members) for members in (hoisted, forward.members))
    ):
        backward.members = [member for member in backward.members if member not in hoisted]
        forward.members, forward.stored = forward.members + hoisted, forward.stored + results
        forward.inlines_numbers = True


def _rematerialize(x: Instruction, producer: FusionGroup, consumer: FusionGroup) -> None:
    """Compute `x` again instead of storing it, if that is one cheap op on values that `consumer` reads anyway."""
    if (
        x.op in CHEAP_OPS
        and x.shape == consumer.shape
        and x in producer.stored
        and len(producer.outputs) > 1
        and len(consumer.members) < MAX_GROUP_SIZE
        and set(x.inputs) <= set(consumer.inputs)
        and set(x.inputs).isdisjoint(producer.sums)
    ):
        producer.stored.remove(x)
        consumer.members.insert(0, x)
