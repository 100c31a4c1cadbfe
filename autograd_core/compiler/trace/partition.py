"""Partitions the graph that a traced call leaves behind into segments, so that backward can run after the call.

A segment ends at each tensor that the caller receives, and at each node that two segments use. So the caller can
differentiate or hook any result as in eager mode, and no VJP runs twice.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from autograd_core.backends.cpu.allocator import MIN_KERNEL_COPY_SIZE
from autograd_core.backends.trace_state import FallbackError
from autograd_core.backprop.saved_values import MAX_RETAINED_SIZE, ShapeDtype, find_unread_indices
from autograd_core.backprop.traversal import find_ancestors
from autograd_core.compiler.cpu.kernel_table import is_view
from autograd_core.compiler.ir import CONSTANT, Instruction, find_instructions, get_ops, map_operands
from autograd_core.compiler.passes.expression import unwrap_uniform_constant
from autograd_core.compiler.passes.simplify import MAX_POOL, RELU
from autograd_core.compiler.runtime.segment import NodeTemplate, Segment
from autograd_core.compiler.trace.proxy import Proxy
from autograd_core.graph import Node
from autograd_core.op import Family

Recomputed = dict[Instruction, Instruction]  # the values that are not saved, each with the one that it is computed from
RECOMPUTED_OPS = get_ops("add", "sub", "mul", "div", "neg", "square", "pow", "exp", "erf", "sigmoid", "tanh")
MAX_RECOMPUTED_DEPTH = 12


def partition_graph(
    results: Collection[Node], inputs: Collection[Node], start_sequence_number: int
) -> Iterator[tuple[Node, list[Node], Segment]]:
    """Yield the last node, the parents and the op of each segment between `inputs` and `results`, oldest first."""
    nodes = _find_dependent_nodes(results, inputs, start_sequence_number)
    consumer_roots: dict[Any, set[Node]] = defaultdict(set)
    members: dict[Node, list[Node]] = defaultdict(list)  # by root, newest first
    for node in reversed(nodes):
        (root,) = [node] if node in results or len(consumer_roots[node]) > 1 else consumer_roots[node]
        members[root].append(node)
        for parent in node.parents:
            consumer_roots[parent].add(root)
    for root in reversed(members):
        used = dict.fromkeys(parent for node in members[root] for parent in node.parents)
        parents: Any = [parent for parent in used if parent in inputs or parent in members]
        yield root, parents, _make_segment(parents, members[root][::-1])


def _find_dependent_nodes(
    results: Collection[Node], inputs: Collection[Node], start_sequence_number: int
) -> list[Node]:
    """The others depend only on leaves that the call created and dropped, whose gradients nothing can read."""
    nodes: dict[Node, None] = {}
    for node in sorted(find_ancestors([*results], start_sequence_number), key=lambda node: -node.order):
        if node in inputs:
            continue
        if node.order > start_sequence_number:
            raise FallbackError(f"a result depends on a tensor (shape={node.shape}) whose graph the function replaces")
        if node.hooks:
            raise FallbackError(f"the function registers a hook on a tensor (shape={node.shape}) before backward()")
        if any(parent in nodes or parent in inputs for parent in node.parents):
            nodes[node] = None
        elif node in results:
            raise FallbackError(
                f"a result (shape={node.shape}) depends only on leaves that the function created: detach() it"
            )
    return list(nodes)


def _make_segment(parents: list[Node], nodes: list[Node]) -> Segment:
    indices: dict[Any, int] = {node: index for index, node in enumerate([*parents, *nodes])}
    templates = [_make_template(node, tuple(map(indices.get, node.parents))) for node in nodes]
    vjp_templates, recomputed = _swap_relu_and_pooling(nodes, templates, len(parents))
    unmasked: set[Node | None] = {nodes[-1]}  # reached from the result by a path with no `where`
    for node in reversed(nodes):
        if node in unmasked and node.op.family is not Family.SELECT:  # type: ignore[union-attr]
            unmasked.update(node.parents)
    propagates_masks = any(parent.op is not None and parent not in unmasked for parent in parents)
    saved_values = dict.fromkeys(find_instructions(template.saved for template in (*templates, *vjp_templates)))
    if not propagates_masks:  # otherwise the values would be recomputed outside any kernel
        recomputed |= _find_recomputable_values(templates, saved_values)
    residuals = [*dict.fromkeys(_find_base(value, recomputed) for value in saved_values)]
    return Segment([*map(_get_type, parents)], templates, vjp_templates, residuals, propagates_masks)


def _swap_relu_and_pooling(
    nodes: list[Any], templates: list[NodeTemplate], parent_count: int
) -> tuple[list[NodeTemplate], Recomputed]:
    """Differentiate max_pool(relu(z)) as relu(max_pool(z)), which is how the simplified forward program computes it.

    Return the new templates, and the values relu(z), which are no longer saved.
    """
    swapped, recomputed = list(templates), {}
    use_counts = Counter(index for template in templates for index in template.parents)
    for pool_index, (node, pool) in enumerate(zip(nodes, templates)):
        if pool.op.original is not MAX_POOL or use_counts[parent_index := pool.parents[0] or 0] > 1:
            continue
        (_, rectified, window), relu_index = pool.saved, parent_index - parent_count
        is_relu = relu_index >= 0 and templates[relu_index].op.original is RELU
        if is_relu and getattr(rectified, "op", None) is RELU and templates[relu_index].saved[0] is rectified:
            relu, pooled_type = templates[relu_index], pool.result_type
            saved = pooled_type, rectified.operands[0], window
            swapped[relu_index] = pool._replace(parents=(*relu.parents, None), saved=saved)
            relu_saved = node.saved[0].instruction, pooled_type
            swapped[pool_index] = relu._replace(parents=(parent_index,), saved=relu_saved, result_type=pooled_type)
            recomputed[rectified] = rectified.operands[0]
    return swapped, recomputed


def _find_recomputable_values(templates: list[NodeTemplate], saved: Collection[Instruction]) -> Recomputed:
    """Return the intermediate values of activations that are written out, such as GELU, whose input is saved anyway.

    A fused VJP computes them again in less time than it takes to store and load them.
    """
    inputs: Recomputed = {}

    def find_input(value: Instruction, depth: int) -> Instruction:
        """Return the one value that `value` is a short elementwise function of, or else `value`."""
        is_large = math.prod(value.shape) >= MIN_KERNEL_COPY_SIZE and not value.is_cuda
        if not depth or not is_large or value.op not in RECOMPUTED_OPS:
            return value
        if value not in inputs:
            operands = [x for x in map(unwrap_uniform_constant, value.inputs) if type(x) is Instruction]
            first, *others = {find_input(x, depth - 1) for x in operands} or {value}
            inputs[value] = first if not others and (first.shape, first.dtype) == (value.shape, value.dtype) else value
        return inputs[value]

    # Other kernels read their operands from memory.
    stored = {_find_base(x, {}) for x in find_instructions(x.saved for x in templates if not x.op.is_elementwise)}
    candidates = {value: find_input(value, MAX_RECOMPUTED_DEPTH) for value in saved if value not in stored}
    return {value: x for value, x in candidates.items() if x is not value and x in saved}


def _make_template(node: Any, parents: tuple[int | None, ...]) -> NodeTemplate:
    saved = list(node.saved)
    for index in find_unread_indices(node.op.original, tuple(parent is not None for parent in parents)):
        if type(saved[index]) is Proxy and math.prod(saved[index].shape) > MAX_RETAINED_SIZE:
            saved[index] = _get_type(saved[index])
    values = map_operands(tuple(saved), Proxy, lambda x: x.value if x.instruction.op is CONSTANT else x.instruction)
    return NodeTemplate(node.op, parents, values, _get_type(node), node.skip_unbroadcast, node.order, node.metadata)


def _get_type(x: Node | Proxy) -> ShapeDtype:
    return ShapeDtype(x.shape, x.dtype, len(x.shape))


def _find_base(value: Instruction, recomputed: Recomputed) -> Instruction:
    """A program would copy a view in order to return it, so the array that it views is saved instead."""
    while value in recomputed or (value.operands and is_view(value) and value.operands[0].shape):
        value = recomputed.get(value, value.operands[0])
    return value
