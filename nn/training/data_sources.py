"""The forms of data that `fit` and `evaluate` take, and their conversion to batches of numbers."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset
from nn.inspection.hooks import use_eval_mode
from nn.module import Module
from nn.training.device_transfer import make_device_transfer
from nn.training.loaders import EncodedLoader, get_length, make_loader
from nn.training.random_state import preserve_random_state
from nn.training.schema import Schema
from nn.training.tables import convert_to_numbers, format_location, get_column_names, select_columns, to_array, to_numpy
from nn.training.tasks import LossFunction, encode_targets, get_loss_task, infer_schema

MAX_SCANNED_TARGET_SIZE = 1_000_000  # elements of a Dataset's numeric targets that are read to infer the task


def convert_inputs(x: Any, model: Module, name: str) -> Tensor:
    """Validate `x`, and return it as a tensor. Floating-point arrays get the dtype of the model's parameters."""
    values = convert_to_numbers(x, name)
    if isinstance(values, Tensor):
        return values
    dtypes = {p.dtype for p in model.parameters()}
    if values.dtype.kind != "f" or len(dtypes) != 1 or (dtype := dtypes.pop()) == values.dtype:
        return ag.tensor(values)
    if values.size and max(values.max(), -values.min()) > (limit := float(np.finfo(dtype).max)):
        index = tuple(map(int, np.unravel_index(abs(values).argmax(), values.shape)))
        raise ValueError(
            f"{name} has the value {values[index]} in {format_location(x, index)}, which exceeds the maximum of "
            f"the model's dtype {dtype}, {limit:.3g}: scale the column, or call model.double()"
        )
    return ag.tensor(values, dtype=dtype)


def _find_class_names(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Subset):
        return _find_class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(_find_class_names, dataset.datasets)
        if first and (different := next((names for names in others if names not in (None, first)), None)):
            warnings.warn(
                f"the parts of a ConcatDataset have different classes, {first!r:.100} and {different!r:.100}, so one "
                "index has several meanings: renumber the labels with target_transform",
                stacklevel=2,
            )
        return first if all(names == first for names in others) else None
    classes = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) is not None or not isinstance(classes, list | tuple):
        return None
    if not all(isinstance(label, str) for label in classes):
        return None
    indices = {label: index for index, label in enumerate(classes)}
    is_in_order = (getattr(dataset, "class_to_idx", None) or indices) == indices  # a subclass may renumber them
    return list(classes) if is_in_order else None


class DataSource:
    """A pair (x, y), a Dataset or a DataLoader, with its first batch and the model's output for that batch.

    The columns of a DataFrame are put in the order `columns`, if that is not None.
    """

    def __init__(self, data: Any, model: Module, columns: list[str] | None, name: str) -> None:
        self.name, self.data = name, data
        self.prefix = "" if name == "data" else f"{name} "
        self.is_pair = isinstance(data, tuple | list) and len(data) == 2
        self.columns = None
        if self.is_pair:
            x, self.y = select_columns(data[0], columns, f"{self.prefix}x"), data[1]
            self.columns, self.x = get_column_names(x), convert_inputs(x, model, f"{self.prefix}x")
            self._validate_rows(x)
            first_batch = (self.x[:2], self.y) if len(self.x) else None
        elif isinstance(data, Dataset | DataLoader):
            self.loader = data if isinstance(data, DataLoader) else DataLoader(data, 16)
            first_batch = self._read_first_batch()
        else:
            length = f" of length {len(data)}" if isinstance(data, tuple | list) else ""
            raise TypeError(
                f"{name} must be a pair (x, y), a Dataset or a DataLoader, got {type(data).__name__}{length}"
            )
        if first_batch is None:
            self._raise_empty()
        if not isinstance(first_batch, tuple | list) or len(first_batch) != 2:
            raise TypeError(f"each sample of {name} must be a pair (x, y), got {first_batch!r:.100}")
        if not self.is_pair:
            self.x, self.y = first_batch
        # Gradients are enabled so that the graph shows whether the last op is a sigmoid.
        with use_eval_mode(model), ag.enable_grad(), preserve_random_state():
            try:
                self.output = model(make_device_transfer(model)(first_batch[0]))
            except ag.ShapeError as error:
                if self.is_pair:
                    hint = "; one feature must be a column, as in x[:, None] or table[[name]]" * (self.x.ndim == 1)
                    error.add_note(f"the input was the first 2 rows of {self.prefix}x, of shape {self.x.shape}{hint}")
                raise

    def _validate_rows(self, x: Any) -> None:
        x_shape, y_shape = self.x.shape, to_array(self.y).shape
        if not x_shape or x_shape[:1] != y_shape[:1]:
            raise ag.ShapeError(
                f"{self.prefix}x and y must have the same size along dimension 0, got shapes {[x_shape, y_shape]}"
            )
        has_indexes = hasattr(x, "iloc") and hasattr(self.y, "iloc")
        if has_indexes and not x.index.equals(self.y.index) and set(x.index) == set(self.y.index):
            warnings.warn(
                f"{self.prefix}x and y have the same index in different orders, and their rows are paired by "
                "position: to pair them by index, pass y.loc[x.index]; to keep this order, pass y.to_numpy()",
                stacklevel=4,
            )

    def _make_probe_loader(self) -> DataLoader:
        """Return a copy of the loader without workers, so that no processes start and persistent ones stay unseeded."""
        loader = copy.copy(self.loader)
        loader.num_workers = 0 if loader.worker_init_fn is None else loader.num_workers
        return loader

    def _read_first_batch(self) -> Any:
        if isinstance(self.loader.dataset, Iterator):
            raise TypeError(f"{self.name} is an iterator, which can be read only once: make its __iter__ start again")
        with preserve_random_state(self.loader):
            return next(iter(self._make_probe_loader()), None)

    def _raise_empty(self) -> None:
        if self.is_pair or not (sample_count := get_length(self.loader.dataset)):
            raise ValueError(f"{self.name} is empty: it has 0 samples")
        raise ValueError(
            f"{self.name} is empty: it yields 0 batches from {sample_count} samples, "
            f"with batch_size={self.loader.batch_size} and drop_last={self.loader.drop_last}"
        )

    def get_class_names(self) -> list[str] | None:
        """Return the `classes` of a dataset such as ImageFolder, whose targets are indices into them."""
        if self.is_pair or not (isinstance(self.y, Tensor) and self.y.ndim == 1 and self.y.dtype.kind == "i"):
            return None
        names = _find_class_names(self.loader.dataset)
        return names if names and self.y.max().item() < len(names) else None

    def _scan_targets(self) -> np.ndarray:
        """Return the targets of a Dataset or DataLoader: all of them if they are text, and otherwise the first ones."""
        parts, size = [], 0
        with preserve_random_state(self.loader):
            for _, y in self._make_probe_loader():
                if (part := to_array(y)).shape[1:] != to_array(self.y).shape[1:] or size > MAX_SCANNED_TARGET_SIZE:
                    break
                parts.append(part)
                size += 0 if part.dtype == object else part.size
        return np.concatenate(parts)

    def infer_schema(self, loss: LossFunction | str | None, known: Schema | None) -> Schema:
        """Return the schema of this data; `known` is that of an earlier `fit`."""
        schema = self._infer_target_schema(loss, known if known and known.matches_output(self.output) else None)
        has_class_columns = schema.classes is not None and self.output.ndim == 2
        return replace(schema, columns=self.columns, output_count=self.output.shape[1] if has_class_columns else None)

    def _infer_target_schema(self, loss: LossFunction | str | None, known: Schema | None) -> Schema:
        y, is_text = self.y, isinstance(self.y, list | tuple) and all(isinstance(label, str) for label in self.y)
        if not self.is_pair:
            if not (is_text or isinstance(y, Tensor | np.ndarray)):
                return infer_schema(None, y, loss, known)
            has_class_axis = np.prod(getattr(self.output, "shape", ())) > to_array(y).size
            names, output_count = self.get_class_names(), math.prod(getattr(self.output, "shape", ())[1:])
            # With fewer outputs than names, the dataset is a subset of the classes or its labels were remapped.
            if names and 2 <= len(names) <= max(output_count, 2) and get_loss_task(loss or "nll") != "regression":
                return self._infer_named_classes(names, loss, known)
            if is_text or (not has_class_axis and (loss is None or get_loss_task(loss) == "binary")):
                y = self._scan_targets()
            elif has_class_axis:  # one batch need not have every class, so it cannot define their order
                schema = infer_schema(self.output, y, loss, None)
                return replace(schema, classes=known.classes if known and known.task == schema.task else None)
        return infer_schema(self.output, y, loss, known)

    def _infer_named_classes(self, names: list[str], loss: LossFunction | str | None, known: Schema | None) -> Schema:
        schema = infer_schema(self.output, names, loss, known)
        is_known = known is not None and schema.classes == known.classes
        return schema if is_known or schema.classes is None else replace(schema, classes=names)

    def encode(self, schema: Schema, is_custom_loss: bool) -> Any:
        """Return a Dataset or a DataLoader of this data, and set `encode_batch` for the targets of its batches."""
        output_shape = None if is_custom_loss else getattr(self.output, "shape", None)
        encode = partial(encode_targets, schema=schema, output_shape=output_shape, name=f"{self.prefix}y")
        self.encode_batch: Callable[[Any], Any] | None = None
        if self.is_pair:
            return TensorDataset(self.x, encode(self.y))
        names = self.get_class_names()
        if names is not None and schema.classes not in (None, names):  # such as a directory that lacks one class
            self.encode_batch = lambda y: ag.as_tensor(encode(np.array(names, object)[to_numpy(y)]))
        elif schema.classes not in (None, names) or (output_shape and encode(self.y).shape != np.shape(self.y)):
            self.encode_batch = lambda y: ag.as_tensor(encode(y))
        return self.data

    def make_loader(self, dataset: Any, batch_size: int, shuffle: bool, has_batch_norm: bool = False) -> Any:
        """Return the batches of `dataset`, which is the result of `encode` or a part of it."""
        is_loader = isinstance(dataset, DataLoader)
        loader = dataset if is_loader else make_loader(dataset, batch_size, shuffle, has_batch_norm)
        return loader if self.encode_batch is None else EncodedLoader(loader, self.encode_batch)
