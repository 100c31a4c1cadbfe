"""Batches of sequences of different lengths, padded to one length or packed for a recurrent layer."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import autograd_core as ag
from autograd_core import Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """A batch of sequences without padding, in order of time step and, within a step, of decreasing length.

    Attributes:
        data: Shape (sum of the lengths, ...).
        batch_sizes: The number of sequences at each time step, on the CPU.
        sorted_indices: The batch index of each sequence in order of decreasing length, or None if that is their order.
        unsorted_indices: The inverse permutation of `sorted_indices`, or None.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *targets: Any, **options: Any) -> "PackedSequence":
        """Convert `data` as `Tensor.to` does, and move the indices to its device."""
        data = self.data.to(*targets, **options)
        return PackedSequence(data, self.batch_sizes, *(x if x is None else x.to(data.device) for x in self[2:]))


def _compute_padded_rows(batch_sizes: np.ndarray, order: np.ndarray, step_count: int, batch_first: bool) -> np.ndarray:
    """Return the row of each packed element in the padded batch, whose first two dimensions are flattened."""
    steps, ranks = np.nonzero(np.arange(len(order)) < batch_sizes[:, None])
    return order[ranks] * step_count + steps if batch_first else steps * len(order) + order[ranks]


def pad_sequence(
    sequences: Iterable[Any], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences of shape (length, ...) into (max length, N, ...), or (N, max length, ...) if `batch_first`.

    Example:
        >>> nn.utils.rnn.pad_sequence([ag.tensor([1, 2]), ag.tensor([3])], batch_first=True).tolist()
        [[1, 2], [3, 0]]
    """
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}")
    if not (tensors := [ag.as_tensor(sequence) for sequence in sequences]):
        raise ValueError("pad_sequence: sequences is empty")
    lengths = np.array([len(x) for x in tensors])[:, None]
    rows = ag.cat([*tensors, tensors[0].new_full((1, *tensors[0].shape[1:]), padding_value)]).to(tensors[0].dtype)
    steps = np.arange(lengths.max()) - (lengths.max() - lengths) * (padding_side == "left")
    indices = np.where((steps >= 0) & (steps < lengths), lengths.cumsum(0) - lengths + steps, len(rows) - 1)
    indices = indices if batch_first else indices.T
    return rows.index_select(0, indices.ravel()).unflatten(0, indices.shape)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    """Return the sequences of a padded batch, each cut to its length; the inverse of `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [x[:length] for x, length in zip(sequences, ag.as_tensor(lengths).tolist(), strict=True)]


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Remove the padding from a batch, so that a recurrent layer stops at the end of each sequence.

    Args:
        input: Shape (steps, N, ...), or (N, steps, ...) if `batch_first` is true.
        lengths: The length of each of the N sequences.
        enforce_sorted: Whether `lengths` must be in decreasing order. Otherwise the sequences are sorted.

    Example:
        >>> packed = nn.utils.rnn.pack_padded_sequence(ag.tensor([[1, 3], [2, 0]]), [2, 1])
        >>> packed.data.tolist(), packed.batch_sizes.tolist()
        ([1, 3, 2], [2, 1])
    """
    x = ag.as_tensor(input)
    lengths = np.array(lengths.tolist() if isinstance(lengths, Tensor) else [int(n) for n in lengths], int)
    if x.ndim < 2 or lengths.shape != (x.shape[not batch_first],) or not len(lengths):
        raise ag.ShapeError(
            f"pack_padded_sequence: lengths must have one element for each sequence of input, "
            f"got shapes {lengths.shape} and {x.shape} with {batch_first=}"
        )
    step_count = x.shape[batch_first]
    if lengths.min() < 1 or lengths.max() > step_count:
        raise ValueError(
            f"pack_padded_sequence: lengths must be from 1 to the {step_count} steps of input, "
            f"got values from {lengths.min()} to {lengths.max()}"
        )
    if enforce_sorted and (np.diff(lengths) > 0).any():
        raise ValueError(
            f"pack_padded_sequence: lengths must be in decreasing order, got {lengths}: pass enforce_sorted=False"
        )
    order = np.argsort(-lengths, kind="stable")
    batch_sizes = (lengths > np.arange(lengths.max())[:, None]).sum(1)
    data = x.flatten(0, 1).index_select(0, _compute_padded_rows(batch_sizes, order, step_count, batch_first))
    permutations = (
        () if enforce_sorted else (ag.tensor(p, dtype=ag.int64, device=x.device) for p in (order, np.argsort(order)))
    )
    return PackedSequence(data, ag.tensor(batch_sizes, dtype=ag.int64), *permutations)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the padded batch, with `total_length` steps if given, and the lengths; the inverse of packing."""
    data, batch_sizes = sequence.data, np.array(sequence.batch_sizes.tolist())
    step_count, batch_size = len(batch_sizes) if total_length is None else total_length, int(batch_sizes[0])
    if step_count < len(batch_sizes):
        raise ValueError(f"pad_packed_sequence: {total_length=} is less than the longest length, {len(batch_sizes)}")
    order = np.arange(batch_size) if sequence.sorted_indices is None else np.array(sequence.sorted_indices.tolist())
    indices = np.full(step_count * batch_size, len(data))  # the row of padding, which is appended below
    indices[_compute_padded_rows(batch_sizes, order, step_count, batch_first)] = np.arange(len(data))
    rows = ag.cat([data, data.new_full((1, *data.shape[1:]), padding_value)]).index_select(0, indices)
    lengths = (batch_sizes > np.argsort(order)[:, None]).sum(1, np.int64)
    return rows.unflatten(0, (batch_size, step_count) if batch_first else (step_count, batch_size)), ag.tensor(lengths)


def pack_sequence(sequences: Iterable[Any], enforce_sorted: bool = True) -> PackedSequence:
    """Pack sequences of shape (length, ...); see `pack_padded_sequence`."""
    sequences = list(sequences)
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Return the sequences of a packed batch; the inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
