"""Paths, subprocesses and file output for the build."""

import subprocess
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parent
ROOT = SOURCE_DIRECTORY.parent


def run_command(*command, cwd=None):
    """Run `command`, and exit with its output if it fails."""
    process = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        sys.exit(f"{process.stdout}{process.stderr}{' '.join(map(str, command))}: exit status {process.returncode}")


def run_module(*arguments, cwd=None):
    run_command(sys.executable, "-m", *arguments, cwd=cwd)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
