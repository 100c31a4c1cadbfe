"""Products with a sparse matrix, which is a vector of values and a constant pattern of their coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from autograd_core.backends.cpu.allocator import zeros_like
from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.op import Op, Value


def _freeze_indices(indices: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only copy, which a compiled program may embed as a constant."""
    indices = np.array(indices, np.int64)
    indices.setflags(write=False)
    return indices


def _compress(major: np.ndarray, minor: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the CSR form: where each row starts, and the column and the value index of each entry in row order."""
    order = (major.astype(np.uint16) if count <= 1 << 16 else major).argsort(kind="stable")  # 16 bits use a radix sort
    starts = np.bincount(major + 1, minlength=count + 1).cumsum()
    return [*map(_freeze_indices, (starts, minor[order], order))]


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """The row and the column of each stored value of a matrix of this `shape`. A coordinate may be repeated."""

    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, ...]
    compressed_rows: list[np.ndarray]
    compressed_columns: list[np.ndarray]

    @property
    def transposed(self) -> SparsePattern:
        return SparsePattern(self.columns, self.rows, self.shape[::-1], self.compressed_columns, self.compressed_rows)


def make_pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> SparsePattern:
    rows, columns = _freeze_indices(rows), _freeze_indices(columns)
    return SparsePattern(rows, columns, shape, _compress(rows, columns, shape[0]), _compress(columns, rows, shape[1]))


@tuned(cpu_kernels.multiply_sparse, 64)
def _multiply_sparse(values: Value, dense: Value, pattern: SparsePattern) -> Value:
    out = zeros_like(dense, (pattern.shape[0], dense.shape[1]))
    np.add.at(out, pattern.rows, values[:, None] * dense[pattern.columns])
    return out


@tuned(cpu_kernels.sample_product, 64)
def _sample_product(a: Value, b: Value, pattern: SparsePattern) -> Value:
    """Return the elements of a bᵀ at the coordinates of `pattern`."""
    return (a[pattern.rows] * b[pattern.columns]).sum(1)


sparse_matmul: Op = Op(
    "sparse_matmul",
    _multiply_sparse,
    lambda g, out, values, dense, pattern: sampled_product(g, dense, pattern),
    lambda g, out, values, dense, pattern: sparse_matmul(values, g, pattern.transposed),
)
sampled_product: Op = Op(
    "sampled_product",
    _sample_product,
    lambda g, out, a, b, pattern: sparse_matmul(g, b, pattern),
    lambda g, out, a, b, pattern: sparse_matmul(g, a, pattern.transposed),
)
