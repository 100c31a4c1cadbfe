"""`checkpoint`: save only a function's inputs, and recompute its intermediate values in the backward pass."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from autograd_core.backends.shared_memory import copy_if_shared
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.backprop import backward
from autograd_core.backprop.saved_values import ShapeDtype
from autograd_core.backprop.traversal import split_ancestors
from autograd_core.eager.batched_tensor import active_levels
from autograd_core.eager.generator import Generator, draw_observers, random_draw_error
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.graph import Node, backpropagate, tick
from autograd_core.modes import (
    grad_mode,
    is_grad_enabled,
    module_training,
    override_variable,
    recompute_contexts,
    recomputing,
)
from autograd_core.op import Op, Value
from autograd_core.ops.indexing import SparseGradient
from autograd_core.tensors import Tensor, record_node, wrap_value
from autograd_core.transforms.array import Array
from autograd_core.transforms.custom_function import OutputPacker, as_writable_tensor
from autograd_core.transforms.forward_mode import retain_new_nodes
from autograd_core.transforms.pytree import tree_leaves, tree_map, tree_unflatten


def _find_differentiable_outputs(outputs: Any) -> list[Tensor]:
    return [y for y in map(unwrap_tensor, tree_leaves(outputs)) if isinstance(y, Tensor) and y.requires_grad]


class Segment:
    """The state needed to recompute `f`. The parents of its node are all the older nodes that `f` used."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.f, self.structure = f, tree_map(lambda x: Tensor if isinstance(x, Tensor) else x, args)
        self.input_nodes = [x._node for x in tree_leaves(args) if isinstance(x, Tensor)]
        self.random_states: dict[Generator, Tensor] = {}
        self.start_sequence_number, self.contexts = tick(), recompute_contexts.get()
        self.is_training = module_training.get()
        self.parents: list[Node] = []
        self.packer = OutputPacker([])

    def save_random_state(self, generator: Generator) -> None:
        if generator not in self.random_states:
            self.random_states[generator] = generator.get_state()

    def recompute_outputs(self, values: tuple[Value, ...]) -> list[Tensor]:
        inputs = (wrap_value(value, node) for value, node in zip(values, self.input_nodes))
        args = tree_map(lambda x: next(inputs) if x is Tensor else x, self.structure)
        current_states = {generator: generator.get_state() for generator in self.random_states}
        try:
            for generator, state in self.random_states.items():
                generator.set_state(state)
            with (
                grad_mode(True),
                override_variable(recomputing, True),
                override_variable(active_levels, ()),
                override_variable(random_draw_error, ""),
            ):
                return [y.clone() for y in _find_differentiable_outputs(self._call_in_contexts(args))]
        finally:
            for generator, state in current_states.items():
                generator.set_state(state)

    def _call_in_contexts(self, args: tuple[Any, ...]) -> Any:
        with (
            ExitStack() as stack,
            override_variable(recompute_contexts, self.contexts),
            override_variable(module_training, self.is_training),
        ):
            for make_context in self.contexts:
                stack.enter_context(make_context())
            return self.f(*args)


def _backpropagate_segment(
    g: Value, out: Value, segment: Segment, values: tuple[Value, ...], *parent_values: Value
) -> list[Value]:
    outputs = segment.recompute_outputs(values)
    if not outputs or not np.array_equal(segment.packer.pack(outputs), as_writable_tensor(out)._value, equal_nan=True):
        raise RuntimeError(
            "checkpoint: f returned a different result when it was recomputed; "
            "its weights, mode or other state must not change between forward and backward"
        )
    cotangents = segment.packer.unpack(as_writable_tensor(g))
    grads: dict[Any, Value] = {
        y._node: cotangent if isinstance(g, Tensor) else cotangent._value for y, cotangent in zip(outputs, cotangents)
    }
    # The pass visits the newest nodes first, so it can be stopped after exactly the segment's nodes.
    segment_nodes, _ = split_ancestors(list(grads), segment.start_sequence_number)
    traversal = backpropagate(grads, wrap_saved_values=backward.get_saved_value_wrapper(grads))
    for _ in islice(traversal, len(segment_nodes)):
        pass
    return [None, None, *(d.to_dense() if type(d := grads[node]) is SparseGradient else d for node in segment.parents)]


segment_op = Op("checkpoint", lambda *operands: None, joint_vjp=_backpropagate_segment, registered=False)


def checkpoint(f: Callable[..., Any], *args: Any, use_reentrant: bool = False) -> Any:
    """Call `f(*args)` without saving its intermediate values, and recompute them in the backward pass.

    This trades time for memory. Gradients also reach the tensors that `f` captures, such as a layer's parameters.
    The recomputation draws the same random numbers, and batch norm updates its running statistics only once. Inside
    `vmap` this is an ordinary call.

    Args:
        use_reentrant: Accepted for compatibility with PyTorch, and ignored.

    Example:
        >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> y = ag.checkpoint(lambda x: (x * x * x).sum(), x)
        >>> y.backward()
        >>> x.grad
        tensor([ 3., 12.])
    """
    if not is_grad_enabled() or active_levels.get():
        return f(*args)
    run_eagerly("the function uses checkpoint, whose backward pass calls Python again")
    if any(isinstance(x, Array) for x in tree_leaves(args)):
        originals, original_function = tree_leaves(args), f

        def f(*tensors: Any) -> Any:
            pairs = zip(originals, tree_leaves(tensors))
            return original_function(
                *tree_unflatten(tensors, [Array(x) if isinstance(original, Array) else x for original, x in pairs])
            )

        args = tree_map(unwrap_tensor, args)
    values = tuple(copy_if_shared(x._value) for x in tree_leaves(args) if isinstance(x, Tensor))
    segment = Segment(f, args)
    with override_variable(draw_observers, (*draw_observers.get(), segment.save_random_state)), retain_new_nodes():
        outputs = f(*args)
    results = _find_differentiable_outputs(outputs)
    _, segment.parents = split_ancestors([y._node for y in results], segment.start_sequence_number)
    if not segment.parents:
        return outputs
    segment.packer = OutputPacker(results)
    parent_metadata = [ShapeDtype(node.shape, node.dtype, len(node.shape)) for node in segment.parents]
    packed = record_node(
        segment_op, segment.packer.pack(results), [segment, values, *parent_metadata], (None, None, *segment.parents)
    )
    replacements = dict(zip(map(id, results), segment.packer.unpack(packed)))

    def replace_output(y: Any) -> Any:
        return Array(replacements.get(id(y.tensor), y.tensor)) if isinstance(y, Array) else replacements.get(id(y), y)

    return tree_map(replace_output, outputs)
