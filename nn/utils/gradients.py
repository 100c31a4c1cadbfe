"""Gradient clipping, and conversion between parameters and a flat vector."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks

Parameters = Tensor | Iterable[Tensor]


def _collect_gradients(parameters: Parameters) -> list[Tensor]:
    if callable(parameters):
        raise TypeError(f"parameters must be tensors, such as model.parameters(), got {type(parameters).__name__}")
    parameter_list = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not parameter_list:
        raise ValueError("parameters is empty: if it is a generator, it may already be exhausted")
    return [p.grad for p in dict.fromkeys(parameter_list) if p.grad is not None]


def _validate_threshold(name: str, threshold: float) -> None:
    if not threshold >= 0:
        raise ValueError(f"{name} must be non-negative, got {threshold}")


def _scale_gradient(g: Any, factor: float) -> tuple[Any]:
    return (g * factor,)


def _compute_total_norm(grads: list[Tensor], p: float) -> Any:
    """Return the p-norm of all `grads` as a float or, where no branch depends on its value, as a GPU tensor.

    Reading a GPU tensor on the host would split the CUDA graph of a compiled step.
    """
    if p == 2 and all(g.is_cuda and g.dtype != ag.float64 for g in grads):
        return ag.stack([g.double().square().sum() for g in grads]).sum().sqrt()
    if p == 2 and 1e-30 < (sum_of_squares := sum(blocks.sum_squares(g).item() for g in grads)) < math.inf:
        return sum_of_squares**0.5
    # Divide by the maximum first, because the square of a float32 above 1e19 overflows.
    max_abs = ag.stack([g.abs().amax().double() for g in grads]).amax().item()
    if not 0 < max_abs < math.inf:
        return max_abs
    return max_abs * ag.stack([(g.double() / max_abs).norm(p) for g in grads]).norm(p).item()


def _compute_checked_norm(tensors: list[Tensor], norm_type: float, error_if_nonfinite: bool) -> Any:
    with ag.no_grad():
        norm = _compute_total_norm([x.abs() if x.is_complex() else x for x in tensors], float(norm_type))
    if error_if_nonfinite and not norm < math.inf:
        raise RuntimeError(f"the total gradient norm is {float(norm)}, and error_if_nonfinite=True")
    return norm


def _validate_norm_type(norm_type: float) -> None:
    if not float(norm_type) > 0:
        raise ValueError(f"norm_type must be positive, got {norm_type}")


def get_total_norm(tensors: Parameters, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Tensor:
    """Return the norm of `tensors`, concatenated into one vector; see `clip_grad_norm_` for the arguments."""
    _validate_norm_type(norm_type)
    tensor_list = [x for x in ([tensors] if isinstance(tensors, Tensor) else tensors) if x.numel()]
    if not tensor_list:
        return ag.tensor(0.0)
    norm = _compute_checked_norm(tensor_list, norm_type, error_if_nonfinite)
    return ag.tensor(norm, dtype=tensor_list[0].real.dtype, device=tensor_list[0].device)


def clip_grad_norm_(
    parameters: Parameters, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients in place so that their total norm is at most `max_norm`, and return the original norm.

    Args:
        parameters: A tensor or an iterable of tensors. Those without a gradient are skipped.
        max_norm: The upper bound on the norm of all gradients, concatenated into one vector.
        norm_type: The order p of the norm; it may be `math.inf`.
        error_if_nonfinite: Whether to raise a RuntimeError if the norm is NaN or infinite.

    Example:
        >>> w = nn.Parameter(ag.zeros(2))
        >>> w.grad = ag.tensor([3.0, 4.0])
        >>> nn.utils.clip_grad_norm_([w], max_norm=1.0).item()
        5.0
        >>> round(w.grad.norm().item(), 4)
        1.0
    """
    _validate_norm_type(norm_type)
    _validate_threshold("max_norm", max_norm)
    if not (grads := [g for g in _collect_gradients(parameters) if g.numel()]):
        return ag.tensor(0.0)
    norm = _compute_checked_norm(grads, norm_type, error_if_nonfinite)
    factor = np.minimum(max_norm / (norm + 1e-6), 1.0)  # `min` would add a branch to a compiled step
    factor = factor.float() if isinstance(factor, Tensor) else factor.item()
    for g in () if type(factor) is float and factor == 1 else grads:  # in a trace, `factor` is a proxy
        ag.update(_scale_gradient, [g], factor)
    return ag.tensor(norm, dtype=grads[0].real.dtype, device=grads[0].device)


def clip_grad_value_(parameters: Parameters, clip_value: float) -> None:
    """Clamp each element of the gradients to [-clip_value, clip_value], in place."""
    _validate_threshold("clip_value", clip_value)
    with ag.no_grad():
        for g in _collect_gradients(parameters):
            g.copy_(g.clamp(-clip_value, clip_value))


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Flatten `parameters` and concatenate them into one vector."""
    return ag.cat([p.reshape(p.numel()) for p in parameters])


def vector_to_parameters(vec: Any, parameters: Iterable[Tensor]) -> None:
    """Copy consecutive segments of `vec` into `parameters`; the inverse of `parameters_to_vector`."""
    parameter_list = list(parameters)
    with ag.no_grad():
        for p, chunk in zip(parameter_list, ag.as_tensor(vec).split([p.numel() for p in parameter_list])):
            p.copy_(chunk.reshape(p.shape))
