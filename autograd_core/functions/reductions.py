"""Reductions: sums, products, extrema and statistics."""

import builtins
import math
from typing import Any, NamedTuple

import numpy as np

from autograd_core.backends.dispatch import MIN_KERNEL_SIZE, opaque_call
from autograd_core.dtypes import is_complex, is_floating, is_inexact
from autograd_core.eager.conversion import VALUES_INDICES_MESSAGE
from autograd_core.eager.tensor_base import TensorWrapper
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.gather_scatter import gather_unchecked
from autograd_core.functions.generated import squeeze_axes
from autograd_core.functions.layers import can_use_eager_cpu_fused_op, is_by_hand
from autograd_core.functions.registry import compute_in_float32, public
from autograd_core.functions.validation import Dims, normalize_dim, normalize_dims
from autograd_core.op import Op, Tracer
from autograd_core.ops import reductions as ops
from autograd_core.ops import shapes
from autograd_core.ops.elementwise import root, scaled_square
from autograd_core.tensors import Tensor, apply


class _ValueIndexPair(NamedTuple):
    values: Tensor
    indices: Tensor


class ValuesAndIndices(_ValueIndexPair):
    """The named tuple `(values, indices)` that `max`, `min`, `sort`, `topk` and `median` return."""

    def _reject_arithmetic(self, other: Any) -> Any:
        raise TypeError(VALUES_INDICES_MESSAGE)

    __add__ = __mul__ = __rmul__ = _reject_arithmetic  # a tuple would concatenate or repeat

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ValuesAndIndices has no attribute {name!r}; {VALUES_INDICES_MESSAGE}")


def cast_to(x: Tensor, dtype: Any) -> Tensor:
    """Apply the optional `dtype` argument of a reduction."""
    return x if dtype is None else x.to(dtype)


@public
def sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the sum of the elements over `dim`, or of all elements.

    Args:
        dim: One dim or several. None reduces all of them.
        keepdim: Whether the reduced dims remain, with size 1.
        dtype: The dtype that `x` is converted to first, and that of the result.

    Example:
        >>> x = ag.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> x.sum()
        tensor(10.)
        >>> x.sum(1, keepdim=True)
        tensor([[3.],
                [7.]])
    """
    summed = apply(shapes.total, x if dtype is None else x.to(dtype), normalize_dims(dim, x.ndim), keepdim)
    return summed if dtype is None else summed.to(dtype)


@public
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the mean of the elements over `dim`, or of all elements.

    The arguments are those of `sum`. Integers and booleans are promoted to the default floating-point dtype.

    Example:
        >>> ag.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(0)
        tensor([2., 3.])
    """
    return _compute_mean(as_floats(cast_to(x, dtype)), normalize_dims(dim, x.ndim), keepdim)


@compute_in_float32
def _compute_mean(x: Tensor, axes: shapes.Axes, keepdim: bool) -> Tensor:
    return apply(shapes.reduce_mean, x, axes, keepdim)


@opaque_call
def _is_safe_to_divide(products: np.ndarray) -> bool:
    magnitudes = np.abs(products)
    return bool(np.finfo(magnitudes.dtype).tiny < magnitudes.min() <= magnitudes.max() < np.inf)


def try_product_op(op: Op, x: Tensor, axes: Any) -> Tensor | None:
    """Apply a product op whose VJP divides the result by each factor.

    Return None if the op does not support `x`, or if a zero, underflow or overflow would make that VJP wrong.
    """
    # A compiled program must synchronize for the check, which is worthwhile only for a large array.
    is_eligible = type(x._value) is np.ndarray or (isinstance(x._value, Tracer) and x.numel() >= MIN_KERNEL_SIZE)
    if not is_eligible or x.is_cuda or not is_floating(x.dtype) or not x.numel():
        return None
    out = apply(op, x, axes)
    return out if not out.requires_grad or _is_safe_to_divide(out._value) else None


@public
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the product of the elements over `dim`, or of all elements.

    The gradient is exact even if some elements are zero.

    Example:
        >>> ag.tensor([2.0, 3.0, 4.0]).prod()
        tensor(24.)
    """
    if dtype is not None:
        return prod(x.to(dtype), dim, keepdim).to(dtype)
    axes = normalize_dims(dim, x.ndim)
    if (result := try_product_op(ops.prod, x, axes)) is not None:
        return result if keepdim else squeeze_axes(result, axes)
    # A tree reduction needs no division, so derivatives of every order are correct at zeros.
    factors = x.reshape(x.numel()) if dim is None or not axes else x.movedim(dim, 0)
    factors = factors if is_inexact(x.dtype) else factors.long()
    if len(factors) == 0:
        factors = factors.sum(0, keepdim=True) + 1
    unpaired = []
    while (count := len(factors)) > 1:
        unpaired += [factors[-1]] if count % 2 else []
        factors = factors[: count // 2] * factors[count // 2 : count // 2 * 2]
    product = math.prod(unpaired, start=factors[0].clone())
    return product.reshape(shapes.compute_keepdims_shape(x.shape, axes)) if keepdim else product


def can_fuse_squares(x: Tensor) -> bool:
    return can_use_eager_cpu_fused_op(x) and x.dtype.char in "fd" and not is_by_hand(x)


@public
@compute_in_float32
def var(
    x: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """Return the variance over `dim`, or of all elements.

    The sum of squared deviations from the mean is divided by n - `correction`, where n is the number of elements
    reduced. `correction` defaults to 1, or to 0 if `unbiased` is false.

    Example:
        >>> x = ag.tensor([1.0, 3.0])
        >>> x.var().item(), x.var(unbiased=False).item()
        (2.0, 1.0)
    """
    if isinstance(dim, bool):  # PyTorch's `var(False)`
        return var(x, None, dim, keepdim, correction=correction)
    axes = normalize_dims(dim, x.ndim)
    count = shapes.count_reduced_elements(x.shape, axes)
    degrees_of_freedom = builtins.max(count - (int(unbiased) if correction is None else correction), 0)
    if degrees_of_freedom > 1 and can_fuse_squares(x):
        return apply(ops.sum_squares, x, axes, keepdim, 1 / degrees_of_freedom, True)
    deviations = x - _compute_mean(as_floats(x), axes, True)
    deviations = deviations.abs() if is_complex(x.dtype) else deviations
    if degrees_of_freedom > 1:  # the sum of the squares could overflow where their mean does not
        return apply(shapes.total, apply(scaled_square, deviations, 1 / degrees_of_freedom), axes, keepdim)
    return apply(shapes.total, deviations.square(), axes, keepdim) / degrees_of_freedom


@public
@compute_in_float32
def std(
    x: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """Return the standard deviation, which is the square root of `var` with the same arguments.

    Example:
        >>> ag.tensor([1.0, 3.0, 5.0]).std()
        tensor(2.)
    """
    return apply(root, var(x, dim, unbiased, keepdim, correction=correction))


def validate_nonempty(name: str, x: Tensor, dim: Dims) -> None:
    if 0 in x.shape and shapes.count_reduced_elements(x.shape, normalize_dims(dim, x.ndim)) == 0:
        raise ShapeError(f"{name}: cannot reduce an empty tensor of shape {x.shape} along dim={dim}")


def _find_extremum_index(name: str, op: Op, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    validate_nonempty(name, x, dim)
    return apply(op, x, normalize_dim(dim, x.ndim) if dim is not None and x.shape else None, keepdim)


@public
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first maximum along `dim`, or in the flattened tensor.

    Example:
        >>> logits = ag.tensor([[0.1, 2.0, 0.3], [1.5, 0.2, 0.4]])
        >>> logits.argmax(1)
        tensor([1, 0])
    """
    return _find_extremum_index("argmax", ops.argmax, x, dim, keepdim)


@public
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first minimum along `dim`, or in the flattened tensor."""
    return _find_extremum_index("argmin", ops.argmin, x, dim, keepdim)


def pair_with_values(x: Tensor, dim: int, indices: Tensor) -> ValuesAndIndices:
    """Return `indices` together with the elements of `x` that they select along `dim`."""
    return ValuesAndIndices(gather_unchecked(x, normalize_dim(dim, x.ndim), indices) if x.shape else x.clone(), indices)


@public
def max(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Return the largest element, or the `(values, indices)` of the maxima along `dim`.

    If `dim` is a tensor, return the elementwise `maximum` of the two. Along a dim, the first of several tied elements
    receives the whole gradient; without `dim`, they share it equally.

    Example:
        >>> x = ag.tensor([[1.0, 5.0], [7.0, 3.0]])
        >>> x.max()
        tensor(7.)
        >>> values, indices = x.max(1)
        >>> values, indices
        (tensor([5., 7.]), tensor([1, 0]))
    """
    if isinstance(dim, Tensor | TensorWrapper):
        return x.maximum(dim)
    if dim is None:
        return x.amax(None, keepdim)
    return pair_with_values(x, dim, _find_extremum_index("max", ops.argmax, x, dim, keepdim))


@public
def min(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Return the smallest element, or the `(values, indices)` of the minima along `dim`.

    If `dim` is a tensor, return the elementwise `minimum` of the two. Ties are treated as in `max`.

    Example:
        >>> ag.tensor([[1.0, 5.0], [7.0, 3.0]]).min(0).values
        tensor([1., 3.])
    """
    if isinstance(dim, Tensor | TensorWrapper):
        return x.minimum(dim)
    if dim is None:
        return x.amin(None, keepdim)
    return pair_with_values(x, dim, _find_extremum_index("min", ops.argmin, x, dim, keepdim))


def _normalize_logical_dims(x: Tensor, dim: Dims) -> shapes.Axes:
    """Like `normalize_dims`, but an empty sequence selects no axis, as in PyTorch's `all` and `any`."""
    return () if isinstance(dim, tuple | list) and not dim else normalize_dims(dim, x.ndim)


@public
def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether every element is nonzero, over `dim` or over the whole tensor."""
    return apply(ops.all_true, x, _normalize_logical_dims(x, dim), keepdim)


@public
def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether at least one element is nonzero, over `dim` or over the whole tensor."""
    return apply(ops.any_true, x, _normalize_logical_dims(x, dim), keepdim)


class Histogram(NamedTuple):
    """The named tuple `(hist, bin_edges)` that `histogram` returns."""

    hist: Tensor
    bin_edges: Tensor


@public
def histogram(x: Tensor, bins: Any = 100, *, range: Any = None, weight: Any = None, density: bool = False) -> Histogram:
    """Count the elements in each bin, and return `(hist, bin_edges)`, which have no gradient.

    Args:
        bins: The number of bins of equal width, or their edges.
        range: The (lower, upper) limits of the bins. Defaults to the minimum and maximum of `x`.
        weight: What each element contributes to its bin, instead of 1.
        density: Whether to normalize the result so that it integrates to 1.
    """
    if x.is_complex():
        raise TypeError(f"histogram: x must be real, got dtype={x.dtype}")
    bins, weight = (value._copy_array() if isinstance(value, Tensor) else value for value in (bins, weight))
    arrays = np.histogram(x._copy_array(), bins, range, density, weight)  # type: ignore[call-overload]
    return Histogram(*(Tensor(array, dtype=as_floats(x).dtype, device=x.device) for array in arrays))
