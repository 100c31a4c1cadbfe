"""A branch that `where` did not select contributes exactly 0, even where its own derivative is infinite or NaN.

`where` sends such a branch a gradient of 0, but 0 × inf is NaN. So a mask of the selected elements is propagated
with the gradient, and the other elements are zeroed after each VJP. A zero from any other source follows IEEE
arithmetic, so a genuine NaN is not hidden. A graph without `where` has no masks and no overhead.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core.backends.dispatch import fuse_elementwise
from autograd_core.backprop.mask_rules import PRODUCT_MASK_RULES, get_mask_rule, to_float_mask, unbroadcast_mask
from autograd_core.dtypes import float32
from autograd_core.op import Family, Tracer, Value, as_array
from autograd_core.ops.elementwise import logical_and, logical_not, logical_or, ne, where
from autograd_core.ops.indexing import SparseGradient
from autograd_core.ops.reductions import any_true
from autograd_core.ops.shapes import reshape

if TYPE_CHECKING:
    from autograd_core.graph import Node


_apply_mask = fuse_elementwise(lambda mask, d: where(mask, d, 0))


def _simplify_mask(mask: Value) -> Value:
    """Return None for an all-true mask. This is only an optimization, so a traced mask is returned unchanged."""
    return None if isinstance(mask, np.ndarray | np.generic) and mask.all() else mask


class GradientMasks(dict["Node", list[Value]]):
    """Maps each pending node that is used only in branches to its selected elements: [dense mask, *sparse masks]."""

    _node: Node | None = None  # the node whose VJPs are running
    _mask: Value = None  # its merged mask
    _operand_masks: Any = None  # the masks of its operands, if one call computes them all

    def mask_operands(self, node: Node, saved: tuple[Value, ...], arguments: tuple[Value, ...]) -> tuple[Value, ...]:
        """Return the VJP `arguments`, with a product's factors zeroed wherever no selected element depends on them."""
        if node.hooks and node in self:  # a hook may have written a gradient to unselected elements
            if isinstance(arguments[0], Tracer):
                del self[node]
            else:
                self._add_mask(node, as_array(ne(arguments[0], 0)))
        self._enter_node(node, saved)
        if self._mask is None or node.op not in PRODUCT_MASK_RULES:
            return arguments
        factors = [
            _apply_mask(mask, x) if mask is not None and other is not None else x  # only the other's VJP reads x
            for mask, x, other in zip(self._operand_masks, arguments[2:4], node.parents[1::-1])
        ]
        return (*arguments[:2], *factors, *arguments[4:])

    def mask_gradient(self, node: Node, saved: tuple[Value, ...], index: int, d: Value, is_first_use: bool) -> Value:
        """Zero the unselected elements of `d`, the gradient for `node.parents[index]`, and propagate the mask."""
        self._enter_node(node, saved)
        op: Any = node.op
        parent: Any = node.parents[index]
        mask, parent_needs_mask = self._mask, parent.op is not None and (is_first_use or parent in self)
        if op.family is Family.SELECT:
            if parent_needs_mask:
                selected = reshape(saved[1], getattr(saved[1], "shape", ()))
                selected = selected if index == 1 else logical_not(selected)
                mask = selected if mask is None else logical_and(mask, selected)
        elif mask is None:
            pass
        elif op.family is Family.LINEAR:  # the VJP maps a mask in the same way as a gradient
            if parent_needs_mask:
                if op.vjps:
                    weights = op.vjps[index](to_float_mask(mask, node.shape), *saved)
                else:
                    weights = self._operand_masks[index]
                mask = weights if type(weights) is SparseGradient else ne(weights, 0)
        else:
            mask = mask if op.family is Family.ELEMENTWISE else self._operand_masks[index]
            d = d if mask is None else _apply_mask(mask, d)

        if mask is None or not parent_needs_mask:
            self.pop(parent, None)
        else:
            self._add_mask(parent, mask if type(mask) is SparseGradient else unbroadcast_mask(mask, parent.shape))
        return d

    def _add_mask(self, node: Node, mask: Value) -> None:
        """Sparse masks are queued and merged together, so that each costs its own size and not the whole array's."""
        masks = self.setdefault(node, [None])
        if type(mask) is SparseGradient:
            masks.append(mask)
        else:
            masks[0] = mask if masks[0] is None else logical_or(masks[0], mask)

    def _enter_node(self, node: Node, saved: tuple[Value, ...]) -> None:
        if node is self._node:
            return
        op: Any = node.op
        mask, *sparse_masks = self.get(node, [None])
        if sparse_masks:
            use_counts = np.zeros(node.shape, float32)
            for sparse_mask in sparse_masks:
                use_counts += sparse_mask
            mask = use_counts != 0 if mask is None else logical_or(mask, use_counts != 0)
        self._node, self._mask, self._operand_masks = node, mask, None
        if mask is None:
            pass
        elif mask_rule := get_mask_rule(op):
            self._operand_masks = [_simplify_mask(operand_mask) for operand_mask in mask_rule(mask, *saved)]
        elif op.family is Family.GENERAL:  # any output element may depend on any input element
            self._operand_masks = [_simplify_mask(any_true(mask, tuple(range(mask.ndim)), False))] * len(node.parents)
        elif op.family is Family.LINEAR and not op.vjps:
            self._operand_masks = op.joint_vjp(to_float_mask(mask, node.shape), *saved)
