"""NumPy's indices as ONNX's Slice, Gather and Scatter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.dtypes import int64, is_boolean
from autograd_core.export.graph import Graph
from autograd_core.ops.indexing import BASIC_INDEX_TYPES, FULL_SLICE, Index
from autograd_core.ops.shapes import Shape

END = np.iinfo(np.int64).max
Converter = Callable[[Any, Any], Any]  # returns the name or the constant for an operand, with a dtype


def _expand_index(index: Index, ndim: int) -> list[Any]:
    """Return the parts with integer arrays for masks, and full slices for `...`, which stays as a separator."""
    parts: list[Any] = []
    for part in index:
        is_mask = isinstance(part, np.ndarray) and is_boolean(part.dtype)
        parts += part.nonzero() if is_mask else [part]
    position = next((position for position, part in enumerate(parts) if part is ...), len(parts))
    parts[position:position] = [FULL_SLICE] * (ndim - sum(part is not None and part is not ... for part in parts))
    return parts


def _lower_slices(graph: Graph, x: Any, shape: Shape, slices: dict[int, slice]) -> Any:
    """Bounds are kept as written, so that they do not depend on the batch size."""
    rows = []
    for axis, part in slices.items():
        step = part.step or 1
        if any(bound is not None and abs(bound) > shape[axis] for bound in (part.start, part.stop)):
            graph.clamped_sizes.append(shape[axis])
        start, stop = (0, END) if step > 0 else (-1, -END)
        start, stop = start if part.start is None else part.start, stop if part.stop is None else part.stop
        is_empty = step < 0 and start < -shape[axis]  # ONNX would clamp `start` to the first element
        rows += [] if part == FULL_SLICE else [(0, 0, axis, 1) if is_empty else (start, min(stop, END), axis, step)]
    return graph.add_node("Slice", x, *zip(*rows)) if rows else x


def lower_index(graph: Graph, convert: Converter, x: Any, shape: Shape, index: Index) -> tuple[Any, Shape]:
    """Add the nodes for `x[index]`, where `x` has this `shape`. Return the result and its shape."""
    parts = _expand_index(index, len(shape))
    by_axis = dict(enumerate(part for part in parts if part is not None and part is not ...))
    slices = {axis: part for axis, part in by_axis.items() if type(part) is slice}
    selectors = {axis: part for axis, part in by_axis.items() if axis not in slices}
    x = _lower_slices(graph, x, shape, slices)

    # The dims of the selectors replace them if they are adjacent, and otherwise come first.
    selected_shape = np.broadcast_shapes(*(getattr(part, "shape", ()) for part in selectors.values()))
    positions = [
        position for position, part in enumerate(parts) if type(part) is int or type(part) not in BASIC_INDEX_TYPES
    ]
    leading_parts = parts[: positions[0]] if positions and positions[-1] - positions[0] < len(positions) else []
    leading_count = sum(type(part) is slice for part in leading_parts)
    if len(selectors) == 1:
        ((axis, part),) = selectors.items()
        x = graph.add_node("Gather", x, convert(part, int64), axis=axis)
    elif selectors:
        columns = [graph.add_node("Expand", convert(part, int64), selected_shape) for part in selectors.values()]
        coordinates = graph.add_node("Concat", *[graph.add_node("Unsqueeze", c, [-1]) for c in columns], axis=-1)
        x = graph.add_node("GatherND", graph.add_node("Transpose", x, perm=[*selectors, *slices]), coordinates)
        if leading_count:
            remaining = range(len(selected_shape), len(selected_shape) + len(slices))
            order = [*remaining[:leading_count], *range(len(selected_shape)), *remaining[leading_count:]]
            x = graph.add_node("Transpose", x, perm=order)

    lengths = (len(range(*part.indices(shape[axis]))) for axis, part in slices.items())
    sizes = [1 if part is None else next(lengths) for part in parts if part is None or type(part) is slice]
    split = sum(part is not ... for part in leading_parts)
    result_shape = (*sizes[:split], *selected_shape, *sizes[split:])
    return graph.add_reshape(x, result_shape) if any(part is None for part in parts) else x, result_shape


def lower_scatter(graph: Graph, convert: Converter, reduction: str, x: Any, values: Any, index: Index) -> Any:
    """Add the nodes that write or add `values` to `x[index]`, by applying `index` to the flat indices of `x`."""
    bounds = [np.array(bound, int64) for bound in (0, math.prod(x.shape), 1)]
    grid = graph.add_reshape(graph.add_node("Range", *bounds), x.shape)
    indices, shape = lower_index(graph, convert, grid, x.shape, index)
    updates = graph.add_node("Expand", convert(values, x.dtype), shape)
    flattened = [graph.add_reshape(value, (-1,)) for value in (convert(x, x.dtype), indices, updates)]
    return graph.add_reshape(graph.add_node("ScatterElements", *flattened, reduction=reduction), x.shape)
