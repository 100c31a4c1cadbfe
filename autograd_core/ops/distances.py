"""The elementwise parts of p-norms, and the distances between all pairs of rows."""

import math

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, tuned
from autograd_core.op import Family, Op, Value
from autograd_core.ops.elementwise import power, sign, where
from autograd_core.ops.shapes import reshape, total

# abs(x)ᵖ, with a derivative of 0 at 0, which gives a norm its smallest subgradient.
absolute_power = Op(
    "absolute_power",
    lambda x, p: power.forward(np.abs(x), p),
    lambda g, out, x, p: where(x == 0, 0, g * p * out / where(x == 0, 1, x)),
    family=Family.ELEMENTWISE,
)
# The factor that scales a norm down to `limit`, with PyTorch's epsilon.
limit_scale = Op(
    "limit_scale",
    lambda norm, limit: np.where(norm > limit, limit / (norm + 1e-7), 1),
    lambda g, out, norm, limit: where(norm > limit, -g * out / (norm + 1e-7), 0),
    family=Family.ELEMENTWISE,
)


def _subtract_pairs(a: Value, b: Value) -> Value:
    return reshape(a, (*a.shape[:-1], 1, a.shape[-1])) - reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))


@tuned(cpu_kernels.distances_forward, 1)
def _compute_distances(a: Value, b: Value, p: int) -> Value:
    differences = _subtract_pairs(a, b)
    return np.abs(differences).sum(-1) if p == 1 else np.sqrt((differences * differences).sum(-1))


@tuned(cpu_kernels.distances_backward, 1)
def _compute_distances_vjp(g: Value, out: Value, a: Value, b: Value, p: int) -> Value:
    differences = _subtract_pairs(a, b)
    weights = reshape(g if p == 1 else g / where(out == 0, math.inf, out), (*g.shape, 1))
    return total(weights * (sign(differences) if p == 1 else differences), (g.ndim - 1,), False)


# `a` and `b` have the same batch shape and dtype, and `p` is 1 or 2.
distances = Op(
    "distances",
    _compute_distances,
    lambda g, out, a, b, p: _compute_distances_vjp(g, out, a, b, p),
    lambda g, out, a, b, p: _compute_distances_vjp(g.mT, out.mT, b, a, p),
)
