"""Traversing a graph from outputs to inputs, without computing gradients. A smaller sequence number is newer."""

from collections.abc import Sequence
from typing import Any

from autograd_core.graph import Node


def find_ancestors(roots: Sequence[Any], start_sequence_number: int = 1) -> dict[Node, None]:
    """Return `roots` and their ancestors in discovery order.

    Nodes created before `start_sequence_number` are included but not expanded. The default precedes every node.
    """
    ancestors, stack = dict.fromkeys(roots), list(dict.fromkeys(roots))
    while stack:
        node = stack.pop()
        for parent in node.parents if node.order < start_sequence_number else ():
            if parent is not None and parent not in ancestors:
                ancestors[parent] = None
                stack.append(parent)
    return ancestors


def split_ancestors(roots: Sequence[Any], start_sequence_number: int) -> tuple[list[Node], list[Node]]:
    """Return the non-leaf ancestors created after `start_sequence_number`, and the older nodes that they use."""
    ancestors = find_ancestors(roots, start_sequence_number)
    newer = [node for node in ancestors if node.order < start_sequence_number and node.op is not None]
    return newer, [node for node in ancestors if node.order > start_sequence_number]


def has_unpruned_parent(node: Node, pruned: set[Node]) -> bool:
    return any(parent is not None and parent not in pruned for parent in node.parents)


def find_prunable_nodes(roots: list[Node], targets: set[Node]) -> tuple[set[Node], set[Node]]:
    """Return the ancestors of `roots`, and those of them from which no node in `targets` is reachable."""
    oldest = max((node.order for node in targets), default=0)
    ancestors = set(find_ancestors(roots, oldest + 1))  # no older node can depend on a target
    required = set(targets)
    for node in sorted(ancestors, key=lambda node: -node.order):
        if not required.isdisjoint(node.parents):
            required.add(node)
    return ancestors, (ancestors - required).union(*(set(root.parents) - required for root in roots))  # type: ignore[arg-type]


def inline_compiled_nodes(roots: Sequence[Any]) -> None:
    """Replace each ancestor that stands for a compiled subgraph with the nodes of its ops."""
    for node in find_ancestors(roots):
        if node.op is not None and node.op.inline is not None:
            node.op.inline(node)
