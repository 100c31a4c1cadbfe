"""The structure of a diagram in the DOT language, for Graphviz and the tools that read it."""

from typing import Any, NamedTuple

from autograd_core.viz.draw.collapse import BoxKind, CollapsedGraph
from autograd_core.viz.draw.layouts.graph import make_box_ids
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.number_format import format_shape, format_value

RANK_DIRECTIONS = {"right": "LR", "left": "RL", "down": "TB", "up": "BT"}


class Structure(NamedTuple):
    """Only strings, so that a drawing keeps no array alive."""

    lines_by_id: dict[str, list[str]]
    edges: list[tuple[str, str]]
    direction: str

    def to_digraph(self) -> Any:
        import graphviz

        digraph = graphviz.Digraph(graph_attr={"rankdir": RANK_DIRECTIONS[self.direction]}, node_attr={"shape": "box"})
        for box_id, lines in self.lines_by_id.items():
            label = r"\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines)
            digraph.node(box_id, graphviz.nohtml(label))
        digraph.edges(self.edges)
        return digraph


def describe_structure(graph: CollapsedGraph, options: Options) -> Structure:
    box_ids, lines_by_id = make_box_ids(graph), {}
    for box, box_id in box_ids.items():
        vertex = box.vertices[0] if box.kind is BoxKind.LEAF else box.output
        lines = [box.title or ", ".join(title for title, _ in box.title_counts), str(vertex.name)]
        has_value = options.show_values or not vertex.name
        lines.append(format_value(vertex.value, vertex.shape) if has_value else format_shape(vertex.shape))
        if options.show_values and vertex.grad is not None:
            lines.append(f"grad {format_value(vertex.grad)}")
        lines_by_id[box_id] = [line for line in lines if line]
    edges = [(box_ids[source], box_ids[user]) for source, user in graph.edges]
    return Structure(lines_by_id, edges, options.flow.direction)
