"""Augmentation of whole image batches, on any device."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.reshape import expand_size


def _validate_images(name: str, batch: Any) -> Tensor:
    if (images := ag.as_tensor(batch)).ndim != 4:
        raise ag.ShapeError(f"{name}: images must have shape (N, C, H, W), got {images.shape}")
    if images.shape[3] in (1, 3, 4) and min(images.shape[1:3]) > 4:
        raise ag.ShapeError(
            f"{name}: images must have shape (N, C, H, W), but {images.shape} appears to be channels-last; "
            "use permute(0, 3, 1, 2)"
        )
    return images


def random_flip(images: Any, p: float = 0.5, generator: ag.Generator | None = None) -> Tensor:
    """Flip each image of an (N, C, H, W) batch horizontally with probability `p`."""
    images = _validate_images("random_flip", images)
    is_flipped = ag.rand(len(images), 1, 1, 1, generator=generator) < p
    return ag.where(is_flipped.to(images.device), images.flip(3), images)


def random_crop(images: Any, size: Any = None, padding: int = 0, generator: ag.Generator | None = None) -> Tensor:
    """Crop each image of an (N, C, H, W) batch at its own random offset.

    Args:
        images: The batch.
        size: The (height, width) of the crop, or one integer for both; by default, (H, W).
        padding: The number of zero pixels added to each side before cropping.
        generator: The random generator; by default, the global one.
    """
    images = _validate_images("random_crop", images)
    height, width = images.shape[2:] if size is None else expand_size(size, 2)
    padded = ag.pad(images, (padding,) * 4)
    offset_counts = padded.shape[2] - height + 1, padded.shape[3] - width + 1
    if min(offset_counts) < 1:
        raise ag.ShapeError(
            f"random_crop: the crop must be at most {padded.shape[2:]} for images of shape {images.shape} "
            f"and {padding=}, but {size=} selects {height, width}"
        )
    tops, lefts = (ag.randint(offset_count, (len(images),), generator=generator) for offset_count in offset_counts)
    samples = ag.arange(len(images))
    return padded.unfold(2, height, 1)[samples, :, tops].unfold(2, width, 1)[samples, :, lefts]


def normalize(images: Any, mean: Any, std: Any) -> Tensor:
    """Return (images - mean) / std for an (N, C, H, W) batch.

    `mean` and `std` are each a number, or a sequence with one value per channel.

    Example:
        >>> nn.data.normalize(ag.ones(1, 2, 1, 1), mean=[0.5, 0.0], std=0.5).flatten()
        tensor([1., 2.])
    """
    images = ag.as_floats(_validate_images("normalize", images))
    mean, std = (
        ag.as_tensor(statistic, dtype=images.dtype, device=images.device).reshape(-1, 1, 1) for statistic in (mean, std)
    )
    if {len(mean), len(std)} - {1, images.shape[1]}:
        raise ag.ShapeError(
            f"normalize: mean and std must have one value, or one per channel of images of shape {images.shape}, "
            f"got {len(mean)} and {len(std)} values"
        )
    return (images - mean) / std
