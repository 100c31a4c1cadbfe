"""The DataLoader and its iterators."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

import autograd_core as ag
from nn.data.collate import default_collate, default_convert
from nn.data.dataset import Dataset, IterableDataset, TensorDataset, gather_rows
from nn.data.fetcher import EndOfStream, Fetcher
from nn.data.sampler import BatchSampler, RandomSampler, SequentialSampler, count_batches, draw_seed, validate_count
from nn.data.workers import DEFAULT_START_METHOD, WorkerPool

# The samplers are built from these, so a later change would be ignored.
READ_ONLY_ATTRIBUTES = {"dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "generator"}


def _reject_options(reason: str, **is_set_by_name: Any) -> None:
    if names := [name for name, is_set in is_set_by_name.items() if is_set]:
        raise ValueError(f"{' and '.join(names)} cannot be set {reason}")


def _validate_dataset(dataset: Any, needs_length: bool) -> Any:
    if isinstance(dataset, tuple) and len(dataset) == 2 and all(hasattr(part, "shape") for part in dataset):
        return TensorDataset(*dataset)  # an (x, y) pair from nn.datasets, not two samples
    is_table = hasattr(dataset, "columns") and hasattr(dataset, "shape") and not isinstance(dataset, Dataset)
    is_indexable = hasattr(dataset, "__getitem__") and (hasattr(dataset, "__len__") or not needs_length)
    if not isinstance(dataset, IterableDataset) and (is_table or not is_indexable):
        raise TypeError(
            f"dataset must support len() and indexing by sample, got a {type(dataset).__name__}; "
            "use a list, a Dataset, an IterableDataset or TensorDataset(x, y)"
        )
    return dataset


def _resolve_start_method(context: Any) -> str:
    method = context.get_start_method() if hasattr(context, "get_start_method") else context or DEFAULT_START_METHOD
    if method not in ("fork", "spawn", "forkserver"):
        raise ValueError(f"multiprocessing_context must be 'fork', 'spawn', 'forkserver' or a context, got {context!r}")
    return method


class DataLoader[T]:
    """An iterable over the batches of a dataset.

    Args:
        dataset: An object with `__len__` and `__getitem__`, an IterableDataset, or an `(x, y)` pair of tensors or
            arrays.
        batch_size: The number of samples per batch; None yields the samples singly.
        shuffle: Use a new random order in each epoch.
        sampler: An iterable of indices, in place of `shuffle`.
        batch_sampler: An iterable of lists of indices, in place of `batch_size`, `shuffle` and `drop_last`.
        num_workers: The number of processes that prefetch batches; 0 loads them in this process.
        collate_fn: Combines a list of samples into a batch; by default, `default_collate`.
        drop_last: Drop the last batch if it has fewer than `batch_size` samples.
        timeout: The seconds to wait for a worker's batch; 0 waits indefinitely.
        worker_init_fn: Called in each worker with its id, after the worker is seeded.
        multiprocessing_context: "fork", the default on Linux, or "spawn".
        generator: The random generator for shuffling and worker seeds; by default, the global one.
        prefetch_factor: The number of batches that each worker loads in advance; by default, 2.
        persistent_workers: Keep the workers and their copies of the dataset between epochs.
        pin_memory, pin_memory_device, in_order: Hints with no effect. Batches always arrive in order.

    Example:
        >>> dataset = nn.data.TensorDataset(ag.arange(5.0), ag.tensor([0, 1, 0, 1, 0]))
        >>> for x, y in nn.DataLoader(dataset, batch_size=3):
        ...     print(x, y)
        tensor([0., 1., 2.]) tensor([0, 1, 0])
        tensor([3., 4.]) tensor([1, 0])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: ag.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if getattr(batch_size, "ndim", 0):
            raise TypeError(
                f"batch_size must be an integer, got {type(batch_size).__name__} of shape {np.shape(batch_size)}; "  # type: ignore[arg-type]
                "for inputs and targets, write DataLoader(TensorDataset(x, y), batch_size)"
            )
        has_sampler, has_batch_sampler = sampler is not None, batch_sampler is not None
        dataset = _validate_dataset(dataset, needs_length=not (has_sampler or has_batch_sampler))
        if isinstance(dataset, IterableDataset):
            reason = "for an IterableDataset, which has no indices"
            _reject_options(reason, shuffle=shuffle, sampler=has_sampler, batch_sampler=has_batch_sampler)
            sampler = repeat(None)
        elif has_sampler:
            _reject_options("together with sampler", shuffle=shuffle, batch_sampler=has_batch_sampler)
        else:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if has_batch_sampler:
            reason = "together with batch_sampler"
            _reject_options(reason, batch_size=batch_size not in (1, None), shuffle=shuffle, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _reject_options("with batch_size=None", drop_last=drop_last)
        else:
            batch_size = validate_count("batch_size", batch_size)
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if timeout < 0:
            raise ValueError(f"timeout must be non-negative, got {timeout}")
        self.dataset, self.batch_size, self.shuffle, self.drop_last = dataset, batch_size, bool(shuffle), drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout = validate_count("num_workers", num_workers, minimum=0), timeout
        self.prefetch_factor = 2 if prefetch_factor is None else validate_count("prefetch_factor", prefetch_factor)
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.multiprocessing_context = _resolve_start_method(multiprocessing_context)
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._persistent_pool: WorkerPool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in READ_ONLY_ATTRIBUTES and "_persistent_pool" in vars(self):
            raise ValueError(f"{name} cannot be changed after a DataLoader is created; create another DataLoader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_persistent_pool": None}

    def _get_index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _make_fetcher(self) -> Fetcher:
        return Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._get_index_sampler())

    def __iter__(self) -> Iterator[Any]:
        if self._persistent_pool is not None and self._persistent_pool.close.alive:
            return _WorkerIterator(self, self._persistent_pool.base_seed, self._persistent_pool)
        # The order of draws is PyTorch's, which draws a seed even without workers, and restarts the sampler for them.
        indices, base_seed = iter(self._get_index_sampler()), draw_seed(self.generator)
        if self.num_workers:
            return _WorkerIterator(self, base_seed)
        is_plain = type(self.dataset) is TensorDataset and self.collate_fn is default_collate
        if is_plain and type(self.batch_sampler) is BatchSampler and self.batch_sampler._has_array_order():
            return _TensorIterator(self, self.batch_sampler._iterate_arrays())
        return _InProcessIterator(self, indices)


class _LoaderIterator(Iterator[Any]):
    """Not a generator, which would end the epoch silently after the caller has handled an error."""

    def __init__(self, loader: DataLoader[Any], indices: Iterator[Any]) -> None:
        self.loader, self.indices, self.fetcher = loader, indices, loader._make_fetcher()

    def __len__(self) -> int:
        return len(self.loader)


class _InProcessIterator(_LoaderIterator):
    def __next__(self) -> Any:
        if (batch := self.fetcher.fetch_batch(next(self.indices))) is EndOfStream:
            raise StopIteration
        return batch


class _TensorIterator(_LoaderIterator):
    def __next__(self) -> Any:
        rows = next(self.indices)
        return [gather_rows(tensor, rows) for tensor in self.loader.dataset.tensors]


class _WorkerIterator(_LoaderIterator):
    """Assigns batches to workers round-robin, so neither their order nor their random numbers depend on timing."""

    pool: WorkerPool

    def __init__(self, loader: DataLoader[Any], base_seed: int, pool: WorkerPool | None = None) -> None:
        super().__init__(loader, iter(loader._get_index_sampler()))
        self.pending: deque[tuple[int, Any]] = deque()  # (worker id, indices), oldest first
        for position, indices in enumerate(islice(self.indices, loader.prefetch_factor * loader.num_workers)):
            self.pending.append((position % loader.num_workers, indices))
        self._start_workers(base_seed, pool)

    def _start_workers(self, base_seed: int, pool: WorkerPool | None = None) -> None:
        loader = self.loader
        self.pool = pool or WorkerPool(
            self.fetcher, loader.worker_init_fn, loader.num_workers, base_seed, loader.multiprocessing_context
        )
        loader._persistent_pool = self.pool if loader.persistent_workers else None
        with self.pool.close_on_error():
            self.pool.start_epoch()
            self.epoch = self.pool.epoch
            for task in self.pending:
                self.pool.submit_task(*task)

    def __next__(self) -> Any:
        if self.pending and self.epoch != self.pool.epoch:
            raise RuntimeError("with persistent_workers=True, only the latest iterator of a DataLoader can be used")
        if self.pending and not self.pool.close.alive:  # the caller has handled an error, and continues
            if isinstance(self.loader.dataset, IterableDataset):
                self.pending.clear()
                raise RuntimeError("the workers of an IterableDataset cannot resume after an error; start a new epoch")
            self._start_workers(self.pool.base_seed + self.loader.num_workers)
        with self.pool.close_on_error():
            batch = self._receive_batch()
        if not self.pending and not self.loader.persistent_workers:
            self.pool.close()
        if batch is EndOfStream:
            raise StopIteration
        return batch

    def _receive_batch(self) -> Any:
        while self.pending:
            worker_id, _ = self.pending[0]
            try:
                batch = self.pool.receive_result(worker_id, self.loader.timeout or None)
            except Exception:  # this batch is skipped, whereas one that Ctrl-C interrupts is loaded again
                self._advance_worker(worker_id)
                raise
            if batch is not EndOfStream:
                self._advance_worker(worker_id)
                return batch
            self.pending.popleft()
        return EndOfStream

    def _advance_worker(self, worker_id: int) -> None:
        self.pending.popleft()
        for indices in islice(self.indices, 1):
            self.pending.append((worker_id, indices))
            self.pool.submit_task(worker_id, indices)
