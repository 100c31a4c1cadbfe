"""Layers that infer their input size from the first input, and then change class to the regular layer."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.layers.convolution import Conv1d, Conv2d, Conv3d
from nn.layers.linear import Linear
from nn.layers.normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d
from nn.module import Module


class LazyModule(Module):
    """The base class of lazy layers, which take the arguments of `materialized_class` except the first."""

    materialized_class: Any
    input_dim: int

    def __init__(self, *args: Any, **options: Any) -> None:
        self.materialized_class.__init__(self, 0, *args, **options)
        self._arguments = args, options

    def _materialize(self, input_size: int) -> None:
        if "_arguments" not in vars(self):  # a compiled layer shares attributes with its materialized original
            return
        args, options = vars(self).pop("_arguments")
        for name, value in vars(self.materialized_class(input_size, *args, **options)).items():
            if isinstance(existing := getattr(self, name), Tensor):
                existing.data = value.to(existing)  # in place, because an optimizer may refer to the Parameter
            else:
                setattr(self, name, value)
        self.__class__ = self.materialized_class

    def _materialize_from_state(self, state: dict[str, Any]) -> None:
        weight = state["weight"] if state.get("weight") is not None else state.get("running_mean")
        if weight is not None and weight.numel():
            self._materialize(weight.shape[min(1, weight.ndim - 1)] * getattr(self, "groups", 1))

    def forward(self, x: Any) -> Tensor:
        x = ag.as_tensor(x)
        self._materialize(x.size(self.input_dim))
        return self.forward(x)


class LazyLinear(LazyModule, Linear):
    """A `Linear` layer that infers `in_features` from the last dimension of its first input.

    It takes the remaining arguments of `Linear`, starting with `out_features`.

    Example:
        >>> layer = nn.LazyLinear(2)
        >>> y = layer(ag.ones(5, 3))
        >>> layer
        Linear(3, 2)
    """

    materialized_class, input_dim = Linear, -1


class LazyConv1d(LazyModule, Conv1d):
    """A `Conv1d` layer that infers `in_channels` from its first input.

    It takes the remaining arguments of `Conv1d`, starting with `out_channels`.
    """

    materialized_class, input_dim = Conv1d, -2


class LazyConv2d(LazyModule, Conv2d):
    """A `Conv2d` layer that infers `in_channels` from its first input.

    It takes the remaining arguments of `Conv2d`, starting with `out_channels`.
    """

    materialized_class, input_dim = Conv2d, -3


class LazyConv3d(LazyModule, Conv3d):
    """A `Conv3d` layer that infers `in_channels` from its first input.

    It takes the remaining arguments of `Conv3d`, starting with `out_channels`.
    """

    materialized_class, input_dim = Conv3d, -4


class LazyBatchNorm1d(LazyModule, BatchNorm1d):
    """A `BatchNorm1d` layer that infers `num_features` from dimension 1 of its first input.

    It takes the remaining arguments of `BatchNorm1d`.
    """

    materialized_class, input_dim = BatchNorm1d, 1


class LazyBatchNorm2d(LazyModule, BatchNorm2d):
    """A `BatchNorm2d` layer that infers `num_features` from dimension 1 of its first input.

    It takes the remaining arguments of `BatchNorm2d`.
    """

    materialized_class, input_dim = BatchNorm2d, 1


class LazyBatchNorm3d(LazyModule, BatchNorm3d):
    """A `BatchNorm3d` layer that infers `num_features` from dimension 1 of its first input.

    It takes the remaining arguments of `BatchNorm3d`.
    """

    materialized_class, input_dim = BatchNorm3d, 1
