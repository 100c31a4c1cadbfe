"""The base class of optimizers: parameter groups, per-parameter state, and the update loop."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.module import clear_gradients

Group = dict[str, Any]
OPTIONAL_FLAGS = "maximize", "decoupled_weight_decay"  # False in a saved state that lacks them
SCALAR_STATE_TYPES = {"step": int, "mu_product": float, "eta": float, "mu": float}  # PyTorch saves these as tensors

# Each optimizer's group count and parameter ids, so that adding a group does not scan all parameters. It is stored
# outside the optimizer because the ids would be stale in a copy.
_parameter_id_cache: WeakKeyDictionary[Any, tuple[int, set[int]]] = WeakKeyDictionary()


def get_state_dtype(parameter: Tensor) -> Any:
    """Return the dtype of a parameter's optimizer state. float16 lacks the range for squared gradients."""
    return ag.float32 if parameter.dtype == ag.float16 else parameter.dtype


class Optimizer:
    """The base class of optimizers; a subclass implements `update` or overrides `step`.

    Args:
        params: The tensors to optimize, (name, tensor) pairs, or dicts that each have "params" and the
            hyperparameters of that group.
        defaults: The hyperparameters of any group that does not set its own. If "maximize" is true, `update` gets the
            negated gradient.

    Attributes:
        param_groups: One dict per group. Its hyperparameters may be changed between steps.
        state: One dict per parameter, for values such as its momentum.
    """

    def __init__(self, params: Iterable[Any], defaults: Group) -> None:
        if isinstance(params, Tensor) or callable(params):
            raise TypeError(
                "params must be an iterable of tensors, such as [w] or model.parameters(), "
                f"got a {type(params).__name__}"
            )
        argument = list(params)
        if not argument:
            raise ValueError("params is empty: perhaps the model has no parameters, or the generator was already used")
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        for group in argument if isinstance(argument[0], dict) else [{"params": argument}]:
            self.add_param_group(group)
        if not self._get_parameters():
            raise ValueError("every group of params is empty: perhaps the model has no parameters")

    def add_param_group(self, param_group: Group) -> None:
        """Add a dict with "params" and, optionally, hyperparameters that override the defaults."""
        argument = param_group["params"]
        if isinstance(argument, set | frozenset):
            raise TypeError("params is a set, which has no order for state_dict to index it by; use a list")
        params = [argument] if isinstance(argument, Tensor) else list(argument)
        if not params and isinstance(argument, Iterator):
            raise ValueError("param_group['params'] is empty; if it is a generator, perhaps it was already used")
        if params and all(type(item) is tuple for item in params):
            names_by_id = {id(p): name for name, p in params}
            param_group, params = param_group | {"param_names": list(names_by_id.values())}, [p for _, p in params]
        for p in params:
            if not isinstance(p, Tensor):
                raise TypeError(f"params must contain only tensors, got a {type(p).__name__}")
            if not p.is_leaf:
                raise ValueError(
                    f"params must contain only leaf tensors, got a non-leaf tensor of shape {p.shape}; "
                    "make it a leaf with .detach().requires_grad_(), and compute the loss from that leaf"
                )
        group_count, ids = _parameter_id_cache.get(self, (0, set()))
        if group_count != len(self.param_groups) or not ids.isdisjoint(
            map(id, params)
        ):  # param_groups may have been edited
            ids = set(map(id, self._get_parameters()))
        if not ids.isdisjoint(map(id, params)):
            shape = next(p.shape for p in params if id(p) in ids)
            raise ValueError(
                f"param_group['params'] contains a parameter of shape {shape} that would be in two groups and updated "
                "twice"
            )
        group = self.defaults | param_group | {"params": list({id(p): p for p in params}.values())}
        self._validate_group(group)
        self.param_groups.append(group)
        ids.update(map(id, params))
        _parameter_id_cache[self] = len(self.param_groups), ids

    def _validate_group(self, group: Group) -> None:
        for name in ("lr", "eps", "momentum", "weight_decay", "lr_decay", "initial_accumulator_value"):
            if name in self.defaults and isinstance(group[name], str):
                raise TypeError(f"{name} must be a number, got the string {group[name]!r}")
            if name in self.defaults and not 0 <= group[name] < np.inf:
                raise ValueError(f"{name} must be finite and non-negative, got {group[name]}")
        if "betas" in self.defaults and not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be at least 0 and less than 1, got {group['betas']}")
        for name in ("amsgrad", "nesterov", "centered", *OPTIONAL_FLAGS):  # other keys are user metadata
            if group.get(name) and name not in self.defaults:
                raise TypeError(f"{type(self).__name__} does not support {name}={group[name]!r}")

    def _get_parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's gradient to None, or to zeros if `set_to_none` is False."""
        clear_gradients(self._get_parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        If `closure` is given, it is called first to compute the loss and the gradients, and its result is returned.
        """
        loss = None if closure is None else ag.enable_grad(closure)()
        for group in self.param_groups:
            is_maximized = group.get("maximize")
            for p in group["params"]:
                if (grad := p.grad) is not None:
                    self.update(p, -grad.detach() if is_maximized else grad, self.state[p], group)
        return loss

    def update(self, p: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        """Update the parameter `p` in place, given its gradient, its state and its group's hyperparameters."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the hyperparameters and state, with parameters identified by index."""
        index_by_id = {id(p): index for index, p in enumerate(self._get_parameters())}
        return {
            "state": {
                index_by_id[id(p)]: {
                    name: value.snapshot() if isinstance(value, Tensor) else value for name, value in state.items()
                }
                for p, state in self.state.items()
            },
            "param_groups": [
                group | {"params": [index_by_id[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`. If it does not match the parameters, raise and change nothing."""
        groups = state_dict["param_groups"]
        saved_sizes, expected_sizes = (
            [len(group["params"]) for group in group_list] for group_list in (groups, self.param_groups)
        )
        if saved_sizes != expected_sizes:
            raise ValueError(
                f"state_dict has groups of {saved_sizes} parameters, but the optimizer has groups of {expected_sizes}"
            )
        if missing := {name for group in groups for name in self.defaults if name not in (*group, *OPTIONAL_FLAGS)}:
            raise ValueError(
                f"state_dict does not match {type(self).__name__}: its param_groups lack {sorted(missing)}"
            )
        params = dict(zip((index for group in groups for index in group["params"]), self._get_parameters()))
        state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for index, saved in state_dict["state"].items():
            p = params[index]
            for name, value in saved.items():
                if not isinstance(value, Tensor):
                    state[p][name] = value
                elif value.shape not in ((), p.shape):
                    raise ag.ShapeError(
                        f"state_dict: {name} of parameter {index} has shape {value.shape}, expected {p.shape}"
                    )
                elif name in SCALAR_STATE_TYPES and value.ndim == 0:
                    state[p][name] = SCALAR_STATE_TYPES[name](value.item())
                else:
                    state[p][name] = Tensor(value, dtype=get_state_dtype(p), device=p.device)
        self.state = state
        for group, saved in zip(self.param_groups, groups):
            group.update({name: False for name in OPTIONAL_FLAGS if name in group})
            group.update(saved | {"params": group["params"]})
