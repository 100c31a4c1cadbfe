"""float32 GEMM on Intel's AMX matrix units, which multiply bfloat16 and accumulate in float32.

A float32 is exactly the sum of three bfloat16s, with 8 bits each: a = a₀ + a₁ + a₂. Of the nine products aᵢbⱼ, the
three with i + j > 2 are within float32's rounding, so six give the accuracy of a float32 multiply-add (Henry, Tang and
Heinecke, 2019). AMX flushes subnormals, and an infinity cannot be split: such blocks use the vector units.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.builder import (
    I64,
    Int,
    Pointer,
    Variable,
    Vec,
    as_int,
    call_intrinsic,
    ceil_div,
    emit_if_else,
    emit_loop,
    fma,
    get_builder,
    is_any_lane_set,
    minimum,
    reduce_lanes,
    round_up,
    select,
    transpose_vectors,
)
from autograd_core.backends.cpu.gemm.microkernel import MicroTile
from autograd_core.backends.cpu.gemm.packing import pack_b
from autograd_core.backends.cpu.gemm.small_gemm import Matrix
from autograd_core.backends.cpu.runtime.launch import Subroutine
from autograd_core.backends.cpu.vector_math.basics import from_bits, splat_integer, to_bits

# A tile register has 16 rows of 16 words. A word is one float32 of the result, or an operand's bfloat16s p and p + 16.
TILE_WIDTH, TILE_SIZE = 16, 256
BLOCK_WIDTH = K_STEP = 32  # a block of the result is 2×2 tiles
STEP_SIZE = 6 * TILE_SIZE  # words of a split panel for each K_STEP: three parts of two tiles
RESULT_TILES, A_TILES, B_TILES = {(0, 0): 0, (0, 1): 1, (1, 0): 2, (1, 1): 3}, (4, 5), (6, 7)  # registers
PART_PAIRS = (0, 2), (0, 1), (1, 1), (1, 0), (2, 0), (0, 0)  # each keeps an operand of the last in its registers
FALLBACK_MR = 8
MIN_PRODUCT = 2.0**-100  # the low bits of a smaller product could be subnormal


def get_panel_size(k: Any) -> Any:
    """Return the number of words in a split panel of BLOCK_WIDTH rows of A, or columns of B."""
    return ceil_div(k, K_STEP) * STEP_SIZE


def _emit_instruction(name: str, *operands: Any) -> None:
    """A Python int is a tile register. A tile in memory is a Pointer, and then its row stride in bytes."""
    call_intrinsic(f"llvm.x86.{name}", ir.VoidType(), *[ir.IntType(8)(x) if type(x) is int else x.ir for x in operands])


@contextmanager
def _use_tile_registers() -> Iterator[None]:
    """Configure all eight registers as whole tiles, and release them afterwards, as another library may use them."""
    configuration = np.zeros(64, np.uint8)
    configuration[0], configuration[16:32:2], configuration[48:56] = 1, 4 * TILE_WIDTH, TILE_WIDTH
    memory = Pointer(Pointer.allocate_stack(16).ir, I64)
    for index, word in enumerate(configuration.view(np.int64).tolist()):
        memory[index] = word
    _emit_instruction("ldtilecfg", memory)
    yield
    _emit_instruction("tilerelease")


def _split_pair(low: Vec, high: Vec) -> Iterator[Vec]:
    """Yield the three parts of two vectors. Each word has a part of `low` and, above it, that of `high`."""
    builder = get_builder()
    for _ in range(3):
        low_part, high_part = (builder.and_(to_bits(x), splat_integer(-1 << 16)) for x in (low, high))
        yield from_bits(builder.or_(builder.lshr(to_bits(low), splat_integer(16)), high_part))
        low, high = low - from_bits(low_part), high - from_bits(high_part)


def _get_smaller(a: Vec, b: Vec) -> Vec:
    return select(a < b, a, b)


@Subroutine
def _split_panels(
    panels: Pointer, smallest: Pointer, source: Pointer, *sizes: Int, is_k_contiguous: bool, should_transpose: bool
) -> None:
    """A tile of A has one row for each row of the result, and a tile of B one for each pair of steps along k."""
    stride, k, width = sizes
    least, nan_or_zero = Variable(1.0), Variable(0.0)
    transposed = Pointer.allocate_stack(2 * TILE_SIZE)

    def split_tile(p: Int, j: Int, is_full: bool) -> None:
        def load_row(half: Int | int, index: Int | int) -> Vec:
            start = p + half * TILE_WIDTH
            row, column = (j + index, start) if is_k_contiguous else (start + index, j)
            row_count, column_count = (width, k) if is_k_contiguous else (k, width)
            source.prefetch(row * stride + column + (TILE_WIDTH * stride if is_k_contiguous else 2 * TILE_WIDTH))
            count = None if is_full else select(row < row_count, column_count - column, 0)
            return source.load(row * stride + column, count)

        for half in emit_loop(2) if should_transpose else ():
            for index, vector in enumerate(transpose_vectors([load_row(half, index) for index in range(TILE_WIDTH)])):
                transposed.store(half * TILE_SIZE + index * TILE_WIDTH, vector)
        panel = panels + j // BLOCK_WIDTH * get_panel_size(k)
        target = panel + (p // K_STEP * STEP_SIZE + j // TILE_WIDTH % 2 * TILE_SIZE)
        for row in emit_loop(TILE_WIDTH):
            low, high = (
                transposed.load(half * TILE_SIZE + row * TILE_WIDTH) if should_transpose else load_row(half, row)
                for half in range(2)
            )
            for part_index, part in enumerate(_split_pair(low, high)):
                target.store(part_index * 2 * TILE_SIZE + row * TILE_WIDTH, part)
            magnitudes = [select(x == 0, 1.0, abs(x)) for x in (low, high)]
            least.value = _get_smaller(_get_smaller(*magnitudes), least.value)
            nan_or_zero.value = fma(low + high, 0.0, nan_or_zero.value)

    ranges = (0, ceil_div(width, BLOCK_WIDTH) * BLOCK_WIDTH, TILE_WIDTH), (0, k, K_STEP)
    for outer in emit_loop(*ranges[not is_k_contiguous]):  # in the order of memory
        for inner in emit_loop(*ranges[is_k_contiguous]):
            p, j = (inner, outer) if is_k_contiguous else (outer, inner)
            for is_full in emit_if_else((p + K_STEP <= k) & (j + TILE_WIDTH <= width), likely=True):
                split_tile(p, j, is_full)
    smallest.store(0, reduce_lanes(_get_smaller, select(nan_or_zero.value == 0, least.value, 0.0)))


class Operand(NamedTuple):
    """A or B, with one row for each row or column of the result, and one column for each step along k."""

    matrix: Matrix
    is_k_contiguous: bool  # otherwise its columns are contiguous

    @property
    def stride(self) -> Any:
        return self.matrix.row_stride if self.is_k_contiguous else self.matrix.column_stride

    def slice_rows(self, row: Int) -> "Operand":
        return self._replace(matrix=self.matrix.slice_rows(row))

    def split(self, panels: Pointer, row_count: Int, k: Int, is_b: bool) -> Vec:
        """Write split `panels`. Return the least of 1 and the nonzero magnitudes, or 0 if an element is not finite."""
        smallest = Pointer.allocate_stack(TILE_WIDTH)
        options = {"is_k_contiguous": self.is_k_contiguous, "should_transpose": self.is_k_contiguous == is_b}
        _split_panels(panels, smallest, self.matrix.start, self.stride, k, row_count, **options)
        return smallest.load()


def _multiply_panels(a: Pointer, b: Pointer, k: Int, block: Pointer, out: Matrix) -> None:
    """Store the product of two split panels in `block`. Meanwhile, prefetch the block of the result at `out`."""
    step_count = ceil_div(k, K_STEP)
    for tile in RESULT_TILES.values():
        _emit_instruction("tilezero", tile)
    for step in emit_loop(step_count):
        loaded_parts: dict[int, int] = {}  # by register
        for (a_part, b_part), (row, column) in itertools.product(PART_PAIRS, RESULT_TILES):
            for tile, panel, part, half in (A_TILES[row], a, a_part, row), (B_TILES[column], b, b_part, column):
                if loaded_parts.get(tile) != part:
                    loaded_parts[tile], source = part, panel + (step * STEP_SIZE + (2 * part + half) * TILE_SIZE)
                    _emit_instruction("tileloadd64", tile, source, as_int(4 * TILE_WIDTH))
            _emit_instruction("tdpbf16ps", RESULT_TILES[row, column], A_TILES[row], B_TILES[column])
        for out_row in emit_loop(step, BLOCK_WIDTH, step_count):
            for start in 0, TILE_WIDTH:
                out.get_pointer(out_row).prefetch(start)
    for (row, column), tile in RESULT_TILES.items():
        _emit_instruction(
            "tilestored64", tile, block + (row * BLOCK_WIDTH + column) * TILE_WIDTH, as_int(4 * BLOCK_WIDTH)
        )


def _multiply_with_vectors(a: Matrix, b: Operand, block: Pointer, panel: Pointer, m: Int, k: Int, n: Int) -> None:
    pack_b(panel, b.matrix.start, b.stride, k, n, BLOCK_WIDTH, is_transposed=b.is_k_contiguous)
    for i in emit_loop(0, m, FALLBACK_MR):
        rows, tile = [a.get_pointer(minimum(i + row, m - 1)) for row in range(FALLBACK_MR)], MicroTile(FALLBACK_MR, 2)
        for p in emit_loop(k):
            b_row = [panel.load(p * BLOCK_WIDTH + start) for start in (0, TILE_WIDTH)]
            tile.add_outer_product((row[p * a.column_stride] for row in rows), b_row)
        tile.store([block + (i + row) * BLOCK_WIDTH for row in range(FALLBACK_MR)])


def get_workspace_size(b_size: int, max_k: int) -> int:
    """Return the size of a block, an unsplit panel of B, a split panel of A, and `b_size` split elements of B."""
    return BLOCK_WIDTH * (BLOCK_WIDTH + max_k) + get_panel_size(max_k) + b_size * 3 // 2


def emit_gemm(a: Operand, b: Operand, addend: Matrix, out: Matrix, workspace: Pointer, *sizes: Int) -> Iterator[Int]:
    """Emit out = A B + addend, for the `sizes` m, k and n. Yield the first row of each completed row of blocks."""
    (m, k, n), block, unsplit_panel = sizes, workspace, workspace + BLOCK_WIDTH**2
    a_panel = unsplit_panel + BLOCK_WIDTH * round_up(k, K_STEP)
    b_panels = a_panel + get_panel_size(k)
    b_smallest = b.split(b_panels, n, k, is_b=True)
    with _use_tile_registers():
        for i in emit_loop(0, m, BLOCK_WIDTH):
            height, rows = minimum(BLOCK_WIDTH, m - i), a.slice_rows(i)
            is_in_range = is_any_lane_set(rows.split(a_panel, height, k, is_b=False) * b_smallest >= MIN_PRODUCT)
            for j in emit_loop(0, n, BLOCK_WIDTH):
                width, target = minimum(BLOCK_WIDTH, n - j), out._replace(start=out.get_pointer(i, j))
                for can_use_amx in emit_if_else(is_in_range, likely=True):
                    if can_use_amx:
                        _multiply_panels(a_panel, b_panels + j // BLOCK_WIDTH * get_panel_size(k), k, block, target)
                    else:
                        _multiply_with_vectors(rows.matrix, b.slice_rows(j), block, unsplit_panel, height, k, width)
                for row in emit_loop(height):
                    for start in 0, TILE_WIDTH:
                        previous = addend.get_pointer(i + row, j).load(start, width - start)
                        total = block.load(row * BLOCK_WIDTH + start) + previous
                        target.get_pointer(row).store(start, total, width - start)
            yield i
