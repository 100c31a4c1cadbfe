"""Ops that rearrange or sum elements. They form adjoint pairs: each op's VJP is the other op of its pair."""

import math
from functools import lru_cache

import numpy as np

from autograd_core.backends.cuda.array import GPU_ARRAYS, on_gpu, on_host
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE, cpu_kernels, try_kernel
from autograd_core.dtypes import DType, float16, float64, is_boolean, is_complex, is_inexact
from autograd_core.op import Family, Op, Value, as_array

Shape = tuple[int, ...]
Axes = tuple[int, ...]
MAX_DIRECT_SUM_SIZE = 256  # terms; more, or any float16 terms, are summed in float64


def _reshape(x: Value, shape: Shape) -> Value:
    if type(x) is not np.ndarray:
        x = as_array(x)
    elif x.size >= MIN_KERNEL_SIZE and not x.flags.c_contiguous:
        reshaped = try_kernel(cpu_kernels.reshape, x, shape)
        x = x if reshaped is None else reshaped
    return x.reshape(shape)


def _broadcast(x: Value, shape: Shape) -> np.ndarray:
    """Equivalent to `np.broadcast_to`, and three times as fast."""
    x = as_array(x)
    if type(x) is not np.ndarray or not x.flags.c_contiguous or not x.size:
        return np.broadcast_to(x, shape)
    out = np.ndarray(shape, x.dtype, x, 0, _compute_broadcast_strides(x.shape, x.strides, shape))
    out.setflags(write=False)
    return out


@lru_cache(maxsize=1024)
def _compute_broadcast_strides(shape: Shape, strides: Shape, broadcast_shape: Shape) -> Shape:
    if np.broadcast_shapes(shape, broadcast_shape) != broadcast_shape:
        raise ValueError(f"shape {shape} does not broadcast to {broadcast_shape}")
    return (0,) * (len(broadcast_shape) - len(shape)) + tuple(
        0 if size == 1 else stride for size, stride in zip(shape, strides)
    )


def _clone(x: Value) -> Value:
    """Return x itself, since writes copy it first. A small view is copied now, so that its base can be freed."""
    is_small_view = type(x) is np.ndarray and type(x.base) is np.ndarray and 2 * x.nbytes <= x.base.nbytes
    return x.copy() if is_small_view else x


def make_transpose_axes(ndim: int) -> Axes:
    """Return the permutation that swaps the last two axes."""
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def _cast(x: Value, dtype: DType) -> Value:
    if not is_complex(dtype) and not is_boolean(dtype) and is_complex(getattr(x, "dtype", float64)):
        raise TypeError(f"a cast to {dtype} would discard the imaginary part: use .real or .abs()")
    # Below 2¹⁸ elements a second thread gains nothing over NumPy, except that NumPy is slow for float16.
    is_large = type(x) is np.ndarray and x.size >= MIN_KERNEL_SIZE
    use_kernel = is_large and (x.size >= 1 << 18 or float16 in (x.dtype, dtype))
    out = try_kernel(cpu_kernels.cast, x, dtype) if use_kernel else None
    return as_array(x).astype(dtype) if out is None else out


reshape: Op = Op("reshape", _reshape, lambda g, out, x, shape: reshape(g, x.shape), family=Family.LINEAR)
permute: Op = Op(
    "permute",
    lambda x, axes: as_array(x).transpose(axes),
    lambda g, out, x, axes: permute(g, tuple(map(axes.index, range(x.ndim)))),
    family=Family.LINEAR,
)
# The backward loop sums over broadcast axes and restores dtypes, so these four VJPs return the gradient unchanged.
broadcast = Op("broadcast", _broadcast, lambda g, out, x, shape: g, family=Family.LINEAR)
cast = Op("cast", _cast, lambda g, out, x, dtype: g, family=Family.LINEAR)
identity = Op("clone", _clone, lambda g, out, x: g, family=Family.LINEAR)
real_part = Op("real", lambda z, *_: z.real, lambda g, out, z, *_: g, family=Family.LINEAR)
to_gpu: Op = Op("to_gpu", on_gpu, lambda g, out, x: to_cpu(g), family=Family.LINEAR, registered=False)
to_cpu: Op = Op("to_cpu", on_host, lambda g, out, x: to_gpu(g), family=Family.LINEAR, registered=False)


@lru_cache(maxsize=64)
def _get_ones(count: int, dtype: DType) -> np.ndarray:
    return np.ones(count, dtype)


def _try_sum_kernel(x: np.ndarray, axes: Axes) -> np.ndarray | None:
    if (sums := try_kernel(cpu_kernels.reduce_sums, make_identity_terms, (x,), axes)) is not None:
        return sums[0]
    is_middle = bool(axes) and x.flags.c_contiguous and math.prod(x.shape[max(axes) + 1 :]) >= 8  # as in x[n, t, :]
    return try_kernel(cpu_kernels.sum_strided, x, axes) if is_middle and x.dtype.char in "fd" else None


def _compute_sum(x: Value, axes: Axes, keepdims: bool) -> Value:
    if type(x) is np.ndarray and x.size <= MAX_DIRECT_SUM_SIZE and x.dtype.char in "fd":
        return np.add.reduce(x, axes, keepdims=keepdims)  # type: ignore[call-overload]
    x = as_array(x)
    if x.size >= MIN_KERNEL_SIZE and type(x) is np.ndarray and (sums := _try_sum_kernel(x, axes)) is not None:
        return sums if keepdims else sums.squeeze(axes)
    if is_boolean(x.dtype) and len(axes) == x.ndim and not keepdims and type(x) is np.ndarray:
        return np.int64(np.count_nonzero(x))
    if not is_inexact(x.dtype):
        return x.sum(axes, np.int64, keepdims=keepdims)
    is_accurate = x.dtype != float16 and count_reduced_elements(x.shape, axes) <= MAX_DIRECT_SUM_SIZE
    if is_accurate or not x.size or type(x) in GPU_ARRAYS:
        return np.add.reduce(x, axes, keepdims=keepdims)  # type: ignore[call-overload]
    # NumPy sums along an outer axis one row at a time, which accumulates rounding error in the dtype of `x`.
    return x.sum(axes, np.promote_types(x.dtype, float64), keepdims=keepdims).astype(x.dtype)


def make_identity_terms(x: Value) -> tuple[Value]:
    """Return x as the only term of a sum, in the form that the reduction kernel expects."""
    return (x,)


@lru_cache(maxsize=1024)
def compute_keepdims_shape(shape: Shape, axes: Axes) -> Shape:
    """Return `shape` with size 1 along `axes`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


total = Op(
    "sum",
    _compute_sum,
    lambda g, out, x, axes, keepdims: broadcast(reshape(g, compute_keepdims_shape(x.shape, axes)), x.shape),
    family=Family.LINEAR,
)


@lru_cache(maxsize=1024)
def count_reduced_elements(shape: Shape, axes: Axes) -> int:
    """Return the number of elements that a reduction over `axes` combines into each result."""
    return math.prod([shape[axis] for axis in axes])


reduce_mean = Op(
    "mean",
    lambda x, axes, keepdims: total(x, axes, keepdims) / count_reduced_elements(x.shape, axes),
    lambda g, out, x, axes, keepdims: broadcast(
        reshape(g / max(count_reduced_elements(x.shape, axes), 1), compute_keepdims_shape(x.shape, axes)), x.shape
    ),
    family=Family.LINEAR,
)
flip: Op = Op("flip", lambda x, axes: np.flip(x, axes), lambda g, out, x, axes: flip(g, axes), family=Family.LINEAR)


@lru_cache(maxsize=1024)
def _find_broadcast_axes(broadcast_shape: Shape, shape: Shape) -> Axes:
    added_ndim = len(broadcast_shape) - len(shape)
    axes = tuple(
        axis
        for axis, size in enumerate(broadcast_shape)
        if size != (1 if axis < added_ndim else shape[axis - added_ndim])
    )
    if math.prod(compute_keepdims_shape(broadcast_shape, axes)) != math.prod(shape):
        raise ValueError(
            f"a VJP returned a gradient of shape {broadcast_shape} for an operand of shape {shape}; "
            "broadcast it to the shape of the operand"
        )
    return axes


def unbroadcast_and_cast(d: Value, shape: Shape, dtype: DType) -> Value:
    """Convert the gradient `d` to its operand's `shape` and `dtype`, summing over the axes that were broadcast."""
    if type(d) is float:
        return d if dtype is float64 else dtype.type(d)
    broadcast_shape = d.shape
    if d.dtype is dtype:
        if broadcast_shape == shape:
            return d
        if (
            len(broadcast_shape) == 2
            and broadcast_shape[1:] == shape
            and type(d) is np.ndarray
            and d.size < MIN_KERNEL_SIZE
        ):
            return _get_ones(broadcast_shape[0], dtype).dot(
                d
            )  # the gradient of a small bias; three times as fast as a sum
    if axes := _find_broadcast_axes(broadcast_shape, shape):
        d = total(d, axes, len(broadcast_shape) == len(shape) and type(d) is np.ndarray)
    if d.shape != shape:
        d = reshape(d, shape)
    if d.dtype == dtype:
        return d
    if is_complex(d.dtype) and not is_complex(dtype):  # a real operand moves only along the real axis
        d = real_part(d)
    return cast(d, dtype)
