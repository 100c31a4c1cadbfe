"""Dropout masks from a counter-based generator: element i is the i-th output of SplitMix64 for the seed."""

import math
from typing import Any

import numpy as np

# Steele, Lea and Flood, "Fast splittable pseudorandom number generators", 2014; Stafford's mixing constants.
INCREMENT = 0x9E3779B97F4A7C15
MIXING_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def compute_mask_on_host(seed: Any, shape: tuple[int, ...], probability: float, dtype: np.dtype) -> np.ndarray:
    """Return ones with `probability`, and else zeros. This is the definition that the CPU and GPU kernels follow."""
    bits = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(INCREMENT) + np.uint64(seed)
    for shift, multiplier in MIXING_ROUNDS:
        bits = (bits ^ bits >> shift) * np.uint64(multiplier)
    return ((bits >> 32).astype(np.int64) < int(probability * 2**32)).astype(dtype).reshape(shape)
