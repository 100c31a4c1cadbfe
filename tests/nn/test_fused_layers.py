"""The single ops and kernels that replace a composition for eager CPU tensors, on both sides of their size limits."""

import numpy as np
import pytest
import torch
import torch.nn.functional as TF

import autograd_core as ag
import nn
from nn import functional as F
from nn.distributions import gamma
from tests.helpers.assertions import assert_close, make_normal

SMALL_IMAGES, LARGE_IMAGES = (2, 3, 7, 6), (3, 7, 23, 19)
SMALL_VOLUMES, LARGE_VOLUMES = (2, 4, 5, 5), (3, 5, 8, 9, 10)
CASES = [
    ("F.glu(x)", (5, 3, 38)),
    ("x.max(1)", (20, 5, 500)),
    ("x.min(0)[0].sum() + x.sum(1) + x.mean((0, 1))", (20, 5, 500)),
    *[
        (f"F.cross_entropy(x, x.detach()[:, :9].argmax(1), {options})", (131, 70))
        for options in ("ignore_index=3", "reduction='none'", "x.detach()[0].abs(), ignore_index=0, reduction='sum'")
    ],
    *[
        (line, shape)
        for shape in (SMALL_IMAGES, LARGE_IMAGES)
        for line in (
            "x.var((0, 2)).sum() + x.std(-1, False, True) + x.var()",
            "x.norm() + x.norm(dim=1).sum() + x.norm(dim=(1, 3), keepdim=True)",
            "x.add(x.flip(0), alpha=0.3) * x.sub(x[0], alpha=0.3)",
            "x.sub(x.flip(0), alpha=0.3)",
            "F.conv2d(x, x[:2, :, :1, :1])",
        )
    ],
    ("F.softmax(x, 1) + F.log_softmax(x, 2) + F.softmax(x, 0)", LARGE_IMAGES),
    ("F.max_pool2d(x, 3, 2, 1, (1, 2), True, True)", SMALL_IMAGES),
    ("F.max_pool2d(x, 3, 2, 1, (1, 2), True, True)", LARGE_IMAGES),
    ("F.avg_pool2d(x, 3, 2, 1, True, False) + F.avg_pool2d(x, 3, 2, 1, True)", SMALL_IMAGES),
    ("F.avg_pool2d(x, 3, 2, 1, True, False) + F.avg_pool2d(x, 3, 2, 1, True)", LARGE_IMAGES),
    *[
        (line, shape)
        for shape in (SMALL_VOLUMES, LARGE_VOLUMES)
        for line in (
            "F.max_pool3d(x, 2, 2, 1, 1, True, True)",
            "F.avg_pool3d(x, 3, 2, 1, True, False)",
            "F.adaptive_max_pool3d(x, (2, 3, 2), True)",
            "F.adaptive_max_pool3d(x, 1, True)",
            "F.pad(x, (1, 2, 0, 1, 2, -1), 'replicate')",
        )
    ],
    ("F.grid_sample(x, x[:, :2].movedim(1, 3) / 1.7, align_corners=False)", LARGE_IMAGES),
    ("F.grid_sample(x, x[:, :3].movedim(1, 4) / 1.7, 'bilinear', 'border', True)", LARGE_VOLUMES),
]


@pytest.mark.parametrize(("line", "shape"), CASES)
def test_values_indices_and_gradients_match_pytorch(line, shape):
    results = []
    for library, functional in (ag, F), (torch, TF):
        x = library.tensor(make_normal(*shape).round(1), requires_grad=True)  # rounding makes ties
        out = eval(line, {"F": functional, "x": x})
        values, *indices = out if isinstance(out, tuple) else (out,)
        values.backward(library.tensor(make_normal(*values.shape, seed=1)))
        results.append([tensor.detach().numpy() for tensor in (values, x.grad, *indices)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9, strict=True)


@pytest.mark.parametrize("shape", [SMALL_IMAGES, LARGE_IMAGES])
def test_adaptive_max_pooling_handles_nan_and_infinity(shape):
    images = make_normal(*shape).astype(np.float32)
    images[0, 0], images[1, 1, 3, 3] = -np.inf, np.nan
    expected = TF.adaptive_max_pool2d(torch.tensor(images), 4, True)
    for actual, reference in zip(F.adaptive_max_pool2d(ag.tensor(images), 4, True), expected):
        np.testing.assert_array_equal(actual.numpy(), reference.numpy())


def test_gamma_series_agrees_with_central_differences():
    random = np.random.default_rng(0)
    concentration = 10 ** random.uniform(-1, 1.5, 10_000)
    samples = random.standard_gamma(concentration)
    expected = gamma._differentiate_numerically(concentration, samples)
    np.testing.assert_allclose(gamma._compute_sample_derivative(concentration, samples), expected, rtol=1e-4)


def test_embedding_bag_rejects_indices_that_are_not_integers():
    with pytest.raises(TypeError, match="input must contain integers, not float32"):
        F.embedding_bag(ag.tensor([0.5, 1.0]), ag.ones(3, 2), ag.tensor([0]))


def test_grid_sample_accepts_nan_and_infinite_positions():
    out = F.grid_sample(ag.ones(1, 1, 2, 2), ag.tensor([[[[np.nan, 0], [np.inf, 0], [0, -np.inf], [0, 0]]]]))
    np.testing.assert_array_equal(out.numpy().ravel(), [np.nan, 0, 0, 1])


@pytest.mark.parametrize(("name", "hidden_size"), [("LSTM", 24), ("GRU", 24), ("RNN", 70), ("LSTM", 600)])
def test_recurrence_with_saved_projections_has_pytorchs_first_and_second_derivatives(name, hidden_size):
    torch.manual_seed(0)
    expected_layer, layer = (getattr(module, name)(5, hidden_size).double() for module in (torch.nn, nn))
    layer.load_state_dict({key: value.numpy() for key, value in expected_layer.state_dict().items()})
    results = []
    for library, module in (torch, expected_layer), (ag, layer):
        x = library.tensor(make_normal(3, 45, 5), requires_grad=True)
        inputs = [x, *module.parameters()]
        first = library.autograd.grad(module(x)[0].sin().sum(), inputs)
        (recorded,) = library.autograd.grad(module(x)[0].sin().sum(), x, create_graph=True)
        results.append([*first, *library.autograd.grad(recorded.square().sum(), inputs)])
    for expected, actual in zip(*results, strict=True):
        assert_close(actual, expected.numpy(), 1e-10)


@pytest.mark.parametrize("wrap", [lambda function: function, ag.compile])
def test_ignored_rows_of_large_cross_entropy_may_hold_nan(wrap):
    scores, labels = make_normal(131, 70), np.arange(131) % 9
    expected = torch.tensor(scores, requires_grad=True)
    TF.cross_entropy(expected, torch.tensor(labels), ignore_index=3).backward()
    scores[labels == 3] = np.nan
    x = ag.tensor(scores, requires_grad=True)
    wrap(lambda x, labels: F.cross_entropy(x, labels, ignore_index=3))(x, ag.tensor(labels)).backward()
    assert_close(x.grad, expected.grad.numpy())
