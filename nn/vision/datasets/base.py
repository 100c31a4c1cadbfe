"""The base class of the image datasets."""

import os
from collections.abc import Callable
from typing import Any

from nn.data import Dataset

OptionalTransform = Callable[..., Any] | None


class VisionDataset(Dataset[tuple[Any, Any]]):
    """A dataset under the directory `root`, with transforms for the input and the target, or one for both."""

    def __init__(
        self,
        root: Any = None,
        transforms: OptionalTransform = None,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("transforms cannot be set together with transform or target_transform")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform, self._joint_transform = transform, target_transform, transforms

    @property
    def transforms(self) -> Callable[[Any, Any], tuple[Any, Any]]:
        """The function that transforms an input and its target."""
        return self._joint_transform or self._apply_transforms

    @transforms.setter
    def transforms(self, transforms: OptionalTransform) -> None:
        self._joint_transform = transforms

    def _apply_transforms(self, sample: Any, target: Any) -> tuple[Any, Any]:
        return (
            sample if self.transform is None else self.transform(sample),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __repr__(self) -> str:
        length = f"{len(self)} samples, " if hasattr(self, "__len__") else ""  # type: ignore[arg-type]
        return f"{type(self).__name__}({length}root={self.root!r}, transform={self.transform!r})"
