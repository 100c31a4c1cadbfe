"""What `ag.linalg` shares with the functions and methods that are built on a matrix factorization."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.dtypes import to_complex_dtype
from autograd_core.eager.batched_tensor import get_levels, unwrap_levels, wrap_levels
from autograd_core.eager.promotion import check_on_cpu
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.elementwise import where
from autograd_core.functions.registry import public
from autograd_core.op import Op
from autograd_core.ops import linalg as ops
from autograd_core.ops import linalg_factors
from autograd_core.ops.shapes import make_transpose_axes, permute
from autograd_core.tensors import Tensor, apply, as_tensor


def validate_matrices(name: str, a: Any, square: bool = True) -> Tensor:
    a = as_floats(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ShapeError(
            f"{name}: a must be a {'square ' if square else ''}matrix or a batch of them, got shape {a.shape}"
        )
    return a


def compute_factors(a: Tensor, factorize: Callable[[np.ndarray], Any], *factor_ops: Op) -> list[Tensor]:
    """Factorize `a` once, and return each factor as the output of its op in `factor_ops`."""
    levels = get_levels(a)
    physical = unwrap_levels(a, levels)
    factors = tuple(factorize(physical._value))
    return [wrap_levels(apply(op, physical, factors), levels) for op in factor_ops]


def compute_svd(a: Tensor, *factor_ops: Op) -> list[Tensor]:
    return compute_factors(a, lambda x: np.linalg.svd(x, full_matrices=False), *factor_ops)


def compute_phase_correction(vectors: Tensor) -> Tensor:
    """Return a factor for each complex column, whose value is 1 and whose derivative keeps one component real.

    The phase of an eigenvector or a singular vector is arbitrary, and the ops' VJPs ignore it. LAPACK makes one
    component real, so with this factor the derivative is that of the vectors that it returns.
    """
    values = vectors.detach()
    scores = values.abs() * where(values.imag == 0, 1.0, 1e-3)  # a tiny pivot would amplify rounding errors
    angles = vectors.gather(-2, scores.argmax(-2, keepdim=True)).angle()
    return (1j * (angles.detach() - angles)).exp()


def compute_eig(a: Tensor, *factor_ops: Op) -> list[Tensor]:
    def factorize(x: np.ndarray) -> tuple[np.ndarray, ...]:
        values, vectors = (factor.astype(to_complex_dtype(x.dtype)) for factor in np.linalg.eig(x))
        if not a.requires_grad:
            return values, vectors
        # Rounding perturbs the parallel eigenvectors of a defective matrix by about √eps.
        independence = np.linalg.svd(vectors, compute_uv=False)[..., None, -1:]
        return values, vectors, independence < max(float(np.finfo(x.dtype).eps), 1e-7)

    check_on_cpu("eig", a._value)
    return compute_factors(a, factorize, *factor_ops)


def compute_singular_values(a: Tensor) -> Tensor:
    if a.requires_grad:
        return compute_svd(a, linalg_factors.svd_s)[0]
    return compute_factors(a, lambda x: (None, np.linalg.svd(x, compute_uv=False)), linalg_factors.svd_s)[0]


def compute_slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    levels = get_levels(a)
    physical = unwrap_levels(a, levels)
    sign, log_abs_det = np.linalg.slogdet(physical._value)
    factors = sign, log_abs_det
    sign = apply(ops.det_sign, physical, factors) if a.is_complex() else as_tensor(sign)
    return wrap_levels(sign, levels), wrap_levels(apply(ops.logabsdet, physical, factors), levels)


@public
def logdet(x: Tensor) -> Tensor:
    """Return the logarithm of the determinant of a square matrix, which is NaN if the determinant is negative."""
    sign, log_abs_det = compute_slogdet(validate_matrices("logdet", x))
    if sign.is_complex():
        return log_abs_det + 1j * sign.angle()
    return log_abs_det + where(sign < 0, math.nan, sign * 0)


@public
def cholesky_solve(x: Tensor, input2: Any, upper: bool = False) -> Tensor:
    """Return a⁻¹ x, where `input2` is the lower Cholesky factor of a, or the upper one if `upper`."""
    factor = validate_matrices("cholesky_solve", input2)
    if x.ndim < 2 or x.shape[-2] != factor.shape[-1]:
        raise ShapeError(f"cholesky_solve: x must have as many rows as input2, got shapes {x.shape} and {factor.shape}")
    transposed = apply(permute, factor, make_transpose_axes(factor.ndim)).conj()
    lower, upper_factor = (transposed, factor) if upper else (factor, transposed)
    return apply(ops.solve_triangular, upper_factor, apply(ops.solve_triangular, lower, x.to(lower.dtype), False), True)
