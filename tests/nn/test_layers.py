"""Every layer and loss against PyTorch: the same constructor and call, then the outputs and all gradients."""

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from nn import torchlike
from tests.cases.layers import LAYER_INPUTS, LAYER_LINES, LAYER_TABLE
from tests.helpers.assertions import assert_close, assert_matches_torch, make_normal
from tests.helpers.torch_checks import check_layer_matches_pytorch


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("line", LAYER_LINES)
def test_layer_matches_pytorch(line):
    check_layer_matches_pytorch(line)


def test_table_covers_every_layer():
    tested_separately = "CTCLoss Maxout SVMLoss ParameterList ParameterDict ModuleDict ModuleList Module "
    tested_separately += "Hardsigmoid MLP ConvNet LeNet5 ResNet18 GPT"
    layers = [name for name, value in vars(nn).items() if isinstance(value, type) and issubclass(value, nn.Module)]
    assert [
        n for n in layers if f"{n}(" not in LAYER_TABLE and n not in tested_separately.split() and "Lazy" not in n
    ] == []


def test_maxout_and_svm_loss():
    layer, x = nn.Maxout(4, 3, pieces=2), LAYER_INPUTS["x"]
    assert_close(layer(x), (x @ layer.weight.numpy().T + layer.bias.numpy()).reshape(3, 3, 2).max(2))
    # CS231n's lecture: the scores of a cat, a car and a frog.
    scores = [[3.2, 5.1, -1.7], [1.3, 4.9, 2.0], [2.2, 2.5, -3.1]]
    assert nn.SVMLoss(reduction="none")(scores, [0, 1, 2]).tolist() == pytest.approx([2.9, 0, 12.9])


def test_lazy_layers_materialize():
    def make_model(N):
        return N.Sequential(
            N.LazyConv2d(6, 3, groups=2), N.LazyBatchNorm2d(), N.Flatten(), N.LazyLinear(5), N.LazyBatchNorm1d()
        )

    model, torch_model, x = make_model(nn), make_model(torch.nn), LAYER_INPUTS["im"].astype("f")
    optimizer = nn.optim.SGD(model.parameters(), 0.1)  # created before the sizes are known
    torch.manual_seed(0)
    assert_close(model(x), torch_model(torch.tensor(x)), 1e-3)
    assert [type(layer).__name__ for layer in model] == [type(layer).__name__ for layer in torch_model]
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, model.parameters()))
    restored = make_model(nn)
    restored.load_state_dict(model.state_dict())
    assert restored.eval()(x).equal(model.eval()(x))


def test_module_dict_and_hooks():
    model = nn.ModuleDict({"a": nn.Identity()})
    model["b"] = nn.Sequential(nn.ReLU())
    model.a.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
    handle = model["a"].register_forward_hook(lambda module, inputs, output: output * 10)
    assert model.a(ag.ones(())).item() == 20
    handle.remove()
    assert (model.a(ag.ones(())).item(), list(model), "b" in model) == (2, ["a", "b"], True)
    assert model.get_submodule("b.0") is model["b"][0]


@pytest.mark.parametrize(
    "loss", ["mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits", "kl_div"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_large_mean_loss_matches_pytorch(loss):
    functions = (getattr(L.nn.functional, loss) for L in (torchlike, torch))
    assert_matches_torch(*functions, [make_normal(90, 100), np.random.default_rng(0).uniform(0.1, 0.9, (90, 100))])


def test_dropout2d_drops_whole_channels():
    output = nn.Dropout2d(0.25)(ag.ones(50, 40, 2, 2))
    assert output.amin((2, 3)).equal(output.amax((2, 3)))
    assert output.mean().item() == pytest.approx(1, abs=0.05)


def test_registered_parameter_is_listed_and_can_be_filled():
    model = nn.Module()
    model.register_parameter("scale", nn.Parameter([3.0, 4.0]))
    model.register_parameter("shift", None)
    assert nn.init.ones_(model.scale) is model.scale
    assert {name: p.tolist() for name, p in model.named_parameters()} == {"scale": [1, 1]}
    assert model.shift is None


def test_truncated_normal_respects_bounds():
    weights = nn.init.trunc_normal_(ag.empty(9000), 1, 2, 0, 2)
    assert (weights.min().item(), weights.mean().item(), weights.max().item()) == pytest.approx((0, 1, 2), abs=0.02)


def test_gpt_attention_is_causal():
    model, tokens = nn.GPT(11, context=8, width=16, layers=2, heads=2), ag.randint(11, (2, 8))
    changed = tokens.clone()
    changed[:, 5] = (changed[:, 5] + 1) % 11
    assert (model(tokens) == model(changed)).all((0, 2)).tolist() == [True] * 5 + [False] * 3
    assert model.generate(tokens, 3).shape == (2, 11)


def run_torch_resnet18(x, weights):
    TF = torch.nn.functional

    def apply_conv_norm(x, conv, norm, stride):
        x = TF.conv2d(x, w := weights[f"{conv}.weight"], None, stride, w.shape[-1] // 2)
        return TF.batch_norm(
            x, *(weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        )

    x = TF.max_pool2d(apply_conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        downsamples = f"{block}.downsample.0.weight" in weights
        residual = apply_conv_norm(
            apply_conv_norm(x, f"{block}.conv1", f"{block}.bn1", 1 + downsamples).relu(),
            f"{block}.conv2",
            f"{block}.bn2",
            1,
        )
        x = (
            residual + (apply_conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if downsamples else x)
        ).relu()
    return TF.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_pretrained_resnet18_logits_match_pytorch(resnet_path):
    import safetensors.torch
    from sklearn.datasets import load_sample_images

    photos = np.stack(load_sample_images().images)[:, 100:324, 200:424].transpose(0, 3, 1, 2)
    x = nn.data.normalize(photos, [123.7, 116.3, 103.5], [58.4, 57.1, 57.4])
    model = nn.models.ResNet18().eval()
    model.load_state_dict(nn.load(resnet_path))
    expected = run_torch_resnet18(torch.tensor(x.numpy()), safetensors.torch.load_file(resnet_path))
    np.testing.assert_allclose(model(x).numpy(), expected.numpy(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("layer", ["layer_norm", "group_norm", "batch_norm", "attention"])
def test_nan_masked_by_where_does_not_affect_gradients(layer):
    def compute_gradients(fill_value):
        x, w, others = (
            ag.tensor(a, requires_grad=True) for a in (LAYER_INPUTS["long"], make_normal(33), LAYER_INPUTS["long"] / 2)
        )
        is_valid = ag.arange(6)[:, None, None] != 2
        padded = x + ag.where(is_valid, 0, fill_value)
        out = {
            "layer_norm": lambda: nn.functional.layer_norm(padded, 33, w, w),
            "group_norm": lambda: nn.functional.group_norm(padded, 4, w[:20], w[1:21]),
            "batch_norm": lambda: nn.functional.batch_norm(padded, ag.ones(20), ag.ones(20), w[:20], w[1:21]),
            "attention": lambda: nn.functional.scaled_dot_product_attention(padded, others * w, others),
        }[layer]()
        return ag.autograd.grad(ag.where(is_valid, out, 0).square().sum(), [x, w])

    for actual, expected in zip(compute_gradients(ag.nan), compute_gradients(0.0)):
        assert_close(actual, expected)


def test_group_norm_mean_is_accurate_for_large_groups():
    x = (make_normal(1, 2, 700, 700) + 30).astype("f")
    assert abs(nn.GroupNorm(1, 2)(x).double().mean().item()) < 1e-5


def test_hardsigmoid_matches_pytorch():
    """PyTorch's has no second derivative, and rounds the slope 1/6 to float32."""
    assert_matches_torch(nn.Hardsigmoid(), torch.nn.Hardsigmoid(), [LAYER_INPUTS["x"] * 3], [1], 1e-7)
