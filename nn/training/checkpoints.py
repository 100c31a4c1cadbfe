"""The checkpoint that `fit` writes after each epoch, and resumes from."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import autograd_core as ag
from nn.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler, TensorDataset
from nn.training.loaders import get_length
from nn.training.tables import to_numpy

FORMAT_KEY, FORMAT_VERSION = "fit_checkpoint_version", 1
SAMPLED_ROW_COUNT = 64


def _iterate_identifying_values(data: Any) -> Iterator[Any]:
    """Yield arrays that identify `data`. Samples are not loaded, since a transform may make them random."""
    if isinstance(data, DataLoader | Subset):
        if isinstance(selection := getattr(data, "sampler", data), Subset | SubsetRandomSampler):
            yield selection.indices
        yield from _iterate_identifying_values(data.dataset)
    elif isinstance(data, ConcatDataset):
        for part in data.datasets:
            yield from _iterate_identifying_values(part)
    elif isinstance(data, TensorDataset):
        yield from data.tensors
    elif hasattr(data, "class_to_idx") and isinstance(getattr(data, "samples", None), list):  # such as an ImageFolder
        names = " ".join(f"{os.path.basename(str(sample[0]))} {sample[1]}" for sample in data.samples)
        yield np.frombuffer(os.fsencode(names), np.uint8)
    else:
        for value in getattr(data, "__dict__", {}).values():
            if isinstance(value, np.ndarray | ag.Tensor) and value.ndim:  # it may be a memory map of a large file
                yield value[:: len(value) // SAMPLED_ROW_COUNT + 1]


def compute_fingerprint(data: Any) -> str:
    """Describe a Dataset or DataLoader by its length and a checksum of its arrays, indices or file names."""
    checksum = 0
    for array in map(to_numpy, _iterate_identifying_values(data)):
        if array.dtype.kind in "biuf":
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    if isinstance(data, DataLoader):
        return f"{get_length(data.dataset)} samples in batches of {data.batch_size} with CRC-32 {checksum:08x}"
    return f"{get_length(data)} samples with CRC-32 {checksum:08x}"


def describe_optimizer(optimizer: Any) -> str:
    """Return the class and the initial hyperparameters, which a scheduler does not change."""
    defaults = getattr(optimizer, "defaults", {})
    numbers = {name: value for name, value in defaults.items() if isinstance(value, int | float | tuple)}
    return f"{type(optimizer).__name__} {numbers}"


def read_checkpoint(path: str | os.PathLike[str], settings: dict[str, Any]) -> dict[str, Any] | None:
    """Return the state at `path`, or None if there is no file. Raise if it is from a run with other `settings`."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"checkpoint must be a file, got the directory {path}: add a file name")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        return None
    state = ag.load(path)
    if not isinstance(state, dict) or state.get(FORMAT_KEY) != FORMAT_VERSION:
        raise ValueError(f"checkpoint {path} was not written by fit, and would be overwritten: choose another path")
    for name, value in settings.items():
        if (saved := state["settings"].get(name)) != value:
            hint = ". A random split needs a seed to resume" if name in ("data", "validation") else ""
            raise ValueError(
                f"checkpoint {path} is from another run: its {name} is {saved!r:.200}, but this run's is "
                f"{value!r:.200}. To start again, delete it or choose another path{hint}"
            )
    return state


def write_checkpoint(path: str | os.PathLike[str], settings: dict[str, Any], state: dict[str, Any]) -> None:
    ag.save({FORMAT_KEY: FORMAT_VERSION, "settings": settings, **state}, path)
