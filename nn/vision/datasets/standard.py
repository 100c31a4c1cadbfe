"""MNIST, Fashion-MNIST and CIFAR-10, in torchvision's directory layouts."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import autograd_core as ag
from nn.datasets import downloads
from nn.datasets.splits import Split, read_cifar_splits, read_idx_splits
from nn.vision.datasets.base import OptionalTransform, VisionDataset
from nn.vision.transforms.vectorized import try_transform_batch


class _InMemoryDataset(VisionDataset):
    """Images in `data`, of shape (N, H, W) or (N, H, W, C), and labels in `targets`. Users may replace both."""

    classes: list[str]
    data: Any
    targets: Any

    def __init__(
        self,
        root: Any,
        train: bool = True,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self.classes = train, list(self.classes)
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        self.data, self.targets = self._read_split(Path(root).expanduser(), download)

    def _read_split(self, root: Path, download: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        target = self.targets[index]
        image = Image.fromarray(np.array(self.data[index]))
        return self._apply_transforms(image, target.item() if getattr(target, "ndim", 1) == 0 else target)

    def _try_load_batch(self, indices: list[int]) -> Any:
        if self.target_transform is not None or getattr(self.data, "dtype", None) != np.uint8:
            return None
        is_array = isinstance(self.targets, ag.Tensor | np.ndarray)
        targets = self.targets[indices].tolist() if is_array else [self.targets[index] for index in indices]
        if set(map(type, targets)) != {int}:
            return None
        images = try_transform_batch(self.transform, np.array(self.data[indices]))
        return None if images is None else [images, ag.tensor(targets)]


class MNIST(_InMemoryDataset):
    """28×28 grayscale images of handwritten digits (LeCun, Cortes and Burges).

    Args:
        root: The directory that contains `MNIST/raw`.
        train: Select the training set, or else the test set.
        transform: Applied to each PIL image.
        target_transform: Applied to each label.
        download: Download the files to `root` if they are missing.
    """

    _source_name, _directory_name = "mnist", "MNIST"
    classes = [  # noqa: RUF012
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four", "5 - five", "6 - six", "7 - seven", "8 - eight",
        "9 - nine",
    ]  # fmt: skip

    def _read_split(self, root: Path, download: bool) -> tuple[Any, Any]:
        def read_from(directory: Path) -> Split:
            return read_idx_splits(directory, self._source_name, ["train" if self.train else "t10k"])[0]

        directory = root / self._directory_name
        # Datasets in this format share their file names, so other subdirectories of `root` are not searched.
        is_in_root = not download and not directory.exists() and any(root.glob("*-images?idx3-ubyte*"))
        try:
            images, labels = read_from(root if is_in_root else directory)
        except FileNotFoundError:
            if not download:
                raise FileNotFoundError(
                    f"the files of {self._directory_name} are missing from {directory}; pass download=True"
                ) from None
            images, labels = read_from(downloads.fetch_dataset(self._source_name, directory / "raw"))
        return ag.tensor(images[:, 0]), ag.tensor(labels, dtype=ag.int64)

    # The older names of `data` and `targets`, which many courses use.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    """28×28 grayscale images of clothing (Xiao, Rasul and Vollgraf, 2017), with the arguments of `MNIST`."""

    _source_name, _directory_name = "fashion-mnist", "FashionMNIST"
    classes = [  # noqa: RUF012
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip


class CIFAR10(_InMemoryDataset):
    """32×32 color photographs in ten classes (Krizhevsky, 2009), with the arguments of `MNIST`.

    `root` contains the binary or the Python version, as a directory or as the official archive.
    """

    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]  # noqa: RUF012

    def _read_split(self, root: Path, download: bool) -> tuple[Any, Any]:
        is_pickled_by_name = {
            "cifar-10-batches-bin": False,
            "cifar-10-batches-py": True,
            "cifar-10-binary.tar.gz": False,
            "cifar-10-python.tar.gz": True,
        }
        name = next((name for name in is_pickled_by_name if (root / name).exists()), None)
        if name is None:
            if not download:
                raise FileNotFoundError(f"{root} contains none of {list(is_pickled_by_name)}; pass download=True")
            downloads.fetch_dataset("cifar-10", root)
            name = "cifar-10-binary.tar.gz"
        ((images, labels),) = read_cifar_splits(
            root / name, ["train" if self.train else "test"], is_pickled_by_name[name]
        )
        return images.transpose(0, 2, 3, 1), labels.tolist()
