"""Sampling images at arbitrary positions, as in spatial transformer networks (Jaderberg et al., 2015)."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks


@lru_cache(maxsize=16)
def _make_homogeneous_grid(sizes: tuple[int, ...], align_corners: bool) -> np.ndarray:
    """Return one row (x, y, ..., 1) for each pixel, with coordinates from -1 to 1."""
    coordinates = [(2 * np.arange(n) - (n - 1)) / max(n - align_corners, 1) for n in sizes]
    grids = np.meshgrid(*coordinates, indexing="ij")
    return np.stack([*grids[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)


def affine_grid(theta: Any, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grid for `grid_sample` that maps each output position p to theta·(p, 1).

    Shape:
        theta (N, 2, 3) and size (N, C, H, W) -> (N, H, W, 2); or (N, 3, 4) and (N, C, D, H, W) -> (N, D, H, W, 3).
    """
    theta, sizes = ag.as_floats(theta), tuple(size)[2:]
    if len(sizes) not in (2, 3) or theta.shape != (size[0], len(sizes), len(sizes) + 1):
        raise ag.ShapeError(
            "affine_grid: theta must have shape (N, 2, 3) for size=(N, C, H, W), "
            f"or (N, 3, 4) for size=(N, C, D, H, W), got shape {theta.shape} and {size=}"
        )
    points = ag.tensor(_make_homogeneous_grid(sizes, bool(align_corners)), dtype=theta.dtype, device=theta.device)
    return (theta.flatten(0, 1) @ points.T).reshape(len(theta), len(sizes), *sizes).movedim(1, -1).contiguous()


def _convert_to_pixels(coordinates: Tensor, sizes: np.ndarray, padding_mode: str, align_corners: bool) -> Tensor:
    """Map coordinates from [-1, 1] to pixel positions. Those outside the image are clamped to its border of zeros."""
    if padding_mode == "reflection":
        coordinates = 1 - ((coordinates + 1).remainder(4) - 2).abs()
    positions = coordinates * coordinates.new_tensor((sizes - align_corners) / 2)
    positions = positions + positions.new_tensor((sizes - 1) / 2)
    upper_bounds = positions.new_tensor(sizes + 0.5 if padding_mode == "zeros" else sizes - 1)
    if padding_mode == "zeros":
        return positions.clamp_min(-1.5).clamp_max(upper_bounds)
    return ag.where(positions <= 0, 0, ag.where(positions >= upper_bounds, upper_bounds, positions))


@lru_cache(maxsize=2)
def _make_corners(ndim: int) -> np.ndarray:
    """Return the coordinates, 0 or 1, of the corners of a unit cube, with shape (ndim, 2^ndim, 1)."""
    return np.indices((2,) * ndim).reshape(ndim, -1, 1)


def _blend_rows(rows: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Return Σₖ weights[k, i]·rows[indices[k, i]] for each i."""
    if not blocks.can_use_eager_cpu_fused_op(rows, weights):
        return (ag.embedding(indices, rows) * weights.unsqueeze(-1)).sum(0)
    corner_count, point_count = indices.shape
    targets, entries = np.tile(np.arange(point_count), corner_count), blocks.rearrange(weights, (weights.numel(),))
    return blocks.sum_rows(rows, targets, np.array(indices).ravel(), entries, point_count)


def grid_sample(
    input: Any, grid: Any, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Sample each image of `input` at the positions in `grid`.

    Args:
        input: Shape (N, C, H, W), or (N, C, D, H, W).
        grid: Shape (N, H', W', 2), or (N, D', H', W', 3): positions (x, y[, z]), in which the image spans -1 to 1.
        mode: "bilinear" or "nearest".
        padding_mode: The values outside the image: "zeros", "border" or "reflection".
        align_corners: Whether -1 and 1 are the centers of the corner pixels, instead of their outer edges.

    Example:
        >>> F.grid_sample(ag.tensor([[[[1.0, 3.0]]]]), ag.zeros(1, 1, 1, 2)).item()
        2.0
    """
    x = ag.as_floats(input)
    grid, sizes = ag.as_tensor(grid, dtype=x.dtype), x.shape[2:]
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"grid_sample: mode must be 'bilinear' or 'nearest', got {mode=}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', got {padding_mode=}")
    if len(sizes) not in (2, 3) or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(sizes)):
        raise ag.ShapeError(
            "grid_sample: expected input (N, C, H, W) and grid (N, H', W', 2), or (N, C, D, H, W) and "
            f"(N, D', H', W', 3), got shapes {x.shape} and {grid.shape}"
        )
    # Each pixel is a row of channels. A border of two zeros makes every neighbor's index valid.
    (batch_size, channel_count), ndim, point_count = x.shape[:2], len(sizes), math.prod(grid.shape[:-1])
    padded = ag.pad(blocks.rearrange(x, x.shape, (0, *range(2, x.ndim), 1)), (0, 0, *(2, 2) * ndim))
    rows = blocks.rearrange(padded, (math.prod(padded.shape[:-1]), channel_count))
    # These arrays have shape (coordinate, corner, point), and x is the first coordinate.
    lengths = np.array(sizes[::-1]).reshape(ndim, 1, 1)
    strides = (lengths + 4).cumprod(0) // (lengths + 4)
    coordinates = ag.stack(blocks.rearrange(grid, (1, point_count, ndim)).unbind(-1))  # with the points contiguous
    positions = _convert_to_pixels(coordinates, lengths, padding_mode, bool(align_corners))
    pixels = positions.detach().floor() if mode == "bilinear" else positions.detach().round()
    pixels = ag.where(pixels == pixels, pixels, 0)  # NaN must not become an index
    corners = _make_corners(ndim) if mode == "bilinear" else np.zeros_like(lengths)
    image_starts = (np.arange(batch_size) * math.prod(padded.shape[1:-1])).repeat(math.prod(grid.shape[1:-1]))
    offsets = ag.tensor(((corners + 2) * strides).sum(0) + image_starts, device=x.device)
    indices = (pixels.long() * ag.tensor(strides, device=x.device)).sum(0) + offsets
    if mode == "bilinear":
        factors = ((positions - pixels) * x.new_tensor(2 * corners - 1) + x.new_tensor(1 - corners)).unbind()
        values = _blend_rows(rows, indices, math.prod(factors[1:], start=factors[0]))
    else:
        values = ag.embedding(indices, rows)
    return blocks.rearrange(values, (*grid.shape[:-1], channel_count), (0, x.ndim - 1, *range(1, x.ndim - 1)))
