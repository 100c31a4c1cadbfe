"""Image datasets. Each loader returns `(x_train, y_train), (x_test, y_test)` as NumPy arrays.

Images are float32 with shape (N, C, H, W) and values in [0, 1]; labels are int64. `path` is a directory or an archive
that contains the official files. If it is None, they are downloaded once and cached.
"""

import os

import numpy as np

from autograd_core import FileFormatError
from nn.datasets import downloads
from nn.datasets.discovery import read_files
from nn.datasets.formats import read_cifar, read_idx
from nn.datasets.splits import Split, read_cifar_splits, read_idx_splits

Location = str | os.PathLike[str] | None

__all__ = ["cifar10", "digits", "fashion_mnist", "mnist", "read_cifar", "read_files", "read_idx"]


def _convert_split(images: np.ndarray, labels: np.ndarray) -> Split:
    return np.divide(images, 255, dtype=np.float32), labels.astype(np.int64)


def _load_idx_dataset(name: str, path: Location) -> tuple[Split, Split]:
    train, test = read_idx_splits(downloads.fetch_dataset(name) if path is None else path, name, ["train", "t10k"])
    if train[0].shape[1:] != test[0].shape[1:]:
        raise FileFormatError(
            f"the image sizes differ: training images {train[0].shape[2:]}, test images {test[0].shape[2:]}"
        )
    return _convert_split(*train), _convert_split(*test)


def mnist(path: Location = None) -> tuple[Split, Split]:
    """Load MNIST: 1×28×28 images of handwritten digits (LeCun, Cortes and Burges).

    Args:
        path: A directory or an archive with the official files. If None, they are downloaded once and cached.

    Returns:
        `(x_train, y_train), (x_test, y_test)`: float32 images in [0, 1], and int64 labels.
    """
    return _load_idx_dataset("mnist", path)


def fashion_mnist(path: Location = None) -> tuple[Split, Split]:
    """Load Fashion-MNIST: 1×28×28 images of clothing in ten classes (Xiao, Rasul and Vollgraf, 2017).

    Args:
        path: A directory or an archive with the official files. If None, they are downloaded once and cached.

    Returns:
        `(x_train, y_train), (x_test, y_test)`: float32 images in [0, 1], and int64 labels.
    """
    return _load_idx_dataset("fashion-mnist", path)


def cifar10(path: Location = None) -> tuple[Split, Split]:
    """Load the binary version of CIFAR-10: 3×32×32 photographs in ten classes (Krizhevsky, 2009).

    Args:
        path: A directory or an archive with the official files. If None, they are downloaded once and cached.

    Returns:
        `(x_train, y_train), (x_test, y_test)`: float32 images in [0, 1], and int64 labels.
    """
    train, test = read_cifar_splits(downloads.fetch_dataset("cifar-10") if path is None else path, ["train", "test"])
    return _convert_split(*train), _convert_split(*test)


def digits() -> tuple[Split, Split]:
    """Load scikit-learn's 1,797 images of handwritten digits, 1×8×8 (Alpaydin and Kaynak).

    Every fifth image goes to the test set. Nothing is downloaded.

    Example:
        >>> (x_train, y_train), (x_test, y_test) = nn.datasets.digits()
        >>> x_train.shape, y_test.shape
        ((1437, 1, 8, 8), (360,))
    """
    from sklearn.datasets import load_digits

    data = load_digits()
    images, labels = (data.images[:, None] / 16).astype(np.float32), data.target.astype(np.int64)
    is_test = np.arange(len(labels)) % 5 == 0
    return (images[~is_test], labels[~is_test]), (images[is_test], labels[is_test])
