"""The methods that PyTorch's layers call on a subclass and ours do not. Each is either called or rejected."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import autograd_core as ag
import nn
from nn.layers.convolution import Convolution
from nn.layers.normalization import ChannelNorm
from nn.module_state import reject_overrides
from nn.torchlike.patches.tensors import LIBRARY_PREFIXES

INITIALIZER_NAMES = {
    **dict.fromkeys((ChannelNorm, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm), "reset_parameters"),
    **dict.fromkeys((nn.MultiheadAttention, nn.Transformer), "_reset_parameters"),
}


def _is_overridden(module: nn.Module, name: str) -> bool:
    method = getattr(type(module), name, None)
    return method is not None and not method.__module__.startswith(LIBRARY_PREFIXES)


def _add_callback(cls: type, name: str, callback: Callable[..., None]) -> None:
    """Call `callback(module, *args, **kwargs)` after the method `name` of `cls`."""
    method = getattr(cls, name)

    @wraps(method)
    def call_method(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = method(module, *args, **kwargs)
        callback(module, *args, **kwargs)
        return result

    setattr(cls, name, call_method)


def _call_initializer(module: nn.Module, *args: Any, **kwargs: Any) -> None:
    for cls, name in INITIALIZER_NAMES.items():
        if isinstance(module, cls) and _is_overridden(module, name):
            getattr(module, name)()


def _reject_conv_forward(module: nn.Module, *args: Any, **kwargs: Any) -> None:
    if not _is_overridden(module, "forward"):
        reject_overrides("forward", [module], "_conv_forward")


def _reject_apply(module: nn.Module, *targets: Any, **options: Any) -> None:
    if (probe := ag.zeros(())).to(*targets, **options) is not probe:  # the usual `to("cpu")` converts nothing
        reject_overrides("Module.to", module.modules(), "_apply")


def _reject_nested_state_dict(module: nn.Module, **options: Any) -> None:
    for path, child in module.named_modules():
        if path and _is_overridden(child, "state_dict"):
            raise NotImplementedError(
                f"autograd-core's state_dict does not call {type(child).__name__}.state_dict of the submodule {path!r}"
            )


def patch_overrides() -> None:
    for cls in INITIALIZER_NAMES:
        _add_callback(cls, "__init__", _call_initializer)
    _add_callback(Convolution, "__init__", _reject_conv_forward)
    _add_callback(nn.Module, "to", _reject_apply)
    _add_callback(nn.Module, "state_dict", _reject_nested_state_dict)
