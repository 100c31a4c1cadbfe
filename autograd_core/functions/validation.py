"""Validation of the integer, size and dim arguments that many functions share."""

import operator
from collections.abc import Sequence
from typing import Any

Dims = int | Sequence[int] | None


def to_integer(value: Any, name: str) -> int:
    """Return `value` as an int. `name` identifies the parameter in the error message."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}{_get_float_hint([value])}") from None


def _get_float_hint(values: Sequence[Any]) -> str:
    return ": divide with //, or use int()" if any(isinstance(value, float) for value in values) else ""


def normalize_dim(dim: int, ndim: int, name: str = "dim") -> int:
    """Return `dim` as a non-negative axis. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    axis_count = ndim or 1
    axis = dim if type(dim) is int else to_integer(dim, name)
    if not -axis_count <= axis < axis_count:
        raise IndexError(
            f"{name} {dim} is out of range for a {ndim}-d tensor: it must be from {-axis_count} to {axis_count - 1}"
        )
    return axis % axis_count


def normalize_new_dim(dim: int, ndim: int) -> int:
    """Return the non-negative axis of a new dim that is inserted at `dim` into a tensor with `ndim` dims."""
    axis = dim if type(dim) is int else to_integer(dim, "dim")
    if not -ndim - 1 <= axis <= ndim:
        raise IndexError(
            f"dim {dim} is out of range for a new dim in a {ndim}-d tensor: it must be from {-ndim - 1} to {ndim}"
        )
    return axis % (ndim + 1)


def normalize_dims(dims: Dims, ndim: int, name: str = "dim") -> tuple[int, ...]:
    """Return `dims` as sorted non-negative axes. None or an empty sequence selects every axis."""
    if type(dims) is int and -ndim <= dims < ndim:
        return (dims % ndim,)
    if dims is None:
        return tuple(range(ndim))
    dim_sequence = dims if type(dims) is tuple or isinstance(dims, Sequence) else [dims]
    axes = sorted([normalize_dim(dim, ndim) for dim in dim_sequence])
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}={dims} contains the same axis twice")
    return tuple(axes if axes and ndim else range(ndim))


def to_integers(arguments: tuple[Any, ...], name: str = "sizes and dims") -> tuple[int, ...]:
    """Return `arguments` as ints, whether passed as `f(2, 3)` or as `f((2, 3))`. `name` identifies the parameter."""
    if (
        len(arguments) == 1
        and type(arguments[0]) is not int
        and (type(arguments[0]) is tuple or isinstance(arguments[0], Sequence))
    ):
        arguments = tuple(arguments[0])
    try:
        return tuple(map(operator.index, arguments))
    except TypeError:
        actual = arguments[0] if len(arguments) == 1 else arguments
        raise TypeError(f"the values of {name} must be integers, not {actual!r}{_get_float_hint(arguments)}") from None
