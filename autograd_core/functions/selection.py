"""Reading and writing by mask or by index list, composed from indexing."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.cuda.array import to_device_of
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.dtypes import is_boolean
from autograd_core.errors import ShapeError
from autograd_core.functions.assembly import broadcast_tensors
from autograd_core.functions.gather_scatter import add_at_index, make_select_index, nonzero, prepare_slices
from autograd_core.functions.indexing import (
    get_items,
    normalize_index,
    normalize_index_part,
    prepare_assigned_values,
    set_items,
)
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.layers import can_use_eager_cpu_fused_op
from autograd_core.functions.registry import method, public
from autograd_core.functions.shapes import size as get_size
from autograd_core.functions.validation import normalize_dim, to_integer
from autograd_core.ops import indexing as ops
from autograd_core.ops.convolution import slide
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, as_operand, as_tensor


@public
def select(x: Tensor, dim: int, index: int) -> Tensor:
    """Return a view of the slice at `index` along `dim`, without that dim."""
    dim_size, index = get_size(x, dim), to_integer(index, "index")
    if not -dim_size <= index < dim_size:
        raise IndexError(f"select: index {index} is out of range for dim {dim} of shape {x.shape}")
    return views.make_view(ops.getitem, x, ops.make_axis_index(normalize_dim(dim, x.ndim), index))


@method
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return a read-only view of every `step`-th window of `size` elements along `dimension`, in a new last dim.

    Example:
        >>> ag.arange(5).unfold(0, 3, 2)
        tensor([[0, 1, 2],
                [2, 3, 4]])
    """
    axis = normalize_dim(dimension, x.ndim, "dimension")
    if not 0 <= size <= (length := x.shape[axis] if x.shape else 1) or step < 1:
        raise ValueError(f"unfold: size must be from 0 to {length} and step positive, got {size=} and {step=}")
    return views.make_view(slide, x, (axis, size, step)) if x.shape else x.reshape(1)[:size]


def _broadcast_with_mask(name: str, x: Tensor, mask: Any) -> tuple[Tensor, ...]:
    if not is_boolean((mask := as_tensor(mask)).dtype):
        raise TypeError(f"{name}: mask must be boolean, not {mask.dtype}; use a comparison, such as mask != 0")
    return (x, mask) if x.shape == mask.shape else broadcast_tensors(x, mask)


@public
def masked_select(x: Tensor, mask: Any) -> Tensor:
    """Return the vector of the elements at which the boolean `mask` is true, with broadcasting."""
    x, mask = _broadcast_with_mask("masked_select", x, mask)
    return x[mask]


@public
def masked_scatter(x: Tensor, mask: Any, source: Any) -> Tensor:
    """Return a copy of `x` with the leading elements of `source`, in order, where the boolean `mask` is true."""
    (x, mask), source = _broadcast_with_mask("masked_scatter", x, mask), as_tensor(source)
    (indices,) = apply(reshape, mask, (x.numel(),)).nonzero(as_tuple=True)
    if source.numel() < len(indices):
        raise ShapeError(f"masked_scatter: mask selects {len(indices)} elements, but source has only {source.numel()}")
    values = apply(ops.getitem, apply(reshape, source.to(x), (source.numel(),)), (slice(len(indices)),))
    return apply(reshape, apply(ops.setitem, apply(reshape, x, (x.numel(),)), values, (indices._value,)), x.shape)


@public
def take(x: Tensor, index: Any) -> Tensor:
    """Return the elements of the flattened `x` at `index`, in the shape of `index`."""
    if is_boolean((index := as_tensor(index)).dtype):
        raise TypeError("take: index must contain integers, not bool; for a mask, use masked_select")
    indices = normalize_index_part(index)
    if type(indices) is np.ndarray and x.numel() < MIN_KERNEL_SIZE and can_use_eager_cpu_fused_op(x):
        with suppress(IndexError):  # `get_items` raises it again, with an explanation
            return apply(ops.take_flat, x, indices)
    return get_items(apply(reshape, x, (x.numel(),)), (indices,), is_copy=True)


@public
def take_along_dim(x: Tensor, indices: Any, dim: int | None = None) -> Tensor:
    """Return `gather(x, dim, indices)` after broadcasting the other dims, or gather from the flattened `x`."""
    indices = as_tensor(indices)
    if dim is None:
        return take(x, indices.reshape(indices.numel()))
    axis = normalize_dim(dim, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"take_along_dim: indices must have as many dims as x, got shapes {indices.shape} and {x.shape}"
        )
    shapes = [t.shape[:axis] + t.shape[axis + 1 :] for t in (x, indices)]
    if shapes[0] != shapes[1]:
        shape = [m if n == 1 else n for n, m in zip(*shapes)]
        x, indices = (t.expand(*shape[:axis], -1, *shape[axis:]) for t in (x, indices))
    try:
        return x.gather(axis, indices)
    except IndexError:  # unlike in `gather`, an index may count from the end
        return x.gather(axis, indices + (indices < 0) * x.shape[axis])


@public
def argwhere(x: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, as a matrix with one row per element."""
    return nonzero(x)


@public
def index_fill(x: Tensor, dim: int, index: Any, value: Any) -> Tensor:
    """Return a copy of `x` with `value` in the slices along `dim` that the vector `index` lists."""
    if not x.shape:
        return index_fill(x.reshape(1), dim, index, value).reshape(())
    if isinstance(value := as_operand(value), Tensor) and value.shape:
        raise ShapeError(f"index_fill: value must be a number or a 0-d tensor, not shape {value.shape}")
    full_index = make_select_index("index_fill", x, dim, index, allow_negative=True)
    if not isinstance(value, Tensor):
        return apply(ops.setitem, x, value, full_index)
    is_filled = apply(ops.setitem, to_device_of(x, np.zeros(x.shape[dim], bool)), True, full_index[-1:])
    return x.masked_fill(is_filled.reshape(-1, *(1,) * (x.ndim - len(full_index))), value)


@public
def index_copy(x: Tensor, dim: int, index: Any, source: Any) -> Tensor:
    """Return a copy of `x` with the slices of `source` written at `index` along `dim`."""
    target, full_index, source = prepare_slices("index_copy", x, dim, index, source)
    out = apply(ops.setitem, target, prepare_assigned_values(target, full_index, source), full_index)
    return out if x.shape else out.reshape(())


@public
def index_put(x: Tensor, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Tensor:
    """Return a copy of `x` after `x[indices] = values`; with `accumulate`, add at each index, even a repeated one."""
    _, index = normalize_index(x, tuple(map(as_tensor, indices)))
    values = prepare_assigned_values(x, index, values, allow_duplicates=accumulate)
    return add_at_index("index_put", x, index, values) if accumulate else apply(ops.setitem, x, values, index)


for _function in (masked_scatter, index_fill, index_copy, index_put):
    add_in_place_form(_function.__name__, _function)


@method
def fill_diagonal_(x: Tensor, fill_value: Any) -> Tensor:
    """Set the main diagonal of the matrix `x` to `fill_value` in place, and return `x`."""
    if x.ndim != 2:
        raise ShapeError(f"fill_diagonal_: x must be a matrix, not shape {x.shape}; use x.diagonal(0, -2, -1).fill_()")
    set_items(x, ops.make_diagonal_index(x.shape, 0), fill_value)
    return x
