"""The worker processes of a DataLoader.

On Linux a worker is forked, so it shares the dataset's memory and starts in milliseconds. Where fork is unsafe or
absent, loky starts a new interpreter and cloudpickle sends it the dataset. Neither way runs the main script again.
"""

import copy
import io
import os
import pickle
import pkgutil
import random
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

import autograd_core as ag
from nn.data.fetcher import Fetcher

DEFAULT_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
SHUTDOWN_TIMEOUT = 2.0  # seconds for a worker to finish its batch, which may be writing a cache file
PARENT_POLL_INTERVAL = 0.2  # seconds

# A worker that is not forked calls these before it unpickles the dataset, to restore state such as import aliases.
initializers: list[Callable[[], Any]] = []


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


class WorkerFailure(NamedTuple):
    error: BaseException


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return this DataLoader worker's `id`, `num_workers`, `seed` and `dataset`, or None in the main process."""
    return _worker_info


class _ResultPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # A spawned worker has only a copy of a class from the main script, so the parent looks up the original.
        if isinstance(obj, type) and obj.__module__ == "__main__" and "<locals>" not in obj.__qualname__:
            return pkgutil.resolve_name, (f"__main__:{obj.__qualname__}",)
        return NotImplemented


def _serialize_result(result: Any) -> memoryview:
    buffer = io.BytesIO()
    _ResultPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(result)
    return buffer.getbuffer()


def _serialize_failure(error: BaseException, worker_id: int) -> memoryview:
    note = f"Raised in DataLoader worker {worker_id}:\n{''.join(traceback.format_exception(error)).rstrip()}"
    try:
        is_faithful = str(copy.copy(error)) == str(error)  # a copy is rebuilt as an unpickled one is
        _serialize_result(error)
    except Exception:
        is_faithful = False
    if not is_faithful:  # it has an unpicklable attribute, or its constructor does not accept its `args`
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return _serialize_result(WorkerFailure(error))


def _receive_tasks(connection: Any, tasks: SimpleQueue[Any], stop_requested: threading.Event, parent_pid: int) -> None:
    """Queue the parent's tasks, and end this process if the parent dies."""
    with suppress(EOFError, OSError):
        while os.getppid() == parent_pid:  # a forked sibling keeps the pipe open, so there may be no EOF
            if connection.poll(PARENT_POLL_INTERVAL):
                if not (task := connection.recv_bytes()):
                    stop_requested.set()
                tasks.put(task)
    os._exit(1)


def _send_results(connection: Any, results: SimpleQueue[memoryview]) -> None:
    """A pipe holds less than a batch, so a thread waits for the parent to read while the next batch is loaded."""
    with suppress(OSError):
        while True:
            connection.send_bytes(results.get())


def _initialize_worker(setup: Any, worker_id: int, worker_count: int, base_seed: int) -> Fetcher:
    global _worker_info
    ag.blocks.disable_kernels()  # or each worker would compile them in each epoch, and start its own thread pool
    if isinstance(setup, list):
        for initializer in pickle.loads(setup[0]):
            initializer()
        setup = pickle.loads(setup[1])
    fetcher, worker_init_fn = setup
    _worker_info = WorkerInfo(worker_id, worker_count, base_seed + worker_id, fetcher.dataset)
    ag.manual_seed(_worker_info.seed)
    random.seed(_worker_info.seed)
    np.random.seed(np.random.SeedSequence([worker_id, base_seed % 2**32, base_seed >> 32, 0]).generate_state(4))
    if worker_init_fn is not None:
        worker_init_fn(worker_id)
    return fetcher


def _run_worker(
    connection: Any, parent_pid: int | None, setup: Any, worker_id: int, worker_count: int, base_seed: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the parent handles it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not the parent's handler, which might save a checkpoint
    tasks: SimpleQueue[bytes] = SimpleQueue()
    results: SimpleQueue[memoryview] = SimpleQueue()
    stop_requested = threading.Event()
    receiver_arguments = connection, tasks, stop_requested, parent_pid or os.getppid()
    threading.Thread(target=_receive_tasks, args=receiver_arguments, daemon=True).start()
    threading.Thread(target=_send_results, args=(connection, results), daemon=True).start()
    fetcher, current_epoch = None, None
    while (task := tasks.get()) and not stop_requested.is_set():
        try:
            fetcher = fetcher or _initialize_worker(setup, worker_id, worker_count, base_seed)
            epoch, indices = pickle.loads(task)
            if epoch != current_epoch:
                fetcher.stream, current_epoch = None, epoch
            results.put(_serialize_result(fetcher.fetch_batch(indices)))
        except BaseException as error:
            results.put(_serialize_failure(error, worker_id))


def _stop_workers(owner_pid: int, processes: list[Any], connections: list[Any]) -> None:
    if os.getpid() != owner_pid:  # a forked process has a copy of the pool, but does not own it
        return
    try:
        for connection in connections:
            with suppress(OSError):
                connection.send_bytes(b"")
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            if process.is_alive():
                os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                process.join()
        for connection in connections:
            connection.close()


class WorkerPool:
    """Worker processes, each of which answers its tasks in order. They stop on `close()` or garbage collection."""

    def __init__(
        self, fetcher: Fetcher, worker_init_fn: Any, worker_count: int, base_seed: int, start_method: str
    ) -> None:
        import multiprocessing

        self.base_seed, self.epoch = base_seed, 0
        self.processes: list[Any] = []
        self.connections: list[Any] = []
        self.unanswered_counts = [0] * worker_count
        self.close = weakref.finalize(self, _stop_workers, os.getpid(), self.processes, self.connections)
        context: Any
        setup: Any = fetcher, worker_init_fn
        if start_method == "fork":
            context, parent_pid = multiprocessing.get_context("fork"), os.getpid()
        else:
            import cloudpickle
            from joblib.externals.loky.backend import get_context

            context, parent_pid = get_context("loky"), None
            setup = [cloudpickle.dumps(initializers), cloudpickle.dumps(setup)]
        with self.close_on_error():
            for worker_id in range(worker_count):
                connection, worker_connection = context.Pipe()
                self.connections.append(connection)
                arguments = worker_connection, parent_pid, setup, worker_id, worker_count, base_seed
                process = context.Process(target=_run_worker, args=arguments, daemon=True)
                with worker_connection, warnings.catch_warnings():
                    # The engine's thread pool and locks reset themselves in a forked child.
                    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
                    process.start()
                self.processes.append(process)

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        """A traceback keeps the pool alive, indefinitely in a notebook, so garbage collection is not enough."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def start_epoch(self) -> None:
        """Discard the results of an unfinished epoch."""
        self.epoch += 1
        for worker_id in range(len(self.processes)):
            while self.unanswered_counts[worker_id]:
                self._receive_bytes(worker_id, None)

    def submit_task(self, worker_id: int, indices: Any) -> None:
        task = pickle.dumps((self.epoch, indices))
        self.unanswered_counts[worker_id] += 1
        with suppress(OSError):  # `receive_result` reports a dead worker
            self.connections[worker_id].send_bytes(task)

    def receive_result(self, worker_id: int, timeout: float | None) -> Any:
        result = pickle.loads(self._receive_bytes(worker_id, timeout))
        if isinstance(result, WorkerFailure):
            raise result.error
        return result

    def _receive_bytes(self, worker_id: int, timeout: float | None) -> bytes:
        from multiprocessing.connection import wait

        connection, process = self.connections[worker_id], self.processes[worker_id]
        if not (ready := wait([connection, process.sentinel], timeout)):
            raise RuntimeError(f"DataLoader timed out: worker {worker_id} returned no batch in {timeout=} seconds")
        self.unanswered_counts[worker_id] -= 1
        if connection in ready:
            with suppress(EOFError, OSError):
                return connection.recv_bytes()
        process.join(SHUTDOWN_TIMEOUT)
        raise RuntimeError(
            f"DataLoader worker {worker_id} (pid {process.pid}) exited unexpectedly with exit code {process.exitcode}. "
            "A negative code is a signal, and -9 usually means that memory ran out; num_workers=0 may show the cause"
        )
