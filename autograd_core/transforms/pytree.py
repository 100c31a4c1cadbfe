"""Pytrees: arbitrarily nested tuples, lists and dicts, which transforms accept as arguments and results."""

from collections.abc import Callable, Iterable
from typing import Any

CONTAINER_TYPES = (dict, list, tuple)


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return a tree with the same structure, and `function(leaf)` for each leaf."""
    if not isinstance(tree, CONTAINER_TYPES):
        return function(tree)
    if isinstance(tree, dict):
        return {key: tree_map(function, item) for key, item in tree.items()}
    items = [tree_map(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def tree_leaves(tree: Any) -> list[Any]:
    """Return the leaves of nested tuples, lists and dicts, in order."""
    if not isinstance(tree, CONTAINER_TYPES):
        return [tree]
    leaves: list[Any] = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        leaves += tree_leaves(item)
    return leaves


def tree_unflatten(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """Return a tree with the structure of `tree`, and `new_leaves` in order as its leaves."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)


def match_leaves(tree: Any, other: Any, names: tuple[str, str]) -> list[Any]:
    """Return the value of `other` at each leaf of `tree`. Dicts match by key; a leaf is broadcast over a subtree.

    `names` are the names of `tree` and `other` in the error for a structure mismatch.
    """
    if not isinstance(tree, CONTAINER_TYPES):
        return [other]
    if not isinstance(other, CONTAINER_TYPES):
        return [other] * len(tree_leaves(tree))
    if _get_keys(other) != _get_keys(tree):
        raise ValueError(
            f"pytree mismatch: {_describe_container(other)} in {names[1]} does not match "
            f"{_describe_container(tree)} in {names[0]}"
        )
    return [leaf for key in _get_keys(tree) for leaf in match_leaves(tree[key], other[key], names)]


def _get_keys(container: Any) -> Any:
    """Return the keys or indices. Dict keys compare equal regardless of order."""
    return container.keys() if isinstance(container, dict) else range(len(container))


def _describe_container(container: Any) -> str:
    contents = f"with keys {list(container)}" if isinstance(container, dict) else f"of length {len(container)}"
    return f"a {type(container).__name__} {contents}"
