"""Each library's version of each benchmark. A contender returns a `step()` that gives a loss."""

import itertools
import os
import random
import sys
from functools import partial

import in_jax
import models
import numpy as np
from workloads import LEARNING_RATE

# Training steps, and inference


def _make_step(library, nn, optim, model, tuned=False, compiled=None, device="cpu"):
    """The same lines run on PyTorch and on autograd-core. `tuned` is PyTorch's channels-last and fused Adam.

    `compiled` is "step" for all of it, or "loss" for the forward function, which is how torch.compile is meant, or
    "model" for only the module, or "graph" for PyTorch's CUDA graph of the whole step, with fused Adam.
    """
    module, batches, compute_loss = models.prepare(library, nn, model, compiled == "model")
    module, batches = module.to(device), [(x.to(device), y.to(device)) for x, y in batches]
    if tuned and len(model.shape) == 4:
        module.to(memory_format=library.channels_last)
        batches = [(x.contiguous(memory_format=library.channels_last), y) for x, y in batches]
    settings = {"fused": True, "capturable": True} if compiled == "graph" else {"fused": True} if tuned else {}
    optimizer = optim.Adam(module.parameters(), LEARNING_RATE, **settings)
    forward, batches = (module, [batch[:1] for batch in batches]) if model.task == "infer" else (compute_loss, batches)
    forward, rotation = library.compile(forward) if compiled == "loss" else forward, itertools.cycle(batches)

    def train(x, y):
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    if model.task == "infer":
        library.set_grad_enabled(False)
    run = forward if model.task == "infer" else train
    run = library.compile(run) if compiled == "step" else run
    run = _capture_cuda_graph(library, run, module, optimizer, batches[0]) if compiled == "graph" else run

    def step():
        result = run(*next(rotation))
        return float(result.numpy()[0, 0]) if model.task == "infer" else result.item()

    step.run = run
    return step


def _capture_cuda_graph(torch, train, module, optimizer, batch):
    """As PyTorch's manual does it. The warm-up steps are undone, so that the losses can be compared."""
    inputs, initial_state = [x.clone() for x in batch], {name: x.clone() for name, x in module.state_dict().items()}
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            train(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        loss = train(*inputs)
    module.load_state_dict(initial_state)
    for state in optimizer.state.values():
        for tensor in state.values():
            tensor.zero_()

    def replay(*batch):
        for static, x in zip(inputs, batch):
            static.copy_(x)
        graph.replay()
        return loss

    replay.captured = train  # the graph refers to the model's memory by address
    return replay


def make_our_step(model, **settings):
    import autograd_core as ag
    import nn

    return _make_step(ag, nn, nn.optim, model, **settings)


def make_torch_step(model, **settings):
    import torch

    return _make_step(torch, torch.nn, torch.optim, model, **settings)


STEPS = {
    "compiled": partial(make_our_step, compiled="step"),
    "eager": make_our_step,
    "PyTorch": make_torch_step,
    "PyTorch tuned": partial(make_torch_step, tuned=True),
    "torch.compile": partial(make_torch_step, tuned=True, compiled="loss"),
    "JAX jit": in_jax.make_step,
}


def make_step_without_amx(model):
    os.environ["AUTOGRAD_CORE_KERNELS"] = "avx512"
    return make_our_step(model, compiled="step")


VARIANTS = {"compile(model)": partial(make_our_step, compiled="model"), "without AMX": make_step_without_amx}

# A 2-16-16-1 network of scalars on 100 samples: forward and backward


def _make_scalar_step(scalar, value_of):
    draw = random.Random(0).uniform
    layers = [[[scalar(draw(-1, 1)) for _ in range(n + 1)] for _ in range(m)] for n, m in [(2, 16), (16, 16), (16, 1)]]
    samples = [([draw(-1, 1), draw(-1, 1)], draw(-1, 1)) for _ in range(100)]

    def step():
        loss = 0.0
        for x, target in samples:
            for layer in layers:
                x = [sum((w * xi for w, xi in zip(unit, x)), unit[-1]) for unit in layer]
                x = x if layer is layers[-1] else [s.relu() for s in x]
            loss = loss + (x[0] - target) ** 2
        loss.backward()
        return value_of(loss)

    return step


def make_our_scalar_step(_):
    import autograd_core as ag

    return _make_scalar_step(ag.scalar, ag.Tensor.item)


def make_micrograd_step(_):
    from micrograd.engine import Value

    sys.setrecursionlimit(100_000)
    return _make_scalar_step(Value, lambda loss: loss.data)


SCALARS = {"ours": make_our_scalar_step, "micrograd": make_micrograd_step}

# A chain of 600 small ops: 100 steps of a recurrent cell, forward and backward


def _run_chain(tanh, h, w, b):
    for _ in range(100):
        h = tanh(h @ w + b) * 0.9 + h * 0.1
    return (h * h).sum()


def _make_chain_arrays(shape):
    random, width = np.random.default_rng(0), shape[1]
    return [
        (random.standard_normal(size) * 0.9 / width**0.5).astype(np.float32) for size in (shape, (width, width), width)
    ]


def make_eager_chain_step(module, shape):
    library = __import__(module)
    tensors = [library.tensor(array, requires_grad=True) for array in _make_chain_arrays(shape)]

    def step():
        loss = _run_chain(library.tanh, *tensors)
        loss.backward()
        return loss.item()

    return step


def make_hips_chain_step(shape):
    import autograd
    import autograd.numpy as anp

    arrays, function = _make_chain_arrays(shape), autograd.value_and_grad(partial(_run_chain, anp.tanh), (0, 1, 2))
    return lambda: float(function(*arrays)[0])


CHAIN = {
    "ours": partial(make_eager_chain_step, "autograd_core"),
    "PyTorch": partial(make_eager_chain_step, "torch"),
    "HIPS autograd": make_hips_chain_step,
}

# A new process that imports the library and takes one gradient

ONE_GRADIENT = "x = lib.tensor(3.0, requires_grad=True); (x * x).backward(); print(x.grad.item())"
START_UP = {
    "ours": f"import autograd_core as lib, nn; {ONE_GRADIENT}",
    "PyTorch": f"import torch as lib; {ONE_GRADIENT}",
    "JAX": "import jax; print(jax.grad(lambda x: x * x)(3.0))",
    "HIPS autograd": "import autograd; print(autograd.grad(lambda x: x * x)(3.0))",
}
