"""`nn.summary`, `nn.plots` and the demo's output files."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch.utils.flop_counter import FlopCounterMode

import autograd_core as ag
import nn
import nn.demo


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def test_summary_of_lenet():
    summary = nn.summary(nn.LeNet5(), (1, 1, 28, 28))
    assert (summary.parameters, sum(row.parameters for row in summary.rows)) == (61_706, 61_706)
    assert [row.receptive_field for row in summary.rows[:7]] == [(n, n) for n in (5, 5, 6, 14, 14, 16)] + [None]
    assert "1×16×10×10       2,416  480,000            14×14" in str(summary)


def test_receptive_field_follows_widest_branch():
    rows = {row.name: row for row in nn.summary(nn.ResNet18(), (1, 3, 64, 64)).rows}
    assert rows["layer4.1.conv2"].receptive_field == (435, 435)


def test_receptive_field_matches_gradient_support():
    model = nn.Sequential(nn.Conv2d(1, 1, (3, 2), 2), nn.AvgPool2d(2), nn.Conv2d(1, 1, 3, dilation=(1, 2)))
    x = ag.ones(1, 1, 40, 40, requires_grad=True)
    model(x)[0, 0, 0, 0].backward()
    assert nn.summary(model, x).rows[-1].receptive_field == tuple(np.argwhere(x.grad.numpy()[0, 0]).max(0) + 1)


@pytest.mark.parametrize(
    ("make_model", "shape"),
    [
        (lambda nn: nn.Conv2d(4, 6, 3, 2, groups=2), (2, 4, 9, 9)),
        (lambda nn: nn.ConvTranspose2d(4, 6, 3, 2), (2, 4, 5, 5)),
        (lambda nn: nn.Sequential(nn.Conv1d(2, 3, 3), nn.Linear(7, 5)).requires_grad_(False), (2, 2, 9)),
        (lambda nn: nn.Sequential(nn.Embedding(9, 4), nn.GRU(4, 5)).requires_grad_(False), (7, 2)),
    ],
)
def test_flop_count_matches_pytorch(make_model, shape):
    with FlopCounterMode(display=False) as counter:
        make_model(torch.nn)(torch.zeros(shape, dtype=torch.int64 if len(shape) == 2 else None))
    assert nn.summary(make_model(nn), shape).flops == counter.get_total_flops()


def test_summary_preserves_model_and_escapes_names():
    model = nn.Sequential({"<b>": nn.Linear(3, 3).requires_grad_(False), "norm": nn.BatchNorm1d(3)})
    summary = nn.summary(model, (1, 3))
    assert (summary.parameters, summary.trainable) == (18, 6)
    assert "&lt;b&gt;" in summary._repr_html_()
    assert model.training
    assert not model[0].weight.requires_grad
    assert model[1].running_mean.tolist() == [0, 0, 0]


def test_curves():
    history = nn.History([3, 2, 1], [0.1, 0.5, 0.9], [4, 3, 3], [0.1, 0.4, 0.6])
    axes = nn.plots.curves(history, Figure().subplots(1, 2))
    assert [list(line.get_ydata()) for line in axes[0].lines] == [[3, 2, 1], [4, 3, 3]]
    assert list(axes[1].lines[1].get_xydata()[-1]) == [3, 0.6]


def test_curves_of_several_runs():
    runs = {"slow": nn.History([3, 2]), "fast": nn.History([2, 1], validation_loss=[4, 3])}
    (ax,) = nn.plots.curves(runs, Figure().subplots())
    lines = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert lines == {"slow": [3, 2], "fast": [2, 1], "fast, validation": [4, 3]}
    assert ax.lines[0].get_color() != ax.lines[1].get_color() == ax.lines[2].get_color()


@pytest.mark.parametrize(("shape", "tile"), [((2, 4, 5), (4, 5)), ((2, 1, 4, 5), (4, 5)), ((2, 3, 4, 5), (4, 5, 3))])
def test_images_share_one_scale(shape, tile, ax):
    x = ag.stack([ag.full(shape[1:], -1.0), ag.full(shape[1:], 3.0)])
    nn.plots.images(x, ag.tensor([7, 8]), ax)
    np.testing.assert_array_equal([image.get_array() for image in ax.images], [np.zeros(tile), np.ones(tile)])
    assert [text.get_text() for text in ax.texts] == ["7", "8"]
    assert x.min() == -1
    with pytest.raises(ValueError, match="titles must have one entry"):
        nn.plots.images(x, ["one"])
    with pytest.raises(ag.ShapeError, match="1 or 3 channels"):
        nn.plots.images(ag.zeros(2, 2, 4, 5))


@pytest.mark.parametrize(
    "model", [lambda x: x[:, 0] - 1, lambda x: (x[:, :1] - 1).sigmoid(), lambda x: ag.stack([2 - x[:, 0], x[:, 0]], 1)]
)
def test_decision_boundary(model, ax):
    assert nn.plots.decision_boundary(model, [[-2, 0], [3, 1]], [0, 1], ax) is ax
    np.testing.assert_allclose(ax.collections[1].get_paths()[0].vertices[:, 0], 1, atol=0.03)


def test_templates_filters_and_feature_maps():
    model, image = nn.ConvNet((1, 8, 8), 3, (4,)), ag.randn(1, 8, 8)
    linear = nn.Linear(6, 2)
    for plot, expected in [
        (lambda ax: nn.plots.templates(linear, (2, 3), ["$a", "$^$"], ax), linear.weight.reshape(2, 2, 3)),
        (lambda ax: nn.plots.filters(model, ax), model[0].weight[:, 0]),
        (lambda ax: nn.plots.feature_maps(model, image, "1", ax), model[:2](image)),
    ]:
        ax = plot(Figure().subplots())
        ax.figure.draw_without_rendering()
        np.testing.assert_allclose([tile.get_array() for tile in ax.images], expected.numpy(), atol=1e-6)
    assert model.training


def test_saliency_of_linear_model_is_its_weight(ax):
    model = nn.MLP([6, 3])
    nn.plots.saliency(model, ag.randn(1, 2, 3), 2, ax)
    np.testing.assert_allclose(ax.images[0].get_array(), model[0].weight[2].abs().reshape(2, 3).numpy())
    assert model[0].weight.grad is None


def test_confusion_matrix(ax):
    nn.plots.confusion_matrix(np.eye(3)[[0, 1, 1, 2]], [0, 0, 1, 2], ["a", "$_$", "c"], ax)
    assert ax.images[0].get_array().tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]


def test_health_finds_dead_units_and_preserves_model():
    model = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 4), nn.Tanh(), nn.BatchNorm1d(4))
    model[0].bias.data[:1], model[2].bias.data[:2] = -100, 100
    x, y = ag.randn(64, 5), ag.randint(0, 4, (64,))
    activations, _, dead, update = nn.plots.health(model, x, y, lr=0.5, axes=Figure().subplots(1, 4))
    assert list(dead.lines[0].get_ydata()[:2]) == [25, 50]
    assert model[0].weight.grad is None
    assert model[4].running_mean.tolist() == [0] * 4
    nn.functional.cross_entropy(model(x), y).backward()
    w = model[0].weight
    assert activations.lines[0].get_ydata()[0] == pytest.approx(model[:2](x).numpy().std(), rel=1e-4)
    assert update.lines[0].get_ydata()[0] == pytest.approx(0.5 * w.grad.numpy().std() / w.numpy().std(), rel=1e-4)


def test_health_groups_norm_with_preceding_layer():
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 3), nn.Tanh(), nn.LayerNorm(3))
    model[1].bias.data[:1] = -100
    x, y = ag.randn(64, 5), ag.randint(0, 3, (64,))
    activations, _, dead, _ = nn.plots.health(model, x, y, axes=Figure().subplots(1, 4))
    assert [label.get_text() for label in dead.get_xticklabels()] == ["0", "3", "5"]
    assert list(dead.lines[0].get_ydata()) == [25, 0, 0]
    assert activations.lines[0].get_ydata()[0] == pytest.approx(model[:3](x).numpy().std(), rel=1e-4)


def test_demo_writes_its_graph_and_curves(tmp_path):
    nn.demo.main(["--model", "two-layer", "--epochs", "2", "--out", str(tmp_path / "out")])
    assert "dl/dw⁽¹⁾" in (tmp_path / "out/graph.svg").read_text(encoding="utf-8")
    assert (tmp_path / "out/curves.png").read_bytes().startswith(b"\x89PNG")
