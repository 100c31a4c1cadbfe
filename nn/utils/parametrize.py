"""Replace a layer's tensor with a function of other tensors, which is evaluated each time the attribute is read."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.containers import ModuleDict, ModuleList
from nn.module import Module, Parameter

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]


class ParametrizationList(ModuleList):
    """The functions that compute one tensor, and their inputs: `original`, or `original0`, `original1` and so on."""

    def __init__(self, parametrization: Module, tensor: Tensor) -> None:
        super().__init__([parametrization])
        values = self._invert(tensor.snapshot())
        is_single = isinstance(values, Tensor)
        self._original_names = ("original",) if is_single else tuple(f"original{i}" for i in range(len(values)))
        for name, value in zip(self._original_names, [values] if is_single else values):
            if not isinstance(tensor, Parameter):
                self.register_buffer(name, value.clone())
            elif is_single:  # the same Parameter, because an optimizer may refer to it
                tensor.data = value.clone()
                self.register_parameter(name, tensor)
            else:
                self.register_parameter(name, Parameter(value.clone(), tensor.requires_grad))

    def _invert(self, value: Any) -> Any:
        with ag.no_grad():
            for function in reversed(list(self)):
                value = function.right_inverse(value) if hasattr(function, "right_inverse") else value
        return value

    def assign(self, value: Tensor) -> None:
        """Set the inputs to the right inverse of `value`."""
        if not all(hasattr(function, "right_inverse") for function in self):
            raise RuntimeError("a parametrized tensor can be assigned only if each parametrization has right_inverse")
        values = self._invert(value)
        with ag.no_grad():
            for name, original in zip(self._original_names, values if isinstance(values, Sequence) else [values]):
                getattr(self, name).copy_(original)

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._original_names]
        for function in self:
            values = [function(*values)]
        return values[0]


@cache
def _make_parametrized_class(base: type, tensor_names: tuple[str, ...]) -> type:
    def make_property(name: str) -> property:
        return property(
            lambda self: self.parametrizations[name](), lambda self, x: self.parametrizations[name].assign(x)
        )

    members = {name: make_property(name) for name in tensor_names} | {"_unparametrized_class": base}
    return type(f"Parametrized{base.__name__}", (base,), members)


def _update_class(module: Any) -> None:
    base: Any = getattr(module, "_unparametrized_class", type(module))
    names = tuple(module.parametrizations)
    module.__class__ = _make_parametrized_class(base, names) if names else base
    if not names:
        del module.parametrizations


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Return whether the tensor `tensor_name` of `module`, or by default any of its tensors, is parametrized."""
    names = list(vars(module).get("parametrizations", ()))
    return bool(names) if tensor_name is None else tensor_name in names


def register_parametrization[M: Module](
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make the attribute `tensor_name` of `module` return `parametrization(original)`, and return `module`.

    Args:
        module: The layer, which is modified.
        tensor_name: The name of a parameter or a buffer. If it is already parametrized, the functions are composed.
        parametrization: A Module. If it has a method `right_inverse`, that computes `original` from the tensor.
        unsafe: Whether to allow a result whose shape or dtype differs from the tensor's.

    Example:
        >>> layer = nn.utils.parametrize.register_parametrization(nn.Linear(2, 1), "weight", nn.Softmax(1))
        >>> round(layer.weight.sum().item(), 4), list(layer.state_dict())
        (1.0, ['bias', 'parametrizations.weight.original'])
    """
    if not isinstance(tensor := getattr(module, tensor_name, None), Tensor):
        raise ValueError(f"{tensor_name=} is not a parameter or a buffer of {type(module).__name__}")
    parametrization.train(module.training)
    is_first = not is_parametrized(module, tensor_name)
    expected = tensor.shape, tensor.dtype
    functions = ParametrizationList(parametrization, tensor) if is_first else None
    if not unsafe:
        result = parametrization(tensor) if functions is None else functions()
        if (result.shape, result.dtype) != expected:
            raise ValueError(
                f"the parametrization changes the shape and dtype of {tensor_name!r} from {expected} "
                f"to {result.shape, result.dtype}; if that is intended, pass unsafe=True"
            )
    registry: ModuleDict = vars(module).setdefault("parametrizations", ModuleDict())
    if functions is None:
        registry[tensor_name].append(parametrization)
    else:
        delattr(module, tensor_name)
        registry[tensor_name] = functions
        _update_class(module)
    return module


def remove_parametrizations[M: Module](module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make `tensor_name` a stored tensor again, with its current value or, unless `leave_parametrized`, `original`."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name=} is not a parametrized tensor of {type(module).__name__}")
    registry = vars(module)["parametrizations"]
    functions = registry[tensor_name]
    if (tensor := getattr(functions, "original", None)) is None:
        if not leave_parametrized:
            raise ValueError(f"leave_parametrized=False requires one original tensor, but {tensor_name!r} has several")
        value = functions()
        tensor = (
            Parameter(value.detach(), functions.original0.requires_grad)
            if isinstance(functions.original0, Parameter)
            else value
        )
    elif leave_parametrized:
        tensor.data = functions().detach().clone()
    del registry[tensor_name]
    _update_class(module)
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(tensor_name, tensor)
    return module
