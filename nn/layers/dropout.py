"""Dropout."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from autograd_core.blocks import module_training
from nn.layers.activations import apply_function
from nn.layers.base import StatelessModule
from nn.layers.reshape import validate_spatial_input

SELU_MINIMUM = -1.7580993408473766


def dropout(input: Tensor, p: float = 0.5, training: bool | None = None, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others by 1 / (1 - p).

    Args:
        input: A tensor of any shape.
        p: The probability of zeroing an element.
        training: If false, the values are unchanged. By default, the mode of the calling Module.
        inplace: Whether the result overwrites `input`.

    Example:
        >>> sorted(set(F.dropout(ag.ones(100), p=0.5, training=True).tolist()))
        [0.0, 2.0]
    """
    training = module_training.get() if training is None else training
    return apply_function(ag.dropout, input, inplace and training, p, training)


def _drop_channels(x: Tensor, is_batched: bool, p: float, training: bool | None, inplace: bool) -> Tensor:
    training = module_training.get() if training is None else training
    out = apply_function(ag.feature_dropout, x if is_batched else x[None], inplace and training, p, training)
    return out if is_batched else out[0]


def dropout1d(input: Tensor, p: float = 0.5, training: bool | None = None, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an (N, C, L) or (C, L) input."""
    x = validate_spatial_input("dropout1d", input, 1)
    return _drop_channels(x, x.ndim == 3, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool | None = None, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an (N, C, H, W) input; any other shape is read as (N, C, ...) too."""
    x = ag.as_tensor(input)
    if x.ndim < 2:
        raise ag.ShapeError(f"dropout2d: input must have shape (N, C, H, W), got {x.shape}")
    return _drop_channels(x, True, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool | None = None, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an (N, C, D, H, W) or (C, D, H, W) input."""
    x = validate_spatial_input("dropout3d", input, 3)
    return _drop_channels(x, x.ndim == 5, p, training, inplace)


def _compute_alpha_dropout(x: Tensor, p: float) -> Tensor:
    if p in (0, 1):
        return ag.dropout(x, p, True)
    dropped = ag.dropout(x - SELU_MINIMUM, p, True)  # the mean is -SELU_MINIMUM
    return (dropped + SELU_MINIMUM) * ((1 - p) / (SELU_MINIMUM**2 * p + 1)) ** 0.5


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Set each element to the minimum of `selu` with probability `p`, and restore a mean of 0 and a variance of 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"alpha_dropout: p must be from 0 to 1, got {p}")
    x = ag.as_floats(input)
    return apply_function(_compute_alpha_dropout, x, inplace, p) if training else x


class Dropout(StatelessModule):
    """A regularizer that, in training mode, zeroes each element with probability `p`.

    The other elements are scaled by 1 / (1 - p), which preserves the expected value. In evaluation mode the layer is
    the identity.

    Args:
        p: The probability of zeroing an element.
        inplace: Whether the result overwrites the input.

    Example:
        >>> layer = nn.Dropout(p=0.5)
        >>> sorted(set(layer(ag.ones(100)).tolist()))
        [0.0, 2.0]
        >>> layer.eval()(ag.ones(3)).tolist()
        [1.0, 1.0, 1.0]
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be from 0 to 1, got {p}")
        self.p, self.inplace = p, inplace

    def forward(self, x: Any) -> Tensor:
        return dropout(x, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout2d(Dropout):
    """A regularizer that, in training mode, zeroes each channel of each sample with probability `p`.

    The other channels are scaled by 1 / (1 - p). The arguments are those of `Dropout`.

    Shape:
        (N, C, H, W) -> (N, C, H, W).
    """

    def forward(self, x: Any) -> Tensor:
        return dropout2d(x, self.p, self.training, self.inplace)


class Dropout1d(Dropout):
    """Like `Dropout2d`, for an (N, C, L) or (C, L) input."""

    def forward(self, x: Any) -> Tensor:
        return dropout1d(x, self.p, self.training, self.inplace)


class Dropout3d(Dropout):
    """Like `Dropout2d`, for an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, x: Any) -> Tensor:
        return dropout3d(x, self.p, self.training, self.inplace)


class AlphaDropout(Dropout):
    """The dropout for `SELU` networks, which preserves a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""

    def forward(self, x: Any) -> Tensor:
        return alpha_dropout(x, self.p, self.training, self.inplace)
