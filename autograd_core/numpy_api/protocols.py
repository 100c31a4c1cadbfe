"""NumPy's dispatch protocols for Tensors: `np.sum(np.sin(t) ** 2)` keeps NumPy's semantics and is differentiable."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import ARRAYS
from autograd_core.dtypes import boolean, int64
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.functions.elementwise import where as select
from autograd_core.functions.inplace import assign_result
from autograd_core.functions.registry import FUNCTIONS, method
from autograd_core.modes import is_grad_enabled
from autograd_core.op import Tracer
from autograd_core.tensors import Tensor, as_operand, as_tensor, is_foreign_array

# A literal needs this annotation, or mypy takes minutes to join the overloads of NumPy's functions.
FunctionTable = dict[Callable[..., Any], Callable[..., Any]]

# numpy_api/functions/ populates these three tables. Ufuncs are looked up by name, so that SciPy need not be imported.
ARRAY_FUNCTIONS: FunctionTable = {}
UFUNCS: dict[str, Callable[..., Tensor]] = {}  # those that are not simply the `ag` function of the same name
UFUNC_METHODS: dict[tuple[str, str], Callable[..., Any]] = {}


class UnsupportedArgumentError(TypeError):
    """An implementation lacks a case that NumPy has. NumPy then computes it, if that drops no gradient."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(", ".join(f"{name}={value!r}" for name, value in arguments.items()))


@cache
def find_function(ufunc_name: str) -> Callable[..., Tensor] | None:
    """Return the Tensor function that implements the ufunc, or None if there is none."""
    return UFUNCS.get(ufunc_name) or FUNCTIONS.get(ufunc_name)


@cache
def _is_float_ufunc(ufunc: np.ufunc) -> bool:
    """Whether `ufunc` returns floats for integer operands."""
    try:
        return ufunc.resolve_dtypes((*[int64] * ufunc.nin, *[None] * ufunc.nout))[-1].kind == "f"
    except TypeError:  # it has no loop for integers
        return False


def _call_as_ufunc(ufunc: np.ufunc, function: Callable[..., Tensor], inputs: Any, **options: Any) -> Tensor:
    """Call `function` with the ufunc's type promotion: integers that become floats become float64."""
    operands = list(map(as_operand, inputs))
    has_only_integers = all(x.dtype.kind in "biu" for x in operands if isinstance(x, Tensor))
    if has_only_integers and (not {float, complex}.isdisjoint(map(type, operands)) or _is_float_ufunc(ufunc)):
        operands = [x.double() if isinstance(x, Tensor) else x for x in operands]
    return function(*operands, **options)


def select_results(result: Tensor, out: Tensor | None, where: Any) -> Tensor:
    """Apply a ufunc's `where` argument. NumPy leaves the other elements uninitialized if there is no `out`."""
    if where is True:
        return result
    return select(to_mask(where), result, result.new_zeros(()) if out is None else out)


def to_mask(where: Any) -> Tensor:
    if (mask := as_tensor(where)).dtype != boolean:
        raise TypeError(f"where must be boolean, got dtype={mask.dtype}")
    return mask


@method
def __array_ufunc__(x: Tensor, ufunc: np.ufunc, method_name: str, *inputs: Any, **options: Any) -> Any:
    if any(map(is_foreign_array, (*inputs, *options.get("out", ())))):
        return NotImplemented
    name, (out, *_) = ufunc.__name__, options.get("out", (None,))
    function = find_function(name)
    description = name if method_name == "__call__" else f"{name}.{method_name}"
    if function is not None and method_name in ("__call__", "outer") and (out is None or isinstance(out, Tensor)):
        axis_option = {"axis": options["axis"]} if name == "vecdot" and "axis" in options else {}
        if options.keys() <= {"out", "where", *axis_option}:
            if method_name == "outer":
                left, right = map(as_tensor, inputs)
                inputs = left.reshape(left.shape + (1,) * right.ndim), right
            result = _call_as_ufunc(ufunc, function, inputs, **axis_option)
            result = select_results(result, out, options.get("where", True))
            return result if out is None else assign_result(out, result.expand(out.shape), f"np.{name}")
    if (name, method_name) in UFUNC_METHODS and out is None:
        return UFUNC_METHODS[name, method_name](*inputs, **options)
    if out is not None and function is not None and not isinstance(out, Tensor):
        description += " into an existing array, as in `array += tensor`,"
    elif options:
        description += f" with {', '.join(options)}="
    return _call_without_gradients(description, getattr(ufunc, method_name), inputs, options)


@method
def __array_function__(x: Tensor, function: Any, types: Any, args: Any, options: Any) -> Any:
    for cls in types:
        if not issubclass(cls, (Tracer, *ARRAYS)):
            return NotImplemented
    if function not in ARRAY_FUNCTIONS:
        return _call_without_gradients(_get_qualified_name(function), function, args, options)
    if "out" in options and options["out"] is None:
        options = {name: value for name, value in options.items() if name != "out"}
    try:
        return ARRAY_FUNCTIONS[function](*args, **options)
    except UnsupportedArgumentError as error:
        unsupported = f" with {error}"
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        unsupported = f", which {str(error).partition('() ')[2]},"  # the arguments did not match the signature
    return _call_without_gradients(_get_qualified_name(function) + unsupported, function, args, options)


def _get_qualified_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def _call_without_gradients(name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """Call NumPy's own `function` on copies of the Tensors' data. Raise TypeError if that would drop a gradient."""

    def unwrap_tensors(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(unwrap_tensors, value))
        if not isinstance(value, Tensor):
            return value
        if type(value) is BatchedTensor or (value.requires_grad and is_grad_enabled()):
            if type(value) is BatchedTensor:
                raise TypeError(
                    f"np.{name} cannot be differentiated or batched by vmap: use ag functions, or loop over the samples"
                )
            raise TypeError(
                f"np.{name} cannot be differentiated, but an argument of shape {value.shape} has requires_grad=True. "
                "If no gradient is needed, pass tensor.detach() instead"
            )
        array = value._copy_array()
        array.flags.writeable = False  # a write to the copy would be lost
        return array

    if function.__name__ == "at" and isinstance(args[0], Tensor):  # `at` ignores the writeable flag
        raise TypeError(f"np.{name} cannot write to a Tensor: use index_add_ or scatter_add_")
    return function(*unwrap_tensors(args), **{key: unwrap_tensors(value) for key, value in options.items()})
