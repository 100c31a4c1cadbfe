"""Flips, crops, padding and resizing."""

from collections.abc import Sequence
from enum import Enum
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

import autograd_core as ag
from nn.functional import interpolate
from nn.vision.transforms.functional.conversion import get_dimensions, is_pil, restore_dtype

Size = int | Sequence[int]


class InterpolationMode(Enum):
    """A resampling filter. Tensors support the nearest modes, BILINEAR and, for resizing, BICUBIC."""

    NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC = "nearest", "nearest-exact", "bilinear", "bicubic"
    BOX, HAMMING, LANCZOS = "box", "hamming", "lanczos"


def resolve_interpolation(interpolation: Any) -> InterpolationMode:
    """Accept a mode, its string value, or one of Pillow's constants."""
    try:
        is_pillow_constant = isinstance(interpolation, int)
        return InterpolationMode(Image.Resampling(interpolation).name.lower() if is_pillow_constant else interpolation)
    except ValueError:
        raise ValueError(f"interpolation must be an InterpolationMode, got {interpolation!r}") from None


@cache
def get_pillow_filter(interpolation: Any) -> Image.Resampling:
    return Image.Resampling[resolve_interpolation(interpolation).name.removesuffix("_EXACT")]


def to_pair(value: Any, name: str = "size") -> tuple[Any, Any]:
    values = (value,) if isinstance(value, Real) else tuple(value)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one number or two, got {value!r}")
    return values[0], values[-1]


def expand_fill(fill: Any, channel_count: int) -> list[float]:
    values: list[Any] = [fill or 0] if fill is None or isinstance(fill, Real) else list(fill)
    if isinstance(fill, dict | str) or len(values) not in (1, channel_count):
        raise ValueError(f"fill must be a number, or one per channel ({channel_count}), got {fill!r}")
    return values * (channel_count // len(values))


def get_pillow_fill(fill: Any, img: Image.Image) -> Any:
    values = tuple(map(float if img.mode == "F" else int, expand_fill(fill, len(img.getbands()))))
    return values if len(values) > 1 else values[0]


def expand_padding(padding: Size) -> tuple[int, ...]:
    """Return (left, top, right, bottom)."""
    values = (padding,) if isinstance(padding, int | np.integer) else tuple(padding)
    if len(values) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}")
    return tuple(map(int, values)) * (4 // len(values))


def hflip(img: Any) -> Any:
    """Flip an image left to right."""
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_pil(img) else img.flip(-1)


def vflip(img: Any) -> Any:
    """Flip an image top to bottom."""
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_pil(img) else img.flip(-2)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Return a rectangle of an image. Any part of it outside the image is zero."""
    if is_pil(img):
        return img.crop((left, top, left + width, top + height))
    if min(top, left) >= 0 and top + height <= img.shape[-2] and left + width <= img.shape[-1]:
        # A copy, since a view would keep every full-size photograph of a batch in memory.
        return img[..., top : top + height, left : left + width].contiguous()
    margins = [max(size, 0) for size in (-left, left + width - img.shape[-1], -top, top + height - img.shape[-2])]
    return crop(ag.pad(img, margins), max(top, 0), max(left, 0), height, width)


def pad(img: Any, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border to an image.

    Args:
        padding: The width of all sides, of (left and right, top and bottom), or of (left, top, right, bottom).
            A negative width crops.
        fill: The color of a constant border: a number, or one per channel.
        padding_mode: "constant", or NumPy's "edge", "reflect" or "symmetric".
    """
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be 'constant', 'edge', 'reflect' or 'symmetric', got {padding_mode!r}")
    left, top, right, bottom = sides = expand_padding(padding)
    channel_count, height, width = get_dimensions(img)
    if padding_mode == "constant" and fill in (0, None):
        return crop(img, -top, -left, top + height + bottom, left + width + right)
    if min(sides) < 0:
        img = pad(img, [min(side, 0) for side in sides])
        return pad(img, [max(side, 0) for side in sides], fill, padding_mode)
    if padding_mode != "constant":
        rows = np.pad(np.arange(height), (top, bottom), padding_mode)  # type: ignore[call-overload]
        columns = np.pad(np.arange(width), (left, right), padding_mode)  # type: ignore[call-overload]
        if not is_pil(img):
            return img[..., rows, :][..., columns]
        padded = pad(img, sides)  # for its mode and palette
        pixels = np.asarray(img).take(rows, 0).take(columns, 1)
        padded.frombytes(Image.fromarray(pixels).tobytes())
        return padded
    if is_pil(img):
        padded = pad(img, sides)
        padded.paste(get_pillow_fill(fill, img), (0, 0, *padded.size))
        padded.paste(img, (left, top))
        return padded
    planes = img.split(1, -3) if channel_count > 1 else [img]
    values = expand_fill(fill, channel_count)
    planes = [ag.pad(plane, (left, right, top, bottom), value=value) for plane, value in zip(planes, values)]
    return ag.cat(planes, -3) if channel_count > 1 else planes[0]


def center_crop(img: Any, output_size: Size) -> Any:
    """Return the central (height, width) rectangle of an image, padded with zeros if the image is smaller."""
    height, width = map(int, to_pair(output_size))
    margins = (image_size - size for image_size, size in zip(get_dimensions(img)[1:], (height, width)))
    top, left = (round(margin / 2) if margin >= 0 else -(-margin // 2) for margin in margins)
    return crop(img, top, left, height, width)


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """Return crops at the top left, top right, bottom left, bottom right and center."""
    (height, width), (_, image_height, image_width) = to_pair(size), get_dimensions(img)
    if height > image_height or width > image_width:
        raise ValueError(f"{size=} exceeds the image size {image_height, image_width}")
    corners = [(top, left) for top in (0, image_height - height) for left in (0, image_width - width)]
    return *(crop(img, top, left, height, width) for top, left in corners), center_crop(img, size)


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """Return the `five_crop` of an image and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def _compute_output_size(height: int, width: int, size: Any, max_size: int | None) -> tuple[int, int]:
    if hasattr(size, "__len__") and len(size) > 1:
        if max_size is not None:
            raise ValueError(f"max_size applies only when size is one integer, got {size=} and {max_size=}")
        return to_pair(size)
    short_side, long_side = sorted((height, width))
    if size is None and max_size is None:
        raise ValueError("size and max_size cannot both be None")
    new_short = None if size is None else to_pair(size)[0]
    if None not in (new_short, max_size) and max_size <= new_short:  # type: ignore[operator]
        raise ValueError(f"max_size must be greater than size, got {size=} and {max_size=}")
    new_long = np.inf if new_short is None else int(new_short * long_side / short_side)
    if max_size is not None and new_long > max_size:
        new_short = int(max_size * (short_side / long_side if new_short is None else new_short / new_long))
        new_long = max_size
    return (new_long, new_short) if width <= height else (new_short, new_long)  # type: ignore[return-value]


def resize(
    img: Any, size: Size | None, interpolation: Any = "bilinear", max_size: int | None = None, antialias: Any = True
) -> Any:
    """Resize an image to `size`, which is (height, width), or the length of the shorter side.

    Args:
        max_size: An upper limit on the longer side, when `size` is one integer.
        antialias: Low-pass filter a tensor when shrinking it. A PIL image is always filtered.
    """
    _, old_height, old_width = get_dimensions(img)
    height, width = _compute_output_size(old_height, old_width, size, max_size)
    if not all(isinstance(length, int | np.integer) and length > 0 for length in (height, width)):
        raise ValueError(f"size must be positive integers, got {size!r}")
    if (height, width) == (old_height, old_width):
        return img
    if is_pil(img):
        return img.resize((width, height), get_pillow_filter(interpolation))
    mode = resolve_interpolation(interpolation).value
    if mode in ("box", "hamming", "lanczos"):
        raise ValueError(f"interpolation={mode!r} applies only to PIL images, got a tensor")
    planes = ag.as_floats(img).reshape(1, -1, old_height, old_width)
    planes = interpolate(planes, (height, width), mode=mode, antialias=bool(antialias) and "nearest" not in mode)
    return restore_dtype(planes.reshape(*img.shape[:-2], height, width), img.dtype)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Any = "bilinear",
    antialias: Any = True,
) -> Any:
    """Crop an image, and resize the crop to `size`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)
