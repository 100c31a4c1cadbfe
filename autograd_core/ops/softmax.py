"""Softmax, log-softmax, logsumexp, and the cross-entropy of logits and labels."""

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, fuse_elementwise, fused_on_gpu, tuned
from autograd_core.op import Family, Op, Value
from autograd_core.ops.elementwise import exp, fused_div, fused_mul
from autograd_core.ops.rowwise import apply_rowwise
from autograd_core.ops.shapes import Axes, reshape, total

MIN_KERNEL_SIZE = 64  # elements; NumPy needs six passes, and is slow along short rows


_compute_shifted_exp = fuse_elementwise(lambda x, maximum: np.exp(x - maximum))
_multiply_centered = fuse_elementwise(lambda p, g, mean: p * (g - mean))


def _compute_maximum(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.maximum.reduce(x, axes, keepdims=True, initial=-np.inf)


@fused_on_gpu()
def _compute_logsumexp(x: np.ndarray, axes: Axes) -> np.ndarray:
    maximum = _compute_maximum(x, axes)
    maximum = np.where(np.isinf(maximum), 0, maximum)
    return maximum + np.log(total(_compute_shifted_exp(x, maximum), axes, True))


@tuned(cpu_kernels.softmax, MIN_KERNEL_SIZE)
def _compute_softmax(x: np.ndarray, axes: Axes) -> np.ndarray:
    exponentials = _compute_shifted_exp(x, _compute_maximum(x, axes))  # shifting prevents overflow and cancels out
    return fused_div(exponentials, total(exponentials, axes, True))


@tuned(cpu_kernels.log_softmax, MIN_KERNEL_SIZE)
def _compute_log_softmax(x: np.ndarray, axes: Axes) -> np.ndarray:
    shifted = x - _compute_maximum(x, axes)
    return shifted - np.log(total(np.exp(shifted), axes, True))


def _compute_rowwise_softmax_vjp(mean: Value, g: Value, p: Value, width: float) -> list[Value]:
    return [p[0] * (g[0] - width * mean(g[0] * p[0]))]


def _compute_softmax_vjp(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    if axes == (out.ndim - 1,) and out.shape[-1]:
        return apply_rowwise(_compute_rowwise_softmax_vjp, out.shape[-1], g, out, out.shape[-1])
    return _multiply_centered(out, g, total(fused_mul(g, out), axes, True))


_multiply_by_softmax = fuse_elementwise(lambda g, x, log_sum: g * exp(x - log_sum))
_subtract_scaled_softmax = fuse_elementwise(lambda g, log_p, g_sum: g - exp(log_p) * g_sum)


def _compute_logsumexp_vjp(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    if type(out) is np.ndarray and np.abs(out).max(initial=0) < 100:  # faster, but imprecise for a large `out`
        return _multiply_by_softmax(g, x, out)
    return g * softmax(x, axes)


logsumexp = Op(
    "logsumexp",
    _compute_logsumexp,
    _compute_logsumexp_vjp,
    family=Family.REDUCTION,
    real=True,
    doc="""Return log Σ eˣ over `dim`, without overflow; the gradient is softmax(x).

    Example:
        >>> ag.tensor([100.0, 100.0]).logsumexp(0)
        tensor(100.6931)
    """,
)
softmax = Op(
    "softmax",
    _compute_softmax,
    _compute_softmax_vjp,
    family=Family.SLICEWISE,
    real=True,
    doc="""Return the probabilities p = eˣ / Σ eˣ along `dim`.

    The derivative of pᵢ with respect to xⱼ is pᵢ·(δᵢⱼ - pⱼ).

    Example:
        >>> x = ag.tensor([1.0, 2.0, 3.0], requires_grad=True)
        >>> y = x.softmax(0)
        >>> y.detach()
        tensor([0.09  , 0.2447, 0.6652])
        >>> y[0].backward()
        >>> x.grad
        tensor([ 0.0819, -0.022 , -0.0599])
    """,
)
log_softmax = Op(
    "log_softmax",
    _compute_log_softmax,
    lambda g, out, x, axes: _subtract_scaled_softmax(g, out, total(g, axes, True)),
    family=Family.SLICEWISE,
    real=True,
    doc="""Return x - log Σ eˣ along `dim`, accurately even where softmax(x) underflows to 0.

    The derivative of output i with respect to xⱼ is δᵢⱼ - softmax(x)ⱼ.

    Example:
        >>> x = ag.tensor([1.0, 2.0, 3.0], requires_grad=True)
        >>> y = x.log_softmax(0)
        >>> y.detach()
        tensor([-2.4076, -1.4076, -0.4076])
        >>> y[0].backward()
        >>> x.grad
        tensor([ 0.91  , -0.2447, -0.6652])
    """,
)


def make_label_mask(labels: Value, logits: Value) -> Value:
    """Return a boolean mask with the shape of `logits` that is True at each row's label."""
    return labels[:, None] == np.arange(logits.shape[1])


@tuned(cpu_kernels.cross_entropy_forward, MIN_KERNEL_SIZE)
def _compute_cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -_compute_log_softmax(logits, (1,))[np.arange(len(labels)), labels]


@tuned(cpu_kernels.cross_entropy_backward, MIN_KERNEL_SIZE)
def _compute_cross_entropy_gradient(scale: Value, logits: Value, labels: np.ndarray) -> Value:
    return (softmax(logits, (1,)) - make_label_mask(labels, logits)) * scale


# The mean over the rows of -log softmax(logits)[label]. `labels` is contiguous int64, and is validated by the caller.
cross_entropy = Op(
    "cross_entropy",
    fused_on_gpu()(lambda logits, labels: total(_compute_cross_entropy(logits, labels), (0,), False) / len(labels)),
    lambda g, out, logits, labels: _compute_cross_entropy_gradient(g / len(labels), logits, labels),
)
# The same for each row.
cross_entropy_rows = Op(
    "cross_entropy_rows",
    _compute_cross_entropy,
    lambda g, out, logits, labels: _compute_cross_entropy_gradient(reshape(g, (len(labels), 1)), logits, labels),
)
