"""Image classifiers with torchvision's state keys and pretrained weights."""

from nn.vision.models.resnet import (
    BasicBlock,
    Bottleneck,
    ResNet,
    ResNet18_Weights,
    ResNet34_Weights,
    ResNet50_Weights,
    ResNet101_Weights,
    ResNet152_Weights,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
)
from nn.vision.models.vgg import VGG, VGG16_Weights, VGG19_Weights, vgg16, vgg19

__all__ = [
    "VGG", "BasicBlock", "Bottleneck", "ResNet", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights",
    "ResNet101_Weights", "ResNet152_Weights", "VGG16_Weights", "VGG19_Weights", "resnet18", "resnet34", "resnet50",
    "resnet101", "resnet152", "vgg16", "vgg19",
]  # fmt: skip
