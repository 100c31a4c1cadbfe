"""The kernel language. Executing Python code on its values emits LLVM IR.

This kernel scales each row of a matrix so that it sums to `total`:

    @Kernel
    def _rescale_rows(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, m: Int, n: Int, total: Vec) -> None:
        for row in chunk.emit_loop(m):
            source = x + row * n
            factor = total / reduce_row(np.add, 0.0, n, source.load)
            for offset, count in emit_vector_loop(0, n):
                out.store(row * n + offset, source.load(offset, count) * factor, count)

    def rescale_rows(x: np.ndarray, total: float) -> np.ndarray:
        out, chunk_count = empty(x.shape, x.dtype), choose_chunk_count(x.size, 8192)
        _rescale_rows(x.dtype, chunk_count, to_row_major(x), out, *x.shape, total)
        return out

The Python body runs once per dtype, on first use. Its machine code then runs once per chunk, on any thread of the
pool, so two chunks must never write to the same element. There are no bounds checks.

Python's `for` and `if` are evaluated at compile time: they unroll and specialize the code. The run-time constructs are:

    Int, Pointer                         an int64; the address of an array element
    IndexPointer                         the annotation of a parameter that is an int64 array
    Vec                                  `get_lane_count()` floats in a register; supports operators and NumPy ufuncs
    v = Variable(x); v.value += y        a mutable value that persists across loop iterations and branches
    for i in emit_loop(a, b, step)       `range`; the body is emitted once, so it must not use `break` or `return`
    for i, n in emit_vector_loop(a, b)   one vector per iteration; `n` masks the last load and store at `b`
    with emit_if(c), select(c, x, y)     `if`; `x if c else y`
    for is_true in emit_if_else(c)       `if` and `else`; the body is emitted once for each branch
"""

from autograd_core.backends.cpu.builder.control import (
    Chunk,
    Variable,
    emit_if,
    emit_if_else,
    emit_loop,
    emit_nested_loops,
    emit_overlapping_vector_loop,
    emit_vector_loop,
    emit_while,
)
from autograd_core.backends.cpu.builder.cross_lane import (
    Float64Accumulator,
    fill_inactive_lanes,
    is_any_lane_set,
    make_lane_mask,
    reduce_lanes,
    reduce_row,
    resize_splat,
    shuffle_lanes,
    transpose_vectors,
)
from autograd_core.backends.cpu.builder.function import (
    ADDRESS,
    I8,
    I32,
    I64,
    call_intrinsic,
    current_function,
    define_function,
    emit_splat,
    get_builder,
    get_lane_count,
    use_float64,
    use_lane_count,
)
from autograd_core.backends.cpu.builder.pointers import IndexPointer, Pointer, emit_call
from autograd_core.backends.cpu.builder.values import (
    Int,
    LaneCount,
    Vec,
    as_int,
    as_vec,
    ceil_div,
    fma,
    minimum,
    round_up,
    select,
)
