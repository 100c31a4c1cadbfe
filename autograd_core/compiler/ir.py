"""The intermediate representation: a list of instructions in SSA form, each of which defines one immutable value."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.strides import compute_dense_strides
from autograd_core.dtypes import DType, is_floating
from autograd_core.op import OPS, Family, Op

MAX_SMALL_CONSTANT_SIZE = 16  # elements; constants up to this size are compared by value


def get_ops(*names: str) -> frozenset[Op]:
    """Return the registered ops with these names. Passes compare ops by reference, so a stale name fails at import."""
    return frozenset(OPS[name] for name in names)


# Forward functions that raise for some values: of floating-point arrays, and of Python numbers or integer arrays.
RAISING_ON_FLOATS = {op.forward for op in get_ops("cholesky", "inv", "solve")}
RAISING_ON_NUMBERS = {op.forward for op in get_ops("pow", "floor_divide", "remainder")}
RAISING_ON_NUMBERS |= {operator.truediv, operator.floordiv, operator.mod, operator.pow, np.floor_divide, np.remainder}
MATH_FUNCTIONS = operator.attrgetter(  # those that a program can call on its numbers
    "acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "erf", "exp", "expm1", "fabs", "floor", "isfinite", "isinf",
    "isnan", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "sqrt", "tan", "tanh",
)(math)  # fmt: skip
RAISING_ON_NUMBERS |= {*MATH_FUNCTIONS, round}


@cache
def make_internal_op(name: str, function: Callable[..., Any], family: Family = Family.GENERAL) -> Op:
    """Return an unregistered op that exists only in programs. `name` is for display only."""
    return Op(name, function, family=family, registered=False)


class GuardError(Exception):
    """The current call differs from the one that the program was compiled for."""


def _check_guard(actual: Any, expected: Any) -> bool:
    if actual != expected:
        raise GuardError
    return True


INPUT, CONSTANT = make_internal_op("input", id), make_internal_op("constant", id)  # never executed
GUARD = make_internal_op("check", _check_guard)  # Python branched on this value
ITEM = make_internal_op("item", lambda x: x if type(x) is float else x.item())
RANDOM = make_internal_op("draw", lambda method, generator, *arguments: method(generator, *arguments))


class CollectiveError(BaseException):
    """A collective raised `__cause__`. The call must not fall back, because that would communicate a second time."""


def _run_collective(function: Callable[[np.ndarray], np.ndarray], x: Any) -> np.ndarray:
    try:
        return function(np.array(x, order="C"))
    except Exception as error:
        raise CollectiveError from error


COLLECTIVE = make_internal_op("exchange", _run_collective)  # runs exactly once per call


@dataclass(eq=False, slots=True)
class Instruction:
    op: Op
    operands: tuple[Any, ...]  # instructions and constants; an index is a tuple that may hold both
    shape: tuple[int, ...]
    dtype: DType
    is_number: bool = False  # a Python number, which takes its dtype from the other operand
    order: tuple[int, ...] = ()  # the memory order of the axes of an input or a NumPy result
    is_cuda: bool = False
    is_native: bool = False  # runs in a kernel, and not in Python
    is_condition: bool = False  # a mask that exists only inside the kernel that uses it

    @property
    def inputs(self) -> list[Instruction]:
        return list(find_instructions(self.operands))

    @property
    def outputs(self) -> list[Instruction]:
        return [self]

    @property
    def is_elementwise(self) -> bool:
        return self.op.is_elementwise

    def replace_operands(self, *operands: Any) -> Instruction:
        """Return a copy of this instruction with new operands."""
        return Instruction(self.op, operands, self.shape, self.dtype, self.is_number, self.order, self.is_cuda)

    def format_step(self, format_operand: Callable[[Any], str]) -> str:
        type_name = "number" if self.is_number else f"{'cuda ' * self.is_cuda}{self.dtype}{list(self.shape)}"
        operands = () if self.op is CONSTANT and self.shape else self.operands
        return f"{format_operand(self)}: {type_name} = {self.op.name}({', '.join(map(format_operand, operands))})"


class ArrayLayout(NamedTuple):
    """The memory layout of a value."""

    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]

    @staticmethod
    def from_instruction(value: Instruction) -> ArrayLayout:
        order = value.order or tuple(range(len(value.shape)))
        return ArrayLayout(value.shape, value.dtype, compute_dense_strides(value.shape, value.dtype.itemsize, order))

    def has_same_strides(self, array: np.ndarray) -> bool:
        return all(a == b or size == 1 for size, a, b in zip(self.shape, array.strides, self.strides))


def make_constant(value: Any) -> Instruction:
    return Instruction(CONSTANT, (value,), np.shape(value), np.asarray(value).dtype)


def find_instructions(operands: Iterable[Any]) -> Iterator[Instruction]:
    for operand in operands:
        if type(operand) is Instruction:
            yield operand
        elif type(operand) is tuple:
            yield from find_instructions(operand)


def map_operands(operands: tuple[Any, ...], cls: type, function: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return `operands` with `function` applied to each one of type `cls`, including those in nested tuples."""
    return tuple(
        [function(x) if type(x) is cls else map_operands(x, cls, function) if type(x) is tuple else x for x in operands]
    )


@dataclass
class Program:
    steps: list[Any]  # instructions and, after fusion, fusion groups
    outputs: list[Instruction]
    updated_inputs: dict[int, Instruction] = field(default_factory=dict)  # by output index, the input that it replaces

    def find_users(self) -> dict[Instruction, list[Any]]:
        """Return, for each value, the steps that read it."""
        users = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                users[value].append(step)
        return users

    def rewrite_instructions(self, rewrite: Callable[[Instruction, list[Instruction]], Instruction]) -> Program:
        """Return a new program. `rewrite(instruction, steps)` appends replacements to `steps` and returns the value."""
        steps: list[Instruction] = []
        replacements: dict[Instruction, Instruction] = {}
        for old in self.steps:
            operands = map_operands(old.operands, Instruction, replacements.__getitem__)
            replacements[old] = rewrite(old if old.op is INPUT else old.replace_operands(*operands), steps)
        outputs = [replacements[value] for value in self.outputs]
        return Program(steps, outputs, self.updated_inputs).eliminate_dead_code()

    def eliminate_dead_code(self) -> Program:
        live_values, steps = set(self.outputs), []
        for instruction in reversed(self.steps):
            if instruction in live_values or instruction.op in (GUARD, RANDOM, COLLECTIVE) or may_raise(instruction):
                live_values.update(instruction.inputs)
                steps.append(instruction)
        return Program(steps[::-1], self.outputs, self.updated_inputs)

    def __str__(self) -> str:
        format_operand = make_operand_formatter()
        lines = [
            f"{'native' if step.is_native else 'python'}  {step.format_step(format_operand)}" for step in self.steps
        ]
        return "\n".join([*lines, f"return  {', '.join(map(format_operand, self.outputs))}"])


def may_raise(instruction: Instruction) -> bool:
    """Whether `instruction` raises for some values, so that it must run even if its result is unused."""
    has_index = any(type(x) is tuple and Instruction in map(type, x) for x in instruction.operands)
    is_float_array = not instruction.is_number and is_floating(instruction.dtype)
    return has_index or instruction.op.forward in (RAISING_ON_FLOATS if is_float_array else RAISING_ON_NUMBERS)


def make_operand_formatter() -> Callable[[Any], str]:
    """Return a function that names instructions v0, v1, ... in order of first use, and abbreviates other operands."""
    indices: dict[Instruction, int] = {}

    def format_operand(x: Any) -> str:
        if type(x) is Instruction:
            return f"v{indices.setdefault(x, len(indices))}"
        if type(x) is tuple:
            return f"({', '.join(map(format_operand, x))})"
        if type(x) is np.ndarray and x.shape:
            return f"{x.dtype}{list(x.shape)}"
        return getattr(x, "__name__", None) or (type(x).__name__ if " at 0x" in str(x) else str(x))

    return format_operand
