"""Pooling with a fixed window, and unpooling."""

import math
from collections.abc import Callable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.base import StatelessModule
from nn.layers.reshape import Size, expand_size, flatten_last_dims, validate_spatial_input


def _unpool(
    ndim: int, input: Any, indices: Any, kernel_size: Size, stride: Size | None, padding: Size, output_size: Any
) -> Tensor:
    name = f"max_unpool{ndim}d"
    x, indices = validate_spatial_input(name, input, ndim), ag.as_tensor(indices)
    if indices.shape != x.shape:
        raise ag.ShapeError(f"{name}: indices must have the shape of input, {x.shape}, got {indices.shape}")
    window = expand_size(kernel_size, ndim, "kernel_size")
    strides = window if stride is None else expand_size(stride, ndim, "stride")
    paddings = expand_size(padding, ndim, "padding")
    sizes = [
        (n - 1) * step + size - 2 * width for n, step, size, width in zip(x.shape[-ndim:], strides, window, paddings)
    ]
    if output_size is not None:
        requested_sizes = list(output_size)[-ndim:]
        if len(requested_sizes) < ndim or any(
            abs(n - m) >= step for n, m, step in zip(requested_sizes, sizes, strides)
        ):
            raise ValueError(f"{name}: {output_size=} must differ from {sizes} by less than the stride, {strides}")
        sizes = requested_sizes
    values, indices = flatten_last_dims(x, ndim), flatten_last_dims(indices, ndim)
    zeros = x.new_zeros((*x.shape[:-ndim], math.prod(sizes)))
    out = zeros.scatter_add(-1, indices, values)
    if any(step < size for step, size in zip(strides, window)):  # overlapping windows may share their maximum
        out = out / zeros.scatter_add(-1, indices, ag.ones_like(values)).clamp_min(1)
    return blocks.rearrange(out, (*x.shape[:-ndim], *sizes))


def max_unpool1d(
    input: Any, indices: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0, output_size: Any = None
) -> Tensor:
    """Write `input` to the `indices` that `max_pool1d` returned, in a tensor of zeros with the size of its input."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Any, indices: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0, output_size: Any = None
) -> Tensor:
    """Write `input` to the `indices` that `max_pool2d` returned, in a tensor of zeros with the size of its input."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Any, indices: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0, output_size: Any = None
) -> Tensor:
    """Write `input` to the `indices` that `max_pool3d` returned, in a tensor of zeros with the size of its input."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _pool_norms(ndim: int, input: Any, p: float, kernel_size: Size, stride: Size | None, ceil_mode: bool) -> Tensor:
    if not 0 < p < math.inf:
        raise ValueError(f"lp_pool{ndim}d: norm_type must be positive and finite, got {p}")
    average = ag.avg_pool1d if ndim == 1 else ag.avg_pool2d
    means = average(ag.pow(input, p), kernel_size, stride, 0, ceil_mode)
    is_zero = means == 0  # the root has an infinite derivative there
    sums = ag.where(is_zero, 1, means) * math.prod(expand_size(kernel_size, ndim, "kernel_size"))
    return ag.where(is_zero, 0, sums ** (1 / p))


def lp_pool1d(
    input: Any, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Tensor:
    """Compute (Σ xᵖ)^(1/p) over each window of an (N, C, L) input, where p is `norm_type`."""
    return _pool_norms(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Any, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
) -> Tensor:
    """Compute (Σ xᵖ)^(1/p) over each window of an (N, C, H, W) input, where p is `norm_type`."""
    return _pool_norms(2, input, norm_type, kernel_size, stride, ceil_mode)


class Pooling(StatelessModule):
    """The base class of pooling layers with a fixed window; a subclass sets `function`."""

    function: Callable[..., Any]

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class MaxPooling(Pooling):
    """The base class of max pooling layers."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, x: Any) -> Any:
        return type(self).function(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class AveragePooling(Pooling):
    """The base class of the 2-d and 3-d average pooling layers."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, x: Any) -> Tensor:
        return type(self).function(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class MaxUnpooling(Pooling):
    """The base class of max unpooling layers. `output_size` selects among the input sizes that pool to one size."""

    def forward(self, input: Any, indices: Any, output_size: Any = None) -> Tensor:
        return type(self).function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class NormPooling(Pooling):
    """The base class of layers that compute the p-norm of each window."""

    def __init__(
        self, norm_type: float, kernel_size: Size, stride: Size | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__(kernel_size, stride)
        self.norm_type, self.ceil_mode = norm_type, ceil_mode

    def forward(self, x: Any) -> Tensor:
        return type(self).function(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class MaxPool1d(MaxPooling):
    """The maximum of each window along a batch of sequences.

    The arguments and the output size are those of `MaxPool2d`, for one spatial dimension.

    Shape:
        (N, C, L) -> (N, C, L').
    """

    function = ag.max_pool1d


class MaxPool2d(MaxPooling):
    """The maximum of each window over a batch of images, channel by channel.

    Args:
        kernel_size: The window size, an integer or a (height, width) pair.
        stride: The distance between consecutive windows; `kernel_size` by default.
        padding: The number of -inf elements added on each side.
        dilation: The distance between consecutive elements of a window.
        return_indices: Whether to also return each maximum's index in its flattened channel, for `MaxUnpool2d`.
        ceil_mode: Whether to round the output size up, which keeps a partial last window.

    Shape:
        (N, C, H, W) -> (N, C, H', W'), where
        H' = ⌊(H + 2·padding - dilation·(kernel_size - 1) - 1) / stride⌋ + 1, and likewise W'.

    Example:
        >>> nn.MaxPool2d(2)(ag.arange(16.0).reshape(1, 1, 4, 4)).tolist()
        [[[[5.0, 7.0], [13.0, 15.0]]]]
    """

    function = ag.max_pool2d


class MaxPool3d(MaxPooling):
    """The maximum of each window over an (N, C, D, H, W) batch of volumes, with the arguments of `MaxPool2d`."""

    function = ag.max_pool3d


class AvgPool1d(Pooling):
    """The mean of each window along a batch of sequences.

    The arguments and the output size are those of `AvgPool2d`, for one spatial dimension.

    Shape:
        (N, C, L) -> (N, C, L').
    """

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Any) -> Tensor:
        return ag.avg_pool1d(x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class AvgPool2d(AveragePooling):
    """The mean of each window over a batch of images, channel by channel.

    Args:
        kernel_size: The window size, an integer or a (height, width) pair.
        stride: The distance between consecutive windows; `kernel_size` by default.
        padding: The number of zeros added on each side.
        ceil_mode: Whether to round the output size up, which keeps a partial last window.
        count_include_pad: Whether the padding counts toward the mean.
        divisor_override: If given, each window's sum is divided by this instead of by its size.

    Shape:
        (N, C, H, W) -> (N, C, H', W'), where H' = ⌊(H + 2·padding - kernel_size) / stride⌋ + 1, and likewise W'.

    Example:
        >>> nn.AvgPool2d(2)(ag.arange(4.0).reshape(1, 1, 2, 2)).tolist()
        [[[[1.5]]]]
    """

    function = ag.avg_pool2d


class AvgPool3d(AveragePooling):
    """The mean of each window over an (N, C, D, H, W) batch of volumes, with the arguments of `AvgPool2d`."""

    function = ag.avg_pool3d


class MaxUnpool1d(MaxUnpooling):
    """A partial inverse of `MaxPool1d`, which writes each value to its index in a tensor of zeros."""

    function = max_unpool1d


class MaxUnpool2d(MaxUnpooling):
    """A partial inverse of `MaxPool2d`, which writes each value to its index in a tensor of zeros."""

    function = max_unpool2d


class MaxUnpool3d(MaxUnpooling):
    """A partial inverse of `MaxPool3d`, which writes each value to its index in a tensor of zeros."""

    function = max_unpool3d


class LPPool1d(NormPooling):
    """The value (Σ xᵖ)^(1/p) of each window of an (N, C, L) input, where p is `norm_type`."""

    function = lp_pool1d


class LPPool2d(NormPooling):
    """The value (Σ xᵖ)^(1/p) of each window of an (N, C, H, W) input, where p is `norm_type`."""

    function = lp_pool2d
