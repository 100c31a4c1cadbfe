"""A tiled matrix product whose operands are loaded, and whose results are consumed, by generated code."""

from __future__ import annotations

from functools import partial
from typing import Any

from autograd_core.backends.cuda.nodes import BLOCK_SIZE, C_TYPES, Contraction, Factor
from autograd_core.backends.cuda.schedule import Job
from autograd_core.backends.cuda.symbolic import make_variable, unravel_index
from autograd_core.backends.cuda.templates.common import Resources, declare_clamped, write_results
from autograd_core.backends.cuda.writer import Writer

TILE_PADDING = 4  # elements after each row of a shared tile, against bank conflicts

# A warp covers 8 × 4 threads' outputs, so that its loads from both tiles are broadcast.
_DECLARATIONS = """\
typedef {c_type} T;
T (*const tile_m)[{m} + {padding}] = (T (*)[{m} + {padding}])shared;
T (*const tile_n)[{n} + {padding}] = (T (*)[{n} + {padding}])(tile_m + {k});
const unsigned my_m = thread / {warp_n} % {threads_m} * {thread_m};
const unsigned my_n = (thread % {warp_n} + thread / ({warp_n} * {threads_m}) % ({threads_n} / {warp_n}) * {warp_n}) * 4;
const unsigned slice = thread / ({threads_m} * {threads_n});
Vector<T> sum[{thread_m}] = {{}};"""
_MULTIPLY = """\
#pragma unroll
for (unsigned step = 0; step < {k}; step += {slices}) {{
  const Vector<T> right = *(const Vector<T>*)&tile_n[step + slice][my_n];
  #pragma unroll
  for (unsigned i = 0; i < {thread_m}; i += 4) {{
    const Vector<T> left = *(const Vector<T>*)&tile_m[step + slice][my_m + i];
    #pragma unroll
    for (unsigned j = 0; j < 16; j++)
      sum[i + j / 4].lane[j % 4] = multiply_add(left.lane[j / 4], right.lane[j % 4], sum[i + j / 4].lane[j % 4]);
  }}
}}
__syncthreads();"""
_SHARE_SUMS = """\
T (*const partial)[{m} * {n}] = (T (*)[{m} * {n}])shared;
#pragma unroll
for (unsigned i = 0; i < {thread_m}; i++) *(Vector<T>*)&partial[slice][(my_m + i) * {n} + my_n] = sum[i];
__syncthreads();"""
_ADD_SLICES = """\
T total = partial[0][output];
#pragma unroll
for (unsigned other = 1; other < {slices}; other++) total += partial[other][output];"""


class _TileLoader:
    """Moves one factor's tile from global memory into registers, and later from there into shared memory."""

    def __init__(self, writer: Writer, node: Contraction, factor: Factor, axis: str, width: int, size: int) -> None:
        self.writer, self.node, self.factor, self.axis, self.size = writer, node, factor, axis, size
        rows = min(width, 32)
        self.counts = width // rows, node.tiling.k * rows // BLOCK_SIZE
        if factor.is_k_major:  # eight consecutive threads read one memory sector
            outer, k = f"thread / 8 % {rows}", f"thread % 8 + thread / {8 * rows} * 8"
        else:
            outer, k = f"thread % {rows}", f"thread / {rows}"
        self.outer, self.k = f"{outer} + i * {rows}", f"{k} + j * {BLOCK_SIZE // rows}"
        writer.emit(f"T next_{axis}[{self.counts[0]}][{self.counts[1]}];")

    def write_fetch(self) -> None:
        writer, (batch_count, _, _, depth) = self.writer, self.node.sizes
        with writer.open_unrolled_loop("j", self.counts[1]), writer.open_unrolled_loop("i", self.counts[0]):
            declare_clamped(writer, "outer", f"first_{self.axis} + {self.outer}", self.size)
            writer.emit(f"const unsigned k = first_k + {self.k};")
            index = map(make_variable, ("batch", "outer", "k"), (batch_count, self.size, depth))
            is_whole = writer.is_specialized and depth % self.node.tiling.k == 0
            conditions = [] if is_whole else ["k < end_k"]
            value = writer.select(conditions, self.node.dtype, partial(self.factor.load, writer, *index), "0")
            writer.emit(f"next_{self.axis}[i][j] = {value};")

    def write_tile_store(self) -> None:
        with self.writer.open_unrolled_loop("j", self.counts[1]), self.writer.open_unrolled_loop("i", self.counts[0]):
            self.writer.emit(f"tile_{self.axis}[{self.k}][{self.outer}] = next_{self.axis}[i][j];")


def write_contraction(writer: Writer, job: Job) -> Resources:
    node: Any = job.leader
    tiling, (batch_count, m, n, k) = node.tiling, node.sizes
    constants = tiling._asdict() | {"c_type": C_TYPES[node.dtype], "padding": TILE_PADDING}
    constants |= {"threads_m": tiling.m // tiling.thread_m, "threads_n": tiling.n // 4}
    constants |= {"warp_n": min(tiling.n // 4, 8), "slices": tiling.slice_count}

    def emit_template(template: str) -> None:
        writer.emit(*template.format(**constants).splitlines())

    grid = tiling.split_count, batch_count, -(-n // tiling.n), -(-m // tiling.m)
    block_count = grid[0] * grid[1] * grid[2] * grid[3]
    split, batch, tile_n, tile_m = map(writer.format_index, unravel_index(make_variable("block", block_count), grid))
    writer.emit(f"const unsigned split = {split}, batch = {batch};")
    writer.emit(f"const unsigned first_m = {tile_m} * {tiling.m}, first_n = {tile_n} * {tiling.n};")
    writer.emit(f"const unsigned begin_k = split * {writer.format_size(tiling.split_k)};")
    writer.emit(
        f"const unsigned end_k = smaller(begin_k + {writer.format_size(tiling.split_k)}, {writer.format_size(k)});"
    )
    emit_template(_DECLARATIONS)
    loaders = [_TileLoader(writer, node, *axis) for axis in zip(node.factors, "mn", tiling[:2], (m, n))]

    # The next tile is in flight while this one is multiplied.
    with writer.open_block(f"for (unsigned first_k = begin_k;; first_k += {tiling.k})"):
        with writer.open_block("if (first_k < end_k)"):
            for loader in loaders:
                loader.write_fetch()
        with writer.open_block("if (first_k > begin_k)"):
            emit_template(_MULTIPLY)
        writer.emit("if (first_k >= end_k) break;")
        for loader in loaders:
            loader.write_tile_store()
        writer.emit("__syncthreads();")
    emit_template(_SHARE_SUMS)

    output_count = tiling.m * tiling.n
    count = min(-(-output_count // BLOCK_SIZE), 4)

    def declare_output() -> str:
        writer.emit(f"const unsigned output = start + item * {BLOCK_SIZE} + thread;")
        emit_template(_ADD_SLICES)
        writer.values[node] = "total"
        is_m = declare_clamped(writer, "m", f"first_m + output / {tiling.n}", m)
        is_n = declare_clamped(writer, "n", f"first_n + output % {tiling.n}", n)
        return f"{is_m} && {is_n}"

    with writer.open_block(f"for (unsigned start = 0; start + thread < {output_count}; start += {count * BLOCK_SIZE})"):
        write_results(writer, job, list(job.members), count, declare_output)
    element_count = max(tiling.k * (tiling.m + tiling.n + 2 * TILE_PADDING), tiling.slice_count * output_count)
    return Resources(block_count, element_count * node.dtype.itemsize)
