"""Transforms of a batch that mix each image and its label with the previous ones."""

import math
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.functional import one_hot
from nn.vision.transforms.base import Transform
from nn.vision.transforms.draws import draw_integer, draw_words


class _Mixer(Transform):
    def __init__(self, *, alpha: float = 1.0, num_classes: int | None = None) -> None:
        if not alpha > 0:
            raise ValueError(f"alpha must be positive, got {alpha}")
        self.alpha, self.num_classes = alpha, num_classes

    def _mix_images(self, images: Tensor, weight: float) -> tuple[Tensor, float]:
        """Return the mixed images, and the weight that each original has in its result."""
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        images, labels = inputs[0] if len(inputs) == 1 else inputs
        if images.ndim != 4 or labels.ndim not in (1, 2) or len(labels) != len(images):
            raise ag.ShapeError(
                f"{type(self).__name__} needs images of shape (N, C, H, W) and labels of shape (N,) or (N, classes), "
                f"got {images.shape} and {labels.shape}"
            )
        if labels.ndim == 1:
            if self.num_classes is None:
                raise ValueError("num_classes must be set when the labels are class indices, got None")
            labels = one_hot(labels, self.num_classes)
        weight = float(np.random.default_rng(draw_words(4)).beta(self.alpha, self.alpha))
        images, weight = self._mix_images(images, weight)
        return images, weight * labels + (1 - weight) * labels.roll(1, 0)


class MixUp(_Mixer):
    """Blend each image and label of a batch with the previous ones, by a Beta(alpha, alpha) weight (Zhang, 2018)."""

    def _mix_images(self, images: Tensor, weight: float) -> tuple[Tensor, float]:
        return weight * images + (1 - weight) * images.roll(1, 0), weight


class CutMix(_Mixer):
    """Paste a random rectangle of the previous image into each of a batch, and mix labels by area (Yun, 2019)."""

    def _mix_images(self, images: Tensor, weight: float) -> tuple[Tensor, float]:
        def draw_interval(length: int) -> slice:
            center, radius = draw_integer(length), int(math.sqrt(1 - weight) * length / 2)
            return slice(max(center - radius, 0), center + radius)

        rectangle, mixed = (..., *map(draw_interval, images.shape[2:])), images.clone()
        mixed[rectangle] = patches = images[rectangle].roll(1, 0)
        return mixed, 1 - patches.numel() / images.numel()
