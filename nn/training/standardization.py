"""Training on unscaled tables as if their columns were standardized, without changing the model's structure.

A Linear layer on standardized inputs, V·(x - μ)/σ + c, is the Linear layer with W = V/σ and b = c - W·μ on raw ones.
So the optimizer takes its steps in the coordinates (V, c), while the model keeps (W, b) and takes raw data. The last
layer of a regression model absorbs the targets' mean and scale in the same way.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.inspection.hooks import attach_forward_hooks, use_eval_mode
from nn.layers.embedding import Embedding
from nn.layers.linear import Linear
from nn.module import Module
from nn.optim import Adam
from nn.training.device_transfer import make_device_transfer
from nn.training.tables import to_numpy

MAX_SAMPLE_SIZE = 1_000_000  # elements from which the statistics are estimated
MIN_SAMPLE_ROW_COUNT, PROBE_ROW_COUNT = 1000, 256
MIN_SCALE_IN_ULPS = 1000  # of the column's mean
MAX_TRAINED_LOSS_RATIO = 0.9  # of a trained model's loss to that of its shuffled outputs


def is_feature_table(x: Any, model: Module) -> bool:
    """Return whether `x` has one row of features per sample, as opposed to images or indices of tokens."""
    return x.ndim == 2 and not any(isinstance(layer, Embedding) for layer in model.modules())


def compute_statistics(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the scale of each column; constant columns and 0/1 columns have a scale of 1."""
    row_count = max(MAX_SAMPLE_SIZE // max(table.shape[1], 1), MIN_SAMPLE_ROW_COUNT)
    if len(table) > row_count:
        table = table[np.random.default_rng(0).choice(len(table), row_count, replace=False)]
    low, high, mean = table.min(0), table.max(0), table.mean(0, float)
    scale, is_binary = table.std(0, float), ((table == 0) | (table == 1)).all(0)
    if np.mean((low == low.min()) & (high == high.max()) & (low < high) & ~is_binary) > 0.5:
        scale[:] = np.sqrt(np.mean(scale**2))  # pixels share one unit, and a rarely used one must not be amplified
        return mean, scale
    return mean, np.where((low == high) | is_binary, 1, scale)


def _is_well_scaled(mean: np.ndarray, scale: np.ndarray) -> bool:
    return bool(np.all((scale > 0.25) & (scale < 2) & (abs(mean) < 1)))


class ScaledLayer(NamedTuple):
    """A Linear layer, with the statistics of its inputs or, if `is_output`, of its targets."""

    layer: Any
    is_output: bool
    mean: Tensor
    scale: Tensor

    def convert_to_raw(self) -> None:
        weight, bias = self.layer.weight, self.layer.bias
        if self.is_output:
            weight.mul_(self.scale[:, None])
            bias.mul_(self.scale).add_(self.mean)
        else:
            weight.div_(self.scale)
            bias.sub_((weight * self.mean).sum(1))

    def convert_to_standardized(self) -> None:
        """Invert `convert_to_raw`, and apply the chain rule to the gradients."""
        weight, bias = self.layer.weight, self.layer.bias
        if self.is_output:
            weight.div_(self.scale[:, None])
            bias.sub_(self.mean).div_(self.scale)
            weight.grad, bias.grad = weight.grad * self.scale[:, None], bias.grad * self.scale
        else:
            bias.add_((weight * self.mean).sum(1))
            weight.mul_(self.scale)
            weight.grad = (weight.grad - bias.grad[:, None] * self.mean) / self.scale

    def _is_default_sample(self, parameter: Tensor) -> bool:
        """Return whether `parameter` could be a sample of the uniform distribution that `reset_parameters` uses."""
        magnitudes = abs(to_numpy(parameter).astype(float)) * math.sqrt(self.layer.in_features)
        standard_error = 1 / math.sqrt(12 * magnitudes.size)  # of the mean of uniform numbers in [0, 1]
        return bool(magnitudes.max() <= 1.01 and abs(magnitudes.mean() - 0.5) < 5 * standard_error)

    def has_default_weights(self) -> bool:
        return all(map(self._is_default_sample, self.layer.parameters()))

    def has_initial_bias(self) -> bool:
        """Return whether the bias is the default or one constant, as it is after a custom initializer."""
        return self._is_default_sample(bias := self.layer.bias) or bool((bias == bias[0]).all())


class StandardizedAdam(Adam):
    """Adam in the coordinates in which the inputs and targets of `layers` are standardized."""

    def __init__(self, model: Module, lr: float, layers: list[ScaledLayer]) -> None:
        # Gradients grow with the targets' scale, or its square. Dividing by it keeps their squares within float32.
        self.target_scale = max((layer.scale.max().item() for layer in layers if layer.is_output), default=1.0)
        self.layers = layers
        super().__init__(model.parameters(), lr, eps=1e-8 * min(self.target_scale, 1))

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        super().update(p, grad if self.target_scale == 1 else grad / self.target_scale, state, group)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        with ag.no_grad():
            layers = [scaled for scaled in self.layers if scaled.layer.weight.grad is not None]
            for scaled in reversed(layers):
                scaled.convert_to_standardized()
            super().step()
            for scaled in layers:
                scaled.convert_to_raw()

    def rescale_initial_weights(self, model: Module, loss: Callable[..., Tensor], dataset: Any) -> None:
        """Take the weights of untrained layers as standardized coordinates, for which their initializer is designed.

        A layer does not record whether it was trained, so that is inferred from its values and from the loss.
        """
        x, y = _get_probe_batch(model, dataset)
        with use_eval_mode(model), ag.no_grad():
            states, output = [scaled.layer.state_dict() for scaled in self.layers], model(x)
            original_loss = current_loss = loss(output, y).item()
            shuffled_loss = loss(output[np.random.default_rng(0).permutation(len(output))], y).item()
            for scaled, state in zip(self.layers, states):
                if not scaled.has_initial_bias():
                    continue
                is_default = scaled.has_default_weights()
                scaled.convert_to_raw()
                if (new_loss := loss(model(x), y).item()) < current_loss / 2 or is_default:
                    current_loss = new_loss
                else:
                    scaled.layer.load_state_dict(state)
            if original_loss < MAX_TRAINED_LOSS_RATIO * min(shuffled_loss, current_loss):  # it already predicted y
                for scaled, state in zip(self.layers, states):
                    scaled.layer.load_state_dict(state)


def _get_probe_batch(model: Module, dataset: Any) -> Any:
    return make_device_transfer(model)(dataset[:: math.ceil(len(dataset) / PROBE_ROW_COUNT)])


def find_scaled_layers(model: Module, dataset: Any, is_regression: bool) -> list[ScaledLayer]:
    """Return the Linear layers that take the unscaled inputs of a TensorDataset, or give its unscaled targets."""
    calls = []
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if type(layer) is Linear and sum(p.requires_grad for p in layer.parameters()) == 2
    ]
    x, y = _get_probe_batch(model, dataset)
    with use_eval_mode(model), ag.no_grad(), attach_forward_hooks(layers, lambda _, *call: calls.append(call)):
        output = model(x)
    tables = {False: dataset.tensors[0], True: dataset.tensors[1].reshape(len(dataset), -1)}
    candidates = [(layer, False) for layer, inputs, _ in calls if inputs and _has_equal_values(inputs[0], x)]
    if is_regression and output.shape == y.shape:
        candidates += [(layer, True) for layer, _, layer_output in calls if _has_equal_values(layer_output, output)]
    scaled_layers = []
    for layer, is_output in dict.fromkeys(candidates):
        mean, scale = compute_statistics(to_numpy(tables[is_output]))
        if not is_output:  # the bias cancels mean / scale, so its rounding error must stay below the optimizer's steps
            scale = np.maximum(scale, abs(mean) * np.finfo(layer.weight.dtype).eps * MIN_SCALE_IN_ULPS)
        if not _is_well_scaled(mean, scale):
            statistics = (ag.tensor(values).to(layer.weight) for values in (mean, scale))
            scaled_layers.append(ScaledLayer(layer, is_output, *statistics))
    return scaled_layers


def _has_equal_values(matrix: Any, other: Tensor) -> bool:
    is_same_size = isinstance(matrix, Tensor) and matrix.ndim == 2 and matrix.numel() == other.numel()
    return is_same_size and matrix.flatten().equal(other.flatten().to(matrix))
