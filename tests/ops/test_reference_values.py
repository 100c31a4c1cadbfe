"""Published reference values, and the four equations of backpropagation."""

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.assertions import assert_close, make_normal


def evaluate_micrograd_example(a, b):
    c = 4 * (a + b) + 3 - a
    d = 4 * (3 * (a * b + b**3) + (a + b).relu()) + (b - a).relu()
    f = (c - d) ** 2
    return f / 2 + 10 / f


def evaluate_neuron(w0, w1, w2, x0, x1):
    return ag.sigmoid(w0 * x0 + w1 * x1 + w2)


@pytest.mark.parametrize("make_leaf", [ag.scalar, lambda value: ag.Tensor(np.array([value], float), True)])
@pytest.mark.parametrize(
    ("circuit", "inputs", "value", "gradients", "digits"),
    [
        # CS231n's notes, "Backpropagation, Intuitions"
        (lambda x, y, z: (x + y) * z, (-2, 5, -4), -12, (-4, -4, 3), 9),
        (evaluate_neuron, (2, -3, -3, -1, -2), 0.73, (-0.2, -0.39, 0.2, 0.39, -0.59), 2),
        (lambda x, y, z, w: 2 * (x * y + ag.maximum(z, w)), (3, -4, 2, -1), -20, (-8, 6, 2, 0), 9),
        (evaluate_micrograd_example, (-4, 2), 24.7041, (138.8338, 645.5773), 4),
    ],
)
def test_scalar_circuit(make_leaf, circuit, inputs, value, gradients, digits):
    leaves = [make_leaf(number) for number in inputs]
    out = circuit(*leaves)
    out.backward()
    assert round(out.item(), digits) == value
    assert tuple(round(leaf.grad.item(), digits) for leaf in leaves) == gradients


def test_matt_mazur_step_by_step_example():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), nn.Linear(2, 2), nn.Sigmoid()).double()
    weights = np.array([[[0.15, 0.2], [0.25, 0.3]], [[0.4, 0.45], [0.5, 0.55]]])
    model.load_state_dict(
        {"0.weight": weights[0], "0.bias": np.full(2, 0.35), "2.weight": weights[1], "2.bias": np.full(2, 0.6)}
    )

    def compute_loss():
        return F.mse_loss(model([0.05, 0.1]), [0.01, 0.99], reduction="sum") / 2

    assert compute_loss().item() == pytest.approx(0.298371109, abs=1e-9)
    compute_loss().backward()
    nn.optim.SGD([model[0].weight, model[2].weight], lr=0.5).step()
    expected = [0.149780716, 0.19956143, 0.24975114, 0.29950229, 0.35891648, 0.408666186, 0.511301270, 0.561370121]
    assert ag.cat([model[0].weight, model[2].weight]).flatten().tolist() == pytest.approx(expected, abs=1e-8)
    assert compute_loss().item() == pytest.approx(0.291027774, abs=1e-9)


# CS231n's 2024 assignments. Their linear weights have shape (in, out).


def make_linspace(start, end, *shape):
    return ag.tensor(np.linspace(start, end, np.prod(shape)).reshape(shape))


def assert_values(tensor, shape, values):
    assert tensor.shape == shape
    assert tensor.flatten().tolist() == pytest.approx(list(map(float, values.split())), abs=1e-8)


def test_cs231n_affine():
    out = F.linear(make_linspace(-0.1, 0.5, 2, 120), make_linspace(-0.2, 0.3, 120, 3).T, make_linspace(-0.3, 0.1, 3))
    assert_values(out, (2, 3), "1.49834967 1.70660132 1.91485297 3.25553199 3.5141327 3.77273342")


def test_cs231n_relu():
    values = "0 0 0 0 0 0 0.04545455 0.13636364 0.22727273 0.31818182 0.40909091 0.5"
    assert_values(F.relu(make_linspace(-0.5, 0.5, 3, 4)), (3, 4), values)


def test_cs231n_two_layer_net():
    w1, w2 = make_linspace(-0.7, 0.3, 5, 50), make_linspace(-0.3, 0.4, 50, 7)
    scores = (make_linspace(-5.5, 4.5, 5, 3).T @ w1 + make_linspace(-0.1, 0.9, 50)).relu() @ w2 + make_linspace(
        -0.9, 0.1, 7
    )
    values = """11.53165108 12.2917344 13.05181771 13.81190102 14.57198434 15.33206765 16.09215096
        12.05769098 12.74614105 13.43459113 14.1230412 14.81149128 15.49994135 16.18839143
        12.58373087 13.20054771 13.81736455 14.43418138 15.05099822 15.66781506 16.2846319"""
    assert_values(scores, (3, 7), values)
    loss = F.cross_entropy(scores, [0, 5, 1])
    assert_values(loss, (), "3.4702243556")
    assert_values(loss + ((w1**2).sum() + (w2**2).sum()) / 2, (), "26.5948426952")


def test_cs231n_convolution():
    out = F.conv2d(
        make_linspace(-0.1, 0.5, 2, 3, 4, 4),
        make_linspace(-0.2, 0.3, 3, 3, 4, 4),
        make_linspace(-0.1, 0.2, 3),
        stride=2,
        padding=1,
    )
    values = """-0.08759809 -0.10987781 -0.18387192 -0.2109216 0.21027089 0.21661097 0.22847626 0.23004637
        0.50813986 0.54309974 0.64082444 0.67101435 -0.98053589 -1.03143541 -1.19128892 -1.24695841
        0.69108355 0.66880383 0.59480972 0.56776003 2.36270298 2.36904306 2.38090835 2.38247847"""
    assert_values(out, (2, 3, 2, 2), values)


def backpropagate_in_numpy(ws, bs, x, target, last_is_linear):
    """Return each layer's s, x and four gradients, for half the squared error."""
    layers = []
    for w, b in zip(ws, bs):
        s = w @ x + b
        is_linear = last_is_linear and w is ws[-1]
        layer_input, x = x, s if is_linear else 1 / (1 + np.exp(-s))
        layers.append({"w": w, "input": layer_input, "s": s, "x": x, "derivative": 1 if is_linear else x * (1 - x)})
    dl_dx = x - target
    for layer in reversed(layers):
        dl_ds = dl_dx * layer["derivative"]
        layer.update(dl_dx=dl_dx, dl_ds=dl_ds, dl_dw=np.outer(dl_ds, layer["input"]), dl_db=dl_ds)
        dl_dx = layer["w"].T @ dl_ds
    return layers


@pytest.mark.parametrize("sizes", [(3, 2), (3, 5, 4, 2), (4, 3, 3, 3, 3, 3, 1), (20, 300, 400, 5)])
def test_four_backpropagation_equations(sizes):
    model = nn.MLP(sizes, activation=nn.Sigmoid).double()
    ws, bs = [layer.weight.numpy() for layer in model[::2]], [layer.bias.numpy() for layer in model[::2]]
    x0, target = make_normal(sizes[0]), make_normal(sizes[-1], seed=1)

    x, layer_tensors = ag.tensor(x0), []
    for w, b in zip(ws, bs):
        w, b = ag.tensor(w, requires_grad=True), ag.tensor(b, requires_grad=True)
        s = w @ x + b
        x = s.sigmoid()
        layer_tensors.append({"dl_ds": s, "dl_dx": x, "dl_dw": w, "dl_db": b})
    (((x - target) ** 2).sum() / 2).backward()
    for tensors, expected in zip(
        layer_tensors, backpropagate_in_numpy(ws, bs, x0, target, last_is_linear=False), strict=True
    ):
        for name, tensor in tensors.items():
            assert_close(tensor.grad, expected[name], 1e-12)

    with nn.watch(model) as layers:
        (((model(x0) - target) ** 2).sum() / 2).backward()
    for layer, expected in zip(layers, backpropagate_in_numpy(ws, bs, x0, target, last_is_linear=True), strict=True):
        for name in ("s", "x", "dl_ds", "dl_dx", "dl_dw", "dl_db"):
            assert_close(getattr(layer, name), expected[name], 1e-12)
        assert layers[layer.name] is layer
        assert_close(getattr(model, layer.name).weight.grad, expected["dl_dw"], 1e-12)


def test_std_does_not_overflow_float32():
    assert ag.tensor([1e18, -1e18] * 256).std(correction=0).item() == pytest.approx(1e18)
