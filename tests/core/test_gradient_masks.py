"""Gradient masks: NaN in elements that no selected output depends on must not change any gradient."""

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import assert_close, make_normal

IMAGES = (2, 4, 5, 6)
CASES = {
    "matrices": (ag.matmul, (3, 4), (4, 5)),
    "batches": (ag.matmul, (2, 1, 3, 2), (3, 2, 4)),
    "matrix, vector": (ag.matmul, (2, 3, 4), (4,)),
    "vector, matrix": (ag.matmul, (4,), (2, 4, 3)),
    "vectors": (ag.matmul, (3,), (3,)),
    "einsum": (lambda a, b: ag.einsum("ibk,bjk->bij", a, b), (3, 2, 2), (2, 4, 2)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2)), IMAGES, (3, 4, 2, 2), (3,)),
    "groups": (lambda x, w: F.conv2d(x, w, groups=2), IMAGES, (6, 2, 3, 2)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, groups=2), (2, 4, 2, 3), (4, 2, 3, 2), (4,)),
    "max_pool2d": (lambda x: F.max_pool2d(x, 2, padding=1), IMAGES),
    "max_pool3d": (lambda x: F.max_pool3d(x, 2), IMAGES),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 2), IMAGES),
    "glu": (F.glu, (3, 6)),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 2), IMAGES),
    "interpolate": (lambda x: F.interpolate(x, (3, 8), mode="bilinear"), (1, 2, 5, 6)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), (4, 5), (5,), (5,)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (3,), w, b), (2, 4, 3), (3,), (3,)),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(0) + x.logsumexp(0) + x.amax(0) + x.std(0), (3, 6)),
    "variance and norm": (lambda x: x.var(0) + x.norm(dim=0) + x.std(0, keepdim=True), (7, 6)),
    "cross_entropy": (lambda x: F.cross_entropy(x, [0, 2, 1, 1], reduction="none"), (4, 3)),
    "routes": (lambda x, y: ag.cat([x.flip(0), y.expand(3, 2)], 1)[[0, 2]].cumsum(1).T, (3, 2), (2,)),
    "network": (
        lambda x, w, v: F.linear(F.max_pool2d(F.conv2d(x, w).tanh(), 2).flatten(1), v).log_softmax(1),
        *((5, 1, 5, 5), (2, 1, 2, 2), (2, 8)),
    ),
}


def zero_unselected(y, mask):
    y = y.clone()
    y[~mask] = 0
    return y


SELECTORS = [lambda y, mask: ag.where(mask, y, 0), lambda y, mask: y[mask], zero_unselected]


def compute_gradients(loss, arrays, order):
    leaves = [ag.tensor(array, requires_grad=True) for array in arrays]
    gradients = ag.autograd.grad(loss(*leaves), leaves, create_graph=order > 1)
    return gradients if order == 1 else ag.autograd.grad(sum((g * g).sum() for g in gradients), leaves)


@pytest.mark.parametrize("name", CASES)
def test_nan_in_unselected_elements_does_not_change_gradients(name):
    function, *shapes = CASES[name]
    clean, nan_count = [abs(make_normal(*shape, seed=position)) + 0.1 for position, shape in enumerate(shapes)], 0

    def compute_output(*xs):
        return function(*[ag.sqrt(x) for x in xs])  # the derivative is NaN at a negative input

    for seed, select in enumerate(SELECTORS * 2):
        shape = compute_output(*clean).shape
        mask = np.asarray(np.random.default_rng(seed).random(shape) < min(seed / 2 / np.prod(shape), 0.3))
        corrupted = [array.copy() for array in clean]
        for array in corrupted:
            for index in np.ndindex(array.shape):
                array[index] *= -1
                array[index] *= -1 if np.isnan(compute_output(*corrupted).numpy()[mask]).any() else 1
        nan_count += mask.any() * sum((array < 0).sum() for array in corrupted)
        for order in (1, 2):
            expected = compute_gradients(lambda *xs: (compute_output(*xs) * mask).exp().sum(), clean, order)  # noqa: B023
            actual = compute_gradients(lambda *xs: select(compute_output(*xs), mask).exp().sum(), corrupted, order)  # noqa: B023
            for a, b in zip(actual, expected):
                assert_close(a, b)
    assert nan_count or name == "vectors"


@pytest.mark.parametrize("model", [lambda: nn.MLP([300, 80, 3]), lambda: nn.ConvNet((3, 10, 10), 3, (16, 32))])
def test_samples_with_nan_can_be_masked_out_of_loss(model):
    model, x, y = model(), ag.randn(64, 3, 10, 10), ag.randint(3, (64,))
    x = x.flatten(1) if isinstance(model, nn.MLP) else x
    is_complete = ag.arange(64) % 5 > 0
    expected = ag.autograd.grad(F.cross_entropy(model(x[is_complete]), y[is_complete]), list(model.parameters()))
    x[~is_complete, 1] = ag.nan
    for loss in (
        F.cross_entropy(model(x), y.masked_fill(~is_complete, -100)),
        F.cross_entropy(model(x)[is_complete], y[is_complete]),
    ):
        for a, b in zip(ag.autograd.grad(loss, list(model.parameters())), expected):
            assert_close(a, b)


def test_masks_propagate_through_rows_of_large_tensor():
    x = ag.tensor(np.tile([[4.0], [-1.0], [9.0]], (1, 3000)), requires_grad=True)
    roots = x.sqrt()
    rows = ag.stack([roots[0], roots[1], roots[0]])
    rows[rows > 0].sum().backward()
    assert x.grad[:, 0].tolist() == [0.5, 0, 0]


def test_hook_can_add_gradient_to_unselected_elements():
    for create_graph in (False, True):
        x = ag.tensor([1.0, -1.0], requires_grad=True)
        y = x * 3
        y.register_hook(lambda g: g + 1)
        assert ag.autograd.grad(y[x > 0].sum(), x, create_graph=create_graph)[0].tolist() == [6, 3]


def test_unselected_custom_function_or_inverse_contributes_no_gradient():
    x = ag.tensor([[1.0]], requires_grad=True)
    for branch in (ag.linalg.inv, lambda root: ag.checkpoint(ag.exp, root)):
        assert ag.autograd.grad(ag.where(x > 0, x, branch((-x).sqrt())), x)[0].item() == 1
