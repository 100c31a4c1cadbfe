"""Fused layer norm and group norm with their affine transform, one group at a time while it is in the cache.

`mean_factor` is 1 to subtract the mean, or 0 for RMS norm.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Float64Accumulator,
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    ceil_div,
    emit_loop,
    emit_vector_loop,
    fill_inactive_lanes,
    minimum,
    reduce_lanes,
)
from autograd_core.backends.cpu.kernels.copy import copy_array, sum_strided
from autograd_core.backends.cpu.kernels.layout import get_bias_or_zeros, to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count

# Partial sums are added in float64, so the error does not grow with the size.
MAX_PARTIAL_SUM_ROWS, MAX_PARTIAL_SUM_TERMS = 512, 1024


class NormGroup:
    """One group of one sample. Each channel has one weight and `spatial_size` elements (1 unless `is_spatial`)."""

    def __init__(self, index: Int, group_count: Int, channel_count: Int, spatial_size: Int, is_spatial: bool) -> None:
        self.start, self.first_channel = index * channel_count * spatial_size, index % group_count * channel_count
        self.channel_count, self.spatial_size, self.is_spatial = channel_count, spatial_size, is_spatial

    def iterate_runs(self) -> Iterator[tuple[Int, Int, Int]]:
        """Yield (start, length, first channel) for each run in which the weights are constant or contiguous."""
        if not self.is_spatial:
            yield self.start, self.channel_count, self.first_channel
            return
        for channel in emit_loop(self.channel_count):
            yield self.start + channel * self.spatial_size, self.spatial_size, self.first_channel + channel

    def load_weight(self, weights: Pointer, channel: Int, offset: Int, count: LaneCount) -> Vec:
        return weights[channel] if self.is_spatial else weights.load(channel + offset, count)

    def compute_sums(self, sum_count: int, compute_terms: Callable[[Int, Int, Int, LaneCount], list[Vec]]) -> list[Vec]:
        """Return the sums of `compute_terms(position, channel, offset, count)`, broadcast to every lane."""
        totals = [Float64Accumulator() for _ in range(sum_count)]
        for start, length, channel in self.iterate_runs():
            for first in emit_loop(0, length, MAX_PARTIAL_SUM_TERMS):
                partial_sums = [Variable(0.0) for _ in totals]
                for offset, count in emit_vector_loop(first, minimum(first + MAX_PARTIAL_SUM_TERMS, length)):
                    for partial_sum, term in zip(
                        partial_sums, compute_terms(start + offset, channel, offset, count), strict=True
                    ):
                        partial_sum.value = partial_sum.value + fill_inactive_lanes(count, term, 0.0)
                for total, partial_sum in zip(totals, partial_sums):
                    total.add(partial_sum.value)
        return [reduce_lanes(np.add, total.value) for total in totals]

    def compute_mean(self, x: Pointer, inverse_count: Vec) -> Vec:
        return (
            self.compute_sums(1, lambda position, channel, offset, count: [x.load(position, count)])[0] * inverse_count
        )


def _iterate_groups(chunk: Chunk, sizes: tuple[Int, ...], is_spatial: bool) -> Iterator[NormGroup]:
    total_group_count, group_count, channel_count, spatial_size = sizes
    for index in chunk.emit_loop(total_group_count):
        yield NormGroup(index, group_count, channel_count, spatial_size, is_spatial)


@Kernel
def _normalize_groups(
    chunk: Chunk,
    thread: Int,
    x: Pointer,
    w: Pointer,
    b: Pointer,
    out: Pointer,
    inverse_count: Vec,
    eps: Vec,
    mean_factor: Vec,
    *sizes: Int,
    is_spatial: bool,
) -> None:
    for group in _iterate_groups(chunk, sizes, is_spatial):
        mean = mean_factor * group.compute_mean(x, inverse_count)
        (squares,) = group.compute_sums(1, lambda i, _, __, count: [(x.load(i, count) - mean) ** 2])  # noqa: B023
        inverse_std = (squares * inverse_count + eps) ** -0.5
        for start, length, channel in group.iterate_runs():
            for offset, count in emit_vector_loop(0, length):
                scale, shift = (group.load_weight(weights, channel, offset, count) for weights in (w, b))
                out.store(start + offset, (x.load(start + offset, count) - mean) * inverse_std * scale + shift, count)


@Kernel
def _compute_norm_gradients(
    chunk: Chunk,
    thread: Int,
    g: Pointer,
    x: Pointer,
    w: Pointer,
    dx: Pointer,
    partials: Pointer,
    inverse_count: Vec,
    eps: Vec,
    mean_factor: Vec,
    *sizes: Int,
    is_spatial: bool,
) -> None:
    """partials[chunk] has the weight gradients, then the bias gradients."""
    _, group_count, channel_count, _ = sizes
    weight_count = group_count * channel_count
    chunk_sums = partials + chunk * 2 * weight_count
    chunk_sums.fill_zeros(0, 2 * weight_count)

    def compute_terms(position: Int, channel: Int, offset: Int, count: LaneCount) -> list[Vec]:
        deviation = x.load(position, count) - mean
        dy = g.load(position, count) * group.load_weight(w, channel, offset, count)
        return [deviation * deviation, dy, dy * deviation]

    for group in _iterate_groups(chunk, sizes, is_spatial):
        mean = mean_factor * group.compute_mean(x, inverse_count)
        variance, dy_mean, covariance = (
            accumulator * inverse_count for accumulator in group.compute_sums(3, compute_terms)
        )
        inverse_std = (variance + eps) ** -0.5
        shift, slope = mean_factor * dy_mean, covariance * inverse_std
        for start, length, channel in group.iterate_runs():
            targets = (chunk_sums + channel, chunk_sums + (weight_count + channel))
            accumulators = (Variable(0.0), Variable(0.0))
            for offset, count in emit_vector_loop(0, length):
                y, grad = (x.load(start + offset, count) - mean) * inverse_std, g.load(start + offset, count)
                dy = grad * group.load_weight(w, channel, offset, count)
                dx.store(start + offset, (dy - shift - y * slope) * inverse_std, count)
                for target, accumulator, term in zip(targets, accumulators, (grad * y, grad)):
                    if is_spatial:
                        accumulator.value = accumulator.value + fill_inactive_lanes(count, term, 0.0)
                    else:
                        target.accumulate(offset, term, count)
            for target, accumulator in zip(targets, accumulators) if is_spatial else ():
                target.store_scalar(0, target[0] + reduce_lanes(np.add, accumulator.value))


@lru_cache(maxsize=256)
def _plan_normalization(
    size: int, group_count: int, channel_count: int, spatial_size: int
) -> tuple[int, float, tuple[int, ...]]:
    """Return the chunk count, the reciprocal of the group size, and the kernels' sizes."""
    total_group_count = size // (channel_count * spatial_size)
    chunk_count = max(
        choose_chunk_count(size, 8192, total_group_count),
        ceil_div(total_group_count // group_count, MAX_PARTIAL_SUM_ROWS),
    )
    return chunk_count, total_group_count / size, (total_group_count, group_count, channel_count, spatial_size)


def layer_norm_forward(
    x: np.ndarray, w: np.ndarray, b: Any, layout: tuple[int, ...], eps: float, mean_factor: float
) -> np.ndarray:
    (chunk_count, inverse_count, sizes), out = _plan_normalization(x.size, *layout), empty(x.shape, x.dtype)
    arrays = to_row_major(x), to_row_major(w), get_bias_or_zeros(b, w.size, w.dtype), out
    _normalize_groups(x.dtype, chunk_count, *arrays, inverse_count, eps, mean_factor, *sizes, is_spatial=layout[2] > 1)
    return out


def layer_norm_backward(
    g: np.ndarray, x: np.ndarray, w: np.ndarray, layout: tuple[int, ...], *static_arguments: float
) -> np.ndarray:
    """Return the gradients of `x`, the weights and the biases, concatenated in one flat array."""
    chunk_count, inverse_count, sizes = _plan_normalization(x.size, *layout)
    out = empty((x.size + 2 * w.size,), x.dtype)
    partials = out[x.size :] if chunk_count == 1 else empty((chunk_count, 2 * w.size), x.dtype)
    arrays = to_row_major(g), to_row_major(x), to_row_major(w), out, partials
    _compute_norm_gradients(
        x.dtype, chunk_count, *arrays, inverse_count, *static_arguments, *sizes, is_spatial=layout[2] > 1
    )
    if chunk_count > 1:
        copy_array(out[x.size :], sum_strided(partials, (0,))[0])
    return out
