"""Checking a saved state against a Module, and loading it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import autograd_core as ag
from nn.module_traversal import join_path


class IncompatibleKeys(NamedTuple):
    """The result of `load_state_dict`: the keys that only the model has, and those that only the state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def reject_overrides(caller: str, modules: Iterable[Any], *names: str) -> None:
    """Raise if one of `modules` defines a method in `names`, which PyTorch's `caller` would call and ours does not."""
    for cls in dict.fromkeys(map(type, modules)):
        for name in names:
            if hasattr(cls, name):
                raise NotImplementedError(f"autograd-core's {caller} does not call {cls.__name__}.{name}")


def _is_shape_compatible(actual: tuple[int, ...], expected: tuple[int, ...], is_lazy: bool) -> bool:
    """Compare shapes. In a lazy layer, a size of 0 is not yet inferred and matches any size."""
    return len(actual) == len(expected) and all(n == m or (is_lazy and m == 0) for n, m in zip(actual, expected))


def load_state(model: Any, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Implement `Module.load_state_dict`. Everything is checked before anything is written."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a mapping, such as nn.load(path), got {type(state_dict).__name__}")
    reject_overrides("load_state_dict", model.modules(), "_load_from_state_dict", "set_extra_state")
    state = model._collect_state_tensors()
    # Published checkpoints store a tied weight once, and older ones have no `num_batches_tracked`.
    loaded_ids = {id(state[name]) for name in state if name in state_dict}
    missing = [n for n in state if id(state[n]) not in loaded_ids and not n.endswith("num_batches_tracked")]
    keys = IncompatibleKeys(missing, [name for name in state_dict if name not in state])
    problems = []
    if strict:
        problems += [f"missing: {name}" for name in keys.missing_keys]
        problems += [f"unexpected: {name}" for name in keys.unexpected_keys]
    new_values = {name: ag.as_tensor(state_dict[name]).snapshot() for name in state if name in state_dict}
    lazy_modules = {
        path: module for path, module in model._traverse_modules() if hasattr(module, "_materialize_from_state")
    }
    for name, values in new_values.items():
        if not _is_shape_compatible(values.shape, state[name].shape, is_lazy=name.rpartition(".")[0] in lazy_modules):
            problems.append(f"{name}: expected shape {state[name].shape}, got {values.shape}")
    if problems:
        raise ag.ShapeError(f"state_dict does not match {type(model).__name__}:\n  " + "\n  ".join(problems))
    for path, module in lazy_modules.items():
        module._materialize_from_state({name: new_values.get(join_path(path, name)) for name in vars(module)})
    with ag.no_grad():
        for name, values in new_values.items():
            if assign:
                state[name].data = values.clone()
            else:
                state[name].copy_(values)
    if schemas := getattr(state_dict, "metadata", None):
        for path, module in model._traverse_modules():
            module._schema = schemas.get(path)
    return keys
