"""`ag.linalg`: linear algebra on the matrices in the last two dimensions. Leading dimensions are batch dimensions."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.lapack import MAX_SERIAL_SIZE, wrap_lapack_function
from autograd_core.dtypes import promote_dtypes
from autograd_core.eager.batched_tensor import get_levels, unwrap_levels, wrap_levels
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import eye
from autograd_core.functions.factorization import (
    compute_eig,
    compute_factors,
    compute_phase_correction,
    compute_singular_values,
    compute_slogdet,
    compute_svd,
    validate_matrices,
)
from autograd_core.functions.norms import compute_matrix_norm, compute_vector_norm
from autograd_core.functions.reductions import cast_to
from autograd_core.functions.split_concat import cat
from autograd_core.functions.validation import Dims, to_integer, to_integers
from autograd_core.ops import linalg as ops
from autograd_core.ops import linalg_factors
from autograd_core.tensors import Tensor, apply, as_tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]

LinAlgError = np.linalg.LinAlgError
_factorize_qr = wrap_lapack_function(np.linalg.qr, MAX_SERIAL_SIZE)
SignAndLog = NamedTuple("SignAndLog", [("sign", Tensor), ("logabsdet", Tensor)])  # noqa: UP014
Eigh = NamedTuple("Eigh", [("eigenvalues", Tensor), ("eigenvectors", Tensor)])  # noqa: UP014
Eig = NamedTuple("Eig", [("eigenvalues", Tensor), ("eigenvectors", Tensor)])  # noqa: UP014
SVD = NamedTuple("SVD", [("U", Tensor), ("S", Tensor), ("Vh", Tensor)])  # noqa: UP014
LeastSquares = NamedTuple(  # noqa: UP014
    "LeastSquares", [("solution", Tensor), ("residuals", Tensor), ("rank", Tensor), ("singular_values", Tensor)]
)
QR = NamedTuple("QR", [("Q", Tensor), ("R", Tensor)])  # noqa: UP014


def inv(a: Any) -> Tensor:
    """Return the inverse of a square matrix.

    Raises `LinAlgError` if `a` is singular. To compute a⁻¹ b, `solve` is faster and more accurate.

    Example:
        >>> ag.linalg.inv(ag.tensor([[2.0, 0.0], [0.0, 4.0]]))
        tensor([[0.5 , 0.  ],
                [0.  , 0.25]])
    """
    return apply(ops.inv, validate_matrices("inv", a))


def solve(a: Any, b: Any) -> Tensor:
    """Return the solution x of the linear system a x = b.

    Shape:
        a is (..., n, n). b is (n,) or (..., n) for vectors, or (..., n, k) for matrices.

    Example:
        >>> a = ag.tensor([[3.0, 1.0], [1.0, 2.0]])
        >>> ag.linalg.solve(a, ag.tensor([9.0, 8.0]))
        tensor([2., 3.])
    """
    a, b = validate_matrices("solve", a), as_tensor(b)
    if b.shape == a.shape[-1:] or (b.ndim and b.shape == a.shape[:-1]):
        return solve(a, b.unsqueeze(-1)).squeeze(-1)
    if b.shape[-2:-1] != a.shape[-1:]:
        raise ShapeError(f"solve: b must have as many rows as a, got a.shape={a.shape} and b.shape={b.shape}")
    dtype = promote_dtypes([a.dtype, b.dtype], (), ())
    return apply(ops.solve, a.to(dtype), b.to(dtype))


def det(a: Any) -> Tensor:
    """Return the determinant of a square matrix.

    The gradient is the cofactor matrix, which is also defined if `a` is singular.

    Example:
        >>> ag.linalg.det(ag.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor(-2.)
    """
    return apply(ops.det, validate_matrices("det", a))


def slogdet(a: Any) -> SignAndLog:
    """Return the sign of the determinant and the logarithm of its absolute value.

    Use it where the determinant itself would overflow or underflow.
    """
    return SignAndLog(*compute_slogdet(validate_matrices("slogdet", a)))


def cholesky(a: Any, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L with L Lᴴ = a, for a symmetric or Hermitian positive definite matrix.

    Args:
        upper: Return the upper triangular Lᴴ instead.
    """
    a = validate_matrices("cholesky", a)
    return apply(linalg_factors.cholesky, a.mT).mT if upper else apply(linalg_factors.cholesky, a)


def eigh(a: Any, UPLO: Any = "L") -> Eigh:
    """Return the eigenvalues of a symmetric or Hermitian matrix in ascending order, and its eigenvectors as columns.

    Args:
        UPLO: "L" to read the lower triangle of `a`, or "U" to read the upper one.

    Example:
        >>> ag.linalg.eigh(ag.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
        tensor([1., 3.])
    """
    a, factor_ops = validate_matrices("eigh", a), (linalg_factors.eigenvalues, linalg_factors.eigenvectors)
    values, vectors = compute_factors(a, lambda x: np.linalg.eigh(x, UPLO), *factor_ops)
    return Eigh(values, vectors * compute_phase_correction(vectors) if _has_phase_gradient(vectors) else vectors)


def _has_phase_gradient(vectors: Tensor) -> bool:
    return vectors.is_complex() and vectors.requires_grad and vectors.numel() > 0


def eig(a: Any) -> Eig:
    """Return the complex eigenvalues of a square matrix, in no particular order, and its unit eigenvectors as columns.

    The gradient is NaN for a defective matrix, and through the eigenvectors of a repeated eigenvalue.
    """
    values, vectors = compute_eig(validate_matrices("eig", a), linalg_factors.eig_values, linalg_factors.eig_vectors)
    return Eig(values, vectors * compute_phase_correction(vectors) if _has_phase_gradient(vectors) else vectors)


def eigvals(a: Any) -> Tensor:
    """Return the complex eigenvalues of a square matrix, in the order of `eig`."""
    return compute_eig(validate_matrices("eigvals", a), linalg_factors.eig_values)[0]


def svd(a: Any, full_matrices: bool = True) -> SVD:
    """Return the singular value decomposition a = U diag(S) Vh, with S in descending order.

    Args:
        full_matrices: Extend U and Vh to square matrices. The added vectors are an arbitrary basis of a null
            space, so only a loss that does not depend on the basis has a meaningful gradient.

    Shape:
        For a of shape (..., m, n) and k = min(m, n), S is (..., k). Without `full_matrices`, U is (..., m, k) and Vh is
        (..., k, n).
    """
    a = validate_matrices("svd", a, square=False)
    if a.is_complex() and a.shape[-2] < a.shape[-1]:  # only for a tall matrix does LAPACK make a component real
        u, s, vh = svd(a.mT, full_matrices)
        return SVD(vh.mT, s, u.mT)
    u, s, vh = compute_svd(a, linalg_factors.svd_u, linalg_factors.svd_s, linalg_factors.svd_vh)
    if _has_phase_gradient(vh):
        phases = compute_phase_correction(vh.mT)
        u, vh = u * phases.conj(), vh * phases.mT
    return SVD(_complete_basis(u), s, _complete_basis(vh.mT).mT) if full_matrices else SVD(u, s, vh)


def _complete_basis(basis: Tensor) -> Tensor:
    """Append orthonormal columns to `basis` until it is square."""
    if basis.shape[-1] == basis.shape[-2]:
        return basis
    levels = get_levels(basis)
    complement = np.linalg.qr(unwrap_levels(basis, levels)._value, "complete")[0][..., basis.shape[-1] :]
    vectors = wrap_levels(as_tensor(complement), levels)
    if basis.requires_grad:
        # Project and renormalize. The value is unchanged, and the derivatives keep it orthonormal up to third order.
        overlap = basis.mH @ vectors
        vectors = vectors - basis @ overlap
        vectors = vectors + 0.5 * (vectors @ overlap.mH) @ overlap
    return cat([basis, vectors], -1)


def svdvals(a: Any) -> Tensor:
    """Return the singular values of a matrix in descending order."""
    return compute_singular_values(validate_matrices("svdvals", a, square=False))


def qr(a: Any, mode: str = "reduced") -> QR:
    """Return the reduced decomposition a = Q R, where Q has orthonormal columns and R is upper triangular.

    Shape:
        For a of shape (..., m, n) and k = min(m, n), Q is (..., m, k) and R is (..., k, n).
    """
    if mode != "reduced":
        raise ValueError(f"qr: only mode='reduced' is supported, got {mode=}")
    a = validate_matrices("qr", a, square=False)
    row_count = a.shape[-2]
    if row_count >= a.shape[-1]:
        return QR(*compute_factors(a, _factorize_qr, linalg_factors.qr_q, linalg_factors.qr_r))
    q, r = qr(a[..., :row_count])
    return QR(q, cat([r, q.mH @ a[..., row_count:]], -1))


def norm(
    a: Any,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    **numpy_names: Any,
) -> Tensor:
    """Return a vector norm over one dimension, or a matrix norm over two.

    With neither `ord` nor `dim`, it is the Euclidean norm of all elements.

    Args:
        ord: For vectors, the p of the p-norm. For matrices, "fro", "nuc", ±1, ±2 or ±inf.
        dim: The dimension or dimensions to reduce; by default, all of them.
        keepdim: Keep the reduced dimensions, with size 1.
        **numpy_names: `axis` and `keepdims`, NumPy's names for `dim` and `keepdim`.

    Example:
        >>> a = ag.tensor([[3.0, 4.0], [6.0, 8.0]])
        >>> ag.linalg.norm(a, dim=1)
        tensor([ 5., 10.])
        >>> ag.linalg.norm(a, ord=1)
        tensor(12.)
    """
    a = cast_to(as_tensor(a), dtype)
    if numpy_names:
        if unknown := numpy_names.keys() - {"axis", "keepdims"}:
            raise TypeError(f"norm: unsupported keyword arguments: {', '.join(unknown)}")
        dim, keepdim = numpy_names.get("axis", dim), numpy_names.get("keepdims", keepdim)
    if ord is None or ord == "fro":
        return compute_vector_norm(a, 2, dim, keepdim)
    if (a.ndim if dim is None else len(to_integers((dim,), "dim"))) == 1:
        return vector_norm(a, ord, dim, keepdim)  # type: ignore[arg-type]
    return compute_matrix_norm(a, ord, dim, keepdim)


def vector_norm(x: Any, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the `ord`-norm over `dim`, or of all elements, as `ag.norm` does."""
    if isinstance(ord, str):
        raise ValueError(f"norm: ord must be a number for a vector norm, got {ord=}")
    return compute_vector_norm(cast_to(as_tensor(x), dtype), ord, dim, keepdim)


def matrix_norm(
    a: Any, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """Return the norm of each matrix across the two dimensions `dim`; `ord` is "fro", "nuc", ±1, ±2 or ±inf."""
    return compute_matrix_norm(cast_to(as_tensor(a), dtype), ord, dim, keepdim)


def cross(input: Any, other: Any, *, dim: int = -1) -> Tensor:
    """Return the cross products of the 3-vectors along `dim`."""
    return as_tensor(input).cross(other, dim)


def eigvalsh(a: Any, UPLO: Any = "L") -> Tensor:
    """Return the eigenvalues of a symmetric matrix in ascending order, with the arguments of `eigh`."""
    a = validate_matrices("eigvalsh", a)
    factorize = (lambda x: np.linalg.eigh(x, UPLO)) if a.requires_grad else lambda x: [np.linalg.eigvalsh(x, UPLO)]
    return compute_factors(a, factorize, linalg_factors.eigenvalues)[0]


def solve_triangular(a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Return the solution x of a x = b, or of x a = b if not `left`, reading only one triangle of `a`.

    Args:
        unitriangular: Whether to take the diagonal of `a` to be 1.
    """
    a, b = validate_matrices("solve_triangular", a), validate_matrices("solve_triangular", b, square=False)
    if b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"solve_triangular: a.shape={a.shape} and b.shape={b.shape} do not match for {left=}")
    dtype = promote_dtypes([a.dtype, b.dtype], (), ())
    a, b = a.to(dtype), b.to(dtype)
    if unitriangular:
        a = a.masked_fill(eye(a.shape[-1], dtype=bool, device=a.device), 1)
    if left:
        return apply(ops.solve_triangular, a, b, bool(upper))
    return apply(ops.solve_triangular, a.mT, b.mT, not upper).mT


def _prepare_rank_arguments(name: str, a: Any, atol: Any, rtol: Any, hermitian: bool) -> tuple[Tensor, Any, Any]:
    """Return `a`, `atol` and `rtol`, with their defaults."""
    a = validate_matrices(name, a, square=hermitian)
    if hermitian:  # the gradient is that of a general matrix
        a = a + (a.tril(-1).mH - a.triu(1)).detach()
    if rtol is None:
        rtol = float(np.finfo(a.dtype).eps) * max(a.shape[-2:]) * (atol is None or atol == 0)
    return a, 0.0 if atol is None else atol, rtol


def pinv(
    a: Any, rcond: float | None = None, hermitian: bool = False, *, atol: float | None = None, rtol: float | None = None
) -> Tensor:
    """Return the Moore-Penrose pseudoinverse of a matrix.

    Singular values up to max(`atol`, `rtol` × the largest) count as 0. `rtol`, or its synonym `rcond`, defaults to the
    dtype's epsilon times the larger size of `a`. If `hermitian`, `a` is symmetric and its lower triangle is read.
    """
    a, absolute, relative = _prepare_rank_arguments("pinv", a, atol, rcond if rtol is None else rtol, hermitian)
    if any(math.prod(getattr(tolerance, "shape", ())) != 1 for tolerance in (absolute, relative)):
        raise ValueError(f"pinv: atol and rtol must be single numbers, got {atol=} and {rtol=}")
    return apply(ops.pinv, a, float(absolute), float(relative))


def matrix_rank(a: Any, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """Return the number of singular values above the tolerance of `pinv`; `tol` is a synonym of `atol`."""
    a, atol, rtol = _prepare_rank_arguments("matrix_rank", a, tol if atol is None else atol, rtol, hermitian)
    values = compute_singular_values(a.detach())
    atol, rtol = (tolerance[..., None] if isinstance(tolerance, Tensor) else tolerance for tolerance in (atol, rtol))
    return (values > (rtol * values[..., :1]).clamp_min(atol)).sum(-1)


def lstsq(a: Any, b: Any, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """Return the x of least norm that minimizes ‖a x - b‖, as the field `solution`.

    Args:
        driver: Selects which other fields are filled, as in PyTorch: `rank` for "gelsy", the default; `residuals` for
            "gels"; both, and `singular_values`, for "gelsd" and "gelss". The solution always comes from `pinv`.

    Example:
        >>> ag.linalg.lstsq(ag.tensor([[1.0], [1.0]]), ag.tensor([[1.0], [3.0]])).solution
        tensor([[2.]])
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be None, 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    a, b = validate_matrices("lstsq", a, square=False), as_tensor(b)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    if b.ndim < 1 or b.shape[-1 if is_vector else -2] != a.shape[-2]:
        raise ShapeError(f"lstsq: b must have as many rows as a, got a.shape={a.shape} and b.shape={b.shape}")
    inverse, columns, empty = pinv(a, rcond), b.unsqueeze(-1) if is_vector else b, a.real.new_empty(0)
    solution = inverse @ columns
    rank = (inverse.detach() * a.detach().mT).sum((-2, -1)).real.round().long()  # the trace of the projection a⁺ a
    has_residuals = driver not in (None, "gelsy") and a.shape[-2] > a.shape[-1] and bool((rank == a.shape[-1]).all())
    return LeastSquares(
        solution.squeeze(-1) if is_vector else solution,
        (a @ solution - columns).abs().square().sum(-2) if has_residuals else empty,
        empty.long() if driver == "gels" else rank,
        compute_singular_values(a.detach()) if driver in ("gelsd", "gelss") else empty,
    )


def matrix_power(a: Any, n: int) -> Tensor:
    """Return the `n`-th power of a square matrix, by repeated squaring; a negative `n` inverts it first."""
    a, n = as_tensor(a), to_integer(n, "n")
    validate_matrices("matrix_power", a)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a.clone() if n else eye(a.shape[-1], dtype=a.dtype, device=a.device).expand(a.shape).clone()
    half = a if n < 4 else matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def matrix_exp(a: Any) -> Tensor:
    """Return the matrix exponential Σ aᵏ / k! of a square matrix."""
    return apply(ops.matrix_exp, validate_matrices("matrix_exp", a))


def multi_dot(tensors: Sequence[Any]) -> Tensor:
    """Return the product of two or more matrices, in the order that needs the fewest multiplications.

    The first and the last may be vectors.
    """
    factors = list(map(as_tensor, tensors))
    if len(factors) < 2 or {factors[0].ndim, factors[-1].ndim} - {1, 2} or any(x.ndim != 2 for x in factors[1:-1]):
        raise ShapeError(f"multi_dot: tensors must be two or more matrices, got shapes {[x.shape for x in factors]}")
    sizes = [math.prod(factors[0].shape[:-1]), *map(len, factors[1:]), math.prod(factors[-1].shape[1:])]

    @cache
    def find_best_split(start: int, stop: int) -> tuple[int, int]:
        """Return the cost of the product of `factors[start:stop]`, and the index at which to split it."""
        splits = [
            (find_best_split(start, k)[0] + find_best_split(k, stop)[0] + sizes[start] * sizes[k] * sizes[stop], k)
            for k in range(start + 1, stop)
        ]
        return min(splits, default=(0, start))

    def multiply_range(start: int, stop: int) -> Tensor:
        split = find_best_split(start, stop)[1]
        return factors[start] if split == start else multiply_range(start, split) @ multiply_range(split, stop)

    return multiply_range(0, len(factors))
