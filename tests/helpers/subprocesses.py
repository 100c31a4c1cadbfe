"""Running commands in a subprocess."""

import os
import subprocess
import sys

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


def run_command(*command, cwd=None, **environment):
    """Run `command` and return its stdout. A variable set to None is removed from the environment."""
    variables = {name: value for name, value in (os.environ | environment).items() if value is not None}
    process = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_on_one_thread(*arguments, **options):
    """For a long training run: a thread pool wastes half its time while another test process has the other cores."""
    return run_python(*arguments, OMP_NUM_THREADS="1", **options)


def run_python(*arguments, **options):
    return run_command(sys.executable, *arguments, **options)
