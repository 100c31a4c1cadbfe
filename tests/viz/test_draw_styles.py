"""`draw`: its styles and options, and the geometry of its diagrams."""

import itertools
import re

import numpy as np
import pytest
import torch
from PIL import Image

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.viz.draw.collapse import CollapsedGraph
from autograd_core.viz.draw.graphics.scene import Shape, Text
from autograd_core.viz.draw.layouts.windows import find_window_cells
from autograd_core.viz.model.naming import take_snapshot
from tests.cases.names import SPECIAL_NAMES
from tests.helpers.drawings import compile_latex, get_text_positions, get_texts


def get_elements(drawing, cls):
    return [element for element in drawing._picture.elements if isinstance(element, cls)]


def find_frame(drawing, text):
    """Return the box around the first text that starts with `text`."""
    x, y = next(element for element in get_elements(drawing, Text) if element.text.startswith(text)).bounds.center
    frames = (shape for shape in get_elements(drawing, Shape) if shape.role == "frame")
    return next(frame for frame in frames if is_near(frame.bounds, (x, y), 0))


def is_near(rectangle, point, margin):
    left, top, right, bottom = rectangle.expand(margin)
    return left <= point[0] <= right and top <= point[1] <= bottom


def overlaps(first, second):
    return (
        first.left < second.right
        and second.left < first.right
        and first.top < second.bottom
        and second.top < first.bottom
    )


def build_layer():
    x = ag.randn(3, requires_grad=True).named("x", latex="x^{(l-1)}")
    w, b = nn.Parameter(ag.randn(2, 3)).named("w", latex="w^{(l)}"), nn.Parameter(ag.randn(2))
    return F.linear(x, w, b).sigmoid()


def build_circuit():
    w0, x0, w1, x1, w2 = map(ag.scalar, (2.0, -1.0, -3.0, -2.0, -3.0))
    return (1 / (1 + (-(w0 * x0 + w1 * x1 + w2)).exp())).named("f")


def build_loop(step_count=8):
    w, h = ag.scalar(0.9), ag.scalar(0.5)
    for _ in range(step_count):
        h = (h * w + 0.1).tanh()
    return h


def build_random_graph():
    values = [ag.randn(2, requires_grad=True) for _ in range(3)]
    for op, distance in ag.randint(0, 6, (20, 2)).tolist():
        values.append([ag.add, ag.mul, ag.sub][op % 3](values[-1], values[-1 - distance % len(values)]))
    return values[-1]


def build_transformer_stack():
    return nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 16) for _ in range(2)))(ag.randn(1, 4, 8))


def build_long_chain():
    x = ag.randn(2, requires_grad=True)
    for function in [ag.sin, ag.tanh, ag.exp, ag.cos, ag.sigmoid, ag.sqrt, ag.log] * 2:
        x = function(x)
    return x.sum()


@pytest.mark.parametrize("direction", ["right", "down"])
@pytest.mark.parametrize("build", [build_loop, build_random_graph, build_transformer_stack, build_long_chain])
def test_long_graph_wraps_to_slide_without_overlaps(build, direction):
    ag.manual_seed(0)
    drawing = ag.draw(build(), backward=True, direction=direction)
    if direction == "right":
        assert min(1920 / drawing._page.width, 1080 / drawing._page.height) * 14 >= 12  # pixels per 14-point text
        assert drawing._page.width < 4 * drawing._page.height
    frames = [shape.bounds for shape in get_elements(drawing, Shape) if shape.role == "frame"]
    for rectangles in frames, [text.bounds.expand(-0.5) for text in get_elements(drawing, Text)]:
        assert not any(itertools.starmap(overlaps, itertools.combinations(rectangles, 2)))
    for line in (shape for shape in get_elements(drawing, Shape) if not shape.is_closed):
        points = np.concatenate([np.linspace(*segment, 12) for segment in itertools.pairwise(line.points)])
        assert not any(is_near(frame, point, -8) for frame in frames for point in points.tolist())


@pytest.mark.parametrize(
    ("direction", "axis", "sign"), [("right", 0, 1), ("left", 0, -1), ("down", 1, 1), ("up", 1, -1)]
)
def test_direction_orders_input_before_output(direction, axis, sign):
    for target, first, last in [
        (build_layer(), "x⁽ˡ⁻¹⁾", "σ"),
        (build_circuit(), "× −1", "f"),
        (nn.MLP([2, 2]), "input", "output"),
    ]:
        positions = {text: xy for text, *xy in get_text_positions(ag.draw(target, direction=direction))}
        assert sign * (positions[last][axis] - positions[first][axis]) > 100


def test_symbolic_mode_shows_typeset_names_and_no_numbers():
    for output in build_layer(), build_circuit(), build_random_graph():
        assert not any(re.search(r"\d\.\d|rms", x) for x in get_texts(ag.draw(output, backward=True, values=False)))
    drawing = ag.draw(build_layer(), backward=True, values=False)
    assert "dl/dw⁽ˡ⁾ = dl/ds x⁽ˡ⁻¹⁾ᵀ" in get_texts(drawing)
    assert r"{$\displaystyle x^{(l-1)}$}" in drawing.tikz()


def test_unsupported_latex_warns_and_shows_plain_name():
    with pytest.warns(UserWarning, match=r"cannot typeset .*unknowncommand"):
        assert "plain" in get_texts(ag.draw(ag.scalar(1.0).named("plain", latex=r"\unknowncommand{x}").exp()))


def test_digits_apply_to_scalars_and_matrices():
    total = ag.tensor([3.14159, 0.5], requires_grad=True).sum()
    assert {"3.1", "0.5", "3.6"} <= set(get_texts(ag.draw(total, digits=2)))
    assert {"3.1416", "0.5000", "3.6416"} <= set(get_texts(ag.draw(total, digits=5)))


def test_given_gradient_seeds_backward_row():
    y = ag.ones(2, requires_grad=True) * 3
    assert {"15", "21"} <= set(get_texts(ag.draw(y, backward=True, gradient=ag.tensor([5.0, 7.0]))))


@pytest.mark.parametrize(("theme", "is_light"), [("light", True), ("dark", False)])
def test_theme_sets_png_background(theme, is_light, tmp_path):
    ag.draw(ag.scalar(1.0).exp(), theme=theme).save(tmp_path / "graph.png")
    image = Image.open(tmp_path / "graph.png").convert("L")
    darkest, lightest = image.getextrema()
    assert (image.getpixel((1, 1)) > 128) == is_light
    assert lightest - darkest > 180


@pytest.mark.parametrize(
    "options",
    [{"theme": "blue"}, {"direction": "LR"}, {"digits": 0}, {"digits": 2.0}, {"values": "no"}, {"style": "tree"}]
    + [{"style": style} for style in ("circuit", "units", "volumes")]
    + [{"gradient": 1.0}, {"style": "units", "backward": True}],
    ids=str,
)
def test_invalid_option_is_named(options):
    with pytest.raises(ValueError, match=f"draw: {next(iter(options))}"):
        ag.draw(build_random_graph(), **options)


def test_circuit_has_value_above_and_gradient_below_each_wire():
    texts = get_text_positions(ag.draw(build_circuit(), backward=True, digits=2))
    pairs = {(a, b) for a, x, y in texts for b, other_x, other_y in texts if abs(x - other_x) < 1 < other_y - y < 30}
    # The numbers in the sigmoid example of Stanford's CS231n notes, to two significant digits.
    expected = {("2", "−0.2"), ("−1", "0.39"), ("−3", "−0.39"), ("−2", "−0.59"), ("0.37", "−0.53"), ("1.4", "−0.53")}
    assert expected <= pairs


def test_circuit_shows_each_term_of_forked_gradient():
    x = ag.scalar(2.0)
    assert {"3", "7.389", "10.39"} <= set(get_texts(ag.draw(x * 3 + x.exp(), backward=True)))


def test_mlp_is_drawn_as_units_and_edges():
    drawing = ag.draw(nn.MLP([3, 5, 2], nn.Tanh))
    assert sum(not shape.is_closed for shape in get_elements(drawing, Shape)) == 3 * 5 + 5 * 2
    assert {"3 units", "5 units", "2 units", "tanh", "5×3"} <= set(get_texts(drawing))
    assert "6 more layers" in get_texts(ag.draw(nn.MLP([1000] + [20] * 12)))


def test_cnn_is_drawn_as_volumes_and_keeps_its_state():
    model = nn.ConvNet((3, 32, 32), 10, channels=(4, 8), batch_norm=True)
    state, random_state = {name: x.clone() for name, x in model.state_dict().items()}, ag.get_rng_state()
    with ag.no_grad():
        texts = get_texts(ag.draw(model))
    assert {"3×32×32", "4×32×32", "4×16×16", "8×8×8", "10", "max pool 2×2", "batch norm"} <= set(texts)
    assert all(module.training for module in model.modules())
    assert all(ag.equal(x, state[name]) for name, x in model.state_dict().items())
    assert ag.equal(random_state, ag.get_rng_state())
    assert "1×28×28" in get_texts(ag.draw(nn.LeNet5().requires_grad_(False)))
    assert "2×7×3" in get_texts(ag.draw(nn.Conv2d(1, 2, 3)(ag.zeros(1, 1, 9, 5)), style="volumes"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("conv2d", {}),
        ("conv2d", {"stride": 2, "padding": 1}),
        ("conv2d", {"dilation": 2, "groups": 2}),
        ("max_pool2d", {"kernel_size": 2}),
        ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("avg_pool2d", {"kernel_size": 3, "stride": 1}),
    ],
)
def test_highlighted_cells_match_pytorch_jacobian(name, options):
    ag.manual_seed(0)
    x = ag.rand(1, 2, 5, 5, requires_grad=True)
    weights = [ag.ones(2, 2 // options.get("groups", 1), 2, 2)] if name == "conv2d" else []
    y = getattr(F, name)(x, *weights, **options)
    input_cells, output_cell, output_cells, input_cell = find_window_cells(
        CollapsedGraph(take_snapshot(y, "draw")).snapshot.root
    )
    torch_x, *torch_weights = (torch.tensor(t.tolist()) for t in (x, *weights))

    def find_nonzero_cells(function_name, index):
        function = getattr(torch.nn.functional, function_name)
        jacobian = torch.autograd.functional.jacobian(lambda t: function(t, *torch_weights, **options), torch_x)
        return set(map(tuple, jacobian[index].nonzero().tolist()))

    assert set(input_cells) == find_nonzero_cells(name.replace("max", "avg"), output_cell)
    assert set(output_cells) == find_nonzero_cells(name, (..., *input_cell))
    outlines = [shape.stroke for shape in get_elements(ag.draw(y, backward=True), Shape) if shape.line_width == 1.8]
    assert (outlines.count("value"), outlines.count("gradient")) == (len(input_cells) + 1, len(output_cells) + 1)


def test_small_image_and_filter_are_drawn_as_grids():
    x, layer = ag.arange(100.0, 116.0).reshape(1, 1, 4, 4), nn.Conv2d(1, 1, 3)
    positions = {text: xy for text, *xy in get_text_positions(ag.draw(layer(x)))}
    grid = np.array([positions[str(n)] for n in range(100, 116)]).reshape(4, 4, 2)
    assert np.all(np.diff(grid[..., 0], axis=1) > 0) and np.all(np.diff(grid[..., 1], axis=0) > 0)
    assert f"{layer.weight[0, 0, 1, 2].item():.2f}".replace("-", "−") in positions


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(1, 4, 8), (3, 4, 8), (32, 40, 8)])
def test_residual_connection_shows_when_input_needs_no_gradient(shape, batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    edges = re.findall(r"(n\d+) -> (n\d+)", ag.draw(layer(ag.randn(shape))).source)
    sources = [source for source, _ in edges if source not in {user for _, user in edges}]
    assert sources == ["n0", "n0"]


@pytest.mark.parametrize("row_count", [2, 5000])
def test_distinct_inputs_are_not_merged(row_count):
    x, offset = ag.randn(row_count, 2), ag.randn(row_count, 2)
    assert ag.draw(nn.Linear(2, 2)(x) + offset, depth=0).source.count("n0 ->") == 1


def test_weight_gradient_branches_off_before_input_vjp():
    drawing = ag.draw(build_layer(), backward=True, values=False)
    input_vjp, weight_grad = (find_frame(drawing, text).bounds for text in ("× w⁽ˡ⁾ᵀ", "dl/dw"))
    (line,) = (x for x in get_elements(drawing, Shape) if not x.is_closed and is_near(weight_grad, x.points[-1], 9))
    assert line.points[0][0] > input_vjp.right + 10
    assert line.points[0][1] == pytest.approx(input_vjp.center[1])


def test_legend_does_not_guess_from_names():
    w, x = ag.ones(2, requires_grad=True), nn.Parameter(ag.ones(2))
    assert "parameter" not in get_texts(ag.draw(w * ag.ones(2)))
    drawing = ag.draw(w * x)
    assert (find_frame(drawing, "w").fill, find_frame(drawing, "x").fill) == ("value-fill", "parameter-fill")
    drawing = ag.draw(nn.Linear(2, 2)(w))  # whose layer no longer exists
    assert (find_frame(drawing, "w").fill, find_frame(drawing, "b").fill) == ("value-fill", "parameter-fill")


def test_names_do_not_break_inside_words():
    name = "encoder_projection_weight_of_first_layer"
    texts = get_texts(ag.draw(ag.ones(2, requires_grad=True) * ag.ones(2, requires_grad=True).named(name), True))
    assert sum(name in text for text in texts) >= 2
    assert all(name in text for text in texts if "encoder" in text or "layer" in text)


def test_product_with_transposed_weight_has_backward_row():
    X, W, b = (ag.randn(shape, requires_grad=True) for shape in [(2, 3), (4, 3), (4,)])
    texts = get_texts(ag.draw(X @ W.T + b, backward=True))
    assert {"backward", "× Wᵀ", "× W", "dl/dX"} <= set(texts)
    assert [text.split(" = ")[0] for text in texts if text.startswith(("dl/dW", "dl/db"))] == ["dl/dW", "dl/db"]


def test_tikz_document_compiles_with_special_names(tmp_path):
    total = sum(ag.scalar(1.0, name=name) for name in [*SPECIAL_NAMES, "вес", "größe", "~^`%#--"])
    ag.draw(total, backward=True, values=False, theme="dark").save(tmp_path / "graph.tex")
    assert "(1 page" in compile_latex(tmp_path / "graph.tex")


def test_larger_image_is_shaded_by_magnitude():
    x = ag.zeros(1, 1, 12, 12)
    x[0, 0, 0, :2] = ag.tensor([4.0, -2.0])
    drawing = ag.draw(x.requires_grad_())
    shades = [(shape.fill, shape.opacity) for shape in get_elements(drawing, Shape) if shape.opacity < 1]
    assert shades == [("text", 0.85), ("group", 0.425)]
    assert "opacity=0.85" in drawing.tikz()


def test_explicit_depth_draws_every_use_of_shared_weight():
    assert get_texts(ag.draw(build_loop(60), backward=True, depth=0)).count("tanh") == 60


def test_computed_weight_keeps_other_operands():
    x, w, b = (ag.ones(shape, requires_grad=True) for shape in [(2,), (3, 2), (3,)])
    assert {"x", "w", "b"} <= set(get_texts(ag.draw(F.linear(x, w.exp(), b), backward=True)))


def test_loss_is_one_op_that_shows_its_scale():
    s = ag.ones(2, 3, requires_grad=True)
    texts = get_texts(ag.draw(F.svm_loss(s, ag.tensor([0, 1])) + 0.25 * (s**2).sum(), backward=True))
    assert {"SVM loss", "mean", "sum of squares", "× 0.25"} <= set(texts)
    assert "index" not in texts
