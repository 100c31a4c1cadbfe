"""Dead code elimination, common subexpression elimination, and peephole rewrites that preserve the result."""

from typing import Any

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels
from autograd_core.compiler.ir import (
    COLLECTIVE,
    CONSTANT,
    INPUT,
    MAX_SMALL_CONSTANT_SIZE,
    RANDOM,
    Instruction,
    Program,
    get_ops,
)
from autograd_core.compiler.passes.attention import fuse_attention_instructions
from autograd_core.compiler.passes.slice_gradients import merge_slice_gradients
from autograd_core.op import OPS, Op
from autograd_core.ops.elementwise import le, mul, where
from autograd_core.ops.matmul import is_faster_as_elementwise, matmul
from autograd_core.ops.shapes import permute, reshape, total

RELU, MAX_POOL = OPS["relu"], OPS["max_pool2d"]
CONVERSION_OPS = get_ops("clone", "reshape", "broadcast", "cast")  # no-ops if the shape and dtype stay the same
RIGHT_IDENTITY_OPS = get_ops("mul", "div", "pow")  # no-ops if the second operand is 1


def _make_key(x: Any) -> Any:
    """Return a hashable key that is equal only for interchangeable operands."""
    if type(x) is Instruction:
        return x
    if isinstance(x, tuple):
        return tuple(map(_make_key, x))
    if isinstance(x, np.ndarray | np.generic) and x.size <= MAX_SMALL_CONSTANT_SIZE:
        return x.dtype, x.shape, x.tobytes()
    if type(x) is np.ndarray and not any(x.strides):
        return x.dtype, x.shape, x.flat[0].tobytes()
    return (type(x), repr(x)) if isinstance(x, int | float | slice | np.dtype) else id(x)


def _has_op(x: Any, op: Op) -> bool:
    return type(x) is Instruction and x.op is op


def _is_max_unpool(x: Any) -> bool:
    """The gradient of max pooling has no registered op, so its kernel identifies it."""
    return type(x) is Instruction and getattr(x.op.forward, "kernel", None) is cpu_kernels.max_unpool


def _equals_number(x: Any, number: float) -> bool:
    if _has_op(x, CONSTANT):
        array = x.operands[0]
        return array.size > 0 and array.flat[0] == number and bool(np.all(array == number))
    return type(x) in (int, float) and x == number


class _Simplifier:
    def __init__(self) -> None:
        self.values_by_key: dict[Any, Instruction] = {}

    def __call__(self, step: Instruction, steps: list[Instruction]) -> Instruction:
        self.steps = steps
        if step.op not in (INPUT, RANDOM, COLLECTIVE):
            if step.op is not CONSTANT and not step.is_number and (replacement := self._try_peephole(step)) is not None:
                return replacement
            key = step.op, step.is_cuda, _make_key(step.operands)
            if (existing := self.values_by_key.setdefault(key, step)) is not step:
                return existing
        steps.append(step)
        return step

    def _emit_instruction(self, op: Op, template: Instruction, *operands: Any, dtype: Any = None) -> Instruction:
        """Add and simplify an instruction with the shape, order, device and default dtype of `template`."""
        dtype = np.dtype(dtype or template.dtype)
        step = Instruction(op, operands, template.shape, dtype, order=template.order, is_cuda=template.is_cuda)
        return self(step, self.steps)

    def _try_peephole(self, step: Instruction) -> Instruction | None:
        op, (x, *rest) = step.op, step.operands

        def has_result_type(value: Any) -> bool:
            is_array = type(value) is Instruction and not value.is_number
            return is_array and (value.shape, value.dtype, value.is_cuda) == (step.shape, step.dtype, step.is_cuda)

        if op in CONVERSION_OPS and has_result_type(x):
            return x
        if op is permute and rest[0] == tuple(range(len(step.shape))):
            return x
        if op is permute and _has_op(x, permute):
            return self._emit_instruction(op, step, x.operands[0], tuple(x.operands[1][axis] for axis in rest[0]))
        if op is reshape and _has_op(x, reshape):
            return self._emit_instruction(op, step, x.operands[0], step.shape)
        if op in RIGHT_IDENTITY_OPS and has_result_type(x) and _equals_number(rest[0], 1):
            return x
        if op is mul and has_result_type(rest[0]) and _equals_number(x, 1):
            return rest[0]
        if op is matmul and is_faster_as_elementwise(x.shape, rest[0].shape):
            return self._emit_instruction(mul, step, x, rest[0]) if x.dtype == rest[0].dtype else None
        return self._try_commute_with_pooling(step)

    def _try_commute_with_pooling(self, step: Instruction) -> Instruction | None:
        """Max pooling only selects elements, so some ops can move to its smaller, pooled side."""
        op, (x, *rest), emit = step.op, step.operands, self._emit_instruction
        if op is MAX_POOL and _has_op(x, RELU):
            return emit(RELU, step, emit(MAX_POOL, step, x.operands[0], *rest))
        if op is total and _is_max_unpool(x) and {2, 3} <= set(rest[0]):
            return emit(op, step, x.operands[0], *rest)
        # The gradient of max_pool(relu(z)), where(relu(z) <= 0, 0, max_unpool(g)), can mask g before unpooling.
        if op is where and _has_op(x, le) and _equals_number(x.operands[1], 0) and _equals_number(rest[0], 0):
            rectified, unpooled = x.operands[0], rest[1]
            if _has_op(rectified, RELU) and _is_max_unpool(unpooled) and unpooled.operands[1] is rectified:
                g, _, window = unpooled.operands
                is_inactive = emit(le, g, emit(MAX_POOL, g, rectified, window), 0, dtype=bool)
                masked = emit(where, g, is_inactive, 0, g)
                return emit(unpooled.op, step, masked, rectified.operands[0], window)
        return None


def simplify_program(program: Program) -> Program:
    program = fuse_attention_instructions(program.eliminate_dead_code())
    return merge_slice_gradients(program.rewrite_instructions(_Simplifier()))
