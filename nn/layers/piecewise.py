"""Activation functions that clamp or threshold their input."""

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.activations import Activation, InplaceActivation, apply_function


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp each element to [min_val, max_val]; the gradient is 0 at the bounds and outside them."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: {min_val=} must not exceed {max_val=}")
    return apply_function(ag.hardtanh, input, inplace, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply min(max(x, 0), 6) elementwise."""
    return apply_function(ag.hardtanh, input, inplace, 0.0, 6.0)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply relu6(x + 3) / 6, a piecewise linear approximation of the sigmoid, elementwise."""
    return apply_function(ag.hardsigmoid, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply x·hardsigmoid(x) elementwise."""
    return apply_function(ag.hardswish, input, inplace)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element toward 0 by `lambd`, and zero those whose magnitude is at most `lambd`."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must be non-negative, got {lambd=}")
    return ag.softshrink(input, lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace each element that is at most `threshold` with `value`."""
    return apply_function(ag.threshold, input, inplace, threshold, value)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Apply a leaky ReLU whose slopes are uniform from `lower` to `upper` if `training`, and their mean otherwise."""
    if lower > upper:
        raise ValueError(f"rrelu: {lower=} must not exceed {upper=}")
    slope = ag.rand_like(ag.as_floats(input)) * (upper - lower) + lower if training else (lower + upper) / 2
    return apply_function(ag.leaky_relu, input, inplace, slope)


class Hardtanh(Activation):
    """A piecewise linear approximation of tanh, which clamps each element to [min_val, max_val]."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, s: Tensor) -> Tensor:
        return hardtanh(s, self.min_val, self.max_val, self.inplace)


class ReLU6(InplaceActivation):
    """The function min(max(x, 0), 6), applied elementwise."""

    def forward(self, s: Tensor) -> Tensor:
        return relu6(s, self.inplace)


class Hardsigmoid(InplaceActivation):
    """The function relu6(x + 3) / 6, a piecewise linear approximation of the sigmoid."""

    def forward(self, s: Tensor) -> Tensor:
        return hardsigmoid(s, self.inplace)


class Hardswish(InplaceActivation):
    """The function x·hardsigmoid(x), applied elementwise (Howard et al., 2019)."""

    def forward(self, s: Tensor) -> Tensor:
        return hardswish(s, self.inplace)


class Hardshrink(Activation):
    """A layer that zeroes each element whose magnitude is at most `lambd`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, s: Tensor) -> Tensor:
        return ag.hardshrink(s, self.lambd)


class Softshrink(Activation):
    """A layer that moves each element toward 0 by `lambd`, and zeroes those whose magnitude is at most `lambd`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, s: Tensor) -> Tensor:
        return softshrink(s, self.lambd)


class Threshold(Activation):
    """A layer that replaces each element that is at most `threshold` with `value`."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, s: Tensor) -> Tensor:
        return threshold(s, self.threshold, self.value, self.inplace)


class RReLU(Activation):
    """A leaky ReLU whose slopes are uniform from `lower` to `upper` in training mode, and their mean otherwise."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, s: Tensor) -> Tensor:
        return rrelu(s, self.lower, self.upper, self.training, self.inplace)
