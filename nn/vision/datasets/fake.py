"""Random images, for trying a script without its data."""

from collections.abc import Sequence
from typing import Any

import autograd_core as ag
from nn.vision.datasets.base import OptionalTransform, VisionDataset
from nn.vision.transforms.functional import to_pil_image


class FakeData(VisionDataset):
    """`size` noise images of shape `image_size` with random labels. Sample i has the seed `i + random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        generator = ag.Generator().manual_seed(range(self.size)[index] + self.random_offset)
        pixels = (ag.randn(*self.image_size, generator=generator) * 255).long() % 256
        label = int(ag.randint(self.num_classes, (), generator=generator))
        return self._apply_transforms(to_pil_image(pixels.to(ag.uint8)), label)
