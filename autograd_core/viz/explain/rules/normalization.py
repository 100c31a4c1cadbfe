"""Rules for batch, layer, RMS and group normalization, which differ only in what they average over, and variance."""

from collections.abc import Callable

import numpy as np

from autograd_core.ops.shapes import Axes, Shape, compute_keepdims_shape, reduce_mean, total
from autograd_core.viz.explain.derivation import Derivation
from autograd_core.viz.explain.formulas import align, sum_to_shape
from autograd_core.viz.explain.symbols import Head, Symbol
from autograd_core.viz.model.number_format import format_number

Mean = Callable[[Symbol], Symbol]


def _make_axis_mean(axes: Axes) -> Mean:
    return lambda x: reduce_mean(x, axes, True)


def _make_group_mean(group_size: int) -> Mean:
    def compute_mean(x: Symbol) -> Symbol:
        means = x.array.reshape(len(x), x.shape[1] // group_size, -1).mean(2).repeat(group_size, 1)
        return Symbol(Head.GROUP_MEAN, (x, group_size), np.expand_dims(means, tuple(range(2, x.ndim))))

    return compute_mean


def _get_channel_shape(x: Symbol) -> Shape:
    return (x.shape[1],) + (1,) * (x.ndim - 2)


def _compute_deviation(derivation: Derivation, variance: Symbol, eps: float) -> Symbol:
    return np.sqrt(variance + derivation.declare("ε", eps, f"{{}} = {format_number(eps)} prevents division by 0."))


def _derive_affine(derivation: Derivation, standardized: Symbol, shape: Shape) -> Symbol:
    """Derive out = γ ⊙ x̂ + β, where γ and β are operands 1 and 2, aligned to `shape`. Return dl/dx̂."""
    scale, shift, g = *derivation.operands[1:3], derivation.g
    scaled = align(scale, shape) * standardized
    derivation.set_output(scaled if shift is None else scaled + align(shift, shape))
    letters = "c" if len(shape) > 1 and scale.ndim == 1 else ""
    if letters and derivation.notation == "matrix":
        derivation.remarks.append(f"{scale.arguments[0].name} has one element for each channel, on dim 1.")
    for position, terms in (1, g * standardized), (2, g):
        derivation.set_grad(position, align(sum_to_shape(terms, shape), scale.shape), letters=letters)
    return g * align(scale, shape)


def _derive_norm(derivation: Derivation, mean: Mean, eps: float, is_centered: bool, shape: Shape | None) -> None:
    """Derive a normalization. `shape` is that of its scale and shift, or None if it has neither."""
    x = derivation.operands[0]
    centered = x - derivation.define("μ", mean(x)) if is_centered else x
    deviation = _compute_deviation(derivation, derivation.define("σ²", mean(centered**2)), eps)
    if shape is None:
        derivation.set_output(centered / deviation)
        standardized, g = derivation.out, derivation.g
    else:
        standardized = derivation.define("x̂", centered / deviation)
        g = _derive_affine(derivation, standardized, shape)
        if not derivation.needs_grad(0):
            return
        g = derivation.define_grad(standardized, g)
    projected = (g - mean(g) if is_centered else g) - standardized * mean(g * standardized)
    derivation.set_grad(0, (1 / deviation) * projected)


def derive_batch_norm(derivation: Derivation) -> None:
    x, scale, *_, eps = derivation.operands
    shape = None if scale is None else _get_channel_shape(x)
    _derive_norm(derivation, _make_axis_mean((0, *range(2, x.ndim))), eps, True, shape)


def derive_fixed_norm(derivation: Derivation) -> None:
    x, _, _, mean, variance, eps = derivation.operands
    shape = _get_channel_shape(x)
    derivation.remarks.append(
        f"{mean.arguments[0].name} and {variance.arguments[0].name} are the running mean and variance of each channel."
    )
    deviation = _compute_deviation(derivation, align(variance, shape), eps)
    standardized = derivation.define("x̂", (x - align(mean, shape)) / deviation)
    derivation.set_grad(0, _derive_affine(derivation, standardized, shape) / deviation)


def derive_standardize(derivation: Derivation) -> None:
    x, eps, centered = derivation.operands
    _derive_norm(derivation, _make_axis_mean((x.ndim - 1,)), eps, bool(centered), None)


def derive_layer_norm(derivation: Derivation) -> None:
    x, scale, _, (group_count, group_size, channel_size), eps, centered = derivation.operands
    if group_count == 1 == channel_size and x.shape[x.ndim - scale.ndim :] == scale.shape:
        mean, shape = _make_axis_mean(tuple(range(x.ndim - scale.ndim, x.ndim))), scale.shape
    else:
        mean, shape = _make_group_mean(group_size), _get_channel_shape(x)
        derivation.remarks.append(f"Each sample has {group_count} groups of {group_size} consecutive channels.")
    _derive_norm(derivation, mean, eps, bool(centered), shape)


def derive_sum_squares(derivation: Derivation) -> None:
    x, axes, keepdims, scale, is_centered = derivation.operands
    deviations = x - derivation.define("μ", reduce_mean(x, axes, True)) if is_centered else x
    squares = total(deviations**2, axes, keepdims)
    derivation.set_output(squares if scale == 1 else scale * squares)
    derivation.set_grad(0, 2 * scale * align(derivation.g, compute_keepdims_shape(x.shape, axes)) * deviations)


RULES = {
    "sum_squares": derive_sum_squares,
    "batch_norm": derive_batch_norm,
    "fixed_norm": derive_fixed_norm,
    "standardize": derive_standardize,
    "layer_norm": derive_layer_norm,
}
