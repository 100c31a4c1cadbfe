"""The timed models, with their weights and batches. PyTorch and autograd-core share the code; in_jax.py has JAX's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import architectures
import in_jax
import numpy as np
import workloads
from workloads import BATCHES


class Model(NamedTuple):
    build: Callable  # (nn) -> a module
    in_jax: Callable | None  # (weights by name, x, training) -> its output
    shape: tuple[int, ...]  # of a batch
    classes: int = 10
    task: str = "train"  # or "infer", or "solve" for a differential equation
    tokens: bool = False

    def batches(self):
        random = np.random.default_rng(1)
        for _ in range(BATCHES):
            labels = random.integers(0, self.classes, self.shape if self.tokens else self.shape[0])
            yield random.permutation(labels) if self.tokens else random.standard_normal(self.shape, np.float32), labels

    def weights(self, module):
        random = np.random.default_rng(0)
        for name, p in module.named_parameters():
            spread = np.prod(p.shape[1:]) ** -0.5 if p.ndim > 1 else 0.1
            centre = float(p.ndim == 1 and name.endswith("weight"))  # of a normalisation
            yield name, p, random.uniform(centre - spread, centre + spread, tuple(p.shape)).astype(np.float32)


def build_sequential(layers):
    return lambda nn: nn.Sequential(*(getattr(nn, name)(*arguments) for name, *arguments in layers))


def compute_burgers_residual(library, network, points):
    """u_t + u·u_x - 0.01·u_xx at points (x, t). Training on it takes third derivatives."""
    points = points.clone().requires_grad_()
    u = network(points)[:, 0]
    (slopes,) = library.autograd.grad(u.sum(), points, create_graph=True)
    (bends,) = library.autograd.grad(slopes[:, 0].sum(), points, create_graph=True)
    return slopes[:, 1] + u * slopes[:, 0] - 0.01 * bends[:, 0]


def prepare(library, nn, model, compiles_module=False):
    """The module, with the common weights; the batches; and the function of a batch that gives the result."""
    module, task = model.build(nn).train(model.task != "infer"), model.task
    for _, parameter, values in model.weights(module):
        parameter.data = library.tensor(values)
    module = library.compile(module) if compiles_module else module

    def compute_loss(x, y):
        if task == "solve":
            return compute_burgers_residual(library, module, x).square().mean()
        scores = module(x)
        return scores if task == "infer" else nn.functional.cross_entropy(scores.flatten(0, -2), y.flatten())

    return module, [(library.tensor(x), library.tensor(y)) for x, y in model.batches()], compute_loss


def _make_layer_model(layers, shape, **options):
    return Model(build_sequential(layers), partial(in_jax.sequence, layers), shape, layers[-1][2], **options)


TRAINING = {name: _make_layer_model(*workload) for name, workload in workloads.TRAINING.items()}
ODD = {name: _make_layer_model(*workload) for name, workload in workloads.ODD.items()}
_TANH = [("Tanh",) if layer == workloads.RELU else layer for layer in workloads.dense(2, 64, 64, 64, 1)]
LARGER = {
    "resnet": Model(architectures.build_resnet, in_jax.resnet, (32, 3, 32, 32)),
    "lstm": Model(architectures.build_lstm, in_jax.lstm, (32, 64, 128)),
    "gpt": Model(architectures.build_gpt, in_jax.gpt, (12, 64), 65, tokens=True),
    "gpt-written": Model(partial(architectures.build_gpt, is_written_out=True), None, (12, 64), 65, tokens=True),
    "vit": Model(architectures.build_vit, None, (16, 1, 28, 28)),
    "unet": Model(architectures.build_unet, None, (8, 3, 48, 48)),
    "mobilenet": Model(architectures.build_mobilenet, None, (32, 3, 32, 32)),
    "dcgan": Model(architectures.build_autoencoder, None, (32, 3, 32, 32)),
    "pinn": _make_layer_model(_TANH, (1024, 2), task="solve"),
}
INFERENCE = {
    f"{name}-{batch}": model._replace(shape=(batch, *model.shape[1:]), task="infer")
    for name, model in {"mlp": TRAINING["mlp"], "cnn": TRAINING["cnn"], "resnet": LARGER["resnet"]}.items()
    for batch in (1, 256)
}
INFERENCE["resnet-224"] = LARGER["resnet"]._replace(shape=(1, 3, 224, 224), task="infer")
