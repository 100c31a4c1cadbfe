"""Layout of a chain of ops: the forward pass in one row, and the backward pass in a row below it."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

from autograd_core.viz.draw import formulas, group_labels, labels
from autograd_core.viz.draw.collapse import WEIGHTED_OPS, Box, BoxKind, CollapsedGraph
from autograd_core.viz.draw.graphics.blocks import Label, make_text
from autograd_core.viz.draw.graphics.scene import Picture, Point
from autograd_core.viz.draw.layouts.windows import add_window_highlights
from autograd_core.viz.draw.options import Options
from autograd_core.viz.model.nodes import Vertex

COLUMN_GAP, BRANCH_GAP, ROW_GAP, BAND_GAP = 26, 40, 26, 30  # in points
LEAF, FORWARD, BACKWARD, LEAF_GRAD = range(4)  # the rows, from top to bottom
NO_FORMULA = formulas.EdgeFormula(None)


@dataclass
class Column:
    """From top to bottom: `leaf`, `forward` (a value or op), `backward` (its gradient or VJP), `leaf_grad`."""

    forward: Picture
    backward: Picture | None = None
    leaf: Picture | None = None
    leaf_grad: Picture | None = None
    is_value: bool = False
    break_cost: float = 0

    @property
    def cells(self) -> list[Picture | None]:
        return [self.leaf, self.forward, self.backward, self.leaf_grad]


def _qualify_regions(picture: Picture, *prefix: object) -> Picture:
    picture.regions = {(*prefix, *index): region for index, region in picture.regions.items()}
    return picture


class ChainLayout:
    """Lays out a graph for which `is_chain()` holds, with alternating columns of values and ops."""

    def __init__(self, graph: CollapsedGraph, options: Options) -> None:
        self.graph, self.options, self.flow, self.loss_name = graph, options, options.flow, graph.snapshot.loss_name

    def _make_gradient_picture(self, vertex: Vertex, edge: formulas.EdgeFormula = NO_FORMULA) -> Picture | None:
        if not self.options.show_backward or vertex.node is None:
            return None
        name = formulas.get_gradient_label(vertex, self.loss_name)
        return _qualify_regions(labels.make_gradient_picture(vertex, name, edge, self.options), "grad", vertex)

    def _make_leaf_picture(self, leaf: Box) -> Picture:
        picture = group_labels.make_leaf_picture(leaf, self.options, not self.options.show_backward)
        return _qualify_regions(picture, "value", leaf.vertices[0])

    def _make_value_column(self, box: Box) -> Column:
        if box.kind is BoxKind.LEAF_GROUP:
            return Column(self._make_leaf_picture(box), is_value=True)
        vertex = box.output
        forward = labels.make_value_picture(vertex, self.options, not self.options.show_backward)
        column = Column(_qualify_regions(forward, "value", vertex), self._make_gradient_picture(vertex), is_value=True)
        column.break_cost = 0.05 if any(user.is_activation for user in vertex.users) else 0  # within a layer
        return column

    def _make_op_column(self, vertex: Vertex, title: Label, row_operand: Vertex | None, leaf: Box | None) -> Column:
        """Return the column of an op that takes `row_operand` from the left and `leaf` from above.

        `row_operand` is None for the addition of a bias, which is the second half of an op.
        """
        detail = labels.describe_static_arguments(vertex) if row_operand else ""
        column = Column(labels.make_op_picture(title, detail), leaf=self._make_leaf_picture(leaf) if leaf else None)
        if not self.options.show_backward:
            return column
        vjps = formulas.derive_edge_formulas(vertex, self.loss_name)
        if leaf and leaf.kind is BoxKind.LEAF and leaf.output in vjps:
            matrix, operand = leaf.vertices[0], leaf.output
            if matrix is not operand:  # see `CollapsedGraph.fold_transposes`
                vjps = {x: formulas.unfold_transpose(vjp, matrix, operand, x is operand) for x, vjp in vjps.items()}
            column.leaf_grad = self._make_gradient_picture(matrix, vjps[operand])
        if row_operand in vjps:
            upstream = formulas.get_gradient_label(vertex, self.loss_name)
            column.backward = labels.make_vjp_picture(vertex, vjps[row_operand], upstream)
        elif row_operand is None and any(x in vjps for x in vertex.operands[:2]):
            column.backward = labels.make_op_picture(Label("copy"), style=labels.VJP_STYLE)
        return column

    def _make_group_column(self, box: Box, leaf: Box | None) -> Column:
        """Return the column of a loss layer or of a collapsed sequence."""
        is_collapsed = box.kind is BoxKind.COLLAPSED
        if is_collapsed:
            column = Column(group_labels.make_step_picture(self.graph, box, self.options, show_grad=False))
        else:
            column = Column(labels.make_op_picture(Label(box.title)))
        column.leaf = self._make_leaf_picture(leaf) if leaf else None
        if self.options.show_backward:
            vjp_title = Label("…" if is_collapsed else f"× {box.title}′")
            column.backward = labels.make_op_picture(vjp_title, style=labels.VJP_STYLE)
            if leaf and leaf.kind is BoxKind.LEAF:
                column.leaf_grad = self._make_gradient_picture(leaf.vertices[0])
        return column

    def _make_step_columns(self, box: Box, previous: Box | None) -> list[Column]:
        vertex, row_operand = box.output, previous.output if previous else None
        leaves = {source.output: source for source in self.graph.get_predecessors(box) if source is not previous}
        leaf = next(iter(leaves.values()), None)
        if box.kind is not BoxKind.OP:
            return [self._make_group_column(box, leaf)]
        if vertex.op_name in WEIGHTED_OPS and vertex.operands[0] is row_operand:
            w, b = vertex.operands[1:3]
            operator = Label("× ", r"{\times}\,") if vertex.op_name == "linear" else Label("⋆ ", r"{\star}\,")
            weight = formulas.get_name_label(w)
            if vertex.op_name == "linear" and len(vertex.shape) > 1:  # a sample in each row: x wᵀ
                weight = formulas.get_transposed_name_label(w)
            title = formulas.join_labels(operator, weight)
            columns = [self._make_op_column(vertex, title, row_operand, leaves[w])]
            if b is not None:
                title = formulas.join_labels(Label("+ ", r"{+}\,"), formulas.get_name_label(b))
                columns.append(self._make_op_column(vertex, title, None, leaves[b]))
            return columns
        title = labels.get_op_symbol(vertex)
        if leaf is not None and labels.is_binary_op(vertex):
            title = labels.format_partial_op(vertex, leaf.output, self.options.digits)
            leaf = leaf if leaf.output.name else None  # a literal appears only in the title
        return [self._make_op_column(vertex, title, row_operand, leaf)]

    def _choose_first_box(self) -> Box | None:
        """Return the leaf at which the row starts: the data if it can be told from the weights."""
        first_step = self.graph.steps[0]
        sources = self.graph.get_predecessors(first_step)
        if first_step.kind is BoxKind.OP and first_step.output.op_name in WEIGHTED_OPS:
            return sources[0]

        def get_rank(box: Box) -> tuple[bool, ...]:
            leaf = box.vertices[0]
            is_weight = leaf.kind.value == "parameter" or bool(re.match(r"[wWb]|theta|θ", leaf.name))
            return not leaf.name, box.output is not leaf, leaf.kind.value == "constant", is_weight

        # A tie in w · x goes to x.
        return min(sources[:: -1 if first_step.title in ("mul", "matmul") else 1], key=get_rank, default=None)

    def _make_columns(self) -> list[Column]:
        previous = self._choose_first_box()
        columns = [] if previous is None else [self._make_value_column(previous)]
        for box in self.graph.steps:
            columns += [*self._make_step_columns(box, previous), self._make_value_column(box)]
            previous = box
        return columns

    def _measure_rows(self, band: list[Column]) -> list[float]:
        rows = zip(*(column.cells for column in band))
        return [max((self.flow.get_extent(cell)[1] for cell in row if cell), default=0) for row in rows]

    def _position_columns(self, band: list[Column]) -> list[float]:
        """Return the u of each column, and then of the band's end. A wide cell may overhang the adjacent columns."""
        positions: list[float] = []
        row_ends = [-math.inf] * 4
        for column in band:
            radii = {row: self.flow.get_extent(cell)[0] / 2 for row, cell in enumerate(column.cells) if cell}
            u = max(*(row_ends[row] + radius for row, radius in radii.items()), *radii.values())
            positions.append(u)
            for row, radius in radii.items():
                row_ends[row] = u + radius + (COLUMN_GAP if row in (FORWARD, BACKWARD) else COLUMN_GAP / 2)
            if column.leaf_grad:
                row_ends[BACKWARD] = u + radii.get(BACKWARD, 0) + BRANCH_GAP
        return [*positions, max(row_ends)]

    def make_picture(self) -> Picture:
        columns, picture = self._make_columns(), Picture()

        def get_band(indices: range) -> list[Column]:
            return columns[max(indices.start - 1, 0) : indices.stop]  # repeats the value that ends the previous band

        def measure(bands: list[range]) -> Point:
            heights = [height + ROW_GAP for band in bands for height in self._measure_rows(get_band(band)) if height]
            return max(self._position_columns(get_band(band))[-1] for band in bands), sum(heights) + BAND_GAP * len(
                bands
            )

        lengths = [end - start for start, end in pairwise(self._position_columns(columns))]
        costs = [column.break_cost if column.is_value and index else math.inf for index, column in enumerate(columns)]
        top = 0.0
        for indices in self.flow.wrap_columns(lengths, costs, measure):
            top = self._add_band(picture, get_band(indices), top) + BAND_GAP
        return picture

    def _add_band(self, picture: Picture, band: list[Column], top: float) -> float:
        """Add `band` below v = `top`, and return the v of its bottom."""
        positions, heights, part = self._position_columns(band), self._measure_rows(band), Picture()
        centers: dict[tuple[int, int], Point] = {}
        for row, height in enumerate(heights):
            for index, column in enumerate(band):
                if cell := column.cells[row]:
                    radius = self.flow.get_extent(cell)[1] / 2  # leaves and their gradients are next to their ops
                    v = top + {LEAF: height - radius, LEAF_GRAD: radius}.get(row, height / 2)
                    centers[index, row] = positions[index], v
                    part.add_picture(cell, *self.flow.to_xy(centers[index, row]))
            top += height + ROW_GAP if height else 0

        def get_port(index: int, row: int, du: int, dv: int) -> Point:
            (u, v), (length, breadth) = centers[index, row], self.flow.get_extent(band[index].cells[row])  # type: ignore[arg-type]
            return u + du * length / 2, v + dv * breadth / 2

        def add_arrow(color: str, *route: Point) -> None:
            part.add_arrow([self.flow.to_xy(point) for point in route], color)

        for index, column in enumerate(band):
            if index:
                add_arrow("line", get_port(index - 1, FORWARD, 1, 0), get_port(index, FORWARD, -1, 0))
            if column.leaf:
                add_arrow("line", get_port(index, LEAF, 0, 1), get_port(index, FORWARD, 0, -1))
            if (index + 1, BACKWARD) not in centers:
                continue
            start = get_port(index + 1, BACKWARD, -1, 0)
            if column.backward:
                add_arrow("gradient", start, get_port(index, BACKWARD, 1, 0))
            if not column.leaf_grad:
                continue
            end = get_port(index, LEAF_GRAD, 0, -1)
            if not column.backward:
                add_arrow("gradient", start, (end[0], start[1]), end)
                continue
            # The leaf's gradient comes from the op's upstream gradient, not from the VJP of the other operand.
            fork = get_port(index, BACKWARD, 1, 0)[0] + BRANCH_GAP * 0.55, start[1]
            part.add_circle(self.flow.to_xy(fork), 3.2, fill="gradient")
            if fork[0] < get_port(index, LEAF_GRAD, 1, 0)[0] - 8:
                add_arrow("gradient", fork, (fork[0], end[1]))
            else:
                add_arrow("gradient", fork, (fork[0], end[1] - 18), (end[0], end[1] - 18), end)
        self._add_row_captions(part, centers)
        add_window_highlights(part, self.graph.snapshot)
        picture.add_picture(part)
        return top

    def _add_row_captions(self, part: Picture, centers: dict[tuple[int, int], Point]) -> None:
        levels = {row: v for (_, row), (_, v) in centers.items()}
        for row, text, color in [(FORWARD, "forward", "muted"), (BACKWARD, "backward", "gradient")] * (
            BACKWARD in levels
        ):
            caption = make_text(text, color=color)
            u = -20 if self.flow.is_vertical else -50
            part.add_picture(caption, *self.flow.to_xy((u, levels[row])))
