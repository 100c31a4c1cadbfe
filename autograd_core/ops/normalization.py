"""Normalization ops. In batch norm, channels are on axis 1, and their moments have shape (1, C, 1, ...)."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from autograd_core.backends.dispatch import (
    can_use_cpu_kernel,
    cpu_kernels,
    fuse_elementwise,
    fused_on_gpu,
    try_kernel,
    tuned,
)
from autograd_core.op import Family, Op, Tracer, Value
from autograd_core.ops.elementwise import fused_mul, rsqrt
from autograd_core.ops.indexing import concatenate
from autograd_core.ops.rowwise import MIN_KERNEL_SIZE, apply_rowwise
from autograd_core.ops.shapes import Axes, Shape, make_identity_terms, reshape, total

Layout = tuple[int, int, int]  # per sample: group count, channels per group, elements per channel

normalize = Op(
    "normalize",
    lambda x, mean, scale, shift: (x - mean) * scale + shift,
    lambda g, out, x, mean, scale, shift: g * scale,
    lambda g, out, x, mean, scale, shift: -g * scale,
    lambda g, out, x, mean, scale, shift: g * (x - mean),
    lambda g, out, x, mean, scale, shift: g,
    family=Family.ELEMENTWISE,
)


@lru_cache(maxsize=256)
def _get_reduction_axes_and_count(shape: Shape) -> tuple[Axes, int]:
    """Return all axes except the channel axis, and the number of elements per channel."""
    return (0, *range(2, len(shape))), shape[0] * math.prod(shape[2:])


def _compute_channel_means(
    make_terms: Callable[..., tuple[Value, ...]], term_count: int, x: Value, *others: Value
) -> list[Value]:
    """Return the per-channel mean of each term of `make_terms(x, *others)`. Large arrays use one fused kernel."""
    axes, count = _get_reduction_axes_and_count(x.shape)
    sums = (
        try_kernel(cpu_kernels.reduce_sums, make_terms, (x, *others), axes, term_count)
        if can_use_cpu_kernel((x, *others), 2048)
        else None
    )
    return [summed / count for summed in sums or [total(term, axes, True) for term in make_terms(x, *others)]]


@fused_on_gpu()
def compute_moments(x: Value) -> tuple[Value, Value]:
    """Return each channel's mean and biased variance. Subtracting the mean first keeps a small variance accurate."""
    (mean,) = _compute_channel_means(make_identity_terms, 1, x)
    (variance,) = _compute_channel_means(_make_variance_terms, 1, x, mean)
    return mean, variance


def _make_variance_terms(x: Value, mean: Value) -> tuple[Value]:
    return ((x - mean) * (x - mean),)


def _make_gradient_terms(g: Value, x: Value, mean: Value) -> tuple[Value, Value]:
    return g, g * (x - mean)


_normalize = fuse_elementwise(normalize.forward)
_compute_input_gradient = fuse_elementwise(
    lambda g, x, mean, g_mean, slope, scale: (g - g_mean - (x - mean) * slope) * scale
)


def _compute_batch_norm_vjp(
    g: Value, out: Value, x: Value, weight: Value, bias: Value, mean: Value, variance: Value, eps: float
) -> list[Value]:
    # For a Tensor, the saved moments are constants, but higher derivatives need them as functions of x.
    if isinstance(x, Tracer) and type(mean) is not type(x):
        mean, variance = compute_moments(x)
    return _compute_batch_norm_gradients(g, x, weight, mean, variance, eps)


@fused_on_gpu()
def _compute_batch_norm_gradients(
    g: Value, x: Value, weight: Value, mean: Value, variance: Value, eps: float
) -> list[Value]:
    inverse_std = rsqrt(variance + eps)
    g_mean, covariance = _compute_channel_means(_make_gradient_terms, 2, g, x, mean)
    count = _get_reduction_axes_and_count(x.shape)[1]
    scale = weight.reshape(mean.shape) * inverse_std
    dx = _compute_input_gradient(g, x, mean, g_mean, covariance * inverse_std * inverse_std, scale)
    return [dx, (covariance * inverse_std * count).reshape(-1), (g_mean * count).reshape(-1)]


@fused_on_gpu()
def _compute_batch_norm(x: Value, weight: Value, bias: Value, mean: Value, variance: Value, eps: float) -> Value:
    return _normalize(x, mean, weight.reshape(mean.shape) * rsqrt(variance + eps), bias.reshape(mean.shape))


# `mean` and `variance` must be `compute_moments(x)`. The caller computes them, as its running statistics need them too.
batch_norm = Op("batch_norm", _compute_batch_norm, joint_vjp=_compute_batch_norm_vjp)


def _reshape_per_channel(x: Value, values: Value) -> Value:
    return values.reshape((1, x.shape[1]) + (1,) * (x.ndim - 2))


def _compute_fixed_norm_vjp(
    g: Value, out: Value, x: Value, w: Value, b: Value, mean: Value, variance: Value, eps: float
) -> Any:
    inverse_std, count = rsqrt(variance + eps), _get_reduction_axes_and_count(x.shape)[1]
    g_sum, product_sum = (
        channel_mean.reshape(-1) * count
        for channel_mean in _compute_channel_means(_make_gradient_terms, 2, g, x, _reshape_per_channel(x, mean))
    )
    return [fused_mul(g, _reshape_per_channel(x, w * inverse_std)), product_sum * inverse_std, g_sum]


# Batch norm in evaluation mode: `mean` and `variance` are constants of shape (C,).
fixed_norm = Op(
    "fixed_norm",
    lambda x, w, b, mean, variance, eps: _compute_batch_norm(
        x, w, b, _reshape_per_channel(x, mean), _reshape_per_channel(x, variance), eps
    ),
    joint_vjp=_compute_fixed_norm_vjp,
)


def _compute_standardized(mean: Value, x: Value, eps: float, centered: float) -> tuple[Value, Value]:
    deviation = x - centered * mean(x)
    inverse_std = rsqrt(mean(deviation * deviation) + eps)
    return deviation * inverse_std, inverse_std


def _standardize_rows(mean: Value, x: Value, eps: float, centered: float) -> list[Value]:
    return [_compute_standardized(mean, x[0], eps, centered)[0]]


def _compute_standardize_vjp(mean: Value, g: Value, x: Value, eps: float, centered: float) -> list[Value]:
    y, inverse_std = _compute_standardized(mean, x[0], eps, centered)
    return [(g[0] - centered * mean(g[0]) - y * mean(g[0] * y)) * inverse_std]


# Scales each row to mean 0 and variance 1 if `centered` is 1, or to a mean square of 1 (RMS norm) if it is 0.
standardize = Op(
    "standardize",
    lambda x, eps, centered: apply_rowwise(_standardize_rows, x.shape[-1], x, eps, centered),
    lambda g, out, x, eps, centered: apply_rowwise(_compute_standardize_vjp, x.shape[-1], g, x, eps, centered),
)


def _reshape_by_channel(x: Value, layout: Layout) -> Value:
    return reshape(x, (-1, layout[0] * layout[1], layout[2]))


def _reshape_by_group(x: Value, layout: Layout) -> Value:
    return reshape(x, (-1, layout[1] * layout[2]))


@tuned(cpu_kernels.layer_norm_forward, MIN_KERNEL_SIZE)
def _compute_layer_norm(x: Value, w: Value, b: Value, layout: Layout, eps: float, centered: float) -> Value:
    scaled = _reshape_by_channel(standardize(_reshape_by_group(x, layout), eps, centered), layout) * reshape(w, (-1, 1))
    return reshape(scaled if b is None else scaled + reshape(b, (-1, 1)), x.shape)


@tuned(cpu_kernels.layer_norm_backward, MIN_KERNEL_SIZE)
def _compute_packed_layer_norm_gradients(
    g: Value, x: Value, w: Value, layout: Layout, eps: float, centered: float
) -> Value:
    """Return the gradients of x, the weight and the bias, flattened and concatenated."""
    rows, g = _reshape_by_group(x, layout), _reshape_by_channel(g, layout)
    dx = apply_rowwise(
        _compute_standardize_vjp, rows.shape[1], _reshape_by_group(g * reshape(w, (-1, 1)), layout), rows, eps, centered
    )
    y = _reshape_by_channel(standardize(rows, eps, centered), layout)
    gradients = reshape(dx, (-1,)), total(g * y, (0, 2), False), total(g, (0, 2), False)
    return concatenate(0, tuple(map(len, gradients)), *gradients)


def _compute_layer_norm_vjp(g: Value, out: Value, x: Value, w: Value, b: Value, *static_args: Value) -> list[Value]:
    return _split_layer_norm_gradients(g, x, w, *static_args)


@fused_on_gpu()
def _split_layer_norm_gradients(g: Value, x: Value, w: Value, *static_args: Value) -> list[Value]:
    packed, size = _compute_packed_layer_norm_gradients(g, x, w, *static_args), math.prod(x.shape)
    parameter_gradients = (packed[size:] + 0).reshape((2, *w.shape))  # a copy, since views would keep `packed` alive
    return [packed[:size].reshape(x.shape), parameter_gradients[0], parameter_gradients[1]]


# `standardize` over each group of each sample, followed by a per-channel scale and shift.
layer_norm = Op("layer_norm", _compute_layer_norm, joint_vjp=_compute_layer_norm_vjp)
