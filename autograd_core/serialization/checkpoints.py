"""This library's checkpoint format: nested containers as named arrays and JSON metadata. docs/files.md describes it."""

import json
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import on_host
from autograd_core.dtypes import as_dtype, complex128, float64
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import FileFormatError
from autograd_core.ops.complex_numbers import view_as_complex, view_as_real
from autograd_core.serialization.arrays import make_tensor
from autograd_core.tensors import Tensor

FORMAT_VERSION = 1
VERSION_KEY, STRUCTURE_KEY, CHECKSUM_KEY = "autograd_core.version", "autograd_core.structure", "autograd_core.crc32"


def encode_checkpoint(state: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the arrays and the metadata of the safetensors file for `state`."""
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_encode_state(state, (), arrays))
    checksum = _compute_checksum(structure, arrays)
    return arrays, {VERSION_KEY: str(FORMAT_VERSION), STRUCTURE_KEY: structure, CHECKSUM_KEY: checksum}


def decode_checkpoint(arrays: dict[str, np.ndarray], metadata: dict[str, str], file_name: str, device: Any) -> Any:
    """Invert `encode_checkpoint`. A safetensors file from another library gives a flat dict."""
    if not any(key.startswith("autograd_core.") for key in metadata):
        return {name: make_tensor(array, device) for name, array in arrays.items()}
    if (version := metadata.get(VERSION_KEY)) != str(FORMAT_VERSION):
        if version is None:
            raise FileFormatError(f"{file_name} is corrupt: its metadata has no {VERSION_KEY!r} entry")
        raise FileFormatError(
            f"{file_name} has format version {version}, but this release reads version {FORMAT_VERSION}: "
            "load it with the release of autograd-core that saved it"
        )
    checksum = _compute_checksum(metadata.get(STRUCTURE_KEY, ""), arrays)
    if (stored_checksum := metadata.get(CHECKSUM_KEY)) != checksum:
        raise FileFormatError(
            f"{file_name} is corrupt: its contents do not match its checksum "
            f"(computed {checksum!r}, stored {stored_checksum!r:.80})"
        )
    try:
        return _decode_state(json.loads(metadata[STRUCTURE_KEY]), arrays, device)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FileFormatError(
            f"{file_name} is corrupt: its structure does not describe its tensors ({error!r})"
        ) from None


def _compute_checksum(structure: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(array.reshape(-1).data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc))
    return f"{crc:08x}"


def _encode_state(value: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON data. Its tensors are stored in `arrays`, under names derived from their key `path`."""
    value = unwrap_tensor(value)
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        name = "/".join(map(str, path)) or "tensor"
        while name in arrays or name == "__metadata__":
            name += "'"
        tag, array = ("tensor", on_host(value._value)) if isinstance(value, Tensor) else ("array", value)
        arrays[name] = np.asarray(array, as_dtype(value.dtype), "C")
        if arrays[name].dtype == complex128:  # which safetensors lacks
            arrays[name], tag = view_as_real(arrays[name]), f"complex_{tag}"
        return {tag: name}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, Mapping):
        entries = [
            [_encode_key(key, path, arrays), _encode_state(item, (*path, key), arrays)] for key, item in value.items()
        ]
        metadata = vars(value).get("metadata") if isinstance(value, OrderedDict) else None  # as on a state_dict
        return {"dict": entries} | ({"metadata": metadata} if isinstance(metadata, dict) else {})
    if isinstance(value, list | tuple):
        items = [_encode_state(item, (*path, index), arrays) for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    hint = ": save its state_dict()" if hasattr(value, "state_dict") else ""
    raise TypeError(
        f"{format_key_path(path)} is a {type(value).__name__}, not a tensor, array, dict, list, tuple, bool, int, "
        f"float, str or None{hint}"
    )


def _encode_key(key: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """Return `key`, a key of the mapping at `path`, as JSON data."""
    try:
        return _encode_state(key, path, arrays)
    except TypeError:
        raise TypeError(
            f"{format_key_path(path)} has the unsupported key {key!r}: use a bool, int, float, str or None, "
            "or a tuple of these"
        ) from None


def format_key_path(path: tuple[Any, ...]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path)


def _decode_pairs(pairs: np.ndarray) -> np.ndarray:
    if pairs.dtype != float64 or pairs.shape[-1:] != (2,):
        raise ValueError(f"expected float64 (real, imaginary) pairs, got {pairs.dtype} of shape {pairs.shape}")
    return view_as_complex(pairs)


def _decode_state(encoded: Any, arrays: dict[str, np.ndarray], device: Any) -> Any:
    """Invert `_encode_state`. Each array is consumed once, so that repeated references cannot exhaust memory."""
    match encoded:
        case {"tensor": name}:
            return make_tensor(arrays.pop(name), device)
        case {"array": name}:
            return arrays.pop(name)
        case {"complex_tensor": name}:
            return make_tensor(_decode_pairs(arrays.pop(name)), device)
        case {"complex_array": name}:
            return _decode_pairs(arrays.pop(name))
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"dict": entries, "metadata": dict() as metadata}:
            state = OrderedDict(_decode_state({"dict": entries}, arrays, device))
            vars(state)["metadata"] = metadata
            return state
        case {"dict": entries}:
            return {_decode_state(key, arrays, device): _decode_state(item, arrays, device) for key, item in entries}
        case {"list": items}:
            return [_decode_state(item, arrays, device) for item in items]
        case {"tuple": items}:
            return tuple(_decode_state(item, arrays, device) for item in items)
        case dict() | list():
            raise ValueError(f"unknown entry type: {encoded!r:.80}")
    return encoded
