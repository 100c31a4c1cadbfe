"""A plan as one CUDA graph.

A graph's kernel arguments are fixed, but each call has other arrays and numbers. So the host writes their addresses and
values to a table in pinned memory, the first kernel copies that to the GPU, and the others read their operands from it.
The error flag and scalar results come back through pinned memory as soon as they are computed: the host continues with
the next call's Python while the backward pass and the update still run.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cuda import blas, driver
from autograd_core.backends.cuda.array import DeviceArray, on_gpu, on_host, synchronize
from autograd_core.backends.cuda.lazy import LazyArray
from autograd_core.backends.cuda.nodes import BLOCK_SIZE, Input, Node
from autograd_core.backends.cuda.plan import Plan, get_word_format
from autograd_core.backends.cuda.schedule import Store

PENDING = 0x7FF4_DEAD_BEEF_0001  # a signalling NaN, which no arithmetic produces
POLLS_PER_QUERY = 2000  # between asking the stream, which reports a fault
COPY_TABLE = f"""\
struct Arguments {{ const volatile long long* source; long long* target; long long count; }};
extern "C" __global__ void kernel(const Arguments arguments) {{
  const unsigned index = blockIdx.x * {BLOCK_SIZE} + threadIdx.x;
  if (index < arguments.count) arguments.target[index] = arguments.source[index];
}}
"""


class Graph:
    """`run` takes an address or a value for each of `parameters`, and returns the `scalars` as floats.

    There must be at least one scalar: its arrival shows that the table has been read, and may be overwritten.
    """

    def __init__(self, parameters: Sequence[Node], stores: Sequence[Store], scalars: Sequence[LazyArray]) -> None:
        self._parameters, self._clock = parameters, Input((2,), np.dtype(np.int64), ())
        self._statuses = [Input((), np.dtype(np.float64), ()) for _ in scalars]
        reports = [Store(x.astype(np.float64).node, status) for x, status in zip(scalars, self._statuses)]
        self.plan = Plan([*reports, *stores], set(parameters), self._clock)

    def instantiate(self, arena: DeviceArray) -> None:
        """Compile and capture. `arena` has at least `plan.arena_size` bytes, and other graphs may use it too."""
        plan, count, status_count = self.plan, len(self._parameters), len(self._statuses)
        pinned = driver.get_cupy().cuda.alloc_pinned_memory(8 * (count + status_count))
        self._table = np.frombuffer(pinned, np.int64, count + status_count).data
        self._status_bits, self._pending = self._table[count:], np.full(status_count, PENDING).data
        self._status_values: Any = self._status_bits.cast("B").cast("d")
        self._pack = struct.Struct("".join(map(get_word_format, self._parameters))).pack_into
        table = on_gpu(np.zeros(max(count, 1), np.int64))
        self._times = on_gpu(np.zeros(len(plan.launches) + 1, np.int64))
        constants = {node: on_gpu(array) for node, array in plan.constants.items()}

        addresses = {node: arena.address + offset for node, offset in plan.offsets.items()}
        addresses |= {node: array.address for node, array in constants.items()}
        addresses |= {node: table.address + 8 * index for index, node in enumerate(self._parameters)}
        addresses |= {node: pinned.ptr + 8 * index for index, node in enumerate(self._statuses, count)}
        copy_table, functions = driver.load_kernel(COPY_TABLE), plan.load()
        if any(launch.call_library for launch in plan.launches):
            blas.load_library()

        def enqueue() -> None:
            driver.launch(copy_table, count // BLOCK_SIZE + 1, struct.pack("3q", pinned.ptr, table.address, count))
            for index, (start, launch) in enumerate(zip(functions, plan.launches)):
                addresses[self._clock] = self._times.address + 8 * index
                start(*[addresses[node] for node in launch.operands])

        self._launch: Callable[[], Any] = driver.capture_graph(enqueue).launch
        self._referenced = arena, table, constants, copy_table, functions  # by address, from the graph

    def run(self, *arguments: Any) -> list[float]:
        driver.get_cupy()
        self._pack(self._table, 0, *arguments)
        statuses, poll_count = self._status_bits, 0
        statuses[:] = self._pending
        try:
            self._launch()
            while PENDING in statuses:
                poll_count += 1
                if poll_count % POLLS_PER_QUERY == 0 and driver.get_cupy().cuda.get_current_stream().done:
                    break
        except BaseException:
            synchronize()  # or this launch would read the next one's table
            raise
        return self._status_values.tolist()

    def read_durations(self) -> list[float]:
        """Wait for the latest run, and return the seconds from the start of each launch to that of the next."""
        return (np.diff(np.maximum.accumulate(on_host(self._times))) * 1e-9).tolist()
