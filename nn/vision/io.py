"""Reading image files."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from autograd_core import FileFormatError, Tensor
from nn.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "load_image", "read_image"]


class ImageReadMode(Enum):
    """The channels that `decode_image` returns."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)
    RGBA = RGB_ALPHA


PILLOW_MODES = {"GRAY": "L", "GRAY_ALPHA": "LA", "RGB": "RGB", "RGB_ALPHA": "RGBA"}


@contextmanager
def _open_image(source: Any) -> Iterator[Image.Image]:
    """Decode a path or a tensor of bytes. An error in decoding, or in the body, names the file."""
    is_tensor = isinstance(source, Tensor)
    name = "the encoded image" if is_tensor else os.fspath(source)
    with io.BytesIO(np.asarray(source).tobytes()) if is_tensor else open(source, "rb") as file:
        try:
            image = Image.open(file)
            image.load()
            yield image
        except UnidentifiedImageError:
            raise FileFormatError(f"{name} is empty, corrupt, or not in an image format that Pillow reads") from None
        except Exception as error:  # Pillow's decoders raise many types
            raise FileFormatError(f"{name} cannot be read as an image: {error}") from None


def _reduce_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit and floating-point images, whose values Pillow's `convert` would clip at 255."""
    if image.mode[0] not in "IF":
        return image
    pixels, limit = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= limit:
        raise ValueError(f"in mode {image.mode} values must be 0 to {limit}, got {pixels.min()} to {pixels.max()}")
    return Image.fromarray(np.rint(pixels * np.float32(255 / limit)).astype(np.uint8))


def _apply_color_profile(image: Image.Image) -> Any:
    from PIL import ImageCms

    source, target = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, source, target, outputMode="RGB")
    except ImageCms.PyCMSError:  # the pixels are intact, and viewers also ignore a corrupt profile
        return image


def load_image(path: str | os.PathLike[str]) -> Image.Image:
    """Read a photograph as a viewer shows it: upright, in 8-bit RGB, and with transparent areas white."""
    with _open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        image = _reduce_to_8_bits(image)
        if image.mode == "CMYK" and "icc_profile" in image.info:
            image = _apply_color_profile(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def decode_image(input: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """Decode a file, given as a path or a tensor of bytes, to a uint8 tensor of shape (C, H, W)."""
    if isinstance(mode, str) and mode.upper() not in ImageReadMode.__members__:
        raise ValueError(f"mode must be one of {list(ImageReadMode.__members__)}, got {mode!r}")
    mode = ImageReadMode[mode.upper()] if isinstance(mode, str) else ImageReadMode(mode)
    with _open_image(input) as image:
        if apply_exif_orientation:
            ImageOps.exif_transpose(image, in_place=True)
        image = _reduce_to_8_bits(image)
        default_mode = "L" if image.mode == "1" else "RGB" if image.format == "GIF" else image.mode
        return pil_to_tensor(image.convert(PILLOW_MODES.get(mode.name, default_mode)))


def read_image(path: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """Read an image file to a uint8 tensor of shape (C, H, W)."""
    return decode_image(path, mode, apply_exif_orientation)
