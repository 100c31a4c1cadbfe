"""The discrete convolution of two vectors. Each of its two modes gives the VJP of the other."""

import numpy as np

from autograd_core.backends.dispatch import computed_on_host
from autograd_core.op import Op, Value
from autograd_core.ops.shapes import flip


@computed_on_host
def _convolve(a: Value, v: Value, is_full: bool) -> Value:
    """Unless `is_full`, only the outputs where `v` lies wholly within `a`, which must be at least as long."""
    return np.convolve(a, v, "full" if is_full else "valid")


convolve: Op = Op(
    "convolve",
    _convolve,
    lambda g, out, a, v, is_full: convolve(g, flip(v, (0,)), not is_full),
    lambda g, out, a, v, is_full: convolve(g, flip(a, (0,)), False) if is_full else convolve(flip(a, (0,)), g, False),
)
