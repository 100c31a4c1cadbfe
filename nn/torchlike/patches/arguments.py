"""PyTorch's keywords: other names for our parameters, performance hints, `out=`, and the legacy reduction arguments."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any

import autograd_core as ag
from nn.torchlike.modules.layers import resolve_reduction
from nn.torchlike.modules.root import strided
from nn.torchlike.namespaces import get_namespace

Function = Callable[..., Any]

ADAPTED_MODULES = ("", ".autograd", ".func", ".linalg", ".nn", ".nn.functional", ".nn.init", ".nn.utils", ".optim",
                   ".optim.lr_scheduler", ".special")  # fmt: skip
# These cannot change a result, whatever their value.
HINTS = frozenset({
    "capturable", "chunk_size", "cudnn_enable", "cudnn_enabled",
    "driver", "enable_nested_tensor", "fast_mode", "foreach", "fused", "mask_check",
    "memory_format", "non_blocking", "only_inputs", "pin_memory", "sparse_grad", "verbose",
})  # fmt: skip
# These are accepted only with the value that describes what we do.
FIXED_ARGUMENTS = {
    "differentiable": False, "has_aux": False, "is_grads_batched": False, "layout": strided, "left": True,
    "materialize_grads": False, "out": None, "strict": False, "tie_weights": True,
}  # fmt: skip
FIRST_PARAMETER_NAMES = ("input", "A", "func", "obj", "tensor", "tensors", "a", "new_state")
# PyTorch's keyword -> the names that the parameter may have here.
RENAMED_PARAMETERS = {
    "B": ("b",), "b": ("other",), "sections": ("indices_or_sections",), "split_sizes": ("split_size_or_sections",),
    "exponent": ("other",), "from": ("a",), "mat2": ("other",), "max": ("other",), "min": ("other",),
    "parameter_and_buffer_dicts": ("tensors",), "size": ("shape", "sizes"), "split_size": ("split_size_or_sections",),
    "src": ("source",), "tensor": ("other",), "tensor1": ("first",), "tensor2": ("second",), "to": ("b",),
    "vec": ("other",), "vec2": ("other",), "axis0": ("dim0",), "axis1": ("dim1",),
}  # fmt: skip
ADAPTED_METHODS = (
    "addcdiv addcdiv_ addcmul addcmul_ bmm broadcast_to clamp_max clamp_min copy_ dot expand mm mv new_empty new_full "
    "new_ones new_zeros outer pow pow_ split uniform_ view"
)


@cache
def _get_parameters(function: Function) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function`. An in-place method that forwards them has those of the out-of-place one."""
    parameters = dict(inspect.signature(function).parameters)
    if "kwargs" in parameters and function.__name__.endswith("_") and hasattr(ag, function.__name__[:-1]):
        return _get_parameters(getattr(ag, function.__name__[:-1]))
    return parameters


def translate_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Return `args` and `kwargs` in the terms of `function`. An unknown keyword is kept, for `function` to reject."""
    parameters = _get_parameters(function)
    translated = {name: value for name, value in kwargs.items() if name in parameters}
    for name, value in kwargs.items():
        if name in parameters or name in HINTS or (name in FIXED_ARGUMENTS and value is FIXED_ARGUMENTS[name]):
            continue
        if name in FIRST_PARAMETER_NAMES and not args:
            args = (value,)
        elif name in ("size_average", "reduce") and "reduction" in parameters:
            legacy_arguments = kwargs.get("size_average"), kwargs.get("reduce")
            translated["reduction"] = resolve_reduction(*legacy_arguments, kwargs.get("reduction", "mean"))
        else:
            own_name = next((own for own in RENAMED_PARAMETERS.get(name, ()) if own in parameters), name)
            if own_name in parameters and parameters[own_name].kind is inspect.Parameter.VAR_POSITIONAL:
                args = (*args, value)
            else:
                translated[name if own_name in translated else own_name] = value
    return args, translated


def _write_output(result: Any, out: Any) -> Any:
    """Copy `result` into `out`, a tensor or a tuple of them. As in PyTorch, a tensor of another shape is resized."""
    for source, target in zip(result, out) if isinstance(out, tuple | list) else [(result, out)]:
        if source.requires_grad:
            raise RuntimeError("out= does not support automatic differentiation, but an operand requires grad")
        if source.is_floating_point() and not target.is_floating_point():
            raise RuntimeError(f"a result of dtype {source.dtype} cannot be written to out of dtype {target.dtype}")
        if target.shape != source.shape:
            target.data = target.new_empty(source.shape)
        target.copy_(source)
    return out


def adapt_arguments(function: Function) -> Function:
    """Wrap `function` to accept PyTorch's keywords."""

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        if kwargs.keys() <= _get_parameters(function).keys():
            return function(*args, **kwargs)
        out = None if "out" in _get_parameters(function) else kwargs.pop("out", None)
        args, kwargs = translate_arguments(function, args, kwargs)
        return function(*args, **kwargs) if out is None else _write_output(function(*args, **kwargs), out)

    return call_function


def patch_arguments() -> None:
    for path in ADAPTED_MODULES:
        namespace = get_namespace(f"torch{path}")
        for name in namespace.__all__:
            member = getattr(namespace, name)
            if isinstance(member, FunctionType):
                setattr(namespace, name, adapt_arguments(member))
            elif isinstance(member, type) and (path.startswith(".optim") or name.endswith(("Loss", "Encoder"))):
                member.__init__ = adapt_arguments(member.__init__)  # type: ignore[misc]
    for name in ADAPTED_METHODS.split():
        setattr(ag.Tensor, name, adapt_arguments(getattr(ag.Tensor, name)))
