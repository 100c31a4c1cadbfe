"""Samplers, which choose the order of a dataset's indices. A given seed produces the same order as in PyTorch."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import batched, chain
from typing import Any

import numpy as np

import autograd_core as ag


def is_count(value: Any, minimum: int = 1) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= minimum)


def validate_count(name: str, value: Any, minimum: int = 1) -> int:
    if not is_count(value, minimum):
        raise ValueError(f"{name} must be a {'positive' if minimum else 'non-negative'} integer, got {value!r}")
    return int(value)


def draw_seed(generator: ag.Generator | None = None) -> int:
    return int(ag.randint(2**63, (), generator=generator))


def count_batches(sample_count: int, batch_size: int, drop_last: bool) -> int:
    return (sample_count + (0 if drop_last else batch_size - 1)) // batch_size


def iterate_batches(items: Iterable[Any], batch_size: int, drop_last: bool) -> Iterator[list[Any]]:
    for batch in batched(items, batch_size):
        if len(batch) == batch_size or not drop_last:
            yield list(batch)


class Sampler[T]:
    """The base class of samplers; a subclass implements `__iter__` to yield indices, and optionally `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass  # many subclasses call super().__init__(data_source)

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must implement __iter__")


class SequentialSampler(Sampler[int]):
    """The indices of `data_source`, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """The indices of `data_source`, in a new random order in each epoch.

    Args:
        replacement: Draw each index independently, so that it may repeat.
        num_samples: The number of indices per epoch; by default, `len(data_source)`.
        generator: The random generator; by default, a new one per epoch, seeded from the global one.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: ag.Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else validate_count("num_samples", num_samples)

    @property
    def num_samples(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(chunk.tolist() for chunk in self._draw_chunks())

    def _draw_chunks(self) -> Iterator[ag.Tensor]:
        size, remaining_count = len(self.data_source), len(self)
        if not size:
            if remaining_count:
                raise ValueError(f"cannot draw num_samples={remaining_count} indices: data_source is empty")
            return
        generator = self.generator or ag.Generator().manual_seed(draw_seed())
        chunk_size = 32 if self.replacement else size
        # PyTorch ends with one more permutation even if it uses none of it, which advances the caller's generator.
        while remaining_count > 0 or (remaining_count == 0 and self.generator is not None):
            if self.replacement:
                chunk = ag.randint(size, (min(chunk_size, remaining_count),), generator=generator)
            else:
                chunk = ag.randperm(size, generator=generator)[:remaining_count]
            yield chunk
            remaining_count -= chunk_size


class SubsetRandomSampler(Sampler[int]):
    """The given `indices`, in a new random order in each epoch."""

    def __init__(self, indices: Sequence[int], generator: ag.Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in ag.randperm(len(self), generator=self.generator).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` random indices, with probabilities proportional to `weights`, which has one weight per sample.

    Example:
        >>> list(nn.data.WeightedRandomSampler([0.0, 0.0, 2.0], num_samples=3))
        [2, 2, 2]
    """

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: ag.Generator | None = None
    ) -> None:
        self.weights = ag.as_tensor(weights, dtype=ag.float64)
        if self.weights.ndim != 1:
            raise ag.ShapeError(f"weights must have one value per sample, got shape {self.weights.shape}")
        self.num_samples = validate_count("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from ag.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of another sampler, in lists of `batch_size`.

    Example:
        >>> list(nn.data.BatchSampler(range(5), batch_size=2, drop_last=False))
        [[0, 1], [2, 3], [4]]
    """

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, validate_count("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return iterate_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def _has_array_order(self) -> bool:
        """Return whether `_iterate_arrays` applies. It would advance a caller's generator earlier than `__iter__`."""
        sampler = self.sampler
        return type(sampler) is SequentialSampler or (type(sampler) is RandomSampler and sampler.generator is None)

    def _iterate_arrays(self) -> Iterator[np.ndarray]:
        """Yield the batches of `__iter__` as arrays, without a Python int for each index."""
        order = np.arange(len(self.sampler))
        if type(self.sampler) is RandomSampler and len(order):
            order = np.concatenate([chunk.snapshot().numpy() for chunk in self.sampler._draw_chunks()])
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            yield order[start : start + self.batch_size]


class DistributedSampler(Sampler[int]):
    """One process's shard of the indices of `dataset`. Call `set_epoch` before each epoch to change the order.

    Args:
        num_replicas: The number of shards; by default, `nn.parallel.world_size()`.
        rank: The index of this shard; by default, `nn.parallel.rank()`.
        seed: Determines the order together with the epoch, and must be equal in all processes.
        drop_last: Make the shards equally long by dropping indices, instead of repeating the first ones.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        from nn import parallel  # which imports nn.data

        self.num_replicas = validate_count(
            "num_replicas", parallel.world_size() if num_replicas is None else num_replicas
        )
        self.rank = parallel.rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must be from 0 to num_replicas - 1 = {self.num_replicas - 1}, got {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.dataset), ag.Generator().manual_seed(self.seed + self.epoch)
        order = ag.randperm(size, generator=generator).numpy() if self.shuffle else np.arange(size)
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples
