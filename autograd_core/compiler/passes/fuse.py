"""Loop fusion: group elementwise instructions, and the sums that consume them, into kernels that read memory once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from autograd_core.compiler.ir import Instruction, Program
from autograd_core.ops.shapes import total

MAX_GROUP_SIZE = 64  # a longer expression would spill registers, and would be slow to compile
MAX_SUM_DISTANCE = 8  # in steps; sums this close are likely to read the same arrays


@dataclass(eq=False)
class FusionGroup:
    """Instructions that run as one kernel, at the `position` of the last of them."""

    position: int
    shape: tuple[int, ...]
    members: list[Instruction] = field(default_factory=list)  # the elementwise instructions
    sums: list[Instruction] = field(default_factory=list)  # all over the same axes
    stored: list[Instruction] = field(default_factory=list)  # the members that are used outside the group
    inlines_numbers: bool = False  # so that LLVM sees which subexpressions are equal
    is_native = True

    @property
    def instructions(self) -> list[Instruction]:
        return self.members + self.sums

    @property
    def outputs(self) -> list[Instruction]:
        return self.sums + self.stored

    @property
    def inputs(self) -> list[Instruction]:
        internal = set(self.instructions)
        return [x for instruction in self.instructions for x in instruction.inputs if x not in internal]

    def format_step(self, format_operand: Callable[[Any], str]) -> str:
        lines = [f"\n          {instruction.format_step(format_operand)}" for instruction in self.instructions]
        return f"fused kernel for {', '.join(map(format_operand, self.outputs))}:" + "".join(lines)


def fuse_program(program: Program) -> Program:
    """In reverse order, each instruction joins the group of its first user, if the two are compatible."""
    users, outputs = program.find_users(), set(program.outputs)
    positions = {step: position for position, step in enumerate(program.steps)}
    groups: dict[Instruction, FusionGroup] = {}
    phase_end = len(positions)  # the position of the next Python step
    next_sum_group: FusionGroup | None = None

    for position, step in reversed(list(enumerate(program.steps))):
        if not step.is_native:
            phase_end = position
        if not step.is_native or not (step.is_elementwise or step.op is total):
            continue
        first_user = min(users[step], key=positions.__getitem__, default=None)
        first_use = math.inf if first_user is None else positions[first_user]
        if step.op is total:
            x, axes, _ = step.operands
            group = next_sum_group
            is_compatible = group is not None and (group.shape, group.sums[0].operands[1]) == (x.shape, axes)
            if not (
                group and is_compatible and group.position < min(first_use, phase_end, position + MAX_SUM_DISTANCE)
            ):
                group = next_sum_group = FusionGroup(position, x.shape)
            group.sums.insert(0, step)
        else:
            group = groups.get(first_user)  # type: ignore[arg-type]
            is_compatible = group is not None and group.shape == step.shape and len(group.members) < MAX_GROUP_SIZE
            if not (group and (step.is_condition or (is_compatible and group.position < phase_end))):
                group = FusionGroup(position, step.shape)
            group.members.insert(0, step)
            if step in outputs or any(groups.get(user) is not group for user in users[step]):
                group.stored.insert(0, step)
        groups[step], positions[step] = group, group.position

    steps = [groups.get(step, step) for position, step in enumerate(program.steps) if positions[step] == position]
    return Program(steps, program.outputs, program.updated_inputs)
