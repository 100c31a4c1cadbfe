"""Losses over class scores and integer labels: negative log-likelihood and multiclass hinge loss.

`loss_type` is "nll", "smoothed_nll" or "hinge". `hyperparameter` is the label smoothing weight of each score, or the
hinge margin.
"""

from functools import partial
from typing import Any

import numpy as np

from autograd_core.backends.cpu.allocator import empty
from autograd_core.backends.cpu.builder import (
    Chunk,
    Float64Accumulator,
    IndexPointer,
    Int,
    LaneCount,
    Pointer,
    Vec,
    as_vec,
    emit_loop,
    emit_overlapping_vector_loop,
    make_lane_mask,
    reduce_row,
    select,
)
from autograd_core.backends.cpu.kernels.layout import to_row_major
from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count


def _compute_margins(scores: Pointer, label: Int, margin: Vec, offset: Int, count: LaneCount) -> Any:
    """Return scores - scores[label] + margin. The label's lane is multiplied by 0, so that a NaN there propagates."""
    return (scores.load(offset, count) - (scores[label] - margin)) * select(
        make_lane_mask(label - offset), as_vec(0), 1.0
    )


def _compute_hinge_terms(*arguments: Any) -> Any:
    return np.maximum(_compute_margins(*arguments), 0)


def _compute_hinge_gradients(g: Vec, scores: Pointer, label: Int, margin: Vec, offset: Int, count: LaneCount) -> Vec:
    return select(
        (_compute_margins(scores, label, margin, offset, count) <= 0) | make_lane_mask(label - offset), 0.0, g
    )


@Kernel
def _sum_losses(
    chunk: Chunk, thread: Int, x: Pointer, labels: IndexPointer, out: Pointer, *scalars: Any, loss_type: str
) -> None:
    (scale, hyperparameter, row_count, class_count), total = scalars, Float64Accumulator()
    for row in emit_loop(row_count):
        scores, label = x + row * class_count, labels[row]
        if loss_type == "hinge":
            total.add(
                reduce_row(np.add, 0.0, class_count, partial(_compute_hinge_terms, scores, label, hyperparameter))
            )
        else:
            total.add(scores[label])
        if loss_type == "smoothed_nll":
            total.add(reduce_row(np.add, 0.0, class_count, scores.load, accumulator_count=4) * hyperparameter)
    out.store_scalar(0, total.value * scale)


@Kernel
def _compute_loss_gradient(
    chunk: Chunk, thread: Int, x: Pointer, labels: IndexPointer, out: Pointer, *scalars: Any, loss_type: str
) -> None:
    g, hyperparameter, row_count, class_count = scalars
    g = g[0] if isinstance(g, Pointer) else g
    for row in chunk.emit_loop(row_count):
        label = labels[row]
        compute_gradients = partial(_compute_hinge_gradients, g, x + row * class_count, label, hyperparameter)
        smoothing_grad = g * hyperparameter if loss_type == "smoothed_nll" else 0.0
        for offset, count in emit_overlapping_vector_loop(class_count):
            out.store(
                row * class_count + offset,
                compute_gradients(offset, count) if loss_type == "hinge" else smoothing_grad,
                count,
            )
        out.store_scalar(
            row * class_count + label,
            -reduce_row(np.add, 0.0, class_count, compute_gradients) if loss_type == "hinge" else g + smoothing_grad,
        )


def _run_forward(loss_type: str, scores: np.ndarray, labels: np.ndarray, *scalars: float) -> np.ndarray:
    out = empty((), scores.dtype)
    _sum_losses(
        scores.dtype, 1, to_row_major(scores), to_row_major(labels), out, *scalars, *scores.shape, loss_type=loss_type
    )
    return out


def _run_backward(loss_type: str, g: Any, scores: np.ndarray, labels: np.ndarray, hyperparameter: float) -> np.ndarray:
    out, chunk_count = empty(scores.shape, scores.dtype), choose_chunk_count(scores.size, 16384, len(scores))
    arguments = (
        to_row_major(scores),
        to_row_major(labels),
        out,
        g if type(g) is np.ndarray else float(g),
        hyperparameter,
    )
    _compute_loss_gradient(scores.dtype, chunk_count, *arguments, *scores.shape, loss_type=loss_type)
    return out


hinge_forward, hinge_backward = partial(_run_forward, "hinge"), partial(_run_backward, "hinge")


def nll_forward(scores: np.ndarray, labels: np.ndarray, scale: float, smoothing: float = 0.0) -> np.ndarray:
    return _run_forward("smoothed_nll" if smoothing else "nll", scores, labels, scale, smoothing)


def nll_backward(g: Any, scores: np.ndarray, labels: np.ndarray, smoothing: float) -> np.ndarray:
    return _run_backward("smoothed_nll" if smoothing else "nll", g, scores, labels, smoothing)
