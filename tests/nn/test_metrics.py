"""The losses and accuracies that `fit` and `evaluate` report, and what `fit` leaves in the model."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import make_normal


@pytest.mark.parametrize("batch_size", [1, 7, 64])
@pytest.mark.parametrize("options", [{}, {"ignore_index": 1}, {"weight": [1.0, 5.0, 0.5]}, {"reduction": "sum"}])
def test_loss_does_not_depend_on_batch_size(options, batch_size):
    scores, labels = make_normal(40, 3), np.repeat([0, 1, options.get("ignore_index", -100), 2], 10)
    torch_options = {name: torch.tensor(x).double() if name == "weight" else x for name, x in options.items()}
    expected = torch.nn.functional.cross_entropy(torch.tensor(scores), torch.tensor(labels), **torch_options).item()
    expected /= 40 if "reduction" in options else 1
    model, loss = nn.Linear(3, 3).double(), nn.CrossEntropyLoss(**options)
    model.load_state_dict({"weight": ag.eye(3), "bias": ag.zeros(3)})
    optimizer = nn.optim.SGD(model.parameters(), 0.0)
    history = nn.fit(model, (scores, labels), loss, optimizer, 1, batch_size, (scores, labels), progress=False)
    evaluated = nn.evaluate(model, (scores, labels), loss, batch_size).loss
    assert [*history.loss, *history.validation_loss, evaluated] == pytest.approx([expected] * 3)


@pytest.mark.parametrize(("step_count", "expected"), [(4, 1), (5, None)])
def test_accuracy_with_classes_last(step_count, expected):
    labels = np.tile([1, 2, 3, 4, 0][:step_count], (3, 1))
    data = np.eye(5)[labels], labels
    assert nn.evaluate(nn.Identity(), data, lambda x, y: F.cross_entropy(x.mT, y)).accuracy == expected


def test_nan_logit_counts_as_incorrect():
    scores = np.array([[math.nan, 0], [1, 0]])
    assert nn.evaluate(nn.Identity(), nn.data.TensorDataset(scores, [0, 0])).accuracy == 0.5


def test_fit_rolls_back_final_step_that_produces_nan():
    features, model = make_normal(8, 2), nn.MLP([2, 4, 2], nn.Sigmoid)
    features[3, 1] = -math.inf
    expected = model[0].weight.tolist()
    with pytest.raises(FloatingPointError, match=r"'0\.weight' became NaN"):
        nn.fit(model, nn.data.TensorDataset(features, np.arange(8) % 2), epochs=1, progress=False)
    assert model[0].weight.tolist() == expected


def test_fit_preserves_frozen_batch_norm_statistics():
    model = nn.Sequential(nn.BatchNorm1d(1).requires_grad_(False), nn.BatchNorm1d(1), nn.Linear(1, 2)).eval()
    nn.fit(model, (np.full((8, 1), 5.0), np.arange(8) % 2), epochs=1, progress=False)
    assert [layer.running_mean.item() for layer in model[:2]] == pytest.approx([0, 0.5], abs=1e-4)


@pytest.mark.parametrize(
    ("features", "labels", "loss", "message"),
    [
        (make_normal(9, 2) * 9, [0] * 9, F.nll_loss, "LogSoftmax"),
        (np.ones((2, 2)), pd.Series(["cat", "dog"]), F.mse_loss, "text"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1]}), [0, 1], F.cross_entropy, "missing value"),
        (np.ones((1, 2)), np.full((1, 2), -2.0), F.cross_entropy, "probabilities from 0 to 1"),
        (np.ones((1, 2)), np.ones((1, 2), int), F.cross_entropy, "one-hot"),
    ],
)
def test_invalid_data_raises(features, labels, loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.fit(nn.Linear(2, 2), (features, labels), loss, epochs=1, progress=False)


def test_python_numbers_in_data_keep_their_values():
    table = pd.DataFrame({"size": [0.5, 1.5], "is_member": [True, False]})
    assert ag.tensor(table.values).tolist() == [[0.5, 1], [1.5, 0]]
    assert next(iter(nn.data.DataLoader([1_700_000_001.5]))).item() == 1_700_000_001.5


def test_augmentations_reject_channels_last_images():
    with pytest.raises(ag.ShapeError, match="channels-last"):
        nn.data.random_flip(ag.zeros(1, 8, 8, 3))
