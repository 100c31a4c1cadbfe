"""Convolution and pooling of (N, C, D, H, W) volumes, composed from the 2-d functions.

A volume is a batch of D images. Convolution moves the depth of each window into the channels; pooling is separable, so
it pools the images and then the depth.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.errors import ShapeError
from autograd_core.functions.convolution import conv2d, conv_transpose2d
from autograd_core.functions.creation import as_floats
from autograd_core.functions.layers import Size2d, cast_input, to_parameter_vector
from autograd_core.functions.pooling import avg_pool2d, get_stride, max_pool2d, validate_divisor
from autograd_core.functions.registry import function
from autograd_core.functions.validation import to_integers
from autograd_core.functions.window_tables import Geometry, try_avg_pool, try_max_pool
from autograd_core.ops.resampling import ResamplingMatrix, resample
from autograd_core.ops.shapes import permute, reshape
from autograd_core.tensors import Tensor, apply


def _to_triple(name: str, value: Any, minimum: int) -> tuple[int, ...]:
    """Return `value`, which is one integer or three, as (depth, height, width)."""
    sizes = (value,) if type(value) is int else to_integers((value,), name)
    if len(sizes) not in (1, 3) or min(sizes) < minimum:
        raise ValueError(f"{name} must be one or three integers of at least {minimum}, not {value}")
    return sizes * (3 // len(sizes))


def _add_batch_dim(name: str, x: Tensor) -> Tensor:
    if x.ndim not in (4, 5):
        raise ShapeError(f"{name}: the input must have shape (N, C, D, H, W) or (C, D, H, W), not {x.shape}")
    return x if x.ndim == 5 else apply(reshape, x, (1, *x.shape))


def _remove_batch_dim(out: Tensor, x: Tensor) -> Tensor:
    return out if x.ndim == 5 else apply(reshape, out, out.shape[1:])


def _rearrange(x: Tensor, axes: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    return apply(reshape, apply(permute, x, axes), shape)


def _images_to_volumes(images: Tensor, count: int, depth: int) -> Tensor:
    """Convert (N·D, C, H, W) to (N, C, D, H, W)."""
    return apply(permute, apply(reshape, images, (count, depth, *images.shape[1:])), (0, 2, 1, 3, 4))


def _call_2d_function(name: str, x: Tensor, function_2d: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function_2d(*arguments)
    except ValueError as error:
        raise type(error)(
            f"{name} failed for input of shape {x.shape}. It runs as a 2-d function, which reported: {error}"
        ) from None


@lru_cache(maxsize=64)
def _make_tap_matrix(
    depth: int, window_count: int, size: int, stride: int, padding: int, dilation: int, is_transposed: bool
) -> ResamplingMatrix:
    """Return the 0-1 matrix that selects, from `depth` images, the `size` images of each window."""
    sources = (np.arange(window_count)[:, None] * stride + np.arange(size) * dilation - padding).ravel()
    (taps,) = np.nonzero((sources >= 0) & (sources < depth))
    if is_transposed:
        return ResamplingMatrix(sources[taps], taps, np.ones(len(taps)), (depth, len(sources)))
    return ResamplingMatrix(taps, sources[taps], np.ones(len(taps)), (len(sources), depth))


def _validate_filters(name: str, x: Tensor, weight: Tensor, groups: int, is_transposed: bool) -> None:
    if weight.ndim != 5:
        raise ShapeError(f"{name}: weight must have 5 dims, not shape {weight.shape}")
    if groups < 1 or len(weight) % groups:
        raise ShapeError(f"{name}: {groups=} must be a positive divisor of {len(weight)}, dim 0 of weight")
    if x.shape[-4] != (channels := len(weight) if is_transposed else weight.shape[1] * groups):
        raise ShapeError(
            f"{name}: weight of shape {weight.shape} with {groups=} requires an input of shape "
            f"(N, {channels}, D, H, W), not {x.shape}"
        )


@function
def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d | str = 0,
    dilation: Size2d = 1,
    groups: int = 1,
) -> Tensor:
    """Apply a 3-d convolution to a batch of volumes, with the arguments of `conv2d`.

    Shape:
        `input` is (N, C, D, H, W) or (C, D, H, W), and `weight` is (C_out, C / groups, kD, kH, kW).

    Example:
        >>> ag.conv3d(ag.ones(2, 3, 8, 8, 8), ag.ones(5, 3, 3, 3, 3), stride=2).shape
        (2, 5, 3, 3, 3)
    """
    weight = as_floats(weight)
    x = cast_input(weight.dtype, input)
    volumes = _add_batch_dim("conv3d", x)
    _validate_filters("conv3d", x, weight, groups, is_transposed=False)
    count, channels, depth, height, width = volumes.shape
    strides, dilations, size = _to_triple("stride", stride, 1), _to_triple("dilation", dilation, 1), weight.shape[2]
    span = dilations[0] * (size - 1) + 1
    if isinstance(padding, str):
        if padding == "same" and max(strides) > 1:
            raise ValueError(f"conv3d: padding='same' requires stride=1, got {stride=}")
        total_padding, image_padding = (span - 1) * (padding == "same"), padding
    else:
        paddings = _to_triple("padding", padding, 0)
        total_padding, image_padding = 2 * paddings[0], paddings[1:]  # type: ignore[assignment]
    if (out_depth := (depth + total_padding - span) // strides[0] + 1) < 1:
        raise ShapeError(f"conv3d: a window of depth {span} is deeper than the input {x.shape} with {padding=}")
    taps = _make_tap_matrix(depth, out_depth, size, strides[0], total_padding // 2, dilations[0], False)
    rows = apply(resample, _rearrange(volumes, (0, 2, 3, 4, 1), (count, depth, height * width * channels)), -2, taps)
    windows = apply(reshape, rows, (count * out_depth, size, height, width, groups, channels // groups))
    # The 2-d kernels read channels-last memory.
    pixels = _rearrange(windows, (0, 2, 3, 4, 1, 5), (count * out_depth, height, width, channels * size))
    filters = _rearrange(weight, (0, 2, 1, 3, 4), (len(weight), size * weight.shape[1], *weight.shape[3:]))
    arguments = (filters, bias, strides[1:], image_padding, dilations[1:], groups)
    images = _call_2d_function("conv3d", x, conv2d, apply(permute, pixels, (0, 3, 1, 2)), *arguments)
    return _remove_batch_dim(_images_to_volumes(images, count, out_depth), x)


@function
def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size2d = 1,
    padding: Size2d = 0,
    output_padding: Size2d = 0,
    groups: int = 1,
    dilation: Size2d = 1,
) -> Tensor:
    """Apply a 3-d transposed convolution to a batch of volumes, with the arguments of `conv_transpose2d`."""
    name, weight = "conv_transpose3d", as_floats(weight)
    x = cast_input(weight.dtype, input)
    volumes = _add_batch_dim(name, x)
    _validate_filters(name, x, weight, groups, is_transposed=True)
    strides, dilations = _to_triple("stride", stride, 1), _to_triple("dilation", dilation, 1)
    paddings, extras = _to_triple("padding", padding, 0), _to_triple("output_padding", output_padding, 0)
    if extras[0] >= max(strides[0], dilations[0]):
        raise ValueError(f"{name}: {output_padding=} must be less than {stride=} or {dilation=}")
    (count, channels, depth), (group_size, size) = volumes.shape[:3], weight.shape[1:3]
    out_depth = (depth - 1) * strides[0] - 2 * paddings[0] + dilations[0] * (size - 1) + extras[0] + 1
    if out_depth < 1:
        raise ShapeError(f"{name}: input of shape {x.shape} with {padding=} gives an output depth of {out_depth}")
    images = _rearrange(volumes, (0, 2, 1, 3, 4), (count * depth, channels, *x.shape[-2:]))
    filters = _rearrange(weight, (0, 2, 1, 3, 4), (channels, size * group_size, *weight.shape[3:]))
    arguments = (filters, None, strides[1:], paddings[1:], extras[1:], groups, dilations[1:])
    images = _call_2d_function(name, x, conv_transpose2d, images, *arguments)
    pixel_shape = (*images.shape[2:], groups * group_size)
    windows = apply(reshape, images, (count * depth, groups, size, group_size, *images.shape[2:]))
    rows = _rearrange(windows, (0, 2, 4, 5, 1, 3), (count, depth * size, math.prod(pixel_shape)))
    taps = _make_tap_matrix(out_depth, depth, size, strides[0], paddings[0], dilations[0], True)
    out = apply(reshape, apply(resample, rows, -2, taps), (count, out_depth, *pixel_shape))
    if bias is not None:
        out = out + to_parameter_vector(name, "bias", bias, groups * group_size, weight.dtype)
    return _remove_batch_dim(apply(permute, out, (0, 4, 1, 2, 3)), x)


def _make_geometry(kernel_size: Size2d, stride: Size2d | None, padding: Size2d, dilation: Size2d) -> Geometry:
    return (
        _to_triple("kernel_size", kernel_size, 1),
        _to_triple("stride", get_stride(stride, kernel_size), 1),
        _to_triple("padding", padding, 0),
        _to_triple("dilation", dilation, 1),
    )


def _split_geometry(triples: Geometry) -> tuple[list[Any], list[Any]]:
    """Return the 2-d arguments that pool the images, and those that pool the depth."""
    return [triple[1:] for triple in triples], [(triple[0], unit) for triple, unit in zip(triples, (1, 1, 0, 1))]


def _volumes_to_images(volumes: Tensor) -> Tensor:
    """Merge the depth into the batch, which keeps a channels-last layout; or if small, into the channels, in one op."""
    count, channels, depth, height, width = volumes.shape
    if volumes.numel() < MIN_KERNEL_SIZE:
        return apply(reshape, volumes, (count, channels * depth, height, width))
    return _rearrange(volumes, (0, 2, 1, 3, 4), (count * depth, channels, height, width))


def _images_to_columns(images: Tensor, volumes: Tensor) -> Tensor:
    """Convert the pooled `images` to (N, C, D, H·W), whose height is the depth of `volumes`."""
    is_small = volumes.numel() < MIN_KERNEL_SIZE
    stacked = images if is_small else _images_to_volumes(images, len(volumes), volumes.shape[2])
    return apply(reshape, stacked, (*volumes.shape[:3], math.prod(images.shape[2:])))


@function
def max_pool3d(
    input: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    dilation: Size2d = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (N, C, D, H, W) volumes, with the arguments of `max_pool2d`."""
    name, x = "max_pool3d", as_floats(input)
    geometry, options = _make_geometry(kernel_size, stride, padding, dilation), (ceil_mode, return_indices)
    if (out := try_max_pool(x, geometry, *options)) is not None:
        return out
    volumes, (image_arguments, depth_arguments) = _add_batch_dim(name, x), _split_geometry(geometry)
    pooled = _call_2d_function(name, x, max_pool2d, _volumes_to_images(volumes), *image_arguments, *options)
    images = pooled[0] if return_indices else pooled
    out = _call_2d_function(name, x, max_pool2d, _images_to_columns(images, volumes), *depth_arguments, *options)
    if not return_indices:
        return apply(reshape, out, (*x.shape[:-3], out.shape[2], *images.shape[2:]))
    depths = out[1] // out[1].shape[3]
    indices = depths * math.prod(x.shape[-2:]) + _images_to_columns(pooled[1], volumes).gather(2, depths)
    shape = (*x.shape[:-3], depths.shape[2], *images.shape[2:])
    return apply(reshape, out[0], shape), apply(reshape, indices, shape)


@function
def avg_pool3d(
    input: Any,
    kernel_size: Size2d,
    stride: Size2d | None = None,
    padding: Size2d = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (N, C, D, H, W) volumes, with the arguments of `avg_pool2d`."""
    name, x = "avg_pool3d", as_floats(input)
    validate_divisor(name, divisor_override)
    geometry, options = _make_geometry(kernel_size, stride, padding, 1), (ceil_mode, count_include_pad)
    if not divisor_override and (out := try_avg_pool(x, geometry, *options)) is not None:
        return out
    volumes, (image_arguments, depth_arguments) = _add_batch_dim(name, x), _split_geometry(geometry[:3])
    images = _volumes_to_images(volumes)
    images = _call_2d_function(name, x, avg_pool2d, images, *image_arguments, *options, divisor_override and 1)
    columns = _images_to_columns(images, volumes)
    out = _call_2d_function(name, x, avg_pool2d, columns, *depth_arguments, *options, divisor_override)
    return apply(reshape, out, (*x.shape[:-3], out.shape[2], *images.shape[2:]))
