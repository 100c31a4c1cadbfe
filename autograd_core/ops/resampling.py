"""Resizing along one of the last two axes: each output element is a weighted sum of a few input elements."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import zeros_like
from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.dtypes import DType
from autograd_core.op import Family, Op, Value
from autograd_core.ops.shapes import Shape, reshape

MAX_DENSE_SIZE = 1 << 14  # entries; up to this, a dense product is faster although the matrix is mostly zeros


class ResamplingMatrix(NamedTuple):
    """A sparse matrix in coordinate format, with shape (output size, input size).

    Output element `output_indices[n]` receives `weights[n]` times input element `input_indices[n]`.
    """

    output_indices: np.ndarray
    input_indices: np.ndarray
    weights: np.ndarray
    shape: tuple[int, int]

    # Hashed and compared by identity, so that values derived from a matrix can be cached.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


@lru_cache(maxsize=128)
def _transpose_matrix(matrix: ResamplingMatrix) -> ResamplingMatrix:
    return ResamplingMatrix(matrix.input_indices, matrix.output_indices, matrix.weights, matrix.shape[::-1])


@lru_cache(maxsize=128)
def _make_dense_matrix(matrix: ResamplingMatrix, dtype: DType) -> np.ndarray:
    dense = np.zeros(matrix.shape, dtype)
    np.add.at(dense, (matrix.output_indices, matrix.input_indices), matrix.weights)
    return dense


@tuned(cpu_kernels.resample)
def _resample(x: Value, axis: int, matrix: ResamplingMatrix) -> np.ndarray:
    output_indices, input_indices, weights, (output_size, input_size) = matrix
    # The dense matrix's zeros would spread a NaN or an infinity to every output element.
    is_small = type(x) is np.ndarray and output_size * input_size <= MAX_DENSE_SIZE
    if is_small and math.isfinite(np.add.reduce(x, None)):
        return _make_dense_matrix(matrix, x.dtype) @ x if axis == -2 else x @ _make_dense_matrix(matrix, x.dtype).T
    out = zeros_like(x, (*x.shape[:axis], output_size, *x.shape[axis:][1:]))
    trailing_slices = (slice(None),) * (-1 - axis)
    terms = x[..., input_indices, *trailing_slices] * weights.astype(x.dtype).reshape(-1, *(1,) * len(trailing_slices))
    index: Value = (..., output_indices, *trailing_slices)
    np.add.at(out, index, terms)
    return out


resample: Op = Op(
    "resample",
    _resample,
    lambda g, out, x, axis, matrix: resample(g, axis, _transpose_matrix(matrix)),
    family=Family.LINEAR,
)
# The VJP of a LINEAR op also propagates gradient masks, which negative weights could cancel.
signed_resample: Op = Op(
    "signed_resample", _resample, lambda g, out, x, axis, matrix: signed_resample(g, axis, _transpose_matrix(matrix))
)


def _resample_flat(x: Value, matrix: ResamplingMatrix, shape: Shape) -> Value:
    """Resample the trailing axes, flattened to the input size of `matrix`, and give the result this `shape`."""
    length = matrix.shape[1]
    return reshape(resample(reshape(x, (math.prod(x.shape) // length, length)), -1, matrix), shape)


resample_flat: Op = Op(
    "resample_flat",
    _resample_flat,
    lambda g, out, x, matrix, shape: resample_flat(g, _transpose_matrix(matrix), x.shape),
    family=Family.LINEAR,
)
