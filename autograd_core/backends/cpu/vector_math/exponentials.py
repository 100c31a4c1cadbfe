"""Exponentials, logarithms and the hyperbolic functions."""

import math
from functools import partial

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.builder import (
    Vec,
    as_vec,
    current_function,
    fma,
    get_builder,
    select,
    use_float64,
)
from autograd_core.backends.cpu.vector_math.basics import (
    clip,
    copysign,
    evaluate_polynomial,
    from_bits,
    get_finfo,
    rint,
    select_by_precision,
    select_slow_path,
    splat_integer,
    to_bits,
    wrap_intrinsic,
)


def _make_power_of_two(biased_exponent: ir.Value) -> Vec:
    """Return the power of two whose exponent field is the low bits of `biased_exponent`."""
    return from_bits(get_builder().shl(biased_exponent, splat_integer(get_finfo().nmant)))


LN2_HIGH = 0.693359375  # few enough bits that n·LN2_HIGH is exact
LN2_LOW = -2.121944400546905827679e-4


def _reduce_exp_argument(x: Vec, bias: int) -> tuple[ir.Value, Vec]:
    """Return (n + bias in the low bits, p) with eˣ = 2ⁿ(1 + p). x - n·ln 2 is small, so its series converges fast."""
    shift = 1.5 * 2.0 ** get_finfo().nmant + bias  # adding this rounds off the fraction
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, select_by_precision(8, 14))]
    return to_bits(shifted), fma(evaluate_polynomial(r, series), r * r, r)


def exp(x: Vec) -> Vec:
    limit = 1.3 * math.log(get_finfo().max)
    biased_exponent, p = _reduce_exp_argument(clip(x, -limit, limit), 2 * (get_finfo().maxexp - 1))
    return _scale_by_power_of_two(biased_exponent, p)


def exp_nonpositive(x: Vec) -> Vec:
    """A faster `exp` for x <= 0, as in softmax. It flushes subnormal results to 0, since those are slow to compute."""
    limit = math.log(get_finfo().tiny) + 1
    biased_exponent, p = _reduce_exp_argument(select(x < limit, limit, x), get_finfo().maxexp - 1)
    scale = _make_power_of_two(biased_exponent)
    return select(x < limit, 0.0, fma(p, scale, scale))


def exp2(x: Vec) -> Vec:
    """Split x into an integer and a fraction, so that an integer gives an exact power."""
    bias, limit = 2 * (get_finfo().maxexp - 1), 1.3 * get_finfo().maxexp
    x = clip(x, -limit, limit)
    return _scale_by_power_of_two(
        to_bits(rint(x) + (1.5 * 2.0 ** get_finfo().nmant + bias)), expm1((x - rint(x)) * math.log(2))
    )


def _scale_by_power_of_two(biased_exponent: ir.Value, p: Vec) -> Vec:
    """Return 2ⁿ(1 + p) in two steps, so that overflow and underflow occur at the correct thresholds."""
    half_exponent = get_builder().lshr(biased_exponent, splat_integer(1))
    scale = _make_power_of_two(half_exponent)
    return fma(p, scale, scale) * _make_power_of_two(get_builder().sub(biased_exponent, half_exponent))


def _compute_clamped_expm1(x: Vec) -> Vec:
    biased_exponent, p = _reduce_exp_argument(clip(x, -40, 40), get_finfo().maxexp - 1)
    scale = _make_power_of_two(biased_exponent)
    return fma(scale, p, scale - 1)


def expm1(x: Vec) -> Vec:
    return select_slow_path(x > 40, lambda: exp(x), _compute_clamped_expm1(x))


def tanh(x: Vec) -> Vec:
    exp_minus_one = _compute_clamped_expm1(2 * x)
    return exp_minus_one / (exp_minus_one + 2)


def _reduce_log_argument(x: Vec) -> tuple[Vec, Vec]:
    """Return (n, log m), where x = 2ⁿ·m and m is near 1, using log m = 2·atanh((m - 1)/(m + 1))."""
    finfo = get_finfo()
    is_subnormal = x < float(finfo.tiny)
    bits = to_bits(select(is_subnormal, x * 2.0**finfo.nmant, x))
    exponent = get_builder().ashr(get_builder().sub(bits, to_bits(as_vec(math.sqrt(0.5)))), splat_integer(finfo.nmant))
    m = from_bits(get_builder().sub(bits, get_builder().shl(exponent, splat_integer(finfo.nmant))))
    n = Vec(get_builder().sitofp(exponent, x.ir.type))
    n = select(is_subnormal, n - finfo.nmant, n)
    s = (m - 1) / (m + 1)
    log_m = s * evaluate_polynomial(s * s, [2 / (2 * k + 1) for k in range(select_by_precision(5, 11))])
    return n, select(x > 0, select(x == math.inf, x, log_m), select(x == 0, as_vec(-math.inf), math.nan))


def log(x: Vec) -> Vec:
    n, log_m = _reduce_log_argument(x)
    return fma(n, LN2_HIGH, fma(n, LN2_LOW, log_m))


def log2(x: Vec) -> Vec:
    n, log_m = _reduce_log_argument(x)
    return fma(log_m, 1 / math.log(2), n)


def log10(x: Vec) -> Vec:
    """Use libm only where the result is near an integer: it is slow, but exact for powers of ten."""
    result = log2(x) * math.log10(2)
    is_near_integer = abs(result - rint(result)) < 8 * float(get_finfo().eps) * abs(result)
    return select_slow_path(is_near_integer, lambda: wrap_intrinsic("log10")(x), result)


def log1p(x: Vec) -> Vec:
    rounded = 1 + x  # the last factor corrects this rounding error
    return select((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


def power(x: Vec, y: Vec) -> Vec:
    """Evaluate e^(y·log x) in float64, which rounds to the exact float32 for cases such as 10³. libm has the rest."""
    compute_with_libm = partial(wrap_intrinsic("pow"), x, y)
    if get_finfo().bits == 64:
        return compute_with_libm()
    with use_float64():
        base, exponent = (Vec(get_builder().fpext(v.ir, current_function.get().vector_type)) for v in (x, y))
        result = exp(exponent * log(base))
    is_special = ~((x >= 0) & (abs(y) < math.inf)) | (y == 0) | ((x == 0) & (1 / x < 0))
    return select_slow_path(is_special, compute_with_libm, Vec(get_builder().fptrunc(result.ir, x.ir.type)))


def logaddexp(x: Vec, y: Vec) -> Vec:
    return select(x == y, x + math.log(2), select(x > y, x, y) + log1p(exp(-abs(x - y))))


def sinh(x: Vec) -> Vec:
    """Evaluate 2·sinh(x/2)·cosh(x/2), which avoids premature overflow."""
    exp_minus_one = expm1(clip(abs(x) * 0.5, 0, 0.6 * math.log(get_finfo().max)))
    inverse_exp = 1 / (exp_minus_one + 1)
    return copysign(fma(exp_minus_one, inverse_exp, exp_minus_one) * (0.5 * (exp_minus_one + 1 + inverse_exp)), x)


def cosh(x: Vec) -> Vec:
    root = exp(abs(x) * 0.5)
    return fma(0.5 * root, root, 0.5 / (root * root))


def _compute_inverse_hyperbolic(x: Vec, sum_minus_one: Vec) -> Vec:
    """Return log(x + √(x² ± 1)), given that sum minus 1. Where x² may overflow, the sum is taken as 2x."""
    may_overflow = x > 1e18
    return log1p(select(may_overflow, x, sum_minus_one)) + select(may_overflow, as_vec(math.log(2)), 0)


def arcsinh(x: Vec) -> Vec:
    return copysign(_compute_inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + np.sqrt(1 + x * x))), x)


def arccosh(x: Vec) -> Vec:
    return select(x < 1, math.nan, _compute_inverse_hyperbolic(x, x - 1 + np.sqrt((x - 1) * (x + 1))))


def arctanh(x: Vec) -> Vec:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
