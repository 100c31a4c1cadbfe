"""Image datasets, transforms and models with torchvision's interface, on Pillow. See docs/data.md."""

from nn.vision import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]
