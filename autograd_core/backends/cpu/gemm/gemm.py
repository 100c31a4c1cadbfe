"""The GEMM kernel. A may be addressed indirectly through offset tables, which also makes it a convolution kernel."""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Vec,
    ceil_div,
    emit_if,
    emit_if_else,
    emit_loop,
    get_lane_count,
    minimum,
    round_up,
    select,
)
from autograd_core.backends.cpu.gemm import amx
from autograd_core.backends.cpu.gemm.blocking import KC, choose_blocking, is_worth_packing_a
from autograd_core.backends.cpu.gemm.gemv import run_gemv
from autograd_core.backends.cpu.gemm.microkernel import MicroTile
from autograd_core.backends.cpu.gemm.narrow_gemm import is_narrow, multiply_narrow
from autograd_core.backends.cpu.gemm.packing import A_PANEL_COUNT, pack_a, pack_b, pack_matrix
from autograd_core.backends.cpu.gemm.small_gemm import Matrix
from autograd_core.backends.cpu.kernels import elementwise
from autograd_core.backends.cpu.kernels.copy import sum_strided
from autograd_core.backends.cpu.kernels.layout import reshape_array, to_row_major
from autograd_core.backends.cpu.launch_recorder import Launch, is_frozen, prepare_weights
from autograd_core.backends.cpu.runtime.launch import (
    CompiledKernel,
    Kernel,
    count_lanes,
    get_element_strides,
    get_workspace,
    get_zero_row,
)
from autograd_core.backends.cpu.runtime.thread_pool import emit_kernel_call

Shape = tuple[int, ...]
MIN_FMAS_PER_CHUNK = 1 << 18
NO_EPILOGUE = 0
MAX_PREPACKED_ROWS = 1024  # of A; with more, packing B on each call is a small part of the product
MIN_PREFETCH_SIZE = 1 << 17  # elements; a larger matrix does not fit in L1 or L2, so it is prefetched


def _get_offset(offsets: Pointer | Int, index: Int) -> Int:
    return offsets[index] if isinstance(offsets, Pointer) else offsets * index


@Kernel
def _gemm(
    chunk: Chunk,
    thread: Int,
    a: Pointer,
    row_offsets: IndexPointer | Int,
    k_offsets: IndexPointer | Int,
    b: Pointer,
    b_stride: Int,
    bias: Pointer,
    out: Pointer,
    workspace: Pointer,
    m: Int,
    k: Int,
    n: Int,
    mc: Int,
    inner_batch_size: Int,
    a_outer_stride: Int,
    a_inner_stride: Int,
    b_outer_stride: Int,
    b_inner_stride: Int,
    k_per_split: Int,
    group_count: Int,
    packed_size: Int,
    is_b_transposed: Int,
    epilogue: Int,
    *,
    mr: int,
    nr_vectors: int,
    should_prefetch: bool,
    should_pack_a: bool,
    is_b_packed: bool,
    amx_transposed: tuple[bool, bool] | None,
) -> None:
    """Compute one block of `mc` rows, for one group of panels of B and one slice.

    A[i, p] is at `row_offsets[i] + k_offsets[p]`; each of the two is an offset table or a stride. A slice is one matrix
    of a batch or, if `k_per_split < k`, one split of k. `epilogue` is the address of an elementwise job, which runs on
    each completed row of micro-tiles while that is in the cache. With `amx_transposed`, which says whether A and B are
    transposed, AMX computes the products.
    """
    nr = nr_vectors * get_lane_count()
    block_count, panel_count = ceil_div(m, mc), ceil_div(n, nr)
    # A thread's chunks cover whole rows, to match the partition of the elementwise kernels that read them next.
    m_start = chunk // group_count % block_count * mc
    group = chunk % group_count
    slice_index = chunk // block_count // group_count
    m_stop = minimum(m_start + mc, m)
    n_start, n_stop = (panel_count * boundary // group_count * nr for boundary in (group, group + 1))
    k_start = select(k_per_split < k, slice_index * k_per_split, 0)
    k_stop = minimum(k_start + k_per_split, k)
    outer, inner = slice_index // inner_batch_size, slice_index % inner_batch_size
    a, b = a + (outer * a_outer_stride + inner * a_inner_stride), b + (outer * b_outer_stride + inner * b_inner_stride)
    workspace = workspace + thread * packed_size

    def pack_panels() -> None:
        column_count = minimum(n_stop, n) - n_start
        for is_transposed in emit_if_else(is_b_transposed != 0):
            source = b + (n_start * b_stride + k_block if is_transposed else k_block * b_stride + n_start)
            pack_b(workspace, source, b_stride, kc, column_count, nr, is_transposed=is_transposed)

    def get_workspace_panel(j: Int) -> Pointer:
        return workspace + (j - n_start) * round_up(kc, get_lane_count())

    def get_panel(j: Int) -> Pointer:
        return b + (j * round_up(k, get_lane_count()) + k_block * nr) if is_b_packed else get_workspace_panel(j)

    def make_a_loader(i: Int) -> Callable[[Int], Iterator[Vec]]:
        """Return a function that loads column p of the `mr` rows of A from row `i`."""
        if not should_pack_a:
            sources = [a + _get_offset(row_offsets, index) for index in row_indices]
            return lambda p: (source[_get_offset(k_offsets, k_block + p)] for source in sources)
        assert isinstance(k_offsets, Int)  # an indirect A is never packed
        packed_a, panel_index = get_workspace_panel(n_stop), (i - m_start) // mr % A_PANEL_COUNT
        with emit_if(panel_index == 0):
            pack_a(packed_a, a + (k_block * k_offsets + i), k_offsets, kc, m_stop - i, mr=mr)
        a_panel = packed_a + panel_index * (kc * mr + get_lane_count())
        return lambda p: (a_panel[p * mr + row] for row in range(mr))

    def emit_k_loop(i: Int, j: Int) -> Iterator[Int]:
        """Emit the loop over k. With `should_prefetch`, it has `mr` segments that each prefetch one row."""
        if not should_prefetch:
            yield from emit_loop(kc)
            return
        segment_length = ceil_div(kc, mr)
        for row in emit_loop(mr):
            with emit_if(runs_epilogue):
                tile_offset = (slice_index * m + i + row) * n + j
                elementwise.prefetch_epilogue_operands(Pointer.from_address(epilogue), tile_offset, minimum(n - j, nr))
            if not should_pack_a:
                with emit_if((j == n_start) & (k_offsets == 1)):
                    for p in emit_loop(k_block, k_block + kc, get_lane_count()):
                        a.prefetch((i + mr + row) * row_offsets + p)
            yield from emit_loop(row * segment_length, minimum((row + 1) * segment_length, kc))

    def store_tile(tile: MicroTile, i: Int, j: Int) -> None:
        def get_output_row(index: Int) -> Pointer:
            return out + ((slice_index * m + index) * n + j)

        def get_addend_row(index: Int) -> Pointer:
            return select(k_block == k_start, bias + j, get_output_row(index))

        for is_full_tile in emit_if_else(n - j >= nr, likely=True if nr_vectors > 1 else None):
            if is_full_tile or nr_vectors == 1:
                active_lanes = None if is_full_tile else n - j
                tile.add_rows([get_addend_row(index) for index in row_indices], active_lanes)
                tile.store([get_output_row(index) for index in row_indices], active_lanes)
            else:
                for row, offset, active_lanes, total in tile.iterate_edge_vectors(m - i, n - j):
                    get_output_row(i + row).store(
                        offset, total + get_addend_row(i + row).load(offset, active_lanes), active_lanes
                    )

    def run_epilogue(i: Int) -> None:
        with emit_if(runs_epilogue):
            extent = minimum(mr, m - i) << 32 | minimum(n_stop, n) - n_start
            emit_kernel_call(Pointer.from_address(epilogue), (slice_index * m + i) * n + n_start, extent)

    def multiply_with_amx(is_a_transposed: bool, is_b_transposed: bool) -> None:
        assert isinstance(row_offsets, Int) and isinstance(k_offsets, Int)  # AMX takes no indirect A
        a_rows = Matrix(a + (m_start * row_offsets + k_block * k_offsets), row_offsets, k_offsets)
        b_columns = Matrix(b, b_stride) if is_b_transposed else Matrix(b, b_stride).T
        b_columns = b_columns._replace(start=b_columns.get_pointer(n_start, k_block))
        operands = amx.Operand(a_rows, not is_a_transposed), amx.Operand(b_columns, is_b_transposed)
        target, is_first = Matrix(out + ((slice_index * m + m_start) * n + n_start), n), k_block == k_start
        addend = Matrix(select(is_first, bias + n_start, target.start), select(is_first, 0, n))
        for i in amx.emit_gemm(
            *operands, addend, target, workspace, m_stop - m_start, kc, minimum(n_stop, n) - n_start
        ):
            run_epilogue(m_start + i)

    for k_block in emit_loop(k_start, k_stop, KC):
        kc = minimum(KC, k_stop - k_block)
        runs_epilogue = (epilogue != NO_EPILOGUE) & (k_block + kc == k_stop)
        if amx_transposed:
            multiply_with_amx(*amx_transposed)
            continue
        if not is_b_packed:
            pack_panels()
        for i in emit_loop(m_start, m_stop, mr):
            row_indices = [minimum(i + row, m - 1) for row in range(mr)]  # rows beyond m repeat the last row
            load_a_column = make_a_loader(i)
            for j in emit_loop(n_start, n_stop, nr):
                panel, tile = get_panel(j), MicroTile(mr, nr_vectors)
                next_panel = panel + (KC * nr + (i - m_start) // mr % nr_vectors * get_lane_count())
                for p in emit_k_loop(i, j):
                    if is_b_packed:  # each row of tiles fetches one vector in each row of the next block
                        next_panel.prefetch(p * nr)
                    b_row = [panel.load(p * nr + vector * get_lane_count()) for vector in range(nr_vectors)]
                    tile.add_outer_product(load_a_column(p), b_row)
                store_tile(tile, i, j)
            run_epilogue(i)


class GemmPlan(NamedTuple):
    compiled_kernel: CompiledKernel
    chunk_count: int
    sizes: tuple[int, ...]  # the kernel's trailing arguments
    b_stride: int
    packed_size: int
    shape: tuple[int, ...]
    split_k: int  # splits along k; each writes its own partial result
    zero_bias: np.ndarray


def is_compute_bound(k: int) -> bool:
    """Return whether a micro-tile takes long enough, and spans enough cache lines, to hide prefetching."""
    return k >= 128 and count_lanes(np.dtype("f")) >= 16


@lru_cache(maxsize=1024)
def _plan_gemm(
    m: int,
    a_batch_strides: Shape,
    is_indirect: bool,
    is_a_transposed: bool,
    is_a_contiguous: bool,
    is_b_packed: bool,
    shape: Shape,
    strides: Shape,
    dtype: np.dtype[Any],
) -> GemmPlan | None:
    """Plan a GEMM whose B has `shape` and `strides`. Return None unless its rows or columns are contiguous."""
    *batch, k, n = shape
    *b_batch_strides, row_stride, column_stride = [stride // dtype.itemsize for stride in strides]
    is_b_transposed, batch_size = column_stride != 1 and n > 1, math.prod(batch)
    if is_b_transposed and row_stride != 1 and k > 1:
        return None
    blocking = choose_blocking(
        batch_size, m, k, n, is_b_transposed, dtype, is_b_packed, is_a_transposed, is_a_contiguous
    )
    should_pack_a = not blocking.uses_amx and is_worth_packing_a(is_a_transposed, m, k, n)
    offset_type = np.ndarray if is_indirect else int
    argument_types = (np.ndarray, offset_type, offset_type, np.ndarray, int, *[np.ndarray] * 3, *[int] * 14)
    should_prefetch = not is_indirect and is_compute_bound(k) and m * n >= MIN_PREFETCH_SIZE
    packed_size = blocking.packed_size + should_pack_a * A_PANEL_COUNT * (KC * blocking.mr + count_lanes(dtype))
    if blocking.uses_amx:
        packed_size, should_prefetch = amx.get_workspace_size(blocking.packed_size, KC), False
    compiled_kernel: Any = _gemm.compile(
        dtype,
        argument_types,
        mr=blocking.mr,
        nr_vectors=blocking.nr_vectors,
        should_prefetch=should_prefetch,
        should_pack_a=should_pack_a,
        is_b_packed=is_b_packed,
        amx_transposed=(is_a_transposed, is_b_transposed) if blocking.uses_amx else None,
    )
    # A batch has up to two axes, such as samples and heads, so that transposed heads need no copy.
    batch_layout = (batch[-1], *a_batch_strides, *[0, *b_batch_strides][-2:]) if batch_size > 1 else (1, 0, 0, 0, 0)
    sizes = (
        m,
        k,
        n,
        blocking.mc,
        *batch_layout,
        blocking.k_per_split,
        blocking.group_count,
        packed_size,
        is_b_transposed,
        NO_EPILOGUE,
    )
    out_shape, b_stride = (*batch, m, n), column_stride if is_b_transposed else row_stride
    return GemmPlan(
        compiled_kernel,
        blocking.chunk_count,
        sizes,
        b_stride,
        packed_size,
        out_shape,
        blocking.split_k,
        get_zero_row(n, dtype),
    )


def run_gemm(
    a: np.ndarray,
    row_offsets: Any,
    k_offsets: Any,
    m: int,
    b: np.ndarray,
    bias: Any,
    a_inner_stride: int = 0,
    a_outer_stride: int = 0,
) -> np.ndarray:
    """Return A B + bias, where A[i, p] is at `row_offsets[i] + k_offsets[p]` (tables or strides). B may be batched."""
    dtype, is_indirect = b.dtype, type(row_offsets) is not int
    is_a_transposed = not is_indirect and row_offsets == 1 != k_offsets
    is_a_contiguous = not is_indirect and 1 in (row_offsets, k_offsets)  # along its rows or its columns
    is_b_packed = m <= MAX_PREPACKED_ROWS and b.ndim == 2 and is_frozen(b)
    plan = _plan_gemm(
        m,
        (a_outer_stride, a_inner_stride),
        is_indirect,
        is_a_transposed,
        is_a_contiguous,
        is_b_packed,
        b.shape,
        b.strides,
        dtype,
    )
    if plan is None:
        return run_gemm(a, row_offsets, k_offsets, m, to_row_major(b), bias, a_inner_stride, a_outer_stride)
    compiled_kernel, chunk_count, sizes, b_stride, packed_size, shape, split_k, addend = plan
    out, workspace = empty(shape if split_k == 1 else (split_k, *shape), dtype), get_workspace(packed_size, dtype)
    if is_b_packed:
        b = prepare_weights(pack_matrix, b)
    if bias is not None and split_k == 1:
        addend = to_row_major(bias)
    offsets = (id(row_offsets), id(k_offsets)) if is_indirect else (row_offsets, k_offsets)
    compiled_kernel.run(chunk_count, (id(a), *offsets, id(b), b_stride, id(addend), id(out), id(workspace), *sizes))
    if split_k > 1:
        out = sum_strided(out, (0,))[0]
        return elementwise.add_bias(out, bias)
    return out


def _multiply_matrices(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    (row_stride, column_stride), itemsize = a.strides, a.itemsize
    return run_gemm(a, row_stride // itemsize, column_stride // itemsize, len(a), b, bias)


@lru_cache(maxsize=1024)
def _should_transpose_gemm(shape: Shape, a_strides: Shape, n: int, b_strides: Shape, dtype: np.dtype[Any]) -> bool:
    """Return whether (Bᵀ Aᵀ)ᵀ is faster. It is when A is much smaller than B, because B is then not packed."""
    (m, k), itemsize = shape, dtype.itemsize
    if a_strides[1] != itemsize or b_strides[0] != itemsize:
        return False
    copy_cycles = m * n * (0.5 if m * n < MIN_PREFETCH_SIZE else 4)  # to transpose the result, in or out of the cache
    transposed_cycles = choose_blocking(1, n, k, m, True, dtype).cycles + 4000 + copy_cycles
    return transposed_cycles < 0.95 * choose_blocking(1, m, k, n, True, dtype).cycles


def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray | None:
    """Return `a @ b + bias` for matrices or batches of matrices with any strides, or None if unsupported."""
    if a.dtype != b.dtype or a.dtype.char not in "fd" or a.shape[-1] != b.shape[-2] or not b.size:
        return None
    if a.ndim == 2 == b.ndim:
        if len(a) == 1 and (out := run_gemv(a, b, bias)) is not None:
            return out
        if _should_transpose_gemm(a.shape, a.strides, b.shape[1], b.strides, a.dtype) and not is_frozen(b):
            out = to_row_major(_multiply_matrices(b.T, a.T, None).T)
            return elementwise.add_bias(out, bias)
        return _multiply_matrices(a, b, bias)
    if (batch := a.shape[:-2]) != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    if bias is None and is_narrow(a.shape[-2], a.shape[-1], b.shape[-1]):
        out = multiply_narrow(*(reshape_array(x, (math.prod(batch), *x.shape[-2:])) for x in (a, b)))
        return out.reshape(*batch, *out.shape[1:])
    a, b = (reshape_array(x, (math.prod(batch[:-1]), *x.shape[-3:])) for x in (a, b))
    outer_stride, inner_stride, row_stride, column_stride = get_element_strides(a)
    out = run_gemm(a, row_stride, column_stride, a.shape[2], b, bias, inner_stride, outer_stride)
    return out.reshape(*batch, *out.shape[2:])


class GemmArguments(NamedTuple):
    out: np.ndarray
    inputs: list[Any]  # all the other arguments
    n: int
    is_compute_bound: bool  # so that an epilogue's memory traffic is hidden


def get_gemm_arguments(launch: Launch) -> GemmArguments | None:
    """Return the arguments of a recorded launch of the GEMM kernel, or None for a launch of another kernel."""
    if launch.compiled_kernel.body is not _gemm.body:
        return None
    parameter_names = list(inspect.signature(_gemm.body).parameters)[2:]  # after the chunk and the thread
    arguments = dict(zip(parameter_names, launch.arguments))
    out = arguments.pop("out")
    return GemmArguments(out, list(arguments.values()), arguments["n"], is_compute_bound(arguments["k"]))
