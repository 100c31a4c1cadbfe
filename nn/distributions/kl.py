"""Kullback-Leibler divergences in closed form."""

import math
from collections.abc import Callable
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn.distributions.composite import Independent
from nn.distributions.continuous import Exponential, HalfNormal, Laplace, LogNormal, Normal, Uniform
from nn.distributions.discrete import Bernoulli, Categorical, OneHotCategorical, Poisson
from nn.distributions.gamma import Beta, Dirichlet, Gamma, compute_log_beta
from nn.distributions.multivariate_normal import MultivariateNormal
from nn.distributions.transforms import sum_last_dims

_kl_functions: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    """Return a decorator that makes a function (p, q) the `kl_divergence` of these classes and their subclasses."""

    def register(function: Any) -> Any:
        _kl_functions[type_p, type_q] = function
        return function

    return register


def kl_divergence(p: Any, q: Any) -> Tensor:
    """Return KL(p ‖ q), the expectation under p of log p - log q, for a pair of types that is registered.

    Example:
        >>> p, q = nn.distributions.Normal(0.0, 1.0), nn.distributions.Normal(1.0, 1.0)
        >>> nn.distributions.kl_divergence(p, q)
        tensor(0.5)
    """
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if (type_p, type_q) in _kl_functions:
                return _kl_functions[type_p, type_q](p, q)
    raise NotImplementedError(
        f"kl_divergence has no closed form for {p=} and {q=}: add one with register_kl, "
        "or average p.log_prob(x) - q.log_prob(x) over samples x of p"
    )


@register_kl(Normal, Normal)
def _compute_normal_kl(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(HalfNormal, HalfNormal)
@register_kl(LogNormal, LogNormal)
def _compute_base_kl(p: Any, q: Any) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Bernoulli, Bernoulli)
def _compute_bernoulli_kl(p: Bernoulli, q: Bernoulli) -> Tensor:
    divergence = blocks.logistic_loss(q.logits, p.probs) - p.entropy()
    if not q._from_probs:
        return divergence
    # Logits derived from probs are clamped, so outcomes to which q gives probability 0 are handled separately.
    return divergence.masked_fill(((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs), math.inf)


@register_kl(Categorical, Categorical)
def _compute_categorical_kl(p: Categorical, q: Categorical) -> Tensor:
    log_ratios = p.logits - (q.logits.masked_fill(q.probs == 0, -math.inf) if q._from_probs else q.logits)
    return (p.probs * ag.where(p.probs == 0, 0, log_ratios)).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _compute_one_hot_kl(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return kl_divergence(p._categorical, q._categorical)


@register_kl(Poisson, Poisson)
def _compute_poisson_kl(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Uniform, Uniform)
def _compute_uniform_kl(p: Uniform, q: Uniform) -> Tensor:
    return ag.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _compute_exponential_kl(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Laplace, Laplace)
def _compute_laplace_kl(p: Laplace, q: Laplace) -> Tensor:
    distance, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return distance / q.scale + ratio * (-distance / p.scale).exp() - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _compute_gamma_kl(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _compute_dirichlet_kl(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    mean_log = a.digamma() - a.sum(-1, keepdim=True).digamma()
    return compute_log_beta(b) - compute_log_beta(a) + ((a - b) * mean_log).sum(-1)


@register_kl(Beta, Beta)
def _compute_beta_kl(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p.to_dirichlet(), q.to_dirichlet())


@register_kl(MultivariateNormal, MultivariateNormal)
def _compute_multivariate_normal_kl(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ag.ShapeError(f"kl_divergence: p and q must have the same event_shape, got {p=} and {q=}")
    trace = ag.linalg.solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    return (
        q.compute_log_scale()
        - p.compute_log_scale()
        + (trace + q.compute_squared_distance(p.loc - q.loc) - p.event_shape[0]) / 2
    )


@register_kl(Independent, Independent)
def _compute_independent_kl(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise ValueError(f"kl_divergence: p and q must have the same reinterpreted_batch_ndims, got {p=} and {q=}")
    return sum_last_dims(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
