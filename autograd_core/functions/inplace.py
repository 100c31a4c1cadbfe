"""In-place methods, `.data`, and the functions that copy a tensor or detach it from its graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core import views
from autograd_core.backends.cuda.array import DeviceArray, is_on_gpu, try_generated_kernels
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS, cpu_kernels, try_kernel
from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.backends.trace_state import compile_state
from autograd_core.devices import make_device_mismatch_error
from autograd_core.dtypes import float16, float32, is_complex, is_signed_integer, is_unsigned_integer
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.registry import attach_member, function, method, public
from autograd_core.modes import grad_mode, is_grad_enabled
from autograd_core.op import as_array
from autograd_core.ops import indexing, shapes
from autograd_core.ops.complex_numbers import view_as_complex, view_as_real
from autograd_core.tensors import Tensor, apply, canonicalize_value, wrap_value


def can_broadcast_into(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    """Return whether `shape` broadcasts to `target_shape`, ignoring extra leading dims of size 1."""
    return all(
        size in (1, target_size) for size, target_size in zip(shape[::-1], target_shape[::-1] + (1,) * len(shape))
    )


def assign_result(x: Tensor, result: Tensor, name: str) -> Tensor:
    """Write the `result` of an out-of-place op into `x`. `name` identifies the op in error messages."""
    if result.shape != x.shape:
        raise ShapeError(
            f"{name}: the result has shape {result.shape} and cannot be written in place to a tensor of shape {x.shape}"
        )
    if is_on_gpu(result._value) and not x.is_cuda:
        raise make_device_mismatch_error(name)
    if result.dtype != x.dtype:
        if not np.can_cast(result.dtype, x.dtype, "same_kind") and not (
            is_signed_integer(result.dtype) and is_unsigned_integer(x.dtype)
        ):
            raise TypeError(
                f"{name}: the result has dtype {result.dtype} and cannot be written in place to a tensor of dtype "
                f"{x.dtype}"
            )
        result = apply(shapes.cast, result, x.dtype)
    views.write_tensor(x, result)
    return x


def add_in_place_form(name: str, out_of_place: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Publish the method `Tensor.name_`, which writes the result of `out_of_place` into its tensor."""

    def apply_in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return assign_result(x, out_of_place(x, *args, **kwargs), f"{name}_")

    apply_in_place.__name__ = f"{name}_"
    apply_in_place.__doc__ = f"Apply `{name}` to `x` in place, and return `x`."
    return method(apply_in_place)


@method
def copy_(x: Tensor, source: Any) -> Tensor:
    """Overwrite `x` with `source`, converted to the shape, dtype and device of `x`, and return `x`.

    Example:
        >>> ag.zeros(2, 2).copy_(ag.tensor([1, 2]))
        tensor([[1., 2.],
                [1., 2.]])
    """
    source = unwrap_tensor(source)
    source = (source if isinstance(source, Tensor) else Tensor(source, dtype=x.dtype)).to(x.device)
    if source.shape != x.shape and not can_broadcast_into(source.shape, x.shape):
        raise ShapeError(f"copy_: source of shape {source.shape} cannot be broadcast to shape {x.shape}")
    is_function_of_x = source._node is not None and x._node in source._node.parents  # as for an in-place activation
    # Otherwise x stays in the graph, even if the source is a constant.
    if x.requires_grad and is_grad_enabled() and not is_function_of_x:
        return assign_result(x, apply(indexing.setitem, x, source, (...,)), "copy_")
    source = apply(shapes.identity, source) if source.dtype == x.dtype else apply(shapes.cast, source, x.dtype)
    if source.shape != x.shape:
        source = apply(indexing.setitem, x, source, (...,))
    return assign_result(x, source, "copy_")


@method
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element of `x` to `value` in place, and return `x`."""
    return copy_(x, value)


@method
def zero_(x: Tensor) -> Tensor:
    """Set every element of `x` to 0 in place, and return `x`."""
    return copy_(x, 0)


@public
def clone(x: Tensor, *, memory_format: Any = None) -> Tensor:
    """Return an independent copy of `x`, through which gradients still flow to `x`.

    `memory_format` is ignored, since kernels choose the layout.

    Example:
        >>> x = ag.zeros(2)
        >>> y = x.clone()
        >>> y[0] = 1
        >>> x
        tensor([0., 0.])
    """
    return apply(shapes.identity, x)


attach_member("copy", clone)


@public
def detach(x: Tensor) -> Tensor:
    """Return a tensor that shares the data of `x` but is not part of its graph.

    A write to either tensor is visible in both.

    Example:
        >>> x = ag.scalar(3.0)
        >>> (x * x.detach()).backward()  # the second factor is a constant
        >>> x.grad.item()
        3.0
    """
    return views.make_detached_view(x)


@method
def detach_(x: Tensor) -> Tensor:
    """Detach `x` from its graph in place, and return `x`."""
    x._make_leaf(False)
    return x


@method
def snapshot(
    x: Tensor, refusal: str = "a snapshot cannot be changed: clone() it first", write_through: bool = False
) -> Tensor:
    """Return a read-only tensor with the current values of `x`, which later writes to `x` do not affect.

    Args:
        refusal: The message of the error that a write to the snapshot raises.
        write_through: Whether a write to the snapshot also updates `x`. It then raises only if `x` has changed since.
    """
    if type(x) is BatchedTensor:
        return BatchedTensor(snapshot(x.physical, refusal), x.level)
    result = wrap_value(x._value)
    result._storage = views.SnapshotStorage(result, x) if write_through else views.Storage(result)
    result._storage.read_only_reason = refusal
    return result


def _set_data(x: Tensor, data: Any) -> None:
    source = data = unwrap_tensor(data)
    if not isinstance(data, Tensor):  # an array keeps its dtype; Python numbers take the dtype of x
        source = Tensor(data, dtype=None if hasattr(data, "dtype") else x.dtype, device=x.device)
    if type(x) is BatchedTensor or type(source) is BatchedTensor:
        raise RuntimeError(
            f"inside vmap, .data cannot be assigned if the tensor (shape={x.shape}) or the new value is batched: "
            "compute a new tensor instead"
        )
    views.share_data(x, source)


attach_member(
    "data",
    property(
        views.make_detached_view,
        _set_data,
        doc="The values, detached from the graph. Supports in-place writes and assignment.",
    ),
)
setattr(Tensor, "_export_array", views.export_array)  # noqa: B010 (private, so `attach_member` is not used)


def _to_pairs(value: Any) -> Any:
    """Return a complex value as (real, imaginary) pairs, and a real one in a shape that broadcasts against those."""
    if type(value) is complex or is_complex(getattr(value, "dtype", float32)):
        return view_as_real(value)
    return value[..., None] if getattr(value, "ndim", 0) else value


@function
def update(formula: Callable[..., tuple[Any, ...]], state: Sequence[Tensor], *inputs: Any) -> None:
    """Set `state = formula(*state, *inputs)` in place, as one fused kernel that autograd does not record.

    The optimizers are built on this function. For a complex state, `formula` applies to the real and the imaginary
    parts separately.

    Args:
        formula: Elementwise NumPy code that depends only on its arguments, and returns one value per state tensor.
        state: The tensors to overwrite.
        inputs: Tensors or numbers, which are only read.

    Example:
        >>> weight, gradient = ag.ones(2), ag.tensor([1.0, -1.0])
        >>> ag.update(lambda w, g, lr: (w - lr * g,), [weight], gradient, 0.5)
        >>> weight
        tensor([0.5, 1.5])
    """
    operands: list[Any] = []  # uniquely referenced arrays of the state, which a kernel may overwrite
    for tensor in state:
        if tensor._storage is not None:
            with grad_mode(False):
                views.check_writable(tensor, requires_grad=False)
            if compile_state.trace is None:
                views.drop_unshared_storage(tensor)
            if tensor._storage is not None and tensor._storage.read_only_reason:
                continue
        if type(tensor) is not views.View and type(tensor._value) is np.ndarray and compile_state.trace is None:
            operands.append(views.ensure_unique_array(tensor))
    values = list(inputs)
    for position, x in enumerate(inputs):
        if type(x) is not float and isinstance(x, Tensor):
            value = values[position] = x._value if x._storage is None else copy_if_shared(x._value)
            if type(value) is not np.ndarray and is_on_gpu(value) and not all(is_on_gpu(t._value) for t in state):
                raise make_device_mismatch_error(
                    "update (for example, by an optimizer that took steps before its model was moved)"
                )
    if has_complex_state := state[0].dtype.kind == "c":
        operands, values = list(map(_to_pairs, operands)), list(map(_to_pairs, values))
    if (
        len(operands) == len(state)
        and compile_state.trace is None
        and try_kernel(cpu_kernels.update_in_place, formula, operands + values, len(state))
    ):
        return
    # No kernel supports this case in place, so the formula allocates new arrays.
    operands = [as_array(tensor._value) for tensor in state]
    operands = (list(map(_to_pairs, operands)) if has_complex_state else operands) + values
    operands = [x.astype(float32) if getattr(x, "dtype", None) is float16 else x for x in operands]
    results = try_generated_kernels(formula, operands) if type(operands[0]) is DeviceArray else None
    for tensor, result in zip(state, results or IGNORE_FP_ERRORS.copy().run(formula, *operands), strict=True):
        if results and tensor._storage is None and result.layout == getattr(tensor._value, "layout", None):
            tensor._value = result  # equivalent to `assign_result`, and ten times faster
        else:
            result = view_as_complex(result) if has_complex_state else result
            with grad_mode(False):
                assign_result(tensor, wrap_value(canonicalize_value(as_array(result))), "update")
