"""The compiler's tables and fuzzers on "cuda", and the guarantees of a step that runs as one CUDA graph."""

import re

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.backends.cuda import array
from tests.cases import compiler as compiler_cases
from tests.cases import training_steps
from tests.cases.compiler import FUNCTION_BODIES, MODELS, STATE_CHANGES
from tests.cases.functions import FUNCTION_LINES
from tests.cases.layers import LAYER_LINES
from tests.cases.training_steps import TENSOR_STEP_FACTORIES
from tests.helpers import compile_equivalence, compile_guards
from tests.helpers.assertions import assert_close
from tests.helpers.compile_equivalence import (
    check_layer_matches_eager,
    check_random_program_matches_eager,
    check_training_matches_eager_and_is_deterministic,
    check_training_step_matches_eager,
    compare_line,
)
from tests.helpers.compile_guards import (
    check_aliased_arguments_are_guarded,
    check_side_effects_happen_once_per_call,
    check_state_change_matches_eager_and_stays_compiled,
)
from tests.helpers.gpu_namespaces import CPU_ONLY_PATTERN, GPU_AG, GPU_NN, GPU_TORCH

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.parametrize("gpu", ["cupy", "kernels"], indirect=True)]


@pytest.fixture
def tables_on_gpu(monkeypatch):
    for module in (compile_guards, compile_equivalence):
        monkeypatch.setattr(module, "ag", GPU_AG)
        monkeypatch.setattr(module, "nn", GPU_NN)
    monkeypatch.setitem(compile_equivalence.SCOPE, "L", GPU_TORCH)
    monkeypatch.setattr(training_steps, "torch", GPU_TORCH)
    monkeypatch.setattr(training_steps, "nn", GPU_NN)
    monkeypatch.setattr(compiler_cases, "nn", GPU_NN)


@pytest.mark.parametrize("line", [line for line in FUNCTION_LINES if not re.search(CPU_ONLY_PATTERN, line)])
def test_function_matches_eager(line, tables_on_gpu):
    reasons = compare_line(line)
    assert not any(re.search("tracing raised|a step raised", reason) for reason in reasons)


@pytest.mark.parametrize("line", LAYER_LINES)
def test_layer_matches_eager(line, tables_on_gpu):
    check_layer_matches_eager(line, "cuda")


@pytest.mark.parametrize("seed", range(24))
def test_random_program_matches_eager(seed, tables_on_gpu):
    check_random_program_matches_eager(seed)


@pytest.mark.parametrize("change", STATE_CHANGES.strip().splitlines())
def test_change_between_calls(change, tables_on_gpu):
    check_state_change_matches_eager_and_stays_compiled(change)


@pytest.mark.parametrize(
    ("body", "reason"), [case for case in FUNCTION_BODIES if not re.search(r"array|lazy|getattr\(ag", case[0])]
)
def test_side_effects_happen_once_per_call(body, reason, tables_on_gpu):
    check_side_effects_happen_once_per_call(body, reason)


@pytest.mark.parametrize("make_step", TENSOR_STEP_FACTORIES)
def test_course_step_matches_eager(make_step, tables_on_gpu):
    check_training_step_matches_eager(make_step)


def test_aliased_arguments_are_guarded(tables_on_gpu):
    check_aliased_arguments_are_guarded()


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_eager_and_is_deterministic(name, tables_on_gpu):
    check_training_matches_eager_and_is_deterministic(name, "cuda")


def make_training_step(model, max_norm=None):
    optimizer = nn.optim.Adam(model.cuda().parameters(), 0.01)

    @ag.compile
    def step(x, y):
        loss = F.cross_entropy(scores := model(x), y)
        optimizer.zero_grad()
        loss.backward()
        if max_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
        return loss, scores

    return step, optimizer


def make_classifier():
    layers = nn.Embedding(7, 4), nn.Flatten(), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3)
    return nn.Sequential(*layers), ag.randint(7, (6, 2), device="cuda"), ag.randint(3, (6,), device="cuda")


@pytest.mark.parametrize("scale", [1e-25, 0.1, 3, 1e25])
def test_clipping_matches_cpu(scale):
    results = []
    for device in ("cuda", "cpu"):
        parameters = [ag.zeros(size, requires_grad=True, device=device) for size in (3, 5)]
        for p in parameters:
            p.grad = ag.arange(float(len(p)), device=device) * scale
        results.append([nn.utils.clip_grad_norm_(parameters, 1.0), *(p.grad for p in parameters)])
    for actual, expected in zip(*results):
        assert (actual.is_cuda, actual.dtype) == (True, expected.dtype)
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-5)


@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_step_is_one_graph(max_norm):
    model, x, y = make_classifier()
    step, _ = make_training_step(model, max_norm)
    for _ in range(4):
        step(x, y)
    report = step.report()
    assert (report.replayed, report.passes["emit"].count(" run(")) == (4, int(array.uses_generated_kernels))
    assert ("CuPy" not in str(report)) == ("matmul 6×3×8" in str(report)) == array.uses_generated_kernels


def test_invalid_input_raises_and_preserves_state():
    model, x, y = make_classifier()
    step, optimizer = make_training_step(model)
    for _ in range(3):
        step(x, y)

    def read_state():
        moments = [value for state in optimizer.state.values() for value in state.values()]
        tensors = [*model.parameters(), *(p.grad for p in model.parameters()), *moments]
        return [x.tolist() if isinstance(x, ag.Tensor) else x for x in tensors]

    expected = read_state()
    for arguments, message in [
        ((x, y + 3), "labels must be from 0 to 2"),
        ((x, y - 3), "labels"),
        ((x + 10**9, y), "embedding"),
    ]:
        with pytest.raises(IndexError, match=message):
            step(*arguments)
        assert read_state() == expected
    step(x, y)
    assert step.report().replayed == 4


def test_results_and_views_are_never_overwritten():
    model, x, y = make_classifier()
    step, _ = make_training_step(model)
    snapshots = []
    for index in range(8):
        weight = model[-1].weight
        results = [
            *step(x, y),
            [weight.grad, weight.grad.T.clone(), weight.detach().T.clone(), weight.snapshot()][index % 4],
        ]
        snapshots += [(tensor, tensor.tolist()) for tensor in results]
    assert all(tensor.tolist() == values for tensor, values in snapshots)
    assert all(tensor.item() == (tensor + 0).item() for tensor, _ in snapshots[::3])


def test_program_is_not_replayed_on_other_device():
    model, x = nn.Linear(3, 2), ag.ones(4, 3)
    predict, describe = ag.compile(ag.no_grad(lambda x: model(x))), ag.compile(lambda x: x.device.type)
    expected = predict(x)
    for device in ("cuda", "cpu", "cuda"):
        model.to(device)
        result = predict(x.to(device))
        assert result.device.type == describe(x.to(device)) == device
        assert_close(result, expected)
    assert predict.report().replayed == 4


@pytest.mark.parametrize(
    "line",
    [
        "(host.cuda() * x).cpu() + 1",
        "x.cumsum(0).sort(1).values * x.sum().item()",
        "F.cross_entropy(x, labels) + x[labels].sum()",
        "x * host.sum() + ag.randn(3, 3, device='cuda')",
        "x[(x[0] > 9).long() * 9] if x.sum() > 0 else -x",
    ],
)
def test_steps_on_both_devices(line):
    function = eval(f"lambda x, host, labels: {line}")
    compiled = ag.compile(function)
    for seed in range(3):
        arguments = ag.rand(3, 3, device="cuda"), ag.randn(3, 3), ag.randperm(3)
        results = [(ag.manual_seed(seed), f(*arguments))[1] for f in (compiled, function)]
        assert results[0].device == results[1].device
        assert_close(*results)
    assert compiled.report().replayed == 3


def test_fit_replays_and_undoes_epoch_with_bad_label(monkeypatch):
    functions = []
    monkeypatch.setattr(ag, "compile", lambda f, compile=ag.compile: functions.append(compile(f)) or functions[-1])
    x = ag.randn(64, 4)
    model, labels = nn.MLP([4, 16, 2]).cuda(), (x[:, 0] > 0).long()
    nn.fit(
        model, (x, labels), optimizer=nn.optim.Adam(model.parameters(), 0.05), epochs=10, batch_size=16, progress=False
    )
    assert (functions[-1].report().replayed, nn.evaluate(model, (x, labels)).accuracy > 0.95) == (40, True)
    weights = [p.numpy() for p in model.parameters()]
    labels[40] = 2
    with pytest.raises(IndexError, match="labels must be from 0 to 1"):
        nn.fit(model, (x, labels), batch_size=16, progress=False)
    assert all(np.array_equal(p.numpy(), expected) for p, expected in zip(model.parameters(), weights))
