"""The Transformer (Vaswani et al., 2017). Every mask has the meaning that `MultiheadAttention.forward` gives it."""

import copy
import math
from collections.abc import Callable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn import init
from nn.containers import ModuleList
from nn.layers.attention import MultiheadAttention
from nn.layers.dropout import Dropout
from nn.layers.linear import Linear
from nn.layers.normalization import LayerNorm
from nn.module import Module


class TransformerLayer(Module):
    """The base class of encoder and decoder layers; a subclass sets `has_cross_attention`."""

    has_cross_attention: bool

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ValueError(f"activation must be 'relu', 'gelu' or a function, got {activation!r}")
        factory_kwargs = {"device": device, "dtype": dtype}
        attention_kwargs = factory_kwargs | {"batch_first": batch_first}
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, **attention_kwargs)
        if self.has_cross_attention:
            self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, bias, **attention_kwargs)
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, bias, **factory_kwargs), Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, **factory_kwargs)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias, **factory_kwargs) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        if self.has_cross_attention:
            self.norm3, self.dropout3 = (
                LayerNorm(d_model, layer_norm_eps, bias=bias, **factory_kwargs),
                Dropout(dropout),
            )
        self.activation = getattr(ag, activation) if isinstance(activation, str) else activation
        self.norm_first = norm_first

    # The sublayers have PyTorch's names, because subclasses call and override them.
    def _sa_block(self, x: Tensor, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False) -> Tensor:
        """Apply self-attention."""
        options = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask, "is_causal": is_causal}
        return self.dropout1(self.self_attn(x, x, x, need_weights=False, **options)[0])

    def _ff_block(self, x: Tensor) -> Tensor:
        """Apply the feed-forward network."""
        dropout = self.dropout3 if self.has_cross_attention else self.dropout2
        return dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))

    def _apply_sublayer(self, sublayer: Callable[..., Tensor], norm: Module, x: Tensor, *args: Any) -> Tensor:
        return x + sublayer(norm(x), *args) if self.norm_first else norm(x + sublayer(x, *args))


class TransformerEncoderLayer(TransformerLayer):
    """Self-attention and a feed-forward network, each with a skip connection and layer normalization.

    Each of the two sublayers f computes norm(x + f(x)), or x + f(norm(x)) if `norm_first` is true.

    Args:
        d_model: The number of features of the input and the output.
        nhead: The number of attention heads; it must divide `d_model`.
        dim_feedforward: The hidden size of the feed-forward network.
        dropout: The dropout probability.
        activation: "relu", "gelu" or a function, for the feed-forward network.
        layer_norm_eps: The `eps` of the layer normalizations.
        batch_first: Whether a batched input is (N, L, d_model) instead of (L, N, d_model).
        norm_first: Whether to normalize before each sublayer instead of after it.
        bias: Whether the linear and normalization layers have biases.

    Shape:
        The output has the shape of the input. The masks are those of `MultiheadAttention.forward`.

    Example:
        >>> layer = nn.TransformerEncoderLayer(d_model=8, nhead=2, dim_feedforward=16, batch_first=True)
        >>> layer(ag.randn(3, 5, 8)).shape
        (3, 5, 8)
    """

    has_cross_attention = False

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Tensor:
        x = ag.as_tensor(src, dtype=self.linear1.weight.dtype)
        x = self._apply_sublayer(self._sa_block, self.norm1, x, src_mask, src_key_padding_mask, is_causal)
        return self._apply_sublayer(self._ff_block, self.norm2, x)


class TransformerDecoderLayer(TransformerLayer):
    """Self-attention, attention to the encoder's output `memory`, and a feed-forward network.

    The arguments are those of `TransformerEncoderLayer`.

    Shape:
        tgt (T, N, d_model), memory (S, N, d_model) -> (T, N, d_model).
    """

    has_cross_attention = True

    def _mha_block(self, x: Tensor, mem: Any, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False) -> Tensor:
        """Apply attention to the memory."""
        options = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask, "is_causal": is_causal}
        return self.dropout2(self.multihead_attn(x, mem, mem, need_weights=False, **options)[0])

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = ag.as_tensor(tgt, dtype=self.linear1.weight.dtype)
        x = self._apply_sublayer(self._sa_block, self.norm1, x, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        memory_arguments = memory, memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._apply_sublayer(self._mha_block, self.norm2, x, *memory_arguments)
        return self._apply_sublayer(self._ff_block, self.norm3, x)


class TransformerEncoder(Module):
    """A stack of Transformer encoder layers.

    Args:
        encoder_layer: The layer to deep-copy, so all layers start with equal, independent weights.
        num_layers: The number of copies.
        norm: An optional module applied to the final output.

    Shape:
        The output has the shape of the input.
    """

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers, self.norm = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers)), norm
        self.num_layers = num_layers

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """A stack of `num_layers` deep copies of `decoder_layer`, followed by an optional `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers, self.norm = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers)), norm
        self.num_layers = num_layers

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder, each with a final layer normalization, and with Xavier-initialized matrices.

    `custom_encoder` and `custom_decoder` replace the default stacks. The other arguments are those of
    `TransformerEncoderLayer`. The model has no embeddings, and no mask unless one is passed.

    Shape:
        src (S, N, d_model), tgt (T, N, d_model) -> (T, N, d_model).

    Example:
        >>> model = nn.Transformer(d_model=8, nhead=2, num_encoder_layers=1, num_decoder_layers=1, dim_feedforward=16)
        >>> model(ag.randn(5, 3, 8), ag.randn(4, 3, 8), tgt_mask=model.generate_square_subsequent_mask(4)).shape
        (4, 3, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        def make_stack(stack_class: Any, layer_class: Any, layer_count: int) -> Module:
            options = activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype
            layer = layer_class(d_model, nhead, dim_feedforward, dropout, *options)
            return stack_class(layer, layer_count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self.encoder = (
            make_stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
            if custom_encoder is None
            else custom_encoder
        )
        self.decoder = (
            make_stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
            if custom_decoder is None
            else custom_decoder
        )
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """Return the causal mask of shape (sz, sz), which is -inf above the diagonal and 0 elsewhere."""
        return ag.full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
