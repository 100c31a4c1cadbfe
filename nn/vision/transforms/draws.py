"""Random scalars from the global generator, equal to those that torchvision draws with one-element tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag


def draw_words(count: int) -> np.ndarray:
    ag.compiler.run_eagerly(
        "a transform draws its parameters in Python: apply it in the Dataset, or use nn.data.random_crop and "
        "random_flip"
    )
    return ag.default_generator.draw_uint32(count)


def to_unit_interval(words: Any) -> Any:
    """Map 32-bit words to [0, 1), as `ag.rand` does for float32."""
    return (words & 0xFFFFFF) / 2**24


def draw_boolean(probability: float) -> bool:
    return to_unit_interval(draw_words(1).item()) < probability


def draw_integer(span: int) -> int:
    return draw_words(1).item() % span


def draw_uniform(low: float, high: float) -> float:
    start, end = np.float32(low), np.float32(high)
    return float(np.float32(to_unit_interval(draw_words(1).item()) * float(end - start) + float(start)))


def draw_rectangle_sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """Return two sides whose product is a uniform fraction of `area`, and whose ratio is log-uniform."""
    rectangle_area = area * draw_uniform(*scale)
    aspect_ratio = math.exp(draw_uniform(*map(math.log, ratio)))
    return round(math.sqrt(rectangle_area * aspect_ratio)), round(math.sqrt(rectangle_area / aspect_ratio))
