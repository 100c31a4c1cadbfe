"""The work-stealing thread pool. A job is a kernel and a chunk count; any thread may run any chunk, in any order.

Each thread first drains its own work queue, which keeps its data in its cache from one kernel to the next, and then
steals from the other queues. A parked or descheduled worker therefore delays only a chunk that it has claimed. Workers
run in machine code and never take the GIL. When idle, they spin briefly and then park.
"""

import ctypes
import os
import threading
from typing import Any

from joblib import cpu_count
from llvmlite import ir

from autograd_core.backends.cpu.builder import (
    ADDRESS,
    I32,
    I64,
    Int,
    Pointer,
    Variable,
    as_int,
    call_intrinsic,
    define_function,
    emit_call,
    emit_if,
    emit_if_else,
    emit_loop,
    emit_while,
    get_builder,
)
from autograd_core.backends.cpu.runtime.target import compile_module, get_host_target

KERNEL_PARAMETER_TYPES = (ADDRESS, I64, I64)  # packed arguments, chunk index, thread index
MAX_SPIN_COUNT = 20_000  # a few hundred microseconds: longer than the Python code between two kernels

# The shared state is an int64 array. To avoid false sharing, fields with different writers are LINE_WORDS apart.
LINE_WORDS = 16
KERNEL, ARGUMENTS, CHUNK_COUNT, BUSY, COMPLETED_COUNT = 0, 1, 2, LINE_WORDS, 2 * LINE_WORDS
# Per-thread fields: chunks left in its queue, the request to park, whether it is parked, and the lock it waits on.
REMAINING_COUNT, PARK_REQUESTED, PARKED, LOCK = 0, 1, 8, 9


def _choose_thread_count() -> int:
    def count_cores(pid: int) -> int:
        return len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    core_count = count_cores(0)
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), core_count)
    # MPI ranks on one host share the launcher's cores, which the launcher may already have partitioned among them.
    rank_count = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ.get("MPI_LOCALNRANKS")  # Open MPI; MPICH
    if rank_count:
        return max(1, min(core_count, count_cores(os.getppid()) // int(rank_count)))
    return cpu_count(only_physical_cores=True)  # respects a container's CPU quota


THREAD_COUNT = _choose_thread_count()


def _get_thread_state(state: Pointer, thread: Int | int) -> Pointer:
    return state + (thread + 3) * LINE_WORDS


def _load_atomic(pointer: Pointer) -> Int:
    return Int(get_builder().load_atomic(pointer.ir, "acquire", 8, typ=I64))


def _update_atomic(operation: str, pointer: Pointer, value: Int | int) -> Int:
    return Int(get_builder().atomic_rmw(operation, pointer.ir, as_int(value).ir, "acq_rel"))


def _get_python_api_address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _emit_pause() -> None:
    if get_host_target().triple.startswith("x86"):
        call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    else:
        call_intrinsic("llvm.aarch64.isb", ir.VoidType(), I32(15))


def _emit_chunk_loop(state: Pointer, thread: Int | int) -> Int:
    """Emit a loop that claims and runs chunks until all queues are empty. Return the number that it ran."""
    executed_count = Variable(0)
    for step in emit_loop(THREAD_COUNT):
        queue = (step + thread) % THREAD_COUNT
        remaining = _get_thread_state(state, queue) + REMAINING_COUNT
        with emit_while(lambda: _load_atomic(remaining) > 0):  # noqa: B023 (called immediately)
            ticket = _update_atomic("sub", remaining, 1)
            with emit_if(ticket > 0):  # the job cannot finish or be replaced while this chunk is incomplete
                chunk = state[CHUNK_COUNT] * (queue + 1) // THREAD_COUNT - ticket
                emit_call(state[KERNEL], Pointer.from_address(state[ARGUMENTS]), chunk, thread)
                _update_atomic("add", state + COMPLETED_COUNT, 1)
                executed_count.value += 1
    return executed_count.value


def _emit_worker(state: Pointer, thread: Int) -> None:
    spin_count, thread_state = Variable(0), _get_thread_state(state, thread)
    with emit_while(lambda: thread > 0):  # always true
        spin_count.value += 1
        with emit_if(_emit_chunk_loop(state, thread) > 0):
            spin_count.value = 0
        _emit_pause()
        with emit_if((spin_count.value > MAX_SPIN_COUNT) | (_load_atomic(thread_state + PARK_REQUESTED) > 0)):
            _update_atomic("xchg", thread_state + PARKED, 1)
            emit_call(_get_python_api_address("PyThread_acquire_lock"), thread_state[LOCK], 1)
            _update_atomic("xchg", thread_state + PARK_REQUESTED, 0)
            spin_count.value = 0


def _emit_job_runner(job: Pointer) -> None:
    """Emit the code that runs `job`: [shared state address, kernel address, chunk count, *kernel arguments]."""
    state, kernel, chunk_count, arguments = Pointer.from_address(job[0]), job[1], job[2], job + 3
    has_acquired_pool = Variable(0)
    with emit_if(chunk_count > 1):
        # If another Python thread holds the pool, this one runs its job serially.
        has_acquired_pool.value = 1 - _update_atomic("xchg", state + BUSY, 1)
    for is_parallel in emit_if_else(has_acquired_pool.value > 0):
        if not is_parallel:
            for chunk in emit_loop(chunk_count):
                emit_call(kernel, arguments, chunk, 0)
            continue
        state[KERNEL], state[CHUNK_COUNT], state[COMPLETED_COUNT] = kernel, chunk_count, 0
        state[ARGUMENTS] = Int(get_builder().ptrtoint(arguments.ir, I64))
        for thread in emit_loop(THREAD_COUNT):
            _update_atomic(
                "xchg",
                _get_thread_state(state, thread) + REMAINING_COUNT,
                chunk_count * (thread + 1) // THREAD_COUNT - chunk_count * thread // THREAD_COUNT,
            )
        for thread in emit_loop(1, THREAD_COUNT):
            thread_state = _get_thread_state(state, thread)
            with emit_if((thread < chunk_count) & (_load_atomic(thread_state + PARKED) > 0)):
                _update_atomic("xchg", thread_state + PARKED, 0)
                emit_call(_get_python_api_address("PyThread_release_lock"), thread_state[LOCK])
        _emit_chunk_loop(state, 0)
        with emit_while(lambda: _load_atomic(state + COMPLETED_COUNT) < chunk_count):
            _emit_pause()
        _update_atomic("xchg", state + BUSY, 0)


def emit_run_job(job: Pointer) -> None:
    """Emit a call that runs all the chunks of `job` from inside a kernel."""
    emit_call(ctypes.cast(run_job, ctypes.c_void_p).value or 0, job)


def emit_kernel_call(job: Pointer, chunk: Int, thread: Int) -> None:
    """Emit a direct call to the kernel of `job` on the current thread, with `chunk` and `thread` as its arguments."""
    emit_call(job[1], job + 3, chunk, thread)


def load_chunk_count(arguments: Pointer) -> Int:
    """Load the chunk count of a job, which is stored directly before its `arguments`."""
    return arguments[-1]


def build_module() -> ir.Module:
    module = ir.Module()
    with define_function(module, "worker", [ADDRESS, I64], "float32") as (state, thread):
        _emit_worker(Pointer(state, I64), Int(thread))
    with define_function(module, "run", [ADDRESS], "float32") as (job,):
        _emit_job_runner(Pointer(job, I64))
    return module


def _call_python_api(name: str, *arguments: int) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_size_t] * len(arguments))(_get_python_api_address(name))(
        *arguments
    )


_engine = compile_module(build_module())
_run_worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_engine.get_function_address("worker"))
run_job = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_engine.get_function_address("run"))
_engine.detach()  # the code and the state are never freed: workers may still be spinning at interpreter exit

state_address = 0  # of the shared state; 0 until the workers start
_start_lock = threading.Lock()


def _get_thread_field(address: int, thread: int, offset: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address + 8 * ((thread + 3) * LINE_WORDS + offset))


def start_workers() -> int:
    global state_address
    with _start_lock:
        if not state_address:
            address = _call_python_api("PyMem_RawCalloc", (THREAD_COUNT + 4) * LINE_WORDS, 8)
            address += -address % (8 * LINE_WORDS)
            for thread in range(1, THREAD_COUNT):
                lock = _call_python_api("PyThread_allocate_lock")
                _call_python_api("PyThread_acquire_lock", lock, 1)
                _get_thread_field(address, thread, LOCK).value = lock
                threading.Thread(target=_run_worker, args=(address, thread), name="autograd-core", daemon=True).start()
            state_address = address
    return state_address


def park_workers() -> None:
    """Make idle workers park immediately instead of spinning."""
    for thread in range(1, THREAD_COUNT) if state_address else ():
        _get_thread_field(state_address, thread, PARK_REQUESTED).value = 1


def _reset_after_fork() -> None:
    global state_address, _start_lock
    state_address, _start_lock = 0, threading.Lock()


if hasattr(os, "register_at_fork"):  # a forked child has no workers, and starts its own
    os.register_at_fork(after_in_child=_reset_after_fork)
