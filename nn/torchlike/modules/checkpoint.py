"""`torch.utils.checkpoint`."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import autograd_core as ag

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `ag.checkpoint`, which always preserves the generator's state."""
    return ag.checkpoint(partial(function, **kwargs) if kwargs else function, *args)


def checkpoint_sequential(
    functions: Iterable[Callable[..., Any]], segments: int, input: Any, use_reentrant: bool | None = None
) -> Any:
    """Apply `functions` in order, in `segments` parts, and checkpoint each part but the last."""
    layers = list(functions)
    length = len(layers) // segments

    def run_layers(start: int, stop: int | None, x: Any) -> Any:
        return reduce(lambda x, layer: layer(x), layers[start:stop], x)

    for index in range(segments - 1):
        input = ag.checkpoint(partial(run_layers, index * length, (index + 1) * length), input)
    return run_layers((segments - 1) * length, None, input)
