"""Pointwise losses, which compare each element of the prediction with the same element of the target."""

import math
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.reshape import is_broadcastable_to
from nn.losses.base import (
    Loss,
    reduce_losses,
    reduce_weighted_losses,
    reject_output_of,
    validate_broadcastable,
    validate_operands,
    validate_reduction,
)


def _compute_pointwise_loss(op_name: str, x: Tensor, y: Tensor, reduction: str, *static_args: float) -> Tensor:
    losses = blocks.pairwise_loss(op_name, x, y, *static_args, mean=validate_reduction(reduction) == "mean")
    return losses.sum() if reduction == "sum" else losses


def _compute_weighted_error(
    loss_name: str, op_name: str, input: Any, target: Any, reduction: str, weight: Any
) -> Tensor:
    x, y = validate_operands(loss_name, input, target)
    if x.is_complex() and op_name == "square":
        raise TypeError(f"{loss_name} does not support complex operands: use (input - target).abs().square()")
    if weight is None:
        return _compute_pointwise_loss(op_name, x, y, reduction)
    weight = validate_broadcastable(loss_name, "weight", weight, x).expand(x.shape)
    losses = _compute_pointwise_loss(op_name, x, y, "none") * weight
    return losses.sum() / weight.sum() if reduction == "mean" else reduce_losses(losses, reduction)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Compute the squared error (input - target)².

    `input` and `target` must have the same shape. `reduction` is "mean", "sum", or "none" for one loss per element.
    `weight` scales each element's loss, and "mean" then divides by the total weight.

    Example:
        >>> F.mse_loss(ag.tensor([1.0, 4.0]), ag.tensor([0.0, 1.0]), reduction="none").tolist()
        [1.0, 9.0]
    """
    return _compute_weighted_error("mse_loss", "square", input, target, reduction, weight)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Compute the absolute error |input - target|, with the arguments of `mse_loss`."""
    return _compute_weighted_error("l1_loss", "abs", input, target, reduction, weight)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None) -> Tensor:
    """Compute the Huber loss of e = input - target: e²/2 if |e| <= delta, else delta·(|e| - delta/2).

    `input` and `target` must have the same shape. `reduction` is "mean", "sum", or "none" for one loss per element.
    `weight` scales each element's loss, before the reduction.
    """
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta=}")
    x, y = validate_operands("huber_loss", input, target)
    if weight is None:
        return _compute_pointwise_loss("huber", x, y, reduction, float(delta))
    return reduce_weighted_losses(
        "huber_loss", _compute_pointwise_loss("huber", x, y, "none", float(delta)), weight, reduction
    )


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Compute the smooth L1 loss of e = input - target: e²/(2·beta) if |e| < beta, else |e| - beta/2.

    It equals `huber_loss` with delta = beta, divided by `beta`; for beta = 0 it equals `l1_loss`.
    """
    if beta <= 0:
        if beta < 0:
            raise ValueError(f"smooth_l1_loss: beta must be non-negative, got {beta=}")
        return _compute_pointwise_loss("abs", *validate_operands("smooth_l1_loss", input, target), reduction)
    losses = _compute_pointwise_loss(
        "huber", *validate_operands("smooth_l1_loss", input, target), reduction, float(beta)
    )
    return losses if beta == 1 else losses / beta


def _validate_target_range(loss_name: str, target: Tensor) -> None:
    blocks.check_range(target, 0, 1, f"{loss_name}: target must be from 0 to 1")


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """Compute the binary cross-entropy -(target·log(input) + (1 - target)·log(1 - input)) from probabilities.

    Args:
        input: Predicted probabilities from 0 to 1.
        target: Values from 0 to 1, with the shape of `input`.
        weight: An optional factor on each element's loss, broadcastable to `input`.
        reduction: "mean", "sum", or "none" for one loss per element.
    """
    p, target = validate_operands(loss_name := "binary_cross_entropy", input, target)
    blocks.check_range(p, 0, 1, f"{loss_name}: input must be from 0 to 1 (for logits, use BCEWithLogitsLoss)")
    _validate_target_range(loss_name, target)
    if weight is None:
        return _compute_pointwise_loss(loss_name, p, target, reduction)
    return reduce_weighted_losses(loss_name, _compute_pointwise_loss(loss_name, p, target, "none"), weight, reduction)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """Compute the binary cross-entropy of sigmoid(input), in a numerically stable form.

    The loss is -(pos_weight·target·log sigmoid(input) + (1 - target)·log sigmoid(-input)).

    Args:
        input: Logits. Do not apply sigmoid first.
        target: Values from 0 to 1, with the shape of `input`.
        weight: An optional factor on each element's loss, broadcastable to `input`.
        reduction: "mean", "sum", or "none" for one loss per element.
        pos_weight: An optional factor on the term for positive targets, broadcastable to `input`.
    """
    logits, target = validate_operands(loss_name := "binary_cross_entropy_with_logits", input, target)
    reject_output_of("sigmoid", logits, "this loss applies the sigmoid itself: pass the logits")
    _validate_target_range(loss_name, target)
    if weight is None and pos_weight is None:
        return _compute_pointwise_loss("logistic_loss", logits, target, reduction)
    losses = blocks.logistic_loss(logits, target)
    if pos_weight is not None:
        losses = losses + (
            validate_broadcastable(loss_name, "pos_weight", pos_weight, logits) - 1
        ) * target * ag.softplus(-logits)
    return reduce_weighted_losses(loss_name, losses, weight, reduction)


def gaussian_nll_loss(
    input: Any, target: Any, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Compute the Gaussian negative log-likelihood (log(var) + (input - target)² / var) / 2.

    Args:
        input: The predicted means.
        target: The observations, broadcastable to `input`.
        var: The predicted variances: broadcastable to `input`, or with its shape without the last dimension.
        full: Whether to add the constant log(2π) / 2.
        eps: The lower bound to which `var` is clamped.
        reduction: "mean", "sum", or "none" for one loss per element.
    """
    means, target = ag.as_floats(input), ag.as_tensor(target)
    if target.shape != means.shape and is_broadcastable_to(target, means):
        target = target.expand(means.shape)
    error = ag.sub(*validate_operands(loss_name := "gaussian_nll_loss", means, target))
    var = ag.as_tensor(var, dtype=error.dtype)
    var = validate_broadcastable(
        loss_name, "var", var.unsqueeze(-1) if var.shape == error.shape[:-1] != error.shape else var, error
    )
    blocks.check_range(var, 0, math.inf, f"{loss_name}: var must be non-negative")
    if not full:
        return _compute_pointwise_loss("gaussian_nll", error, var, reduction, eps)
    return reduce_losses(
        _compute_pointwise_loss("gaussian_nll", error, var, "none", eps) + math.log(2 * math.pi) / 2, reduction
    )


def poisson_nll_loss(
    input: Any, target: Any, log_input: bool = True, full: bool = False, *, eps: float = 1e-8, reduction: str = "mean"
) -> Tensor:
    """Compute the Poisson negative log-likelihood rate - target·log(rate).

    Args:
        input: log(rate) if `log_input` is true, and otherwise the rate, to which `eps` is added inside the logarithm.
        target: The observed counts, with the shape of `input`.
        full: Whether to add Stirling's approximation of log(target!) where target > 1.
        reduction: "mean", "sum", or "none" for one loss per element.
    """
    x, target = validate_operands("poisson_nll_loss", input, target)
    losses = x.exp() - target * x if log_input else x - target * (x + eps).log()
    if full:
        count = target.clamp_min(1)
        losses = losses + ag.where(target > 1, (count + 0.5) * count.log() - count + math.log(2 * math.pi) / 2, 0)
    return reduce_losses(losses, reduction)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Compute the Kullback-Leibler divergence terms target·(log(target) - input).

    Args:
        input: Log-probabilities.
        target: Probabilities, with the shape of `input`.
        reduction: "mean", "sum", "none", or "batchmean", which divides the sum by the batch size and so gives the
            mean KL divergence per sample.
        log_target: Whether `target` contains log-probabilities.
    """
    log_q, target = validate_operands("kl_div", input, target)
    reject_output_of("softmax", log_q, "kl_div takes log-probabilities: use log_softmax")
    if not log_target and reduction != "batchmean":
        return _compute_pointwise_loss("relative_entropy", log_q, target, reduction)
    losses = (
        target.exp() * (target - log_q)
        if log_target
        else _compute_pointwise_loss("relative_entropy", log_q, target, "none")
    )
    return (
        losses.sum() / (len(losses) if losses.ndim else 1)
        if reduction == "batchmean"
        else reduce_losses(losses, reduction)
    )


class MSELoss(Loss):
    """The mean squared error, the mean of (input - target)².

    Args:
        reduction: "mean", "sum", or "none" for one loss per element.

    Shape:
        The input and the target must have the same shape.

    Example:
        >>> nn.MSELoss()(ag.tensor([1.0, 4.0]), ag.tensor([0.0, 1.0])).item()
        5.0
    """

    function = mse_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=validate_reduction(reduction))


class L1Loss(Loss):
    """The mean absolute error, the mean of |input - target|.

    Args:
        reduction: "mean", "sum", or "none" for one loss per element.

    Shape:
        The input and the target must have the same shape.

    Example:
        >>> nn.L1Loss()(ag.tensor([1.0, 4.0]), ag.tensor([0.0, 1.0])).item()
        2.0
    """

    function = l1_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=validate_reduction(reduction))


class HuberLoss(Loss):
    """The Huber loss of e = input - target: e²/2 if |e| <= delta, else delta·(|e| - delta/2).

    Args:
        reduction: "mean", "sum", or "none" for one loss per element.
        delta: The error at which the loss changes from quadratic to linear.

    Shape:
        The input and the target must have the same shape.

    Example:
        >>> nn.HuberLoss(reduction="none")(ag.tensor([0.5, 3.0]), ag.zeros(2)).tolist()
        [0.125, 2.5]
    """

    function = huber_loss

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=validate_reduction(reduction), delta=delta)


class SmoothL1Loss(Loss):
    """The smooth L1 loss of e = input - target: e²/(2·beta) if |e| < beta, else |e| - beta/2.

    Args:
        reduction: "mean", "sum", or "none" for one loss per element.
        beta: The error at which the loss changes from quadratic to linear; 0 gives `L1Loss`.

    Shape:
        The input and the target must have the same shape.
    """

    function = smooth_l1_loss

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=validate_reduction(reduction), beta=beta)


class BCELoss(Loss):
    """The binary cross-entropy -(target·log(input) + (1 - target)·log(1 - input)), for probabilities.

    Args:
        weight: An optional factor on each element's loss, broadcastable to the input.
        reduction: "mean", "sum", or "none" for one loss per element.

    Shape:
        The input and the target must have the same shape, and values from 0 to 1.

    Example:
        >>> round(nn.BCELoss()(ag.tensor([0.9]), ag.tensor([1.0])).item(), 4)  # -log 0.9
        0.1054
    """

    function = binary_cross_entropy

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=validate_reduction(reduction))


class BCEWithLogitsLoss(Loss):
    """The binary cross-entropy of sigmoid(input), for logits; more stable than `Sigmoid` followed by `BCELoss`.

    Args:
        weight: An optional factor on each element's loss, broadcastable to the input.
        reduction: "mean", "sum", or "none" for one loss per element.
        pos_weight: An optional factor on the term for positive targets, broadcastable to the input.

    Shape:
        The target must have the shape of the input, and values from 0 to 1.

    Example:
        >>> round(nn.BCEWithLogitsLoss()(ag.tensor([0.0]), ag.tensor([1.0])).item(), 4)  # log 2
        0.6931
    """

    function = binary_cross_entropy_with_logits

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(weight=weight, reduction=validate_reduction(reduction), pos_weight=pos_weight)


class GaussianNLLLoss(Loss):
    """The Gaussian negative log-likelihood (log(var) + (input - target)² / var) / 2.

    Call it as `loss(input, target, var)`. The arguments and shapes are those of `F.gaussian_nll_loss`.
    """

    function = gaussian_nll_loss

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(full=full, eps=eps, reduction=validate_reduction(reduction))


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence terms target·(log(target) - input), for an input of log-probabilities.

    The arguments and shapes are those of `F.kl_div`. Pass reduction="batchmean" for the mean divergence per sample.
    """

    function = kl_div

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(
            reduction=reduction if reduction == "batchmean" else validate_reduction(reduction), log_target=log_target
        )


class PoissonNLLLoss(Loss):
    """The Poisson negative log-likelihood rate - target·log(rate), with the arguments of `F.poisson_nll_loss`."""

    function = poisson_nll_loss

    def __init__(
        self, log_input: bool = True, full: bool = False, *, eps: float = 1e-8, reduction: str = "mean"
    ) -> None:
        super().__init__(log_input=log_input, full=full, eps=eps, reduction=validate_reduction(reduction))
