"""Transforms that change an image's type, dtype or scale."""

from typing import Any

import autograd_core as ag
from nn.vision.transforms import functional as F
from nn.vision.transforms.base import Transform


class ToTensor(Transform):
    """Convert a PIL image or an (H, W, C) array to a tensor of shape (C, H, W), scaling uint8 to floats in [0, 1]."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """Convert a PIL image to a tensor of shape (C, H, W), with the same values."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.pil_to_tensor(inpt)


class ToPILImage(Transform):
    """Convert a (C, H, W) tensor or an (H, W, C) array to a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_pil_image(inpt, self.mode)


class ConvertImageDtype(Transform):
    """Convert an image tensor to `dtype`, scaling so that white stays white."""

    def __init__(self, dtype: Any = ag.float32) -> None:
        self.dtype = dtype

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.convert_image_dtype(inpt, self.dtype)


class Normalize(Transform):
    """Subtract `mean` from each channel of a tensor, and divide it by `std`."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        self.mean, self.std, self.inplace = mean, std, inplace

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.normalize(inpt, self.mean, self.std, self.inplace)
