"""Reading and validating the splits of a dataset, each as uint8 images of shape (N, C, H, W) and their labels."""

import os
from collections.abc import Sequence

import numpy as np

import autograd_core as ag
from autograd_core import FileFormatError
from nn.datasets.discovery import read_files
from nn.datasets.formats import read_cifar, read_idx, read_pickled_cifar

Split = tuple[np.ndarray, np.ndarray]
CIFAR_FILE_STEMS = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}


def _validate_split(images: np.ndarray, labels: np.ndarray, split: str) -> Split:
    ag.compiler.run_eagerly("a dataset is read")
    split_name = "the training set" if split == "train" else "the test set"
    if len(images) != len(labels):
        raise FileFormatError(
            f"{split_name} has {len(images)} images and {len(labels)} labels, but the counts must be equal"
        )
    if not len(labels):
        raise FileFormatError(f"{split_name} is empty: it has 0 images and 0 labels")
    if labels.max() > 9:
        raise FileFormatError(f"{split_name} has a label of {labels.max()}, but the classes are 0 to 9")
    return images, labels


def read_idx_splits(path: str | os.PathLike[str], dataset_name: str, splits: Sequence[str]) -> list[Split]:
    """Read the `splits`, "train" or "t10k", of a dataset in MNIST's format."""
    names = {split: (f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte") for split in splits}
    files = read_files(path, [name for pair in names.values() for name in pair], read_idx, dataset_name)
    for file, array in files.items():
        if array.ndim != (expected_ndim := 3 if "images" in file else 1):
            raise FileFormatError(f"{file} must have {expected_ndim} dimensions, but has shape {array.shape}")
    return [_validate_split(files[images][:, None], files[labels], split) for split, (images, labels) in names.items()]


def read_cifar_splits(path: str | os.PathLike[str], splits: Sequence[str], is_pickled: bool = False) -> list[Split]:
    """Read the `splits`, "train" or "test", of CIFAR-10."""
    suffix, read = ("", read_pickled_cifar) if is_pickled else (".bin", read_cifar)
    names = {split: [stem + suffix for stem in CIFAR_FILE_STEMS[split]] for split in splits}
    files = read_files(path, [name for group in names.values() for name in group], read, "cifar-10")
    results = []
    for split, group in names.items():
        if len(set((counts := {name: len(files[name]) for name in group}).values())) > 1:
            raise FileFormatError(
                "a CIFAR-10 file is truncated or too long: the training batches must have equal record counts, "
                f"got {counts}"
            )
        records = np.concatenate([files[name] for name in group])
        results.append(_validate_split(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0], split))
    return results
