"""Layout of an arbitrary graph: as boxes, or as a circuit whose wires carry scalars."""

from enum import Enum, auto
from itertools import pairwise

from autograd_core.viz.draw import formulas, group_labels, labels
from autograd_core.viz.draw.array_labels import format_scalar
from autograd_core.viz.draw.collapse import WEIGHTED_OPS, Box, BoxKind, CollapsedGraph
from autograd_core.viz.draw.graphics.blocks import FrameStyle, Label, make_row, make_text
from autograd_core.viz.draw.graphics.flow import Flow
from autograd_core.viz.draw.graphics.layered import Edge, LayeredLayout, Node
from autograd_core.viz.draw.graphics.scene import Picture, offset_polyline
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.nodes import Vertex

GATE_STYLE = FrameStyle("text", "panel", radius=22, line_width=1.6)
BOX_GAP, GATE_GAP = 34, 18  # the least gap between columns, in points
ARROW_OFFSET = 4.5  # of a forward and a backward arrow from their center line


class Arrows(Enum):
    FORWARD = auto()
    PARALLEL = auto()  # a backward arrow beside each forward one
    COINCIDENT = auto()  # both on one line, for the stepper, which shows one at a time


def make_box_ids(graph: CollapsedGraph) -> dict[Box, str]:
    """Return the id of each box, which is the `owner` of its elements. An edge is owned by "<source>-<user>"."""
    return {box: f"n{index}" for index, box in enumerate(graph.leaves + graph.steps)}


def is_scalar_graph(graph: CollapsedGraph) -> bool:
    boxes = graph.leaves + graph.steps
    return all(box.kind in (BoxKind.LEAF, BoxKind.OP) and not box.output.shape for box in boxes)


def _find_longest_path(graph: CollapsedGraph) -> list[Box]:
    longest_to: dict[Box, list[Box]] = {box: [box] for box in graph.leaves}
    for source, user in graph.edges:
        if len(longest_to.setdefault(source, [source])) >= len(longest_to.get(user, ())):
            longest_to[user] = [*longest_to[source], user]
    return max(longest_to.values(), key=len, default=[])


def _find_recurrent_rows(graph: CollapsedGraph) -> list[list[Box]]:
    """Return the chains of boxes that repeat one layer or op, if some layer with parameters is applied recurrently."""

    def get_key(box: Box) -> object:
        return box.title, box.find_parameters() if box.call else None

    rows: list[list[Box]] = []
    for box in graph.steps:
        for row in rows:
            is_collapsed_repeat = box.kind is BoxKind.COLLAPSED and len(row) > 1 and bool(row[0].find_parameters())
            if (row[-1], box) in graph.edges and (get_key(box) == get_key(row[0]) or is_collapsed_repeat):
                row.append(box)
                break
        else:
            rows.append([box])
    rows = [row for row in rows if len(row) > 1]
    return rows if any(row[0].find_parameters() and row[0].call for row in rows) else []


class GraphLayout:
    """Gives each box one node, or two for an op and its output, and joins them by edges."""

    def __init__(self, graph: CollapsedGraph, options: Options, arrows: Arrows, is_circuit: bool = False) -> None:
        self.graph, self.options, self.arrows, self.is_circuit = graph, options, arrows, is_circuit
        self.box_ids, self.rows, self.flow = make_box_ids(graph), _find_recurrent_rows(graph), options.flow
        if self.rows:  # time runs along the direction, and the layers of one step across it
            self.flow = Flow("right" if self.flow.is_vertical else "up", aspect_ratio=None)
        self.straight_edges = set(pairwise([] if self.rows or is_circuit else _find_longest_path(graph)))
        self.nodes: list[Node] = []
        self.edges: list[tuple[Edge, str, bool]] = []  # with the owner, and whether a gradient flows back
        self.entries: dict[Box, Node] = {}
        self.exits: dict[Box, Node] = {}

    def _add_node(self, picture: Picture, owner: str, **attributes: float) -> Node:
        self.nodes.append(Node(picture.set_tags(owner=owner), **attributes))  # type: ignore[arg-type]
        return self.nodes[-1]

    def _add_wire(self, above: Picture, below: Picture, owner: str) -> Node:
        """Add a piece of wire with `above` over it and `below` under it."""
        extents = [self.flow.get_extent(label) for label in (above, below)]
        spread = ARROW_OFFSET if self.arrows is Arrows.PARALLEL else 0
        length, offset = max(extents)[0] + 16, spread + (6 if self.flow.is_vertical else 3)
        breadth = 2 * (offset + max(breadth for _, breadth in extents))
        wire = Picture(breadth, length) if self.flow.is_vertical else Picture(length, breadth)
        ends = [self.flow.to_xy((side * length / 2, 0)) for side in (-1, 1)]
        wire.add_line(offset_polyline(ends, -spread))
        if spread:
            wire.add_line(offset_polyline(ends, spread), "gradient")
        for side, label, (_, label_breadth) in zip((-1, 1), (above, below), extents):
            wire.add_picture(label, *self.flow.to_xy((0, side * (offset + label_breadth / 2))))
        return self._add_node(wire, owner, is_wire=True)

    def _make_number(self, x: object, color: str, role: str) -> Picture:
        text = "" if x is None else format_scalar(x, self.options.digits)
        return make_text(text, 16, color).set_tags(role=role)

    def _add_value_wire(self, vertex: Vertex, owner: str) -> Node:
        is_referenced = any(
            user.op_name in labels.ORDERED_OPS and all(x.name for x in user.inputs) for user in vertex.users
        )
        has_name = vertex.op and (vertex.is_named or is_referenced or self.arrows is Arrows.COINCIDENT)
        name = labels.make_name_picture(formulas.get_name_label(vertex))
        if self.options.show_values:
            parts = [name, make_text("=", 15, "muted").set_tags(role="value")] if has_name else []
            above = make_row([*parts, self._make_number(vertex.value, "value", "value")], 4)
            return self._add_wire(above, self._make_number(vertex.grad, "gradient", "grad"), owner)
        has_grad = self.options.show_backward and vertex.node is not None
        gradient = formulas.get_gradient_label(vertex, self.graph.snapshot.loss_name) if has_grad else Label("")
        below = make_text(gradient, color="gradient").set_tags(role="grad")
        return self._add_wire(name if vertex.op else Picture(), below, owner)

    def _add_box(self, box: Box) -> None:
        owner, vertex, is_layer_view = self.box_ids[box], box.vertices[0], self.graph.is_layer_view
        is_leaf = box.kind in (BoxKind.LEAF, BoxKind.LEAF_GROUP)
        if is_leaf and not self.is_circuit:
            picture = group_labels.make_leaf_picture(box, self.options, is_layer_view=is_layer_view)
        elif is_leaf:
            picture = labels.make_name_picture(formulas.get_name_label(vertex, self.options.digits))
            picture.width, picture.height = picture.width + 12, picture.height + 6
        elif box.kind is BoxKind.OP and not is_layer_view:
            title, detail = (
                labels.format_op_title(vertex, self.options.digits),
                labels.describe_static_arguments(vertex),
            )
            picture = labels.make_op_picture(title, detail, GATE_STYLE if self.is_circuit else labels.OP_STYLE)
        else:
            picture = group_labels.make_step_picture(self.graph, box, self.options)
        self.entries[box] = self.exits[box] = entry = self._add_node(picture, owner)
        if self.is_circuit:
            self.exits[box] = self._add_value_wire(vertex, owner)
        elif box.kind is BoxKind.OP and not is_layer_view:
            self.exits[box] = self._add_node(labels.make_value_picture(vertex, self.options), owner)
        if self.exits[box] is not entry:
            entry.break_cost = 1  # an op stays with its output
            self.edges.append((Edge(entry, self.exits[box], 40), f"{owner}-{owner}", vertex.node is not None))
        elif is_leaf:
            entry.break_cost = 0.3

    def _add_edges(self, source: Box, user: Box, uses: list[tuple[Vertex, int]]) -> None:
        owner, head = f"{self.box_ids[source]}-{self.box_ids[user]}", self.entries[user]
        is_straight = (source, user) in self.straight_edges or (
            self.rows and len(self.graph.get_predecessors(user)) <= 2
        )
        is_straight = is_straight or (
            head is not self.exits[user] and sum(bool(x.name) for x in user.output.inputs) == 1
        )
        is_separate = head is not self.exits[user] and len(uses) <= 2
        for vertex, position in uses if is_separate else uses[:1]:
            operand, tail = vertex.operands[position], self.exits[source]
            has_grad = any(
                x.operands[index].node is not None for x, index in ([(vertex, position)] if is_separate else uses)
            )
            grad = vertex.get_operand_grad(position) if is_separate and not operand.shape else None
            if grad is not None and len(operand.uses) > 1 and self.options.show_values:  # one term of a sum
                branch = self._add_wire(Picture(), self._make_number(grad, "gradient", "backward"), owner)
                self.edges.append((Edge(tail, branch), owner, has_grad))
                self.edges.append((Edge(branch, head, 2), owner, has_grad))
            else:
                self.edges.append((Edge(tail, head, 12 if is_straight else 1), owner, has_grad))

    def _is_shown_in_title(self, source: Box, user: Box) -> bool:
        return user.kind is BoxKind.OP and labels.find_literal_operand(user.output) is source.output

    def make_picture(self) -> Picture:
        hidden = {source for source, user in self.graph.edges if self._is_shown_in_title(source, user)}
        # `dot` starts from the order of the nodes, so this puts a weight above the data and a bias below it.
        weights = {x.operands[1] for x in self.graph.snapshot.vertices if x.op_name in WEIGHTED_OPS}
        for box in sorted(self.box_ids, key=lambda box: box.output not in weights):
            if box not in hidden:
                self._add_box(box)
        for (source, user), uses in self.graph.edges.items():
            if source not in hidden:
                self._add_edges(source, user, uses)
        groups = [[self.entries[box] for box in row] for row in self.rows]
        gap = GATE_GAP if self.is_circuit else BOX_GAP
        layout = LayeredLayout(self.nodes, [edge for edge, _, _ in self.edges], self.flow, gap, groups)
        picture = Picture()
        for (edge, owner, has_grad), route in zip(self.edges, layout.routes):
            has_backward = has_grad and self.arrows is not Arrows.FORWARD
            offset = ARROW_OFFSET if has_backward and self.arrows is Arrows.PARALLEL else 0
            add_forward = picture.add_line if edge.head.is_wire else picture.add_arrow
            add_forward(offset_polyline(route, -offset), owner=owner, role="forward")
            if has_backward:
                add_backward = picture.add_line if edge.tail.is_wire and not self.is_circuit else picture.add_arrow
                add_backward(offset_polyline(route[::-1], -offset), "gradient", owner=owner, role="backward")
        layout.add_nodes_to(picture)
        return picture
