"""The functional forms, with the names that the second API adds."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.vision.transforms import functional
from nn.vision.transforms.functional import *
from nn.vision.transforms.functional import convert_image_dtype, get_dimensions, pil_to_tensor
from nn.vision.transforms.functional.conversion import is_pil

__all__ = ["get_num_channels", "get_size", "horizontal_flip", "to_dtype", "to_image", "vertical_flip"]
__all__ += functional.__all__

horizontal_flip, vertical_flip, get_num_channels = functional.hflip, functional.vflip, functional.get_image_num_channels


def get_size(inpt: Any) -> list[int]:
    """Return [height, width]."""
    return get_dimensions(inpt)[1:]


def to_image(inpt: Any) -> Tensor:
    """Convert a PIL image or an (H, W, C) array to a tensor of shape (C, H, W), with the same values."""
    if not isinstance(inpt, Tensor):
        return pil_to_tensor(inpt)
    return inpt[None] if inpt.ndim == 2 else inpt


def to_dtype(inpt: Any, dtype: Any = ag.float32, scale: bool = False) -> Tensor:
    """Convert an image tensor to `dtype`. With `scale`, white stays white: 1 for floats, and 255 for uint8."""
    if is_pil(inpt):
        raise TypeError("inpt must be a tensor, got a PIL image; apply ToImage() before ToDtype")
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)
