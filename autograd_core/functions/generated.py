"""Generates the function and method of each op that has a `doc`. The op's family determines the signature."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from inspect import Parameter, Signature, isfunction, signature
from typing import Any

import numpy as np

from autograd_core import ops
from autograd_core.eager import fast_paths
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.functions.creation import as_floats
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.registry import function, method, public
from autograd_core.functions.validation import Dims, normalize_dims
from autograd_core.op import OPS, Family, Op
from autograd_core.ops.shapes import Axes, reshape
from autograd_core.tensors import Tensor, apply, as_operand, as_tensor


def squeeze_axes(x: Tensor, axes: Axes) -> Tensor:
    """Remove `axes`, which a reduction has left with size 1."""
    return apply(reshape, x, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))


def _make_reduction(op: Op) -> Callable[..., Tensor]:
    def reduce_dims(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        axes = normalize_dims(dim, x.ndim)
        reduced = apply(op, as_floats(x) if op.real else x, axes)
        return reduced if keepdim else squeeze_axes(reduced, axes)

    return reduce_dims


def _make_axis_function(op: Op) -> Callable[..., Tensor]:
    def apply_along_dim(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
        if dim is None:
            raise TypeError(f"{op.name}: dim must be an integer, such as dim=-1, not None")
        x = x if dtype is None else x.to(dtype)
        return apply(op, as_floats(x) if op.real else x, normalize_dims(dim, x.ndim))

    return apply_along_dim


def get_forward_parameters(op: Op) -> list[Parameter]:
    """Return the parameters of `op.forward`. Those of a ufunc or builtin are named `x` and `other`."""
    if isfunction(op.forward):
        return [
            parameter.replace(annotation=Any)
            for parameter in signature(op.forward).parameters.values()
            if parameter.kind is not parameter.VAR_POSITIONAL
        ]
    operand_count = getattr(op.forward, "nin", None) or len(op.vjps) or len(signature(op.forward).parameters)
    return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Any) for name in ("x", "other")[:operand_count]]


def _convert_static_argument(op: Op, name: str, argument: Any) -> Any:
    """Validate and convert an operand that has no VJP."""
    argument = unwrap_tensor(argument)
    if isinstance(argument, Tensor) and argument.requires_grad and op.differentiable:
        raise TypeError(
            f"{op.name} has no derivative for {name}, which has requires_grad=True: pass a number, or detach() it"
        )
    if op.is_elementwise and (argument is None or isinstance(argument, str)):
        raise TypeError(f"{op.name} is elementwise, so {name} must be a number or a tensor, not {argument!r}")
    return as_operand(argument) if op.is_elementwise or isinstance(argument, np.ndarray | np.generic) else argument


def _make_general_function(op: Op, parameters: list[Parameter]) -> Callable[..., Tensor]:
    """Return a function with the parameters of `op.forward`, which takes Tensors instead of arrays."""
    public_signature = Signature(parameters, return_annotation=Tensor)
    operand_count = len(parameters) if op.joint_vjp else max(len(op.vjps), 1)
    static_names = list(public_signature.parameters)[operand_count:]
    convert = as_operand if op.is_elementwise else as_floats if op.real else as_tensor

    def apply_op(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs or len(args) != operand_count + len(static_names):
            bound = public_signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        static_arguments = [
            _convert_static_argument(op, name, argument) for name, argument in zip(static_names, args[operand_count:])
        ]
        return apply(op, *map(convert, args[:operand_count]), *static_arguments)

    vars(apply_op)["__signature__"] = public_signature
    return apply_op


def _make_public_function(op: Op) -> Callable[..., Tensor]:
    if op.family is Family.REDUCTION:
        return _make_reduction(op)
    if op.family is Family.SLICEWISE:
        return _make_axis_function(op)
    parameters = get_forward_parameters(op)
    has_static_arguments = 0 < len(op.vjps) < len(parameters) or parameters[-1].default is not Parameter.empty
    if not op.is_elementwise or has_static_arguments or len(parameters) > 2:
        return _make_general_function(op, parameters)
    return fast_paths.make_unary_function(op) if len(parameters) == 1 else fast_paths.make_binary_function(op)


def publish_op(op: Op) -> None:
    """Publish `op` as `ag.name` and `Tensor.name`, and as `Tensor.name_` if it is elementwise."""
    if None in op.vjps:
        raise TypeError(
            f"public op {op.name} has None in its vjps; put the operands that have no VJP last, and omit their None"
        )
    definition = _make_public_function(op)
    definition.__name__ = definition.__qualname__ = op.name
    definition.__doc__ = op.doc
    if op.family in (Family.REDUCTION, Family.SLICEWISE):
        public(definition)
    else:
        function(method(definition))
    if op.is_elementwise:
        add_in_place_form(op.name, definition)


for _module in pkgutil.iter_modules(ops.__path__):
    import_module(f"{ops.__name__}.{_module.name}")
for _op in OPS.values():
    if _op.doc:
        publish_op(_op)
