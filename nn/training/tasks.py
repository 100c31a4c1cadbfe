"""Inference of the task and its loss, from the targets and the model's output."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core import Tensor
from nn.losses import classification, pointwise
from nn.losses.base import reject_output_of
from nn.parallel.sharding import get_loss_function
from nn.training.schema import Schema, Task, find_classes, get_categories
from nn.training.tables import (
    convert_to_numbers,
    get_column_names,
    has_numbers,
    is_numeric_text,
    select_columns,
    to_array,
    to_numpy,
)

LossFunction = Callable[[Tensor, Tensor], Tensor]

TASK_BY_LOSS: dict[Any, Task] = {
    classification.cross_entropy: "classification",
    classification.nll_loss: "classification",
    classification.svm_loss: "classification",
    classification.multi_margin_loss: "classification",
    pointwise.binary_cross_entropy: "binary",
    pointwise.binary_cross_entropy_with_logits: "binary",
    pointwise.mse_loss: "regression",
    pointwise.l1_loss: "regression",
    pointwise.huber_loss: "regression",
    pointwise.smooth_l1_loss: "regression",
}
LOSS_BY_NAME = {function.__name__.removesuffix("_loss"): function for function in TASK_BY_LOSS}
LOSS_BY_NAME |= {"bce": pointwise.binary_cross_entropy, "mae": pointwise.l1_loss}
MAX_AMBIGUOUS_CLASS_COUNT = 10  # consecutive integers with more distinct values are taken as regression targets


def get_loss_task(loss: LossFunction | str) -> Task:
    """Return the task of one of nn's losses, given as a name, a function or a Module, and "custom" for any other."""
    if isinstance(loss, str):
        if loss.removesuffix("_loss") not in LOSS_BY_NAME:
            raise ValueError(f"loss must be a function or one of {sorted(LOSS_BY_NAME)}, got {loss!r}")
        loss = LOSS_BY_NAME[loss.removesuffix("_loss")]
    if hasattr(loss, "shape") or isinstance(loss, list):
        raise TypeError(f"loss must be a name or a function, got a {type(loss).__name__}: pass one pair (x, y)")
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a name, a function or an instance such as nn.MSELoss(), got {loss!r}")
    function = get_loss_function(loss)
    return next((task for known, task in TASK_BY_LOSS.items() if known is function), "custom")


def resolve_loss(loss: LossFunction | str | None, schema: Schema) -> LossFunction:
    """Return the loss function for a name, or the task's default for None."""
    if loss is None:
        loss = {"regression": "mse", "binary": "bce", "multilabel": "bce"}.get(schema.task, "cross_entropy")
    if not isinstance(loss, str):
        return loss
    function = LOSS_BY_NAME[loss.removesuffix("_loss")]
    takes_logits = function is pointwise.binary_cross_entropy and not schema.has_sigmoid
    return pointwise.binary_cross_entropy_with_logits if takes_logits else function


def _is_sigmoid_output(output: Tensor) -> bool:
    try:
        reject_output_of("sigmoid", output, "")
    except ValueError:
        return True
    return False


def _is_column(shape: tuple[int, ...]) -> bool:
    return shape[1:] in ((), (1,))


def _has_labels(y: Any) -> bool:
    """Return whether `y` is one column of labels by its type: text, booleans or a pandas categorical."""
    array = to_array(y)
    is_label_type = array.dtype.kind == "b" or get_categories(y) is not None or not has_numbers(array)
    return _is_column(array.shape) and is_label_type


def _infer_task(output_shape: tuple[int, ...], y: Any) -> Task:
    if _has_labels(y):
        return "binary" if _is_column(output_shape) else "classification"
    values = to_numpy(convert_to_numbers(y, "y"))
    if _is_column(output_shape) and _is_column(values.shape):
        distinct = np.unique(values)
        if (distinct != np.floor(distinct)).any():
            return "regression"
        if set(distinct[:3].tolist()) <= {0, 1} or distinct.tolist() == [-1, 1]:
            return "binary"
        is_consecutive = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
        if values.dtype.kind != "f" and is_consecutive and 1 < len(distinct) <= MAX_AMBIGUOUS_CLASS_COUNT:
            raise ValueError(
                f"y contains the integers {distinct.tolist()} and the model has 1 output, so the task is ambiguous: "
                f"for regression pass loss='mse', and for classification give the model {len(distinct)} outputs"
            )
        return "regression"
    if values.shape[1:] != output_shape[1:]:
        return "classification"  # if it is not, cross_entropy names the mismatch
    if values.min() >= 0 and np.allclose(values.sum(1), 1, atol=classification.ROUNDING_TOLERANCE):
        return "classification"
    return "multilabel" if ((values == 0) | (values == 1)).all() else "regression"


def _infer_classes(y: Any, class_count: int, known_classes: list[Any] | None) -> list[Any] | None:
    """Return the label of each of at most `class_count` classes, or None if `y` contains class indices."""
    classes = find_classes(y, "y")
    if known_classes is not None and len(known_classes) <= class_count and set(classes) <= set(known_classes):
        return known_classes  # a further `fit` keeps the meaning of each output
    if not _has_labels(y):
        are_indices = all(0 <= label < class_count or label == -100 for label in classes)
        are_integers = all(math.isfinite(label) and label == int(label) for label in classes)
        return classes if are_integers and not are_indices and len(classes) == class_count else None
    if len(categories := get_categories(y) or []) == class_count:
        return categories
    if all(isinstance(label, bool) for label in classes):
        return [False, True]
    if not 2 <= len(classes) <= class_count:
        if len(classes) > class_count and sum(map(is_numeric_text, classes)) > len(classes) / 2:
            convert_to_numbers(y, "y")  # these are numbers that were read as text, so name the row that caused it
        fix = "a classifier needs at least 2" if len(classes) < 2 else f"the model needs {len(classes)} outputs"
        raise ValueError(f"y has {len(classes)} distinct labels, {classes!r:.200}, so {fix}")
    return classes


def infer_schema(output: Any, y: Any, loss: LossFunction | str | None, known: Schema | None) -> Schema:
    """Return the task and the classes for the targets `y`, given the model's `output` for a few samples.

    `known` is the schema of an earlier `fit`, whose order of classes and target columns is kept where it applies.
    """
    if not isinstance(output, Tensor) or not output.ndim or isinstance(y, dict):
        if loss is None:
            raise TypeError(f"loss is required for a model that returns a {type(output).__name__}, not a batch")
        return Schema()
    known, shape, target_shape = known or Schema(), output.shape, to_array(y).shape
    if loss is not None:
        task = get_loss_task(loss)
    elif known.task == "regression" and not _has_labels(y) and math.prod(shape[1:]) == math.prod(target_shape[1:]):
        task = "regression"
    else:
        task = _infer_task(shape, y)
    if is_custom := task == "custom":
        has_indices = to_array(y).dtype.kind in "iu" and len(shape) == 2 and len(target_shape) == 1 and shape[1] > 1
        if _is_column(target_shape) and not has_numbers(to_array(y)):
            task = _infer_task(shape, y)
        elif has_indices and 0 <= to_array(y).min() <= to_array(y).max() < shape[1]:
            task = "classification"
    schema = Schema("multilabel" if task == "binary" and not _is_column(shape) else task)
    schema.is_target_flat = len(target_shape) == 1
    if task in ("binary", "multilabel"):
        schema.has_sigmoid = _is_sigmoid_output(output) or get_loss_function(loss) is pointwise.binary_cross_entropy  # type: ignore[arg-type]
    if not _is_column(target_shape) and (columns := get_column_names(y)) is not None:
        is_known = sorted(columns) == sorted(known.target_columns or ())
        schema.target_columns = known.target_columns if is_known else columns
        schema.classes = schema.target_columns if task == "classification" else None
    elif schema.task in ("classification", "binary") and _is_column(target_shape):
        if schema.task == "classification" and _is_column(shape):
            return schema  # the loss names the mismatch
        if not is_custom or not has_numbers(to_array(y)):  # a custom loss gets numbers unchanged
            schema.classes = _infer_classes(y, 2 if task == "binary" else shape[1], known.classes)
    return schema


def encode_targets(y: Any, schema: Schema, output_shape: tuple[int, ...] | None, name: str) -> Any:
    """Return `y` as the numbers that the loss takes.

    `output_shape` is None for a custom loss, whose targets keep their shape and may contain NaN.
    """
    y = select_columns(y, schema.target_columns, name)
    if schema.classes is not None and _is_column(np.shape(y)) and not _has_class_indices(y, schema.classes):
        y = schema.encode_labels(y, name)
    values = convert_to_numbers(y, name, check_finite=output_shape is not None)
    if output_shape is not None and values.ndim and _is_column(values.shape):
        if _is_column(output_shape):
            return values.reshape(len(values), *output_shape[1:])
        if schema.task == "classification" and len(output_shape) == 2:
            return values.reshape(len(values))
    return values


def _has_class_indices(y: Any, classes: list[Any]) -> bool:
    """Return whether `y` contains indices of the text labels `classes`, as the batches of an ImageFolder do."""
    if not all(isinstance(label, str) for label in classes) or _has_labels(y):
        return False
    return isinstance(y, Tensor) or not any(map(is_numeric_text, classes))  # 1 could also mean "1"
