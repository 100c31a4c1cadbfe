"""Discrete Fourier transforms. Each is linear, and its VJP is the inverse transform with the opposite normalization.

`axes` are negative, so the ops apply to a batch as they are.
"""

from functools import lru_cache

import numpy as np

from autograd_core.backends.cpu import allocator
from autograd_core.backends.dispatch import get_thread_count, park_workers
from autograd_core.dtypes import DType
from autograd_core.op import Op, Value
from autograd_core.ops.complex_numbers import should_use_pool
from autograd_core.ops.shapes import Axes

MIN_PARALLEL_SIZE = 1 << 16  # elements
OPPOSITE_NORMS = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _call_scipy(
    name: str, x: Value, lengths: list[int] | None, axes: Axes, norm: str, overwrite: bool = False
) -> Value:
    import scipy.fft  # which is slow to import

    if is_parallel := x.size >= MIN_PARALLEL_SIZE:
        park_workers()
    return getattr(scipy.fft, name)(x, lengths, axes, norm, overwrite, workers=get_thread_count() if is_parallel else 1)


def _compute_fft(z: Value, axes: Axes, norm: str, is_inverse: bool) -> Value:
    is_large = should_use_pool(z) and z.dtype.kind == "c"
    if is_large:  # transform a pooled copy in place
        result = allocator.empty(z.shape, z.dtype)
        result[...] = z
        z = result
    return _call_scipy("ifftn" if is_inverse else "fftn", z, None, axes, norm, is_large)


def _compute_irfft(z: Value, axes: Axes, norm: str, length: int) -> Value:
    return _call_scipy("irfftn", z, [*(z.shape[axis] for axis in axes[:-1]), length], axes, norm)


@lru_cache(maxsize=64)
def _get_bin_weights(length: int, axis: int, weight: float, dtype: DType) -> np.ndarray:
    """Return `weight` for each bin that also stands for its mirror image, and 1 for the zero and Nyquist bins."""
    weights = np.ones(length // 2 + 1, dtype)
    weights[1 : (length + 1) // 2] = weight
    return weights.reshape(-1, *(1,) * (-1 - axis))


def _compute_rfft_vjp(g: Value, out: Value, x: Value, axes: Axes, norm: str) -> Value:
    length = x.shape[axes[-1]]
    return irfft(g * _get_bin_weights(length, axes[-1], 0.5, g.dtype), axes, OPPOSITE_NORMS[norm], length)


def _compute_irfft_vjp(g: Value, out: Value, z: Value, axes: Axes, norm: str, length: int) -> Value:
    return rfft(g, axes, OPPOSITE_NORMS[norm]) * _get_bin_weights(length, axes[-1], 2, z.dtype)


fft: Op = Op(
    "fft", _compute_fft, lambda g, out, z, axes, norm, is_inverse: fft(g, axes, OPPOSITE_NORMS[norm], not is_inverse)
)
rfft: Op = Op("rfft", lambda x, axes, norm: _call_scipy("rfftn", x, None, axes, norm), _compute_rfft_vjp)
irfft: Op = Op("irfft", _compute_irfft, _compute_irfft_vjp)
