"""Transfer of batches to the model's device."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import autograd_core as ag
from nn.module import Module


def make_device_transfer(model: Any) -> Callable[[Any], Any]:
    """Return a function that moves a batch to the GPU if `model` is there, and otherwise the identity function."""
    is_on_gpu = isinstance(model, Module) and any(p.is_cuda for p in model.parameters())
    return _move_to_gpu if is_on_gpu else lambda batch: batch


def _move_to_gpu(batch: Any) -> Any:
    def move_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):  # other than a dict, and so a leaf to `tree_map`
            return _move_to_gpu(dict(leaf))
        return ag.as_tensor(leaf, device="cuda") if isinstance(leaf, ag.Tensor | np.ndarray) else leaf

    return ag.blocks.tree_map(move_leaf, batch)
