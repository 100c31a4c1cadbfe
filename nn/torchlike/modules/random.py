"""`torch.random`."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from autograd_core import default_generator, get_rng_state, manual_seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def initial_seed() -> int:
    return default_generator.initial_seed()


def seed() -> int:
    """Seed the global generator from the operating system, and return the seed."""
    manual_seed(value := secrets.randbits(63))
    return value


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    """Restore the global generator's state after the block."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
