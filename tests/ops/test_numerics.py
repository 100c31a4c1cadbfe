"""Derivatives at singular points, NaN propagation and precision: the guarantees in docs/guarantees.md.

Each computation runs in every execution mode, and most at several sizes, since the size selects the code path.
"""

import math

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import assert_close, make_leaf, make_normal
from tests.helpers.execution_modes import add_gradient_output, compute_gradient, parametrize_sizes


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda x: x[:, [0, 0]], [1.0, 2.0], [2, 0]),
        (lambda x: x.prod(1), [0.0, 2.0, 3.0], [6, 0, 0]),
        (lambda x: x.prod(1), [0.0, 0.0, 3.0], [0, 0, 0]),
        (lambda x: x.cumprod(1), [2.0, 0.0, 3.0], [1, 8, 0]),
        (lambda x: ag.ones(2).add(1, alpha=x), [1.0], [2]),
        (lambda x: x**0, [0.0, 0.0], [0, 0]),
        (lambda x: x ** ag.zeros(1), [0.0, 0.0], [0, 0]),
        (lambda x: 0**x, [2.0], [0]),
        (lambda x: x.norm(dim=1) ** 2, [0.0, 0.0], [0, 0]),
        (lambda x: x.std(1), [1.0, 1.0], [0, 0]),
        (lambda x: x.max() * len(x), [1.0, 1.0], [0.5, 0.5]),
        (lambda x: x.max(1).values, [1.0, 1.0], [1, 0]),
        (lambda x: ag.maximum(x, x), [1.0, 1.0], [1, 1]),
        (lambda x: ag.maximum(x, ag.ones(())), [1.0, 2.0], [0.5, 1]),
        (lambda x: F.max_pool1d(x[None], 2), [1.0, 1.0], [1, 0]),
        (lambda x: x.relu() + x.abs() + x.floor(), [0.0, 0.0], [0, 0]),
        (lambda x: F.leaky_relu(x, 0.25), [0.0, 0.0], [0.25, 0.25]),
        (lambda x: x.clamp(0, 1), [0.0, 1.0], [1, 1]),
        (lambda x: x.relu().sqrt(), [-1.0, 4.0], [0, 0.25]),
        (ag.sigmoid, [-1000.0, 1000.0], [0, 0]),
        (ag.tanh, [1000.0, -1000.0], [0, 0]),
        (F.softplus, [1000.0, -1000.0, 0.0], [1, 0, 0.5]),
        (lambda x: x.logsumexp(1), [0.0, -math.inf], [1, 0]),
        (lambda x: x.logsumexp(1), [-1e9, -1e9], [0.5, 0.5]),
        (lambda x: x[:, 0].logaddexp(x[:, 1]), [-1e9, -1e9], [0.5, 0.5]),
        (lambda x: x[:, 0].logaddexp(x[:, 1]), [0.0, -math.inf], [1, 0]),
    ],
)
def test_gradient_at_singular_or_extreme_point(run_in_mode, function, point, expected, size):
    assert compute_gradient(run_in_mode, function, [point] * size)[-1] == expected


def test_write_with_duplicate_indices_raises(run_in_mode):
    def write_duplicates(v):
        out = ag.zeros(2)
        out[[0, 0]] = v
        return out

    with pytest.raises(IndexError, match="twice"):
        run_in_mode(write_duplicates, make_leaf([1.0, 2.0]))


def test_negative_axes_permute_like_positive_ones(run_in_mode):
    x, weights = make_normal(2, 3, 4), make_normal(2, 4, 3)
    out, gradient = run_in_mode(add_gradient_output(lambda x: x.permute(0, -1, 1) * weights), make_leaf(x))
    assert_close(out, x.transpose(0, 2, 1) * weights)
    assert_close(gradient, weights.transpose(0, 2, 1))


def add_masked_sqrt(x):
    roots = (-x).sqrt()
    roots[x >= 0] = 0
    return x + roots


@parametrize_sizes
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ag.where(x >= 0, x, (-x).sqrt()),
        lambda x: ag.where(x < 0, (-x).log() * 2 + 1 / (x - 1), x),
        lambda x: ag.where(x >= 0, x, (-x).sqrt().flip(0)[:, None].sum(1).flip(0)),
        lambda x: ag.where(x >= 0, x, ag.where(x > -9, (-x).sqrt(), x.log())),
        lambda x: ag.where(x >= 0, x, ag.stack([(-x).sqrt(), x])[0]),
        lambda x: ag.where(x >= 0, x, ((-x).sqrt()[:, None] @ ag.ones(1, 3)).logsumexp(1)),
        lambda x: (-x).sqrt().masked_fill(x > 0, 0) + x,
        lambda x: ag.cat([(-x).sqrt()[x < 0], x]),
        add_masked_sqrt,
    ],
)
def test_unselected_branch_contributes_no_gradient(run_in_mode, function, size):
    def compute_two_derivatives(x):
        (gradient,) = ag.autograd.grad((function(x) ** 2).sum(), x, create_graph=True)
        return gradient.detach().clone(), ag.autograd.grad(gradient.sum(), x)[0]

    assert compute_gradient(run_in_mode, function, [1.0, -4.0] * size)[0] == 1
    assert [d[0].item() for d in run_in_mode(compute_two_derivatives, make_leaf([1.0, -4.0] * size))] == [2, 2]


def test_unselected_scalar_or_matmul_contributes_no_gradient(run_in_mode):
    assert run_in_mode(add_gradient_output(lambda x: ag.where(x >= 0, x, (-x).sqrt())), ag.scalar(1.0))[1].item() == 1
    assert compute_gradient(run_in_mode, lambda x: ag.where(x.sum() > 0, x, (-x).sqrt() @ x), [[1.0]]) == [[1]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ag.where(x > 0, (-x).sqrt(), x),
        lambda x: ag.where(x > 0, 0 * (-x).sqrt(), x),
        lambda x: ag.where(x > 0, x, root := (-x).sqrt()) + root,
        lambda x: (-x).sqrt()[x > 0],
        lambda x: ag.where(x > 0, ag.stack([x, (-x).sqrt()], 1) @ ag.tensor([1.0, 0.0]), x),
    ],
)
def test_selected_nan_propagates_to_gradient(run_in_mode, function):
    assert math.isnan(compute_gradient(run_in_mode, function, [1.0])[0])


@parametrize_sizes
def test_activations_at_extreme_inputs(run_in_mode, size):
    def evaluate_at(function, value):
        return run_in_mode(function, ag.full((size,), value))[-1].item()

    assert (evaluate_at(ag.sigmoid, -1000.0), evaluate_at(ag.tanh, 1000.0), evaluate_at(F.softplus, 1000.0)) == (
        0,
        1,
        1000,
    )
    rows = ag.tensor([[-math.inf, -math.inf], [0, -math.inf]] * size)
    assert run_in_mode(lambda x: x.logsumexp(1), rows)[-2:].tolist() == [-math.inf, 0]


@pytest.mark.parametrize("size", [1, 5000])
@ag.no_grad
def test_normalization_preserves_small_variance(run_in_mode, size):
    x = ag.tensor(np.tile(10000 + np.arange(4, dtype="f"), (size, 1)))
    for layer, shape in (nn.LayerNorm(4), (-1, 4)), (nn.BatchNorm1d(1), (-1, 1)), (nn.GroupNorm(1, 4), (-1, 4)):
        out = run_in_mode(layer, x.reshape(shape)).flatten()
        assert out[:4].tolist() == pytest.approx([-1.342, -0.447, 0.447, 1.342], abs=1e-3)


@pytest.mark.parametrize("divisor", [10, np.float64(10), ag.tensor(10), np.array([10]), np.int64(10)])
def test_float32_stays_float32(run_in_mode, divisor):
    loss, gradient = run_in_mode(add_gradient_output(lambda x: x.sum() / divisor), make_leaf([1.0, 2.0]))
    assert loss.dtype == gradient.dtype == ag.float32


@pytest.mark.parametrize(("shape", "dim"), [((2**25,), 0), ((2**24, 2), 0), ((2, 2**24), 1), ((2, 2**22, 4), 1)])
def test_mean_of_many_elements_is_accurate(run_in_mode, shape, dim):
    np.testing.assert_allclose(run_in_mode(lambda x: x.mean(dim), ag.full(shape, 0.1)).numpy(), 0.1, rtol=1e-6)


def test_second_derivatives_of_layers_match_central_differences(run_in_mode):
    """test_ops.py does this for each op, and test_layers.py compares each layer with PyTorch."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Conv2d(16, 16, 3, padding=1), nn.MaxPool2d(2)),
        *(nn.GroupNorm(2, 16), nn.Flatten(), nn.Linear(400, 9), nn.LayerNorm(9), nn.Tanh(), nn.Linear(9, 4)),
    ).double()

    def compute_input_gradient(x, create_graph=False):
        return ag.autograd.grad(F.cross_entropy(model(x), ag.arange(8) % 4), x, create_graph=create_graph)[0]

    x, v = make_normal(8, 3, 12, 12), make_normal(8, 3, 12, 12, seed=1)
    curvature = run_in_mode(lambda x: ag.autograd.grad((compute_input_gradient(x, True) * v).sum(), x)[0], make_leaf(x))
    assert_close(
        curvature,
        (compute_input_gradient(make_leaf(x + 1e-7 * v)) - compute_input_gradient(make_leaf(x - 1e-7 * v))) / 2e-7,
        1e-6,
    )


@parametrize_sizes
def test_binary_cross_entropy_at_zero_logit(run_in_mode, size):
    loss, gradient = run_in_mode(
        add_gradient_output(nn.BCEWithLogitsLoss()), ag.zeros(size, requires_grad=True), ag.zeros(size)
    )
    assert (loss.item(), gradient[-1].item() * size) == pytest.approx((math.log(2), 0.5))


@parametrize_sizes
def test_ignoring_every_label_gives_zero(run_in_mode, size):
    scores, labels = ag.randn(size, 3, requires_grad=True), ag.full((size,), -100)
    loss, gradient = run_in_mode(add_gradient_output(F.cross_entropy), scores, labels)
    assert (loss.item(), gradient.abs().sum().item()) == (0, 0)


@pytest.mark.parametrize("size", [1, 5000])
def test_nan_propagates_through_max_and_activations(run_in_mode, size):
    x = ag.tensor([[[0, math.nan], [math.nan, 0]] * size])
    for function in (lambda x: F.max_pool1d(x, 2), lambda x: x.amax(2), lambda x: x.max(2).values):
        assert run_in_mode(function, x).isnan().all()
    for function in (ag.relu, F.leaky_relu, F.elu, lambda x: x.clamp(-1, 1), lambda x: x.maximum(0), F.dropout):
        assert run_in_mode(function, x).isnan().equal(x.isnan())


@pytest.mark.parametrize("width", [7, 400])
@pytest.mark.parametrize(
    "resize", [lambda F, x: F.interpolate(x, (10, 16), mode="bilinear"), lambda F, x: F.adaptive_avg_pool2d(x, (4, 3))]
)
def test_resizing_keeps_nan_within_its_window(run_in_mode, resize, width):
    x = make_normal(2, 2, 9, width)
    x[0, 1, 4, round(width * 0.53)] = math.nan
    expected = resize(torch.nn.functional, torch.tensor(x))
    assert_close(run_in_mode(lambda x: resize(F, x), ag.tensor(x)), expected)


@ag.no_grad
def test_same_padding_keeps_size(run_in_mode):
    layer, x = nn.Conv2d(2, 3, (3, 5), padding="same", dilation=(2, 3)), make_normal(1, 2, 28, 31).astype("f")
    weights = [torch.tensor(p.numpy()) for p in layer.parameters()]
    out = run_in_mode(layer, ag.tensor(x))
    assert out.shape == (1, 3, 28, 31)
    assert_close(out, torch.conv2d(torch.tensor(x), *weights, padding="same", dilation=(2, 3)))


@pytest.mark.parametrize(
    "change_layout",
    [
        lambda x: x[:, :, ::2, 1:],
        lambda x: x.mT,
        lambda x: np.flip(x, (1, 3)),
        lambda x: np.broadcast_to(x[:1], x.shape),
    ],
)
@ag.no_grad
def test_convolution_accepts_any_layout(run_in_mode, change_layout):
    layer, x = nn.Conv2d(16, 16, 3), make_normal(4, 16, 20, 18).astype("f")
    expected = layer(np.ascontiguousarray(change_layout(x)))
    assert_close(run_in_mode(layer, change_layout(x)), expected)
    assert_close(run_in_mode(lambda x: layer(change_layout(x)), ag.tensor(x)), expected)


@pytest.mark.parametrize("size", [100, 10_000])
def test_huge_gradients_are_clipped_and_not_zeroed(run_in_mode, size):
    def step(p):
        p.grad = None
        (p * 1e20).sum().backward()
        return nn.utils.clip_grad_norm_(p, 1)

    p = ag.zeros(size, requires_grad=True)
    assert run_in_mode(step, p).item() == pytest.approx(1e20 * size**0.5)
    assert p.grad.tolist() == pytest.approx([size**-0.5] * size)


@pytest.mark.parametrize("column", [[0.1] * 100, [0.1] * 256, [6e4, 6e4, -6e4]])
def test_float16_sum_over_an_outer_dim_rounds_once(column):
    x = np.array([column, column], np.float16).T.copy()
    expected = x.sum(0, np.float64).astype(np.float16)
    np.testing.assert_array_equal(ag.tensor(x).sum(0).numpy(), expected)


def test_float16_cumsum_and_its_gradient_round_once():
    values = np.full(1000, 0.1, np.float16)
    expected = values.cumsum(dtype=np.float64).astype(np.float16)
    x = ag.tensor(values, requires_grad=True)
    sums = x.cumsum(0)
    sums.backward(ag.tensor(values))
    np.testing.assert_array_equal(sums.detach().numpy(), expected)
    np.testing.assert_array_equal(x.grad.numpy(), expected[::-1])
