"""Sparse matrices in coordinate (COO) format, and their products with dense tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import numpy as np

from autograd_core.dtypes import is_integer, promote_dtypes
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats, as_tensor, parse_shape, tensor
from autograd_core.functions.matmul import matmul, mm, mv
from autograd_core.functions.registry import FUNCTIONS, function, method
from autograd_core.ops.indexing import scatter_add
from autograd_core.ops.sparse import SparsePattern, make_pattern, sparse_matmul
from autograd_core.tensors import Tensor, apply

_HINT = "a sparse matrix supports only products with a dense matrix; convert it with .to_dense()"


class SparseMatrix:
    """A matrix in coordinate format, as `sparse_coo_tensor` returns. Values at a repeated coordinate are summed.

    Gradients flow to the tensor of values that it was created from.
    """

    is_sparse, ndim = True, 2
    __array_ufunc__ = None  # so that a dense operand defers to the reflected operators

    def __init__(self, values: Tensor, pattern: SparsePattern) -> None:
        self._entries, self._pattern, self.shape = values, pattern, pattern.shape

    dtype = property(lambda self: self._entries.dtype)
    device = property(lambda self: self._entries.device)
    requires_grad = property(lambda self: self._entries.requires_grad)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def values(self) -> Tensor:
        return self._entries

    def indices(self) -> Tensor:
        return tensor(np.array([self._pattern.rows, self._pattern.columns]), device=self.device)

    def _nnz(self) -> int:
        return len(self._entries)

    def t(self) -> SparseMatrix:
        return SparseMatrix(self._entries, self._pattern.transposed)

    _values, _indices, T = values, indices, property(t)

    def coalesce(self) -> SparseMatrix:
        """Return the same matrix with each coordinate once, in row-major order."""
        keys, inverse = np.unique(self._pattern.rows * self.shape[1] + self._pattern.columns, return_inverse=True)
        pattern = make_pattern(keys // self.shape[1], keys % self.shape[1], self.shape)
        return SparseMatrix(apply(scatter_add, self._entries, (inverse,), keys.shape), pattern)

    def to_dense(self) -> Tensor:
        return apply(scatter_add, self._entries, (self._pattern.rows, self._pattern.columns), self.shape)

    def __getattr__(self, name: str) -> Callable[..., SparseMatrix]:
        """Return a Tensor method that converts the values and keeps the coordinates."""
        if name not in ("to", "cpu", "cuda", "float", "double", "detach", "clone"):
            raise AttributeError(f"SparseMatrix has no attribute {name!r}: {_HINT}")
        return lambda *args, **kwargs: SparseMatrix(getattr(self._entries, name)(*args, **kwargs), self._pattern)

    def __matmul__(self, other: Any) -> Tensor:
        dense = as_floats(other)
        if dense.ndim not in (1, 2) or len(dense) != self.shape[1]:
            raise ShapeError(
                f"a sparse matrix of shape {self.shape} requires a dense vector or matrix with {self.shape[1]} rows, "
                f"not shape {dense.shape}"
            )
        if dense.ndim == 1:
            return (self @ dense[:, None])[:, 0]
        dtype = dense.dtype if self.dtype is dense.dtype else promote_dtypes([self.dtype, dense.dtype], (), ())
        return apply(sparse_matmul, self._entries.to(dtype), dense.to(dtype), self._pattern)

    mm = matmul = __matmul__

    def __rmatmul__(self, other: Any) -> Tensor:
        return (self.t() @ as_floats(other).t()).t()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"got a SparseMatrix of shape {self.shape}, but {_HINT}")

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape}, nnz={self._nnz()}, dtype={self.dtype})"


@function
def sparse_coo_tensor(indices: Any, values: Any, size: Any = None, *, dtype: Any = None, device: Any = None) -> Any:
    """Create a sparse matrix with `values[n]` in row `indices[0, n]` and column `indices[1, n]`.

    It multiplies dense tensors through `@`, `mm` or `ag.sparse.mm`, and gradients flow to both `values` and the dense
    operand. `size` defaults to the smallest shape that contains the indices.

    Example:
        >>> adjacency = ag.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0])
        >>> adjacency @ ag.tensor([1.0, 10.0])
        tensor([20.,  3.])
    """
    coordinates, values = as_tensor(indices)._copy_array(), as_tensor(values, dtype, device)
    if values.ndim != 1 or coordinates.shape != (2, len(values)):
        raise ShapeError(
            f"sparse_coo_tensor: indices must have shape (2, n) and values (n,), not {coordinates.shape} and "
            f"{values.shape}; only matrices are supported"
        )
    if coordinates.size and not is_integer(coordinates.dtype):
        raise TypeError(f"sparse_coo_tensor: indices must contain integers, not {coordinates.dtype}")
    rows, columns = coordinates = coordinates.astype(np.int64, copy=False)
    smallest_shape = tuple((coordinates.max(1, initial=-1) + 1).tolist())
    shape = smallest_shape if size is None else parse_shape((size,))
    if (
        len(shape) != 2
        or coordinates.min(initial=0) < 0
        or smallest_shape[0] > shape[0]
        or smallest_shape[1] > shape[1]
    ):
        raise IndexError(
            f"sparse_coo_tensor: size={shape} must be a matrix shape that contains the indices, which range from "
            f"{coordinates.min(initial=0)} to {tuple(n - 1 for n in smallest_shape)}"
        )
    return SparseMatrix(values, make_pattern(rows, columns, shape))


@method
def to_sparse(x: Tensor) -> Any:
    """Return the nonzero elements of the matrix `x` as a sparse matrix; see `sparse_coo_tensor`."""
    if x.ndim != 2:
        raise ShapeError(f"to_sparse: x must be a matrix, not shape {x.shape}")
    indices = x.nonzero(as_tuple=True)
    return SparseMatrix(x[indices], make_pattern(indices[0]._copy_array(), indices[1]._copy_array(), x.shape))


def _accept_sparse_operands(multiply_dense: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(multiply_dense)
    def multiply(input: Any, other: Any) -> Tensor:
        is_sparse = type(input) is SparseMatrix or type(other) is SparseMatrix
        return input @ other if is_sparse else multiply_dense(input, other)

    return multiply


for _function in (matmul, mm, mv):
    FUNCTIONS[_function.__name__] = _accept_sparse_operands(_function)


def sum_rows(table: Tensor, targets: np.ndarray, sources: np.ndarray, weights: Tensor, row_count: int) -> Tensor:
    """Return `row_count` rows, of which row `targets[n]` receives `weights[n] * table[sources[n]]`.

    The indices must be in range and non-negative, and `weights` must have the dtype of `table`.
    """
    return apply(sparse_matmul, weights, table, make_pattern(targets, sources, (row_count, len(table))))
