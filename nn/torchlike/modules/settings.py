"""The global settings of `torch`."""

from typing import Any

import numpy as np

import autograd_core as ag
from nn.torchlike.classes import TENSOR_TYPES
from nn.torchlike.modules.backends import ignore_hint

__all__ = [
    "get_default_device", "get_num_interop_threads", "get_num_threads", "is_autocast_enabled", "set_default_device",
    "set_default_tensor_type", "set_float32_matmul_precision", "set_flush_denormal", "set_num_interop_threads",
    "set_num_threads", "set_printoptions", "use_deterministic_algorithms",
]  # fmt: skip

# Kernels are always deterministic and at full precision. OMP_NUM_THREADS sets the thread count.
set_float32_matmul_precision = set_num_interop_threads = set_num_threads = use_deterministic_algorithms = ignore_hint

_format_tensor = ag.Tensor.__repr__
_print_options: dict[str, Any] = {}  # NumPy's, applied only while a tensor is formatted


def get_num_threads() -> int:
    """Return the number of cores that this process may use."""
    from joblib import cpu_count

    return cpu_count()


get_num_interop_threads = get_num_threads


def set_flush_denormal(mode: bool) -> bool:
    """Return False, which in PyTorch means that the mode is not supported."""
    return False


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return False


def get_default_device() -> ag.device:
    return ag.device("cpu")


def set_default_device(device: Any) -> None:
    if device is not None and ag.device(device) != get_default_device():
        raise NotImplementedError(
            f"autograd-core's default device is always the CPU, got {device=}: pass device=, or call .to(device)"
        )


def set_default_tensor_type(t: Any) -> None:
    tensor_type = TENSOR_TYPES.get(t, t)
    set_default_device("cuda" if tensor_type.is_cuda else "cpu")
    ag.set_default_dtype(tensor_type.dtype)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors are printed. `profile` is "default", "short" or "full"."""
    profiles = {"default": {}, "short": {"precision": 2, "edgeitems": 2}, "full": {"threshold": np.inf}}
    if profile is not None:
        _print_options.clear()
        _print_options.update(profiles[profile])  # type: ignore[call-overload]
    arguments = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _print_options.update({name: value for name, value in arguments.items() if value is not None})
    if precision is not None or sci_mode is not None or profile == "short":
        spec = f".{_print_options.get('precision', 4)}{'e' if sci_mode else 'f'}"
        _print_options["formatter"] = {"float_kind": lambda x: format(x, spec)}

    def format_tensor(x: ag.Tensor) -> str:
        with np.printoptions(**_print_options):
            return _format_tensor(x)

    ag.Tensor.__repr__ = format_tensor  # type: ignore[method-assign, assignment]
