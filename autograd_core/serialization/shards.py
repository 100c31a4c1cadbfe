"""Checkpoints as Hugging Face publishes them: a directory with one weights file, or with shards and a JSON index."""

import json
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from autograd_core.errors import FileFormatError

WEIGHTS_FILE_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def find_weights_file(directory: Path) -> Path:
    for name in WEIGHTS_FILE_NAMES:
        if (directory / name).is_file():
            return directory / name
    raise IsADirectoryError(
        f"{directory} is a directory that has none of {', '.join(WEIGHTS_FILE_NAMES)}: pass the path of a file"
    )


def read_shards(index_path: Path, read_file: Callable[[Path], Any]) -> dict[str, Any]:
    """Merge the shards that the index lists. Its `weight_map` gives the file name for each tensor name."""
    try:
        weight_map = json.loads(index_path.read_bytes())["weight_map"]
        shard_names = {name: PureWindowsPath(name) for name in weight_map.values()}  # it splits at both separators
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileFormatError(
            f"{index_path} is not a shard index, which is JSON with a 'weight_map' of file names ({error!r})"
        ) from None
    for name, relative_path in shard_names.items():
        if relative_path.name != name:
            raise FileFormatError(f"{index_path} lists the shard {name!r}, which is not a file name in its directory")
        if not (index_path.parent / name).is_file():
            raise FileNotFoundError(f"{index_path} lists the shard {name!r}, which is missing from its directory")
    state: dict[str, Any] = {}
    for name in shard_names:
        if not isinstance(shard := read_file(index_path.parent / name), dict):
            raise FileFormatError(f"the shard {name!r} of {index_path} must be a dict, got a {type(shard).__name__}")
        state |= {key: value for key, value in shard.items() if weight_map.get(key, name) == name}
    for key, name in weight_map.items():
        if key not in state:
            raise FileFormatError(f"{index_path} lists {key!r} in the shard {name!r}, which does not contain it")
    return {key: state[key] for key in weight_map} | state
