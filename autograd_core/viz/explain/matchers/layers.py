"""Matchers for attention, normalization, and the reshapes around convolution, pooling, recurrences and products."""

import math

import numpy as np

from autograd_core.viz.explain.matchers.base import Match, make_merged_op
from autograd_core.viz.model.nodes import LAYOUT_OPS, Vertex
from autograd_core.viz.model.patterns import (
    find_attention_operands,
    is_unit_reshape,
    skip_unit_reshapes,
)

POOLING_OPS = ("max_pool2d", "avg_pool2d")


def match_attention(vertex: Vertex) -> Match | None:
    operands = find_attention_operands(vertex)
    return None if operands is None else Match(make_merged_op("merged_attention"), operands)


def match_layer_norm(vertex: Vertex) -> Match | None:
    """Match a `standardize` that is scaled and shifted, as layer, RMS and group norm record for a small input."""
    if vertex.op_name not in ("multiply_add", "mul"):
        return None
    standardized, scale = vertex.operands[-2:]
    shift = vertex.operands[0] if vertex.op_name == "multiply_add" else None
    standardized = standardized.operands[0] if standardized.op_name == "reshape" else standardized
    if standardized.op_name != "standardize" or not scale.shape or (shift and shift.shape != scale.shape):
        return None
    (rows, eps, centered), shape = standardized.operands, vertex.shape
    x = rows if rows.shape == shape or rows.op_name != "reshape" else rows.operands[0]
    if x.shape != shape:
        return None
    if shape[-len(scale.shape) :] == scale.shape and scale.size == rows.shape[-1]:
        layout = (1, scale.size, 1)
    elif scale.shape == (*shape[1:2], *[1] * (len(shape) - 2)) and len(rows.shape) == 3 and rows.shape[0] == shape[0]:
        layout = (rows.shape[1], shape[1] // rows.shape[1], math.prod(shape[2:]))
        scale, shift = skip_unit_reshapes(scale), skip_unit_reshapes(shift)
        if layout[0] * layout[1] != shape[1] or (shift and shift.shape != scale.shape):
            return None
    else:
        return None
    return Match(make_merged_op("layer_norm"), [x, scale, shift, layout, eps, centered])


def _is_default_constant(x: Vertex, fill_value: float) -> bool:
    return x.node is None and not x.is_user_named and x.value is not None and bool(np.all(x.value == fill_value))


def match_batch_norm(vertex: Vertex) -> Match | None:
    """Omit the precomputed batch statistics, and the zeros and ones that replace a `bias` and a `weight` of None."""
    if vertex.op_name != "batch_norm":
        return None
    x, scale, shift, _, _, eps = vertex.operands
    if _is_default_constant(shift, 0):
        scale, shift = None if _is_default_constant(scale, 1) else scale, None
    return Match(vertex.op, [x, scale, shift, None, None, eps])  # type: ignore[arg-type]


def match_recurrence_output(vertex: Vertex) -> Match | None:
    """Match a recurrence with the layout ops after it, if their composition is the identity."""
    chain = [vertex]
    while chain[-1].op_name in LAYOUT_OPS and chain[-1].is_internal:
        chain.append(chain[-1].operands[0])
    core = chain.pop()
    if core.op_name != "recur" or not chain or core.shape != vertex.shape:
        return None
    indices = rearranged = np.arange(core.size).reshape(core.shape)
    for link in reversed(chain):
        rearranged = link.op.forward(rearranged, *link.operands[1:])  # type: ignore[union-attr]
    return Match(core.op, core.operands, core) if np.array_equal(indices, rearranged) else None  # type: ignore[arg-type]


def match_reshaped_op(vertex: Vertex) -> Match | None:
    """Match an op with the reshapes that give its operands the rank that it requires, and pooling with its padding."""
    core = skip_unit_reshapes(vertex.operands[0]) if is_unit_reshape(vertex) else vertex
    if core.op is None:
        return None
    if core.op_name in ("conv2d", "conv2d_input_gradient"):
        return Match(core.op, [*map(skip_unit_reshapes, core.operands)], core)
    if core.op_name in ("amax", "amin", "logsumexp") and core is not vertex:
        return Match(core.op, core.operands, core)
    if core.op_name not in POOLING_OPS:
        return None
    x, (window, *rest) = skip_unit_reshapes(core.operands[0]), core.operands[1:]
    shape = core.operands[0].shape
    if x.op_name == "pad" and not x.is_user_named and x.shape[-2:] == shape[-2:]:
        source, (*leading_widths, rows, columns), fill = x.operands
        is_neutral = fill == (-math.inf if core.op_name == "max_pool2d" else 0)
        is_own = all(
            0 <= start < size and 0 <= end <= start + size for (start, end), size in zip((rows, columns), window.span)
        )
        if is_neutral and is_own and not np.any(leading_widths):
            x, window = skip_unit_reshapes(source), window._replace(padding=(rows[0], columns[0]))
            shape = (*shape[:2], *source.shape[-2:])
    return Match(core.op, [x, window, *rest, shape], core)


def match_batched_matmul(vertex: Vertex) -> Match | None:
    """Match the product of a batch and one matrix, which runs on the flattened batch."""
    match vertex:
        case Vertex(
            op_name="reshape",
            operands=[Vertex(op_name="matmul", operands=[Vertex(op_name="reshape", operands=[a, _]), b]) as core, _],
        ) if len(b.shape) == 2 and len(a.shape) > 2 and (*vertex.shape[:-1], b.shape[0]) == a.shape:
            return Match(core.op, [a, b], core)  # type: ignore[arg-type]
    return None
