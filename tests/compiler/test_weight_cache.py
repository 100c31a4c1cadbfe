"""An inference program keeps prepared weights between calls, and notices every kind of write."""

import pytest

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close


def make_model():
    """One layer for each way of preparing weights: direct, Winograd, tap-major, transposed, dense and a product."""
    layers = [nn.Conv2d(3, 17, 3), nn.Conv2d(17, 150, 3, padding=1), nn.Conv2d(150, 19, 3, 3)]
    layers += [nn.ConvTranspose2d(19, 9, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Conv2d(9, 70, 3, padding=1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(70, 600), nn.Tanh(), nn.Linear(600, 5)).double()


@pytest.mark.parametrize(
    "write",
    [
        "pass",
        "for p in ps: p.mul_(0.9)",
        "for p in ps: p.data[0] += 1",
        "for p in ps: p.data = p * 0.9",
        "for p in ps: p.view(-1)[1] = n",
        "for p in ps: p.detach().numpy()[0] = n",
        "arrays = arrays or [p.detach().numpy() for p in ps]\nfor array in arrays: array *= 0.9",
        "for p in ps: p.grad = ag.ones_like(p)\nnn.optim.SGD(ps, 0.01).step()",
        "model.load_state_dict({name: p * 0.9 for name, p in model.state_dict().items()})",
    ],
)
@ag.no_grad()
def test_write_reaches_the_next_call(write):
    model = make_model()
    compiled, scope = ag.compile(model), {"ag": ag, "nn": nn, "model": model, "ps": [*model.parameters()], "arrays": []}
    for n, batch_size in enumerate([2, 2, 2, 2, 3, 2, 3]):
        x = ag.randn(batch_size, 3, 13, 11, dtype=ag.float64)
        assert_close(compiled(x), model(x), 1e-9)
        scope["n"] = n
        exec(write, scope)
    assert compiled.report().replayed == 7


@ag.no_grad()
def test_weights_are_prepared_once(monkeypatch):
    compiled, x = ag.compile(make_model()), ag.randn(2, 3, 13, 11, dtype=ag.float64)
    expected = compiled(x)
    assert "transform_filters" not in compiled.report().passes["lower"]
    monkeypatch.setattr(compiled.__call__._pipeline._cpu_backend.weight_cache._prologue, "run", None)
    assert (compiled(x).equal(expected), compiled.report().replayed) == (True, 2)


def make_normalized_model():
    """Batch norm after a direct, a Winograd and a depthwise convolution, with a padded pool between."""
    convolutions = nn.Conv2d(3, 17, 3), nn.Conv2d(17, 19, 3, bias=False), nn.Conv2d(19, 19, 3, padding=1, groups=19)
    model = nn.Sequential()
    for conv in convolutions:
        model.extend([conv, norm := nn.BatchNorm2d(conv.out_channels), nn.Tanh()])
        for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            nn.init.uniform_(values, 0.5, 2)
    return model.append(nn.MaxPool2d((3, 4), 2, (1, 2))).double().eval()


@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.weight", "4.bias", "4.running_var", "7.running_mean"])
@ag.no_grad()
def test_folded_batch_norm_follows_writes(name):
    model, x = make_normalized_model(), ag.randn(2, 3, 15, 16, dtype=ag.float64)
    compiled, tensors = ag.compile(model), dict([*model.named_parameters(), *model.named_buffers()])
    for _ in range(3):
        assert_close(compiled(x), model(x), 1e-9)
        tensors[name].mul_(1.5)
    launches = [line for line in compiled.report().passes["lower"].splitlines() if line.startswith("native")]
    assert not [line for line in launches if line.split()[1] in ("normalize", "pad") or "fold" in line]
    assert (compiled.report().replayed, compiled.report().programs) == (3, 1)


@ag.no_grad()
def test_batch_norm_is_not_folded_into_a_result():
    conv, norm = make_normalized_model()[:2]
    x = ag.randn(2, 3, 5, 5, dtype=ag.float64)
    for actual, expected in zip(ag.compile(lambda x: (y := conv(x), norm(y)))(x), (conv(x), norm(conv(x)))):
        assert_close(actual, expected, 1e-9)


def test_strided_convolution_of_tiny_image_matches_eager():
    layer, x = nn.Conv2d(24, 40, 3, 2, 1), ag.randn(1, 24, 2, 2)
    with ag.no_grad():
        assert_close(ag.compile(layer)(x), layer(x), 1e-5)
