"""The loops of random number generation that are slow in NumPy: MT19937, the shuffle, and dropout masks."""

from typing import Any

import numpy as np
from llvmlite import ir

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    I32,
    I64,
    Chunk,
    IndexPointer,
    Int,
    Pointer,
    Vec,
    as_vec,
    ceil_div,
    emit_loop,
    emit_splat,
    emit_vector_loop,
    get_builder,
    get_lane_count,
    select,
)
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_streaming_chunk_count
from autograd_core.backends.cpu.vector_math.basics import from_bits, to_bits
from autograd_core.backends.splitmix import INCREMENT, MIXING_ROUNDS

STATE_SIZE, LAG = 624, 397  # MT19937: word n + STATE_SIZE depends on words n, n + 1 and n + LAG
WORD_DTYPE = np.dtype(np.float32)  # kernels are typed by a float dtype, so uint32 words are bitcast


def _load_words(x: Pointer, offset: Int) -> ir.Value:
    return to_bits(x.load(offset))


def _mask_words(words: ir.Value, mask: int) -> ir.Value:
    return get_builder().and_(words, emit_splat(I32(mask)))


def _shift_words(words: ir.Value, left_shift: int) -> ir.Value:
    return (get_builder().shl if left_shift > 0 else get_builder().lshr)(words, emit_splat(I32(abs(left_shift))))


@Kernel
def _generate_mt19937(chunk: Int, thread: Int, states: Pointer, out: Pointer, count: Int) -> None:
    for offset in emit_loop(0, count, get_lane_count()):
        word = _load_words(states, offset)
        joined = get_builder().or_(
            _mask_words(word, 0x80000000), _mask_words(_load_words(states, offset + 1), 0x7FFFFFFF)
        )
        twisted = get_builder().xor(
            _shift_words(joined, -1), _mask_words(get_builder().neg(_mask_words(joined, 1)), 0x9908B0DF)
        )
        next_state = get_builder().xor(_load_words(states, offset + LAG), twisted)
        for shift, mask in (-11, -1), (7, 0x9D2C5680), (15, 0xEFC60000), (-18, -1):  # tempering
            word = get_builder().xor(word, _mask_words(_shift_words(word, shift), mask))
        for target, words in (states + STATE_SIZE, next_state), (out, word):
            target.store(offset, from_bits(words))


def draw_uint32(bit_generator: Any, count: int) -> np.ndarray:
    """Return `bit_generator.random_raw(count)` as uint32."""
    state = bit_generator.state
    first = state["state"]["pos"]
    size = STATE_SIZE * ceil_div(first + count, STATE_SIZE)
    states, out = empty((size + STATE_SIZE,), np.dtype(np.uint32)), empty((size,), np.dtype(np.uint32))
    states[:STATE_SIZE] = state["state"]["key"]
    _generate_mt19937(WORD_DTYPE, 1, states, out, size)
    key = states[size - STATE_SIZE : size].tolist()  # NumPy's state setter reads a list much faster than an array
    bit_generator.state = state | {"state": {"key": key, "pos": first + count - (size - STATE_SIZE)}}
    return out[first : first + count]


@Kernel
def _shuffle_indices(chunk: Int, thread: Int, permutation: IndexPointer, words: IndexPointer, count: Int) -> None:
    for index in emit_loop(count - 1):
        swap_index = index + words[index] % (count - index)
        permutation[index], permutation[swap_index] = permutation[swap_index], permutation[index]


def draw_permutation(count: int, words: np.ndarray) -> np.ndarray:
    """Return a Fisher-Yates shuffle of `range(count)`, in which `words[i]` selects the index to swap with i."""
    permutation = np.arange(count, dtype=np.int64)
    _shuffle_indices(WORD_DTYPE, 1, permutation, words.astype(np.int64), count)
    return permutation


@Kernel
def _generate_mask(chunk: Chunk, thread: Int, seed: IndexPointer, out: Pointer, count: Int, threshold: Int) -> None:
    builder = get_builder()
    lane_offsets = [(lane + 1) * INCREMENT % 2**64 for lane in range(get_lane_count())]
    for offset, active_lanes in emit_vector_loop(*chunk.get_bounds(count)):
        bits = emit_splat((offset * INCREMENT + seed[0]).ir)
        bits = builder.add(bits, ir.Constant(bits.type, lane_offsets))
        for shift, multiplier in MIXING_ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, emit_splat(I64(shift))))
            bits = builder.mul(bits, emit_splat(I64(multiplier)))
        is_kept = builder.icmp_signed("<", builder.lshr(bits, emit_splat(I64(32))), emit_splat(threshold.ir))
        out.store(offset, select(Vec(is_kept), as_vec(1), 0.0), active_lanes)


def compute_mask(template: np.ndarray, seed: np.ndarray, shape: tuple[int, ...], probability: float) -> np.ndarray:
    out = empty(shape, template.dtype)
    chunk_count = choose_streaming_chunk_count(out.size, 8192)
    _generate_mask(out.dtype, chunk_count, seed, out, out.size, int(probability * 2**32))
    return out
