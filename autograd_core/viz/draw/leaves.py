"""Corrections to the leaves of a snapshot, so that a diagram claims only what is known about them."""

import re

import numpy as np

from autograd_core.tensors import Tensor
from autograd_core.viz.model.call_site import find_caller_variables
from autograd_core.viz.model.nodes import Vertex, VertexKind
from autograd_core.viz.model.snapshot import Snapshot

MAX_COMPARED_CONSTANTS = 50
WEIGHT_INDEXING_LAYERS = ("Embedding", "EmbeddingBag", "MultiheadAttention")
STATISTICS_OPS = ("batch_norm", "fixed_norm")


def _is_module_parameter(leaf: Vertex) -> bool:
    if leaf.tensor is not None:
        return any(cls.__name__ == "Parameter" for cls in type(leaf.tensor).__mro__)
    # The tensor was collected with its module. An op takes its weights after its data, unless it indexes them.
    return any(
        position or (user.op_name == "index" and user.calls[-1].class_name in WEIGHT_INDEXING_LAYERS)
        for user, position in leaf.uses
        if user.calls and user.calls[-1].module is None
    )


def classify_leaves(snapshot: Snapshot) -> None:
    """Make each `nn.Parameter` a parameter, and any other leaf that requires grad an input, whatever its name."""
    for leaf in snapshot.leaves:
        if leaf.node is not None:
            leaf.kind = VertexKind.PARAMETER if _is_module_parameter(leaf) else VertexKind.INPUT
        elif leaf.uses and all(
            user.is_internal and user.op_name in STATISTICS_OPS and index for user, index in leaf.uses
        ):
            leaf.kind = VertexKind.CONSTANT  # running statistics, even if the caller holds a copy


def _count_tensors_of_shape(user: Vertex, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return how many tensors of `shape` without a graph the caller holds, and how many the modules of `user` do."""
    modules = [module for call in user.calls[:1] if call.module is not None for module in call.module.modules()]
    attributes = [x for module in modules for x in (*vars(module).values(), *module.buffers(), *module.parameters())]
    caller_count, module_count = (
        len({id(x) for x in objects if isinstance(x, Tensor) and x._node is None and x.shape == shape})
        for objects in ([x for _, x in find_caller_variables()], attributes)
    )
    return caller_count, module_count


def _is_same_input(first: Vertex, second: Vertex) -> bool:
    """Return whether the constant `second` is the tensor that `first` is, or that `first` is a rearrangement of."""
    user = second.first_user
    if first.size != second.size or (first.is_named and second.is_named and _get_stem(first) != _get_stem(second)):
        return False
    is_in_one_call = bool(user.calls) and user.calls[:1] == first.first_user.calls[:1]
    if first.value is not None and second.value is not None:
        if np.may_share_memory(first.value, second.value):
            return first.value.__array_interface__["data"] == second.value.__array_interface__["data"]
        # A module copies its input to permute it.
        elements = np.sort(first.value, None)
        return (
            is_in_one_call
            and bool(elements[0] < elements[-1])
            and np.array_equal(elements, np.sort(second.value, None))
        )
    # An addition saves only the shape of a large operand, so it is identified by the lack of another candidate.
    if user.op_name != "add" or second.shape not in (
        first.shape,
        first.original_shape,
        first.shape[1::-1] + first.shape[2:],
    ):
        return False
    caller_count, module_count = _count_tensors_of_shape(user, second.shape)
    return not module_count and (caller_count <= 1 if is_in_one_call else caller_count == 1)


def _get_stem(vertex: Vertex) -> str:
    """Return the name without the subscript that distinguishes duplicates."""
    return re.sub("[₀-₉]+$", "", vertex.name)


def find_input_aliases(snapshot: Snapshot) -> dict[Vertex, Vertex]:
    """Map each further vertex of an input that requires no grad to its first vertex, and give both one name.

    Such a tensor has no node, so a use of it and a use of its reshape look unrelated, which hides a skip connection.
    """
    constants = [leaf for leaf in snapshot.leaves if leaf.node is None and leaf.size > 1][:MAX_COMPARED_CONSTANTS]
    inputs: list[Vertex] = []
    aliases = {}
    for alias in constants:
        original = next((x for x in inputs if _is_same_input(x, alias)), None)
        if original is None:
            inputs += [alias] * (alias.kind is VertexKind.INPUT)
            continue
        if alias.is_named:
            is_duplicate = original.is_named and alias.name != original.name
            original.name, original.is_named = _get_stem(alias) if is_duplicate else alias.name, True
        alias.name, alias.kind = original.name, original.kind
        if original.shape != alias.shape:
            original.original_shape = original.original_shape or alias.shape
        aliases[alias] = original
    return aliases
