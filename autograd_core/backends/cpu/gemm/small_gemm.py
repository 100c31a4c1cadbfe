"""Single-threaded GEMM for use inside other kernels, on matrices that fit in one core's cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.builder import (
    Int,
    Pointer,
    Variable,
    as_int,
    ceil_div,
    emit_if,
    emit_loop,
    get_lane_count,
    minimum,
    round_up,
    select,
)
from autograd_core.backends.cpu.gemm.microkernel import MicroTile, get_max_mr
from autograd_core.backends.cpu.gemm.packing import pack_b
from autograd_core.backends.cpu.runtime.launch import Subroutine, count_lanes

NR_VECTORS = 2  # panel width of a PackedMatrix
MIN_MR = 4  # a tile with fewer rows is latency-bound and no faster
PREFETCH_COUNT = 2  # per step of k


class Matrix(NamedTuple):
    start: Pointer
    row_stride: Int
    column_stride: Int | int = 1

    def get_pointer(self, row: Int | int, column: Int | int = 0) -> Pointer:
        return self.start + (self.row_stride * row + self.column_stride * column)

    def slice_rows(self, row: Int) -> "Matrix":
        return self._replace(start=self.get_pointer(row))

    @property
    def T(self) -> "Matrix":
        return Matrix(self.start, as_int(self.column_stride), self.row_stride)


def get_workspace_size(m: int, k: int, n: int, dtype: np.dtype[Any]) -> int:
    """Return the number of elements that a PackedMatrix of k × n and its result of m × n occupy."""
    lane_count = count_lanes(dtype)
    return (round_up(k, lane_count) + m) * (round_up(n, NR_VECTORS * lane_count) + lane_count)


class Panels(NamedTuple):
    """A B operand whose columns are padded to whole panels of `nr_vectors` vectors.

    If `prefetch_offset` is not None, the operand at that offset is prefetched while this one is read.
    """

    start: Pointer
    row_stride: Int | int
    panel_stride: Int | int
    nr_vectors: int
    prefetch_offset: Int | None = None


def _compute_tile(
    a: Matrix, b: Panels, out: Matrix, rows: Sequence[Int | int], k: Int, should_accumulate: Int, prefetcher: Any
) -> None:
    """`prefetcher` is None, or a Variable with the next address to prefetch, and its increment."""
    sources = [a.get_pointer(row) for row in rows]
    targets = [out.get_pointer(row) for row in rows]
    tile = MicroTile(len(rows), b.nr_vectors)
    for p in emit_loop(k):
        b_row = [b.start.load(p * b.row_stride + j * get_lane_count()) for j in range(b.nr_vectors)]
        for cursor, step in [prefetcher] * PREFETCH_COUNT if prefetcher else ():
            cursor.value.prefetch(0)
            cursor.value += step
        tile.add_outer_product((source[p * a.column_stride] for source in sources), b_row)
    with emit_if(should_accumulate != 0):
        tile.add_rows(targets)
    tile.store(targets)


def _count_full_tile_rows(m: Int, mr: int) -> Int:
    """Return how many rows to cover with `mr`-row tiles: the maximum, or one tile fewer if that reduces padding."""
    max_rows = m - m % mr
    reduced_rows = max_rows - minimum(max_rows, mr)
    return select(
        reduced_rows + round_up(m - reduced_rows, MIN_MR) < max_rows + round_up(m - max_rows, MIN_MR),
        reduced_rows,
        max_rows,
    )


@Subroutine
def _run_small_gemm(
    a_start: Pointer, b_start: Pointer, out_start: Pointer, *sizes: Int, nr_vectors: int, should_prefetch: bool
) -> None:
    a_row_stride, a_column_stride, b_row_stride, b_panel_stride, out_row_stride, m, k, n, should_accumulate = sizes[:-1]
    a, mr = Matrix(a_start, a_row_stride, a_column_stride), get_max_mr(nr_vectors)
    tail_start = _count_full_tile_rows(m, mr) if mr > MIN_MR else 0
    for panel in emit_loop(ceil_div(n, nr_vectors * get_lane_count())):
        b = Panels(b_start + panel * b_panel_stride, b_row_stride, b_panel_stride, nr_vectors)
        step = ceil_div(b_row_stride, PREFETCH_COUNT * ceil_div(m, mr))  # all the tiles together cover one panel
        prefetcher = (Variable(b.start + sizes[-1]), step) if should_prefetch else None
        out = Matrix(out_start + panel * nr_vectors * get_lane_count(), out_row_stride)
        for i in emit_loop(0, tail_start, mr) if mr > MIN_MR else ():
            _compute_tile(a.slice_rows(i), b, out.slice_rows(i), range(mr), k, should_accumulate, prefetcher)
        for i in emit_loop(tail_start, m, MIN_MR):  # rows beyond m repeat the last row
            rows = [minimum(i + row, m - 1) for row in range(MIN_MR)]
            _compute_tile(a, b, out, rows, k, should_accumulate, prefetcher)


def emit_gemm(a: Matrix, b: Panels, out: Matrix, m: Int, k: Int, n: Int, should_accumulate: Int | int = 0) -> None:
    """Emit out = A B, or out += A B if `should_accumulate` is nonzero. Whole panels are read and written."""
    strides = a.row_stride, a.column_stride, b.row_stride, b.panel_stride, out.row_stride
    sizes = *strides, m, k, n, should_accumulate, 0 if b.prefetch_offset is None else b.prefetch_offset
    should_prefetch = b.prefetch_offset is not None
    _run_small_gemm(a.start, b.start, out.start, *sizes, nr_vectors=b.nr_vectors, should_prefetch=should_prefetch)


class PackedMatrix:
    """A B operand that is packed into `workspace` once, for several GEMMs. If `is_transposed`, `b` holds Bᵀ."""

    def __init__(self, workspace: Pointer, b: Matrix, k: Int, n: Int, is_transposed: bool) -> None:
        nr, padded_k = NR_VECTORS * get_lane_count(), round_up(k, get_lane_count())
        self.k, self.n = k, round_up(n, nr)
        self.panels = Panels(workspace, nr, nr * padded_k, NR_VECTORS)
        # Rows are padded to whole panels plus one vector, so that a column does not map to a single cache set.
        self.result = Matrix(workspace + self.n * padded_k, self.n + get_lane_count())
        pack_b(workspace, b.start, b.row_stride, k, n, nr, is_transposed=is_transposed)

    def multiply(self, a: Matrix, m: Int) -> Matrix:
        """Return A B. The next call overwrites the result."""
        emit_gemm(a, self.panels, self.result, m, self.k, self.n)
        return self.result
