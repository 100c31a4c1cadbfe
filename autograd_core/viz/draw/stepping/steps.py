"""The steps of the forward and backward passes, and the step at which each part of the diagram appears."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_core.viz.draw.collapse import Box, CollapsedGraph
from autograd_core.viz.draw.formulas import get_op_title
from autograd_core.viz.draw.graphics.scene import Picture
from autograd_core.viz.draw.layouts.graph import make_box_ids
from autograd_core.viz.draw.options import Options
from autograd_core.viz.draw.stepping.equation_labels import EquationPicture, make_equation_picture
from autograd_core.viz.explain.equations import Equation, make_backward_equations, make_forward_equation
from autograd_core.viz.explain.latex_printer import LatexPrinter
from autograd_core.viz.explain.text_printer import TextPrinter
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import format_value

MAX_LISTED_LEAVES = 12  # in the first step
MAX_TYPESET_OPS = 60  # a formula takes about 10 ms to typeset, so a larger graph gets plain text
NEVER = 10**9  # a step index


@dataclass
class Step:
    """One slider position. Boxes and edges are given by their ids, which own the elements of the diagram."""

    phase: str
    title: str
    equations: list[EquationPicture]
    active: list[str] = field(default_factory=list)  # the highlighted box, and the edges that the step follows
    focus: list[str] = field(default_factory=list)  # the boxes that must be in view, the most important first


class Interval(NamedTuple):
    """The steps in which an element is shown in full. Before them it is dimmed or hidden, and after them hidden."""

    start: int
    stop: int = NEVER
    is_dimmed_before: bool = False


Timeline = dict[str, Interval]  # by "<owner> <role>"


class StepBuilder:
    """Step 0 shows the leaves. Each op has a forward and a backward step, and the seed has the step between them."""

    def __init__(self, graph: CollapsedGraph, options: Options, remarks: list[str]) -> None:
        self.remarks = remarks
        self.graph, self.options, self.snapshot, self.box_ids = graph, options, graph.snapshot, make_box_ids(graph)
        self.forward_steps = {vertex: index for index, vertex in enumerate(self.snapshot.computed_vertices, 1)}
        self.seed_step = len(self.forward_steps) + 1
        self.printers = (TextPrinter, LatexPrinter) if self.seed_step <= MAX_TYPESET_OPS + 1 else (TextPrinter,)

    def _get_backward_step(self, vertex: Vertex) -> int:
        return 2 * self.seed_step - self.forward_steps[vertex]

    def _get_edge_id(self, source: Box, user: Box) -> str:
        return f"{self.box_ids[source]}-{self.box_ids[user]}"

    def _make_pictures(self, variants: list[list[Equation]], color: str) -> list[EquationPicture]:
        """Return a picture of each equation. `variants` has the list of equations from each of `self.printers`."""
        return [
            make_equation_picture(*pair, color=color, show_values=self.options.show_values) for pair in zip(*variants)
        ]

    def _make_op_step(self, phase: str, vertex: Vertex, equations: list[EquationPicture]) -> Step:
        box = self.graph.box_by_vertex[vertex]
        sources = [self.graph.box_by_vertex.get(x) for x in vertex.inputs if phase == "forward" or x.node is not None]
        edges = [self._get_edge_id(source, box) for source in [box, *sources] if source]
        focus = [
            self.box_ids[self.graph.box_by_vertex[x]] for x in (vertex, *vertex.inputs) if x in self.graph.box_by_vertex
        ]
        return Step(phase, get_op_title(vertex), equations, [self.box_ids[box], *edges], focus)

    def generate_steps(self) -> Iterator[Step]:
        snapshot, root, loss_name = self.snapshot, self.snapshot.root, self.snapshot.loss_name
        leaves = [leaf for leaf in snapshot.leaves if leaf.name and leaf not in self.graph.aliases][:MAX_LISTED_LEAVES]
        variants = [
            [Equation([printer().format_name(x.name)], [format_value(x.value, x.shape)]) for x in leaves]
            for printer in self.printers
        ]
        leaf_ids = [self.box_ids[box] for box in self.graph.leaves]
        yield Step("start", "The inputs and parameters", self._make_pictures(variants, "value"), focus=leaf_ids[:3])
        definitions = {}
        for vertex in self.forward_steps:
            variants = [[make_forward_equation(vertex, printer)] for printer in self.printers]
            yield self._make_op_step("forward", vertex, self._make_pictures(variants, "value"))
            definitions[vertex] = make_equation_picture(*(x for (x,) in variants), color="muted", show_values=False)
        numbers, remark = [format_value(snapshot.seed)], " ".join(self.remarks)
        variants = [
            [Equation([printer(loss_name).format_gradient(root)], numbers, remark)] for printer in self.printers
        ]
        root_ids = [self.box_ids[self.graph.box_by_vertex[root]]]
        yield Step("backward", "The first gradient", self._make_pictures(variants, "gradient"), root_ids, root_ids)
        for vertex, definition in reversed(definitions.items()):
            variants = [make_backward_equations(vertex, printer, loss_name) for printer in self.printers]
            yield self._make_op_step("backward", vertex, [definition, *self._make_pictures(variants, "gradient")])

    def make_timeline(self, picture: Picture) -> Timeline:
        intervals: dict[str, dict[str, Interval]] = {}  # by owner, then by role; "" is the default role

        def add_edge(edge_id: str, users: list[Vertex], has_grad: bool) -> None:
            start, reversal = self.forward_steps[users[0]], self._get_backward_step(users[-1]) if has_grad else NEVER
            intervals[edge_id] = {"": Interval(start, NEVER, True), "forward": Interval(start, reversal, True)}
            intervals[edge_id]["backward"] = Interval(reversal)

        for box, box_id in self.box_ids.items():
            first, output = box.vertices[0], box.output
            # The backward pass visits a value's first user last, which completes its gradient.
            grad_step = self._get_backward_step(output.first_user) if output.uses else self.seed_step
            intervals[box_id] = {
                "": Interval(self.forward_steps.get(first, 0), NEVER, True),
                "value": Interval(self.forward_steps.get(output, 0)),
                "grad": Interval(grad_step),
            }
            if first.op is not None:
                intervals[box_id]["parameter-grad"] = Interval(self._get_backward_step(first))
                add_edge(self._get_edge_id(box, box), [output], has_grad=True)
            else:  # in a circuit, the line from a leaf's name to its wire
                intervals[self._get_edge_id(box, box)] = {"": Interval(0), "backward": Interval(NEVER)}
        for (source, user), uses in self.graph.edges.items():
            has_grad = any(vertex.operands[position].node is not None for vertex, position in uses)
            add_edge(self._get_edge_id(source, user), [vertex for vertex, _ in uses], has_grad)
        return {f"{x.owner} {x.role}": intervals[x.owner].get(x.role, intervals[x.owner][""]) for x in picture.elements}
