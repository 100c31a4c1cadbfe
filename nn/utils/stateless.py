"""`functional_call`, which runs a Module with other tensors in place of its own."""

import copy
import operator
import threading
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.module import Module
from nn.module_traversal import is_container

_functional_call_lock = threading.RLock()


def _substitute_tensors(value: Any, replacements: dict[int, Tensor], ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Return `value` with its tensors replaced by id. A container is copied only if it holds a replaced tensor."""
    if isinstance(value, Tensor):
        return replacements.get(id(value), value)
    if not is_container(value) or id(value) in ancestor_ids:
        return value
    items = list(value.values() if isinstance(value, Mapping) else value)
    new_items = [_substitute_tensors(item, replacements, (*ancestor_ids, id(value))) for item in items]
    if all(map(operator.is_, items, new_items)):
        return value
    if isinstance(value, MutableMapping | MutableSequence):
        value = copy.copy(value)
        for key, item in zip(list(value) if isinstance(value, Mapping) else range(len(items)), new_items):
            value[key] = item
        return value
    rebuild = getattr(type(value), "_make", type(value))  # a named tuple has `_make`
    return rebuild(dict(zip(value, new_items)) if isinstance(value, Mapping) else new_items)


@contextmanager
def _replace_tensors(module: Module, replacements: dict[int, Tensor]) -> Iterator[None]:
    with _functional_call_lock, ExitStack() as stack:
        for attributes in list(map(vars, module.modules())):
            for name, old in list(attributes.items()):
                if (new := _substitute_tensors(old, replacements)) is not old:
                    stack.callback(attributes.__setitem__, name, old)
                    attributes[name] = new
        yield


def functional_call(module: Module, tensors: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    """Call `module` with `tensors` substituted for its parameters and buffers.

    This makes a model a function of its weights, for `ag.grad` and `ag.vmap`. The module holds the substitutes during
    the call, so other threads may use it concurrently only through this function.

    Args:
        module: The module to call.
        tensors: A dict from dotted path to tensor, or a sequence of such dicts. Omitted entries keep their values.
        args: A tuple of positional arguments for the module, or a single argument.
        kwargs: Keyword arguments for the module.

    Example:
        >>> layer = nn.Linear(2, 1, bias=False)
        >>> nn.functional_call(layer, {"weight": ag.tensor([[2.0, 3.0]])}, ag.ones(2)).tolist()
        [5.0]
    """
    with _functional_call_lock:
        module_tensors = module._collect_state_tensors() | dict(module.named_buffers())
    replacements: dict[int, Tensor] = {}
    first_names: dict[int, str] = {}
    for group in [tensors] if isinstance(tensors, Mapping) else tensors:
        if unknown := group.keys() - module_tensors.keys():
            raise KeyError(
                f"functional_call: {sorted(unknown)} are not parameters or buffers of {type(module).__name__}"
            )
        for name, tensor in group.items():
            key, tensor = id(module_tensors[name]), ag.as_tensor(tensor)
            if (first_name := first_names.setdefault(key, name)) == name:
                replacements[key] = tensor
            elif tensor is not replacements[key]:
                message = f"functional_call: {first_name!r} and {name!r} are tied, so their differences must be 0"
                blocks.check_range((tensor - replacements[key]).detach(), 0, 0, message)
    make_context = partial(_replace_tensors, module, replacements)
    with make_context(), blocks.reenter_on_recompute(make_context):
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
