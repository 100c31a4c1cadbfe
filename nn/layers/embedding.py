"""Lookup tables of learnable vectors."""

from typing import Any, Self

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn import init
from nn.module import Module, Parameter


def embedding(
    input: Any,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Look up the rows of `weight` at the integer indices in `input`; `Embedding` documents the other arguments.

    Shape:
        input (...), weight (num_embeddings, embedding_dim) -> (..., embedding_dim).

    Example:
        >>> F.embedding(ag.tensor([1, 0]), ag.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
        [[3.0, 4.0], [1.0, 2.0]]
    """
    index = ag.as_tensor(input)
    if max_norm is not None:
        with ag.no_grad():
            norms = (rows := ag.embedding(index, weight)).norm(norm_type, -1, keepdim=True)
            weight[index] = rows * ag.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    rows = ag.embedding(index, weight)
    if scale_grad_by_freq:
        counts = rows.new_zeros(len(weight)).index_add(0, index.flatten(), rows.new_ones(index.numel()))[index]
        rows = rows.detach() + (rows - rows.detach()) / counts.unsqueeze(-1)
    if padding_idx is None:
        return rows
    return ag.where((index == range(len(weight))[padding_idx]).unsqueeze(-1), rows.detach(), rows)


def _compute_bag_sizes(index_count: int, offsets: Any, include_last_offset: bool) -> np.ndarray:
    bounds: Any = [] if offsets is None else np.array(ag.as_tensor(offsets).cpu())
    if np.ndim(bounds) != 1 or len(bounds) <= include_last_offset:
        raise ValueError(f"embedding_bag: a 1-d input requires a non-empty 1-d offsets, got {offsets=}")
    sizes = np.concatenate([bounds[1:], [index_count]]) - bounds
    if bounds[0] != 0 or sizes.min() < 0:
        raise ValueError(
            f"embedding_bag: offsets must increase from 0 to at most len(input) = {index_count}, got {bounds}"
        )
    if include_last_offset and sizes[-1]:
        raise ValueError(
            f"embedding_bag: include_last_offset=True requires offsets[-1] = {index_count}, got {bounds[-1]}"
        )
    return sizes[:-1] if include_last_offset else sizes


def _maximize_bags(table: Tensor, row_indices: np.ndarray, bag_sizes: np.ndarray) -> Tensor:
    """Return each bag's columnwise maximum, or zeros if it is empty. The first of equal maxima gets the gradient."""
    values, sizes = np.array(table.detach()[row_indices].cpu()), bag_sizes[bag_sizes > 0]
    starts = sizes.cumsum() - sizes
    is_maximum = (values == np.maximum.reduceat(values, starts).repeat(sizes, 0)) | np.isnan(values)
    positions = np.minimum.reduceat(np.where(is_maximum, np.arange(len(values))[:, None], len(values)), starts)
    maxima = table.gather(0, ag.tensor(row_indices[positions], device=table.device))
    if len(sizes) == len(bag_sizes):
        return maxima
    bag_indices = ag.tensor(bag_sizes.nonzero()[0], device=table.device)
    return table.new_zeros((len(bag_sizes), table.shape[1])).index_add(0, bag_indices, maxima)


def _reduce_ragged_bags(
    table: Tensor,
    row_indices: np.ndarray,
    bag_sizes: np.ndarray,
    is_included: np.ndarray | None,
    factors: Tensor | None,
    mode: str,
) -> Tensor:
    """Reduce consecutive bags of the rows `row_indices` of `table`. A sum is a product with a sparse matrix."""
    bag_indices = np.arange(len(bag_sizes)).repeat(bag_sizes)
    if is_included is not None:
        row_indices, bag_indices = row_indices[is_included], bag_indices[is_included]
        bag_sizes = np.bincount(bag_indices, minlength=len(bag_sizes))
        factors = None if factors is None else factors[ag.tensor(is_included, device=table.device)]
    if mode == "max":
        return _maximize_bags(table, row_indices, bag_sizes)
    if factors is None:
        constants = 1 / bag_sizes[bag_indices] if mode == "mean" else np.ones(len(bag_indices))
        factors = ag.tensor(constants, dtype=table.dtype, device=table.device)
    return blocks.sum_rows(table, bag_indices, row_indices, factors, len(bag_sizes))


def embedding_bag(
    input: Any,
    weight: Tensor,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Look up bags of rows of `weight`, and reduce each bag to one vector; `EmbeddingBag` documents the arguments."""
    index = ag.as_tensor(input)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', got {mode=}")
    if weight.ndim != 2:
        raise ag.ShapeError(f"embedding_bag: weight must be 2-d, got shape {weight.shape}")
    if index.numel() and index.dtype.kind not in "iu":
        raise TypeError(f"embedding_bag: input must contain integers, not {index.dtype}; convert it with .long()")
    if not weight.is_floating_point():
        raise TypeError(f"embedding_bag: weight must be floating-point, not {weight.dtype}; convert it with .float()")
    if index.ndim not in (1, 2) or (index.ndim == 2 and offsets is not None):
        raise ag.ShapeError(f"embedding_bag: input must be 1-d with offsets or 2-d without, got shape {index.shape}")
    factors = None if per_sample_weights is None else ag.as_tensor(per_sample_weights, dtype=weight.dtype)
    if factors is not None and (mode != "sum" or factors.shape != index.shape):
        raise ValueError(
            f"embedding_bag: per_sample_weights requires mode='sum' and the shape of input, {index.shape}, "
            f"got {mode=} and shape {factors.shape}"
        )
    options = None, max_norm, norm_type, scale_grad_by_freq
    if index.ndim == 2 and index.shape[1] and padding_idx is None:
        rows = embedding(index, weight, *options)
        rows = rows if factors is None else rows * factors.unsqueeze(-1)
        return rows.sum(1) if mode == "sum" else rows.mean(1) if mode == "mean" else rows.max(1)[0]
    ag.compiler.run_eagerly("the bags of embedding_bag have data-dependent sizes")
    if index.ndim == 1:
        bag_sizes = _compute_bag_sizes(len(index), offsets, include_last_offset)
    else:
        bag_sizes, index = np.full(len(index), index.shape[1]), index.flatten()
        factors = None if factors is None else factors.flatten()
    blocks.check_range(
        index, 0, len(weight) - 1, f"embedding_bag: input must be from 0 to {len(weight) - 1}", IndexError
    )
    table, row_indices = weight, np.array(index.cpu())  # `numpy()` would share memory, which slows every later op
    is_included = None if padding_idx is None else row_indices != range(len(weight))[padding_idx]
    if max_norm is not None or scale_grad_by_freq:
        table, row_indices = embedding(index, weight, *options), np.arange(len(index))
    return _reduce_ragged_bags(table, row_indices, bag_sizes, is_included, factors, mode)


class EmbeddingBase(Module):
    """The base class of layers whose `weight` has one row for each index."""

    def _create_weight(
        self, shape: tuple[int, int], padding_idx: int | None, weight: Any, device: Any, dtype: Any
    ) -> None:
        num_embeddings = shape[0]
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise IndexError(f"{type(self).__name__}: {padding_idx=} is out of range for {num_embeddings=}")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = padding_idx
        self.weight = Parameter(ag.empty(shape, dtype=dtype, device=device) if weight is None else weight)
        if weight is None:
            self.reset_parameters()
        elif self.weight.shape != shape:
            raise ag.ShapeError(f"{type(self).__name__}: _weight must have shape {shape}, got {self.weight.shape}")

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, **options: Any) -> Self:
        """Create a layer whose weight is the matrix `embeddings`, and is not trained if `freeze` is true."""
        if (weight := ag.as_floats(embeddings)).ndim != 2:
            raise ag.ShapeError(f"from_pretrained: embeddings must be 2-d, got shape {weight.shape}")
        return cls(*weight.shape, _weight=weight, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Sample `weight` from the standard normal distribution, and zero the row `padding_idx`."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.data[self.padding_idx])

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class Embedding(EmbeddingBase):
    """A lookup table that maps each integer index to a learnable vector, y = weight[index].

    Args:
        num_embeddings: The number of rows; indices range from 0 to num_embeddings - 1.
        embedding_dim: The size of each vector.
        padding_idx: An optional row that is initialized to zero and receives no gradient.
        max_norm: If given, each row that is looked up is first scaled, in place, to at most this norm.
        norm_type: The order of that norm.
        scale_grad_by_freq: Whether to divide each row's gradient by the number of its occurrences in the input.
        sparse: The gradient has the same values either way, and is always stored as a dense tensor.

    Shape:
        (...) -> (..., embedding_dim).

    Example:
        >>> table = nn.Embedding(10, 4)
        >>> table(ag.tensor([[1, 2, 9]])).shape
        (1, 3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = (
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
        )
        self._create_weight((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)
        self.weight.requires_grad = not _freeze

    def forward(self, input: Any) -> Tensor:
        return embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)


class EmbeddingBag(EmbeddingBase):
    """A lookup table that reduces each bag of indices to the sum, mean or maximum of their vectors.

    The arguments are those of `Embedding`, except for these.

    Args:
        mode: "sum", "mean" or "max". An empty bag gives zeros.
        include_last_offset: Whether `offsets` ends with an extra element, the length of the input.
        padding_idx: An optional index that is left out of every bag.

    Shape:
        input (B, L), or input (L,) with `offsets` (B,), the start of each bag -> (B, embedding_dim).
        `per_sample_weights`, with the shape of the input, scales each vector in the mode "sum".

    Example:
        >>> table = nn.EmbeddingBag.from_pretrained(ag.tensor([[1.0], [2.0], [4.0]]), mode="sum")
        >>> table(ag.tensor([0, 1, 2]), offsets=ag.tensor([0, 2])).tolist()
        [[3.0], [4.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Any = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = (
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
        )
        self.mode, self.include_last_offset = mode, include_last_offset
        self._create_weight((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )
