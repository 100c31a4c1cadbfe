"""Shape queries, and the views that change a tensor's shape."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.shared_memory import find_shared_memory, shared_memories
from autograd_core.dtypes import is_floating
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.errors import ShapeError
from autograd_core.functions.registry import FUNCTIONS, attach_member, method, public
from autograd_core.functions.validation import Dims, normalize_dim, normalize_dims, normalize_new_dim, to_integers
from autograd_core.ops import shapes as ops
from autograd_core.tensors import Tensor, apply


@method
def size(x: Tensor, dim: int | None = None) -> Any:
    """Return the shape of `x`, or its size along `dim`."""
    if dim is not None and not x.shape:
        raise IndexError(f"dim={dim} is out of range for a 0-d tensor, which has no dims")
    return x.shape if dim is None else x.shape[normalize_dim(dim, x.ndim)]


@public
def numel(x: Tensor) -> int:
    """Return the number of elements in `x`."""
    return math.prod(x.shape)


attach_member("nelement", numel)


@method
def dim(x: Tensor) -> int:
    """Return the number of dims of `x`."""
    return x.ndim


@public
def is_floating_point(x: Tensor) -> bool:
    """Return whether `x` has a floating-point dtype."""
    return is_floating(x.dtype)


def _resolve_shape(x: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Infer a size of -1 in `shape`, and validate that the element count matches that of `x`."""
    element_count, known_product = math.prod(x.shape), -math.prod(shape)
    resolved = shape
    if shape.count(-1) == 1 and known_product > 0:
        resolved = tuple(element_count // known_product if size == -1 else size for size in shape)
    if math.prod(resolved) != element_count or min(resolved, default=0) < 0:
        if min(shape, default=0) < -1:
            hint = "each size must be non-negative or -1"
        elif shape.count(-1) > 1:
            hint = "only one size may be -1"
        elif -1 in shape and element_count == 0:
            hint = "-1 is ambiguous when another size is 0; replace it with an explicit size"
        else:
            hint = f"the sizes must multiply to {element_count}"
        raise ShapeError(f"shape {x.shape} has {element_count} elements and cannot be reshaped to {shape}: {hint}")
    return resolved


def _get_layout(x: Tensor) -> np.ndarray | None:
    """Return an array with the strides that `x` would have in PyTorch, or None for a contiguous base tensor."""
    if type(x) is BatchedTensor:
        layout = _get_layout(x.physical)
        return layout[0, ...] if layout is not None and len(layout) else None
    if shared_memories and find_shared_memory(x._value):  # an imported array keeps its own strides
        return x._value
    return views.get_logical_layout(x) if isinstance(x, views.View) else None


def _can_view(x: Tensor, shape: tuple[int, ...]) -> bool:
    try:
        if (layout := _get_layout(x)) is not None:
            layout.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


@public
def reshape(x: Tensor, *sizes: Any, shape: Any = ()) -> Tensor:
    """Return the elements of `x`, in row-major order, with a new shape.

    One size may be -1, and is then inferred. The result is a view if it would be one in PyTorch, and otherwise a copy.

    Example:
        >>> ag.arange(6).reshape(2, -1)
        tensor([[0, 1, 2],
                [3, 4, 5]])
    """
    shape = _resolve_shape(x, to_integers(sizes or (shape,), "shape"))
    if _can_view(x, shape):
        return views.make_view(ops.reshape, x, shape)
    return apply(ops.reshape, x.clone() if type(x) is BatchedTensor else x, shape)  # a batch rule may return a view


@method
def view(x: Tensor, *shape: Any) -> Tensor:
    """Return a view of `x` with a new shape; unlike `reshape`, raise an error if that requires a copy.

    Example:
        >>> x = ag.zeros(4)
        >>> x.view(2, 2)[1, 0] = 5
        >>> x
        tensor([0., 0., 5., 0.])
    """
    shape = _resolve_shape(x, to_integers(shape, "shape"))
    if isinstance(x, views.View) and not _can_view(x, shape):
        raise ShapeError(f"view: a non-contiguous tensor of shape {x.shape} has no view of shape {shape}; use reshape")
    return views.make_view(ops.reshape, x, shape)


@method
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Return a view of `x` with the shape of `other`."""
    return view(x, other.shape)


@method
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x` reshaped to the shape of `other`."""
    return reshape(x, other.shape)


@method
def is_contiguous(x: Tensor) -> bool:
    """Return whether `x` has row-major strides, as PyTorch would report them."""
    return (layout := _get_layout(x)) is None or layout.flags.c_contiguous


@method
def stride(x: Tensor, dim: int | None = None) -> Any:
    """Return the step in elements between neighbors along each dim, or along `dim`, as PyTorch would report it."""
    if (layout := _get_layout(x)) is None:
        strides = tuple(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    else:
        strides = tuple(step // layout.itemsize for step in layout.strides)
    return strides if dim is None else strides[normalize_dim(dim, x.ndim)]


@method
def element_size(x: Tensor) -> int:
    """Return the number of bytes in one element."""
    return x.dtype.itemsize


@method
def contiguous(x: Tensor, memory_format: Any = None) -> Tensor:
    """Return `x` if it is contiguous, and otherwise a contiguous copy; `memory_format` is ignored."""
    return x if is_contiguous(x) else x.clone()


@public
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dims from `start_dim` to `end_dim`, both included, into one.

    Example:
        >>> ag.ones(8, 3, 4, 4).flatten(1).shape
        (8, 48)
    """
    shape = x.shape
    start, end = normalize_dim(start_dim, len(shape), "start_dim"), normalize_dim(end_dim, len(shape), "end_dim")
    if start > end:
        raise ValueError(f"flatten: start_dim={start_dim} comes after end_dim={end_dim} in shape {shape}")
    if shape and start == end:
        return x
    return reshape(x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


attach_member("ravel", FUNCTIONS.setdefault("ravel", flatten))


@public
def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split `dim` into several dims of the given `sizes`, one of which may be -1."""
    axis = normalize_dim(dim, x.ndim)
    try:
        return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))
    except ShapeError:
        raise ShapeError(
            f"unflatten: {sizes=} must be non-negative and multiply to {math.prod(x.shape[axis : axis + 1])}, the size "
            f"of dim {dim} of shape {x.shape}; one size may be -1 if the tensor is non-empty"
        ) from None


@public
def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """Return a view without the dims of size 1, or without those of them that are in `dim`.

    Example:
        >>> ag.ones(1, 3, 1).squeeze().shape
        (3,)
    """
    axes = () if dim in ((), []) else normalize_dims(dim, x.ndim)
    return views.make_view(ops.reshape, x, tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes))


@public
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Return a view with a new dim of size 1 at position `dim`.

    Example:
        >>> ag.ones(3).unsqueeze(0).shape
        (1, 3)
    """
    axis = normalize_new_dim(dim, x.ndim)
    return views.make_view(ops.reshape, x, (*x.shape[:axis], 1, *x.shape[axis:]))


@public
def permute(x: Tensor, *order: Any, dims: Any = ()) -> Tensor:
    """Return a view whose i-th dim is dim `order[i]` of `x`.

    Example:
        >>> ag.ones(8, 32, 32, 3).permute(0, 3, 1, 2).shape
        (8, 3, 32, 32)
    """
    dims = to_integers(order or (dims,), "dims")
    axes = tuple(normalize_dim(dim, x.ndim) for dim in dims)
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"permute: dims={dims} must contain each dim of shape {x.shape} exactly once")
    return views.make_view(ops.permute, x, axes)


@public
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """Return a view with `dim0` and `dim1` swapped.

    Example:
        >>> ag.tensor([[1, 2, 3], [4, 5, 6]]).transpose(0, 1)
        tensor([[1, 4],
                [2, 5],
                [3, 6]])
    """
    first, second = normalize_dim(dim0, x.ndim, "dim0"), normalize_dim(dim1, x.ndim, "dim1")
    swap = {first: second, second: first}
    return views.make_view(ops.permute, x, tuple(swap.get(axis, axis) for axis in range(x.ndim)))


@public
def t(x: Tensor) -> Tensor:
    """Return the transpose of a matrix as a view; a 0-d or 1-d tensor keeps its shape."""
    if x.ndim > 2:
        raise ShapeError(f"t: x must have at most 2 dims, not shape {x.shape}; use transpose(dim0, dim1) or permute")
    return transpose(x, 0, -1)


attach_member(
    "T",
    property(
        lambda x: views.make_view(ops.permute, x, tuple(range(x.ndim))[::-1]),
        doc="A view with the dims in reverse order.",
    ),
)


def _transpose_matrices(x: Tensor) -> Tensor:
    try:
        return transpose(x, -2, -1)
    except IndexError:
        raise IndexError(f"mT: the tensor must have at least 2 dims, not shape {x.shape}") from None


attach_member("mT", property(_transpose_matrices, doc="A view with the last two dims swapped."))


def _register_in_place_view_method(make_view: Callable[..., Tensor]) -> None:
    def apply_in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        views.apply_view_in_place(x, lambda original: make_view(original, *args, **kwargs))
        return x

    apply_in_place.__doc__ = f"Apply `{make_view.__name__}` to `x` in place, and return `x`."
    attach_member(f"{make_view.__name__}_", apply_in_place)


for _make_view in (squeeze, unsqueeze, transpose, t):
    _register_in_place_view_method(_make_view)


@public
def movedim(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Return a view with the dims `source` moved to `destination`, and the other dims in their original order."""
    sources, destinations = (
        [normalize_dim(dim, x.ndim, name) for dim in to_integers((dims,), name)]
        for name, dims in (("source", source), ("destination", destination))
    )
    if len(sources) != len(destinations):
        raise ValueError(f"movedim: source and destination must have the same length, got {source=} and {destination=}")
    axes = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources)) if x.shape else ():
        axes.insert(position, axis)
    try:
        return permute(x, axes)
    except ShapeError:
        raise ShapeError(f"movedim: {source=} contains the same dim of shape {x.shape} twice") from None


@method
def expand(x: Tensor, *sizes: Any) -> Tensor:
    """Return a view in which dims of size 1 are broadcast to `sizes`; a size of -1 leaves its dim unchanged.

    Example:
        >>> ag.tensor([[1], [2]]).expand(-1, 3)
        tensor([[1, 1, 1],
                [2, 2, 2]])
    """
    sizes = to_integers(sizes, "sizes")
    old_shape = (1,) * (len(sizes) - x.ndim) + x.shape
    shape = tuple(old_size if new_size == -1 else new_size for new_size, old_size in zip(sizes, old_shape))
    if len(old_shape) > len(sizes) or any(
        new_size < 0 or old_size not in (1, new_size) for new_size, old_size in zip(shape, old_shape)
    ):
        if len(old_shape) > len(sizes):
            raise ShapeError(f"expand: {sizes=} must have a size for each dim of shape {x.shape}")
        if min(shape) < 0:
            raise ShapeError(f"expand: each size must be non-negative or -1, got {sizes=}")
        raise ShapeError(
            f"expand: shape {x.shape} cannot be expanded to {sizes=}; only dims of size 1 can be broadcast"
        )
    return views.make_view(ops.broadcast, x, shape)


@method
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """Return a view of `x` broadcast to the shape of `other`."""
    return expand(x, other.shape)


@public
def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a view of `x` broadcast to `shape`."""
    return expand(x, shape)
