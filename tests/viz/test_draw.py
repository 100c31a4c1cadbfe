"""`draw`: the content of its diagrams, and the escaping of names."""

import gc
import os
import re
import runpy
import subprocess
import sys
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.op import OPS, Op
from tests.cases.names import SPECIAL_NAMES
from tests.helpers.drawings import get_text_positions, get_texts
from tests.helpers.paths import ROOT


def make_neuron():
    x, w, b = ag.scalar(2.0), ag.scalar(-0.5), ag.scalar(1.0, name="bias")
    s = w * x + b
    return s.sigmoid().named("y"), w


def test_draw_shows_values_before_backward_and_gradients_after():
    y, w = make_neuron()
    before = get_texts(ag.draw(y))
    assert {"y", "bias", "w", "−0.5", "σ", "0.5"} <= set(before)
    assert "0.25" not in before
    assert "dy/dy" in get_texts(ag.draw(y, backward=True, style="boxes"))
    assert w.grad is None
    y.backward()
    assert {"grad", "0.25", "1"} <= set(get_texts(ag.draw(y, style="boxes")))


def test_constant_keeps_its_name_through_cast():
    assert "pixels" in get_texts(ag.draw(nn.Linear(2, 1)(ag.tensor(np.ones((1, 2))).named("pixels"))))
    assert "mask" in get_texts(ag.draw(ag.ones(2, requires_grad=True) * ag.tensor([True, False]).named("mask")))


@pytest.mark.parametrize("row_count", [2, 500, 50_000])
def test_constant_keeps_its_name_through_reshape(row_count):
    def draw_texts(transform):
        return get_texts(ag.draw(nn.Linear(4, 1)(transform(ag.rand(row_count, 2, 2).named("pixels"))), depth=0))

    assert {"pixels", f"{row_count}×2×2"} <= set(draw_texts(lambda x: x.reshape(row_count, 4)))
    assert "pixels" in draw_texts(lambda x: x.flatten(1)[None][0].double())
    assert {"flat", "pixels"} & set(draw_texts(lambda x: x.flatten(1).named("flat"))) == {"flat"}
    assert "part" in draw_texts(lambda x: x[1:].named("part").flatten(1))
    for other in lambda x: x[1:].flatten(1), lambda x: x.mT.flatten(1), lambda x: x.flatten(1).flip(0):
        assert "pixels" not in draw_texts(other)


@pytest.mark.parametrize(
    ("options", "cell_count", "arrow"),
    [({}, 4, "→"), ({"num_layers": 2}, 8, "→"), ({"bidirectional": True, "batch_first": True}, 4, "⇄")],
)
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layer_shows_its_steps(layer, options, cell_count, arrow):
    x = ag.randn(9, 9, 3)
    texts = get_texts(ag.draw(layer(3, 4, **options)(x)[0].sum(), backward=True))
    assert {"x₁", "x₉", "h₁", "h₉"} <= set(texts)
    assert (texts.count("cell"), texts.count(arrow)) == (cell_count, cell_count)
    assert "a₁" not in texts


def test_recurrent_layer_shows_vanishing_gradient():
    texts = get_text_positions(ag.draw(nn.RNN(3, 4)(ag.randn(30, 1, 3))[1].sum(), backward=True))
    x_by_text = {text: x for text, x, _ in texts}
    row = sorted((x, text) for text, x, _ in texts if re.fullmatch(r"[\d.e-]+", text))
    assert row[0][0] < x_by_text["x₂"]
    assert float(row[0][1]) < 1e-3 * float(row[-1][1])


def test_chain_layout_orders_forward_and_backward_rows():
    model, x = nn.MLP([2, 3, 1], nn.Sigmoid), ag.tensor([1.0, -2.0], requires_grad=True)
    positions = {text: (left, top) for text, left, top in get_text_positions(ag.draw(model(x).sum(), backward=True))}
    forward = ["x", "× w⁽¹⁾", "+ b⁽¹⁾", "s⁽¹⁾", "σ", "x⁽¹⁾", "× w⁽²⁾", "+ b⁽²⁾", "s⁽²⁾", "l"]
    backward = ["dl/dx", "× w⁽¹⁾ᵀ", "dl/ds⁽¹⁾", "⊙ σ′(s⁽¹⁾)", "dl/dx⁽¹⁾", "× w⁽²⁾ᵀ", "dl/ds⁽²⁾", "dl/dl"]
    for row in forward, backward:
        assert sorted(row, key=lambda text: positions[text][0]) == row
    rows = ["w⁽¹⁾", "b⁽²⁾"], forward, backward, ["dl/dw⁽¹⁾ = dl/ds⁽¹⁾ xᵀ", "dl/db⁽²⁾ = dl/ds⁽²⁾"]
    levels = [[positions[text][1] for text in row] for row in rows]
    assert all(max(upper) < min(lower) for upper, lower in zip(levels, levels[1:]))  # noqa: RUF007


def test_layers_collapse_by_depth():
    model = nn.ResNet18(10)
    scores = model(ag.randn(2, 3, 32, 32))
    assert get_texts(ag.draw(scores)).count("skip connection") == 8
    assert {"ResNet18", "11,181,642 parameters", "2×10"} <= set(get_texts(ag.draw(scores, depth=0)))
    assert {"layer4", "fc"} <= set(get_texts(ag.draw(scores, depth=1)))
    assert "layer4.1.conv2" in get_texts(ag.draw(scores, depth=3))


def test_shapes_are_drawn_after_backward():
    model, x = nn.LeNet5(), ag.randn(8, 1, 28, 28)
    loss = F.cross_entropy(model(x), ag.arange(8))
    loss.backward()
    texts = get_texts(ag.draw(loss, backward=True))
    assert {"x", "8×1×28×28", "Conv2d + ReLU", "8×16×5×5", "400 → 120"} <= set(texts)
    assert sum(text.startswith("parameter grad rms") for text in texts) == 5


@pytest.mark.parametrize("step_count", [4, 50])
def test_unrolled_lstm_is_laid_out_left_to_right(step_count):
    cell, head, x = nn.LSTMCell(3, 4), nn.Linear(4, 2), ag.randn(step_count, 1, 3)
    state, outputs = None, []
    for row in x:
        state = cell(row, state)
        outputs.append(head(state[0]))
    del row
    texts = get_text_positions(ag.draw(ag.stack(outputs)))
    assert len({top for text, _, top in texts if text == "LSTMCell"}) == 1
    inputs = [text for text, _, _ in sorted(texts, key=lambda entry: entry[1]) if text.startswith("x[")]
    assert inputs[:2] + inputs[-1:] == ["x[0]", "x[1]", f"x[{step_count - 1}]"]
    assert any(text.startswith("repeated") for text, _, _ in texts) == (step_count > 4)


def test_draw_shows_graph_of_gradient():
    x = ag.scalar(2.0)
    (slope,) = ag.autograd.grad(x.sin() * x, x, create_graph=True)
    assert {"cos", "slope", "0.077"} <= set(get_texts(ag.draw(slope)))


def test_repetitive_large_graph_collapses():
    w, h = ag.scalar(0.9), ag.scalar(0.5)
    for _ in range(33_334):
        h = (h * w + 0.1).tanh()
    texts = get_texts(ag.draw(h))
    assert "repeated 33,332 times" in texts
    assert len(texts) < 100


def test_irregular_large_graph_collapses():
    values = [ag.scalar(0.1 * n) for n in range(50)]
    for op, i, j in ag.randint(0, 50, (3000, 3)).tolist():
        values.append([ag.add, ag.mul, ag.sub][op % 3](values[-1], values[-1 - i]).tanh() if j % 2 else -values[-1])
    texts = get_texts(ag.draw(values[-1], backward=True))
    assert any("more steps" in text for text in texts)
    assert len(texts) < 250


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_tensor_name_is_escaped(name):
    x, constant = ag.scalar(2.0, name=name), ag.Tensor([1.0, 2.0], name=name + "!")
    chain, network = (x * constant).sum(), x * x
    texts = get_texts(ag.draw(chain, backward=True))
    assert {name, name + "!"} <= set(texts)
    assert any(text.startswith(f"dl/d{name}") for text in texts)
    assert name in get_texts(ag.draw(network))
    assert name in get_texts(ag.draw(nn.Sequential({name: nn.Linear(2, 2), "z": nn.ReLU()})(constant), depth=1))
    assert f"dl/d{name} =" in str(ag.explain(chain))
    variables = {}
    exec(ag.explain(chain).numpy_source(), variables)
    assert variables["gradients"] == {name: 3}


@pytest.mark.parametrize("name", [*SPECIAL_NAMES, "{0}{", "two\nlines", "scipy.special.x("])
def test_op_name_and_static_arguments_are_escaped(name, monkeypatch):
    op = Op(name, lambda x, mode: np.array(x) * 2, lambda g, out, x, mode: g * 2, registered=False)
    monkeypatch.setitem(OPS, name, op)
    y, escaped = op(ag.tensor([1.0, 2.0], requires_grad=True).named(name), name).sum(), name.replace("\n", "\\n")
    assert get_texts(ag.draw(y, backward=True)).count(escaped) == 2
    assert f"{escaped}({escaped}, {escaped})" in str(ag.explain(y))
    assert ag.stepper(y).html().count("</script>") == 1
    source, variables = ag.explain(y).numpy_source(), {}
    exec(source, variables)
    assert variables["gradients"][escaped].tolist() == [2, 2]
    assert "import scipy" not in source


def test_name_is_escaped_in_latex():
    latex = ag.explain(ag.scalar(1.0, name="$x_1 \\a{%&") * 2).latex()
    assert r"\mathrm{\$x\_1\ {\backslash}a\{\%\&}" in latex


def test_save_writes_each_format(tmp_path):
    drawing = ag.draw(make_neuron()[0])
    for suffix, magic_bytes in {
        "svg": b"<?xml",
        "PNG": b"\x89PNG",
        "pdf": b"%PDF",
        "dot": b"digraph",
        "tex": b"\\doc",
    }.items():
        drawing.save(tmp_path / f"graph.{suffix}")
        assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(magic_bytes)
    assert drawing.digraph.source == drawing.source
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        drawing.save(tmp_path / "graph.jpg")


def test_svg_needs_no_dot_executable_and_is_deterministic():
    program = """if True:
        import autograd_core as ag, nn
        ag.manual_seed(0)
        x = ag.randn(2, 4, requires_grad=True)
        print(ag.draw(nn.MLP([4, 3, 2])(x), backward=True).svg(), ag.draw((x * x + x.exp()).sum()).svg())"""
    environment = os.environ | {"PATH": "", "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    first, second = (
        subprocess.run([sys.executable, "-c", program], env=environment | {"PYTHONHASHSEED": seed}, capture_output=True)
        for seed in "12"
    )
    assert first.stderr == b""
    assert first.stdout.count(b"<svg") == 2
    assert first.stdout == second.stdout


@pytest.mark.parametrize("visualize", [ag.draw, ag.explain, ag.stepper])
def test_invalid_input_raises(visualize):
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        visualize(ag.ones(2))
    with pytest.raises(TypeError, match="call it on an input"):
        visualize(nn.Embedding(2, 2))
    assert repr(visualize(ag.scalar(1.0)))  # a single leaf is a valid graph


def test_graph_does_not_keep_its_layers_alive():
    layer = nn.Linear(2, 2)
    layer_ref, y = weakref.ref(layer), layer(ag.ones(2))
    del layer
    assert layer_ref() is None
    assert "Linear" in get_texts(ag.draw(y, depth=0))


def test_drawing_keeps_no_arrays_alive():
    tensors = [ag.ones(1000, requires_grad=True).exp()]
    array_ref = weakref.ref(tensors[0]._value)
    gc.disable()
    try:
        drawing = ag.draw(tensors.pop().sum(), backward=True)
        assert not gc.isenabled()
        assert array_ref() is None
    finally:
        gc.enable()
    assert "exp" in get_texts(drawing)


def test_readme_matches_output_of_its_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "scripts/draw_pictures.py"))["run_readme_example"]()
    assert f"# dl/dx: {capsys.readouterr().out}" in (ROOT / "README.md").read_text(encoding="utf-8")
    generated, committed = (  # the layout depends on the installed fonts; the text does not
        sorted(re.findall(r">([^<]+)</(?:text|title)>", (directory / "two-layer.svg").read_text(encoding="utf-8")))
        for directory in (tmp_path, ROOT / "docs/images")
    )
    assert generated == committed
    assert "dl/ds⁽¹⁾" in generated


def test_notebook_repr_has_scaled_svg_and_png():
    small = ag.draw(ag.scalar(1.0).exp())
    wide = ag.draw(ag.scalar(1.0).exp().sin().cos().tanh().exp().sqrt(), backward=True, style="boxes")
    assert small._repr_svg_() == small.svg()
    full_size, scaled = (ElementTree.fromstring(svg) for svg in (wide.svg(), wide._repr_svg_()))
    assert full_size.get("width") != scaled.get("width") == "640pt"
    assert full_size.get("viewBox") == scaled.get("viewBox")
    assert small._repr_png_().startswith(b"\x89PNG")


def test_repr_of_large_tensor_has_its_shape():
    assert repr(ag.zeros(40, 50).named("z")).endswith("shape=(40, 50), name='z')")
