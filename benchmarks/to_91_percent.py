"""A whole script in one library: load Fashion-MNIST, and train the cnn workload until 91% of the test set is right."""

import gzip
import sys
from pathlib import Path

import models
import numpy as np

GOAL, MAX_EPOCHS, BATCH = 0.91, 20, 64


def ours(directory):
    import autograd_core as ag
    import nn

    ag.manual_seed(0)
    train, test = nn.datasets.fashion_mnist(directory)
    model, data = models.TRAINING["cnn"].build(nn), nn.data.TensorDataset(*train)
    optimizer = nn.optim.Adam(model.parameters())
    while True:
        history = nn.fit(model, data, optimizer=optimizer, epochs=1, batch_size=BATCH, validation=test, progress=False)
        yield history.validation_accuracy[-1]


def pytorch(directory):
    """At its best: the data in memory with no DataLoader, channels last, and fused Adam."""
    import torch

    def read(name, header):
        return torch.tensor(
            np.frombuffer(gzip.decompress((Path(directory) / name).read_bytes()), np.uint8, offset=header)
        )

    x, test_x = (read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255 for part in ("train", "t10k"))
    y, test_y = (read(f"{part}-labels-idx1-ubyte.gz", 8).long() for part in ("train", "t10k"))
    torch.manual_seed(0)
    model = models.TRAINING["cnn"].build(torch.nn).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    while True:
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            guesses = torch.cat([model(images).argmax(1) for images in test_x.split(256)])
        yield (guesses == test_y).float().mean().item()


if __name__ == "__main__":
    for epoch, accuracy in enumerate({"ours": ours, "PyTorch": pytorch}[sys.argv[1]](sys.argv[2]), 1):
        if accuracy >= GOAL or epoch == MAX_EPOCHS:
            print(epoch, f"{accuracy:.1%}")
            break
