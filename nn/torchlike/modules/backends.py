"""`torch.backends`, `torch.version` and the other devices. The flags select PyTorch's kernels, so none is read."""

from contextlib import nullcontext
from enum import Enum
from types import SimpleNamespace
from typing import Any

import autograd_core as ag


class Version(str):
    """A version string that compares by its numbers, so that "2.16.0" is greater than "2.8" and than (2, 8)."""

    def _compare(self, other: Any) -> int:
        parts = other if isinstance(other, tuple) else str(other).partition("+")[0].split(".")
        own, others = [int(part) for part in self.split(".")], [int(part) for part in parts if str(part).isdigit()]
        others += [0] * (len(own) - len(others))
        return (own > others) - (own < others)

    def __lt__(self, other: Any) -> bool:
        return self._compare(other) < 0

    def __le__(self, other: Any) -> bool:
        return self._compare(other) <= 0

    def __gt__(self, other: Any) -> bool:
        return self._compare(other) > 0

    def __ge__(self, other: Any) -> bool:
        return self._compare(other) >= 0


def ignore_hint(*args: Any, **options: Any) -> None:
    """Accept a performance setting that cannot change a result."""


def ignore_scoped_hint(*args: Any, **options: Any) -> nullcontext[None]:
    """Accept a performance setting that is a context manager."""
    return nullcontext()


# The releases whose interfaces the tests compare with.
version = SimpleNamespace(__version__=Version("2.16.0"), cuda=None, hip=None)
torchvision = SimpleNamespace(__version__=Version("0.29.2"), disable_beta_transforms_warning=ignore_hint)

unavailable = SimpleNamespace(
    is_available=lambda: False, is_built=lambda: False, device_count=lambda: 0, manual_seed=ignore_hint, enabled=False
)
cpu = SimpleNamespace(is_available=lambda: True, device_count=lambda: 1, synchronize=ignore_hint)
cudnn = SimpleNamespace(
    is_available=lambda: False,
    version=lambda: None,
    flags=ignore_scoped_hint,
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    conv=SimpleNamespace(fp32_precision="ieee"),
)
cuda = SimpleNamespace(
    is_built=ag.cuda.is_available,
    matmul=SimpleNamespace(allow_tf32=False, fp32_precision="ieee"),
    sdp_kernel=ignore_scoped_hint,
    **{f"enable_{kernel}_sdp": ignore_hint for kernel in ("flash", "mem_efficient", "math", "cudnn")},
)
SDPBackend = Enum("SDPBackend", ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
attention = SimpleNamespace(sdpa_kernel=ignore_scoped_hint, SDPBackend=SDPBackend)
profiler = SimpleNamespace(record_function=ignore_scoped_hint)  # a label, for a profiler that is absent
