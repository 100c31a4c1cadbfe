"""The graph that lazy arrays build. A node describes each element of an array as a function of its index."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_core.backends.cuda.symbolic import Index, Indices, make_variable, ravel_index, unravel_index

if TYPE_CHECKING:
    from autograd_core.backends.cuda.writer import Writer

Shape = tuple[int, ...]
DType = np.dtype[Any]
BLOCK_SIZE = 256  # threads; the same for every job, so that any jobs can share a launch
MAX_ARRAY_SIZE = 2**31 - 2**16  # elements; indices have 32 bits, and the last block may run past the end
C_TYPES: dict[DType, str] = {
    np.dtype(code): name
    for code, name in zip("fd?Bbhi", ("float", "double", "bool", "unsigned char", "signed char", "short", "int"))
} | {np.dtype(np.int64): "long long"}


@dataclass(eq=False, repr=False)
class Node:
    """Raises NotImplementedError for an array that generated kernels do not support; CuPy then runs the op."""

    shape: Shape
    dtype: DType
    sources: tuple[Node, ...]
    sequence_number: int = field(default_factory=itertools.count().__next__, kw_only=True)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)
        if self.dtype not in C_TYPES:
            raise NotImplementedError(f"generated kernels do not support dtype={self.dtype}")
        if not 0 < self.size <= MAX_ARRAY_SIZE:
            raise NotImplementedError(
                f"generated kernels require 1 to {MAX_ARRAY_SIZE} elements, got shape={self.shape}"
            )
        self.reads_memory: bool = type(self) is Input or any(source.reads_memory for source in self.sources)

    def get_positions(self) -> dict[int, Index]:
        """By array size, the flat index that a thread of this node's job computes. Other nodes can join it there."""
        return {}

    def load_sources(self, writer: Writer) -> None:
        """Read the sources as the job does, for the scheduler to find its dependencies."""
        for source in self.sources:
            writer.load(source, unravel_index(make_variable("anywhere", source.size + 1), source.shape))


@dataclass(eq=False, repr=False)
class Input(Node):
    """An array in memory. `strides` count elements, and None is row-major. `constant` holds a constant's values."""

    strides: Shape | None = None
    constant: np.ndarray | None = None


class Number(Input):
    """A float64 or int64 that is passed by value."""


@dataclass(eq=False, repr=False)
class Pointwise(Node):
    """`compute(writer, index)` returns the C expression for one element."""

    compute: Callable[[Writer, Indices], str]
    name: str = ""  # empty for a view, which only selects elements
    cost: int = 1  # roughly in instructions
    repeats_reads: bool = False  # whether an element of a smaller source is read many times

    def get_positions(self) -> dict[int, Index]:
        return {self.size: make_variable("element", self.size)}


@dataclass(eq=False, repr=False)
class Reduction(Node):
    """Combines its source along `axes`. A row is the set of elements that give one result."""

    ufunc: np.ufunc
    axes: Shape
    identity: float

    @property
    def source_index(self) -> Indices:
        shape = self.sources[0].shape
        kept = [axis for axis in range(len(shape)) if axis not in self.axes]
        indices: dict[int, Index] = {}
        for name, axes in ("row", kept), ("column", self.axes):
            sizes = [shape[axis] for axis in axes]
            indices |= zip(axes, unravel_index(make_variable(name, math.prod(sizes)), sizes))
        return tuple(indices[axis] for axis in range(len(shape)))

    def get_positions(self) -> dict[int, Index]:
        (source,) = self.sources
        return {self.size: make_variable("row", self.size), source.size: ravel_index(self.source_index, source.shape)}

    def load_sources(self, writer: Writer) -> None:
        writer.load(self.sources[0], self.source_index)


class Tiling(NamedTuple):
    """A block computes m × n outputs, k terms at a time, and a thread has `thread_m` × 4 accumulators.

    The sum is cut into `split_count` parts of `split_k` terms, which different blocks compute.
    """

    m: int
    n: int
    k: int
    thread_m: int
    split_count: int
    split_k: int

    @property
    def slice_count(self) -> int:
        """The threads of a block that share an output, and take its terms in turn."""
        return BLOCK_SIZE * self.thread_m * 4 // (self.m * self.n)


class Factor(NamedTuple):
    """An operand of a Contraction. `load(writer, batch, outer, k)` returns an element; outer is m or n."""

    source: Node
    load: Callable[[Writer, Index, Index, Index], str]
    is_k_major: bool  # whether consecutive k are adjacent in memory


@dataclass(eq=False, repr=False)
class Contraction(Node):
    """out[split, *locate(batch, m, n)] = Σₖ a(batch, m, k) · b(batch, n, k). `sizes` is (batches, m, n, k)."""

    factors: tuple[Factor, Factor]
    sizes: Shape
    locate: Callable[[Index, Index, Index], Indices]
    tiling: Tiling
    name: str

    def get_positions(self) -> dict[int, Index]:
        index = self.locate(*map(make_variable, ("batch", "m", "n"), self.sizes))
        return {self.size: ravel_index((make_variable("split", self.tiling.split_count), *index), self.shape)}

    def load_sources(self, writer: Writer) -> None:
        batch, m, n, k = map(make_variable, ("any_batch", "any_m", "any_n", "k"), self.sizes)
        for factor, outer in zip(self.factors, (m, n)):
            factor.load(writer, batch, outer, k)


@dataclass(eq=False, repr=False)
class LibraryProduct(Node):
    """A batch of matrix products for cuBLAS. The sources are stored row-major, each transposed or not."""

    is_transposed: tuple[bool, bool]


@dataclass(eq=False, repr=False)
class ScatterAdd(Node):
    """Adds sources[1] into the memory of sources[0], each element at `locate(writer, its index)`."""

    locate: Callable[[Writer, Indices], Indices]


@dataclass(eq=False, repr=False)
class Recurrence(Node):
    """out[t] = step(out[t - 1], out[t - 1, :, :depth] @ matrix, *sequences[t]), of shape (steps, batch, width).

    The sources are the zero-padded matrix, the state before the first step, and the sequences. `step` takes each
    operand as a list of pieces of `unit_count` columns, and is elementwise in the units.
    """

    step: Callable[..., Sequence[Any]]
    unit_count: int
    depth: int
    product_width: int


def sort_topologically(roots: Iterable[Node]) -> list[Node]:
    """Return the roots and their ancestors in order of creation."""
    seen = set(stack := list(roots))
    while stack:
        for source in stack.pop().sources:
            if source not in seen:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=lambda node: node.sequence_number)


def copy_node(node: Node) -> Pointwise:
    return Pointwise(node.shape, node.dtype, (node,), lambda writer, index: writer.load(node, index))


def round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
