"""The GEMM microkernel: a micro-tile of the result that stays in registers during the loop over k."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core.backends.cpu.builder import (
    Int,
    LaneCount,
    Pointer,
    Variable,
    Vec,
    ceil_div,
    emit_loop,
    fma,
    get_lane_count,
    minimum,
    round_up,
)
from autograd_core.backends.cpu.runtime.launch import count_lanes
from autograd_core.backends.cpu.runtime.target import get_host_target


class MicroTile:
    """`mr` × `nr_vectors` vector accumulators, initialized to zero."""

    def __init__(self, mr: int, nr_vectors: int) -> None:
        self.accumulators = [[Variable(0.0) for _ in range(nr_vectors)] for _ in range(mr)]

    def add_outer_product(self, column: Any, row: Sequence[Vec]) -> None:
        """Apply a rank-1 update. `column` yields one element per tile row, broadcast to every lane."""
        for row_accumulators, a in zip(self.accumulators, column, strict=True):
            for accumulator, b in zip(row_accumulators, row, strict=True):
                accumulator.value = fma(a, b, accumulator.value)

    def add_rows(self, rows: Sequence[Pointer], count: LaneCount = None) -> None:
        """Add the values in memory at `rows` to the accumulators."""
        for row_accumulators, row in zip(self.accumulators, rows, strict=True):
            for j, accumulator in enumerate(row_accumulators):
                accumulator.value = accumulator.value + row.load(j * get_lane_count(), count)

    def store(self, rows: Sequence[Pointer], count: LaneCount = None) -> None:
        """Store the rows in reverse order, so that rows beyond the end of a matrix may alias its last row."""
        for row_accumulators, row in zip(self.accumulators[::-1], rows[::-1], strict=True):
            for j, accumulator in enumerate(row_accumulators):
                row.store(j * get_lane_count(), accumulator.value, count)

    def iterate_edge_vectors(self, row_count: Int, column_count: Int) -> Iterator[tuple[Int, Int, LaneCount, Vec]]:
        """Yield (row, column, lane count, value) for each vector of a partial tile.

        This emits loops instead of unrolled code, to reduce compile time.
        """
        mr, nr = len(self.accumulators), len(self.accumulators[0]) * get_lane_count()
        spilled = Pointer.allocate_stack(mr * nr)
        self.store([spilled + row * nr for row in range(mr)])
        for column in emit_loop(0, minimum(column_count, nr), get_lane_count()):
            for row in emit_loop(minimum(row_count, mr)):
                yield row, column, column_count - column, spilled.load(row * nr + column)

    def __getitem__(self, index: tuple[int, int]) -> Vec:
        return self.accumulators[index[0]][index[1]].value


@lru_cache(maxsize=1024)
def choose_tile_shape(n: int, dtype: np.dtype[Any]) -> tuple[int, int]:
    """Return (mr, nr_vectors) for `n` columns: the width with the lowest padded cost, and the largest mr for it."""
    vector_count = ceil_div(n, count_lanes(dtype))
    # A narrow tile needs more loads per FMA, so each of its vectors costs more.
    costs = {4: 1.0, 3: 1.02, 2: 1.1, 1: 1.5} if get_host_target().register_count == 32 else {2: 1.0, 3: 1.02, 1: 1.5}
    nr_vectors = min(costs, key=lambda candidate: round_up(vector_count, candidate) * costs[candidate])
    return get_max_mr(nr_vectors), nr_vectors


def get_max_mr(nr_vectors: int) -> int:
    """Return the largest mr that leaves enough registers for the operands."""
    return min(8, get_host_target().register_count * 3 // 4 // nr_vectors)
