"""Activation functions."""

from collections.abc import Callable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.base import StatelessModule
from nn.module import Parameter


def apply_function(function: Callable[..., Tensor], x: Tensor, inplace: bool, *args: Any) -> Tensor:
    """Return `function(x, *args)`; if `inplace` is true, the result is written into `x`."""
    return x.copy_(function(x, *args)) if inplace else function(x, *args)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply the rectified linear unit, max(x, 0), elementwise.

    If `inplace` is true, here and in the other activation functions, the result overwrites `input`.

    Example:
        >>> F.relu(ag.tensor([-1.0, 0.0, 2.0])).tolist()
        [0.0, 0.0, 2.0]
    """
    return input.relu_() if inplace else ag.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Apply the leaky ReLU elementwise: x if x > 0, else negative_slope·x."""
    return apply_function(ag.leaky_relu, input, inplace, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Apply the exponential linear unit elementwise: x if x > 0, else alpha·(eˣ - 1)."""
    return apply_function(ag.elu, input, inplace, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Apply the continuously differentiable ELU elementwise: x if x > 0, else alpha·(exp(x / alpha) - 1)."""
    if alpha == 0:
        raise ValueError("celu: alpha must be nonzero, got alpha=0")
    return apply_function(ag.celu, input, inplace, alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply the scaled exponential linear unit, 1.0507·elu(x, 1.6733), elementwise."""
    return apply_function(ag.selu, input, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply the sigmoid linear unit, x·sigmoid(x), elementwise."""
    return apply_function(ag.silu, input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply x·tanh(softplus(x)) elementwise."""
    return apply_function(ag.mish, input, inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Apply log(1 + exp(beta·x)) / beta elementwise, which approaches ReLU as `beta` grows.

    A `threshold` below 20 makes the result x wherever beta·x exceeds it. From 20 on, the two differ by under 3e-9.
    """
    scaled = input if float(beta) == 1 else ag.as_tensor(input) * beta
    out = ag.softplus(scaled) if scaled is input else ag.softplus(scaled) / beta
    return out if threshold >= 20 else ag.where(ag.gt(scaled, threshold), input, out)


def softsign(input: Tensor) -> Tensor:
    """Apply x / (1 + |x|) elementwise."""
    return input / (ag.abs(input) + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """Apply x - tanh(x) elementwise."""
    return input - ag.tanh(input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Apply the gated linear unit a·sigmoid(b), where a and b are the two halves of `input` along `dim`."""
    x = ag.as_tensor(input)
    if x.size(dim) % 2:
        raise ag.ShapeError(f"glu: input must have an even size along {dim=}, got shape {x.shape}")
    if dim in (-1, x.ndim - 1) and x.is_floating_point() and blocks.can_use_eager_cpu_fused_op(x):
        return blocks.glu(x)
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Apply a leaky ReLU with a learnable slope: x if x > 0, else weight·x.

    Shape:
        `weight` has one element, or shape (C,) for `input` of shape (N, C, ...). The output has the shape of `input`.
    """
    x = ag.as_tensor(input, dtype=weight.dtype)
    if weight.numel() != 1 and x.shape[1:2] != weight.shape:
        raise ag.ShapeError(
            f"prelu: weight must have one element, or one per channel (dim 1) of x, "
            f"got weight of shape {weight.shape} and x of shape {x.shape}"
        )
    return ag.leaky_relu(x, weight.reshape(() if weight.numel() == 1 else (-1, *[1] * (x.ndim - 2))))


class Activation(StatelessModule):
    """The base class of activation layers, x = σ(s), by which `nn.watch` identifies them."""

    extra_repr = StatelessModule.format_hyperparameters


class InplaceActivation(Activation):
    """The base class of activation layers whose only argument is `inplace`."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class Sigmoid(Activation):
    """The logistic function 1 / (1 + e⁻ˣ), which maps each element into (0, 1).

    Example:
        >>> nn.Sigmoid()(ag.tensor([0.0])).tolist()
        [0.5]
    """

    def forward(self, s: Tensor) -> Tensor:
        return ag.sigmoid(s)


class Tanh(Activation):
    """The hyperbolic tangent (eˣ - e⁻ˣ) / (eˣ + e⁻ˣ), which maps each element into (-1, 1).

    Example:
        >>> nn.Tanh()(ag.tensor([-20.0, 0.0, 20.0])).tolist()
        [-1.0, 0.0, 1.0]
    """

    def forward(self, s: Tensor) -> Tensor:
        return ag.tanh(s)


class ReLU(InplaceActivation):
    """The rectified linear unit max(x, 0), applied elementwise.

    Args:
        inplace: Whether the result overwrites the input.

    Example:
        >>> nn.ReLU()(ag.tensor([-1.0, 0.0, 2.0])).tolist()
        [0.0, 0.0, 2.0]
    """

    def forward(self, s: Tensor) -> Tensor:
        return relu(s, self.inplace)


class LeakyReLU(Activation):
    """The leaky ReLU, applied elementwise: x if x > 0, else negative_slope·x.

    Args:
        negative_slope: The slope for negative inputs.
        inplace: Whether the result overwrites the input.

    Example:
        >>> nn.LeakyReLU(0.25)(ag.tensor([-2.0, 3.0])).tolist()
        [-0.5, 3.0]
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, s: Tensor) -> Tensor:
        return leaky_relu(s, self.negative_slope, self.inplace)


class ELU(Activation):
    """The exponential linear unit, applied elementwise: x if x > 0, else alpha·(eˣ - 1).

    Args:
        alpha: The output approaches -alpha for large negative inputs.
        inplace: Whether the result overwrites the input.
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, s: Tensor) -> Tensor:
        return elu(s, self.alpha, self.inplace)


class PReLU(Activation):
    """A leaky ReLU with a learnable slope: x if x > 0, else weight·x.

    Args:
        num_parameters: 1 for a shared slope, or C for one slope per channel of an (N, C, ...) input.
        init: The initial slope.
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        self.num_parameters = num_parameters
        self.weight = Parameter(ag.full((num_parameters,), float(init), dtype=dtype, device=device))

    def forward(self, s: Tensor) -> Tensor:
        return prelu(s, self.weight)

    def extra_repr(self) -> str:
        return str(len(self.weight))


class GELU(Activation):
    """The Gaussian error linear unit x·Φ(x), applied elementwise, where Φ is the standard normal CDF.

    Args:
        approximate: "none" for the exact function, or "tanh" for 0.5·x·(1 + tanh(√(2/π)·(x + 0.044715·x³))).

    Example:
        >>> round(nn.GELU()(ag.tensor(1.0)).item(), 4)
        0.8413
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, s: Tensor) -> Tensor:
        return ag.gelu(s, self.approximate)


class SiLU(InplaceActivation):
    """The sigmoid linear unit x·sigmoid(x), also called swish, applied elementwise.

    Args:
        inplace: Whether the result overwrites the input.
    """

    def forward(self, s: Tensor) -> Tensor:
        return silu(s, self.inplace)


class Softplus(Activation):
    """A smooth approximation of ReLU, applied elementwise: log(1 + exp(beta·x)) / beta.

    Args:
        beta: The sharpness; larger values are closer to ReLU.
        threshold: See `F.softplus`.
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, s: Tensor) -> Tensor:
        return softplus(s, self.beta, self.threshold)


class CELU(Activation):
    """The continuously differentiable ELU, applied elementwise: x if x > 0, else alpha·(exp(x / alpha) - 1)."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, s: Tensor) -> Tensor:
        return celu(s, self.alpha, self.inplace)


class SELU(InplaceActivation):
    """The scaled exponential linear unit 1.0507·elu(x, 1.6733), applied elementwise (Klambauer et al., 2017)."""

    def forward(self, s: Tensor) -> Tensor:
        return selu(s, self.inplace)


class Mish(InplaceActivation):
    """The function x·tanh(softplus(x)), applied elementwise (Misra, 2019)."""

    def forward(self, s: Tensor) -> Tensor:
        return mish(s, self.inplace)


class LogSigmoid(Activation):
    """The logarithm of the sigmoid, applied elementwise and computed without underflow."""

    def forward(self, s: Tensor) -> Tensor:
        return ag.log_sigmoid(s)


class Softsign(Activation):
    """The function x / (1 + |x|), which maps each element into (-1, 1)."""

    def forward(self, s: Tensor) -> Tensor:
        return softsign(s)


class Tanhshrink(Activation):
    """The function x - tanh(x), applied elementwise."""

    def forward(self, s: Tensor) -> Tensor:
        return tanhshrink(s)


class GLU(Activation):
    """The gated linear unit a·sigmoid(b), where a and b are the two halves of the input along `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, s: Tensor) -> Tensor:
        return glu(s, self.dim)
