"""Checks that compiled programs match eager ones. The GPU tests replace `ag` and `nn` in this module."""

import copy
import random
from functools import partial

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from nn import torchlike
from tests.cases.compiler import MODELS
from tests.cases.functions import FUNCTION_INPUTS, STEP_TEMPLATES
from tests.cases.layers import LAYER_INPUTS, split_layer_line
from tests.helpers.assertions import assert_close, flatten_outputs, make_normal, split_table

SCOPE = {"L": torchlike, "F": F, "D": nn.distributions, "N": nn}


def add_gradient_outputs(function, order=1):
    """Wrap `function` to return its outputs, then its non-uniformly weighted gradients of each order up to `order`."""

    def compute_results(*inputs):
        outputs = function(*inputs)
        outputs = flatten_outputs(tuple(outputs) if isinstance(outputs, list) else outputs)
        leaves, results = [x for x in inputs if x.requires_grad], outputs
        for level in range(order):
            differentiable_outputs = [y for y in outputs if isinstance(y, ag.Tensor) and y.requires_grad]
            if differentiable_outputs and leaves:
                loss = sum(
                    (y * ag.arange(y.numel()).reshape(y.shape).double().sin().to(y)).sum()
                    for y in differentiable_outputs
                )
                grads = ag.autograd.grad(loss, leaves, create_graph=level + 1 < order, allow_unused=True)
                outputs = [g for g in grads if g is not None]
                results = results + outputs
        return [y.detach().clone() if isinstance(y, ag.Tensor) else y for y in results]

    return compute_results


def compare_with_eager(function, arrays, tolerance=None, wrap=lambda function: function):
    """Trace on `arrays`, replay on modified copies, and return the eager fallback reasons. `wrap` is not compiled."""
    compiled = ag.compile(function)
    for transform in (lambda a: a, lambda a: np.flip(a * 0.9 if a.dtype.kind == "f" else a)):
        results = []
        for f in map(wrap, (function, compiled)):
            ag.manual_seed(1)
            results.append(f(*[ag.tensor(transform(np.asarray(a)), requires_grad=a.dtype.kind == "f") for a in arrays]))
        for expected, actual in zip(*results, strict=True):
            assert getattr(actual, "dtype", type(actual)) == getattr(expected, "dtype", type(expected))
            if isinstance(expected, ag.Tensor):
                is_float32 = any(a.dtype == np.float32 for a in arrays)
                assert_close(actual, expected, tolerance or (1e-4 if is_float32 else None))
            else:
                assert actual == pytest.approx(expected)
    return compiled.report().eager


def compare_line(line):
    names = [name for name in FUNCTION_INPUTS if name in compile(line, line, "eval").co_names]
    function = eval(f"lambda {', '.join(names)}: {line}", dict(SCOPE))
    return compare_with_eager(add_gradient_outputs(function), [FUNCTION_INPUTS[name] for name in names])


def check_layer_matches_eager(line, device=None):
    constructor, call = split_layer_line(line)
    names = [name for name in LAYER_INPUTS if name in compile(f"f{call}", line, "eval").co_names]
    layer = eval(constructor, dict(SCOPE)).double().to(device=device)
    forward = eval(f"lambda f, {', '.join(names)}: f{call}", dict(SCOPE))

    def step(layer, *inputs):
        layer.zero_grad()
        outputs = flatten_outputs(forward(layer, *inputs))
        sum((y * ag.arange(y.numel()).reshape(y.shape).double().sin()).sum() for y in outputs).backward()
        return [y.detach().clone() for y in outputs]

    layer_copy, compiled = copy.deepcopy(layer), ag.compile(step)
    for scale in (1, 0.9, 0.8):
        results = []
        for f, module in (step, layer), (compiled, layer_copy):
            ag.manual_seed(1)
            arrays = [LAYER_INPUTS[name] for name in names]
            inputs = [ag.tensor(a * scale, requires_grad=True) if a.dtype.kind == "f" else ag.tensor(a) for a in arrays]
            outputs = f(module, *inputs)
            results.append(
                [*outputs, *module.buffers(), *(x.grad for x in (*inputs, *module.parameters()) if x.grad is not None)]
            )
        for expected, actual in zip(*results, strict=True):
            assert_close(actual, expected, 1e-8)
    assert not compiled.report().eager


def check_random_program_matches_eager(seed, is_backward_compiled_apart=False):
    generator, lines = random.Random(seed), []
    size, dtype = generator.choice([4, 6, 18, 100]), generator.choice(["f", "d"])
    steps = STEP_TEMPLATES.replace("2, 8", f"2, {size * size // 2}").replace("4, 4", f"{size}, {size}")
    steps = (
        steps.replace("[4]", f"[{size}]")
        .replace("/ 4", f"/ {size}")
        .replace("[0, 0, 3, 1]", f"[0, 0, 3, 1] + [2] * {size - 4}")
    )
    for count in range(3, 3 + generator.randint(5, 20)):
        step = generator.choice(split_table(steps))
        lines.append(
            f"t{count} = "
            + step.format(a=f"t{generator.randrange(max(0, count - 3), count)}", b=f"t{generator.randrange(count)}")
        )
    scope = dict(SCOPE)
    exec("\n    ".join(["def program(t0, t1, t2):", *lines, f"return t{count}, t{count - 1}, t{count - 2}"]), scope)
    arrays = [make_normal(size, size, seed=seed * 3 + n).astype(dtype) for n in range(3)]
    program = scope["program"]
    differentiate, tolerance = partial(add_gradient_outputs, order=1 + seed % 2), 2e-3 if dtype == "f" else 1e-7
    if is_backward_compiled_apart:
        assert not compare_with_eager(lambda *x: [y.clone() for y in program(*x)], arrays, tolerance, differentiate)
    else:
        assert not compare_with_eager(differentiate(program), arrays, tolerance)


def check_training_matches_eager_and_is_deterministic(name, device=None):
    def run_training(wrap):
        ag.manual_seed(0)
        make_model, shape = MODELS[name]
        model = make_model().double().to(device=device)
        optimizer = nn.optim.AdamW(model.parameters(), 1e-3, eps=1e-4)

        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x).flatten(0, -2), y.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0) if name == "gpt" else None
            optimizer.step()
            return loss

        step = wrap(step)
        for _ in range(3):
            x = ag.randint(7, shape) if name == "gpt" else ag.randn(shape, dtype=ag.float64)
            loss = step(x, ag.randint(7, shape if name == "gpt" else shape[:1]))
        return step, [loss, *model.state_dict().values(), *(p.grad for p in model.parameters())]

    (_, expected), (step, actual), (_, repeated) = (
        run_training(lambda f: f),
        run_training(ag.compile),
        run_training(ag.compile),
    )
    assert step.report().replayed == 3
    for a, b, c in zip(expected, actual, repeated, strict=True):
        assert_close(b, a, 1e-7)
        assert b.equal(c) or (name, device) == ("gpt", "cuda")  # CUDA's embedding gradient is nondeterministic


def check_training_step_matches_eager(make_step):
    def run_training(wrap):
        torchlike.manual_seed(0)
        step = wrap(make_step())
        return step, [step(n) for n in range(8)]

    (_, expected), (step, actual) = run_training(lambda f: f), run_training(ag.compile)
    assert_close(actual, expected, 1e-4)
    assert not step.report().eager, step.report()
    assert step.report().programs <= 4
