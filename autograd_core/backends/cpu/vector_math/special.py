"""The error function and the gamma functions, under SciPy's names."""

import math
from functools import cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.builder import Vec, as_vec, select
from autograd_core.backends.cpu.vector_math.basics import (
    copysign,
    evaluate_polynomial,
    rint,
    select_by_precision,
    select_slow_path,
    sign,
)
from autograd_core.backends.cpu.vector_math.exponentials import exp, log, log1p
from autograd_core.backends.cpu.vector_math.trigonometry import sin, tan

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
STIRLING_THRESHOLD = 9  # from this argument on, Stirling's series is accurate to float64


@cache
def _fit_erfc_coefficients(degree: int) -> list[float]:
    """Fit a polynomial in u = (x - 3)/(x + 3) to (x + 3)·exp(x²)·erfc(x), which is smooth for all x >= 0."""
    from scipy.special import erfcx

    def compute_scaled_erfc(u: Any) -> Any:
        return 6 / (1 - u) * erfcx(3 * (1 + u) / (1 - u))

    return list(np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(compute_scaled_erfc, degree)))


def erfc(x: Vec) -> Vec:
    magnitude = select(abs(x) > 30, 30.0, abs(x))
    reciprocal = 1 / (magnitude + 3)
    tail = (
        evaluate_polynomial((magnitude - 3) * reciprocal, _fit_erfc_coefficients(select_by_precision(10, 22)))
        * reciprocal
        * exp(-x * x)
    )
    return select(x < 0, 2 - tail, tail)


def erf(x: Vec) -> Vec:
    terms = range(select_by_precision(11, 18))
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
    return select(abs(x) < 1, x * evaluate_polynomial(x * x, series), sign(x) * (1 - erfc(abs(x))))


def _reduce_pi_multiple(x: Vec) -> Vec:
    """Return πx reduced to [-π/2, π/2], for the reflection formulas."""
    return math.pi * (x - rint(x))


def gammaln(x: Vec) -> Vec:
    """Use Stirling's series for large |x|, and otherwise the Taylor series at 2 with Γ(x + 1) = x·Γ(x)."""
    from scipy.special import zetac

    magnitude = abs(x)
    n, use_stirling = rint(magnitude), magnitude >= STIRLING_THRESHOLD
    t, factors = magnitude - n, select(n == 0, magnitude * (1 + magnitude), select(n == 1, magnitude, 1))
    for k in range(2, STIRLING_THRESHOLD):
        factors = select(n > k, factors * (k + t), factors)
    logarithm = log(select(use_stirling, magnitude, factors))
    taylor = [1 - np.euler_gamma, *((-1) ** k * zetac(k) / k for k in range(2, select_by_precision(13, 27)))]
    taylor_result = t * evaluate_polynomial(t, taylor) + select(n < 2, -logarithm, logarithm)
    tail = (
        evaluate_polynomial(1 / (magnitude * magnitude), [b / (k * (k - 1)) for k, b in BERNOULLI.items()]) / magnitude
    )
    result = select(
        use_stirling, (magnitude - 0.5) * (logarithm - 1) + (math.log(2 * math.pi / math.e) / 2 + tail), taylor_result
    )
    reflected = select_slow_path(
        x < 0, lambda: -log(abs(sin(_reduce_pi_multiple(x))) / math.pi) - log(magnitude) - result, result
    )
    return select(magnitude == math.inf, x, select((x <= 0) & (t == 0), math.inf, reflected))


def polygamma(order: int, x: Vec) -> Vec:
    """Return digamma (`order` 0) or trigamma (`order` 1), by the recurrence relation and Stirling's series."""
    if type(order) is not int or order > 1:
        raise NotImplementedError(f"polygamma: order must be the int 0 or 1 in a kernel, got order={order!r}")
    start = select(x < 0, 1 - x, x)
    # Adding 0 would lose the sign of -0.0.
    shifted = [start + k for k in range(STIRLING_THRESHOLD - 1, 0, -1)] + [start]
    recurrence_sum = sum(((1 / term) ** (order + 1) for term in shifted), as_vec(0))
    reciprocal = 1 / (start + STIRLING_THRESHOLD)
    tail = (
        reciprocal
        * reciprocal
        * evaluate_polynomial(reciprocal * reciprocal, [b if order else b / k for k, b in BERNOULLI.items()])
    )
    if order:
        trigamma = reciprocal * (1 + 0.5 * reciprocal + tail) + recurrence_sum
        return select_slow_path(x < 0, lambda: (math.pi / sin(_reduce_pi_multiple(x))) ** 2 - trigamma, trigamma)
    digamma = log(start + STIRLING_THRESHOLD) - 0.5 * reciprocal - tail - recurrence_sum
    return select_slow_path(
        x < 0, lambda: select(x == rint(x), math.nan, digamma - math.pi / tan(_reduce_pi_multiple(x))), digamma
    )


def psi(x: Vec) -> Vec:
    return polygamma(0, x)


def erfinv(x: Vec) -> Vec:
    """Refine Winitzki's approximation (2008), which is within 0.2%, by Halley's method."""
    magnitude = abs(x)
    w = -select(magnitude < 0.5, log1p(-x * x), log((1 - magnitude) * (1 + magnitude)))
    t = 2 / (math.pi * 0.147) - w / 2
    y = select(
        magnitude < 1e-4, magnitude * (math.sqrt(math.pi) / 2), np.sqrt(w / 0.147 / (np.sqrt(t * t + w / 0.147) + t))
    )
    for _ in range(select_by_precision(1, 2)):
        residual = select(magnitude < 0.5, erf(y) - magnitude, (1 - magnitude) - erfc(y))
        y = y - residual / (2 / math.sqrt(math.pi) * exp(-y * y) + y * residual)
    return copysign(select(magnitude == 1, as_vec(math.inf), y), x)
