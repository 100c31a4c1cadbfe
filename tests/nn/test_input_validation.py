"""Layers, losses and optimizers reject invalid input and convert valid input, in every execution mode."""

import functools

import numpy as np
import pandas as pd
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import is_unchanged


@pytest.mark.parametrize(
    "loss",
    [
        *(F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.kl_div, nn.BCELoss(), nn.BCEWithLogitsLoss()),
        functools.partial(F.gaussian_nll_loss, var=1.0),
    ],
)
def test_pointwise_loss_does_not_broadcast(run_in_mode, loss):
    with pytest.raises(ag.ShapeError, match=r"\(4, 1\).*\(4,\).*target\.reshape\(\(4, 1\)\)"):
        run_in_mode(loss, ag.ones(4, 1), ag.ones(4))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda s, y: F.cross_entropy(s.softmax(1), y), "pass the logits"),
        (lambda s, y: F.cross_entropy(s.softmax(1).view(-1, 3), y), "pass the logits"),
        (lambda s, y: F.cross_entropy(s.softmax(1)[y >= 0], y), "pass the logits"),
        (lambda s, y: F.nll_loss(s.softmax(1), y), "use log_softmax"),
        (lambda s, y: F.binary_cross_entropy_with_logits(s.sigmoid(), ag.ones(2, 3)), "pass the logits"),
    ],
)
def test_probabilities_passed_as_logits_raise(run_in_mode, invalid_call, message):
    with pytest.raises(ValueError, match=message):
        run_in_mode(invalid_call, ag.ones(2, 3, requires_grad=True), ag.tensor([0, 1]))


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("label", [-4, 3, 2**40])
@pytest.mark.parametrize(
    "operation",
    [
        *(F.cross_entropy, F.nll_loss, F.multi_margin_loss),
        lambda x, y: F.embedding(y, x.T),
        lambda x, y: x.gather(1, y[:, None]),
        lambda x, y: x.T[y],
        lambda x, y: F.one_hot(y, 3),
    ],
)
def test_out_of_range_label_or_index_raises(run_in_mode, operation, label, size):
    with pytest.raises(IndexError, match=r"-4|\b3\b|1\.09951e\+12|1099511627776"):
        run_in_mode(operation, ag.ones(size, 3, requires_grad=True), ag.tensor([0] * (size - 1) + [label]))


def test_batch_norm_rejects_single_value_and_preserves_statistics(run_in_mode):
    layer = nn.BatchNorm1d(3)
    before = layer.state_dict()
    with pytest.raises(ag.ShapeError, match="more than one value per channel"):
        run_in_mode(layer, ag.ones(1, 3))
    assert is_unchanged(layer, before)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (nn.LeNet5, (2, 1, 8, 8), r"layer '3'.*\(5, 5\).*\(2, 6, 4, 4\).*reduce kernel_size"),
        (lambda: nn.Sequential(nn.LeNet5()), (2, 28, 28, 1), r"layer '0.0', Conv2d.*\(6, 1, 5, 5\).*28, 1\).*permute"),
        (lambda: nn.MLP([4, 3]), (2, 5), r"layer '0', Linear\(4, 3\).*\(3, 4\).*\(2, 5\).*in_features"),
    ],
)
def test_wrong_shape_names_layer_and_both_shapes(run_in_mode, model, shape, message):
    with pytest.raises(ag.ShapeError, match=message):
        run_in_mode(model(), ag.ones(shape))


def test_optimizer_rejects_empty_parameters():
    exhausted = nn.Linear(1, 1).parameters()
    list(exhausted)
    for parameters in ([], exhausted, [{"params": exhausted}]):
        with pytest.raises(ValueError, match="already used"):
            nn.optim.SGD(parameters)


@ag.no_grad
def test_input_dtypes_and_containers_give_same_loss(run_in_mode):
    model, x, y = nn.MLP([3, 4, 3]), np.arange(12).reshape(4, 3), np.array([0, 2, 1, 2])
    expected = F.cross_entropy(model(x.astype("f")), y)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1] * 1.0, "c": pd.array(x[:, 2], "Int64")})
    for inputs in (x.astype(float), x.astype("u1"), x.astype(">f4"), x.tolist(), pd.DataFrame(x), table):
        for labels in (y.astype("i4"), y.astype("u1"), y.astype(float), y.tolist(), pd.Series(y)):
            loss = run_in_mode(lambda x, y: F.cross_entropy(model(x), y), inputs, labels)
            assert loss.dtype == ag.float32
            assert loss.item() == pytest.approx(expected.item())


@pytest.mark.parametrize("layer", [nn.RNN, nn.RNNCell])
def test_rnn_rejects_a_cell_type_as_nonlinearity(layer):
    with pytest.raises(ValueError, match="nonlinearity must be 'tanh' or 'relu', got 'gru'"):
        layer(2, 3, nonlinearity="gru")
