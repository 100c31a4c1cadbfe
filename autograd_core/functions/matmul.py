"""Matrix products."""

import math
from itertools import zip_longest
from typing import Any

from autograd_core import dtypes
from autograd_core.eager import fast_paths
from autograd_core.errors import ShapeError
from autograd_core.functions.einsum import tensordot
from autograd_core.functions.elementwise import scale_operand
from autograd_core.functions.inplace import add_in_place_form, can_broadcast_into
from autograd_core.functions.registry import attach_member, method, public
from autograd_core.functions.validation import normalize_dim
from autograd_core.ops import matmul as ops
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, as_tensor


@public
def matmul(x: Tensor, other: Any) -> Tensor:
    """Return the matrix product `x @ other` of vectors, matrices or batches of matrices.

    Shape:
        (..., m, k) and (..., k, n) give (..., m, n), and the batch dims broadcast. A vector operand of shape (k,)
        contributes no dim to the result.

    Example:
        >>> ag.matmul(ag.tensor([[1.0, 2.0], [3.0, 4.0]]), ag.tensor([1.0, 1.0]))
        tensor([3., 7.])
        >>> (ag.ones(5, 2, 3) @ ag.ones(3, 4)).shape
        (5, 2, 4)
    """
    other = as_tensor(other)
    left, right = x.shape, other.shape
    if not left or not right:
        raise ShapeError(
            f"matmul: shapes {left} and {right} must each have at least one dim; to scale by a number, use *"
        )
    if left[-1] != (inner := right[-min(2, len(right))]):
        hint = "; to transpose other, use .mT" if left[-1] == right[-1] else ""
        raise ShapeError(
            f"matmul: shapes {left} and {right} are incompatible: the inner dim is {left[-1]} in x, "
            f"but {inner} in other{hint}"
        )
    if x.dtype != other.dtype:
        dtype = dtypes.promote_dtypes([x.dtype, other.dtype], (), ())
        x, other = x.to(dtype), other.to(dtype)
    if len(left) > 2 and len(right) == 2:  # a single GEMM, whose gradient needs no sum over the batch
        flattened = apply(reshape, x, (math.prod(left[:-1]), inner))
        return apply(reshape, apply(ops.matmul, flattened, other), (*left[:-1], right[1]))
    return apply(ops.matmul, x, other)


attach_member("__matmul__", fast_paths.make_matmul_function(ops.matmul, matmul))


@method
def __rmatmul__(x: Tensor, other: Any) -> Tensor:
    return matmul(other, x)


def _multiply_fixed_rank(name: str, ndims: tuple[int, int], x: Tensor, other: Any) -> Tensor:
    other = as_tensor(other)
    if (x.ndim, other.ndim) != ndims or x.shape[:-2] != other.shape[:-2]:
        if (x.ndim, other.ndim) == ndims:
            raise ShapeError(
                f"{name}: x and other must have the same batch size, not shapes {x.shape} and {other.shape}"
            )
        raise ShapeError(
            f"{name}: x must be {ndims[0]}-d and other {ndims[1]}-d, not shapes {x.shape} and {other.shape}"
        )
    return x @ other


@public
def mm(x: Tensor, other: Any) -> Tensor:
    """Return the product of an (m, k) matrix and a (k, n) matrix, without broadcasting."""
    return _multiply_fixed_rank("mm", (2, 2), x, other)


@public
def mv(x: Tensor, other: Any) -> Tensor:
    """Return the product of an (m, k) matrix and a vector of length k."""
    return _multiply_fixed_rank("mv", (2, 1), x, other)


@public
def bmm(x: Tensor, other: Any) -> Tensor:
    """Return the matrix products of a (b, m, k) batch and a (b, k, n) batch, without broadcasting."""
    return _multiply_fixed_rank("bmm", (3, 3), x, other)


@public
def dot(x: Tensor, other: Any) -> Tensor:
    """Return the inner product of two vectors or, as in NumPy, the product of matrices.

    Example:
        >>> ag.dot(ag.tensor([1.0, 2.0]), ag.tensor([3.0, 4.0]))
        tensor(11.)
    """
    if max(x.ndim, as_tensor(other).ndim) > 2:
        raise ShapeError(
            f"dot: x and other must be vectors or matrices, not shapes {x.shape} and {as_tensor(other).shape}; use @ "
            "or np.dot"
        )
    return x @ other


@public
def outer(x: Tensor, other: Any) -> Tensor:
    """Return the outer product of two vectors: `out[i, j] = x[i] * other[j]`."""
    other = as_tensor(other)
    if x.ndim != 1 or other.ndim != 1:
        raise ShapeError(f"outer: x and other must be vectors, not shapes {x.shape} and {other.shape}")
    return apply(reshape, x, (len(x), 1)) @ apply(reshape, other, (1, len(other)))


def _add_scaled_product(name: str, x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if x.ndim > product.ndim or not can_broadcast_into(x.shape, product.shape):
        raise ShapeError(f"{name}: x of shape {x.shape} cannot be broadcast to the product's shape {product.shape}")
    if not dtypes.is_inexact(product.dtype):
        beta, alpha = int(beta), int(alpha)
    product = scale_operand(product, alpha)
    return product if beta == 0 else scale_operand(x, beta) + product  # with beta = 0, a NaN in x is ignored


@public
def addmm(x: Tensor, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * x + alpha * (mat1 @ mat2)`, for two matrices."""
    return _add_scaled_product("addmm", x, _multiply_fixed_rank("addmm", (2, 2), as_tensor(mat1), mat2), beta, alpha)


@public
def addmv(x: Tensor, mat: Any, vec: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * x + alpha * (mat @ vec)`, for a matrix and a vector."""
    return _add_scaled_product("addmv", x, _multiply_fixed_rank("addmv", (2, 1), as_tensor(mat), vec), beta, alpha)


@public
def baddbmm(x: Tensor, batch1: Any, batch2: Any, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * x + alpha * (batch1 @ batch2)`, for two batches of matrices."""
    product = _multiply_fixed_rank("baddbmm", (3, 3), as_tensor(batch1), batch2)
    return _add_scaled_product("baddbmm", x, product, beta, alpha)


for _function in (addmm, addmv, baddbmm):
    add_in_place_form(_function.__name__, _function)


@public
def inner(x: Tensor, other: Any) -> Tensor:
    """Return the inner products along the last dims of `x` and `other`, for every pair of their other indices."""
    other = as_tensor(other)
    if not x.shape or not other.shape:
        return x * other
    return x @ other if other.ndim == 1 else tensordot(x, other, ([-1], [-1]))


@public
def kron(x: Tensor, other: Any) -> Tensor:
    """Return the Kronecker product, in which each element of `x` scales a copy of `other`."""
    other = as_tensor(other)
    sizes = list(zip_longest(x.shape[::-1], other.shape[::-1], fillvalue=1))[::-1]
    blocks = apply(reshape, x, tuple([size for m, _ in sizes for size in (m, 1)]))
    elements = apply(reshape, other, tuple([size for _, n in sizes for size in (1, n)]))
    return apply(reshape, blocks * elements, tuple([m * n for m, n in sizes]))


@public
def cross(x: Tensor, other: Any, dim: int | None = None) -> Tensor:
    """Return the cross products of the 3-vectors along `dim`, which defaults to the first dim of size 3."""
    other = as_tensor(other)
    axis = normalize_dim(x.shape.index(3) if dim is None and 3 in x.shape else dim or 0, x.ndim)
    if x.ndim != other.ndim or not x.shape or (x.shape[axis], other.shape[axis]) != (3, 3):
        raise ShapeError(
            f"cross: x and other must have one ndim, and size 3 along {dim=}; got shapes {x.shape} and {other.shape}"
        )
    dtype = dtypes.promote_dtypes([x.dtype, other.dtype], (), ())
    return apply(ops.cross, x.to(dtype), other.to(dtype), axis - x.ndim)
