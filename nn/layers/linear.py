"""Linear and bilinear layers."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn import init
from nn.module import Module, Parameter


def _validate_integers(layer_name: str, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not hasattr(size, "__index__"):
            hint = ": divide with //, or use int()" if isinstance(size, float) else ""
            raise TypeError(f"{layer_name}: {name} must be an integer, not {size!r}{hint}") from None


class AffineLayer(Module):
    """The base class of linear and convolutional layers, which have a `weight` and an optional `bias`."""

    def __init__(self, weight_shape: tuple[int, ...], output_size: int, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = Parameter(ag.empty(weight_shape, dtype=dtype, device=device))
        self.bias = Parameter(ag.empty(output_size, dtype=dtype, device=device)) if bias else None
        if self.weight.numel():
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sample `weight` and `bias` uniformly from ±1/√fan_in."""
        init.reset_affine_parameters(self.weight, self.bias)


class Linear(AffineLayer):
    """A fully connected layer, y = x weightᵀ + bias.

    `weight` and `bias` are initialized uniformly in ±1/√in_features.

    Args:
        in_features: The size of the last dimension of the input.
        out_features: The size of the last dimension of the output.
        bias: Whether to add a learnable bias.

    Shape:
        (..., in_features) -> (..., out_features). `weight` is (out_features, in_features).

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> layer(ag.ones(5, 3)).shape
        (5, 2)
        >>> layer.weight.shape
        (2, 3)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        try:
            super().__init__((out_features, in_features), out_features, bias, device, dtype)
        except TypeError:
            _validate_integers("Linear", in_features=in_features, out_features=out_features)
            raise
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Any) -> Tensor:
        return ag.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + (", bias=False" if self.bias is None else "")


class Maxout(Linear):
    """A layer whose outputs are each the maximum of `pieces` affine functions (Goodfellow et al., 2013).

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        pieces: The number of affine functions per output.

    Shape:
        (..., inputs) -> (..., outputs).
    """

    def __init__(self, inputs: int, outputs: int, pieces: int = 2) -> None:
        super().__init__(inputs, outputs * pieces)
        self.outputs, self.pieces = outputs, pieces

    def forward(self, x: Any) -> Tensor:
        return super().forward(x).unflatten(-1, (self.outputs, self.pieces)).amax(-1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.outputs}, pieces={self.pieces}"


def bilinear(input1: Any, input2: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute y[k] = input1ᵀ weight[k] input2 + bias[k] over the last dimension of the inputs."""
    x1, x2 = ag.as_tensor(input1, dtype=weight.dtype), ag.as_tensor(input2, dtype=weight.dtype)
    if x1.shape[:-1] != x2.shape[:-1] or x1.shape[-1:] + x2.shape[-1:] != weight.shape[1:]:
        raise ag.ShapeError(
            f"bilinear: input1 {x1.shape} and input2 {x2.shape} must have equal leading dims, "
            f"and last dims that match those of weight {weight.shape}"
        )
    projected = ag.linear(x2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    out = (projected * x1.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias


class Bilinear(AffineLayer):
    """A layer that is linear in each of two inputs, y[k] = x1ᵀ weight[k] x2 + bias[k].

    Shape:
        (..., in1_features), (..., in2_features) -> (..., out_features).
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        super().__init__((out_features, in1_features, in2_features), out_features, bias, device, dtype)

    def reset_parameters(self) -> None:
        """Sample `weight` and `bias` uniformly from ±1/√in1_features."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.in1_features**-0.5), self.in1_features**-0.5)

    def forward(self, input1: Any, input2: Any) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in1_features}, {self.in2_features}, {self.out_features}"
