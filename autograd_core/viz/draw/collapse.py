"""Grouping of vertices into the boxes of a diagram.

Each module call collapses into one box. While there are too many boxes, repeated sequences collapse, then the middle.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby

import numpy as np

from autograd_core.eager.metadata import TypesetName
from autograd_core.viz.draw.array_labels import is_grid_shape
from autograd_core.viz.draw.formulas import get_op_title
from autograd_core.viz.draw.leaves import classify_leaves, find_input_aliases
from autograd_core.viz.explain.latex_printer import LatexPrinter
from autograd_core.viz.explain.merge import merge_steps
from autograd_core.viz.model.nodes import ModuleCall, Vertex, VertexKind
from autograd_core.viz.model.snapshot import Snapshot

MAX_EXPANDED_OPS = 12  # a network with at most this many ops is drawn op by op
DEFAULT_MAX_BOXES = 24  # not counting leaves; an explicit depth raises the limit
MAX_SEPARATE_LEAVES = 6  # per box; more are grouped
MAX_MERGED_VERTICES = 10_000  # the ops of a larger graph are collapsed anyway
MAX_PERIOD = 200
MAX_COLLAPSED_REPEATS = 8
WEIGHTED_OPS = ("linear", "conv2d")  # whose operands are x, w and b
ATOMIC_LAYERS = ("MultiheadAttention",)  # expanded only with every other layer, since their ops are mostly reshapes


class BoxKind(Enum):
    LEAF = auto()
    LEAF_GROUP = auto()
    OP = auto()
    LAYER = auto()
    COLLAPSED = auto()  # a sequence of ops or layers


@dataclass(eq=False, slots=True)
class Box:
    kind: BoxKind
    vertices: list[Vertex]
    title: str = ""
    call: ModuleCall | None = None
    has_activation: bool = False  # whether the activation after a layer was merged into its box
    title_counts: tuple[tuple[str, int], ...] = ()  # in one repeat of a collapsed sequence
    repeat_count: int = 1

    @property
    def output(self) -> Vertex:
        """The last vertex in the box."""
        return self.vertices[-1]

    def find_parameters(self) -> list[Vertex]:
        return list({x: None for vertex in self.vertices for x in vertex.inputs if x.kind is VertexKind.PARAMETER})

    def find_outputs(self) -> list[Vertex]:
        members = set(self.vertices)
        return [vertex for vertex in self.vertices if not vertex.uses or not members.issuperset(vertex.users)]


def _group_by_call(vertices: list[Vertex], depth: int | None) -> list[Box]:
    """Return a box for each module call at `depth`, or for the innermost call if none is that deep.

    Every other op gets its own box, as all ops do if `depth` is None.
    """

    def get_enclosing_call(vertex: Vertex) -> ModuleCall | None:
        if depth is None or not vertex.calls:
            return None
        for call in vertex.calls[:depth]:
            if call.class_name in ATOMIC_LAYERS:
                return call
        call = vertex.calls[min(depth, len(vertex.calls) - 1)]
        return call if len(vertex.calls) > depth or not call.has_nested_calls else None

    boxes = []
    for call, members in groupby(vertices, get_enclosing_call):
        if call is None:
            boxes += [Box(BoxKind.OP, [vertex], get_op_title(vertex)) for vertex in members]
        else:
            boxes.append(Box(BoxKind.LAYER, list(members), call.class_name, call))
    return boxes


def _merge_activations(boxes: list[Box]) -> list[Box]:
    """Merge each parameterless activation into the preceding layer, if it is that layer's only user."""
    merged: list[Box] = []
    for box in boxes:
        previous, vertex = merged[-1] if merged else box, box.output
        follows_layer = previous.kind is BoxKind.LAYER and previous.output.uses == [(vertex, 0)]
        is_activation = len(box.vertices) == 1 and vertex.is_activation and not box.find_parameters()
        if follows_layer and is_activation and not previous.has_activation:
            previous.vertices, previous.has_activation = [*previous.vertices, vertex], True
            previous.title += " + " + box.title
        else:
            merged.append(box)
    return merged


def _make_op_boxes(vertices: list[Vertex], max_depth: int, group_losses: bool) -> list[Box]:
    boxes = []
    for box in _group_by_call(vertices, max_depth):
        is_loss = box.title.endswith("Loss") and len(box.vertices) > 1
        boxes += [box] if is_loss and group_losses else _group_by_call(box.vertices, None)
    return boxes


def _needs_layer_view(vertex: Vertex) -> bool:
    if vertex.op_name == "conv2d":
        return not all(is_grid_shape(x.shape) for x in (vertex, *vertex.operands[:2]))
    return vertex.op_name == "recur" or any(call.class_name in ATOMIC_LAYERS for call in vertex.calls)


def _make_boxes(snapshot: Snapshot, depth: int | None, max_boxes: int) -> list[Box]:
    """Return the boxes at `depth`, or by default at the greatest depth that gives at most `max_boxes`."""
    vertices = snapshot.computed_vertices
    max_depth = max((len(vertex.calls) for vertex in vertices), default=0)
    if depth is not None:
        return _group_by_call(vertices, depth if depth < max_depth else None)
    is_small = len(vertices) <= max(MAX_EXPANDED_OPS, max_boxes - DEFAULT_MAX_BOXES)
    if not max_depth or (is_small and not any(map(_needs_layer_view, vertices))):
        return _make_op_boxes(vertices, max_depth, group_losses=max_boxes == DEFAULT_MAX_BOXES)
    for candidate_depth in range(max_depth - 1, 0, -1):
        boxes = _merge_activations(_group_by_call(vertices, candidate_depth))
        if len(boxes) <= max_boxes or candidate_depth == 1:
            return boxes
    return _merge_activations(_group_by_call(vertices, 0))


def _collapse_boxes(boxes: list[Box], repeat_count: int = 1) -> Box:
    title_counts: Counter[str] = Counter()
    for box in boxes[: len(boxes) // repeat_count]:
        if box.kind is BoxKind.COLLAPSED:
            title_counts.update({title: count * box.repeat_count for title, count in box.title_counts})
        else:
            title_counts[box.title] += 1
    vertices = [vertex for box in boxes for vertex in box.vertices]
    return Box(BoxKind.COLLAPSED, vertices, title_counts=(*title_counts.items(),), repeat_count=repeat_count)


def _find_longest_repeat(boxes: list[Box]) -> tuple[int, int, int]:
    """Return (start, period, repeat count) of the longest periodic run of boxes. The count is 0 if there is none."""
    codes: dict[object, int] = {}
    keys = (box if box.kind is BoxKind.COLLAPSED else (box.title, box.output.shape) for box in boxes)
    sequence = np.array([codes.setdefault(key, len(codes)) for key in keys])
    best = (0, 1, 0)
    for period in range(1, min(MAX_PERIOD, len(boxes) // 3) + 1):
        # The indices at which a box differs from the one a period later. Their largest gap is the longest run.
        mismatches = np.flatnonzero(np.r_[True, sequence[period:] != sequence[:-period], True])
        index = int(np.diff(mismatches).argmax())
        repeat_count = int(mismatches[index + 1] - mismatches[index] - 1) // period + 1
        min_repeat_count = 4 if period <= 4 else 3  # short sequences repeat by chance
        if repeat_count >= min_repeat_count and (repeat_count - 1) * period > best[1] * best[2]:
            best = (int(mismatches[index]), period, repeat_count)
    return best


def _count_visible_repeats(pattern: list[Box], repeat_count: int, max_boxes: int) -> tuple[int, int]:
    """Return how many repeats of `pattern` stay expanded before the collapsed box, and how many after it."""
    is_short = len(pattern) <= (6 if any(box.kind is BoxKind.LAYER for box in pattern) else 1)
    if is_short and repeat_count > 4:
        return 2, 1
    return int(len(pattern) <= max_boxes * 2 // 3), int(len(pattern) <= 3)


def _limit_box_count(boxes: list[Box], max_boxes: int) -> list[Box]:
    """Collapse runs of `boxes` until at most `max_boxes` remain. The order is topological, so no cycle can arise."""
    for _ in range(MAX_COLLAPSED_REPEATS):
        if len(boxes) <= max_boxes:
            return boxes
        start, period, repeat_count = _find_longest_repeat(boxes)
        if not repeat_count:
            break
        leading, trailing = _count_visible_repeats(boxes[start : start + period], repeat_count, max_boxes)
        run = slice(start + leading * period, start + (repeat_count - trailing) * period)
        boxes[run] = [_collapse_boxes(boxes[run], repeat_count - leading - trailing)]
    if len(boxes) <= max_boxes:
        return boxes
    margin = max_boxes // 4
    return [*boxes[:margin], _collapse_boxes(boxes[margin:-margin]), *boxes[-margin:]]


class CollapsedGraph:
    """The boxes of a diagram and the edges between them. `steps` has the non-leaf boxes, in topological order."""

    def __init__(self, snapshot: Snapshot, depth: int | None = None, max_boxes: int = DEFAULT_MAX_BOXES) -> None:
        if depth is None and len(snapshot.vertices) <= MAX_MERGED_VERTICES:
            snapshot = merge_steps(snapshot)  # a loss or a norm is one op, as in `explain`
        self.snapshot = snapshot
        classify_leaves(snapshot)
        self.aliases = find_input_aliases(snapshot)
        steps = _make_boxes(snapshot, depth, max_boxes)
        self.steps = _limit_box_count(steps, max_boxes if depth is None else max(max_boxes, 8 * DEFAULT_MAX_BOXES))
        self.is_layer_view = any(box.kind is BoxKind.LAYER and box.find_parameters() for box in self.steps)
        self.box_by_vertex = {vertex: box for box in self.steps for vertex in box.vertices}
        self.leaves: list[Box] = []
        for box in self.steps:
            self._add_input_leaves(box)
        if not self.steps:
            self._add_leaf(Box(BoxKind.LEAF, [snapshot.root]))
        self.box_by_vertex |= {x: self.box_by_vertex[y] for x, y in self.aliases.items() if y in self.box_by_vertex}
        self.edges = self._find_edges()

    def _find_edges(self) -> dict[tuple[Box, Box], list[tuple[Vertex, int]]]:
        """Return the uses that connect each (source, user) pair of boxes."""
        edges: dict[tuple[Box, Box], list[tuple[Vertex, int]]] = {}
        for box in self.steps:
            for vertex in box.vertices:
                for position, operand in enumerate(vertex.operands):
                    source = self.box_by_vertex.get(operand) if type(operand) is Vertex else None
                    if source is not None and source is not box and not _is_internal_leaf(operand, box):
                        edges.setdefault((source, box), []).append((vertex, position))
        return edges

    def _add_leaf(self, box: Box) -> None:
        self.leaves.append(box)
        self.box_by_vertex |= dict.fromkeys(box.vertices, box)

    def _add_input_leaves(self, box: Box) -> None:
        """Add boxes for the leaves that `box` uses and that have no box yet."""
        inputs = (self.aliases.get(x, x) for vertex in box.vertices for x in vertex.inputs if x.op is None)
        leaves = list(dict.fromkeys(x for x in inputs if x not in self.box_by_vertex and not _is_internal_leaf(x, box)))
        if box.kind is BoxKind.COLLAPSED:  # a leaf that a later, expanded box uses is added with that box
            leaves = [x for x in leaves if x.name and self.box_by_vertex[x.uses[-1][0]].kind is BoxKind.COLLAPSED]
        if len(leaves) > (1 if box.kind is BoxKind.COLLAPSED else MAX_SEPARATE_LEAVES):
            self._add_leaf(Box(BoxKind.LEAF_GROUP, leaves))
        else:
            for leaf in leaves:
                self._add_leaf(Box(BoxKind.LEAF, [leaf]))

    def fold_transposes(self) -> None:
        """Merge each unnamed transpose of a leaf into the leaf's box, as the Wᵀ of `X @ W.T`, and name it so."""
        for box in [box for box in self.steps if box.kind is BoxKind.OP and _is_leaf_transpose(box.output)]:
            transposed, matrix = box.output, box.output.operands[0]
            if (leaf := self.box_by_vertex[matrix]).kind is not BoxKind.LEAF:
                continue
            transposed.name = TypesetName(f"{matrix.name}ᵀ", LatexPrinter().add_superscript(matrix.latex, "T"))
            leaf.vertices.append(transposed)
            self.box_by_vertex[transposed] = leaf
            self.steps.remove(box)
        self.edges = self._find_edges()

    def get_predecessors(self, box: Box) -> list[Box]:
        return [source for source, user in self.edges if user is box]

    def get_successors(self, box: Box) -> list[Box]:
        return [user for source, user in self.edges if source is box]

    def is_chain(self) -> bool:
        """Return whether the steps form a path, each with at most one unshared side input (two for weight and bias)."""
        for box, next_box in zip(self.steps, self.steps[1:]):
            if self.get_successors(box) != [next_box]:
                return False
        if any(len(self.get_successors(leaf)) > 1 for leaf in self.leaves):
            return False
        if any(len(uses) > 1 and user.kind is BoxKind.OP for (_, user), uses in self.edges.items()):  # as in x · x
            return False
        for box in self.steps:
            has_weight = box.kind is BoxKind.OP and box.output.op_name in WEIGHTED_OPS
            has_weight = has_weight and all(x.op is None for x in box.output.inputs[1:])
            if len(self.get_predecessors(box)) > (3 if has_weight else 2):
                return False
        return bool(self.steps)


def _is_leaf_transpose(vertex: Vertex) -> bool:
    is_transpose = vertex.op_name == "permute" and vertex.operands[1] == (1, 0) and vertex.operands[0].op is None
    return is_transpose and not vertex.is_named and [user.op_name for user in vertex.users] == ["matmul"]


def _is_internal_leaf(leaf: Vertex, box: Box) -> bool:
    """Return whether `leaf` is drawn as part of `box`, as the parameters and constants of a layer are."""
    is_collapsed_layer = box.kind is BoxKind.COLLAPSED and bool(leaf.uses and leaf.first_user.calls)
    is_layer = box.kind is BoxKind.LAYER or is_collapsed_layer
    return is_layer and leaf.kind in (VertexKind.PARAMETER, VertexKind.CONSTANT)


def has_skip_connection(graph: CollapsedGraph, box: Box) -> bool:
    """Return whether the input of a container has several uses inside it, which one addition joins."""
    if box.call is None or not box.call.has_nested_calls or box.call.class_name in ATOMIC_LAYERS:
        return False
    sources = graph.get_predecessors(box)[:1]
    uses = [use for source in sources for use in graph.edges[source, box]]
    inputs = {vertex.operands[position] for vertex, position in uses}
    additions = [v for v in box.vertices if v.op_name == "add" and all(x.op or x in inputs for x in v.inputs)]
    return len(uses) > 1 and len(additions) == 1
