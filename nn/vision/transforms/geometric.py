"""Transforms that move pixels. Their functional forms describe the arguments."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from nn.vision.transforms import functional as F
from nn.vision.transforms.base import ProbabilisticTransform, Transform, to_range
from nn.vision.transforms.draws import draw_integer, draw_rectangle_sides, draw_uniform
from nn.vision.transforms.functional.geometry import Size, expand_padding, resolve_interpolation, to_pair

MAX_ATTEMPT_COUNT = 10  # at drawing a rectangle that fits in the image


def _get_common_size(images: list[Any]) -> tuple[int, int]:
    sizes = {tuple(F.get_dimensions(image)[1:]) for image in images}
    if len(sizes) > 1:
        raise ValueError(f"images that are transformed together must have one size, got {sorted(sizes)}")
    return sizes.pop()  # type: ignore[return-value]


class Resize(Transform):
    """Resize an image to `size`, which is (height, width), or the length of the shorter side."""

    def __init__(
        self, size: Size | None, interpolation: Any = "bilinear", max_size: int | None = None, antialias: Any = True
    ) -> None:
        if isinstance(size, int) and isinstance(interpolation, int) and interpolation > 5:
            raise TypeError(f"size must be one argument; write Resize(({size}, {interpolation}))")
        self.size, self.interpolation = size, resolve_interpolation(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """Crop the central rectangle of `size`."""

    def __init__(self, size: Size) -> None:
        self.size = to_pair(size)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.center_crop(inpt, self.size)


class FiveCrop(CenterCrop):
    """Return a tuple of crops at the four corners and the center."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.five_crop(inpt, self.size)


class TenCrop(Transform):
    """Return a tuple of the five crops of an image and of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        self.size, self.vertical_flip = to_pair(size), vertical_flip

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Transform):
    """Add a border to an image."""

    def __init__(self, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> None:
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.pad(inpt, self.padding, self.fill, self.padding_mode)


class RandomHorizontalFlip(ProbabilisticTransform):
    """Flip an image left to right with probability `p`."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.hflip(inpt)


class RandomVerticalFlip(ProbabilisticTransform):
    """Flip an image top to bottom with probability `p`."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.vflip(inpt)


class RandomCrop(Transform):
    """Pad an image, and crop it to `size` at a random offset. `pad_if_needed` also pads one that is too small."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size, self.padding, self.pad_if_needed = tuple(map(int, to_pair(size))), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def _count_offsets(image_size: Sequence[int], size: Sequence[int]) -> list[int]:
        """Return the number of possible tops and lefts. Zero means that the offset is 0, with no draw."""
        counts = [image_length - length + 1 for image_length, length in zip(image_size, size)]
        if min(counts) < 1:
            raise ValueError(
                f"size={tuple(size)} exceeds the padded image size {tuple(image_size)}; pass pad_if_needed=True"
            )
        return [0, 0] if max(counts) == 1 else counts

    @classmethod
    def get_params(cls, img: Any, output_size: Sequence[int]) -> tuple[int, ...]:
        """Draw the (top, left, height, width) of a crop."""
        counts = cls._count_offsets(F.get_dimensions(img)[1:], output_size)
        return *(count and draw_integer(count) for count in counts), *output_size

    def plan_crop(self, height: int, width: int) -> tuple[list[int], list[int]]:
        """Return the padding as (left, top, right, bottom), and the offset counts, for an image of this size."""
        left, top, right, bottom = expand_padding(self.padding or 0)
        height, width = top + height + bottom, left + width + right
        extra_y, extra_x = (
            max(size - length, 0) if self.pad_if_needed else 0 for size, length in zip(self.size, (height, width))
        )
        counts = self._count_offsets((height + 2 * extra_y, width + 2 * extra_x), self.size)
        return [left + extra_x, top + extra_y, right + extra_x, bottom + extra_y], counts

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        padding, counts = self.plan_crop(*_get_common_size(flat_inputs))
        return {"padding": padding, "offsets": [count and draw_integer(count) for count in counts]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if any(params["padding"]):
            inpt = F.pad(inpt, params["padding"], self.fill, self.padding_mode)
        return F.crop(inpt, *params["offsets"], *self.size)


class RandomResizedCrop(Transform):
    """Crop a random rectangle and resize it to `size`.

    Args:
        scale: The range of the rectangle's area, as a fraction of the image's.
        ratio: The range of its width divided by its height.
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: Any = True,
    ) -> None:
        self.size, self.scale, self.ratio = (
            to_pair(size),
            to_range(tuple(scale), "scale"),
            to_range(tuple(ratio), "ratio"),
        )
        self.interpolation, self.antialias = resolve_interpolation(interpolation), antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Draw the (top, left, height, width) of a crop."""
        _, image_height, image_width = F.get_dimensions(img)
        for _ in range(MAX_ATTEMPT_COUNT):
            width, height = draw_rectangle_sides(image_height * image_width, scale, ratio)
            if 0 < height <= image_height and 0 < width <= image_width:
                return draw_integer(image_height - height + 1), draw_integer(image_width - width + 1), height, width
        # The largest central rectangle whose aspect ratio is in range.
        height = min(image_height, round(image_width / ratio[0]))
        width = min(image_width, round(image_height * ratio[1]))
        return (image_height - height) // 2, (image_width - width) // 2, height, width

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        _get_common_size(flat_inputs)
        return dict(zip(("top", "left", "height", "width"), self.get_params(flat_inputs[0], self.scale, self.ratio)))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.resize(F.crop(inpt, **params), self.size, self.interpolation, antialias=self.antialias)


class RandomRotation(Transform):
    """Rotate an image by a random angle in `degrees`, which is (min, max) or the largest magnitude."""

    def __init__(
        self, degrees: Any, interpolation: Any = "nearest", expand: bool = False, center: Any = None, fill: Any = 0
    ) -> None:
        self.degrees, self.interpolation = to_range(degrees, "degrees"), resolve_interpolation(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """Draw an angle."""
        return draw_uniform(*degrees)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.rotate(inpt, params["angle"], self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Apply a random affine transformation.

    Args:
        degrees: The range of the rotation, as (min, max) or the largest magnitude.
        translate: The largest shift along (x, y), as fractions of the width and height.
        scale: The (min, max) scale factor.
        shear: The range of the shear along x in degrees, or (min x, max x, min y, max y).
    """

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: Any = "nearest",
        fill: Any = 0,
        center: Any = None,
    ) -> None:
        if translate is not None and (len(translate) != 2 or not all(0 <= part <= 1 for part in translate)):
            raise ValueError(f"translate must be two fractions from 0 to 1, got {translate!r}")
        self.degrees, self.translate = to_range(degrees, "degrees"), translate
        self.scale = None if scale is None else to_range(tuple(scale), "scale")
        shears = (
            [] if shear is None else [shear] if isinstance(shear, Real) or len(shear) != 4 else [shear[:2], shear[2:]]
        )
        self.shear = [to_range(bounds, "shear") for bounds in shears]
        self.interpolation, self.fill, self.center = resolve_interpolation(interpolation), fill, center

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        angle, size = draw_uniform(*self.degrees), _get_common_size(flat_inputs)[::-1]
        limits = [fraction * length for fraction, length in zip(self.translate or (), size)]
        return {
            "angle": angle,
            "translate": [round(draw_uniform(-limit, limit)) for limit in limits] or [0, 0],
            "scale": 1.0 if self.scale is None else draw_uniform(*self.scale),
            "shear": [*(draw_uniform(*bounds) for bounds in self.shear), 0, 0][:2],
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.affine(inpt, **params, interpolation=self.interpolation, fill=self.fill, center=self.center)


class RandomPerspective(ProbabilisticTransform):
    """With probability `p`, move each corner inward by up to `distortion_scale` of half the image's size."""

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Any = "bilinear", fill: Any = 0
    ) -> None:
        super().__init__(p)
        if not 0 <= distortion_scale <= 1:
            raise ValueError(f"distortion_scale must be from 0 to 1, got {distortion_scale}")
        self.distortion_scale, self.fill = distortion_scale, fill
        self.interpolation = resolve_interpolation(interpolation)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        def draw_coordinate(start: int, length: int) -> int:
            span = int(self.distortion_scale * (length // 2)) + 1
            return (length - span if start else 0) + draw_integer(span)

        height, width = _get_common_size(flat_inputs)
        corners = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        endpoints = [(draw_coordinate(x, width), draw_coordinate(y, height)) for x, y in corners]
        return {"startpoints": corners, "endpoints": endpoints}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.perspective(inpt, **params, interpolation=self.interpolation, fill=self.fill)
