"""The models, compared with torchvision's, and the download of their weights from a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import autograd_core as ag
from nn.datasets import downloads
from nn.vision import models


@pytest.mark.parametrize("block", ["BasicBlock", "Bottleneck"])
def test_initialization_and_logits_match_torchvision(block):
    torch.manual_seed(0)
    expected = torchvision.models.ResNet(getattr(torchvision.models.resnet, block), [2, 1, 1, 1], 5)
    actual = models.ResNet(getattr(models, block), [2, 1, 1, 1], 5)
    assert list(actual.state_dict()) == list(expected.state_dict())
    assert list(dict(actual.named_children())) == list(dict(expected.named_children()))
    x = np.random.default_rng(0).normal(size=(2, 3, 40, 48)).astype(np.float32)
    np.testing.assert_allclose(actual.eval()(x).detach(), expected.eval()(torch.tensor(x)).detach(), atol=1e-4)


def record_architecture(model, block, layers):
    vars(model).update(block=block.__name__, layers=list(layers))


@pytest.mark.parametrize("depth", [18, 34, 50, 101, 152])
def test_architecture_and_weights_match_torchvision(depth, monkeypatch):
    image, results = Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB"), []
    for module in models, torchvision.models:
        monkeypatch.setattr(module.ResNet, "__init__", record_architecture)
        members = getattr(module, f"ResNet{depth}_Weights").__members__
        urls = {name: weights.url for name, weights in members.items()}
        results.append(
            [vars(getattr(module, f"resnet{depth}")()), urls, np.asarray(members["DEFAULT"].transforms()(image))]
        )
    np.testing.assert_allclose(results[0].pop(), results[1].pop(), atol=1e-6)
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["vgg16", "vgg19"])
def test_vgg_state_matches_torchvision(name, monkeypatch):
    with torch.device("meta"):
        expected = torchvision.models.get_model(name)
    monkeypatch.setattr(ag.Tensor, "uniform_", lambda x, *bounds, **options: x)  # 140 million values are slow to draw
    actual = getattr(models, name)(init_weights=False)
    for part in "features", "classifier":
        assert [type(x).__name__ for x in getattr(actual, part)] == [type(x).__name__ for x in getattr(expected, part)]
    assert {key: x.shape for key, x in actual.state_dict().items()} == {
        key: x.shape for key, x in expected.state_dict().items()
    }
    assert (
        getattr(models, f"{name.upper()}_Weights").DEFAULT.url == torchvision.models.get_model_weights(name).DEFAULT.url
    )


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_CORE_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_weights_are_verified_and_cached(tmp_path, server_url):
    name = f"model-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    (tmp_path / name).write_bytes(b"<html>")
    with pytest.raises(OSError, match="SHA-256"):
        downloads.fetch_weights(server_url + name)
    (tmp_path / name).write_bytes(b"weights")
    downloads.fetch_weights(server_url + name)
    (tmp_path / name).unlink()
    assert downloads.fetch_weights(server_url + name).read_bytes() == b"weights"


def test_pretrained_weights_load_from_pytorch_file(tmp_path, monkeypatch):
    state = torchvision.models.resnet18().state_dict()
    torch.save(state, tmp_path / "resnet18.pth")
    monkeypatch.setattr(downloads, "fetch_weights", lambda url, progress: tmp_path / "resnet18.pth")
    assert np.array_equal(models.resnet18(pretrained=True).fc.weight.detach(), state["fc.weight"])
    with pytest.raises(ValueError, match="num_classes must be 1000"):
        models.resnet18(weights="DEFAULT", num_classes=2)
    with pytest.raises(ValueError, match="weights must be None or one of"):
        models.resnet18(weights=models.ResNet50_Weights.DEFAULT)


def test_zero_initialized_block_is_identity():
    block, x = models.ResNet(models.BasicBlock, [1] * 4, zero_init_residual=True).layer1[0], ag.rand(2, 64, 3, 3)
    assert ag.equal(block(x), x)
