"""What `fit` records on a model about its data, so that `predict` and `evaluate` treat other data the same way."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nn.training.tables import format_location, is_missing, to_array

Task = Literal["classification", "binary", "multilabel", "regression", "custom"]


@dataclass
class Schema:
    """The meaning of a model's inputs and outputs. It is stored as JSON, in the metadata of the `state_dict`."""

    task: Task = "custom"  # "binary" has one output; "custom" is a loss whose outputs have no known meaning
    columns: list[str] | None = None  # the input columns, if the model was trained on a DataFrame
    classes: list[Any] | None = None  # the label of each class index, unless the labels are the indices
    target_columns: list[str] | None = None  # the name of each output, if the targets were a DataFrame
    is_target_flat: bool = False  # whether the targets had shape (N,), where the output has (N, 1)
    has_sigmoid: bool = False  # whether binary and multilabel outputs are probabilities rather than logits
    output_count: int | None = None  # the width of the 2-D output that `classes` describes

    def matches_output(self, output: Any) -> bool:
        """Return whether `classes` can describe `output`, which they cannot after the last layer changes width."""
        return getattr(output, "ndim", 0) != 2 or self.output_count in (None, output.shape[1])

    def validate_output(self, output: Any) -> None:
        if not self.matches_output(output):
            raise ValueError(
                f"the model has {output.shape[1]} outputs, but its labels {self.classes!r:.200} are from a fit with "
                f"{self.output_count}: call fit again, or use predict(..., output='raw')"
            )

    @cached_property
    def _class_indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.classes or ())}

    def encode_labels(self, y: Any, name: str) -> np.ndarray:
        """Return the class index of each label in `y`."""
        labels = to_array(y)
        indices = np.array([self._class_indices.get(label, -1) for label in labels.ravel().tolist()], np.int64)
        if (indices < 0).any():
            row = int(indices.argmin())
            raise ValueError(
                f"{name} has the label {labels.ravel().tolist()[row]!r} in {format_location(y, (row,))}, "
                f"which is not one of the model's classes, {self.classes!r:.300}"
            )
        return indices.reshape(labels.shape)

    def decode_labels(self, indices: np.ndarray) -> np.ndarray:
        """Return the label of each class index."""
        if self.classes is None:
            return indices
        is_uniform = len(set(map(type, self.classes))) == 1 and not isinstance(self.classes[0], str)
        return np.array(self.classes, None if is_uniform else object)[indices]

    def convert_to_indices(self, output: np.ndarray) -> np.ndarray:
        """Return the class index of each row of `output` or, for binary and multilabel tasks, of each element."""
        if self.task == "classification":  # outputs beyond the known classes have no label
            return output[:, : self.classes and len(self.classes)].argmax(1)
        return (output > (0.5 if self.has_sigmoid else 0)).astype(np.int64)


def get_schema(model: Any) -> Schema | None:
    """Return the schema that `fit` recorded on `model`, if any."""
    text = getattr(model, "_schema", None)
    return Schema(**json.loads(text)) if text else None


def set_schema(model: Any, schema: Schema) -> None:
    model._schema = None if schema == Schema() else json.dumps(asdict(schema))


def find_classes(y: Any, name: str) -> list[Any]:
    """Return the distinct labels of `y` as Python values: sorted or, if `y` is categorical, in its own order."""
    array = to_array(y).ravel()
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} has a date or time ({array[0]}) in row 0: convert the targets to numbers or text")
    labels = array.tolist() if array.dtype == object else np.unique(array).tolist()
    classes = [label.item() if isinstance(label, np.generic) else label for label in dict.fromkeys(labels)]
    for label in classes:
        if is_missing(label):
            row = next(row for row, other in enumerate(array) if is_missing(other))
            raise ValueError(f"{name} has a missing value ({label}) in {format_location(y, (row,))}: drop the row")
        if not isinstance(label, str | int | float):
            raise TypeError(
                f"{name} must contain text or numbers, got the {type(label).__name__} {label!r}: use astype(str)"
            )
    if (categories := get_categories(y)) is not None:
        return sorted(classes, key={category: index for index, category in enumerate(categories)}.__getitem__)
    return sorted(classes, key=lambda label: (isinstance(label, str), label))


def get_categories(y: Any) -> list[Any] | None:
    """Return the categories of a pandas categorical, including unused ones, and None for any other type."""
    categories = getattr(getattr(y, "dtype", None), "categories", None)
    return None if categories is None else categories.tolist()
