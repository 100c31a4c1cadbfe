"""The base classes of the transforms, and the containers that combine them."""

import random
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

import autograd_core as ag
from autograd_core import Tensor
from nn.module import Module
from nn.vision.transforms.draws import draw_boolean

IMAGE_TYPES = (Image.Image, np.ndarray)


def validate_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, got {p!r}")
    return p


def to_range(value: Any, name: str, center: float = 0) -> tuple[float, float]:
    """Accept (min, max), or one number for the range that extends that far to each side of `center`."""
    bounds = (center - value, center + value) if isinstance(value, Real) else tuple(value)
    if len(bounds) != 2 or not bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be a non-negative number or (min, max), got {value!r}")
    return float(bounds[0]), float(bounds[1])


def _find_images(leaves: list[Any]) -> list[Any]:
    """Select the PIL images and image arrays or, if there are none, the first tensor. The rest are labels."""
    images = [x for x in leaves if isinstance(x, Image.Image) or (isinstance(x, np.ndarray) and x.ndim >= 2)]
    tensors = [x for x in leaves if isinstance(x, Tensor) and x.ndim >= 2]
    if not images and not tensors:
        raise TypeError(f"the input must contain a PIL image or a tensor, got {[type(x).__name__ for x in leaves[:5]]}")
    if not images and any(x.shape[-2:] == tensors[0].shape[-2:] for x in tensors[1:]):
        raise TypeError(
            f"the input has several tensors of the image's size, {[x.shape for x in tensors]}, and tv_tensors are not "
            "supported; transform them together as PIL images, or concatenate their channels"
        )
    return images or tensors[:1]


class Transform(Module):
    """The base class of transforms, which take an image, or a structure of images and labels.

    A subclass implements `transform`, and `make_params` if it is random. All images of a call get the same parameters.
    """

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        for x in inputs:
            if isinstance(x, IMAGE_TYPES):  # a Module would convert an (H, W, C) array as if it were (C, H, W)
                return self.forward(*inputs, **options)
        return super().__call__(*inputs, **options)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """Draw the random parameters for a list of images."""
        return {}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        """Transform one image."""
        raise NotImplementedError(f"{type(self).__name__} must implement transform")

    def forward(self, *inputs: Any) -> Any:
        structure = inputs[0] if len(inputs) == 1 else inputs
        if isinstance(structure, (Tensor, IMAGE_TYPES)):
            return self.transform(structure, self.make_params([structure]))
        images = _find_images(ag.blocks.tree_leaves(structure))
        params, image_ids = self.make_params(images), set(map(id, images))
        return ag.blocks.tree_map(lambda x: self.transform(x, params) if id(x) in image_ids else x, structure)

    def __repr__(self) -> str:
        options = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in options.items())})"


class ProbabilisticTransform(Transform):
    """A transform that is applied with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = validate_probability(p)

    def forward(self, *inputs: Any) -> Any:
        return super().forward(*inputs) if draw_boolean(self.p) else inputs[0] if len(inputs) == 1 else inputs


class Compose(Transform):
    """Apply several transforms, or other functions, in order.

    Example:
        >>> T = nn.vision.transforms
        >>> T.Compose([T.ToTensor(), T.Normalize([0.5], [0.5])])(np.array([[0, 255]], np.uint8))
        tensor([[[-1.,  1.]]])
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        if callable(transforms) and not hasattr(transforms, "__iter__"):
            raise TypeError(f"transforms must be a list, got {transforms!r}; write {type(self).__name__}([...])")
        for transform in transforms:
            if isinstance(transform, type) and issubclass(transform, Transform):
                raise TypeError(f"transforms must be instances, got a class; write {transform.__name__}()")
        self.transforms = transforms

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        return self.transforms

    def forward(self, *inputs: Any) -> Any:
        result = inputs[0] if len(inputs) == 1 else inputs
        for transform in self._select_transforms():
            result = transform(result) if len(inputs) == 1 else transform(*result)
        return result


class RandomApply(Compose):
    """Apply all of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = validate_probability(p)

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        return self.transforms if draw_boolean(self.p) else []


class RandomChoice(Compose):
    """Apply one of `transforms`, chosen with the weights `p` by Python's `random` module."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and len(p) != len(transforms):
            raise ValueError(f"p must have one weight per transform ({len(transforms)}), got {p}")
        self.p = p

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        return random.choices(self.transforms, self.p)


class RandomOrder(Compose):
    """Apply all of `transforms`, in an order shuffled by Python's `random` module."""

    def _select_transforms(self) -> Sequence[Callable[..., Any]]:
        random.shuffle(order := list(self.transforms))
        return order


class Lambda(Transform):
    """Apply the function `lambd` to the input."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        self.lambd = lambd

    def forward(self, img: Any) -> Any:  # type: ignore[override]
        return self.lambd(img)
