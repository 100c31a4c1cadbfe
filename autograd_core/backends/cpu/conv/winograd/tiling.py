"""How kernels address the tiles of images, and the workspace in which a block of tiles is transformed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autograd_core.backends.cpu.builder import (
    Int,
    Pointer,
    as_int,
    emit_loop,
    emit_nested_loops,
    get_lane_count,
    minimum,
    select,
)
from autograd_core.backends.cpu.conv.winograd.matrices import Transform, apply_transform_2d
from autograd_core.backends.cpu.gemm.small_gemm import Matrix
from autograd_core.backends.cpu.runtime.launch import Subroutine

PHASE_ROW_SIZE = 6


class Images(NamedTuple):
    """Every `step`th row and column of channels-last images. The first tile starts at pixel (-`top`, -`left`)."""

    data: Pointer
    padding_pixel: Pointer  # substituted for every out-of-bounds pixel
    channel_count: Int
    pixel_stride: Int  # larger than `channel_count` for a slice of the channels
    height: Int
    width: Int
    tile_rows: Int
    tile_columns: Int
    step: Int
    top: Int | int = 0
    left: Int | int = 0

    def get_tile(self, index: Int) -> "ImageTile":
        tile_row = index // self.tile_columns
        y = tile_row % self.tile_rows * 4 * self.step - self.top
        x = index % self.tile_columns * 4 * self.step - self.left
        origin = self.data + ((tile_row // self.tile_rows * self.height + y) * self.width + x) * self.pixel_stride
        return ImageTile(self, origin, y, x)

    def slice_channels(self, first: Int, count: Int) -> "Images":
        return self._replace(data=self.data + first, channel_count=count)

    def iterate_channel_vectors(self) -> Iterator[Int]:
        """Yield the first channel of each vector. The last may overlap; `channel_count` is at least the lane count."""
        for channel in emit_loop(0, self.channel_count, get_lane_count()):
            yield minimum(channel, self.channel_count - get_lane_count())

    @property
    def tile_stride(self) -> Int:
        """The distance to the next tile in a row, in elements."""
        return 4 * self.step * self.pixel_stride


class ImageTile(NamedTuple):
    images: Images
    origin: Pointer
    y: Int
    x: Int

    def get_address(self, i: Int | int, j: Int | int) -> Pointer:
        column_stride = self.images.pixel_stride * self.images.step
        return self.origin + self.images.width * column_stride * i + column_stride * j

    def is_inside(self, i: Int | int, j: Int | int) -> Int:
        y, x = self.y + self.images.step * i, self.x + self.images.step * j
        return y.is_below(self.images.height) & x.is_below(self.images.width)

    def get_pixel(self, i: Int | int, j: Int | int) -> Pointer:
        return select(self.is_inside(i, j), self.get_address(i, j), self.images.padding_pixel)

    def get_pixels(self, side: int) -> list[Pointer]:
        return [self.get_pixel(i, j) for i, j in emit_nested_loops(side, side)]


class Phases(NamedTuple):
    """`phase_count` rows of the table of `planning.make_phase_table`."""

    table: Pointer
    phase_count: Int

    def skip_phases(self, count: Int) -> "Phases":
        return self._replace(table=self.table + count * PHASE_ROW_SIZE)

    def _get_pair(self, phase: Int | int, column: int) -> tuple[Int, Int]:
        return self.table[phase * PHASE_ROW_SIZE + column], self.table[phase * PHASE_ROW_SIZE + column + 1]

    def get_input(self, x: Images, phase: Int | int) -> Images:
        return Images(*x[:-2], *self._get_pair(phase, 0))  # type: ignore[call-arg]

    def get_output(self, y: Images) -> Images:
        return Images(*y[:-2], *self._get_pair(0, 2))  # type: ignore[call-arg]

    def get_first_tap(self, phase: Int) -> tuple[Int, Int]:
        return self._get_pair(phase, 4)


class Planes(NamedTuple):
    """Matrices that are `plane_stride` elements apart: one for each element of a transformed tile."""

    start: Pointer
    row_stride: Int | int
    plane_stride: Int | int

    def get_plane(self, index: Int | int) -> Matrix:
        return Matrix(self.start + self.plane_stride * index, as_int(self.row_stride))

    def get_end(self, size: int) -> Pointer:
        return self.start + size * size * self.plane_stride


@Subroutine
def transform_tiles(first: Int, tile_count: Int, *fields: Any, transform: Transform, size: int, side: int) -> None:
    """Transform the side × side pixels of each tile into one row of each plane. `fields` has Planes, then Images."""
    target, images = Planes(*fields[:3]), Images(*fields[3:])
    for row in emit_loop(tile_count):
        pixels = images.get_tile(first + row).get_pixels(side)
        for channel in images.iterate_channel_vectors():
            for i, j in emit_nested_loops(side, 4):  # the pixels of the next tile that this one does not overlap
                pixels[i * side + side - 4 + j].prefetch(channel + images.tile_stride)
            transformed = apply_transform_2d(transform, size, side, lambda i: pixels[i].load(channel))  # noqa: B023
            for index, vector in enumerate(transformed):
                target.get_plane(index).get_pointer(row).store(channel, vector)


def get_group_bounds(group: Int, group_count: Int, channel_count: Int, multiple: int) -> tuple[Int, Int]:
    """Return the first channel and the size of a group. Sizes are multiples of `multiple`, but for the last."""
    first, stop = (channel_count // multiple * index // group_count * multiple for index in (group, group + 1))
    return first, select(group == group_count - 1, channel_count, stop) - first


def unpack_arguments(
    thread: Int, workspace: Pointer, x: Pointer, y: Pointer, zeros: Pointer, sizes: Sequence[Int], size: int
) -> Any:
    """Return the input Images and their Planes, then the output Images and their Planes."""
    x_planes = Planes(workspace + thread * sizes[0], *sizes[1:3])
    y_planes = Planes(x_planes.get_end(size), *sizes[3:5])
    return Images(x, zeros, *sizes[5:12]), x_planes, Images(y, zeros, *sizes[12:]), y_planes
