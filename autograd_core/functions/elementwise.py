"""Python's operators, and the elementwise functions that have more parameters than their op."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.backends.dispatch import can_use_cpu_kernel
from autograd_core.dtypes import is_boolean, is_floating
from autograd_core.eager import fast_paths
from autograd_core.functions import generated  # noqa: F401 (registers the functions that this module extends)
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.registry import FUNCTIONS, attach_member, function, method, public
from autograd_core.op import OPS
from autograd_core.ops import activations
from autograd_core.ops import elementwise as ops
from autograd_core.ops.operators import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, UNARY_OPERATORS
from autograd_core.tensors import Tensor, apply, as_operand, as_tensor


def _make_operator(name: str) -> Callable[[Any, Any], Tensor]:
    return fast_paths.make_binary_function(OPS[name], is_operator=True)


def _make_reflected_operator(forward: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    def apply_reflected(x: Tensor, other: Any) -> Tensor:
        return forward(other, x)

    return apply_reflected


def _make_equality_operator(compare: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    def compare_operands(x: Tensor, other: Any) -> Tensor:
        return NotImplemented if other is None or isinstance(other, str) else compare(x, other)

    return compare_operands


for _operator, (_, _name) in ARITHMETIC_OPERATORS.items():
    attach_member(f"__{_operator}__", _make_operator(_name))
    attach_member(f"__r{_operator}__", _make_reflected_operator(FUNCTIONS[_name]))
    attach_member(f"__i{_operator}__", getattr(Tensor, f"{_name}_"))
for _operator, (_, _name) in COMPARISON_OPERATORS.items():
    _compare = _make_operator(_name)
    attach_member(f"__{_operator}__", _make_equality_operator(_compare) if _name in ("eq", "ne") else _compare)
for _operator, (_, _name) in UNARY_OPERATORS.items():
    attach_member(f"__{_operator}__", FUNCTIONS[_name])
for _operator, _name in (("lshift", "bitwise_left_shift"), ("rshift", "bitwise_right_shift")):
    attach_member(f"__{_operator}__", _make_operator(_name))
    attach_member(f"__r{_operator}__", _make_reflected_operator(FUNCTIONS[_name]))
    attach_member(f"__i{_operator}__", getattr(Tensor, f"{_name}_"))


@method
def __pos__(x: Tensor) -> Tensor:
    return x


def scale_operand(x: Any, factor: Any) -> Any:
    """Return `factor * x`, without recording an op for the default factor of 1."""
    return x if type(factor) is int and factor == 1 else factor * as_operand(x)


def _can_fuse_scaling(x: Any, other: Any, alpha: Any) -> bool:
    """Whether `x` and `other` are large float tensors of one shape, for which one fused op saves a pass over memory."""
    are_tensors = type(alpha) is float and isinstance(x, Tensor) and isinstance(other, Tensor)
    return are_tensors and x.shape == other.shape and all(can_use_cpu_kernel((t._value,)) for t in (x, other))


@public
def add(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Return `x + alpha * other`, with broadcasting.

    Example:
        >>> ag.add(ag.tensor([1.0, 2.0]), ag.tensor([10.0, 20.0]), alpha=2)
        tensor([21., 42.])
    """
    if _can_fuse_scaling(x, other, alpha):
        return apply(ops.multiply_add, x, other, alpha)
    return x + scale_operand(other, alpha)


@public
def sub(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Return `x - alpha * other`, with broadcasting."""
    if _can_fuse_scaling(x, other, alpha):
        return apply(ops.multiply_add, x, other, -alpha)
    return x - scale_operand(other, alpha)


@public
def div(x: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """Return `x / other`, with broadcasting and optional rounding.

    Args:
        rounding_mode: None for true division, "floor" to round down, or "trunc" to round toward zero.

    Example:
        >>> ag.div(ag.tensor([7, -7]), 2, rounding_mode="floor")
        tensor([ 3, -4])
    """
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode == "trunc" and (x.is_floating_point() or as_tensor(other).is_floating_point()):
        return (x / other).trunc()
    if rounding_mode == "trunc":  # a float quotient would round large integers
        rounded = abs(x) // abs(other)
        return where((x < 0) != (as_operand(other) < 0), -rounded, rounded)
    return x / other if rounding_mode is None else x // other


_round_to_integer = FUNCTIONS["round"]


@public
def round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """Round each element to `decimals` decimal places, with ties going to the even digit.

    Example:
        >>> ag.tensor([0.5, 1.5, 2.6]).round()
        tensor([0., 2., 3.])
    """
    return _round_to_integer(x * 10.0**decimals) / 10.0**decimals if decimals else _round_to_integer(x)


@public
def addcmul(x: Tensor, first: Any, second: Any, *, value: float = 1) -> Tensor:
    """Return `x + value * first * second`, with broadcasting."""
    return apply(ops.multiply_add, x, scale_operand(as_tensor(first), value), as_operand(second))


@public
def addcdiv(x: Tensor, first: Any, second: Any, *, value: float = 1) -> Tensor:
    """Return `x + value * first / second`, with broadcasting."""
    return x + value * as_tensor(first) / second


@public
def xlogy(x: Tensor, other: Any) -> Tensor:
    """Return `x * log(other)`, defined as 0 where `x` is 0."""
    other = as_operand(other)
    return x * apply(ops.log, where((x == 0) & ((other <= 0) | (other == math.inf)), 1, other))


_compute_logit = FUNCTIONS["logit"]


@public
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """Return log(x / (1 - x)), the inverse of the sigmoid, after clamping `x` to [eps, 1 - eps] if `eps` is given."""
    if eps is not None and eps > 0.5:
        raise ValueError(f"logit: eps must be at most 0.5, got {eps}")
    return _compute_logit(x if eps is None else clamp(x, eps, 1 - eps))


@public
def nan_to_num(x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN with `nan`, and the infinities with `posinf` and `neginf`.

    `posinf` and `neginf` default to the largest and the smallest finite value of the dtype.
    """
    if x.is_complex():
        return FUNCTIONS["complex"](*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if not is_floating(x.dtype):
        return x.clone()
    replacements = np.nan_to_num(np.array([np.nan, np.inf, -np.inf], x.dtype), True, nan, posinf, neginf).tolist()
    return apply(activations.nan_to_num, x, *replacements)


@public
def isclose(x: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Return a boolean tensor that is true where `abs(x - other) <= atol + rtol * abs(other)`."""
    return as_tensor(np.isclose(x._value, as_tensor(other)._value, rtol, atol, equal_nan))


@function
def where(condition: Any, x: Any = None, other: Any = None) -> Any:
    """Select elements from `x` where `condition` is true, and from `other` elsewhere.

    The unselected branch contributes nothing to any gradient, even if it is NaN. With only `condition`, return
    `nonzero(condition, as_tuple=True)`.

    Example:
        >>> x = ag.tensor([-1.0, 2.0, -3.0])
        >>> ag.where(x > 0, x, 0.1 * x)
        tensor([-0.1,  2. , -0.3])
    """
    condition = as_tensor(condition)
    if x is None or other is None:
        if x is other:
            return FUNCTIONS["nonzero"](condition, as_tuple=True)
        raise TypeError(f"where: {'x' if x is None else 'other'} is missing or None; pass both x and other, or neither")
    if not is_boolean(condition.dtype):
        raise TypeError(f"where: condition must be boolean, not {condition.dtype}; use a comparison, such as x > 0")
    return apply(ops.where, condition, as_operand(x), as_operand(other))


def _call_where(x: Tensor, condition: Any, other: Any) -> Tensor:
    """Select elements from `x` where `condition` is true, and from `other` elsewhere."""
    return where(condition, x, other)


attach_member("where", _call_where)


@public
def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """Return a copy of `x` with `value` wherever the boolean `mask` is true.

    Example:
        >>> ag.ones(3).masked_fill(ag.tensor([False, True, False]), -ag.inf)
        tensor([  1., -inf,   1.])
    """
    try:
        return where(mask, value, x).to(x.dtype)
    except TypeError:
        if value is None:
            raise TypeError("masked_fill: value must be a number or a tensor, not None") from None
        if not is_boolean(dtype := as_tensor(mask).dtype):
            raise TypeError(
                f"masked_fill: mask must be boolean, not {dtype}; use a comparison, such as mask != 0"
            ) from None
        raise


@public
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Limit each element to the interval [`min`, `max`], where one of the bounds may be None.

    Example:
        >>> ag.tensor([-2.0, 0.5, 3.0]).clamp(0, 1)
        tensor([0. , 0.5, 1. ])
    """
    if min is None and max is None:
        raise ValueError("clamp: min and max are both None; pass min, max or both")
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


for _function in (add, sub, div, round, addcmul, addcdiv, xlogy, logit, nan_to_num, masked_fill, clamp):
    add_in_place_form(_function.__name__, _function)
attach_member("clip", FUNCTIONS.setdefault("clip", clamp))
add_in_place_form("clip", clamp)


@public
def allclose(x: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether `abs(x - other) <= atol + rtol * abs(other)` holds for every element.

    Example:
        >>> ag.allclose(ag.tensor([0.1]) + 0.2, ag.tensor([0.3]))
        True
    """
    return bool(isclose(x, other, rtol, atol, equal_nan).all())


@public
def equal(x: Tensor, other: Any) -> bool:
    """Return whether `x` and `other` have the same shape and the same elements."""
    return bool(np.array_equal(x._value, as_tensor(other)._value))


@function
def gelu(x: Any, approximate: str = "none") -> Tensor:
    """Apply the Gaussian error linear unit x·Φ(x), where Φ is the standard normal distribution function.

    Args:
        approximate: "none" for the exact Φ, or "tanh" for the approximation that GPT-2 uses.
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return apply(activations.gelu if approximate == "none" else activations.gelu_tanh, as_tensor(x))
