"""Standard architectures. Each returns logits; the loss function applies the softmax."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from autograd_core.blocks import override_variable
from nn import init
from nn.containers import Sequential
from nn.layers.activations import ReLU
from nn.layers.adaptive_pooling import adaptive_avg_pool2d
from nn.layers.convolution import Conv2d
from nn.layers.dropout import Dropout
from nn.layers.embedding import Embedding
from nn.layers.key_value_cache import KeyValueCache, active_cache
from nn.layers.linear import Linear
from nn.layers.normalization import BatchNorm2d, LayerNorm
from nn.layers.pooling import MaxPool2d
from nn.layers.reshape import Flatten
from nn.layers.transformer import TransformerEncoderLayer
from nn.module import Module

__all__ = ["GPT", "MLP", "ConvNet", "LeNet5", "ResNet18"]

LayerFactory = Callable[[], Module]
MIN_COMPILED_TOKENS = 32  # generating fewer takes less time than compiling saves
CAPACITY_STEP = 64  # tokens; calls that generate similar lengths share a compiled program


def _make_dense_layers(sizes: Sequence[int], activation: LayerFactory, sizes_name: str = "sizes") -> list[Module]:
    if len(sizes) < 2:
        raise ValueError(f"sizes must have at least an input and an output size, got {list(sizes)}")
    if min(sizes) < 1:
        raise ValueError(f"{sizes_name} must all be positive, got {list(sizes)}")
    if isinstance(activation, Module):
        raise TypeError(
            f"activation must be a class or a function that creates a layer, got the instance {activation!r}: "
            f"pass the class {type(activation).__name__}, without parentheses"
        )
    return [layer for widths in pairwise(sizes) for layer in (Linear(*widths), activation())][:-1]


class MLP(Sequential):
    """A multilayer perceptron: linear layers with an activation between consecutive ones.

    Args:
        sizes: The number of features of the input, of each hidden layer and of the output.
        activation: The class of the activation layer, or a function that creates one.

    Shape:
        (..., sizes[0]) -> (..., sizes[-1]). A batch of images with `sizes[0]` elements each is flattened first.

    Example:
        >>> model = nn.MLP([784, 256, 10])
        >>> model(ag.zeros(2, 1, 28, 28)).shape
        (2, 10)
    """

    def __init__(self, sizes: Sequence[int], activation: LayerFactory = ReLU) -> None:
        super().__init__(*_make_dense_layers(sizes, activation))
        self.sizes = tuple(sizes)

    def forward(self, x: Any) -> Any:
        x = x if isinstance(x, ag.Tensor) else ag.as_tensor(x, dtype=self[0].weight.dtype)
        if x.ndim > 2 and x.shape[-1] != self.sizes[0] and math.prod(x.shape[1:]) == self.sizes[0]:
            x = x.flatten(1)
        return super().forward(x)


class ConvNet(Sequential):
    """A convolutional classifier with the structure `[(CONV-RELU)*N-POOL?]*M-(FC-RELU)*K-FC`.

    Args:
        input_shape: (C, H, W) of one image.
        classes: The number of output logits.
        channels: The output channels of each of the M blocks. Convolutions are 3×3 and preserve H and W.
        convs_per_block: N, the number of convolutions in a block.
        pool: Whether each block ends with max pooling, which halves H and W.
        hidden: The sizes of the K hidden linear layers.
        batch_norm: Whether batch normalization follows each convolution.

    Shape:
        (batch, C, H, W) -> (batch, classes).

    Example:
        >>> nn.ConvNet((1, 8, 8), classes=10)(ag.zeros(2, 1, 8, 8)).shape
        (2, 10)
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        classes: int,
        channels: Sequence[int] = (32, 64),
        convs_per_block: int = 1,
        pool: bool = True,
        hidden: Sequence[int] = (128,),
        batch_norm: bool = False,
    ) -> None:
        if len(input_shape) != 3:
            raise ag.ShapeError(f"ConvNet: input_shape must be (channels, height, width), got {tuple(input_shape)}")
        in_channels, height, width = input_shape
        layers: list[Module] = []
        for out_channels in channels:
            for _ in range(convs_per_block):
                layers.append(Conv2d(in_channels, out_channels, 3, padding=1))
                layers += [BatchNorm2d(out_channels), ReLU()] if batch_norm else [ReLU()]
                in_channels = out_channels
            if pool:
                layers.append(MaxPool2d(2))
                height, width = height // 2, width // 2
        if height * width == 0:
            raise ag.ShapeError(
                f"ConvNet: input_shape={tuple(input_shape)} is too small: with {pool=} and {len(channels)} blocks, "
                f"height and width must be at least {2 ** len(channels) if pool else 1}"
            )
        sizes = [in_channels * height * width, *hidden, classes]
        super().__init__(*layers, Flatten(), *_make_dense_layers(sizes, ReLU, "the sizes [features, *hidden, classes]"))


class LeNet5(Sequential):
    """The LeNet-5 classifier (LeCun et al., 1998), with ReLU and max pooling.

    Args:
        input_shape: (C, H, W) of one image, at least 12×12. Images smaller than 32×32 are padded by 2 pixels.
        classes: The number of output logits.

    Shape:
        (N, C, H, W) -> (N, classes).
    """

    def __init__(self, input_shape: Sequence[int] = (1, 28, 28), classes: int = 10) -> None:
        if len(input_shape) != 3 or min(input_shape[1:]) < 12:
            raise ag.ShapeError(
                f"LeNet5: input_shape must be (C, H, W) with H and W at least 12, got {tuple(input_shape)}"
            )
        padding = 2 if min(input_shape[1:]) < 32 else 0
        height, width = (((size + 2 * padding - 4) // 2 - 4) // 2 for size in input_shape[1:])
        super().__init__(
            *(Conv2d(input_shape[0], 6, 5, padding=padding), ReLU(), MaxPool2d(2)),
            *(Conv2d(6, 16, 5), ReLU(), MaxPool2d(2), Flatten()),
            *_make_dense_layers(
                [16 * height * width, 120, 84, classes], ReLU, "the sizes [features, 120, 84, classes]"
            ),
        )


class ResidualBlock(Module):
    """Two 3×3 convolutions with batch normalization, and a skip connection around them."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        self.conv1, self.bn1 = Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), BatchNorm2d(out_channels)
        self.conv2, self.bn2 = Conv2d(out_channels, out_channels, 3, 1, 1, bias=False), BatchNorm2d(out_channels)
        changes_shape = stride != 1 or in_channels != out_channels
        self.downsample = (
            Sequential(Conv2d(in_channels, out_channels, 1, stride, bias=False), BatchNorm2d(out_channels))
            if changes_shape
            else None
        )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (residual + (x if self.downsample is None else self.downsample(x))).relu()


class ResNet18(Module):
    """The 18-layer residual network (He et al., 2016), with the parameter names of torchvision and timm.

    Shape:
        (N, 3, H, W) -> (N, num_classes).
    """

    def __init__(self, num_classes: int = 1000) -> None:
        self.conv1, self.bn1, self.maxpool = Conv2d(3, 64, 7, 2, 3, bias=False), BatchNorm2d(64), MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            Sequential(
                ResidualBlock(in_channels, out_channels, out_channels // in_channels),
                ResidualBlock(out_channels, out_channels, 1),
            )
            for in_channels, out_channels in pairwise((64, 64, 128, 256, 512))
        )
        self.fc = Linear(512, num_classes)
        for layer in self.modules():
            if isinstance(layer, Conv2d):
                init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Any) -> Tensor:
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(adaptive_avg_pool2d(x, 1).flatten(-3))


class GPT(Module):
    """A decoder-only Transformer (Radford et al., 2019) that returns next-token logits at each position.

    Args:
        vocab_size: The number of distinct tokens.
        context: The maximum sequence length.
        width: The embedding dimension.
        layers: The number of Transformer blocks.
        heads: The number of attention heads; it must divide `width`.
        dropout: The dropout probability.

    Shape:
        (N, L) or (L,) integer tokens, with L <= context -> (N, L, vocab_size) or (L, vocab_size).

    Example:
        >>> model = nn.GPT(vocab_size=27, context=8, width=16, layers=1)
        >>> model(ag.tensor([[0, 5, 13]])).shape
        (1, 3, 27)
        >>> model.generate([[0]], count=5).shape
        (1, 6)
    """

    def __init__(
        self,
        vocab_size: int,
        context: int = 64,
        width: int = 128,
        layers: int = 4,
        heads: int = 4,
        dropout: float = 0.0,
    ) -> None:
        self.context = context
        self.tokens = Embedding(vocab_size, width)
        self.places = Embedding(context, width)  # the positional embedding; its name is a state_dict key
        self.dropout = Dropout(dropout)
        self.blocks = [
            TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        ]
        self.norm = LayerNorm(width)
        self._compiled_decode = ag.compile(GPT._decode)
        for embedding in (self.tokens, self.places):
            init.normal_(embedding.weight, std=0.02)

    def forward(self, tokens: Any, cache: KeyValueCache | None = None, last_only: bool = False) -> Tensor:
        """Return the logits, of only the last position if `last_only`.

        With a `cache`, `tokens` continue the sequence that it holds, and are added to it.
        """
        tokens = ag.as_tensor(tokens)
        if tokens.ndim not in (1, 2):
            raise ag.ShapeError(f"GPT: tokens must have shape (batch, length) or (length,), got {tokens.shape}")
        if tokens.shape[-1] > self.context:
            raise ag.ShapeError(
                f"GPT: the length of tokens must be at most context={self.context}, got shape {tokens.shape}"
            )
        if cache is None:
            position_embeddings, mask = self.places.weight[: tokens.shape[-1]], None
        elif cache.capacity > self.context:
            raise ValueError(f"GPT: cache has capacity={cache.capacity}, which exceeds context={self.context}")
        else:
            positions = cache.get_positions(tokens)
            position_embeddings = self.places(positions)
            mask = positions[:, None] < ag.arange(cache.capacity, device=tokens.device)
        x = self.dropout(self.tokens(tokens) + position_embeddings)
        with override_variable(active_cache, cache):
            for block in self.blocks:
                x = block(x, is_causal=True) if mask is None else block(x, mask)
        if cache is not None:
            cache.length += tokens.shape[-1]
        x = x[..., -1:, :] if last_only else x
        return ag.linear(self.norm(x), self.tokens.weight)  # the output weight is tied to the token embedding

    def _decode(self, token: Tensor, entries: Any, capacity: int, length: int) -> Tensor:
        """Return the logits after one more token. It takes the cache's parts, so that one program serves any cache."""
        cache = KeyValueCache(capacity)
        cache.entries, cache.length = entries, length
        return self(token, cache=cache)

    def generate(self, tokens: Any, count: int, temperature: float = 1.0) -> Tensor:
        """Append `count` sampled tokens to `tokens`, of shape (batch, length).

        The logits are divided by `temperature`; 0 selects the most likely token (greedy decoding). Call `eval()` first
        if the model uses dropout. For a `count` of 32 or more the step is compiled, and later calls reuse it.
        """
        if not temperature >= 0:
            raise ValueError(f"temperature must be positive, or 0 for greedy decoding, got {temperature}")
        tokens = ag.as_tensor(tokens)
        capacity = CAPACITY_STEP * math.ceil(max(tokens.shape[-1] + count, 1) / CAPACITY_STEP)
        cache, decode = KeyValueCache(min(capacity, self.context)), GPT._decode
        if min(count, self.context - tokens.shape[-1]) >= MIN_COMPILED_TOKENS:
            decode = self._compiled_decode
        # A model with other blocks may mix positions outside its attention layers.
        can_cache = type(self).forward is GPT.forward and {*map(type, self.blocks)} == {TransformerEncoderLayer}
        with ag.no_grad():
            for _ in range(count):
                if not can_cache or tokens.shape[-1] > self.context:  # a sliding window changes every position
                    logits = self(tokens[:, -self.context :])[:, -1]
                elif not cache.length:
                    logits = self(tokens, cache=cache, last_only=True)[:, -1]
                else:
                    logits = decode(self, tokens[:, -1:].clone(), cache.entries, cache.capacity, cache.length)[:, -1]
                    cache.length += 1
                chosen = (logits / temperature).softmax(-1).multinomial(1) if temperature else logits.argmax(-1, True)
                tokens = ag.cat([tokens, chosen], 1)
        return tokens
