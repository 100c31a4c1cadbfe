"""Seeding a backward pass, and storing or returning its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import ignore_fp_errors
from autograd_core.backends.ownership import write_lock
from autograd_core.backends.shared_memory import copy_if_shared, shared_memories
from autograd_core.backends.trace_state import compile_state
from autograd_core.backprop.saved_values import ShapeDtype
from autograd_core.backprop.traversal import find_ancestors, find_prunable_nodes, has_unpruned_parent
from autograd_core.dtypes import is_complex
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.metadata import get_metadata
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.graph import Node, backpropagate
from autograd_core.modes import set_recording
from autograd_core.op import Value
from autograd_core.ops.elementwise import add
from autograd_core.ops.shapes import cast, unbroadcast_and_cast
from autograd_core.tensors import Tensor, apply, canonicalize_value, wrap_value

Tensors = Tensor | Sequence[Tensor]

end_hooks: dict[int, Callable[[], Any]] = {}


def backward(
    tensors: Tensors, grad_tensors: Any = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Compute dl/dt for every tensor t that `tensors` depend on, and store it in `t.grad`.

    Args:
        tensors: The output or outputs to differentiate.
        grad_tensors: dl/d(output) for each output. It may be omitted for an output with one element.
        retain_graph: Whether to keep the large saved arrays for another pass. The default is `create_graph`.
        create_graph: Whether to record the backward pass, so that the gradients can be differentiated.

    Example:
        >>> x = ag.tensor(3.0, requires_grad=True)
        >>> ag.autograd.backward([x * x, 2 * x])
        >>> x.grad
        tensor(8.)
    """
    retain_graph = create_graph if retain_graph is None else retain_graph
    seeds = _make_seeds(tensors, grad_tensors, create_graph)
    if compile_state.trace is not None and not retain_graph:
        compile_state.trace.freed_nodes.update(find_ancestors(list(seeds)))
    _run_pass(_store_gradients, create_graph, seeds, create_graph, retain_graph)
    if end_hooks:
        for hook in list(end_hooks.values()):
            hook()


def _run_pass(function: Callable[..., None], create_graph: bool, *arguments: Any) -> None:
    """Run `function` in a copy of the context, so that not even a KeyboardInterrupt can leave a mode changed."""
    context = copy_context()
    context.run(ignore_fp_errors)
    context.run(set_recording, create_graph)
    context.run(function, *arguments)


def _store_gradients(seeds: dict[Node, Value], create_graph: bool, retain_graph: bool) -> None:
    for node, g in backpropagate(seeds, (), get_saved_value_wrapper(seeds)):
        if node.tensor_ref is None:
            node.grad = wrap_gradient(g) if create_graph else g
            continue
        tensor = node.tensor_ref()
        if tensor is not None and tensor._node is node:
            if node.op is None or get_metadata(node, "retains_grad"):
                _accumulate_gradient(tensor, wrap_gradient(g))
            else:
                tensor._grad = wrap_gradient(g)
        if not retain_graph and node.op is not None:
            node.free()


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` with respect to each of `inputs`, without changing any `.grad`.

    Args:
        grad_outputs: dl/d(output) for each output. It may be omitted for an output with one element.
        retain_graph: Whether to keep the large saved arrays for another pass. The default is `create_graph`.
        create_graph: Whether to record the backward pass, so that the gradients can be differentiated.
        allow_unused: Whether to return None, instead of raising, for an input that `outputs` do not depend on.

    Example:
        >>> x = ag.tensor(2.0, requires_grad=True)
        >>> (first,) = ag.autograd.grad(x**4, x, create_graph=True)
        >>> (second,) = ag.autograd.grad(first, x)
        >>> first.item(), second.item()
        (32.0, 48.0)
    """
    retain_graph = create_graph if retain_graph is None else retain_graph
    outputs, inputs = unwrap_tensor(outputs), unwrap_tensor(inputs)
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    targets = [get_node(tensor, "input") for tensor in inputs]
    seeds = _make_seeds(outputs, grad_outputs, create_graph)
    if compile_state.trace is not None:
        compile_state.trace.check_gradient_targets(list(seeds), set(targets))
    ancestors, pruned = find_prunable_nodes(list(seeds), set(targets))
    if not allow_unused and (unused := [index for index, node in enumerate(targets) if node not in ancestors]):
        raise RuntimeError(f"the outputs do not depend on input {unused[0]}; allow_unused=True returns None for it")

    gradients: dict[Node, Value] = dict.fromkeys(targets)

    def collect_gradients() -> None:
        for node, g in backpropagate(seeds, pruned, get_saved_value_wrapper(seeds)):
            if node in gradients:
                gradients[node] = g
            if not retain_graph and node.tensor_ref is not None and has_unpruned_parent(node, pruned):
                node.free()

    _run_pass(collect_gradients, create_graph)
    return tuple(None if gradients[node] is None else wrap_gradient(gradients[node]) for node in targets)


def get_node(tensor: Tensor, role: str) -> Node:
    """Return the node of `tensor`, or raise an error that refers to it as `role`, such as "input" or "output"."""
    if not isinstance(tensor, Tensor) and not isinstance(tensor := unwrap_tensor(tensor), Tensor):
        raise TypeError(f"each {role} must be a Tensor, got {type(tensor).__name__}")
    if type(tensor) is BatchedTensor:
        raise RuntimeError(
            f"the {role} (shape={tensor.shape}) is batched by vmap, where backward, autograd.grad and register_hook "
            "are unsupported: use ag.grad or ag.vjp"
        )
    if tensor._node is None:
        raise RuntimeError(
            f"the {role} (shape={tensor.shape}, dtype={tensor.dtype}) has requires_grad=False: create it as a "
            "floating-point tensor with requires_grad=True, or compute it from such a tensor outside no_grad, with no "
            "intervening detach(), .item(), .numpy() or non-differentiable op, such as argmax or a comparison"
        )
    return tensor._node


def _make_seeds(outputs: Tensors, gradients: Any, create_graph: bool) -> dict[Node, Value]:
    """Return dl/d(output) for each output's node: Tensors if the pass is recorded or batched, else raw values."""
    seeds: dict[Node, Value] = {}
    needs_tensors = create_graph
    for output, gradient in _pair_with_gradients(outputs, gradients):
        node = get_node(output, "output")
        seed = _make_unit_seed(node) if gradient is None else validate_gradient(gradient, node, "the gradient")
        if type(seed._value) is not type(output._value):
            seed = seed.to(output.device)
        seeds[node] = seeds[node] + seed if node in seeds else seed
        needs_tensors = needs_tensors or type(seed) is BatchedTensor
    if not needs_tensors:
        if compile_state.trace is not None:
            compile_state.trace.optimize_graph(seeds)
        for node, seed in seeds.items():
            value = copy_if_shared(seed._value) if shared_memories else seed._value
            seeds[node] = value if compile_state.trace is None else compile_state.trace.to_proxy(value)
    return seeds


def _pair_with_gradients(outputs: Tensors, gradients: Any) -> Iterable[tuple[Tensor, Any]]:
    if isinstance(outputs, Tensor):
        is_nested = type(gradients) in (list, tuple) and len(gradients) == 1 and isinstance(gradients[0], Tensor | None)
        return [(outputs, gradients[0] if is_nested else gradients)]
    if gradients is None or isinstance(gradients, Tensor):
        gradients = [None] * len(outputs) if gradients is None else [gradients]
    if len(gradients) != len(outputs):
        raise ValueError(f"expected one gradient for each of {len(outputs)} outputs, got {len(gradients)}")
    return zip(outputs, gradients)


def _make_unit_seed(node: Node) -> Tensor:
    """Return dl/dl = 1."""
    if math.prod(node.shape) != 1:
        raise RuntimeError(
            f"backward requires an output with one element, got shape {node.shape}: "
            "reduce it with .sum() or .mean(), or pass a gradient of that shape"
        )
    if is_complex(node.dtype):
        raise RuntimeError(
            f"backward requires a real output, got dtype={node.dtype}: use .real or .abs(), or pass a gradient"
        )
    return wrap_value(canonicalize_value(np.ones(node.shape, node.dtype) if node.shape else node.dtype.type(1)))


def validate_gradient(gradient: Any, node: Node, description: str) -> Tensor:
    """Return a user's `gradient` as a Tensor of the node's dtype. `description` names it in the shape error."""
    gradient = gradient if isinstance(gradient, Tensor) else Tensor(gradient, dtype=node.dtype)
    if gradient.shape != node.shape:
        raise ShapeError(f"{description} has shape {gradient.shape}, but its tensor has shape {node.shape}")
    return gradient if gradient.dtype == node.dtype else apply(cast, gradient, node.dtype)


def get_saved_value_wrapper(seeds: dict[Node, Value]) -> Callable[..., tuple[Value, ...]] | None:
    """Return the `wrap_saved_values` argument of `backpropagate`: a pass seeded with Tensors runs on Tensors."""
    return _wrap_saved_values if isinstance(next(iter(seeds.values()), None), Tensor) else None


def _wrap_saved_values(node: Node, saved: tuple[Value, ...]) -> tuple[Value, ...]:
    """Reattach the saved values to the graph, so that the ops in the node's VJPs are recorded."""
    return tuple(map(_attach_to_node, saved, (node, *node.parents)))


def _attach_to_node(value: Value, producer: Node | None) -> Value:
    if producer is None or type(value) is ShapeDtype:
        return value
    if type(value) is float or value.dtype == producer.dtype:
        return wrap_value(canonicalize_value(value), producer)
    unpromoted = wrap_value(canonicalize_value(unbroadcast_and_cast(value, value.shape, producer.dtype)), producer)
    return apply(cast, unpromoted, value.dtype)


def wrap_gradient(g: Value) -> Tensor:
    """Wrap `g` in a new Tensor: two tensors may get the same gradient, and a write to one must not affect the other."""
    if not isinstance(g, Tensor):
        return wrap_value(canonicalize_value(g))
    return g.clone() if type(g) is BatchedTensor else wrap_value(g._value, g._node)


def _accumulate_gradient(leaf: Tensor, g: Tensor) -> None:
    with write_lock:
        if leaf._grad is None:
            leaf._grad = g
        elif leaf._grad.requires_grad or g.requires_grad:
            leaf._grad = apply(add, leaf._grad, g)
        else:
            leaf._grad.add_(g)  # in place, as in PyTorch: `leaf.grad` stays the same object
