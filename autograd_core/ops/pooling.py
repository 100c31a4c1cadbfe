"""Max and sum pooling over (N, C, H, W) images that are already padded."""

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.backends.window import Window
from autograd_core.dtypes import int64
from autograd_core.op import Family, Op, Value
from autograd_core.ops.convolution import overlap_add, windows
from autograd_core.ops.elementwise import where
from autograd_core.ops.shapes import Shape, broadcast, cast, reshape

MIN_KERNEL_SIZE = 64  # elements; NumPy is slow on small windows


def _compute_argmax_mask(x: np.ndarray, window: Window) -> np.ndarray:
    """Return a mask of the maximum of each window: the first of equal values, or the first NaN."""
    patches = windows(x, window)
    indices = np.arange(window.size[0] * window.size[1])
    argmax = patches.reshape(*patches.shape[:4], len(indices)).argmax(-1)
    return argmax[..., None, None] == indices.reshape(window.size)


first_maximum = Op("first_maximum", _compute_argmax_mask)


@tuned(cpu_kernels.argmax_pool, MIN_KERNEL_SIZE)
def _find_argmax_offsets(x: np.ndarray, window: Window, width: int) -> np.ndarray:
    """Return the flat offset of each window's first maximum from its first pixel, in an image of this `width`.

    The kernel returns the same integers as floats.
    """
    patches = windows(x, window)
    taps = patches.reshape(*patches.shape[:4], window.size[0] * window.size[1]).argmax(-1)
    return taps // window.size[1] * (window.dilation[0] * width) + taps % window.size[1] * window.dilation[1]


argmax_offsets = Op("argmax_offsets", lambda x, window, width: cast(_find_argmax_offsets(x, window, width), int64))


@tuned(cpu_kernels.argmax_windows)
def find_window_maxima(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return, for each row and each window of column indices in `table`, the index of the first maximum or NaN."""
    return table[np.arange(len(table)), rows.take(table, 1).argmax(-1)]


@tuned(cpu_kernels.max_pool, MIN_KERNEL_SIZE)
def _max_pool(x: np.ndarray, window: Window) -> np.ndarray:
    return windows(x, window).max((4, 5))


@tuned(cpu_kernels.max_unpool, MIN_KERNEL_SIZE)
def _max_unpool(g: Value, x: Value, window: Window) -> Value:
    """Add each window's gradient to the position of its maximum. `compiler/passes/simplify.py` matches this name."""
    return overlap_add(where(first_maximum(x, window), reshape(g, (*g.shape, 1, 1)), 0), window, x.shape)


max_pool2d = Op("max_pool2d", _max_pool, lambda g, out, x, window: _max_unpool(g, x, window))


@tuned(cpu_kernels.sum_pool, MIN_KERNEL_SIZE)
def _sum_pool(x: np.ndarray, window: Window, scale: float) -> np.ndarray:
    return windows(x, window).sum((4, 5)) * scale


@tuned(cpu_kernels.sum_unpool, MIN_KERNEL_SIZE)
def _sum_unpool(g: Value, window: Window, scale: float, shape: Shape) -> Value:
    """Add each window's gradient, times `scale`, to all of its pixels."""
    return overlap_add(broadcast(reshape(g * scale, (*g.shape, 1, 1)), (*g.shape, *window.size)), window, shape)


avg_pool2d = Op(
    "avg_pool2d",
    _sum_pool,
    lambda g, out, x, window, scale: _sum_unpool(g, window, scale, x.shape),
    family=Family.LINEAR,
)
