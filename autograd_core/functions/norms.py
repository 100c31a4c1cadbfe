"""Vector and matrix norms, and the distances that they define."""

import math
from typing import Any

from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.factorization import compute_singular_values
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.layers import can_use_fused_op
from autograd_core.functions.reductions import can_fuse_squares, cast_to, sum
from autograd_core.functions.registry import compute_in_float32, function, public
from autograd_core.functions.split_concat import cat
from autograd_core.functions.validation import Dims, normalize_dim, normalize_dims, to_integers
from autograd_core.ops import reductions
from autograd_core.ops.distances import absolute_power, distances, limit_scale
from autograd_core.ops.elementwise import root
from autograd_core.tensors import Tensor, apply

MAX_DIFFERENCE_COUNT = 1 << 20  # the elementwise differences that `cdist` computes at once
MAX_DIRECT_ROW_COUNT = 25  # for more rows, `cdist` uses a matrix product by default, as PyTorch does


def sum_squares(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the sum of the squares of a real tensor over `dim`, or of all its elements."""
    if can_fuse_squares(x):
        return apply(reductions.sum_squares, x, normalize_dims(dim, x.ndim), keepdim, 1.0, False)
    return sum(x.square(), dim, keepdim)


@compute_in_float32
def compute_vector_norm(x: Tensor, p: float, dim: Dims, keepdim: bool) -> Tensor:
    """Return the p-norm. Its derivative at 0 is 0, which is the subgradient of least norm."""
    x = x.abs() if x.is_complex() else as_floats(x)
    if p == 2:
        return apply(root, sum_squares(x, dim, keepdim))
    if p == 0:
        return sum(x.sign().abs(), dim, keepdim)
    if p == 1 or (p == math.inf and not x.numel()):
        return sum(x.abs(), dim, keepdim)
    if math.isinf(p):
        return x.abs().amax(dim, keepdim) if p > 0 else x.abs().amin(dim, keepdim)
    return apply(absolute_power, sum(apply(absolute_power, x, p), dim, keepdim), 1 / p)


def compute_matrix_norm(a: Tensor, ord: float | str, dim: Dims, keepdim: bool) -> Tensor:
    dims = tuple(range(a.ndim)) if dim is None else to_integers((dim,), "dim")
    if len(dims) != 2:
        raise ValueError(
            f"norm: {ord=} requires one dim (vector norm) or two (matrix norm), but {dim=} selects {len(dims)} dims "
            f"of shape {a.shape}"
        )
    if ord == "fro":
        return compute_vector_norm(a, 2, dims, keepdim)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf for a matrix norm, got {ord=}")
    matrices = as_floats(a).movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        magnitudes = compute_singular_values(matrices)
    else:
        magnitudes = matrices.abs().sum(-2 if ord in (1, -1) else -1)
    if ord == "nuc" or (float(ord) > 0 and not magnitudes.shape[-1]):
        result = magnitudes.sum(-1)
    else:
        result = magnitudes.amax(-1) if float(ord) > 0 else magnitudes.amin(-1)
    return result[..., None, None].movedim((-2, -1), dims) if keepdim else result


@public
def norm(x: Tensor, p: float | str | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the p-norm (Σ abs(x)ᵖ)^(1/p) over `dim`, or of all elements.

    Args:
        p: A number: `inf` gives the largest magnitude, `-inf` the smallest, and 0 the count of nonzero elements.
            "fro" is equivalent to 2, and "nuc" is the sum of a matrix's singular values.

    Example:
        >>> ag.tensor([3.0, -4.0]).norm()
        tensor(5.)
    """
    if p == "nuc":
        return compute_matrix_norm(cast_to(x, dtype), p, dim, keepdim)
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm: p must be a number, 'fro' or 'nuc', not {p!r}")
    return compute_vector_norm(cast_to(x, dtype), 2 if p is None or isinstance(p, str) else p, dim, keepdim)


@public
def dist(x: Tensor, other: Any, p: float = 2) -> Tensor:
    """Return the p-norm of `x - other`."""
    return compute_vector_norm(x - other, p, None, False)


@public
def renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm exceeds `maxnorm`, so that it has that norm."""
    if p <= 0 or maxnorm < 0 or x.ndim < 2:
        raise ValueError(
            f"renorm requires p > 0, maxnorm >= 0 and 2 or more dims; got {p=}, {maxnorm=}, shape={x.shape}"
        )
    axis = normalize_dim(dim, x.ndim)
    norms = compute_vector_norm(x, p, [other for other in range(x.ndim) if other != axis], True)
    return x * apply(limit_scale, norms, float(maxnorm))


add_in_place_form("renorm", renorm)


@function
def cdist(x1: Any, x2: Any, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Return the p-norm distance between each row of `x1` and each row of `x2`.

    Args:
        compute_mode: For p = 2, "use_mm_for_euclid_dist" expands ‖a - b‖² into a matrix product, which is fast but
            imprecise for nearby rows, and "donot_use_mm_for_euclid_dist" subtracts. The default expands if either
            input has over 25 rows.

    Shape:
        (..., m, k) and (..., n, k) give (..., m, n), and the batch dims broadcast.

    Example:
        >>> ag.cdist(ag.tensor([[0.0, 0.0]]), ag.tensor([[3.0, 4.0], [0.0, 1.0]]))
        tensor([[5., 1.]])
    """
    a, b = as_floats(x1), as_floats(x2)
    if a.is_complex() or b.is_complex():
        raise TypeError(f"cdist does not support complex operands, got dtypes {a.dtype} and {b.dtype}")
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-1]:
        raise ShapeError(
            f"cdist: x1 and x2 must be matrices with rows of one length, not shapes {a.shape} and {b.shape}"
        )
    uses_matmul = {
        "use_mm_for_euclid_dist_if_necessary": max(a.shape[-2], b.shape[-2]) > MAX_DIRECT_ROW_COUNT,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if not p >= 0 or compute_mode not in uses_matmul:
        raise ValueError(
            f"cdist: p must be non-negative and compute_mode in {[*uses_matmul]}; got {p=}, {compute_mode=}"
        )
    if p == 2 and uses_matmul[compute_mode]:
        squares = (-2 * a) @ b.mT + sum(a.square(), -1, True) + sum(b.square(), -1).unsqueeze(-2)
        return apply(root, squares.relu())
    if p in (1, 2) and a.shape[:-2] == b.shape[:-2] and can_use_fused_op(a, b):
        return apply(distances, a, b, int(p))
    rows, columns = a.unsqueeze(-2), b.unsqueeze(-3)
    step = max(MAX_DIFFERENCE_COUNT // max(b.numel(), math.prod(a.shape[:-2]) * math.prod(b.shape[-2:]), 1), 1)
    if step >= a.shape[-2]:
        return compute_vector_norm(rows - columns, p, -1, False)
    return cat([compute_vector_norm(block - columns, p, -1, False) for block in rows.split(step, -3)], -2)
