"""The decompositions, solvers and norms of `numpy.linalg`."""

from typing import Any

import numpy as np

from autograd_core import functions as ag
from autograd_core import linalg
from autograd_core.backends.cuda.array import to_device_of
from autograd_core.functions.factorization import validate_matrices
from autograd_core.numpy_api.conversion import promote_operands, to_floating
from autograd_core.numpy_api.protocols import ARRAY_FUNCTIONS, FunctionTable, UnsupportedArgumentError
from autograd_core.tensors import Tensor


def _solve(a: Any, b: Any) -> Tensor:
    a, b = to_floating(a), to_floating(b)
    return linalg.solve(a, b[None] if 1 < b.ndim == a.ndim - 1 else b)  # NumPy treats only a 1-D b as a vector


def _mirror_triangle(a: Any, uplo: str) -> Tensor:
    """Return the Hermitian matrix that the triangle `uplo` of `a` defines.

    NumPy reads only that triangle, so the other one must get no gradient. `ag.linalg` would split it between both.
    """
    if uplo.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', got {uplo!r}")
    a = validate_matrices("np.linalg", to_floating(a))
    is_read = np.tri(a.shape[-1], dtype=bool)
    return ag.where(to_device_of(a, is_read if uplo.upper() == "L" else is_read.T), a, a.mH)


def _compute_pinv(a: Any, rcond: Any = None, *, rtol: Any = 1e-15) -> Tensor:
    if np.ndim(tolerance := rtol if rcond is None else rcond):
        raise UnsupportedArgumentError(rcond=tolerance)
    return linalg.pinv(to_floating(a), tolerance)


def _solve_least_squares(a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, ...]:
    a, b = map(to_floating, promote_operands(a, b))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise linalg.LinAlgError(f"np.linalg.lstsq: a must be 2-d and b 1-d or 2-d, got shapes {a.shape} and {b.shape}")
    if rcond is not None and rcond < 0:  # LAPACK then uses the unit roundoff
        rcond = float(np.finfo(a.dtype).eps) / 2
    solution, _, rank, _ = linalg.lstsq(a, b, rcond)
    singular_values, errors = linalg.svdvals(a), a @ solution - b
    if a.shape[0] > a.shape[1] and rank == a.shape[1]:
        return solution, (errors * errors.conj()).real.sum(0).reshape(-1), rank.int(), singular_values
    return solution, singular_values.new_empty(0), rank.int(), singular_values


def _compute_condition_number(x: Any, p: Any = None) -> Tensor:
    x = to_floating(x)
    if p not in (None, 2, -2):
        return linalg.matrix_norm(x, p) * linalg.matrix_norm(linalg.inv(x), p)
    values = linalg.svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


def _compute_vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    x = to_floating(x)
    return linalg.vector_norm(x[None], ord, 0) if axis == () else linalg.vector_norm(x, ord, axis, keepdims)


IMPLEMENTATIONS: FunctionTable = {
    np.linalg.norm: lambda x, ord=None, axis=None, keepdims=False: linalg.norm(to_floating(x), ord, axis, keepdims),
    np.linalg.vector_norm: _compute_vector_norm,
    np.linalg.matrix_norm: lambda x, *, keepdims=False, ord="fro": linalg.matrix_norm(
        to_floating(x), ord, keepdim=keepdims
    ),
    np.linalg.cond: _compute_condition_number,
    np.linalg.inv: lambda a: linalg.inv(to_floating(a)),
    np.linalg.pinv: _compute_pinv,
    np.linalg.solve: _solve,
    np.linalg.lstsq: _solve_least_squares,
    np.linalg.matrix_power: lambda a, n: linalg.matrix_power(to_floating(a) if n < 0 else a, n),
    np.linalg.det: lambda a: linalg.det(to_floating(a)),
    np.linalg.slogdet: lambda a: linalg.slogdet(to_floating(a)),
    np.linalg.cholesky: lambda a, upper=False: linalg.cholesky(_mirror_triangle(a, "LU"[bool(upper)]), upper=upper),
    np.linalg.eig: lambda a: linalg.eig(to_floating(a)),
    np.linalg.eigvals: lambda a: linalg.eigvals(to_floating(a)),
    np.linalg.eigh: lambda a, UPLO="L": linalg.eigh(_mirror_triangle(a, UPLO), UPLO),
    np.linalg.eigvalsh: lambda a, UPLO="L": linalg.eigvalsh(_mirror_triangle(a, UPLO), UPLO),
    np.linalg.svd: lambda a, full_matrices=True, compute_uv=True: (
        linalg.svd(to_floating(a), full_matrices) if compute_uv else linalg.svdvals(to_floating(a))
    ),
    np.linalg.svdvals: lambda x: linalg.svdvals(to_floating(x)),
    np.linalg.qr: lambda a, mode="reduced": linalg.qr(to_floating(a), mode),
}
ARRAY_FUNCTIONS.update(IMPLEMENTATIONS)
