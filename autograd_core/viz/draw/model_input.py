"""Running a model on an example input, which gives the graph that `draw(model)` shows."""

from collections.abc import Iterator
from typing import Any

from autograd_core.functions.creation import zeros
from autograd_core.modes import grad_mode
from autograd_core.tensors import Tensor

IMAGE_SIZES = (32, 28, 8, 16, 64, 224, 227, 96, 128, 256)  # of common datasets, in the order in which they are tried
IMAGENET_SIZES = (224, 227)


def _iter_input_shapes(model: Any) -> Iterator[tuple[int, ...]]:
    """Yield the shapes that the first layer of `model` accepts, with a batch of one."""
    layer = next((x for x in model.modules() if hasattr(x, "in_features") or hasattr(x, "in_channels")), None)
    if hasattr(layer, "in_features"):
        yield 1, layer.in_features  # type: ignore[union-attr]
    elif layer is not None and layer.weight.ndim == 4:
        has_large_stem = layer.weight.shape[-1] >= 7 and layer.in_channels == 3
        for size in dict.fromkeys(IMAGENET_SIZES * has_large_stem + IMAGE_SIZES):
            yield 1, layer.in_channels, size, size


def run_model(model: Any) -> Tensor:
    """Return the output of `model` for zeros of the first shape that it accepts. Its state does not change."""
    modes, last_error = [(module, module.training) for module in model.modules()], None
    is_lazy = any(type(module).__name__.startswith("Lazy") for module, _ in modes)  # a guess would fix its size
    weight = next(iter(model.parameters()), None)
    model.eval()
    try:
        for shape in () if is_lazy or weight is None else _iter_input_shapes(model):
            x = zeros(shape, dtype=weight.dtype, device=weight.device, requires_grad=True).named("x")  # type: ignore[union-attr]
            try:
                with grad_mode(True):
                    output = model(x)
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                last_error = error
                continue
            if isinstance(output, Tensor):
                return output
    finally:
        for module, mode in modes:
            module.training = mode
    raise TypeError(
        f"draw: cannot infer an input for which {type(model).__name__} returns one Tensor; call it on an input, and "
        "pass the result, as in draw(model(x), style='volumes')"
    ) from last_error
