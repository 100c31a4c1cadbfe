"""Datasets whose samples are (PIL image, label) before their transforms."""

from nn.vision.datasets.base import VisionDataset
from nn.vision.datasets.fake import FakeData
from nn.vision.datasets.folder import DatasetFolder, ImageFolder
from nn.vision.datasets.standard import CIFAR10, MNIST, FashionMNIST

__all__ = ["CIFAR10", "MNIST", "DatasetFolder", "FakeData", "FashionMNIST", "ImageFolder", "VisionDataset"]
