"""Reading, writing and accumulating at the indices that a tensor contains."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import DeviceArray, on_host
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.devices import make_device_mismatch_error
from autograd_core.dtypes import is_floating, is_integer
from autograd_core.eager.batched_tensor import BatchedTensor, unwrap_all_levels
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.elementwise import scale_operand
from autograd_core.functions.indexing import (
    normalize_index_part,
    prepare_assigned_values,
    read_items,
    validate_index_device,
)
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.losses import check_range, is_within
from autograd_core.functions.registry import function, public
from autograd_core.functions.validation import normalize_dim, to_integer
from autograd_core.op import as_array
from autograd_core.ops import indexing as ops
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, as_tensor, wrap_value


def _validate_index(name: str, x: Tensor, axis: int, index: Any, allow_negative: bool = False) -> Tensor:
    """Return `index` as a Tensor, after checking its dtype, device and range along `axis` of `x`."""
    index = as_tensor(index)
    indices = as_array(unwrap_all_levels(index)._value)
    if not is_integer(indices.dtype) and indices.size:
        raise TypeError(f"{name}: index must contain integers, not {indices.dtype}; convert a tensor with .long()")
    validate_index_device(name, x, (indices,))
    if not is_within(indices, lowest := -x.shape[axis] if allow_negative else 0, x.shape[axis] - 1):
        indices = on_host(indices)
        # An error that is raised during tracing is never shown, so any value will do for a proxy.
        values = indices if type(indices) is np.ndarray else np.array(-1)
        invalid_index = values.min() if values.min() < lowest else values.max()
        exceeds_table = name == "embedding" and invalid_index > 0
        hint = "; num_embeddings must be greater than the largest index" if exceeds_table else ""
        limits = f"it must be from {lowest} to {x.shape[axis] - 1}" if x.shape[axis] else "that dim is empty"
        raise IndexError(
            f"{name}: index {invalid_index} is out of range for dim {axis} of shape {x.shape}: {limits}{hint}"
        )
    return index


@lru_cache(maxsize=16)
def _get_coordinate_grid(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return np.indices(shape, sparse=True)


def _make_gather_index(name: str, x: Tensor, dim: int, index: Any) -> ops.Index:
    """Return the index for `gather` and `scatter`: `index` along `dim`, and coordinates in other dims."""
    axis = normalize_dim(dim, x.ndim)
    index = _validate_index(name, x, axis, index)
    if index.ndim != x.ndim or any(
        n > m for position, (n, m) in enumerate(zip(index.shape, x.shape)) if position != axis
    ):
        hint = "; add a dim to index with unsqueeze" if index.ndim < x.ndim else ""
        requirement = (
            f"be no larger than x in every dim except dim {axis}" if index.ndim == x.ndim else "have as many dims as x"
        )
        raise ShapeError(f"{name}: index of shape {index.shape} must {requirement}, but x has shape {x.shape}{hint}")
    return _insert_into_grid(index, axis, replaces_axis=True)


def _insert_into_grid(index: Tensor, axis: int, replaces_axis: bool) -> ops.Index:
    grid = _get_coordinate_grid(index.shape)
    return (*grid[:axis], normalize_index_part(index), *grid[axis + replaces_axis :])


def make_select_index(name: str, x: Tensor, dim: int, index: Any, allow_negative: bool = False) -> ops.Index:
    axis = normalize_dim(dim, x.ndim)
    index = _validate_index(name, x, axis, index, allow_negative)
    return (*(slice(None),) * axis, normalize_index_part(index if index.ndim == 1 else index.reshape(-1)))


def gather_unchecked(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Gather with an `index` known to be valid, such as the result of `argmax`. It may lack `axis`."""
    if index.ndim < x.ndim and math.prod(index.shape) >= MIN_KERNEL_SIZE:  # the kernel needs all the axes
        return apply(reshape, gather_unchecked(x, axis, index.unsqueeze(axis)), index.shape)
    return read_items(x, _insert_into_grid(index, axis, replaces_axis=index.ndim == x.ndim))


@public
def gather(x: Tensor, dim: int, index: Any) -> Tensor:
    """Select the elements of `x` at `index` along `dim`.

    For a matrix and `dim=1`, `out[i, j] = x[i, index[i, j]]`.

    Shape:
        `index` has as many dims as `x`, and the result has the shape of `index`.

    Example:
        >>> logits = ag.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> logits.gather(1, ag.tensor([[1], [0]]))
        tensor([[2.],
                [3.]])
    """
    index = as_tensor(index)
    if not x.shape or 0 in index.shape or (not index.shape and x.ndim == 1):  # flatten the degenerate cases
        normalize_dim(dim, x.ndim)
        flat_index = _make_gather_index("gather", x.reshape(x.numel()), 0, index.reshape(index.numel()))
        return read_items(x.reshape(x.numel()), flat_index).reshape(index.shape)
    return read_items(x, _make_gather_index("gather", x, dim, index))


@public
def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """Select the slices of `x` along `dim` that the vector `index` lists.

    Example:
        >>> ag.tensor([[1, 2], [3, 4], [5, 6]]).index_select(0, ag.tensor([2, 0]))
        tensor([[5, 6],
                [1, 2]])
    """
    if not x.shape:
        return index_select(x.reshape(1), dim, index).reshape(())
    return read_items(x, make_select_index("index_select", x, dim, index))


def _crop_source(name: str, index: Any, source: Any) -> Any:
    """Crop a tensor `source` to the shape of `index`. A scalar is returned unchanged."""
    if not isinstance(source := unwrap_tensor(source), Tensor) or not source.shape:
        return source
    shape = as_tensor(index).shape
    if source.ndim != len(shape) or any(actual < required for actual, required in zip(source.shape, shape)):
        raise ShapeError(
            f"{name}: src of shape {source.shape} must have as many dims as index of shape {shape}, and be at least "
            "as large in each"
        )
    return source if source.shape == shape else source[tuple(map(slice, shape))]


def prepare_scatter(name: str, x: Tensor, dim: int, index: Any, source: Any) -> tuple[Tensor, ops.Index, Any]:
    """Return the target, which is `x` with at least one dim, the full index, and the values to write."""
    target, index = x if x.shape else x.reshape(1), as_tensor(index)
    index = index if index.shape else index.reshape(1)
    return target, _make_gather_index(name, target, dim, index), _crop_source(name, index, source)


@public
def scatter(
    x: Tensor, dim: int, index: Any, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """Return a copy of `x` with `src`, or the number `value`, written at `index` along `dim`.

    For a matrix and `dim=1`, `out[i, index[i, j]] = src[i, j]`.

    Args:
        reduce: "add" or "multiply", to combine with the elements of `x` as `scatter_reduce` does.

    Example:
        >>> ag.zeros(2, 3).scatter(1, ag.tensor([[2], [0]]), value=1.0)
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """
    if (source := value if src is None else src) is None:
        raise TypeError("scatter: src and value are both None; pass one of them")
    if reduce is not None:
        if reduce not in ("add", "multiply"):
            raise ValueError(f"scatter: reduce must be None, 'add' or 'multiply', not {reduce!r}")
        return x.scatter_reduce(dim, index, as_tensor(source), "sum" if reduce == "add" else "prod")
    target, grid, values = prepare_scatter("scatter", x, dim, index, source)
    out = apply(ops.setitem, target, prepare_assigned_values(target, grid, values), grid)
    return out if x.shape else out.reshape(())


def add_at_index(name: str, x: Tensor, index: ops.Index, values: Tensor) -> Tensor:
    if BatchedTensor in map(type, index):
        raise RuntimeError(f"inside vmap, the index of {name} cannot differ between samples, but index is batched")
    if values.is_cuda != x.is_cuda and values.shape:
        raise make_device_mismatch_error(name)
    return apply(ops.index_add, x, values.to(x), index)


@public
def scatter_add(x: Tensor, dim: int, index: Any, src: Any) -> Tensor:
    """Return a copy of `x` with `src` added at `index` along `dim`; repeated indices accumulate.

    For a matrix and `dim=1`, `out[i, index[i, j]] += src[i, j]`.
    """
    out = add_at_index("scatter_add", *prepare_scatter("scatter_add", x, dim, index, as_tensor(src)))
    return out if x.shape else out.reshape(())


def prepare_slices(name: str, x: Tensor, dim: int, index: Any, source: Any) -> tuple[Tensor, ops.Index, Tensor]:
    """Like `prepare_scatter`, for a vector `index` and a `source` with one slice for each of its elements."""
    target, source = (t if t.shape else t.reshape(1) for t in (x, as_tensor(source)))
    full_index, axis = make_select_index(name, target, dim, index), normalize_dim(dim, target.ndim)
    if source.shape != (expected := (*target.shape[:axis], len(full_index[-1]), *target.shape[axis + 1 :])):
        raise ShapeError(f"{name}: source must have shape {expected}, not {source.shape}")
    return target, full_index, source


@public
def index_add(x: Tensor, dim: int, index: Any, source: Any, *, alpha: float = 1) -> Tensor:
    """Return a copy of `x` with the slices of `alpha * source` added at `index` along `dim`."""
    target, full_index, source = prepare_slices("index_add", x, dim, index, source)
    out = add_at_index("index_add", target, full_index, scale_operand(source, alpha))
    return out if x.shape else out.reshape(())


for _function in (scatter, scatter_add, index_add):
    add_in_place_form(_function.__name__, _function)


def _find_nonzero_indices(values: np.ndarray) -> Sequence[np.ndarray]:
    """Return `np.nonzero(values)` by way of flat indices, since NumPy is fast only for boolean vectors."""
    if values.size < 1024 or type(values) is DeviceArray:
        return np.nonzero(values)
    indices = [np.flatnonzero(values.astype(bool, copy=False))]
    for size in values.shape[:0:-1]:
        indices.insert(0, indices[0] // size)
        indices[1] -= indices[0] * size
    return indices


@public
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the nonzero elements, as a matrix with one row per element.

    Args:
        as_tuple: If true, return one vector of indices per dim instead, which can be used to index `x`.

    Example:
        >>> ag.tensor([[0, 5], [7, 0]]).nonzero()
        tensor([[0, 1],
                [1, 0]])
    """
    values = as_array(x._value) if x.is_cuda else np.asarray(x._value)
    if not values.ndim and not as_tuple:
        return wrap_value(np.argwhere(values).astype(np.int64, copy=False))
    indices = [index.astype(np.int64, copy=False) for index in _find_nonzero_indices(np.atleast_1d(values))]
    return (
        tuple(map(wrap_value, indices))
        if as_tuple
        else wrap_value(np.stack(indices).T if x.is_cuda else np.array(indices).T)
    )


@function
def embedding(index: Any, weight: Tensor) -> Tensor:
    """Look up the rows of `weight` at `index`.

    Shape:
        `index` is (...), `weight` is (num_embeddings, embedding_dim), and the result is (..., embedding_dim).

    Example:
        >>> table = ag.tensor([[0.0, 0.5], [1.0, 1.5], [2.0, 2.5]])
        >>> ag.embedding(ag.tensor([2, 0]), table)
        tensor([[2. , 2.5],
                [0. , 0.5]])
    """
    index = _validate_index("embedding", weight, 0, index)
    return read_items(weight, (normalize_index_part(index),))


@function
def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """Encode integer labels along a new last dim, with 1 at each label and 0 elsewhere.

    Args:
        num_classes: The size of the new dim. The default of -1 uses the largest label plus 1.

    Example:
        >>> ag.one_hot(ag.tensor([0, 2]), 3)
        tensor([[1, 0, 0],
                [0, 0, 1]])
    """
    labels = as_tensor(tensor)
    if is_floating(labels.dtype):
        raise TypeError(
            f"one_hot: tensor must contain integer labels, not {labels.dtype}; convert a tensor with .long()"
        )
    class_count = int(labels.max()) + 1 if num_classes == -1 else to_integer(num_classes, "num_classes")
    if num_classes == -1:
        rule = "one_hot: the labels must be non-negative"
    elif class_count > 0:
        rule = f"one_hot: with {num_classes=}, the labels must be from 0 to {class_count - 1}"
    else:
        rule = f"one_hot: with {num_classes=}, which is neither positive nor -1, no label is valid"
    check_range(labels, 0, class_count - 1, rule, IndexError)
    return apply(ops.one_hot, labels, class_count)
