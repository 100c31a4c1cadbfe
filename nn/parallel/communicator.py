"""Communication among the processes that `mpiexec` started. No other module uses MPI.

MPI deadlocks if one rank skips a collective operation. Each collective therefore starts with an all-gather of status
strings, in which every rank names the operation that it is about to run, or reports that it has failed or is exiting.
"""

import atexit
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor

FAILED, EXITING = "has failed", "is exiting"
RANK_PID_VARIABLE = "AUTOGRAD_CORE_RANK_PID"  # a rank's child processes inherit mpiexec's variables, but are not ranks


def world_size() -> int:
    """Return the number of ranks that `mpiexec` started, or 1 without `mpiexec`."""
    if RANK_PID_VARIABLE in os.environ and os.environ[RANK_PID_VARIABLE] != str(os.getpid()):
        return 1
    if size := os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE"):  # Open MPI; MPICH
        return int(size)
    if "PMI_PORT" in os.environ or "PMIX_RANK" in os.environ:  # launchers that do not export the size
        return int(os.environ.get("SLURM_STEP_NUM_TASKS") or _import_mpi().COMM_WORLD.size)
    return 1


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError(
            "training under mpiexec requires mpi4py: run pip install '.[mpi]' in the autograd-core repository"
        ) from error
    return MPI


def rank() -> int:
    """Return the index of this process, from 0 to `world_size() - 1`."""
    return _get_communicator().rank if world_size() > 1 else 0


@cache
def _get_communicator() -> Any:
    MPI = _import_mpi()
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    communicator = MPI.COMM_WORLD.Dup()  # a private communicator, isolated from the user's own messages
    if communicator.size != world_size():
        raise RuntimeError(
            f"mpiexec started {world_size()} ranks, but mpi4py reports {communicator.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    local_rank_count = communicator.Split_type(MPI.COMM_TYPE_SHARED).size
    if "OMP_NUM_THREADS" not in os.environ:  # our thread pool divides the cores among ranks itself; BLAS does not
        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(max(1, library.num_threads // local_rank_count))
    previous_excepthook = sys.excepthook

    def abort_job(*error: Any) -> None:
        previous_excepthook(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)  # mpiexec terminates the other ranks when one exits without finalizing MPI

    @atexit.register
    def wait_for_other_ranks() -> None:
        while world_size() > 1 and not MPI.Is_finalized() and set(_all_gather_status(EXITING)[0]) != {EXITING}:
            pass

    sys.excepthook = abort_job
    return communicator


def _all_gather_status(status: str, failure: Exception | None = None) -> tuple[list[str], Exception | None]:
    """Return every rank's status, and the first failure that any rank reported."""
    ag.compiler.run_eagerly("the ranks synchronize")
    communicator, local_status = _get_communicator(), np.array([status], "S64")
    gathered = np.empty(communicator.size, local_status.dtype)
    communicator.Allgather(local_status.view(np.uint8), gathered.view(np.uint8))
    statuses = [encoded.decode() for encoded in gathered.tolist()]
    return statuses, next(filter(None, communicator.allgather(failure))) if FAILED in statuses else None


def _check_barrier(status: str) -> Any:
    """Wait for all ranks, and return the communicator. Raise on every rank if one failed or has another `status`."""
    statuses, error = _all_gather_status(status)
    if error is None and len(set(statuses)) == 1:
        return _get_communicator()
    if error is None:
        other_rank = next(index for index, other_status in enumerate(statuses) if other_status != status)
        error = RuntimeError(
            f"rank {rank()} {status}, but rank {other_rank} {statuses[other_rank]}. "
            "All ranks must take the same steps, with the same number of backward() calls; "
            "put a rank-local backward() under optimizer.no_sync()"
        )
    vars(error)["_raised_on_all_ranks"] = True
    raise error


@contextmanager
def propagate_errors() -> Iterator[None]:
    """Raise an exception on all ranks if this block raises it on any rank."""
    try:
        yield
    except Exception as error:
        if not vars(error).get("_raised_on_all_ranks"):
            vars(error)["_raised_on_all_ranks"] = True
            _all_gather_status(FAILED, _make_picklable_error(error))
        raise
    _check_barrier("is at a barrier")


def _make_picklable_error(error: Exception) -> Exception:
    """Convert `error` to its nearest built-in base class that takes only a message, so any rank can unpickle it."""
    builtin_types: list[Any] = [cls for cls in type(error).__mro__ if cls.__module__ == "builtins"]
    cls = next(cls for cls in builtin_types if not issubclass(cls, UnicodeError | BaseExceptionGroup))
    picklable = cls(f"on rank {rank()}: {error}")
    picklable.add_note("".join(traceback.format_exception(error)).rstrip())
    return picklable


def all_reduce(values: np.ndarray, op_name: str) -> np.ndarray:
    """Reduce a contiguous array over the ranks with the MPI op `op_name`, such as "SUM", into a new array."""
    if world_size() == 1:
        return values.copy()
    communicator = _check_barrier(f"is reducing {values.size} numbers of {values.itemsize} bytes with {op_name}")
    communicator.Allreduce(values, result := np.empty_like(values), getattr(_import_mpi(), op_name))
    return result


def all_reduce_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the ranks of a contiguous float32 or float64 array, as a new array."""
    total = all_reduce(values, "SUM")
    total /= world_size()
    return total


def all_gather_objects(value: Any) -> list[Any]:
    """Return the `value` of each rank, in rank order."""
    return _check_barrier("is gathering a value from each rank").allgather(value) if world_size() > 1 else [value]


def broadcast_object(value: Any, root: int = 0) -> Any:
    """Return the `value` of rank `root` on every rank."""
    return _check_barrier(f"is broadcasting from rank {root}").bcast(value, root) if world_size() > 1 else value


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` on every rank with rank 0's values."""
    tensor_list = list(tensors)
    layout = [(tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in tensor_list]
    check_equal_across_ranks(
        layout,
        "have models whose tensors differ in number, shape, dtype or requires_grad: "
        "at index {index}, got {first} and {other}",
    )
    with ag.no_grad():
        for tensor in tensor_list:
            _get_communicator().Bcast((values := tensor.snapshot().numpy().copy()).reshape(-1).view(np.uint8))
            if rank():
                tensor.copy_(values)


def check_equal_across_ranks(values: list[Any], message: str) -> None:
    """Raise ValueError with `message` on every rank if any rank's `values` differ from rank 0's.

    `message` is formatted with the `index` of the first difference and the items there, `first` and `other`.
    """
    first, *others = all_gather_objects(values)
    for other_rank, other in enumerate(others, 1):
        if other != first:
            pairs = enumerate(zip_longest(first, other, fillvalue="nothing"))
            index, (first_item, other_item) = next((index, pair) for index, pair in pairs if pair[0] != pair[1])
            description = message.format(index=index, first=first_item, other=other_item)
            raise ValueError(f"ranks 0 and {other_rank} {description}")


with suppress(ImportError):  # raised again by the first call that needs MPI
    if world_size() > 1:  # initialize MPI now: mpiexec hangs if a rank fails before initialization
        os.environ[RANK_PID_VARIABLE] = str(os.getpid())
        _get_communicator()
