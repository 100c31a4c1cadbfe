"""`health`: activation and gradient statistics by layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.inspection.hooks import attach_forward_hooks
from nn.inspection.watch import Layer, watch
from nn.layers.activations import Activation
from nn.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from nn.losses.classification import cross_entropy
from nn.module import Module
from nn.plots.common import COLOURS, escape_labels, get_or_create_axes
from nn.training.device_transfer import make_device_transfer

MIN_ACTIVE_SLOPE = 0.01  # a unit whose activation has a smaller slope is dead or saturated
TARGET_UPDATE_RATIO = 1e-3  # std of the update divided by std of the weight


def _compute_dead_fraction(activation: Module | None, s: Tensor, x: Tensor) -> float:
    """Return the fraction of units, or channels, whose local gradient is near zero for every sample."""
    if activation is None:  # the model may have called a function, such as relu
        is_saturated = x.snapshot().numpy() == 0
    else:
        s = s.detach().clone().requires_grad_()
        is_saturated = np.abs(ag.autograd.grad(activation(s.clone()).sum(), s)[0].snapshot().numpy()) < MIN_ACTIVE_SLOPE
    unit_axis = 1 if is_saturated.ndim == 4 else is_saturated.ndim - 1
    return float(is_saturated.all(tuple(axis for axis in range(is_saturated.ndim) if axis != unit_axis)).mean())


def _compute_std(x: Tensor | None) -> float:
    return math.nan if x is None else float(x.snapshot().numpy().std(dtype=np.float64))


def _is_followed_by_norm(layer: Layer, next_module: Module) -> bool:
    is_norm = isinstance(next_module, BatchNorm | GroupNorm | LayerNorm | RMSNorm)
    return is_norm and layer.x is not None and layer.x.equal(layer.s)


def _record_training_pass(
    model: Module, x: Any, y: Any, loss: Callable[..., Tensor]
) -> tuple[list[Layer], dict[int, tuple[Module, Tensor]]]:
    """Return the watched layers, and a dict from layer index to the next activation module and its input."""
    activation_by_index: dict[int, tuple[Module, Tensor]] = {}
    activations = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, Activation)]

    def record_activation(name: str, activation: Module, inputs: Any, output: Any) -> None:
        activation_by_index.setdefault(len(layers) - 1, (activation, inputs[0].snapshot()))

    buffers, random_state = [(b, b.snapshot()) for b in model.buffers()], ag.get_rng_state()
    try:
        with ag.enable_grad(), watch(model) as layers, attach_forward_hooks(activations, record_activation):
            x, y = make_device_transfer(model)((ag.as_tensor(x), ag.as_tensor(y)))
            batch_loss = loss(model(x), y)
            ag.autograd.grad(batch_loss, [p for p in model.parameters() if p.requires_grad], allow_unused=True)
    finally:
        ag.set_rng_state(random_state)
        with ag.no_grad():
            for buffer, saved_value in buffers:
                buffer.copy_(saved_value)
    return layers, activation_by_index


def health(
    model: Module, x: Any, y: Any, loss: Callable[..., Tensor] = cross_entropy, lr: float = 0.1, axes: Any = None
) -> np.ndarray:
    """Plot four statistics by layer for one batch: activation std, gradient std, dead units and update-to-weight ratio.

    A normalization layer directly after a layer counts as part of that layer's activation.

    Args:
        model: The model to inspect. Its gradients and buffers are unchanged.
        x: A batch of inputs.
        y: Their targets.
        loss: A function or Module that maps (output, target) to a scalar.
        lr: The learning rate of the SGD update, without momentum, in the last plot. A ratio near 0.001 is typical.
        axes: Four Axes to draw on; by default a new figure.
    """
    layers, activation_by_index = _record_training_pass(model, x, y, loss)
    if not layers:
        raise ValueError(f"health: model must call a layer that has a weight, but {type(model).__name__} called none")

    modules, dead_percentages = dict(model.named_modules()), []
    with ag.enable_grad():
        for index, layer in enumerate(layers):
            activation, s = activation_by_index.get(index, (None, layer.s))
            dead_percentages.append(
                100 * _compute_dead_fraction(activation, s, layer.s if layer.x is None else layer.x)
            )
    for index in reversed(range(len(layers) - 1)):
        if _is_followed_by_norm(layers[index], modules.get(layers[index + 1].name, model)):
            layers[index].x = layers.pop(index + 1).x
            del dead_percentages[index]
    weight_stds = [_compute_std(modules.get(layer.name, model).weight) or math.nan for layer in layers]  # type: ignore[attr-defined]
    panels = {
        "activations: std of x": [_compute_std(layer.x) for layer in layers],
        "gradients: std of dl/ds": [_compute_std(layer.dl_ds) for layer in layers],
        "dead or saturated units, %": dead_percentages,
        f"update / weight at lr {lr:g}": [
            lr * _compute_std(layer.dl_dw) / weight_std for layer, weight_std in zip(layers, weight_stds)
        ],
    }
    axes, names = get_or_create_axes(axes, 4, (3.2, 3), "axes"), escape_labels([layer.name for layer in layers])
    ticks = range(0, len(names), math.ceil(len(names) / 12))
    for ax, (title, values), colour in zip(axes, panels.items(), (COLOURS[0], COLOURS[4], COLOURS[8], COLOURS[2])):
        ax.plot(values, "o-", color=colour, markersize=4, clip_on=False)
        ax.set_xticks(ticks, [names[index] for index in ticks], rotation=90 * (max(map(len, names)) > 3))
        ax.set(title=title, xlabel="layer")
        ax.grid(alpha=0.25)
        if values is dead_percentages:
            ax.set_ylim(0, 100)
        elif positive := [value for value in values if 0 < value < math.inf]:
            exponents = np.log10([*positive, TARGET_UPDATE_RATIO] if ax is axes[3] else positive)
            ax.set(yscale="log", ylim=(10 ** np.floor(exponents.min() - 0.1), 10 ** np.ceil(exponents.max() + 0.1)))
            ax.tick_params(which="minor", labelleft=False)
    axes[3].axhline(TARGET_UPDATE_RATIO, color="#444444", linestyle=":", linewidth=1)
    return np.array(axes)
