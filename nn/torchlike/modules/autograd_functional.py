"""`torch.autograd.functional`: derivatives of a function at given inputs, which are a tensor or a tuple of tensors."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import autograd_core as ag
from autograd_core.blocks import tree_map

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def _adapt_derivative(derivative: Function) -> Function:
    """Give `derivative` a function of one argument, and detach its result unless `create_graph` is true."""

    @wraps(derivative)
    def compute_derivative(func: Function, inputs: Any, *args: Any, **options: Any) -> Any:
        call_function = (lambda inputs: func(*inputs)) if isinstance(inputs, tuple) else func
        arguments = inspect.signature(derivative).bind(call_function, inputs, *args, **options).arguments
        if arguments.get("strict"):
            raise NotImplementedError(f"{derivative.__name__}: autograd-core does not implement strict=True")
        result = derivative(**arguments)
        return result if arguments.get("create_graph") else tree_map(ag.Tensor.detach, result)

    return compute_derivative


@_adapt_derivative
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    return ag.jacobian(func)(inputs)


@_adapt_derivative
def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    return ag.hessian(lambda x: func(x).reshape(()))(inputs)


@_adapt_derivative
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    output, compute_vjp = ag.vjp(func, inputs)
    return output, compute_vjp(_resolve_vector(v, output))[0]


@_adapt_derivative
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    return ag.jvp(func, (inputs,), (_resolve_vector(v, inputs),))


@_adapt_derivative
def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    return func(inputs), ag.hvp(lambda x: func(x).reshape(()), inputs, _resolve_vector(v, inputs))


vhp = hvp  # a Hessian is symmetric


def _resolve_vector(v: Any, like: Any) -> Any:
    if v is None and (isinstance(like, tuple) or like.numel() != 1):
        raise RuntimeError("v can be None only if it would be a single tensor with one element")
    return ag.ones_like(like) if v is None else v
