"""Other processors and operating systems, as far as they can be simulated on the host."""

from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_python

TRAIN_DEMO = "import nn.demo; print(nn.demo.main(['--epochs=4']) > 0.85)"


def test_every_kernel_runs_with_arm_vector_width_and_builds_for_aarch64():
    names = "backends/test_cpu_kernels.py", "backends/test_cpu_kernel_fuzz.py", "compiler/test_guards.py"
    files = [str(ROOT / "tests" / name) for name in names]
    selection = "not avx2 and not without and (not (test_guards or test_compiled) or report)"
    stdout = run_python(
        "-m", "pytest", "-qx", "-p", "tests.helpers.aarch64_plugin", *files, "-k", selection, PYTHONPATH=str(ROOT)
    )
    assert "never built: []" in stdout


def test_demo_without_llvmlite_and_pygraphviz(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stdout = run_python("-c", f"import sys; sys.modules.update(llvmlite=None, pygraphviz=None); {TRAIN_DEMO}")
    assert stdout.endswith("True\n")


def test_demo_and_checkpoint_without_posix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = f"""
import mmap, os, sys, matplotlib.pyplot, sklearn.datasets, tqdm
for name in "fork register_at_fork sched_getaffinity getuid sysconf killpg pread posix_fadvise".split():
    vars(os).pop(name, None)
for name in [name for name in vars(mmap) if name.startswith(("MAP_", "PROT_", "MADV_"))]:
    delattr(mmap, name)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
import autograd_core as ag
ag.save(ag.ones(2), "state"), print(ag.load("state").tolist())
{TRAIN_DEMO}
"""
    stdout = run_python("-c", program)
    assert stdout.startswith("[1.0, 1.0]")
    assert stdout.endswith("True\n")


def test_thread_count_respects_limit_below_visible_cores():
    program = """
import os
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda process: set(range(64))
from autograd_core.backends.cpu.runtime.thread_pool import THREAD_COUNT
print(THREAD_COUNT)
"""
    assert run_python("-c", program, LOKY_MAX_CPU_COUNT="2", OMP_NUM_THREADS=None) == "2\n"
