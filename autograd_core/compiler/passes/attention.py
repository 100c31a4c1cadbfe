"""Recognize attention that is written op by op, `dropout(softmax(mask(q @ kᵀ · scale))) @ v`, as one fused op.

The pattern is matched twice: among the graph's nodes, just before the backward pass is traced, and then among the
instructions. It matches only if nothing else can observe the logits or the weights.
"""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.dispatch import has_kernels
from autograd_core.backends.ownership import UNIQUE_REFCOUNT
from autograd_core.backprop.traversal import find_ancestors
from autograd_core.compiler.ir import CONSTANT, Instruction, Program
from autograd_core.compiler.passes.expression import unwrap_uniform_constant
from autograd_core.graph import Node, make_node
from autograd_core.op import Op
from autograd_core.ops.activations import dropout
from autograd_core.ops.attention import has_parallel_heads, written_attention
from autograd_core.ops.elementwise import add, div, logical_not, mul, sub, where
from autograd_core.ops.matmul import matmul
from autograd_core.ops.reductions import all_true, any_true
from autograd_core.ops.shapes import cast, make_transpose_axes, permute
from autograd_core.ops.softmax import softmax


class Step(NamedTuple):
    """A node or an instruction, as the matcher reads it."""

    source: Any
    op: Op | None
    operands: tuple[Any, ...]


# Returns the step that computes operand `index` of a step, if that step is its only user.
FindProducer = Callable[[Step, int], Step]
NO_STEP = Step(None, None, ())


class Match(NamedTuple):
    product: Step  # q @ kᵀ
    masking: Step  # the step that applies `mask`
    v: Any
    scale: float
    mask: Any
    fill_value: float | None  # None if `mask` is added
    is_inverted: bool  # whether `fill_value` replaces the logits where `mask` is false
    dropout: tuple[Any, ...]  # the mask and its scale, if there is dropout

    def build_operands(self, emit: Callable[..., Any]) -> tuple[Any, ...]:
        """Return the operands of `written_attention`. `emit(op, shape, *operands)` adds an instruction."""
        (q, kt), mask = self.product.operands, self.mask
        k = emit(permute, self.v.shape, kt, make_transpose_axes(len(kt.shape)))
        dropout_mask = emit(mul, self.dropout[0].shape, *self.dropout) if self.dropout else None
        if self.fill_value is None:
            return q, self.v, k, mask, dropout_mask, self.scale, False, "add", 0.0
        mask = emit(cast, mask.shape, mask, q.dtype)
        mask = emit(sub, mask.shape, 1.0, mask) if self.is_inverted else mask
        return q, self.v, k, mask, dropout_mask, self.scale, False, "fill", self.fill_value


def _get_number(x: Any) -> float | None:
    """Return `x` if it is a constant scalar."""
    instruction = getattr(x, "instruction", x)
    x = unwrap_uniform_constant(instruction) if getattr(instruction, "op", None) is CONSTANT and not x.shape else x
    return float(x) if type(x) in (int, float) or issubclass(type(x), np.floating) else None


def _skip_scale(step: Step, find_producer: FindProducer) -> tuple[Step, float]:
    for index in {mul: (0, 1), div: (0,)}.get(step.op, ()):  # type: ignore[arg-type]
        if 0 < (number := _get_number(step.operands[1 - index]) or 0) < math.inf:
            return find_producer(step, index), number if step.op is mul else 1 / number
    return step, 1.0


def _has_column_per_key(mask: Any, logits_shape: tuple[int, ...]) -> bool:
    """The kernel broadcasts a mask along every axis but the last."""
    return len(getattr(mask, "shape", ())) > 1 and mask.shape[-1] == logits_shape[-1]


def _match_attention(root: Step, find_producer: FindProducer) -> Match | None:
    step, dropout_operands, mask, fill_value, is_inverted = find_producer(root, 0), (), None, None, False
    if step.op is dropout:
        step, dropout_operands = find_producer(step, 0), step.operands[1:]
    if step.op is not softmax or step.operands[1] != (len(step.source.shape) - 1,):
        return None
    logits_shape, dtype = step.source.shape, step.source.dtype
    masking, outer_scale = _skip_scale(find_producer(step, 0), find_producer)
    step = masking
    if masking.op is where:
        is_inverted = _get_number(masking.operands[1]) is None
        logits_index, fill_index = (1, 2) if is_inverted else (2, 1)
        if (number := _get_number(masking.operands[fill_index])) is None:
            return None
        step, mask, fill_value = find_producer(masking, logits_index), masking.operands[0], number * outer_scale
    elif masking.op is add and outer_scale == 1:
        logits_index = 0 if _skip_scale(find_producer(masking, 0), find_producer)[0].op is matmul else 1
        step, mask = find_producer(masking, logits_index), masking.operands[1 - logits_index]
    product, scale = _skip_scale(step, find_producer)
    if product.op is not matmul or product.source.shape != logits_shape or dtype.char not in "fd":
        return None
    (q, kt), v, batch = product.operands, root.operands[1], logits_shape[:-2]
    is_supported = (
        all(len(x.shape) > 1 and x.shape[:-2] == batch and x.dtype == dtype and 0 not in x.shape for x in (q, kt, v))
        and v.shape[-1] == q.shape[-1]
        and all(x is None or _has_column_per_key(x, logits_shape) for x in (mask, *dropout_operands[:1]))
        and (mask is None or mask.dtype == (dtype if fill_value is None else bool))
        and has_parallel_heads(q.shape)
        and has_kernels()
        and not getattr(v, "is_cuda", True)
    )
    match = Match(product, masking, v, scale * outer_scale, mask, fill_value, is_inverted, dropout_operands)
    return match if is_supported else None


def _read_node(node: Node) -> Step:
    return Step(node, node.op and node.op.original, node.saved[1:])


def _find_parent(step: Step, index: int) -> Step:
    """A node that only its consumer refers to has no Tensor, so no one can read its gradient."""
    parents = step.source.parents
    if parents[index] is None or sys.getrefcount(parents[index]) != UNIQUE_REFCOUNT or parents[index].hooks:
        return NO_STEP
    has_constant_mask = step.op is matmul or parents.count(None) == len(parents) - 1
    return _read_node(parents[index]) if has_constant_mask else NO_STEP


def _insert_node(op: Op, parents: tuple[Any, ...], saved: tuple[Any, ...], replaced: Node) -> Node:
    """Return a node with the position of `replaced` in the backward pass."""
    node = make_node(op, parents, saved, saved[0].shape, saved[0].dtype)
    node.order = replaced.order
    return node


def _select_rows(is_selected: Any, x: Any, parent: Node, replaced: Node) -> tuple[Any, Node]:
    """Return `where(is_selected, x, 0)` and its node."""
    out = where(is_selected, x, 0.0)
    return out, _insert_node(where, (None, parent, None), (out, is_selected, x, 0.0), replaced)


def _replace_node(node: Node, match: Match, assume: Callable[[Any], bool]) -> None:
    q, v, k, *options = match.build_operands(lambda op, shape, *operands: op(*operands))
    product, axes = match.product.source, make_transpose_axes(k.ndim)
    q_node, kt_node = product.parents
    k_node = _insert_node(permute, (kt_node, None), (k, product.saved[2], axes), product)
    if match.fill_value is not None:
        # `where` masks the gradient of a query or key whose logits are all filled (backprop/masking.py).
        is_visible = match.mask if match.is_inverted else logical_not(match.mask)
        mask_axes = tuple(range(is_visible.ndim))
        has_visible_key = any_true(is_visible, mask_axes[-1:], True)
        has_visible_query = permute(any_true(is_visible, mask_axes[-2:-1], True), make_transpose_axes(len(mask_axes)))
        if not assume(all_true(has_visible_key, mask_axes, False)):
            q, q_node = _select_rows(has_visible_key, q, q_node, node.parents[0])  # type: ignore[arg-type]
        if not assume(all_true(has_visible_query, mask_axes, False)):
            k, k_node = _select_rows(has_visible_query, k, k_node, match.masking.source)
    node.op, node.saved = written_attention, (node.saved[0], q, v, k, *options)
    node.parents = q_node, node.parents[1], k_node, *[None] * len(options)


def _multiplies_weights(node: Node) -> bool:
    weights = node.parents[0] if _read_node(node).op is matmul else None
    return weights is not None and _read_node(weights).op in (softmax, dropout)


def fuse_attention_nodes(roots: Iterable[Node], assume: Callable[[Any], bool]) -> None:
    """Replace the pattern among the ancestors of `roots`, in place. `assume` guards a condition that holds now."""
    # A list of all the nodes would count as a reference to each.
    for node in [node for node in find_ancestors([*roots]) if _multiplies_weights(node)]:
        match = _match_attention(_read_node(node), _find_parent)
        if match is not None and None not in (*match.product.source.parents, *node.parents):
            _replace_node(node, match, assume)


def fuse_attention_instructions(program: Program) -> Program:
    users, outputs, steps = program.find_users(), set(program.outputs), []

    def find_producer(step: Step, index: int) -> Step:
        x = step.operands[index]
        is_exclusive = type(x) is Instruction and len(users[x]) == 1 and x not in outputs
        return Step(x, x.op, x.operands) if is_exclusive else NO_STEP

    def emit_instruction(op: Op, shape: tuple[int, ...], *operands: Any) -> Instruction:
        steps.append(Instruction(op, operands, shape, step.dtype))
        return steps[-1]

    for step in program.steps:
        if step.op is matmul and (match := _match_attention(Step(step, matmul, step.operands), find_producer)):
            step.op, step.operands = written_attention, match.build_operands(emit_instruction)
        steps.append(step)
    return Program(steps, program.outputs, program.updated_inputs).eliminate_dead_code()
