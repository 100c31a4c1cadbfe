"""Checks of the compiler's guards and side effects. The GPU tests replace `ag` and `nn` in this module."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import assert_close

SCALE = 1.0


class Net(nn.Module):
    gain = 1.0

    def __init__(self):
        self.first, self.norm, self.last = nn.Linear(5, 16, bias=False), nn.BatchNorm1d(16), nn.Linear(16, 3)
        self.activation, self.extra = ag.tanh, []

    def forward(self, x):
        x = F.dropout(self.activation(self.norm(self.first(x))), 0.25)
        for layer in self.extra:
            x = layer(x)
        return self.last(x) * self.gain


def make_training_state(wrap, optimizer="Adam(ps, 0.01)"):
    """Return a training step together with the mutable state of many types that it reads."""
    ag.manual_seed(0)
    model, factor = type("Fresh", (Net,), {})(), 1.0
    w = SimpleNamespace(
        model=model, settings={"decay": 0.0, "mode": "plain"}, array=np.ones(3, "f"), size=8, retained=[]
    )
    w.optimizer = eval(optimizer, vars(nn.optim) | {"ps": list(model.parameters())})
    w.offset = ag.zeros(3)

    def step(x, y, weight=1.0):
        w.optimizer.zero_grad()
        scores = model(x) * (ag.as_tensor(w.array) if x.is_cuda else w.array) + w.offset
        loss = (
            F.cross_entropy(scores, y) * factor * weight * SCALE
            + w.settings["decay"] * model.last.weight.square().sum()
        )
        loss = loss if w.settings["mode"] == "plain" else loss.sqrt()
        loss.backward()
        w.optimizer.step()
        return loss, scores

    def set_factor(value):
        nonlocal factor
        factor = value

    w.step, w.set_factor, w.options = wrap(step), set_factor, {}
    return w


def run_steps(w, change, call_count=7):
    results = []
    for n in range(call_count):
        exec(change if n >= 2 else "", {"w": w, "m": w.model, "n": n, "ag": ag, "nn": nn, "np": np, "G": globals()})
        loss, scores = w.step(ag.randn(w.size, 5), ag.randint(3, (w.size,)), **w.options)
        results += [loss, scores, scores.grad, *[p.grad for p in w.model.parameters() if p.grad is not None]]
        results += [p.clone() for p in (*w.model.parameters(), *w.model.buffers())]
    globals()["SCALE"] = 1.0
    return [*results, *w.retained, ag.rand(1)]


def flatten_tree(tree):
    if isinstance(tree, dict | list | tuple):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in flatten_tree(part)]
    return [tree]


def check_state_change_matches_eager_and_stays_compiled(change):
    expected, actual = (
        run_steps(make_training_state(lambda f: f), change),
        run_steps(w := make_training_state(ag.compile), change),
    )
    for a, b in zip(actual, expected, strict=True):
        assert_close(a, b, 1e-3)
    assert w.step.report().replayed >= 5, w.step.report()


def check_side_effects_happen_once_per_call(body, reason):
    def run_scenario(wrap):
        ag.manual_seed(0)
        np.random.seed(0)
        scope = {"ag": ag, "F": F, "np": np, "math": math, "log": [], "counter": itertools.count(), "array": np.ones(4)}
        scope |= {"state": SimpleNamespace(count=0, last=None, table={}), "total": ag.zeros(4), "q": ag.ones(4)}
        scope |= {"p": ag.ones(4, requires_grad=True), "inner": wrap(lambda x: x.cos())}
        scope |= {"Kind": type("Kind", (), {}), "w": nn.Parameter(ag.ones(1)), "lazy": nn.LazyLinear(2)}
        exec(f"def f(x): {body}", scope)
        f, inputs = wrap(scope["f"]), [ag.randn(4) for _ in range(6)]
        results = [[f(x) for x in inputs], inputs, [x.grad for x in inputs], vars(scope["state"]), scope["p"].grad]
        return f, flatten_tree([*results, *(scope[name] for name in ("log", "total", "p", "q", "array")), ag.rand(1)])

    (_, expected), (f, actual) = run_scenario(lambda f: f), run_scenario(ag.compile)
    for a, b in zip(actual, expected, strict=True):
        assert isinstance(a, ag.Tensor) == isinstance(b, ag.Tensor)
        if isinstance(b, ag.Tensor):
            assert (a.dtype, a.requires_grad) == (b.dtype, b.requires_grad)
            assert_close(a, b)
        else:
            assert type(a) is type(b)
            assert a == (b if b is None or isinstance(b, str) else pytest.approx(b, rel=1e-5))
    report = f.report()
    assert report.replayed + sum(report.eager.values()) == 6
    assert bool(report.eager) == bool(reason), report
    assert reason is None or reason in str(report)


def check_aliased_arguments_are_guarded():
    def f(a, b):
        a += 1
        return a + b

    compiled = ag.compile(f)
    assert compiled(ag.zeros(3), ag.zeros(3)).tolist() == [1, 1, 1]
    x = ag.zeros(3)
    assert compiled(x, x).tolist() == [2, 2, 2]
    assert compiled(x, x.detach()).tolist() == [4, 4, 4]
    table = ag.zeros(2, 3)
    compiled(table[1], x)
    assert table.tolist() == [[0, 0, 0], [1, 1, 1]]
    with pytest.raises(RuntimeError, match="snapshot"):
        compiled(x.snapshot(), x)
