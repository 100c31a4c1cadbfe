"""Random number generation. A given seed produces the same numbers as PyTorch does on the CPU."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np

from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.backends.ownership import make_lock
from autograd_core.backends.trace_state import compile_state, run_eagerly
from autograd_core.devices import is_gpu
from autograd_core.dtypes import DType, float16, float32, float64
from autograd_core.modes import make_mode
from autograd_core.tensors import Tensor

random_draw_error = make_mode("random_draw_error", "")  # if not empty, drawing raises this message
# Each is called with the generator before a draw.
draw_observers: ContextVar[tuple[Callable[..., None], ...]] = ContextVar("draw_observers", default=())
_draw_lock = make_lock()
STATE_WORD_COUNT = 624  # 32-bit words in the MT19937 state
STATE_BYTES = 4 * (STATE_WORD_COUNT + 1)  # including the position index
MIN_KERNEL_WORD_COUNT = 1 << 14  # below this, the launch overhead of a kernel dominates
NORMAL_BLOCK_SIZE = 16  # normal values are generated in blocks of this size
# For each dtype: a mask of its significand bits, and the value of the lowest bit. NumPy is fastest with 0-d arrays.
MANTISSA_MASKS_AND_SCALES: dict[DType, tuple[np.ndarray, np.ndarray]] = {
    float32: (np.array(2**24 - 1, np.int32), np.array(2.0**-24, float32)),
    float64: (np.array(2**53 - 1, np.int64), np.array(2.0**-53, float64)),
}
# Half a block as one element, which NumPy copies quickly.
HALF_BLOCK_DTYPES = {
    dtype: np.dtype((np.void, NORMAL_BLOCK_SIZE // 2 * dtype.itemsize)) for dtype in MANTISSA_MASKS_AND_SCALES
}


def _wrap_draw(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Make `method` thread-safe and traceable, so that a compiled program repeats the draw on each call."""

    @wraps(method)
    def draw_locked(*arguments: Any) -> np.ndarray:
        with _draw_lock:  # or two threads could get the same numbers
            return method(*arguments)

    @wraps(method)
    def draw(*arguments: Any) -> np.ndarray:
        return (
            draw_locked(*arguments)
            if compile_state.trace is None
            else compile_state.trace.record_random(draw_locked, *arguments)
        )

    return draw


class Generator:
    """A random number generator, based on the Mersenne Twister MT19937.

    Pass one as `generator=` to draw numbers independently of the default generator.

    Example:
        >>> first, second = ag.Generator().manual_seed(1), ag.Generator().manual_seed(1)
        >>> ag.equal(ag.rand(3, generator=first), ag.rand(3, generator=second))
        True
    """

    def __init__(self, device: Any = None) -> None:
        is_gpu(device)  # validation only: numbers for every device are drawn on the CPU
        self._seed: int | None = None
        self._cached_normal: float | None = None

    def manual_seed(self, seed: int) -> Self:
        """Reset the generator to the state that `seed` determines, and return it."""
        run_eagerly("a generator is seeded")
        self._seed, self._cached_normal = int(seed), None
        self.__dict__.pop("_twister", None)
        return self

    def initial_seed(self) -> int:
        """Return the seed of the last `manual_seed`, or else the one that was drawn from the operating system."""
        if self._seed is None:
            self._seed = int.from_bytes(os.urandom(7))
        return self._seed

    @cached_property
    def _twister(self) -> Any:
        twister = np.random.MT19937()
        # The original MT19937 seeding, which only RandomState implements.
        twister.state = np.random.RandomState(self.initial_seed() % 2**32).get_state(legacy=False)  # type: ignore[assignment]
        return twister

    @property
    def raw_state(self) -> Any:
        """The state as bytes, with the cached normal value, for rollback. NumPy's `state` takes 40 µs to copy."""
        return ctypes.string_at(self._twister.ctypes.state_address, STATE_BYTES), self._cached_normal

    @raw_state.setter
    def raw_state(self, raw_state: Any) -> None:
        state, self._cached_normal = raw_state
        ctypes.memmove(self._twister.ctypes.state_address, state, STATE_BYTES)

    def get_state(self) -> Tensor:
        """Return the state as a uint8 tensor, which `save` can store."""
        run_eagerly("a generator's state is read")
        key, position = (self._twister.state["state"][field] for field in ("key", "pos"))
        cached_normal = math.nan if self._cached_normal is None else self._cached_normal
        return Tensor(np.array([*key, position, cached_normal], "<f8").view(np.uint8))

    def set_state(self, state: Tensor) -> Self:
        """Restore a `state` from `get_state`, and return the generator."""
        run_eagerly("a generator's state is set")
        if state.shape != (8 * (STATE_WORD_COUNT + 2),) or state.dtype != np.uint8:
            raise ValueError(
                f"state must come from get_state(), with dtype=uint8 and shape=({8 * (STATE_WORD_COUNT + 2)},), "
                f"got dtype={state.dtype} and shape={state.shape}"
            )
        *key, position, cached_normal = state._copy_array().view("<f8").tolist()
        if not 0 <= position <= STATE_WORD_COUNT:  # NumPy would read outside the state
            raise ValueError(f"state is corrupt: its position must be in [0, {STATE_WORD_COUNT}], got {position}")
        self._twister.state = {
            "bit_generator": "MT19937",
            "state": {"key": np.array(key, np.uint32), "pos": int(position)},
        }
        self._cached_normal = None if math.isnan(cached_normal) else cached_normal
        return self

    def draw_uint32(self, count: int) -> np.ndarray:
        """Return the next `count` 32-bit words. Every other draw calls this method."""
        run_eagerly("random numbers are drawn in a way that cannot be compiled")
        if message := random_draw_error.get():
            raise RuntimeError(message)
        for observer in draw_observers.get():
            observer(self)
        use_kernel = count >= MIN_KERNEL_WORD_COUNT
        words = try_kernel(cpu_kernels.draw_uint32, self._twister, count) if use_kernel else None
        return self._twister.random_raw(count).astype(np.uint32) if words is None else words

    def _draw_uint64(self, count: int) -> np.ndarray:
        """Combine each pair of 32-bit words, with the first as the high half."""
        halves = self.draw_uint32(2 * count)
        words = np.empty(2 * count, "<u4")
        words[1::2], words[::2] = halves[::2], halves[1::2]
        return words.view("<u8")

    @_wrap_draw
    def draw_uniform(self, count: int, dtype: DType) -> np.ndarray:
        """Return values in [0, 1), each from as many low bits of a word as the significand of `dtype` holds."""
        if dtype is float16:
            return self.draw_uniform(count, float32).astype(float16) % 1  # some round up to 1
        mask, scale = MANTISSA_MASKS_AND_SCALES[dtype]
        bits = (self.draw_uint32(count) if dtype is float32 else self._draw_uint64(count)).view(mask.dtype)
        bits &= mask
        values = bits.astype(dtype)
        values *= scale
        return values

    @_wrap_draw
    def draw_normal(self, count: int, dtype: DType) -> np.ndarray:
        """Return standard normal values, by the Box-Muller transform."""
        if count < NORMAL_BLOCK_SIZE:
            return np.array(self._draw_normal_pairs(count), dtype)
        if dtype is float16:
            return self.draw_normal(count, float32).astype(float16)
        values = self.draw_uniform(count, dtype)
        full_block_size = count - count % NORMAL_BLOCK_SIZE
        _apply_box_muller(values[:full_block_size])
        if full_block_size < count:
            values[-NORMAL_BLOCK_SIZE:] = _apply_box_muller(self.draw_uniform(NORMAL_BLOCK_SIZE, dtype))
        return values

    def _draw_normal_pairs(self, count: int) -> list[float]:
        """Values are generated in pairs, and an unused one is cached for the next call."""
        values = [] if self._cached_normal is None else [self._cached_normal]
        pair_count = (count - len(values) + 1) // 2
        for u1, u2 in self.draw_uniform(2 * pair_count, float64).reshape(pair_count, 2).tolist():
            radius, angle = math.sqrt(-2 * math.log1p(-u2)), 2 * math.pi * u1
            values += radius * math.cos(angle), radius * math.sin(angle)
        self._cached_normal = values.pop() if len(values) > count else None
        return values

    @_wrap_draw
    def draw_integers(self, count: int, span: int) -> np.ndarray:
        """Return integers in [0, `span`)."""
        words = self.draw_uint32(count) if span < 2**28 else self._draw_uint64(count)
        return (words - words // span * span).astype(np.int64)  # NumPy's // is much faster than its %

    @_wrap_draw
    def draw_permutation(self, count: int) -> np.ndarray:
        """Return a random permutation of range(`count`), by the Fisher-Yates shuffle."""
        words = self.draw_uint32(max(count - 1, 0))
        if count > 1000 and (shuffled := try_kernel(cpu_kernels.draw_permutation, count, words)) is not None:
            return shuffled
        order = list(range(count))
        for index, word in enumerate(words.tolist()):
            swap_index = index + word % (count - index)
            order[index], order[swap_index] = order[swap_index], order[index]
        return np.fromiter(order, np.int64, count)

    @_wrap_draw
    def draw_bernoulli(self, count: int, probability: float, dtype: DType) -> np.ndarray:
        """Return ones with `probability`, and else zeros."""
        return (self.draw_uint32(count) < round(probability * 2**32)).astype(dtype)

    @_wrap_draw
    def draw_seed(self) -> Any:
        """Return 52 random bits to seed a counter-based generator, as a float, which a kernel takes as an argument."""
        high, low = self.draw_uint32(2).tolist()
        return float(high << 20 | low >> 12)

    @_wrap_draw
    def draw_seed_array(self) -> np.ndarray:
        """Like `draw_seed`, as one int64, which a CPU kernel reads from memory."""
        return np.array([self.draw_seed()], np.int64)


def _apply_box_muller(uniforms: np.ndarray) -> np.ndarray:
    """Transform `uniforms` in place. In each block, the first half gives the radii and the second the angles."""
    halves = uniforms.view(HALF_BLOCK_DTYPES[uniforms.dtype])
    radius, angle = halves[::2].copy().view(uniforms.dtype), halves[1::2].copy().view(uniforms.dtype)
    np.log(np.subtract(1, radius, radius), radius)
    radius *= -2
    np.sqrt(radius, radius)
    angle *= 2 * math.pi
    for half_index, component in enumerate([np.cos(angle), np.sin(angle, angle)]):
        component *= radius
        halves[half_index::2] = component.view(halves.dtype)
    return uniforms


default_generator = Generator()
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


def manual_seed(seed: int) -> Generator:
    """Seed the default random number generator, and return it.

    It is used for parameter initialization, dropout, shuffling and every draw that has no `generator=` argument.

    Example:
        >>> generator = ag.manual_seed(0)
        >>> ag.rand(2)
        tensor([0.4963, 0.7682])
    """
    return default_generator.manual_seed(seed)
