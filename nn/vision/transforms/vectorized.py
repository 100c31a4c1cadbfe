"""Transforming a batch of in-memory images, with the crops, flips, conversion and normalization vectorized.

The result and the random numbers consumed are the same as for one image at a time, at a fraction of the overhead.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import autograd_core as ag
from autograd_core import Tensor
from nn.data import default_collate
from nn.vision.transforms import functional as F
from nn.vision.transforms import v2
from nn.vision.transforms.base import Compose
from nn.vision.transforms.conversions import ConvertImageDtype, Normalize, PILToTensor, ToTensor
from nn.vision.transforms.draws import draw_words, to_unit_interval
from nn.vision.transforms.functional.conversion import scale_pixels
from nn.vision.transforms.geometric import RandomCrop, RandomHorizontalFlip, RandomVerticalFlip

FLIP_AXES = {RandomHorizontalFlip: -1, RandomVerticalFlip: -2}
CROPS = (RandomCrop, v2.RandomCrop)
CONVERSIONS = (ToTensor, PILToTensor, v2.ToImage)
POINTWISE_TRANSFORMS = (Normalize, ConvertImageDtype, v2.ToDtype, v2.ToPureTensor)


def _flatten_steps(transform: Any) -> list[Any]:
    if type(transform) is not Compose:
        return [transform]
    return [step for part in transform.transforms for step in _flatten_steps(part)]


def _has_type(step: Any, types: Iterable[type]) -> bool:
    """Match the type exactly, because a subclass or a hook may do anything."""
    return type(step) in types and not (step._hooks or step._pre_hooks)


def _is_crop_or_flip(step: Any) -> bool:
    return _has_type(step, FLIP_AXES) or (_has_type(step, CROPS) and step.fill == 0)


def _crop_images(images: np.ndarray, step: RandomCrop, words: np.ndarray) -> np.ndarray:
    padding, counts = step.plan_crop(*images.shape[2:])
    padded = np.array(F.pad(ag.tensor(images), padding, 0, step.padding_mode))
    columns = iter(words.T)
    tops, lefts = (next(columns) % count if count else 0 for count in counts)
    return sliding_window_view(padded, step.size, (2, 3))[np.arange(len(images)), :, tops, lefts]  # type: ignore[call-overload]


def _crop_and_flip(images: np.ndarray, steps: list[Any]) -> np.ndarray:
    size, word_counts = images.shape[2:], []
    for step in steps:
        word_counts.append(sum(map(bool, step.plan_crop(*size)[1])) if type(step) in CROPS else 1)
        size = step.size if type(step) in CROPS else size
    # Each image consumes one row, as it would if the images were transformed in turn.
    all_words = draw_words(len(images) * sum(word_counts)).reshape(len(images), sum(word_counts))
    for step, words in zip(steps, np.split(all_words, list(accumulate(word_counts)), axis=1)):
        if type(step) in CROPS:
            images = _crop_images(images, step, words)
        else:
            is_flipped = to_unit_interval(words[:, 0]) < step.p
            images[is_flipped] = np.flip(images[is_flipped], FLIP_AXES[type(step)])
    return images


def _to_channels_first(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2))


def _can_stack(images: list[Any]) -> bool:
    formats = {(image.mode, image.size) if isinstance(image, Image.Image) else None for image in images}
    return len(formats) == 1 and None not in formats and images[0].mode in ("L", "RGB")


def try_transform_batch(transform: Any, images: np.ndarray) -> Tensor | None:
    """Transform uint8 `images` of shape (N, H, W) or (N, H, W, C), or return None for an unsupported `transform`.

    `images` may be overwritten.
    """
    steps = _flatten_steps(transform)
    pointwise_steps: list[Any] = []
    while steps and _has_type(steps[-1], POINTWISE_TRANSFORMS):
        pointwise_steps.insert(0, steps.pop())
    conversions = [step for step in steps if _has_type(step, CONVERSIONS)]
    if len(conversions) != 1 or images.ndim not in (3, 4):
        return None
    (conversion,), other_steps = conversions, [step for step in steps if step not in conversions]
    if all(map(_is_crop_or_flip, other_steps)):
        images = _crop_and_flip(_to_channels_first(images), other_steps)
    elif steps[-1] is conversion:
        results = list(map(Compose(other_steps), map(Image.fromarray, images)))
        if not _can_stack(results):
            return default_collate(list(map(Compose([conversion, *pointwise_steps]), results)))
        images = _to_channels_first(np.stack(results))
    else:
        return None
    batch = scale_pixels(images, ag.get_default_dtype()) if type(conversion) is ToTensor else ag.tensor(images)
    return Compose(pointwise_steps)(batch)
