"""Factorizations of the matrices in the last two dimensions (VJPs from Giles, 2008, and Boeddeker et al., 2017).

Each output of a factorization is a separate op, whose last operand is the complete factorization, computed once. A VJP
obtains the other outputs through their ops, so that they remain differentiable functions of the input.
"""

import math

import numpy as np

from autograd_core.backends.lapack import MAX_SERIAL_SIZE, wrap_lapack_function
from autograd_core.dtypes import is_complex
from autograd_core.modes import is_transposing
from autograd_core.op import Op, Value
from autograd_core.ops.complex_numbers import adjoint, conjugate
from autograd_core.ops.elementwise import absolute, logical_or, where
from autograd_core.ops.linalg import invalidate_gradient, solve, solve_triangular
from autograd_core.ops.matmul import matmul, reshape_to_rows
from autograd_core.ops.reductions import amax, any_true


def _make_hermitian(a: Value) -> Value:
    return (a + adjoint(a)) / 2


def _mirror_lower_triangle(a: Value) -> Value:
    mirrored = where(np.tri(a.shape[-1], dtype=bool), a, adjoint(a))
    return _make_hermitian(mirrored) if is_complex(a.dtype) else mirrored  # which makes the diagonal real


def _keep_diagonal(a: Value) -> Value:
    return where(np.eye(a.shape[-1], dtype=bool), a, 0)


def _compute_cholesky_vjp(g: Value, out: Value, a: Value) -> Value:
    upper = adjoint(out)
    half_solved = solve_triangular(upper, _mirror_lower_triangle(matmul(upper, g)), True)
    return _make_hermitian(solve_triangular(upper, adjoint(half_solved), True)) / 2


cholesky = Op("cholesky", wrap_lapack_function(np.linalg.cholesky, MAX_SERIAL_SIZE), _compute_cholesky_vjp)


def _compute_tolerance(rows: Value) -> Value:
    """Return the rounding error of the eigenvalues or singular values in the last dimension."""
    return max(float(np.finfo(rows.dtype).eps), 1e-14) * amax(absolute(rows), (rows.ndim - 1,))


def _divide_by_gaps(numerators: Value, values: Value, g: Value) -> Value:
    """Return numerators[i, j] / (values[j] - values[i]), with 0 on the diagonal.

    The vectors of values that are equal, up to rounding, have no derivative. The result is NaN for such a pair, unless
    `g`, the gradient of the vectors, shows that the loss uses neither.
    """
    if not values.shape[-1]:
        return numerators
    rows = reshape_to_rows(values)
    gaps = rows - rows.mT
    is_repeated, is_zero = absolute(gaps) <= _compute_tolerance(rows), np.eye(values.shape[-1], dtype=bool)
    if not is_transposing.get():  # forward mode passes a placeholder for g
        is_used = any_true(g != 0, (g.ndim - 2,), True)
        is_zero = logical_or(is_zero, is_repeated & ~(is_used | is_used.mT))
    return where(is_zero, 0, numerators / where(is_zero, 1, where(is_repeated, math.nan, gaps)))


def _compute_eigenvalues_vjp(g: Value, out: Value, a: Value, factors: Value) -> Value:
    v = eigenvectors(a, factors)
    return v * reshape_to_rows(g) @ adjoint(v)


def _compute_eigenvectors_vjp(g: Value, v: Value, a: Value, factors: Value) -> Value:
    return _make_hermitian(v @ _divide_by_gaps(adjoint(v) @ g, eigenvalues(a, factors), g) @ adjoint(v))


eigenvalues: Op = Op("eigenvalues", lambda a, factors: factors[0], _compute_eigenvalues_vjp)
eigenvectors: Op = Op("eigenvectors", lambda a, factors: factors[1], _compute_eigenvectors_vjp)


def _change_from_eigenbasis(d: Value, v: Value, is_defective: Value) -> Value:
    """Return v⁻ᴴ d vᴴ. A defective matrix has no basis of eigenvectors and no derivative, so it gives NaN."""
    basis = adjoint(where(is_defective, np.eye(v.shape[-1], dtype=v.dtype), v))
    return invalidate_gradient(solve(basis, d @ basis), is_defective)


def _compute_eig_values_vjp(g: Value, out: Value, a: Value, factors: Value) -> Value:
    return _change_from_eigenbasis(_keep_diagonal(reshape_to_rows(g)), eig_vectors(a, factors), factors[2])


def _compute_eig_vectors_vjp(g: Value, v: Value, a: Value, factors: Value) -> Value:
    projection = adjoint(v) @ g
    tangential = projection - adjoint(v) @ v @ _make_hermitian(_keep_diagonal(projection))  # the norms stay 1
    return _change_from_eigenbasis(_divide_by_gaps(tangential, conjugate(eig_values(a, factors)), g), v, factors[2])


eig_values: Op = Op("eig_values", lambda a, factors: factors[0], _compute_eig_values_vjp)
eig_vectors: Op = Op("eig_vectors", lambda a, factors: factors[1], _compute_eig_vectors_vjp)


def _compute_singular_vectors_vjp(g: Value, u: Value, s: Value, vh: Value) -> Value:
    """Return dl/da given g = dl/du, for a = u diag(s) vh."""
    projection, rows = adjoint(u) @ g, reshape_to_rows(s)
    skew, sums = projection - adjoint(projection), rows + rows.mT
    rotation = _divide_by_gaps(skew, s, g) * (rows / where(sums == 0, 1, sums))
    if u.shape[-2] == u.shape[-1] and not is_complex(u.dtype):
        return u @ rotation @ vh
    # The vector of a singular value of 0 is not unique, in its phase or among the vectors that complete u.
    divisors = rows
    if s.shape[-1] and not is_transposing.get():  # forward mode passes a placeholder for g
        is_zero, is_used = rows <= _compute_tolerance(rows), any_true(g != 0, (g.ndim - 2,), True)
        divisors = where(is_zero & is_used, math.nan, where(rows == 0, 1, rows))
    if is_complex(u.dtype):  # u and vh each account for half of a change in their relative phase
        rotation = rotation + _keep_diagonal(skew / (4 * divisors))
    return (u @ rotation if u.shape[-2] == u.shape[-1] else u @ rotation + (g - u @ projection) / divisors) @ vh


def _compute_vh_vjp(g: Value, vh: Value, a: Value, factors: Value) -> Value:
    uh = adjoint(svd_u(a, factors))
    return adjoint(_compute_singular_vectors_vjp(adjoint(g), adjoint(vh), svd_s(a, factors), uh))


svd_u: Op = Op(
    "svd_u", lambda a, f: f[0], lambda g, u, a, f: _compute_singular_vectors_vjp(g, u, svd_s(a, f), svd_vh(a, f))
)
svd_s: Op = Op("svd_s", lambda a, f: f[1], lambda g, s, a, f: svd_u(a, f) * reshape_to_rows(g) @ svd_vh(a, f))
svd_vh: Op = Op("svd_vh", lambda a, f: f[2], _compute_vh_vjp)


def _compute_qr_vjp(dq: Value, m: Value, q: Value, r: Value) -> Value:
    """Return dl/da for a = q r with at least as many rows as columns, where m = r (dl/dr)ᴴ - (dl/dq)ᴴ q.

    A column that depends on the earlier ones, up to rounding, has no direction of its own. The result is then NaN.
    """
    d = adjoint(solve_triangular(r, adjoint(dq + matmul(q, _mirror_lower_triangle(m))), True))
    axes = r.ndim - 2, r.ndim - 1
    if not r.shape[-1]:
        return d
    pivots, column_maxima = (amax(absolute(x), axes[:1]) for x in (_keep_diagonal(r), r))
    is_dependent = any_true(pivots <= 8 * float(np.finfo(r.dtype).eps) * column_maxima, axes, True)
    return invalidate_gradient(d, is_dependent)


qr_q: Op = Op("qr_q", lambda a, f: f[0], lambda g, q, a, f: _compute_qr_vjp(g, -matmul(adjoint(g), q), q, qr_r(a, f)))
qr_r: Op = Op("qr_r", lambda a, f: f[1], lambda g, r, a, f: _compute_qr_vjp(0, matmul(r, adjoint(g)), qr_q(a, f), r))
