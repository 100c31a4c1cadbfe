"""Datasets, and ways to combine and split them."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor

MAX_NUMPY_GATHER_SIZE = (
    1 << 16
)  # elements; a larger batch gains less from NumPy's low overhead than a second copy costs


class Dataset[T]:
    """The base class of datasets; a subclass implements `__len__`, and `__getitem__` to return one sample."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} must implement __getitem__")

    def __add__(self, other: Any) -> "Dataset[T]":
        return ConcatDataset([self, other])

    def _try_load_batch(self, indices: list[int]) -> Any:
        """Return the collated samples at `indices`, or None if they must be loaded one at a time."""
        return None


def try_load_batch(dataset: Any, indices: list[int]) -> Any:
    """Load a batch in one step. Return None for a subclass with its own `__getitem__`, which may be per-sample."""
    for cls in type(dataset).__mro__:
        if "_try_load_batch" in vars(cls):
            return dataset._try_load_batch(indices)
        if "__getitem__" in vars(cls) or "__getitems__" in vars(cls):
            break
    return None


class IterableDataset[T](Dataset[T]):
    """The base class of streams of samples; a subclass implements `__iter__`.

    Each worker of a DataLoader iterates over its own copy, so use `get_worker_info` to give each a different shard.
    """

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must implement __iter__")

    def __add__(self, other: Any) -> Dataset[T]:
        return ChainDataset([self, other])


class TensorDataset(Dataset):
    """A dataset of tensors or arrays, whose sample i is the tuple of their rows i.

    Example:
        >>> dataset = nn.data.TensorDataset(ag.tensor([[1.0, 2.0], [3.0, 4.0]]), ag.tensor([0, 1]))
        >>> len(dataset)
        2
        >>> dataset[1]
        (tensor([3., 4.]), tensor(1))
    """

    def __init__(self, *tensors: Any) -> None:
        if len(tensors) == 1 and isinstance(tensors[0], tuple) and all(hasattr(x, "shape") for x in tensors[0]):
            raise TypeError("tensors must be separate arguments, got one tuple; write TensorDataset(x, y)")
        self.tensors = tuple(x if isinstance(x, Tensor) else ag.tensor(x) for x in tensors)
        shapes = [tensor.shape for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
            if not shapes or () in shapes:
                raise ag.ShapeError(f"tensors must be one or more tensors with ndim >= 1, got shapes {shapes}")
            raise ag.ShapeError(f"tensors must have the same size along dimension 0, got shapes {shapes}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def _try_load_batch(self, indices: list[int]) -> list[Tensor]:
        rows = np.fromiter(indices, np.int64, len(indices))
        return [gather_rows(tensor, rows) for tensor in self.tensors]


def gather_rows(tensor: Tensor, rows: np.ndarray) -> Tensor:
    """Return `tensor[rows]`. For a small batch of plain data, indexing the array is faster than indexing the tensor."""
    if type(tensor) is Tensor and not (tensor.requires_grad or tensor.is_cuda):
        array = tensor.snapshot().numpy()
        if array.size * len(rows) <= MAX_NUMPY_GATHER_SIZE * len(array):
            return ag.tensor(array[rows])
    return tensor[rows]


class Subset(Dataset):
    """The samples of `dataset` at `indices`.

    Example:
        >>> list(nn.data.Subset(["a", "b", "c"], [2, 0]))
        ['c', 'a']
    """

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        if len(indices) and np.asarray(next(iter(indices))).dtype == bool:
            raise TypeError("indices must be integers, not a mask of booleans; use np.flatnonzero(mask)")
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[
            [self.indices[position] for position in index] if isinstance(index, list) else self.indices[index]
        ]

    def _try_load_batch(self, indices: list[int]) -> Any:
        rows = [self.indices[index] for index in indices]
        are_integers = all(issubclass(cls, int | np.integer | Tensor) for cls in set(map(type, rows)))
        return try_load_batch(self.dataset, list(map(int, rows))) if are_integers else None


class ConcatDataset[T](Dataset[T]):
    """The samples of several datasets, one dataset after another.

    Example:
        >>> list(nn.data.ConcatDataset([["a", "b"], ["c"]]))
        ['a', 'b', 'c']
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("datasets must contain at least one dataset, got none")
        for dataset in self.datasets:
            if isinstance(dataset, IterableDataset):
                raise TypeError(f"datasets must be indexable, got {type(dataset).__name__}; use ChainDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: Any) -> T:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        index = int(index) % len(self)
        position = bisect_right(self.cumulative_sizes, index)
        return self.datasets[position][index - (self.cumulative_sizes[position - 1] if position else 0)]


class ChainDataset[T](IterableDataset[T]):
    """The samples of several iterable datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class StackDataset(Dataset):
    """Datasets of equal length, whose sample i is the tuple, or with keywords the dict, of their samples i.

    Example:
        >>> nn.data.StackDataset(text=["a", "b"], label=[0, 1])[1]
        {'text': 'b', 'label': 1}
    """

    def __init__(self, *datasets: Any, **named_datasets: Any) -> None:
        if bool(datasets) == bool(named_datasets):
            raise ValueError(
                f"pass datasets either by position or by keyword, got {len(datasets)} and {len(named_datasets)}"
            )
        self.datasets: Any = datasets or named_datasets
        lengths = [len(dataset) for dataset in datasets or named_datasets.values()]
        if len(set(lengths)) > 1:
            raise ValueError(f"datasets must have equal lengths, got {lengths}")
        self._length = lengths[0]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)


def random_split(dataset: Any, lengths: Sequence[float], generator: ag.Generator | None = None) -> list[Subset]:
    """Split a dataset randomly into disjoint subsets.

    Args:
        dataset: The dataset to split.
        lengths: The size of each subset, or fractions that sum to 1.
        generator: The random generator; by default, the global one.

    Example:
        >>> train, validation = nn.data.random_split(range(10), [0.8, 0.2])
        >>> len(train), len(validation)
        (8, 2)
    """
    sample_count, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(sample_count * fraction) for fraction in lengths]
        for position in range(sample_count - sum(sizes)):
            sizes[position % len(sizes)] += 1
    elif sizes != list(lengths):
        raise ValueError(f"lengths must be integers, or fractions that sum to 1, got {list(lengths)}")
    if sum(sizes) != sample_count or min(sizes) < 0:
        raise ValueError(
            f"lengths must be non-negative and sum to len(dataset)={sample_count} or to 1, got {list(lengths)}"
        )
    return [Subset(dataset, rows.tolist()) for rows in ag.randperm(sample_count, generator=generator).split(sizes)]
