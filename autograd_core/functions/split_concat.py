"""Splitting, concatenating and padding tensors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from autograd_core import dtypes, views
from autograd_core.errors import ShapeError
from autograd_core.functions.registry import function, public
from autograd_core.functions.shapes import size
from autograd_core.functions.validation import normalize_dim, normalize_new_dim, to_integers
from autograd_core.ops import indexing
from autograd_core.ops import shapes as ops
from autograd_core.tensors import Tensor, apply, as_tensor


@public
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return a view of `length` consecutive indices along `dim`, beginning at `start`."""
    dim_size = size(x, dim)
    first = start + dim_size if start < 0 else start
    if not 0 <= first <= first + length <= dim_size:
        if not 0 <= first <= dim_size:
            raise IndexError(
                f"narrow: start must be from {-dim_size} to {dim_size} for dim {dim} of shape {x.shape}, got {start=}"
            )
        raise IndexError(
            f"narrow: length must be from 0 to {dim_size - first} for {start=} in dim {dim} of shape {x.shape}, "
            f"got {length=}"
        )
    return views.make_view(
        indexing.getitem, x, indexing.make_axis_index(normalize_dim(dim, x.ndim), slice(first, first + length))
    )


@public
def split(x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views of one size, or of the listed sizes.

    With a single size, the last view may be smaller.

    Example:
        >>> ag.arange(5).split(2)
        (tensor([0, 1]), tensor([2, 3]), tensor([4]))
    """
    dim_size, sizes = size(x, dim), split_size_or_sections
    if not isinstance(sizes, Sequence):
        if sizes <= 0 < dim_size:
            raise ValueError(f"split: split_size_or_sections must be positive, not {sizes}")
        sizes = [min(sizes, dim_size - start) for start in range(0, dim_size, sizes or 1)] or [0]
    if sum(sizes) != dim_size:
        raise ShapeError(
            f"split: {split_size_or_sections=} must sum to {dim_size}, the size of dim {dim} of shape {x.shape}, "
            f"not to {sum(sizes)}"
        )
    if min(sizes, default=0) < 0:
        raise ValueError(f"split: split_size_or_sections must not contain a negative size, but is {list(sizes)}")
    axis, spans = normalize_dim(dim, x.ndim), pairwise(accumulate(map(int, sizes), initial=0))
    return tuple([views.make_view(indexing.getitem, x, indexing.make_axis_index(axis, slice(*span))) for span in spans])


@public
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into at most `chunks` views of equal size, of which the last may be smaller.

    Example:
        >>> ag.arange(6).chunk(2)
        (tensor([0, 1, 2]), tensor([3, 4, 5]))
    """
    if chunks <= 0:
        raise ValueError(f"chunk: chunks must be positive, not {chunks}")
    return split(x, -(-size(x, dim) // chunks) or [0] * chunks, dim)


@public
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a tuple with a view for each index along `dim`, in which that dim is removed."""
    dim_size, axis = size(x, dim), normalize_dim(dim, x.ndim)
    return tuple(
        [views.make_view(indexing.getitem, x, indexing.make_axis_index(axis, index)) for index in range(dim_size)]
    )


def promote_tensors(name: str, tensors: Sequence[Any]) -> list[Tensor]:
    """Convert `tensors` to a non-empty list of Tensors of a common dtype."""
    if isinstance(tensors, Tensor) or not (inputs := [as_tensor(x) for x in tensors]):
        actual = "a single Tensor" if isinstance(tensors, Tensor) else "an empty sequence"
        raise ValueError(
            f"{name}: tensors must be a list or tuple of at least one tensor, not {actual}; use ag.{name}([a, b])"
        )
    dtype = dtypes.promote_dtypes({x.dtype for x in inputs}, (), ())
    return [x if x.dtype == dtype else x.to(dtype) for x in inputs]


@function
def cat(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Concatenate `tensors` along the existing dim `dim`.

    Their shapes must match in all other dims. Their dtypes are promoted to a common one.

    Example:
        >>> ag.cat([ag.zeros(1, 2), ag.ones(2, 2)])
        tensor([[0., 0.],
                [1., 1.],
                [1., 1.]])
    """
    inputs = promote_tensors("cat", tensors)
    inputs = [x for x in inputs if x.shape != (0,)] or inputs  # `tensor([])` is compatible with any shape
    expected = inputs[0].shape
    axis = normalize_dim(dim if axis is None else axis, len(expected))
    for x in inputs:
        shape = x.shape
        if (
            not shape
            or len(shape) != len(expected)
            or ops.compute_keepdims_shape(shape, (axis,)) != ops.compute_keepdims_shape(expected, (axis,))
        ):
            if not shape:
                raise ShapeError("cat: tensors contains a 0-d tensor, which has no dims; apply unsqueeze(0) first")
            if len(shape) != len(expected):
                raise ShapeError(f"cat: tensors of shapes {expected} and {shape} must have the same number of dims")
            raise ShapeError(f"cat: tensors of shapes {expected} and {shape} must match in every dim except dim {axis}")
    return apply(indexing.concatenate, axis, tuple(x.shape[axis] for x in inputs), *inputs)


@function
def stack(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join `tensors`, which must have the same shape, along a new dim at position `dim`.

    Example:
        >>> ag.stack([ag.tensor([1, 2]), ag.tensor([3, 4])], dim=1)
        tensor([[1, 3],
                [2, 4]])
    """
    inputs = promote_tensors("stack", tensors)
    if len(shapes := dict.fromkeys(x.shape for x in inputs)) > 1:
        raise ShapeError(f"stack: tensors must have the same shape, but got {' and '.join(map(str, list(shapes)[:3]))}")
    return apply(indexing.stack, normalize_new_dim(dim if axis is None else axis, inputs[0].ndim), *inputs)


@function
def pad(x: Any, pad: Sequence[int], value: float = 0.0) -> Tensor:
    """Pad `x` with the constant `value`.

    Args:
        pad: The widths (before, after) for the last dim, then for the dim before it, and so on. A negative width crops.

    Example:
        >>> ag.pad(ag.ones(2), (1, 2))
        tensor([0., 1., 1., 0., 0.])
    """
    x, pad = as_tensor(x), to_integers((pad,), "pad")
    if len(pad) % 2:
        raise ShapeError(f"pad: {pad=} must consist of (before, after) pairs, but its length is odd")
    if len(pad) > 2 * x.ndim:
        raise ShapeError(
            f"pad: {pad=} has {len(pad) // 2} (before, after) pairs, but x of shape {x.shape} has {x.ndim} dims"
        )
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            crop_count = -min(before, 0) - min(after, 0)
            try:
                x = narrow(x, axis, max(-before, 0), x.shape[axis] - crop_count)
            except IndexError:
                raise IndexError(
                    f"pad: {pad=} crops {crop_count} elements from dim {axis} of x, which has size {x.shape[axis]}"
                ) from None
    return apply(indexing.pad, x, tuple((max(before, 0), max(after, 0)) for before, after in widths), float(value))
