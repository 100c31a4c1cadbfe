"""Holding out a fraction of the data for validation."""

from typing import Any

import numpy as np

import autograd_core as ag
from nn.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset
from nn.training.schema import Schema
from nn.training.tables import to_array


def split_indices(sample_count: int, fraction: float, labels: np.ndarray | None, seed: int) -> tuple[Any, Any]:
    """Return random training and validation indices. With `labels`, each class is split in the same proportion."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(sample_count)
    classes = np.zeros(sample_count, int) if labels is None else np.unique(labels, return_inverse=True)[1]
    order = order[np.argsort(classes[order], kind="stable")]
    # Taking evenly spaced samples of the sorted order rounds each class's count up or down.
    is_validation = np.diff(np.floor(np.arange(sample_count + 1) * fraction + 0.5)) > 0
    counts = np.bincount(classes)
    is_validation[(counts.cumsum() - 1)[np.bincount(classes[order], is_validation) == counts]] = False  # keep one each
    if not is_validation.any():
        raise ValueError(f"validation={fraction} selects none of the {sample_count} samples: use more data")
    return np.sort(order[~is_validation]), np.sort(order[is_validation])


def split_dataset(dataset: Any, fraction: float, schema: Schema, seed: int) -> list[Dataset]:
    """Return the training and validation parts of `dataset`, stratified if it has one class per sample."""
    if isinstance(dataset, DataLoader | IterableDataset):
        raise TypeError(
            f"validation={fraction} cannot split a {type(dataset).__name__}: "
            "pass a pair or an indexable Dataset as data, or pass validation data"
        )
    labels, has_tensors = None, type(dataset) is TensorDataset
    if schema.task in ("classification", "binary"):
        targets = dataset.tensors[1] if has_tensors else getattr(dataset, "targets", None)
        if targets is None or len(targets) != len(dataset):
            targets = [to_array(dataset[index][1]) for index in range(len(dataset))]
        values = to_array(targets).reshape(len(dataset), -1)
        is_one_hot = values.dtype.kind in "biuf" and np.allclose(values.sum(1), 1)
        labels = values[:, 0] if values.shape[1] == 1 else values.argmax(1) if is_one_hot else None
    parts = split_indices(len(dataset), fraction, labels, seed)
    return [TensorDataset(*dataset[ag.tensor(p)]) if has_tensors else Subset(dataset, p.tolist()) for p in parts]
