"""Rules for convolution and pooling.

Matrix notation has an index for each sample and channel, and ⋆ for the cross-correlation of two images.
"""

import math
from typing import Any

import numpy as np

from autograd_core.backends.window import Pair, Window
from autograd_core.ops.shapes import Shape
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import (
    Index,
    make_affine,
    make_element,
    make_indicator,
    make_indices,
    make_reciprocal,
    make_shaped,
    multiply,
    sum_over,
)
from autograd_core.viz.explain.symbols import Head, Symbol
from autograd_core.viz.model.number_format import format_shape


def _describe_range(window: Window) -> str:
    return f"An element whose index is out of range{' or fractional' * (window.stride != (1, 1))} counts as 0."


def _get_input_indices(window: Window, outputs: list[Index], offsets: list[Index]) -> list[Index]:
    """Return the row and column of the pixel at `offsets` in the window of the pixel `outputs`."""
    axes = zip(window.stride, outputs, window.dilation, offsets, window.padding)
    return [make_affine((stride, i), (dilation, u), offset=-padding) for stride, i, dilation, u, padding in axes]


def _get_output_indices(window: Window, inputs: list[Index], offsets: list[Index]) -> list[Index]:
    """Return the row and column of the output whose window has the pixel `inputs` at `offsets`."""
    axes = zip(inputs, window.dilation, offsets, window.padding)
    numerators = [make_affine((1, i), (-dilation, u), offset=padding) for i, dilation, u, padding in axes]
    return [x if stride == 1 else Symbol(Head.QUOTIENT, (x, stride)) for x, stride in zip(numerators, window.stride)]


def _pad(image: Symbol, before: Any, shape: Shape) -> Symbol:
    """Pad `image` to `shape`, with `before` rows and columns of zeros at its start. A negative width crops."""
    widths = tuple((start, size - old_size - start) for start, size, old_size in zip(before, shape, image.shape))
    return make_shaped(Head.PAD, (image, widths), shape) if np.any(widths) else image


def _dilate(image: Symbol, factors: Pair) -> Symbol:
    shape = tuple((size - 1) * factor + 1 for size, factor in zip(image.shape, factors))
    return image if shape == image.shape else make_shaped(Head.DILATE, (image, factors), shape)


class Convolution:
    """The three sums of a convolution s = x ⋆ w. Each gives one of x, w and s, or its gradient, from the other two.

    Each method takes the symbols in those three roles, and returns the left and right sides of an identity.
    """

    def __init__(self, notation: str, window: Window, x_shape: Shape, w_shape: Shape, s_shape: Shape) -> None:
        self.window, self.x_shape, self.w_shape, self.s_shape = window, x_shape, w_shape, s_shape
        self.has_pixel_indices = notation == "index"
        sizes = (x_shape[0], window.groups, w_shape[0] // window.groups, w_shape[1])
        self.n, self.group, self.o, self.c = make_indices("ngoc", sizes)  # o and c count within a group
        self.out_channel = make_affine((sizes[2], self.group), (1, self.o))
        self.in_channel = make_affine((sizes[3], self.group), (1, self.c))
        self.offsets, self.outputs = make_indices("uv", w_shape[2:]), make_indices("ij", s_shape[2:])
        self.inputs = make_indices("ij", x_shape[2:])

    def _index_x(self, x: Symbol, pixel: list[Index]) -> Symbol:
        return make_element(x, [self.n, self.in_channel, *(pixel if self.has_pixel_indices else ())], self.x_shape)

    def _index_w(self, w: Symbol) -> Symbol:
        offsets = self.offsets if self.has_pixel_indices else ()
        return make_element(w, [self.out_channel, self.c, *offsets], self.w_shape)

    def _index_s(self, s: Symbol, pixel: list[Index]) -> Symbol:
        return make_element(s, [self.n, self.out_channel, *(pixel if self.has_pixel_indices else ())], self.s_shape)

    def _index_window(self, x: Symbol) -> Symbol:
        return self._index_x(x, _get_input_indices(self.window, self.outputs, self.offsets))

    def derive_output(self, x: Symbol, w: Symbol, s: Symbol) -> tuple[Symbol, Symbol]:
        window, x, w, s = self.window, self._index_window(x), self._index_w(w), self._index_s(s, self.outputs)
        if self.has_pixel_indices:
            return s, sum_over([self.c, *self.offsets], multiply(w, x))
        padded = _pad(x, window.padding, window.get_padded_size(self.x_shape))
        product = make_shaped(Head.CORRELATE, (padded, _dilate(w, window.dilation), window.stride), s.shape)
        return s, sum_over([self.c], product)

    def derive_input(self, x: Symbol, w: Symbol, s: Symbol) -> tuple[Symbol, Symbol]:
        window, x, w = self.window, self._index_x(x, self.inputs), self._index_w(w)
        s = self._index_s(s, _get_output_indices(window, self.inputs, self.offsets))
        if self.has_pixel_indices:
            return x, sum_over([self.o, *self.offsets], multiply(s, w))
        before = [span - 1 - padding for span, padding in zip(window.span, window.padding)]
        padded = _pad(_dilate(s, window.stride), before, tuple(n + span - 1 for n, span in zip(x.shape, window.span)))
        flipped = _dilate(w if w.size == 1 else make_shaped(Head.FLIP, (w,), w.shape), window.dilation)
        return x, sum_over([self.o], make_shaped(Head.CORRELATE, (padded, flipped, (1, 1)), x.shape))

    def derive_weight(self, x: Symbol, w: Symbol, s: Symbol) -> tuple[Symbol, Symbol]:
        window, x, w, s = self.window, self._index_window(x), self._index_w(w), self._index_s(s, self.outputs)
        if self.has_pixel_indices:
            return w, sum_over([self.n, *self.outputs], multiply(s, x))
        dilated = _dilate(s, window.stride)
        padded = _pad(x, window.padding, tuple(n + span - 1 for n, span in zip(dilated.shape, window.span)))
        return w, sum_over([self.n], make_shaped(Head.CORRELATE, (padded, dilated, window.dilation), w.shape))


def derive_convolution(derivation: Derivation) -> None:
    (x, w, b, window), g, get_shape = derivation.operands, derivation.g, derivation.get_op_shape
    convolution = Convolution(derivation.notation, window, get_shape(0), get_shape(1), get_shape())
    left, total = convolution.derive_output(x, w, derivation.out)
    derivation.set_output(total if b is None else total + make_element(b, [convolution.out_channel]), left)
    if derivation.needs_grad(0):
        derivation.set_grad(0, *convolution.derive_input(derivation.get_target(0), w, g)[::-1])
    if derivation.needs_grad(1):
        derivation.set_grad(1, *convolution.derive_weight(x, derivation.get_target(1), g)[::-1])
    if derivation.needs_grad(2):
        n, o, i, j = make_indices("noij", get_shape())
        total = sum_over([n, i, j], make_element(g, [n, o, i, j], get_shape()))
        derivation.set_grad(2, total, make_element(derivation.get_target(2), [o]))
    if derivation.notation == "index" and (derivation.needs_grad(0) or any(window.padding)):
        derivation.remarks.append(_describe_range(window))


def derive_transposed_convolution(derivation: Derivation) -> None:
    (s, w, window, _), g, get_shape = derivation.operands, derivation.g, derivation.get_op_shape
    convolution = Convolution(derivation.notation, window, get_shape(), get_shape(1), get_shape(0))
    derivation.set_output(*convolution.derive_input(derivation.out, w, s)[::-1])
    if derivation.needs_grad(0):
        derivation.set_grad(0, *convolution.derive_output(g, w, derivation.get_target(0))[::-1])
    if derivation.needs_grad(1):
        derivation.set_grad(1, *convolution.derive_weight(g, derivation.get_target(1), s)[::-1])
    if derivation.notation == "index":
        derivation.remarks.append(_describe_range(window))


def derive_weight_gradient(derivation: Derivation) -> None:
    """A recorded backward pass computes the gradient of a convolution's filter with this op."""
    (s, x, window), g, get_shape = derivation.operands, derivation.g, derivation.get_op_shape
    convolution = Convolution(derivation.notation, window, get_shape(1), get_shape(), get_shape(0))
    derivation.set_output(*convolution.derive_weight(x, derivation.out, s)[::-1])
    if derivation.needs_grad(0):
        derivation.set_grad(0, *convolution.derive_output(x, g, derivation.get_target(0))[::-1])
    if derivation.needs_grad(1):
        derivation.set_grad(1, *convolution.derive_input(derivation.get_target(1), g, s)[::-1])
    if derivation.notation == "index":
        derivation.remarks.append(_describe_range(window))


def _unfold_image(window: Window, image: Symbol, patches: Symbol) -> tuple[Symbol, Symbol]:
    """Return the formula for an element of `patches`, which is a pixel of `image`, and that element."""
    n, c, i, j, u, v = make_indices("ncijuv", patches.shape)
    pixel = make_element(image, [n, c, *_get_input_indices(window, [i, j], [u, v])])
    return pixel, make_element(patches, [n, c, i, j, u, v])


def _fold_patches(window: Window, patches: Symbol, image: Symbol) -> tuple[Symbol, Symbol]:
    """Return the formula for a pixel of `image`, which is a sum over the `patches` that cover it, and that pixel."""
    (n, c, i, j), offsets = make_indices("ncij", image.shape), make_indices("uv", window.size)
    term = make_element(patches, [n, c, *_get_output_indices(window, [i, j], offsets), *offsets])
    return sum_over(offsets, term), make_element(image, [n, c, i, j])


def derive_patches(derivation: Derivation) -> None:
    """Derive `windows` or `overlap_add`. Each is the VJP of the other."""
    (x, window, *_), is_unfold = derivation.operands, derivation.vertex.op_name == "windows"
    forward, backward = (_unfold_image, _fold_patches) if is_unfold else (_fold_patches, _unfold_image)
    derivation.set_output(*forward(window, x, derivation.out))
    derivation.set_grad(0, *backward(window, derivation.g, derivation.get_target(0)))
    derivation.remarks.append(_describe_range(window))


class Pooling:
    """The geometry of a pooling step. `merge_steps` moves padding into the window, and appends the unpadded shape."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, (self.x, self.window, *_) = derivation, derivation.operands
        self.shape, last_operand = derivation.get_op_shape(), derivation.operands[-1]
        self.x_shape = last_operand if type(last_operand) is tuple else self.x.shape
        self.leading, self.outputs = make_indices("nc", self.shape), make_indices("ij", self.shape[2:])
        self.offsets = make_indices("uv", size := self.window.size)
        tiled_size = (self.shape[2] * size[0], self.shape[3] * size[1])
        is_tiling = self.window == Window(size, size) and tiled_size == self.x_shape[2:] == self.x.shape[-2:]
        keeps_rank = derivation.out.shape == self.x.shape[:-2] + self.shape[2:]
        self.is_matrix_form = is_tiling and keeps_rank and derivation.notation == "matrix"

    def index_input(self, x: Symbol, pixel: list[Index]) -> Symbol:
        return make_element(x, [*self.leading, *pixel], self.x_shape)

    def index_output(self, x: Symbol, pixel: list[Index]) -> Symbol:
        return make_element(x, [*self.leading, *pixel], self.shape)

    def index_window(self) -> Symbol:
        return self.index_input(self.x, _get_input_indices(self.window, self.outputs, self.offsets))

    def set_matrix_output(self, function_name: str) -> Symbol:
        """Set the output to a call of the pooling function, and return the upsampled gradient."""
        derivation, size = self.derivation, self.window.size
        derivation.set_output(make_shaped(Head.POOL, (function_name, self.x, size), derivation.out.shape))
        return make_shaped(Head.UPSAMPLE, (derivation.g, size), self.x.shape)

    def locate_maxima(self) -> list[np.ndarray]:
        """Return the row and the column in the input of the first maximum of each window."""
        window, (row_count, column_count) = self.window, self.shape[2:]
        widths = [(0, 0), (0, 0), *((padding, padding + span) for padding, span in zip(window.padding, window.span))]
        padded = np.pad(self.x.array.reshape(self.x_shape), widths, constant_values=-math.inf)
        patches = np.lib.stride_tricks.sliding_window_view(padded, window.span, (2, 3))
        patches = patches[:, :, :: window.stride[0], :: window.stride[1], :: window.dilation[0], :: window.dilation[1]]
        offsets = np.unravel_index(
            patches[:, :, :row_count, :column_count].reshape(*self.shape, -1).argmax(-1), window.size
        )
        axes = zip(np.ogrid[:row_count, :column_count], window.stride, offsets, window.dilation, window.padding)
        return [i * stride + u * dilation - padding for i, stride, u, dilation, padding in axes]


def derive_max_pool(derivation: Derivation) -> None:
    pooling = Pooling(derivation)
    x_name, (rows, columns) = derivation.vertex.operands[0].name, pooling.locate_maxima()
    if pooling.is_matrix_form:
        mask = np.zeros(pooling.x_shape, np.int8)
        mask[*np.ogrid[: len(mask), : mask.shape[1], :1, :1][:2], rows, columns] = 1
        description = f"{{}} is 1 at the first maximum of each {format_shape(pooling.window.size)} window of "
        m = derivation.declare("m", mask.reshape(pooling.x.shape), description + x_name + ", and 0 elsewhere.")
        return derivation.set_grad(0, m * pooling.set_matrix_output("maxpool"))
    maximum = sum_over(pooling.offsets, pooling.index_window(), Head.MAX_OVER)
    derivation.set_output(maximum, pooling.index_output(derivation.out, pooling.outputs))
    inputs, conditions = make_indices("pq", pooling.x_shape[2:]), []
    for name, noun, coordinates, index in zip(("p̂", "q̂"), ("row", "column"), (rows, columns), inputs):
        if type(index) is Symbol:
            local = derivation.declare(name, coordinates, f"{{}} is the {noun} of the first maximum of each window.")
            conditions.append(make_indicator(Symbol("eq", (pooling.index_output(local, pooling.outputs), index))))
    total = sum_over(pooling.outputs, multiply(*conditions, pooling.index_output(derivation.g, pooling.outputs)))
    if derivation.get_op_shape(0) != pooling.x_shape:
        derivation.remarks.append("The maximum skips an index that is out of range.")
    return derivation.set_grad(0, total, pooling.index_input(derivation.get_target(0), inputs))


def derive_average_pool(derivation: Derivation) -> None:
    pooling, scale = Pooling(derivation), derivation.operands[2]
    is_mean = math.isclose(scale, 1 / (count := math.prod(pooling.window.size)))
    if pooling.is_matrix_form and is_mean:
        return derivation.set_grad(0, multiply(make_reciprocal(count), pooling.set_matrix_output("avgpool")))
    factor = make_reciprocal(count) if is_mean else scale
    total = sum_over(pooling.offsets, pooling.index_window())
    derivation.set_output(multiply(factor, total), pooling.index_output(derivation.out, pooling.outputs))
    derivation.remarks.append(_describe_range(pooling.window))
    inputs = make_indices("ij", pooling.x_shape[2:])
    g = pooling.index_output(derivation.g, _get_output_indices(pooling.window, inputs, pooling.offsets))
    left = pooling.index_input(derivation.get_target(0), inputs)
    return derivation.set_grad(0, multiply(factor, sum_over(pooling.offsets, g)), left)


RULES = {
    "conv2d": derive_convolution,
    "conv2d_input_gradient": derive_transposed_convolution,
    "conv2d_weight_gradient": derive_weight_gradient,
    "windows": derive_patches,
    "overlap_add": derive_patches,
    "max_pool2d": derive_max_pool,
    "avg_pool2d": derive_average_pool,
}
