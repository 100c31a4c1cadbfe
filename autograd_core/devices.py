"""The devices, "cpu" and "cuda", and transfers of raw values between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_core.backends.cuda import array as gpu


@dataclass(frozen=True)
class device:
    """The device that stores a tensor, which is "cpu" or "cuda"."""

    type: str

    def __post_init__(self) -> None:
        name = self.type
        object.__setattr__(self, "type", str(name).removesuffix(":0"))
        if self.type.startswith("cuda:"):
            raise ValueError(
                f"invalid device {name!r}: a process uses one GPU, 'cuda'; select it with CUDA_VISIBLE_DEVICES"
            )
        if self.type not in ("cpu", "cuda"):
            raise ValueError(f"unknown device {name!r}: the devices are 'cpu' and 'cuda'")

    def __str__(self) -> str:
        return self.type


CPU, CUDA = device("cpu"), device("cuda")


def is_gpu(name: Any) -> bool:
    """Whether `name` denotes the GPU. Raises ValueError if the device is unknown or unavailable."""
    if name is None or name is CPU or device(name) == CPU:
        return False
    if reason := gpu.get_unavailable_reason():
        raise ValueError(f"device 'cuda' is not available: {reason}")
    return True


def to_device(value: Any, name: Any) -> Any:
    """Transfer the raw `value` to the device `name`. If `name` is None, return it unchanged."""
    if name is None or (name is CPU and type(value) is np.ndarray):
        return value
    return gpu.on_gpu(value) if is_gpu(name) else gpu.on_host(value)


def make_device_mismatch_error(op_name: str, cpu_operand: str = "") -> RuntimeError:
    """Return the error for operands on both devices. `cpu_operand` describes the operand that is on the CPU."""
    detail = f" ({cpu_operand} is on cpu)" if cpu_operand else ""
    return RuntimeError(
        f"{op_name} got tensors on two devices, cuda and cpu{detail}: "
        "move the model and the data to one with .to(device)"
    )
