"""The stacked volumes of a convolutional network: a cuboid for each layer's output."""

import math
from dataclasses import dataclass
from itertools import pairwise

from autograd_core.backends.window import Window
from autograd_core.viz.draw.collapse import Box, BoxKind, CollapsedGraph
from autograd_core.viz.draw.graphics.blocks import make_text
from autograd_core.viz.draw.graphics.layered import Edge, LayeredLayout, Node
from autograd_core.viz.draw.graphics.scene import Picture, Point, Shape, make_centered_rectangle
from autograd_core.viz.draw.labels import WINDOW_OPS
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.number_format import format_shape
from autograd_core.viz.model.snapshot import Snapshot

MAX_BOXES = 400
MAX_SEPARATE_STAGES = 10  # in a deeper network, equal consecutive stages share a volume
MAX_SIDE, MIN_SIDE = 130, 16  # of a feature map, in points
DEPTH_AXIS = (0.42, -0.36)  # the projection of a unit step into the page
TITLES = {"BatchNorm2d": "batch norm", "BatchNorm1d": "batch norm", "mean": "average pool"}
TITLES |= {"AdaptiveAvgPool2d": "average pool"}
OP_TITLES = {"conv2d": "conv", "max_pool2d": "max pool", "avg_pool2d": "average pool", "linear": "dense"}


@dataclass
class Stage:
    """A layer that has weights or changes the shape, with the layers that follow it and keep the shape."""

    titles: list[str]
    shape: tuple[int, ...]  # of one sample
    color: str
    window: Window | None = None
    repeat_count: int = 1


def _make_stage(box: Box) -> Stage:
    shape, main_ops = box.output.shape[1:], [vertex for vertex in box.vertices if vertex.op_name in OP_TITLES]
    if len(main_ops) != 1 or (box.call and box.call.has_nested_calls):
        return Stage([TITLES.get(box.title, box.title)], shape, "parameter" if box.find_parameters() else "group")
    (op,) = main_ops
    window, titles = next((x for x in op.operands if isinstance(x, Window)), None), [OP_TITLES[op.op_name]]
    if window:
        titles[0] += f" {format_shape(window.size)}"
        default_stride = (1, 1) if op.op_name == "conv2d" else window.size
        strides = format_shape(tuple(dict.fromkeys(window.stride)))
        titles += [f"stride {strides}"] * (window.stride != default_stride)
    return Stage(titles, shape, "group" if "pool" in op.op_name else "parameter", window)


def _find_chain(snapshot: Snapshot) -> CollapsedGraph | None:
    """Return the graph at the greatest depth at which its layers form a chain."""
    max_depth = max((len(vertex.calls) for vertex in snapshot.vertices), default=0)
    for depth in range(max_depth - 1, 0, -1) if max_depth > 1 else [0]:
        graph = CollapsedGraph(snapshot, depth, MAX_BOXES)
        if graph.is_chain() and not any(box.kind is BoxKind.COLLAPSED for box in graph.steps):
            return graph
    return None


def find_stages(snapshot: Snapshot) -> list[Stage]:
    """Return the input and the stages, or none if the graph is not a chain of layers on (N, C, H, W) images."""
    if not any(x.op_name in WINDOW_OPS for x in snapshot.vertices) or not (graph := _find_chain(snapshot)):
        return []
    image = graph.get_predecessors(graph.steps[0])[0].output
    if len(image.shape) != 4 or any(len(box.output.shape) not in (2, 4) for box in graph.steps):
        return []
    stages = [Stage(["input"], image.shape[1:], "value")]
    for box in graph.steps:
        stage, op_names = _make_stage(box), {vertex.op_name for vertex in box.vertices}
        if op_names == {"reshape"} and len(stage.shape) == 1:  # flattening is evident from the next volume
            continue
        if stage.shape != stages[-1].shape or not op_names.isdisjoint(OP_TITLES):
            stages.append(stage)
        else:
            stages[-1].titles += stage.titles
    if len(stages) <= MAX_SEPARATE_STAGES:
        return stages
    merged = stages[:1]
    for stage in stages[1:]:
        if (stage.titles, stage.shape) == (merged[-1].titles, merged[-1].shape):
            merged[-1].repeat_count += 1
        else:
            merged.append(stage)
    return merged


def _move_into_page(point: Point, distance: float) -> Point:
    return point[0] + DEPTH_AXIS[0] * distance, point[1] + DEPTH_AXIS[1] * distance


def _make_cuboid(stage: Stage, max_side: int) -> Picture:
    """Return a cuboid whose thickness grows with the channels. The region "map" bounds its (H, W) face."""
    if len(stage.shape) == 1:
        thickness, height, depth = 12.0, min(24 + 13 * math.log2(max(stage.shape[0], 1)), 1.3 * MAX_SIDE), 14.0
    else:
        thickness = min(3 + 4.2 * stage.shape[0] ** 0.45, 90)
        height, depth = (MIN_SIDE + (MAX_SIDE - MIN_SIDE) * (side / max_side) ** 0.7 for side in stage.shape[1:])
    front = make_centered_rectangle(thickness, height).translate(*_move_into_page((0, 0), -depth / 2))
    cuboid = Picture(thickness + DEPTH_AXIS[0] * depth, height - DEPTH_AXIS[1] * depth)
    top, side = ([a, b, _move_into_page(b, depth), _move_into_page(a, depth)] for a, b in pairwise(front.corners[:3]))
    for face, shade in (front.corners, 0.28), (top, 0.12), (side, 0):
        cuboid.elements.append(Shape(face, stage.color, f"{stage.color}-fill"))
        cuboid.elements += [Shape(face, fill=stage.color, opacity=shade)] * bool(shade)
    cuboid.regions = {"map": Shape(side).bounds, "front": front}
    return cuboid


def _make_volume(stage: Stage, max_side: int, top_height: float, radius: float) -> Picture:
    cuboid = _make_cuboid(stage, max_side)
    title = stage.titles[0] + f" (×{stage.repeat_count})" * (stage.repeat_count > 1)
    lines = [make_text(title, is_bold=True), *(make_text(text, 13, "muted") for text in stage.titles[1:4])]
    shape = make_text(format_shape(stage.shape), color="value", is_bold=True)
    volume = Picture(max(part.width for part in (cuboid, shape, *lines)), 2 * (radius + shape.height + 8))
    volume.add_picture(cuboid)
    volume.add_picture(shape, 0, radius + 8 + shape.height / 2)
    for index, line in enumerate(lines):
        volume.add_picture(line, 0, -radius - top_height + 17 * index + line.height / 2)
    volume.top_margin = max(top_height - shape.height - 8, 0)
    return volume


def _add_receptive_field(picture: Picture, source: Node, target: Node, fraction: float) -> None:
    """Draw a window that covers `fraction` of the feature map of `source`, and the unit of `target` that it feeds."""
    face, front = (
        node.picture.regions[key].translate(node.u, node.v) for node, key in ((source, "map"), (target, "front"))
    )
    side = max(fraction * face.width / DEPTH_AXIS[0], 6)
    x, y = face.center
    corners = [
        _move_into_page((x, y + dy * side / 2), dz * side / 2) for dy, dz in ((-1, -1), (-1, 1), (1, 1), (1, -1))
    ]
    unit = front.left, y
    for corner in corners:
        picture.add_line([corner, unit], line_width=0.8)
    picture.elements.append(Shape(corners, "text", "background", line_width=1))
    picture.add_circle(unit, 2.6, fill="text")


def make_volumes_picture(stages: list[Stage], options: Options) -> Picture:
    max_side = max(max(stage.shape[1:], default=1) for stage in stages)
    radius = max(_make_cuboid(stage, max_side).height for stage in stages) / 2
    top_height = 17 * max(len(stage.titles[:4]) for stage in stages) + 8
    nodes = [Node(_make_volume(stage, max_side, top_height, radius)) for stage in stages]
    layout = LayeredLayout(nodes, [Edge(*pair) for pair in pairwise(nodes)], options.flow, 18)
    picture = Picture()
    layout.add_nodes_to(picture)
    for (source, target), (before, stage), route in zip(pairwise(nodes), pairwise(stages), layout.routes):
        if options.flow.direction != "right":
            picture.add_arrow(route)
        elif stage.window and source.u < target.u:
            _add_receptive_field(picture, source, target, min(stage.window.span[0] / before.shape[1], 1))
        else:  # extend the arrow past the captions, up to the cuboids
            start = source.u + source.picture.regions["map"].right + 6, route[0][1]
            end = target.u + target.picture.regions["front"].left - 6, route[-1][1]
            picture.add_arrow([start, *route[1:-1], end])
    return picture
