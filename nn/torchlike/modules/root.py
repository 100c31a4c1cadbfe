"""The names of `torch` that `ag` lacks or defines differently, other than synonyms and settings."""

from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

import autograd_core as ag
import nn.functional as F
from nn.module import Module
from nn.torchlike.classes import TENSOR_TYPES, Size, Tensor
from nn.torchlike.modules.amp import GradScaler, autocast
from nn.torchlike.modules.backends import version
from nn.torchlike.modules.cuda import Event, OutOfMemoryError
from nn.torchlike.modules.serialization import load, save

__all__ = [
    "Event", "GradScaler", "OutOfMemoryError", "Size", "Tensor", "autocast", "batch_norm", "bfloat16", "channels_last",
    "channels_last_3d", "compile", "contiguous_format", "dtype", "embedding", "finfo", "frombuffer", "half", "iinfo",
    "inference_mode", "layout", "load", "memory_format", "newaxis", "preserve_format", "promote_types",
    "result_type", "save", "scalar_tensor", "short", "strided", "typename",
]  # fmt: skip

__version__ = version.__version__
dtype, half, short, newaxis = np.dtype, ag.float16, ag.int16, None
memory_format = Enum("memory_format", "contiguous_format preserve_format channels_last channels_last_3d")  # type: ignore[misc]
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
layout = Enum("layout", "strided")
strided = layout.strided
types = SimpleNamespace(Number=bool | int | float, Device=ag.device | str | None)


class BFloat16:
    """A dtype that `autocast` takes, but that no tensor has. Its `repr` appears in the error of a conversion."""

    def __repr__(self) -> str:
        return "torch.bfloat16 (which autograd-core does not implement)"


bfloat16 = BFloat16()


def finfo(type: Any = None) -> SimpleNamespace:
    """Return the limits of a floating-point dtype, as Python numbers."""
    info = np.finfo(ag.get_default_dtype() if type is None else type)
    names = ("eps", "max", "min", "tiny", "smallest_normal", "resolution")
    return SimpleNamespace(
        **{name: float(getattr(info, name)) for name in names}, bits=info.bits, dtype=info.dtype.name
    )


iinfo = np.iinfo


def promote_types(type1: Any, type2: Any) -> Any:
    return result_type(ag.zeros(1, dtype=type1), ag.zeros(1, dtype=type2))


def result_type(tensor: Any, other: Any) -> Any:
    samples = (x.new_zeros((1,) * min(x.ndim, 1)) if isinstance(x, ag.Tensor) else x for x in (tensor, other))
    return ag.mul(*samples).dtype


def batch_norm(
    input: ag.Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> ag.Tensor:
    """`F.batch_norm`, with the arguments in another order."""
    return ag.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def embedding(weight: ag.Tensor, indices: ag.Tensor) -> ag.Tensor:
    """`F.embedding`, with the arguments in the other order."""
    return F.embedding(indices, weight)


def typename(obj: Any) -> str:
    return next((name for name, cls in TENSOR_TYPES.items() if isinstance(obj, cls)), type(obj).__qualname__)


def scalar_tensor(s: float, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> ag.Tensor:
    return ag.tensor(s, requires_grad, ag.get_default_dtype() if dtype is None else dtype, device=device)


def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0) -> ag.Tensor:
    return ag.from_numpy(np.frombuffer(buffer, dtype, count, offset))


def inference_mode(mode: Any = True) -> Any:
    """Return `no_grad`, as a context manager or a decorator; if `mode` is False, return `enable_grad`."""
    if callable(mode):
        return ag.no_grad(mode)
    return ag.no_grad() if mode else ag.enable_grad()


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: Any = None,
    disable: bool = False,
) -> Any:
    """Return `ag.compile(model)`, or a decorator without `model`. The other arguments tune PyTorch's compiler."""
    if model is None:
        return lambda model: compile(model, disable=disable)
    compiled: Any = model if disable else ag.compile(model)
    if isinstance(model, Module) and not disable:
        type(compiled)._orig_mod = property(lambda _: model)  # each compiled module has its own class
    return compiled
