"""Data-parallel training on local ranks started by mpiexec, compared with a single process."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import autograd_core as ag
import nn
from nn.parallel import DataParallel
from tests.helpers import mpi_jobs
from tests.helpers.subprocesses import run_command, run_python

MPIEXEC = Path(sysconfig.get_path("scripts")) / "mpiexec"


def run_mpiexec(rank_count, *arguments, **options):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment["MPIEXEC_TIMEOUT"] = "100"  # so that a hang leaves no orphaned ranks
    command = [MPIEXEC, "-n", str(rank_count), sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment, **options)


@pytest.fixture(scope="module", params=[2, 3])
def job_output(request, tmp_path_factory):
    """Each rank's results, and the combined stderr."""
    directory = tmp_path_factory.mktemp("ranks")
    process = run_mpiexec(request.param, mpi_jobs.__file__, directory, cwd=directory)
    assert process.returncode == 0, process.stdout + process.stderr
    return [nn.load(directory / str(rank)) for rank in range(request.param)], process.stderr


def get_rank_results(job_output, name):
    return [results[name] for results in job_output[0]]


def test_ranks_match_single_process(job_output, subtests):
    for name, run_single_process in mpi_jobs.EQUIVALENCE_JOBS.items():
        with subtests.test(name):
            first, *others = get_rank_results(job_output, name)
            np.testing.assert_allclose(
                first, run_single_process(), rtol=1e-8, atol=1e-10, equal_nan=False, err_msg=name
            )
            assert all(np.array_equal(first, other) for other in others), name


def test_ranks_have_different_dropout_masks_same_weights_and_one_progress_bar(job_output):
    first, *others = get_rank_results(job_output, "train_with_lazy_layers_batch_norm_and_dropout")
    for other in others:
        assert np.array_equal(first["weights"], other["weights"])
        assert first["loss"] == other["loss"]
        assert first["mask"] != other["mask"]
    assert "epoch 3/3 100%" in job_output[1]
    assert job_output[1].count("<?") == 1  # printed once when a progress bar starts


def test_invalid_input_on_one_rank_raises_and_rolls_back_on_all(job_output):
    for errors in get_rank_results(job_output, "collect_input_errors"):
        assert errors["label"].startswith("IndexError") and ", got 7" in errors["label"]
        assert errors["nan"].startswith("FloatingPointError")
        assert "ranks 0 and 1 have different data" in errors["data"]
        assert "Make it a mean over the samples" in errors["loss"]
        assert "differ in number, shape" in errors["model"]
        assert "call the model once" in errors["lazy"]
        assert errors["save"].startswith("FileNotFoundError")
        assert errors["undone"]


def test_ranks_share_cores_and_rank_0_saves(job_output):
    rank_count = len(job_output[0])
    cores_per_rank = max(
        1, (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) // rank_count
    )
    for usage in get_rank_results(job_output, "collect_resource_usage"):
        assert usage["blas"] <= usage["threads"] == cores_per_rank
        assert usage["child"] == "1"
        assert (usage["saved"], usage["mean"]) == (0, (rank_count - 1) / 2)


TRAINING_LOOP = """
import os, sys, time, autograd_core as ag, nn, nn.parallel
last = os.environ["PMI_RANK"] == "1"
{}
w = ag.ones(3, requires_grad=True)
optimizer = nn.parallel.DataParallel(nn.optim.SGD([w]))
for step in range(5):
    {}
    w.sum().backward()
"""


@pytest.mark.parametrize(
    ("setup_code", "step_code", "message"),
    [
        ("if last: open('no such data')", "", "no such data"),
        ("", "time.sleep(1000) if not last else int('spoilt')", "spoilt"),
        ("", "if last and step == 2: sys.exit('gave up')", "gave up"),
        ("", "if last and step == 4: break", "but rank 1 is exiting"),
    ],
    ids=["an exception before training", "an exception", "sys.exit", "fewer steps"],
)
def test_failure_on_one_rank_aborts_job_with_its_message(setup_code, step_code, message):
    process = run_mpiexec(2, "-c", TRAINING_LOOP.format(setup_code, step_code))
    assert process.returncode != 0
    assert message in process.stderr
    assert "TIMED OUT" not in process.stdout + process.stderr


def test_one_process_never_loads_mpi():
    program = f"import runpy, sys; runpy.run_path({mpi_jobs.__file__!r})['fit_model'](); print(*sys.modules)"
    loaded = run_python("-c", program).split()
    assert "nn.parallel" in loaded
    assert "mpi4py" not in loaded


def test_data_parallel_rejects_model_argument():
    with pytest.raises(TypeError, match=r"optimizer must be an Optimizer.*got a Linear"):
        DataParallel(nn.Linear(1, 1))


def test_backward_end_hook_sees_all_gradients_until_removed():
    a, b, observed = ag.scalar(2.0), ag.scalar(3.0), []
    hook = ag.autograd.register_backward_end_hook(lambda: observed.append((a.grad.item(), b.grad.item())))
    try:
        (a * b).backward()
        ag.autograd.grad(a * b, a)
    finally:
        hook.remove()
    (a * b).backward()
    assert observed == [(3, 2)]


def test_ranks_connect_through_pmi_port():
    program = "import nn; print(nn.parallel.world_size(), end='')"
    assert run_command(MPIEXEC, "-pmi-port", "-n", "2", sys.executable, "-c", program, MPIEXEC_TIMEOUT="100") == "22"


def test_pytorch_distributed_program_runs_on_mpi():
    process = run_mpiexec(2, "-m", "nn.torchlike", Path(mpi_jobs.__file__).with_name("distributed_program.py"))
    assert process.returncode == 0, process.stdout + process.stderr
    assert "rank 0 of 2 passed" in process.stdout and "rank 1 of 2 passed" in process.stdout
