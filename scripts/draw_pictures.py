"""Redraw the pictures in docs/images."""

from contextlib import chdir
from pathlib import Path

import autograd_core as ag
import nn

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs/images"


def run_readme_example():
    """Run the README's first example, which saves two-layer.svg in the current directory."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    exec(readme.split("```python\n")[1].split("```")[0], {})


def draw_neuron():
    x1, x2, w1, w2, b = map(ag.scalar, (2.0, 0.5, -0.5, 1.0, 1.2))
    s = w1 * x1 + w2 * x2 + b
    y = s.tanh()
    y.backward()
    return ag.draw(y)


def draw_lenet():
    model, images, labels = nn.LeNet5(), ag.rand(64, 1, 28, 28), ag.randint(0, 10, (64,))
    loss = nn.functional.cross_entropy(model(images), labels)
    return ag.draw(loss)


def draw_resnet_18():
    model, image = nn.ResNet18(), ag.rand(1, 3, 224, 224)
    return ag.draw(model(image))


def draw_lstm():
    cell, head, x = nn.LSTMCell(8, 16), nn.Linear(16, 5), ag.randn(5, 32, 8)
    state, outputs = None, []
    for t in range(len(x)):
        state = cell(x[t], state)
        outputs.append(head(state[0]))
    return ag.draw(ag.stack(outputs))


if __name__ == "__main__":
    with chdir(IMAGES):
        run_readme_example()
    for draw_picture in draw_neuron, draw_lenet, draw_resnet_18, draw_lstm:
        ag.manual_seed(0)
        name = draw_picture.__name__.removeprefix("draw_").replace("_", "-")
        draw_picture().save(IMAGES / f"{name}.svg")
