"""Flow coordinates, and the wrapping of a long sequence of columns into bands that fill a slide.

A layout works in (u, v): u runs along the flow of data, and v across it. A direction maps them to (x, y).
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from autograd_core.viz.draw.graphics.scene import Picture, Point

DIRECTIONS = ("right", "left", "down", "up")
SLIDE_ASPECT_RATIO = 16 / 9
MAX_UNWRAPPED_LENGTH = 1150  # in points; text is legible on a slide at this length
MIN_WRAPPING_GAIN = 1.08  # the factor by which more bands must enlarge the picture on a slide
MAX_BAND_COUNT = 16


class Flow(NamedTuple):
    direction: str = "right"
    aspect_ratio: float | None = SLIDE_ASPECT_RATIO  # of the area to fill; None disables wrapping

    @property
    def is_vertical(self) -> bool:
        return self.direction in ("down", "up")

    def get_extent(self, picture: Picture) -> Point:
        """Return the size of `picture` along u and v."""
        return (picture.height, picture.width) if self.is_vertical else (picture.width, picture.height)

    def to_xy(self, point: Point) -> Point:
        u, v = -point[0] if self.direction in ("left", "up") else point[0], point[1]
        return (v, u) if self.is_vertical else (u, v)

    def wrap_columns(
        self, lengths: Sequence[float], break_costs: Sequence[float], measure: Callable[[list[range]], Point]
    ) -> list[range]:
        """Return the column indices of each band, such that the picture is largest on a slide.

        Args:
            lengths: The size of each column along u.
            break_costs: The penalty for a break after each column. 1 is as bad as a band of twice the ideal length.
            measure: Returns the size, along u and v, of the picture that has the given bands.
        """
        best = [range(len(lengths))]
        if self.aspect_ratio is None or sum(lengths) <= MAX_UNWRAPPED_LENGTH:
            return best
        area = (1, self.aspect_ratio) if self.is_vertical else (self.aspect_ratio, 1)

        def compute_scale(bands: list[range]) -> float:
            length, breadth = measure(bands)
            return min(area[0] / max(length, MAX_UNWRAPPED_LENGTH), area[1] / breadth)

        best_scale = compute_scale(best)
        for band_count in range(2, min(MAX_BAND_COUNT, len(lengths) // 2) + 1):
            bands = _break_columns(lengths, break_costs, sum(lengths) / band_count)
            if (scale := compute_scale(bands)) > best_scale * MIN_WRAPPING_GAIN ** (1 / len(best)):
                best, best_scale = bands, scale
        return best


def _break_columns(lengths: Sequence[float], break_costs: Sequence[float], ideal_length: float) -> list[range]:
    """Minimize the total penalty by dynamic programming, as TeX breaks a paragraph into lines."""
    offsets = [0, *accumulate(lengths)]
    solutions: list[tuple[float, list[range]]] = [(0, [])]  # for each number of leading columns
    for end in range(1, len(lengths) + 1):
        costs = (
            solutions[start][0] + ((offsets[end] - offsets[start]) / ideal_length - 1) ** 2 for start in range(end)
        )
        cost, start = min(zip(costs, range(end)))
        cost += break_costs[end - 1] if end < len(lengths) else 0
        solutions.append((cost, [*solutions[start][1], range(start, end)] if cost < math.inf else []))
    return solutions[-1][1]
