"""A segment is a subgraph with one result. In a compiled call's graph it is one node, with a compiled VJP."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.backends.shared_memory import copy_if_shared, shared_memories
from autograd_core.backprop.saved_values import FreedArray, ShapeDtype
from autograd_core.compiler.compiled import Compiled
from autograd_core.compiler.ir import CONSTANT, Instruction, map_operands
from autograd_core.compiler.runtime.helpers import DEAD_WEAK_REFERENCE
from autograd_core.eager.metadata import shift_layer_calls
from autograd_core.graph import Node, backpropagate, make_node, tick
from autograd_core.modes import observer
from autograd_core.op import Op, Value
from autograd_core.tensors import Tensor, canonicalize_value, wrap_value
from autograd_core.views import View


class NodeTemplate(NamedTuple):
    """A traced node. `parents` index the segment's parents and then its nodes; `saved` has instructions for values."""

    op: Op
    parents: tuple[int | None, ...]
    saved: tuple[Any, ...]
    result_type: ShapeDtype
    skip_unbroadcast: bool
    order: int
    metadata: dict[str, Any] | None


def reserve_sequence_numbers(first: int, last: int) -> int:
    """Return the offset from the numbers that a trace drew, `first` to `last`, to as many unused ones."""
    return next(islice(tick.__self__, first - last, None)) - last  # type: ignore[attr-defined]


def _evaluate_saved_value(known: dict[Instruction, Value], value: Instruction) -> Value:
    """A value that is not in `known` is a constant, or a view or an elementwise function of one that is."""
    if value.op is CONSTANT:
        return value.operands[0]
    if value not in known:
        operands = map_operands(value.operands, Instruction, partial(_evaluate_saved_value, known))
        is_freed = FreedArray in map(type, operands)
        known[value] = FreedArray(value.shape) if is_freed else IGNORE_FP_ERRORS.copy().run(value.op, *operands)
    return known[value]


class Segment(Op):
    """`templates` are in topological order. A call saves one value for each of `residuals`, which the VJPs read.

    `vjp_templates` give the same gradients, and may be in a cheaper order.

    If `propagates_masks`, a `where` in it sends a mask to a parent, which only the ordinary backward pass can do.
    """

    def __init__(
        self,
        parent_types: list[ShapeDtype],
        templates: list[NodeTemplate],
        vjp_templates: list[NodeTemplate],
        residuals: list[Instruction],
        propagates_masks: bool,
    ) -> None:
        super().__init__("compiled function", id, joint_vjp=self._compute_vjp, registered=False)
        self.parent_types, self.templates, self.residuals = parent_types, templates, residuals
        self.vjp_templates, self.propagates_masks, self.inline = vjp_templates, propagates_masks, self._inline
        self.last_op_name = templates[-1].op.name
        self.backward = Compiled(self.backpropagate)

    def record(self, result: Tensor | None, parents: Sequence[Node], values: tuple[Value, ...], offset: int) -> Node:
        """Create this call's node. `result` is None if only other segments use it."""
        root = self.templates[-1]
        saved = root.result_type, *self.parent_types, copy_if_shared(values) if shared_memories else values
        node = make_node(self, (*parents, None), saved, *root.result_type[:2])
        node.order, node.metadata = root.order + offset, shift_layer_calls(root.metadata, offset)
        node.skip_unbroadcast = True
        if type(result) is View:  # it keeps this node until a write gives its parent another
            result._own_node, result._parent_node = node, result._parent._node  # type: ignore[union-attr]
        elif result is not None:
            result._node = node
        node.tensor_ref = DEAD_WEAK_REFERENCE if result is None else ref(result)
        if self.propagates_masks:
            self._inline(node)
        return node

    def _compute_vjp(self, g: Value, *saved: Any) -> list[Value]:
        return self._run_backward(g, saved[-1])

    def _run_backward(self, g: Value, values: Sequence[Value], **options: bool) -> list[Value]:
        arguments = [x if value.is_number else wrap_value(x) for value, x in zip(self.residuals, values)]
        return [d._value for d in self.backward(wrap_value(canonicalize_value(g)), *arguments, **options)]

    def backpropagate(self, g: Tensor, *arguments: Any, with_checksum: bool = False) -> list[Tensor]:
        """The ordinary backward pass over the segment's nodes, for `compile` to trace.

        If `with_checksum`, the last result is the sum of all the gradients' elements.
        """
        leaves = [make_node(None, (), (), shape, dtype) for shape, dtype, _ in self.parent_types]
        values = [x._value if isinstance(x, Tensor) else x for x in arguments]
        root = self._build_nodes(self.vjp_templates, leaves, values)[-1]
        grads = {node: d for node, d in backpropagate({root: g._value}) if node.op is None}
        results = [wrap_value(canonicalize_value(grads[leaf])) for leaf in leaves]
        return [*results, reduce(add, [d.sum() for d in results])] if with_checksum else results

    def _try_ignoring_mask(self, node: Node, g: Value) -> Op | None:
        """Return an op with the gradients of a masked `node`, if they can be computed without its mask.

        The mask only removes NaNs, as the masked elements of `g` are 0. A parent that is not a leaf would need it too.
        """
        if isinstance(g, Tensor) or observer.get() or node.freed or any(x and x.op for x in node.parents):
            return None
        *grads, checksum = self._run_backward(g, node.saved[-1], with_checksum=True)
        node.skip_unbroadcast = False  # an empty mask is still applied, and may add axes
        return Op(self.name, id, joint_vjp=lambda *_: grads, registered=False) if checksum == checksum else None

    def _inline(self, node: Node, g: Value = None) -> Op:
        """Replace `node`, in place, with the nodes that it stands for, and return the op to backpropagate through.

        A backward pass gives the node's gradient `g`, which may show that no replacement is needed.
        """
        if g is not None and (op := self._try_ignoring_mask(node, g)):
            return op
        offset = node.order - self.templates[-1].order
        nodes = self._build_nodes(self.templates, node.parents[:-1], node.saved[-1])
        for inner_node, template in zip(nodes, self.templates):
            inner_node.order, inner_node.freed = template.order + offset, node.freed
            inner_node.metadata = shift_layer_calls(template.metadata, offset)
        root = nodes[-1]
        node.op, node.parents, node.saved = root.op, root.parents, root.saved
        node.skip_unbroadcast = root.skip_unbroadcast
        return self.templates[-1].op

    def _build_nodes(
        self, templates: list[NodeTemplate], parents: Sequence[Any], values: Sequence[Value]
    ) -> list[Node]:
        known = {
            value: np.float64(x) if type(x) is float and not value.is_number else x
            for value, x in zip(self.residuals, values)
        }
        evaluate = partial(_evaluate_saved_value, known)
        nodes = list(parents)
        for op, parent_indices, saved, (shape, dtype, _), skip_unbroadcast, *_ in templates:
            node_parents = tuple([None if index is None else nodes[index] for index in parent_indices])
            nodes.append(node := make_node(op, node_parents, map_operands(saved, Instruction, evaluate), shape, dtype))
            node.tensor_ref, node.skip_unbroadcast = DEAD_WEAK_REFERENCE, skip_unbroadcast
        return nodes[len(parents) :]
