"""Time autograd-core beside its peers, and print the ratios. docs/performance.md describes the method."""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import contenders
import generation
import in_onnx_runtime
import joblib
import models
import tasks
from worker import BENCHMARKS, MODELS

# The first two would hold NumPy's BLAS to an older processor's kernels. With the last, a checkout would be compiled
# again at each start, which no installed package is.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in UNSET}
TIMED_FROM_START = ("compiled", "JAX jit")


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)
    peak_shares: list[float | None] = field(default_factory=list)
    first: float = 0.0
    megabytes: float = 0.0

    @property
    def median(self):
        return statistics.median(self.seconds)

    def __str__(self):
        low, _, high = statistics.quantiles(self.seconds)
        return f"{self.median * 1e3:{'.0f' if self.median >= 0.1 else '#.3g'}} ±{(high - low) / 2 / self.median:.0%}"


class Worker:
    """A contender's process. It is suspended between its turns, because idle threads may spin."""

    def __init__(self, benchmark, name, options):
        self.description, is_onnx = f"{name} on {benchmark}", name == in_onnx_runtime.NAME
        command = [options.onnx_python if is_onnx else sys.executable, Path(__file__).with_name("worker.py")]
        command += [benchmark, name]
        command += [options.onnx_directory, str(joblib.cpu_count(only_physical_cores=True))] if is_onnx else []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes)

    def send_request(self, request):
        self.process.send_signal(signal.SIGCONT)
        print(request, file=self.process.stdin, flush=True)

    def read_report(self):
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.description} failed"))

    def wait_for_report(self):
        """Return the next report, and suspend the process."""
        report = self.read_report()
        self.process.send_signal(signal.SIGSTOP)
        return report

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


def run_first_steps(workers):
    """Return each worker's first report. They load together, but one whose first steps are timed runs those alone."""
    untimed = {name: worker for name, worker in workers.items() if name not in TIMED_FROM_START}
    for worker in untimed.values():
        worker.send_request("start")
    for worker in workers.values():
        worker.read_report()
    reports = {name: worker.wait_for_report() for name, worker in untimed.items()}
    for name in workers.keys() - untimed.keys():
        workers[name].send_request("start")
        reports[name] = workers[name].wait_for_report()
    return reports


def time_contenders(benchmark, names, options):
    """Start a process for each contender, check that they compute the same, and time them in turn."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(benchmark, name, options))) for name in names}
        reports = run_first_steps(workers)
        for name, report in reports.items():
            losses, expected = report["losses"], reports[names[0]]["losses"]
            if not all(a is None or math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-6) for a, b in zip(losses, expected)):
                sys.exit(f"{benchmark}: {name}'s losses {losses} are not {names[0]}'s {expected}")
        results = {name: Result(first=reports[name]["first"]) for name in names}
        for _ in range(options.rounds):
            for name, worker in workers.items():
                worker.send_request(options.burst)
                report = worker.wait_for_report()
                results[name].seconds.append(report["seconds"])
                results[name].peak_shares.append(report["peak_share"])
                results[name].megabytes = report["megabytes"]
    return results


def time_start_up(options):
    results = {name: Result() for name in contenders.START_UP}
    for _ in range(options.rounds):
        for name, program in contenders.START_UP.items():
            start = time.perf_counter()
            gradient = subprocess.check_output([sys.executable, "-c", program], env=ENVIRONMENT)
            results[name].seconds.append(time.perf_counter() - start)
            if float(gradient) != 6:
                sys.exit(f"start-up: {name} printed {gradient}, not 6")
    return results


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def time_steps(title, benchmarks, options):
    names = [name for name in contenders.STEPS if name not in options.without]
    if options.onnx_python and MODELS[benchmarks[0]].task == "infer":
        names.append(in_onnx_runtime.NAME)
        command = [sys.executable, in_onnx_runtime.__file__, options.onnx_directory, *benchmarks]
        subprocess.check_call(command, env=ENVIRONMENT)
    columns = "compiled: speedup over the fastest peer", "eager: speedup over PyTorch", "compiled: share of peak"
    print_heading(title, "workload", *names, *columns)
    results, ratios = {}, []
    for benchmark in benchmarks:
        # torch.compile has no second derivatives.
        able = [name for name in names if (name, MODELS[benchmark].task) != ("torch.compile", "solve")]
        able = [name for name in able if name != "JAX jit" or MODELS[benchmark].in_jax]
        result = results[benchmark] = time_contenders(benchmark, able, options)
        fastest = min(result[name].median for name in able[2:])
        ratios.append([fastest / result["compiled"].median, result["PyTorch"].median / result["eager"].median])
        figures = *(f"{ratio:.2f}" for ratio in ratios[-1]), f"{statistics.median(result['compiled'].peak_shares):.0%}"
        print_row(benchmark, *(result.get(name, "") for name in names), *figures)
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios)]
    print_row("geometric mean", *[""] * len(names), *means, "")
    return results


def print_memory_table(results):
    columns = "compiled, MB", "eager, MB", "PyTorch, MB", "shares", "first two steps, s"
    print_heading("Peak memory and the first steps", "workload", *columns)
    for benchmark, result in results.items():
        *ours, theirs = (result[name].megabytes for name in ("compiled", "eager", "PyTorch"))
        firsts = ", ".join(f"{name} {result[name].first:.2f}" for name in TIMED_FROM_START if name in result)
        shares = ", ".join(f"{size / theirs:.2f}" for size in ours)
        print_row(benchmark, *(f"{size:.0f}" for size in (*ours, theirs)), shares, firsts)


def time_other_tasks(benchmarks, options):
    print_heading("Other tasks, ms", "benchmark", "ours", "peers (our speedup)")
    for benchmark in benchmarks:
        if benchmark == "start-up":
            result = time_start_up(options)
        else:
            result = time_contenders(benchmark, list(BENCHMARKS[benchmark][0]), options)
        ours = result.pop("ours")
        peers = [f"{name} {peer} (**{peer.median / ours.median:.2f}**)" for name, peer in result.items()]
        print_row(benchmark, ours, "; ".join(peers))


def time_generation(options):
    columns = "ours", "transformers", "speedup", "memory bandwidth, GB/s", "our share of it"
    print_heading("Generation, tokens a second", "model", *columns)
    results = time_contenders("distilgpt2", list(generation.CONTENDERS), options)
    ours, theirs, limit = (generation.TOKEN_COUNT / result.median for result in results.values())
    bandwidth = f"{limit * generation.WEIGHT_COUNT * 4e-9:.1f}"
    print_row("distilgpt2", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", bandwidth, f"{ours / limit:.0%}")


def time_whole_script():
    """The seconds that a new process takes to load Fashion-MNIST and train the cnn workload to 91%."""
    print_heading("A whole script, to 91% on Fashion-MNIST", "library", "seconds", "epochs", "accuracy")
    for library in ("ours", "PyTorch"):
        start, command = time.perf_counter(), [sys.executable, Path(__file__).with_name("to_91_percent.py"), library]
        printed = subprocess.check_output([*command, tasks.FASHION_MNIST], env=ENVIRONMENT, text=True)
        print_row(library, f"{time.perf_counter() - start:.1f}", *printed.split())


def run_benchmarks(options):
    groups = {"Training step": models.TRAINING, "Training step on odd sizes": models.ODD}
    groups |= {"Training step of larger models": models.LARGER, "Inference": models.INFERENCE}
    stepped = {}
    for title, group in groups.items():
        if chosen := [name for name in group if name in options.only]:
            stepped |= time_steps(f"{title}, ms", chosen, options)
    if trained := {name: result for name, result in stepped.items() if MODELS[name].task != "infer"}:
        print_memory_table(trained)
    if "distilgpt2" in options.only:
        time_generation(options)
    if "script" in options.only:
        time_whole_script()
    if others := [name for name in options.only if name not in (*stepped, "distilgpt2", "script")]:
        time_other_tasks(others, options)


def main():
    everything = [*BENCHMARKS, "start-up", "script"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=everything, default=everything, metavar="NAME", help=str(everything)
    )
    parser.add_argument("--without", nargs="+", choices=list(contenders.STEPS)[3:], default=[], help="peers to skip")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--burst", type=float, default=0.3, help="seconds that a contender runs in each round")
    parser.add_argument("--onnx-python", metavar="PATH", help="an interpreter with onnxruntime, to time that too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as options.onnx_directory:
        run_benchmarks(options)


if __name__ == "__main__":
    main()
