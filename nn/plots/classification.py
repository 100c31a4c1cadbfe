"""Plots of a classifier's predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.plots.common import COLOURS, Axes, compute_predictions, escape_labels, get_or_create_axes, to_numpy
from nn.training.schema import Schema, find_classes, get_schema
from nn.training.tables import convert_to_numbers, get_column_names, has_numbers, select_columns

MARKERS = "osD^vP*X<>"


def _convert_to_labels(scores: np.ndarray) -> np.ndarray:
    """Return the argmax of each row. A single score is thresholded at 0.5 if all scores are in [0, 1], else at 0."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores.argmax(1)
    scores = scores.ravel()
    if scores.dtype.kind != "f":
        return scores.astype(int)
    return (scores > (0.5 if np.all((scores >= 0) & (scores <= 1)) else 0)).astype(int)


def decision_boundary(model: Callable[[Tensor], Any], x: Any, y: Any, ax: Axes = None, legend: bool = True) -> Axes:
    """Plot the class that `model` predicts at each point of the plane, with the data points on top.

    Args:
        model: A Module or function that maps points of shape (N, 2) to class scores, or to one score per point.
        x: The data points, of shape (N, 2).
        y: Their labels, as those that `fit` trained `model` on, class indices, -1 and 1, or one-hot rows.
        ax: The Axes to draw on; by default a new figure.
        legend: Whether to add a legend of the classes.
    """
    schema = get_schema(model) or Schema()
    x, y = select_columns(x, schema.columns, "x"), select_columns(y, schema.target_columns, "y")
    axis_names = escape_labels(get_column_names(x) or ()) or ["$x_1$", "$x_2$"]
    x, targets = to_numpy(convert_to_numbers(x, "x")).astype(float), to_numpy(y)
    if schema.classes is not None and targets.size == len(targets):
        targets = schema.encode_labels(y, "y")
    elif not has_numbers(targets):
        raise TypeError(f"y has text labels, such as {targets.flat[0]!r}, but fit did not train this model on them")
    y = targets.argmax(1) if targets.ndim == 2 and targets.shape[1] > 1 else targets.ravel()
    if x.ndim != 2 or x.shape[1] != 2 or len(y) != len(x):
        raise ag.ShapeError(
            f"decision_boundary: x must have shape (N, 2) and y shape (N,) or (N, classes), "
            f"got {x.shape} and {targets.shape}"
        )
    margins = 0.12 * np.where(np.ptp(x, 0) > 0, np.ptp(x, 0), 1)
    grid_x, grid_y = np.meshgrid(*map(np.linspace, x.min(0) - margins, x.max(0) + margins, (300, 300)))
    scores = compute_predictions(
        model, ag.tensor(np.stack([grid_x.ravel(), grid_y.ravel()], 1), dtype=ag.get_default_dtype())
    )
    is_classifier = schema.task in ("classification", "binary")
    regions = (schema.convert_to_indices if is_classifier else _convert_to_labels)(scores).reshape(grid_x.shape)
    classes = np.unique(y)
    is_signed = set(classes) == {-1, 1}
    (ax,) = get_or_create_axes(ax, 1, (4.6, 4.2))
    for label in np.unique(regions):
        colour, region_mask = COLOURS[max(label, 0) % 10], (regions == label).astype(float)
        ax.contourf(grid_x, grid_y, region_mask, [0.5, 1.5], colors=[colour], alpha=0.18)
        if not region_mask.all():
            ax.contour(grid_x, grid_y, region_mask, [0.5], colors="#444444", linewidths=0.8)
    for label in classes:
        style_index = int(label > 0 if is_signed else label) % 10
        style = {
            "color": COLOURS[style_index],
            "marker": MARKERS[style_index],
            "edgecolors": "white",
            "linewidths": 0.5,
        }
        (name,) = escape_labels([f"{label:g}" if schema.classes is None else schema.classes[label]])
        ax.scatter(*x[y == label].T, s=28, label=name, zorder=3, **style)
    ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    if legend:
        ax.legend(title="class", frameon=True, fontsize="small", ncols=1 + len(classes) // 6)
    return ax


def _encode_text_labels(predicted: Any, y: Any, names: Sequence[Any] | None) -> tuple[Any, Any, list[Any]]:
    if has_numbers(to_numpy(predicted)) or has_numbers(to_numpy(y)):
        raise TypeError(
            "confusion_matrix: one of predicted and y has text labels and the other has numbers; "
            "get predicted from nn.predict(model, x), and give y the same labels"
        )
    classes = dict.fromkeys([*find_classes(y, "y"), *find_classes(predicted, "predicted")])
    schema = Schema(classes=(order := list(classes if names is None else names)))
    return schema.encode_labels(predicted, "predicted"), schema.encode_labels(y, "y"), order


def confusion_matrix(predicted: Any, y: Any, names: Sequence[Any] | None = None, ax: Axes = None) -> Axes:
    """Plot the number of samples for each true class (row) and predicted class (column).

    Args:
        predicted: Predicted labels, as `nn.predict` returns them, or a model's scores.
        y: The true labels.
        names: An optional name for each class index or, if the labels are text, their order.
        ax: The Axes to draw on; by default a new figure.
    """
    if not (has_numbers(to_numpy(predicted)) and has_numbers(to_numpy(y))):
        predicted, y, names = _encode_text_labels(predicted, y, names)
    predicted, targets = to_numpy(predicted), to_numpy(y)
    # Floating-point labels, which `predict` returns if `fit` got them, are not scores.
    has_labels = predicted.ndim == 1 and (predicted.dtype.kind != "f" or (predicted == predicted.round()).all())
    predicted = predicted.astype(int) if has_labels else _convert_to_labels(predicted)
    y = targets.ravel().astype(int)
    if names is None and has_labels:  # labels such as -1 or 90210 are not indices
        labels = np.union1d(predicted, y)
        predicted, y, names = labels.searchsorted(predicted), labels.searchsorted(y), labels.tolist()
    if len(predicted) != len(y):
        raise ValueError(
            f"confusion_matrix: predicted and y must have the same number of labels, "
            f"got {len(predicted)} in predicted and {len(y)} in y of shape {targets.shape}"
        )
    if not len(y):
        raise ValueError("confusion_matrix: predicted and y must be non-empty, got length 0")
    if min(predicted.min(), y.min()) < 0:
        raise ValueError(
            "confusion_matrix: labels must be non-negative, "
            f"but the minimum is {predicted.min()} in predicted and {targets.min()!s} in y"
        )
    class_count = max(predicted.max(), y.max()) + 1
    if names is not None and len(names) < class_count:
        raise ValueError(f"names must have one entry for each of the {class_count} classes, got {len(names)}")
    class_count = class_count if names is None else len(names)
    counts = np.bincount(y * class_count + predicted, minlength=class_count**2).reshape(class_count, class_count)
    (ax,) = get_or_create_axes(ax, 1, (4.8, 4.6))
    ax.imshow(counts, "Blues", vmin=0)
    if class_count <= 20:
        for (row, column), n in np.ndenumerate(counts):
            colour = "white" if n > counts.max() / 2 else "black"
            ax.text(column, row, n or "", ha="center", va="center", color=colour, fontsize=min(10, 90 / class_count))
        tick_labels = escape_labels(range(class_count) if names is None else names)
        tick_style = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, tick_labels)) > 2 else {}
        )
        ax.set_xticks(range(class_count), tick_labels, **tick_style)
        ax.set_yticks(range(class_count), tick_labels)
    ax.set(xlabel="predicted", ylabel="true", title=f"accuracy {np.trace(counts) / len(y):.1%}")
    return ax
