"""What averaging the gradients costs: `mpiexec -n 2 python benchmarks/parallel.py`. Without mpiexec, the baseline."""

import statistics
import time
from functools import partial

import numpy as np

import autograd_core as ag
import nn
import nn.functional as F
from nn.parallel import DataParallel, average, communicator, rank, world_size

MODELS = {
    "mlp": (lambda: nn.MLP([784, 256, 128, 10]), (64, 784)),
    "wide": (lambda: nn.MLP([784, 1024, 1024, 10]), (256, 784)),
    "lenet": (nn.LeNet5, (64, 1, 28, 28)),
    "cnn": (lambda: nn.ConvNet((1, 28, 28), 10), (64, 1, 28, 28)),
    "cnn, large batch": (lambda: nn.ConvNet((1, 28, 28), 10), (512, 1, 28, 28)),
}


def measure_milliseconds(work, repeats=40):
    times = []
    for _ in range(5 + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{average(statistics.median(times[5:])).item() * 1e3:.3g}"


def step(model, optimizer, x, y):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()


def measure(make, shape):
    model, samples = make(), shape[0] // world_size()
    x, y = ag.randn(samples, *shape[1:]), ag.randint(10, (samples,))
    count, adam = sum(p.numel() for p in model.parameters()), nn.optim.Adam(model.parameters())
    results = {"parameters": f"{count:,}", "batch": shape[0]}
    results["step without averaging"] = measure_milliseconds(partial(step, model, adam, x, y))
    if world_size() > 1:
        results["step"] = measure_milliseconds(partial(step, model, DataParallel(adam), x, y))
        results["all-reduce"] = measure_milliseconds(partial(communicator.all_reduce_mean, np.ones(count, np.float32)))
    return results


if __name__ == "__main__":
    for name, workload in MODELS.items():
        results = measure(*workload)
        if rank() == 0:
            print(f"{name}: " + "; ".join(f"{what} {value}" for what, value in results.items()), flush=True)
