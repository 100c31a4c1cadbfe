"""Scaled dot-product attention over queries, keys and values of shape (..., sequence length, head size)."""

import math
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import to_device_of
from autograd_core.backends.dispatch import cpu_kernels, fused_on_gpu, tuned
from autograd_core.op import Op, Value
from autograd_core.ops.elementwise import eq, ne, where
from autograd_core.ops.indexing import concatenate
from autograd_core.ops.matmul import matmul
from autograd_core.ops.reductions import all_true
from autograd_core.ops.rowwise import MIN_KERNEL_SIZE
from autograd_core.ops.shapes import Shape, make_transpose_axes, permute, total
from autograd_core.ops.softmax import softmax


def has_parallel_heads(query_shape: Shape) -> bool:
    """The kernel gives each head to one thread, so a few long heads are faster as separate matrix products."""
    return math.prod(query_shape[:-2]) >= 4 or query_shape[-2] <= 128


def _transpose_matrices(x: Value) -> Value:
    return permute(x, make_transpose_axes(x.ndim))


def compute_attention_weights(
    q: Value, k: Value, attn_bias: Value, scale: float, is_causal: bool, masking: str = "safe", fill_value: float = 0.0
) -> Value:
    """Return softmax(q kᵀ·scale + attn_bias).

    If `masking` is "safe", a query whose keys are all masked gets zeros; with "add", it gets NaN. With "fill", the
    logits become `fill_value` wherever `attn_bias` is nonzero, as by `masked_fill`.
    """
    logits = matmul(q * scale, _transpose_matrices(k))
    last_axis = (logits.ndim - 1,)
    if is_causal:
        query_count, key_count = logits.shape[-2:]
        is_future = np.arange(query_count)[:, None] < np.arange(key_count)
        causal_bias = to_device_of(q, np.where(is_future, *np.array([-math.inf, 0], logits.dtype)))
        if attn_bias is None:
            return softmax(logits + causal_bias, last_axis)
        attn_bias = attn_bias + causal_bias
    if attn_bias is None:
        return softmax(logits, last_axis)
    if masking != "safe":
        return softmax(
            where(ne(attn_bias, 0), fill_value, logits) if masking == "fill" else logits + attn_bias, last_axis
        )
    is_fully_masked = all_true(eq(attn_bias, -math.inf), (attn_bias.ndim - 1,), True)
    return softmax(logits + where(is_fully_masked, 0, attn_bias), last_axis) * ~is_fully_masked


@tuned(cpu_kernels.attention_forward, MIN_KERNEL_SIZE)
def _compute_attention(q: Value, v: Value, k: Value, attn_bias: Value, dropout_mask: Value, *options: Any) -> Value:
    p = compute_attention_weights(q, k, attn_bias, *options)
    return matmul(p if dropout_mask is None else p * dropout_mask, v)


@tuned(cpu_kernels.attention_backward, MIN_KERNEL_SIZE)
def _compute_packed_gradients(
    g: Value,
    q: Value,
    v: Value,
    k: Value,
    attn_bias: Value,
    dropout_mask: Value,
    scale: float,
    is_causal: bool,
    masking: str = "safe",
    fill_value: float = 0.0,
) -> Value:
    """Return the gradients of q, v and k, concatenated along the sequence axis."""
    p, dp = (
        compute_attention_weights(q, k, attn_bias, scale, is_causal, masking, fill_value),
        matmul(g, _transpose_matrices(v)),
    )
    p_dropped, dp = (p, dp) if dropout_mask is None else (p * dropout_mask, dp * dropout_mask)
    ds = p * (dp - total(p * dp, (p.ndim - 1,), True)) * scale
    ds = where(ne(attn_bias, 0), 0, ds) if masking == "fill" else ds
    gradients = matmul(ds, k), matmul(_transpose_matrices(p_dropped), g), matmul(_transpose_matrices(ds), q)
    return concatenate(g.ndim - 2, tuple(gradient.shape[-2] for gradient in gradients), *gradients)


def _compute_attention_vjp(g: Value, out: Value, q: Value, v: Value, k: Value, *static_args: Value) -> list[Value]:
    return _split_gradients(g, q, v, k, *static_args)


@fused_on_gpu()
def _split_gradients(g: Value, q: Value, v: Value, k: Value, *static_args: Value) -> list[Value]:
    packed, query_count, key_count = _compute_packed_gradients(g, q, v, k, *static_args), q.shape[-2], k.shape[-2]
    return [packed[..., :query_count, :], packed[..., query_count:-key_count, :], packed[..., -key_count:, :]]


# Attention as one op, which does not save the weights. q, v and k may differ only in sequence length. `attn_bias` is
# added to the logits, and the weights are multiplied by `dropout_mask`; each has one column per key, or is None.
attention = Op("attention", _compute_attention, joint_vjp=_compute_attention_vjp)
# The compiler replaces attention that is written op by op with this. It also takes `masking` and `fill_value`.
written_attention = Op("written_attention", _compute_attention, joint_vjp=_compute_attention_vjp, registered=False)
