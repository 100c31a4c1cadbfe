"""Matrix products."""

import math
import operator

import numpy as np
from numpy import ndarray

from autograd_core.backends.cuda.array import GPU_ARRAYS
from autograd_core.backends.dispatch import can_use_cpu_kernel, cpu_kernels, fused_on_gpu, try_kernel
from autograd_core.op import Op, Value
from autograd_core.ops.shapes import Shape, reshape

# In multiply-adds. BLAS runs smaller products on the calling thread, so it does not contend with our thread pool.
MIN_GEMM_KERNEL_SIZE = 1 << 17


def _make_product_terms(a: Value, b: Value) -> tuple[Value]:
    return (a * b,)


def is_faster_as_elementwise(a: Shape, b: Shape) -> bool:
    """Return whether the product of shapes `a` and `b` is an outer product that is faster as a broadcast `mul`.

    A batched `mul` copies its broadcast operands, so large batched outer products are excluded.
    """
    if min(len(a), len(b)) < 2 or not a[-1] == 1 == b[-2]:
        return False
    return math.prod(a[:-2] + b[:-2]) == 1 or min(a[-2], b[-1]) < 64


def _try_matmul_kernel(a: ndarray, b: ndarray, bias: ndarray | None) -> Value:
    if a.ndim == 1 == b.ndim:
        min_size = 10_000 if a.itemsize == 8 else MIN_GEMM_KERNEL_SIZE  # OpenBLAS uses threads earlier for float64
        sums = (
            try_kernel(cpu_kernels.reduce_sums, _make_product_terms, (a, b), (0,))
            if can_use_cpu_kernel((a, b), min_size)
            else None
        )
        return None if sums is None else sums[0][0]
    if a.ndim == 1 or b.ndim == 1:  # treat the vector as a matrix with one row
        vector, matrix = (a, b) if a.ndim == 1 else (b, a.mT)
        out = _try_matmul_kernel(vector[None], matrix, None)
        return None if out is None else out[..., 0, :]
    if a.size * b.shape[-1] < MIN_GEMM_KERNEL_SIZE:
        return None
    if bias is None and is_faster_as_elementwise(a.shape, b.shape):
        return try_kernel(cpu_kernels.evaluate_elementwise, operator.mul, (a, b))
    if bias is None and b.shape[-1] == 1 < a.shape[-2]:
        out = try_kernel(cpu_kernels.matmul, b.mT, a.mT, None)
        return None if out is None else out.mT
    return try_kernel(cpu_kernels.matmul, a, b, bias)


@fused_on_gpu()
def _multiply_on_gpu(a: Value, b: Value, bias: Value) -> Value:
    return a @ b if bias is None else a @ b + bias


def _compute_matmul(a: ndarray, b: ndarray, bias: ndarray | None = None) -> Value:
    if type(a) in GPU_ARRAYS or type(b) in GPU_ARRAYS:
        return _multiply_on_gpu(a, b, bias)
    if a.ndim == 2 == b.ndim and a.size * b.shape[1] < MIN_GEMM_KERNEL_SIZE:
        out = a.dot(b)  # half the call overhead of `@`
    else:
        if type(a) is ndarray and (out := _try_matmul_kernel(a, b, bias)) is not None:
            return out
        out = a @ b
    return out if bias is None else out + bias


def _multiply_matrices(a: Value, b: Value) -> Value:
    """Equivalent to `matmul(a, b)`, with a fast path for small raw matrices."""
    if type(a) is ndarray is type(b) and a.ndim == 2 == b.ndim and a.size * b.shape[1] < MIN_GEMM_KERNEL_SIZE:
        return a.dot(b)
    return matmul(a, b)


def reshape_to_columns(vectors: Value) -> Value:
    return reshape(vectors, (*vectors.shape, 1))


def reshape_to_rows(vectors: Value) -> Value:
    return reshape(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1]))


def _compute_outer_product(columns: Value, rows: Value) -> Value:
    if type(columns) is ndarray is type(rows) and columns.size * rows.size >= MIN_GEMM_KERNEL_SIZE:
        return matmul(reshape_to_columns(columns), reshape_to_rows(rows))
    return reshape_to_columns(columns) * (reshape_to_rows(rows) if rows.ndim > 1 else rows)


def _compute_left_vjp(g: Value, out: Value, a: Value, b: Value) -> Value:
    """For out = a b, dl/da = g bᵀ."""
    if b.ndim > 1:
        return _multiply_matrices(g if a.ndim > 1 else reshape_to_rows(g), b.mT)
    return _compute_outer_product(g, b) if a.ndim > 1 else g * b


def _compute_right_vjp(g: Value, out: Value, a: Value, b: Value) -> Value:
    """For out = a b, dl/db = aᵀ g."""
    if a.ndim > 1:
        return _multiply_matrices(a.mT, g) if b.ndim > 1 else _multiply_matrices(reshape_to_rows(g), a)
    return _compute_outer_product(a, g) if b.ndim > 1 else g * a


matmul = Op("matmul", _compute_matmul, _compute_left_vjp, _compute_right_vjp)

# A dense layer, s = w x + b, with one sample per row of x.
linear = Op(
    "linear",
    lambda x, w, b: _compute_matmul(x, w.T, b),
    lambda ds, s, x, w, b: _multiply_matrices(ds, w),  # dl/dx = wᵀ dl/ds
    lambda ds, s, x, w, b: _multiply_matrices(ds.mT, x),  # dl/dw = dl/ds xᵀ
    lambda ds, s, x, w, b: ds,  # dl/db = dl/ds
)


_NEXT, _PREVIOUS = np.array([1, 2, 0]), np.array([2, 0, 1])


def _compute_cross_product(a: Value, b: Value, axis: int) -> Value:
    if type(a) is type(b) is np.ndarray and max(a.size, b.size) < 1024:  # fewer calls, but more passes over memory
        return a.take(_NEXT, axis) * b.take(_PREVIOUS, axis) - a.take(_PREVIOUS, axis) * b.take(_NEXT, axis)
    (a0, a1, a2), (b0, b1, b2) = ([x[..., n, *(slice(None),) * (-1 - axis)] for n in range(3)] for x in (a, b))
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis)


# `axis` is negative.
cross: Op = Op(
    "cross",
    _compute_cross_product,
    lambda g, out, a, b, axis: cross(b, g, axis),
    lambda g, out, a, b, axis: cross(g, a, axis),
)
