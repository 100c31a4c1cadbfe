"""One graph for all batch sizes, from the graphs for two consecutive ones.

Shapes are Python integers, so a trace has the batch size only in its constants: the shape of a reshape, a count to
divide by, an initial state of zeros, a range of row indices. The two graphs must have the same nodes. A constant that
differs is fitted as a linear function of the batch size, which the exported graph computes from its input's shape.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autograd_core.dtypes import float64, int64, is_floating
from autograd_core.export.graph import Graph, Node, Port

BATCH_DIM_NAME = "batch"


class BatchDependenceError(Exception):
    """The graphs for two batch sizes differ in a way that is not modelled."""


class Linear(NamedTuple):
    """The array `offset + slope · batch size`."""

    offset: np.ndarray
    slope: np.ndarray

    @staticmethod
    def fit(first: Any, second: Any, first_size: int) -> "Linear":
        first, second = (np.asarray(x, float64 if is_floating(np.asarray(x).dtype) else int64) for x in (first, second))
        with np.errstate(all="ignore"):
            slope = np.where(first == second, 0, second - first)
            return Linear(np.asarray(first - slope * first_size), slope)

    def evaluate(self, batch_size: int) -> np.ndarray:
        return self.offset + self.slope * batch_size


class BatchConstant(NamedTuple):
    """The constant `broadcast(start + step · index along axis, shape)`. If `step` is None, it is `start` alone."""

    dtype: Any
    shape: Linear
    start: Linear
    step: np.ndarray | None = None
    axis: int = 0

    def evaluate(self, batch_size: int) -> np.ndarray:
        shape, values = self.shape.evaluate(batch_size), self.start.evaluate(batch_size)
        if shape.min(initial=0) < 0:
            return np.empty((0,) * (len(shape) + 1))  # equal to no constant
        if self.step is not None:
            values = values + self.step * np.arange(shape[self.axis]).reshape(-1, *(1,) * (len(shape) - self.axis - 1))
        return np.broadcast_to(values.astype(self.dtype), shape)


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return isinstance(a, str) and isinstance(b, str) and a == b
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _fit_constant(first: np.ndarray, second: np.ndarray, first_size: int) -> BatchConstant:
    if first.ndim == second.ndim and first.size and second.size:
        axes = [axis for axis in range(first.ndim) if first.shape[axis] != second.shape[axis]]
        shape = Linear.fit(np.array(first.shape, int64), np.array(second.shape, int64), first_size)
        index = tuple(slice(1) if axis in axes else slice(None) for axis in range(first.ndim))
        start = Linear.fit(first[index], second[index], first_size)
        candidates = [BatchConstant(first.dtype, shape, start)]
        for axis in axes:
            next_index = (*index[:axis], slice(1, 2), *index[axis + 1 :])
            if first.shape[axis] > 1:
                step = Linear.fit(first[index], first[next_index], 0).slope
                candidates.append(BatchConstant(first.dtype, shape, start, step, axis))
        for candidate in candidates:
            if _are_equal(candidate.evaluate(first_size), first) and _are_equal(
                candidate.evaluate(first_size + 1), second
            ):
                return candidate
    raise BatchDependenceError(
        f"a constant of shape {first.shape}, and then {second.shape}, is not a linear function of the batch size"
    )


def _pair_nodes(first: Graph, second: Graph) -> Iterator[tuple[Node, Node]]:
    if len(first.nodes) != len(second.nodes):
        raise BatchDependenceError(f"its graph has {len(first.nodes)} nodes, and then {len(second.nodes)}")
    for a, b in zip(first.nodes, second.nodes):
        sources = [[x if isinstance(x, str) else None for x in node.inputs] for node in (a, b)]
        if a._replace(inputs=()) != b._replace(inputs=()) or sources[0] != sources[1]:
            raise BatchDependenceError(f"its graph has a {a.op_type} node, and then a different {b.op_type} node")
        yield a, b


def generalize_graphs(first: Graph, second: Graph, first_size: int) -> Graph:
    """Return `first` with a BatchConstant for each constant that differs in `second`, whose batch is one larger."""
    if first.clamped_sizes != second.clamped_sizes:
        raise BatchDependenceError("it takes a slice of the batch with a larger bound, as a loop over chunks does")
    result = Graph()
    for a, b in _pair_nodes(first, second):
        inputs = [x if _are_equal(x, y) else _fit_constant(x, y, first_size) for x, y in zip(a.inputs, b.inputs)]
        result.nodes.append(a._replace(inputs=tuple(inputs)))

    def generalize_ports(ports: dict[str, Port], other_ports: dict[str, Port]) -> Iterator[tuple[str, Port]]:
        for name, (dtype, shape) in ports.items():
            pairs = zip(shape, other_ports[name].shape)
            yield (
                name,
                Port(
                    dtype,
                    tuple(m if m == n else BATCH_DIM_NAME if m == n - 1 == first_size else None for m, n in pairs),
                ),
            )

    result.inputs = dict(generalize_ports(first.inputs, second.inputs))
    result.outputs = dict(generalize_ports(first.outputs, second.outputs))
    return result


def is_instance(general: Graph, graph: Graph, batch_size: int) -> bool:
    """Whether `general` at `batch_size` is the same as `graph`."""
    try:
        return all(
            _are_equal(x.evaluate(batch_size) if isinstance(x, BatchConstant) else x, y)
            for a, b in _pair_nodes(general, graph)
            for x, y in zip(a.inputs, b.inputs)
        )
    except BatchDependenceError:
        return False


def lower_batch_constants(general: Graph, input_name: str, batch_axis: int) -> Graph:
    """Return `general` with nodes that compute each BatchConstant from the shape of an input."""
    graph = Graph("size", inputs=general.inputs, outputs=general.outputs)
    batch_size: list[str] = []  # the name of the scalar, once it is needed

    def lower_linear(linear: Linear) -> Any:
        if not linear.slope.any():
            return linear.offset
        if not batch_size:
            batch_size.append(
                graph.add_node("Gather", graph.add_node("Shape", input_name), np.array(batch_axis, int64))
            )
        size = batch_size[0] if linear.slope.dtype == int64 else graph.add_cast(batch_size[0], float64)
        return graph.add_node("Add", graph.add_node("Mul", size, linear.slope), linear.offset)

    def lower_constant(constant: BatchConstant) -> str:
        values, shape = lower_linear(constant.start), lower_linear(constant.shape)
        if constant.step is not None:
            length = graph.add_node("Gather", shape, np.array(constant.axis, int64))
            indices = graph.add_node("Range", np.array(0, int64), length, np.array(1, int64))
            indices = graph.add_reshape(indices, (-1, *(1,) * (constant.step.ndim - constant.axis - 1)))
            offsets = graph.add_node("Mul", graph.add_cast(indices, constant.step.dtype), constant.step)
            values = graph.add_node("Add", values, offsets)
        values = graph.add_cast(values, constant.dtype)
        return graph.add_node("Expand", values, shape) if constant.shape.slope.any() else values

    for node in general.nodes:
        if node.op_type == "Reshape" and isinstance(shape := node.inputs[1], BatchConstant):
            offset, slope = shape.start
            if np.count_nonzero(slope) == 1 and (offset[slope == 0] > 0).all():  # Reshape infers one size itself
                node = node._replace(inputs=(node.inputs[0], np.where(slope == 0, offset, -1)))
        inputs = [lower_constant(x) if isinstance(x, BatchConstant) else x for x in node.inputs]
        graph.nodes.append(node._replace(inputs=tuple(inputs)))
    return graph
