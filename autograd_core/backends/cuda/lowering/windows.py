"""Sliding windows over (N, C, H, W) images. A convolution is a contraction that reads its patches in place."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from autograd_core.backends.cuda.lazy import LazyArray, as_lazy
from autograd_core.backends.cuda.lowering.products import contract
from autograd_core.backends.cuda.nodes import Factor, Node, Pointwise, Shape
from autograd_core.backends.cuda.symbolic import Condition, Index, Indices, invert_stride, unravel_index
from autograd_core.backends.window import Window

if TYPE_CHECKING:
    from autograd_core.backends.cuda.writer import Writer

PATCH_LOAD_COST = 9  # instructions, averaged over both factors


def _load_patch_element(writer: Writer, images: Node, window: Window, index: Indices) -> str:
    """`index` is (sample, channel, window row, window column, tap row, tap column). Padding reads as 0."""
    pixel = [
        index[2 + axis] * window.stride[axis] + index[4 + axis] * window.dilation[axis] - window.padding[axis]
        for axis in range(2)
    ]
    conditions = [(pixel[axis], images.shape[2 + axis]) for axis in range(2) if window.padding[axis]]
    return writer.select(conditions, images.dtype, partial(writer.load, images, (*index[:2], *pixel)), "0")


def extract_patches(x: LazyArray, window: Window) -> LazyArray:
    node, shape = x.node, (*x.shape[:2], *window.get_output_size(x.shape), *window.size)
    view = Pointwise(shape, x.dtype, (node,), lambda writer, index: _load_patch_element(writer, node, window, index))
    view.repeats_reads = True
    return LazyArray(view)


def add_patches(patches: LazyArray, window: Window, shape: Shape) -> LazyArray:
    """The adjoint of `extract_patches`: each pixel sums over the windows that cover it."""
    node = patches.node
    counts = [-(-span // stride) for span, stride in zip(window.span, window.stride)]

    def compute(writer: Writer, index: Indices) -> str:
        positions, taps = [], []
        conditions: list[Condition] = []
        for axis, stride in enumerate(window.stride):
            pixel = index[2 + axis] + window.padding[axis]
            positions.append(position := pixel // stride - index[4 + axis])
            tap, is_tap = invert_stride(pixel - position * stride, window.dilation[axis], window.size[axis])
            taps.append(tap)
            conditions += [(position, node.shape[2 + axis]), *is_tap]
        return writer.select(conditions, node.dtype, partial(writer.load, node, (*index[:2], *positions, *taps)), "0")

    terms = Pointwise((*shape, *counts), node.dtype, (node,), compute, "overlap_add", cost=4)
    return LazyArray(terms).sum((4, 5), node.dtype)


def _make_pixel_index(group: Index, channel: Index, pixel: Index, shape: Shape, window: Window) -> Indices:
    """The index into images of `shape`, for a channel within its group and a flat (sample, row, column)."""
    sample, *position = unravel_index(pixel, (shape[0], *shape[2:]))
    return sample, group * (shape[1] // window.groups) + channel, *position


def _load_unfolded(x: Node, window: Window, writer: Writer, group: Index, pixel: Index, tap: Index) -> str:
    """An element of the matrix of patches, by a flat output pixel and a flat (channel, tap row, tap column)."""
    channel, *offsets = unravel_index(tap, (x.shape[1] // window.groups, *window.size))
    index = _make_pixel_index(group, channel, pixel, (*x.shape[:2], *window.get_output_size(x.shape)), window)
    return _load_patch_element(writer, x, window, (*index, *offsets))


def _make_filter_index(group: Index, output: Index, tap: Index, shape: Shape, window: Window) -> Indices:
    return group * (shape[0] // window.groups) + output, *unravel_index(tap, shape[1:])


def convolve(x: Any, w: Any, b: Any, window: Window) -> LazyArray:
    x, w = as_lazy(x).node, as_lazy(w).node
    shape = (x.shape[0], w.shape[0], *window.get_output_size(x.shape))
    sizes = window.groups, w.shape[0] // window.groups, math.prod(shape) // shape[1], math.prod(w.shape[1:])
    filters = Factor(w, lambda writer, *index: writer.load(w, _make_filter_index(*index, w.shape, window)), True)  # type: ignore[call-arg]
    patches = Factor(x, partial(_load_unfolded, x, window), is_k_major=math.prod(shape[2:]) == 1)
    locate = partial(_make_pixel_index, shape=shape, window=window)
    out = contract("conv2d", (filters, patches), sizes, shape, locate, PATCH_LOAD_COST)
    return out if b is None else out + b[:, None, None]


def compute_input_gradient(g: Any, w: Any, window: Window, shape: Shape) -> LazyArray:
    g, w = as_lazy(g).node, as_lazy(w).node
    term_shape = (w.shape[0] // window.groups, *window.size)

    def load_filter(writer: Writer, group: Index, channel: Index, term: Index) -> str:
        output, *taps = unravel_index(term, term_shape)
        return writer.load(w, (group * term_shape[0] + output, channel, *taps))

    def load_gradient(writer: Writer, group: Index, pixel: Index, term: Index) -> str:
        output, *taps = unravel_index(term, term_shape)
        index = list(_make_pixel_index(group, output, pixel, (*g.shape[:2], *shape[2:]), window))
        conditions: list[Condition] = []
        for axis, tap in enumerate(taps):
            origin = index[2 + axis] + window.padding[axis] - tap * window.dilation[axis]
            index[2 + axis], is_window = invert_stride(origin, window.stride[axis], g.shape[2 + axis])
            conditions += is_window
        return writer.select(conditions, g.dtype, partial(writer.load, g, tuple(index)), "0")

    sizes = window.groups, w.shape[1], math.prod(shape) // shape[1], math.prod(term_shape)
    factors = Factor(w, load_filter, math.prod(window.size) > 1), Factor(g, load_gradient, math.prod(shape[2:]) == 1)
    locate = partial(_make_pixel_index, shape=shape, window=window)
    return contract("conv2d_input_gradient", factors, sizes, shape, locate, PATCH_LOAD_COST)


def compute_weight_gradient(g: Any, x: Any, window: Window) -> LazyArray:
    g, x = as_lazy(g).node, as_lazy(x).node
    shape = (g.shape[1], x.shape[1] // window.groups, *window.size)
    sizes = window.groups, shape[0] // window.groups, math.prod(shape[1:]), g.size // shape[0]
    is_k_major = math.prod(g.shape[2:]) > 1
    factors = (
        Factor(g, lambda writer, *index: writer.load(g, _make_pixel_index(*index, g.shape, window)), is_k_major),  # type: ignore[call-arg]
        Factor(x, lambda writer, group, tap, pixel: _load_unfolded(x, window, writer, group, pixel, tap), is_k_major),
    )
    locate = partial(_make_filter_index, shape=shape, window=window)
    return contract("conv2d_weight_gradient", factors, sizes, shape, locate, PATCH_LOAD_COST)
