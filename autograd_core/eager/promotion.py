"""Converting an op's operands to one device and one dtype, and selecting fused kernels for large elementwise ops."""

import copy
from functools import cache

import numpy as np

from autograd_core import dtypes
from autograd_core.backends.cuda.array import DeviceArray, is_on_gpu, on_gpu
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS, MIN_KERNEL_SIZE, fuse_elementwise
from autograd_core.devices import make_device_mismatch_error
from autograd_core.dtypes import boolean, get_default_dtype, is_floating
from autograd_core.eager.metadata import propagate_name
from autograd_core.eager.tensor_base import TensorBase
from autograd_core.op import NUMBER_TYPES, Op, Tracer, Value
from autograd_core.ops.elementwise import ne, power, square
from autograd_core.ops.recorded_vjps import RECORDED_VJPS
from autograd_core.ops.shapes import cast, to_gpu

COMPLEX_TYPES = frozenset({complex, np.dtypes.Complex64DType, np.dtypes.Complex128DType})


def move_operands_to_gpu(op: Op, operands: tuple[Value, ...]) -> list[Value] | None:
    """Return the operands on the GPU, or None if none had to move. Only constants and 0-d tensors move implicitly."""
    moved = {}
    for index, x in enumerate(operands):
        if isinstance(x, TensorBase):
            if type(x._value) is not DeviceArray and not x.is_cuda:
                if x.shape:
                    raise make_device_mismatch_error(op.name, f"the operand of shape {x.shape}")
                moved[index] = to_gpu(x)
        elif type(x) is np.ndarray or (index < op.condition_count and not is_on_gpu(x)):
            moved[index] = on_gpu(x)
    return [moved.get(index, x) for index, x in enumerate(operands)] if moved else None


def prepare_elementwise(op: Op, values: list[Value]) -> Op:
    """Promote `values` in place, and return `op` or, for large or GPU operands, its fused variant."""
    if op.logical and any(getattr(value, "size", 0) >= MIN_KERNEL_SIZE for value in values):
        # For a large float array, comparing with 0 is much faster in NumPy than casting to bool.
        values[:] = [ne(value, 0) if getattr(value, "dtype", boolean) != boolean else value for value in values]
    dtype, max_size, has_uniform_dtype = None, 0, True
    for value in values[op.condition_count :]:
        if type(value) is np.ndarray or (type(value) is DeviceArray and value.ndim):
            has_uniform_dtype &= dtype is None or value.dtype is dtype
            dtype, max_size = value.dtype, max(max_size, value.size)
        else:
            has_uniform_dtype &= type(value) in NUMBER_TYPES
    if not has_uniform_dtype or dtype is None or not is_floating(dtype):
        _promote_operands(op, values)
        if op is square and getattr(values[0], "dtype", None) == boolean:  # as for `x ** 2`
            values[0] = cast(values[0], dtypes.int64)
    if type(values[0]) is np.ndarray:
        max_size = max(max_size, values[0].size)
    if DeviceArray in map(type, values):
        return _make_fused_op(op)
    return _make_fused_op(op) if max_size >= MIN_KERNEL_SIZE and op.differentiable else op


def check_on_cpu(name: str, *values: Value) -> None:
    """Raise if the function `name`, which has complex operands or a complex result, is applied on the GPU."""
    if any(map(is_on_gpu, values)):
        raise TypeError(f"{name}: complex tensors are not supported on the GPU: use .cpu()")


def prepare_complex(op: Op, values: list[Value]) -> Op:
    """Promote `values`, some of which are complex, in place, and return the op that differentiates `op` for them."""
    if op.complex_op is None:
        raise TypeError(f"{op.name} does not support complex operands: apply it to .real, .imag or .abs()")
    check_on_cpu(op.name, *values)
    if op.is_elementwise:
        operands = values[op.condition_count :]
        typed_values = [value for value in operands if hasattr(value, "dtype") and value.__class__ not in NUMBER_TYPES]
        dtype = dtypes.promote_dtypes(
            arrays=[value.dtype for value in typed_values if value.ndim],
            scalars=[value.dtype for value in typed_values if not value.ndim],
            numbers=[complex],
        )
        for index, value in enumerate(operands, op.condition_count):
            is_real_exponent = op is power and index == 1 and type(value) in NUMBER_TYPES
            if getattr(value, "dtype", None) is not dtype and not is_real_exponent:
                values[index] = IGNORE_FP_ERRORS.copy().run(cast, value, dtype)
                propagate_name(value, values[index])
    return op.complex_op


def _promote_operands(op: Op, values: list[Value]) -> None:
    """Cast an elementwise op's operands to one dtype. The backward loop casts each gradient back."""
    start = op.condition_count
    typed_values = [value for value in values[start:] if value.__class__ not in NUMBER_TYPES]
    if len(distinct_dtypes := {value.dtype for value in typed_values}) == 1:
        kind = distinct_dtypes.pop().kind
        if len(typed_values) == len(values) - start and not op.real:
            return
        if kind == "f" or (kind == "i" and not op.real and all(value.__class__ is not float for value in values)):
            return
    dtype = dtypes.promote_dtypes(
        arrays=[value.dtype for value in typed_values if value.ndim],
        scalars=[value.dtype for value in typed_values if not value.ndim],
        numbers=[value.__class__ for value in values[start:] if value.__class__ in NUMBER_TYPES],
    )
    if op.real and not is_floating(dtype):
        dtype = get_default_dtype()
    for index in range(start, len(values)):
        if (value := values[index]).__class__ not in NUMBER_TYPES or not typed_values or start:
            values[index] = (
                cast(value, dtype)
                if isinstance(value, (Tracer, DeviceArray))
                else IGNORE_FP_ERRORS.copy().run(np.asarray, value, dtype)
            )
            propagate_name(value, values[index])


@cache
def _make_fused_op(op: Op) -> Op:
    """Return a copy of `op` whose forward function and VJPs each run as one fused kernel."""
    fused = copy.copy(op)
    fused.forward = fuse_elementwise(op.forward)
    fused.vjps = tuple(vjp and fuse_elementwise(vjp) for vjp in RECORDED_VJPS.get(op, op.vjps))
    return fused
