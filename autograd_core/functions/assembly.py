"""NumPy-style helpers that broadcast, stack, split and combine tensors."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.errors import ShapeError
from autograd_core.functions.manipulation import meshgrid
from autograd_core.functions.registry import function, public
from autograd_core.functions.shapes import size
from autograd_core.functions.split_concat import cat, promote_tensors, stack
from autograd_core.functions.validation import normalize_dim, to_integers
from autograd_core.ops import indexing, shapes
from autograd_core.tensors import Tensor, apply, as_tensor


@function
def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """Return the shape that all `shapes` broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"shapes {shapes} do not broadcast. Aligned from the last dim, sizes must be equal or 1"
        ) from None


@function
def broadcast_tensors(*tensors: Any) -> tuple[Tensor, ...]:
    """Return views of `tensors` that are broadcast to a common shape."""
    inputs = list(map(as_tensor, tensors))
    shape = broadcast_shapes(*[x.shape for x in inputs])
    return tuple([x if x.shape == shape else views.make_view(shapes.broadcast, x, shape) for x in inputs])


def _pad_shape(data: Any, ndim: int) -> Tensor:
    """Return a view with at least `ndim` dims. As in NumPy, a third dim is appended, and the others are prepended."""
    x = as_tensor(data)
    if x.ndim >= ndim:
        return x
    return views.make_view(shapes.reshape, x, (1,) * (min(ndim, 2) - x.ndim) + x.shape + (1,) * (ndim == 3))


def _pad_shapes(tensors: tuple[Any, ...], ndim: int) -> Any:
    if len(tensors) == 1 and not isinstance(tensors[0], list | tuple):
        return _pad_shape(tensors[0], ndim)
    return tuple([_pad_shape(x, ndim) for x in (tensors[0] if len(tensors) == 1 else tensors)])


@function
def atleast_1d(*tensors: Any) -> Any:
    """Return each tensor with at least one dim."""
    return _pad_shapes(tensors, 1)


@function
def atleast_2d(*tensors: Any) -> Any:
    """Return each tensor with at least two dims; a vector becomes a row."""
    return _pad_shapes(tensors, 2)


@function
def atleast_3d(*tensors: Any) -> Any:
    """Return each tensor with at least three dims; an (m, n) matrix becomes (m, n, 1)."""
    return _pad_shapes(tensors, 3)


@function
def hstack(tensors: Sequence[Any]) -> Tensor:
    """Concatenate `tensors` along dim 1, or along dim 0 if they are vectors."""
    inputs = [_pad_shape(x, 1) for x in tensors]
    return cat(inputs, int(bool(inputs) and inputs[0].ndim > 1))


@function
def vstack(tensors: Sequence[Any]) -> Tensor:
    """Concatenate `tensors` along dim 0, with each vector as a row."""
    return cat([_pad_shape(x, 2) for x in tensors])


@function
def dstack(tensors: Sequence[Any]) -> Tensor:
    """Concatenate `tensors` along dim 2, after `atleast_3d`."""
    return cat([_pad_shape(x, 3) for x in tensors], 2)


@function
def column_stack(tensors: Sequence[Any]) -> Tensor:
    """Concatenate `tensors` along dim 1, with each vector as a column."""
    return cat([x if x.ndim > 1 else apply(shapes.reshape, x, (x.numel(), 1)) for x in map(as_tensor, tensors)], 1)


@public
def tensor_split(x: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into a number of views of nearly equal size, or before each of the listed indices."""
    dim_size, axis = size(x, dim), normalize_dim(dim, x.ndim)
    sections = indices_or_sections.tolist() if hasattr(indices_or_sections, "tolist") else indices_or_sections
    if isinstance(sections, Sequence):
        bounds = [0, *to_integers((sections,), "indices_or_sections"), dim_size]
    elif sections < 1:
        raise ValueError(f"tensor_split: indices_or_sections must be positive or a sequence, not {sections}")
    else:
        bounds = [n * (dim_size // sections) + min(n, dim_size % sections) for n in range(sections + 1)]
    return tuple(
        [
            views.make_view(indexing.getitem, x, indexing.make_axis_index(axis, slice(*span)))
            for span in pairwise(bounds)
        ]
    )


@function
def block_diag(*tensors: Any) -> Tensor:
    """Return the matrix with `tensors` as blocks along its diagonal, and zeros elsewhere; a vector is a row."""
    blocks = [_pad_shape(x, 2) for x in promote_tensors("block_diag", tensors)]
    if any(block.ndim > 2 for block in blocks):
        raise ShapeError(f"block_diag: tensors must have at most 2 dims, not shapes {[x.shape for x in blocks]}")
    rows, columns = (pairwise(accumulate([x.shape[axis] for x in blocks], initial=0)) for axis in (0, 1))
    return apply(indexing.block_diag, tuple([(slice(*a), slice(*b)) for a, b in zip(rows, columns)]), *blocks)


@function
def cartesian_prod(*tensors: Any) -> Tensor:
    """Return every combination of one element of each vector, one per row, in the order of `itertools.product`."""
    vectors = list(map(as_tensor, tensors))
    if any(vector.ndim != 1 for vector in vectors):
        raise ShapeError(f"cartesian_prod: tensors must be vectors, not shapes {[vector.shape for vector in vectors]}")
    if len(vectors) == 1:
        return vectors[0]
    return apply(shapes.reshape, stack(meshgrid(vectors), -1), (math.prod(map(len, vectors)), len(vectors)))
