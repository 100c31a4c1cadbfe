"""Classification losses, which compare logits of shape (N, classes, ...) with class labels."""

import math
from contextlib import suppress
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.losses.base import Loss, reduce_losses, reject_output_of, validate_reduction

ROUNDING_TOLERANCE = 1e-3  # how far a computed probability may lie outside [0, 1]


def _validate_logits(loss_name: str, input: Any) -> Tensor:
    logits = ag.as_tensor(input)
    if not logits.is_floating_point():
        raise ag.ShapeError(
            f"{loss_name}: input must be floating-point, got dtype={logits.dtype}: pass the model's output first, "
            "without argmax, and then the labels"
        )
    if logits.ndim == 0:
        raise ag.ShapeError(f"{loss_name}: input must have shape (N, classes) or (classes,), got shape ()")
    return logits


def _validate_integer_values(loss_name: str, target: Tensor) -> None:
    """Raise ValueError if the floating-point `target` contains NaN or a value with a fractional part."""
    rule = f"{loss_name}: target must contain integer class indices (for regression, use mse_loss)"
    non_integers = ag.where(target == target.floor(), 0, target)
    try:
        return blocks.check_range(non_integers.nan_to_num(0.5), 0, 0, rule)  # `check_range` accepts NaN
    except ValueError:
        pass  # its message may contain the substitute 0.5, so check the original values
    blocks.check_range(non_integers, 0, 0, rule)
    raise ValueError(f"{rule}, got nan")


def _validate_labels(
    loss_name: str, logits: Tensor, target: Any, ignore_index: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return `target` as int64 labels, with ignored labels set to 0, and a mask of those that are not ignored."""
    values = ag.as_tensor(target).detach()
    class_count, expected_shape = logits.shape[1], logits.shape[:1] + logits.shape[2:]
    if values.shape != expected_shape:
        suggestion = ""
        if values.shape == (len(logits), 1, *expected_shape[1:]):
            suggestion = "; remove the extra dim with squeeze(1)"
        elif values.shape == logits.shape[:-1]:
            suggestion = "; if the classes are the last dim, use input.movedim(-1, 1)"
        raise ag.ShapeError(
            f"{loss_name}: for input of shape {logits.shape}, "
            f"target must have shape {expected_shape}, got {values.shape}{suggestion}"
        )
    if is_floating_point := values.is_floating_point():
        _validate_integer_values(loss_name, values)
    labels = values if is_floating_point else values.long()  # a float may overflow int64, so check its range first
    is_counted = labels == labels if ignore_index is None else labels != ignore_index
    labels = labels * is_counted
    message = f"{loss_name}: input has {class_count} classes, so target labels must be from 0 to {class_count - 1}"
    blocks.check_range(labels, 0, class_count - 1, message, IndexError)
    return labels.long() if is_floating_point else labels, is_counted


def _validate_class_weights(loss_name: str, logits: Tensor, weight: Any) -> Tensor:
    weight = ag.as_tensor(weight, dtype=logits.dtype)
    if weight.shape != logits.shape[1:2]:
        raise ag.ShapeError(
            f"{loss_name}: weight must have shape ({logits.shape[1]},), one element per class, got {weight.shape}"
        )
    return weight


def _can_use_fused_loss(logits: Tensor, weight: Any, ignore_index: int, reduction: str) -> bool:
    """Return whether the loss is an unweighted mean over rows, provided that all labels are in range."""
    is_matrix = logits.ndim == 2 and len(logits) > 0
    return is_matrix and weight is None and reduction == "mean" and not 0 <= ignore_index < logits.shape[1]


def _compute_label_loss(
    loss_name: str, log_p: Tensor, target: Any, weight: Any, ignore_index: int, reduction: str, smoothing: float = 0.0
) -> Tensor:
    if (
        type(smoothing) in (int, float)
        and smoothing < 1
        and _can_use_fused_loss(log_p, weight, ignore_index, reduction)
    ):
        with suppress(ag.ShapeError, IndexError):  # as in `cross_entropy`
            smoothing_weight = smoothing and smoothing / (1 - smoothing) / log_p.shape[1]
            return blocks.picked_sum(log_p, target, (smoothing - 1) / len(log_p), smoothing_weight)
    labels, is_counted = _validate_labels(loss_name, log_p, target, ignore_index)
    losses = -log_p.gather(1, labels.unsqueeze(1)).squeeze(1)
    weight = None if weight is None else _validate_class_weights(loss_name, log_p, weight)
    losses, label_weights = _apply_class_weights(losses, weight, labels, is_counted)
    if smoothing:
        weighted_log_p = log_p if weight is None else (log_p.movedim(1, -1) * weight).movedim(-1, 1)
        losses = (1 - smoothing) * losses - smoothing * weighted_log_p.mean(1)
    return _reduce_label_losses(losses, is_counted, label_weights, reduction)


def _apply_class_weights(
    losses: Tensor, weight: Tensor | None, labels: Tensor, is_counted: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weighted losses, and the weight of each label, which is 0 for an ignored one."""
    if weight is None:
        return losses, is_counted
    label_weights = weight[labels] * is_counted
    return losses * label_weights, label_weights


def _reduce_label_losses(losses: Tensor, is_counted: Tensor, label_weights: Tensor, reduction: str) -> Tensor:
    losses = ag.where(is_counted, losses, 0)
    if validate_reduction(reduction) != "mean":
        return reduce_losses(losses, reduction)
    total_weight = label_weights.sum()
    return losses.sum() / (total_weight + (total_weight == 0))  # 0 instead of NaN if all labels are ignored


def _add_batch_dim(logits: Tensor, target: Any) -> tuple[Tensor, Tensor]:
    return logits[None], ag.as_tensor(target)[None]


def _validate_unbatched_target(loss_name: str, logits: Tensor, target: Any) -> None:
    """Replace a ShapeError about `target` with one that gives the shapes before `_add_batch_dim`."""
    if target_shape := ag.as_tensor(target).shape:
        raise ag.ShapeError(
            f"{loss_name}: for input of shape {logits.shape}, a target label must have shape (), got {target_shape}"
        ) from None


def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Compute the negative log-likelihood -input[target] from log-probabilities.

    The arguments and shapes are those of `cross_entropy`, except that `input` is the output of `log_softmax` and
    `target` must contain class indices.

    Example:
        >>> F.nll_loss(ag.tensor([[-0.5, -1.0]]), ag.tensor([1])).item()
        1.0
    """
    log_p = _validate_logits("nll_loss", input)
    reject_output_of("softmax", log_p, "nll_loss takes log-probabilities: use log_softmax")
    if log_p.ndim == 1:
        try:
            return _compute_label_loss(
                "nll_loss", *_add_batch_dim(log_p, target), weight, ignore_index, reduction
            ).squeeze()
        except ag.ShapeError:
            _validate_unbatched_target("nll_loss", log_p, target)
            raise
    return _compute_label_loss("nll_loss", log_p, target, weight, ignore_index, reduction)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Compute the cross-entropy -log softmax(input)[target] from logits.

    Args:
        input: Logits of shape (N, C), (N, C, ...) or (C,), for C classes. Do not apply softmax first.
        target: Class indices, with the shape of `input` without C; or probabilities, with the shape of `input`.
        weight: Optional class weights of shape (C,). For class indices, "mean" divides by the labels' total weight.
        ignore_index: A label that contributes neither to the loss nor to the mean's denominator.
        reduction: "mean", "sum", or "none" for one loss per label.
        label_smoothing: The fraction of the target probability that is distributed uniformly over the classes.

    Example:
        >>> round(F.cross_entropy(ag.zeros(1, 4), ag.tensor([2])).item(), 4)  # log 4
        1.3863
    """
    logits, target = _validate_logits("cross_entropy", input), ag.as_tensor(target)
    reject_output_of("softmax", logits, "cross_entropy applies the softmax itself: pass the logits")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    if logits.ndim == 1:
        options: Any = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": label_smoothing}
        try:
            return cross_entropy(*_add_batch_dim(logits, target), weight, **options).squeeze()
        except ag.ShapeError:
            if target.shape != logits.shape:
                _validate_unbatched_target("cross_entropy", logits, target)
            raise
    if logits.shape[1] == 1:
        raise ag.ShapeError(
            f"cross_entropy: input of shape {logits.shape} has one class, so the loss would always be 0: give the "
            "model an output for each class, or use BCEWithLogitsLoss for binary labels, or mse_loss for regression"
        )
    if _can_use_fused_loss(logits, weight, ignore_index, reduction) and not label_smoothing:
        with suppress(ag.ShapeError, IndexError):  # the general path below handles or rejects other targets
            return blocks.mean_cross_entropy(logits, target)
    if target.shape != logits.shape and not label_smoothing and blocks.can_fuse_cross_entropy(logits, target):
        labels, is_counted = _validate_labels("cross_entropy", logits, target, ignore_index)
        losses = blocks.cross_entropy_rows(logits, labels)
        weight = None if weight is None else _validate_class_weights("cross_entropy", logits, weight)
        losses, label_weights = _apply_class_weights(losses, weight, labels, is_counted)
        return _reduce_label_losses(losses, is_counted, label_weights, reduction)
    log_p = logits.log_softmax(1)
    if target.shape != logits.shape:
        return _compute_label_loss("cross_entropy", log_p, target, weight, ignore_index, reduction, label_smoothing)
    message = (
        "cross_entropy: a target with the shape of input must contain probabilities from 0 to 1 "
        "(for regression, use mse_loss)"
    )
    blocks.check_range(target, -ROUNDING_TOLERANCE, 1 + ROUNDING_TOLERANCE, message)
    if not target.is_floating_point():
        blocks.check_range(target.sum(1), 0, 1, "cross_entropy: an integer target must be one-hot, with row sums of 1")
    p = target.to(logits.dtype)
    p = p * (1 - label_smoothing) + label_smoothing / logits.shape[1] if label_smoothing else p
    if weight is not None:
        p = (p.movedim(1, -1) * _validate_class_weights("cross_entropy", logits, weight)).movedim(-1, 1)
    return reduce_losses(-(p * ag.where((p == 0) & (log_p == -math.inf), 0, log_p)).sum(1), reduction)


def _compute_margin_loss(
    name: str, logits: Tensor, target: Any, p: int, margin: float, weight: Any, reduction: str, scale: float
) -> Tensor:
    if logits.ndim == 1:
        try:
            return _compute_margin_loss(
                name, *_add_batch_dim(logits, target), p, margin, weight, reduction, scale
            ).squeeze()
        except ag.ShapeError:
            _validate_unbatched_target(name, logits, target)
            raise
    if logits.ndim != 2:
        raise ag.ShapeError(f"{name}: input must have shape (N, classes) or (classes,), got {logits.shape}")
    if p not in (1, 2):
        raise ag.ShapeError(f"{name}: p must be 1 or 2, got {p=}")
    is_hinge = p == 1 and type(margin) in (int, float)
    if is_hinge and not blocks.is_by_hand(logits) and _can_use_fused_loss(logits, weight, -1, reduction):
        with suppress(ag.ShapeError, IndexError):  # as in `cross_entropy`
            return blocks.hinge_sum(logits, target, scale / len(logits), margin)
    labels = _validate_labels(name, logits, target)[0].unsqueeze(1)
    is_other_class = labels != ag.arange(logits.shape[1], device=logits.device)
    hinges = (logits - (logits.gather(1, labels) - margin)).relu() * is_other_class
    losses = (hinges if p == 1 else hinges.square()).sum(1) * scale
    if weight is not None:
        losses = losses * _validate_class_weights(name, logits, weight)[labels[:, 0]]
    return reduce_losses(losses, reduction)


def svm_loss(
    input: Any, target: Any, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """Compute the multiclass hinge loss: the sum over classes j ≠ y of max(0, input[j] - input[y] + margin)ᵖ.

    Args:
        input: Class scores of shape (N, C) or (C,).
        target: The class index y of each sample.
        p: The exponent, 1 or 2.
        margin: The amount by which the correct score must exceed each other score for zero loss.
        weight: Optional class weights of shape (C,); each sample's loss is multiplied by weight[y].
        reduction: "mean", "sum", or "none" for one loss per sample.

    Example:
        >>> F.svm_loss(ag.tensor([[3.0, 5.0, 1.0]]), ag.tensor([0])).item()
        3.0
    """
    return _compute_margin_loss(
        "svm_loss", _validate_logits("svm_loss", input), target, p, margin, weight, reduction, 1.0
    )


def multi_margin_loss(
    input: Any, target: Any, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """Compute `svm_loss`, with the same arguments, divided by the number of classes."""
    logits = _validate_logits("multi_margin_loss", input)
    return _compute_margin_loss(
        "multi_margin_loss", logits, target, p, margin, weight, reduction, 1 / max(logits.shape[-1], 1)
    )


class NLLLoss(Loss):
    """The negative log-likelihood loss -input[target], for log-probabilities.

    The arguments and shapes are those of `CrossEntropyLoss`, except that the input is the output of `LogSoftmax` and
    the target must contain class indices.

    Example:
        >>> log_probabilities = nn.LogSoftmax(dim=1)(ag.zeros(1, 2))
        >>> round(nn.NLLLoss()(log_probabilities, ag.tensor([0])).item(), 4)  # log 2
        0.6931
    """

    function = nll_loss

    def __init__(self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=validate_reduction(reduction))


class CrossEntropyLoss(Loss):
    """The cross-entropy loss -log softmax(input)[target], for logits.

    Args:
        weight: Optional class weights of shape (C,). For class indices, "mean" divides by the labels' total weight.
        ignore_index: A label that contributes neither to the loss nor to the mean's denominator.
        reduction: "mean", "sum", or "none" for one loss per label.
        label_smoothing: The fraction of the target probability that is distributed uniformly over the classes.

    Shape:
        input (N, C, ...); target (N, ...) of class indices, or (N, C, ...) of probabilities.

    Example:
        >>> logits, labels = ag.tensor([[2.0, 0.0], [0.0, 0.0]]), ag.tensor([0, 1])
        >>> round(nn.CrossEntropyLoss()(logits, labels).item(), 4)
        0.41
    """

    function = cross_entropy

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            reduction=validate_reduction(reduction),
            label_smoothing=label_smoothing,
        )


class SVMLoss(Loss):
    """The multiclass hinge loss: the sum over classes j ≠ y of max(0, input[j] - input[y] + margin)ᵖ.

    The arguments are those of `F.svm_loss`.

    Shape:
        input (N, C); target (N,) of class indices y.

    Example:
        >>> nn.SVMLoss(margin=2.0)(ag.tensor([[3.0, 5.0, 1.0]]), ag.tensor([0])).item()
        4.0
    """

    function = svm_loss

    def __init__(self, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(p=p, margin=margin, weight=weight, reduction=validate_reduction(reduction))


class MultiMarginLoss(SVMLoss):
    """The loss `SVMLoss`, with the same arguments and shapes, divided by the number of classes."""

    function = multi_margin_loss
