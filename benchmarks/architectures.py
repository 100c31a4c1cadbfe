"""Larger models, as courses write them. Each function takes the `nn` of PyTorch or of autograd-core."""

import itertools
import math
from importlib import import_module

import workloads


def build_resnet(nn):
    def conv(inputs, outputs, size, stride):
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.first, self.second = conv(inputs, outputs, 3, outputs // inputs), conv(outputs, outputs, 3, 1)
            self.skip = nn.Identity() if inputs == outputs else conv(inputs, outputs, 1, 2)

        def forward(self, x):
            return (self.second(self.first(x).relu()) + self.skip(x)).relu()

    stem, head = (conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)), (nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(*stem, *itertools.starmap(Block, workloads.RESNET_WIDTHS), *head, nn.Linear(512, 10))


def build_lstm(nn):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(128, 128, batch_first=True), nn.Linear(128, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    return Reader()


def _build_block(nn, width, head_count, is_causal, is_written_out):
    """A pre-norm Transformer block. Its attention is the fused function, or else written out."""
    functional = nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def attend(self, q, k, v):
            if not is_written_out:
                return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
            logits = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
            if is_causal:
                logits = logits.masked_fill(logits.new_ones(logits.shape[-2:]).tril() == 0, -math.inf)
            return logits.softmax(-1) @ v

        def forward(self, x):
            parts = self.qkv(self.norm(x)).split(width, 2)
            heads = self.attend(*(part.view(*x.shape[:2], head_count, -1).transpose(1, 2) for part in parts))
            x = x + self.mix(heads.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    return Block()


def build_gpt(nn, vocabulary=65, context=64, width=128, head_count=4, is_written_out=False):
    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
            blocks = [_build_block(nn, width, head_count, True, is_written_out) for _ in range(4)]
            self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))

        def forward(self, x):
            return self.body(self.tokens(x) + self.positions.weight)

    return GPT()


def build_vit(nn, patch_count=49, width=96, head_count=4):
    class ViT(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.positions = nn.Conv2d(1, width, 4, 4), nn.Embedding(patch_count, width)
            self.body = nn.Sequential(*(_build_block(nn, width, head_count, False, True) for _ in range(4)))
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

        def forward(self, x):
            return self.head(self.body(self.patches(x).flatten(2).transpose(1, 2) + self.positions.weight).mean(1))

    return ViT()


def _build_conv(nn, inputs, outputs, size=3, stride=1, groups=1, activation="ReLU"):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), getattr(nn, activation)())


def build_unet(nn, widths=(16, 32, 64)):
    cat = import_module("torch" if nn.__name__ == "torch.nn" else "autograd_core").cat

    def build_stage(inputs, outputs):
        return nn.Sequential(_build_conv(nn, inputs, outputs), _build_conv(nn, outputs, outputs))

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList(itertools.starmap(build_stage, itertools.pairwise((3, *widths))))
            self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
            self.merge = nn.ModuleList(build_stage(2 * width, width) for width in widths[-2::-1])
            self.pool, self.head = nn.MaxPool2d(2), nn.Conv2d(widths[0], 10, 1)

        def forward(self, x):
            skips = []
            for stage in self.down:
                skips.append(x := stage(self.pool(x) if skips else x))
            for up, merge, skip in zip(self.up, self.merge, skips[-2::-1]):
                x = merge(cat([up(x), skip], 1))
            return self.head(x).mean((2, 3))

    return UNet()


def build_mobilenet(nn, widths=(16, 24, 24, 32, 32, 64, 64)):
    class InvertedResidual(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.is_residual, hidden = inputs == outputs, 4 * inputs
            self.body = nn.Sequential(
                _build_conv(nn, inputs, hidden, 1, activation="ReLU6"),
                _build_conv(nn, hidden, hidden, 3, 1 if self.is_residual else 2, hidden, "ReLU6"),
                _build_conv(nn, hidden, outputs, 1, activation="Identity"),
            )

        def forward(self, x):
            return x + self.body(x) if self.is_residual else self.body(x)

    blocks, head = itertools.starmap(InvertedResidual, itertools.pairwise(widths)), nn.Linear(widths[-1], 10)
    return nn.Sequential(_build_conv(nn, 3, widths[0]), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def build_autoencoder(nn, width=32):
    """A DCGAN's discriminator and generator in sequence: 4×4 convolutions of stride 2, and their transposes."""
    widths, layers = (3, width, 2 * width, 4 * width), []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)]
    for inputs, outputs in itertools.pairwise(widths[::-1]):
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-2], nn.Tanh(), nn.Flatten(), nn.Linear(3 * 32 * 32, 10))
