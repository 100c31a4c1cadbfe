"""Published weights, and the functions that create a model with or without them."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.datasets import downloads
from nn.module import Module
from nn.vision import transforms
from nn.vision.transforms import v2

WEIGHTS_URL = "https://download.pytorch.org/models/"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Weights(Enum):
    """A published ImageNet checkpoint. Its value is the file name, and the size that its inputs are resized to."""

    @property
    def url(self) -> str:
        return WEIGHTS_URL + self.value[0]

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> dict[str, Tensor]:
        """Download the file once, verifying its hash, and return its tensors."""
        return ag.load(downloads.fetch_weights(self.url, progress))

    def transforms(self) -> "transforms.Compose":
        """Return the preprocessing that these weights were evaluated with."""
        return transforms.Compose(
            [
                transforms.Resize(self.value[1]),
                transforms.CenterCrop(224),
                v2.ToImage(),
                transforms.ConvertImageDtype(ag.float32),
                transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
            ]
        )


def define_builder(name: str, create_model: Callable[..., Module], weights_class: Any) -> Callable[..., Any]:
    def build_model(pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any) -> Any:
        if weights is None:
            weights = "IMAGENET1K_V1" if pretrained is True else pretrained or None
        if weights is None:
            return create_model(**options)
        if isinstance(weights, str):
            weights = weights_class.__members__.get(weights.removeprefix(f"{weights_class.__name__}."), weights)
        if not isinstance(weights, weights_class):
            raise ValueError(f"weights must be None or one of {list(weights_class.__members__)}, got {weights!r}")
        if options.get("num_classes", 1000) != 1000:
            raise ValueError(
                f"num_classes must be 1000 with pretrained weights, got {options['num_classes']}; "
                "replace the last layer afterwards"
            )
        state = weights.get_state_dict(progress)
        model = create_model(**options)
        model.load_state_dict(state)
        return model

    build_model.__name__ = build_model.__qualname__ = name
    build_model.__doc__ = f"Create {name}, optionally with pretrained `weights`; `options` go to the model's class."
    return build_model
