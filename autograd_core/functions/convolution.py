"""Convolution and transposed convolution in one and two dimensions, with `unfold` and `fold`."""

import math
from typing import Any

from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.layers import Size2d, cast_input, to_parameter_vector
from autograd_core.functions.registry import function
from autograd_core.functions.sliding_window import (
    apply_to_images,
    image_to_sequence,
    make_1d_error,
    make_window,
    sequence_to_image,
    to_2d_argument,
    to_pair,
    validate_image_shape,
)
from autograd_core.functions.split_concat import pad
from autograd_core.ops import convolution
from autograd_core.ops.shapes import permute, reshape
from autograd_core.tensors import Tensor, apply


@function
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d | str = 0,
    dilation: Size2d = 1,
    groups: int = 1,
) -> Tensor:
    """Apply a 2-d convolution (strictly, a cross-correlation) to a batch of images.

    Args:
        stride: The step between window positions, as one integer or (vertical, horizontal).
        padding: The number of zeros on each side, "valid" for none, or "same" to preserve the height and width.
        dilation: The spacing between the elements of a filter.
        groups: The number of channel groups, each of which is convolved separately.

    Shape:
        `x` is (N, C, H, W) or (C, H, W), `weight` is (C_out, C / groups, kH, kW), and `bias` is (C_out,). The result is
        (N, C_out, H_out, W_out), where H_out = ⌊(H + 2·padding - dilation·(kH - 1) - 1) / stride⌋ + 1.

    Example:
        >>> image = ag.arange(9.0).reshape(1, 3, 3)
        >>> ag.conv2d(image, ag.ones(1, 1, 2, 2))
        tensor([[[ 8., 12.],
                 [20., 24.]]])
        >>> ag.conv2d(ag.ones(8, 3, 32, 32), ag.ones(16, 3, 3, 3), stride=2, padding=1).shape
        (8, 16, 16, 16)
    """
    weight = as_floats(weight)
    x = cast_input(weight.dtype, x)
    if weight.ndim != 4:
        raise ShapeError(
            f"conv2d: weight must have shape (out_channels, in_channels / groups, height, width), not {weight.shape}"
        )
    if groups < 1 or len(weight) % groups:
        raise ShapeError(f"conv2d: {groups=} must be a positive divisor of out_channels={len(weight)}, dim 0 of weight")
    channels = weight.shape[1] * groups
    if x.ndim in (3, 4) and x.shape[-3] != channels:
        hint = ": in_channels must equal the input's channels"
        if x.shape[-1] == channels and x.ndim == 4:
            hint = "; if it is (N, H, W, C), use permute(0, 3, 1, 2)"
        elif x.shape[-1] == channels:
            hint = "; if it is (H, W, C), use permute(2, 0, 1)"
        elif x.ndim == 3 and channels == 1:
            hint = "; if it is (N, H, W), add the channel with unsqueeze(1)"
        raise ShapeError(
            f"conv2d: weight of shape {weight.shape} requires an input of shape (N, {channels}, H, W), but the input "
            f"has shape {x.shape}{hint}"
        )
    window = make_window(weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation, groups)
    if padding == "same":
        if window.stride != (1, 1):
            raise ValueError(f"conv2d: padding='same' requires stride=1, got {stride=}")
        span_height, span_width = window.span
        window = window._replace(padding=((span_height - 1) // 2, (span_width - 1) // 2))
        if (span_height % 2 == 0 or span_width % 2 == 0) and x.ndim in (3, 4):  # the extra padding goes at the end
            x = pad(x, (0, 1 - span_width % 2, 0, 1 - span_height % 2))
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError(f"conv2d: padding must be one or two integers, 'same' or 'valid', not {padding!r}")
    validate_image_shape("conv2d", x.shape, window)
    if bias is not None:
        bias = to_parameter_vector("conv2d", "bias", bias, len(weight), weight.dtype)
    return apply_to_images(convolution.conv2d, x, weight, bias, window)


@function
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d = 0,
    output_padding: Size2d = 0,
    groups: int = 1,
    dilation: Size2d = 1,
) -> Tensor:
    """Apply a 2-d transposed convolution, which is the gradient of `conv2d` with respect to its input.

    Each input pixel adds a scaled copy of its filters to the output.

    Args:
        output_padding: Extra rows and columns at the end of the output. Must be less than `stride` or `dilation`.

    Shape:
        `x` is (N, C, H, W) or (C, H, W), and `weight` is (C, C_out / groups, kH, kW). The result is
        (N, C_out, H_out, W_out), where H_out = (H - 1)·stride - 2·padding + dilation·(kH - 1) + output_padding + 1.

    Example:
        >>> ag.conv_transpose2d(ag.ones(1, 4, 8, 8), ag.ones(4, 2, 2, 2), stride=2).shape
        (1, 2, 16, 16)
    """
    weight = as_floats(weight)
    x = cast_input(weight.dtype, x)
    if weight.ndim != 4:
        raise ShapeError(
            "conv_transpose2d: weight must have shape (in_channels, out_channels / groups, height, width), "
            f"not {weight.shape}"
        )
    if x.ndim not in (3, 4) or x.shape[-3] != len(weight):
        raise ShapeError(
            f"conv_transpose2d: weight of shape {weight.shape} requires an input of shape (N, {len(weight)}, H, W) or "
            f"({len(weight)}, H, W), not {x.shape}"
        )
    if groups < 1 or len(weight) % groups:
        raise ShapeError(
            f"conv_transpose2d: {groups=} must be a positive divisor of in_channels={len(weight)}, dim 0 of weight"
        )
    window = make_window(weight.shape[2:], stride, padding, dilation, groups)
    extra_sizes = to_pair("output_padding", output_padding, 0)
    if any(extra >= max(steps) for extra, *steps in zip(extra_sizes, window.stride, window.dilation)):
        raise ValueError(f"conv_transpose2d: {output_padding=} must be less than {stride=} or {dilation=}")
    per_axis = zip(x.shape[-2:], window.stride, window.padding, window.span, extra_sizes)
    size = tuple((n - 1) * step - 2 * margin + span + extra for n, step, margin, span, extra in per_axis)
    if min(size) < 1:
        raise ShapeError(
            "conv_transpose2d: the output size must be positive, "
            f"but input of shape {x.shape} with {padding=} gives {size}"
        )
    if (window_counts := window.get_output_size(size)) != x.shape[-2:]:  # output_padding added windows, of zeros
        x = pad(x, (0, window_counts[1] - x.shape[-1], 0, window_counts[0] - x.shape[-2]))
    shape = len(x) if x.ndim == 4 else 1, weight.shape[1] * groups, *size
    out = apply_to_images(convolution.conv2d_input_gradient, x, weight, window, shape)
    if bias is None:
        return out
    return out + apply(
        reshape, to_parameter_vector("conv_transpose2d", "bias", bias, shape[1], weight.dtype), (shape[1], 1, 1)
    )


@function
def unfold(x: Any, kernel_size: Size2d, dilation: Size2d = 1, padding: Size2d = 0, stride: Size2d = 1) -> Tensor:
    """Extract each window of an image as a column (im2col).

    Shape:
        (N, C, H, W) gives (N, C·kH·kW, L), where L is the number of window positions. N may be omitted.

    Example:
        >>> ag.unfold(ag.arange(6.0).reshape(1, 2, 3), 2)
        tensor([[0., 1.],
                [1., 2.],
                [3., 4.],
                [4., 5.]])
    """
    x, window = as_floats(x), make_window(kernel_size, stride, padding, dilation)
    validate_image_shape("unfold", x.shape, window)
    images = x if x.ndim == 4 else x[None]
    patches = apply(permute, apply(convolution.windows, images, window), (0, 1, 4, 5, 2, 3))
    shape = (*x.shape[:-3], math.prod(patches.shape[1:4]), math.prod(patches.shape[4:]))
    return apply(reshape, patches, shape)


@function
def fold(
    input: Any, output_size: Size2d, kernel_size: Size2d, dilation: Size2d = 1, padding: Size2d = 0, stride: Size2d = 1
) -> Tensor:
    """Add each column to its window of an image (col2im), which is the adjoint of `unfold`.

    Shape:
        (N, C·kH·kW, L) gives (N, C, *output_size), where L is the number of window positions. N may be omitted.
    """
    x, window = as_floats(input), make_window(kernel_size, stride, padding, dilation)
    size, tap_count = to_pair("output_size", output_size, 0), math.prod(window.size)
    positions = window.get_output_size(size)
    if x.ndim not in (2, 3) or min(positions) < 1 or x.shape[-2] % tap_count or x.shape[-1] != math.prod(positions):
        raise ShapeError(
            f"fold: {output_size=} and {kernel_size=} give {positions} window positions, so input must have shape "
            f"(N, C·{tap_count}, {math.prod(positions)}), not {x.shape}"
        )
    leading_shape = (math.prod(x.shape[:-2]), x.shape[-2] // tap_count)
    patches = apply(permute, apply(reshape, x, (*leading_shape, *window.size, *positions)), (0, 1, 4, 5, 2, 3))
    out = apply(convolution.overlap_add, patches, window, (*leading_shape, *size))
    return out if x.ndim == 3 else apply(reshape, out, out.shape[1:])


@function
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d | str = 0,
    dilation: Size2d = 1,
    groups: int = 1,
) -> Tensor:
    """Apply a 1-d convolution to a batch of sequences, with the arguments of `conv2d`.

    Shape:
        `input` is (N, C, L) or (C, L), and `weight` is (C_out, C / groups, kL). The result is (N, C_out, L_out).

    Example:
        >>> ag.conv1d(ag.tensor([[1.0, 4.0, 9.0, 16.0]]), ag.tensor([[[-1.0, 1.0]]]))
        tensor([[3., 5., 7.]])
    """
    arguments = (
        to_2d_argument("stride", stride, 1),
        to_2d_argument("padding", padding, 0),
        to_2d_argument("dilation", dilation, 1),
        groups,
    )
    x, filters = sequence_to_image("conv1d", input), sequence_to_image("conv1d", weight, (3,))
    try:
        return image_to_sequence(conv2d(x, filters, bias, *arguments))
    except ValueError as error:
        weight_shape = (*filters.shape[:2], filters.shape[-1])
        if groups >= 1 and not len(filters) % groups and x.shape[-3] != (channel_count := weight_shape[1] * groups):
            raise ShapeError(
                f"conv1d: weight of shape {weight_shape} with {groups=} requires an input of shape "
                f"(N, {channel_count}, L) or ({channel_count}, L), not {(*x.shape[:-2], x.shape[-1])}"
            ) from None
        raise make_1d_error(
            "conv1d", error, x, kernel_size=weight_shape[-1], stride=stride, padding=padding, dilation=dilation
        ) from None


@function
def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d = 0,
    output_padding: Size2d = 0,
    groups: int = 1,
    dilation: Size2d = 1,
) -> Tensor:
    """Apply a 1-d transposed convolution to a batch of sequences, with the arguments of `conv_transpose2d`."""
    arguments = (
        to_2d_argument("stride", stride, 1),
        to_2d_argument("padding", padding, 0),
        to_2d_argument("output_padding", output_padding, 0),
        groups,
        to_2d_argument("dilation", dilation, 1),
    )
    x, weight = sequence_to_image("conv_transpose1d", input), sequence_to_image("conv_transpose1d", weight, (3,))
    try:
        return image_to_sequence(conv_transpose2d(x, weight, bias, *arguments))
    except ValueError as error:
        raise make_1d_error(
            "conv_transpose1d",
            error,
            x,
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            dilation=dilation,
        ) from None
