"""Readers for the IDX and CIFAR-10 formats."""

import io
import math
import pickle
import struct
from typing import IO, Any

import numpy as np

from autograd_core import FileFormatError

MAX_IDX_SIZE = 1 << 31  # bytes after decompression; 40 times MNIST's largest file
MAX_CIFAR_SIZE = 1 << 28  # the format has no header to validate first; 9 times a published batch
CIFAR_RECORD_SIZE = 1 + 3 * 32 * 32


def _read_bounded(stream: IO[bytes], limit: int) -> bytearray:
    """Read at most `limit` bytes in chunks, so that memory use follows the actual size, not the declared one."""
    data = bytearray()
    while chunk := stream.read(min(1 << 24, limit - len(data))):
        data += chunk
    return data


def read_idx(stream: IO[bytes], name: str) -> np.ndarray:
    """Read an IDX file of unsigned bytes from `stream`, and return it as an array.

    The format is two zero bytes, a type byte, a rank byte, a big-endian 32-bit size per axis, and the values. `name`
    identifies the file in error messages.
    """
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0":
        raise FileFormatError(
            f"{name} is not an IDX file: it starts with {magic!r}, "
            "not with a 4-byte magic number whose first two bytes are zero"
        )
    if magic[2] != 0x08:
        raise FileFormatError(f"{name} has IDX type {magic[2]:#04x}, but images and labels are unsigned bytes, 0x08")
    sizes = stream.read(4 * magic[3])
    if not 1 <= magic[3] <= 4:
        raise FileFormatError(f"{name} is corrupt: its rank must be 1 to 4, got {magic[3]}")
    if len(sizes) < 4 * magic[3]:
        raise FileFormatError(
            f"{name} is corrupt: its header is truncated, with {len(sizes)} of the {4 * magic[3]} bytes of its shape"
        )
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if (byte_count := math.prod(shape)) > MAX_IDX_SIZE or 0 in shape:
        raise FileFormatError(
            f"{name} declares shape {shape}, which is {byte_count:,} bytes, "
            f"but the size must be from 1 to {MAX_IDX_SIZE:,} bytes"
        )
    data = _read_bounded(stream, byte_count + 1)
    if len(data) != byte_count:
        problem = "contains more" if len(data) > byte_count else f"is truncated at {len(data):,} bytes"
        raise FileFormatError(f"{name} declares shape {shape}, which is {byte_count:,} bytes, but {problem}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def read_cifar(stream: IO[bytes], name: str) -> np.ndarray:
    """Read a CIFAR-10 binary file from `stream`, and return a uint8 array with one row per record.

    A record is the label followed by the red, green and blue 32×32 planes. `name` identifies the file in error
    messages.
    """
    data = _read_bounded(stream, MAX_CIFAR_SIZE + 1)
    if len(data) > MAX_CIFAR_SIZE:
        raise FileFormatError(f"{name} has at least {len(data):,} bytes, but the size limit is {MAX_CIFAR_SIZE:,}")
    if not data or len(data) % CIFAR_RECORD_SIZE:
        raise FileFormatError(
            f"{name} is truncated or not a CIFAR-10 file: its size, {len(data):,} bytes, is not a positive multiple "
            f"of the record size, {CIFAR_RECORD_SIZE:,}"
        )
    return np.frombuffer(data, np.uint8).reshape(-1, CIFAR_RECORD_SIZE)


class _PickledCall:
    """Stands for a NumPy constructor in a pickle, and only records the arguments and the state that it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CifarUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _PickledCall
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, but may contain only arrays, lists and strings")


def read_pickled_cifar(stream: IO[bytes], name: str) -> np.ndarray:
    """Read a file of the Python version of CIFAR-10, and return records as `read_cifar` does. No code in it runs."""
    try:
        batch = _CifarUnpickler(io.BytesIO(_read_bounded(stream, MAX_CIFAR_SIZE)), encoding="latin-1").load()
        fields = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
        _, shape, dtype, is_fortran, data = fields["data"].state
        labels = np.frombuffer(bytes(iter(fields["labels"])), np.uint8)
        if (dtype.arguments[0], shape) != ("u1", (len(labels), CIFAR_RECORD_SIZE - 1)):
            raise ValueError(f"its {len(labels)} labels need as many uint8 rows of 3072, got shape {shape}")
        pixels = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, np.uint8)
        return np.column_stack([labels, pixels.reshape(shape, order="F" if is_fortran else "C")])
    except Exception as error:  # a corrupt pickle can raise any type
        raise FileFormatError(f"{name} is truncated or not a CIFAR-10 file: {error!r}") from None
