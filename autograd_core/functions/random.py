"""Random sampling."""

import math
from functools import cache
from typing import Any

import numpy as np

from autograd_core import dtypes
from autograd_core.backends.cuda.array import GPU_ARRAYS, on_host
from autograd_core.backends.dispatch import fuse_elementwise, opaque_call
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.dtypes import is_boolean, is_floating
from autograd_core.eager.batched_tensor import unwrap_all_levels
from autograd_core.eager.generator import Generator, default_generator
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.complex_numbers import view_as_complex
from autograd_core.functions.creation import as_floats, inherit_options, make_leaf, parse_shape, zeros
from autograd_core.functions.inplace import assign_result
from autograd_core.functions.registry import function, method, public
from autograd_core.functions.validation import to_integer
from autograd_core.op import as_array
from autograd_core.tensors import Tensor, as_tensor, canonicalize_value, wrap_value


def _draw_floats(
    distribution: str, size: Any, generator: Generator | None, dtype: Any, requires_grad: bool, device: Any
) -> Tensor:
    shape = parse_shape(size)
    dtype = dtypes.resolve_dtype(dtype)
    if dtypes.is_complex(dtype):  # the two parts of a normal sample each have half of its variance
        parts = _draw_floats(distribution, ((*shape, 2),), generator, dtypes.to_real_dtype(dtype), False, device)
        samples = view_as_complex(parts * math.sqrt(0.5) if distribution == "normal" else parts)
        return samples.clone().requires_grad_(requires_grad)
    if not is_floating(dtype):
        raise TypeError(
            f"dtype must be floating-point for {distribution} samples, not {dtype}; for integers, use randint"
        )
    generator = generator or default_generator
    draw = generator.draw_uniform if distribution == "uniform" else generator.draw_normal
    values = draw(math.prod(shape), dtype)
    return make_leaf(values.reshape(shape), requires_grad, device)


@function
def rand(
    *sizes: Any,
    size: Any = (),
    generator: Generator | None = None,
    dtype: Any = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """Create a tensor of samples from the uniform distribution on [0, 1).

    Example:
        >>> x = ag.rand(2, 3)
        >>> x.shape, bool(((0 <= x) & (x < 1)).all())
        ((2, 3), True)
    """
    return _draw_floats("uniform", sizes or (size,), generator, dtype, requires_grad, device)


@function
def randn(
    *sizes: Any,
    size: Any = (),
    generator: Generator | None = None,
    dtype: Any = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """Create a tensor of samples from the normal distribution with mean 0 and variance 1.

    Args:
        sizes: The shape, as separate sizes or as one sequence.
        generator: The source of random numbers. Defaults to the one that `manual_seed` seeds.

    Example:
        >>> x = ag.randn(100, 100)
        >>> x.shape, round(x.std().item(), 1)
        ((100, 100), 1.0)
    """
    return _draw_floats("normal", sizes or (size,), generator, dtype, requires_grad, device)


@function
def rand_like(x: Tensor, **options: Any) -> Tensor:
    """Create a tensor of uniform samples on [0, 1), with the shape, dtype and device of `x`."""
    return rand(x.shape, **inherit_options(x, options))


@function
def randn_like(x: Tensor, **options: Any) -> Tensor:
    """Create a tensor of standard normal samples, with the shape, dtype and device of `x`."""
    return randn(x.shape, **inherit_options(x, options))


@cache
def _get_integer_range(dtype: dtypes.DType) -> range:
    """Return the range of integers that can be sampled in `dtype`."""
    if is_boolean(dtype):
        return range(2)
    limits: Any = np.finfo(dtype) if is_floating(dtype) else np.iinfo(dtype)
    return range(max(int(limits.min), -(2**63)), min(int(limits.max) + 1, 2**63))


def _resolve_integer_dtype(name: str, low: int, high: int, dtype: Any) -> dtypes.DType:
    dtype = dtypes.int64 if dtype is None else dtypes.as_dtype(dtype)
    if low < (valid_range := _get_integer_range(dtype)).start or high > valid_range.stop:
        raise ValueError(
            f"{name}: the range [{low}, {high}) exceeds the range of dtype {dtype}, in which samples must be from "
            f"{valid_range.start} to {valid_range.stop - 1}"
        )
    return dtype


@function
def randint(
    low: int = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    requires_grad: bool = False,
    device: Any = None,
) -> Tensor:
    """Create a tensor of uniform random integers from `low` to `high - 1`, as int64 by default.

    Call it as `randint(high, size)` or as `randint(low, high, size)`.

    Example:
        >>> ag.randint(1, 7, (5,))
        tensor([3, 4, 6, 1, 2])
    """
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    low, high = to_integer(low, "randint: low"), to_integer(high, "randint: high")
    if not isinstance(size, tuple | list):
        raise ValueError(
            "randint: size is required and must be a tuple, as in randint(0, 10, (3,)), but "
            + ("it is missing" if size is None else f"the last argument is {size!r}")
        )
    if high <= low:
        raise ValueError(f"randint: low must be less than high, got {low=} and {high=}")
    shape, dtype = parse_shape((size,)), _resolve_integer_dtype("randint", low, high, dtype)
    values = (generator or default_generator).draw_integers(math.prod(shape), high - low)
    return make_leaf((values + low if low else values).reshape(shape).astype(dtype, copy=False), requires_grad, device)


@function
def randint_like(x: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """Create a tensor of random integers as `randint` does, with the shape, dtype and device of `x`."""
    return randint(low, high, x.shape, **inherit_options(x, options))


@function
def randperm(n: int, *, generator: Generator | None = None, dtype: Any = None, device: Any = None) -> Tensor:
    """Return a random permutation of the integers from 0 to `n - 1`, as int64 by default.

    Example:
        >>> ag.randperm(5)
        tensor([4, 0, 1, 3, 2])
    """
    try:
        (count,) = parse_shape((n,))
    except (TypeError, ValueError) as error:
        raise type(error)(f"randperm: n must be a non-negative integer, not {n!r}") from None
    dtype = _resolve_integer_dtype("randperm", 0, count, dtype)
    return make_leaf((generator or default_generator).draw_permutation(count).astype(dtype, copy=False), False, device)


@opaque_call
def _are_all_within(values: np.ndarray, low: float, high: float) -> bool:
    """Return whether every value is in [low, high]. Unlike `is_within`, this is false for a NaN."""
    if type(values) in GPU_ARRAYS:
        return ((values >= low) & (values <= high)).all()  # type: ignore[return-value]
    return not values.size or bool(values.min() >= low and (high == math.inf or values.max() <= high))


def _validate_range(x: Tensor, low: float, high: float, rule: str) -> None:
    """Like `check_range`, but also reject a NaN. The first invalid value is appended to `rule`."""
    if not _are_all_within(values := as_array(unwrap_all_levels(x)._value), low, high):
        run_eagerly(rule)
        values = np.ravel(on_host(values))
        raise ValueError(f"{rule}, got {values[~((values >= low) & (values <= high))][0]!s}")


def _validate_std(name: str, std: Any) -> None:
    if not isinstance(std, int | float):
        _validate_range(as_tensor(std), 0, math.inf, name + ": std cannot be negative or NaN")
    elif not std >= 0:
        raise ValueError(f"{name}: std cannot be negative or NaN, got {std}")


def _scale_and_shift(samples: Tensor, scale: Any, shift: Any) -> Tensor:
    scaled = samples if type(scale) is float and scale == 1 else samples * scale
    return scaled if type(shift) is float and shift == 0 else scaled + shift


@method
def uniform_(x: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with uniform samples on [`a`, `b`), and return `x`."""
    if a > b:
        raise ValueError(f"uniform_: the lower bound {a=} is greater than the upper bound {b=}")
    return x.copy_(_scale_and_shift(rand_like(x, generator=generator), b - a, a))


@method
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with normal samples of the given `mean` and `std`, and return `x`."""
    _validate_std("normal_", std)
    return x.copy_(_scale_and_shift(randn_like(x, generator=generator), std, mean))


# The offset keeps each sample positive, since its logarithm is often taken.
_invert_exponential_cdf = fuse_elementwise(lambda u, scale: np.log1p(-1e-30 - u) * -scale)


@method
def exponential_(x: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with exponential samples of rate `lambd`, and return `x`."""
    if not lambd > 0:
        raise ValueError(f"exponential_: lambd must be positive, got {lambd}")
    uniforms = rand_like(x, generator=generator)._value
    return assign_result(
        x, wrap_value(canonicalize_value(_invert_exponential_cdf(uniforms, 1 / lambd))), "exponential_"
    )


@method
def random_(x: Tensor, low: int = 0, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with random integers from `low` to `to - 1`, and return `x`.

    `random_(n)` samples from 0 to `n - 1`, and `random_()` from the non-negative integers that the dtype holds exactly.
    """
    if to is None and not low:
        to = 2 ** (np.finfo(x.dtype).nmant + 1) + 1 if is_floating(x.dtype) else _get_integer_range(x.dtype).stop
    return assign_result(x, randint(low, to, x.shape, generator=generator, dtype=x.dtype, device=x.device), "random_")


@function
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """Create a tensor of normal samples with the given `mean` and `std`, which may be tensors.

    No gradient flows to `mean` or `std`. `size` defaults to their broadcast shape.
    """
    mean, std = (value.detach() if isinstance(value, Tensor) else value for value in map(unwrap_tensor, (mean, std)))
    _validate_std("normal", std)
    template = as_floats(mean + std)  # for its shape, dtype and device
    samples = randn(template.shape if size is None else size, **inherit_options(template, options))
    return _scale_and_shift(samples, std, mean).requires_grad_(requires_grad)


@public
def bernoulli(x: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Sample 1 with probability `x` and 0 otherwise, independently for each element."""
    _validate_range(x, 0, 1, "bernoulli: x must contain probabilities from 0 to 1")
    return (rand_like(x, generator=generator) < x).to(x.dtype)


@method
def bernoulli_(x: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` in place with 1 with probability `p` and 0 otherwise, and return `x`."""
    return x.copy_(bernoulli(zeros(x.shape, device=as_tensor(p).device) + p, generator=generator))


@public
def multinomial(
    x: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Sample `num_samples` indices from each row of `x`, with probabilities proportional to its weights.

    Args:
        x: A vector or matrix of non-negative weights, which need not sum to 1.
        replacement: Whether an index can be sampled more than once.

    Example:
        >>> ag.multinomial(ag.tensor([0.0, 3.0, 0.0]), 4, replacement=True)
        tensor([1, 1, 1, 1])
    """
    if x.is_cuda:  # the generator runs on the CPU
        return multinomial(x.detach().cpu(), num_samples, replacement, generator=generator).cuda()
    weights, count = np.asarray(x._value, float), to_integer(num_samples, "multinomial: num_samples")
    if weights.ndim not in (1, 2):
        raise ShapeError(f"multinomial: x must be a vector or a matrix of weights, not shape {x.shape}")
    if count < 0:
        raise ValueError(f"multinomial: num_samples cannot be negative, but got {count}")
    cumulative_weights = weights.cumsum(-1)
    totals = cumulative_weights[..., -1:]
    if not (weights.size and weights.min() >= 0 and 0 < totals.min() <= totals.max() < math.inf):
        if not weights.size:
            raise ValueError(f"multinomial: x must contain at least one weight, got shape {x.shape}")
        if not weights.min() >= 0:
            raise ValueError(f"multinomial: the weights in x must be non-negative and not NaN, got {weights.min()}")
        row_index = totals.argmax() if totals.max() == math.inf else totals.argmin()
        subject = "x" if weights.ndim == 1 else f"row {row_index} of x"
        raise ValueError(
            f"multinomial: the weights in {subject} must have a positive, finite sum, got {totals.flat[row_index]}"
        )
    if replacement or count == 1:
        return wrap_value(_sample_with_replacement(cumulative_weights, count, generator or default_generator))
    if np.count_nonzero(weights, -1).min() < count:
        raise ValueError(
            f"multinomial: num_samples={count} exceeds the {np.count_nonzero(weights, -1).min()} positive weights in a "
            "row of x; lower it, or pass replacement=True"
        )
    # Efraimidis-Spirakis sampling: draw exponential keys whose rates are the weights, and take the smallest.
    keys = -np.log1p(-(generator or default_generator).draw_uniform(weights.size, dtypes.float64)).reshape(
        weights.shape
    )
    return (as_tensor(keys) / weights).topk(count, largest=False).indices


def _sample_with_replacement(cumulative_weights: np.ndarray, count: int, generator: Generator) -> np.ndarray:
    """Sample `count` indices per row by inverse transform sampling."""
    shape = (*cumulative_weights.shape[:-1], count)
    points = generator.draw_uniform(math.prod(shape), dtypes.float64).reshape(shape) * cumulative_weights[..., -1:]
    if count == 1:
        return (cumulative_weights > points).argmax(-1, keepdims=True).astype(np.int64, copy=False)
    rows = zip(np.atleast_2d(cumulative_weights), np.atleast_2d(points))
    return np.array([row.searchsorted(row_points, "right") for row, row_points in rows], np.int64).reshape(shape)
