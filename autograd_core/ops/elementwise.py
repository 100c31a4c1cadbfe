"""Elementwise ops: arithmetic, comparisons, and exponential, logarithmic and trigonometric functions."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import fuse_elementwise
from autograd_core.dtypes import float64, is_floating
from autograd_core.op import NUMBER_TYPES, VJP, Family, Op, Value


def elementwise(name: str, forward: Callable[..., Value], *vjps: VJP, doc: str = "", **options: Any) -> Op:
    """Define a public elementwise op. `options` are passed to `Op`."""
    return Op(name, forward, *vjps, family=Family.ELEMENTWISE, doc=doc or f"Apply {name} to each element.", **options)


def define_float_op(
    name: str, forward: Callable[..., Value], scalar: Callable[..., float] | None, *vjps: VJP, doc: str = ""
) -> Op:
    """Define a public elementwise op that promotes integer operands to floating point."""
    return elementwise(name, forward, *vjps, scalar=scalar, real=True, doc=doc)


def wrap_scipy_special(name: str) -> Callable[..., Value]:
    """Return a wrapper of `scipy.special.<name>`. SciPy is slow to import, so it is imported on the first call."""

    def call_special(x: Value, *static_args: Value) -> Value:
        if hasattr(x, "special"):  # a GPU array, or a vector of the kernel builder
            return x.special(name, *static_args)
        import scipy.special

        result = getattr(scipy.special, name)(*static_args, x)
        return result.astype(x.dtype, copy=False) if hasattr(x, "dtype") else result

    return call_special


where: Op = Op(
    "where",
    np.where,
    None,
    lambda g, out, condition, x, y: where(condition, g, 0),
    lambda g, out, condition, x, y: where(condition, 0, g),
    family=Family.SELECT,
    scalar=lambda condition, x, y: float(x if condition else y),
)

# Arithmetic

add = elementwise(
    "add",
    operator.add,
    lambda g, out, x, y: g,
    lambda g, out, x, y: g,
    scalar=operator.add,
    doc="Return x + other, whose partial derivatives are both 1.",
)
sub = elementwise(
    "sub",
    operator.sub,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    scalar=operator.sub,
    doc="Return x - other, whose partial derivatives are 1 and -1.",
)
mul = elementwise(
    "mul",
    operator.mul,
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    scalar=operator.mul,
    doc="""Return the elementwise product x·other, whose partial derivatives are other and x.

    The operands are broadcast together. `x * other` is equivalent.

    Example:
        >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> w = ag.tensor(3.0, requires_grad=True)
        >>> ag.mul(x, w).sum().backward()
        >>> x.grad, w.grad
        (tensor([3., 3.]), tensor(3.))
    """,
)
div = define_float_op(
    "div",
    operator.truediv,
    operator.truediv,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * out / y,
    doc="Return x / other, whose partial derivatives are 1 / other and -x / other².",
)
# For use inside other ops: they run a kernel on large raw arrays.
fused_add, fused_mul, fused_div = map(fuse_elementwise, (add, mul, div))
neg = elementwise(
    "neg", operator.neg, lambda g, out, x: -g, scalar=operator.neg, doc="Return -x, whose derivative is -1."
)
square = elementwise(
    "square",
    lambda x: x * x,
    lambda g, out, x: g * 2 * x,
    scalar=lambda x: x * x,
    doc="""Return x², whose derivative is 2x.

    Example:
        >>> x = ag.tensor([-1.0, 3.0], requires_grad=True)
        >>> y = x.square()
        >>> y.detach()
        tensor([1., 9.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([-2., 6.])
    """,
)
reciprocal = define_float_op(
    "reciprocal",
    lambda x: 1 / x,
    lambda x: 1 / x,
    lambda g, out, x: -g * out * out,
    doc="Return 1 / x, whose derivative is -1 / x².",
)
sqrt = define_float_op(
    "sqrt",
    np.sqrt,
    math.sqrt,
    lambda g, out, x: g / (2 * out),
    doc="""Return √x, whose derivative is 1 / (2√x).

    The result is NaN for x < 0, and the derivative is infinite at 0.

    Example:
        >>> x = ag.tensor([1.0, 4.0], requires_grad=True)
        >>> y = x.sqrt()
        >>> y.detach()
        tensor([1., 2.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([0.5 , 0.25])
    """,
)
rsqrt = define_float_op(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    None,
    lambda g, out, x: g * -0.5 * out * out * out,
    doc="Return 1 / √x, whose derivative is -1 / (2x√x).",
)
# A square root whose derivative at 0 is 0 instead of infinity, which gives a norm its smallest subgradient.
root = Op("root", np.sqrt, lambda g, out, x: g / (2 * where(out == 0, math.inf, out)), family=Family.ELEMENTWISE)
scaled_square = Op(
    "scaled_square",
    lambda x, scale: x * scale * x,
    lambda g, out, x, scale: g * 2 * scale * x,
    family=Family.ELEMENTWISE,
)
multiply_add = Op(
    "multiply_add",
    lambda x, a, b: x + a * b,
    lambda g, out, x, a, b: g,
    lambda g, out, x, a, b: g * b,
    lambda g, out, x, a, b: g * a,
    family=Family.ELEMENTWISE,
)
lerp = elementwise(
    "lerp",
    lambda x, end, weight: x + weight * (end - x),
    lambda g, out, x, end, weight: g * (1 - weight),
    lambda g, out, x, end, weight: g * weight,
    lambda g, out, x, end, weight: g * (end - x),
    doc="""Interpolate linearly from x to end: x + weight·(end - x).

    The partial derivatives for x, end and weight are 1 - weight, weight and end - x.
    """,
)


def _compute_power(x: Value, y: Value) -> Value:
    if type(y) is int and 2 <= y <= 8:  # much faster than `pow`, and can be fused into a kernel
        return math.prod([x] * (y - 1), start=x)
    return x**y


def _compute_power_derivative(x: Value, y: Value) -> Value:
    """Return y·x^(y-1), except that the derivative of x⁰ is 0 even at x = 0."""
    if type(y) in NUMBER_TYPES:
        return 2 * x if y == 2 else y * power(x, y - 1 if y else 0)
    return y * power(x, where((y == 0) & ((x == 0) | (x != x)), 0, y - 1))


power = elementwise(
    "pow",
    _compute_power,
    lambda g, out, x, y: g * _compute_power_derivative(x, y),
    lambda g, out, x, y: g * out * log(where(x == 0, 1, x)),
    scalar=math.pow,
    doc="""Return x to the power of other.

    With y = other, the partial derivatives are y·x^(y-1) and x^y·log(x). `x ** other` is equivalent.

    Example:
        >>> x = ag.tensor([2.0, 3.0], requires_grad=True)
        >>> y = x.pow(3)
        >>> y.detach()
        tensor([ 8., 27.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([12., 27.])
    """,
)


def add_zero_divisor_check(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Wrap a NumPy division so that an integer division by zero raises ZeroDivisionError."""

    def divide(x: Value, y: Value) -> Value:
        out = function(x, y)
        # Integers cannot represent inf or NaN, and NumPy would return 0.
        if not is_floating(getattr(out, "dtype", float64)) and not np.all(y):
            raise ZeroDivisionError(
                f"integer division or remainder by zero: the divisor has a 0, and dtype is {out.dtype}"
            )
        return out

    return divide


remainder = elementwise(
    "remainder",
    add_zero_divisor_check(np.remainder),
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g * floor_divide(x, y),
    scalar=operator.mod,
    doc="""Return x - other·floor(x / other), which has the sign of other.

    The partial derivatives are 1 and -floor(x / other).
    """,
)

# Functions with non-differentiable points. `maximum` and `minimum` split the gradient equally at a tie.

absolute = elementwise(
    "abs",
    np.abs,
    lambda g, out, x: g * sign(x),
    scalar=abs,
    doc="""Return the absolute value of x, whose derivative is sign(x).

    Example:
        >>> x = ag.tensor([-2.0, 0.0, 3.0], requires_grad=True)
        >>> y = x.abs()
        >>> y.detach()
        tensor([2., 0., 3.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([-1., 0., 1.])
    """,
)
maximum = elementwise(
    "maximum",
    np.maximum,
    lambda g, out, x, y: where(x < y, 0, where(x == y, g / 2, g)),
    lambda g, out, x, y: where(x > y, 0, where(x == y, g / 2, g)),
    doc="""Return the elementwise maximum of x and other.

    The larger operand receives the gradient. At a tie, each receives half.

    Example:
        >>> x = ag.tensor([0.0, 1.0, 2.0], requires_grad=True)
        >>> y = ag.maximum(x, ag.ones(3))
        >>> y.detach()
        tensor([1., 1., 2.])
        >>> y.sum().backward()
        >>> x.grad
        tensor([0. , 0.5, 1. ])
    """,
)
minimum = elementwise(
    "minimum",
    np.minimum,
    lambda g, out, x, y: where(x > y, 0, where(x == y, g / 2, g)),
    lambda g, out, x, y: where(x < y, 0, where(x == y, g / 2, g)),
    doc="""Return the elementwise minimum of x and other.

    The smaller operand receives the gradient. At a tie, each receives half.
    """,
)
clamp_min = elementwise(
    "clamp_min",
    np.maximum,
    lambda g, out, x, low: where(x >= low, g, 0),
    lambda g, out, x, low: where(x < low, g, 0),
    doc="Return max(x, other); the gradient goes to x where x ≥ other, and to other elsewhere.",
)
clamp_max = elementwise(
    "clamp_max",
    np.minimum,
    lambda g, out, x, high: where(x <= high, g, 0),
    lambda g, out, x, high: where(x > high, g, 0),
    doc="Return min(x, other); the gradient goes to x where x ≤ other, and to other elsewhere.",
)

# Step functions, whose derivative is 0 wherever it exists


def _compute_zero_vjp(g: Value, out: Value, *operands: Value) -> Value:
    return where(False, g, 0)


sign: Op = elementwise(
    "sign", np.sign, _compute_zero_vjp, doc="Return -1, 0 or 1 according to the sign of x; the derivative is 0."
)
floor = elementwise("floor", np.floor, _compute_zero_vjp, doc="Round x down to an integer; the derivative is 0.")
ceil = elementwise("ceil", np.ceil, _compute_zero_vjp, doc="Round x up to an integer; the derivative is 0.")
trunc = elementwise("trunc", np.trunc, _compute_zero_vjp, doc="Round x toward zero; the derivative is 0.")
round_to_even = elementwise(
    "round", np.round, _compute_zero_vjp, doc="Round x to the nearest integer, with ties to even; the derivative is 0."
)
floor_divide: Op = elementwise(
    "floor_divide",
    add_zero_divisor_check(np.floor_divide),
    _compute_zero_vjp,
    _compute_zero_vjp,
    doc="Return floor(x / other), whose partial derivatives are both 0.",
)
heaviside = elementwise(
    "heaviside",
    lambda x, values=0.0: np.where(x == 0, values, np.maximum(np.sign(x), 0)),
    _compute_zero_vjp,
    lambda g, out, x, values: where(x == 0, g, 0),
    doc="Return 0 where x < 0, 1 where x > 0, and `values` where x = 0; the derivative for x is 0.",
)

# Exponentials and logarithms

exp = define_float_op(
    "exp",
    np.exp,
    math.exp,
    lambda g, out, x: g * out,
    doc="""Return eˣ, which is its own derivative.

    Example:
        >>> x = ag.tensor([0.0, 1.0], requires_grad=True)
        >>> y = x.exp()
        >>> y.detach()
        tensor([1.    , 2.7183])
        >>> y.sum().backward()
        >>> x.grad
        tensor([1.    , 2.7183])
    """,
)
expm1 = define_float_op(
    "expm1",
    np.expm1,
    math.expm1,
    lambda g, out, x: g * exp(x),
    doc="Return eˣ - 1, accurately for x near 0; the derivative is eˣ.",
)
log: Op = define_float_op(
    "log",
    np.log,
    math.log,
    lambda g, out, x: g / x,
    doc="""Return the natural logarithm of x, whose derivative is 1 / x.

    The result is -inf at 0, and NaN for x < 0.

    Example:
        >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> y = x.log()
        >>> y.detach()
        tensor([0.    , 0.6931])
        >>> y.sum().backward()
        >>> x.grad
        tensor([1. , 0.5])
    """,
)
log2 = define_float_op(
    "log2",
    np.log2,
    math.log2,
    lambda g, out, x: g / (x * math.log(2)),
    doc="Return the base-2 logarithm of x, whose derivative is 1 / (x·log 2).",
)
log10 = define_float_op(
    "log10",
    np.log10,
    math.log10,
    lambda g, out, x: g / (x * math.log(10)),
    doc="Return the base-10 logarithm of x, whose derivative is 1 / (x·log 10).",
)
log1p = define_float_op(
    "log1p",
    np.log1p,
    math.log1p,
    lambda g, out, x: g / (1 + x),
    doc="Return log(1 + x), accurately for x near 0; the derivative is 1 / (1 + x).",
)
erf = define_float_op(
    "erf",
    wrap_scipy_special("erf"),
    math.erf,
    lambda g, out, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x),
    doc="Return the error function of x, whose derivative is 2·exp(-x²) / √π.",
)
erfc = define_float_op(
    "erfc",
    wrap_scipy_special("erfc"),
    math.erfc,
    lambda g, out, x: g * (-2 / math.sqrt(math.pi)) * exp(-x * x),
    doc="Return 1 - erf(x), accurately for large x; the derivative is -2·exp(-x²) / √π.",
)

lgamma = define_float_op(
    "lgamma",
    wrap_scipy_special("gammaln"),
    None,
    lambda g, out, x: g * digamma(x),
    doc="Return log(abs(Γ(x))), whose derivative is digamma(x).",
)
digamma: Op = define_float_op(
    "digamma",
    wrap_scipy_special("psi"),
    None,
    lambda g, out, x: g * polygamma(x, 1),
    doc="Return Γ'(x) / Γ(x), whose derivative is the trigamma function.",
)
polygamma: Op = Op(
    "polygamma",
    wrap_scipy_special("polygamma"),
    lambda g, out, x, order: g * polygamma(x, order + 1),
    family=Family.ELEMENTWISE,
    real=True,
)

# Trigonometry

sin = define_float_op(
    "sin",
    np.sin,
    math.sin,
    lambda g, out, x: g * cos(x),
    doc="""Return the sine of x, in radians; the derivative is cos(x).

    Example:
        >>> x = ag.tensor([0.0, 1.0], requires_grad=True)
        >>> y = x.sin()
        >>> y.detach()
        tensor([0.    , 0.8415])
        >>> y.sum().backward()
        >>> x.grad
        tensor([1.    , 0.5403])
    """,
)
cos: Op = define_float_op(
    "cos",
    np.cos,
    math.cos,
    lambda g, out, x: -g * sin(x),
    doc="Return the cosine of x, in radians; the derivative is -sin(x).",
)
tan = define_float_op(
    "tan",
    np.tan,
    math.tan,
    lambda g, out, x: g * (1 + out * out),
    doc="Return the tangent of x, in radians; the derivative is 1 + tan²(x).",
)
asin = define_float_op(
    "asin",
    np.arcsin,
    math.asin,
    lambda g, out, x: g / sqrt(1 - x * x),
    doc="Return the arcsine of x, whose derivative is 1 / √(1 - x²).",
)
acos = define_float_op(
    "acos",
    np.arccos,
    math.acos,
    lambda g, out, x: -g / sqrt(1 - x * x),
    doc="Return the arccosine of x, whose derivative is -1 / √(1 - x²).",
)
atan = define_float_op(
    "atan",
    np.arctan,
    math.atan,
    lambda g, out, x: g / (1 + x * x),
    doc="Return the arctangent of x, whose derivative is 1 / (1 + x²).",
)
atan2 = define_float_op(
    "atan2",
    np.arctan2,
    math.atan2,
    lambda g, out, y, x: g * x / (x * x + y * y),
    lambda g, out, y, x: -g * y / (x * x + y * y),
    doc="""Return the angle of the point (other, x), from -π to π.

    With r² = x² + other², the partial derivatives are other / r² and -x / r².
    """,
)
sinh = define_float_op(
    "sinh", np.sinh, math.sinh, lambda g, out, x: g * cosh(x), doc="Return (eˣ - e⁻ˣ) / 2, whose derivative is cosh(x)."
)
cosh: Op = define_float_op(
    "cosh", np.cosh, math.cosh, lambda g, out, x: g * sinh(x), doc="Return (eˣ + e⁻ˣ) / 2, whose derivative is sinh(x)."
)
asinh = define_float_op(
    "asinh",
    np.arcsinh,
    math.asinh,
    lambda g, out, x: g / sqrt(x * x + 1),
    doc="Return the inverse of sinh at x, whose derivative is 1 / √(x² + 1).",
)
acosh = define_float_op(
    "acosh",
    np.arccosh,
    math.acosh,
    lambda g, out, x: g / sqrt(x * x - 1),
    doc="Return the inverse of cosh at x, whose derivative is 1 / √(x² - 1).",
)
atanh = define_float_op(
    "atanh",
    np.arctanh,
    math.atanh,
    lambda g, out, x: g / (1 - x * x),
    doc="Return the inverse of tanh at x, whose derivative is 1 / (1 - x²).",
)

# Comparisons and logical ops, which have no gradient

eq = elementwise("eq", operator.eq, doc="Return the boolean tensor x == other.")
ne = elementwise("ne", operator.ne, doc="Return the boolean tensor x != other.")
lt = elementwise("lt", operator.lt, doc="Return the boolean tensor x < other.")
le = elementwise("le", operator.le, doc="Return the boolean tensor x <= other.")
gt = elementwise("gt", operator.gt, doc="Return the boolean tensor x > other.")
ge = elementwise("ge", operator.ge, doc="Return the boolean tensor x >= other.")
logical_and = elementwise(
    "logical_and", np.logical_and, logical=True, doc="Return True where both x and other are nonzero."
)
logical_or = elementwise("logical_or", np.logical_or, logical=True, doc="Return True where x or other is nonzero.")
logical_xor = elementwise(
    "logical_xor", np.logical_xor, logical=True, doc="Return True where exactly one of x and other is nonzero."
)
logical_not = elementwise("logical_not", np.logical_not, logical=True, doc="Return True where x is zero.")
bitwise_and = elementwise("bitwise_and", np.bitwise_and, doc="Return the bitwise AND of integer or boolean tensors.")
bitwise_or = elementwise("bitwise_or", np.bitwise_or, doc="Return the bitwise OR of integer or boolean tensors.")
bitwise_xor = elementwise("bitwise_xor", np.bitwise_xor, doc="Return the bitwise XOR of integer or boolean tensors.")
bitwise_not = elementwise("bitwise_not", np.invert, doc="Return the bitwise NOT of an integer or boolean tensor.")
isnan = elementwise("isnan", np.isnan, doc="Return True where x is NaN.")
isinf = elementwise("isinf", np.isinf, doc="Return True where x is inf or -inf.")
isfinite = elementwise("isfinite", np.isfinite, doc="Return True where x is neither infinite nor NaN.")
