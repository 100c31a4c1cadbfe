"""Which ops take complex operands, and how they are differentiated. An op that is not listed here raises.

The gradient of a real loss l at z = x + iy is dl/dx + i·dl/dy, as in PyTorch. For a holomorphic w = f(z), the chain
rule is then dl/dz = dl/dw · conj(f'(z)). A VJP computes g · f'(z), so it is conjugated before and after, here.
"""

import copy
from collections.abc import Callable

import numpy as np

from autograd_core.op import OPS, VJP, Op, Value
from autograd_core.ops import activations, elementwise, fft, indexing, linalg_factors, reductions, signal, special  # noqa: F401
from autograd_core.ops.complex_numbers import NON_HOLOMORPHIC_OPS, complex_abs, conjugate, multiply


def _conjugate_vjp(vjp: VJP) -> VJP:
    def compute_conjugated(g: Value, *saved: Value) -> Value:
        d = vjp(conjugate(g), *saved)
        return list(map(conjugate, d)) if isinstance(d, list | tuple) else conjugate(d)

    return compute_conjugated


def declare_holomorphic(op: Op, forward: Callable[..., Value] | None = None, vjp: VJP | None = None) -> None:
    """Let `op` take complex operands. `forward` and `vjp` replace formulas that hold only for real numbers."""
    variant = op.complex_op = copy.copy(op)
    variant.vjps = tuple(vjp and _conjugate_vjp(vjp) for vjp in ((vjp,) if vjp else op.vjps))
    variant.joint_vjp = op.joint_vjp and _conjugate_vjp(op.joint_vjp)
    if forward is not None:
        variant.forward, variant.original = forward, variant


HOLOMORPHIC_NAMES = """
    div square reciprocal sqrt rsqrt multiply_add lerp pow exp exp2 expm1 log log2 log10 log1p erf erfc
    sin cos tan atan sinh cosh tanh atanh prod cumprod
    matmul linear cross convolve inv solve solve_triangular det cofactors det_hvp matrix_exp
"""
# These need no conjugation: they have real coefficients, or no gradient, or VJPs that are written for complex values.
UNCHANGED_NAMES = """
    add sub neg where reshape permute broadcast cast clone sum mean flip roll cumsum index scatter_add take index_put
    index_add diagonal pad cat stack block_diag slide
    eq ne isnan isinf isfinite logical_and logical_or logical_xor logical_not all any
    fft irfft pinv logabsdet det_sign cholesky eigenvalues eigenvectors eig_values eig_vectors
    svd_u svd_s svd_vh qr_q qr_r
"""

for _name in HOLOMORPHIC_NAMES.split():
    declare_holomorphic(OPS[_name])
for _op in (*NON_HOLOMORPHIC_OPS, *(OPS[name] for name in UNCHANGED_NAMES.split())):
    _op.complex_op = _op
elementwise.absolute.complex_op = complex_abs
# The most common op: one conjugation in place of two, and pooled results.
_complex_mul = elementwise.mul.complex_op = copy.copy(elementwise.mul)
_complex_mul.forward, _complex_mul.vjps = multiply, (
    lambda g, out, x, y: multiply(g, conjugate(y)),
    lambda g, out, x, y: multiply(g, conjugate(x)),
)  # fmt: skip
declare_holomorphic(activations.sigmoid, lambda z: 1 / (1 + np.exp(-z)), lambda g, out, z: g * out * (1 - out))
# The square roots in the real formulas can be on another branch than the result, as for asin(2 + 0j).
declare_holomorphic(elementwise.asin, np.arcsin, lambda g, out, z: g / elementwise.cos(out))
declare_holomorphic(elementwise.acos, np.arccos, lambda g, out, z: -g / elementwise.sin(out))
declare_holomorphic(elementwise.asinh, np.arcsinh, lambda g, out, z: g / elementwise.cosh(out))
declare_holomorphic(elementwise.acosh, np.arccosh, lambda g, out, z: g / elementwise.sinh(out))
