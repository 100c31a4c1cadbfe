"""Sliding-window ops on (N, C, H, W) images. The VJPs of convolution and of its two transposes use each other."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from autograd_core.backends.cpu.allocator import zeros_like
from autograd_core.backends.cuda.array import DeviceArray
from autograd_core.backends.cuda.cupy_adapter import as_strided
from autograd_core.backends.cuda.lowering import windows as lowering
from autograd_core.backends.dispatch import cpu_kernels, fused_on_gpu, tuned
from autograd_core.backends.window import Window
from autograd_core.op import Family, Op, Value
from autograd_core.ops.shapes import Shape, permute, reshape, total

MIN_KERNEL_SIZE = 256  # elements; each is read many times, which amortizes the launch at a small size
MAX_BINCOUNT_SIZE = 4096  # patch elements; up to this, `np.bincount` is faster than one pass per window element


@fused_on_gpu(lowering.extract_patches)
def _extract_patches(x: np.ndarray, window: Window) -> np.ndarray:
    """Return a view of every patch, with shape (N, C, rows, columns, window height, window width)."""
    # Channels-last, so that copying the patches reads long contiguous runs.
    padded = zeros_like(x, (len(x), *window.get_padded_size(x.shape), x.shape[1])).transpose(0, 3, 1, 2)
    padded[window.get_interior_index(x.shape)] = x
    *outer_strides, row_stride, column_stride = padded.strides
    window_strides = [
        stride * n
        for factors in (window.stride, window.dilation)
        for stride, n in zip((row_stride, column_stride), factors)
    ]
    shape = (*x.shape[:2], *window.get_output_size(x.shape), *window.size)
    if type(padded) is DeviceArray:
        return as_strided(padded, shape, (*outer_strides, *window_strides))
    return np.lib.stride_tricks.as_strided(padded, shape, (*outer_strides, *window_strides), writeable=False)


@lru_cache(maxsize=64)
def _compute_pixel_indices(shape: Shape, window: Window) -> np.ndarray:
    """Return the 1-based flat index of the source pixel of each patch element, or 0 for padding."""
    return _extract_patches(np.arange(1, math.prod(shape) + 1).reshape(shape), window).flatten()


@tuned(cpu_kernels.col2im, MAX_BINCOUNT_SIZE, lowering.add_patches)
def _accumulate_patches(patches: np.ndarray, window: Window, shape: Shape) -> np.ndarray:
    """The adjoint of `_extract_patches`: add each patch to its source pixels."""
    if type(patches) is np.ndarray and patches.size <= MAX_BINCOUNT_SIZE:
        sums = np.bincount(_compute_pixel_indices(shape, window), patches.reshape(-1), math.prod(shape) + 1)
        return sums[1:].astype(patches.dtype).reshape(shape)
    out = zeros_like(patches, (*shape[:2], *window.get_padded_size(shape)))
    row_count, column_count = patches.shape[2:4]
    for i, j in np.ndindex(window.size):
        destination = out[:, :, i * window.dilation[0] :: window.stride[0], j * window.dilation[1] :: window.stride[1]]
        destination[:, :, :row_count, :column_count] += patches[..., i, j]
    return out[window.get_interior_index(shape)]


windows = Op(
    "windows", _extract_patches, lambda g, out, x, window: overlap_add(g, window, x.shape), family=Family.LINEAR
)
overlap_add: Op = Op(
    "overlap_add", _accumulate_patches, lambda g, out, patches, window, shape: windows(g, window), family=Family.LINEAR
)


def _slide(x: Value, geometry: tuple[int, int, int]) -> Value:
    """Return the windows along one axis, in a new last axis. `geometry` is (axis, size, step)."""
    axis, size, step = geometry
    count = (x.shape[axis] - size) // step + 1
    if type(x) is not np.ndarray:
        indices = np.arange(count)[:, None] * step + np.arange(size)
        return np.moveaxis(x[(*(slice(None),) * axis, indices)], axis + 1, -1)
    shape, strides = [*x.shape, size], [*x.strides, x.strides[axis]]
    shape[axis], strides[axis] = count, step * x.strides[axis]
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _compute_slide_vjp(g: Value, out: Value, x: Value, geometry: tuple[int, int, int]) -> Value:
    axis, size, step = geometry
    if type(g) is np.ndarray and size <= 8:  # a few strided additions are faster than changing the layout
        dx = zeros_like(g, x.shape)
        for tap in range(size):
            dx[(*(slice(None),) * axis, slice(tap, tap + g.shape[axis] * step, step))] += g[..., tap]
        return dx
    outer_size, inner_size = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    patches = reshape(g, (outer_size, g.shape[axis], inner_size, size, 1, 1))
    window, image_shape = Window((size, 1), (step, 1)), (outer_size, inner_size, x.shape[axis], 1)
    if inner_size > 1:  # the kernel vectorizes over the channels
        sums = overlap_add(permute(patches, (0, 2, 1, 4, 3, 5)), window, image_shape)
        return reshape(permute(sums, (0, 2, 1, 3)), x.shape)
    return reshape(
        overlap_add(permute(patches, (2, 0, 1, 4, 3, 5)), window, (1, outer_size, *image_shape[2:])), x.shape
    )


slide = Op("slide", _slide, _compute_slide_vjp, family=Family.LINEAR)


def _flatten_to_matrix(x: np.ndarray, row_ndim: int) -> np.ndarray:
    """Reshape x to a matrix whose rows are indexed by its first `row_ndim` axes."""
    return x.reshape(math.prod(x.shape[:row_ndim]), math.prod(x.shape[row_ndim:]))


def _make_patch_matrix(x: np.ndarray, window: Window) -> np.ndarray:
    """Return the im2col matrix, with one row per patch, which turns convolution into a matrix product."""
    return _flatten_to_matrix(_extract_patches(x, window).transpose(0, 2, 3, 1, 4, 5), 3)


def _map_groups(
    window: Window, axis: int, function: Callable[..., np.ndarray], *arrays: tuple[np.ndarray, int]
) -> Value:
    """Split each array along its channel axis, apply `function` to each group, and concatenate along `axis`."""
    groups = zip(*(np.split(array, window.groups, channel_axis) for array, channel_axis in arrays))
    return np.concatenate([function(*group, window._replace(groups=1)) for group in groups], axis)


@tuned(cpu_kernels.conv_forward, MIN_KERNEL_SIZE, lowering.convolve)
def _convolve(x: np.ndarray, w: np.ndarray, b: np.ndarray | None, window: Window) -> np.ndarray:
    if window.groups > 1:
        out = _map_groups(window, 1, lambda x, w, group_window: _convolve(x, w, None, group_window), (x, 1), (w, 0))
    else:
        out = _make_patch_matrix(x, window) @ _flatten_to_matrix(w, 1).T
        out = out.reshape(len(x), *window.get_output_size(x.shape), len(w)).transpose(0, 3, 1, 2)
    return out if b is None else out + b[:, None, None]


@tuned(cpu_kernels.conv_input_gradient, MIN_KERNEL_SIZE, lowering.compute_input_gradient)
def _compute_input_gradient(g: np.ndarray, w: np.ndarray, window: Window, shape: Shape) -> np.ndarray:
    if window.groups > 1:
        group_shape = (shape[0], w.shape[1], *shape[2:])
        return _map_groups(
            window,
            1,
            lambda g, w, group_window: _compute_input_gradient(g, w, group_window, group_shape),
            (g, 1),
            (w, 0),
        )
    patches = (_flatten_to_matrix(g.transpose(0, 2, 3, 1), 3) @ _flatten_to_matrix(w, 1)).reshape(
        len(g), *g.shape[2:], *w.shape[1:]
    )
    return _accumulate_patches(patches.transpose(0, 3, 1, 2, 4, 5), window, shape)


@tuned(cpu_kernels.conv_weight_gradient, MIN_KERNEL_SIZE, lowering.compute_weight_gradient)
def _compute_weight_gradient(g: np.ndarray, x: np.ndarray, window: Window) -> np.ndarray:
    if window.groups > 1:
        return _map_groups(window, 0, _compute_weight_gradient, (g, 1), (x, 1))
    dw = _flatten_to_matrix(g.transpose(0, 2, 3, 1), 3).T @ _make_patch_matrix(x, window)
    return dw.reshape(g.shape[1], x.shape[1], *window.size)


def _compute_bias_vjp(g: Value, out: Value, x: Value, w: Value, b: Value, window: Window) -> Value:
    return total(g, (0, 2, 3), False)


conv2d = Op(
    "conv2d",
    _convolve,
    lambda g, out, x, w, b, window: conv2d_input_gradient(g, w, window, x.shape),
    lambda g, out, x, w, b, window: conv2d_weight_gradient(g, x, window),
    _compute_bias_vjp,
)
conv2d_input_gradient: Op = Op(
    "conv2d_input_gradient",
    _compute_input_gradient,
    lambda h, out, g, w, window, shape: conv2d(h, w, None, window),
    lambda h, out, g, w, window, shape: conv2d_weight_gradient(g, h, window),
)
conv2d_weight_gradient: Op = Op(
    "conv2d_weight_gradient",
    _compute_weight_gradient,
    lambda h, out, g, x, window: conv2d(x, h, None, window),
    lambda h, out, g, x, window: conv2d_input_gradient(g, h, window, x.shape),
)
