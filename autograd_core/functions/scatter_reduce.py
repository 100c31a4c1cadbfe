"""Scatters that combine the values at a repeated index by their mean, product, maximum or minimum."""

from typing import Any

import numpy as np

from autograd_core.dtypes import is_boolean, is_floating
from autograd_core.functions.creation import ones_like
from autograd_core.functions.gather_scatter import add_at_index, prepare_scatter
from autograd_core.functions.inplace import add_in_place_form
from autograd_core.functions.registry import public
from autograd_core.modes import is_grad_enabled
from autograd_core.ops import indexing as ops
from autograd_core.tensors import Tensor, apply, as_tensor

COMBINE_BY_NAME = {"sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _get_identity(reduce: str, dtype: np.dtype[Any]) -> Any:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if is_boolean(dtype):
        return reduce == "amin"
    low, high = (-np.inf, np.inf) if is_floating(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if reduce == "amax" else high


@public
def scatter_reduce(x: Tensor, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> Tensor:
    """Return a copy of `x` into which `src` is reduced at `index` along `dim`, with the indexing of `scatter`.

    Args:
        reduce: "sum", "mean", "amax", "amin", or "prod", which has no gradient. Tied extrema share the gradient.
        include_self: Whether the element of `x` takes part in the reduction at an index that is written.

    Example:
        >>> ag.zeros(2).scatter_reduce(0, ag.tensor([0, 0, 1]), ag.tensor([1.0, 5.0, 2.0]), "amax")
        tensor([5., 2.])
    """
    if reduce not in COMBINE_BY_NAME:
        raise ValueError(f"scatter_reduce: reduce must be one of {[*COMBINE_BY_NAME]}, not {reduce!r}")
    target, grid, values = prepare_scatter("scatter_reduce", x, dim, index, as_tensor(src))
    if not include_self:
        target = apply(ops.setitem, target, _get_identity(reduce, x.dtype), grid)
    if reduce in ("sum", "mean"):
        out = add_at_index("scatter_reduce", target, grid, values)
    elif reduce == "prod" and is_grad_enabled() and (x.requires_grad or values.requires_grad):
        raise NotImplementedError("scatter_reduce: reduce='prod' has no gradient; sum the logarithms, or detach()")
    else:
        out = apply(ops.index_combine, target, values.to(x), grid, COMBINE_BY_NAME[reduce])
    if reduce == "mean":
        counts = apply(ops.scatter_add, ones_like(values).to(x), grid, target.shape)
        divisors = counts + 1 if include_self else counts.clamp_min(1)
        out = out / divisors if is_floating(x.dtype) else out // divisors
    return out if x.shape else out.reshape(())


add_in_place_form("scatter_reduce", scatter_reduce)
