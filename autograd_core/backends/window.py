"""The geometry of a window that slides over images, shared by convolution and pooling."""

from functools import lru_cache
from typing import NamedTuple

Pair = tuple[int, int]


class Window(NamedTuple):
    """Each pair is (vertical, horizontal)."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # zeros on both sides
    dilation: Pair = (1, 1)
    groups: int = 1  # the number of channel groups that are convolved independently

    @property
    def span(self) -> Pair:
        """The effective height and width of the window, including dilation."""
        return self.dilation[0] * (self.size[0] - 1) + 1, self.dilation[1] * (self.size[1] - 1) + 1

    def get_padded_size(self, image_shape: tuple[int, ...]) -> Pair:
        """Return the height and width of an (..., H, W) image after padding."""
        return image_shape[-2] + 2 * self.padding[0], image_shape[-1] + 2 * self.padding[1]

    @lru_cache(maxsize=1024)  # noqa: B019 (a Window is a few numbers)
    def get_output_size(self, image_shape: tuple[int, ...]) -> Pair:
        """Return the output's height and width: (N + 2P - F)/S + 1."""
        (height, width), (span_height, span_width) = self.get_padded_size(image_shape), self.span
        return (height - span_height) // self.stride[0] + 1, (width - span_width) // self.stride[1] + 1

    def get_interior_index(self, image_shape: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the index that selects an (N, C, H, W) image from its padded copy."""
        top, left = self.padding
        return slice(None), slice(None), slice(top, top + image_shape[-2]), slice(left, left + image_shape[-1])
