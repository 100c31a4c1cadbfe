"""The names of `torch.nn` that `nn` lacks or defines differently."""

from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import nn
from nn import Linear as NonDynamicallyQuantizableLinear
from nn.layers.convolution import Convolution as _ConvNd
from nn.layers.normalization import BatchNorm as _BatchNorm
from nn.layers.normalization import InstanceNorm as _InstanceNorm
from nn.layers.recurrent import RNNBase, RNNCellBase
from nn.parallel import world_size
from nn.torchlike.classes import Module
from nn.torchlike.modules.parallel import DataParallel

__all__ = [
    "DataParallel", "Module", "NonDynamicallyQuantizableLinear", "RNNBase", "RNNCellBase", "SyncBatchNorm",
    "_BatchNorm", "_ConvNd", "_InstanceNorm", "_Loss", "_WeightedLoss", "_ntuple", "_pair", "_single", "_triple",
]  # fmt: skip


class SyncBatchNorm(_BatchNorm):
    """Batch normalization over the batches of all ranks, which is implemented only for one rank."""

    input_ndims = (2, 3, 4, 5)

    def __init__(self, *args: Any, process_group: None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.convert_sync_batchnorm(self)

    @staticmethod
    def convert_sync_batchnorm(module: nn.Module, process_group: None = None) -> nn.Module:
        if world_size() > 1 and any(isinstance(layer, _BatchNorm) for layer in module.modules()):
            raise NotImplementedError(
                f"autograd-core does not implement SyncBatchNorm over {world_size()} ranks: use BatchNorm or GroupNorm"
            )
        return module


class _Loss(Module):
    """The base class that custom losses use."""

    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        self.reduction = resolve_reduction(size_average, reduce, reduction)


class _WeightedLoss(_Loss):
    def __init__(
        self, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


def resolve_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the reduction that the legacy arguments select, or `reduction` if both are None."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"


def _repeat_size(length: int, size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size,) * length


_ntuple = partial(partial, _repeat_size)
_single, _pair, _triple = map(_ntuple, (1, 2, 3))
common_types = SimpleNamespace(**{f"_size_{length}_t": int | tuple[int, ...] for length in (1, 2, 3, "any")})
# The initializers' deprecated names, which lack the underscore.
init = SimpleNamespace(**{name[:-1]: getattr(nn.init, name) for name in nn.init.__all__ if name.endswith("_")})
init._calculate_fan_in_and_fan_out = lambda tensor: (tensor[0].numel(), tensor[:, 0].numel())
