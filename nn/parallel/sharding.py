"""How `fit` divides each batch among the ranks, so that together they take the same steps as a single process."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.data import DataLoader
from nn.losses.base import Loss
from nn.losses.classification import cross_entropy, nll_loss
from nn.module import Module
from nn.parallel import communicator
from nn.training.device_transfer import make_device_transfer


class Shard(NamedTuple):
    """One rank's part of a batch."""

    x: Any
    y: Tensor
    batch_y: Tensor  # the targets of the whole batch
    weight: Tensor | None = None  # the mean over the ranks of weight * loss is the whole batch's loss
    shard_count: int = 1  # the number of ranks that the batch is divided among


def get_loss_options(loss: Callable[..., Tensor]) -> dict[str, Any]:
    """Return the attributes of one of nn's loss modules, or the keywords of a `partial`."""
    return vars(loss) if isinstance(loss, Loss) else getattr(loss, "keywords", {})


def get_loss_function(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the function that one of nn's loss modules, or a `partial`, calls."""
    return type(loss).function if isinstance(loss, Loss) else getattr(loss, "func", loss)


class TermCounter:
    """Computes the denominator of a mean loss: the sample count, or the total weight of the labels not ignored."""

    def __init__(self, loss: Callable[..., Tensor]) -> None:
        options = get_loss_options(loss)
        self.takes_labels = get_loss_function(loss) in (cross_entropy, nll_loss)
        self.is_sum, self.ignored_label = options.get("reduction") == "sum", options.get("ignore_index", -100)
        weights = options.get("weight") if self.takes_labels else None
        self.class_weights = None if weights is None else ag.as_tensor(weights).double().snapshot().numpy()

    def has_labels(self, output: Any, y: Tensor) -> bool:
        return getattr(output, "shape", y.shape) != y.shape and (self.takes_labels or y.dtype.kind == "i")

    def count_terms(self, y: Tensor, has_labels: bool) -> np.ndarray:
        """Return each target's contribution to the denominator."""
        if not has_labels:
            return np.ones(len(y))
        labels = y.snapshot().numpy().astype(np.int64, copy=False)
        counted = labels != self.ignored_label
        return counted if self.class_weights is None else counted * self.class_weights.take(labels, mode="clip")


def _slice_rows(x: Any, rows: slice, sample_count: int) -> Any:
    if isinstance(x, Mapping):
        return {key: _slice_rows(part, rows, sample_count) for key, part in x.items()}
    if isinstance(x, tuple | list) and x and isinstance(x[0], Tensor | np.ndarray | Mapping | tuple | list):
        return [_slice_rows(part, rows, sample_count) for part in x]
    if len(x) != sample_count:
        raise ag.ShapeError(
            f"cannot shard the batch: each input must have one row per target ({sample_count}), got {len(x)} rows"
        )
    return x[rows]


def _broadcast_rng_states(batches: DataLoader) -> list[Tensor]:
    """Copy rank 0's random generator states to every rank, and return them."""
    states = communicator.broadcast_object([ag.get_rng_state(), batches.generator and batches.generator.get_state()])
    _restore_rng_states(batches, states)
    return states


def _restore_rng_states(batches: DataLoader, states: list[Tensor]) -> None:
    ag.set_rng_state(states[0])
    if batches.generator is not None:
        batches.generator.set_state(states[1])


def iterate_in_shared_order(batches: DataLoader) -> Iterator[Any]:
    """Iterate over the same batches on every rank, in the order that rank 0 would use in a single process."""
    _broadcast_rng_states(batches)
    iterator = iter(batches)
    _, y = first = next(iterator)
    communicator.check_equal_across_ranks(
        [(len(batches), len(batches.dataset), zlib.crc32(ag.as_tensor(y).snapshot().numpy().tobytes()))],
        "have different data: (batch count, sample count, CRC-32 of the first batch's targets) is {first} and {other}. "
        "Pass the full dataset on every rank, and call ag.manual_seed before generating or "
        "splitting it randomly. To train a separate model on each rank, pass parallel=False",
    )
    if communicator.rank():  # otherwise all ranks would draw the same dropout masks
        ag.manual_seed(int(ag.randint(2**31, (1,))) + communicator.rank())
    return chain([first], iterator)


def iterate_round_robin(batches: DataLoader) -> Iterator[Any]:
    """Iterate over this rank's batches, distributed round-robin and not sharded, for evaluation."""
    return islice(iterate_in_shared_order(batches), communicator.rank(), None, communicator.world_size())


class Sharder:
    """An iterable of this rank's shards, each with at least `min_shard_size` samples.

    Construction runs `model` on one batch, so it must be in eval mode.
    """

    def __init__(self, model: Module, batches: DataLoader, loss: Callable[..., Tensor], min_shard_size: int) -> None:
        self.batches, self.min_shard_size, self.counter = batches, min_shard_size, TermCounter(loss)
        states = _broadcast_rng_states(batches)
        x, y = make_device_transfer(model)(next(iter(batches)))
        output = model(x)  # initializes lazy layers
        self.has_labels = self.counter.has_labels(output, y)
        if not (self.counter.takes_labels or isinstance(loss, Loss)):
            self._validate_sharded_loss(lambda x, y: loss(model(x), y).item(), x, y)
        _restore_rng_states(batches, states)

    def __iter__(self) -> Iterator[Shard]:
        return (self._make_shard(x, y, communicator.rank()) for x, y in iterate_in_shared_order(self.batches))

    def _make_shard(self, x: Any, y: Tensor, rank: int) -> Shard:
        sample_count, world_size = len(y), communicator.world_size()
        if sample_count < self.min_shard_size * world_size:  # too few samples to shard, so every rank uses them all
            return Shard(x, y, y)
        rows = slice(sample_count * rank // world_size, sample_count * (rank + 1) // world_size)
        if self.counter.is_sum:
            fraction = 1.0
        else:
            terms = self.counter.count_terms(y, self.has_labels)
            fraction = terms[rows].sum() / (terms.sum() or 1)
        return Shard(
            _slice_rows(x, rows, sample_count),
            y[rows],
            y,
            ag.tensor(fraction * world_size, dtype=ag.float64),
            world_size,
        )

    def _validate_sharded_loss(self, compute_loss: Callable[[Any, Tensor], float], x: Any, y: Tensor) -> None:
        batch_loss = compute_loss(x, y)
        if compute_loss(x, y) != batch_loss:  # a random loss, or NaN, cannot be checked
            return
        shards = [self._make_shard(x, y, rank) for rank in range(communicator.world_size())]
        sharded_loss = np.mean([compute_loss(s.x, s.y) * (1 if s.weight is None else s.weight.item()) for s in shards])
        if not math.isclose(sharded_loss, batch_loss, rel_tol=1e-4, abs_tol=1e-6):
            raise ValueError(
                f"loss is {batch_loss:.6g} on a full batch, but {sharded_loss:.6g} when it is sharded. "
                "Make it a mean over the samples, use one of nn's loss classes, "
                "or write the training loop with nn.parallel.DataParallel"
            )
