"""The names of torchvision's second transforms API, for images and labels. There are no `tv_tensors`."""

from nn.vision.transforms.base import Compose, RandomApply, Transform
from nn.vision.transforms.conversions import ConvertImageDtype, Normalize, PILToTensor, ToPILImage, ToTensor
from nn.vision.transforms.functional import InterpolationMode
from nn.vision.transforms.geometric import (
    CenterCrop, FiveCrop, Pad, RandomAffine, RandomHorizontalFlip, RandomPerspective, RandomResizedCrop,
    RandomRotation, RandomVerticalFlip, Resize, TenCrop,
)
from nn.vision.transforms.photometric import (
    ColorJitter, GaussianBlur, Grayscale, RandomAdjustSharpness, RandomAutocontrast, RandomEqualize, RandomErasing,
    RandomGrayscale, RandomInvert, RandomPosterize, RandomSolarize,
)
from nn.vision.transforms.v2 import functional
from nn.vision.transforms.v2.mixing import CutMix, MixUp
from nn.vision.transforms.v2.transforms import GaussianNoise, Identity, Lambda, RGB, RandAugment, RandomChoice, RandomCrop, RandomOrder, ToDtype, ToImage, ToPureTensor, TrivialAugmentWide

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "CutMix", "FiveCrop", "GaussianBlur", "GaussianNoise",
    "Grayscale", "Identity", "InterpolationMode", "Lambda", "MixUp", "Normalize", "PILToTensor", "Pad", "RGB",
    "RandAugment", "RandomAdjustSharpness", "RandomAffine", "RandomApply", "RandomAutocontrast", "RandomChoice",
    "RandomCrop", "RandomEqualize", "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert",
    "RandomOrder", "RandomPerspective", "RandomPosterize", "RandomResizedCrop", "RandomRotation", "RandomSolarize",
    "RandomVerticalFlip", "Resize", "TenCrop", "ToDtype", "ToImage", "ToPILImage", "ToPureTensor", "ToTensor",
    "Transform", "TrivialAugmentWide",
]  # fmt: skip
