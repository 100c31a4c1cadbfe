"""One contender in its own process. It loads, then runs its first steps and each timed burst on a line of input."""

import json
import resource
import statistics
import sys
import time

import contenders
import generation
import in_onnx_runtime
import models
import science
import tasks
import workloads

# For each benchmark: its contenders, and their argument.
MODELS = models.TRAINING | models.ODD | models.LARGER | models.INFERENCE
BENCHMARKS = {name: (contenders.STEPS | contenders.VARIANTS, model) for name, model in MODELS.items()}
BENCHMARKS |= {"scalars": (contenders.SCALARS, None)}
BENCHMARKS |= {"chain 8x16": (contenders.CHAIN, (8, 16)), "chain 21x37": (contenders.CHAIN, (21, 37))}
BENCHMARKS |= {"distilgpt2": (generation.CONTENDERS, None)} | tasks.TASKS | science.TASKS


def measure_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure_peak_share(compiled, seconds):
    """The FLOP/s of a step's direct algorithms, over those that a loop of only multiply-adds sustains just after it."""
    from autograd_core.backends.cpu.runtime.peak_flops import measure_fma_flops

    flop_count = sum(count for _, count in compiled.report()._latest.kernels)
    return flop_count / seconds / statistics.median(measure_fma_flops() for _ in range(9))


def serve(benchmark, contender, *onnx_options):
    makers, argument = BENCHMARKS[benchmark]
    is_onnx = contender == in_onnx_runtime.NAME
    step = in_onnx_runtime.make_step(benchmark, *onnx_options) if is_onnx else makers[contender](argument)
    print(json.dumps("loaded"), flush=True)
    sys.stdin.readline()
    start = time.perf_counter()
    losses = [step(), step()]  # our first call has a program of its own, which makes Adam's state
    first = time.perf_counter() - start
    losses += [step() for _ in range(workloads.CHECKED_STEPS - 2)]
    is_step_short = benchmark != "distilgpt2"  # whose weights fit in no cache
    print(json.dumps({"losses": losses, "first": first}), flush=True)
    for line in sys.stdin:
        if is_step_short:
            step()  # the other contenders have had the caches meanwhile
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(line) or steps < 1 + is_step_short:
            step()
            steps += 1
        report = {"seconds": elapsed / steps, "megabytes": measure_peak_megabytes()}
        report["peak_share"] = measure_peak_share(step.run, elapsed / steps) if contender == "compiled" else None
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
