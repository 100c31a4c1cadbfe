"""Convolution as one dense GEMM, for images that fit inside every window, as in the last layers of a deep network.

Most of each window then covers padding. Without those terms, the layer is a linear map from all the pixels of an image
to all its outputs.
"""

import math
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty, zeros
from autograd_core.backends.cpu.gemm.gemm import matmul
from autograd_core.backends.cpu.kernels.copy import copy_array
from autograd_core.backends.cpu.kernels.elementwise import add_bias
from autograd_core.backends.cpu.kernels.layout import to_pixel_matrix
from autograd_core.backends.cpu.launch_recorder import prepare_weights
from autograd_core.backends.window import Window

# Costs per weight, in FMAs: packing it for direct convolution, and also gathering it into the dense matrix.
PACKING_COST, GATHER_COST = 4, 28


def is_applicable(shape: tuple[int, ...], window: Window, has_frozen_filters: bool = False) -> bool:
    if window.groups > 1 or window.dilation != (1, 1):
        return False
    for input_size, output_size, size, stride, padding in zip(shape[2:], window.get_output_size(shape), *window[:3]):
        if (output_size - 1) * stride > padding or padding + input_size > size:
            return False
    if has_frozen_filters and math.prod([*shape[2:], *window.get_output_size(shape)]) <= math.prod(window.size):
        return True  # the dense matrix is gathered once, and is no larger than the filters
    return math.prod(shape[2:]) * (shape[0] + GATHER_COST) < math.prod(window.size) * (shape[0] + PACKING_COST)


def _view_taps(w: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """Return a view of `w` as [output row, output column, filter, row, column, channel]."""
    (filter_stride, channel_stride, row_stride, column_stride), (top, left) = w.strides, window.padding
    sizes = (*window.get_output_size(shape), len(w), *shape[2:], shape[1])
    strides = (
        -row_stride * window.stride[0],
        -column_stride * window.stride[1],
        filter_stride,
        row_stride,
        column_stride,
        channel_stride,
    )
    return np.lib.stride_tricks.as_strided(w[:, :, top:, left:], sizes, strides)


def _make_dense_weights(w: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    taps = _view_taps(w, window, shape)
    return copy_array(empty(taps.shape, w.dtype), taps).reshape(-1, math.prod(shape[1:]))


def _flatten_images(x: np.ndarray) -> np.ndarray:
    return to_pixel_matrix(x).reshape(len(x), -1)


def _unflatten_images(samples: Any, size: tuple[int, ...]) -> np.ndarray:
    return samples.reshape(len(samples), *size, -1).transpose(0, 3, 1, 2)


def convolve_images(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, window: Window) -> np.ndarray:
    dense_weights = prepare_weights(_make_dense_weights, w, window, x.shape)
    out = _unflatten_images(matmul(_flatten_images(x), dense_weights.T, None), window.get_output_size(x.shape))
    return out if bias is None else add_bias(out, bias[:, None, None])


def compute_input_gradient(g: np.ndarray, w: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    return _unflatten_images(matmul(_flatten_images(g), _make_dense_weights(w, window, shape), None), shape[2:])


def compute_weight_gradient(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    """Requires a 1×1 output, so that no two entries of the dense matrix alias the same weight."""
    dw = zeros((g.shape[1], x.shape[1], *window.size), g.dtype)
    taps = _view_taps(dw, window, x.shape)
    dense: Any = matmul(_flatten_images(g).T, _flatten_images(x), None)
    copy_array(taps, dense.reshape(taps.shape))
    return dw
