"""Layered layout of a directed acyclic graph.

Graphviz's `dot` assigns each node to a column and positions it there. This module wraps the columns and routes edges.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from autograd_core.viz.draw.graphics.dot_engine import compute_layout
from autograd_core.viz.draw.graphics.flow import Flow
from autograd_core.viz.draw.graphics.scene import Picture, Point, move_toward, simplify_polyline

# Distances, in points.
NODE_GAP, BAND_GAP, WIRE_GAP, PORT_GAP, MAX_COLUMN_GAP = 20, 22, 18, 22, 90
STUB_LENGTH = 15  # of the straight run at each end of an edge, which holds an arrowhead
MAX_OPTIMIZED_NODES = 1500  # including waypoints; an optimal layout of more takes too long
POINTS_PER_INCH = 72
EXTRA_WIRE_COST = 0.08  # of a break between bands, for each wire after the first


@dataclass(eq=False)
class Node:
    """A picture to position, or a waypoint of the edges that pass through a column."""

    picture: Picture
    break_cost: float = 0  # of ending a band at this node
    is_wire: bool = False  # whether it continues its incoming edge, which then needs no arrowhead
    column: int = 0
    u: float = 0
    v: float = 0


class Edge(NamedTuple):
    tail: Node
    head: Node
    weight: int = 1  # a heavier edge is kept shorter and straighter


def _run_dot(
    sizes: dict[Node, Point], edges: Sequence[Edge], groups: Sequence[Sequence[Node]], **attributes: float
) -> dict[Node, Any]:
    """Return the attributes that `dot` gives each node. The nodes of each of `groups` share a column."""
    ids = {node: str(index) for index, node in enumerate(sizes)}
    attributes["nodesep"] = NODE_GAP / POINTS_PER_INCH
    statements = [f"{key}={value}" for key, value in attributes.items()]
    statements += ["splines=none", 'node [shape=box fixedsize=true label=""]']
    for node, (_, breadth) in sizes.items():
        statements.append(f"{ids[node]} [width={(breadth + 2 * node.picture.top_margin) / POINTS_PER_INCH}]")
    statements += [f"{ids[tail]} -> {ids[head]} [weight={weight}]" for tail, head, weight in edges]
    statements += ["{ rank=same " + " ".join(ids[node] for node in group) + " }" for group in groups]
    layout = compute_layout("digraph {" + "; ".join(statements) + "}")
    return {node: layout[node_id] for node, node_id in ids.items()}


class LayeredLayout:
    """Sets the position of each node. `routes` has the polyline of each edge, in (x, y)."""

    def __init__(
        self, nodes: list[Node], edges: list[Edge], flow: Flow, min_gap: float, groups: Sequence[Sequence[Node]] = ()
    ) -> None:
        self.tail_stub_length = STUB_LENGTH if min_gap > 2 * STUB_LENGTH else 0
        self.flow, self.sizes = flow, {node: flow.get_extent(node.picture) for node in nodes}
        # Phase 1 only assigns ranks. The later ones are slow on long edges, which waypoints replace.
        ranks = {node: int(x["rank"]) for node, x in _run_dot(self.sizes, edges, groups, phase=1).items()}
        column_by_rank = {rank: index for index, rank in enumerate(sorted(set(ranks.values())))}
        for node in nodes:
            node.column = column_by_rank[ranks[node]]
        paths, self.links = self._insert_waypoints(edges)
        self.columns: list[list[Node]] = [[] for _ in column_by_rank]
        iteration_limits = {"nslimit": 0.2, "mclimit": 0.2} if len(self.sizes) > MAX_OPTIMIZED_NODES else {}
        for node, attributes in _run_dot(self.sizes, self.links, groups, **iteration_limits).items():
            node.v = float(attributes["pos"].partition(",")[0])
            self.columns[node.column].append(node)
        self._measure_columns(min_gap)
        self._position_bands(self._choose_bands())
        paths = [[node for node in path if node not in self.bypassed] for path in paths]
        offsets = self._assign_ports(paths)
        self.routes = [
            [flow.to_xy(point) for point in simplify_polyline(self._route_path(path, offset))]
            for path, offset in zip(paths, offsets)
        ]

    def _insert_waypoints(self, edges: list[Edge]) -> tuple[list[list[Node]], list[Edge]]:
        """Return the nodes on each edge, and the links between them. The edges of one tail share their waypoints."""
        waypoints: dict[tuple[Node, int], Node] = {}
        paths, weights = [], dict[tuple[Node, Node], int]()
        for tail, head, weight in edges:
            path = [tail]
            for column in range(tail.column + 1, head.column):
                path.append(waypoints.setdefault((tail, column), Node(Picture(), is_wire=True, column=column)))
                self.sizes[path[-1]] = 0, 6
            paths.append([*path, head])
            for link in pairwise(paths[-1]):
                is_inner_link = link[0] is not tail and link[1] is not head
                weights[link] = max(weights.get(link, 0), 8 if is_inner_link else weight)
        return paths, [Edge(*link, weight) for link, weight in weights.items()]

    def _measure_columns(self, min_gap: float) -> None:
        """Set the length of each column, the gap after it, and the nodes whose wires cross that gap."""
        self.lengths = [max(self.sizes[node][0] for node in column) for column in self.columns]
        self.gaps = [0.0] * len(self.columns)
        self.crossings: list[list[Node]] = [[] for _ in self.columns]
        for tail, head, _ in sorted(self.links, key=lambda link: link.tail.v):
            if head.column > tail.column:
                gap = (self.tail_stub_length if head.is_wire else min_gap) + 0.4 * abs(head.v - tail.v)
                self.gaps[tail.column] = max(self.gaps[tail.column], min(gap, MAX_COLUMN_GAP))
                if tail not in self.crossings[tail.column]:
                    self.crossings[tail.column].append(tail)

    def _get_band_range(self, band: range) -> Point:
        """Return the least and the greatest v in `band`, including the wires that enter it."""
        nodes = [node for index in band for node in self.columns[index]]
        spans = [(node.v, self.sizes[node][1] / 2) for node in nodes]
        spans += [(node.v - self.sizes[node][1] / 2 - node.picture.top_margin, 0) for node in nodes]
        spans += [(node.v, 0) for node in self.crossings[band.start - 1]]
        return min(v - radius for v, radius in spans), max(v + radius for v, radius in spans)

    def _get_band_gap(self, band: range) -> float:
        return 2 * BAND_GAP + WIRE_GAP * (len(self.crossings[band[-1]]) - 1)

    def _choose_bands(self) -> list[range]:
        lengths = [length + gap for length, gap in zip(self.lengths, self.gaps)]
        costs = [EXTRA_WIRE_COST * (len(x) - 1) + sum(node.break_cost for node in x) for x in self.crossings]

        def measure(bands: list[range]) -> Point:
            breadth = sum(high - low for low, high in map(self._get_band_range, bands))
            length = max(sum(lengths[index] for index in band) + 2 * self._get_band_gap(band) for band in bands)
            return length, breadth + sum(map(self._get_band_gap, bands[:-1]))

        return self.flow.wrap_columns(lengths, costs, measure)

    def _position_bands(self, bands: list[range]) -> None:
        """Move each band below the previous one, and route the wires from its end to the start of the next."""
        self.starts = [0.0] * len(self.columns)
        self.returns: dict[Node, list[Point]] = {}
        self.bypassed: set[Node] = set()
        shifts, bottoms, top = [], [], 0.0
        for band in bands:
            low, high = self._get_band_range(band)
            shifts.append(top - low)
            bottoms.append(top + high - low)
            top = bottoms[-1] + self._get_band_gap(band)
            u = self.gaps[band.start - 1]
            for index in band:
                self.starts[index] = u
                u += self.lengths[index] + self.gaps[index]
        for band, bottom, (shift, next_shift) in zip(bands, bottoms, pairwise(shifts)):
            tails, end = self.crossings[band[-1]], self.starts[band[-1]] + self.lengths[band[-1]]
            for index, tail in enumerate(tails):  # nested, so that the wires do not cross
                outer = len(tails) - 1 - index
                right, left = end + BAND_GAP + WIRE_GAP * outer, -BAND_GAP / 2 - WIRE_GAP * index
                levels = tail.v + shift, bottom + BAND_GAP + WIRE_GAP * outer, tail.v + next_shift
                if not outer and len(run := self._find_idle_run(tail, band)) > 1:  # it can turn back early
                    tail, right = run[0], self.starts[run[0].column] + self.lengths[run[0].column] / 2
                    levels = tail.v + shift, *levels[1:]
                    self.bypassed.update(run[1:])
                self.returns[tail] = [*zip((right, right, left, left, 0), (levels[i] for i in (0, 1, 1, 2, 2)))]
        for band, shift in zip(bands, shifts):
            for index in band:
                for node in self.columns[index]:
                    node.u, node.v = self.starts[index] + self.lengths[index] / 2, node.v + shift

    def _find_idle_run(self, last: Node, band: range) -> list[Node]:
        """Return the waypoints up to `last` that have no branch and nothing below them."""
        run: list[Node] = []
        node = last
        while not node.picture.elements and node.column in band and self.crossings[node.column][-1] is node:
            if run and sum(link.tail is node for link in self.links) > 1:
                break
            run.insert(0, node)
            node = next(link.tail for link in self.links if link.head is node)
        return run

    def _get_departure(self, tail: Node) -> float:
        """Return the v at which the wires of `tail` enter the gap before the next column."""
        return self.returns[tail][-1][1] if tail in self.returns else tail.v

    def _assign_ports(self, paths: list[list[Node]]) -> list[float]:
        """Return the offset in v at which each path reaches its head. A path that arrives straight stays straight."""
        arrivals = defaultdict(list)
        for index, (*_, tail, head) in enumerate(paths):
            if head.column > tail.column:
                arrivals[head].append((self._get_departure(tail) - head.v, index))
        offsets = [0.0] * len(paths)
        for head, entries in arrivals.items():
            entries.sort()
            straight = [position for position, (dv, _) in enumerate(entries) if abs(dv) < 2]
            middle = sum(straight) / len(straight) if straight else (len(entries) - 1) / 2
            max_offset = max(self.sizes[head][1] / 2 - 7, 0)
            spacing = min(PORT_GAP, max_offset / max(middle, len(entries) - 1 - middle, 0.5))
            for position, (dv, index) in enumerate(entries):
                is_aligned = len(straight) == 1 and abs(dv) < 2
                offsets[index] = dv if is_aligned else (position - middle) * spacing
        return offsets

    def _route_path(self, path: list[Node], offset: float) -> list[Point]:
        tail, head = path[0], path[-1]
        if head.column <= tail.column:  # within a column
            sign = math.copysign(0.5, head.v - tail.v)
            return [(tail.u, tail.v + sign * self.sizes[tail][1]), (head.u, head.v - sign * self.sizes[head][1])]
        points = [(tail.u + self.sizes[tail][0] / 2, tail.v)]
        for source, target in pairwise(path):
            points += self.returns.get(source, [(self.starts[source.column] + self.lengths[source.column], source.v)])
            points += [(points[-1][0] + self.tail_stub_length, points[-1][1]), (self.starts[target.column], target.v)]
        radius, gap_start = self.sizes[head][0] / 2, points[-2]
        if head.is_wire:
            return [*points, (head.u - radius, head.v)]
        is_duplicate = abs(gap_start[1] - head.v) < 2 < abs(offset)  # as in x · x
        if (
            head.picture.is_round
            and not self.tail_stub_length
            and self.lengths[head.column] < 2 * radius + 40
            and not is_duplicate
        ):
            return [*points[:-1], move_toward((head.u, head.v), gap_start, radius)]
        corner = head.picture.corner_radius  # an edge that arrives at a rounded corner runs on to its outline
        depth = max(abs(offset) - self.sizes[head][1] / 2 + corner, 0)
        inset = radius - corner + math.sqrt(max(corner**2 - depth**2, 0))
        v = head.v + offset
        return [*points[:-1], (points[-1][0] - STUB_LENGTH, v), (head.u - inset, v)]

    def add_nodes_to(self, picture: Picture) -> None:
        for node in self.sizes:
            picture.add_picture(node.picture, *self.flow.to_xy((node.u, node.v)))
