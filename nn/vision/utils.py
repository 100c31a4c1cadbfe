"""Arranging images in a grid, and saving them."""

import math
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.data.sampler import validate_count
from nn.vision.transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def _rescale(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (images.min().item(), images.max().item())
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Any,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Arrange a batch of shape (N, C, H, W), or a list of images, in one image. One channel becomes three.

    Args:
        nrow: The number of images in each row.
        padding: The number of pixels of `pad_value` around each image.
        normalize: Map `value_range`, by default the minimum and maximum, to [0, 1].
        scale_each: Take the minimum and maximum of each image separately.

    Example:
        >>> nn.vision.utils.make_grid(ag.zeros(6, 1, 8, 8), nrow=3).shape
        (3, 22, 32)
    """
    images = (ag.stack(tensor) if isinstance(tensor, list | tuple) else ag.as_tensor(tensor)).detach()
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ag.ShapeError(f"tensor must be non-empty, of shape (N, C, H, W), (C, H, W) or (H, W), got {images.shape}")
    images = images.reshape((1,) * (4 - images.ndim) + tuple(images.shape))
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        images = ag.cat([_rescale(part, value_range) for part in (images.split(1) if scale_each else [images])])
    count, channel_count, height, width = images.shape
    if count == 1:
        return images[0].clone()
    column_count = min(validate_count("nrow", nrow), count)
    row_count = math.ceil(count / column_count)
    # Each cell has its top and left border, and the grid gets the remaining two.
    cells = ag.pad(images, (padding, 0, padding, 0, 0, 0, 0, row_count * column_count - count), value=pad_value)
    grid = cells.reshape(row_count, column_count, *cells.shape[1:]).permute(2, 0, 3, 1, 4)
    grid = grid.reshape(channel_count, row_count * (height + padding), column_count * (width + padding))
    return ag.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(tensor: Any, fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Save an image with values in [0, 1], or a grid of a batch, to a path or file. `kwargs` go to `make_grid`."""
    grid = make_grid(tensor, **kwargs)
    if grid.dtype != ag.uint8:
        grid = (grid.float() * 255 + 0.5).clamp(0, 255).to(ag.uint8)
    to_pil_image(grid).save(fp, format=format)
