"""Merge a sum of slice gradients, each zero outside its slice, into one instruction that pads none of them with zeros.

So each iteration of a loop over `x[t]` costs time proportional to its slice, and not to all of `x`.
"""

import math
import operator
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import copy_into, empty, empty_like
from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.compiler.ir import INPUT, Instruction, Program, make_internal_op, map_operands
from autograd_core.ops.elementwise import add
from autograd_core.ops.indexing import Index, assign_at, is_basic_index, scatter_add


def _scatter_slices(
    shape: tuple[int, ...], is_covered: bool, regions: tuple[tuple[Index, bool], ...], *values: Any
) -> Any:
    """Each region is an index, and whether it overlaps an earlier one. If `is_covered`, zero-filling is skipped."""
    first = np.asarray(values[0])
    out = empty_like(first, shape) if first.ndim == len(shape) else empty(shape, first.dtype)
    if not is_covered:
        copy_into(out, 0)
    for (index, overlaps), value in zip(regions, values):
        if overlaps:
            previous = out[index if ... in index else (*index, ...)]
            summed = try_kernel(cpu_kernels.evaluate_elementwise, operator.add, (previous, value))
            value = previous + value if summed is None else summed
        assign_at(out, index, value)
    return out


SCATTER_SLICES = make_internal_op("patchwork", _scatter_slices)


def _merge_gradients(gradients: list[Instruction]) -> Instruction:
    shape, dtype = gradients[0].shape, gradients[0].dtype
    covered, regions = np.zeros(shape, bool), []
    for gradient in gradients:
        index = gradient.operands[1]
        regions.append((index, bool(covered[index].any())))
        covered[index] = True
    # An overlapping value is added to its whole region, which must therefore be zero-filled first.
    is_covered = bool(covered.all()) and not any(overlaps for _, overlaps in regions)
    values = [gradient.operands[0] for gradient in gradients]
    return Instruction(SCATTER_SLICES, (shape, is_covered, tuple(regions), *values), shape, dtype)


def _is_mergeable_operand(x: Any, user: Instruction) -> bool:
    return type(x) is Instruction and not (x.is_number or user.is_cuda) and x.dtype == user.dtype


def _is_slice_gradient(x: Instruction) -> bool:
    return x.op is scatter_add and _is_mergeable_operand(x.operands[0], x) and is_basic_index(x.operands[1])


def _is_addition(x: Instruction) -> bool:
    return x.op is add and all(_is_mergeable_operand(term, x) and term.shape == x.shape for term in x.operands)


def merge_slice_gradients(program: Program) -> Program:
    users, outputs = program.find_users(), set(program.outputs)
    steps: list[Instruction] = []
    # Each old value is the sum of a dense part and of pending slice gradients. Either may be absent.
    dense: dict[Instruction, Instruction] = {}
    pending: dict[Instruction, tuple[list[Instruction], int]] = {}  # the slice gradients and their element count

    def is_only_added(x: Instruction) -> bool:
        return x not in outputs and len(users[x]) == 1 and _is_addition(users[x][0])

    def emit_instruction(x: Instruction) -> Instruction:
        steps.append(x)
        return x

    for old in program.steps:
        if not any(x in pending for x in old.inputs):
            operands = map_operands(old.operands, Instruction, dense.__getitem__)
            new = old if old.op is INPUT else old.replace_operands(*operands)
            if _is_slice_gradient(old) and is_only_added(old):
                pending[old] = [new], math.prod(new.operands[0].shape)
            else:
                dense[old] = emit_instruction(new)
            continue
        (left, left_size), (right, right_size) = (pending.pop(x, ([], 0)) for x in old.operands)
        gradients, size = left + right, left_size + right_size
        terms = [dense[x] for x in old.operands if x in dense]
        if is_only_added(old) and size < math.prod(old.shape):  # more slices would take more memory than their sum
            pending[old] = gradients, size
        else:
            terms.append(emit_instruction(_merge_gradients(gradients)))
        while len(terms) > 1:
            terms[:2] = [emit_instruction(old.replace_operands(*terms[:2]))]
        if terms:
            dense[old] = terms[0]
    return Program(steps, [dense[value] for value in program.outputs], program.updated_inputs)
