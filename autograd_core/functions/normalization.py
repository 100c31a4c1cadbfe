"""Batch, layer, RMS and group normalization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import to_device_of
from autograd_core.backends.dispatch import IGNORE_FP_ERRORS
from autograd_core.dtypes import float16
from autograd_core.eager.batched_tensor import BatchedTensor
from autograd_core.errors import ShapeError
from autograd_core.functions.creation import as_floats
from autograd_core.functions.inplace import update
from autograd_core.functions.layers import (
    can_use_eager_cpu_fused_op,
    can_use_fused_op,
    cast_input,
    is_by_hand,
    to_parameter_vector,
)
from autograd_core.functions.registry import compute_in_float32, function
from autograd_core.functions.validation import to_integer
from autograd_core.modes import is_recomputing
from autograd_core.ops import normalization
from autograd_core.ops.shapes import reshape
from autograd_core.tensors import Tensor, apply, wrap_value

PER_CHANNEL_ARGUMENTS = "weight", "bias", "running_mean", "running_var"


def _update_running_statistics(
    mean: Any, var: Any, new_mean: Any, new_var: Any, momentum: float, bessel_factor: float
) -> Any:
    return mean * (1 - momentum) + new_mean * momentum, var * (1 - momentum) + new_var * (momentum * bessel_factor)


@function
def batch_norm(
    x: Any,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel (dim 1) over the batch, then scale it by `weight` and shift it by `bias`.

    out = (x - mean) / √(var + eps) · weight + bias

    Args:
        training: If true, use the batch's mean and variance, and update `running_mean` and `running_var` in place.
            Otherwise, use the running statistics.
        momentum: The weight of the batch's statistics in that update.

    Shape:
        `x` and the result are (N, C, ...). The other tensors are (C,).

    Example:
        >>> ag.batch_norm(ag.tensor([[1.0, 10.0], [3.0, 30.0]]), None, None, training=True).round(decimals=3)
        tensor([[-1., -1.],
                [ 1.,  1.]])
    """
    reference = running_mean if weight is None else weight
    x = as_floats(x) if reference is None else cast_input(as_floats(reference).dtype, x)
    return _compute_batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)


@compute_in_float32
def _compute_batch_norm(
    x: Tensor, running_mean: Any, running_var: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    shape, dtype = x.shape, x.dtype
    if len(shape) < 2:
        raise ShapeError(f"batch_norm: x must have shape (N, C, ...), not {shape}")
    channel_count, name = shape[1], f"batch_norm of shape {shape}"
    parameters: list[Any] = [
        None if values is None else to_parameter_vector(name, parameter_name, values, channel_count, dtype)
        for parameter_name, values in zip(PER_CHANNEL_ARGUMENTS, (weight, bias, running_mean, running_var))
    ]
    scale, shift, old_mean, old_variance = parameters
    if (old_mean is None) != (old_variance is None):
        missing = "running_mean" if old_mean is None else "running_var"
        raise ValueError(f"batch_norm: {missing} is None; pass both running_mean and running_var, or neither")
    scale = wrap_value(to_device_of(x, np.ones(channel_count, dtype))) if scale is None else scale
    shift = wrap_value(to_device_of(x, np.zeros(channel_count, dtype))) if shift is None else shift
    if not training:
        if old_mean is None:
            raise ValueError("batch_norm: running_mean and running_var cannot be None unless training=True")
        if can_use_eager_cpu_fused_op(x, *parameters) and not old_mean.requires_grad and not old_variance.requires_grad:
            return apply(normalization.fixed_norm, x, scale, shift, old_mean, old_variance, float(eps))
        operands = [old_mean, scale * (old_variance + eps).rsqrt(), shift]
        channel_shape = (1, channel_count) + (1,) * (len(shape) - 2)
        return apply(normalization.normalize, x, *[apply(reshape, values, channel_shape) for values in operands])

    values_per_channel = math.prod(shape) // max(channel_count, 1)
    if values_per_channel < 2:
        if not channel_count:
            raise ShapeError(f"batch_norm: training needs at least one channel, but the input has shape {shape}")
        hint = "" if old_mean is None else ", or call eval()"
        raise ShapeError(
            f"batch_norm: training needs more than one value per channel, but the input of shape {shape} has "
            f"{values_per_channel}; use a larger batch (drop_last=True skips a short last batch){hint}"
        )
    if type(x) is BatchedTensor:
        raise RuntimeError("inside vmap, batch norm cannot train: call model.eval(), or use GroupNorm or LayerNorm")
    mean, variance = IGNORE_FP_ERRORS.copy().run(normalization.compute_moments, x._value)
    out = apply(normalization.batch_norm, x, scale, shift, mean, variance, float(eps))
    if running_mean is not None and running_var is not None and not is_recomputing():
        batch_statistics = mean.reshape(-1), variance.reshape(-1)
        update(
            _update_running_statistics,
            [running_mean, running_var],
            *batch_statistics,
            momentum,
            values_per_channel / (values_per_channel - 1),
        )
    return out


@compute_in_float32
def _standardize_last_dim(x: Tensor, input_shape: tuple[int, ...], eps: float, subtract_mean: bool = True) -> Tensor:
    """Scale the last dim to a mean square of 1: layer norm or RMS norm without the affine step."""
    if not x.shape or not x.shape[-1]:
        raise ShapeError(f"cannot normalize input of shape {input_shape}: a normalized dim has size 0")
    return apply(normalization.standardize, x, float(eps), float(subtract_mean))


def _can_fuse_layer_norm(x: Tensor, weight: Any, bias: Any, eps: float) -> bool:
    is_supported = weight is not None and type(eps) is float and eps > 0 and x.dtype is not float16
    return is_supported and not is_by_hand(x) and can_use_fused_op(x, weight, bias)


def _describe_affine_mismatch(weight: Any, bias: Any, expected_shape: tuple[int, ...]) -> str:
    name, parameter = ("weight", weight) if weight is not None and weight.shape != expected_shape else ("bias", bias)
    return f"{name} has shape {parameter.shape}, but must have"


def _apply_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None:
        return x if bias is None else x + bias
    return x * weight if bias is None else bias.addcmul(x, weight)


def _normalize_trailing_dims(
    name: str, input: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float | None
) -> Tensor:
    x = as_floats(input) if weight is None else cast_input(weight.dtype, input)
    shape, subtract_mean = (shape,) if isinstance(shape, int) else tuple(shape), name == "layer_norm"
    if x.shape[-len(shape) :] != shape:
        if not shape:
            raise ShapeError(f"{name}: normalized_shape=() must have at least one size for input of shape {x.shape}")
        raise ShapeError(f"{name}: normalized_shape={shape} must match the last dims of the input's shape {x.shape}")
    if any(w is not None and w.shape != shape for w in (weight, bias)):
        raise ShapeError(f"{name}: {_describe_affine_mismatch(weight, bias, shape)} normalized_shape={shape}")
    eps = float(np.finfo(np.promote_types(x.dtype, np.float32)).eps) if eps is None else eps
    if _can_fuse_layer_norm(x, weight, bias, eps):
        return apply(normalization.layer_norm, x, weight, bias, (1, math.prod(shape), 1), eps, float(subtract_mean))
    rows = _standardize_last_dim(x.flatten(-len(shape)), x.shape, eps, subtract_mean)
    return _apply_affine(rows if len(shape) == 1 else rows.reshape(x.shape), weight, bias)


@function
def layer_norm(
    input: Any, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalize the last dims to mean 0 and variance 1, then scale by `weight` and shift by `bias`.

    out = (input - mean) / √(var + eps) · weight + bias

    Args:
        normalized_shape: The sizes of the trailing dims to normalize over, and the shape of `weight` and `bias`.

    Example:
        >>> ag.layer_norm(ag.tensor([[1.0, 3.0], [10.0, 50.0]]), (2,)).round(decimals=3)
        tensor([[-1.,  1.],
                [-1.,  1.]])
    """
    return _normalize_trailing_dims("layer_norm", input, normalized_shape, weight, bias, eps)


@function
def rms_norm(input: Any, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Tensor:
    """Normalize the last dims to a mean square of 1, then scale by `weight`.

    out = input / √(mean(input²) + eps) · weight

    `eps` defaults to the machine epsilon of the input's dtype, or to that of float32 for a float16 input.
    """
    return _normalize_trailing_dims("rms_norm", input, normalized_shape, weight, None, eps)


@function
def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Normalize each group of channels within a sample, then scale and shift each channel.

    Shape:
        `input` and the result are (N, C, ...), where C is divisible by `num_groups`. `weight` and `bias` are (C,).
    """
    x = as_floats(input) if weight is None else cast_input(weight.dtype, input)
    shape, num_groups = x.shape, to_integer(num_groups, "num_groups")
    if x.ndim < 2:
        raise ShapeError(f"group_norm: input must have shape (N, C, ...), not {shape}")
    if num_groups <= 0:
        raise ValueError(f"group_norm: num_groups must be positive, got {num_groups=}")
    if shape[1] % num_groups:
        raise ShapeError(
            f"group_norm: the {shape[1]} channels of input of shape {shape} must be divisible by {num_groups=}"
        )
    if any(w is not None and w.shape != shape[1:2] for w in (weight, bias)):
        raise ShapeError(
            f"group_norm: {_describe_affine_mismatch(weight, bias, shape[1:2])} shape {shape[1:2]}, "
            "one element per channel"
        )
    layout = num_groups, shape[1] // num_groups, math.prod(shape[2:])
    if _can_fuse_layer_norm(x, weight, bias, eps):
        return apply(normalization.layer_norm, x, weight, bias, layout, eps, 1.0)
    groups = _standardize_last_dim(x.reshape(len(x), num_groups, layout[1] * layout[2]), shape, eps)
    affine_parameters = [None if w is None else w.reshape(-1, *[1] * (x.ndim - 2)) for w in (weight, bias)]
    return _apply_affine(groups.reshape(shape), *affine_parameters)
