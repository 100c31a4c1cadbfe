"""What the templates share: the C helpers, and the loop that computes and stores a job's pointwise members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from autograd_core.backends.cuda.nodes import C_TYPES, Node
from autograd_core.backends.cuda.schedule import Job
from autograd_core.backends.cuda.writer import Writer

PRELUDE = """\
template <class T> struct __align__(16) Vector { T lane[4]; };
__device__ inline unsigned smaller(unsigned a, unsigned b) { return a < b ? a : b; }
__device__ inline unsigned clamp_index(long long index, unsigned size) {
  index += index < 0 ? size : 0;
  return (unsigned long long)index < size ? index : 0;
}
__device__ inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T> __device__ inline T multiply_add(T a, T b, T c) { return a * b + c; }
"""


class Resources(NamedTuple):
    block_count: int
    shared_bytes: int = 0


def write_results(
    writer: Writer, job: Job, members: Sequence[Node], count: int, declare_position: Callable[[], str]
) -> None:
    """Compute `count` elements of each member, and then store the results, so that the loads overlap.

    `declare_position` declares the variables of element `item`, clamped to the array, and returns the condition that
    no clamping was needed.
    """
    results = {node: writer.make_name() for node in members if node in job.results}
    if not results:
        return
    for node, name in results.items():
        writer.emit(f"{C_TYPES[node.dtype]} {name}[{count}]; unsigned {name}_at[{count}]; bool {name}_if[{count}];")
    with writer.open_unrolled_loop("item", count):
        is_valid = writer.assign("bool", declare_position())
        for node, name in results.items():
            unless = job.results[node]
            condition = is_valid if unless is None else f"{is_valid} && !{writer.load(unless, ())}"
            value, position = writer.load_member(node), writer.format_index(job.members[node])
            writer.emit(f"{name}[item] = {value}; {name}_at[item] = {position}; {name}_if[item] = {condition};")
    with writer.open_unrolled_loop("item", count):
        for node, name in results.items():
            writer.emit(f"if ({name}_if[item]) {writer.get_operand(node)}[{name}_at[item]] = {name}[item];")


def declare_clamped(writer: Writer, name: str, expression: str, size: int) -> str:
    """Declare `name` as the expression, or the last index if that is too large. Return the in-range condition."""
    limit = writer.format_size(size)
    writer.emit(f"const unsigned {name} = smaller({expression}, {limit} - 1);")
    return f"{expression} < {limit}"
