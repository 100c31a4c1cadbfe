"""NumPy's functions that create, reshape, join and split arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autograd_core import functions as ag
from autograd_core.errors import ShapeError
from autograd_core.functions.validation import normalize_dim, to_integers
from autograd_core.numpy_api.conversion import promote_operands, to_constant, to_floating, to_tensor
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, FunctionTable, UnsupportedArgumentError
from autograd_core.tensors import Tensor


def _adapt_reshaping_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a NumPy function that only adds or removes dimensions of size 1. NumPy computes the new shape."""

    def reshape_array(a: Any, *args: Any, **options: Any) -> Tensor:
        a = to_tensor(a)
        return a.reshape(function(np.broadcast_to(False, a.shape), *args, **options).shape)

    return reshape_array


def _reshape(a: Tensor, shape: Any, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', got {order!r}; a Tensor's memory layout may differ from NumPy's")
    return a.reshape(shape) if order == "C" else a.T.reshape(to_integers((shape,), "shape")[::-1]).T


def _ravel(a: Tensor, order: str = "C") -> Tensor:
    return _ravel(a.T) if order == "F" else _reshape(a.contiguous(), -1, order)


def _flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = (
        range(m.ndim) if axis is None else [normalize_dim(dim, m.ndim, "axis") for dim in to_integers((axis,), "axis")]
    )
    return m[tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(m.ndim))]


def _adapt_atleast_nd(function: Callable[..., Any]) -> Callable[..., Any]:
    reshape_array = _adapt_reshaping_function(function)
    return lambda *arrays: reshape_array(*arrays) if len(arrays) == 1 else tuple(map(reshape_array, arrays))


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    return ag.cat([to_tensor(a).flatten() if axis is None else to_tensor(a) for a in arrays], axis or 0)


def _make_stacking_function(at_least: Callable[..., Any], axis: int) -> Callable[..., Tensor]:
    def stack_arrays(tup: Sequence[Any]) -> Tensor:
        parts = [at_least(to_tensor(a)) for a in tup]
        return ag.cat(parts, min(axis, parts[0].ndim - 1))

    return stack_arrays


def _adapt_split(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
        parts = function(np.arange(ary.shape[axis]), to_constant(indices_or_sections))
        return [ary.narrow(axis, int(part[0]) if len(part) else 0, len(part)) for part in parts]

    return split


def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    """`shift` and `axis` are broadcast together."""
    if axis is None:
        return _roll(a.flatten(), shift, 0).reshape(a.shape)
    for amount, dim in np.broadcast(shift, axis):
        a = a.roll(int(amount), int(dim))
    return a


def _rotate_quarter_turns(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    first, second = normalize_axis_tuple(axes, m.ndim, "axes")
    rotated = _flip(m, [(), second, (first, second), first][k % 4])
    return rotated.transpose(first, second) if k % 2 else rotated


def _roll_axis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim if start < 0 else start
    if not 0 <= start <= a.ndim:
        raise np.exceptions.AxisError(f"np.rollaxis: start is out of range for a.ndim={a.ndim}")
    return a.movedim(axis, start - (axis < start))


def _split_depth(ary: Tensor, indices_or_sections: Any) -> list[Any]:
    if ary.ndim < 3:
        raise ShapeError(f"np.dsplit: ary must have at least 3 dimensions, got shape {ary.shape}")
    return np.split(ary, indices_or_sections, 2)


def _assemble_blocks(arrays: Any) -> Tensor:
    """NumPy arranges the flat indices of the blocks' elements, which then select them."""
    blocks: list[Tensor] = []

    def make_indices(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(make_indices, item))
        offset = sum(block.numel() for block in blocks)
        blocks.append(block := to_tensor(item))
        return np.arange(offset, offset + block.numel()).reshape(block.shape)

    indices = np.block(make_indices(arrays))
    return _concatenate(blocks, None)[indices]


def _pad(array: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.min(initial=0) < 0:
        raise ValueError(f"np.pad: pad_width must be non-negative, got {pad_width}")
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return array[np.ix_(*[np.pad(np.arange(size), width, mode) for size, width in zip(array.shape, widths)])]  # type: ignore[call-overload]
    if mode != "constant":
        raise UnsupportedArgumentError(mode=mode)
    if isinstance(constant_values, int | float):
        return ag.pad(array, widths[::-1].ravel().tolist(), float(constant_values))
    for axis, values in enumerate(to_tensor(constant_values).to(array.dtype).expand(array.ndim, 2)):
        before, after = (
            value.expand(*array.shape[:axis], width, *array.shape[axis + 1 :])
            for value, width in zip(values, widths[axis])
        )
        array = ag.cat([before, array, after], axis)
    return array


def _make_linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Tensor:
    start, stop = map(to_floating, promote_operands(start, stop))
    span = stop - start
    fractions = np.linspace(0, 1, num, endpoint, dtype=np.finfo(span.dtype).dtype).reshape(num, *[1] * span.ndim)
    return ag.where(fractions == 1, stop, start + span * fractions)  # the end point is exact


def _make_logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Tensor:
    if np.ndim(base):
        raise UnsupportedArgumentError(base=base)
    return base ** _make_linspace(start, stop, num, endpoint)


def _make_full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    if order != "C" or device not in (None, "cpu"):
        raise ValueError(f"if like is a Tensor, order must be 'C' and device 'cpu'; got {order=} and {device=}")
    return _make_array(fill_value, dtype).expand(shape).clone().contiguous()


def _make_array(object: Any, dtype: Any = None) -> Tensor:
    return to_tensor(object).to(dtype=dtype).clone()


def _make_full_like(a: Tensor, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    zeros = ag.zeros_like(a, dtype=dtype) if shape is None else a.new_zeros(shape, dtype=dtype)
    return zeros.copy_(fill_value)


def _make_fill_function(value: float) -> Callable[..., Tensor]:
    return lambda a, dtype=None, *, shape=None: (
        ag.full_like(a, value, dtype=dtype) if shape is None else _make_full_like(a, value, dtype, shape=shape)
    )


IMPLEMENTATIONS: FunctionTable = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.numel() if axis is None else a.shape[axis],
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.transpose: lambda a, axes=None: a.T if axes is None else a.permute(axes),
    np.matrix_transpose: lambda x: x.mT,
    np.swapaxes: lambda a, axis1, axis2: ag.transpose(a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: a.movedim(source, destination),
    np.squeeze: _adapt_reshaping_function(np.squeeze),
    np.expand_dims: _adapt_reshaping_function(np.expand_dims),
    **{function: _adapt_atleast_nd(function) for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    np.broadcast_to: lambda array, shape: array.expand(shape),
    np.broadcast_arrays: lambda *xs: tuple(to_tensor(x).expand(np.broadcast_shapes(*map(np.shape, xs))) for x in xs),
    np.concatenate: _concatenate,
    np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    np.stack: lambda arrays, axis=0: ag.stack([to_tensor(a) for a in arrays], axis),
    np.unstack: lambda x, axis=0: x.unbind(axis),
    np.hstack: _make_stacking_function(np.atleast_1d, 1),
    np.vstack: _make_stacking_function(np.atleast_2d, 0),
    np.dstack: _make_stacking_function(np.atleast_3d, 2),
    np.column_stack: _make_stacking_function(lambda a: a if a.ndim > 1 else a.reshape(-1, 1), 1),
    np.split: _adapt_split(np.split),
    np.array_split: _adapt_split(np.array_split),
    np.hsplit: lambda ary, parts: np.split(ary, parts, min(1, ary.ndim - 1)),
    np.vsplit: lambda ary, parts: np.split(ary, parts),
    np.dsplit: _split_depth,
    np.block: _assemble_blocks,
    np.rollaxis: _roll_axis,
    np.rot90: _rotate_quarter_turns,
    np.flip: _flip,
    np.flipud: lambda m: _flip(m, 0),
    np.fliplr: lambda m: _flip(m, 1),
    np.roll: _roll,
    np.tile: lambda A, reps: A.tile(reps),
    np.repeat: lambda a, repeats, axis=None: to_tensor(a).repeat_interleave(repeats, axis),
    np.pad: _pad,
    np.tril: lambda m, k=0: m.tril(k),
    np.triu: lambda m, k=0: m.triu(k),
    np.diag: lambda v, k=0: v.diag(k),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2),
    np.meshgrid: lambda *xi, indexing="xy": ag.meshgrid(*map(to_tensor, xi), indexing=indexing),
    np.diagflat: lambda v, k=0: v.flatten().diag(k),
    np.copy: lambda a: a.clone(),
    np.astype: lambda x, dtype: x.to(dtype=dtype).clone(),
    np.zeros_like: _make_fill_function(0),
    np.empty_like: _make_fill_function(0),
    np.ones_like: _make_fill_function(1),
    np.full_like: _make_full_like,
    np.linspace: _make_linspace,
    np.logspace: _make_logspace,
    # NumPy dispatches these only on `like=`.
    np.array: _make_array,
    np.full: _make_full,
    np.zeros: lambda shape, dtype=None, order="C": _make_full(shape, 0.0, dtype, order),
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
