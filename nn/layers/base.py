"""The base class of layers that have no parameters."""

from typing import Any, Self

import numpy as np

from autograd_core import Tensor
from nn.module import Module


class StatelessModule(Module):
    """A layer whose constructor takes only hyperparameters, and rejects an input tensor, as in `nn.ReLU(x)`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__module__.startswith("nn.") and any(map(cls._is_input_argument, range(len(args)), args)):
            name = cls.__name__
            position = next(index for index, argument in enumerate(args) if cls._is_input_argument(index, argument))
            raise TypeError(
                f"nn.{name} is a class, but its constructor got an input tensor of shape "
                f"{np.shape(args[position])} in args[{position}]: "
                f"create an instance, then call it, as in nn.{name}()(...), with any hyperparameters in the first call"
            )
        return super().__new__(cls)

    def __init__(self) -> None:
        pass

    @classmethod
    def _is_input_argument(cls, position: int, argument: Any) -> bool:
        return isinstance(argument, Tensor | np.ndarray) and argument.ndim > 0

    def format_hyperparameters(self) -> str:
        """Return the public attributes that are not False or None as keyword arguments, for `extra_repr`."""
        attributes = {name: value for name, value in vars(self).items() if name != "training" and name[0] != "_"}
        return ", ".join(
            f"{name}={value}" for name, value in attributes.items() if value is not False and value is not None
        )
