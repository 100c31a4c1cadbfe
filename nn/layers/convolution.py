"""Convolution and transposed convolution layers."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.linear import AffineLayer
from nn.layers.padding import NUMPY_PAD_MODES, pad
from nn.layers.reshape import Size, expand_size


class Convolution(AffineLayer):
    """The base class of the convolution layers; a subclass sets `spatial_ndim` and `function`."""

    spatial_ndim: int
    function: Callable[..., Tensor]
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: "
                f"{groups=} must be positive and must divide both {in_channels=} and {out_channels=}"
            )
        supported_modes = ["zeros"] if self.transposed else ["zeros", *NUMPY_PAD_MODES]
        if padding_mode not in supported_modes:
            raise ValueError(
                f"{type(self).__name__}: padding_mode must be one of {supported_modes}, got {padding_mode!r}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = expand_size(kernel_size, self.spatial_ndim, "kernel_size")
        self.stride = expand_size(stride, self.spatial_ndim, "stride")
        self.dilation = expand_size(dilation, self.spatial_ndim, "dilation")
        self.padding = padding if isinstance(padding, str) else expand_size(padding, self.spatial_ndim, "padding")
        self.padding_mode = padding_mode
        if isinstance(padding, str) and (
            padding not in ("same", "valid") or (padding == "same" and max(self.stride) > 1)
        ):
            if padding == "same":
                raise ValueError(f"{type(self).__name__}: padding='same' requires stride=1, got {stride=}")
            raise ValueError(f"{type(self).__name__}: a string padding must be 'valid' or 'same', got {padding=}")
        channels = (in_channels, out_channels // groups) if self.transposed else (out_channels, in_channels // groups)
        super().__init__((*channels, *self.kernel_size), out_channels, bias, device, dtype)

    def forward(self, x: Any) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            same_padding = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size)]
            total_padding = same_padding if padding == "same" else [2 * width for width in padding]
            x = pad(
                x, [n for total in total_padding[::-1] for n in (total // 2, total - total // 2)], self.padding_mode
            )
            padding = 0
        return type(self).function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        ones, zeros = (1,) * self.spatial_ndim, (0,) * self.spatial_ndim
        defaults: dict[str, Any] = {
            "kernel_size": None,
            "stride": ones,
            "padding": zeros,
            "dilation": ones,
            "groups": 1,
        }
        defaults |= {"output_padding": zeros, "padding_mode": "zeros"}
        arguments = [
            f"{name}={value!r}" for name in defaults if (value := getattr(self, name, defaults[name])) != defaults[name]
        ]
        arguments += ["bias=False"] if self.bias is None else []
        return f"{self.in_channels}, {self.out_channels}, {', '.join(arguments)}"


class Conv1d(Convolution):
    """A 1-d convolution (cross-correlation) over a batch of sequences.

    The arguments are those of `Conv2d`, for one spatial dimension.

    Shape:
        (N, in_channels, L) -> (N, out_channels, L'), where
        L' = ⌊(L + 2·padding - dilation·(kernel_size - 1) - 1) / stride⌋ + 1.

    Example:
        >>> nn.Conv1d(2, 4, kernel_size=3)(ag.zeros(1, 2, 10)).shape
        (1, 4, 8)
    """

    spatial_ndim, function = 1, ag.conv1d


class Conv2d(Convolution):
    """A 2-d convolution (cross-correlation) over a batch of images.

    With the default arguments, y[n, o, i, j] = bias[o] + Σ weight[o, c, u, v]·x[n, c, i + u, j + v], summed over c, u
    and v. Each size is an integer or a (height, width) pair.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of filters.
        kernel_size: The size of each filter.
        stride: The distance between consecutive windows.
        padding: The number of elements added on each side, "valid" for none, or "same" to preserve the size.
        dilation: The distance between consecutive elements of a filter.
        groups: The number of independent channel groups; it must divide both channel counts.
        bias: Whether to add a learnable bias to each output channel.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Shape:
        (N, in_channels, H, W) -> (N, out_channels, H', W'), where
        H' = ⌊(H + 2·padding - dilation·(kernel_size - 1) - 1) / stride⌋ + 1, and likewise W'.
        `weight` is (out_channels, in_channels / groups, *kernel_size).

    Example:
        >>> conv = nn.Conv2d(3, 16, kernel_size=3, stride=2, padding=1)
        >>> conv(ag.zeros(1, 3, 32, 32)).shape
        (1, 16, 16, 16)
        >>> conv.weight.shape
        (16, 3, 3, 3)
    """

    spatial_ndim, function = 2, ag.conv2d


class Conv3d(Convolution):
    """A 3-d convolution (cross-correlation) over an (N, C, D, H, W) batch of volumes.

    The arguments and the output size are those of `Conv2d`, for three spatial dimensions.
    """

    spatial_ndim, function = 3, ag.conv3d


class TransposedConvolution(Convolution):
    """The base class of the transposed convolution layers."""

    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window_arguments = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window_arguments, groups, bias, padding_mode, device, dtype)
        self.output_padding = expand_size(output_padding, self.spatial_ndim, "output_padding")

    def _compute_output_padding(self, input_shape: tuple[int, ...], output_size: Sequence[int]) -> list[int]:
        ndim = self.spatial_ndim
        min_sizes = [
            (n - 1) * stride - 2 * int(padding) + dilation * (size - 1) + 1
            for n, stride, padding, dilation, size in zip(
                input_shape[-ndim:], self.stride, self.padding, self.dilation, self.kernel_size
            )
        ]
        output_padding = [size - min_size for size, min_size in zip(list(output_size)[-ndim:], min_sizes)]
        if len(output_padding) < ndim or not all(0 <= n < stride for n, stride in zip(output_padding, self.stride)):
            raise ValueError(
                f"{output_size=} must be at least {min_sizes}, and exceed it by less than stride={self.stride}"
            )
        return output_padding

    def forward(self, x: Any, output_size: Sequence[int] | None = None) -> Tensor:
        """Apply the layer. `output_size`, if given, determines the output padding."""
        padding = self.output_padding if output_size is None else self._compute_output_padding(x.shape, output_size)
        arguments = self.stride, self.padding, padding, self.groups, self.dilation
        return type(self).function(x, self.weight, self.bias, *arguments)


class ConvTranspose1d(TransposedConvolution):
    """A 1-d transposed convolution, which upsamples a batch of sequences by `stride`.

    The arguments are those of `ConvTranspose2d`, for one spatial dimension.

    Shape:
        (N, in_channels, L) -> (N, out_channels, L'), where
        L' = (L - 1)·stride - 2·padding + dilation·(kernel_size - 1) + output_padding + 1.
    """

    spatial_ndim, function = 1, ag.conv_transpose1d


class ConvTranspose2d(TransposedConvolution):
    """A 2-d transposed convolution, which upsamples a batch of images by `stride`.

    It is the gradient of `Conv2d` with respect to the input: each input pixel adds a scaled copy of its filters to
    the output. The arguments are those of `Conv2d`, except for these.

    Args:
        padding: The number of elements removed from each side of the output.
        output_padding: The number of elements added to one side of the output.
        padding_mode: Only "zeros" is supported.

    Shape:
        (N, in_channels, H, W) -> (N, out_channels, H', W'), where
        H' = (H - 1)·stride - 2·padding + dilation·(kernel_size - 1) + output_padding + 1, and likewise W'.
        `weight` is (in_channels, out_channels / groups, *kernel_size).

    Example:
        >>> nn.ConvTranspose2d(8, 4, kernel_size=2, stride=2)(ag.zeros(1, 8, 5, 5)).shape
        (1, 4, 10, 10)
    """

    spatial_ndim, function = 2, ag.conv_transpose2d


class ConvTranspose3d(TransposedConvolution):
    """A 3-d transposed convolution, which upsamples an (N, C, D, H, W) batch of volumes by `stride`.

    The arguments and the output size are those of `ConvTranspose2d`, for three spatial dimensions.
    """

    spatial_ndim, function = 3, ag.conv_transpose3d
