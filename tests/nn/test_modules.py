"""Modules, layers, losses and optimizers."""

import sys

import pytest
import torch

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import assert_close, make_normal


def make_small_cnn(N):
    return N.Sequential(
        *(N.Conv2d(3, 17, 3, padding=1), N.BatchNorm2d(17, momentum=None), N.GELU()),
        *(N.Conv2d(17, 20, 3, padding="same"), N.Tanh(), N.MaxPool2d(2)),
        *(N.Conv2d(20, 8, (2, 3), stride=2, groups=2, bias=False), N.ELU(inplace=True), N.AvgPool2d(2, 1), N.Flatten()),
        *(N.Linear(32, 9), N.BatchNorm1d(9, affine=False), N.LeakyReLU(0.1), N.Identity(), N.SiLU(), N.Linear(9, 5)),
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"eps": 1e-6}),
        ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {"weight_decay": 0.5, "eps": 1e-6}),
    ],
)
def test_training_matches_pytorch(name, settings):
    our_model, torch_model = make_small_cnn(nn).double(), make_small_cnn(torch.nn).double()
    our_model.load_state_dict({key: value.numpy() for key, value in torch_model.state_dict().items()})
    outputs = []
    for library, N, optim, model in (ag, nn, nn.optim, our_model), (torch, torch.nn, torch.optim, torch_model):
        optimizer = getattr(optim, name)(model.parameters(), **settings)
        for step in range(5):
            x = library.tensor(make_normal(7, 3, 13, 14, seed=step))
            optimizer.zero_grad()
            N.CrossEntropyLoss()(model(x), library.arange(7) % 5).backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
        outputs.append(model.eval()(x))
    assert_close(*outputs, 1e-7)
    assert list(our_model.state_dict()) == list(torch_model.state_dict())
    for key, value in torch_model.state_dict().items():
        assert_close(our_model.state_dict()[key], value, 1e-7)


def test_second_derivatives_through_large_network_match_pytorch():
    results = []
    for library, N in (ag, nn), (torch, torch.nn):
        library.manual_seed(0)
        library.set_default_dtype(library.float64)
        try:
            model = make_small_cnn(N)
        finally:
            library.set_default_dtype(library.float32)
        x = library.tensor(make_normal(40, 3, 13, 14), requires_grad=True)
        loss = N.functional.cross_entropy(model(x), library.arange(40) % 5)
        (gradient,) = library.autograd.grad(loss, x, create_graph=True)
        results.append(
            library.autograd.grad((gradient**2).sum(), [model[0].weight, model[1].weight, model[3].weight, x])
        )
    for actual, expected in zip(*results):
        assert_close(actual, expected, 1e-7)


def test_converting_module_keeps_its_parameters_and_converts_its_buffers():
    layer = nn.BatchNorm1d(2)
    layer.register_buffer("mask", ag.ones(4).view(2, 2))
    weight = layer.weight
    layer(ag.randn(3, 2)).sum().backward()
    assert layer.double().weight is weight
    assert {t.dtype for t in (weight, weight.grad, layer.mask, layer.running_var)} == {ag.float64}
    assert layer.num_batches_tracked.dtype == ag.int64


def make_logits(row_count=2):
    return ag.ones(row_count, 3, requires_grad=True)


@pytest.mark.parametrize(
    ("invalid_call", "error", "message"),
    [
        (lambda: F.cross_entropy(make_logits(), [0, -4]), IndexError, "labels must be from 0 to 2, got -4"),
        (lambda: F.cross_entropy(make_logits(500), [3] * 500), IndexError, "3 classes, .* got 3"),
        (
            lambda: F.cross_entropy(make_logits(), [0, 1.5]),
            ValueError,
            r"integer class indices \(.*mse_loss\), got 1.5",
        ),
        (
            lambda: F.cross_entropy(make_logits(), [[0], [1]]),
            ag.ShapeError,
            r"target must have shape \(2,\), got \(2, 1\)",
        ),
        (lambda: F.cross_entropy(make_logits()[:, :1], [0, 0]), ag.ShapeError, "one class"),
        (lambda: nn.MSELoss(reduction="avg"), ValueError, "'mean', 'sum' or 'none'"),
        (lambda: nn.Linear(12, 3)(ag.ones(2, 3, 4)), ag.ShapeError, "flatten it first"),
        (lambda: nn.LeNet5()(ag.ones(2, 28, 28)), ag.ShapeError, r"unsqueeze\(1\)"),
        (lambda: nn.BatchNorm2d(3)(ag.ones(2, 4, 2, 2)), ag.ShapeError, r"\(N, 3, H, W\), got \(2, 4, 2, 2\)"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "instantiate the class"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "unpack it"),
        (lambda: nn.MLP([2, 2, 2], nn.Tanh()), TypeError, "without parentheses"),
        (lambda: nn.ConvNet((1, 2, 2), 10), ag.ShapeError, "too small"),
        (lambda: nn.Dropout(50), ValueError, "from 0 to 1"),
        (lambda: nn.optim.SGD(nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda: nn.optim.SGD([make_logits() * 2]), ValueError, "only leaf tensors"),
        (lambda: nn.optim.SGD([make_logits()], lr=-1), ValueError, "lr must be"),
        (lambda: nn.optim.Adam([make_logits()], betas=(1, 0.9)), ValueError, "betas must be"),
        (lambda: nn.optim.Adam([{"params": make_logits(), "nesterov": True}]), TypeError, "nesterov"),
        (lambda: nn.optim.LBFGS([make_logits()]).step(), TypeError, "closure"),
        (lambda: nn.LSTM(2, 3, proj_size=1), TypeError, "proj_size"),
        (lambda: nn.DataLoader([1], num_workers=-1), ValueError, "num_workers"),
        (lambda: nn.LSTM(3, 4)(ag.ones(5, 2, 3), ag.ones(1, 2, 4)), ag.ShapeError, r"a pair \(h, c\)"),
        (lambda: nn.GRU(3, 4)(ag.ones(5, 2, 4)), ag.ShapeError, r"\(steps, batch, 3\), got \(5, 2, 4\)"),
        (lambda: nn.BCEWithLogitsLoss()(make_logits(), -ag.ones(2, 3)), ValueError, "from 0 to 1, got -1"),
        (lambda: setattr(nn.Linear(1, 1), "weight", ag.ones(1, 1)), TypeError, "nn.Parameter"),
        (lambda: setattr(nn.Linear(1, 1), "weight", make_normal(1, 1)), TypeError, "got ndarray"),
        (lambda: nn.Module().register_parameter("w", ag.ones(1)), TypeError, "nn.Parameter"),
        (lambda: nn.Module().train("eval"), ValueError, "True or False"),
        (lambda: nn.optim.SGD([{"params": {make_logits()}}]), TypeError, "no order"),
        (lambda: nn.optim.SGD([{"params": make_logits(), "decoupled_weight_decay": True}]), TypeError, "decoupled"),
        (lambda: nn.optim.Adadelta([make_logits()], rho=2), ValueError, "rho must be"),
        (lambda: nn.optim.lr_scheduler.StepLR(nn.optim.SGD([make_logits()]), 0), ValueError, "step_size"),
        (lambda: nn.DataLoader([1], True), ValueError, "batch_size"),
        (lambda: nn.data.Subset([1, 2], ag.arange(2) > 0), TypeError, "not a mask"),
        (lambda: nn.data.random_split(range(7), [3.5, 4.4]), ValueError, "must be integers"),
        (lambda: nn.utils.clip_grad_norm_(make_logits(), 1, norm_type=0), ValueError, "norm_type"),
        (lambda: nn.init.trunc_normal_(make_logits(), a=1, b=0), ValueError, "a <= b"),
        (lambda: nn.GPT(3, 2, 4, 1, 1).generate([[0]], 1, temperature=-1), ValueError, "temperature"),
    ],
)
def test_invalid_call_raises(invalid_call, error, message):
    with pytest.raises(error, match=message):
        invalid_call()


def test_optimizer_updates_scalar_parameter():
    x = ag.scalar(3.0)
    optimizer = nn.optim.Adam([x], lr=0.1)
    for _ in range(300):
        optimizer.step(lambda: (optimizer.zero_grad(), ((x - 1) ** 2).backward()))
    assert x.item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSprop"])
def test_infinite_parameter_stays_infinite(name):
    logits = nn.Parameter([-ag.inf, 1.0, 2.0])
    logits.softmax(0)[1].backward()
    getattr(nn.optim, name)([logits]).step()
    assert logits[0].item() == -ag.inf


@pytest.mark.parametrize(
    "make_schedulers",
    [
        lambda S, optimizer: [S.CosineAnnealingLR(optimizer, 4, 0.01), S.StepLR(optimizer, 2, 0.5)],
        lambda S, optimizer: [S.OneCycleLR(optimizer, 1, 14), S.LambdaLR(optimizer, lambda step: 0.5)],
    ],
)
def test_chained_schedulers_match_pytorch(make_schedulers):
    def yield_learning_rates(library, optim):
        optimizer = optim.SGD([library.ones(1, requires_grad=True)], 0.1)
        chain = make_schedulers(optim.lr_scheduler, optimizer)
        for _ in range(14):
            yield optimizer.param_groups[0]["lr"]
            for part in (optimizer, *chain):
                part.step()

    assert list(yield_learning_rates(ag, nn.optim)) == pytest.approx(list(yield_learning_rates(torch, torch.optim)))


@pytest.mark.parametrize(("a", "b", "mean"), [(10, 12, 10.098), (-12, -10, -10.098), (0.5, 1, 0.7345)])
def test_truncated_normal_mean_in_both_tails(a, b, mean):
    assert nn.init.trunc_normal_(ag.empty(9999), a=a, b=b).mean().item() == pytest.approx(mean, abs=0.005)


def test_parameter_and_buffer_names_match_pytorch():
    def list_names(library, N):
        model = N.Sequential(N.BatchNorm1d(2))
        model.register_buffer("copy", N.Parameter(library.ones(2)))
        model[0].running_mean = N.Parameter(library.ones(2))
        listings = model.named_parameters("net"), model.named_buffers("net"), model.named_buffers(recurse=False)
        return [[name for name, _ in listing] for listing in listings]

    assert list_names(ag, nn) == list_names(torch, torch.nn)


def test_watch_handles_functions_in_place_layers_and_old_gradients():
    class Net(nn.Module):
        def __init__(self):
            self.a, self.b, self.act, self.c = nn.Linear(3, 4), nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 1)

        def forward(self, x):
            return self.c(self.act(self.b(F.tanh(self.a(x)))))

    model, x = Net(), ag.randn(6, 3)
    with nn.watch(model) as layers:
        for _ in range(2):
            model(x).sum().backward()
    assert [layer.name for layer in layers] == ["a", "b", "c"]
    assert layers["a"].x.equal(layers["a"].s.tanh())
    assert layers["b"].s.min() < 0
    assert layers["b"].dl_ds.equal(layers["b"].dl_dx * (layers["b"].s > 0))
    assert_close(layers["b"].dl_dw * 2, model.b.weight.grad)
    assert repr(layers).split("\n")[0].split(" | ")[-1] == "dl/db"
    assert not model.a._hooks
    assert not model.a.weight._node.hooks


def test_module_list_indexing_reflects_mutation():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.ModuleList([a, b])
    layers.note = "not a layer"
    layers.append(c)
    assert [layers[index] for index in range(len(layers))] == [a, b, c]
    delattr(layers, "0")
    layers.note, layers[0] = a, c
    assert [layers[index] for index in range(len(layers))] == list(layers) == [c, a, c]


def test_append_and_add_param_group_have_constant_cost():
    layers, optimizer, event_counts = nn.ModuleList(), nn.optim.SGD([nn.Parameter([0.0])]), []
    for _ in range(60):
        layer, events = nn.Linear(1, 1), []
        sys.settrace(trace := lambda *event, events=events: events.append(event[1]) or trace)
        optimizer.add_param_group({"params": [layers.append(layer)[-1].weight]})
        sys.settrace(None)
        event_counts.append(len(events))
    assert event_counts[59] <= event_counts[5]
    with pytest.raises(ValueError, match="two groups"):
        optimizer.add_param_group({"params": [layers[0].weight]})
    optimizer.add_param_group(optimizer.param_groups.pop(1))
