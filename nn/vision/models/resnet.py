"""The residual networks of He et al. (2016), with torchvision's attributes, state keys and pretrained weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autograd_core import Tensor
from nn import init
from nn.containers import Sequential
from nn.layers.activations import ReLU
from nn.layers.adaptive_pooling import AdaptiveAvgPool2d
from nn.layers.convolution import Conv2d
from nn.layers.linear import Linear
from nn.layers.normalization import BatchNorm2d
from nn.layers.pooling import MaxPool2d
from nn.models import ResidualBlock
from nn.module import Module
from nn.vision.models.pretrained import Weights, define_builder


class BasicBlock(ResidualBlock):
    """Two 3×3 convolutions with batch normalization, and a skip connection around them."""

    expansion = 1

    def __init__(self, in_channels: int, width: int, stride: int = 1) -> None:
        super().__init__(in_channels, width, stride)


class Bottleneck(Module):
    """A 3×3 convolution between two 1×1 ones, the second of which widens by 4, and a skip connection around them."""

    expansion = 4

    def __init__(self, in_channels: int, width: int, stride: int = 1) -> None:
        out_channels = width * self.expansion
        self.conv1, self.bn1 = Conv2d(in_channels, width, 1, bias=False), BatchNorm2d(width)
        self.conv2, self.bn2 = Conv2d(width, width, 3, stride, 1, bias=False), BatchNorm2d(width)
        self.conv3, self.bn3 = Conv2d(width, out_channels, 1, bias=False), BatchNorm2d(out_channels)
        self.downsample = None
        if stride != 1 or in_channels != out_channels:
            projection = Conv2d(in_channels, out_channels, 1, stride, bias=False)
            self.downsample = Sequential(projection, BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        return (self.bn3(self.conv3(hidden)) + (x if self.downsample is None else self.downsample(x))).relu()


class ResNet(Module):
    """A residual network of four stages, with `layers[i]` instances of `block` in stage i.

    Args:
        zero_init_residual: Zero the last scale of each block, so that it starts as the identity.

    Shape:
        (N, 3, H, W) -> (N, num_classes).
    """

    def __init__(
        self, block: Any, layers: Sequence[int], num_classes: int = 1000, zero_init_residual: bool = False
    ) -> None:
        if len(layers) != 4 or min(layers) < 1:
            raise ValueError(f"layers must be 4 positive block counts, got {layers}")
        self.conv1, self.bn1 = Conv2d(3, 64, 7, 2, 3, bias=False), BatchNorm2d(64)
        self.relu, self.maxpool = ReLU(), MaxPool2d(3, 2, 1)
        channel_count, stages = 64, []
        for width, stride, block_count in zip((64, 128, 256, 512), (1, 2, 2, 2), layers):
            first_block, channel_count = block(channel_count, width, stride), width * block.expansion
            stages.append(Sequential(first_block, *(block(channel_count, width, 1) for _ in range(block_count - 1))))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.avgpool, self.fc = AdaptiveAvgPool2d((1, 1)), Linear(channel_count, num_classes)
        for layer in self.modules():
            if isinstance(layer, Conv2d):
                init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(layer, BasicBlock | Bottleneck):
                init.zeros_((layer.bn3 if isinstance(layer, Bottleneck) else layer.bn2).weight)  # type: ignore[arg-type]

    def forward(self, x: Any) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


class ResNet18_Weights(Weights):
    """torchvision's weights for `resnet18`."""

    IMAGENET1K_V1 = DEFAULT = "resnet18-f37072fd.pth", 256


class ResNet34_Weights(Weights):
    """torchvision's weights for `resnet34`."""

    IMAGENET1K_V1 = DEFAULT = "resnet34-b627a593.pth", 256


class ResNet50_Weights(Weights):
    """torchvision's weights for `resnet50`."""

    IMAGENET1K_V1 = "resnet50-0676ba61.pth", 256
    IMAGENET1K_V2 = DEFAULT = "resnet50-11ad3fa6.pth", 232


class ResNet101_Weights(Weights):
    """torchvision's weights for `resnet101`."""

    IMAGENET1K_V1 = "resnet101-63fe2227.pth", 256
    IMAGENET1K_V2 = DEFAULT = "resnet101-cd907fc2.pth", 232


class ResNet152_Weights(Weights):
    """torchvision's weights for `resnet152`."""

    IMAGENET1K_V1 = "resnet152-394f9c45.pth", 256
    IMAGENET1K_V2 = DEFAULT = "resnet152-f82ba261.pth", 232


resnet18 = define_builder("resnet18", partial(ResNet, BasicBlock, (2, 2, 2, 2)), ResNet18_Weights)
resnet34 = define_builder("resnet34", partial(ResNet, BasicBlock, (3, 4, 6, 3)), ResNet34_Weights)
resnet50 = define_builder("resnet50", partial(ResNet, Bottleneck, (3, 4, 6, 3)), ResNet50_Weights)
resnet101 = define_builder("resnet101", partial(ResNet, Bottleneck, (3, 4, 23, 3)), ResNet101_Weights)
resnet152 = define_builder("resnet152", partial(ResNet, Bottleneck, (3, 8, 36, 3)), ResNet152_Weights)
