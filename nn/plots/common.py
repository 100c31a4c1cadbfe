"""Helpers that the plots share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.inspection.hooks import use_eval_mode
from nn.module import Module
from nn.training.device_transfer import make_device_transfer
from nn.training.tables import to_numpy as to_numpy

Axes = Any  # matplotlib's
# The Okabe-Ito palette, which is distinguishable with colour blindness, extended to ten classes.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442", "#000000", "#999999", "#6b4c9a"]


def get_or_create_axes(axes: Any, count: int, panel_size: tuple[float, float], name: str = "ax") -> list[Axes]:
    """Return `axes` as a list of length `count`; if it is None, create a figure with that many Axes."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(1, count, figsize=(panel_size[0] * count, panel_size[1]), layout="constrained")[1]
    if len(flat_axes := list(np.ravel(axes))) != count:
        raise ValueError(f"{name} must contain {count} Axes, got {len(flat_axes)}")
    return flat_axes


def escape_labels(names: Sequence[Any]) -> list[str]:
    """Escape dollar signs, which delimit math in matplotlib, and a leading underscore, which hides a legend entry."""
    return [" " * name.startswith("_") + name.replace("$", r"\$") for name in map(str, names)]


def compute_predictions(model: Callable[[Tensor], Any], x: Any) -> np.ndarray:
    with use_eval_mode(model if isinstance(model, Module) else Module()), ag.no_grad():
        return to_numpy(model(make_device_transfer(model)(ag.as_tensor(x))))
