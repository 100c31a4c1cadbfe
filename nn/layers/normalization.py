"""Normalization over the batch, the features of a sample, or groups of channels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn import init
from nn.layers.base import StatelessModule
from nn.layers.reshape import resample_dim, validate_spatial_input
from nn.module import Module, Parameter


def normalize(input: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Scale `input` to unit p-norm along `dim`: input / max(‖input‖ₚ, eps).

    Example:
        >>> F.normalize(ag.tensor([[1.0, 3.0]]), p=1).tolist()
        [[0.25, 0.75]]
    """
    return input / ag.norm(input, p, dim, keepdim=True).clamp_min(eps)


def instance_norm(
    input: Any,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each sample of an (N, C, ...) input, then scale by `weight` and shift by `bias`.

    If `use_input_stats` is true, each sample uses its own statistics, and their mean over the batch updates the running
    statistics, if those are given. Otherwise, every sample uses the running statistics.
    """
    if not use_input_stats:
        return ag.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    x = ag.as_tensor(input)
    if math.prod(x.shape[2:]) < 2:
        raise ag.ShapeError(f"instance_norm: input must have more than one element per channel, got shape {x.shape}")
    weight = ag.as_floats(x).new_ones(x.shape[1]) if weight is None else weight  # the fused kernel needs one
    out = ag.group_norm(x, x.shape[1], weight, bias, eps)
    if not ag.is_recomputing():
        for running_statistic, reduce in (running_mean, ag.mean), (running_var, ag.var):
            if running_statistic is not None:
                statistic = reduce(x.detach().flatten(2), 2).mean(0).to(running_statistic.dtype)
                ag.update(_update_moving_average, [running_statistic], statistic, float(momentum))
    return out


def _update_moving_average(average: Any, value: Any, momentum: float) -> tuple[Any]:
    return (average * (1 - momentum) + value * momentum,)


@lru_cache(maxsize=16)
def _compute_channel_windows(channel_count: int, size: int, weight: float) -> tuple[np.ndarray, np.ndarray]:
    indices = np.arange(channel_count)[:, None] + np.arange(size) - size // 2
    return indices.clip(0, channel_count - 1), ((indices >= 0) & (indices < channel_count)) * weight


def local_response_norm(input: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide an (N, C, ...) input by (k + alpha·mean(x²))^beta, with the mean over `size` neighboring channels."""
    x = ag.as_floats(input)
    if x.ndim < 3 or size < 1:
        raise ValueError(
            f"local_response_norm: expected size >= 1 and input (N, C, ...), got {size=} and shape {x.shape}"
        )
    if not x.numel():
        return ag.as_tensor(input)
    energy = resample_dim(x * x, 1 - x.ndim, *_compute_channel_windows(x.shape[1], size, alpha / size))
    return x * ((energy + k).log() * -beta).exp()


class Normalization(Module):
    """The base class of normalization layers, which have an optional elementwise `weight` and `bias`."""

    def _create_parameters(self, shape: Any, has_weight: bool, has_bias: bool, device: Any, dtype: Any) -> None:
        self.weight = Parameter(ag.ones(shape, dtype=dtype, device=device)) if has_weight else None
        self.bias = Parameter(ag.zeros(shape, dtype=dtype, device=device)) if has_weight and has_bias else None

    def reset_parameters(self) -> None:
        """Set `weight` to ones and `bias` to zeros."""
        for parameter, value in (self.weight, 1), (self.bias, 0):
            if parameter is not None:
                init.constant_(parameter, value)


class ChannelNorm(Normalization):
    """The base class of the layers that can keep running statistics of each channel."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._create_parameters(num_features, affine, bias, device, dtype)
        zeros = ag.zeros(num_features, dtype=dtype, device=device)
        for name, initial_value in (
            ("running_mean", zeros),
            ("running_var", zeros + 1),
            ("num_batches_tracked", ag.tensor(0, device=device)),
        ):
            self.register_buffer(name, initial_value if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Set the running statistics to their initial values."""
        for buffer, value in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        """Set `weight` to ones and `bias` to zeros, and reset the running statistics."""
        super().reset_parameters()
        self.reset_running_stats()

    def extra_repr(self) -> str:
        return str(self.num_features)


class BatchNorm(ChannelNorm):
    """The base class of the batch normalization layers; a subclass sets `input_ndims`."""

    input_ndims: tuple[int, ...]

    def forward(self, x: Any) -> Tensor:
        x = ag.as_tensor(x)
        if len(shape := x.shape) not in self.input_ndims or shape[1] != self.num_features:
            shapes = [
                f"(N, {self.num_features}{['', ', L', ', H, W', ', D, H, W'][ndim - 2]})" for ndim in self.input_ndims
            ]
            raise ag.ShapeError(f"input must have shape {' or '.join(shapes)}, got {x.shape}")
        batch_count = self.num_batches_tracked
        momentum = self.momentum
        if momentum is None:  # cumulative average over all batches
            momentum = 0.0 if batch_count is None else 1 / (batch_count.item() + 1)
        updates_stats = self.training and self.track_running_stats
        running_stats = (self.running_mean, self.running_var) if updates_stats or not self.training else (None, None)
        out = ag.batch_norm(
            x, *running_stats, self.weight, self.bias, self.training or batch_count is None, momentum, self.eps
        )
        if updates_stats and batch_count is not None and not ag.is_recomputing():
            batch_count += 1
        return out


class BatchNorm1d(BatchNorm):
    """Batch normalization of each feature or channel of an (N, C) or (N, C, L) input.

    y = (x - mean) / √(var + eps)·weight + bias, with statistics over N and L. The arguments and the running
    statistics are those of `BatchNorm2d`.

    Example:
        >>> nn.BatchNorm1d(1)(ag.tensor([[10.0], [30.0]])).round().tolist()
        [[-1.0], [1.0]]
    """

    input_ndims = (2, 3)


class BatchNorm2d(BatchNorm):
    """Batch normalization of each channel of an (N, C, H, W) input.

    y = (x - mean) / √(var + eps)·weight + bias. Training mode uses the statistics of the batch, over N, H and W, and
    updates `running_mean` and `running_var`. Evaluation mode uses those running statistics.

    Args:
        num_features: C, the number of channels.
        eps: Added to the variance to avoid division by zero.
        momentum: The weight of the current batch in the running statistics, or None for a cumulative average.
        affine: Whether to learn a `weight` and a `bias` for each channel.
        track_running_stats: If false, both modes use the statistics of the batch.
        bias: If false, only `weight` is learned.

    Example:
        >>> norm = nn.BatchNorm2d(1, momentum=0.5)
        >>> norm(ag.full((2, 1, 4, 4), 8.0)).shape
        (2, 1, 4, 4)
        >>> norm.running_mean.tolist()
        [4.0]
    """

    input_ndims = (4,)


class BatchNorm3d(BatchNorm):
    """Batch normalization of each channel of an (N, C, D, H, W) input, with the arguments of `BatchNorm2d`."""

    input_ndims = (5,)


class InstanceNorm(ChannelNorm):
    """The base class of the instance normalization layers; a subclass sets `spatial_ndim`."""

    spatial_ndim: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, x: Any) -> Tensor:
        x = validate_spatial_input("instance_norm", x, self.spatial_ndim)
        if x.ndim == self.spatial_ndim + 1:
            return self.forward(x[None])[0]
        use_input_stats = self.training or not self.track_running_stats
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return instance_norm(x, *tensors, use_input_stats, self.momentum or 0.0, self.eps)


class InstanceNorm1d(InstanceNorm):
    """Normalization of each channel of each sample of an (N, C, L) input, with the arguments of `BatchNorm2d`."""

    spatial_ndim = 1


class InstanceNorm2d(InstanceNorm):
    """Normalization of each channel of each sample of an (N, C, H, W) input, with the arguments of `BatchNorm2d`."""

    spatial_ndim = 2


class InstanceNorm3d(InstanceNorm):
    """Normalization of each channel of each sample of an (N, C, D, H, W) input, with the arguments of `BatchNorm2d`."""

    spatial_ndim = 3


class LayerNorm(Normalization):
    """Normalization of each sample to mean 0 and variance 1 over its last dimensions.

    y = (x - mean) / √(var + eps)·weight + bias, in both training and evaluation mode.

    Args:
        normalized_shape: The sizes of the last dimensions, over which the statistics are computed.
        eps: Added to the variance to avoid division by zero.
        elementwise_affine: Whether to learn a `weight` and a `bias` of shape `normalized_shape`.
        bias: If false, only `weight` is learned.

    Shape:
        (..., *normalized_shape) -> the same shape.

    Example:
        >>> nn.LayerNorm(2)(ag.tensor([[1.0, 3.0], [50.0, 10.0]])).round().tolist()
        [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = ag.empty(normalized_shape).shape, eps
        self.elementwise_affine = elementwise_affine
        self._create_parameters(normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return ag.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return str(self.normalized_shape)


class RMSNorm(Normalization):
    """Normalization of each sample to a root mean square of 1 over its last dimensions.

    y = x / √(mean(x²) + eps)·weight.

    Args:
        normalized_shape: The sizes of the last dimensions, over which the mean is computed.
        eps: Added to the mean square; by default the machine epsilon of the input's dtype.
        elementwise_affine: Whether to learn a `weight` of shape `normalized_shape`.

    Shape:
        (..., *normalized_shape) -> the same shape.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = ag.empty(normalized_shape).shape, eps
        self.elementwise_affine = elementwise_affine
        self._create_parameters(normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return ag.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Normalization):
    """Normalization of each group of channels of each sample to mean 0 and variance 1.

    y = (x - mean) / √(var + eps)·weight + bias, with statistics over a group's channels and all spatial positions.

    Args:
        num_groups: The number of groups; it must divide `num_channels`.
        num_channels: C, the number of channels.
        eps: Added to the variance to avoid division by zero.
        affine: Whether to learn a `weight` and a `bias` for each channel.
        bias: If false, only `weight` is learned.

    Shape:
        (N, C, ...) -> the same shape.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups=} must be positive and must divide {num_channels=}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._create_parameters(num_channels, affine, bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        return ag.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}"


class LocalResponseNorm(StatelessModule):
    """AlexNet's normalization, x / (k + alpha·mean(x²))^beta, with the mean over `size` neighboring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, x: Any) -> Tensor:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.k)

    extra_repr = StatelessModule.format_hyperparameters
