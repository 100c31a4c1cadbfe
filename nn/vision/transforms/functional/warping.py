"""Rotations, affine and perspective transformations.

Each is a 3×3 matrix that maps output coordinates (x, y, 1) to input coordinates. As in Pillow, the origin is the top
left corner of the image, so the center of the first pixel is (0.5, 0.5).
"""

import math
from collections.abc import Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

import autograd_core as ag
from autograd_core import Tensor
from nn.functional import grid_sample
from nn.vision.transforms.functional.conversion import get_dimensions, get_image_size, is_pil, restore_dtype
from nn.vision.transforms.functional.geometry import (
    expand_fill,
    get_pillow_fill,
    get_pillow_filter,
    resolve_interpolation,
    to_pair,
)


def _make_translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def _make_inverse_affine(
    angle: float, translate: Sequence[float], scale: float, shear: Sequence[float], center: Sequence[float]
) -> np.ndarray:
    """Undo, in order: the translation, the rotation and scaling, the shear along y, and the shear along x."""
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    slope_x, slope_y = (math.tan(math.radians(degrees)) for degrees in shear)
    linear = np.eye(3)
    linear[:2, :2] = np.array([[1, slope_x], [0, 1]]) @ [[1, 0], [slope_y, 1]] @ [[cos, sin], [-sin, cos]]
    return _make_translation(*center) @ linear @ _make_translation(-center[0] - translate[0], -center[1] - translate[1])


def _warp_tensor(img: Tensor, matrix: np.ndarray, size: Sequence[int], interpolation: Any, fill: Any) -> Tensor:
    mode = resolve_interpolation(interpolation).value
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"interpolation must be NEAREST or BILINEAR to warp a tensor, got {interpolation}")
    channel_count, height, width = get_dimensions(img)
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    sources = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    positions = np.moveaxis(sources[:2] / sources[2], 0, -1) / (width / 2, height / 2) - 1  # the image spans [-1, 1]
    planes = ag.as_floats(img).reshape(1, -1, height, width)
    grid = ag.tensor(positions[None], dtype=planes.dtype, device=img.device)
    result = grid_sample(planes, grid, mode, align_corners=False).reshape(*img.shape[:-2], size[1], size[0])
    if fill is not None:
        coverage = grid_sample(ag.ones_like(planes[:, :1]), grid, mode, align_corners=False)[0, 0]
        color = ag.tensor(expand_fill(fill, channel_count), dtype=planes.dtype, device=img.device)
        result = result * coverage + (1 - coverage) * color.reshape((-1, 1, 1)[-min(img.ndim, 3) :])
    return restore_dtype(result, img.dtype)


def _warp_image(img: Any, matrix: np.ndarray, interpolation: Any, fill: Any) -> Any:
    if not is_pil(img):
        return _warp_tensor(img, matrix, get_image_size(img), interpolation, fill)
    method = Image.Transform.PERSPECTIVE if matrix[2, :2].any() else Image.Transform.AFFINE
    coefficients = matrix.ravel()[:8].tolist()
    resample = get_pillow_filter(interpolation)
    return img.transform(img.size, method, coefficients, resample, fillcolor=get_pillow_fill(fill, img))


def _get_center(img: Any, center: Sequence[float] | None) -> Sequence[float]:
    return [length / 2 for length in get_image_size(img)] if center is None else to_pair(center, "center")


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = "nearest",
    fill: Any = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, scale, rotate clockwise and translate an image about `center`, an (x, y) that defaults to its middle.

    `angle` and `shear` are in degrees; `shear` is one angle along x, or the angles along x and y.
    """
    if not scale > 0:
        raise ValueError(f"scale must be positive, got {scale}")
    shear = (shear, 0) if isinstance(shear, Real) else to_pair(shear, "shear")
    matrix = _make_inverse_affine(angle, to_pair(translate, "translate"), scale, shear, _get_center(img, center))
    return _warp_image(img, matrix, interpolation, fill)


def rotate(
    img: Any,
    angle: float,
    interpolation: Any = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = None,
) -> Any:
    """Rotate an image counterclockwise by `angle` degrees. With `expand`, the output is large enough to hold it."""
    if is_pil(img):
        resample = get_pillow_filter(interpolation)
        return img.rotate(angle, resample, expand, center, fillcolor=get_pillow_fill(fill, img))
    matrix, size = _make_inverse_affine(-angle, (0, 0), 1, (0, 0), _get_center(img, center)), get_image_size(img)
    if expand:
        corners = (matrix @ np.array([*product((0, size[0]), (0, size[1]), (1,))]).T)[:2].round(4)
        expanded_size = np.ceil(corners.max(1)) - np.floor(corners.min(1))
        matrix, size = matrix @ _make_translation(*(size - expanded_size) / 2), expanded_size.astype(int).tolist()
    return _warp_tensor(img, matrix, size, interpolation, fill)


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: Any = "bilinear", fill: Any = None) -> Any:
    """Apply the perspective transformation that moves the four (x, y) `startpoints` to the `endpoints`."""
    if np.shape(startpoints) != (4, 2) or np.shape(endpoints) != (4, 2):
        raise ValueError(f"startpoints and endpoints must each be four (x, y), got {startpoints} and {endpoints}")
    equations = []  # linear in the matrix's first 8 elements; the last is 1
    for (u, v), (x, y) in zip(startpoints, endpoints):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    coefficients = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints).astype(float))[0]
    return _warp_image(img, np.reshape([*coefficients.astype(np.float32).tolist(), 1], (3, 3)), interpolation, fill)
