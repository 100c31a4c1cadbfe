"""Augmentation policies, which choose among 14 operations at a strength from 0 to 1."""

import math
from typing import Any, NamedTuple

from nn.data.sampler import validate_count
from nn.vision.transforms import functional as F
from nn.vision.transforms.base import Transform
from nn.vision.transforms.draws import draw_integer
from nn.vision.transforms.functional.conversion import get_max_value, is_pil
from nn.vision.transforms.functional.geometry import resolve_interpolation

# In torchvision's order, so that a seed selects the same one.
SIGNED_OPERATIONS = [
    "shear_x", "shear_y", "translate_x", "translate_y", "rotate",
    "adjust_brightness", "adjust_saturation", "adjust_contrast", "adjust_sharpness",
]  # fmt: skip
FIXED_OPERATIONS = ["identity", "autocontrast", "equalize"]  # these have no strength
OPERATIONS = [FIXED_OPERATIONS[0], *SIGNED_OPERATIONS, "posterize", "solarize", *FIXED_OPERATIONS[1:]]


class Limits(NamedTuple):
    """The magnitudes at strength 1."""

    shear: float  # a slope
    translation: tuple[float, float]  # pixels along x and y
    rotation: float  # degrees
    enhancement: float  # the distance of a factor from 1
    dropped_bits: int


class _Policy(Transform):
    num_ops = 1

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Any = None) -> None:
        if validate_count("num_magnitude_bins", num_magnitude_bins) < 2:
            raise ValueError(f"num_magnitude_bins must be at least 2, got {num_magnitude_bins}")
        self.num_magnitude_bins, self.fill = num_magnitude_bins, fill
        self.interpolation = resolve_interpolation(interpolation)

    def _get_limits(self, img: Any) -> Limits:
        raise NotImplementedError

    def _choose_bin(self) -> int:
        return draw_integer(self.num_magnitude_bins)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        steps = []
        for _ in range(self.num_ops):
            name = OPERATIONS[draw_integer(len(OPERATIONS))]
            strength = 0 if name in FIXED_OPERATIONS else self._choose_bin() / (self.num_magnitude_bins - 1)
            steps.append((name, -strength if name in SIGNED_OPERATIONS and self._draw_is_negative() else strength))
        return {"steps": steps}

    def _draw_is_negative(self) -> bool:
        return bool(draw_integer(2))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        for name, strength in params["steps"]:
            inpt = self._apply_operation(inpt, name, strength)
        return inpt

    def _apply_operation(self, img: Any, name: str, strength: float) -> Any:
        limits, direction = self._get_limits(img), (name.endswith("_x"), name.endswith("_y"))
        if name.startswith("shear"):
            shear = [math.degrees(math.atan(strength * limits.shear)) * is_along for is_along in direction]
            return F.affine(img, 0, (0, 0), 1, shear, self.interpolation, self.fill, center=(0, 0))
        if name.startswith("translate"):
            shift = [int(strength * limit) * is_along for limit, is_along in zip(limits.translation, direction)]
            return F.affine(img, 0, shift, 1, 0, self.interpolation, self.fill)
        if name.startswith("adjust"):
            return getattr(F, name)(img, 1 + strength * limits.enhancement)
        if name == "rotate":
            return F.rotate(img, strength * limits.rotation, self.interpolation, fill=self.fill)
        if name == "posterize":
            return F.posterize(img, 8 - round(strength * limits.dropped_bits))
        if name == "solarize":
            return F.solarize(img, (1 - strength) * (255 if is_pil(img) else get_max_value(img.dtype)))
        return img if name == "identity" else getattr(F, name)(img)


class TrivialAugmentWide(_Policy):
    """Apply one random operation at a random strength (Müller and Hutter, 2021)."""

    def _get_limits(self, img: Any) -> Limits:
        return Limits(shear=0.99, translation=(32, 32), rotation=135, enhancement=0.99, dropped_bits=6)


class RandAugment(_Policy):
    """Apply `num_ops` random operations at the strength `magnitude / (num_magnitude_bins - 1)` (Cubuk et al., 2019)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Any = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(f"magnitude must be from 0 to {num_magnitude_bins - 1}, got {magnitude}")
        self.num_ops, self.magnitude = validate_count("num_ops", num_ops, minimum=0), magnitude

    def _choose_bin(self) -> int:
        return self.magnitude

    def _get_limits(self, img: Any) -> Limits:
        x, y = (length * 150 / 331 for length in F.get_image_size(img))
        return Limits(shear=0.3, translation=(x, y), rotation=30, enhancement=0.9, dropped_bits=4)
