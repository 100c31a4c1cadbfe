"""The names of `torch.nn.functional` that `nn.functional` lacks or defines differently."""

from collections.abc import Callable
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import autograd_core as ag
import nn.functional as F
from autograd_core import Tensor

Function = Callable[..., Any]


def get_implicit_softmax_dim(input: Tensor) -> int:
    """Return the dim that PyTorch's softmax uses if it is given none."""
    return 0 if input.ndim in (0, 1, 3) else 1


def _allow_implicit_dim(function: Function) -> Function:
    def call_function(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
        dim = get_implicit_softmax_dim(input) if dim is None else dim
        return function(input if dtype is None else input.to(dtype), dim)

    return call_function


def _drop_by_default(function: Function) -> Function:
    """Make `training` default to True, not to the calling Module's mode. Monte Carlo dropout relies on it."""

    def call_function(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        return function(input, p, training, inplace)

    return call_function


def _preserve_integer_dtype(function: Function) -> Function:
    """Wrap `function` to return the dtype of its operands if none is floating-point, by truncating a float64 result."""

    @wraps(function)
    def call_function(input: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(input, Tensor) or input.dtype.kind in "fc":
            return function(input, *args, **kwargs)
        if any(isinstance(x, Tensor) and x.is_floating_point() for x in (*args, *kwargs.values())):
            return function(input, *args, **kwargs)
        output = function(input.double(), *[x.double() if isinstance(x, Tensor) else x for x in args], **kwargs)
        values = output[0] if isinstance(output, tuple) else output
        values = (values * (1 + 2**-50)).to(input.dtype)  # a mean may be rounded to just below an integer
        return (values, output[1]) if isinstance(output, tuple) else values

    return call_function


_WINDOW_NAMES = [f"{name}{ndim}d" for name in ("conv", "conv_transpose", "max_pool", "avg_pool") for ndim in (1, 2, 3)]
FUNCTIONS: dict[str, Function] = {
    **{name: _allow_implicit_dim(getattr(F, name)) for name in ("softmax", "log_softmax", "softmin")},
    **{name: _drop_by_default(getattr(F, name)) for name in F.__all__ if name.startswith("dropout")},
    **{
        name: _preserve_integer_dtype(getattr(F, name))
        for name in (*_WINDOW_NAMES, "unfold", "fold", "bilinear", "hardtanh", "relu6")
    },
    **{
        f"{name}_": partial(getattr(F, name), inplace=True)
        for name in ("relu", "leaky_relu", "elu", "celu", "selu", "hardtanh", "threshold")
    },
    "upsample": F.interpolate,
    "upsample_nearest": partial(F.interpolate, mode="nearest"),
    "upsample_bilinear": partial(F.interpolate, mode="bilinear", align_corners=True),
}
globals().update(FUNCTIONS)
__all__ = list(FUNCTIONS)

# Those that PyTorch also has at the top level, with the same arguments.
_ROOT_NAMES = "adaptive_avg_pool1d bilinear cosine_similarity pairwise_distance pixel_shuffle pixel_unshuffle prelu"
root = SimpleNamespace(**{name: getattr(F, name) for name in _ROOT_NAMES.split()})
