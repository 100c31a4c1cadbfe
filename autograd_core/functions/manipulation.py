"""Flipping, tiling, rolling, triangles, diagonals and grids, composed from the shape and indexing ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.cuda.array import to_device_of
from autograd_core.errors import ShapeError
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.registry import function, method, public
from autograd_core.functions.validation import normalize_dim, normalize_dims, to_integers
from autograd_core.ops import indexing, shapes
from autograd_core.ops.elementwise import where
from autograd_core.tensors import Tensor, apply, as_tensor


@public
def flip(x: Tensor, *along: Any, dims: Any = ()) -> Tensor:
    """Return a copy of `x` with the order of the elements reversed along the given dims.

    Example:
        >>> ag.arange(4).flip(0)
        tensor([3, 2, 1, 0])
    """
    dims = to_integers(along or (dims,), "dims")
    axes = normalize_dims(dims, x.ndim, "dims") if dims else ()
    return apply(shapes.flip, x, axes)


@public
def flipud(x: Tensor) -> Tensor:
    """Return a copy of `x` with the order of its rows (dim 0) reversed."""
    return flip(x, 0)


@public
def fliplr(x: Tensor) -> Tensor:
    """Return a copy of `x` with the order of its columns (dim 1) reversed."""
    return flip(x, 1)


@public
def rot90(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Return a copy of `x` rotated `k` times by 90°, from the first of `dims` toward the second."""
    if len(dims) != 2 or x.ndim < 2 or len(normalize_dims(dims, x.ndim, "dims")) != 2:
        raise ShapeError(f"rot90: {dims=} must be two different dims of shape {x.shape}")
    flipped = flip(x, [(), dims[1:], dims, dims[:1]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


@method
def repeat(x: Tensor, *repeats: Any) -> Tensor:
    """Return `x` tiled `repeats[i]` times along each dim i; extra leading counts add dims.

    Example:
        >>> ag.tensor([1, 2]).repeat(2, 2)
        tensor([[1, 2, 1, 2],
                [1, 2, 1, 2]])
    """
    repeats = to_integers(repeats, "repeats")
    if len(repeats) < x.ndim:
        raise ShapeError(f"repeat: repeats must have a count for each dim of shape {x.shape}, not {repeats}")
    if min(repeats, default=0) < 0:
        raise ShapeError(f"repeat: each count in repeats must be 0 or more, not {repeats}")
    shape = (1,) * (len(repeats) - x.ndim) + x.shape
    unsqueezed = apply(shapes.reshape, x, tuple(size for n in shape for size in (1, n)))
    tiles = apply(shapes.broadcast, unsqueezed, tuple(size for pair in zip(repeats, shape) for size in pair))
    return apply(shapes.reshape, tiles, tuple(count * n for count, n in zip(repeats, shape)))


@public
def tile(x: Tensor, *repeats: Any, dims: Any = ()) -> Tensor:
    """Return `x` tiled as by `repeat`, with a count of 1 for the leading dims that `repeats` omits."""
    counts = to_integers(repeats or (dims,), "dims")
    try:
        return repeat(x, (1,) * (x.ndim - len(counts)) + counts)
    except ShapeError:
        if min(counts, default=0) < 0:
            raise ShapeError(f"tile: each count in dims must be 0 or more, not {counts}") from None
        raise


@public
def repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    """Repeat each element consecutively along `dim`, or in the flattened tensor.

    Args:
        repeats: One count for all elements, or a count for each.
        output_size: The size of the result along `dim`, which is only checked.

    Example:
        >>> ag.tensor([1, 2]).repeat_interleave(2)
        tensor([1, 1, 2, 2])
    """
    if output_size is not None:
        if (out := repeat_interleave(x, repeats, dim)).shape[dim or 0] != output_size:
            raise ShapeError(f"repeat_interleave: {output_size=}, but repeats gives a size of {out.shape[dim or 0]}")
        return out
    x, axis = (x.reshape(x.numel()), 0) if dim is None or not x.shape else (x, normalize_dim(dim, x.ndim))
    leading_shape, length, trailing_shape = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int) and repeats >= 0:
        unsqueezed = apply(shapes.reshape, x, (*leading_shape, length, 1, *trailing_shape))
        copies = apply(shapes.broadcast, unsqueezed, (*leading_shape, length, repeats, *trailing_shape))
        return apply(shapes.reshape, copies, (*leading_shape, length * repeats, *trailing_shape))
    counts = as_tensor(repeats)._copy_array()
    if counts.size not in (1, length):
        raise ShapeError(
            f"repeat_interleave: repeats has {counts.size} counts, but must have one count, or one for each of "
            f"the {length} elements along {dim=}"
        )
    if (counts < 0).any():
        raise ShapeError(f"repeat_interleave: repeats must be non-negative, but contains {counts.min()}")
    return x.index_select(axis, np.repeat(np.arange(length), counts))


@public
def roll(x: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Shift the elements cyclically by `shifts` along `dims`, or in the flattened tensor."""
    if dims is None:
        return roll(x.reshape(x.numel()), shifts, 0).reshape(x.shape)
    shifts, dims = to_integers((shifts,), "shifts"), to_integers((dims,), "dims")
    if len(shifts) != len(dims):
        raise ValueError(f"roll: shifts and dims must have the same length, got {shifts=} and {dims=}")
    for shift, dim in zip(shifts, dims):
        x = apply(indexing.roll, x, (normalize_dim(dim, x.ndim),), shift)
    return x


def _make_lower_triangle_mask(name: str, x: Tensor, diagonal: int) -> np.ndarray:
    """Return a mask that is true on and below `diagonal` in the last two dims of `x`."""
    if x.ndim < 2:
        raise ShapeError(f"{name}: x must have at least 2 dims, not shape {x.shape}")
    row_count, column_count = x.shape[-2:]
    # Element (i, j) depends only on j - i, so the matrix is a strided view of one vector.
    mask_by_offset = np.arange(-row_count, column_count) <= diagonal
    return to_device_of(x, np.ndarray((row_count, column_count), bool, mask_by_offset, row_count, (-1, 1)).copy())


@public
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the lower triangle of each matrix, with zeros above the given `diagonal`.

    Diagonal 0 is the main one, and positive diagonals are above it.

    Example:
        >>> ag.ones(3, 3).tril()
        tensor([[1., 0., 0.],
                [1., 1., 0.],
                [1., 1., 1.]])
    """
    return apply(where, _make_lower_triangle_mask("tril", x, diagonal), x, False)


@public
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the upper triangle of each matrix, with zeros below the given `diagonal`."""
    return apply(where, _make_lower_triangle_mask("triu", x, diagonal - 1), False, x)


add_in_place_form("tril", tril)
add_in_place_form("triu", triu)


@public
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a view of the diagonal at `offset` across `dim1` and `dim2`, which becomes the last dim."""
    if x.ndim < 2 or normalize_dim(dim1, x.ndim, "dim1") == normalize_dim(dim2, x.ndim, "dim2"):
        raise ShapeError(f"diagonal: dim1={dim1} and dim2={dim2} must be two different dims of shape {x.shape}")
    is_last = (dim1 % x.ndim, dim2 % x.ndim) == (x.ndim - 2, x.ndim - 1)
    return views.make_view(indexing.diagonal, x if is_last else x.movedim((dim1, dim2), (-2, -1)), offset)


@public
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the matrix that has the vector `x` on a diagonal, or that diagonal if `x` is a matrix."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: x must be a vector or a matrix, not shape {x.shape}")
    if x.ndim == 2:
        return apply(indexing.diagonal, x, diagonal)
    return diag_embed(x, diagonal)


@public
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices across `dim1` and `dim2` that have the last dim of `x` on the diagonal at `offset`."""
    if not x.shape:
        raise ShapeError("diag_embed: x must have at least one dim, got shape ()")
    shape = (*x.shape[:-1], *(x.shape[-1] + abs(offset),) * 2)
    matrices = apply(indexing.scatter_add, x, indexing.make_diagonal_index(shape, offset), shape)
    return matrices if (dim1, dim2) == (-2, -1) else matrices.movedim((-2, -1), (dim1, dim2))


@public
def trace(x: Tensor) -> Tensor:
    """Return the sum of the main diagonal of a matrix."""
    if x.ndim != 2:
        raise ShapeError(f"trace: x must be a matrix, not shape {x.shape}")
    return apply(indexing.diagonal, x, 0).sum()


@function
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Return the coordinates of the grid that the input vectors span, as one tensor per vector.

    Args:
        indexing: "ij" for dims in the order of the inputs, or "xy" to swap the first two.
    """
    if indexing not in ("ij", "xy"):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    vectors = list(
        map(as_tensor, tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors)
    )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [math.prod(vectors[axis].shape) for axis in axes]
    vector_shapes = [[size if position == axis else 1 for position, size in enumerate(shape)] for axis in axes]
    return tuple(vector.reshape(vector_shape).expand(shape) for vector, vector_shape in zip(vectors, vector_shapes))
