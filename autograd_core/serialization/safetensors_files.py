"""Reading and writing safetensors files, by path and in memory."""

import json
from pathlib import Path
from typing import IO, Any

import numpy as np

from autograd_core.errors import FileFormatError
from autograd_core.serialization.arrays import decode_array

DTYPE_NAMES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8",
    "U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8", "C64": "complex64",
}  # fmt: skip


def read_safetensors(source: Path | IO[bytes], file_name: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the arrays and the metadata of a file. A path is memory-mapped, so that its data is held only once."""
    import safetensors

    try:
        if isinstance(source, Path):
            with safetensors.safe_open(source, "numpy") as reader:
                names = reader.keys()
                return {name: _read_array(reader, name) for name in names}, reader.metadata() or {}
        contents = source.read()
        arrays = {
            name: decode_array(entry["data"], _get_dtype_name(name, entry["dtype"])).reshape(entry["shape"])
            for name, entry in sorted(safetensors.deserialize(contents))
        }
        header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        return arrays, header.get("__metadata__") or {}
    except (safetensors.SafetensorError, ValueError, OverflowError) as error:
        raise FileFormatError(
            f"{file_name} is truncated, corrupt, or neither a safetensors nor a PyTorch file ({error})"
        ) from None
    except TypeError as error:
        raise FileFormatError(f"{file_name} contains an unsupported dtype ({error}): save it as float32") from None


def _get_dtype_name(tensor_name: str, code: str) -> str:
    if code not in DTYPE_NAMES:
        raise TypeError(f"{tensor_name!r} is {code}")
    return DTYPE_NAMES[code]


def _read_array(reader: Any, name: str) -> np.ndarray:
    if _get_dtype_name(name, reader.get_slice(name).get_dtype()) != "bfloat16":
        return reader.get_tensor(name)
    import ml_dtypes  # noqa: F401 (it registers bfloat16 with NumPy)

    return reader.get_tensor(name).astype(np.float32)


def write_safetensors(arrays: dict[str, np.ndarray], metadata: dict[str, str], target: Path | IO[bytes]) -> None:
    import safetensors.numpy

    try:
        if isinstance(target, Path):
            safetensors.numpy.save_file(arrays, target, metadata)
        else:
            target.write(safetensors.numpy.save(arrays, metadata))
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
