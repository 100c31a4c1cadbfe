"""Activation functions x = σ(s), where s is the pre-activation. Each VJP is dl/ds = dl/dx ⊙ σ'(s)."""

import math

import numpy as np

from autograd_core.op import Family, Op, Value
from autograd_core.ops.elementwise import define_float_op, elementwise, erfc, exp, where
from autograd_core.ops.rowwise import apply_rowwise

sigmoid = define_float_op(
    "sigmoid",
    lambda s: 1 / (1 + np.exp(-s)),
    lambda s: 1 / (1 + math.exp(-s)),
    lambda g, x, s: g * x * (1 - x),
    doc="""Return the logistic function σ(x) = 1 / (1 + e⁻ˣ), whose derivative is σ(x)·(1 - σ(x)).

    Example:
        >>> x = ag.tensor([0.0, 2.0], requires_grad=True)
        >>> y = x.sigmoid()
        >>> y.detach()
        tensor([0.5   , 0.8808])
        >>> y.sum().backward()
        >>> x.grad
        tensor([0.25 , 0.105])
    """,
)
tanh = define_float_op(
    "tanh",
    np.tanh,
    math.tanh,
    lambda g, x, s: g * (1.0 - x * x),
    doc="""Return the hyperbolic tangent (eˣ - e⁻ˣ) / (eˣ + e⁻ˣ), whose derivative is 1 - tanh²(x).

    Example:
        >>> x = ag.tensor([0.0, 1.0], requires_grad=True)
        >>> y = x.tanh()
        >>> y.detach()
        tensor([0.    , 0.7616])
        >>> y.sum().backward()
        >>> x.grad
        tensor([1.  , 0.42])
    """,
)
relu = elementwise(
    "relu",
    lambda s: np.maximum(s, 0),
    lambda g, x, s: where(x <= 0, 0, g),
    scalar=lambda s: 0.0 if s <= 0 else s,
    doc="""Return max(x, 0), whose derivative is 1 where x > 0 and 0 elsewhere.

    Example:
        >>> x = ag.tensor([-1.0, 0.0, 2.0], requires_grad=True)
        >>> y = x.relu()
        >>> y.detach()
        tensor([0., 0., 2.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([0., 0., 1.])
    """,
)

leaky_relu = elementwise(
    "leaky_relu",
    lambda s, negative_slope=0.01: np.where(s > 0, s, s * negative_slope),
    lambda g, x, s, slope: where(s > 0, g, g * slope),
    lambda g, x, s, slope: where(s > 0, 0, g * s),
    real=True,
    doc="""Return s where s > 0, and negative_slope·s elsewhere.

    The derivative is 1 where s > 0, and negative_slope elsewhere.

    Example:
        >>> x = ag.tensor([-2.0, 3.0], requires_grad=True)
        >>> y = x.leaky_relu(0.1)
        >>> y.detach()
        tensor([-0.2,  3. ])
        >>> y.sum().backward()
        >>> x.grad
        tensor([0.1, 1. ])
    """,
)
elu = elementwise(
    "elu",
    lambda s, alpha=1.0: np.where(s > 0, s, alpha * np.expm1(s)),
    lambda g, x, s, alpha: where(s > 0, g, g * (x + alpha)),
    real=True,
    doc="""Return s where s > 0, and alpha·(eˢ - 1) elsewhere.

    The derivative is 1 where s > 0, and alpha·eˢ elsewhere.
    """,
)
softplus = elementwise(
    "softplus",
    lambda s: np.maximum(s, 0) + np.log1p(np.exp(-np.abs(s))),
    lambda g, x, s: g * sigmoid(s),
    real=True,
    doc="Return log(1 + eˣ), without overflow; the derivative is sigmoid(x).",
)
log_sigmoid = elementwise(
    "log_sigmoid",
    lambda s: np.minimum(s, 0) - np.log1p(np.exp(-np.abs(s))),
    lambda g, x, s: g * sigmoid(-s),
    real=True,
    doc="Return log(sigmoid(x)), accurately even where sigmoid(x) underflows; the derivative is sigmoid(-x).",
)
# The derivative also equals e^(x - out), but that form loses precision where x is large, because `out` is rounded.
logaddexp = define_float_op(
    "logaddexp",
    np.logaddexp,
    None,
    lambda g, out, x, y: g * sigmoid(x - y),
    lambda g, out, x, y: g * sigmoid(y - x),
    doc="""Return log(exp(x) + exp(other)), without overflow.

    The partial derivatives are sigmoid(x - other) and sigmoid(other - x).
    """,
)


def _compute_silu_derivative(s: Value) -> Value:
    gate = sigmoid(s)
    return gate * (1 + s * (1 - gate))


silu = elementwise(
    "silu",
    lambda s: s * sigmoid(s),
    lambda g, x, s: g * _compute_silu_derivative(s),
    real=True,
    doc="Return x·σ(x), where σ is the sigmoid; the derivative is σ(x)·(1 + x·(1 - σ(x))).",
)


def _compute_normal_cdf(s: Value) -> Value:
    return 0.5 * erfc(s * -math.sqrt(0.5))


def _compute_normal_pdf(s: Value) -> Value:
    z = s * -math.sqrt(0.5)  # the same argument as in the CDF, so that a fused erfc reuses this exponential
    return exp(-z * z) * (2 * math.pi) ** -0.5


gelu = Op(
    "gelu",
    lambda s: s * _compute_normal_cdf(s),
    lambda g, x, s: g * (_compute_normal_cdf(s) + s * _compute_normal_pdf(s)),
    family=Family.ELEMENTWISE,
    real=True,
)


def _compute_gelu_gate(s: Value) -> Value:
    return sigmoid(math.sqrt(8 / math.pi) * s * (1 + 0.044715 * s * s))


def _compute_gelu_tanh_derivative(s: Value) -> Value:
    gate = _compute_gelu_gate(s)
    return gate * (1 + (1 - gate) * math.sqrt(8 / math.pi) * s * (1 + 3 * 0.044715 * s * s))


gelu_tanh = Op(
    "gelu_tanh",
    lambda s: s * _compute_gelu_gate(s),
    lambda g, x, s: g * _compute_gelu_tanh_derivative(s),
    family=Family.ELEMENTWISE,
    real=True,
)
nan_to_num = Op(
    "nan_to_num",
    lambda s, nan, high, low: np.where(s != s, nan, np.where(s == math.inf, high, np.where(s == -math.inf, low, s))),
    lambda g, x, s, nan, high, low: where(x == s, g, 0),
    family=Family.ELEMENTWISE,
)

# `mask` is 1 or 0. It multiplies instead of selecting, so that a NaN propagates even where it is dropped.
dropout = Op(
    "dropout",
    lambda s, mask, scale: s * mask * scale,
    lambda g, x, s, mask, scale: g * mask * scale,
    family=Family.ELEMENTWISE,
)

# At a non-differentiable point, each of these VJPs agrees with PyTorch's.
hardtanh = elementwise(
    "hardtanh",
    lambda s, min_val=-1.0, max_val=1.0: np.minimum(np.maximum(s, min_val), max_val),
    lambda g, x, s, min_val, max_val: where(x <= min_val, 0, where(x >= max_val, 0, g)),
    real=True,
    doc="Return s clamped to [min_val, max_val]; unlike that of `clamp`, the derivative is 0 at the bounds.",
)
hardsigmoid = elementwise(
    "hardsigmoid",
    lambda s: np.minimum(np.maximum(s + 3, 0), 6) / 6,
    lambda g, x, s: where(abs(s) < 3, g / 6, 0),
    real=True,
    doc="Return (s + 3) / 6 clamped to [0, 1], a piecewise linear approximation of the sigmoid.",
)
hardswish = elementwise(
    "hardswish",
    lambda s: s * np.minimum(np.maximum(s + 3, 0), 6) / 6,
    lambda g, x, s: where(s <= -3, 0, where(s < 3, g * (s / 3 + 0.5), g)),
    real=True,
    doc="Return s·hardsigmoid(s), a piecewise polynomial approximation of `silu`.",
)


def _compute_mish_derivative(s: Value) -> Value:
    gate = tanh(softplus(s))
    return gate + s * (1 - gate * gate) * sigmoid(s)


mish = elementwise(
    "mish",
    lambda s: s * tanh(softplus(s)),
    lambda g, x, s: g * _compute_mish_derivative(s),
    real=True,
    doc="Return s·tanh(softplus(s)).",
)
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., 2017
selu = elementwise(
    "selu",
    lambda s: SELU_SCALE * elu(s, SELU_ALPHA),
    lambda g, x, s: g * where(s > 0, SELU_SCALE, x + SELU_SCALE * SELU_ALPHA),
    real=True,
    doc="Return 1.0507·elu(s, 1.6733), which preserves a mean of 0 and a variance of 1.",
)
celu = elementwise(
    "celu",
    lambda s, alpha=1.0: np.where(s > 0, s, alpha * np.expm1(s / alpha)),
    lambda g, x, s, alpha: where(s > 0, g, g * (x / alpha + 1)),
    real=True,
    doc="Return s where s > 0, and alpha·(exp(s / alpha) - 1) elsewhere.",
)
hardshrink = elementwise(
    "hardshrink",
    lambda s, lambd=0.5: np.where(np.abs(s) <= lambd, 0, s),
    lambda g, x, s, lambd: where(abs(s) <= lambd, 0, g),
    real=True,
    doc="Return 0 where abs(s) <= lambd, and s elsewhere.",
)
softshrink = elementwise(
    "softshrink",
    lambda s, lambd=0.5: s - np.minimum(np.maximum(s, -lambd), lambd),
    lambda g, x, s, lambd: where(abs(s) <= lambd, 0, g),
    real=True,
    doc="Return s moved toward 0 by lambd, and 0 where abs(s) <= lambd.",
)
threshold = elementwise(
    "threshold",
    lambda s, threshold=0.0, value=0.0: np.where(s <= threshold, value, s),
    lambda g, x, s, threshold, value: where(s <= threshold, 0, g),
    doc="Return `value` where s <= threshold, and s elsewhere.",
)


def _compute_rowwise_glu(mean: Value, halves: Value) -> list[Value]:
    return [halves[0] * sigmoid(halves[1])]


def _compute_rowwise_glu_vjp(mean: Value, g: Value, halves: Value) -> list[Value]:
    gate = sigmoid(halves[1])
    return [g[0] * gate, g[0] * halves[0] * gate * (1 - gate)]


# a·sigmoid(b), where a and b are the two halves of the last axis.
glu = Op(
    "glu",
    lambda x: apply_rowwise(_compute_rowwise_glu, x.shape[-1] // 2, x),
    lambda g, out, x: apply_rowwise(_compute_rowwise_glu_vjp, x.shape[-1] // 2, g, x),
)
