"""Finding, replacing and loading the tensors of a Module, and the state of optimizers and schedulers."""

import copy
import threading
from collections import UserDict, deque, namedtuple
from types import MappingProxyType

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.execution_modes import add_gradient_output

Pair = namedtuple("Pair", "first second")


class Indirect(nn.Module):
    def __init__(self, make_head):
        self.layer = nn.Linear(2, 1, bias=False)
        self.head, self.outputs = make_head(self), []

    def project(self, x):
        return self.layer(x)

    def forward(self, x):
        self.outputs = [self.head(x)]
        return self.outputs[0]


@pytest.mark.parametrize(
    "make_head",
    [
        lambda model: model.project,
        lambda model: lambda x: model.layer(x),
        lambda model: lambda x: ag.checkpoint(model.project, x),
    ],
)
def test_functional_call_substitutes_indirectly_referenced_layer(make_head):
    model = Indirect(make_head)
    original = model.layer.weight
    model(ag.ones(2))
    compute_value_and_grad = ag.value_and_grad(lambda weights: nn.functional_call(model, weights, ag.ones(2)).sum())
    value, gradients = compute_value_and_grad({"layer.weight": ag.full((1, 2), 5.0)})
    assert (value.item(), gradients["layer.weight"].tolist()) == (10, [[1, 1]])
    with pytest.raises(ag.ShapeError):
        nn.functional_call(model, {"layer.weight": ag.ones(1, 3)}, ag.ones(2))
    assert model.layer.weight is original


@pytest.mark.parametrize(
    ("make_container", "key"),
    [
        (lambda x: [x], 0),
        (lambda x: Pair(x, None), 0),
        (lambda x: deque([x]), 0),
        (lambda x: UserDict(a=x), "a"),
        (lambda x: MappingProxyType({"a": x}), "a"),
    ],
)
def test_parameters_in_any_container(make_container, key):
    class Scale(nn.Module):
        def __init__(self):
            self.held, self.leaves = make_container(nn.Parameter(2.0)), [ag.tensor(3.0, requires_grad=True)]

        def forward(self):
            return self.held[key] * self.leaves[0]

    model = Scale()
    assert list(model.state_dict()) == [f"held.{key}"]
    nn.functional_call(model, {f"held.{key}": ag.tensor(5.0)}).backward()
    assert (model.leaves[0].grad.item(), model().item()) == (5, 6)


def test_functional_call_from_several_threads():
    model, results = nn.Linear(1, 1, bias=False), {}

    def call_repeatedly(value):
        weights = {"weight": ag.full((1, 1), value)}
        results[value] = {nn.functional_call(model, weights, ag.ones(1)).item() for _ in range(500)}

    threads = [threading.Thread(target=call_repeatedly, args=(value,)) for value in (1.0, 2.0, 3.0)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == {1: {1}, 2: {2}, 3: {3}}


def test_tied_weights():
    model = nn.Sequential(layer := nn.Linear(1, 1, bias=False), layer)
    model.load_state_dict({"1.weight": ag.full((1, 1), 3.0)})
    gradients = ag.grad(lambda weights: nn.functional_call(model, weights, ag.ones(1)).sum())(model.state_dict())
    assert [g.item() for g in gradients.values()] == [6, 0]
    with pytest.raises(ValueError, match="are tied"):
        nn.functional_call(model, {"0.weight": ag.ones(1, 1), "1.weight": ag.zeros(1, 1)}, ag.ones(1))


def test_load_state_dict_allows_missing_num_batches_tracked():
    layer = nn.BatchNorm1d(2)
    state = {name: x + 1 for name, x in layer.state_dict().items() if name != "num_batches_tracked"}
    assert layer.load_state_dict(state) == ([], [])
    assert layer.running_mean.tolist() == [1, 1]


def test_zero_grad_preserves_gradient_aliasing():
    weight, buffer = nn.Parameter(ag.ones(2)), ag.ones(4)
    weight.grad = buffer[:2]
    nn.optim.SGD([weight]).zero_grad(set_to_none=False)
    (weight * 5).sum().backward()
    assert buffer.tolist() == [5, 5, 1, 1]


def test_adam_uses_weight_decay_mode_of_loaded_state():
    results = []
    for source in (nn.optim.AdamW, nn.optim.Adam):
        optimizer = nn.optim.Adam([parameter := nn.Parameter(ag.ones(1))])
        optimizer.load_state_dict(nn.optim.AdamW([parameter]).state_dict())
        optimizer.load_state_dict(source([parameter], weight_decay=0.1).state_dict())
        parameter.grad = ag.zeros(1)
        optimizer.step()
        results.append(parameter.item())
    assert results == pytest.approx([0.9999, 0.999])


def test_lambda_lr_saves_callable_objects_state(path):
    class Halving:
        factor = 1.0

        def __call__(self, epoch):
            self.factor /= 2
            return self.factor

    original, resumed = (
        nn.optim.lr_scheduler.LambdaLR(nn.optim.SGD([nn.Parameter(1.0)], 1.0), Halving()) for _ in range(2)
    )
    original.step()
    nn.save(original.state_dict(), path)
    resumed.load_state_dict(nn.load(path))
    resumed.step()
    assert resumed.get_last_lr() == [0.125]


def test_centered_rmsprop_is_finite_with_constant_gradient():
    optimizer = nn.optim.RMSprop([parameter := nn.Parameter(ag.ones(1))], alpha=0.9, centered=True)
    parameter.grad = ag.full((1,), 3.3)
    for _ in range(300):
        optimizer.step()
    assert parameter.isfinite().all()


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad"])
def test_float16_optimizer_steps_match_float32(name):
    results = []
    for dtype in (ag.float16, ag.float32):
        optimizer = getattr(nn.optim, name)([parameter := nn.Parameter(ag.ones(3, dtype=dtype))], 0.01)
        for _ in range(3):
            parameter.grad = ag.tensor([0, 1e-3, 1], dtype=dtype)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        results.append(parameter.tolist())
    assert results[0] == pytest.approx(results[1], abs=2e-3)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ag.zeros(100_000, dtype=half).softmax(0)[0]", 1e-5),
        ("F.mse_loss(x := ag.ones(100_000, dtype=half), x * 0)", 1),
        ("ag.tensor(6e4, dtype=half) / 1e5", 0.6),
        ("F.rms_norm(ag.tensor([0.01, 0.02, -0.015], dtype=half), (3,))[0]", 0.643),
        ("F.cross_entropy(ag.zeros(100_000, 2, dtype=half), ag.zeros(100_000).long())", 0.693),
    ],
)
def test_float16_is_computed_in_float32(line, expected):
    result = eval(line, {"ag": ag, "F": F, "half": ag.float16})
    assert (result.dtype, result.item()) == (ag.float16, pytest.approx(expected, rel=1e-2))


def test_integer_attention_mask_is_rejected():
    x, mask = ag.zeros(1, 2, 2), ag.tensor([[0, 1]])
    with pytest.raises(TypeError, match=r"mask\.bool\(\)"):
        F.scaled_dot_product_attention(x, x, x, mask)
    with pytest.raises(TypeError, match=r"mask\.bool\(\)"):
        nn.MultiheadAttention(2, 1, batch_first=True)(x, x, x, key_padding_mask=mask)


class UsesFunctionalDropout(nn.Module):
    def forward(self, x):
        return ag.checkpoint(apply_dropout, x * 1)

    def encode(self, x):
        return nn.functional.dropout(x, 0.5)


def apply_dropout(x):
    return nn.functional.dropout(x * 1, 0.5)


@pytest.mark.parametrize("wrap", [lambda function: function, ag.compile])
def test_functional_dropout_follows_running_module(wrap):
    model, x = UsesFunctionalDropout(), ag.ones(100, requires_grad=True)
    calls = [wrap(lambda: model(x).detach()), wrap(lambda: model.encode(x).detach() * 1)]
    for is_training in False, True, False:
        model.train(is_training)
        assert [call().min().item() == 0 for call in calls] == [is_training] * 2
    model(x).sum().backward()
    assert x.grad.tolist() == [1] * 100
    assert apply_dropout(x).min().item() == 0
    assert wrap is not ag.compile or not calls[1].report().eager


def test_growing_list_is_scanned_incrementally_and_its_layers_are_found():
    class Entry(dict):
        visit_count = 0

        def items(self):
            Entry.visit_count += 1
            return super().items()

    model, earlier = nn.Linear(2, 2), nn.Linear(2, 2)
    model.history = []
    for _ in range(1000):
        model.history.append(Entry(loss=1.0))
        model.zero_grad()
    assert Entry.visit_count < 15_000
    model.history[3] = earlier
    assert len(list(model.parameters())) == 4
    earlier.bias.grad = ag.ones(2)
    model.zero_grad()
    assert earlier.bias.grad is None


class PlainContainerModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2), {"drop": nn.Dropout(), "last": nn.Linear(2, 2)}]
        self.layers[1]["last"].weight = self.layers[0].weight
        self.layers[0].owner = self

    def forward(self, x):
        return F.dropout(x)


def test_dropout_follows_calling_module(run_in_mode):
    model, x = PlainContainerModel(), ag.ones(100, 100, requires_grad=True)
    out, gradient = run_in_mode(add_gradient_output(model), x)
    assert set(out.flatten().tolist()) == {0, 2}
    assert out.mean().item() == pytest.approx(1, abs=0.05)
    assert gradient.equal(out)
    assert not run_in_mode(model, x).equal(out)
    assert run_in_mode(model.eval(), x).equal(x)
    assert run_in_mode(model.forward, x).equal(x)


def test_layers_in_lists_and_dicts_are_registered(run_in_mode):
    def step(x):
        optimizer.zero_grad()
        model.layers[1]["last"](model.layers[0](x)).sum().backward()
        optimizer.step()

    model = PlainContainerModel()
    optimizer, before = nn.optim.SGD(model.parameters(), 0.1), model.state_dict()
    run_in_mode(step, ag.ones(2))
    assert list(before) == ["layers.0.weight", "layers.0.bias", "layers.1.last.weight", "layers.1.last.bias"]
    assert not any(tensor.equal(before[name]) for name, tensor in model.state_dict().items())
    assert not model.eval().layers[1]["drop"].training
    assert "(layers.1.drop): Dropout(p=0.5)" in repr(model.apply(lambda layer: None))


@pytest.mark.parametrize("size", [2, 200])
def test_state_dict_is_snapshot(run_in_mode, size):
    def step(x):
        model(x).sum().backward()
        optimizer.step()

    model = nn.Linear(size, size)
    optimizer = nn.optim.Adam(model.parameters())
    state, before = model.state_dict(), model.weight.numpy()
    run_in_mode(step, ag.ones(size))
    assert np.array_equal(state["weight"].numpy(), before)
    assert not model.weight.equal(before)
    with pytest.raises(RuntimeError, match="load_state_dict"):
        state["weight"].data.zero_()


def test_shared_parameter_is_listed_and_updated_once_and_stays_tied(run_in_mode):
    def step():
        shared.data.fill_(1)
        optimizer.zero_grad()
        (shared * shared * frozen).sum().backward()
        optimizer.step()

    shared, frozen = nn.Parameter([1.0]), nn.Parameter([1.0], requires_grad=False)
    optimizer = nn.optim.SGD([shared, frozen, shared], lr=0.25)
    run_in_mode(step)
    assert (shared.item(), frozen.item()) == (0.5, 1)

    model = PlainContainerModel()
    assert [name for name, _ in model.named_parameters()] == ["layers.0.weight", "layers.0.bias", "layers.1.last.bias"]
    copied = copy.deepcopy(model)
    copied.load_state_dict(PlainContainerModel().state_dict())
    assert copied.layers[0].weight is copied.layers[1]["last"].weight
    assert not copied.layers[0].weight.equal(model.layers[0].weight)
