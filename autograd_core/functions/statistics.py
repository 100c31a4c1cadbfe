"""Statistics that are composed from the reductions."""

import math
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.dispatch import MIN_KERNEL_SIZE
from autograd_core.dtypes import is_floating
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.reductions import cast_to
from autograd_core.functions.registry import function, public
from autograd_core.functions.validation import Dims
from autograd_core.ops.activations import nan_to_num
from autograd_core.tensors import Tensor, apply, as_tensor, wrap_value


class MinimumAndMaximum(NamedTuple):
    """The named tuple `(min, max)` that `aminmax` returns."""

    min: Tensor
    max: Tensor


@public
def aminmax(x: Tensor, *, dim: Dims = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """Return the named tuple `(min, max)` over `dim`, or of all elements."""
    return MinimumAndMaximum(x.amin(dim, keepdim), x.amax(dim, keepdim))


@function
def var_mean(
    input: Any, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """Return the variance and the mean, with the arguments of `var`."""
    x = as_tensor(input)
    return x.var(dim, unbiased, keepdim, correction=correction), x.mean(None if type(dim) is bool else dim, keepdim)


@function
def std_mean(
    input: Any, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean, with the arguments of `std`."""
    x = as_tensor(input)
    return x.std(dim, unbiased, keepdim, correction=correction), x.mean(None if type(dim) is bool else dim, keepdim)


@public
def count_nonzero(x: Tensor, dim: Dims = None) -> Tensor:
    """Return the number of nonzero elements over `dim`, or in the whole tensor."""
    if dim is None and type(x._value) is np.ndarray and x.numel() < MIN_KERNEL_SIZE:
        return wrap_value(np.int64(np.count_nonzero(x._value)))
    return (x != 0).sum(dim)


@public
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the sum of the elements that are not NaN, with the arguments of `sum`."""
    terms = apply(nan_to_num, x, 0.0, math.inf, -math.inf) if is_floating(x.dtype) else x
    return terms.sum(dim, keepdim, dtype=dtype)


@public
def nanmean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the mean of the elements that are not NaN, with the arguments of `mean`."""
    x = as_floats(cast_to(x, dtype))
    return nansum(x, dim, keepdim) / (x == x).sum(dim, keepdim)


@public
def cov(x: Tensor, *, correction: float = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    """Return the covariance matrix of the variables in the rows of `x`, whose columns are observations.

    Args:
        correction: The number that is subtracted from the count of observations, as in `var`.
        fweights: How often each observation occurred.
        aweights: The relative importance of each observation.
    """
    if x.ndim > 2:
        raise ShapeError(f"cov: x must have at most 2 dims, not shape {x.shape}")
    rows, weights = as_floats(x if x.ndim == 2 else x.reshape(1, x.numel())), None
    for name, factors in (("fweights", fweights), ("aweights", aweights)):
        if factors is not None:
            factors = as_tensor(factors).to(rows.real.dtype)
            if factors.ndim > 1 or factors.numel() != rows.shape[1] or (factors < 0).any():
                raise ValueError(f"cov: {name} must be {rows.shape[1]} non-negative numbers, got {factors.detach()}")
            weights = factors if weights is None else weights * factors
    if weights is None:
        deviations = rows - rows.mean(1, keepdim=True)
        covariance = deviations @ deviations.conj().T / max(rows.shape[1] - correction, 0)
    else:
        total = weights.sum()
        deviations = rows - (rows * weights).sum(1, keepdim=True) / total
        divisor = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
        covariance = deviations @ (deviations * weights).conj().T / divisor.clamp(min=0)
    return covariance.squeeze() if len(rows) == 1 else covariance


@public
def corrcoef(x: Tensor) -> Tensor:
    """Return the Pearson correlation matrix of the variables in the rows of `x`."""
    covariance = cov(x)
    if not covariance.shape:
        return covariance / covariance
    scales = covariance.diagonal().real.rsqrt()
    correlation = covariance * scales * scales[:, None]
    return correlation if x.is_complex() else correlation.clamp(-1, 1)
