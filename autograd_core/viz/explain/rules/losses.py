"""Rules for the losses: cross-entropy, the SVM loss, and the likelihoods and other pointwise losses."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from autograd_core.functions.losses import RESIDUAL_LOSSES, TWO_OPERAND_LOSSES
from autograd_core.op import OPS
from autograd_core.ops.losses import make_fused_loss
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import (
    align,
    make_indicator,
    make_one_hot,
    multiply,
    sum_axes,
    sum_to_shape,
)
from autograd_core.viz.explain.rules.traced import derive_traced
from autograd_core.viz.explain.symbols import Head, Symbol, get_array
from autograd_core.viz.model.number_format import format_number

BERNOULLI_LOSSES = ("binary_cross_entropy", "logistic_loss")
GAUSSIAN_LOSSES = ("gaussian_nll", "normal_log_prob")


@dataclass(frozen=True)
class Scale:
    """A loss is `coefficient` / `count` times the sum of its terms, where `count` is the divisor of a mean."""

    coefficient: float = 1.0
    count: int = 1


class Reduction:
    """Writes the factor of a loss, such as 1/N, in front of its sum and of its gradients.

    If `scale` is None, the loss is not reduced: its result has an element for each term.
    """

    def __init__(self, derivation: Derivation, scale: Scale | None, noun: str) -> None:
        self.derivation, self.is_reduced = derivation, scale is not None
        self.coefficient, count = (scale.coefficient, scale.count) if scale else (1.0, 1)
        self.count = 1 if count == 1 else derivation.declare("N", count, f"{{}} = {count} is the number of {noun}.")

    def _scale(self, x: Symbol, factor: float, g: Any = 1) -> Symbol:
        coefficient = abs(self.coefficient * factor)
        numerator, denominator = Fraction(coefficient).limit_denominator(100).as_integer_ratio()
        is_decimal = denominator > 2 and 1000 % denominator == 0
        if is_decimal or not math.isclose(numerator / denominator, coefficient, rel_tol=1e-6):
            numerator, denominator = coefficient, 1  # type: ignore[assignment]
        divisor = multiply(denominator, self.count)
        fraction = numerator if type(divisor) is int and divisor == 1 else Symbol("div", (numerator, divisor), 1.0)
        product = multiply(g, fraction, x)
        return -product if self.coefficient * factor < 0 else product

    def set_output(self, terms: Symbol, factor: float = 1) -> None:
        out = self.derivation.out
        total = (
            align(sum_axes(terms, tuple(range(terms.ndim))), out.shape) if self.is_reduced else align(terms, out.shape)
        )
        self.derivation.set_output(self._scale(total, factor))

    def apply_chain_rule(self, derivative: Symbol, factor: float = 1) -> Symbol:
        """Return the gradient for a term whose derivative is `factor` × `derivative`."""
        derivation = self.derivation
        g_shape = () if self.is_reduced else (*derivation.g.shape, *[1] * (derivative.ndim - derivation.g.ndim))
        g = 1 if derivation.vertex.is_loss else align(derivation.g, g_shape)
        return self._scale(derivative, factor, g)

    def set_grad(self, position: int | None, derivative: Symbol, factor: float = 1) -> None:
        if position is not None and self.derivation.needs_grad(position):
            shape = self.derivation.operands[position].shape
            grad = self.apply_chain_rule(derivative, factor)
            self.derivation.set_grad(position, sum_to_shape(grad, shape))


# Losses of scores and class labels, which are operands 0 and 1. Scores of one sample can be a vector.


def _get_scores_and_labels(derivation: Derivation) -> tuple[Symbol, Symbol]:
    scores, labels = derivation.operands[:2]
    if type(labels) is not Symbol:
        labels = derivation.declare("y", np.reshape(labels, scores.shape[:-1]), "{} holds the index of the true class.")
    labels.array = labels.array.astype(np.int64)  # the dummy for freed labels is a float array
    return scores, align(labels, scores.shape[:-1])


def _pick(x: Symbol, labels: Symbol) -> Symbol:
    picked = np.take_along_axis(x.array, labels.array[..., None], -1)
    return Symbol(Head.PICK, (x, labels), picked)


def _make_targets(derivation: Derivation, labels: Symbol, class_count: int, smoothing: float) -> Symbol:
    one_hot = make_one_hot(labels, class_count)
    if not smoothing:
        return one_hot
    alpha = derivation.declare("α", smoothing, f"{{}} = {format_number(smoothing)} is the label smoothing.")
    return derivation.define("t", (1 - alpha) * one_hot + alpha / class_count)


def _derive_likelihood(
    derivation: Derivation, scale: Scale | None, smoothing: float = 0, weights: Any = None, takes_logits: bool = True
) -> None:
    """Derive -Σ weights ⊙ log p[y]. Operand 0 holds logits or log p, and operand 1 labels or probabilities."""
    reduction, (s, y) = Reduction(derivation, scale, "samples"), derivation.operands[:2]
    if has_labels := y.size != s.size or y.dtype.kind != "f":
        s, y = _get_scores_and_labels(derivation)
    p = derivation.define("p", OPS["softmax"](s, (s.ndim - 1,))) if takes_logits else s
    targets = _make_targets(derivation, y, s.shape[-1], smoothing) if has_labels else align(y, s.shape)
    is_one_hot = targets.head is Head.ONE_HOT
    terms = _pick(p, y) if is_one_hot else p
    terms = multiply(1 if is_one_hot else targets, np.log(terms) if takes_logits else terms)
    if weights is None:
        weights = 1
    else:
        weights = derivation.declare(
            "α", weights.reshape(terms.shape), "{} is a sample's weight, or 0 if it is ignored."
        )
    reduction.set_output(multiply(weights, terms), -1)
    reduction.set_grad(0, multiply(weights, p - targets if takes_logits else targets), 1 if takes_logits else -1)


def convert_picked_sum(class_count: int, factor: float, share: float = 0.0) -> tuple[float, float]:
    """Return c and ε such that `picked_sum` is -c Σ ((1 - ε) one_hot(y) + ε / `class_count`) ⊙ scores."""
    total_weight = 1 + share * class_count
    return -factor * total_weight, share * class_count / total_weight


def derive_picked_sum(derivation: Derivation) -> None:
    scores, labels, *factors = derivation.operands
    coefficient, smoothing = convert_picked_sum(scores.shape[-1], *factors)
    _derive_likelihood(derivation, Scale(coefficient * labels.size, labels.size), smoothing, takes_logits=False)


def _derive_svm(derivation: Derivation, scale: Scale, margin: float, power: int) -> None:
    (s, y), reduction = _get_scores_and_labels(derivation), Reduction(derivation, scale, "samples")
    one_hot = make_one_hot(y, s.shape[-1])
    hinges = derivation.define("m", (1 - one_hot) * OPS["maximum"](0, s - _pick(s, y) + margin))
    reduction.set_output(hinges if power == 1 else hinges**2)
    slopes = make_indicator(hinges > 0) if power == 1 else hinges
    reduction.set_grad(0, slopes - one_hot * sum_axes(slopes, (s.ndim - 1,)), power)


def derive_hinge_sum(derivation: Derivation) -> None:
    _, labels, factor, margin = derivation.operands
    _derive_svm(derivation, Scale(factor * labels.size, labels.size), margin, 1)


# Pointwise losses.


def _clamp_if_needed(x: Any, minimum: float) -> Any:
    """Return max(x, `minimum`), as the op computes, but only `x` if that makes no difference."""
    return OPS["maximum"](x, minimum) if np.any(get_array(x) < minimum) else x


def _derive_bernoulli(derivation: Derivation, reduction: Reduction, takes_logits: bool) -> None:
    x, y = derivation.operands[:2]
    if takes_logits:
        p = derivation.define("p", OPS["sigmoid"](x))
        log_p, log_q = np.log(p), np.log(1 - p)
        if np.any(np.abs(x.array) > 10):  # 1 - p has few correct digits
            log_p, log_q = np.log(OPS["sigmoid"](x)), np.log(OPS["sigmoid"](-x))
        reduction.set_grad(0, p - y)
        reduction.set_grad(1, x, -1)
    else:
        log_p, log_q = _clamp_if_needed(np.log(x), -100), _clamp_if_needed(np.log(1 - x), -100)
        reduction.set_grad(0, (x - y) / _clamp_if_needed(x * (1 - x), 1e-12))
        reduction.set_grad(1, log_q - log_p)
    reduction.set_output(y * log_p + (1 - y) * log_q, -1)


def _derive_residual(derivation: Derivation, reduction: Reduction, kind: str, positions: tuple[Any, ...]) -> None:
    """Derive a loss of x - y. `positions` are those of x, y and the loss's parameter; those of absent ones are None."""
    x, y, parameter = (None if position is None else derivation.operands[position] for position in positions)
    residual: Any = x if y is None else x - y
    term_factor, derivative_factor = 1.0, 1
    if kind == "square":
        terms, derivative, derivative_factor = residual**2, residual, 2
    elif kind == "abs":
        terms, derivative = OPS["abs"](residual), OPS["sign"](residual)
    elif kind == "huber":
        terms = OPS["huber"](residual, parameter)
        derivative = OPS["minimum"](OPS["maximum"](residual, -parameter), parameter)  # type: ignore[operator]
    elif kind == "gaussian_nll":
        variance = _clamp_if_needed(parameter, derivation.operands[positions[2] + 1])
        terms, derivative, term_factor = residual**2 / variance + np.log(variance), residual / variance, 0.5
        reduction.set_grad(positions[2], (variance - residual**2) / variance**2, 0.5)
    else:
        sigma: Any = parameter
        constant = Symbol("mul", (2, Symbol(Head.PI, ())), 2 * math.pi)
        terms, term_factor = residual**2 / sigma**2 + np.log(constant * sigma**2), -0.5
        derivative, derivative_factor = residual / sigma**2, -1
        reduction.set_grad(positions[2], (sigma**2 - residual**2) / sigma**3, -1)
    reduction.set_output(terms, term_factor)
    reduction.set_grad(positions[0], derivative, derivative_factor)
    reduction.set_grad(positions[1], derivative, -derivative_factor)


def _derive_pointwise(derivation: Derivation, kind: str, scale: Scale | None, positions: tuple[Any, ...]) -> None:
    reduction = Reduction(derivation, scale, "terms")
    if kind in BERNOULLI_LOSSES:
        _derive_bernoulli(derivation, reduction, takes_logits=kind == "logistic_loss")
    elif kind == "relative_entropy":
        log_q, p = derivation.operands[:2]
        log_p = np.log(p if np.all(get_array(p)) else OPS["where"](p == 0, 1, p))
        reduction.set_output(p * (log_p - log_q))
        reduction.set_grad(0, p, -1)
        reduction.set_grad(1, log_p - log_q + (1 if np.all(get_array(p)) else make_indicator(p > 0)))
    else:
        _derive_residual(derivation, reduction, kind, positions)


def derive_unreduced_loss(derivation: Derivation) -> None:
    operands, shape = derivation.operands[:2], derivation.out.shape
    if not all(type(x) is Symbol for x in operands) or operands[0].shape != shape:
        return derive_traced(derivation)
    return _derive_pointwise(derivation, derivation.vertex.op_name, None, (0, None, 1))


def derive_mean_loss(derivation: Derivation) -> None:
    x, _, loss, *static_arguments = derivation.operands
    losses = RESIDUAL_LOSSES | TWO_OPERAND_LOSSES
    kind = next(name for name, op in losses.items() if make_fused_loss(op, name in RESIDUAL_LOSSES) is loss)
    del derivation.operands[2]
    positions = (0, None, 1) if kind == "gaussian_nll" else (0, 1, 2 if static_arguments else None)
    _derive_pointwise(derivation, kind, Scale(1, x.size), positions)


def derive_merged_loss(derivation: Derivation) -> None:
    """The operands are x, y or None, the op's remaining operands, the op's name, and the `Scale`."""
    _, y, *parameters, kind, scale = derivation.operands
    _derive_pointwise(derivation, kind, scale, (0, None if y is None else 1, 2 if parameters else None))


def derive_sigmoid(derivation: Derivation) -> None:
    """Under the Bernoulli likelihood, σ′(s) cancels the denominator of dl/dp, which leaves p - y."""
    derive_traced(derivation)
    p = derivation.out
    for user, position in derivation.vertex.uses[:1] if len(derivation.vertex.uses) == 1 else ():
        if user.op_name == "merged_loss" and user.operands[-2] == "binary_cross_entropy" and position == 0:
            loss = derivation.make_sibling(user)
            if np.all(p.array * (1 - p.array) >= 1e-12) and p.shape == np.shape(loss.operands[1]):
                reduction = Reduction(loss, user.operands[-1], "terms")
                derivation.grads[0].formulas.append(reduction.apply_chain_rule(p - loss.operands[1]))


RULES = {
    "cross_entropy": lambda d: _derive_likelihood(
        d,
        Scale(1, d.operands[1].size),
    ),
    "cross_entropy_rows": lambda d: _derive_likelihood(d, None),
    "merged_cross_entropy": lambda d: _derive_likelihood(d, *d.operands[2:]),
    "picked_sum": derive_picked_sum,
    "hinge_sum": derive_hinge_sum,
    "merged_svm_loss": lambda d: _derive_svm(d, *d.operands[2:]),
    "mean_loss": derive_mean_loss,
    "merged_loss": derive_merged_loss,
    "sigmoid": derive_sigmoid,
    **dict.fromkeys((*BERNOULLI_LOSSES, *GAUSSIAN_LOSSES, "relative_entropy"), derive_unreduced_loss),
}
