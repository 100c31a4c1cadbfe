"""`torch.save` and `torch.load`. Objects that PyTorch would pickle are stored as plain data, and rebuilt from it.

Loading imports nothing and calls no constructor. A Module's class must already be imported.
"""

import sys
from argparse import Namespace
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

import autograd_core as ag
import nn
from nn.torchlike.modules import functional
from nn.torchlike.modules.backends import ignore_hint as add_safe_globals
from nn.torchlike.modules.backends import ignore_scoped_hint as safe_globals

__all__ = ["add_safe_globals", "load", "safe_globals", "save"]

TAG = "__torchlike__"  # the key of a dict that stands for an object; its value names the type
NAMESPACE_TYPES = {"Namespace": Namespace, "SimpleNamespace": SimpleNamespace}
STRING_TYPES: dict[str, Any] = {"path": (PurePath, Path), "device": (ag.device,) * 2, "dtype": (np.dtype,) * 2}


class SavedModule:
    """What `load` returns for a Module that cannot be rebuilt. It has only the Module's `state_dict()`."""

    def __init__(self, state: dict[str, ag.Tensor], reason: str) -> None:
        self._state, self._reason = state, reason

    def state_dict(self) -> dict[str, ag.Tensor]:
        return self._state

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            f"autograd-core saves a Module without pickle, and cannot rebuild this one because {self._reason}. "
            "Construct the model, then call model.load_state_dict(torch.load(path).state_dict())"
        )


@cache
def _get_functions() -> dict[str, Any]:
    """Return the tensor functions and layer functions by name. A file can refer to no other function."""
    tables = {
        "ag": {name: getattr(ag, name) for name in ag.__all__ if hasattr(ag.Tensor, name)},  # type: ignore[attr-defined]
        "F": {name: getattr(nn.functional, name) for name in nn.functional.__all__},
        "torchlike": functional.FUNCTIONS,
    }
    return {f"{prefix}.{name}": function for prefix, table in tables.items() for name, function in table.items()}


def _encode_value(value: Any, indices: dict[int, int] | None = None) -> Any:
    """Return `value` in the types that `ag.save` takes.

    Inside a Module, `indices` numbers the Modules and tensors encoded so far by id, so that shared ones stay shared.
    """
    if isinstance(value, Mapping):
        return {key: _encode_value(item, indices) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([_encode_value(item, indices) for item in value])
    if isinstance(value, set):
        return {TAG: "set", "items": list(value)}
    if type(value) in NAMESPACE_TYPES.values():
        return {TAG: type(value).__name__, "attributes": _encode_value(vars(value), indices)}
    for tag, (cls, _) in STRING_TYPES.items():
        if isinstance(value, cls):
            return {TAG: tag, "text": str(value)}
    if indices is not None:
        return _encode_member(value, indices)
    if not isinstance(value, nn.Module):
        return value
    indices = {}
    structure = _encode_member(value, indices)
    state = {
        name: {TAG: "reference", "index": indices[id(tensor)]} if id(tensor) in indices else tensor
        for name, tensor in value.state_dict(keep_vars=True).items()
    }
    return {TAG: "model", "structure": structure, "state": state}


def _encode_member(value: Any, indices: dict[int, int]) -> Any:
    """Encode a value that a Module holds, other than a container."""
    if id(value) in indices:
        return {TAG: "reference", "index": indices[id(value)]}
    if isinstance(value, ag.Tensor):
        indices[id(value)] = len(indices)
        tag = "parameter" if isinstance(value, nn.Parameter) else "tensor"
        return {TAG: tag, "data": value, "requires_grad": value.requires_grad and value.is_leaf}
    if isinstance(value, nn.Module):
        indices[id(value)] = len(indices)
        class_name = {"module": type(value).__module__, "class": type(value).__qualname__}
        return {TAG: "module", **class_name, "attributes": _encode_value(vars(value), indices)}
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_ | np.ndarray):
        return value
    for name, function in _get_functions().items():
        if function is value or function is getattr(value, "__wrapped__", None):  # the aliases wrap each function
            return {TAG: "function", "name": name}
    return {TAG: "unsupported", "description": getattr(value, "__qualname__", f"a {type(value).__name__}")}


class Decoder:
    """Inverts `_encode_value`. `objects` lists a model's Modules and tensors in the order that they were encoded."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.problems: list[str] = []

    def decode_value(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)([self.decode_value(item) for item in value])
        if not isinstance(value, dict):
            return value
        if TAG not in value:
            value.update({key: self.decode_value(item) for key, item in value.items()})
            return value
        match value[TAG]:
            case "set":
                return set(value["items"])
            case tag if tag in NAMESPACE_TYPES:
                return NAMESPACE_TYPES[tag](**self.decode_value(value["attributes"]))
            case tag if tag in STRING_TYPES:
                return STRING_TYPES[tag][1](value["text"])
            case "model":
                decoder = Decoder()
                model, state = decoder.decode_value(value["structure"]), decoder.decode_value(value["state"])
                if decoder.problems:
                    return SavedModule({name: tensor.detach() for name, tensor in state.items()}, decoder.problems[0])
                return model
            case "reference":
                return self.objects[value["index"]]
            case "tensor" | "parameter" as tag:
                tensor = nn.Parameter(value["data"], False) if tag == "parameter" else value["data"]
                self.objects.append(tensor.requires_grad_(value["requires_grad"]))
                return tensor
            case "module":
                module: Any = object.__new__(self.find_class(value["module"], value["class"]))
                self.objects.append(module)
                vars(module).update(self.decode_value(value["attributes"]))
                return module
            case "function" if function := _get_functions().get(value["name"]):
                return function
            case "unsupported":
                return self.problems.append(f"it holds {value['description']}, which is not plain data")
        raise ValueError(f"unknown entry {value!r:.80}")

    def find_class(self, module_name: str, class_name: str) -> type:
        cls: Any = sys.modules.get(module_name)
        for name in class_name.split("."):
            cls = getattr(cls, "__dict__", {}).get(name)
        if isinstance(cls, type) and issubclass(cls, nn.Module):
            return cls
        self.problems.append(f"its class {module_name}.{class_name} is not an imported Module class")
        return nn.Module


def save(obj: Any, f: Any, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True) -> None:
    """Write `obj` to the path or binary file `f`, as safetensors. It may contain Modules and `argparse.Namespace`s."""
    ag.save(_encode_value(obj), f)


def load(f: Any, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read what `save` wrote, or a file of PyTorch's. No value of `weights_only` lets a file execute code.

    `map_location` is a device, a dict whose values are one device, or `lambda storage, location: storage` for the CPU.
    """
    if callable(map_location):
        map_location = map_location(ag.zeros(0), "cpu").device
    elif isinstance(map_location, Mapping):
        if len(devices := {ag.device(str(device)) for device in map_location.values()}) != 1:
            raise ValueError(f"map_location must map to a single device, got {map_location}")
        (map_location,) = devices
    state = ag.load(f, map_location, allowed_classes=[Namespace, SimpleNamespace])
    try:
        return Decoder().decode_value(state)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ag.FileFormatError(f"{f} is corrupt: it describes an object incorrectly ({error!r})") from None
