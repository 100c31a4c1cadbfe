"""The units-and-edges diagram of a multilayer perceptron."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from autograd_core.viz.draw import formulas, labels
from autograd_core.viz.draw.graphics.blocks import FrameStyle, add_caption, make_column, make_text
from autograd_core.viz.draw.graphics.scene import Picture
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import format_count, format_shape
from autograd_core.viz.model.snapshot import Snapshot

MAX_UNITS = 10  # a larger layer omits its middle
MAX_LAYERS = 8  # a deeper network omits its middle
UNIT_RADIUS, UNIT_PITCH, MIN_LAYER_PITCH = 13, 32, 150  # in points
UNLISTED_OPS = ("reshape", "cast", "clone")


@dataclass
class Layer:
    size: int
    weight: Vertex | None = None  # of the edges into this layer
    op_titles: list[str] = field(default_factory=list)  # of the ops that follow the weights, such as the activation


def find_layers(snapshot: Snapshot) -> list[Layer]:
    """Return the layers of units, or none if the graph is not a chain of dense layers and ops that keep their shape."""
    layers: list[Layer] = []
    previous = None
    for vertex in snapshot.computed_vertices:
        x, *others = vertex.inputs
        if (previous and x is not previous) or len(vertex.uses) > 1 or len(x.uses) > 1 or any(y.op for y in others):
            return []
        if vertex.op_name == "linear" and (not layers or layers[-1].size == x.shape[-1]):
            layers += [] if layers else [Layer(x.shape[-1])]
            layers.append(Layer(vertex.shape[-1], vertex.operands[1]))
        elif vertex.op_name not in UNLISTED_OPS:
            if vertex.shape != x.shape or vertex.op_name in ("linear", "conv2d", "matmul", "recur") or not layers:
                return []
            layers[-1].op_titles.append(formulas.get_op_title(vertex))
        previous = vertex
    return layers


def _count_slots(size: int) -> int:
    """Return how many positions a layer occupies. The odd count of a large layer grows with its logarithm."""
    return size if size <= MAX_UNITS else MAX_UNITS - 1 + 2 * min(int(math.log10(size) * 0.67), 2)


def _position_units(size: int) -> list[float]:
    count = _count_slots(size)
    return [(slot - (count - 1) / 2) * UNIT_PITCH for slot in range(count) if count == size or slot != count // 2]


def _add_ellipsis(picture: Picture, options: Options, u: float, v: float, is_along_flow: bool) -> None:
    for offset in (-7, 0, 7):
        center = (u + 1.6 * offset, v) if is_along_flow else (u, v + offset)
        picture.add_circle(options.flow.to_xy(center), 1.8, fill="text")


def make_units_picture(layers: list[Layer], options: Options) -> Picture:
    flow, picture = options.flow, Picture()
    indices = [*range(len(layers))]
    indices = indices if len(layers) <= MAX_LAYERS else [*indices[: MAX_LAYERS // 2], *indices[1 - MAX_LAYERS // 2 :]]
    radius = max(_count_slots(layers[index].size) for index in indices) * UNIT_PITCH / 2 + 10
    length = 400 if flow.is_vertical else 2.6 * radius + 200  # gives roughly the shape of a slide
    pitch = max(MIN_LAYER_PITCH, length / max(len(indices) - 1, 2))
    has_weights = options.show_values and all(layer.size <= MAX_UNITS for layer in layers)

    def add_label(lines: list[Picture], u: float, side: int) -> None:
        label = make_column(lines, 2)
        picture.add_picture(label, *flow.to_xy((u, side * (radius + flow.get_extent(label)[1] / 2))))

    for column, (before, after) in enumerate(pairwise(indices)):
        u, weight = (column + 0.5) * pitch, layers[after].weight
        if after > before + 1:
            _add_ellipsis(picture, options, u, 0, is_along_flow=True)
            add_label([make_text(format_count(after - before - 1, "more layer"), color="muted")], u, -1)
            continue
        assert weight is not None
        strengths = np.nan_to_num(weight.value / (np.abs(weight.value).max() or 1)) if has_weights else None
        for j, start in enumerate(_position_units(layers[before].size)):
            for i, end in enumerate(_position_units(layers[after].size)):
                line = [flow.to_xy((u - pitch / 2, start)), flow.to_xy((u + pitch / 2, end))]
                if strengths is None:
                    picture.add_line(line, line_width=0.7, opacity=0.55)
                else:
                    color = "value" if strengths[i, j].real >= 0 else "gradient"
                    picture.add_line(line, color, line_width=0.4 + 2.2 * float(abs(strengths[i, j])), opacity=0.8)
        name = labels.make_name_picture(formulas.get_name_label(weight))
        add_label([name, make_text(format_shape(weight.shape), color="muted")], u, -1)
    for column, index in enumerate(indices):
        layer, u = layers[index], column * pitch
        title, color = {0: ("input", "value"), len(layers) - 1: ("output", "group")}.get(index, ("hidden", "parameter"))
        for v in _position_units(layer.size):
            picture.add_circle(flow.to_xy((u, v)), UNIT_RADIUS, color, f"{color}-fill")
        if layer.size > MAX_UNITS:
            _add_ellipsis(picture, options, u, 0, is_along_flow=False)
        lines = [make_text(title, 16, is_bold=True), make_text(format_count(layer.size, "unit"), 15)]
        add_label([*lines, make_text("\n".join(layer.op_titles), color="muted")], u, 1)
    if has_weights:
        entries = ("positive weight", "value"), ("negative weight", "gradient")
        add_caption(picture, labels.make_legend((text, FrameStyle(color, color)) for text, color in entries))
    return picture
