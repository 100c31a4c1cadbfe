"""Rules for the ops that only select or rearrange elements: indexing, an embedding, the split into attention heads."""

import math
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backprop.saved_values import FreedArray
from autograd_core.op import Op
from autograd_core.ops.indexing import getitem, is_basic_index
from autograd_core.ops.shapes import Shape
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import (
    Index,
    make_affine,
    make_element,
    make_indicator,
    make_shaped,
    multiply,
    sum_over,
    sum_to_shape,
    transpose,
)
from autograd_core.viz.explain.index_notation import Scope, choose_letters
from autograd_core.viz.explain.rules.traced import derive_traced
from autograd_core.viz.explain.symbols import Head, Symbol
from autograd_core.viz.model.nodes import LAYOUT_OPS, Vertex

ZERO_ELSEWHERE_REMARK = "its other elements are 0"
REARRANGING_OPS = ("reshape", "permute", "broadcast")


def _compute_source_coordinates(op: Op, shape: Shape, static_arguments: list[Any]) -> list[np.ndarray]:
    """Return, for each axis of an operand of `shape`, the coordinate that each element of the result comes from."""
    grids: Any = np.indices(shape, sparse=True)
    return [np.asarray(op.forward(np.broadcast_to(grid, shape), *static_arguments)) for grid in grids]


def _fit_affine(coordinates: np.ndarray, indices: list[Index]) -> Index | None:
    """Return `coordinates` as an affine function of `indices`, which run over its axes, if it is one."""
    offset = coordinates.item(0)
    steps = [
        np.take(coordinates, min(1, size - 1), axis).item(0) - offset for axis, size in enumerate(coordinates.shape)
    ]
    grids: Any = np.indices(coordinates.shape, sparse=True)
    if np.any(coordinates != offset + sum(step * grid for step, grid in zip(steps, grids))):
        return None
    return make_affine(*zip(steps, indices), offset=offset)


def _bind_indices(derivation: Derivation, x: Symbol) -> tuple[list[Index], Scope]:
    return Scope(derivation.names).bind(choose_letters(x), x.shape)


def _try_affine_map(derivation: Derivation, coordinates: list[np.ndarray]) -> bool:
    """Derive a one-to-one map, if the indices on one side are affine functions of those on the other."""
    x, out = derivation.operands[0], derivation.out
    out_indices: list[Any] = _bind_indices(derivation, out)[0]
    x_indices: list[Any] = [_fit_affine(axis_coordinates, out_indices) for axis_coordinates in coordinates]
    if any(index is None for index in x_indices) and x.size == out.size:  # axes were merged, as by flatten
        inverse = np.argsort(np.ravel_multi_index(coordinates, x.shape), None).reshape(x.shape)
        x_indices = _bind_indices(derivation, x)[0]
        out_indices = [_fit_affine(array, x_indices) for array in np.unravel_index(inverse, out.shape)]
    if any(index is None for index in x_indices + out_indices):
        return False
    derivation.set_output(make_element(x, x_indices), make_element(out, out_indices))
    left, remark = make_element(derivation.get_target(0), x_indices), ZERO_ELSEWHERE_REMARK * (out.size < x.size)
    derivation.set_grad(0, make_element(derivation.g, out_indices), left, remark=remark)
    return True


class Selection(NamedTuple):
    """The map copies[`indices`] = x[`sources`], and its adjoint x[`targets`] = Σ[`summed`] `conditions` · copies."""

    indices: list[Index]
    sources: list[Index]
    targets: list[Index]
    summed: list[Index]
    conditions: list[Symbol]

    def sum_copies(self, copies: Symbol) -> Symbol:
        return sum_over(self.summed, multiply(*self.conditions, make_element(copies, self.indices)))


def _make_selection(
    derivation: Derivation, x: Symbol, out: Symbol, coordinates: list[np.ndarray], lookup_axis: int | None = None
) -> Selection:
    """Return the indices with which `out` selects the elements of `x` at `coordinates`.

    Args:
        lookup_axis: An axis whose coordinates are data, such as tokens, even if they happen to be 0, 1, 2 and so on.
    """
    derivation.names.add("t")
    summed, scope = _bind_indices(derivation, out)
    derivation.names.remove("t")
    out_indices, conditions = list(summed), []
    sources: list[Any] = []
    targets: list[Any] = []
    for axis, (array, size) in enumerate(zip(coordinates, x.shape)):
        source = None if axis == lookup_axis else _fit_affine(array, out_indices)
        if size == 1 or any(source is index and array.max() == size - 1 for index in summed):
            source = target = 0 if size == 1 else source
            summed = [index for index in summed if index is not source]
        else:
            if source is None:
                for out_axis in range(array.ndim):  # drop the axes along which it is constant
                    array = array if np.ptp(array, out_axis).any() else array.take([0], out_axis)
                table = derivation.declare("t", array, f"{{}} holds the selected indices along dim {axis}.")
                source = make_element(table, [0 if n == 1 else index for index, n in zip(out_indices, array.shape)])
            (target,), scope = scope.bind("k", (size,))
            conditions.append(make_indicator(Symbol("eq", (source, target))))
        sources.append(source)
        targets.append(target)
    return Selection(out_indices, sources, targets, summed, conditions)


def _derive_gather(derivation: Derivation, coordinates: list[np.ndarray], lookup_axis: int | None) -> None:
    """Derive any selection. Each element of the operand gets the gradients of all of its copies."""
    x, out = derivation.operands[0], derivation.out
    selection = _make_selection(derivation, x, out, coordinates, lookup_axis)
    derivation.set_output(make_element(x, selection.sources), make_element(out, selection.indices))
    derivation.set_grad(
        0, selection.sum_copies(derivation.g), make_element(derivation.get_target(0), selection.targets)
    )


def derive_scatter(derivation: Derivation) -> None:
    """Derive the adjoint of a selection. `index_add` adds it to operand 0, and `scatter_add` to zeros."""
    vertex, out = derivation.vertex, derivation.out
    position = int(vertex.op_name == "index_add")
    values, index = derivation.operands[position : position + 2]
    is_freed = any(type(entry) is FreedArray for entry in vertex.operands[position + 1])
    coordinates = [] if is_freed else _compute_source_coordinates(getitem, out.shape, [index])
    if not coordinates or coordinates[0].shape != values.shape:
        return derive_traced(derivation)
    selection = _make_selection(derivation, out, values, coordinates)
    total = selection.sum_copies(values)
    if position:
        total = Symbol("add", (make_element(derivation.operands[0], selection.targets), total))
        derivation.set_grad(0, derivation.g)
    derivation.set_output(total, make_element(out, selection.targets))
    if derivation.needs_grad(position):
        left = make_element(derivation.get_target(position), selection.indices)
        derivation.set_grad(position, make_element(derivation.g, selection.sources), left)
    return None


def _is_written_by_user(vertex: Vertex) -> bool:
    """Return False for an op in a layer of `nn`, and for a rearrangement that belongs to a fold, unfold or scatter."""
    source = consumer = vertex
    while source.op_name in REARRANGING_OPS and (source is vertex or not source.is_user_named):
        source = source.operands[0]
    while consumer.op_name in (*REARRANGING_OPS, "where") and len(consumer.uses) == 1 and not consumer.is_user_named:
        consumer = consumer.first_user
    return not (vertex.is_internal or source.op_name in ("windows", "scatter_add") or consumer.op_name == "overlap_add")


def derive_copies(derivation: Derivation) -> None:
    """Derive a broadcast or a sliding window, which can copy an element several times."""
    vertex, (x, *static_arguments) = derivation.vertex, derivation.operands
    if not x.ndim or (vertex.op_name == "broadcast" and _is_written_by_user(vertex)):
        return derive_traced(derivation)
    coordinates = _compute_source_coordinates(vertex.op, x.shape, static_arguments)  # type: ignore[arg-type]
    return _derive_gather(derivation, coordinates, None)


def _derive_embedding(derivation: Derivation, tokens: np.ndarray) -> None:
    table, g = derivation.operands[0], derivation.g
    t = derivation.declare("t", tokens % len(table), "{} holds the index of each selected row.")
    one_hot = make_shaped(Head.ONE_HOT, (t,), (*t.shape, len(table)))
    derivation.set_output(make_shaped("matmul", (one_hot, table), g.shape))
    grad = make_shaped("matmul", (transpose(one_hot), g), (*tokens.shape[:-1], *table.shape))
    derivation.set_grad(0, sum_to_shape(grad, table.shape))


def derive_layout(derivation: Derivation) -> None:
    vertex, (x, *static_arguments) = derivation.vertex, derivation.operands
    index: Any = static_arguments[0] if vertex.op_name == "index" else ()
    is_gather = not is_basic_index(index)
    is_lookup = is_gather and np.asarray(index[0]).dtype.kind == "i" and all(entry is ... for entry in index[1:])
    is_shown_as_written = derivation.notation == "matrix" and _is_written_by_user(vertex)
    if not (x.size and x.ndim and vertex.size) or (is_shown_as_written and vertex.op_name not in ("index", "diagonal")):
        return derive_traced(derivation)
    if is_lookup and derivation.notation == "matrix" and x.ndim == 2 and np.ndim(index[0]):
        return _derive_embedding(derivation, index[0])
    if is_shown_as_written and index and not is_gather:
        derivation.set_output(make_shaped("index", (x, index), vertex.shape))
        left = make_shaped("index", (derivation.get_target(0), index), vertex.shape)
        return derivation.set_grad(0, derivation.g, left, remark=ZERO_ELSEWHERE_REMARK * (vertex.size < x.size))
    coordinates = _compute_source_coordinates(vertex.op, x.shape, static_arguments)  # type: ignore[arg-type]
    if is_gather or not _try_affine_map(derivation, coordinates):
        _derive_gather(derivation, coordinates, 0 if is_lookup else None)
    return None


def derive_take(derivation: Derivation) -> None:
    """Select by flat indices, which is how a small image is padded by reflection."""
    x, indices = derivation.operands[0], derivation.vertex.operands[1]
    indices = indices.value if type(indices) is Vertex else indices
    if not x.ndim or not isinstance(indices, np.ndarray):
        return derive_traced(derivation)
    coordinates = np.unravel_index(indices.reshape(derivation.out.shape) % x.size, x.shape)
    return _derive_gather(derivation, [*map(np.asarray, coordinates)], None)


def derive_flat_resample(derivation: Derivation) -> None:
    """Each output element is a weighted sum over the trailing axes, as in the average pooling of a small image."""
    (x, (rows, columns, weights, shape), _), out = derivation.operands, derivation.out
    batch_ndim = max(
        axis for axis in range(x.ndim + 1) if (math.prod(out.shape[axis:]), math.prod(x.shape[axis:])) == shape
    )
    np.add.at(matrix := np.zeros(shape, weights.dtype), (rows, columns), weights)
    table = derivation.declare(
        "R",
        matrix.reshape(out.shape[batch_ndim:] + x.shape[batch_ndim:]),
        "{} holds the weight of each input position in each output position.",
    )
    out_indices, scope = _bind_indices(derivation, out)
    inner, _ = scope.bind("uvw"[: x.ndim - batch_ndim], x.shape[batch_ndim:])
    x_indices, outer = [*out_indices[:batch_ndim], *inner], out_indices[batch_ndim:]
    weight = make_element(table, [*outer, *inner])
    derivation.set_output(sum_over(inner, multiply(weight, make_element(x, x_indices))), make_element(out, out_indices))
    grad = sum_over(outer, multiply(make_element(derivation.g, out_indices), weight))
    derivation.set_grad(0, grad, make_element(derivation.get_target(0), x_indices))


RULES = dict.fromkeys((*LAYOUT_OPS, "flip", "roll", "diagonal", "merged_layout"), derive_layout)
RULES |= {"take": derive_take, "resample_flat": derive_flat_resample}
RULES |= {
    "broadcast": derive_copies,
    "slide": derive_copies,
    "scatter_add": derive_scatter,
    "index_add": derive_scatter,
}
