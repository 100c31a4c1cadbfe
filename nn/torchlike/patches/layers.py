"""The attributes that PyTorch's Modules have and ours do not, and its tolerance of probable mistakes in a loss."""

import sys
import warnings
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any

import autograd_core as ag
import nn
from nn.losses import base as loss_base
from nn.torchlike.modules.functional import get_implicit_softmax_dim
from nn.torchlike.patches.tensors import is_called_by_library

BROADCASTING_LOSSES = ("huber_loss", "kl_div", "l1_loss", "mse_loss", "smooth_l1_loss")

_reject_output_of, _validate_operands = loss_base.reject_output_of, loss_base.validate_operands


class MemberView(MutableMapping[str, Any]):
    """A Module's `_modules`, `_parameters` or `_buffers`, as a dict that writes through to the Module."""

    def __init__(self, module: nn.Module, list_members: Callable[[], list[tuple[str, Any]]]) -> None:
        self._module, self._list_members = module, list_members

    def _get_members(self) -> dict[str, Any]:
        return dict(self._list_members())

    def __getitem__(self, name: str) -> Any:
        return self._get_members()[name]

    def __setitem__(self, name: str, member: Any) -> None:
        if isinstance(member, nn.Parameter | nn.Module) or name in vars(self._module).get("_buffers", ()):
            setattr(self._module, name, member)
        else:  # `self._parameters[name] = tensor` substitutes a plain tensor, which `setattr` rejects
            vars(self._module)[name] = member

    def __delitem__(self, name: str) -> None:
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_members())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._get_members())

    def __len__(self) -> int:
        return len(self._get_members())

    def __repr__(self) -> str:
        return repr(self._get_members())


def _get_buffers(module: nn.Module) -> Any:
    """Return the buffers by name. The library gets its own `_buffers`, which says whether each is persistent."""
    return (
        vars(module).get("_buffers", {}) if is_called_by_library() else MemberView(module, module._get_direct_buffers)
    )


def _alias_hooks(attribute: str) -> property:
    """Return a property for the hook dict `attribute`, which programs clear or replace under PyTorch's name for it."""
    return property(
        lambda module: vars(module).setdefault(attribute, {}), lambda module, hooks: setattr(module, attribute, hooks)
    )


def _warn_about_input(op_name: str, input: ag.Tensor, suggestion: str) -> None:
    try:
        _reject_output_of(op_name, input, suggestion)
    except ValueError as error:
        warnings.warn(str(error), stacklevel=1)


def _broadcast_operands(loss_name: str, prediction: Any, target: Any) -> tuple[ag.Tensor, ag.Tensor]:
    try:
        return _validate_operands(loss_name, prediction, target)
    except ag.ShapeError as error:
        if loss_name not in BROADCASTING_LOSSES:
            raise
        operands = ag.broadcast_tensors(ag.as_tensor(prediction), ag.as_tensor(target))
        warnings.warn(f"{error}. They are broadcast to {operands[0].shape}, as in PyTorch", stacklevel=1)
        return _validate_operands(loss_name, *operands)


def _allow_implicit_dim(cls: Any, function: Callable[..., ag.Tensor]) -> None:
    def compute_output(layer: Any, input: ag.Tensor) -> ag.Tensor:
        return function(input, get_implicit_softmax_dim(input) if layer.dim is None else layer.dim)

    cls.__init__.__defaults__, cls.forward = (None,), compute_output


def _restore_attributes(module: nn.Module, state: dict[str, Any]) -> None:
    vars(module).update(state)


def _compile_in_place(module: nn.Module, **hints: Any) -> None:
    module.forward = ag.compile(module.forward)


def patch_layers() -> None:
    members = {
        "_buffers": property(_get_buffers, lambda module, buffers: vars(module).update(_buffers=buffers)),
        "__setstate__": _restore_attributes,
        "_forward_hooks": _alias_hooks("_hooks"),
        "_forward_pre_hooks": _alias_hooks("_pre_hooks"),
        "_get_name": lambda module: type(module).__name__,
        "_modules": property(lambda module: MemberView(module, partial(module._get_direct_members, nn.Module))),
        "_parameters": property(lambda module: MemberView(module, partial(module._get_direct_members, nn.Parameter))),
        "compile": _compile_in_place,
        "register_backward_hook": nn.Module.register_full_backward_hook,
        "register_module": nn.Module.add_module,
    }
    for name, member in members.items():
        setattr(nn.Module, name, member)
    for cls, function in (nn.Softmax, ag.softmax), (nn.LogSoftmax, ag.log_softmax), (nn.Softmin, nn.functional.softmin):
        _allow_implicit_dim(cls, function)
    replacements = {"reject_output_of": _warn_about_input, "validate_operands": _broadcast_operands}
    for module in [module for path, module in sys.modules.items() if path.startswith("nn.losses.")]:
        vars(module).update({name: function for name, function in replacements.items() if name in vars(module)})
