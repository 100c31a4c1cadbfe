"""Elementwise jobs, reductions and scatters."""

from __future__ import annotations

from functools import partial
from typing import Any

from autograd_core.backends.cuda.lowering.reductions import SATURATING_THREAD_COUNT, count_lanes, is_strided_reduction
from autograd_core.backends.cuda.nodes import BLOCK_SIZE, C_TYPES, Reduction
from autograd_core.backends.cuda.scalar_ops import get_expression
from autograd_core.backends.cuda.schedule import Job
from autograd_core.backends.cuda.symbolic import make_variable, ravel_index, unravel_index
from autograd_core.backends.cuda.templates.common import Resources, declare_clamped, write_results
from autograd_core.backends.cuda.writer import Writer

WARP_SIZE = 32


def write_elementwise(writer: Writer, job: Job) -> Resources:
    size = job.leader.size
    count = 4 if size >= SATURATING_THREAD_COUNT // 2 else 1
    element = f"(block * {count} + item) * {BLOCK_SIZE} + thread"
    write_results(writer, job, list(job.members), count, partial(declare_clamped, writer, "element", element, size))
    return Resources(-(-size // (count * BLOCK_SIZE)))


def write_scatter(writer: Writer, job: Job) -> Resources:
    node: Any = job.leader
    terms = node.sources[1]
    writer.emit(f"const unsigned element = block * {BLOCK_SIZE} + thread;")
    with writer.open_block(f"if (element < {writer.format_size(terms.size)})"):
        index = unravel_index(make_variable("element", terms.size), terms.shape)
        value, offset = writer.load(terms, index), ravel_index(node.locate(writer, index), node.shape)
        c_type = C_TYPES[node.dtype].replace("long long", "unsigned long long")  # sums wrap around alike
        writer.emit(f"atomicAdd(({c_type}*){writer.get_operand(node)} + {writer.format_index(offset)}, {value});")
    return Resources(-(-terms.size // BLOCK_SIZE))


def write_reduction(writer: Writer, job: Job) -> Resources:
    """A group of lanes takes each row: it runs the reductions in turn, and then stores the results."""
    leader: Any = job.leader
    shape, row_count = leader.sources[0].shape, leader.size
    column_count, lane_count = leader.sources[0].size // row_count, count_lanes(shape, leader.axes)
    rows_per_block = BLOCK_SIZE // lane_count
    lane_stride = rows_per_block if is_strided_reduction(shape, leader.axes) else 1
    local_row = f"thread % {rows_per_block}" if lane_stride > 1 else f"thread / {lane_count}"
    writer.emit(f"const unsigned lane = thread / {lane_stride} % {lane_count};")
    is_row = declare_clamped(writer, "row", f"block * {rows_per_block} + {local_row}", row_count)
    step_count = -(-column_count // lane_count)
    unroll_count = min(step_count, 8) if writer.is_specialized else 4

    def open_column_loop() -> Any:
        limit, stride = writer.format_size(column_count), unroll_count * lane_count
        return writer.open_block(f"for (unsigned start = 0; start < {limit}; start += {stride})")

    def declare_column() -> str:
        return declare_clamped(writer, "column", f"start + item * {lane_count} + lane", column_count)

    row_members = [node for node in job.members if node.size == row_count]
    for node in row_members:
        if isinstance(node, Reduction):
            name, combine = writer.make_name(), get_expression(node.ufunc.__name__, node.dtype)
            writer.emit(f"{C_TYPES[node.dtype]} {name} = {writer.format_literal(node.dtype.type(node.identity))};")
            with open_column_loop(), writer.open_unrolled_loop("item", unroll_count):
                is_column, term = declare_column(), writer.load(node.sources[0], node.source_index)
                writer.emit(f"{name} = {is_column} ? ({combine.format(name, term)}) : {name};")
            _combine_lanes(writer, name, C_TYPES[node.dtype], combine, lane_stride, lane_count)
            writer.values[node] = name
        else:
            writer.load_member(node)

    element_members = [node for node in job.members if node.size != row_count and node in job.results]
    if element_members:
        with open_column_loop():
            write_results(writer, job, element_members, unroll_count, lambda: f"{is_row} && {declare_column()}")
        if any(node in job.results for node in row_members):  # a row's result may overwrite what other lanes read
            writer.emit("__syncthreads();")
    write_results(writer, job, row_members, 1, lambda: f"{is_row} && lane == 0")
    return Resources(-(-row_count // rows_per_block), 8 * BLOCK_SIZE)


def _combine_lanes(writer: Writer, name: str, c_type: str, combine: str, lane_stride: int, lane_count: int) -> None:
    """Leave the row's result in every lane. The order is fixed, so it repeats bit for bit."""
    span, distance = lane_stride * lane_count, lane_stride
    shuffled_type = c_type if c_type in ("float", "double", "long long") else "int"
    while distance < min(span, WARP_SIZE):
        other = writer.make_name()
        writer.emit(f"const {c_type} {other} = __shfl_xor_sync(~0u, ({shuffled_type}){name}, {distance});")
        writer.emit(f"{name} = {combine.format(name, other)};")
        distance *= 2
    if distance < span:
        with writer.open_block(""):
            writer.emit(
                f"{c_type}* const partial = ({c_type}*)shared;", f"partial[thread] = {name};", "__syncthreads();"
            )
            writer.emit(f"const unsigned first = thread / {span} * {span} + thread % {distance};")
            writer.emit(f"{name} = partial[first];")
            with writer.open_unrolled_loop("part", span // distance - 1):
                writer.emit(f"const {c_type} other = partial[first + (part + 1) * {distance}];")
                writer.emit(f"{name} = {combine.format(name, 'other')};")
            writer.emit("__syncthreads();")
