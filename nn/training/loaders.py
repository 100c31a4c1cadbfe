"""The loaders that `fit`, `evaluate` and `predict` create."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import autograd_core as ag
from nn.data import DataLoader, IterableDataset, TensorDataset
from nn.data.dataset import gather_rows


def get_length(data: Any) -> int | None:
    """Return `len(data)`, or None for an IterableDataset without a length, and for its loader."""
    try:
        return len(data)
    except (TypeError, NotImplementedError):
        return None


class TensorLoader(DataLoader):
    """A loader of a TensorDataset with no sampler in its loop, which would take as long as a small model's step."""

    def __iter__(self) -> Iterator[Any]:
        sample_count, batch_size = len(self.dataset), self.batch_size or 1
        order = ag.randperm(sample_count).numpy() if self.shuffle else np.arange(sample_count)
        for start in range(0, len(self) * batch_size, batch_size):
            rows = order[start : start + batch_size]
            yield [gather_rows(tensor, rows) for tensor in self.dataset.tensors]


def make_loader(dataset: Any, batch_size: int, shuffle: bool = False, has_batch_norm: bool = False) -> DataLoader:
    """Return a loader of `dataset`. One that does not shuffle leaves the global generator unchanged."""
    cls = TensorLoader if type(dataset) is TensorDataset else DataLoader
    if isinstance(dataset, IterableDataset) or not shuffle:
        return cls(dataset, batch_size, generator=None if shuffle else ag.Generator().manual_seed(0))
    loader: DataLoader = cls(dataset, batch_size, shuffle=True)
    if has_batch_norm and len(loader) > 1 and len(dataset) % batch_size == 1:  # batch norm cannot train on one sample
        return cls(dataset, batch_size, shuffle=True, drop_last=True)
    return loader


class EncodedLoader:
    """A DataLoader whose targets pass through `encode`."""

    def __init__(self, loader: DataLoader, encode: Callable[[Any], Any]) -> None:
        self.loader, self.encode = loader, encode

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((x, self.encode(y)) for x, y in self.loader)
