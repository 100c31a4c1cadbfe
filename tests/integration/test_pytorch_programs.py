"""Programs written for PyTorch, run with only the import changed."""

import numpy as np
import pytest
import torch as real_torch

import autograd_core as ag
import nn
from nn import torchlike
from tests.helpers.assertions import assert_close, make_normal
from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_on_one_thread, run_python


def make_model(torch, name):
    nn, F = torch.nn, torch.nn.functional

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm, self.out = (
                nn.Embedding(9, 12),
                nn.LSTM(12, 20, 2, batch_first=True),
                nn.Linear(20, 9),
            )

        def forward(self, tokens):
            return self.out(self.lstm(self.embed(tokens))[0]).transpose(1, 2)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln1, self.qkv, self.proj, self.ln2 = (
                nn.LayerNorm(24),
                nn.Linear(24, 72, bias=False),
                nn.Linear(24, 24),
                nn.LayerNorm(24),
            )
            self.mlp = nn.Sequential(nn.Linear(24, 96), nn.GELU(), nn.Linear(96, 24))
            self.register_buffer("tril", torch.tril(torch.ones(16, 16)).view(1, 1, 16, 16))

        def forward(self, x):
            B, T, C = x.size()
            q, k, v = (t.view(B, T, 3, C // 3).transpose(1, 2) for t in self.qkv(self.ln1(x)).split(C, dim=2))
            scores = (q @ k.transpose(-2, -1) * k.size(-1) ** -0.5).masked_fill(
                self.tril[:, :, :T, :T] == 0, float("-inf")
            )
            x = x + self.proj((F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(B, T, C))
            return x + self.mlp(self.ln2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict(
                {"wte": nn.Embedding(9, 24), "wpe": nn.Embedding(16, 24), "h": nn.ModuleList([Block(), Block()])}
            )
            self.head = nn.Linear(24, 9, bias=False)
            self.parts.wte.weight = self.head.weight
            self.apply(lambda m: torch.nn.init.normal_(m.weight, std=0.1) if isinstance(m, nn.Linear) else None)

        def forward(self, tokens):
            x = self.parts.wte(tokens) + self.parts.wpe(torch.arange(tokens.size(1), device=tokens.device))
            for block in self.parts.h:
                x = block(x)
            return self.head(x).permute(0, 2, 1)

    if name == "mlp":
        return nn.Sequential(nn.Linear(20, 50), nn.ReLU(inplace=True), nn.Linear(50, 9)), torch.randn(32, 20)
    if name == "cnn":
        layers = (
            nn.Conv2d(3, 16, 3, bias=False),
            nn.BatchNorm2d(16),
            nn.Tanh(),
            nn.Conv2d(16, 16, 3),
            nn.ELU(),
            nn.AvgPool2d(2),
        )
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 9)), torch.rand(32, 3, 12, 12)
    return {"lstm": Tagger, "gpt": GPT}[name](), torch.randint(9, (16, 16))


def compute_loss_curve(torch, model_name, optimizer_name, settings):
    torch.manual_seed(3)
    model, x = make_model(torch, model_name)
    model.to(torch.device("cuda" if torch.cuda.is_available() and torch is torchlike else "cpu"))
    if optimizer_name == "LBFGS":  # it amplifies rounding error: PyTorch's float32 and float64 curves differ by 3e-3
        model, x = model.double(), x.double() if x.is_floating_point() else x
    y = torch.randint(9, (len(x),)) if x.is_floating_point() else x.roll(1, 1)
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), **settings)

    def closure():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(20)]


OPTIMIZERS = [
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.01, "initial_accumulator_value": 0.01}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.01}),
    ("RMSprop", {"lr": 1e-3}),
    ("RMSprop", {"lr": 1e-4, "momentum": 0.5, "centered": True, "weight_decay": 0.01}),
    ("Adam", {"lr": 3e-3}),
    ("Adam", {"betas": (0.5, 0.6), "amsgrad": True}),
    ("AdamW", {"weight_decay": 0.3}),
    ("LBFGS", {"lr": 0.02, "max_iter": 1, "history_size": 5}),
]


@pytest.mark.parametrize("model", ["mlp", "cnn", "lstm", "gpt"])
@pytest.mark.parametrize(("optimizer", "settings"), OPTIMIZERS)
def test_loss_curve_matches_pytorch(model, optimizer, settings):
    actual, expected = (compute_loss_curve(library, model, optimizer, settings) for library in (torchlike, real_torch))
    assert actual == pytest.approx(expected, abs=1e-6 if optimizer == "LBFGS" else 1e-3)
    assert actual[-1] < actual[0]


@pytest.mark.parametrize("line_search", [None, "strong_wolfe"])
def test_lbfgs_finds_rosenbrock_minimum(line_search):
    losses = []
    for torch in (torchlike, real_torch):
        x = torch.tensor([-1.2, 1.0], dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([x], line_search_fn=line_search)

        def closure(x=x):
            x.grad = None
            (loss := (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2).backward()
            return loss

        losses.append([optimizer.step(closure).item() for _ in range(6)])
        assert x.tolist() == pytest.approx([1, 1], abs=1e-4)
    assert line_search or losses[0] == pytest.approx(losses[1], abs=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "schedule",
    [
        "StepLR(o, 3, 0.5)",
        "MultiStepLR(o, [2, 5, 5])",
        "ExponentialLR(o, 0.9)",
        "CosineAnnealingLR(o, 5, 0.01)",
        "LambdaLR(o, [lambda n: 1 / (1 + n), lambda n: n])",
        "OneCycleLR(o, [1, 2], 12)",
        "OneCycleLR(o, 1, epochs=3, steps_per_epoch=4, pct_start=0.5, anneal_strategy='linear', cycle_momentum=False)",
    ],
)
def test_lr_schedule_matches_pytorch(schedule):
    curves = []
    for torch in (torchlike, real_torch):
        layer = torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam([{"params": [layer.weight]}, {"params": [layer.bias], "lr": 0.3}], 0.1)
        scheduler, curve = eval(schedule, vars(torch.optim.lr_scheduler) | {"o": optimizer}), []
        for _ in range(12):
            curve.append([*scheduler.get_last_lr(), optimizer.param_groups[0]["betas"][0]])
            scheduler.step()
        curves.append(np.array(curve))
    assert_close(*curves)


RESUMABLE_PROGRAM = """
import sys, autograd_core as ag, nn
ag.manual_seed(0)
data = ag.randn(200, 3, 12, 12), ag.randint(4, (200,))
model = nn.Sequential(nn.ConvNet((3, 12, 12), 9, (16, 16), batch_norm=True), nn.Dropout(), nn.Linear(9, 4))
optimizer = getattr(nn.optim, sys.argv[1])(model.parameters(), 0.01)
scheduler = nn.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3)
parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
if sys.argv[3:]:
    state = nn.load(sys.argv[3])
    for name, part in parts.items():
        part.load_state_dict(state[name])
    ag.set_rng_state(state["random"])
while scheduler.last_epoch < 3:
    nn.fit(model, data, optimizer=optimizer, scheduler=scheduler, epochs=1, batch_size=100, progress=False)
    ag.randn(1)  # leaves a cached normal sample in the generator
    state = {name: part.state_dict() for name, part in parts.items()} | {"random": ag.get_rng_state()}
    nn.save(state, f"{sys.argv[2]}{scheduler.last_epoch}")
"""


@pytest.mark.parametrize("optimizer", ["AdamW", "LBFGS"])
def test_new_process_resumes_bit_for_bit(optimizer, tmp_path):
    for arguments in (["whole"], ["resumed", "whole1"]):
        run_python("-c", RESUMABLE_PROGRAM, optimizer, *arguments, cwd=tmp_path)
    uninterrupted, resumed = (nn.load(tmp_path / name) for name in ("whole3", "resumed3"))
    assert not (tmp_path / "resumed1").exists()
    assert all(tensor.equal(resumed["model"][name]) for name, tensor in uninterrupted["model"].items())
    assert uninterrupted["random"].equal(resumed["random"])


@pytest.mark.parametrize("norm", [1, 2, float("inf")])
def test_gradient_clipping_matches_pytorch(norm):
    results = []
    for torch in (torchlike, real_torch):
        params = [torch.tensor(make_normal(*shape), requires_grad=True) for shape in [(), (3,), (100, 90)]]
        sum((p**3).sum() for p in params).backward()
        torch.nn.utils.clip_grad_value_(params[1], 0.5)
        total_norm = torch.nn.utils.clip_grad_norm_(params, 2, norm)
        torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector([p.grad for p in params]), params)
        results.append([total_norm, *params])
    for actual, expected in zip(*results):
        assert_close(actual, expected)


def test_splits_and_batchwise_augmentation():
    parts = [
        torch.utils.data.random_split(range(11), [0.5, 0.3, 0.2], torch.Generator().manual_seed(1))
        for torch in (torchlike, real_torch)
    ]
    assert [list(part.indices) for part in parts[0]] == [list(part.indices) for part in parts[1]]
    subset = nn.data.random_split(nn.data.TensorDataset(ag.arange(10) * 2), [6, 4])[1]
    assert next(iter(nn.DataLoader(subset, 4)))[0].tolist() == [2 * row for row in subset.indices]

    images = ag.arange(1.0, 7).reshape(1, 1, 2, 3).repeat(200, 1, 1, 1)
    assert {tuple(row) for row in nn.data.random_flip(images)[:, 0, 0].tolist()} == {(1, 2, 3), (3, 2, 1)}
    assert set(nn.data.random_crop(images, padding=1)[:, 0, 0, 1].tolist()) == {0, 1, 2, 3, 4, 5, 6}
    assert nn.data.normalize(images, 1, [5])[0].flatten().tolist() == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])


def test_masked_weights_and_clamped_units_are_not_updated():
    layer, mask = nn.Linear(4, 4), ag.eye(4)
    layer.weight.data *= mask
    layer.weight.register_hook(lambda g: g * mask)
    bias, optimizer = layer.bias.snapshot(), nn.optim.Adam(layer.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        hidden = layer(ag.randn(5, 4))
        hidden[:, 0] = 1
        hidden.square().sum().backward()
        optimizer.step()
    assert (layer.weight != 0).equal(mask.bool())
    assert (layer.bias == bias).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("example", "arguments", "metric", "limit"),
    [
        ("names_mlp", "{names} --steps 1500", "validation loss", 2.45),  # a bigram model reaches 2.45
        ("names_gpt", "{names} --steps 300", "validation loss", 2.45),
        ("vae", "--epochs 30", "negative ELBO", 27),
        ("physics_informed", "--steps 10", "largest error", 0.01),
        ("scipy_optimize", "", "distance to the minimum", 1e-6),
        ("mixture_density", "--steps 600", "negative log-likelihood", -0.5),
    ],
)
def test_example_reaches_target_metric(example, arguments, metric, limit, request):
    paths = {"names": request.getfixturevalue("names_path")} if "{names}" in arguments else {}
    output = run_on_one_thread(ROOT / f"examples/{example}.py", *(word.format(**paths) for word in arguments.split()))
    assert float(output.rpartition(f"{metric}: ")[2].split()[0]) < limit
