"""Scaled dot-product attention and multi-head attention (Vaswani et al., 2017)."""

import math
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn import init
from nn.layers.key_value_cache import active_cache
from nn.layers.linear import Linear
from nn.module import Module, Parameter


def _make_attn_bias(name: str, mask: Any, masked_value: bool, query: Tensor) -> Tensor:
    """Convert `mask` to an additive bias on the logits. Boolean elements equal to `masked_value` become -inf."""
    mask = ag.as_tensor(mask)
    if mask.dtype != ag.bool and not mask.is_floating_point():
        raise TypeError(f"{name} must be boolean or floating-point, got dtype {mask.dtype}: use {name}.bool()")
    if mask.dtype == ag.bool:
        return ag.where(mask == masked_value, -math.inf, query.new_zeros(()))
    return mask.to(query.dtype)


def _repeat_heads(name: str, x: Tensor, query: Tensor) -> Tensor:
    if min(x.ndim, query.ndim) < 3 or query.shape[-3] % x.shape[-3]:
        raise ag.ShapeError(
            f"with enable_gqa=True, the number of heads (dim -3) of {name} must divide that of query, "
            f"got shapes {x.shape} and {query.shape}"
        )
    return x.repeat_interleave(query.shape[-3] // x.shape[-3], -3)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute softmax(scale·query keyᵀ + mask) value.

    Args:
        query: Shape (..., L, E).
        key: Shape (..., S, E).
        value: Shape (..., S, V).
        attn_mask: Broadcastable to (..., L, S). A boolean mask is True where attention is allowed; a floating-point
            mask is added to the logits.
        dropout_p: The dropout probability for the attention weights. It applies in evaluation mode too.
        is_causal: Whether query i attends only to keys 0 to i.
        scale: The factor on the logits; 1/√E by default.
        enable_gqa: Whether `key` and `value` may have fewer heads (dim -3), each shared by a group of query heads.

    Shape:
        The output is (..., L, V).

    Example:
        >>> query = key = ag.zeros(2, 4)  # equal logits, so each output is a mean of values
        >>> F.scaled_dot_product_attention(query, key, ag.tensor([[1.0], [3.0]]), is_causal=True).tolist()
        [[1.0], [2.0]]
    """
    attn_bias = None if attn_mask is None else _make_attn_bias("attn_mask", attn_mask, False, query)
    if enable_gqa:
        key, value = _repeat_heads("key", key, query), _repeat_heads("value", value, query)
    return blocks.attention(query, key, value, attn_bias, dropout_p, is_causal, scale)


class MultiheadAttention(Module):
    """Scaled dot-product attention with several heads and learned input and output projections.

    Head i computes softmax(qᵢ kᵢᵀ / √head_dim) vᵢ from its own projections of the query, key and value. The heads'
    outputs are concatenated and passed through `out_proj`. See `forward` for the masks.

    Args:
        embed_dim: E, the number of features of the inputs and the output.
        num_heads: The number of heads; it must divide `embed_dim`.
        dropout: The dropout probability for the attention weights.
        bias: Whether the projections have biases.
        add_bias_kv: Whether to append a learnable key and value to the projected sequences.
        add_zero_attn: Whether to append a key and a value of zeros.
        kdim: The number of features of the keys; `embed_dim` by default.
        vdim: The number of features of the values; `embed_dim` by default.
        batch_first: Whether batched inputs and outputs are (N, L, E) instead of (L, N, E).

    Shape:
        query (L, N, E), key and value (S, N, E) -> output (L, N, E), weights (N, L, S). N may be omitted.

    Example:
        >>> attention = nn.MultiheadAttention(embed_dim=8, num_heads=2, batch_first=True)
        >>> x = ag.randn(3, 5, 8)
        >>> output, weights = attention(x, x, x)
        >>> output.shape, weights.shape
        ((3, 5, 8), (3, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads=} must be positive and must divide {embed_dim=}")
        self.embed_dim, self.num_heads, self.dropout, self.batch_first = embed_dim, num_heads, dropout, batch_first
        self.head_dim, self.add_zero_attn = embed_dim // num_heads, add_zero_attn
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim

        def make_parameter(is_used: bool, *shape: int) -> Any:
            return Parameter(ag.zeros(shape, dtype=dtype, device=device)) if is_used else None

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = make_parameter(is_packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            make_parameter(not is_packed, embed_dim, size) for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = make_parameter(bias, 3 * embed_dim)
        self.bias_k, self.bias_v = (make_parameter(add_bias_kv, 1, 1, embed_dim) for _ in range(2))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            elif name == "out_proj.bias":
                init.zeros_(parameter)

    def _project_heads(self, input: Any, start_index: int, count: int = 1) -> list[Tensor]:
        """Compute `count` consecutive projections (query 0, key 1, value 2) of `input` with one matrix product.

        Each result has shape (batch, num_heads, length, head_dim).
        """
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if count < 3:
            rows = slice(start_index * self.embed_dim, (start_index + count) * self.embed_dim)
            separate_weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
            weight = separate_weights[start_index] if weight is None else weight[rows]
            bias = None if bias is None else bias[rows]
        x = ag.linear(input, weight, bias)
        if x.ndim not in (2, 3):
            names = ", ".join(("query", "key", "value")[start_index : start_index + count])
            input_shape = (*x.shape[:-1], weight.shape[1])
            raise ag.ShapeError(f"{names} must be 2-d (unbatched) or 3-d (batched), got shape {input_shape}")
        leading_shape = x.shape[:-1] if x.ndim == 3 else (1, len(x))
        permutation = (2, 0, 3, 1, 4) if self.batch_first or x.ndim == 2 else (2, 1, 3, 0, 4)
        return list(x.reshape(*leading_shape, count, self.num_heads, self.head_dim).permute(permutation).unbind())

    def _append_positions(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Append the positions of `add_bias_kv` and `add_zero_attn` to the projected keys or values."""
        if bias is not None:
            x = ag.cat([x, bias.reshape(self.num_heads, 1, self.head_dim).expand(len(x), -1, -1, -1)], 2)
        return ag.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _merge_masks(self, attn_mask: Any, key_padding_mask: Any, q: Tensor, key_length: int) -> Tensor | None:
        """Combine `attn_mask` and `key_padding_mask` into one additive bias on the logits."""
        batch_size, head_count = q.shape[:2]
        attn_bias = None if attn_mask is None else _make_attn_bias("attn_mask", attn_mask, True, q)
        if attn_bias is not None and attn_bias.ndim == 3:
            if len(attn_bias) != batch_size * head_count:
                raise ag.ShapeError(
                    f"a 3-d attn_mask must contain batch × num_heads = {batch_size * head_count} masks, "
                    f"got shape {attn_bias.shape}"
                )
            attn_bias = attn_bias.unflatten(0, (batch_size, head_count))
        if key_padding_mask is None:
            return attn_bias
        padding_bias = _make_attn_bias("key_padding_mask", key_padding_mask, True, q)
        if padding_bias.shape not in ((batch_size, key_length), (key_length,)):
            raise ag.ShapeError(f"key_padding_mask must have shape {batch_size, key_length}, got {padding_bias.shape}")
        return padding_bias[..., None, None, :] + (0 if attn_bias is None else attn_bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output and the attention weights, which are None unless `need_weights` is true.

        A boolean mask is True where attention is not allowed, the opposite of `F.scaled_dot_product_attention`. A
        floating-point mask is added to the logits.

        Args:
            key_padding_mask: Shape (N, S); masks keys for all queries.
            attn_mask: Shape (L, S) or (N·num_heads, L, S); masks (query, key) pairs.
            average_attn_weights: Whether to average the weights over the heads, instead of returning (N, heads, L, S).
            is_causal: Whether query i attends only to keys 0 to i.
        """
        is_packed = self.in_proj_weight is not None
        if is_packed and query is key is value:
            q, k, v = self._project_heads(query, 0, 3)
        elif is_packed and key is value:
            (q,), (k, v) = self._project_heads(query, 0), self._project_heads(key, 1, 2)
        else:
            (q,), (k,), (v,) = self._project_heads(query, 0), self._project_heads(key, 1), self._project_heads(value, 2)
        if k.shape != v.shape or len(q) != len(k):
            raise ag.ShapeError(
                "query, key and value must have the same batch size, and key and value the same length, "
                f"got batch sizes {len(q), len(k), len(v)} and lengths {k.shape[2], v.shape[2]} "
                f"with batch_first={self.batch_first}"
            )
        if (cache := active_cache.get()) is not None:
            k, v = cache.extend(self, k, v)
        attn_bias = self._merge_masks(attn_mask, key_padding_mask, q, k.shape[2])
        if extra_key_count := (self.bias_k is not None) + self.add_zero_attn:  # no mask applies to these keys
            if is_causal:
                causal_bias = q.new_full((q.shape[2], k.shape[2]), -math.inf).triu(1)
                attn_bias, is_causal = causal_bias if attn_bias is None else attn_bias + causal_bias, False
            attn_bias = None if attn_bias is None else ag.pad(attn_bias, (0, extra_key_count))
            k, v = self._append_positions(k, self.bias_k), self._append_positions(v, self.bias_v)
        p, weights = self.dropout if self.training else 0, None
        if need_weights:
            weights = ag.dropout(blocks.attention_weights(q, k, attn_bias, is_causal), p, True)
        attended = blocks.attention(q, k, v, attn_bias, p, is_causal) if weights is None else weights @ v

        is_batched = ag.as_tensor(query).ndim == 3
        permutation = (2, 0, 1, 3) if is_batched and not self.batch_first else (0, 2, 1, 3)
        out = self.out_proj(attended.permute(permutation).flatten(2))
        if weights is None:
            return out if is_batched else out[0], None
        weights = weights.mean(1) if average_attn_weights else weights
        return (out, weights) if is_batched else (out[0], weights[0])

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}"
