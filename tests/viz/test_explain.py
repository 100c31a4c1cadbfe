"""`explain`: its formulas, its values, and the NumPy source that it generates."""

import re

import numpy as np
import pytest
import scipy.special

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.op import OPS, Family, Op
from autograd_core.viz.model.naming import take_snapshot
from tests.cases.ops import CASES


def run_numpy_source(loss, may_call_ops=False):
    source, variables = ag.explain(loss).numpy_source(), {}
    assert set(re.findall(r"import ([\w.]+)", source)) <= {"numpy", "scipy.special", may_call_ops and "OPS"}
    with np.errstate(all="ignore"):
        exec(source, variables)
    return variables["gradients"]


def assert_source_agrees(loss, leaves, tolerance=1e-9, may_call_ops=False):
    actual = run_numpy_source(loss, may_call_ops)
    loss.backward()
    assert actual.keys() == {leaf.name for leaf in leaves if leaf.grad is not None}
    for leaf in leaves:
        if leaf.grad is not None:
            assert np.shape(actual[leaf.name]) == leaf.shape
            np.testing.assert_allclose(actual[leaf.name], leaf.grad.numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", sorted(OPS))
def test_every_op_is_explained_and_its_source_gives_the_gradients(name):
    function, _, arrays = CASES[name]
    inputs = [ag.tensor(a, requires_grad=a.dtype.kind == "f").named(f"a{index}") for index, a in enumerate(arrays)]
    out = function(*inputs)
    weights = ag.randn(out.shape, dtype=ag.float64, requires_grad=True).named("weights")
    loss = (out * weights).sum()
    explanation = ag.explain(loss)
    for x in inputs:
        assert (f"dl/d{x.name}" in str(explanation)) == (out.requires_grad and x.requires_grad)
    latex = explanation.latex()
    assert latex.count("{") == latex.count("}")
    assert latex.count(r"\left") == latex.count(r"\right")
    assert_source_agrees(loss, [*inputs, weights], 1e-6 if name == "cast" else 1e-9, may_call_ops=True)


def scale_rows(x):
    out = np.zeros(x.shape)
    for index in range(len(x)):
        out[index] = x[index] * index
    return out


def sort_in_place(x):
    x = x.copy()
    x.sort()
    return x


def write_through_view(x):
    out = x * 2
    first = out[0]
    first += 1
    return out


def unsort_gradient(g, out, x):
    return np.take_along_axis(g, np.argsort(np.argsort(x)), -1)


ELEMENTWISE = {"family": Family.ELEMENTWISE}
# name: (forward, VJP, Op options, static arguments, substring of the explanation, substring of the NumPy source)
NEW_OPS = {
    "cube": (lambda x: x * x * x, lambda g, out, x: g * 3 * x * x, ELEMENTWISE, (), "3 · x ⊙ x", "y = x * x * x"),
    "cbrt": (np.cbrt, lambda g, out, x: g / (3 * out**2), ELEMENTWISE, (), "3 · y²", "y = np.cbrt(x)"),
    "gate": (scipy.special.expit, lambda g, y, x: g * y / (1 + np.exp(x)), ELEMENTWISE, (), "exp(x)", "special.expit(x)"),
    "wrap": (lambda x, n: abs(x) % n, lambda g, out, x, n: g * np.sign(x), ELEMENTWISE, (0.3,), "sign(x)", "remainder"),
    "shift": (lambda x: x + 1, lambda g, out, x: g.reshape(x.shape), ELEMENTWISE, (), "dl/dx = dl/dy", "y = x + 1"),
    "transpose": (lambda x: x.T, lambda g, out, x: g.T, {}, (), "y = transpose(x)", "y = x.T"),
    "value": (lambda x: x.std(0), lambda g, y, x: (x - x.mean(0)) * g / y / 3, {}, (), "mean(x, 0)", "y = x.std(0)"),
    "order": (lambda x, kind: np.sort(x, kind=kind), lambda *a: unsort_gradient(*a[:3]), {}, ("stable",), "stable", "kind="),
    "twice": (lambda x: np.concatenate([x, x]), lambda g, y, x: sum(np.split(g, 2)), {}, (), "split", "np.concatenate"),
    "picks": (lambda x: x[x[:, 0].argsort()], lambda g, y, x: g[x[:, 0].argsort().argsort()], {}, (), "argsort", "x["),
    "flat": (lambda x: np.rint(x), lambda g, out, x: np.zeros(x.shape), {}, (), "= flat(x)", "np.rint(x)"),
    # These have no formula.
    "loop": (scale_rows, lambda g, out, x: scale_rows(g), {}, (), "loop_backward(dl/dy, x)", "OPS['loop'].vjps[0]("),
    "in_place": (sort_in_place, unsort_gradient, {}, (), "take_along_axis", "OPS['in_place'].forward(x)"),
    "aliased": (write_through_view, lambda g, out, x: g * 2, {}, (), "dl/dy · 2", "OPS['aliased'].forward(x)"),
    "branch": (lambda x: x if x.sum() > 0 else -x, lambda g, y, x: g * y / x, ELEMENTWISE, (), "y / x", "OPS['branch']"),
}  # fmt: skip


@pytest.mark.parametrize("name", NEW_OPS)
def test_new_op_needs_only_its_definition(name, monkeypatch):
    forward, vjp, options, static_arguments, expected_formula, expected_source = NEW_OPS[name]
    op = Op(name, forward, vjp, registered=False, **options)
    monkeypatch.setitem(OPS, name, op)
    x = ag.randn(3, 4, dtype=ag.float64, requires_grad=True).named("x")
    y = op(x, *static_arguments)
    loss = y.sin().sum()
    explanation = ag.explain(loss)
    assert f"y = {name}(x" in str(explanation)
    assert expected_formula in str(explanation)
    assert explanation.latex().count("{") == explanation.latex().count("}")
    assert expected_source in explanation.numpy_source()
    assert f">{name}<" in ag.draw(loss, backward=True).svg()
    assert f'"title": "{name}"' in ag.stepper(loss).html()
    assert "dl/dx = " in str(ag.why(loss, x))
    assert_source_agrees(loss, [x], may_call_ops="OPS" in expected_source)


def test_new_op_with_joint_vjp(monkeypatch):
    def joint_vjp(g, out, a, b):
        return [scale_rows(g) * b, scale_rows(g) * a]

    monkeypatch.setitem(OPS, "ramp", Op("ramp", lambda a, b: scale_rows(a * b), joint_vjp=joint_vjp, registered=False))
    a, b = (ag.randn(shape, dtype=ag.float64, requires_grad=True) for shape in [(3, 2), (2,)])
    assert_source_agrees(OPS["ramp"](a.named("a"), b.named("b")).sin().sum(), [a, b], may_call_ops=True)


def test_formulas_omit_shape_only_ops():
    x, b = ag.randn(1, 3, requires_grad=True), ag.scalar(1.0)
    s = x + b
    text = str(ag.explain(F.cross_entropy(s, [1]) + s.softmax(1)[0, 1]))
    assert "dl/db = Σ dl/ds =" in text
    assert "· (p - one_hot(y)) =" in text
    assert "[0, 1] =" in text
    assert "/ 3" not in text


NETWORKS = {
    "lenet": (lambda: nn.LeNet5((1, 12, 12)), lambda: ag.randn(2, 1, 12, 12)),
    "batch norm": (lambda: nn.ConvNet((1, 4, 4), 3, (2,), hidden=(4,), batch_norm=True), lambda: ag.randn(3, 1, 4, 4)),
    "groups": (lambda: nn.Conv2d(4, 6, 2, 2, 1, groups=2), lambda: ag.randn(1, 4, 3, 3, requires_grad=True)),
    "one sample": (lambda: nn.MLP([3, 4, 2]), lambda: ag.randn(3)),
    "sequences": (lambda: nn.Linear(3, 2), lambda: ag.randn(2, 4, 3, requires_grad=True)),
    "gru": (lambda: nn.GRUCell(2, 3), lambda: ag.randn(2, 2)),
    "gpt": (lambda: nn.GPT(5, 4, 8, 1, 2, dropout=0.2), lambda: ag.randint(0, 5, (2, 4))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_numpy_source_of_network_matches_backward(name):
    model, x = (factory() for factory in NETWORKS[name])
    leaves = [p.named(path) for path, p in model.double().named_parameters()]
    loss = model(x.named("x")).sin().sum()
    assert "dl/d" in str(ag.explain(loss))
    assert_source_agrees(loss, [x, *leaves], 1e-6)


def test_numpy_source_masks_unselected_branch():
    x = ag.tensor([1.0, -4.0], requires_grad=True).named("x")
    np.testing.assert_array_equal(run_numpy_source(ag.where(x >= 0, x, (-x).sqrt()).sum())["x"], [1, -0.25])


def test_scalar_step_shows_upstream_times_local_gradient():
    w, b = ag.scalar(2.0), ag.scalar(-1.0)
    s = w * 0.5 + b
    x = s.sigmoid()
    text = str(ag.explain((x - 1) ** 2))
    assert "dl/ds = dl/dx · σ′(s) = dl/dx · x · (1 - x) = -1 · 0.25 = -0.25" in text
    assert "dl/dw = dl/dv₁ · 0.5 = -0.25 · 0.5 = -0.125" in text
    assert text.index("dl/dx =") < text.index("dl/ds =") < text.index("dl/db =") < text.index("dl/dw =")
    assert w.grad is None


@pytest.mark.parametrize("linear", [F.linear, lambda x, w, b: w @ x + b])
def test_linear_layer_shows_four_backpropagation_equations(linear):
    x, w, b = (ag.randn(shape, requires_grad=True) for shape in [(2,), (3, 2), (3,)])
    s = linear(x, w, b)
    h = s.sigmoid()
    text = re.sub("dl/dv₁ = dl/ds.*", "", str(ag.explain(h.sum()))).replace("v₁", "s")
    for equation in "dl/ds = dl/dh ⊙ σ′(s)", "dl/dx = wᵀ dl/ds", "dl/dw = dl/ds xᵀ", "dl/db = dl/ds":
        assert equation in text


def test_gradient_sums_are_shown_explicitly():
    b, a = ag.tensor([1.0, 2.0], requires_grad=True), ag.scalar(3.0)
    text = str(ag.explain((ag.ones(3, 2) + b).sum()))
    assert "dl/db = Σ[dim 0] dl/dv₁" in text
    assert "b was broadcast from 2 to 3×2" in text
    assert "dl/da = (dl/da)₁ + (dl/da)₂ + (dl/da)₃ = 1 + 3 + 3 = 7" in str(ag.explain(a * a + a))


def test_freed_graph_shows_formulas_and_suggests_retain_graph():
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 40), nn.Tanh(), nn.Linear(40, 3))
    loss = F.cross_entropy(model(ag.randint(0, 9, (300,))), ag.randint(0, 3, (300,)))
    loss.backward()
    assert "dl/dw⁽¹⁾ = (dl/ds⁽¹⁾)ᵀ v₁" in str(ag.explain(loss))
    assert "retain_graph=True" in str(ag.explain(loss))
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        ag.explain(loss).numpy_source()


def test_explain_skips_hooks_and_reports_it():
    x, observed = ag.scalar(1.0), []
    x.register_hook(observed.append)
    assert "hooks on x were not run" in str(ag.explain(x * 2))
    assert not observed


def test_custom_function_is_explained():
    class Cube(ag.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x**3)
        backward = staticmethod(lambda ctx, g: g * 3 * ctx.saved_tensors[0] ** 2)

    x = ag.scalar(2.0)
    explanation = ag.explain(Cube.apply(x) + 1)
    assert re.search(r"dl/dx = Cube_backward\(.*\) = 12", str(explanation))
    with pytest.raises(ValueError, match="Cube"):
        explanation.numpy_source()


def test_long_explanation_is_truncated():
    y = ag.scalar(1.0)
    for _ in range(200):
        y = y.sin()
    assert "140 steps left out" in str(ag.explain(y))
    assert ag.explain(y).text(limit=None).count("cos") == 200


def test_in_place_modification_is_reported():
    w = ag.tensor([2.0, 3.0], requires_grad=True)
    first = w * w
    w.data += 1
    explanation = ag.explain((first * w).sum())
    assert "w changed in place" in str(explanation)
    with pytest.raises(ValueError, match="w changed in place"):
        explanation.numpy_source()


def test_recurrent_source_grows_linearly_with_steps():
    def measure_source(step_count):
        loss = nn.LSTM(2, 2)(ag.ones(step_count, 2))[0].sum()
        return len(ag.explain(loss).numpy_source())

    assert measure_source(40) < 2.5 * measure_source(20)


def test_division_by_literal_zero_is_explained():
    x = ag.ones(2, requires_grad=True)
    assert "= [inf, inf]" in str(ag.explain((x / 0).sum())).split("dl/dx")[1]


def test_large_inputs_show_no_internal_ops_or_operands():
    x = ag.randn(3, 45, 70, requires_grad=True)
    (slope,) = ag.autograd.grad(x.tanh().sum(), x, create_graph=True)
    loss = nn.GRU(70, 24)(x)[0].var() + slope.norm()
    text = str(ag.explain(loss))
    assert not any(name in text for name in ("sum_squares", "tanh_gradient", "scaled_product"))
    (recurrence,) = [vertex for vertex in take_snapshot(loss, "explain").vertices if vertex.op_name == "recur"]
    assert len(recurrence.inputs) == 4
