"""The computation graph, and the backward pass over it.

The backward pass is the chain rule. If x is an operand of y₁, y₂, ..., then

    dl/dx = Σᵢ dl/dyᵢ · ∂yᵢ/∂x

Each term is the result of yᵢ's VJP for x. So a node is processed after all of its consumers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator
from heapq import heapify, heappop, heappush
from typing import Any

from numpy import ndarray

from autograd_core.backends.cpu.allocator import MIN_KERNEL_COPY_SIZE
from autograd_core.backprop.masking import GradientMasks
from autograd_core.backprop.saved_values import free_large_values, restore_saved_values
from autograd_core.dtypes import DType
from autograd_core.modes import observer
from autograd_core.op import Family, Op, Value, to_numpy_scalars
from autograd_core.ops.elementwise import fused_add
from autograd_core.ops.indexing import SparseGradient, setitem
from autograd_core.ops.shapes import unbroadcast_and_cast


def backpropagate_reference(root: Node, seed: Value) -> dict[Node, Value]:
    """The textbook backward pass: given `seed` = dl/d(root), return dl/d(node) for `root` and all its ancestors.

    The engine runs `backpropagate`, below. That is this loop with a heap, hooks, `where` masks, joint VJPs, sparse
    gradients and support for freed values. tests/core/test_reference_backward.py checks that the two agree.
    """
    grads, pending = {root: seed}, {root}
    while pending:
        node: Any = min(pending, key=lambda node: node.order)  # the newest, so all its consumers have been processed
        pending.remove(node)
        for index, parent in enumerate(node.parents):
            if parent is not None:  # None is a constant
                d = node.op.vjps[index](grads[node], *node.saved)  # this edge's term of dl/d(parent)
                d = unbroadcast_and_cast(d, parent.shape, parent.dtype)  # sum over the broadcast axes
                grads[parent] = grads.get(parent, 0) + d  # sum over the parent's consumers
                pending.add(parent)
    return grads


# Returns the next sequence number. A node is always created after its parents, so "newest first" is a reverse
# topological order. The numbers decrease because a heap yields its smallest entry.
tick = itertools.count(0, -1).__next__
SELECT = Family.SELECT


class Node:
    """One application of an op, or a leaf. Plain data that refers only to older nodes, so graphs have no cycles."""

    __slots__ = (
        "op", "parents", "saved", "shape", "dtype", "skip_unbroadcast", "order", "grad", "tensor_ref", "hooks",
        "freed", "metadata",
    )  # fmt: skip

    op: Op | None  # None for a leaf
    parents: tuple[Node | None, ...]  # the node that produced each operand; None for a constant
    saved: tuple[Value, ...]  # (out, *operands), as raw values
    shape: tuple[int, ...]
    dtype: DType
    skip_unbroadcast: bool  # True if no operand was broadcast or promoted
    order: int  # the sequence number: smaller is newer
    grad: Value  # the latest gradient, if `tensor_ref` is None
    tensor_ref: Callable[[], Any] | None  # a weak reference to the Tensor, if that stores the gradient instead
    hooks: dict[int, Callable[[Value], Value]] | None  # each may inspect or replace the gradient
    freed: bool
    metadata: dict[str, Any] | None  # names, layer calls and `retains_grad` (eager/metadata.py)

    def free(self) -> None:
        """Release the large saved arrays. The graph structure and the small values remain."""
        self.saved = free_large_values(self.saved)
        self.freed = True

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'leaf'}>"


def make_node(
    op: Op | None, parents: tuple[Node | None, ...], saved: tuple[Value, ...], shape: Any, dtype: DType
) -> Node:
    node = Node()
    node.op, node.parents, node.saved = op, parents, saved
    node.shape, node.dtype, node.order = shape, dtype, tick()
    node.grad = node.tensor_ref = node.hooks = node.metadata = None
    node.skip_unbroadcast = node.freed = False
    return node


def backpropagate(
    grads: dict[Node, Value],
    pruned: Container[Node] = (),
    wrap_saved_values: Callable[..., tuple[Value, ...]] | None = None,
) -> Iterator[tuple[Node, Value]]:
    """Given dl/d(node) for the output nodes, yield each node with its complete gradient. The leaves come last.

    No gradient flows into the nodes in `pruned`. `wrap_saved_values` converts a node's saved values to Tensors, so
    that the pass itself is recorded.
    """
    pending = [(node.order, node) for node in grads if node.op is not None]
    heapify(pending)
    owned: set[Node] = set()  # nodes whose gradient buffer was allocated here, and so may be updated in place
    masks, active_observer = GradientMasks(), observer.get()

    while pending:
        node = heappop(pending)[1]
        g = grads.pop(node)  # dl/d(node): complete, since every consumer of a node is newer than the node
        if node.hooks is not None or type(g) is SparseGradient:
            g = _finalize_gradient(node, g)

        op: Any = node.op
        if op.inline is not None and (wrap_saved_values or active_observer or node in masks):
            op = op.inline(node, g)  # a compiled VJP takes no Tensors or masks (compiler/runtime/segment.py)
        saved = restore_saved_values(node) if node.freed else node.saved
        # (g, out, *operands)
        arguments = (g,) + (saved if wrap_saved_values is None else wrap_saved_values(node, saved))
        if has_masks := masks or op.family is SELECT:  # only upstream of a `where`: see backprop/masking.py
            arguments = masks.mask_operands(node, saved, arguments)
        vjps = op.vjps
        if not vjps:  # one call returns all the gradients
            vjps, arguments = [lambda d=d: d for d in op.joint_vjp(*arguments)], ()

        index = -1  # `enumerate` would slow a graph of scalars by 10%
        for parent in node.parents:
            index += 1
            if parent is None or parent in pruned:
                continue

            # This edge's term of dl/d(parent)
            try:
                d = vjps[index](*arguments)
            except ArithmeticError:
                d = vjps[index](*to_numpy_scalars(arguments))
            if has_masks:
                d = masks.mask_gradient(node, saved, index, d, is_first_use=parent not in grads)
            if not node.skip_unbroadcast:
                d = unbroadcast_and_cast(d, parent.shape, parent.dtype)  # sum over the broadcast axes
            if active_observer is not None:
                active_observer.backward(node, index, g, d)

            # The sum over the parent's consumers
            if parent not in grads:
                grads[parent] = d
                if parent.op is not None:
                    heappush(pending, (parent.order, parent))
            elif type(d) is ndarray and _is_large_sum(grads[parent], d):
                grads[parent] = fused_add(grads[parent], d)
                owned.add(parent)
            elif parent in owned:
                grads[parent] += d
            else:
                grads[parent] = d + grads[parent] if type(d) is SparseGradient else grads[parent] + d
                if wrap_saved_values is None:
                    owned.add(parent)

        if has_masks:
            masks.pop(node, None)
        yield node, g

    yield from [(leaf, _finalize_gradient(leaf, g)) for leaf, g in grads.items()]


def _is_large_sum(total: Value, term: ndarray) -> bool:
    """Whether a kernel adds the two faster than NumPy."""
    return term.size >= MIN_KERNEL_COPY_SIZE and type(total) is ndarray


def _finalize_gradient(node: Node, g: Value) -> Value:
    """Densify a sparse gradient, and pass it through the node's hooks."""
    if type(g) is SparseGradient:  # it stays sparse only for `setitem`'s VJP, and only if no hook or Tensor receives it
        is_observed = node.hooks or node.tensor_ref is None or getattr(node.tensor_ref(), "_node", None) is node
        g = g if g.is_private and node.op is setitem and not is_observed else g.to_dense()
    for hook in list(node.hooks.values()) if node.hooks else ():
        g = hook(g)
    return g
