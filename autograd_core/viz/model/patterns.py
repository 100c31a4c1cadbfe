"""Subgraphs that both naming and explaining recognize."""

from typing import Any

import numpy as np

from autograd_core.ops.shapes import Shape, make_transpose_axes
from autograd_core.viz.model.nodes import Vertex


def squeeze_shape(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def skip_unit_reshapes(x: Any) -> Any:
    """Return the vertex before any unnamed ops that only add or remove axes of size 1."""
    while type(x) is Vertex and is_unit_reshape(x) and not x.is_user_named:
        x = x.operands[0]
    return x


def is_unit_reshape(x: Vertex) -> bool:
    is_view = x.op_name == "reshape" or (x.op_name == "index" and all(e is None or e is ... for e in x.operands[1]))
    return is_view and squeeze_shape(x.shape) == squeeze_shape(x.operands[0].shape)


def skip_full_mask(x: Vertex) -> Vertex:
    """Return the operand of `x` if `x` applies an unnamed mask that keeps every element."""
    if x.op_name in ("where", "mul"):
        mask, value = x.operands[:2] if x.op_name == "where" else x.operands[::-1]
        is_constant = type(mask) is Vertex and mask.node is None and not mask.is_named and mask.value is not None
        if is_constant and value.shape == x.shape and np.all(mask.value == 1):
            return value
    return x


def find_attention_operands(vertex: Vertex) -> list[Any] | None:
    """Return q, k, v, bias and scale if `vertex` is softmax((q · scale) kᵀ + bias) v. The bias may be None."""
    if vertex.op_name != "matmul" or (weights := skip_full_mask(vertex.operands[0])).op_name != "softmax":
        return None
    (scores, axes), bias, v = weights.operands, None, vertex.operands[1]
    if scores.op_name == "add" and scores.operands[1].node is None and scores.operands[1].shape:
        scores, bias = scores.operands
    match scores:
        case Vertex(
            op_name="matmul",
            operands=[Vertex(op_name="mul", operands=[q, factor]), Vertex(op_name="permute", operands=[k, order])],
        ) if (scale := factor.literal) and len(k.shape) > 1 and order == make_transpose_axes(len(k.shape)):
            shapes = {(len(x.shape), x.shape[:-2]) for x in (q, k, v, weights)}
            if len(shapes) == 1 and axes == (len(q.shape) - 1,) and scores.shape == weights.shape:
                return [q, k, v, bias, scale]
    return None
