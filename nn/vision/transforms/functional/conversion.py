"""Conversions between PIL images, arrays and tensors."""

from typing import Any

import numpy as np
from PIL import Image

import autograd_core as ag
from autograd_core import Tensor


def is_pil(img: Any) -> bool:
    """Return True for a PIL image and False for an image tensor, and reject anything else."""
    if isinstance(img, Image.Image):
        return True
    if not isinstance(img, Tensor):
        hint = "; convert it with ToPILImage() or ToTensor()" if isinstance(img, np.ndarray) else ""
        raise TypeError(f"img must be a PIL image or a tensor, got {type(img).__name__}{hint}")
    if img.ndim < 2:
        raise ag.ShapeError(f"img must have shape (..., C, H, W), got {img.shape}")
    return False


def get_dimensions(img: Any) -> list[int]:
    """Return [channels, height, width]."""
    if is_pil(img):
        return [len(img.getbands()), img.height, img.width]
    return [1, *img.shape][-3:]


def get_image_size(img: Any) -> list[int]:
    """Return [width, height]."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    """Return the number of channels."""
    return get_dimensions(img)[0]


def get_max_value(dtype: Any) -> int:
    """Return the value of white."""
    return int(np.iinfo(dtype).max) if np.dtype(dtype).kind in "iu" else 1


def restore_dtype(result: Tensor, dtype: Any) -> Tensor:
    """Convert an interpolated image back to `dtype`, rounding if that is an integer type."""
    if np.dtype(dtype).kind in "iu":
        result = result.round().clamp(int(np.iinfo(dtype).min), get_max_value(dtype))
    return result.to(dtype)


def _to_channels_first(pic: Any) -> np.ndarray:
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"pic must be a PIL image or a NumPy array, got {type(pic).__name__}")
    pixels = np.asarray(pic)
    if pixels.ndim not in (2, 3):
        raise ag.ShapeError(f"pic must have shape (H, W) or (H, W, C), got {pixels.shape}")
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:  # the engine has no uint16
        pixels = pixels.astype(np.int32)
    return np.ascontiguousarray(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def pil_to_tensor(pic: Any) -> Tensor:
    """Convert a PIL image to a tensor of shape (C, H, W), with the same values."""
    return ag.tensor(_to_channels_first(pic))


def to_tensor(pic: Any) -> Tensor:
    """Convert a PIL image or an (H, W, C) array to a tensor of shape (C, H, W), scaling uint8 to floats in [0, 1].

    Example:
        >>> nn.vision.transforms.functional.to_tensor(np.array([[0, 51, 255]], np.uint8))
        tensor([[[0. , 0.2, 1. ]]])
    """
    pixels = _to_channels_first(pic.convert("L") if getattr(pic, "mode", None) == "1" else pic)
    return scale_pixels(pixels, ag.get_default_dtype()) if pixels.dtype == np.uint8 else ag.tensor(pixels)


def scale_pixels(pixels: np.ndarray, dtype: Any) -> Tensor:
    return ag.tensor(np.divide(pixels, 255, dtype=dtype))


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """Convert a (C, H, W) tensor or an (H, W, C) array to a PIL image. Floats in [0, 1] become 8-bit values."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"pic must be a tensor or a NumPy array, got {type(pic).__name__}")
    pixels: Any = pic
    if isinstance(pic, Tensor):
        pixels = np.array((pic.movedim(0, -1) if pic.ndim == 3 else pic).detach().cpu())
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > 4:
        raise ag.ShapeError(f"pic must be one image with at most 4 channels, got shape {pic.shape}")
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).clip(0, 255).astype(np.uint8)
    pixels = pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels
    image = Image.fromarray(pixels)
    if mode in (None, image.mode):
        return image
    if pixels.dtype != np.uint8 or mode in ("1", "I", "F", "I;16") or Image.getmodebands(mode) != len(image.getbands()):
        raise ValueError(f"{mode=} does not match pic, which has shape {pic.shape} and dtype {pic.dtype}")
    return Image.frombytes(mode, image.size, pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: Any = ag.float32) -> Tensor:
    """Convert an image tensor to `dtype`, scaling so that white stays white: 1 for floats, and 255 for uint8."""
    if not isinstance(image, Tensor):
        raise TypeError(f"image must be a tensor, got {type(image).__name__}; apply ToImage() or PILToTensor() first")
    old_max, new_max = get_max_value(image.dtype), get_max_value(dtype)
    if new_max == 1:
        return image.to(dtype) if old_max == 1 else image.to(dtype) / old_max
    if old_max == 1:
        if new_max >= 2**15 and image.dtype != ag.float64:
            image = image.double()
        return (image * (new_max + 1 - 1e-3)).to(dtype)  # equal intervals of [0, 1] map to each integer
    if old_max > new_max:
        return (image // ((old_max + 1) // (new_max + 1))).to(dtype)
    return image.to(dtype) * ((new_max + 1) // (old_max + 1))
