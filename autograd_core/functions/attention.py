"""Scaled dot-product attention, which the attention layers of `nn` are built on."""

from typing import Any

import numpy as np

from autograd_core.backends.trace_state import compile_state
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.inplace import can_broadcast_into
from autograd_core.functions.layers import can_use_fused_op, draw_bernoulli_mask, dropout, is_by_hand, uses_gpu_kernels
from autograd_core.modes import is_grad_enabled
from autograd_core.op import Tracer
from autograd_core.ops import attention as ops
from autograd_core.tensors import Tensor, apply


def _validate_shapes(query: Tensor, key: Tensor, attn_bias: Tensor | None) -> None:
    if query.ndim < 2 or key.ndim < 2:
        raise ShapeError(
            f"attention: query {query.shape} and key {key.shape} must have at least 2 dims, (..., length, features)"
        )
    if query.shape[-1] != key.shape[-1]:
        raise ShapeError(f"attention: query {query.shape} and key {key.shape} must have the same size in the last dim")
    if attn_bias is not None:
        logits_shape = (*np.broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
        if attn_bias.ndim > len(logits_shape) or not can_broadcast_into(attn_bias.shape, logits_shape):
            raise ShapeError(
                f"attention: a mask of shape {attn_bias.shape} cannot be broadcast to the logits' shape {logits_shape}"
            )


def _resolve_scale(query: Tensor, scale: Any) -> Any:
    return query.shape[-1] ** -0.5 if scale is None else scale


def attention_weights(
    query: Any, key: Any, penalty: Tensor | None = None, is_causal: bool = False, scale: float | None = None
) -> Tensor:
    """Return the attention weights softmax(query keyᵀ · scale + penalty).

    Args:
        penalty: An additive bias that broadcasts to the result, such as a mask of 0 and -inf.
        is_causal: Whether each query attends only to the keys up to its own position.
        scale: Defaults to 1/√E.

    Shape:
        `query` is (..., L, E), `key` is (..., S, E), and the result is (..., L, S).
    """
    query, key = as_floats(query), as_floats(key)
    _validate_shapes(query, key, penalty)
    penalty = penalty if penalty is None or penalty.ndim else penalty[None]
    return ops.compute_attention_weights(query, key.to(query.dtype), penalty, _resolve_scale(query, scale), is_causal)


def _can_fuse_attention(query: Tensor, key: Tensor, value: Tensor, attn_bias: Tensor | None) -> bool:
    if is_by_hand(query) or not can_use_fused_op(query, key, value, attn_bias):
        return False
    # The compiler fuses the primitive ops on a GPU, and they save the weights for the backward pass.
    if uses_gpu_kernels(query) and compile_state.trace is not None:
        return False
    if attn_bias is not None and (attn_bias.requires_grad or attn_bias.shape[-1:] != key.shape[-2:-1]):
        return False
    if query.ndim < 2 or not ops.has_parallel_heads(query.shape):
        return False
    has_uniform_requires_grad = query.requires_grad == key.requires_grad == value.requires_grad or not is_grad_enabled()
    return has_uniform_requires_grad and key.shape == value.shape and query.shape[:-2] == key.shape[:-2]


def attention(
    query: Any,
    key: Any,
    value: Any,
    penalty: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Return `dropout(attention_weights(...)) @ value`, without storing the weights where possible.

    Shape:
        `query` is (..., L, E), `key` is (..., S, E), `value` is (..., S, V), and the result is (..., L, V).
    """
    query, key, value = as_floats(query), as_floats(key), as_floats(value)
    if isinstance(scale, Tracer) or not 0 <= dropout_p < 1 or not _can_fuse_attention(query, key, value, penalty):
        return dropout(attention_weights(query, key, penalty, is_causal, scale), dropout_p, True) @ value
    _validate_shapes(query, key, penalty)
    mask = None
    if dropout_p:
        mask = draw_bernoulli_mask(query, (*query.shape[:-1], key.shape[-2]), 1 - dropout_p) / (1 - dropout_p)
    return apply(ops.attention, query, value, key, penalty, mask, float(_resolve_scale(query, scale)), bool(is_causal))
