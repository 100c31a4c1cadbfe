"""Data loading, `fit` and the demo, and their accuracy on real images."""

import re
from collections import namedtuple

import matplotlib
import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.demo
from nn.optim.lr_scheduler import StepLR
from tests.helpers.subprocesses import run_on_one_thread

X = np.linspace(-1, 1, 20, dtype="f").reshape(10, 2)
Y = (X[:, 0] > 0).astype(int)


def test_each_sample_appears_once_per_epoch():
    loader = nn.DataLoader(nn.data.TensorDataset(X, np.arange(10)), batch_size=4, shuffle=True)
    epochs = [[rows.tolist() for _, rows in loader] for _ in range(2)]
    assert [len(rows) for rows in epochs[0]] == [4, 4, 2]
    assert sorted(np.concatenate(epochs[0])) == list(range(10))
    assert epochs[0] != epochs[1]
    assert all(x.equal(X[rows.numpy()]) for x, rows in loader)
    assert len(nn.DataLoader((X, Y), 4, drop_last=True)) == len(list(nn.DataLoader((X, Y), 4, drop_last=True))) == 2


def test_nested_samples_are_collated():
    samples = [{"x": X[n], "pair": (n, 0.5), "name": str(n)} for n in range(3)]
    (batch,) = nn.DataLoader(samples, batch_size=3)
    assert batch["x"].equal(X[:3])
    assert [part.tolist() for part in batch["pair"]] == [[0, 1, 2], [0.5] * 3]
    assert batch["name"] == ["0", "1", "2"]
    (batch,) = nn.DataLoader([namedtuple("Sample", "x y")(1, 2)] * 2, batch_size=2)
    assert batch.y.tolist() == [2, 2]
    assert nn.data.Subset(nn.data.TensorDataset(np.arange(5)), [3, 1, 2])[[0, 2]][0].tolist() == [3, 2]


def test_fit_reports_progress_and_curves(capsys):
    matplotlib.use("agg")
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = nn.optim.SGD(model.parameters(), 0.1)
    history = nn.fit(model, (X, Y), optimizer=optimizer, epochs=20, batch_size=9, validation=(X, Y))
    assert "epoch 20/20 100%" in capsys.readouterr().err
    assert history.loss[-1] < history.loss[0] / 2
    last = history.validation_loss[-1], history.validation_accuracy[-1]
    assert nn.evaluate(model, (X, Y)) == pytest.approx(last, rel=1e-6)  # validation is compiled, so rounding differs
    assert history.validation_accuracy[-1] >= 0.9
    assert [len(axes.lines) for axes in history.plot()] == [2, 2]
    assert not model.training


def test_fit_accepts_loader_and_any_loss_and_is_deterministic():
    def run_fit():
        ag.manual_seed(1)
        loader = nn.DataLoader((X, X * 2), batch_size=3, shuffle=True)
        return nn.fit(nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 2)), loader, nn.MSELoss(), progress=False)

    assert run_fit() == run_fit()
    assert (len(run_fit().loss), run_fit().accuracy) == (10, [])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": (X, Y[:5])}, ag.ShapeError, r"\(10, 2\), \(5,\)"),
        ({"data": (X, np.r_[Y[:9], 2]), "batch_size": 2}, IndexError, "labels must be from 0 to 1, got 2"),
        ({"data": (X, Y), "validation": (X[:, :1], Y)}, ag.ShapeError, r"requires 2 features"),
        ({"data": nn.DataLoader((np.r_[X[:9], [[0, np.nan]]], Y), 2)}, FloatingPointError, "NaN in the data"),
        ({"data": (X[:0], Y[:0])}, ValueError, "empty"),
        ({"data": X}, TypeError, r"pair \(x, y\)"),
        ({"data": (X, Y), "batch_size": 0}, ValueError, "batch_size"),
        ({"data": (X, Y), "optimizer": nn.optim.SGD(nn.Linear(1, 1).parameters())}, ValueError, "none of this model"),
        ({"data": (X, Y), "scheduler": StepLR(nn.optim.SGD([ag.scalar(1)]), 1)}, ValueError, "another optimizer"),
        ({"data": (X, Y), "loss": lambda out, y: out.sum() / 0}, FloatingPointError, "learning rate"),
    ],
)
def test_fit_rejects_invalid_input_and_preserves_model(arguments, error, message):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    before = model.state_dict()
    with pytest.raises(error, match=message):
        nn.fit(model, progress=False, **arguments)
    assert all(tensor.equal(before[name]) for name, tensor in model.state_dict().items())


def test_invalid_input_to_lazy_model_raises():
    with pytest.raises(IndexError, match="labels must be from 0 to 2, got 7"):
        nn.fit(nn.LazyLinear(3), (X, Y * 7), progress=False)


def test_accuracy_excludes_ignored_labels_and_requires_integer_labels():
    scores = ag.tensor([[1.0, 0], [0, 1], [0, 1], [1, 0]])
    assert nn.evaluate(nn.Identity(), (scores, [0, 0, 1, 1]), nn.CrossEntropyLoss(ignore_index=0)).accuracy == 0.5
    assert nn.evaluate(nn.Identity(), (scores, [0, 1, 1, 1]), nn.CrossEntropyLoss(ignore_index=0)).accuracy == 2 / 3
    assert nn.evaluate(nn.Identity(), (scores, [0.0, 1, 1, 1])).accuracy == 0.75
    assert nn.evaluate(nn.Identity(), (scores, [0, 1, 1, 0.5]), lambda out, y: out.mean(), 2).accuracy is None


def test_compiled_validation_tracks_weights_and_mode():
    def run_fit(compile):
        ag.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
        return nn.fit(model, (X, Y), epochs=4, validation=(X, Y), progress=False, compile=compile).validation_loss

    assert run_fit(True) == pytest.approx(run_fit(False), rel=1e-4)


def test_demo_learns_digits():
    assert nn.demo.main([]) >= 0.97


def test_demo_reports_missing_dataset(tmp_path, capsys):
    with pytest.raises(SystemExit):
        nn.demo.main(["--data", "mnist", "--path", str(tmp_path)])
    assert "lacks mnist's train-images" in capsys.readouterr().err


def run_demo(data, path, model, *options):
    """Return the test accuracy."""
    stdout = run_on_one_thread("-m", "nn.demo", "--data", data, "--path", path, "--model", model, *options)
    return float(re.search(r"test accuracy: (.*)%", stdout)[1]) / 100


# The targets are from Fashion-MNIST's README, and from PyTorch on the same CIFAR-10 sample.


@pytest.mark.parametrize(("model", "target"), [("mlp", 0.88), ("cnn", 0.91)])
def test_fashion_mnist(fashion_path, model, target):
    assert run_demo("fashion-mnist", fashion_path, model) >= target


@pytest.mark.parametrize(("model", "expected"), [("linear", 0.37), ("two-layer", 0.46)])
def test_cifar_sample(cifar_path, model, expected):
    accuracy = run_demo("cifar-10", cifar_path, model, "--lr", "3e-4")
    assert accuracy == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("model", ["lenet", "vgg"])
def test_other_models_learn(cifar_path, model):
    assert run_demo("cifar-10", cifar_path, model, "--epochs", "1") > 0.2
