"""Margin losses, for ranking and for learning embeddings. `reduction` is "mean", "sum" or "none"."""

from collections.abc import Callable
from functools import partial
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.layers.distance import cosine_similarity, pairwise_distance
from nn.losses.base import (
    Loss,
    reduce_losses,
    reduce_weighted_losses,
    validate_broadcastable,
    validate_operands,
    validate_reduction,
)


def _validate_signs(loss_name: str, target: Any, values: Tensor) -> Tensor:
    signs = validate_broadcastable(loss_name, "target", target, values)
    blocks.check_range(signs.detach().abs(), 1, 1, f"{loss_name}: target must be 1 or -1, so its magnitude must be 1")
    return signs


def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Compute max(0, margin - target·(input1 - input2)), where target is 1 if input1 should be larger, else -1."""
    x1, x2 = validate_operands("margin_ranking_loss", input1, input2)
    violations = (x2 - x1) * validate_broadcastable("margin_ranking_loss", "target", target, x1)
    return reduce_losses((violations + margin).clamp_min(0), reduction)


def hinge_embedding_loss(input: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """Compute the distance `input` where target is 1, and max(0, margin - input) where it is -1."""
    distances = ag.as_floats(input)
    is_similar = _validate_signs("hinge_embedding_loss", target, distances) > 0
    return reduce_losses(ag.where(is_similar, distances, (margin - distances).clamp_min(0)), reduction)


def cosine_embedding_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Compute 1 - cos where target is 1, and max(0, cos - margin) where it is -1, for the cosine between two rows."""
    cosines = cosine_similarity(input1, input2, -1, 1e-6)
    is_similar = (_validate_signs("cosine_embedding_loss", target, cosines) > 0).to(cosines.dtype)
    # Weights of 0 and 1 are cheaper than `where`, whose gradient masks would propagate through the norms.
    return reduce_losses((cosines - margin).clamp_min(0) * (1 - is_similar) + (1 - cosines) * is_similar, reduction)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """Compute the logistic loss log(1 + exp(-target·input)), for targets of 1 and -1."""
    logits, signs = validate_operands("soft_margin_loss", input, target)
    return -reduce_losses(ag.log_sigmoid(logits * signs), reduction)


def multilabel_soft_margin_loss(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """Compute each sample's mean over the classes of `binary_cross_entropy_with_logits`, scaled by `weight`."""
    name = "multilabel_soft_margin_loss"
    losses = reduce_weighted_losses(name, blocks.logistic_loss(*validate_operands(name, input, target)), weight, "none")
    return reduce_losses(losses.mean(-1), reduction)


def triplet_margin_with_distance_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    *,
    distance_function: Callable[..., Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Compute max(0, d(anchor, positive) - d(anchor, negative) + margin), where d is `distance_function`.

    By default, d is `pairwise_distance`. If `swap` is true, d(positive, negative) replaces d(anchor, negative) wherever
    it is smaller.
    """
    if not margin > 0:
        raise ValueError(f"a triplet loss requires a positive margin, got {margin=}")
    compute_distance = pairwise_distance if distance_function is None else distance_function
    negative_distance = compute_distance(anchor, negative)
    if swap:
        negative_distance = ag.minimum(negative_distance, compute_distance(positive, negative))
    return reduce_losses((compute_distance(anchor, positive) - negative_distance + margin).clamp_min(0), reduction)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Compute `triplet_margin_with_distance_loss` for the distance `pairwise_distance(x1, x2, p, eps)`."""
    distance = partial(pairwise_distance, p=p, eps=eps)
    return triplet_margin_with_distance_loss(
        anchor, positive, negative, distance_function=distance, margin=margin, swap=swap, reduction=reduction
    )


class MarginRankingLoss(Loss):
    """The loss max(0, margin - target·(input1 - input2)); see `F.margin_ranking_loss`."""

    function = margin_ranking_loss

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=validate_reduction(reduction))


class HingeEmbeddingLoss(Loss):
    """A loss on the distances of similar and dissimilar pairs; see `F.hinge_embedding_loss`."""

    function = hinge_embedding_loss

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=validate_reduction(reduction))


class CosineEmbeddingLoss(Loss):
    """A loss on the cosines of similar and dissimilar pairs; see `F.cosine_embedding_loss`."""

    function = cosine_embedding_loss

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=validate_reduction(reduction))


class SoftMarginLoss(Loss):
    """The logistic loss log(1 + exp(-target·input)), for targets of 1 and -1."""

    function = soft_margin_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=validate_reduction(reduction))


class MultiLabelSoftMarginLoss(Loss):
    """Each sample's mean over the classes of the binary cross-entropy, for logits of shape (N, C)."""

    function = multilabel_soft_margin_loss

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=validate_reduction(reduction))


class TripletMarginLoss(Loss):
    """The loss max(0, ‖anchor - positive‖ - ‖anchor - negative‖ + margin); see `F.triplet_margin_loss`."""

    function = triplet_margin_loss

    def __init__(
        self, margin: float = 1.0, p: float = 2.0, eps: float = 1e-6, swap: bool = False, *, reduction: str = "mean"
    ) -> None:
        super().__init__(margin=margin, p=p, eps=eps, swap=swap, reduction=validate_reduction(reduction))


class TripletMarginWithDistanceLoss(Loss):
    """The triplet loss for any distance function; see `F.triplet_margin_with_distance_loss`."""

    function = triplet_margin_with_distance_loss

    def __init__(
        self,
        *,
        distance_function: Callable[..., Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            distance_function=distance_function, margin=margin, swap=swap, reduction=validate_reduction(reduction)
        )
