"""Fused attention, one head at a time. A block of logits exists only in the cache; the backward pass recomputes it.

A block has one row for each key and one lane for each query, so the softmax needs no reduction across lanes.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Variable,
    Vec,
    as_int,
    as_vec,
    emit_loop,
    emit_overlapping_vector_loop,
    emit_while,
    fill_inactive_lanes,
    fma,
    get_lane_count,
    is_any_lane_set,
    minimum,
    resize_splat,
    round_up,
    select,
    use_lane_count,
)
from autograd_core.backends.cpu.gemm.microkernel import choose_tile_shape
from autograd_core.backends.cpu.gemm.packing import pack_b
from autograd_core.backends.cpu.gemm.small_gemm import Matrix, Panels, emit_gemm
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import (
    Kernel,
    choose_chunk_count,
    count_lanes,
    get_broadcast_strides,
    get_workspace,
    make_constant,
    make_offset_table,
)
from autograd_core.backends.cpu.vector_math.exponentials import exp_nonpositive
from autograd_core.backends.strides import compute_dense_strides, compute_memory_order

ARRAY_NAMES = "q", "v", "k", "mask", "dropout_mask", "g", "out"
SLOT_NAMES = (*ARRAY_NAMES, "columns", "weights", "inverse_sum", "d", "dv", "dk")  # the buffers of a thread


class Variant(NamedTuple):
    """The compile-time options."""

    block_vectors: int  # vectors of queries in a block
    panel_vectors: int  # the width of a micro-tile along the features
    is_causal: bool
    masking: str  # see ops/attention.py


class Head:
    """One head's operands, copied to the thread's workspace with their rows padded to whole panels."""

    def __init__(self, workspace: Pointer, scalars: Any, matrices: dict[str, Any], variant: Variant) -> None:
        self.scale, self.fill_value, self.query_count, self.key_count, self.head_size, slot_size = scalars
        self.matrices, self.variant = matrices, variant
        self.slots = {name: workspace + slot_size * index for index, name in enumerate(SLOT_NAMES)}
        self.block_size = variant.block_vectors * get_lane_count()
        self.width = round_up(self.head_size, variant.panel_vectors * get_lane_count())
        nan_or_zero = Variable(0.0)
        for name in filter(matrices.get, "qvkg"):
            for row in emit_loop(self.key_count if name in "vk" else self.query_count):
                row_probe = Variable(0.0)
                for offset in emit_loop(0, self.width, get_lane_count()):
                    x = matrices[name].get_pointer(row).load(offset, self.head_size - offset)
                    self.get_rows(name).get_pointer(row).store(offset, x)
                    row_probe.value = fma(x, 0.0, row_probe.value)
                nan_or_zero.value = nan_or_zero.value + row_probe.value
        self.has_non_finite = is_any_lane_set(nan_or_zero.value != 0)

    def get_rows(self, name: str) -> Matrix:
        """Return the slot `name` as a matrix with one column for each feature."""
        return Matrix(self.slots[name], self.width)

    def get_block(self, name: str) -> Matrix:
        """Return the slot `name` as a matrix with one column for each query of a block."""
        return Matrix(self.slots[name], as_int(self.block_size))

    def iterate_blocks(self) -> Iterator["QueryBlock"]:
        for first in emit_loop(0, self.query_count, self.block_size):
            yield QueryBlock(self, first, minimum(self.block_size, self.query_count - first))

    def multiply_rows(self, a: Matrix, b: Matrix, out: str, m: Int, k: Int, should_accumulate: bool = False) -> Matrix:
        """Store or add A B in the slot `out`. B has one column for each feature."""
        vector_count = self.variant.panel_vectors
        panels = Panels(b.start, b.row_stride, vector_count * get_lane_count(), vector_count)
        emit_gemm(a, panels, self.get_rows(out), m, k, self.head_size, int(should_accumulate))
        return self.get_rows(out)

    def store_rows(self, source: Matrix, first_row: Int, row_count: Int, factors: Pointer | None = None) -> None:
        for row in emit_loop(row_count):
            for offset, count in emit_overlapping_vector_loop(self.head_size):
                x = source.get_pointer(row).load(offset)
                target = self.matrices["out"].get_pointer(first_row + row)
                target.store(offset, x if factors is None else x * factors[row], count)


class QueryBlock:
    """`count` queries from index `first`, and the keys that any of them attends to."""

    def __init__(self, head: Head, first: Int, count: Int) -> None:
        self.head, self.first, self.count, self.variant = head, first, count, head.variant
        self.key_count = minimum(head.key_count, first + count) if head.variant.is_causal else head.key_count
        self.key_count = select(head.has_non_finite, head.key_count, self.key_count)  # a weight of 0 keeps a NaN
        self.mask, self.dropout_mask = (
            head.matrices[name] and self._transpose_rows(head.matrices[name], self.key_count, name)
            for name in ("mask", "dropout_mask")
        )
        if self.mask:
            self._skip_masked_keys()

    def _transpose_rows(self, source: Matrix, width: Int, slot: str) -> Matrix:
        block = self.head.get_block(slot)
        start = source.get_pointer(self.first)
        pack_b(block.start, start, source.row_stride, width, self.count, block.row_stride, is_transposed=True)
        return block

    def _skip_masked_keys(self) -> None:
        """Drop the trailing keys whose logits are all -inf, such as the future ones under a causal mask."""
        key_count = Variable(self.key_count)

        def can_drop_key() -> Int:
            is_visible = is_any_lane_set(self._apply_mask(as_vec(0), key_count.value - 1) != -np.inf)
            return select(is_visible | self.head.has_non_finite, 0, key_count.value) > 1

        with use_lane_count(self.head.block_size), emit_while(can_drop_key):
            key_count.value -= 1
        self.key_count = key_count.value

    def _apply_mask(self, logits: Vec, key: Int) -> Vec:
        mask = self.mask.get_pointer(key).load()
        return (
            select(mask != 0, resize_splat(self.head.fill_value), logits)
            if self.variant.masking == "fill"
            else logits + mask
        )

    def apply_dropout(self, x: Vec, key: Int) -> Vec:
        return x * self.dropout_mask.get_pointer(key).load() if self.dropout_mask else x

    def compute_dot_products(self, key_operand: str, query_operand: str, out: str) -> Matrix:
        """Multiply each row of one operand with each of this block's rows of the other."""
        head, vector_count = self.head, min(2, self.variant.block_vectors)
        columns = self._transpose_rows(head.get_rows(query_operand), head.head_size, "columns")
        panels = Panels(columns.start, columns.row_stride, vector_count * get_lane_count(), vector_count)
        sizes = self.key_count, head.head_size, as_int(head.block_size)
        emit_gemm(head.get_rows(key_operand), panels, head.get_block(out), *sizes)
        return head.get_block(out)

    def exponentiate_logits(self, logits: Matrix) -> Iterator[tuple[Int, Vec]]:
        """Yield each key with its unnormalized weights. Afterwards, `inverse_sum` normalizes them."""
        maximum, total = Variable(-np.inf), Variable(0.0)
        for key in emit_loop(self.key_count):
            logit = logits.get_pointer(key).load() * resize_splat(self.head.scale)
            logit = self._apply_mask(logit, key) if self.mask else logit
            if self.variant.is_causal:
                logit = logit + fill_inactive_lanes(key - self.first, as_vec(-np.inf), 0.0)
            logits.get_pointer(key).store(0, logit)
            maximum.value = select(logit > maximum.value, logit, maximum.value)  # a NaN reaches `total` instead
        shift = select(maximum.value == -np.inf, 0.0, maximum.value)
        for key in emit_loop(self.key_count):
            exponential = exp_nonpositive(logits.get_pointer(key).load() - shift)
            total.value = total.value + exponential
            yield key, exponential
        self.inverse_sum = 1 / total.value
        if self.mask and self.variant.masking == "safe":
            self.inverse_sum = select(total.value == 0, 0.0, self.inverse_sum)


def _compute_output(head: Head) -> None:
    for block in head.iterate_blocks():
        weights = block.compute_dot_products("k", "q", "weights")
        with use_lane_count(head.block_size):
            for key, exponential in block.exponentiate_logits(weights):
                weights.get_pointer(key).store(0, block.apply_dropout(exponential, key))
            head.slots["inverse_sum"].store(0, block.inverse_sum)
        out = head.multiply_rows(weights.T, head.get_rows("v"), "out", block.count, block.key_count)
        head.store_rows(out, block.first, block.count, head.slots["inverse_sum"])


def _compute_gradients(head: Head) -> None:
    """The result has the gradients of the queries, then of the values, then of the keys."""
    for name in "dv", "dk":
        head.slots[name].fill_zeros(0, head.key_count * head.width)
    for block in head.iterate_blocks():
        weights, d = block.compute_dot_products("k", "q", "weights"), block.compute_dot_products("v", "g", "d")
        with use_lane_count(head.block_size):
            _backpropagate_softmax(block, weights, d)
        dq = head.multiply_rows(d.T, head.get_rows("k"), "out", block.count, block.key_count)
        head.store_rows(dq, block.first, block.count)
        for left, right, out in (weights, "g", "dv"), (d, "q", "dk"):
            rows = head.get_rows(right).slice_rows(block.first)
            head.multiply_rows(left, rows, out, block.key_count, block.count, should_accumulate=True)
    head.store_rows(head.get_rows("dv"), head.query_count, head.key_count)
    head.store_rows(head.get_rows("dk"), head.query_count + head.key_count, head.key_count)


def _backpropagate_softmax(block: QueryBlock, weights: Matrix, d: Matrix) -> None:
    """In place, turn q kᵀ into the weights after dropout, and their gradient `d` into that of q kᵀ."""
    weighted_sum = Variable(0.0)
    for key, exponential in block.exponentiate_logits(weights):
        weights.get_pointer(key).store(0, exponential)
        weighted_sum.value = fma(exponential, block.apply_dropout(d.get_pointer(key).load(), key), weighted_sum.value)
    mean, scale = weighted_sum.value * block.inverse_sum, resize_splat(block.head.scale)
    for key in emit_loop(block.key_count):
        p = weights.get_pointer(key).load() * block.inverse_sum
        d_logit = p * (block.apply_dropout(d.get_pointer(key).load(), key) - mean) * scale
        if block.variant.masking == "fill":
            d_logit = select(block.mask.get_pointer(key).load() != 0, 0.0, d_logit)
        d.get_pointer(key).store(0, d_logit)
        weights.get_pointer(key).store(0, block.apply_dropout(p, key))


@Kernel
def _attend(
    chunk: Chunk,
    thread: Int,
    workspace: Pointer,
    head_table: IndexPointer,
    head_count: Int,
    *arguments: Any,
    variant: Variant,
) -> None:
    """A row of `head_table` is an array's row stride, then its offset for each head. An absent array is an Int."""
    scalars, arrays = arguments[:6], arguments[6:]
    for index in chunk.emit_loop(head_count):
        table_rows = [head_table + position * (head_count + 1) for position in range(len(arrays))]
        matrices = {
            name: Matrix(x + table_row[index + 1], table_row[0]) if isinstance(x, Pointer) else None
            for name, x, table_row in zip(ARRAY_NAMES, arrays, table_rows)
        }
        head = Head(workspace + thread * len(SLOT_NAMES) * scalars[-1], scalars, matrices, variant)
        (_compute_gradients if matrices["g"] else _compute_output)(head)


@lru_cache(maxsize=256)
def _plan_attention(layouts: tuple[Any, ...], out_rows: int, dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """Return the result's shape and strides, the chunk count, the head table, the kernel's sizes and its tiling."""
    (*batch, query_count, head_size), key_count, table_rows = layouts[0][0], layouts[1][0][-2], []
    shape, lane_count = (*batch, out_rows, head_size), count_lanes(dtype)
    # Keep the memory order of the queries, so that heads stay adjacent.
    order = [axis for axis in compute_memory_order(*layouts[0]) if axis != len(shape) - 1]
    strides = compute_dense_strides(shape, dtype.itemsize, (*order, len(shape) - 1))
    for layout in (*layouts, (shape, strides)):
        sizes, operand_strides = layout or ((), ())
        *batch_strides, row_stride, _ = get_broadcast_strides(sizes, operand_strides, dtype.itemsize, len(shape))
        table_rows.append([row_stride, *make_offset_table(tuple(batch), tuple(batch_strides))])
    block_vectors = 1 if query_count <= lane_count else 2 if query_count <= 2 * lane_count else min(4, 32 // lane_count)
    panel_vectors, block_size = choose_tile_shape(head_size, dtype)[1], block_vectors * lane_count
    width = max(block_size, round_up(head_size, panel_vectors * lane_count))
    slot_size = round_up(max(query_count, key_count), block_size) * width + 5 * lane_count  # in different cache sets
    head_count = len(table_rows[0]) - 1
    chunk_count = choose_chunk_count(head_count * query_count * key_count * (head_size + 16), 1 << 17, head_count)
    table, sizes = make_constant(np.array(table_rows, np.int64)), (query_count, key_count, head_size, slot_size)
    return shape, strides, chunk_count, table, sizes, block_vectors, panel_vectors


def _launch_kernel(
    g: Any,
    q: np.ndarray,
    v: np.ndarray,
    k: np.ndarray,
    mask: Any,
    dropout_mask: Any,
    scale: float,
    is_causal: bool,
    masking: str = "safe",
    fill_value: float = 0.0,
) -> np.ndarray:
    """Return the packed gradients or, if `g` is None, the output."""
    dtype, out_rows = q.dtype, q.shape[-2] + (0 if g is None else 2 * k.shape[-2])
    operands = q, v, k, mask, dropout_mask, g
    arrays = [x if x is None or x.strides[-1] == dtype.itemsize else to_row_major(x) for x in operands]
    layouts = tuple([x is not None and (x.shape, x.strides) for x in arrays])
    shape, strides, chunk_count, table, sizes, block_vectors, panel_vectors = _plan_attention(layouts, out_rows, dtype)
    out, workspace = empty(shape, dtype, strides), get_workspace(len(SLOT_NAMES) * sizes[-1], dtype)
    arguments = table.shape[1] - 1, scale, fill_value, *sizes, *[0 if x is None else x for x in arrays], out
    _attend(
        dtype,
        chunk_count,
        workspace,
        table,
        *arguments,
        variant=Variant(block_vectors, panel_vectors, is_causal, masking),
    )
    return out


attention_forward, attention_backward = partial(_launch_kernel, None), _launch_kernel
