"""A block runs one sample through a Recurrence. Its state is in shared memory, part of the matrix in registers."""

from __future__ import annotations

from typing import Any

from autograd_core.backends.cuda.lazy import LazyArray, as_lazy
from autograd_core.backends.cuda.nodes import BLOCK_SIZE, C_TYPES, Pointwise
from autograd_core.backends.cuda.schedule import Job
from autograd_core.backends.cuda.symbolic import make_variable, ravel_index
from autograd_core.backends.cuda.templates.common import Resources, declare_clamped
from autograd_core.backends.cuda.writer import Writer

CACHED_BYTES = 512  # of the matrix, in each thread's registers

_DECLARATIONS = """\
typedef {c_type} T;
T (*const partial)[4 * {lanes}] = (T (*)[4 * {lanes}])shared;
T* const state = (T*)shared + 4 * {block_size};
const unsigned first_k = thread / {lanes} * {terms};
const Vector<T>* const matrix = (const Vector<T>*){matrix} + first_k * {lanes} + thread % {lanes};
Vector<T> cached[{cached}];
#pragma unroll
for (unsigned k = 0; k < {cached}; k++) cached[k] = matrix[k * {lanes}];"""
_MULTIPLY = """\
__syncthreads();
Vector<T> sum = {{}};
#pragma unroll
for (unsigned k = 0; k < {terms}; k++) {{
  const Vector<T> row = k < {cached} ? cached[k % {cached}] : matrix[k * {lanes}];
  const T factor = {is_whole} || first_k + k < {depth} ? state[first_k + k] : 0;
  #pragma unroll
  for (unsigned j = 0; j < 4; j++) sum.lane[j] = multiply_add(factor, row.lane[j], sum.lane[j]);
}}
((Vector<T>*)partial)[thread] = sum;
__syncthreads();"""


def write_recurrence(writer: Writer, job: Job) -> Resources:
    node: Any = job.leader
    (matrix, initial, *sequences), (step_count, batch_size, width) = node.sources, node.shape
    lane_count, unit_count = matrix.shape[1] // 4, node.unit_count
    slice_count = BLOCK_SIZE // lane_count
    term_count = matrix.shape[0] // slice_count
    constants = {"c_type": C_TYPES[node.dtype], "lanes": lane_count, "terms": term_count, "depth": node.depth}
    constants |= {"cached": min(term_count, CACHED_BYTES // (4 * node.dtype.itemsize)), "block_size": BLOCK_SIZE}
    constants |= {"matrix": writer.get_operand(matrix), "is_whole": int(node.depth == matrix.shape[0])}
    time, sample, unit = map(make_variable, ("time", "block", "unit"), (step_count, batch_size, unit_count))

    def as_scalar(expression: str) -> LazyArray:
        name = writer.assign("T", expression)
        return LazyArray(Pointwise((), node.dtype, (), lambda *_: name))

    writer.emit(*_DECLARATIONS.format(**constants).splitlines())
    is_unit, starts = declare_clamped(writer, "unit", "thread", unit_count), range(0, width, unit_count)
    with writer.open_block(f"if ({is_unit})"):
        for start in starts:
            writer.emit(f"state[{start} + unit] = {writer.load(initial, (sample, unit + start))};")
    with writer.open_block(f"for (unsigned time = 0; time < {writer.format_size(step_count)}; time++)"):
        operands = [  # loaded first, so that the product hides their latency
            [as_scalar(writer.load(x, (time, sample, unit + start))) for start in range(0, x.shape[2], unit_count)]
            for x in sequences
        ]
        writer.emit(*_MULTIPLY.format(**constants).splitlines())
        with writer.open_block(f"if ({is_unit})"):
            previous = [as_scalar(f"state[{start} + unit]") for start in starts]
            product = [
                as_scalar(" + ".join(f"partial[{part}][{start} + unit]" for part in range(slice_count)))
                for start in range(0, node.product_width, unit_count)
            ]
            values = [writer.load(as_lazy(x, node.dtype).node, ()) for x in node.step(previous, product, *operands)]
            for start, value in zip(starts, values, strict=True):
                offset = writer.format_index(ravel_index((time, sample, unit + start), node.shape))
                writer.emit(f"state[{start} + unit] = {writer.get_operand(node)}[{offset}] = {value};")
    return Resources(batch_size, (4 * BLOCK_SIZE + width) * node.dtype.itemsize)
