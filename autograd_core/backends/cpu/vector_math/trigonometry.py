"""Sine, cosine, tangent, and their inverses."""

import math
from fractions import Fraction

import numpy as np

from autograd_core.backends.cpu.builder import Vec, as_vec, select
from autograd_core.backends.cpu.vector_math.basics import (
    copysign,
    evaluate_polynomial,
    exact_fma,
    get_finfo,
    rint,
    select_by_precision,
    select_slow_path,
    wrap_intrinsic,
)

HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487")


def _reduce_angle(x: Vec) -> tuple[Vec, Vec, Vec]:
    """Return (n, sin r, cos r), where x = n·π/2 + r. π/2 is subtracted in three parts (Cody-Waite), for accuracy."""
    n, r, residual = rint(x * (2 / math.pi)), x, HALF_PI
    for _ in range(3):
        part = float(get_finfo().dtype.type(residual))
        r, residual = exact_fma(n, -part, r), residual - Fraction(part)
    r = select(n == 0, x, r)  # preserves the sign of -0.0
    series = [(-1) ** (k // 2) / math.factorial(k) for k in range(select_by_precision(11, 19))]
    return n, r * evaluate_polynomial(r * r, series[1::2]), evaluate_polynomial(r * r, series[::2])


def _is_in_second_half(n: Vec, period: int) -> Vec:
    return n / period - np.floor(n / period) >= 0.5


def _select_by_quadrant(n: Vec, sine: Vec, cosine: Vec) -> Vec:
    value = select(_is_in_second_half(n, 2), cosine, sine)
    return select(_is_in_second_half(n, 4), -value, value)


def _use_libm_if_large(name: str, x: Vec, fast_result: Vec) -> Vec:
    return select_slow_path(abs(x) > 2.0 ** (get_finfo().nmant - 7), lambda: wrap_intrinsic(name)(x), fast_result)


def sin(x: Vec) -> Vec:
    return _use_libm_if_large("sin", x, _select_by_quadrant(*_reduce_angle(x)))


def cos(x: Vec) -> Vec:
    n, sine, cosine = _reduce_angle(x)
    return _use_libm_if_large("cos", x, _select_by_quadrant(n + 1, sine, cosine))


def tan(x: Vec) -> Vec:
    n, sine, cosine = _reduce_angle(x)
    is_odd = _is_in_second_half(n, 2)
    return _use_libm_if_large("tan", x, select(is_odd, -cosine, sine) / select(is_odd, sine, cosine))


def arctan2(y: Vec, x: Vec) -> Vec:
    """Reduce the angle to ±π/8 by symmetry, where the Taylor series converges fast."""
    is_swapped = abs(y) > abs(x)
    numerator, denominator = select(is_swapped, abs(x), abs(y)), select(is_swapped, abs(y), abs(x))
    ratio = select(numerator == denominator, select(denominator == 0, as_vec(0), 1), numerator / denominator)
    is_rotated = ratio > math.tan(math.pi / 8)
    ratio = select(is_rotated, (ratio - 1) / (ratio + 1), ratio)
    angle = ratio * evaluate_polynomial(
        ratio * ratio, [(-1) ** k / (2 * k + 1) for k in range(select_by_precision(9, 20))]
    )
    angle = select(is_rotated, angle + math.pi / 4, angle)
    angle = select(is_swapped, math.pi / 2 - angle, angle)
    return copysign(select(copysign(1, x) < 0, math.pi - angle, angle), y)


def arctan(x: Vec) -> Vec:
    return arctan2(x, as_vec(1))


def arcsin(x: Vec) -> Vec:
    return arctan2(x, np.sqrt((1 - x) * (1 + x)))


def arccos(x: Vec) -> Vec:
    return arctan2(np.sqrt((1 - x) * (1 + x)), x)
