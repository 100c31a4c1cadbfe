"""Connectionist temporal classification (Graves et al., 2006), a loss for labels with no alignment to the input."""

import math
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.losses.base import Loss, reduce_losses, validate_reduction


def _convert_to_array(values: Any) -> np.ndarray:
    return np.array(values.detach().cpu() if isinstance(values, Tensor) else values, np.int64)


def _interleave_blanks(targets: np.ndarray, lengths: np.ndarray, blank: int, class_count: int) -> np.ndarray:
    """Return the class of each state of each sample: blank, label, blank, ..., padded with blanks to one length."""
    is_label = np.arange(lengths.max()) < lengths[:, None]
    is_padded = targets.ndim == 2 and len(targets) == len(lengths) and targets.shape[1] >= lengths.max()
    if not is_padded and targets.shape != (lengths.sum(),):
        raise ag.ShapeError(f"ctc_loss: targets of shape {targets.shape} does not match target_lengths={lengths}")
    labels = targets[:, : lengths.max()][is_label] if is_padded else targets
    if (invalid_labels := labels[(labels < 0) | (labels >= class_count) | (labels == blank)]).size:
        raise ValueError(
            f"ctc_loss: targets must be from 0 to {class_count - 1} and differ from {blank=}, got {invalid_labels[0]}"
        )
    states = np.full((len(lengths), 2 * lengths.max() + 1), blank)
    states[:, 1::2][is_label] = labels
    return states


class AlignmentLikelihood(ag.autograd.Function):
    """The log-probability of all paths through the states, given each state's log-probability at each step.

    The forward pass is the forward algorithm. The gradient is the posterior probability of each state at each step.
    """

    @staticmethod
    def forward(
        ctx: Any, emissions: Tensor, states: np.ndarray, step_counts: np.ndarray, label_counts: np.ndarray
    ) -> Tensor:
        step_count, state_count, batch_size = emissions.shape
        # A path skips a blank between two different labels, moves to the next state, or stays in its state.
        penalties = np.zeros((3, *states.shape))
        penalties[0, 2:][states[2:] == states[:-2]] = -math.inf
        # alpha[t, 2 + s] is the log-probability of being in state s after t steps.
        alpha = np.full((step_count + 1, state_count + 2, batch_size), -math.inf)
        alpha[0, 2] = 0
        # sources[t, k, s] is alpha[t, k + s], and fractions[t, k, s] its share of the paths into state s.
        shape = (step_count, 3, state_count, batch_size)
        sources = np.ndarray(shape, alpha.dtype, alpha, 0, (*alpha.strides[:2], *alpha.strides[1:]))
        fractions, log_p = np.empty(shape), np.array(emissions.detach().cpu(), np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            for source, terms, current, step_log_p in zip(sources, fractions, alpha[1:, 2:], log_p):
                largest = np.maximum.reduce(np.add(source, penalties, terms), initial=-1e300)
                np.exp(np.subtract(terms, largest, terms), terms)
                np.add(np.log(np.add.reduce(terms)) + largest, step_log_p, current)
            fractions /= np.maximum(fractions.sum(1, keepdims=True), 1)  # the sum is 0 for an unreachable state
            ends = step_counts, 2 * label_counts + [[1], [2]], np.arange(batch_size)
            total = np.logaddexp(*alpha[ends])
            ctx.arrays = fractions, ends, np.exp(alpha[ends] - np.where(total == -math.inf, 0, total))
        return ag.tensor(total, dtype=emissions.dtype, device=emissions.device)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None, None]:
        fractions, ends, end_probabilities = ctx.arrays
        step_count, _, state_count, batch_size = fractions.shape
        posterior = np.zeros((step_count + 1, state_count + 2, batch_size))
        posterior[ends] = end_probabilities
        for step in reversed(range(step_count)):
            for offset, flow in enumerate(fractions[step] * posterior[step + 1, 2:]):
                posterior[step, offset : offset + state_count] += flow
        return ag.tensor(posterior[1:, 2:], dtype=g.dtype, device=g.device) * g, None, None, None


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compute the negative log-probability of all the alignments of the steps with the target labels.

    It has a first derivative only. A sample with no alignment has an infinite loss and a gradient of zeros.

    Args:
        log_probs: The output of `log_softmax`, of shape (T, N, C) or (T, C).
        targets: The labels, padded to shape (N, S) or concatenated into one vector.
        input_lengths: The number of steps of each sample.
        target_lengths: The number of labels of each sample.
        blank: The class that stands for no label.
        reduction: "sum", "none", or "mean", which first divides each loss by its target length.
        zero_infinity: Whether to replace an infinite loss with 0.

    Example:
        >>> log_probs = ag.zeros(2, 1, 2).log_softmax(2)  # 3 of the 4 paths give the label 1
        >>> round(F.ctc_loss(log_probs, ag.tensor([[1]]), [2], [1]).neg().exp().item(), 4)
        0.75
    """
    ag.compiler.run_eagerly("ctc_loss runs in NumPy")
    log_p = ag.as_floats(log_probs)
    if log_p.ndim == 2:
        options = blank, reduction, zero_infinity
        return ctc_loss(log_p[:, None], targets, input_lengths, target_lengths, *options).squeeze()
    step_counts, label_counts = (_convert_to_array(lengths).ravel() for lengths in (input_lengths, target_lengths))
    if log_p.ndim != 3 or not 0 < log_p.shape[1] == len(step_counts) == len(label_counts):
        raise ag.ShapeError(
            f"ctc_loss: expected log_probs (T, N, C), and N input_lengths and target_lengths, "
            f"got shape {log_p.shape}, and {len(step_counts)} and {len(label_counts)} lengths"
        )
    if min(step_counts.min(), label_counts.min()) < 0 or step_counts.max() > len(log_p):
        raise ValueError(
            f"ctc_loss: lengths must be non-negative, and input_lengths at most T = {len(log_p)}, "
            f"got input_lengths={step_counts} and target_lengths={label_counts}"
        )
    if not 0 <= blank < log_p.shape[2]:
        raise ValueError(f"ctc_loss: {blank=} is out of range for {log_p.shape[2]} classes")
    states = _interleave_blanks(_convert_to_array(targets), label_counts, blank, log_p.shape[2]).T
    step_count, batch_size, class_count = log_p.shape
    columns = states + np.arange(batch_size) * class_count
    emissions = blocks.rearrange(log_p, (step_count, batch_size * class_count))[:, columns]
    losses = -AlignmentLikelihood.apply(emissions, states, step_counts, label_counts)
    if zero_infinity:
        losses = ag.where(losses == math.inf, 0, losses)
    if validate_reduction(reduction) == "mean":
        losses = losses / ag.tensor(label_counts.clip(min=1), dtype=losses.dtype, device=losses.device)
    return reduce_losses(losses, reduction)


class CTCLoss(Loss):
    """The connectionist temporal classification loss, with the arguments of `F.ctc_loss`.

    Call it as `loss(log_probs, targets, input_lengths, target_lengths)`.
    """

    function = ctc_loss

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(blank=blank, reduction=validate_reduction(reduction), zero_infinity=zero_infinity)
