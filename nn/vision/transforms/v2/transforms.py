"""Transforms that the second API adds, or in which it draws different random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd_core as ag
from nn.vision.transforms import base, geometric, policies
from nn.vision.transforms.base import Transform
from nn.vision.transforms.draws import draw_boolean
from nn.vision.transforms.functional.conversion import is_pil
from nn.vision.transforms.v2 import functional as F


class Identity(Transform):
    """Return the input unchanged."""

    def forward(self, *inputs: Any) -> Any:
        return inputs[0] if len(inputs) == 1 else inputs


class ToPureTensor(Identity):
    """Return the input unchanged, since images are already plain tensors."""


class ToImage(Transform):
    """Convert a PIL image or an (H, W, C) array to a tensor of shape (C, H, W), with the same values."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_image(inpt)


class ToDtype(Transform):
    """Convert an image tensor to `dtype`. With `scale`, white stays white: 1 for floats, and 255 for uint8."""

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        if isinstance(dtype, dict):
            raise TypeError(f"dtype must be one dtype, since tv_tensors are not supported, got {dtype}")
        self.dtype, self.scale = dtype, scale

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.to_dtype(inpt, self.dtype, self.scale)


class RGB(Transform):
    """Give a grayscale image three channels."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if is_pil(inpt):
            return inpt.convert("RGB")
        return ag.cat([F.to_image(inpt)] * 3, -3) if F.get_num_channels(inpt) == 1 else inpt


class GaussianNoise(Transform):
    """Add normal noise to a tensor, on the scale where white is 1. With `clip`, the result stays in [0, 1]."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        if not sigma >= 0:
            raise ValueError(f"sigma must be non-negative, got {sigma}")
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if is_pil(inpt) or not inpt.is_floating_point():
            raise TypeError("GaussianNoise needs a floating-point tensor; apply ToDtype(float32, scale=True) first")
        result = inpt + (self.mean + ag.randn_like(inpt) * self.sigma)
        return result.clamp(0, 1) if self.clip else result


class Lambda(Transform):
    """Apply the function `lambd` to each element of the input, or only to those of the given `types`."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        self.lambd, self.types = lambd, types or (object,)

    def forward(self, *inputs: Any) -> Any:
        structure = inputs[0] if len(inputs) == 1 else inputs
        return ag.blocks.tree_map(lambda x: self.lambd(x) if isinstance(x, self.types) else x, structure)


class RandomCrop(geometric.RandomCrop):
    """Pad an image, and crop it to `size` at a random offset. `pad_if_needed` also pads one that is too small."""

    @staticmethod
    def _count_offsets(image_size: Sequence[int], size: Sequence[int]) -> list[int]:
        return [0 if count == 1 else count for count in geometric.RandomCrop._count_offsets(image_size, size)]


class RandomChoice(base.RandomChoice):
    """Apply one of `transforms`, chosen with the weights `p`."""

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        weights = ag.ones(len(self.transforms)) if self.p is None else ag.tensor(self.p, dtype=ag.float32)
        return [self.transforms[int(ag.multinomial(weights, 1))]]


class RandomOrder(base.RandomOrder):
    """Apply all of `transforms`, in a random order."""

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        return [self.transforms[index] for index in ag.randperm(len(self.transforms)).tolist()]


class RandAugment(policies.RandAugment):
    """Apply `num_ops` random operations at the strength `magnitude / (num_magnitude_bins - 1)`."""

    def _draw_is_negative(self) -> bool:
        return draw_boolean(0.5)


class TrivialAugmentWide(policies.TrivialAugmentWide):
    """Apply one random operation at a random strength."""

    def _draw_is_negative(self) -> bool:
        return draw_boolean(0.5)
