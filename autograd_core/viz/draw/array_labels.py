"""Pictures of numbers: a scalar, a small matrix, the grids of a small image, or the summary of a large array."""

import math

import numpy as np

from autograd_core.op import Value
from autograd_core.ops.shapes import Shape as ArrayShape
from autograd_core.viz.draw.graphics.blocks import SMALL_FONT_SIZE, make_table, make_text
from autograd_core.viz.draw.graphics.scene import Picture, Shape, make_centered_rectangle
from autograd_core.viz.model.number_format import format_count, format_number, format_shape, summarize_array

MAX_MATRIX_SHAPE = (6, 5)  # a larger matrix is summarized
MAX_GRID_SIDE, MAX_GRID_COUNT, MAX_GRID_CELLS = 12, 6, 200
CELL_SIZE, SHADED_CELL_SIZE = 26, 14  # in points
MAX_NUMBERED_SIZE = 260  # in points; where numbers need more, cells are shaded by magnitude instead


def format_scalar(x: Value, digits: int | None) -> str:
    return format_number(x, digits or 4).replace("-", "−")


def describe_shape(shape: ArrayShape) -> str:
    return format_count(shape[0], "value") if len(shape) == 1 else format_shape(shape)


def is_matrix_shape(shape: ArrayShape) -> bool:
    return len(shape) <= 2 and all(0 < size <= max_size for size, max_size in zip(shape, MAX_MATRIX_SHAPE))


def is_grid_shape(shape: ArrayShape) -> bool:
    """Return whether `shape` is that of a few small images or filters, (N, C, H, W)."""
    is_small = 0 < math.prod(shape) <= MAX_GRID_CELLS and math.prod(shape[:2]) <= MAX_GRID_COUNT
    return len(shape) == 4 and is_small and max(shape[2:]) <= MAX_GRID_SIDE


def _format_entries(x: np.ndarray, digits: int | None) -> np.ndarray:
    """Format all entries with the same number of decimals. `digits` counts the significant digits of the largest."""
    if np.iscomplexobj(x):
        real, imaginary = _format_entries(np.stack([x.real, x.imag]), digits).astype(str)
        return np.array(
            [f"{a}{'' if b[0] == '−' else '+'}{b}j" for a, b in zip(real.flat, imaginary.flat)], object
        ).reshape(x.shape)
    x = x.astype(np.float64) + 0.0
    max_magnitude = np.max(np.abs(x), initial=0, where=np.isfinite(x))
    if max_magnitude >= 1e5 or 0 < max_magnitude < 1e-3:
        entries = [format_number(entry, digits or 2) for entry in x.flat]
    else:
        exponent = int(np.floor(np.log10(max_magnitude or 1)))
        max_decimals = max(digits - 1 - exponent, 0) if digits else max(1 - exponent, 2 if exponent < 2 else 0)
        tolerance = 0 if digits and digits > 6 else 1e-6  # allows for the rounding error of float32
        decimals = next((n for n in range(max_decimals) if np.allclose(x.round(n), x, tolerance, 0)), max_decimals)
        entries = [f"{entry:z.{decimals}f}" for entry in x.flat]
    return np.array([entry.replace("-", "−") for entry in entries], object).reshape(x.shape)


def make_grids(x: Value, shape: ArrayShape, color: str, digits: int | None) -> Picture:
    """Return a grid for each (H, W) plane of `x`, or empty grids if it is None. Its regions are keyed by index."""
    entries = {} if x is None else dict(np.ndenumerate(_format_entries(x, digits)))
    texts = {index: make_text(entry, 13, color) for index, entry in entries.items()}
    cell_width, cell_height = max([CELL_SIZE, *(text.width + 7 for text in texts.values())]), CELL_SIZE
    shades = None
    if max(cell_width * shape[1] * shape[3], cell_height * shape[0] * shape[2]) > MAX_NUMBERED_SIZE:
        texts, cell_width, cell_height = {}, SHADED_CELL_SIZE, SHADED_CELL_SIZE
        x = np.abs(x) if np.iscomplexobj(x) else x
        shades = np.nan_to_num(np.zeros(shape) if x is None else x.astype(np.float64), posinf=0, neginf=0)
        shades /= np.abs(shades).max() or 1

    def make_grid(plane: tuple[int, ...]) -> Picture:
        grid = Picture(cell_width * shape[3], cell_height * shape[2])
        for row, column in np.ndindex(*shape[2:]):
            index = (*plane, row, column)
            center = (column + 0.5) * cell_width - grid.width / 2, (row + 0.5) * cell_height - grid.height / 2
            grid.regions[index] = cell = make_centered_rectangle(cell_width, cell_height).translate(*center)
            grid.elements.append(Shape(cell.corners, "faint", "background", line_width=0.8))
            if shades is not None and shades[index]:
                fill = color if shades[index] > 0 else "group"
                grid.elements.append(Shape(cell.corners, fill=fill, opacity=0.85 * abs(float(shades[index]))))
            grid.add_picture(texts.get(index, Picture()), *center)
        return grid

    return make_table([[make_grid((n, c)) for c in range(shape[1])] for n in range(shape[0])], 7, 7)


def make_array_picture(x: Value, color: str, digits: int | None) -> Picture:
    """Return a picture of `x`, which is empty if `x` is None. A vector is drawn as a column."""
    if x is None:
        return Picture()
    if not np.ndim(x):
        return make_text(format_scalar(x, digits), 15, color)
    if is_grid_shape(x.shape):
        return make_grids(x, x.shape, color, digits)
    if not is_matrix_shape(x.shape):
        return make_text(summarize_array(x), SMALL_FONT_SIZE, "muted" if color == "text" else color)
    entries = _format_entries(x.reshape(len(x), -1), digits)
    return make_table([[make_text(entry, color=color) for entry in row] for row in entries], is_right_aligned=True)
