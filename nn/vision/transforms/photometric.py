"""Transforms that change pixel values."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import autograd_core as ag
from nn.vision.transforms import functional as F
from nn.vision.transforms.base import ProbabilisticTransform, Transform, to_range
from nn.vision.transforms.draws import draw_integer, draw_rectangle_sides, draw_uniform
from nn.vision.transforms.functional.geometry import Size, expand_fill, to_pair
from nn.vision.transforms.geometric import MAX_ATTEMPT_COUNT


def _to_jitter_range(name: str, value: Any, identity: float, limits: Sequence[float]) -> tuple[float, float] | None:
    low, high = to_range(value or 0, name, identity)
    if identity and isinstance(value, Real):
        low = max(low, 0.0)
    if low < limits[0] or high > limits[1]:
        raise ValueError(f"{name} must give factors from {limits[0]} to {limits[1]}, got {value!r}")
    return None if low == high == identity else (low, high)


class ColorJitter(Transform):
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is the (min, max) of the factor, or its largest distance from 1 (from 0 for `hue`).
    """

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        self.brightness = _to_jitter_range("brightness", brightness, 1, (0, ag.inf))
        self.contrast = _to_jitter_range("contrast", contrast, 1, (0, ag.inf))
        self.saturation = _to_jitter_range("saturation", saturation, 1, (0, ag.inf))
        self.hue = _to_jitter_range("hue", hue, 0, (-0.5, 0.5))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        order, ranges = ag.randperm(4).tolist(), (self.brightness, self.contrast, self.saturation, self.hue)
        return {"order": order, "factors": [bounds and draw_uniform(*bounds) for bounds in ranges]}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        functions = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        for index in params["order"]:
            if (factor := params["factors"][index]) is not None:
                inpt = functions[index](inpt, factor)
        return inpt


class Grayscale(Transform):
    """Convert an image to grayscale, in 1 channel or repeated in 3."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.rgb_to_grayscale(inpt, self.num_output_channels)


class RandomGrayscale(ProbabilisticTransform):
    """Convert an image to grayscale with probability `p`, keeping its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.rgb_to_grayscale(inpt, F.get_image_num_channels(inpt))


class GaussianBlur(Transform):
    """Blur an image with a Gaussian, whose standard deviation is `sigma` or is drawn from that (min, max)."""

    def __init__(self, kernel_size: Size, sigma: Any = (0.1, 2.0)) -> None:
        self.kernel_size, self.sigma = to_pair(kernel_size, "kernel_size"), to_range(to_pair(sigma, "sigma"), "sigma")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"sigma": draw_uniform(*self.sigma)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.gaussian_blur(inpt, self.kernel_size, params["sigma"])


class RandomErasing(ProbabilisticTransform):
    """With probability `p`, overwrite a random rectangle (Zhong et al., 2017).

    Args:
        scale: The range of the rectangle's area, as a fraction of the image's.
        ratio: The range of its height divided by its width.
        value: A number, one per channel, or "random" for standard normal noise.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be a number, a sequence or 'random', got {value!r}")
        self.scale, self.ratio = to_range(tuple(scale), "scale"), to_range(tuple(ratio), "ratio")
        self.value, self.inplace = value, inplace

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        channel_count, height, width = F.get_dimensions(flat_inputs[0])
        for _ in range(MAX_ATTEMPT_COUNT):
            h, w = draw_rectangle_sides(height * width, self.scale, self.ratio)
            if h < height and w < width:
                if isinstance(self.value, str):
                    v = ag.randn(channel_count, h, w)
                else:
                    v = ag.tensor(expand_fill(self.value, channel_count)).reshape(-1, 1, 1)
                return {"i": draw_integer(height - h + 1), "j": draw_integer(width - w + 1), "h": h, "w": w, "v": v}
        return {}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.erase(inpt, **params, inplace=self.inplace) if params else inpt


class RandomInvert(ProbabilisticTransform):
    """Invert an image with probability `p`."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.invert(inpt)


class RandomAutocontrast(ProbabilisticTransform):
    """Stretch each channel to the full range with probability `p`."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.autocontrast(inpt)


class RandomEqualize(ProbabilisticTransform):
    """Equalize each channel's histogram with probability `p`."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.equalize(inpt)


class RandomPosterize(ProbabilisticTransform):
    """Keep only the highest `bits` bits of each value with probability `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.posterize(inpt, self.bits)


class RandomSolarize(ProbabilisticTransform):
    """Invert the values that are at least `threshold` with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.solarize(inpt, self.threshold)


class RandomAdjustSharpness(ProbabilisticTransform):
    """Scale the sharpness by `sharpness_factor` with probability `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.adjust_sharpness(inpt, self.sharpness_factor)
