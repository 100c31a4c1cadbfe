"""`watch`: record each layer's pre-activation s, activation x, and the gradients of the loss l."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from autograd_core import Tensor
from nn.layers.activations import Activation
from nn.module import Module


@dataclass
class Layer:
    """One call of a layer with weights: s = wx + b and x = σ(s). Each gradient is None until `backward()` sets it."""

    name: str
    s: Tensor
    x: Tensor | None = None
    dl_ds: Tensor | None = None
    dl_dx: Tensor | None = None
    dl_dw: Tensor | None = None
    dl_db: Tensor | None = None


def _format_tensor(tensor: Tensor | None) -> str:
    if tensor is None:
        return "-"
    if tensor.numel() <= 4:
        return " ".join(f"{value:.4g}" for value in tensor.flatten().tolist())
    return f"{'×'.join(map(str, tensor.shape))}, rms {tensor.double().square().mean().sqrt().item():.3g}"


class Layers(list[Layer]):
    """The layer calls of the latest forward pass, indexed by position or by name. It prints as a table."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if len(matches := [layer for layer in self if layer.name == key]) != 1:
            raise KeyError(
                f"key {key!r} must match exactly one layer, but matches {len(matches)} "
                f"of {[layer.name for layer in self]}"
            )
        return matches[0]

    def __repr__(self) -> str:
        columns = ("s", "x", "dl_ds", "dl_dx", "dl_dw", "dl_db")
        rows = [["layer", *(column.replace("_", "/") for column in columns)]]
        rows += [[layer.name, *(_format_tensor(getattr(layer, column)) for column in columns)] for layer in self]
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def watch(model: Module) -> Iterator[Layers]:
    """Record each layer's values and gradients during the forward and backward passes inside a `with` block.

    It yields a list with an entry for each call of a module that has a `weight`. `s` is that module's output. `x` is
    the output of the next activation module or, if there is none, the next layer's input (for the last layer, the
    model's output). `dl_ds`, `dl_dx`, `dl_dw` and `dl_db` are the gradients of the loss.

    Example:
        >>> model = nn.MLP([3, 4, 1])
        >>> with nn.watch(model) as layers:
        ...     model(ag.ones(3)).sum().backward()
        >>> [layer.name for layer in layers]
        ['0', '2']
        >>> layers["0"].s.shape, layers["2"].dl_ds.tolist()
        ((4,), [1.0])
    """
    layers, hooks = Layers(), ExitStack()
    is_pass_finished = False

    def register_gradient_hook(layer: Layer, field_name: str, tensor: Any) -> None:
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            hooks.callback(tensor.register_hook(lambda g: setattr(layer, field_name, g.snapshot())).remove)

    def record_activation(x: Any) -> None:
        if layers and layers[-1].x is None and isinstance(x, Tensor):
            layers[-1].x = x.snapshot()
            register_gradient_hook(layers[-1], "dl_dx", x)

    def record_layer(name: str, module: Any, inputs: tuple[Any, ...], s: Any) -> None:
        nonlocal is_pass_finished
        if is_pass_finished:
            layers.clear()
            is_pass_finished = False
        record_activation(inputs[0] if inputs else None)
        if isinstance(s, Tensor):
            layers.append(Layer(name or type(module).__name__, s.snapshot()))
            for field_name, tensor in ("dl_ds", s), ("dl_dw", module.weight), ("dl_db", getattr(module, "bias", None)):
                register_gradient_hook(layers[-1], field_name, tensor)

    def finish_forward_pass(module: Module, inputs: Any, output: Any) -> None:
        nonlocal is_pass_finished
        record_activation(output)
        is_pass_finished = True

    with hooks:
        for name, module in model.named_modules():
            if isinstance(module, Activation):
                hooks.callback(module.register_forward_hook(lambda module, inputs, x: record_activation(x)).remove)
            elif isinstance(getattr(module, "weight", None), Tensor):
                hooks.callback(module.register_forward_hook(partial(record_layer, name)).remove)
        hooks.callback(model.register_forward_hook(finish_forward_pass).remove)
        yield layers
