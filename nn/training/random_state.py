"""The state of the random number generators that training draws from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import autograd_core as ag


def _list_generators(loaders: tuple[Any, ...]) -> list[ag.Generator]:
    owners = [owner for loader in loaders for owner in (loader, getattr(loader, "sampler", None))]
    return [generator for owner in owners if (generator := getattr(owner, "generator", None)) is not None]


def get_random_state(*loaders: Any) -> dict[str, Any]:
    """Return the state of the loaders' generators and of the global ones, which a Dataset may use for augmentation."""
    algorithm, key, *counters = np.random.get_state()
    return {
        "default": ag.get_rng_state(),
        "loaders": [generator.get_state() for generator in _list_generators(loaders)],
        "numpy": (algorithm, np.asarray(key, np.int64), *counters),
        "python": random.getstate(),
    }


def set_random_state(state: dict[str, Any], *loaders: Any) -> None:
    ag.set_rng_state(state["default"])
    for generator, generator_state in zip(_list_generators(loaders), state["loaders"]):
        generator.set_state(generator_state)
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


@contextmanager
def preserve_random_state(*loaders: Any) -> Iterator[None]:
    state = get_random_state(*loaders)
    try:
        yield
    finally:
        set_random_state(state, *loaders)
