"""Saving nested containers of tensors as safetensors, and loading those, PyTorch's files and sharded checkpoints.

No file can make `load` run code. docs/files.md describes the formats.
"""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from autograd_core.backends.trace_state import run_eagerly
from autograd_core.devices import is_gpu
from autograd_core.errors import FileFormatError
from autograd_core.serialization.arrays import LoadOptions
from autograd_core.serialization.atomic_write import write_atomically
from autograd_core.serialization.checkpoints import decode_checkpoint, encode_checkpoint
from autograd_core.serialization.safetensors_files import read_safetensors, write_safetensors
from autograd_core.serialization.shards import find_weights_file, read_shards

File = str | os.PathLike[str] | IO[bytes]

# By prefix: the files that users most often have instead of a checkpoint.
OTHER_FILE_TYPES = {
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` to download the checkpoint",
    b"<!doctype html": "an HTML page: the download probably failed",
    b"<html": "an HTML page: the download probably failed",
    b"\x1f\x8b\x08": "a gzip file: pass gzip.open(path)",
    b"\x93numpy": "a NumPy array file: use numpy.load",
    b"\x89hdf": "an HDF5 file: export its weights as safetensors",
}


def save(state: Any, path: File) -> None:
    """Write nested dicts, lists and tuples of tensors and plain values to a safetensors file.

    A write to a path is atomic: after any failure, it has either its previous contents or the complete new ones.

    Args:
        state: What to store, such as `model.state_dict()` or a dict of several state dicts.
        path: The output path, whose directory must exist, or a binary file object.

    Example:
        >>> ag.save({"weight": ag.ones(2), "epoch": 3}, "state.safetensors")
        >>> ag.load("state.safetensors")
        {'weight': tensor([1., 1.]), 'epoch': 3}
    """
    run_eagerly("a file is written")
    if isinstance(path, str | os.PathLike):
        arrays, metadata = encode_checkpoint(state)
        with write_atomically(path) as temporary_path:
            write_safetensors(arrays, metadata, temporary_path)
    else:
        _check_file_object("save", path, "write", "; pass the state and then a path")
        write_safetensors(*encode_checkpoint(state), path)


def load(path: File, map_location: Any = None, *, allowed_classes: Sequence[type] = ()) -> Any:
    """Read a file that `save` or `torch.save` wrote, or any safetensors file, without running code from it.

    bfloat16 is widened to float32. A PyTorch file may contain only tensors, arrays and plain containers.

    Args:
        path: A file, the JSON index of a sharded checkpoint, a Hugging Face model directory, or a binary file object,
            which is read from its current position to its end.
        map_location: The device for the tensors. The default is the CPU, whichever device they were saved from.
        allowed_classes: Other classes that a PyTorch file may contain, such as `argparse.Namespace`. An instance gets
            its saved attributes; its `__init__` and `__setstate__` are not called.

    Example:
        >>> model = nn.Linear(2, 1)
        >>> ag.save(model.state_dict(), "model.safetensors")
        >>> list(ag.load("model.safetensors"))
        ['weight', 'bias']
    """
    run_eagerly("a file is read")
    is_gpu(map_location)  # raises if the device is invalid
    if not isinstance(allowed_classes, Sequence) or not all(isinstance(cls, type) for cls in allowed_classes):
        raise TypeError(f"load: allowed_classes must be a list of classes, got {allowed_classes!r:.80}")
    options = LoadOptions(map_location, allowed_classes)
    if not isinstance(path, str | os.PathLike):
        _check_file_object("load", path, "read")
        if not (contents := path.read()):
            raise FileFormatError("the file object has no data after its current position: call seek(0) first")
        return _read_file(io.BytesIO(contents), str(getattr(path, "name", "") or "the file object"), options)
    path = Path(path).expanduser()
    path = find_weights_file(path) if path.is_dir() else path
    if path.name.endswith(".index.json"):
        return read_shards(path, lambda shard_path: _read_path(shard_path, options))
    return _read_path(path, options)


def _check_file_object(function_name: str, file: Any, method_name: str, hint: str = "") -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{function_name}: path is a file in text mode; open it with mode='{method_name[0]}b'")
    if not hasattr(file, method_name):
        raise TypeError(
            f"{function_name}: path must be a str, PathLike or binary file object, got {type(file).__name__}{hint}"
        )


def _read_path(path: Path, options: LoadOptions) -> Any:
    with path.open("rb") as file:
        return _read_file(file, str(path), options, path)


def _read_file(file: IO[bytes], name: str, options: LoadOptions, path: Path | None = None) -> Any:
    """Detect the format from the contents, since .pt, .pth, .bin and .ckpt are all used for several formats."""
    prefix = file.read(512)
    file.seek(0)
    if prefix[8:9] != b"{":  # a safetensors file starts with an 8-byte length, which could match any signature
        if prefix.startswith((b"PK\x03\x04", b"\x80")):
            from autograd_core.serialization.pytorch_files import read_pytorch_file  # zipfile is slow to import

            return read_pytorch_file(file, name, options)
        if prefix[257:262] == b"ustar":
            raise FileFormatError(
                f"{name} is a tar archive: unpack it or, if PyTorch 0.1 wrote it, load it in PyTorch and save it again"
            )
        for signature, description in OTHER_FILE_TYPES.items():
            if prefix.lstrip().lower().startswith(signature):
                raise FileFormatError(f"{name} is not a checkpoint, but {description}")
    return decode_checkpoint(*read_safetensors(path or file, name), name, options.device)
