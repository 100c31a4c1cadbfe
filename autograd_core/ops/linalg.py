"""Inverses, determinants and exponentials of the matrices in the last two dimensions (VJPs from Giles, 2008).

Products use `@`: on raw arrays it runs on LAPACK's threads, so our thread pool does not contend with them.
"""

import math
from functools import lru_cache

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.backends.lapack import wrap_lapack_function
from autograd_core.op import Op, Value, as_array
from autograd_core.ops.complex_numbers import adjoint, conjugate, imaginary, imaginary_part
from autograd_core.ops.elementwise import absolute, floor, where
from autograd_core.ops.indexing import concatenate, getitem
from autograd_core.ops.matmul import matmul
from autograd_core.ops.reductions import amax
from autograd_core.ops.shapes import cast, reshape, total


def _reshape_per_matrix(scalars: Value, like: Value) -> Value:
    """Reshape one scalar per matrix so that it broadcasts against `like`."""
    return reshape(scalars, (*like.shape[:-2], 1, 1))


inv: Op = Op("inv", wrap_lapack_function(np.linalg.inv), lambda g, out, a: -(out.mT @ g @ out.mT))


def _compute_solve_vjp(g: Value, out: Value, a: Value, b: Value) -> list[Value]:
    db = solve(a.mT, g)
    return [-(db @ out.mT), db]


solve: Op = Op("solve", wrap_lapack_function(np.linalg.solve), joint_vjp=_compute_solve_vjp)


@lru_cache(maxsize=8)
def _get_triangle_mask(size: int, is_upper: bool) -> np.ndarray:
    return np.tri(size, dtype=bool).T.copy() if is_upper else np.tri(size, dtype=bool)


@tuned(cpu_kernels.solve_triangular, 1)
def _solve_triangular(a: Value, b: Value, is_upper: bool) -> Value:
    """Solve by block substitution, whose work is mostly matrix products."""
    if (size := a.shape[-1]) <= 32:
        return np.linalg.solve(np.where(_get_triangle_mask(a.shape[-1], is_upper), a, 0), b)
    first, second = (slice(size // 2), slice(size // 2, None))[:: -1 if is_upper else 1]
    known = _solve_triangular(a[..., first, first], b[..., first, :], is_upper)
    rest = _solve_triangular(a[..., second, second], b[..., second, :] - a[..., second, first] @ known, is_upper)
    return np.concatenate([rest, known] if is_upper else [known, rest], -2)


def _compute_solve_triangular_vjp(g: Value, out: Value, a: Value, b: Value, is_upper: bool) -> list[Value]:
    db = solve_triangular(a.mT, g, not is_upper)
    return [where(_get_triangle_mask(a.shape[-1], is_upper), matmul(-db, out.mT), 0), db]


solve_triangular: Op = Op("solve_triangular", _solve_triangular, joint_vjp=_compute_solve_triangular_vjp)


def _compute_pinv(a: Value, atol: float, rtol: float) -> Value:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return adjoint(vh) * np.where(s > np.maximum(rtol * s[..., :1], atol), 1 / s, 0)[..., None, :] @ adjoint(u)


def _compute_pinv_vjp(g: Value, out: Value, a: Value, *_: float) -> Value:
    """The rank is taken to be locally constant (Golub and Pereyra, 1973)."""
    gh, outh = adjoint(g), adjoint(out)
    left, right = gh @ out @ outh, outh @ out @ gh
    return left - a @ (out @ left) + right - right @ out @ a - outh @ g @ outh


pinv = Op("pinv", wrap_lapack_function(_compute_pinv), _compute_pinv_vjp)
logabsdet = Op("logabsdet", lambda a, f: f[1], lambda g, out, a, f: _reshape_per_matrix(g, a) * adjoint(inv(a)))
det_sign = Op(  # of a complex matrix, whose determinant has a continuous phase
    "det_sign",
    lambda a, f: f[0],
    lambda g, out, a, f: _reshape_per_matrix(imaginary(imaginary_part(g * conjugate(out))), a) * adjoint(inv(a)),
)


def _compute_cofactors(a: np.ndarray) -> np.ndarray:
    """Return the cofactor matrix det(a)·a⁻ᵀ, which is also defined for a singular matrix."""
    determinants = np.linalg.det(a)
    if np.all(determinants != 0):
        return as_array(determinants)[..., None, None] * np.linalg.inv(a).mT
    u, s, vh = np.linalg.svd(a)
    partial_products = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return as_array(np.linalg.det(u @ vh))[..., None, None] * conjugate((u * partial_products[..., None, :]) @ vh)


def _compute_det_hvp(a: Value, v: Value) -> Value:
    """Return the Hessian of det at `a` times `v`. A formula in a⁻¹ would lose every digit near a singular matrix."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0))
    logs, eye = np.log(np.maximum(s.astype(float), 1e-300))[..., None], np.eye(s.shape[-1], dtype=bool)
    # products[i, j] is the product of the singular values other than s[i] and s[j].
    products = np.where(eye, 0, np.exp(logs.sum(-2, keepdims=True) - logs - logs.mT)).astype(s.dtype)
    rotated = adjoint(u) @ v @ adjoint(vh)
    inner = eye * (products @ rotated.diagonal(0, -2, -1)[..., None]) - products * rotated.mT
    sign = np.where(is_finite, as_array(np.linalg.det(u @ vh))[..., None, None], math.nan)
    return sign * (conjugate(u) @ inner @ conjugate(vh))


def invalidate_gradient(d: Value, is_invalid: Value) -> Value:
    """Return `d`, with NaN where `is_invalid`. A product stays linear in `d`, as forward mode requires."""
    return d * cast(where(is_invalid, math.nan, 1.0), d.dtype)


def _compute_det_third_derivative(g: Value, out: Value, a: Value, v: Value) -> Value:
    """Differentiate ⟨g, out⟩ = det(a) · (tr(a⁻¹g) tr(a⁻¹v) - tr(a⁻¹g a⁻¹v)), which needs an invertible `a`."""
    b = inv(a).mT
    g_product, v_product = b @ g.mT, b @ v.mT
    g_trace, v_trace, value = (total(x, (x.ndim - 2, x.ndim - 1), True) for x in (b * g, b * v, g * out))
    terms = g_product @ v_product + v_product @ g_product - g_trace * v_product - v_trace * g_product
    axes = a.ndim - 2, a.ndim - 1
    condition = amax(absolute(a), axes) * amax(absolute(b), axes)  # the terms cancel, and lose its square in accuracy
    return invalidate_gradient(
        value * b + terms @ cofactors(a), condition > (100 * float(np.finfo(a.dtype).eps)) ** -0.5
    )


det_hvp: Op = Op("det_hvp", _compute_det_hvp, _compute_det_third_derivative, lambda g, out, a, v: det_hvp(a, g))
cofactors: Op = Op("cofactors", _compute_cofactors, lambda g, out, a: det_hvp(a, g))
det = Op("det", wrap_lapack_function(np.linalg.det), lambda g, out, a: _reshape_per_matrix(g, a) * cofactors(a))


def _compute_matrix_exp(a: Value) -> Value:
    """Scale each matrix to a norm of at most 1, sum the Taylor series in powers of a⁴, and square the result back."""
    if not a.size:
        return a.copy()
    norms = np.abs(a).sum(-1, keepdims=True).max(-2, keepdims=True)
    squaring_counts = np.ceil(np.log2(np.where(np.isfinite(norms), np.maximum(norms, 1), 1)))
    powers = [a * 0 + np.eye(a.shape[-1], dtype=a.dtype), a * 0.5**squaring_counts]
    for _ in range(3):
        powers.append(powers[-1] @ powers[1])
    out: Value = None
    for start in range(16 if np.finfo(a.dtype).bits > 32 else 8, -1, -4):
        terms = sum(powers[k] * (1 / math.factorial(start + k)) for k in range(4))
        out = terms if out is None else terms + out @ powers[4]
    for index in range(int(squaring_counts.max().item())):
        out = np.where(index < squaring_counts, out @ out, out)
    return out


def _compute_matrix_exp_vjp(g: Value, out: Value, a: Value) -> Value:
    """The gradient is the upper right block of exp([[aᵀ, g], [0, aᵀ]]) (Mathias, 1996)."""
    sizes, axis = (a.shape[-1],) * 2, a.ndim - 1
    scale = floor(total(absolute(g), (axis - 1, axis), True)) + 1  # a large g would add squarings, which lose accuracy
    top, bottom = concatenate(axis, sizes, a.mT, g / scale), concatenate(axis, sizes, a * 0, a.mT)
    blocks = matrix_exp(concatenate(axis - 1, sizes, top, bottom))
    return getitem(blocks, (..., slice(sizes[0]), slice(sizes[0], None))) * scale


matrix_exp: Op = Op("matrix_exp", wrap_lapack_function(_compute_matrix_exp), _compute_matrix_exp_vjp)
