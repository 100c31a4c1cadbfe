"""Runs the launches of a compiled program in sequence, without returning to Python between them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cpu.builder import Chunk, IndexPointer, Int, Pointer, emit_loop
from autograd_core.backends.cpu.runtime import thread_pool
from autograd_core.backends.cpu.runtime.launch import DATA_POINTER_OFFSET, Kernel


@Kernel
def _run_jobs(
    chunk: Chunk, thread: Int, jobs: IndexPointer, relocations: IndexPointer, bound_arrays: IndexPointer, *scalars: Int
) -> None:
    """Apply the relocations of a range of jobs, then run those jobs.

    A row of `jobs` is (index of the first relocation, job address). A row of `relocations` is (address of the pointer
    to patch, slot in `bound_arrays`, byte offset in that array).
    """
    first, last, state_address = scalars
    for offset in emit_loop(3 * jobs[2 * first], 3 * jobs[2 * last], 3):
        data = Pointer.from_address(bound_arrays[relocations[offset + 1]] + DATA_POINTER_OFFSET)[0]
        Pointer.from_address(relocations[offset])[0] = data + relocations[offset + 2]
    for index in emit_loop(first, last):
        job = Pointer.from_address(jobs[2 * index + 1])
        job[0] = state_address
        thread_pool.emit_run_job(job)


class CommandBuffer:
    """Launches packed as thread pool jobs.

    `locate` maps each array argument to a fixed address, or to (slot, offset) in one of `bound_arrays`.
    """

    def __init__(
        self, launches: Sequence[Any], locate: Callable[[Any], int | tuple[int, int]], bound_arrays: Any
    ) -> None:
        self.launches, relocations = launches, []
        self._keep_alive: list[np.ndarray] = []

        def pack_launch(launch: Any) -> int:
            array_positions = [
                position
                for position, argument_type in enumerate(launch.compiled_kernel.argument_types)
                if argument_type is np.ndarray
            ]
            addresses, packed_arguments = np.zeros(len(array_positions), np.int64), list(launch.arguments)
            for index, position in enumerate(array_positions):
                pointer_address, location = addresses.ctypes.data + 8 * index, locate(packed_arguments[position])
                # The kernel treats this as an ndarray object, and loads its data pointer.
                packed_arguments[position] = pointer_address - DATA_POINTER_OFFSET
                if isinstance(location, tuple):
                    relocations.append((pointer_address, *location))
                else:
                    addresses[index] = location
            if launch.epilogue is not None:
                packed_arguments[-1] = pack_launch(launch.epilogue)
            job = np.frombuffer(
                launch.compiled_kernel.pack(0, launch.compiled_kernel.address, launch.chunk_count, *packed_arguments),
                np.int64,
            ).copy()
            self._keep_alive += [addresses, job]
            return job.ctypes.data

        jobs = [(len(relocations), pack_launch(launch)) for launch in launches] + [(len(relocations), 0)]
        tables = [np.array(jobs, np.int64), np.array(relocations, np.int64), bound_arrays]
        self._keep_alive += tables
        self._table_ids = tuple(map(id, tables))
        self._compiled_kernel: Any = _run_jobs.compile(np.dtype("f"), (np.ndarray,) * 3 + (int,) * 3)

    def run(self, first: int, last: int) -> None:
        state_address, compiled_kernel = thread_pool.state_address or thread_pool.start_workers(), self._compiled_kernel
        job = compiled_kernel.pack(
            state_address, compiled_kernel.address, 1, *self._table_ids, first, last, state_address
        )
        thread_pool.run_job(job)

    def time_launches(self, first: int, last: int) -> list[float]:
        """Run the launches one at a time, and return the seconds for each, minus the overhead of a call from Python."""

        def time_range(start: int, stop: int) -> float:
            start_time = time.perf_counter()
            self.run(start, stop)
            return time.perf_counter() - start_time

        overhead = min(time_range(first, first) for _ in range(3))
        return [max(time_range(index, index + 1) - overhead, 1e-8) for index in range(first, last)]
