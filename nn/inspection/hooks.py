"""Helpers that run a model for inspection, and restore its modes and hooks afterwards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from autograd_core import Tensor
from autograd_core.blocks import tree_leaves
from nn.module import Module


@contextmanager
def use_eval_mode(model: Module) -> Iterator[None]:
    """Put `model` in evaluation mode, and restore each submodule's own mode on exit."""
    original_modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in original_modes:
            module.training = mode


@contextmanager
def attach_forward_hooks(layers: Iterable[tuple[str, Module]], hook: Callable[..., None]) -> Iterator[None]:
    """Call `hook(name, layer, inputs, output)` after each call of one of `layers`, until the block exits."""
    with ExitStack() as hooks:
        for name, layer in layers:
            hooks.callback(layer.register_forward_hook(partial(hook, name)).remove)
        yield


def collect_tensors(output: Any) -> list[Tensor]:
    """Return the tensors in `output`, which may be nested tuples, lists and dicts."""
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]
