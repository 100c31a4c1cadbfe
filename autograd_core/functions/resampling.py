"""The resampling primitive that interpolation, adaptive pooling and padding in `nn` are built on."""

from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.validation import normalize_dim
from autograd_core.op import Op
from autograd_core.ops import resampling as ops
from autograd_core.tensors import Tensor, apply


@lru_cache(maxsize=128)
def _make_sparse_matrix(
    index_bytes: bytes, weight_bytes: bytes | None, shape: tuple[int, int], input_size: int
) -> tuple[Op, ops.ResamplingMatrix]:
    """Return the op and its sparse matrix. The arrays are passed as bytes so that they can be cache keys."""
    indices = np.frombuffer(index_bytes, np.int64).reshape(shape)
    weights = np.ones(shape) if weight_bytes is None else np.frombuffer(weight_bytes).reshape(shape)
    if not np.isfinite(weights).all():
        raise ValueError(f"resample: shares must be finite, but contains {weights[~np.isfinite(weights)][0]}")
    if indices.size and not 0 <= indices.min() <= indices.max() < input_size:
        raise IndexError(
            f"resample: sources from {indices.min()} to {indices.max()} are out of range for a dim of size {input_size}"
        )
    nonzero = weights.nonzero()
    op = ops.signed_resample if weights.min(initial=0) < 0 else ops.resample
    return op, ops.ResamplingMatrix(nonzero[0], indices[nonzero], weights[nonzero], (len(indices), input_size))


def resample(x: Any, dim: int, sources: np.ndarray, shares: np.ndarray | None = None) -> Tensor:
    """Resample one of the last two dims of `x`, as out[i] = Σₖ shares[i, k] · x[sources[i, k]].

    Args:
        sources: The input indices for each output index, as an integer matrix.
        shares: Their weights, with the same shape. Defaults to ones.
    """
    x = as_floats(x)
    shape = x.shape
    axis = normalize_dim(dim, len(shape)) - len(shape)
    if axis < -2:
        raise ShapeError(f"resample: dim must be one of the last two dims of x (ndim={x.ndim}), got dim={dim}")
    if sources.ndim != 2:
        raise ShapeError(f"resample: sources must be a matrix, not shape {sources.shape}")
    if shares is not None and sources.shape != shares.shape:
        raise ShapeError(f"resample: shares must have the shape of sources, {sources.shape}, not {shares.shape}")
    index_bytes = sources.astype(np.int64, casting="same_kind", copy=False).tobytes()
    weight_bytes = None if shares is None else shares.astype(float, copy=False).tobytes()
    op, matrix = _make_sparse_matrix(index_bytes, weight_bytes, sources.shape, shape[axis])
    return apply(op, x, axis, matrix)
