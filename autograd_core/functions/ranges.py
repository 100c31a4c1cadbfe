"""Constructors of evenly spaced values, and of the indices of a triangle."""

from functools import lru_cache
from typing import Any

import numpy as np

from autograd_core import dtypes
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.dtypes import is_floating, is_signed_integer
from autograd_core.functions.creation import make_leaf, parse_shape, to_number
from autograd_core.functions.registry import function
from autograd_core.functions.validation import to_integer
from autograd_core.tensors import Tensor

ENDPOINT_TYPES: dict[str, Any] = {"f": float, "c": complex}  # by the kind of the result's dtype


@function
def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """Create the vector `start`, `start + step`, ... up to but excluding `end`.

    `arange(n)` starts from 0. The default dtype is int64 if all three arguments are integers.

    Example:
        >>> ag.arange(4)
        tensor([0, 1, 2, 3])
        >>> ag.arange(1, 2, 0.25)
        tensor([1.  , 1.25, 1.5 , 1.75])
    """
    bounds = [to_number(bound) for bound in ((0, start, step) if end is None else (start, end, step))]
    if step == 0:
        raise ValueError(f"arange: step must be nonzero, not {step}")
    values = np.arange(*bounds)
    if dtype is not None and is_floating(values.dtype) and is_signed_integer(dtypes.as_dtype(dtype)):
        values = int(bounds[0]) + np.arange(len(values)) * int(bounds[2])  # PyTorch truncates start and step
    dtype = dtypes.int64 if dtype is None and is_signed_integer(values.dtype) else dtypes.resolve_dtype(dtype)
    return make_leaf(values.astype(dtype, copy=False), requires_grad, device)


def _space_evenly(start: float, end: float, steps: int) -> np.ndarray:
    """Equivalent to `np.linspace`, with less overhead."""
    if steps < 0:
        raise ValueError(f"steps must be non-negative, got {steps}")
    values = np.arange(steps, dtype=complex if type(start) is complex else float)
    values *= (end - start) / max(steps - 1, 1)
    values += start
    if steps > 1:
        values[-1] = end
    return values


@function
def linspace(
    start: float, end: float, steps: int, *, dtype: Any = None, requires_grad: bool = False, device: Any = None
) -> Tensor:
    """Create a vector of `steps` evenly spaced values from `start` to `end`, both included.

    Example:
        >>> ag.linspace(0, 1, 5)
        tensor([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """
    dtype = dtypes.resolve_dtype(dtype)
    convert = ENDPOINT_TYPES.get(dtype.kind, int)
    values = _space_evenly(convert(start), convert(end), to_integer(steps, "steps"))
    return make_leaf(values.astype(dtype, copy=False), requires_grad, device)


@function
def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """Create a vector of `steps` powers of `base`, whose exponents are evenly spaced from `start` to `end`."""
    dtype = dtypes.resolve_dtype(dtype)
    convert = ENDPOINT_TYPES.get(dtype.kind, int)
    exponents = _space_evenly(convert(start), convert(end), to_integer(steps, "steps"))
    powers = IGNORE_FP_ERRORS.copy().run(lambda: np.power(float(base), exponents).astype(dtype, copy=False))
    return make_leaf(powers, requires_grad, device)


def _list_triangle_indices(row: int, col: int, offset: int, is_upper: bool, dtype: dtypes.DType) -> np.ndarray:
    edges = np.arange(offset + (not is_upper), offset + (not is_upper) + row).clip(0, col)
    counts, stops = (col - edges, col) if is_upper else (edges, edges)
    indices = np.array([np.arange(row), stops - counts.cumsum()], dtype).repeat(counts, 1)
    indices[1] += np.arange(indices.shape[1], dtype=dtype)
    return indices


_get_small_triangle_indices = lru_cache(maxsize=32)(_list_triangle_indices)


def _make_triangle_indices(row: int, col: int, offset: int, is_upper: bool, dtype: Any, device: Any) -> Tensor:
    row, col = parse_shape((row, col))
    arguments = row, col, offset, is_upper, dtypes.as_dtype(dtypes.int64 if dtype is None else dtype)
    indices = (
        _get_small_triangle_indices(*arguments).copy() if row * col <= 4096 else _list_triangle_indices(*arguments)
    )
    return make_leaf(indices, False, device)


@function
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the (2, n) indices of the elements that `tril(offset)` keeps in a `row` × `col` matrix."""
    return _make_triangle_indices(row, col, offset, False, dtype, device)


@function
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the (2, n) indices of the elements that `triu(offset)` keeps in a `row` × `col` matrix."""
    return _make_triangle_indices(row, col, offset, True, dtype, device)
