"""A compiled call whose backward pass comes later matches eager mode, whatever the caller does with its results."""

import copy
import os
import re
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.backprop.traversal import inline_compiled_nodes
from tests.cases.compiler import MODELS
from tests.cases.layers import LAYER_INPUTS, LAYER_LINES, split_layer_line
from tests.helpers.assertions import assert_close, flatten_outputs, make_normal
from tests.helpers.compile_equivalence import SCOPE, check_random_program_matches_eager

FUZZ_SEED_COUNT = int(os.environ.get("FUZZ_SEED_COUNT", 0))


@dataclass(frozen=True)
class Output:
    first: object
    second: object


class TwoHeads(nn.Module):
    def __init__(self):
        self.trunk, self.left, self.right = nn.MLP([30, 40, 40]), nn.Linear(40, 30), nn.Linear(40, 30)

    def forward(self, x):
        hidden = F.dropout(self.trunk(x).tanh(), 0.1)
        self.penalty = hidden.square().mean()
        left = self.left(hidden)
        return left, self.right(hidden).sigmoid(), left.square().sum()


# Each scenario uses the model `m` and the input `x`, and may append to `out`. The flag says whether all VJPs compile.
SCENARIOS = [
    ("sum(y.sum() for y in m(x)).backward()", True),
    ("m(x)[1].sum().backward()", True),
    ("m(x); m.penalty.backward()", True),
    ("a, b = m(x)[2], m(x * 2)[2]; (a * b).backward()", True),
    ("m(m(x)[0])[2].backward()", True),
    ("m(x)[2].backward(); m(x + 1)[2].backward()", True),
    ("y = m(x); y[2].backward(retain_graph=True); y[1].sum().backward()", True),
    ("y = m(x); y[0].register_hook(lambda g: g.clamp(-0.1, 0.1)); y[2].backward(); out += [y[0].grad]", True),
    ("h = m.left.weight.register_hook(lambda g: -g); m(x)[2].backward(); h.remove()", True),
    ("y = m(x); out += ag.autograd.grad(y[2], [y[0], x])", True),
    ("y = m(x); m.left.weight.data *= 2; x.data += 1; y[2].backward()", True),
    ("y = m(x)[1]; y += 1; y[0] = 0; y.square().sum().backward()", True),
    ("m.trunk.requires_grad_(False); m(x.detach())[2].backward()", True),
    ("(g,) = ag.autograd.grad(m(x)[1].sum(), x, create_graph=True); g.square().sum().backward()", False),
    ("y = m(x); (g,) = ag.autograd.grad(y[2], x, create_graph=True); out += ag.autograd.grad(g.sum(), y[0])", False),
    ("x.data[0] = ag.nan; ag.where(ag.arange(20)[:, None] > 0, m(x)[1], 0).sum().backward()", False),
    ("ag.checkpoint(m, x)[2].backward()", None),
    ("with ag.detect_anomaly(): y = m(x)\ny[2].backward()", None),
    ("y = m(x)[2]\nwith ag.detect_anomaly(): y.backward()", False),
]


@pytest.mark.parametrize(("scenario", "is_compiled"), SCENARIOS)
def test_scenario_matches_eager(scenario, is_compiled):
    def run_scenario(wrap):
        ag.manual_seed(0)
        model, results = wrap(TwoHeads().double()), []
        for _ in range(4):
            x = ag.randn(20, 30, dtype=ag.float64, requires_grad=True)
            model.zero_grad()
            exec(scenario, {"ag": ag, "m": model, "x": x, "out": results})
            results += [tensor.grad for tensor in (x, *model.parameters())]
        return model, results

    (_, expected), (model, actual) = run_scenario(lambda model: model), run_scenario(ag.compile)
    assert [grad is None for grad in actual] == [grad is None for grad in expected]
    for a, b in zip(actual, expected):
        if b is not None:
            assert b.isfinite().all()
            assert_close(a, b, 1e-9)
    report = model.report()
    assert is_compiled is None or report.replayed >= 3, report
    assert not any(backward.eager for backward in report.backward)
    assert not is_compiled or any(backward.replayed for backward in report.backward)


def test_checkpoint_inside_a_compiled_call_runs_eagerly():
    def compute_loss(x, w):
        return ag.checkpoint(lambda x: F.gelu(x @ w), x).sum()

    compiled, inputs = ag.compile(compute_loss), [ag.randn(24, 24, requires_grad=True) for _ in range(2)]
    for a, b in zip(ag.autograd.grad(compiled(*inputs), inputs), ag.autograd.grad(compute_loss(*inputs), inputs)):
        assert_close(a, b, 1e-6)
    assert compiled.report().replayed == 0


def test_where_inside_masks_the_callers_graph():
    select = ag.compile(lambda y, is_valid: ag.where(is_valid, y, 0).sum())
    x = ag.tensor([0.0, 4.0], requires_grad=True)
    select(x.sqrt(), x > 0).backward()
    assert (x.grad.tolist(), select.report().replayed) == ([0, 0.25], 1)


@pytest.mark.parametrize("x_value", [0.0, 1.0])
def test_masked_gradient_is_compiled_unless_it_hides_a_nan(x_value):
    w = ag.tensor([4.0, 1.0], requires_grad=True)
    root = ag.compile(lambda x: (w * x).sqrt())
    for is_selected, expected in ([True, False], [0.25, 0]), ([False, False], [0, 0]):
        w.grad, y = None, root(ag.tensor([1.0, x_value]))
        ag.where(ag.tensor(is_selected), y, 0).sum().backward()
        assert (w.grad.tolist(), y.grad_fn.op.name) == (expected, "compiled function" if x_value else "sqrt")


@pytest.mark.parametrize(
    ("targets", "is_compiled"), [("[y]", True), ("[w]", False), ("[y, w]", False), ("[inner]", True)]
)
def test_gradient_inside_follows_the_callers_graph(targets, is_compiled):
    def run_calls(wrap):
        scope = {"ag": ag, "w": (w := ag.tensor([1.0, 2.0], requires_grad=True))}
        gradient = f"sum(ag.autograd.grad((inner**3).sum(), {targets}, create_graph=True))"
        exec(f"def f(y): inner = y * w; return {gradient}", scope)
        f, gradients = wrap(scope["f"]), []
        for is_hooked in (False, False, True):
            y = w * 2
            if is_hooked:
                y.register_hook(lambda g: -g)
            f(y).sum().backward()
            gradients.append(w.grad.tolist())
        return f, gradients

    (_, expected), (f, actual) = run_calls(lambda f: f), run_calls(ag.compile)
    assert (actual, f.report().replayed >= 2) == (expected, is_compiled)


def test_gradient_inside_is_compiled_only_while_other_inputs_are_older():
    f, w = ag.compile(lambda z, t: ag.autograd.grad(z * t, z)[0]), ag.tensor(3.0, requires_grad=True)
    t, z = w * 2, w * 5
    assert (f(z, t).item(), f(z, z * 2).item(), f.report().replayed) == (6, 60, 1)


@pytest.mark.parametrize(
    "results",
    [
        "(*h.chunk(2, 1), h.sum())",
        "(h, a := h[-1], a.square().sum())",
        "(a := h.T[:2], h.flatten(), a.sum())",
        "(h.detach()[0], h, h.sum())",
        "(x[0], x.detach(), h)",
        "[h[0], h[:, 0]]",
    ],
)
@pytest.mark.parametrize("is_written", [False, True])
def test_results_share_data_as_in_eager_mode(results, is_written):
    def run_calls(wrap):
        ag.manual_seed(0)
        scope, values = {"layer": nn.Linear(4, 4), "Output": Output}, []
        exec(f"def f(x): h = layer(x); return {results}", scope)
        f = wrap(scope["f"])
        for _ in range(2):
            outputs = f((x := ag.randn(3, 4, requires_grad=True)) * 2)
            if is_written:
                outputs[0].mul_(3)
            loss = sum(y.sin().sum() for y in outputs)
            values += [*outputs, *ag.autograd.grad(loss, [x, *(y for y in outputs if y.requires_grad)])]
        return f, values

    (_, expected), (f, actual) = run_calls(lambda f: f), run_calls(ag.compile)
    assert f.report().eager == {}
    for a, b in zip(actual, expected, strict=True):
        assert_close(a, b, 1e-5)


@pytest.mark.parametrize("cls", [Output, SimpleNamespace, OrderedDict, namedtuple("Pair", "first second")])
def test_record_of_results_is_rebuilt(cls):
    f = ag.compile(lambda x: cls(first=x * 2, second=x.sum().item()))
    results = [f(ag.tensor(value)) for value in (1.0, 3.0)]
    assert (results, f.report().eager) == ([cls(first=2, second=1), cls(first=6, second=3)], {})
    assert type(results[0]) is cls


def test_compiled_container_keeps_its_methods():
    model = ag.compile(nn.Sequential(layer := nn.Linear(2, 3)))
    assert (len(model), model[0]) == (1, layer)
    assert (model.forward(ag.ones(2)).shape, model.report().replayed) == ((3,), 1)


def test_compiled_module_needs_no_forward():
    agent = nn.Module()
    agent.critic = nn.Linear(2, 1)
    assert [*map(id, ag.compile(agent).parameters())] == [id(agent.critic.weight), id(agent.critic.bias)]


def test_relu_before_pooling_is_not_computed_at_full_size():
    model = ag.compile(nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2)))
    model(ag.randn(4, 1, 10, 10)).sum().backward()
    programs = model.report().passes["simplify"] + model.report().backward[0].passes["simplify"]
    assert re.findall(r"(\[.*\]) = (?:relu|where)", programs) == ["[4, 8, 4, 4]"] * 2


def test_backward_frees_saved_arrays():
    model = ag.compile(nn.MLP([30, 40, 2]))
    loss = model(ag.randn(20, 30)).sum()
    saved = [weakref.ref(x) for x in loss.grad_fn.parents[0].saved[-1] if x.shape == (20, 40)]
    loss.backward()
    assert saved and not any(reference() is not None for reference in saved)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        loss.backward()


def test_saved_values_do_not_follow_the_callers_array():
    layer, array = ag.compile(nn.Linear(30, 1)), np.ones((20, 30), "f")
    for convert in (lambda x: x, ag.from_numpy):
        layer.zero_grad()
        array[:] = 1
        loss = layer(convert(array)).sum()
        array[:] = 5
        loss.backward()
        assert layer.weight.grad.tolist() == [[20] * 30]


@pytest.mark.parametrize("batch_size", [1, 200])
def test_drawing_matches_eager(batch_size):
    def draw_graph(wrap):
        ag.manual_seed(0)
        model = wrap(nn.Sequential(nn.MLP([2, 3, 3]), nn.Linear(3, 1)))
        loss = model(model(ag.ones(batch_size, 2)).expand(-1, 2) * 2).square().sum()
        if batch_size > 1:  # which frees the large arrays
            loss.backward()
        inline_compiled_nodes([loss.grad_fn])
        return re.sub(r"-?\d+\.\d+", "", ag.draw(loss).source)

    assert draw_graph(ag.compile) == draw_graph(lambda model: model)


@pytest.mark.parametrize("name", ["cnn", "vgg", "gpt"])
def test_training_matches_eager(name):
    def run_training(wrap):
        ag.manual_seed(0)
        make_model, shape = MODELS[name]
        model = wrap(make_model().double())
        optimizer = nn.optim.SGD(model.parameters(), 0.01, 0.9)
        for _ in range(3):
            x = ag.randint(7, shape) if name == "gpt" else ag.randn(shape, dtype=ag.float64)
            optimizer.zero_grad()
            model(x).logsumexp(-1).mean().backward()
            optimizer.step()
        return model

    expected, actual = run_training(lambda model: model), run_training(ag.compile)
    assert [report.replayed for report in (actual.report(), *actual.report().backward)] == [3, 3]
    for a, b in zip(actual.state_dict().values(), expected.state_dict().values(), strict=True):
        assert_close(a, b, 1e-8)


@pytest.mark.parametrize("line", LAYER_LINES[:: 1 if FUZZ_SEED_COUNT else 7])
def test_layer_matches_eager(line):
    constructor, call = split_layer_line(line)
    layer, results = eval(constructor, dict(SCOPE)).double(), []
    for f in (copy.deepcopy(layer), ag.compile(layer)):
        ag.manual_seed(1)
        inputs = {name: ag.tensor(a, requires_grad=a.dtype.kind == "f") for name, a in LAYER_INPUTS.items()}
        outputs = flatten_outputs(eval(f"f{call}", SCOPE | inputs | {"f": f}))
        sum(y.sin().sum() for y in outputs).backward()
        results.append([*outputs, *(x.grad for x in (*inputs.values(), *f.parameters()) if x.grad is not None)])
    for expected, actual in zip(*results, strict=True):
        assert_close(actual, expected, 1e-8)
    assert all("is a view" in reason or "changes the graph" in reason for reason in f.report().eager), f.report()


@pytest.mark.parametrize("seed", range(FUZZ_SEED_COUNT or 16))
def test_random_program_matches_eager(seed):
    check_random_program_matches_eager(seed, is_backward_compiled_apart=True)


def compute_written_gelu(x, w):
    s = x @ w
    return (0.5 * s * (1.0 + ag.tanh(0.8 * (s + 0.044715 * s.pow(3.0))))) @ w.T


@pytest.mark.parametrize("create_graph", [False, True])
def test_written_activation_saves_only_its_input_and_result(create_graph):
    compiled, results = ag.compile(compute_written_gelu), []
    for function in compute_written_gelu, compiled:
        inputs = [ag.tensor(make_normal(*shape), requires_grad=True) for shape in [(300, 4), (4, 230)]]
        y = function(*inputs)
        results.append(ag.autograd.grad(y.sin().sum(), inputs, create_graph=create_graph))
    for expected, actual in zip(*results):
        assert_close(actual, expected)
    (segment,) = compiled._executables[0].segments
    assert [value.shape for value in segment.residuals].count((300, 230)) == 2
