"""The linear layer, dropout, and the validation that all layers share. A layer computes in its weight's dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cuda import array as gpu
from autograd_core.backends.cuda.lowering import random
from autograd_core.backends.dispatch import cpu_kernels, fused_on_gpu, opaque_call, tuned
from autograd_core.backends.splitmix import compute_mask_on_host
from autograd_core.backends.trace_state import compile_state
from autograd_core.dtypes import DType, float32, is_inexact, is_integer
from autograd_core.eager.batched_tensor import BatchedTensor, unwrap_all_levels
from autograd_core.eager.generator import default_generator
from autograd_core.eager.tensor_base import unwrap_tensor
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.registry import function
from autograd_core.ops import activations, matmul
from autograd_core.ops.shapes import permute, reshape
from autograd_core.tensors import Tensor, apply, canonicalize_value, wrap_value

Size2d = int | Sequence[int]
MAX_DIRECT_MASK_SIZE = 4096


def cast_input(dtype: DType, x: Any) -> Tensor:
    """Convert `x`, a layer's input or parameter, to a Tensor of `dtype`."""
    if not isinstance(x, Tensor) and not isinstance(x := unwrap_tensor(x), Tensor):
        if type(x) is tuple and x and isinstance(x[0], Tensor):
            raise TypeError(
                f"the input is a tuple of length {len(x)}, as a recurrent or attention layer returns; pass its first "
                "element"
            )
        return Tensor(x, dtype=dtype)
    return x if x.dtype is dtype else x.to(dtype)


def is_by_hand(x: Tensor) -> bool:
    """Return whether `x` is small enough to check by hand, which means at most 32 elements.

    A layer decomposes into primitive ops for such an input, so that `draw` and `explain` can show each step.
    """
    return math.prod(x.shape) <= 32


def can_use_fused_op(x: Tensor, *others: Any) -> bool:
    """Return whether each argument is None, or a non-empty, unbatched tensor with the dtype of `x`.

    Otherwise a layer decomposes into primitive ops, which support batching and mixed dtypes.
    """
    for operand in (x, *others):
        is_tensor = isinstance(operand, Tensor) and type(operand) is not BatchedTensor
        if operand is not None and not (is_tensor and operand.dtype is x.dtype and 0 not in operand.shape):
            return False
    return True


def can_use_eager_cpu_fused_op(x: Tensor, *others: Any) -> bool:
    """Like `can_use_fused_op`, for an op that is no faster on a GPU or in a compiled program."""
    is_eager_cpu = type(value := x._value) is np.ndarray and compile_state.trace is None
    return is_eager_cpu and (can_use_fused_op(x, *others) if others else value.size > 0)


def to_parameter_vector(function_name: str, parameter_name: str, values: Any, length: int, dtype: DType) -> Tensor:
    """Convert `values` to a Tensor of `dtype`, and check that its shape is `(length,)`."""
    values = cast_input(dtype, values)
    if values.shape != (length,):
        raise ShapeError(f"{function_name}: {parameter_name} must have shape ({length},), not {values.shape}")
    return values


def _are_integer_tensors(*operands: Any) -> bool:
    return all(x is None or (isinstance(x, Tensor) and is_integer(x.dtype)) for x in operands)


@function
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """Apply the affine map `x @ weight.T + bias` to the last dim of `x`.

    Shape:
        `x` is (..., in_features), `weight` is (out_features, in_features), and `bias` is (out_features,). The result is
        (..., out_features).

    Example:
        >>> weight = ag.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
        >>> ag.linear(ag.tensor([2.0, 3.0]), weight, ag.tensor([0.0, 0.0, 10.0]))
        tensor([ 2.,  3., 15.])
    """
    if isinstance(x, Tensor) and isinstance(weight, Tensor) and isinstance(bias, Tensor):
        a, w, b = x._value, weight._value, bias._value  # fast path: the common case is cheaper to check on the arrays
        is_float32 = type(a) is type(w) is type(b) is np.ndarray and a.dtype is w.dtype is b.dtype is float32
        if is_float32 and a.ndim == 2 and w.shape == (*b.shape, a.shape[1]) and b.ndim == 1:
            return apply(matmul.linear, x, weight, bias)
    if isinstance(weight, Tensor) and not is_inexact(weight.dtype) and _are_integer_tensors(x, weight, bias):
        return x @ weight.t() if bias is None else x @ weight.t() + bias
    weight = as_floats(weight)
    x = cast_input(weight.dtype, x)
    if weight.ndim != 2:
        raise ShapeError(f"linear: weight must have shape (out_features, in_features), not {weight.shape}")
    shape, (out_features, in_features) = x.shape, weight.shape
    if not shape or shape[-1] != in_features:
        needs_flatten = len(shape) > 2 and math.prod(shape[1:]) == in_features
        hint = "flatten it first, with flatten(1)" if needs_flatten else "in_features must equal the input's last size"
        raise ShapeError(
            f"linear: weight of shape {weight.shape} requires {in_features} features, but the input has shape {shape}: "
            f"{hint}"
        )
    if bias is not None:
        bias = to_parameter_vector("linear", "bias", bias, out_features, weight.dtype)
    if len(shape) == 2:
        return apply(matmul.linear, x, weight, bias)
    rows = apply(reshape, x, (math.prod(shape[:-1]), in_features))
    return apply(reshape, apply(matmul.linear, rows, weight, bias), (*shape[:-1], out_features))


@opaque_call
@fused_on_gpu(random.compute_mask)
def _compute_mask_on_gpu(template: Any, seed: float, shape: tuple[int, ...], p: float) -> Any:
    return gpu.on_gpu(compute_mask_on_host(seed, shape, p, template.dtype))


@tuned(cpu_kernels.compute_mask, 0)
def _compute_mask(template: np.ndarray, seed: np.ndarray, shape: tuple[int, ...], p: float) -> np.ndarray:
    return compute_mask_on_host(seed, shape, p, template.dtype)


def uses_gpu_kernels(x: Tensor) -> bool:
    return gpu.uses_generated_kernels and x.is_cuda


def draw_bernoulli_mask(template: Tensor, shape: tuple[int, ...], p: float) -> Tensor:
    """Return a mask that is 1 with probability `p`, with the dtype and device of `template`.

    For a large mask, or with generated GPU kernels, only a seed is drawn, and a kernel expands it.
    """
    if uses_gpu_kernels(template):
        return wrap_value(
            _compute_mask_on_gpu(unwrap_all_levels(template)._value, default_generator.draw_seed(), shape, p)
        )
    if (count := math.prod(shape)) > MAX_DIRECT_MASK_SIZE:
        mask = _compute_mask(np.zeros(1, template.dtype), default_generator.draw_seed_array(), shape, p)
    else:
        mask = default_generator.draw_bernoulli(count, p, template.dtype)
    return wrap_value(canonicalize_value(reshape(gpu.to_device_of(template, mask), shape)))


def _apply_dropout(x: Any, p: float, train: bool, by_channel: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be from 0 to 1, not {p}")
    x = as_floats(x)
    if not train or p == 0:
        return x
    if by_channel:
        mask = draw_bernoulli_mask(x, (*x.shape[:2], *(1,) * (x.ndim - 2)), 1 - p)
    elif x.ndim == 4 and not uses_gpu_kernels(x):  # match the channels-last layout of the CPU kernels
        mask = apply(permute, draw_bernoulli_mask(x, (len(x), *x.shape[2:], x.shape[1]), 1 - p), (0, 3, 1, 2))
    else:
        mask = draw_bernoulli_mask(x, x.shape, 1 - p)
    return apply(activations.dropout, x, mask, 1 / (1 - p) if p < 1 else 0.0)


@function
def dropout(x: Any, p: float, train: bool) -> Tensor:
    """Zero each element with probability `p`, and scale the others by 1 / (1 - `p`), if `train` is true.

    The scaling preserves the expected value. If `train` is false, the input is returned unchanged.

    Example:
        >>> ag.dropout(ag.ones(4), 0.2, train=True)
        tensor([1.25, 1.25, 1.25, 0.  ])
    """
    return _apply_dropout(x, p, train, by_channel=False)


@function
def feature_dropout(x: Any, p: float, train: bool) -> Tensor:
    """Apply `dropout` to whole channels of an (N, C, ...) input."""
    return _apply_dropout(x, p, train, by_channel=True)
