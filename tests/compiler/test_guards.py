"""A compiled function matches eager execution, whatever state changes between calls."""

import contextlib
import enum
import gc
import math
import threading
import tracemalloc
import weakref
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.compiler.compiled import MAX_CACHED_PROGRAMS
from autograd_core.compiler.shape_filter import IMMEDIATE_SIGNATURE_COUNT
from tests.cases.compiler import FUNCTION_BODIES, STATE_CHANGES
from tests.helpers.assertions import assert_close, make_normal
from tests.helpers.compile_guards import (
    Net,
    check_aliased_arguments_are_guarded,
    check_side_effects_happen_once_per_call,
    check_state_change_matches_eager_and_stays_compiled,
    flatten_tree,
    make_training_state,
    run_steps,
)


@pytest.mark.parametrize("change", STATE_CHANGES.strip().splitlines())
def test_state_change_matches_eager_and_stays_compiled(change):
    check_state_change_matches_eager_and_stays_compiled(change)


@pytest.mark.parametrize(
    "optimizer",
    [
        "SGD(ps, 0.1)",
        "SGD(ps, 0.1, 0.9, nesterov=True, weight_decay=0.1)",
        "AdamW(ps, amsgrad=True)",
        "Adagrad(ps, lr_decay=0.1)",
        "Adadelta(ps)",
        "RMSprop(ps, momentum=0.5)",
    ],
)
def test_learning_rate_change_does_not_recompile(optimizer):
    change = "w.optimizer.param_groups[0]['lr'] *= 0.8"
    expected, actual = (
        run_steps(make_training_state(lambda f: f, optimizer), change, 9),
        run_steps(w := make_training_state(ag.compile, optimizer), change, 9),
    )
    for a, b in zip(actual, expected, strict=True):
        assert_close(a, b, 1e-3)
    assert w.step.report().replayed >= 8
    assert w.step.report().programs <= 3


@pytest.mark.parametrize(("body", "reason"), FUNCTION_BODIES)
def test_side_effects_happen_once_per_call(body, reason):
    check_side_effects_happen_once_per_call(body, reason)


def test_state_captured_by_argument_class_is_guarded():
    factor = [1.0]

    class Batch(namedtuple("Batch", "x")):
        __slots__ = ()
        scaled = property(lambda self: self.x * factor[0])

    class Scaled(ag.Tensor):
        scaled = property(lambda self: self * factor[0])

    class Factory:
        def __new__(cls, x):
            return x * factor[0]

    settings = SimpleNamespace()

    def match_settings(x):
        match settings:
            case SimpleNamespace(by=by):
                return x * by

    calls = [(lambda b: b.scaled, Batch(ag.ones(1))), (lambda t: t.scaled, Scaled([1.0]))]
    calls += [(lambda x: Factory(x), ag.ones(1)), (match_settings, ag.ones(1))]
    for function, argument in calls:
        compiled = ag.compile(function)
        for factor[0] in (1.0, 1.0, 2.0, 3.0):
            settings.by = factor[0]
            assert compiled(argument).item() == factor[0]
    doubled = ag.compile(lambda t: t.detach() * (1 + isinstance(t, nn.Parameter)))
    assert [doubled(t).item() for t in (ag.ones(1, requires_grad=True), nn.Parameter(ag.ones(1)))] == [1, 2]


@pytest.mark.parametrize(
    "slices",
    ["x.chunk(3, 1)", "x.split([1, 4])[::-1]", "x[..., 1:3], x[..., 3:4]", "x[:2, :2], x[2:, 2:]", "x[:3], x[2:]", "x[::2], x[1::2]", "x[1:], x[1:]", "x[0], x[1]", "x.unbind(1)", "x[0, 0], x[0], x[0, 0], x, x[None, 1:3]", "x[k : k + 2] for k in range(6)"],
)  # fmt: skip
def test_slice_gradients_match_eager(slices):
    take_slices = eval(f"lambda x: ({slices})")
    compute_gradient = ag.grad(
        lambda x: sum((part * number).sin().sum() for number, part in enumerate(take_slices(x), 1))
    )
    assert_close((compiled := ag.compile(compute_gradient))(x := ag.randn(5, 6)), compute_gradient(x))
    assert compiled.report().replayed == 1
    assert "scatter_add" not in compiled.report().passes["simplify"]


@pytest.mark.parametrize(
    "line", ["(c * r).tanh().sum()", "(x * c).sum(0)", "(c @ r[None]).exp()", "x.tanh().cumsum(1).sin()", "x.cumsum(0) * 2"]
)  # fmt: skip
def test_large_sums_and_scans_use_kernels(line):
    compute_gradients = ag.grad(eval(f"lambda x, c, r: ({line}).square().mean() + (x * c * r).sum()"), (0, 1, 2))
    inputs = [ag.tensor(make_normal(*shape)) for shape in [(100, 90), (100, 1), (90,)]]
    for actual, expected in zip(
        (compiled := ag.compile(compute_gradients))(*inputs), compute_gradients(*inputs), strict=True
    ):
        assert_close(actual, expected, 1e-9)
    assert "NumPy" not in str(compiled.report())


def test_aliased_list_matches_eager():
    def run_scenario(wrap):
        s = SimpleNamespace(a=[], b=[])
        f = wrap(lambda x: [s.a.append(x.item()), s.b.append(-x.item()), s.a.append(0)])
        for n in range(9):
            s.b = s.a if n // 3 == 1 else s.b.copy()
            f(ag.tensor(n))
        return vars(s)

    assert run_scenario(ag.compile) == run_scenario(lambda f: f)


def test_invalid_input_raises_and_preserves_state():
    w = make_training_state(ag.compile)
    x, y = ag.randn(8, 5), ag.randint(3, (8,))
    for _ in range(3):
        w.step(x, y)
    weights = [p.clone() for p in w.model.parameters()]
    for labels in (y + 3, y - 3):
        with pytest.raises(IndexError, match=r"labels must be from 0 to 2, got (5|-3)$"):
            w.step(x, labels)
    with pytest.raises(ag.ShapeError, match="in layer 'first'"):
        w.step(x[:, :4], y)
    assert all(map(ag.equal, weights, w.model.parameters()))
    assert {state["step"] for state in w.optimizer.state.values()} == {3}


def test_aliased_arguments_are_guarded():
    check_aliased_arguments_are_guarded()


def test_graph_crossing_compile_boundary():
    p = ag.tensor([1.0, 2.0], requires_grad=True)
    run_backward = ag.compile(lambda h: (h * h).sum().backward())
    for _ in range(2):
        run_backward(p * 2)
    assert p.grad.tolist() == [16, 32]

    def step():
        (loss := (p * p).sum()).backward()
        return loss

    with pytest.raises(RuntimeError, match="freed by backward"):
        (ag.compile(step)() + p.sum()).backward()


def test_numpy_code_scalar_graphs_and_modules_compile():
    value_and_gradient = ag.compile(ag.value_and_grad(lambda v: np.sum(np.tanh(v) ** 2)))
    for seed in range(3):
        value, gradient = value_and_gradient(v := make_normal(5, seed=seed))
        assert (type(value), type(gradient)) == (float, np.ndarray)
        assert_close(gradient, 2 * np.tanh(v) / np.cosh(v) ** 2)
    second_derivative = ag.compile(ag.grad(ag.grad(lambda t: t**3)))
    assert [second_derivative(float(t)) for t in range(4)] == [0, 6, 12, 18]

    a, b = ag.scalar(2.0), ag.scalar(-3.0)

    @ag.compile
    def take_step():
        a.grad = b.grad = None
        (loss := (a * b + a.exp()).tanh() / b).backward()
        a.data -= 0.1 * a.grad
        return loss.item()

    for _ in range(3):
        expected = math.tanh(a.item() * -3 + math.exp(a.item())) / -3
        assert take_step() == pytest.approx(expected)

    model = Net().eval()
    compiled_model = ag.compile(model)
    assert list(nn.Sequential(compiled_model).state_dict()) == list(nn.Sequential(model).state_dict())
    with ag.no_grad():
        for seed in range(3):
            assert_close(compiled_model(x := make_normal(1, 5, seed=seed)), model(x))
    assert [f.report().eager for f in (value_and_gradient, second_derivative, take_step, compiled_model)] == [{}] * 4
    compiled_model(x).sum().backward()
    assert model.last.bias.grad.tolist() == [1, 1, 1]


def test_method_ignores_unrelated_instance_state():
    @dataclass
    class Trainer:
        weight: ag.Tensor
        history: list
        lock: object

        @ag.compile
        def step(self, x):
            return (self.weight * x).sum()

    trainer = Trainer(ag.ones(3), [], threading.Lock())
    for n in range(5):
        trainer.history.append(trainer.step(ag.full((3,), float(n))).item())
    assert trainer.history == [0, 3, 6, 9, 12]
    assert (Trainer.step.report().programs, Trainer.step.report().replayed) == (1, 5)


def test_grad_and_training_modes_are_guarded():
    apply_dropout = ag.compile(lambda x: F.dropout(x, 0.5) * ag.tensor(2.0))

    class Caller(nn.Module):
        def forward(self, x):
            return apply_dropout(x)

    x = ag.ones(100)
    assert [len(set(m(x).tolist())) for m in (Caller(), Caller().eval(), apply_dropout)] == [2, 1, 2]
    p = ag.ones(1, requires_grad=True)
    double = ag.compile(lambda: p * 2)
    with ag.no_grad():
        assert not double().requires_grad
    assert double().requires_grad
    read_grad_mode = ag.compile(lambda: x[0] * ag.is_grad_enabled())
    assert [call().item() for call in (read_grad_mode, ag.no_grad(read_grad_mode), read_grad_mode)] == [1, 0, 1]
    square = ag.compile(lambda v: v * v)
    assert (ag.grad(square)(3.0), ag.vmap(square)(ag.arange(3)).tolist()) == (6, [0, 1, 4])


def test_threads_share_compiled_function():
    model = nn.MLP([64, 256, 8])
    predict, mismatches = ag.compile(ag.no_grad(lambda x: model(x))), []
    inputs = [ag.randn(64, 64) for _ in range(4)]
    expected = [model(x).detach() for x in inputs]
    check_predictions = lambda x, y: mismatches.extend(1 for _ in range(50) if not predict(x).allclose(y, atol=1e-4))  # noqa: E731
    threads = [threading.Thread(target=check_predictions, args=pair) for pair in zip(inputs, expected)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (mismatches, predict.report().replayed) == ([], 200)


def test_tracing_is_invisible_to_other_threads():
    weight, observed = ag.ones(3), []

    def read_weight():
        observed.append((weight * 2).tolist())

    class Spy(ag.Generator):  # the only type that tracing does not inspect
        def draw_uint32(self, count):
            (thread := threading.Thread(target=read_weight)).start()
            thread.join()
            return super().draw_uint32(count)

    spy = Spy()
    step = ag.compile(lambda: weight.add_(1).mul(ag.rand(3, generator=spy)))
    step()
    assert (observed, weight.tolist(), step.report().replayed) == ([[2, 2, 2]] * 2, [2, 2, 2], 1)


@pytest.mark.filterwarnings("ignore:compile. <lambda> runs eagerly")
def test_memory_is_constant_and_cache_is_bounded():
    w, x, y = make_training_state(ag.compile), ag.randn(8, 5), ag.randint(3, (8,))
    for _ in range(10):
        w.step(x, y)
    with contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(10_000):
            w.step(x, y)
        assert tracemalloc.get_traced_memory()[0] < 50_000

    f = ag.compile(lambda x: x.tanh().sum())
    assert [f(ag.zeros(n)).item() for n in range(1, 300)] == [0] * 299
    assert (f.report().programs, f.report().replayed) == (IMMEDIATE_SIGNATURE_COUNT,) * 2
    assert [f(ag.zeros(n)).item() for n in range(300, 340) for _ in range(80)] == [0] * 3200
    assert f.report().programs == MAX_CACHED_PROGRAMS
    assert f.report().replayed > 2900
    model_ref = weakref.ref(w.model)
    del w
    gc.collect()
    assert model_ref() is None


def test_report_shows_each_pass_and_kernel():
    w = make_training_state(ag.compile)
    run_steps(w, "")
    report = w.step.report()
    assert list(report.passes) == ["trace", "simplify", "schedule", "fuse", "lower", "buffers", "emit"]
    assert len(report.passes["trace"]) > len(report.passes["simplify"])
    assert "fused kernel for" in report.passes["fuse"]
    assert "in place" in report.passes["buffers"]
    assert "GFLOP/s" in str(report)
    assert "gemm + " in str(report)


# Each script runs with `c` as `ag.compile` and as the identity, and must produce the same `r`.
SCRIPTS = r"""
f = c(lambda a: (ag.tensor(a), ag.tensor(a).T.clone(), a.copy())); a = np.ones((2, 3)); r = f(a); a[0] = 5
w = ag.zeros(3); f = c(lambda a: w.copy_(ag.tensor(a))); a = np.ones(3, "f"); r = f(a); a[0] = 5
def f(a): b, i = np.zeros(3), [0, 1]; d = (a + b)[i]; b[0] = i[0] = 2; return d\nr = c(f)(np.arange(3.0))
r = c(lambda x: ag.where(ag.zeros(0, dtype=ag.bool), x, x * 2))(ag.zeros(0))
f = c(lambda a, b: a * 2 if a is b else a - b); x = ag.ones(2); r = [f(x, x), f(x, x + 1), f(x, x)]
k = ag.ones(2); scales = {k: 3.0}; f = c(lambda a: a * scales.get(a, 1.0)); r = [f(ag.ones(2)), f(k)]
d = {1: 0}; f = c(lambda x: x * next(iter(d))); r = [f(ag.arange(2))]; d.clear(); d[1.0] = 0; r += [f(ag.arange(2))]
class E(enum.Enum): A = 1; get = lambda _: s\nf = c(lambda x, e: x * e.get()); r = [f(one, E.A)]; s = 2; r += [f(one, E.A)]
class K(float): pass\nk = K(); k.s = 1; f = c(lambda x: x * k.s); r = [f(one)]; k.s = 2; r += [f(one)]
class K: s = 1\nks = frozenset([K]); f = c(lambda x: x * sum(k.s for k in ks)); r = [f(one)]; K.s = 2; r += [f(one)]
class M(type): get = lambda _: s\nK = M("K", (), {}); f = c(lambda x: x * K.get()); r = [f(one)]; s = 2; r += [f(one)]
f = c(lambda x, n: x * 2**n); r = [f(ag.arange(2), n) for n in (2, 3, 4, -1)]
def f(x, n):\n try: 1 / n\n except ZeroDivisionError: return -x\n return x * 2\nf = c(f); r = [f(one, n) for n in (2, 3, 4, 0, 5)]
def f(x, y):\n try: x // y\n except ZeroDivisionError: return -x\n return x * 2\nf = c(f); r = [f(ag.tensor([3]), ag.tensor([n])) for n in (1, 0)]
def f(a):\n try: return ag.linalg.cholesky(a)\n except Exception: return a * 0\nf = c(f); r = [f(-ag.eye(2)), f(ag.eye(2))]
f = c(lambda x: x * x.is_contiguous()); r = [f(ag.ones(2, 3)), f(ag.ones(3, 2).T)]
x = ag.ones(3, 2); r = c(lambda x: x.contiguous())(x.T); x += 1
f = c(lambda x: x * len(x.name)); r = [f(ag.ones(1).named(name)) for name in ("a", "bc")]
h = p * 3; h.sum().backward(); r = c(lambda x: one * (x.grad is None))(h)
p.register_hook(lambda g: g * s); f = c(slope); r = [f(p), f(p)]; s = 5; r += [f(p)]; p.register_hook(ag.neg); r += [f(p)]
r = []; p.register_hook(lambda g: r.append(1)); f = c(slope); f(p), f(p), f(p)
w = ag.randn(4, 4); f = c(lambda: (w.flip(0), w.T.clone(), (w * 2).cumsum(0).T.clone(), w.add_(1).sum())); r = [f(), f(), f()]
"""


@pytest.mark.parametrize("script", SCRIPTS.strip().split("\n"))
def test_visible_state_is_neither_stale_nor_aliased(script):
    def compute_gradient(x):
        x.grad = None
        (x * x).sum().backward()
        return x.grad

    def run_scenario(wrap):
        ag.manual_seed(0)
        scope = {"ag": ag, "np": np, "enum": enum, "c": wrap, "slope": compute_gradient, "s": 1}
        scope |= {"one": ag.ones(2), "p": ag.ones(2, requires_grad=True)}
        exec(script.replace(r"\n", "\n"), scope)
        return flatten_tree(scope["r"])

    for actual, expected in zip(run_scenario(ag.compile), run_scenario(lambda f: f), strict=True):
        assert np.asarray(actual).dtype == np.asarray(expected).dtype
        assert_close(actual, expected)


def test_enum_and_repeated_tensor_arguments_compile():
    class Mode(enum.IntEnum):
        DOUBLE, OTHER = 2, 3

    @ag.compile
    def step(a, b, mode):
        (a * b * (2 if mode is Mode.DOUBLE else mode.value)).sum().backward()

    x = ag.ones(2, requires_grad=True)
    for mode in (*Mode, *Mode):
        step(x, x, mode)
    assert x.grad.tolist() == [20, 20]
    assert not step.report().eager


def test_small_result_does_not_keep_large_input_alive():
    x = ag.randn(100, 100)
    row, array = ag.compile(lambda x: x[0].clone())(x), weakref.ref(x._value)
    del x
    gc.collect()
    assert array() is None
    assert row.shape == (100,)
