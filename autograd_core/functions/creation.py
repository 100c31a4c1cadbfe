"""Tensor constructors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core import devices, dtypes, tensors, views
from autograd_core.backends.cpu import allocator
from autograd_core.backends.cpu.allocator import MAX_POOLED_BYTES, MIN_KERNEL_COPY_SIZE, copy_into
from autograd_core.dtypes import is_inexact
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.conversion import to_array
from autograd_core.eager.error_translation import get_requires_grad_hint
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.functions.registry import function, method
from autograd_core.functions.validation import to_integers
from autograd_core.op import Tracer
from autograd_core.ops.shapes import broadcast
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value


def make_leaf(array: np.ndarray, requires_grad: bool = False, device: Any = None) -> Tensor:
    """Wrap a newly allocated `array` in a leaf Tensor, without copying it."""
    result = wrap_value(canonicalize_value(array if device is None else devices.to_device(array, device)))
    return result.requires_grad_() if requires_grad else result


def to_number(value: Any) -> Any:
    if type(value) is int or type(value) is float:
        return value
    return np.asarray(value.cpu() if isinstance(value, Tensor) else value).item()


def parse_shape(size: tuple[Any, ...]) -> tuple[int, ...]:
    """Return a validated shape, whether passed as `f(2, 3)` or as `f((2, 3))`."""
    if (shape := to_integers(size, "size")) and min(shape) < 0:
        raise ValueError(f"size {shape} must not contain a negative value")
    return shape


@function
def tensor(
    data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None, device: Any = None
) -> Tensor:
    """Create a tensor from a copy of `data`, which is a number, a nested sequence, an array or a tensor.

    Python floats become the default dtype. Unlike in `Tensor(data)`, Python ints become int64, unless
    `requires_grad` is true.

    Args:
        requires_grad: Whether `backward` computes a gradient for this tensor.
        name: The label that `draw` and `explain` show.

    Example:
        >>> ag.tensor([[1, 2], [3, 4]])
        tensor([[1, 2],
                [3, 4]])
        >>> ag.tensor([1, 2], requires_grad=True)
        tensor([1., 2.], requires_grad=True)
    """
    if not isinstance(requires_grad, bool | np.bool_):
        hint = get_requires_grad_hint(requires_grad, "to pass several values, put the data in one list")
        raise TypeError(f"tensor: requires_grad must be True or False, not {requires_grad!r}{hint}")
    result = make_leaf(to_array(data, dtype, keep_integers=not requires_grad), requires_grad, device)
    return result if name is None else result.named(name)


def _publish_typed_constructor(name: str, dtype: Any) -> None:
    def make_tensor(data: Any) -> Tensor:
        if isinstance(data, int):
            raise TypeError(
                f"{name}: data must be a sequence or an array, not the integer {data}; "
                f"to allocate by size, use ag.empty(size, dtype=ag.{np.dtype(dtype)})"
            )
        return tensor(data, dtype=dtype)

    make_tensor.__name__, make_tensor.__doc__ = name, f"Create a tensor of dtype {dtype} from a copy of `data`."
    vars(make_tensor)["dtype"] = dtype  # for `x.type(FloatTensor)`
    function(make_tensor)


_publish_typed_constructor("FloatTensor", dtypes.float32)
_publish_typed_constructor("LongTensor", dtypes.int64)


@function
def as_floats(data: Any) -> Tensor:
    """Convert `data` to a tensor, and promote integers and booleans to the default floating-point dtype."""
    x = data if isinstance(data, Tensor) else tensors.as_tensor(data)
    return x if is_inexact(x.dtype) else x.to(dtypes.get_default_dtype())


@function
def scalar(value: float, name: str | None = None) -> Tensor:
    """Create a 0-d float64 tensor that requires a gradient.

    Ops on these tensors compute with Python floats, which is faster than NumPy for single numbers.

    Example:
        >>> x = ag.scalar(3.0, "x")
        >>> (x * x + 2 * x).backward()
        >>> x.grad.item()
        8.0
    """
    result = wrap_value(float(value)).requires_grad_()
    result.name = name
    return result


@function
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Convert `data` to a tensor, avoiding a copy where possible.

    A Tensor keeps its graph. An array that needs no conversion shares its memory, as in `from_numpy`. Other data is
    copied, as in `tensor`.

    Example:
        >>> x = ag.ones(2)
        >>> ag.as_tensor(x) is x
        True
    """
    if isinstance(data, Tensor) and device is None and (dtype is None or dtype is data.dtype):
        return data
    data = unwrap_tensor(data)
    if isinstance(data, np.ndarray) and (dtype is None or dtypes.as_dtype(dtype) == data.dtype):
        data = from_numpy(data)
    return data.to(dtype=dtype, device=device) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@function
def from_numpy(array: np.ndarray) -> Tensor:
    """Create a tensor that shares memory with a NumPy array.

    A read-only, misaligned or byte-swapped array is copied.

    Example:
        >>> array = np.zeros(3, np.float32)
        >>> x = ag.from_numpy(array)
        >>> array[0] = 5
        >>> x
        tensor([5., 0., 0.])
    """
    if type(array) in (np.ndarray, np.memmap) and _can_share_memory(array):
        return views.import_array(np.asarray(array))
    result = tensors.as_tensor(array)
    if isinstance(array, Tracer) and result is not array:
        views.ensure_storage(result).is_shared_in_trace = True
    return result


def _can_share_memory(array: np.ndarray) -> bool:
    has_overlap = any(not stride and size > 1 for stride, size in zip(array.strides, array.shape))
    is_supported_dtype = array.dtype.kind in "fiubc" and dtypes.as_dtype(array.dtype) is array.dtype
    return is_supported_dtype and array.size > 0 and not has_overlap and array.flags.writeable and array.flags.aligned


@function
def from_dlpack(data: Any) -> Tensor:
    """Create a tensor that shares memory with another library's array, through the DLPack protocol."""
    return from_numpy(np.from_dlpack(data))


@function
def is_tensor(thing: Any) -> bool:
    """Return whether the argument is a Tensor."""
    return isinstance(unwrap_tensor(thing), Tensor)


@function
def full(
    size: Sequence[int], fill_value: Any, *, dtype: Any = None, requires_grad: bool = False, device: Any = None
) -> Tensor:
    """Create a tensor of shape `size` in which every element is `fill_value`.

    Example:
        >>> ag.full((2, 2), 7.0)
        tensor([[7., 7.],
                [7., 7.]])
    """
    return make_leaf(_make_full_array(parse_shape((size,)), fill_value, dtype), requires_grad, device)


def _make_full_array(shape: tuple[int, ...], fill_value: Any, dtype: Any) -> np.ndarray:
    value = to_array(to_number(fill_value), dtype)
    is_zero = not any(value.tobytes())  # excludes -0.0; np.zeros commits no memory until it is written
    return np.zeros(shape, value.dtype) if is_zero else _allocate_and_fill(shape, value, value.dtype)


def _allocate_and_fill(shape: tuple[int, ...], value: Any, dtype: dtypes.DType) -> np.ndarray:
    return copy_into(allocator.empty(shape, dtype), value)


def _make_lazy_zeros(shape: tuple[int, ...], dtype: dtypes.DType) -> np.ndarray:
    """Return zeros that are cheap if they are never read.

    A large array is one broadcast zero. For a larger one still, the OS commits no memory until it is written.
    """
    if MIN_KERNEL_COPY_SIZE <= math.prod(shape) <= MAX_POOLED_BYTES // dtype.itemsize:
        return broadcast.forward(np.zeros((), dtype), shape)
    return np.zeros(shape, dtype)


@function
def zeros(*sizes: Any, size: Any = (), dtype: Any = None, requires_grad: bool = False, device: Any = None) -> Tensor:
    """Create a tensor of zeros, with the shape given as separate sizes or as one sequence.

    Example:
        >>> ag.zeros(2, 3)
        tensor([[0., 0., 0.],
                [0., 0., 0.]])
    """
    return make_leaf(np.zeros(parse_shape(sizes or (size,)), dtypes.resolve_dtype(dtype)), requires_grad, device)


@function
def ones(*sizes: Any, size: Any = (), dtype: Any = None, requires_grad: bool = False, device: Any = None) -> Tensor:
    """Create a tensor of ones, with the shape given as separate sizes or as one sequence.

    Example:
        >>> ag.ones((2, 2), dtype=ag.int64)
        tensor([[1, 1],
                [1, 1]])
    """
    return make_leaf(
        _allocate_and_fill(parse_shape(sizes or (size,)), 1, dtypes.resolve_dtype(dtype)), requires_grad, device
    )


@function
def empty(*sizes: Any, size: Any = (), dtype: Any = None, requires_grad: bool = False, device: Any = None) -> Tensor:
    """Create a tensor to be filled later; unlike in PyTorch, its memory is zero-filled."""
    return make_leaf(
        _make_lazy_zeros(parse_shape(sizes or (size,)), dtypes.resolve_dtype(dtype)), requires_grad, device
    )


def inherit_options(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """Fill in the dtype and device of `x` where `options` has none, and return `options`."""
    if options.get("dtype") is None:
        options["dtype"] = x.dtype
    if options.get("device") is None:
        options["device"] = x.device
    return options


def _make_tensor_like(x: Tensor, constructor: Callable[..., Tensor], options: dict[str, Any]) -> Tensor:
    """Call `constructor` with the shape of `x`. Inside vmap, each sample gets its own writable tensor."""
    x = unwrap_tensor(x)
    if not isinstance(x, Tensor):
        raise TypeError(f"{constructor.__name__}_like: x must be a Tensor, not a {type(x).__name__}; use ag.tensor")
    if type(x) is BatchedTensor:
        return BatchedTensor(_make_tensor_like(x.physical, constructor, options), x.level)
    return constructor(x.shape, **inherit_options(x, options))


@function
def full_like(x: Tensor, fill_value: Any, **options: Any) -> Tensor:
    """Create a tensor filled with `fill_value`, with the shape, dtype and device of `x`."""
    if _can_use_fast_path(x, options):
        return wrap_value(_make_full_array(x.shape, fill_value, x.dtype))
    return _make_tensor_like(x, full, options | {"fill_value": fill_value})


@function
def zeros_like(x: Tensor, **options: Any) -> Tensor:
    """Create a tensor of zeros with the shape, dtype and device of `x`.

    Example:
        >>> ag.zeros_like(ag.tensor([1, 2, 3]))
        tensor([0, 0, 0])
    """
    return (
        wrap_value(np.zeros(x.shape, x.dtype))
        if _can_use_fast_path(x, options)
        else _make_tensor_like(x, zeros, options)
    )


@function
def ones_like(x: Tensor, **options: Any) -> Tensor:
    """Create a tensor of ones with the shape, dtype and device of `x`."""
    return (
        wrap_value(_allocate_and_fill(x.shape, 1, x.dtype))
        if _can_use_fast_path(x, options)
        else _make_tensor_like(x, ones, options)
    )


@function
def empty_like(x: Tensor, **options: Any) -> Tensor:
    """Create a tensor as `empty` does, with the shape, dtype and device of `x`."""
    return (
        wrap_value(_make_lazy_zeros(x.shape, x.dtype))
        if _can_use_fast_path(x, options)
        else _make_tensor_like(x, empty, options)
    )


def _can_use_fast_path(x: Tensor, options: dict[str, Any]) -> bool:
    """Return whether to skip validation and device transfer, which dominate the cost of a small tensor."""
    return not options and type(getattr(x, "_value", None)) is np.ndarray


@method
def new_full(x: Tensor, size: Sequence[int], fill_value: Any, **options: Any) -> Tensor:
    """Create a tensor of shape `size` filled with `fill_value`, with the dtype and device of `x`."""
    return full(size, fill_value, **inherit_options(x, options))


@method
def new_zeros(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """Create a tensor of zeros of shape `size`, with the dtype and device of `x`."""
    return zeros(*size, **inherit_options(x, options))


@method
def new_ones(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """Create a tensor of ones of shape `size`, with the dtype and device of `x`."""
    return ones(*size, **inherit_options(x, options))


@method
def new_empty(x: Tensor, *size: Any, **options: Any) -> Tensor:
    """Create a tensor of shape `size` as `empty` does, with the dtype and device of `x`."""
    return empty(*size, **inherit_options(x, options))


@method
def new_tensor(x: Tensor, data: Any, **options: Any) -> Tensor:
    """Create a tensor from a copy of `data`, with the dtype and device of `x`."""
    return tensor(data, **inherit_options(x, options))


@function
def eye(n: int, m: int | None = None, *, dtype: Any = None, requires_grad: bool = False, device: Any = None) -> Tensor:
    """Create an `n` × `m` matrix with ones on the diagonal and zeros elsewhere; `m` defaults to `n`.

    Example:
        >>> ag.eye(2)
        tensor([[1., 0.],
                [0., 1.]])
    """
    return make_leaf(np.eye(n, m, dtype=dtypes.resolve_dtype(dtype)), requires_grad, device)
