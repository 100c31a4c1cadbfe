"""Loading one batch, in the main process or in a worker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from nn.data.collate import default_collate
from nn.data.dataset import IterableDataset, try_load_batch
from nn.data.sampler import iterate_batches


class EndOfStream:
    """Returned in place of a batch when an IterableDataset is exhausted. The class itself is the sentinel."""


@dataclass
class Fetcher:
    """Loads the batches of one epoch. `batch_size` and `drop_last` apply only to an IterableDataset."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool
    stream: Iterator[Any] | None = None

    def fetch_batch(self, indices: Any) -> Any:
        try:
            if isinstance(self.dataset, IterableDataset):
                return self._read_stream()
            return self._index_dataset(indices) if self.is_batched else self.collate_fn(self.dataset[indices])
        except StopIteration as error:  # it would end the epoch silently
            raise RuntimeError("the dataset or collate_fn raised StopIteration while loading a batch") from error

    def _read_stream(self) -> Any:
        if self.stream is None:
            samples = iter(self.dataset)
            self.stream = iterate_batches(samples, self.batch_size, self.drop_last) if self.batch_size else samples
        samples = next(self.stream, EndOfStream)
        return samples if samples is EndOfStream else self.collate_fn(samples)

    def _index_dataset(self, indices: Any) -> Any:
        is_plain = self.collate_fn is default_collate and type(indices) is list and set(map(type, indices)) == {int}
        if is_plain and (batch := try_load_batch(self.dataset, indices)) is not None:
            return batch
        if getattr(type(self.dataset), "__getitems__", None):
            return self.collate_fn(self.dataset.__getitems__(indices))
        return self.collate_fn([self.dataset[index] for index in indices])
