"""Highlights on the grids of a convolution or a pool: which cells feed which, forward and backward."""

from collections.abc import Sequence

import numpy as np

from autograd_core.backends.window import Window
from autograd_core.viz.draw.array_labels import is_grid_shape
from autograd_core.viz.draw.graphics.scene import Picture, Point, Rectangle, Shape, compute_bounds
from autograd_core.viz.draw.labels import WINDOW_OPS
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.snapshot import Snapshot

Index = tuple[int, ...]


def _list_window_cells(vertex: Vertex, output_index: Index) -> list[Index]:
    """Return the indices of the input cells that the output cell at `output_index` is computed from."""
    window, shape = next(x for x in vertex.operands if isinstance(x, Window)), vertex.operands[0].shape
    sample, channel, *position = output_index
    channels = range(channel, channel + 1)
    if vertex.op_name == "conv2d":
        group, group_size = channel * window.groups // vertex.shape[1], shape[1] // window.groups
        channels = range(group * group_size, (group + 1) * group_size)
    rows, columns = (
        [i for tap in range(size) if 0 <= (i := start * stride - padding + tap * dilation) < limit]
        for start, limit, size, stride, padding, dilation in zip(position, shape[2:], *window[:4])
    )
    return [(sample, c, row, column) for c in channels for row in rows for column in columns]


def find_window_cells(vertex: Vertex) -> tuple[list[Index], Index, list[Index], Index | None]:
    """Return an example of each direction: the input cells that feed an output cell, and that cell; the output cells
    whose gradients feed the gradient of an input cell, and that cell, which is None if it cannot be determined.
    """
    sources = {index: _list_window_cells(vertex, index) for index in np.ndindex(*vertex.shape)}
    output_index = max(sources, key=lambda index: len(sources[index]))  # the first that is clear of the padding
    users: dict[Index, list[Index]] = {}
    x = vertex.operands[0]
    for index, cells in sources.items():
        if vertex.op_name == "max_pool2d":  # the gradient goes to the first maximum
            cells = [] if x.value is None else [cells[np.argmax([x.value[cell] for cell in cells])]]
        for cell in cells:
            users.setdefault(cell, []).append(index)
    input_index = max(users, key=lambda index: len(users[index]), default=None)
    return sources[output_index], output_index, users.get(input_index, []), input_index  # type: ignore[arg-type]


def _compute_convex_hull(points: Sequence[Point]) -> list[Point]:
    from scipy.spatial import ConvexHull

    return [points[index] for index in ConvexHull(points).vertices]


def _add_beam(picture: Picture, sources: list[Rectangle], target: Rectangle, color: str) -> None:
    """Tint the cells `sources` and `target`, and join them with a translucent beam."""
    corners = [corner for cell in sources for corner in cell.corners]
    beam = _compute_convex_hull([*compute_bounds(corners).corners, *target.corners])
    picture.elements.append(Shape(beam, fill=color, opacity=0.12))
    for cell in [*sources, target]:
        picture.elements.append(Shape(cell.corners, fill=color, opacity=0.2))
        picture.elements.append(Shape(cell.corners, color, line_width=1.8))


def has_window_grids(vertex: Vertex) -> bool:
    return vertex.op_name in WINDOW_OPS and is_grid_shape(vertex.shape) and is_grid_shape(vertex.operands[0].shape)


def add_window_highlights(picture: Picture, snapshot: Snapshot) -> None:
    """Highlight each window op whose grids are in `picture`, as the regions ("value" or "grad", vertex, *index)."""
    regions = picture.regions
    for vertex in filter(has_window_grids, snapshot.computed_vertices) if regions else ():
        x = vertex.operands[0]
        input_cells, output_cell, output_cells, input_cell = find_window_cells(vertex)
        for part, color, source, cells, target, cell in [
            ("value", "value", x, input_cells, vertex, output_cell),
            ("grad", "gradient", vertex, output_cells, x, input_cell or ()),
        ]:
            keys = [(part, target, *cell), *((part, source, *index) for index in cells)]
            if cells and all(key in regions for key in keys):
                _add_beam(picture, [regions[key] for key in keys[1:]], regions[keys[0]], color)
