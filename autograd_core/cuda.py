"""`ag.cuda`: GPU availability and synchronization."""

from autograd_core.backends.cuda import array as gpu
from autograd_core.devices import is_gpu

__all__ = ["is_available", "manual_seed", "manual_seed_all", "synchronize"]


def is_available() -> bool:
    """Return whether CuPy is installed and finds a GPU."""
    return gpu.get_unavailable_reason() is None


def synchronize() -> None:
    """Wait until the GPU has finished all queued work, as is necessary before reading a timer."""
    if is_gpu("cuda"):
        gpu.synchronize()


def manual_seed(seed: int) -> None:
    """Do nothing, because the generator that `ag.manual_seed` seeds also seeds the GPU's dropout masks."""


manual_seed_all = manual_seed
