"""Mask rules, for masking.py: which operand elements the selected elements of an op's result depend on.

Each rule takes a mask of the result, then `out` and the operands, and returns a mask for each leading operand. A mask
has the same ndim as its array, and may have size 1 along the axes where it is constant.
"""

from collections.abc import Callable

import numpy as np

from autograd_core.backends.window import Window
from autograd_core.dtypes import float32
from autograd_core.op import Family, Op, Value
from autograd_core.ops.activations import glu
from autograd_core.ops.attention import attention, written_attention
from autograd_core.ops.complex_numbers import angle, complex_abs, make_complex, sgn, view_as_complex, view_as_real
from autograd_core.ops.convolution import conv2d, conv2d_input_gradient, conv2d_weight_gradient
from autograd_core.ops.elementwise import ne
from autograd_core.ops.matmul import linear, matmul
from autograd_core.ops.normalization import Layout, batch_norm, fixed_norm, layer_norm, standardize
from autograd_core.ops.pooling import avg_pool2d, max_pool2d
from autograd_core.ops.reductions import any_true, sum_squares
from autograd_core.ops.shapes import Axes, Shape, broadcast, cast, compute_keepdims_shape, reshape
from autograd_core.ops.softmax import cross_entropy_rows


def to_float_mask(mask: Value, shape: Shape) -> Value:
    """Convert `mask` to ones and zeros of this `shape`, which a VJP accepts as a gradient."""
    return broadcast(cast(mask, float32), shape)


def unbroadcast_mask(mask: Value, shape: Shape) -> Value:
    """Reduce `mask` to a broadcast operand's `shape`: an element is selected if any of its copies is."""
    extra_ndim = mask.ndim - len(shape)
    if extra_ndim < 0:
        mask, extra_ndim = reshape(mask, (1,) * -extra_ndim + mask.shape), 0
    axes = tuple(axis for axis, size in enumerate((1,) * extra_ndim + shape) if size == 1 != mask.shape[axis])
    mask = any_true(mask, axes, True) if axes else mask
    return reshape(mask, mask.shape[extra_ndim:]) if extra_ndim else mask


def _propagate_axiswise_mask(mask: Value, out: Value, x: Value, axes: Axes) -> list[Value]:
    return [any_true(mask, axes, True)]


def _propagate_matmul_mask(mask: Value, out: Value, a: Value, b: Value) -> list[Value]:
    shape = mask.shape if b.ndim > 1 else (*mask.shape, 1)
    mask = reshape(mask, shape if a.ndim > 1 else (*shape[:-1], 1, shape[-1]))
    return [
        unbroadcast_mask(any_true(mask, (-1,), True), a.shape),
        unbroadcast_mask(any_true(mask, (-2,), True), b.shape),
    ]


def _propagate_linear_mask(mask: Value, *_: Value) -> list[Value]:
    unit_mask = any_true(mask, (0,), False)
    return [any_true(mask, (1,), True), reshape(unit_mask, (*unit_mask.shape, 1)), unit_mask]


def _reduce_to_channels(mask: Value) -> Value:
    return any_true(mask, (0, *range(2, mask.ndim)), False)


def _propagate_through_window(
    mask: Value, out: Shape, x: Shape, window: Window, convolve: Callable[..., Value]
) -> Value:
    """Convolve each group's selected pixels with a filter of ones. All channels of a group share the result."""
    batch_size, groups = out[0], window.groups
    if groups > 1:
        mask = reshape(broadcast(mask, out), (batch_size, groups, out[1] // groups, *out[2:]))
        mask = any_true(mask, (2,), False)
    else:
        mask = any_true(mask, (1,), True)
    input_mask = ne(
        convolve(to_float_mask(mask, (batch_size, groups, *out[2:])), np.ones((groups, 1, *window.size), float32)), 0
    )
    return _expand_groups(input_mask, 1, x)


def _expand_groups(mask: Value, axis: int, shape: Shape) -> Value:
    """Repeat each group's entry along `axis` for all channels of that group."""
    leading_shape, groups, trailing_shape = shape[:axis], mask.shape[axis], shape[axis + 1 :]
    if groups == 1:
        return mask
    mask = reshape(mask, (*leading_shape, groups, 1, *trailing_shape))
    return reshape(broadcast(mask, (*leading_shape, groups, shape[axis] // groups, *trailing_shape)), shape)


def _propagate_conv2d_mask(mask: Value, out: Value, x: Value, w: Value, b: Value, window: Window) -> list[Value]:
    grouped_shape, filter_mask = (x.shape[0], window.groups, *x.shape[2:]), _reduce_to_channels(mask)
    pixel_mask = _propagate_through_window(
        mask,
        out.shape,
        x.shape,
        window,
        lambda selected, ones: conv2d_input_gradient(selected, ones, window, grouped_shape),
    )
    return [pixel_mask, reshape(filter_mask, (*filter_mask.shape, 1, 1, 1)), filter_mask]


def _propagate_conv_transpose2d_mask(
    mask: Value, out: Value, x: Value, w: Value, window: Window, shape: Shape
) -> list[Value]:
    pixel_mask = _propagate_through_window(
        mask, shape, x.shape, window, lambda selected, ones: conv2d(selected, ones, None, window)
    )
    ones = np.ones((1, window.groups, *x.shape[2:]), float32)
    taps = conv2d_weight_gradient(ones, to_float_mask(any_true(mask, (0,), True), (1, *shape[1:])), window)
    return [pixel_mask, _expand_groups(ne(taps, 0), 0, w.shape)]


def _propagate_max_pool2d_mask(mask: Value, out: Value, x: Value, window: Window) -> list[Value]:
    return [ne(avg_pool2d.vjps[0](to_float_mask(mask, out.shape), out, x, window, 1.0), 0)]  # type: ignore[misc]


def _propagate_batch_norm_mask(mask: Value, *_: Value) -> list[Value]:
    channels = _reduce_to_channels(mask)
    return [reshape(channels, (1, *channels.shape, *(1,) * (mask.ndim - 2))), channels, channels]


def _propagate_fixed_norm_mask(mask: Value, *_: Value) -> list[Value]:
    return [mask, _reduce_to_channels(mask), _reduce_to_channels(mask)]


def _propagate_layer_norm_mask(
    mask: Value, out: Value, x: Value, w: Value, b: Value, layout: Layout, *_: float
) -> list[Value]:
    groups, channels, spatial_size = layout
    mask = reshape(broadcast(mask, x.shape), (-1, groups, channels, spatial_size))
    weight_mask = reshape(any_true(mask, (0, 3), False), w.shape)
    return [reshape(broadcast(any_true(mask, (2, 3), True), mask.shape), x.shape), weight_mask, weight_mask]


def _propagate_glu_mask(mask: Value, out: Value, x: Value) -> list[Value]:
    half_mask = reshape(broadcast(mask, out.shape), (*out.shape[:-1], 1, out.shape[-1]))
    return [reshape(broadcast(half_mask, (*out.shape[:-1], 2, out.shape[-1])), x.shape)]


def _propagate_attention_mask(mask: Value, *_: Value) -> list[Value]:
    step_axis, feature_axis = mask.ndim - 2, mask.ndim - 1
    return [any_true(mask, axes, True) for axes in ((feature_axis,), (step_axis,), (step_axis, feature_axis))]


# The VJPs of these ops sum over operand elements, so unselected operand elements must be zeroed first.
PRODUCT_MASK_RULES: dict[Op, Callable[..., list[Value]]] = {
    matmul: _propagate_matmul_mask,
    linear: _propagate_linear_mask,
    conv2d: _propagate_conv2d_mask,
    conv2d_input_gradient: _propagate_conv_transpose2d_mask,
    fixed_norm: _propagate_fixed_norm_mask,
    layer_norm: _propagate_layer_norm_mask,
    attention: _propagate_attention_mask,
    written_attention: _propagate_attention_mask,
}
MASK_RULES: dict[Op, Callable[..., list[Value]]] = {
    **PRODUCT_MASK_RULES,
    standardize: lambda mask, out, x, *_: _propagate_axiswise_mask(mask, out, x, (mask.ndim - 1,)),
    sum_squares: lambda mask, out, x, axes, *_: [
        reshape(broadcast(mask, out.shape), compute_keepdims_shape(x.shape, axes))
    ],
    cross_entropy_rows: lambda mask, *_: [reshape(mask, (*mask.shape, 1))],
    glu: _propagate_glu_mask,
    max_pool2d: _propagate_max_pool2d_mask,
    batch_norm: _propagate_batch_norm_mask,
    **dict.fromkeys((angle, complex_abs, make_complex, sgn), lambda mask, *_: [mask, mask]),
    view_as_real: lambda mask, out, *_: [any_true(broadcast(mask, out.shape), (out.ndim - 1,), False)],
    view_as_complex: lambda mask, *_: [reshape(mask, (*mask.shape, 1))],
}


def get_mask_rule(op: Op) -> Callable[..., list[Value]] | None:
    return _propagate_axiswise_mask if op.family in (Family.REDUCTION, Family.SLICEWISE) else MASK_RULES.get(op)
