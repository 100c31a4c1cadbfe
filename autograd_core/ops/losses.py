"""Losses that would be less accurate or much slower as compositions of other ops."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.dispatch import can_use_cpu_kernel, cpu_kernels, fuse_elementwise, try_kernel, tuned
from autograd_core.op import Family, Op, Value
from autograd_core.ops.activations import relu, sigmoid, softplus
from autograd_core.ops.elementwise import clamp_max, clamp_min, log, log1p, where
from autograd_core.ops.rowwise import MIN_KERNEL_SIZE
from autograd_core.ops.shapes import total
from autograd_core.ops.softmax import make_label_mask


def _compute_clamped_logs(p: Value) -> tuple[Value, Value]:
    """Return log p and log(1 - p), each clamped to at least -100, as in PyTorch."""
    return clamp_min(log(p), -100), clamp_min(log1p(-p), -100)


def _compute_binary_cross_entropy(p: Value, y: Value) -> Value:
    log_positive, log_negative = _compute_clamped_logs(p)
    return (y - 1) * log_negative - y * log_positive


binary_cross_entropy = Op(
    "binary_cross_entropy",
    _compute_binary_cross_entropy,
    lambda g, out, p, y: g * (p - y) / clamp_min(p * (1 - p), 1e-12),
    lambda g, out, p, y: g * (_compute_clamped_logs(p)[1] - _compute_clamped_logs(p)[0]),
    family=Family.ELEMENTWISE,
)
# -y·log p - (1 - y)·log(1 - p) for p = sigmoid(s), in a form that is stable for large logits s.
logistic_loss = Op(
    "logistic_loss",
    lambda s, y: np.maximum(s, 0) - s * y + softplus(-np.abs(s)),
    lambda g, out, s, y: g * (sigmoid(s) - y),
    lambda g, out, s, y: -g * s,
    family=Family.ELEMENTWISE,
)
huber = Op(
    "huber",
    lambda d, delta: np.where(np.abs(d) < delta, 0.5 * d * d, delta * (np.abs(d) - 0.5 * delta)),
    lambda g, out, d, delta: g * clamp_max(clamp_min(d, -delta), delta),
    family=Family.ELEMENTWISE,
)


def _compute_relative_entropy(log_q: Value, p: Value) -> Value:
    return p * (log(where(p == 0, 1, p)) - log_q)


relative_entropy = Op(
    "relative_entropy",
    _compute_relative_entropy,
    lambda g, out, log_q, p: -g * p,
    lambda g, out, log_q, p: g * (where(p == 0, 0, log(where(p == 0, 1, p)) + 1) - log_q),
    family=Family.ELEMENTWISE,
)
# Omits the constant term. The variance is clamped to at least eps, but its gradient is not zeroed, so it can recover.
gaussian_nll = Op(
    "gaussian_nll",
    lambda d, var, eps: (log(clamp_min(var, eps)) + d * d / clamp_min(var, eps)) / 2,
    lambda g, out, d, var, eps: g * d / clamp_min(var, eps),
    lambda g, out, d, var, eps: g * (1 - d * d / clamp_min(var, eps)) / (2 * clamp_min(var, eps)),
    family=Family.ELEMENTWISE,
)


# The log-density of a Gaussian at distance d from its mean.
normal_log_prob = Op(
    "normal_log_prob",
    lambda d, scale: -0.5 * (d / scale) * (d / scale) - log(scale) - math.log(2 * math.pi) / 2,
    lambda g, out, d, scale: -g * (d / scale) / scale,
    lambda g, out, d, scale: g * ((d / scale) * (d / scale) - 1) / scale,
    family=Family.ELEMENTWISE,
)


class FusedLoss(NamedTuple):
    """An elementwise loss of x and y whose forward function and VJPs each run as one fused kernel."""

    compute_terms: Callable[..., tuple[Value]]
    vjps: list[Callable[..., Value]]


@cache
def make_fused_loss(loss: Op, takes_difference: bool) -> FusedLoss:
    """Return the fused form of `loss(x - y, ...)` if `takes_difference`, else of `loss(x, y, ...)`."""
    x_vjp, y_vjp = (loss.vjps * 2)[:2]

    def make_operands(x: Value, y: Value, *static_args: float) -> tuple[Value, ...]:
        return (x - y, *static_args) if takes_difference else (x, y, *static_args)

    def fuse_vjp(vjp: Any, sign: int) -> Callable[..., Value]:
        return fuse_elementwise(lambda g, *args: vjp(g * sign, None, *make_operands(*args)))

    return FusedLoss(
        lambda *args: (loss(*make_operands(*args)),),
        [fuse_vjp(x_vjp, 1), fuse_vjp(y_vjp, -1 if takes_difference else 1)],
    )


def _compute_mean_loss(x: Value, y: Value, loss: FusedLoss, *static_args: float) -> Value:
    axes = tuple(range(x.ndim))
    sums = (
        try_kernel(cpu_kernels.reduce_sums, loss.compute_terms, (x, y, *static_args), axes)
        if can_use_cpu_kernel((x, y))
        else None
    )
    return total(loss.compute_terms(x, y, *static_args)[0] if sums is None else sums[0], axes, False) / math.prod(
        x.shape
    )


# The mean of a FusedLoss over operands of equal shape. The per-element losses are not stored.
mean_loss = Op(
    "mean_loss",
    _compute_mean_loss,
    lambda g, out, x, y, loss, *static_args: loss.vjps[0](g / math.prod(x.shape), x, y, *static_args),
    lambda g, out, x, y, loss, *static_args: loss.vjps[1](g / math.prod(x.shape), x, y, *static_args),
)


@tuned(cpu_kernels.nll_forward, MIN_KERNEL_SIZE)
def _compute_picked_sum(logits: Value, labels: Value, scale: float, smoothing: float = 0.0) -> Value:
    selected = where(make_label_mask(labels, logits), logits, 0)
    return total(selected + logits * smoothing if smoothing else selected, (0, 1), False) * scale


@tuned(cpu_kernels.nll_backward, MIN_KERNEL_SIZE)
def _compute_picked_sum_gradient(g: Value, logits: Value, labels: Value, smoothing: float) -> Value:
    selected = where(make_label_mask(labels, logits), g, 0)
    return selected + g * smoothing if smoothing else selected


def _compute_margins(logits: Value, labels: Value, margin: float) -> Value:
    is_label = make_label_mask(labels, logits)
    return (logits - (total(where(is_label, logits, 0), (1,), True) - margin)) * ~is_label


@tuned(cpu_kernels.hinge_forward, MIN_KERNEL_SIZE)
def _compute_hinge_sum(logits: Value, labels: Value, scale: float, margin: float) -> Value:
    return total(relu(_compute_margins(logits, labels, margin)), (0, 1), False) * scale


@tuned(cpu_kernels.hinge_backward, MIN_KERNEL_SIZE)
def _compute_hinge_gradient(g: Value, logits: Value, labels: Value, margin: float) -> Value:
    """Return `g` for each logit that violates the margin, and the negated row sum of those for the label's logit."""
    is_label = make_label_mask(labels, logits)
    d_margins = where((_compute_margins(logits, labels, margin) <= 0) | is_label, 0, g)
    return where(is_label, -total(d_margins, (1,), True), d_margins)


# scale·(Σ logits[row, label] + smoothing·Σ logits). `labels` is int64, and is validated by the caller.
picked_sum = Op(
    "picked_sum",
    _compute_picked_sum,
    lambda g, out, logits, labels, scale, smoothing=0.0: _compute_picked_sum_gradient(
        g * scale, logits, labels, smoothing
    ),
    family=Family.LINEAR,
)
# scale·Σ max(0, logit - logits[row, label] + margin) over the other classes. `labels` is as for `picked_sum`.
hinge_sum = Op(
    "hinge_sum",
    _compute_hinge_sum,
    lambda g, out, logits, labels, scale, margin: _compute_hinge_gradient(g * scale, logits, labels, margin),
)
