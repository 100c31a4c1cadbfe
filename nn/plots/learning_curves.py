"""Learning curves: loss and accuracy by epoch."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from nn.plots.common import COLOURS, escape_labels, get_or_create_axes


def curves(history: Any, axes: Any = None) -> np.ndarray:
    """Plot the loss and, if recorded, the accuracy or R² against the epoch, on one Axes each.

    Args:
        history: The `History` that `fit` returns, or a dict from run name to `History`.
        axes: The Axes to draw on; by default a new figure.
    """
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    lines = []  # (History, attribute prefix, label, colour, line style)
    if isinstance(history, Mapping):
        for label, run, colour in zip(escape_labels(list(history)), history.values(), cycle(COLOURS)):
            lines += [(run, "", label, colour, "-"), (run, "validation_", f"{label}, validation", colour, "--")]
    else:
        lines += [(history, "", "training", COLOURS[0], "-"), (history, "validation_", "validation", COLOURS[1], "--")]
    names = [name for name in ("loss", "accuracy", "r2") if any(getattr(run, name) for run, *_ in lines)] or ["loss"]
    axes = get_or_create_axes(axes, len(names), (4.5, 3.2), "axes")
    for ax, name in zip(axes, names):
        for run, prefix, label, colour, line_style in lines:
            if values := getattr(run, prefix + name):
                marker = "." if len(values) <= 40 else ""
                ax.plot(range(1, len(values) + 1), values, line_style, marker=marker, color=colour, label=label)
                ax.legend(frameon=False)
        ax.set(xlabel="epoch", ylabel="$R^2$" if name == "r2" else name)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.grid(alpha=0.25)
        if name == "accuracy":
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    return np.array(axes)
