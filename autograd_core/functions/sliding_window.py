"""Argument and shape handling that convolution and pooling share.

The 1-d functions call the 2-d ones, with each sequence reshaped to an image of height 1.
"""

from typing import Any

from autograd_core.backends.window import Pair, Window
from autograd_core.errors import ShapeError
from autograd_core.functions.layers import Size2d
from autograd_core.functions.validation import to_integers
from autograd_core.op import Op
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, as_tensor


def to_pair(name: str, value: Size2d, minimum: int) -> Pair:
    """Return `value`, which is one integer or two, as a (height, width) pair."""
    if type(value) is tuple and len(value) == 2 and type(value[0]) is int is type(value[1]):
        sizes: tuple[int, ...] = value
    else:
        sizes = (value,) if type(value) is int else to_integers((value,), name)
    if len(sizes) not in (1, 2) or sizes[0] < minimum or sizes[-1] < minimum:
        raise ValueError(f"{name} must be one or two integers of at least {minimum}, not {value}")
    return sizes[0], sizes[-1]


def make_window(size: Size2d, stride: Size2d, padding: Size2d, dilation: Size2d, groups: int = 1) -> Window:
    """Validate the arguments of a convolution or pooling function, and return them as a `Window`."""
    return Window(
        to_pair("kernel_size", size, 1),
        to_pair("stride", stride, 1),
        to_pair("padding", padding, 0),
        to_pair("dilation", dilation, 1),
        groups,
    )


def validate_image_shape(name: str, shape: tuple[int, ...], window: Window) -> None:
    """Check that `shape` is that of an image or a batch, and that `window` gives a non-empty output."""
    if len(shape) not in (3, 4):
        raise ShapeError(f"{name}: the input must have shape (N, C, H, W) or (C, H, W), not {shape}")
    if min(window.get_output_size(shape)) < 1:
        raise ShapeError(
            f"{name}: a window of size {window.span} (kernel_size {window.size} with dilation {window.dilation}) is "
            f"higher or wider than the input {shape} with padding {window.padding}; reduce kernel_size, or use a "
            "larger input"
        )


def apply_to_images(op: Op, x: Tensor, *operands: Any) -> Tensor:
    """Apply an op that takes (N, C, H, W), adding and removing the batch dim if `x` is a single image."""
    if x.ndim == 4:
        return apply(op, x, *operands)
    out = apply(op, apply(reshape, x, (1, *x.shape)), *operands)
    return apply(reshape, out, out.shape[1:])


def sequence_to_image(name: str, x: Any, ranks: tuple[int, ...] = (2, 3)) -> Tensor:
    """Reshape (..., L) to (..., 1, L), after checking that `x.ndim` is in `ranks`."""
    x = as_tensor(x)
    if len(shape := x.shape) not in ranks:
        requirement = "input must have shape (N, C, L) or (C, L)" if 2 in ranks else "weight must have 3 dims"
        raise ShapeError(f"{name}: {requirement}, got shape {shape}")
    return apply(reshape, x, (*shape[:-1], 1, shape[-1]))


def make_1d_error(name: str, error: ValueError, images: Tensor, **arguments: Any) -> ValueError:
    """Return `error`, which a 2-d function raised for `images`, with the arguments of the 1-d function `name`."""
    input_shape = (*images.shape[:-2], images.shape[-1])
    description = ", ".join(f"{parameter}={value!r}" for parameter, value in arguments.items())
    return type(error)(
        f"{name} failed for input of shape {input_shape} with {description}. It runs as a 2-d function on images of "
        f"height 1, which reported: {error}"
    )


def image_to_sequence(images: Tensor) -> Tensor:
    """Reshape (..., 1, L) to (..., L)."""
    return apply(reshape, images, (*images.shape[:-2], images.shape[-1]))


def to_2d_argument(name: str, size: Any, vertical: int) -> Any:
    """Convert the 1-d argument `size` to the pair `(vertical, size)`. None and strings are unchanged."""
    if size is None or isinstance(size, str):
        return size
    if isinstance(size, tuple | list) and len(size) != 1:
        raise ValueError(f"{name} must be one integer for a 1-d input, not {size}")
    return vertical, size[0] if isinstance(size, tuple | list) else size
