"""Set up a virtual environment in .venv, then run one task in it. Needs nothing but Python 3.14 or later.

python run.py demo [--data fashion-mnist --model mlp ...]
python run.py test [pytest's arguments]
python run.py lint
python run.py benchmark [--only cnn vgg ...]
python run.py gpu [timings --only mlp ...]
python run.py notebooks
python run.py site [--url https://example.org/course/ ...]
"""

import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
FIRST_LESSON = "notebooks/01-chain-rule.ipynb"

# For each task: the extras that it needs, and its commands. The user's arguments go to the last.
TASKS = {
    "demo": ("", [["python", "-m", "nn.demo"]]),
    "test": ("[test]", [["python", "-m", "pytest"]]),
    "lint": ("[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "benchmark": ("[peers]", [["python", "benchmarks/run.py"]]),
    "gpu": ("[gpu-benchmark]", [["python", "benchmarks/gpu.py"]]),
    "notebooks": ("[notebooks]", [["jupyter", "lab", f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}"]]),
    "site": ("[site]", [["python", "-m", "website"]]),
}


def install_extras(extras):
    """Once for each set of extras, and again if pyproject.toml has changed."""
    stamp, expected = ENVIRONMENT / f"installed{extras}.toml", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != expected:
        print(f"Installing autograd-core{extras} in {ENVIRONMENT} ...", flush=True)
        if not any(PROGRAMS.glob("pip*")):
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        run_command(["python", "-m", "pip", "install", "--quiet", "--editable", f".{extras}"], ROOT)
        stamp.write_bytes(expected)


def run_command(command, directory):
    if status := subprocess.call([PROGRAMS / command[0], *command[1:]], cwd=directory):
        sys.exit(status)


def main(task="", *arguments):
    # A GPU server has libraries that are built for its driver, and often an older Python and no network.
    if task == "gpu" and all(map(find_spec, ["cupy", "torch", "jax", "optax", "xdist", "hypothesis"])):
        command = [sys.executable, ROOT / "benchmarks/gpu.py", *arguments]
        sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": str(ROOT)}))
    if task not in TASKS or sys.version_info < (3, 14):
        sys.exit(__doc__)
    extras, commands = TASKS[task]
    install_extras(extras)
    for command in [*commands[:-1], [*commands[-1], *arguments]]:
        run_command(command, None if task == "demo" else ROOT)  # the demo's --path is relative to where the user is


if __name__ == "__main__":
    main(*sys.argv[1:])
