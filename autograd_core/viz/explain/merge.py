"""Merging of the ops that one library call records into one step. It never hides a value that the user named."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_core.op import Op
from autograd_core.ops.indexing import is_basic_index
from autograd_core.viz.explain.matchers import layers, losses
from autograd_core.viz.explain.matchers.base import MAX_CHAIN_LENGTH, Match
from autograd_core.viz.model.nodes import LAYOUT_OPS, Vertex
from autograd_core.viz.model.snapshot import Snapshot

MATCHERS: list[Callable[[Vertex], Match | None]] = [
    losses.match_loss,
    layers.match_attention,
    layers.match_layer_norm,
    layers.match_batch_norm,
    layers.match_recurrence_output,
    layers.match_reshaped_op,
    layers.match_batched_matmul,
]


def _apply_match(vertex: Vertex, match: Match) -> Vertex | None:
    """Return a vertex that replaces the matched subgraph, or None if an inner value is named or used outside."""
    inputs = Counter(x for x in match.operands if type(x) is Vertex)
    members = [vertex]
    for member in members:
        members += {x: None for _, x in member.get_edges() if x not in inputs and x not in members}
    if any(x.op is None or x.is_user_named or not set(x.users) <= set(members) for x in members[1:]):
        return None
    if any(member.has_complex_values for member in members):  # the merged formulas hold for real numbers
        return None
    merged = replace(vertex, op=match.op, operands=match.operands, operand_grads={})
    if match.core is not None:
        merged.node = match.core.node
    members.sort(key=lambda member: -member.node.order)
    for operand in inputs:
        positions = [position for position, x in merged.get_edges() if x is operand]
        grads = [x.get_operand_grad(position) for x in members for position, y in x.get_edges() if y is operand]
        if all(grad is not None for grad in grads):
            # An operand in several positions has one edge for each, in order.
            merged.operand_grads.update(zip(positions, grads if len(positions) > 1 else [sum(grads)]))
    return merged


def _is_internal_layout(x: Vertex) -> bool:
    return x.op_name in LAYOUT_OPS and x.is_internal and (x.op_name != "index" or is_basic_index(x.operands[1]))


def _merge_layout_chain(vertex: Vertex) -> Vertex | None:
    """Compose a layer's consecutive layout ops. Slices can share them, as the queries, keys and values do."""
    chain = [vertex] if _is_internal_layout(vertex) else []
    while 0 < len(chain) < MAX_CHAIN_LENGTH and _is_internal_layout(x := chain[-1].operands[0]) and not x.is_user_named:
        if len(x.uses) > 1 and not all(user.op_name == "index" and _is_internal_layout(user) for user in x.users):
            break
        chain.append(x)
    if len(chain) < 2:
        return None

    def rearrange(array: np.ndarray) -> np.ndarray:
        for link in reversed(chain):
            array = link.op.forward(array, *link.operands[1:])  # type: ignore[union-attr]
        return array

    grad = vertex.grad
    for link in chain:
        grad = None if grad is None else link.compute_operand_grad(0, grad)
    op = Op("merged_layout", rearrange, registered=False)
    return replace(vertex, op=op, operands=[chain[-1].operands[0]], operand_grads={0: grad})


def _skip_internal_cast(x: Any) -> Any:
    is_cast = type(x) is Vertex and x.op_name == "cast" and x.is_internal and not x.is_named
    return x.operands[0] if is_cast else x


def _merge_vertex(vertex: Vertex, has_arrays: bool) -> Vertex:
    if has_arrays and vertex.has_registered_op and all(x.size for x in (vertex, *vertex.inputs)):
        for matcher in MATCHERS:
            if (match := matcher(vertex)) and (merged := _apply_match(vertex, match)):
                return merged
    return _merge_layout_chain(vertex) or replace(vertex)


def merge_steps(snapshot: Snapshot) -> Snapshot:
    """Return a copy of the replayed `snapshot` in which each matched subgraph is one vertex."""
    has_arrays = any(vertex.shape for vertex in snapshot.vertices)
    copies, pending = {}, {snapshot.root}
    for vertex in reversed(snapshot.vertices):
        if vertex in pending:
            copies[vertex] = _merge_vertex(vertex, has_arrays)
            copies[vertex].operands = [*map(_skip_internal_cast, copies[vertex].operands)]
            pending.update(copies[vertex].inputs)
    merged = copy.copy(snapshot)
    merged.vertices, merged.root = list(copies.values())[::-1], copies[snapshot.root]
    for vertex in merged.vertices:
        vertex.uses, vertex.operands = [], [copies[x] if type(x) is Vertex else x for x in vertex.operands]
        vertex.register_uses()
    return merged
