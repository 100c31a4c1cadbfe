"""Dropout masks, as backends/splitmix.py defines them."""

from typing import Any

import numpy as np

from autograd_core.backends.cuda.lazy import LazyArray, as_lazy, make_range, map_elements
from autograd_core.backends.cuda.nodes import Shape
from autograd_core.backends.splitmix import INCREMENT, MIXING_ROUNDS


def compute_mask(like: LazyArray, seed: Any, shape: Shape, probability: Any) -> LazyArray:
    """Ones with `probability`, and else zeros, in the dtype of `like`."""
    int64, unsigned = np.dtype(np.int64), "(unsigned long long)"
    counters, seed = make_range(shape), as_lazy(seed, int64)
    bits = map_elements("random", f"{unsigned}({{0}} + 1) * {INCREMENT}ull + {{1}}", int64, counters, seed)
    for shift, multiplier in MIXING_ROUNDS:
        bits = map_elements("random", f"({{0}} ^ {unsigned}{{0}} >> {shift}) * {multiplier}ull", int64, bits)
    high_bits = map_elements("random", f"{unsigned}{{0}} >> 32", int64, bits)
    return (high_bits < as_lazy(probability * 2.0**32).astype(int64)).astype(like.dtype)
