"""Measures the peak arithmetic throughput of the host."""

import time
from functools import cache

import numpy as np

from autograd_core.backends.cpu.builder import Chunk, Int, Pointer, Variable, emit_loop, fma
from autograd_core.backends.cpu.runtime.launch import Kernel, count_lanes
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT

ACCUMULATOR_COUNT, ITERATION_COUNT = 12, 200_000  # enough independent accumulators to saturate the FMA units


@Kernel
def _run_fma_loop(chunk: Chunk, thread: Int, x: Pointer) -> None:
    accumulators, factor = [Variable(x[index]) for index in range(ACCUMULATOR_COUNT)], x[0]
    for _ in emit_loop(ITERATION_COUNT):
        for accumulator in accumulators:
            accumulator.value = fma(factor, factor, accumulator.value)
    x.store_scalar(ACCUMULATOR_COUNT + chunk, sum((accumulator.value for accumulator in accumulators), factor))


def measure_fma_flops() -> float:
    """Return the float32 operations per second of all the pool's threads together, over a few milliseconds."""
    chunk_count, dtype, start = 4 * THREAD_COUNT, np.dtype("f"), time.perf_counter()
    _run_fma_loop(dtype, chunk_count, np.ones(ACCUMULATOR_COUNT + chunk_count, dtype))
    return 2 * count_lanes(dtype) * ACCUMULATOR_COUNT * ITERATION_COUNT * chunk_count / (time.perf_counter() - start)


@cache
def measure_peak_flops() -> float:
    return max(measure_fma_flops() for _ in range(20))
