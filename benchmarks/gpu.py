"""On a machine with an NVIDIA GPU: run the GPU tests and compute-sanitizer, time steps beside the peers, and train.

docs/gpu.md describes the method.
"""

import argparse
import math
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import contenders
import in_jax
import models
import numpy as np
from workloads import CHECKED_STEPS

ROOT = Path(__file__).parent.parent
MODELS = models.TRAINING | models.LARGER | models.ODD
GEOMETRIC_MEAN_MODELS = "tiny", "mlp", "two-layer", "lenet", "cnn", "pinn"
CONTENDERS = {  # the library, whose process it runs in, and the function that makes the step
    "compiled": ("ours", partial(contenders.make_our_step, compiled="step", device="cuda")),
    "eager": ("ours", partial(contenders.make_our_step, device="cuda")),
    "PyTorch": ("torch", partial(contenders.make_torch_step, device="cuda")),
    "PyTorch graph": ("torch", partial(contenders.make_torch_step, device="cuda", compiled="graph")),
    "PyTorch graph, channels last": (
        "torch",
        partial(contenders.make_torch_step, device="cuda", compiled="graph", tuned=True),
    ),
    "JAX": ("jax", in_jax.make_step),
}
_steps = {}  # of the current model, in a library's process


def configure_library(library):
    """Strict float32, and each peer's fastest settings."""
    if library == "torch":
        import torch

        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
    elif library == "jax":
        os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda"}
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")


def prepare_step(contender, model_name):
    """Return the first losses, and the seconds that they took."""
    step = _steps[contender] = CONTENDERS[contender][1](MODELS[model_name])
    start = time.perf_counter()
    return [step() for _ in range(CHECKED_STEPS)], time.perf_counter() - start


def time_burst(contender, duration):
    """The seconds of a step. Our steps return before the update is done, so the last one is waited for."""
    import autograd_core as ag

    step, wait = _steps[contender], ag.cuda.synchronize if CONTENDERS[contender][0] == "ours" else lambda: None
    step()
    wait()
    step_count, start = 0, time.perf_counter()
    while time.perf_counter() - start < duration:
        step()
        step_count += 1
    wait()
    return (time.perf_counter() - start) / step_count


def format_report():
    return str(_steps["compiled"].run.report())


def time_model(model_name, executors, options):
    """Return each contender's times, and the seconds of its first steps."""
    names = [name for name, (library, _) in CONTENDERS.items() if library in executors]
    names = [name for name in names if "channels" not in name or len(MODELS[model_name].shape) == 4]
    names = [name for name in names if name != "JAX" or MODELS[model_name].in_jax]

    def call(function, name, argument):
        return executors[CONTENDERS[name][0]].submit(function, name, argument).result()

    losses, first_seconds = zip(*[call(prepare_step, name, model_name) for name in names])
    if not np.allclose(losses, losses[0], rtol=1e-2, atol=1e-6):
        sys.exit(f"{model_name}: the first losses differ: {dict(zip(names, losses))}")
    rounds = [[call(time_burst, name, options.burst) for name in names] for _ in range(options.rounds)]
    return dict(zip(names, zip(*rounds))), dict(zip(names, first_seconds))


def time_steps(options):
    context = multiprocessing.get_context("spawn")
    executors = {name: ProcessPoolExecutor(1, context, configure_library, (name,)) for name in ["ours", *options.peers]}
    for executor in executors.values():
        executor.submit(int)  # so that the imports run side by side
    columns = ["compiled", "eager", "PyTorch", "PyTorch graph", "JAX"]
    ratio_columns = ["PyTorch ÷ compiled", "fastest peer ÷ compiled", "PyTorch ÷ eager"]
    print(f"| µs a step | {' | '.join(columns + ratio_columns)} | first steps, s |\n|{' --- |' * 10}")
    speedups, reports = {}, []
    for model_name in options.only:
        samples, first_seconds = time_model(model_name, executors, options)
        graphs = [samples[name] for name in samples if name.startswith("PyTorch graph")]
        samples["PyTorch graph"] = min(graphs, key=statistics.median, default=None)
        medians = {name: statistics.median(samples.get(name) or [math.inf]) for name in columns}
        cells = [format_samples(samples[name]) if samples.get(name) else "" for name in columns]
        speedups[model_name] = min(medians["PyTorch graph"], medians["JAX"]) / medians["compiled"]
        ratios = medians["PyTorch"] / medians["compiled"], speedups[model_name], medians["PyTorch"] / medians["eager"]
        cells += [*(f"{ratio:.2f}" for ratio in ratios), f"{first_seconds['compiled']:.1f}"]
        print(f"| {model_name} | {' | '.join(cells)} |", flush=True)
        reports += [f"\n{model_name}: {executors['ours'].submit(format_report).result()}"] if options.profile else []
    if options.peers and set(GEOMETRIC_MEAN_MODELS) <= set(speedups):
        mean = statistics.geometric_mean(speedups[name] for name in GEOMETRIC_MEAN_MODELS)
        print(f"\nGeometric mean over the fastest peer, on {', '.join(GEOMETRIC_MEAN_MODELS)}: {mean:.2f}")
    print(*reports, sep="\n", flush=True)
    for executor in executors.values():
        executor.shutdown()
    return True


def format_samples(seconds):
    low, median, high = statistics.quantiles(seconds)
    return f"{median * 1e6:.0f} ±{(high - low) / 2 / median:.0%}"


def run_tests(options):
    files = sorted(ROOT.glob("tests/backends/test_cuda*.py"))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return not subprocess.call(
        [sys.executable, "-m", "pytest", "--gpu", "-q", "-n", "logical", *files], env=environment
    )


def run_sanitizer(options):
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH; it comes with the CUDA Toolkit")
        return False
    selection = "not (test_function or test_layer or test_change or test_side or test_training or elementwise)"
    tests = ["--gpu", "--no-memory-pool", "-q", "-k", selection, *ROOT.glob("tests/backends/test_cuda_*.py")]
    command = ["--error-exitcode=1", sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    tools = "memcheck", "racecheck", "initcheck", "synccheck"
    processes = [subprocess.Popen(["compute-sanitizer", f"--tool={tool}", *command]) for tool in tools]
    return not any([process.wait() for process in processes])  # noqa: C419 (all are waited for)


def train_cnn(options):
    import autograd_core as ag
    import nn

    if options.fashion_mnist:
        train, test = nn.datasets.fashion_mnist(options.fashion_mnist)
    else:  # scikit-learn's digits, enlarged to 28 × 28
        train, test = (
            (nn.functional.interpolate(ag.tensor(x), (28, 28), mode="bilinear"), y) for x, y in nn.datasets.digits()
        )
    ag.manual_seed(0)
    model = MODELS["cnn"].build(nn).cuda()
    start = time.perf_counter()
    history = nn.fit(model, train, epochs=10, progress=False)
    seconds, accuracy = time.perf_counter() - start, nn.evaluate(model, test).accuracy
    print(f"fit: 10 epochs of cnn in {seconds:.1f} s, loss {history.loss[-1]:.3f}, test accuracy {accuracy:.1%}")
    return accuracy > 0.9


STAGES = {"tests": run_tests, "sanitizer": run_sanitizer, "timings": time_steps, "fit": train_cnn}


def main():
    os.environ.setdefault("AUTOGRAD_CORE_KERNELS", "cuda")  # the tests run with them on and off
    import autograd_core as ag

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)}; by default all")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS), help="the models to time")
    parser.add_argument("--peers", nargs="*", choices=["torch", "jax"], default=["torch", "jax"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--burst", type=float, default=0.08, help="seconds")
    parser.add_argument("--profile", action="store_true", help="print each compiled step's report")
    parser.add_argument("--fashion-mnist", metavar="DIRECTORY", help="train on its files, and not on the digits")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"unknown stages: {sorted(unknown)}")
    if not ag.cuda.is_available():
        sys.exit("this needs an NVIDIA GPU, and CuPy")
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    failed = []
    for name in options.stages or STAGES:
        start = time.perf_counter()
        failed += [] if STAGES[name](options) else [name]
        print(f"{name}: {'FAILED' if name in failed else 'done'} in {time.perf_counter() - start:.0f} s\n", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
