"""Train an image classifier: `python -m nn.demo --help`."""

import argparse
import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import autograd_core as ag
import nn

DATASETS = {"mnist": nn.datasets.mnist, "fashion-mnist": nn.datasets.fashion_mnist, "cifar-10": nn.datasets.cifar10}
MODELS: dict[str, Callable[[tuple[int, ...]], nn.Module]] = {
    "linear": lambda shape: nn.MLP([math.prod(shape), 10]),
    "two-layer": lambda shape: nn.MLP([math.prod(shape), 100, 10]),
    "mlp": lambda shape: nn.MLP([math.prod(shape), 256, 128, 10]),
    "lenet": lambda shape: nn.LeNet5(shape),
    "cnn": lambda shape: nn.ConvNet(shape, 10),
    "vgg": lambda shape: nn.ConvNet(shape, 10, (32, 64, 128), convs_per_block=2, hidden=(), batch_norm=True),
}


def standardize_images(train: np.ndarray, test: np.ndarray) -> None:
    """Standardize both arrays in place, with the per-channel mean and standard deviation of `train`."""
    mean, std = train.mean((0, 2, 3), keepdims=True), train.std((0, 2, 3), keepdims=True)
    for images in (train, test):
        images -= mean
        images /= np.where(std > 0, std, 1)


def save_figures(output_directory: Path, model: nn.Module, history: nn.History, x: np.ndarray, y: np.ndarray) -> None:
    """Save the learning curves and, if pygraphviz is installed, the graph of one batch."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    nn.plots.curves(history, figure.subplots(1, 1 + bool(history.accuracy)))
    figure.savefig(output_directory / "curves.png", dpi=144)
    print(f"wrote {output_directory / 'curves.png'}")
    if find_spec("pygraphviz") is None:  # as in Pyodide
        return print("the graph is not drawn, because pygraphviz is not installed")
    ag.draw(nn.functional.cross_entropy(model(x), y), backward=True).save(output_directory / "graph.svg")
    print(f"wrote {output_directory / 'graph.svg'}")


def main(arguments: Sequence[str] | None = None) -> float:
    """Run the demo, and return the test accuracy."""
    parser = argparse.ArgumentParser(prog="python -m nn.demo", description="Train an image classifier.")
    parser.add_argument(
        "--data", choices=["digits", *DATASETS], default="digits", help="default: digits, with no download"
    )
    parser.add_argument("--path", help="a directory or archive with the dataset's files; default: download")
    parser.add_argument("--model", choices=MODELS, default="cnn", help="default: cnn")
    parser.add_argument("--epochs", type=int, help="default: 30 for digits, else 10")
    parser.add_argument("--batch-size", type=int, default=64, help="default: 64")
    parser.add_argument("--lr", type=float, default=1e-3, help="Adam's learning rate; default: 0.001")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--out", type=Path, default="demo-output", help="output directory; default: demo-output")
    options = parser.parse_args(arguments)
    if options.path and options.data == "digits":
        parser.error(f"--path {options.path} requires --data, to specify which dataset it contains")
    if (epochs := options.epochs) is None:
        epochs = 30 if options.data == "digits" else 10

    try:
        train, test = nn.datasets.digits() if options.data == "digits" else DATASETS[options.data](options.path)
        standardize_images(train[0], test[0])
        ag.manual_seed(options.seed)
        model = MODELS[options.model](train[0].shape[1:])
        options.out.mkdir(parents=True, exist_ok=True)
        print(nn.summary(model, (1, *train[0].shape[1:])))
        print(f"{len(train[0]):,} training images")
        history = nn.fit(model, train, lr=options.lr, epochs=epochs, batch_size=options.batch_size)
        accuracy = nn.evaluate(model, test).accuracy or 0.0
        print(f"test accuracy: {accuracy:.2%} of {len(test[0]):,} images")
        save_figures(options.out, model, history, train[0][: options.batch_size], train[1][: options.batch_size])
    except (OSError, ValueError, FloatingPointError) as error:
        parser.exit(1, f"error: {error}\n")
    return accuracy


if __name__ == "__main__":
    main()
