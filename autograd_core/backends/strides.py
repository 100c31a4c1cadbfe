"""The memory order and strides of dense arrays."""

import math
from functools import lru_cache

import numpy as np


def get_memory_order(array: np.ndarray) -> tuple[int, ...]:
    """Return the axes of `array` from the largest stride to the smallest."""
    return compute_memory_order(array.shape, array.strides)


@lru_cache(maxsize=1024)
def compute_memory_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    # Axes of size 1 and broadcast axes keep their positions.
    strided_axes = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    sorted_axes = iter(sorted(strided_axes, key=lambda axis: -abs(strides[axis])))
    return tuple(next(sorted_axes) if axis in strided_axes else axis for axis in range(len(shape)))


@lru_cache(maxsize=1024)
def compute_dense_strides(shape: tuple[int, ...], itemsize: int, order: tuple[int, ...]) -> tuple[int, ...]:
    """Return the strides of a dense array whose axes are stored in `order`, outermost first."""
    return tuple(itemsize * math.prod(shape[a] for a in order[order.index(axis) + 1 :]) for axis in range(len(shape)))
