"""Decomposition of a gradient into paths. Each path contributes the product of the local derivatives along it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autograd_core.op import Value
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.number_format import compute_rms
from autograd_core.viz.model.snapshot import Snapshot


class GradientPath(NamedTuple):
    """A path from the loss back to `vertex`, as a linked list, with its contribution to the gradient of `vertex`."""

    gradient: Value
    vertex: Vertex
    position: int = 0  # of `vertex` among the operands of `prefix.vertex`
    prefix: GradientPath | None = None  # the path without its last edge

    def walk_edges(self) -> Iterator[tuple[Vertex, int]]:
        """Yield (user, operand position) for each edge, from `vertex` to the loss."""
        path = self
        while path.prefix is not None:
            yield path.prefix.vertex, path.position
            path = path.prefix

    def format_path(self) -> str:
        names = [self.vertex.name, *(user.name for user, _ in self.walk_edges())]
        return " → ".join(names if len(names) <= 9 else [*names[:4], f"({len(names) - 7:,} more)", *names[-3:]])


def count_paths(snapshot: Snapshot, target: Vertex) -> dict[Vertex, int]:
    """Return the number of paths from `target` to itself and to each of its descendants, in topological order."""
    path_counts = {target: 1}
    for vertex in snapshot.computed_vertices:
        if count := sum(path_counts.get(operand, 0) for _, operand in vertex.get_edges()):
            path_counts[vertex] = count
    return path_counts


def find_largest_paths(snapshot: Snapshot, target: Vertex, max_paths: int) -> list[GradientPath]:
    """Find the paths to `target` with the largest RMS, by a beam search of width `max_paths`. Exact for scalars."""
    descendants = count_paths(snapshot, target)
    paths_by_vertex = {snapshot.root: [GradientPath(snapshot.seed, snapshot.root)]}
    for vertex in reversed(descendants):
        paths = paths_by_vertex.pop(vertex)
        if len(paths) > 1:
            paths = sorted(paths, key=lambda path: -np.nan_to_num(compute_rms(path.gradient), nan=np.inf))[:max_paths]
        for position, operand in vertex.get_edges() if vertex is not target else ():
            if operand not in descendants:
                continue
            edge_grad = vertex.get_operand_grad(position)
            for path in paths:
                grad = edge_grad
                if path.gradient is not vertex.grad:
                    grad = vertex.compute_operand_grad(position, path.gradient)
                    # A NaN that the engine's gradient lacks comes from a branch that `where` did not select.
                    grad = np.where(np.isnan(grad) & ~np.isnan(edge_grad), 0, grad)
                paths_by_vertex.setdefault(operand, []).append(GradientPath(grad, operand, position, path))
    return paths
