"""Time each feature beside PyTorch, forward and backward, and print the worst first.

The same line runs in both. docs/performance.md describes the method.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
import warnings
from functools import cache

import numpy as np
from feature_lines import SIZES, as_function, list_lines, namespace

from run import ENVIRONMENT, print_heading, print_row

DTYPES, MODES = ("float32", "float64"), ("eager", "compiled")


@cache
def import_library(name):
    if name == "PyTorch":
        import torch.utils.checkpoint
    else:
        from nn import torchlike as torch
    return torch


@cache
def space(name, size, dtype):
    return namespace(import_library(name), size, dtype)


def make_line_step(name, line, size, dtype, mode):
    """The line and, if it has one, its backward pass."""
    L, (inputs, names) = import_library(name), space(name, size, dtype)
    L.set_default_dtype(getattr(L, dtype))
    function, parameters = as_function(line, names)
    out = function()
    seed = L.rand(out.shape).to(out.dtype) if getattr(out, "requires_grad", False) else None
    leaves = [*inputs.values(), *parameters]

    def step():
        out = function()
        if seed is not None:
            out.backward(seed)
        return out  # or a compiler could leave it out

    return L.compile(step) if mode == "compiled" else step, leaves


def measure_seconds(step, leaves, burst):
    times, end = [], None
    while end is None or time.perf_counter() < end or len(times) < 5:
        for leaf in leaves:
            leaf.grad = None
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        end = end or time.perf_counter() + burst
    return statistics.median(times[1:])


def serve(name, burst):
    warnings.simplefilter("ignore")
    if name == "lines":
        return print(json.dumps(list_lines(import_library("ours"), import_library("PyTorch"))))
    steps = {}
    for request in sys.stdin:
        case = tuple(json.loads(request))
        steps = {key: step for key, step in steps.items() if key[0] == case[0]}
        steps[case] = steps.get(case) or make_line_step(name, *case)
        import_library(name).set_default_dtype(getattr(import_library(name), case[2]))
        print(measure_seconds(*steps[case], burst), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the lines that hold one of these")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES[:1])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:1], help="ours; PyTorch is always eager")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--burst", type=float, default=0.02, help="seconds that a line runs in each round")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.burst)

    command = [sys.executable, __file__, "--burst", str(options.burst), "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    ours, theirs = workers = [subprocess.Popen([*command, name], **pipes) for name in ("ours", "PyTorch")]
    lines = json.loads(subprocess.check_output([*command, "lines"], env=ENVIRONMENT))
    cases = list(itertools.product(SIZES, options.dtypes))

    def ask(worker, line, case, mode):
        print(json.dumps([line, *case, mode]), file=worker.stdin, flush=True)
        return float(worker.stdout.readline() or sys.exit(f"{line} failed on {case}, {mode}"))

    def time_round(line):
        times = []
        for worker, modes in (theirs, MODES[:1]), (ours, options.modes):
            time.sleep(0.01)  # until the other's threads stop spinning
            times += [[ask(worker, line, case, mode) for case in cases] for mode in modes]
        return times

    times = {
        line: np.median([time_round(line) for _ in range(options.rounds)], axis=0)
        for line in lines
        if any(text in line for text in options.only)
    }
    for worker in workers:
        worker.communicate()
    ratios = {line: (medians[0] / medians[1:]).ravel() for line, medians in times.items()}
    columns = [f"{mode} {size} {dtype}" for mode in options.modes for size, dtype in cases]
    print_heading("Times PyTorch's speed (our µs)", "line", *columns)
    for line in sorted(ratios, key=lambda line: ratios[line].min()):
        print_row(f"`{line}`", *(f"{r:.2f} ({t * 1e6:.0f})" for r, t in zip(ratios[line], times[line][1:].ravel())))
    table = np.array(list(ratios.values()))
    print_row("geometric mean", *(f"{statistics.geometric_mean(column):.2f}" for column in table.T))
    print_row(f"under 0.7, of {len(table)}", *np.count_nonzero(table < 0.7, axis=0))
    print(
        f"\nIn all: {statistics.geometric_mean(table.flat):.2f}, with {np.sum(table < 0.7)} of {table.size} under 0.7"
    )


if __name__ == "__main__":
    main()
