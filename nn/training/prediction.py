"""`predict`: a model's predictions, in the terms of the data that it was trained on."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.data import DataLoader, Dataset, RandomSampler, SubsetRandomSampler, WeightedRandomSampler
from nn.data.sampler import validate_count
from nn.inspection.hooks import use_eval_mode
from nn.module import Module
from nn.training.data_sources import convert_inputs
from nn.training.device_transfer import make_device_transfer
from nn.training.loaders import make_loader
from nn.training.schema import Schema, get_schema
from nn.training.tables import select_columns, to_numpy

RANDOM_SAMPLERS = RandomSampler, SubsetRandomSampler, WeightedRandomSampler


def _iterate_inputs(model: Module, x: Any, schema: Schema, batch_size: int) -> Iterable[Any]:
    if isinstance(x, Dataset | DataLoader):
        if isinstance(x, DataLoader) and isinstance(x.sampler, RANDOM_SAMPLERS):
            raise ValueError(
                f"x is a shuffled DataLoader ({type(x.sampler).__name__}), so its predictions would be in a random "
                "order: pass its dataset, or use shuffle=False"
            )
        batches = x if isinstance(x, DataLoader) else make_loader(x, batch_size)
        return (batch[0] if isinstance(batch, tuple | list) else batch for batch in batches)
    if isinstance(x, tuple) and len(x) == 2 and np.ndim(x[0]) > np.ndim(x[1]):
        raise TypeError("x must be the inputs alone, got a pair (x, y): pass its first element")
    if hasattr(x, "iloc") and x.ndim == 1 and schema.columns is not None:
        raise ag.ShapeError(
            f"x must be a DataFrame, got a Series of shape {x.shape}: select one row with iloc[[index]]"
        )
    inputs = convert_inputs(select_columns(x, schema.columns, "x"), model, "x")
    if not inputs.ndim:
        raise ag.ShapeError("x must have one row per sample, got shape ()")
    return (inputs[start : start + batch_size] for start in range(0, len(inputs) or 1, batch_size))


def compute_outputs(model: Module, batches: Iterable[Any], min_ndim: int = 1) -> Iterator[Tensor]:
    """Yield the model's output for each batch of inputs, in evaluation mode and without gradients."""
    for x in map(make_device_transfer(model), batches):
        with use_eval_mode(model), ag.no_grad():
            output = model(x)
        if not isinstance(output, Tensor):
            raise TypeError(f"the model must return one tensor, got a {type(output).__name__}")
        if isinstance(x, Tensor) and (output.shape[:1] != x.shape[:1] or output.ndim < min_ndim):
            raise ag.ShapeError(
                f"x must have one row per sample, but a batch of shape {x.shape} gave an output of shape "
                f"{output.shape}: for a single sample, pass x[None]"
            )
        yield output


def _convert_to_probabilities(output: Tensor, schema: Schema) -> np.ndarray:
    if schema.task == "classification" or (schema.task == "custom" and output.ndim > 1 and output.shape[1] > 1):
        return to_numpy(output[:, : schema.classes and len(schema.classes)].softmax(1))
    if schema.task not in ("binary", "multilabel"):
        raise ValueError(f"output='probabilities' requires a classifier, but the model's task is {schema.task!r}")
    p = to_numpy(output if schema.has_sigmoid else output.sigmoid())
    return np.stack([1 - p.ravel(), p.ravel()], 1) if schema.task == "binary" else p


def _convert_to_targets(output: np.ndarray, schema: Schema) -> np.ndarray:
    if schema.task in ("classification", "binary", "multilabel"):
        if np.isnan(output).any():
            raise FloatingPointError(
                "the model's output contains NaN, so it predicts no label: check x and the weights"
            )
        output = schema.decode_labels(schema.convert_to_indices(output))
    is_flat = schema.task == "binary" or (schema.task == "regression" and schema.is_target_flat)
    return output.reshape(len(output)) if is_flat else output


def predict(
    model: Module, x: Any, batch_size: int = 256, *, output: Literal["targets", "probabilities", "raw"] = "targets"
) -> np.ndarray:
    """Return the predictions of `model` for `x`, as the labels or numbers that `fit` trained it on.

    The model runs in evaluation mode without gradients, and its mode is restored afterwards. The columns of a
    DataFrame are matched by name. For a model that `fit` did not train, the result is its raw output.

    Args:
        model: The module to run.
        x: A DataFrame, array, tensor or list with one row per sample, or a Dataset or DataLoader of inputs or pairs.
        batch_size: The number of samples per forward pass, unless `x` is a DataLoader.
        output: "targets"; "probabilities", with a column for each class in sorted or categorical order; or "raw".

    Example:
        >>> model = nn.MLP([1, 16, 2])
        >>> history = nn.fit(model, ([[1.0], [2.0], [8.0], [9.0]], ["low", "low", "high", "high"]), progress=False)
        >>> nn.predict(model, [[0.0], [10.0]]).tolist()
        ['low', 'high']
    """
    if output not in ("targets", "probabilities", "raw"):
        raise ValueError(f"output must be 'targets', 'probabilities' or 'raw', got {output!r}")
    batch_size = validate_count("batch_size", batch_size)
    schema, parts = get_schema(model) or Schema(), []
    min_ndim = 2 if schema.task in ("classification", "multilabel") else 1
    for batch_output in compute_outputs(model, _iterate_inputs(model, x, schema, batch_size), min_ndim):
        if output != "raw":
            schema.validate_output(batch_output)
        if output == "probabilities":
            parts.append(_convert_to_probabilities(batch_output, schema))
        else:
            values = to_numpy(batch_output)
            parts.append(values if output == "raw" else _convert_to_targets(values, schema))
    if not parts:
        raise ValueError("x is empty: it yields 0 batches")
    return np.concatenate(parts)
