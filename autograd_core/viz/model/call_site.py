"""Inspection of the calling code: its variables, which supply the names of values, and its source location."""

import linecache
from collections import ChainMap
from itertools import islice
from typing import Any

import numpy as np

from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.eager.call_stack import find_user_frame
from autograd_core.tensors import Tensor
from autograd_core.viz.model.number_format import escape_unprintable

MAX_CONTAINER_MEMBERS = 1000  # inspected per list, tuple or dict
Variables = list[tuple[str, Any]]
SourceLocation = tuple[str, int]  # file name and line number


def is_module(obj: Any) -> bool:
    """Return whether `obj` is an `nn.Module`.

    The class is matched by name: this package cannot import `nn`, and duck typing would accept PyTorch's modules.
    """
    return any(cls.__module__ == "nn.module" and cls.__name__ == "Module" for cls in type(obj).__mro__)


def _get_caller_scopes() -> list[dict[str, Any]]:
    """Return the caller's locals, the locals of its own callers in the same file, and that file's globals."""
    frame: Any = find_user_frame({"autograd_core"})
    caller_globals, scopes = frame.f_globals, []
    while frame is not None and frame.f_globals is caller_globals:
        scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    return [*scopes, caller_globals]


def _get_tensor_members(name: str, obj: Any) -> Variables:
    if type(obj) not in (list, tuple, dict) or name == "Out":  # IPython's output history
        return []
    members = islice(obj.items() if type(obj) is dict else enumerate(obj), MAX_CONTAINER_MEMBERS)
    return [(f"{name}[{key!r}]", member) for key, member in members if isinstance(member, Tensor)]


def find_caller_variables() -> Variables:
    """Return the caller's tensors, arrays and modules. The preferred name of each object comes first."""
    scopes = _get_caller_scopes()
    visible = dict(ChainMap(*scopes))
    shadowed = [(name, obj) for scope in scopes[:-1] for name, obj in scope.items() if visible[name] is not obj]
    public = [(name, obj) for name, obj in [*visible.items(), *shadowed] if not name.startswith("_")]
    variables = [(name, obj) for name, obj in public if isinstance(obj, Tensor | np.ndarray) or is_module(obj)]
    variables += [member for name, obj in public for member in _get_tensor_members(name, obj)]
    return [(name, obj) for name, obj in variables if type(obj) is not BatchedTensor]


def find_tensor_name(tensor: Tensor, default: str) -> str:
    variables = find_caller_variables()
    parameters = [entry for _, obj in variables if is_module(obj) for entry in obj.named_parameters()]
    names = (name for name, obj in variables + parameters if obj is tensor)
    return escape_unprintable(tensor.name or next(names, default))


def find_caller_location() -> SourceLocation:
    """Return the location of the innermost frame outside `autograd_core` and `nn`."""
    frame = find_user_frame({"autograd_core", "nn"})
    return frame.f_code.co_filename, frame.f_lineno


def format_location(location: SourceLocation) -> str:
    """Format `location` and its source line as a traceback entry."""
    filename, line_number = location
    return f'  File "{filename}", line {line_number}\n    {linecache.getline(filename, line_number).strip()}'.rstrip()
