"""The course's data and figures."""

from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_core as ag
from nn import datasets
from nn.plots import COLOURS

DIGITS = list("0123456789")
CLOTHES = ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
CIFAR_CLASSES = ["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
DATASETS: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "digits": (datasets.digits, DIGITS),
    "mnist": (datasets.mnist, DIGITS),
    "fashion-mnist": (datasets.fashion_mnist, CLOTHES),
    "cifar-10": (datasets.cifar10, CIFAR_CLASSES),
}


def load_dataset(name: str, path: str | None = None, max_count: int = 5000) -> tuple[Any, Any, list[str]]:
    """Return the training (images, labels), the test (images, labels) and the class names.

    The training pixels have mean 0 and variance 1.

    Args:
        name: "digits", "mnist", "fashion-mnist" or "cifar-10".
        path: A directory or archive with the files. Without it they are downloaded, except for "digits".
        max_count: The size of the fixed random sample that is taken from a larger split.
    """
    if name not in DATASETS:
        raise ValueError(f"load_dataset: name must be one of {', '.join(DATASETS)}, got {name!r}")
    load_splits, class_names = DATASETS[name]
    splits = []
    for images, labels in load_splits() if path is None else load_splits(path):
        indices = np.random.default_rng(0).permutation(len(labels))[:max_count]
        splits.append((images[indices], labels[indices]))
    mean, std = splits[0][0].mean(), splits[0][0].std()
    train, test = ((ag.tensor((images - mean) / std), ag.tensor(labels)) for images, labels in splits)
    return train, test, class_names


def sample_tensors(rng: np.random.Generator, *shapes: tuple[int, ...]) -> list[ag.Tensor]:
    """Return a standard normal float64 tensor that requires grad for each of `shapes`."""
    return [ag.tensor(rng.normal(size=shape), dtype=ag.float64, requires_grad=True) for shape in shapes]


def set_plot_style() -> None:
    """Set matplotlib's defaults to the course's resolution, colours and legend style."""
    import matplotlib.pyplot as plt

    plt.rc("figure", dpi=80)
    plt.rc("axes", prop_cycle=plt.cycler(color=COLOURS))
    plt.rc("legend", frameon=False)


def create_axes(count: int = 1, width: float = 3.6, height: float = 3.0, **options: Any) -> Any:
    """Create a figure with a row of `count` Axes, each `width` by `height` inches, and return the Axes."""
    import matplotlib.pyplot as plt

    return plt.subplots(1, count, figsize=(count * width, height), layout="constrained", **options)[1]


def plot_matrices(matrices: dict[str, Any], size: float = 2.4) -> None:
    """Plot small matrices side by side, under their keys as titles, with each element written in its cell."""
    for ax, (title, matrix) in zip(np.ravel(create_axes(len(matrices), size, size + 0.3)), matrices.items()):
        values = ag.as_tensor(matrix).numpy()
        limit = 1.8 * np.abs(values).max() or 1  # keeps the cells pale enough for black text
        ax.imshow(values, "RdBu_r", vmin=-limit, vmax=limit)
        for (row, column), value in np.ndenumerate(values):
            ax.text(column, row, f"{value + 0:.3g}", ha="center", va="center", fontsize=9)
        ax.set(title=title, xticks=[], yticks=[])
