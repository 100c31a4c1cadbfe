"""NumPy's functions that select, reorder and assign elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core import functions as ag
from autograd_core.errors import ShapeError
from autograd_core.functions.inplace import assign_result
from autograd_core.functions.validation import normalize_dim
from autograd_core.numpy_api.conversion import promote_operands, to_constant, to_tensor
from autograd_core.numpy_api.protocols import (
    ARRAY_FUNCTIONS,
    UFUNC_METHODS,
    FunctionTable,
    UnsupportedArgumentError,
    select_results,
    to_mask,
)
from autograd_core.ops.indexing import make_axis_index
from autograd_core.tensors import Tensor


def _to_integer_indices(indices: Any) -> Tensor:
    """Convert `indices` to a signed integer tensor, so that it is never interpreted as a mask."""
    indices = to_tensor(indices)
    return indices.long() if indices.dtype.kind in "bu" else indices


def _take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    a, indices = to_tensor(a), _to_integer_indices(indices)
    return a.flatten()[indices] if axis is None else a[make_axis_index(normalize_dim(axis, a.ndim, "axis"), indices)]


def _make_along_axis_index(name: str, arr: Tensor, indices: Any, axis: int) -> tuple[Any, ...]:
    if np.ndim(indices) != arr.ndim:
        raise ShapeError(
            f"np.{name}: indices must have as many dimensions as arr, got shapes {np.shape(indices)} and {arr.shape}"
        )
    grid: list[Any] = list(np.indices(arr.shape, sparse=True))
    grid[axis] = _to_integer_indices(indices)
    return tuple(grid)


def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    arr, axis = (to_tensor(arr).flatten(), 0) if axis is None else (to_tensor(arr), axis)
    return arr[_make_along_axis_index("take_along_axis", arr, indices, axis)]


def _make_flat_indices(a: Tensor) -> np.ndarray:
    return np.arange(a.numel()).reshape(a.shape)


def _select_by_flat_indices(a: Any, rearrange: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """Apply `rearrange`, a NumPy function that only moves elements, by running it on their flat indices."""
    a = to_tensor(a)
    return a.flatten()[rearrange(_make_flat_indices(a))]


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    arr, values = to_tensor(arr), to_tensor(values)
    indices = np.insert(_make_flat_indices(arr), to_constant(obj), arr.numel() + _make_flat_indices(values), axis)
    return ag.cat([arr.flatten(), values.flatten().to(arr.dtype)])[indices]


def _partition(a: Tensor, kth: Any, axis: int | None = -1) -> Tensor:
    """The order within each part is unspecified, so it is taken from NumPy's own indices."""
    return _take_along_axis(a, np.argpartition(a._copy_array(), to_constant(kth), axis), axis)


def _argsort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    """The sort is always stable, which satisfies any `kind`. Complex numbers are ordered by real part first."""
    a, axis = (a.flatten(), 0) if axis is None else (a, axis)
    if not a.is_complex():
        return a.argsort(axis)
    order = a.imag.argsort(axis)
    return order.gather(axis, a.real.gather(axis, order).argsort(axis))


def _sort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    a, axis = (a.flatten(), 0) if axis is None else (a, axis)
    return a.gather(axis, _argsort(a, axis)) if a.is_complex() else ag.sort(a, axis).values


def _where(condition: Any, *branches: Any) -> Any:
    mask = to_tensor(condition)
    has_float_tensor = any(isinstance(x, Tensor) and x.dtype.kind == "f" for x in branches)
    operands = [x if has_float_tensor and type(x) in (int, float) else to_tensor(x) for x in branches]
    return ag.where(mask if mask.dtype == bool else mask != 0, *operands)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ValueError(f"np.select: condlist has length {len(condlist)}, but choicelist {len(choicelist)}")
    out, *choices = promote_operands(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        out = ag.where(to_mask(condition), choice, out)
    return out


def _check_destination(destination: Any) -> None:
    if not isinstance(destination, Tensor):
        raise UnsupportedArgumentError(destination=type(destination))


def _fill_diagonal(a: Tensor, val: Any, wrap: bool = False) -> None:
    """NumPy marks the diagonal, and repeats `val` along it."""
    values, is_diagonal = to_tensor(val).flatten(), np.zeros(a.shape, bool)
    np.fill_diagonal(is_diagonal, True, wrap)
    index = is_diagonal.nonzero()
    if len(values):
        a[index] = values[np.arange(len(index[0])) % len(values)]


def _copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    _check_destination(dst)
    src = promote_operands(src, dst)[0]
    assign_result(dst, select_results(src, dst, where).expand(dst.shape), "np.copyto")


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    _check_destination(arr)
    if axis is None:
        raise UnsupportedArgumentError(axis=axis)
    arr[_make_along_axis_index("put_along_axis", arr, indices, axis)] = to_tensor(values)


def _add_at(a: Any, indices: Any, b: Any) -> None:
    if not isinstance(a, Tensor):
        raise TypeError("np.add.at cannot write a Tensor to a NumPy array: start from np.zeros_like(tensor)")
    index = tuple(map(to_constant, indices)) if isinstance(indices, tuple) else to_constant(indices)
    flat_indices = _make_flat_indices(a)[index]
    target, terms = promote_operands(a, b)
    sums = target.flatten().index_add(0, np.ravel(flat_indices), terms.expand(np.shape(flat_indices)).flatten())
    assign_result(a, sums.reshape(a.shape), "np.add.at")


UFUNC_METHODS["add", "at"] = _add_at
IMPLEMENTATIONS: FunctionTable = {
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.nonzero: lambda a: ag.nonzero(a, as_tuple=True),
    np.argwhere: lambda a: ag.nonzero(a),
    np.where: _where,
    np.select: _select,
    np.sort: _sort,
    np.argsort: _argsort,
    np.partition: _partition,
    np.insert: _insert,
    np.delete: lambda arr, obj, axis=None: _select_by_flat_indices(
        arr, lambda indices: np.delete(indices, to_constant(obj), axis)
    ),
    np.compress: lambda condition, a, axis=None: _select_by_flat_indices(
        a, lambda indices: np.compress(to_constant(condition), indices, axis)
    ),
    np.fill_diagonal: _fill_diagonal,
    np.copyto: _copy_to,
    np.put_along_axis: _put_along_axis,
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
