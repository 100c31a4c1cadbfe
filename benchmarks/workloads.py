"""What is timed, described once for every library. models.py builds it."""

from itertools import pairwise
from typing import NamedTuple

LEARNING_RATE = 1e-4
BATCHES = 8  # taken in rotation
CHECKED_STEPS = 3  # their losses must agree between libraries


class Workload(NamedTuple):
    """A layer is (name of a PyTorch class, its arguments); a convolution's are (in, out, size, stride, padding)."""

    layers: list[tuple]
    shape: tuple[int, ...]  # of a batch


RELU, POOL, FLATTEN = ("ReLU",), ("MaxPool2d", 2), ("Flatten",)
RESNET_WIDTHS = [(64, 64), (64, 64), (64, 128), (128, 128), (128, 256), (256, 256), (256, 512), (512, 512)]


def dense(*sizes):
    return [layer for pair in pairwise(sizes) for layer in (("Linear", *pair), RELU)][:-1]


def conv(inputs, outputs, size=3, padding=1, stride=1):
    return ("Conv2d", inputs, outputs, size, stride, padding)


def vgg(*channels):
    layers = []
    for before, width in zip((3, *channels), channels):
        for inputs in (before, width):
            layers += [conv(inputs, width), ("BatchNorm2d", width), RELU]
        layers.append(POOL)
    return layers


TRAINING = {
    "tiny": Workload(dense(2, 16, 16, 2), (100, 2)),
    "mlp": Workload(dense(784, 256, 128, 10), (64, 784)),
    "two-layer": Workload(dense(3072, 100, 10), (64, 3072)),
    "wide": Workload(dense(784, 1024, 1024, 10), (256, 784)),
    "lenet": Workload(
        [conv(1, 6, 5, 2), RELU, POOL, conv(6, 16, 5, 0), RELU, POOL, FLATTEN, *dense(400, 120, 84, 10)],
        (64, 1, 28, 28),
    ),
    "cnn": Workload(
        [conv(1, 32), RELU, POOL, conv(32, 64), RELU, POOL, FLATTEN, *dense(3136, 128, 10)], (64, 1, 28, 28)
    ),
    "vgg": Workload([*vgg(32, 64, 128), FLATTEN, *dense(2048, 10)], (64, 3, 32, 32)),
}

# Sizes that no kernel was tuned on: odd batches, channels that fill no vector, images that are not square.
ODD = {
    "odd-mlp": Workload(dense(301, 173, 59, 7), (37, 301)),
    "odd-cnn": Workload(
        [conv(3, 21, 5, 2), RELU, POOL, conv(21, 43, stride=2), RELU, FLATTEN, *dense(43 * 7 * 10, 77, 13)],
        (29, 3, 27, 38),
    ),
    "odd-vgg": Workload([*vgg(20, 50, 90), FLATTEN, *dense(90 * 3 * 5, 11)], (23, 3, 27, 43)),
}
