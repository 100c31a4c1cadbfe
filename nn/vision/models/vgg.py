"""The VGG networks of Simonyan and Zisserman (2015), with torchvision's state keys and pretrained weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autograd_core import Tensor
from nn import init
from nn.containers import Sequential
from nn.layers.activations import ReLU
from nn.layers.adaptive_pooling import AdaptiveAvgPool2d
from nn.layers.convolution import Conv2d
from nn.layers.dropout import Dropout
from nn.layers.linear import Linear
from nn.layers.pooling import MaxPool2d
from nn.module import Module
from nn.vision.models.pretrained import Weights, define_builder


class VGG(Module):
    """A classifier of three linear layers on top of `features`, a module that outputs 512 channels.

    Shape:
        (N, 3, H, W) -> (N, num_classes).
    """

    def __init__(
        self, features: Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        self.features, self.avgpool = features, AdaptiveAvgPool2d((7, 7))
        hidden = [layer for size in (512 * 7 * 7, 4096) for layer in (Linear(size, 4096), ReLU(), Dropout(dropout))]
        self.classifier = Sequential(*hidden, Linear(4096, num_classes))
        for layer in self.modules() if init_weights else ():
            if isinstance(layer, Conv2d):
                init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(layer, Linear):
                init.normal_(layer.weight, std=0.01)
            if isinstance(layer, Conv2d | Linear) and layer.bias is not None:
                init.zeros_(layer.bias)

    def forward(self, x: Any) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _create_vgg(convolution_counts: Sequence[int], **options: Any) -> VGG:
    layers: list[Module] = []
    in_channels = 3
    for out_channels, count in zip((64, 128, 256, 512, 512), convolution_counts):
        for _ in range(count):
            layers += [Conv2d(in_channels, out_channels, 3, padding=1), ReLU(inplace=True)]
            in_channels = out_channels
        layers.append(MaxPool2d(2, 2))
    return VGG(Sequential(*layers), **options)


class VGG16_Weights(Weights):
    """torchvision's weights for `vgg16`."""

    IMAGENET1K_V1 = DEFAULT = "vgg16-397923af.pth", 256


class VGG19_Weights(Weights):
    """torchvision's weights for `vgg19`."""

    IMAGENET1K_V1 = DEFAULT = "vgg19-dcbb9e9d.pth", 256


vgg16 = define_builder("vgg16", partial(_create_vgg, (2, 2, 3, 3, 3)), VGG16_Weights)
vgg19 = define_builder("vgg19", partial(_create_vgg, (2, 2, 4, 4, 4)), VGG19_Weights)
