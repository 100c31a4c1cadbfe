"""A picture is a list of shapes and texts. Lengths are in points, and y increases downward."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

Point = tuple[float, float]
LINE_WIDTH = 1.4
ARROWHEAD_LENGTH, ARROWHEAD_WIDTH = 9, 7.5
CORNER_RADIUS = 12
BEZIER_CIRCLE = 0.5523  # the control point distance at which a cubic curve approximates a quarter circle


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def center(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def corners(self) -> list[Point]:
        return [(self.left, self.top), (self.right, self.top), (self.right, self.bottom), (self.left, self.bottom)]

    def translate(self, dx: float, dy: float) -> Rectangle:
        return Rectangle(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def expand(self, margin: float) -> Rectangle:
        return Rectangle(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)


def make_centered_rectangle(width: float, height: float) -> Rectangle:
    return Rectangle(-width / 2, -height / 2, width / 2, height / 2)


def compute_bounds(points: Iterable[Point]) -> Rectangle:
    xs, ys = zip(*points)
    return Rectangle(min(xs), min(ys), max(xs), max(ys))


def move_toward(start: Point, end: Point, distance: float) -> Point:
    fraction = distance / (math.dist(start, end) or 1)
    return start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1])


@dataclass(slots=True, kw_only=True)
class Element:
    """Colors are keys of a theme. The stepper reveals and highlights elements by `owner` and `role`."""

    owner: str = ""  # the id of a box or an edge
    role: str = ""
    opacity: float = 1


@dataclass(slots=True)
class Shape(Element):
    """A polygon or a polyline, whose corners are rounded by `radius`."""

    points: Sequence[Point]
    stroke: str = ""
    fill: str = ""
    radius: float = 0
    line_width: float = LINE_WIDTH
    is_closed: bool = True
    is_dashed: bool = False

    @property
    def bounds(self) -> Rectangle:
        return compute_bounds(self.points)

    def translate(self, dx: float, dy: float) -> Shape:
        return replace(self, points=[(x + dx, y + dy) for x, y in self.points])

    def scale(self, factor: float) -> Shape:
        points = [(factor * x, factor * y) for x, y in self.points]
        return replace(self, points=points, radius=factor * self.radius, line_width=factor * self.line_width)

    def iter_segments(self) -> Iterator[tuple[Point, ...]]:
        """Yield the start point, and then one point for each line and three for each cubic curve."""
        points = self.points
        for index, corner in enumerate(points):
            if not self.radius or not (self.is_closed or 0 < index < len(points) - 1):
                yield (corner,)
                continue
            neighbors = points[index - 1], points[(index + 1) % len(points)]
            radius = min(self.radius, *(math.dist(corner, neighbor) / 2 for neighbor in neighbors))
            start, end = (move_toward(corner, neighbor, radius) for neighbor in neighbors)
            yield (start,)
            yield *(move_toward(point, corner, BEZIER_CIRCLE * radius) for point in (start, end)), end


@dataclass(slots=True)
class Text(Element):
    """One line of text, or a formula whose plain form is `text`."""

    text: str
    latex: str
    bounds: Rectangle
    baseline: float
    size: float
    color: str
    is_bold: bool = False
    is_right_aligned: bool = False  # otherwise centered; this matters where another font is substituted

    @property
    def anchor(self) -> Point:
        return self.bounds.right if self.is_right_aligned else self.bounds.center[0], self.baseline

    def translate(self, dx: float, dy: float) -> Text:
        return replace(self, bounds=self.bounds.translate(dx, dy), baseline=self.baseline + dy)

    def scale(self, factor: float) -> Text:
        bounds = Rectangle(*(factor * coordinate for coordinate in self.bounds))
        return replace(self, bounds=bounds, baseline=factor * self.baseline, size=factor * self.size)


@dataclass(eq=False)
class Picture:
    """Elements in drawing order. A picture that is part of another is centered on the origin, and has a size."""

    width: float = 0
    height: float = 0
    elements: list[Shape | Text] = field(default_factory=list)
    regions: dict[Any, Rectangle] = field(default_factory=dict)  # named parts, to which lines can be attached
    corner_radius: float = 0
    top_margin: float = 0  # the height of a decoration above the picture, to which no line is attached

    @property
    def is_round(self) -> bool:
        return self.width == self.height == 2 * self.corner_radius

    @property
    def bounds(self) -> Rectangle:
        return compute_bounds(corner for element in self.elements for corner in element.bounds.corners)

    def add_picture(self, picture: Picture, x: float = 0, y: float = 0) -> None:
        self.elements += [element.translate(x, y) for element in picture.elements]
        self.regions |= {key: region.translate(x, y) for key, region in picture.regions.items()}

    def set_tags(self, **tags: Any) -> Picture:
        """Set `owner` or `role` on each element that has none, and return this picture."""
        for element in self.elements:
            for key, tag in tags.items():
                setattr(element, key, getattr(element, key) or tag)
        return self

    def add_line(self, points: Sequence[Point], color: str = "line", **attributes: Any) -> None:
        self.elements.append(Shape(points, color, radius=CORNER_RADIUS, is_closed=False, **attributes))

    def add_arrow(self, points: Sequence[Point], color: str = "line", **tags: Any) -> None:
        tip, base = points[-1], move_toward(points[-1], points[-2], ARROWHEAD_LENGTH)
        self.add_line([*points[:-1], move_toward(tip, base, ARROWHEAD_LENGTH - 1)], color, **tags)
        barbs = [offset_polyline([base, tip], side * ARROWHEAD_WIDTH / 2)[0] for side in (-1, 1)]
        self.elements.append(Shape([tip, *barbs], fill=color, **tags))

    def add_circle(self, center: Point, radius: float, stroke: str = "", fill: str = "") -> None:
        square = make_centered_rectangle(2 * radius, 2 * radius).translate(*center)
        self.elements.append(Shape(square.corners, stroke, fill, radius))


def simplify_polyline(points: Sequence[Point]) -> list[Point]:
    """Remove each point that lies on the segment between its neighbors."""
    kept = [points[0]]
    for point, following in pairwise(points[1:]):
        if math.dist(kept[-1], point) + math.dist(point, following) > math.dist(kept[-1], following) + 1e-4:
            kept.append(point)
    return [*kept, points[-1]]


def offset_polyline(points: Sequence[Point], distance: float) -> list[Point]:
    """Return the parallel polyline at `distance` to the right of the direction of travel."""
    angles = [math.atan2(end[1] - start[1], end[0] - start[0]) for start, end in pairwise(points)]
    result = []
    for (x, y), incoming, outgoing in zip(points, [angles[0], *angles], [*angles, angles[-1]]):
        scale = distance / max(1 + math.cos(outgoing - incoming), 0.2)  # the miter length, limited at a sharp corner
        dx, dy = -math.sin(incoming) - math.sin(outgoing), math.cos(incoming) + math.cos(outgoing)
        result.append((x + scale * dx, y + scale * dy))
    return result
