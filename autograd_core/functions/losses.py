"""The fused losses and range checks that the losses of `nn` are built on."""

from typing import Any

import numpy as np

from autograd_core.backends.cuda.array import GPU_ARRAYS, is_on_gpu, on_host
from autograd_core.backends.dispatch import MIN_KERNEL_SIZE, fused_on_gpu, opaque_call
from autograd_core.backends.trace_state import run_eagerly
from autograd_core.devices import make_device_mismatch_error
from autograd_core.dtypes import is_floating
from autograd_core.eager.batched_tensor import BatchedTensor, unwrap_all_levels
from autograd_core.errors import ShapeError
from autograd_core.functions.layers import can_use_eager_cpu_fused_op
from autograd_core.op import as_array
from autograd_core.ops import elementwise, losses, softmax
from autograd_core.tensors import Tensor, apply, as_operand, as_tensor


@fused_on_gpu()
def _is_within_on_gpu(values: Any, low: float, high: float) -> Any:
    return ~((values < low) | (values > high)).any()


@opaque_call
def is_within(values: np.ndarray, low: float, high: float) -> bool:
    """Return whether no value is outside [low, high]. A NaN does not count as outside."""
    if type(values) in GPU_ARRAYS:
        return _is_within_on_gpu(values, low, high)
    values = np.asarray(values)
    # Viewed as unsigned, a negative value exceeds `high`.
    if low == 0 and high < 2**63 and values.dtype == np.int64 and values.size:
        unsigned = values.view(np.uint64)
        return unsigned.item(unsigned.argmax()) <= high  # `argmax` has less call overhead than `max`
    return not values.size or not (np.fmin.reduce(values, None) < low or np.fmax.reduce(values, None) > high)


def check_range(x: Tensor, low: float, high: float, rule: str, error: type[Exception] = ValueError) -> None:
    """Raise `error` if an element of `x` is outside [`low`, `high`]; unlike an `if`, this works inside vmap.

    Args:
        rule: The start of the error message, to which the offending value is appended.
    """
    if not is_within(values := as_array(unwrap_all_levels(x)._value), low, high):
        run_eagerly(rule)
        minimum = np.fmin.reduce(values := on_host(values), None)
        invalid_value = minimum if minimum < low else np.fmax.reduce(values, None)
        raise error(f"{rule}, got {invalid_value!s}")  # str gives the shortest digits that are exact in the dtype


# Functions of x - y.
RESIDUAL_LOSSES = {op.name: op for op in (elementwise.square, elementwise.absolute, losses.huber)}
# Functions of both x and y.
TWO_OPERAND_LOSSES = {
    op.name: op
    for op in (losses.binary_cross_entropy, losses.logistic_loss, losses.relative_entropy, losses.gaussian_nll)
}


def pairwise_loss(kind: str, x: Tensor, y: Tensor, *settings: float, mean: bool = False) -> Tensor:
    """Return the elementwise loss between `x` and `y`, or its mean.

    Args:
        kind: "square", "abs" or "huber", which are functions of x - y; or "binary_cross_entropy", "logistic_loss",
            "relative_entropy" or "gaussian_nll", which are functions of x and y.
        settings: The remaining operands of the loss, such as the delta of "huber".
    """
    op, settings = (RESIDUAL_LOSSES.get(kind) or TWO_OPERAND_LOSSES[kind]), tuple(map(as_operand, settings))
    if (
        mean
        and x.numel() >= MIN_KERNEL_SIZE
        and x.shape == y.shape
        and can_use_eager_cpu_fused_op(x, y)
        and x.is_floating_point()
    ):
        return apply(losses.mean_loss, x, y, losses.make_fused_loss(op, kind in RESIDUAL_LOSSES), *map(float, settings))
    elementwise_loss = apply(op, x - y, *settings) if kind in RESIDUAL_LOSSES else apply(op, x, y, *settings)
    return elementwise_loss.mean() if mean else elementwise_loss


def _prepare_labels(name: str, logits: Tensor, labels: Any) -> Any:
    """Validate `labels` against `logits`, and return them as an array that the caller cannot mutate."""
    if type(logits) is BatchedTensor or type(labels) is BatchedTensor:
        raise ShapeError(f"{name}: this fused loss does not support vmap; use the losses of nn.functional")
    labels = as_array(as_tensor(labels)._value)
    if logits.ndim != 2 or not is_floating(logits.dtype):
        raise ShapeError(
            f"{name}: scores must be floating-point with shape (N, C), "
            f"got dtype={logits.dtype} and shape={logits.shape}"
        )
    if labels.shape != logits.shape[:1] or labels.dtype != np.int64:
        raise ShapeError(
            f"{name}: labels must be int64 with shape {logits.shape[:1]}, one label for each row of scores, "
            f"got dtype={labels.dtype} and shape={labels.shape}"
        )
    if not labels.size:
        raise ShapeError(f"{name}: scores must have at least one row, got shape={logits.shape}")
    if not is_within(labels, 0, logits.shape[1] - 1):
        if not (class_count := logits.shape[1]):
            raise IndexError(f"{name}: scores must have at least one class, got shape={logits.shape}")
        actual = ""
        if type(labels) is np.ndarray:  # `nn` catches this error for `ignore_index`, so avoid a GPU synchronization
            actual = f", got {minimum if (minimum := labels.min()) < 0 else labels.max()}"
        raise IndexError(
            f"{name}: scores has {class_count} classes, so labels must be from 0 to {class_count - 1}{actual}"
        )
    if is_on_gpu(labels) and not logits.is_cuda:
        raise make_device_mismatch_error(name)
    return labels if is_on_gpu(labels) else labels.copy()


def mean_cross_entropy(scores: Tensor, labels: Any) -> Tensor:
    """Return the mean of -log softmax(scores)[label] over the rows, as one fused op.

    `F.cross_entropy` is the general form.
    """
    return apply(softmax.cross_entropy, scores, _prepare_labels("cross_entropy", scores, labels))


def can_fuse_cross_entropy(scores: Tensor, labels: Tensor) -> bool:
    """Return whether `cross_entropy_rows` is worthwhile: `scores` is a large matrix on the CPU, outside vmap."""
    is_batched = BatchedTensor in (type(scores), type(labels))
    return not is_batched and scores.ndim == 2 and not scores.is_cuda and scores.numel() >= MIN_KERNEL_SIZE


def cross_entropy_rows(scores: Tensor, labels: Any) -> Tensor:
    """Return -log softmax(scores)[label] for each row, as one fused op."""
    return apply(softmax.cross_entropy_rows, scores, _prepare_labels("cross_entropy", scores, labels))


def picked_sum(scores: Tensor, labels: Any, scale: float, share: float = 0.0) -> Tensor:
    """Return scale · (Σᵢ scores[i, labels[i]] + share · Σ scores), as one fused op.

    `share` is the weight for label smoothing. `F.nll_loss` is the general form.
    """
    return apply(losses.picked_sum, scores, _prepare_labels("nll_loss", scores, labels), float(scale), float(share))


def hinge_sum(scores: Tensor, labels: Any, scale: float, margin: float) -> Tensor:
    """Return scale · Σ max(0, scores[i, j] - scores[i, labels[i]] + margin) over all i and j ≠ labels[i].

    `F.svm_loss` is the general form.
    """
    return apply(losses.hinge_sum, scores, _prepare_labels("svm_loss", scores, labels), float(scale), float(margin))
