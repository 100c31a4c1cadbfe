"""Kernels store no booleans in memory, so each `where` rematerializes its condition, or reads it as float 0s and 1s."""

from collections.abc import Container
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, has_kernels, try_kernel
from autograd_core.compiler.ir import CONSTANT, Instruction, Program, get_ops, make_constant
from autograd_core.compiler.passes.expression import build_expression, unwrap_uniform_constant
from autograd_core.dtypes import DType, is_boolean
from autograd_core.op import NUMBER_TYPES
from autograd_core.ops.elementwise import ne, where
from autograd_core.ops.shapes import broadcast, cast

LOGICAL_OPS = get_ops("logical_and", "logical_or", "logical_not", "logical_xor")
LOGICAL_OPS |= get_ops("bitwise_and", "bitwise_or", "bitwise_not")


def _is_mask(x: Any) -> bool:
    return type(x) is Instruction and is_boolean(x.dtype) and type(unwrap_uniform_constant(x)) is Instruction


def can_vectorize(instruction: Instruction, dtype: DType, mask_indices: Container[int] = ()) -> bool:
    """Whether an elementwise kernel of `dtype` can run `instruction`, whose operands at `mask_indices` are masks."""
    if not instruction.is_elementwise or instruction.is_number or dtype.char not in "fd":
        return False
    for index, x in enumerate(map(unwrap_uniform_constant, instruction.operands)):
        is_compatible = type(x) in NUMBER_TYPES or (type(x) is Instruction and (x.dtype == dtype or x.is_number))
        if not (is_compatible or index in mask_indices):
            return False
    expression, operands = build_expression([instruction], [instruction])
    return bool(try_kernel(cpu_kernels.can_trace_elementwise, expression, tuple(map(_is_mask, operands)), dtype))


def _is_comparison(mask: Any, dtype: DType) -> bool:
    return bool(mask.shape) and mask.op not in LOGICAL_OPS and can_vectorize(mask, dtype)


def _is_computed_mask(mask: Any, dtype: DType) -> bool:
    """Whether `mask` is a comparison, or a logical op on comparisons."""
    if mask.op in LOGICAL_OPS:
        return all(_is_mask(x) and _is_computed_mask(x, dtype) for x in mask.operands)
    return _is_comparison(mask, dtype)


class _MaskRewriter:
    def __init__(self) -> None:
        self.float_masks: dict[tuple[Instruction, DType], Instruction] = {}

    def __call__(self, step: Instruction, steps: list[Instruction]) -> Instruction:
        self.steps, x = steps, step.operands[0] if step.operands else None
        if step.op is cast and _is_mask(x) and _is_computed_mask(x, step.dtype):
            step = Instruction(where, (x, 1.0, 0.0), step.shape, step.dtype, order=step.order)
        if step.op is where and _is_mask(x) and step.shape and can_vectorize(step, step.dtype, [0]):
            step = step.replace_operands(self._rematerialize_mask(x, step.dtype), *step.operands[1:])
        steps.append(step)
        return step

    def _rematerialize_mask(self, mask: Any, dtype: DType) -> Instruction:
        """Return a copy of `mask` that has a single user, so that it can be fused into that user's kernel."""
        if mask.op is broadcast and _is_mask(mask.operands[0]):
            return self._rematerialize_mask(mask.operands[0], dtype)
        if _is_comparison(mask, dtype):
            copy = mask.replace_operands(*mask.operands)
        elif mask.op in LOGICAL_OPS and all(map(_is_mask, mask.operands)):
            copy = mask.replace_operands(*[self._rematerialize_mask(x, dtype) for x in mask.operands])
        else:
            copy = Instruction(ne, (self._cast_mask(mask, dtype), 0), mask.shape, mask.dtype, order=mask.order)
        copy.is_condition = True
        self.steps.append(copy)
        return copy

    def _cast_mask(self, mask: Instruction, dtype: DType) -> Instruction:
        if (mask, dtype) not in self.float_masks:
            if mask.op is CONSTANT:
                self.steps.append(make_constant(np.asarray(mask.operands[0], dtype)))
            else:
                self.steps.append(Instruction(cast, (mask, dtype), mask.shape, dtype, order=mask.order))
            self.float_masks[mask, dtype] = self.steps[-1]
        return self.float_masks[mask, dtype]


def lower_masks(program: Program) -> Program:
    return program.rewrite_instructions(_MaskRewriter()) if has_kernels() else program
