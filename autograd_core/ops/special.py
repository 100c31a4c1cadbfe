"""Less common elementwise ops: special functions, signs, remainders and bit shifts."""

import math

import numpy as np

from autograd_core.op import Value
from autograd_core.ops.elementwise import (
    add_zero_divisor_check,
    cos,
    define_float_op,
    elementwise,
    exp,
    sin,
    trunc,
    where,
    wrap_scipy_special,
)

exp2 = define_float_op(
    "exp2", np.exp2, math.exp2, lambda g, out, x: g * out * math.log(2), doc="Return 2ˣ, whose derivative is 2ˣ·log 2."
)
erfinv = define_float_op(
    "erfinv",
    wrap_scipy_special("erfinv"),
    None,
    lambda g, out, x: g * (math.sqrt(math.pi) / 2) * exp(out * out),
    doc="Return the y for which erf(y) = x; the derivative is exp(y²)·√π / 2.",
)
logit = define_float_op(
    "logit",
    lambda x: np.log(x / (1 - x)),
    None,
    lambda g, out, x: where(out == out, g / (x * (1 - x)), math.nan),
    doc="Return log(x / (1 - x)), the inverse of the sigmoid; the derivative is 1 / (x·(1 - x)).",
)


def _compute_sinc_vjp(g: Value, out: Value, x: Value) -> Value:
    """Near 0 the quotient cancels, so the Taylor series replaces it."""
    is_small, t = abs(x) < 0.02, math.pi * x
    series = math.pi * t * (-1 / 3 + t * t * (1 / 30 - t * t * (1 / 840 - t * t / 45360)))
    return g * where(is_small, series, (cos(t) - out) / where(is_small, 1, x))


sinc = define_float_op(
    "sinc",
    lambda x: np.where(x == 0, 1, sin(math.pi * x) / (math.pi * x)),
    None,
    _compute_sinc_vjp,
    doc="Return sin(πx) / (πx), or 1 at x = 0.",
)
hypot = define_float_op(
    "hypot",
    np.hypot,
    math.hypot,
    lambda g, out, x, y: g * (x / out),
    lambda g, out, x, y: g * (y / out),
    doc="Return r = √(x² + other²), without overflow; the partial derivatives are x / r and other / r.",
)
deg2rad = define_float_op(
    "deg2rad",
    lambda x: x * (math.pi / 180),
    None,
    lambda g, out, x: g * (math.pi / 180),
    doc="Convert degrees to radians.",
)
rad2deg = define_float_op(
    "rad2deg",
    lambda x: x * (180 / math.pi),
    None,
    lambda g, out, x: g * (180 / math.pi),
    doc="Convert radians to degrees.",
)
frac = elementwise(
    "frac", lambda x: x - np.trunc(x), lambda g, out, x: g, doc="Return x - trunc(x), whose derivative is 1."
)
fmod = elementwise(
    "fmod",
    add_zero_divisor_check(np.fmod),
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g * trunc(x / y),
    doc="Return x - other·trunc(x / other), which has the sign of x.",
)
copysign = define_float_op(
    "copysign",
    np.copysign,
    math.copysign,
    lambda g, out, x, y: where(x == 0, 0, where(out == x, g, -g)),
    lambda g, out, x, y: where(False, g, 0),
    doc="Return the magnitude of x with the sign of other.",
)
fmax = elementwise(
    "fmax",
    np.fmax,
    lambda g, out, x, y: where((x >= y) | (y != y), g, 0),
    lambda g, out, x, y: where((x >= y) | (y != y), 0, g),
    doc="Return the elementwise maximum of x and other, ignoring a NaN; at a tie, x receives the gradient.",
)
fmin = elementwise(
    "fmin",
    np.fmin,
    lambda g, out, x, y: where((x <= y) | (y != y), g, 0),
    lambda g, out, x, y: where((x <= y) | (y != y), 0, g),
    doc="Return the elementwise minimum of x and other, ignoring a NaN; at a tie, x receives the gradient.",
)

signbit = elementwise("signbit", np.signbit, doc="Return True where the sign bit of x is set, as it is for -0.0.")
isposinf = elementwise("isposinf", lambda x: x == math.inf, doc="Return True where x is inf.")
isneginf = elementwise("isneginf", lambda x: x == -math.inf, doc="Return True where x is -inf.")
bitwise_left_shift = elementwise("bitwise_left_shift", np.left_shift, doc="Return x << other, for integer tensors.")
bitwise_right_shift = elementwise("bitwise_right_shift", np.right_shift, doc="Return x >> other, for integer tensors.")
