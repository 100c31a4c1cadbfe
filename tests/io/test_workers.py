"""The DataLoader's worker processes: errors, shutdown, prefetching and start methods."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import autograd_core as ag
import nn
from autograd_core.backends.dispatch import has_kernels
from tests.helpers.subprocesses import needs_fork, run_python

pytestmark = needs_fork


class FunctionDataset(nn.data.Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


class TwoArgumentError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} failed with {code}")


def make_failing_loader(error, **options):
    def load_sample(index):
        if index == 3:
            raise error
        return index

    return nn.DataLoader(FunctionDataset(load_sample), **options)


def wait_until(predicate, timeout=30):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def check_no_worker_is_left():
    existing = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= existing


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (KeyError("label"), KeyError, "'label'"),
        (FileNotFoundError(2, "No such file", "a.jpg"), FileNotFoundError, "a.jpg"),
        (TwoArgumentError("read", 5), RuntimeError, "TwoArgumentError: read failed with 5"),
        (ValueError(threading.Lock()), RuntimeError, "ValueError"),
        (StopIteration(), RuntimeError, "raised StopIteration"),
    ],
)
def test_worker_error_is_raised_with_its_traceback(error, expected_type, message):
    with pytest.raises(expected_type, match=f"(?s){message}.*worker 1.*in load_sample"):
        list(make_failing_loader(error, num_workers=2, persistent_workers=True))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_iteration_continues_after_handled_error(num_workers):
    iterator = iter(make_failing_loader(KeyError(), num_workers=num_workers))
    assert [int(next(iterator)) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError):
        next(iterator)
    assert list(map(int, iterator)) == [4, 5, 6, 7]


def test_errors_in_initialization_and_serialization_are_raised():
    with pytest.raises(ZeroDivisionError):
        list(nn.DataLoader([1], num_workers=1, worker_init_fn=lambda worker_id: 1 / worker_id))
    with pytest.raises(TypeError, match="cannot pickle"):
        list(nn.DataLoader([1], num_workers=1, collate_fn=lambda samples: threading.Lock()))


def test_killed_worker_is_reported():
    with pytest.raises(RuntimeError, match=r"worker 0 .* exit code -9"):
        list(nn.DataLoader(FunctionDataset(lambda index: os.kill(os.getpid(), signal.SIGKILL)), num_workers=2))


def test_blocked_worker_times_out_and_is_killed(monkeypatch):
    monkeypatch.setattr(nn.data.workers, "SHUTDOWN_TIMEOUT", 0.05)
    with pytest.raises(RuntimeError, match=r"timeout=0\.05"):
        list(nn.DataLoader(FunctionDataset(lambda index: time.sleep(600)), num_workers=1, timeout=0.05))


def test_workers_prefetch_large_batches_and_stop_when_abandoned(tmp_path):
    def load_sample(index):
        (tmp_path / str(index)).touch()
        return ag.zeros(1 << 20)  # more than a pipe holds

    iterator = iter(nn.DataLoader(FunctionDataset(load_sample, 100), num_workers=2, prefetch_factor=3))
    wait_until(lambda: len(os.listdir(tmp_path)) == 6)
    del iterator
    assert sorted(os.listdir(tmp_path)) == list("012345")


def test_kernels_are_disabled_only_in_workers():
    assert list(nn.DataLoader([0], num_workers=1, collate_fn=lambda samples: has_kernels())) == [False]
    assert has_kernels()


def test_persistent_workers_are_reused_after_abandoned_epoch():
    loader = nn.DataLoader(FunctionDataset(lambda index: (index, os.getpid())), num_workers=2, persistent_workers=True)
    abandoned = iter(loader)
    _, pid = next(abandoned)
    assert [(int(index), int(other) == int(pid)) for index, other in loader] == [(n, n % 2 == 0) for n in range(8)]
    with pytest.raises(RuntimeError, match="latest iterator"):
        next(abandoned)


UNGUARDED_SCRIPT = """
from collections import namedtuple
import autograd_core as ag, nn
print("started")
Sample = namedtuple("Sample", "total is_marked")
matrix = ag.ones(256, 256)
multiply = lambda scale: (matrix * scale @ matrix).sum().item()
multiply(1)  # starts the thread pool
nn.data.workers.initializers.append(lambda: setattr(nn, "is_marked", True))
collate = lambda scales: Sample(multiply(*scales), hasattr(nn, "is_marked"))
for method in "fork", "spawn":
    loader = nn.DataLoader([1, 2], num_workers=1, collate_fn=collate, multiprocessing_context=method)
    assert [(type(x), *x) for x in loader] == [(Sample, multiply(n), method == "spawn") for n in (1, 2)]
unfinished = iter(nn.DataLoader(range(100), num_workers=2))
print("finished")
"""


def test_unguarded_script_with_lambdas_and_threaded_kernels(tmp_path):
    (script := tmp_path / "train.py").write_text(UNGUARDED_SCRIPT)
    assert run_python("-W", "error", script, OMP_NUM_THREADS="2").split() == ["started", "finished"]


WAITING_SCRIPT = """
import sys, time, nn
nn.data.workers.SHUTDOWN_TIMEOUT = 0.1
collate = lambda indices: time.sleep(600 * (indices[0] > 1))
loader = nn.DataLoader(range(9), num_workers=2, collate_fn=collate, multiprocessing_context=sys.argv[1])
iterator = iter(loader)
next(iterator), next(iterator)
print(*(process.pid for process in iterator.pool.processes), flush=True)
next(iterator)
"""


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("method", "is_interrupt"), [("fork", True), ("fork", False), ("spawn", False)])
def test_workers_exit_after_ctrl_c_or_killed_parent(method, is_interrupt):
    # A shell starts a background job with SIGINT ignored, and children inherit that.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + WAITING_SCRIPT
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, method], text=True, process_group=0, **pipes) as parent:
        worker_pids = list(map(int, parent.stdout.readline().split()))
        os.killpg(parent.pid, signal.SIGINT) if is_interrupt else parent.kill()
        _, errors = parent.communicate(timeout=30)
    assert len(worker_pids) == 2, errors
    assert errors.count("KeyboardInterrupt") == is_interrupt
    wait_until(lambda: all(map(has_exited, worker_pids)))
