"""`ag.special`: special functions, under the names of `torch.special` and, where that has none, of `scipy.special`."""

import math
from collections.abc import Callable
from typing import Any

from autograd_core import functions as ag
from autograd_core.functions import digamma, erf, erfc, erfinv, exp2, expm1, log1p, log_softmax, logit, softmax, xlogy
from autograd_core.functions import lgamma as gammaln
from autograd_core.functions import round as round
from autograd_core.functions import sigmoid as expit
from autograd_core.functions import sinc as sinc
from autograd_core.functions.validation import Dims, to_integer
from autograd_core.modes import is_grad_enabled
from autograd_core.op import Op
from autograd_core.ops import elementwise
from autograd_core.ops import scipy_special as ops
from autograd_core.tensors import Tensor, apply, as_operand

__all__ = [
    "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "beta", "betainc", "betaln", "digamma", "entr", "erf", "erfc",
    "erfcinv", "erfcx", "erfinv", "exp2", "expit", "expm1", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn",
    "i0", "i0e", "i1", "i1e", "iv", "ive", "jv", "kv", "kve", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp",
    "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0", "modified_bessel_k1", "multigammaln", "ndtr",
    "ndtri", "polygamma", "psi", "rgamma", "round", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "sinc",
    "softmax", "spherical_bessel_j0", "xlog1py", "xlogy", "yv", "zeta",
]  # fmt: skip

psi = digamma


def _apply_with_parameters(op: Op, x: Any, /, **parameters: Any) -> Tensor:
    """Apply `op` to `x` and to `parameters`, for which it has no VJP."""
    operands = list(map(as_operand, parameters.values()))
    for name, operand in zip(parameters, operands):
        if isinstance(operand, Tensor) and operand.requires_grad and is_grad_enabled():
            raise TypeError(
                f"{op.name}: the derivative with respect to the argument {name} is not implemented, but {name} has "
                "requires_grad=True: pass a constant, or detach() it"
            )
    return apply(op, as_operand(x), *operands)


def _make_unary_function(name: str, op: Op, doc: str, *static_arguments: int) -> Callable[[Any], Tensor]:
    def apply_op(input: Any) -> Tensor:
        return apply(op, as_operand(input), *static_arguments)

    apply_op.__name__ = apply_op.__qualname__ = name
    apply_op.__doc__ = doc
    return apply_op


def _make_bessel_functions(op: Op, name_format: str, description: str) -> list[Callable[..., Tensor]]:
    """Return the functions of order 0, of order 1, and of any order."""

    def apply_op(v: Any, x: Any) -> Tensor:
        return _apply_with_parameters(op, x, v=v)

    apply_op.__name__ = apply_op.__qualname__ = op.name
    apply_op.__doc__ = f"Return {description.format('v')}; the order `v` has no derivative."
    fixed = [_make_unary_function(name_format.format(v), op, f"Return {description.format(v)}.", v) for v in (0, 1)]
    return [*fixed, apply_op]


bessel_j0, bessel_j1, jv = _make_bessel_functions(
    ops.jv, "bessel_j{}", "J({}, x), the Bessel function of the first kind"
)
bessel_y0, bessel_y1, yv = _make_bessel_functions(
    ops.yv, "bessel_y{}", "Y({}, x), the Bessel function of the second kind"
)
i0, i1, iv = _make_bessel_functions(ops.iv, "i{}", "I({}, x), the modified Bessel function of the first kind")
i0e, i1e, ive = _make_bessel_functions(ops.ive, "i{}e", "I({}, x)·exp(-abs(x)), which does not overflow")
modified_bessel_i0, modified_bessel_i1 = i0, i1
modified_bessel_k0, modified_bessel_k1, kv = _make_bessel_functions(
    ops.kv, "modified_bessel_k{}", "K({}, x), the modified Bessel function of the second kind"
)
scaled_modified_bessel_k0, scaled_modified_bessel_k1, kve = _make_bessel_functions(
    ops.kve, "scaled_modified_bessel_k{}", "K({}, x)·exp(x), which does not underflow"
)

gamma = _make_unary_function("gamma", ops.gamma, "Return the gamma function Γ(x).")
rgamma = _make_unary_function("rgamma", ops.rgamma, "Return 1 / Γ(x), which is smooth at the poles of Γ.")
gammasgn = _make_unary_function("gammasgn", ops.gammasgn, "Return the sign of Γ(x); the derivative is 0.")
erfcx = _make_unary_function("erfcx", ops.erfcx, "Return exp(x²)·erfc(x), without underflow for large x.")
ndtri = _make_unary_function("ndtri", ops.ndtri, "Return the quantile function of the standard normal distribution.")
log_ndtr = _make_unary_function("log_ndtr", ops.log_ndtr, "Return log(ndtr(x)), accurately in both tails.")


def ndtr(input: Any) -> Tensor:
    """Return the cumulative distribution function of the standard normal distribution."""
    return erfc(ag.as_floats(input) * -math.sqrt(0.5)) / 2


def erfcinv(input: Any) -> Tensor:
    """Return the y for which erfc(y) = x."""
    return ndtri(ag.as_floats(input) / 2) * -math.sqrt(0.5)


def spherical_bessel_j0(input: Any) -> Tensor:
    """Return sin(x) / x, or 1 at x = 0."""
    return sinc(ag.as_floats(input) / math.pi)


def beta(a: Any, b: Any) -> Tensor:
    """Return the beta function Γ(a)·Γ(b) / Γ(a + b)."""
    return apply(ops.beta, as_operand(a), as_operand(b))


def betaln(a: Any, b: Any) -> Tensor:
    """Return log(abs(beta(a, b))), without underflow."""
    return apply(ops.betaln, as_operand(a), as_operand(b))


def betainc(a: Any, b: Any, x: Any) -> Tensor:
    """Return the regularized incomplete beta function; `a` and `b` have no derivative."""
    return _apply_with_parameters(ops.betainc, x, a=a, b=b)


def gammainc(input: Any, other: Any) -> Tensor:
    """Return the regularized lower incomplete gamma function P(a, x); a, which is `input`, has no derivative."""
    return _apply_with_parameters(ops.gammainc, other, a=input)


def gammaincc(input: Any, other: Any) -> Tensor:
    """Return 1 - gammainc(input, other), accurately where it is small."""
    return _apply_with_parameters(ops.gammaincc, other, a=input)


def zeta(input: Any, other: Any) -> Tensor:
    """Return the Hurwitz zeta function Σₖ (k + q)⁻ˣ; x, which is `input`, has no derivative."""
    return _apply_with_parameters(ops.zeta, other, x=input)


def polygamma(n: int, input: Any) -> Tensor:
    """Return the `n`-th derivative of the digamma function."""
    if (n := to_integer(n, "polygamma: n")) < 0:
        raise ValueError(f"polygamma: n must be non-negative, got {n=}")
    return apply(elementwise.polygamma, ag.as_floats(input), n)


def multigammaln(input: Any, p: int) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`, or NaN where x ≤ (p - 1) / 2."""
    if (p := to_integer(p, "multigammaln: p")) < 1:
        raise ValueError(f"multigammaln: p must be positive, got {p=}")
    x = ag.as_floats(input)
    x = x * ag.where(x > (p - 1) / 2, ag.ones_like(x), math.nan)  # a product makes the gradient NaN too
    offsets = ag.arange(p, dtype=x.dtype, device=x.device) / 2
    return gammaln(x[..., None] - offsets).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


def entr(input: Any) -> Tensor:
    """Return -x·log(x), which is 0 at x = 0, where its derivative is infinite, and -inf for x < 0."""
    x = ag.as_floats(input)
    # At 0, √x has the same value and the same infinite derivative. log(0·tanh x) is -inf, and its derivative is NaN.
    return ag.where(x == 0, x.sqrt(), ag.where(x < 0, (0 * x.tanh()).log(), -x * x.log()))


def xlog1py(input: Any, other: Any) -> Tensor:
    """Return `input * log1p(other)`, defined as 0 where `input` is 0."""
    x, y = as_operand(input), as_operand(other)
    return x * log1p(ag.where(ag.eq(x, 0) & (ag.le(y, -1) | ag.eq(y, math.inf)), 0, y))


def logsumexp(
    input: Any, dim: Dims = None, keepdim: bool = False, *, b: Any = None, axis: Dims = None, keepdims: bool = False
) -> Tensor:
    """Return log(Σ b·exp(x)) over `dim`, or over all elements, without overflow.

    Args:
        b: SciPy's weights, which broadcast with `input` and may be zero or negative. They default to 1.
        axis: SciPy's name for `dim`, as `keepdims` is for `keepdim`.

    Example:
        >>> ag.special.logsumexp(ag.tensor([1000.0, 1000.0]), b=0.5)
        tensor(1000.)
    """
    if dim is not None and axis is not None:
        raise TypeError(f"logsumexp: pass dim or axis, not both; got {dim=} and {axis=}")
    x, dim, keepdim = ag.as_floats(input), axis if dim is None else dim, keepdim or keepdims
    if b is None:
        return x.logsumexp(dim, keepdim)
    weights = ag.ones_like(x) * b
    shift = ag.where(weights == 0, -math.inf, x).detach().amax(dim, True).nan_to_num(0, 0, 0)
    terms = (x - shift).exp()
    terms = ag.where((weights == 0) & ~terms.isfinite(), terms.detach().nan_to_num(), terms)  # 0·inf would be NaN
    out = (weights * terms).sum(dim, True).log() + shift
    return out if keepdim else out.sum(dim)
