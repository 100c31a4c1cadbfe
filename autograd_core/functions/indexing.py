"""Reading and writing with NumPy-style indices. Where NumPy and PyTorch differ, PyTorch's semantics apply."""

import math
import re
from collections.abc import Iterator
from types import EllipsisType
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.cuda.array import is_on_gpu, on_host, to_device_of
from autograd_core.backends.ownership import write_lock
from autograd_core.backends.trace_state import compile_state
from autograd_core.devices import make_device_mismatch_error
from autograd_core.dtypes import boolean, int64, is_boolean, is_inexact, is_integer, uint8
from autograd_core.eager.batched_tensor import BatchedTensor, get_innermost_level, is_batched_at, to_physical
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.inplace import can_broadcast_into
from autograd_core.functions.registry import method
from autograd_core.functions.split_concat import stack
from autograd_core.functions.validation import to_integer
from autograd_core.modes import grad_mode, is_grad_enabled
from autograd_core.op import Tracer, as_array
from autograd_core.ops import indexing as ops
from autograd_core.ops import shapes
from autograd_core.ops.elementwise import where
from autograd_core.tensors import Tensor, apply, as_tensor, canonicalize_value, wrap_value

SLICE_BOUND_TYPES = frozenset({int, type(None)})


def normalize_index_part(part: Any) -> Any:
    """Convert one part of an index to a form that the caller cannot mutate before the backward pass."""
    if part is None or part is ... or type(part) is int:
        return part
    if type(part) is slice:
        if SLICE_BOUND_TYPES.issuperset(map(type, bounds := (part.start, part.stop, part.step))):
            return part
        return slice(*[bound if bound is None else to_integer(bound, "a slice bound") for bound in bounds])
    if type(part := unwrap_tensor(part)) is BatchedTensor and is_integer(part.dtype):
        return part
    array = as_array(as_tensor(part)._value)
    if is_inexact(array.dtype) and array.size:
        if isinstance(part, float):
            raise IndexError(f"index must be an integer, not {part}; divide with //, or use int()")
        raise IndexError(f"index must contain integers or booleans, not {array.dtype}; convert a tensor with .long()")
    if is_boolean(array.dtype):
        return array
    return array.astype(np.int64, copy=False) if array.ndim else int(array)


def validate_index_device(name: str, x: Tensor, index: ops.Index) -> None:
    """Reject a GPU index for a CPU tensor. As in PyTorch, a CPU index is valid on any device."""
    if not x.is_cuda and any(map(is_on_gpu, index)):
        raise make_device_mismatch_error(name)


def normalize_index(x: Tensor, index: Any) -> tuple[Tensor, ops.Index]:
    """Return the tensor to index, which is `x` or a view of it, and the normalized index."""
    original_parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(map(normalize_index_part, original_parts))
    if not ops.is_basic_index(parts):
        validate_index_device("index", x, parts)
        x, parts = _apply_pytorch_semantics(x, original_parts, parts)
    return x, _ensure_ellipsis(parts)


def normalize_numpy_index(index: Any) -> ops.Index:
    """Normalize `index` with NumPy's semantics, for the arrays inside a function transform."""
    return _ensure_ellipsis(tuple(map(normalize_index_part, index if isinstance(index, tuple) else (index,))))


def _ensure_ellipsis(parts: ops.Index) -> ops.Index:
    """Append `...` if it is absent, so that NumPy returns a view even for a single element."""
    return parts if EllipsisType in map(type, parts) else (*parts, ...)


def _apply_pytorch_semantics(x: Tensor, original_parts: ops.Index, parts: ops.Index) -> tuple[Tensor, ops.Index]:
    """Apply integer indices first, where NumPy would order the result's dims differently.

    In PyTorch, `x[0, :, indices]` is `x[0][:, indices]`. NumPy treats the 0 as an advanced index, and moves the dim of
    `indices` to the front.
    """
    if any(isinstance(part, Tensor) and part.dtype == uint8 and part.shape for part in original_parts):
        raise IndexError(
            "a uint8 index is ambiguous: it is a mask in PyTorch and integer indices in NumPy; convert it with "
            ".bool() or .long()"
        )
    if EllipsisType in map(type, parts) and sum(map(_count_indexed_dims, parts)) == x.ndim + 1:  # `...` covers no dims
        parts = tuple(part for part in parts if part is not ...)
    if int not in map(type, parts):
        return x, parts
    advanced_positions = [
        position for position, part in enumerate(parts) if type(part) is int or type(part) not in ops.BASIC_INDEX_TYPES
    ]
    if advanced_positions[-1] - advanced_positions[0] < len(advanced_positions):  # adjacent, so NumPy agrees
        return x, parts
    integer_index: list[Any] = []
    for part in parts:
        integer_index += [part] if type(part) in (int, EllipsisType) else [ops.FULL_SLICE] * _count_indexed_dims(part)
    return x[tuple(integer_index)], tuple(part for part in parts if type(part) is not int)


def _count_indexed_dims(part: Any) -> int:
    return 0 if part is None else part.ndim if _is_mask(part) else 1


def _is_mask(part: Any) -> bool:
    return hasattr(part, "dtype") and part.dtype == boolean


@method
def __getitem__(x: Tensor, index: Any) -> Tensor:
    if type(index) is Tensor and type(indices := index._value) is np.ndarray and indices.dtype is int64:
        return _read_advanced_index(x, (indices, ...))
    return get_items(*normalize_index(x, index))


def _read_advanced_index(x: Tensor, index: ops.Index) -> Tensor:
    try:
        return apply(ops.getitem, x, index)
    except IndexError as error:
        raise _make_index_error(x, error) from None


def get_items(x: Tensor, index: ops.Index, is_copy: bool = False) -> Tensor:
    """Return `x[index]` for a normalized index: a view if the index is basic, unless `is_copy` is true."""
    if BatchedTensor in map(type, index):
        return _read_batched_index(x, index)
    try:
        if not is_copy and ops.is_basic_index(index):
            return views.make_view(ops.getitem, x, index)
        result = apply(ops.getitem, _mask_unselected_gradient(x, index, is_read=True), index)
        return result.clone() if is_copy and type(result) is BatchedTensor else result  # a batch rule may return a view
    except IndexError as error:
        raise _make_index_error(x, error) from None


def _make_index_error(x: Tensor, error: IndexError) -> IndexError:
    hint = "" if x.shape else "; for the number in a 0-d tensor, use .item()"
    if (match := re.search(r"index (-?)\d+ is out of bounds .* size ([1-9]\d*)", str(error))) and x.shape:
        is_negative, size = match[1], int(match[2])
        hint = (
            f"; negative indices are from {-size} to -1"
            if is_negative
            else f"; indices start at 0 and end at {size - 1}"
        )
    return IndexError(f"index is invalid for a tensor of shape {x.shape}: {str(error).strip()}{hint}")


def _mask_unselected_gradient(x: Tensor, index: ops.Index, is_read: bool) -> Tensor:
    """Route `x` through `where` if `index` has a boolean mask.

    The elements that a read omits, or that a write replaces, then contribute to no gradient, even if they are NaN.
    """
    masks = list(filter(_is_mask, index))
    if not masks or x.is_leaf or not is_grad_enabled():
        return x
    mask = masks[0]
    if len(index) == 2 and index[0] is mask and mask.shape == x.shape[: mask.ndim]:
        is_indexed = shapes.reshape(to_device_of(x, mask), mask.shape + (1,) * (x.ndim - mask.ndim))
    else:
        is_indexed = apply(ops.setitem, to_device_of(x, np.zeros(x.shape, bool)), True, index)
    return apply(where, is_indexed, x, 0) if is_read else apply(where, is_indexed, 0, x)


def _read_batched_index(x: Tensor, index: ops.Index) -> Tensor:
    """Index inside vmap, by converting each sample's index to flat indices and reading them together."""
    level = get_innermost_level([x, *index])
    if not any(is_batched_at(part, level) for part in index):
        return apply(ops.getitem, x, index)
    grid = wrap_value(canonicalize_value(to_device_of(x, np.arange(x.numel()).reshape(x.shape))))
    per_sample = [
        grid[tuple(p.physical[n] if is_batched_at(p, level) else p for p in index)] for n in range(level.size)
    ]
    flat_indices = stack(per_sample)
    if is_batched_at(x, level):
        offsets = to_device_of(x, np.arange(level.size) * x.numel())
        flat_indices = flat_indices + offsets.reshape(-1, *(1,) * (flat_indices.ndim - 1))
        x = to_physical(x, level)
    return BatchedTensor(x.reshape(-1)[flat_indices], level)


def _count_distinct_elements(shape: tuple[int, ...], index: ops.Index) -> Any:
    """Return how many elements `index` selects at least once. In a trace, the result is a proxy."""
    is_selected = np.zeros(shape, bool)
    if compile_state.trace is not None and any(isinstance(part, Tracer) for part in index):
        return shapes.total(
            compile_state.trace.apply_op(ops.setitem, is_selected, True, index), tuple(range(len(shape))), False
        )
    is_selected[index] = True
    return np.count_nonzero(is_selected)


def prepare_assigned_values(x: Tensor, index: ops.Index, values: Any, allow_duplicates: bool = False) -> Tensor:
    """Convert and validate `values` for `x[index] = values`, before anything is written."""
    if BatchedTensor in map(type, index):
        raise RuntimeError("inside vmap, the index of an assignment cannot differ between samples; use ag.where")
    values = unwrap_tensor(values)
    values = values.to(x) if isinstance(values, Tensor) else Tensor(values, dtype=x.dtype, device=x.device)
    index = on_host(index) if x.is_cuda else index
    template = shapes.broadcast.forward(False, x.shape)
    try:
        if compile_state.trace is not None and not x.is_cuda and any(isinstance(part, Tracer) for part in index):
            target_shape = compile_state.trace.apply_op(ops.getitem, template, index).shape
        else:
            target_shape = template[index].shape
    except IndexError as error:
        raise _make_index_error(x, error) from None
    if not can_broadcast_into(values.shape, target_shape):
        raise ShapeError(f"values of shape {values.shape} cannot be broadcast to the indexed shape {target_shape}")
    if values.requires_grad and is_grad_enabled() and not allow_duplicates and not ops.is_basic_index(index):
        written_count = _count_distinct_elements(x.shape, index)
        if written_count < math.prod(target_shape):
            raise IndexError(
                f"index selects an element twice in a tensor of shape {x.shape}, so the gradient of the assigned "
                "values is ambiguous; remove the duplicate indices, or accumulate with index_add"
            )
    return values


@method
def __setitem__(x: Tensor, index: Any, values: Any) -> None:
    set_items(*normalize_index(x, index), values)


def _is_masked_fill(x: Tensor, index: ops.Index, values: Any) -> bool:
    """Return whether this is `x[mask] = scalar`, with a traced mask of the leading dims."""
    mask, is_scalar = index[0], isinstance(values, int | float) or getattr(values, "shape", None) == ()
    is_traced_mask = isinstance(mask, Tracer) and _is_mask(mask) and len(index) == 2 and index[1] is ...
    return is_scalar and is_traced_mask and mask.shape == x.shape[: mask.ndim]


def set_items(x: Tensor, index: ops.Index, values: Any) -> None:
    """Perform `x[index] = values` for a normalized index."""
    if compile_state.trace is not None and _is_masked_fill(x, index, values):  # its shapes do not depend on the mask
        mask = wrap_value(shapes.reshape(index[0], index[0].shape + (1,) * (x.ndim - index[0].ndim)))
        return views.write_tensor(x, apply(where, mask, prepare_assigned_values(x, (...,), values), x))
    values = prepare_assigned_values(x, index, values)
    requires_grad = is_grad_enabled() and (x.requires_grad or values.requires_grad)
    views.check_writable(x, requires_grad)
    if not requires_grad and views.write_in_place(x, index, _copy_if_aliased(values, x)):
        return
    with write_lock, grad_mode(requires_grad):
        if requires_grad and ops.is_basic_index(index) and views.record_in_place(x, index, values):
            return
        views.write_tensor(x, apply(ops.setitem, _mask_unselected_gradient(x, index, is_read=False), values, index))


def _copy_if_aliased(values: Tensor, x: Tensor) -> Any:
    """Return the array of `values`, copied if it aliases `x`, so that it holds no reference to x's array."""
    is_alias = x._storage is not None and values._storage is x._storage
    return values._copy_array() if is_alias and not x.is_cuda else values._value


def read_items(x: Tensor, index: ops.Index) -> Tensor:
    """Return `x[index]` for a normalized advanced index that has already been validated."""
    return _read_batched_index(x, index) if BatchedTensor in map(type, index) else apply(ops.getitem, x, index)


@method
def __iter__(x: Tensor) -> Iterator[Tensor]:
    return (x[index] for index in range(len(x)))
