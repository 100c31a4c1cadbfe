"""Variables, branches and loops."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from autograd_core.backends.cpu.builder.function import current_function, get_builder, get_lane_count
from autograd_core.backends.cpu.builder.values import Int, LaneCount, as_int, as_vec, minimum


class Variable:
    """A mutable Int, Vec or Pointer. It is a stack slot that LLVM promotes to a register."""

    def __init__(self, initial: Any) -> None:
        initial = as_int(initial) if type(initial) is int else as_vec(initial) if type(initial) is float else initial
        self._wrap_value, self._type = initial.wrap_value, initial.ir.type
        self._slot = current_function.get().entry_builder.alloca(self._type)
        self.value = initial

    @property
    def value(self) -> Any:
        return self._wrap_value(get_builder().load(self._slot, typ=self._type))

    @value.setter
    def value(self, new_value: Any) -> None:
        get_builder().store(as_int(new_value).ir if type(new_value) is int else new_value.ir, self._slot)


@contextmanager
def emit_if(condition: Int) -> Iterator[None]:
    with get_builder().if_then(condition.ir):
        yield


def emit_if_else(condition: Int, likely: bool | None = None) -> Iterator[bool]:
    """Emit the body twice, yielding True for the `then` branch and False for the `else` branch.

    `likely` sets the branch weights. Without them, LLVM's register allocator favors the most deeply nested loops, even
    in a cold branch.
    """
    with get_builder().if_else(condition.ir, likely) as branches:
        for branch, is_true in zip(branches, (True, False)):
            with branch:
                yield is_true


@contextmanager
def emit_while(condition: Callable[[], Int]) -> Iterator[None]:
    header_block, body_block, exit_block = (get_builder().append_basic_block() for _ in range(3))
    get_builder().branch(header_block)
    get_builder().position_at_end(header_block)
    get_builder().cbranch(condition().ir, body_block, exit_block)
    get_builder().position_at_end(body_block)
    yield
    get_builder().branch(header_block)
    get_builder().position_at_end(exit_block)


def emit_loop(start: Int | int, stop: Int | int | None = None, step: Int | int = 1) -> Iterator[Int]:
    """Emit a run-time loop over `range(start, stop, step)`, and yield its induction variable."""
    first, end = (0, start) if stop is None else (start, stop)
    counter = Variable(as_int(first))
    with emit_while(lambda: counter.value < end):
        index = counter.value
        yield index
        counter.value = index + step


def emit_nested_loops(*trip_counts: Int | int) -> Iterator[tuple[Any, ...]]:
    """Emit one loop per trip count. The loops are unrolled if all the counts are compile-time constants."""
    if all(type(trip_count) is int for trip_count in trip_counts):
        yield from itertools.product(*map(range, trip_counts))  # type: ignore[arg-type]
    else:
        for index in emit_loop(trip_counts[0]):
            for inner_indices in emit_nested_loops(*trip_counts[1:]):
                yield (index, *inner_indices)


def emit_vector_loop(start: Int | int, stop: Int | int) -> Iterator[tuple[Int, LaneCount]]:
    """Yield (offset, active lane count) for each vector from `start` to `stop`.

    The body is emitted twice: for the full vectors, and for the masked tail.
    """
    tail_start = stop - (as_int(stop) - start) % get_lane_count()
    for offset in emit_loop(start, tail_start, get_lane_count()):
        yield offset, None
    with emit_if(tail_start < stop):
        yield tail_start, stop - tail_start


def emit_overlapping_vector_loop(width: Int) -> Iterator[tuple[Int, LaneCount]]:
    """Like `emit_vector_loop`, for an idempotent body: the last vector overlaps, because masked stores are slow."""
    for has_full_vector in emit_if_else(width >= get_lane_count()):
        if has_full_vector:
            for offset in emit_loop(0, width, get_lane_count()):
                yield minimum(offset, width - get_lane_count()), None
        else:
            yield as_int(0), width


class Chunk(Int):
    """The index of the running chunk, in `range(chunk_count)`."""

    def __init__(self, index: ir.Value, chunk_count: Int) -> None:
        self.ir, self.chunk_count = index, chunk_count

    def get_bounds(self, item_count: Int) -> tuple[Int, Int]:
        """Return the start and stop of this chunk's part of `range(item_count)`."""
        return item_count * self // self.chunk_count, item_count * (self + 1) // self.chunk_count

    def emit_loop(self, item_count: Int) -> Iterator[Int]:
        """Emit a loop over this chunk's part of `range(item_count)`."""
        return emit_loop(*self.get_bounds(item_count))
