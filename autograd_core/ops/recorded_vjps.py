"""VJPs as ops of their own, for a recorded backward pass over large tensors.

Each replaces several nodes and kernels with one. Physics-informed networks differentiate tanh three times.
"""

from autograd_core.op import VJP, Family, Op
from autograd_core.ops.activations import tanh

tanh_gradient: Op = Op(
    "tanh_gradient",
    lambda g, x: tanh.vjps[0](g, x, None),  # type: ignore[misc]
    lambda gg, out, g, x: tanh_gradient(gg, x),
    lambda gg, out, g, x: scaled_product(gg, g, x, -2.0),
    family=Family.ELEMENTWISE,
)
scaled_product: Op = Op(
    "scaled_product",
    lambda a, b, c, scale: scale * a * b * c,
    lambda g, out, a, b, c, scale: scaled_product(g, b, c, scale),
    lambda g, out, a, b, c, scale: scaled_product(a, g, c, scale),
    lambda g, out, a, b, c, scale: scaled_product(a, b, g, scale),
    family=Family.ELEMENTWISE,
)

RECORDED_VJPS: dict[Op, tuple[VJP, ...]] = {tanh: (lambda g, x, s: tanh_gradient(g, x),)}
