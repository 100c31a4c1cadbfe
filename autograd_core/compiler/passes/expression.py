"""A sequence of elementwise instructions as a callable expression. Structurally equal expressions share a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core.compiler.ir import CONSTANT, Instruction
from autograd_core.op import NUMBER_TYPES, Op

# Other numbers are passed as operands, so that layers of any size share a kernel.
INLINED_CONSTANTS = {-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4}


@dataclass(frozen=True)
class ElementwiseExpression:
    """Each statement is an op and its arguments.

    An int argument indexes the operands followed by the results of earlier statements. A str is a constant's repr.
    """

    statements: tuple[tuple[Op, tuple[int | str, ...]], ...]
    result_indices: tuple[int, ...]

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        values = list(operands)
        for op, arguments in self.statements:
            values.append(op.forward(*[values[x] if type(x) is int else _parse_number(x) for x in arguments]))
        return tuple(values[index] for index in self.result_indices)


def _parse_number(text: Any) -> float:
    return text == "True" if text in ("True", "False") else int(text) if text.lstrip("-").isdigit() else float(text)


def unwrap_uniform_constant(x: Any) -> Any:
    """Return a constant that is a broadcast of one element as a Python number, and any other `x` unchanged."""
    if type(x) is Instruction and x.op is CONSTANT and 0 not in x.shape and not any(np.asarray(x.operands[0]).strides):
        return x.operands[0].item(0)
    return x


def build_expression(
    members: Sequence[Instruction], results: Sequence[Instruction], inlines_numbers: bool = False
) -> tuple[ElementwiseExpression, list[Any]]:
    """Return the expression that computes `results` with `members`, and its operands: instructions and numbers."""
    member_set = set(members)
    argument_lists = [[unwrap_uniform_constant(x) for x in member.operands] for member in members]

    def make_key(x: Any) -> Any:
        return repr(x) if type(x) in NUMBER_TYPES else x

    def is_inlined(x: Any) -> bool:
        return x in INLINED_CONSTANTS or (inlines_numbers and type(x) in NUMBER_TYPES)

    external = [x for xs in (*argument_lists, results) for x in xs if not (is_inlined(x) or x in member_set)]
    operands = {make_key(x): x if type(x) is Instruction else float(x) for x in external}
    indices = {x: index for index, x in enumerate([*operands, *members])}
    statements = [
        (member.op, tuple(indices.get(key, key) for key in map(make_key, arguments)))
        for member, arguments in zip(members, argument_lists)
    ]
    return ElementwiseExpression(tuple(statements), tuple(indices[x] for x in results)), list(operands.values())
