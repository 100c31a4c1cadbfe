"""Matchers for a loss together with its reduction and constant factors."""

import math
from typing import Any

import numpy as np

from autograd_core.viz.explain.matchers.base import MAX_CHAIN_LENGTH, Match, make_merged_op
from autograd_core.viz.explain.rules.losses import BERNOULLI_LOSSES, Scale, convert_picked_sum
from autograd_core.viz.model.nodes import Vertex
from autograd_core.viz.model.patterns import (
    is_unit_reshape,
    skip_full_mask,
    skip_unit_reshapes,
)
from autograd_core.viz.model.textbook_names import RESIDUAL_LOSS_OPS


def _skip_reductions(x: Vertex) -> tuple[Vertex, Scale]:
    """Return the terms of which the scalar `x` is a scaled sum, and the scale."""
    coefficient, count, output = 1.0, 1, x
    for _ in range(MAX_CHAIN_LENGTH):
        if x.op is None or (x.is_user_named and x is not output):
            break
        literals = [operand.literal for operand in x.operands] if x.op_name in ("mul", "div") else []
        if x.op_name in ("sum", "mean") or is_unit_reshape(x):
            count *= x.operands[0].size // max(x.size, 1) if x.op_name == "mean" else 1
            x = x.operands[0]
        elif x.op_name == "neg":
            coefficient, x = -coefficient, x.operands[0]
        elif x.op_name in ("mul", "div") and literals[1]:
            coefficient, x = coefficient * literals[1] ** (1 if x.op_name == "mul" else -1), x.operands[0]
        elif x.op_name == "mul" and literals[0]:
            coefficient, x = coefficient * literals[0], x.operands[1]
        elif x.op_name == "where":
            x = skip_full_mask(x)
        else:
            break
    return x, Scale(coefficient, count)


def _find_picked_labels(x: Vertex) -> np.ndarray | None:
    """Return the labels y if `x` selects element y[n] of each row n of a matrix."""
    if x.op_name != "index" or len(x.operands[0].shape) != 2:
        return None
    (row_count, class_count), index = x.operands[0].shape, [entry for entry in x.operands[1] if entry is not ...]
    if len(index) != 2 or not all(type(entry) is np.ndarray and entry.dtype.kind == "i" for entry in index):
        return None
    is_each_row = index[0].shape == index[1].shape and np.array_equal(index[0].ravel(), np.arange(row_count))
    return index[1].ravel() % class_count if is_each_row else None


def _is_unnamed_constant(x: Vertex) -> bool:
    return x.node is None and not x.is_named and x.value is not None


def _skip_sample_weights(x: Vertex) -> tuple[Vertex, Any, int]:
    """Return the terms that `x` weights, as for class weights and `ignore_index`, the weights, and their sign."""
    weights, sign = np.ones(x.size), 1
    for _ in range(MAX_CHAIN_LENGTH):
        match x:
            case (
                Vertex(op_name="where", operands=[factor, inner, Vertex(literal=0)])
                | Vertex(op_name="mul", operands=[inner, factor])
            ) if _is_unnamed_constant(factor) and factor.shape == inner.shape == x.shape:
                x, weights = inner, weights * np.ravel(factor.value)
            case Vertex(op_name="neg", operands=[x]):
                sign = -sign
            case _ if is_unit_reshape(x):
                x = x.operands[0]
    return x, None if np.all(weights == 1) else weights, sign


def _find_logits(log_p: Vertex) -> Vertex | None:
    is_log_softmax = log_p.op_name == "log_softmax" and len(log_p.shape) == 2 and log_p.operands[1] == (1,)
    return _skip_batch_axis(log_p.operands[0]) if is_log_softmax else None


def _make_cross_entropy_match(logits: Any, targets: Any, scale: Any, smoothing: float = 0, weights: Any = None) -> Any:
    operands = [logits, targets, scale, smoothing, weights]
    return None if logits is None or targets is None else Match(make_merged_op("merged_cross_entropy"), operands)


def _match_cross_entropy(terms: Vertex, scale: Scale | None) -> Match | None:
    """Match each of the forms that `cross_entropy` records. `scale` is None if the terms are not summed."""
    match terms, scale:
        case Vertex(op_name="cross_entropy", operands=[logits, labels]), Scale(coefficient):
            return _make_cross_entropy_match(_skip_batch_axis(logits), labels, Scale(coefficient, labels.size))
        case Vertex(op_name="picked_sum", operands=[log_p, labels, *factors]), Scale(coefficient):
            factor, smoothing = convert_picked_sum(log_p.shape[1], *factors)
            scale = Scale(coefficient * factor * labels.size, labels.size)
            return _make_cross_entropy_match(_find_logits(log_p), labels, scale, smoothing)
        case Vertex(op_name="mul", operands=[targets, Vertex(op_name="where", operands=[mask, _, log_p])]), Scale():
            is_constant = all(
                x.node is None and x.value is not None and x.shape == log_p.shape for x in (targets, mask)
            )
            if is_constant and not np.any(mask.value) and np.allclose(np.sum(targets.value, -1), 1):
                return _make_cross_entropy_match(_find_logits(log_p), targets, Scale(-scale.coefficient, scale.count))  # type: ignore[union-attr]
    picked, weights, sign = _skip_sample_weights(terms)
    if (labels := _find_picked_labels(picked)) is None or (scale is None and sign > 0):
        return None
    scale = scale and Scale(-sign * scale.coefficient, scale.count)
    return _make_cross_entropy_match(_find_logits(picked.operands[0]), labels, scale, weights=weights)


def _skip_batch_axis(scores: Vertex) -> Vertex:
    source = skip_unit_reshapes(scores)
    return source if source.shape == scores.shape[1:] else scores


def _match_svm_loss(terms: Vertex, scale: Scale) -> Match | None:
    """Match relu(s - (s[y] - margin)) ⊙ [j ≠ y], which may be squared."""
    power = 2 if terms.op_name == "square" else 1
    match terms.operands[0] if power == 2 else terms:
        case Vertex(op_name="mul", operands=[Vertex(op_name="relu", operands=[difference]), Vertex(node=None) as mask]):
            match difference:
                case Vertex(op_name="sub", operands=[s, Vertex(op_name="sub", operands=[picked, margin])]):
                    labels, margin = _find_picked_labels(picked), margin.literal
                    if labels is None or margin is None or picked.operands[0] is not s or picked.shape[1:] != (1,):
                        return None
                    if np.array_equal(mask.value, labels[:, None] != np.arange(s.shape[1])):
                        operands = [_skip_batch_axis(s), labels, scale, margin, power]
                        return Match(make_merged_op("merged_svm_loss"), operands)
    return None


def _match_pointwise_loss(terms: Vertex, scale: Scale) -> Match | None:
    kind, operands = terms.op_name, terms.operands
    if kind == "pow" and operands[1].literal == 2:
        kind, operands = "square", operands[:1]
    if not terms.shape or not terms.size or operands[0].shape != terms.shape:  # a scalar circuit shows every op
        return None
    if kind in RESIDUAL_LOSS_OPS:
        residual, *parameters = operands
        pair: list[Any] = [residual, None]
        if residual.op_name == "sub" and not residual.is_user_named and len(residual.uses) == 1:
            pair = sorted(residual.operands, key=lambda x: x.node is None)  # these losses are even functions
        parameters = [x.operands[0] if getattr(x, "op_name", "") == "broadcast" else x for x in parameters]
        operands = pair + [x if type(x) is not Vertex or x.name else x.literal for x in parameters]
    elif kind not in (*BERNOULLI_LOSSES, "relative_entropy") or (
        kind not in BERNOULLI_LOSSES and not operands[1].shape
    ):
        return None
    return Match(make_merged_op("merged_loss"), [*operands, kind, scale])


def match_loss(vertex: Vertex) -> Match | None:
    if vertex.size != 1:
        return _match_cross_entropy(vertex, None) if vertex.op_name == "where" and len(vertex.shape) == 1 else None
    terms, scale = _skip_reductions(vertex)
    if not terms.has_registered_op or type(terms.operands[0]) is not Vertex or not math.isfinite(scale.coefficient):
        return None
    return _match_cross_entropy(terms, scale) or _match_svm_loss(terms, scale) or _match_pointwise_loss(terms, scale)
