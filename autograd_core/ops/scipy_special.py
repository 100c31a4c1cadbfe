"""Elementwise ops whose values come from `scipy.special`. `ag.special` validates their arguments and publishes them.

The operands that have a VJP come first, so an order or a shape parameter comes last, unlike in SciPy.
"""

import math
from collections.abc import Callable

import numpy as np

from autograd_core.backends.dispatch import computed_on_host
from autograd_core.op import NUMBER_TYPES, VJP, Family, Op, Value
from autograd_core.ops.elementwise import cos, digamma, exp, lgamma, log, minimum, power, sign, where

SQRT_2PI = math.sqrt(2 * math.pi)


def _call_scipy(name: str, *arguments: Value) -> Value:
    """Return `scipy.special.<name>(*arguments)` in the dtype of the array arguments."""
    import scipy.special

    out = getattr(scipy.special, name)(*arguments)
    dtype = next((x.dtype for x in arguments if hasattr(x, "dtype")), out.dtype)
    return out if out.dtype == dtype else out.astype(dtype)


def _define_op(name: str, forward: Callable[..., Value], *vjps: VJP) -> Op:
    return Op(name, computed_on_host(forward), *vjps, family=Family.ELEMENTWISE, real=True)


# The gamma function and its relatives

gamma: Op = _define_op("gamma", lambda x: _call_scipy("gamma", x), lambda g, out, x: g * out * digamma(x))
gammasgn = _define_op("gammasgn", lambda x: _call_scipy("gammasgn", x), lambda g, out, x: where(False, g, 0))


def _compute_rgamma_vjp(g: Value, out: Value, x: Value) -> Value:
    """At the poles of Γ, -out·ψ(x) is 0·inf. So x < 0.5 uses the reflection 1/Γ(x) = Γ(1 - x)·sin(πx) / π."""
    is_reflected = x < 0.5
    z = where(is_reflected, 1 - x, x)
    return g * (where(is_reflected, gamma(z) * cos(math.pi * x), 0) - out * digamma(z))


rgamma = _define_op("rgamma", lambda x: _call_scipy("rgamma", x), _compute_rgamma_vjp)
beta = _define_op(
    "beta",
    lambda a, b: _call_scipy("beta", a, b),
    lambda g, out, a, b: g * out * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * out * (digamma(b) - digamma(a + b)),
)
betaln = _define_op(
    "betaln",
    lambda a, b: _call_scipy("betaln", a, b),
    lambda g, out, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * (digamma(b) - digamma(a + b)),
)
# `asarray` keeps `explain` from tracing into SciPy, where it would find a private ufunc.
zeta: Op = _define_op(
    "zeta",
    lambda q, s: _call_scipy("zeta", s, np.asarray(q)),
    lambda g, out, q, s: g * where(s > 1, -s * zeta(q, s + 1), math.nan),
)


def _compute_density(log_scale: Value, *factors: tuple[Value, Value]) -> Value:
    """Return exp(log_scale)·∏ baseᵉˣᵖᵒⁿᵉⁿᵗ for the (base, exponent) pairs `factors`.

    Logarithms avoid overflow. Only a base of 0 goes through `power`, whose derivatives are exact there.
    """
    scale: Value = 1
    for base, exponent in factors:
        log_scale = log_scale + exponent * log(where(base == 0, 1, base))
        scale = scale * where(base == 0, power(base, exponent), 1)
    return scale * exp(where(scale == 0, minimum(log_scale, 80), log_scale))  # 0·inf would be NaN


gammainc = _define_op(
    "gammainc",
    lambda x, a: _call_scipy("gammainc", a, x),
    lambda g, out, x, a: g * _compute_density(-x - lgamma(a), (x, a - 1)),
)
gammaincc = _define_op(
    "gammaincc",
    lambda x, a: _call_scipy("gammaincc", a, x),
    lambda g, out, x, a: -g * _compute_density(-x - lgamma(a), (x, a - 1)),
)
betainc = _define_op(
    "betainc",
    lambda x, a, b: _call_scipy("betainc", a, b, x),
    lambda g, out, x, a, b: g * _compute_density(-betaln(a, b), (x, a - 1), (1 - x, b - 1)),
)

# The normal distribution


def _compute_erfcx_vjp(g: Value, out: Value, x: Value) -> Value:
    """For large x, 2x·out - 2/√π cancels, so the asymptotic series in t = 1/(2x²) replaces it."""
    is_large, series = x > 20, 0
    t = 0.5 / where(is_large, x * x, 1)
    for odd in range(15, 0, -2):
        series = -odd * t * (1 + series)
    return g * where(is_large, series * (2 / math.sqrt(math.pi)), 2 * x * out - 2 / math.sqrt(math.pi))


erfcx = _define_op("erfcx", lambda x: _call_scipy("erfcx", x), _compute_erfcx_vjp)
ndtri = _define_op("ndtri", lambda p: _call_scipy("ndtri", p), lambda g, out, p: g * SQRT_2PI * exp(out * out / 2))
# The derivative is exp(-x²/2 - out) / √(2π), but that exponent cancels in the left tail.
log_ndtr = _define_op(
    "log_ndtr",
    lambda x: _call_scipy("log_ndtr", x),
    lambda g, out, x: g * where(x < 0, 2 / erfcx(x * -math.sqrt(0.5)), exp(-x * x / 2 - out)) / SQRT_2PI,
)

# Bessel functions


def _define_bessel_op(name: str, fast_name: str, signs: tuple[int, int], scaling: VJP | None = None) -> Op:
    """Define the op f(x, v), whose derivative is (signs[0]·f(x, v - 1) + signs[1]·f(x, v + 1)) / 2.

    This recurrence does not divide by x, so it also holds at x = 0.

    Args:
        fast_name: The format of the names of SciPy's functions for the orders 0 and 1, which are much faster.
        scaling: The term of the VJP that an exponential scale factor adds, as a function of (out, x).
    """

    def compute_bessel(x: Value, v: Value) -> Value:
        if type(v) in NUMBER_TYPES and v in (0, 1):
            return _call_scipy(fast_name.format(int(v)), x)
        if type(v) in NUMBER_TYPES and v == 2 and type(x) is np.ndarray and x.size > 16:  # for the VJP of order 1
            out = signs[1] * (signs[0] * compute_bessel(x, 0) - 2 * compute_bessel(x, 1) / x)
            is_inexact = (abs(x) < 1) | ~np.isfinite(out)  # the terms cancel near 0
            out[is_inexact] = _call_scipy(name, v, x[is_inexact])
            return out
        return _call_scipy(name, v, x)

    def compute_vjp(g: Value, out: Value, x: Value, v: Value) -> Value:
        if type(v) in NUMBER_TYPES and v == 0:  # the two terms are equal
            derivative = signs[1] * op(x, 1)
        else:
            derivative = (signs[0] * op(x, v - 1) + signs[1] * op(x, v + 1)) / 2
        return g * (derivative if scaling is None else derivative + scaling(out, x))

    op = _define_op(name, compute_bessel, compute_vjp)
    return op


jv = _define_bessel_op("jv", "j{}", (1, -1))
yv = _define_bessel_op("yv", "y{}", (1, -1))
iv = _define_bessel_op("iv", "i{}", (1, 1))
kv = _define_bessel_op("kv", "k{}", (-1, -1))
ive = _define_bessel_op("ive", "i{}e", (1, 1), lambda out, x: -sign(x) * out)
kve = _define_bessel_op("kve", "k{}e", (-1, -1), lambda out, x: out)

cbrt = _define_op("cbrt", lambda x: np.cbrt(x), lambda g, out, x: g / (3 * out * out))
